//! Where logs start and end, and where groups stand in them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{DeleteRecordsRequest, GroupId, OffsetCommitRequest};

use super::{Admin, check};
use crate::cluster::{CommittedQuery, Coordinator, OffsetQuery};
use crate::code::ErrorCode;
use crate::config::{ConsumerSettings, Settings};
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::locate;
use crate::types::{Checkpoint, Isolation, Start, TopicPartition};
use crate::wire;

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

    /// The high watermark.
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
    /// The offset at which a reader of each partition would begin for `start`. A time is checked
    /// against the records, so it needs the right to read them.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn list_offsets(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
        start: Start,
        isolation: Isolation,
    ) -> Result<BTreeMap<TopicPartition, i64>> {
        let partitions: Vec<_> = partitions.into_iter().collect();
        let ask = |query| {
            let queries: Vec<_> = partitions
                .iter()
                .map(|partition| (partition.clone(), query))
                .collect();
            self.cluster().list_offsets(queries, isolation)
        };
        match start {
            Start::Earliest => ask(OffsetQuery::Earliest).await,
            Start::Latest => ask(OffsetQuery::Latest).await,
            Start::Offset(offset) => Ok(partitions.iter().map(|p| (p.clone(), offset)).collect()),
            Start::Timestamp(time) => {
                // The ends come first, so that a record written in between is not passed over.
                let ends = ask(OffsetQuery::Latest).await?;
                let Settings {
                    client, consumer, ..
                } = self.client.settings();
                let settings = ConsumerSettings {
                    isolation,
                    ..consumer.clone()
                };
                let located = locate(&self.client, settings, ends, time);
                let located = self
                    .client
                    .runtime()
                    .timeout(client.api_timeout, located)
                    .await;
                located.unwrap_or_else(|| {
                    let message = format!("could not read the records at time {time} within default.api.timeout.ms ({:?})", client.api_timeout);
                    Err(Error::new(ErrorKind::Timeout, message).retriable(true))
                })
            }
        }
    }

    /// Deletes a partition's records below offset `before`, and returns where its log now starts.
    ///
    /// # Cancel safety
    /// The records may be deleted even so.
    pub async fn delete_records(&self, partition: &TopicPartition, before: i64) -> Result<i64> {
        // The protocol reads -1 as "everything".
        require_offset(partition, before)?;
        let cluster = self.cluster();
        let _interest = cluster.track(partition.topic());
        cluster.require_partition(partition).await?;
        let item = DeleteRecordsPartition::default()
            .with_partition_index(partition.partition())
            .with_offset(before);
        let topic = DeleteRecordsTopic::default()
            .with_name(wire::topic_name(partition.topic()))
            .with_partitions(vec![item]);
        let request = DeleteRecordsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(self.patience_ms());
        let action = format!("delete the records of {partition} below offset {before}");
        let attempt = || async {
            let leader = cluster
                .refreshed()
                .await
                .partition(partition)
                .and_then(|known| known.leader);
            let leader =
                leader.ok_or_else(|| Error::broker(ErrorCode::LEADER_NOT_AVAILABLE, &action))?;
            let mut reply = cluster
                .general_link(leader)
                .call(|_| request.clone())
                .await?;
            let result = reply
                .topics
                .pop()
                .and_then(|mut topic| topic.partitions.pop());
            check(
                result.as_ref().map(|result| (result.error_code, None)),
                &action,
            )?;
            Ok(result.map_or(before, |result| result.low_watermark))
        };
        cluster
            .retry(&action, attempt)
            .await
            .map_err(|e| e.at(partition))
    }

    /// Everything that a group has committed. Offsets in a transaction that is still open do not show.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn group_offsets(&self, group: &str) -> Result<BTreeMap<TopicPartition, Checkpoint>> {
        let coordinator = Coordinator::for_group(self.cluster(), group);
        let query = CommittedQuery {
            group_id: group,
            member: None,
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
    /// # Cancel safety
    /// As [`Admin::set_group_offsets`].
    pub async fn reset_group_offsets(
        &self,
        group: &str,
        partitions: impl IntoIterator<Item = TopicPartition>,
        start: Start,
    ) -> Result<BTreeMap<TopicPartition, i64>> {
        let offsets = self
            .list_offsets(partitions, start, Isolation::ReadUncommitted)
            .await?;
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
            .list_offsets(partitions, Start::Latest, Isolation::ReadUncommitted)
            .await?;
        let lag = |(partition, end)| PartitionLag {
            committed: committed.get(&partition).map(Checkpoint::offset),
            client_id: owners.get(&partition).map(|id| id.to_string()),
            partition,
            end,
        };
        Ok(ends.into_iter().map(lag).collect())
    }
}

fn require_offset(partition: &TopicPartition, offset: i64) -> Result<()> {
    match offset {
        0.. => Ok(()),
        _ => {
            Err(Error::usage(format!("offset {offset} for {partition} is negative")).at(partition))
        }
    }
}

async fn commit(
    coordinator: &Coordinator,
    group: &str,
    offsets: &[(TopicPartition, Checkpoint)],
) -> Result<()> {
    let request = |version| {
        let items = offsets.iter().map(|(partition, checkpoint)| {
            let item = OffsetCommitRequestPartition::default()
                .with_partition_index(partition.partition())
                .with_committed_offset(checkpoint.offset())
                .with_committed_leader_epoch(
                    checkpoint
                        .leader_epoch()
                        .filter(|_| version >= 6)
                        .unwrap_or(-1),
                )
                .with_committed_metadata(Some(wire::text(checkpoint.metadata())));
            (partition.topic(), item)
        });
        let topic = |(name, items)| {
            OffsetCommitRequestTopic::default()
                .with_name(wire::topic_name(name))
                .with_partitions(items)
        };
        OffsetCommitRequest::default()
            .with_group_id(GroupId(wire::text(group)))
            .with_generation_id_or_member_epoch(-1)
            .with_topics(wire::by_topic(items).into_iter().map(topic).collect())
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
