//! Where groups stand in their logs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Admin;
use super::offsets::require_offset;
use crate::base::error::{ErrorCode, Result};
use crate::base::types::{Checkpoint, Isolation, Start, TopicPartition};
use crate::client::cluster::{CommittedQuery, Coordinator};
use crate::protocol::wire;

/// How far a group is behind in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionLag {
    partition: TopicPartition,
    committed: Option<i64>,
    end: i64,
    client_id: Option<String>,
}

impl PartitionLag {
    /// The partition.
    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The group's committed offset, if it has one.
    pub fn committed(&self) -> Option<i64> {
        self.committed
    }

    /// The end of the log under the client's `isolation.level`: by default, the last stable offset.
    pub fn end(&self) -> i64 {
        self.end
    }

    /// The offsets between the two. Transaction markers and compacted records count too.
    pub fn lag(&self) -> Option<u64> {
        self.committed
            .map(|committed| self.end.saturating_sub(committed).max(0) as u64)
    }

    /// The `client.id` of the member that has the partition now.
    pub fn client_id(&self) -> Option<&str> {
        self.client_id.as_deref()
    }
}

impl Admin {
    /// Everything that a group has committed. Offsets in a transaction that is still open do not show.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn group_offsets(&self, group: &str) -> Result<BTreeMap<TopicPartition, Checkpoint>> {
        let coordinator = Coordinator::for_group(self.cluster(), group);
        let query = CommittedQuery {
            group_id: group,
            partitions: None,
            require_stable: false,
        };
        let action = format!("read the offsets of group `{group}`");
        let committed = self
            .cluster()
            .retry(&action, || query.ask(&coordinator))
            .await?;
        Ok(committed
            .into_iter()
            .filter_map(|(partition, found)| Some((partition, found?)))
            .collect())
    }

    /// Commits offsets for a group that has no members, creating the group if need be.
    ///
    /// # Cancel safety
    /// Some or all of the offsets may be committed even so, as they may after an error.
    pub async fn set_group_offsets(
        &self,
        group: &str,
        offsets: impl IntoIterator<Item = (TopicPartition, Checkpoint)>,
    ) -> Result<()> {
        /// With the longest metadata, this many stay well below a coordinator's 1 MB write limit.
        const PER_REQUEST: usize = 100;
        let offsets: Vec<_> = offsets
            .into_iter()
            .collect::<BTreeMap<_, _>>()
            .into_iter()
            .collect();
        let _interests: Vec<_> = offsets
            .iter()
            .map(|(p, _)| self.cluster().track(p.topic()))
            .collect();
        for (partition, checkpoint) in &offsets {
            require_offset(partition, checkpoint.offset())?;
            self.cluster().require_partition(partition).await?;
        }
        let coordinator = Coordinator::for_group(self.cluster(), group);
        let action = format!("set the offsets of group `{group}`");
        for offsets in offsets.chunks(PER_REQUEST) {
            self.cluster()
                .retry(&action, || commit(&coordinator, group, offsets))
                .await?;
        }
        Ok(())
    }

    /// Moves a group that has no members to `start` in each partition, and returns the new offsets.
    /// The metadata committed with the old ones is lost.
    ///
    /// An offset outside a log becomes that log's nearer end, with a warning. A log ends where the
    /// client's `isolation.level` says: by default, before its oldest open transaction.
    ///
    /// # Cancel safety
    /// As [`Admin::set_group_offsets`].
    pub async fn reset_group_offsets(
        &self,
        group: &str,
        partitions: impl IntoIterator<Item = TopicPartition>,
        start: Start,
    ) -> Result<BTreeMap<TopicPartition, i64>> {
        let offsets = match start {
            Start::Offset(offset) => self.within_logs(partitions, offset).await?,
            _ => {
                self.list_offsets(partitions, start, self.isolation())
                    .await?
            }
        };
        let checkpoints: Vec<_> = offsets
            .iter()
            .map(|(p, offset)| (p.clone(), Checkpoint::new(*offset)))
            .collect();
        self.set_group_offsets(group, checkpoints).await?;
        Ok(offsets)
    }

    /// A group's lag in every partition of the topics that it is assigned or has offsets in, sorted.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn lag(&self, group: &str) -> Result<Vec<PartitionLag>> {
        let description = self.describe_group(group).await?;
        let mut owners = BTreeMap::new();
        for member in description.members() {
            owners.extend(
                member
                    .assignment()
                    .iter()
                    .map(|partition| (partition, member.client_id())),
            );
        }
        // Read before the ends, so that a commit in between cannot pass them.
        let committed = self.group_offsets(group).await?;
        let topics: BTreeSet<_> = owners
            .keys()
            .copied()
            .chain(committed.keys())
            .map(TopicPartition::topic)
            .collect();
        let topics: Vec<Arc<str>> = topics.into_iter().map(Arc::from).collect();
        let existing = self.cluster().describe(Some(&topics)).await?.topics;
        let partitions: Vec<_> = existing
            .iter()
            .flat_map(|topic| topic.topic_partitions())
            .collect();
        let ends = self
            .list_offsets(partitions, Start::Latest, self.isolation())
            .await?;
        let lag = |(partition, end)| PartitionLag {
            committed: committed.get(&partition).map(Checkpoint::offset),
            client_id: owners.get(&partition).map(|id| id.to_string()),
            partition,
            end,
        };
        Ok(ends.into_iter().map(lag).collect())
    }

    /// Kafka does not say how a group reads, so it is taken to read as this client would.
    fn isolation(&self) -> Isolation {
        self.client.settings().consumer.isolation
    }

    async fn within_logs(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
        wanted: i64,
    ) -> Result<BTreeMap<TopicPartition, i64>> {
        let partitions = Vec::from_iter(partitions);
        let look_up = |start, isolation| self.list_offsets(partitions.clone(), start, isolation);
        let firsts = look_up(Start::Earliest, Isolation::ReadUncommitted).await?;
        let ends = look_up(Start::Latest, self.isolation()).await?;
        let mut offsets = look_up(Start::Latest, Isolation::ReadUncommitted).await?;
        for (partition, offset) in &mut offsets {
            let (first, written) = (firsts[partition], *offset);
            *offset = first.max(if wanted > written {
                ends[partition]
            } else {
                wanted
            });
            if *offset != wanted {
                tracing::warn!(
                    "offset {wanted} is outside {partition}, which goes from {first} to {written}; using {offset}"
                );
            }
        }
        Ok(offsets)
    }
}

async fn commit(
    coordinator: &Coordinator,
    group: &str,
    offsets: &[(TopicPartition, Checkpoint)],
) -> Result<()> {
    let request = |_| {
        wire::offset_commit(
            group,
            offsets
                .iter()
                .map(|(partition, checkpoint)| (partition, checkpoint)),
        )
    };
    for topic in coordinator.call(request).await?.topics {
        for result in topic
            .partitions
            .iter()
            .filter(|result| result.error_code != 0)
        {
            let partition = TopicPartition::new(topic.name.as_str(), result.partition_index);
            let checked =
                coordinator.check(result.error_code, &format!("set the offset of {partition}"));
            checked.map_err(|e| match e.code() {
                Some(ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::REBALANCE_IN_PROGRESS) => {
                    e.advise("stop the group's members first")
                }
                _ => e.at(&partition),
            })?;
        }
    }
    Ok(())
}
