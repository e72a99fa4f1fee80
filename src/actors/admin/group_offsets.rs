//! Where groups stand in their logs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::messages::OffsetDeleteRequest;
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};

use super::batch::{Target, accepted, present};
use super::offsets::require_offset;
use super::{Admin, per_topic};
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::placement::java_string_hash;
use crate::base::types::{Checkpoint, Isolation, Start, TopicPartition};
use crate::client::cluster::{CommittedQuery, Coordinator};
use crate::protocol::wire;

/// How far a group is behind in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionLag {
    partition: TopicPartition,
    committed: Option<i64>,
    end: i64,
    lag: Option<u64>,
    client_id: Option<String>,
}

impl PartitionLag {
    /// The partition.
    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The group's committed offset, if it has one. For a share group, its start offset.
    pub fn committed(&self) -> Option<i64> {
        self.committed
    }

    /// The end of the log under the client's `isolation.level`: by default, the last stable offset.
    pub fn end(&self) -> i64 {
        self.end
    }

    /// The offsets between the two. Transaction markers and compacted records count too. For a share
    /// group, the records that it is not done with, which brokers tell from Kafka 4.2.
    pub fn lag(&self) -> Option<u64> {
        self.lag
    }

    /// The `client.id` of the member that has the partition now.
    pub fn client_id(&self) -> Option<&str> {
        self.client_id.as_deref()
    }
}

impl Admin {
    pub(crate) const OFFSETS_TOPIC: &str = "__consumer_offsets";

    /// Where Kafka keeps a group's offsets. `None` if this user may not see that topic, or there is none yet.
    pub(crate) async fn offsets_partition(&self, group: &str) -> Result<Option<TopicPartition>> {
        let found = self.look_up(Self::OFFSETS_TOPIC).await?;
        let count = found.map_or(0, |topic| topic.partitions().len() as i32);
        let hash = java_string_hash(group).checked_abs().unwrap_or(0);
        Ok(
            (hash.checked_rem(count))
                .map(|number| TopicPartition::new(Self::OFFSETS_TOPIC, number)),
        )
    }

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

    /// Deletes a group's offsets in partitions whose topics none of its members reads.
    ///
    /// # Cancel safety
    /// Some or all may be deleted even so.
    pub async fn delete_group_offsets(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Vec<Result<()>> {
        let batch = self.batch(partitions, |partition| {
            (
                Target::Group(group),
                format!("delete the offset of group `{group}` in {partition}"),
            )
        });
        batch
            .send(
                |partitions| {
                    let item = OffsetDeleteRequestPartition::default;
                    let items = (partitions.iter())
                        .map(|it| (*it, item().with_partition_index(it.partition())));
                    let topics = per_topic(items, |name, items| {
                        OffsetDeleteRequestTopic::default()
                            .with_name(name)
                            .with_partitions(items)
                    });
                    OffsetDeleteRequest::default()
                        .with_group_id(wire::text(group).into())
                        .with_topics(topics)
                },
                |reply, partition, _| {
                    accepted(reply.error_code, &None)?;
                    let result =
                        result_of!(partition, reply.topics, name, partitions, partition_index)?;
                    accepted(result.error_code, &None)
                },
            )
            .await
    }

    /// Moves a group that has no members to `start` in each partition, and returns the new offsets.
    /// The metadata committed with the old ones is lost.
    ///
    /// An offset below a log's start or above its high watermark becomes the nearer end of that log,
    /// with a warning. A log ends where the client's `isolation.level` says: by default, before its
    /// oldest open transaction.
    ///
    /// # Cancel safety
    /// As [`Admin::set_group_offsets`].
    pub async fn reset_group_offsets(
        &self,
        group: &str,
        partitions: impl IntoIterator<Item = TopicPartition>,
        start: Start,
    ) -> Result<BTreeMap<TopicPartition, i64>> {
        let starts = partitions.into_iter().map(|partition| (partition, start));
        let offsets = self.plan_group_reset(starts).await?;
        let checkpoints: Vec<_> = offsets
            .iter()
            .map(|(p, offset)| (p.clone(), Checkpoint::new(*offset)))
            .collect();
        self.set_group_offsets(group, checkpoints).await?;
        Ok(offsets)
    }

    /// The offsets that [`Admin::reset_group_offsets`] would choose, with a start for each partition.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn plan_group_reset(
        &self,
        starts: impl IntoIterator<Item = (TopicPartition, Start)>,
    ) -> Result<BTreeMap<TopicPartition, i64>> {
        let mut starts = Vec::from_iter(starts);
        let given = starts.iter().filter_map(|(partition, start)| match start {
            Start::Offset(offset) => Some((partition.clone(), *offset)),
            _ => None,
        });
        let mut offsets = self.within_logs(given.collect()).await?;
        starts.retain(|(partition, _)| !offsets.contains_key(partition));
        while let Some(&(_, start)) = starts.first() {
            let alike = starts.extract_if(.., |(_, other)| *other == start);
            let alike = Vec::from_iter(alike.map(|(partition, _)| partition));
            offsets.extend(self.list_offsets(alike, start, self.isolation()).await?);
        }
        Ok(offsets)
    }

