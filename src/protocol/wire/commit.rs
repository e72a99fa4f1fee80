//! The two requests that commit offsets.

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, TxnOffsetCommitRequest};

use super::{by_topic, text, topic_name};
use crate::base::types::{Checkpoint, GroupMembership, TopicPartition};

/// A commit from outside the group. A member adds its ids.
pub(crate) fn offset_commit<'a>(
    group: &str,
    offsets: impl Iterator<Item = (&'a TopicPartition, &'a Checkpoint)>,
) -> OffsetCommitRequest {
    let partitions = offsets.map(|(partition, checkpoint)| {
        let entry = OffsetCommitRequestPartition::default()
            .with_partition_index(partition.partition())
            .with_committed_offset(checkpoint.offset())
            .with_committed_leader_epoch(checkpoint.leader_epoch().unwrap_or(-1))
            .with_committed_metadata(Some(text(checkpoint.metadata())));
        (partition.topic(), entry)
    });
    let topics = by_topic(partitions).into_iter().map(|(name, partitions)| {
        OffsetCommitRequestTopic::default()
            .with_name(topic_name(name))
            .with_partitions(partitions)
    });
    OffsetCommitRequest::default()
        .with_group_id(GroupId(text(group)))
        .with_generation_id_or_member_epoch(-1)
        .with_topics(topics.collect())
}

pub(crate) fn txn_offset_commit(
    member: &GroupMembership,
    offsets: &[(TopicPartition, Checkpoint)],
    version: i16,
) -> TxnOffsetCommitRequest {
    let partitions = offsets.iter().map(|(partition, checkpoint)| {
        let entry = TxnOffsetCommitRequestPartition::default()
            .with_partition_index(partition.partition())
            .with_committed_offset(checkpoint.offset())
            .with_committed_leader_epoch(checkpoint.leader_epoch().unwrap_or(-1))
            .with_committed_metadata(Some(text(checkpoint.metadata())));
        (partition.topic(), entry)
    });
    let topics = by_topic(partitions).into_iter().map(|(name, partitions)| {
        TxnOffsetCommitRequestTopic::default()
            .with_name(topic_name(name))
            .with_partitions(partitions)
    });
    let request = TxnOffsetCommitRequest::default()
        .with_group_id(GroupId(text(&member.group_id)))
        .with_topics(topics.collect());
    if version < 3 {
        return request;
    }
    request
        .with_generation_id_or_member_epoch(member.generation)
        .with_member_id(text(&member.member_id))
        .with_group_instance_id(member.instance_id.as_deref().map(text))
}