    /// Where a reader that is no member would take over from a group: at its committed offsets,
    /// and elsewhere as the client's `auto.offset.reset` says.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn group_starts(
        &self,
        group: &str,
        partitions: impl IntoIterator<Item = TopicPartition>,
    ) -> Result<BTreeMap<TopicPartition, Start>> {
        let committed = self.group_offsets(group).await?;
        let otherwise = self.client.settings().consumer.offset_reset.start();
        let start = |partition: TopicPartition| {
            let stored = committed.get(&partition).map(Checkpoint::offset);
            match stored.map(Start::Offset).or(otherwise) {
                Some(start) => Ok((partition, start)),
                None => Err(Error::new(
                    ErrorKind::OffsetOutOfRange,
                    format!(
                        "group `{group}` has no offset in {partition}; commit one, or change auto.offset.reset"
                    ),
                )),
            }
        };
        partitions.into_iter().map(start).collect()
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
        let committed = match description.is_share_group() {
            true => self.share_standings(group).await?,
            false => (self.group_offsets(group).await?.into_iter())
                .map(|(partition, checkpoint)| (partition, (checkpoint.offset(), None)))
                .collect(),
        };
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
        let lag = |(partition, end): (_, i64)| {
            let standing = committed.get(&partition);
            let lag = standing.and_then(|&(offset, told)| match description.is_share_group() {
                true => told,
                false => Some(end.saturating_sub(offset).max(0) as u64),
            });
            PartitionLag {
                committed: standing.map(|(offset, _)| *offset),
                client_id: owners.get(&partition).map(|id| id.to_string()),
                partition,
                end,
                lag,
            }
        };
        Ok(ends.into_iter().map(lag).collect())
    }

    /// Kafka does not say how a group reads, so it is taken to read as this client would.
    fn isolation(&self) -> Isolation {
        self.client.settings().consumer.isolation
    }

    async fn within_logs(
        &self,
        wanted: BTreeMap<TopicPartition, i64>,
    ) -> Result<BTreeMap<TopicPartition, i64>> {
        if wanted.is_empty() {
            return Ok(wanted);
        }
        let partitions = Vec::from_iter(wanted.keys().cloned());
        let look_up = |start, isolation| self.list_offsets(partitions.clone(), start, isolation);
        let firsts = look_up(Start::Earliest, Isolation::ReadUncommitted).await?;
        let ends = look_up(Start::Latest, self.isolation()).await?;
        let mut offsets = look_up(Start::Latest, Isolation::ReadUncommitted).await?;
        for (partition, offset) in &mut offsets {
            let (wanted, first, written) = (wanted[partition], firsts[partition], *offset);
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
