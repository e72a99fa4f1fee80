//! The layout of every request that the test cluster serves, at the versions that it serves.
//! Later versions are described as far as their last string.

use kafka_protocol::messages::ApiKey;

use super::{Fault, Field, Kind, Layout};

/// The field and length of a string in a request that is longer than `limit`.
pub(crate) fn long_string(
    key: ApiKey,
    version: i16,
    body: &[u8],
    limit: usize,
) -> Option<(&'static str, usize)> {
    if body.len() <= limit {
        return None;
    }
    let request = REQUESTS.iter().find(|request| request.key == key)?;
    let mut walk = request.walk(version, body, usize::MAX);
    walk.longest_string = limit;
    match walk.value(&request.body) {
        Err(Fault::LongString(bytes)) => Some((walk.field, bytes)),
        _ => None,
    }
}

/// Each API that has a layout, with its versions.
#[cfg(feature = "testing")]
pub(crate) fn served() -> impl Iterator<Item = (ApiKey, std::ops::RangeInclusive<i16>)> {
    REQUESTS
        .iter()
        .map(|request| (request.key, request.versions.clone()))
}

/// Whether the `body` that follows a request header is safe to decode.
#[cfg(feature = "testing")]
pub(crate) fn is_sound(key: ApiKey, version: i16, body: &[u8]) -> bool {
    const MAX_ELEMENTS: usize = 1 << 20;
    Layout::find(REQUESTS, key, version).is_some_and(|request| {
        request
            .walk(version, body, MAX_ELEMENTS)
            .value(&request.body)
            .is_ok()
    })
}

layouts! {
    REQUESTS:
    ApiVersions(0..=4, flexible 3) { software_name(3..): String, software_version(3..): String }
    Metadata(1..=12, flexible 9) {
        topics: [{ topic_id(10..): Uuid, name: String }],
        auto_create(4..): Bool, cluster_operations(8..=10): Bool,
        topic_operations(8..): Bool,
    }
    Produce(3..=12, flexible 9) {
        transactional_id: String, acks: Int16, timeout_ms: Int32,
        topics: [{ name: String, partitions: [{ index: Int32, records: Bytes }] }],
    }
    Fetch(4..=14, flexible 12) {
        replica_id(0..=14): Int32, max_wait_ms: Int32, min_bytes: Int32, max_bytes: Int32,
        isolation_level: Int8, session_id(7..): Int32, session_epoch(7..): Int32,
        topics: [{
            topic(0..=12): String, topic_id(13..): Uuid,
            partitions: [{
                partition: Int32, current_leader_epoch(9..): Int32, fetch_offset: Int64,
                last_fetched_epoch(12..): Int32, log_start_offset(5..): Int64, max_bytes: Int32,
                replica_directory_id(17..) @0: Uuid, high_watermark(18..) @1: Int64,
            }],
        }],
        forgotten(7..): [{ topic(0..=12): String, topic_id(13..): Uuid, partitions: [Int32] }],
        rack_id(11..): String, cluster_id(12..) @0: String,
        replica_state(15..) @1: { replica_id: Int32, replica_epoch: Int64 },
    }
    ListOffsets(1..=7, flexible 6) {
        replica_id: Int32, isolation_level(2..): Int8,
        topics: [{
            name: String,
            partitions: [{ index: Int32, current_leader_epoch(4..): Int32, timestamp: Int64 }],
        }],
    }
    OffsetForLeaderEpoch(2..=4, flexible 4) {
        replica_id(3..): Int32,
        topics: [{
            topic: String,
            partitions: [{ partition: Int32, current_leader_epoch: Int32, leader_epoch: Int32 }],
        }],
    }
    FindCoordinator(0..=3, flexible 3) { key: String, key_type(1..): Int8 }
    JoinGroup(0..=9, flexible 6) {
        group_id: String, session_timeout_ms: Int32, rebalance_timeout_ms(1..): Int32,
        member_id: String, instance_id(5..): String, protocol_type: String,
        protocols: [{ name: String, metadata: Bytes }], reason(8..): String,
    }
    SyncGroup(0..=5, flexible 4) {
        group_id: String, generation: Int32, member_id: String, instance_id(3..): String,
        protocol_type(5..): String, protocol_name(5..): String,
        assignments: [{ member_id: String, assignment: Bytes }],
    }
    Heartbeat(0..=4, flexible 4) {
        group_id: String, generation: Int32, member_id: String, instance_id(3..): String,
    }
    LeaveGroup(0..=5, flexible 4) {
        group_id: String, member_id(0..=2): String,
        members(3..): [{ member_id: String, instance_id: String, reason(5..): String }],
    }
    OffsetCommit(2..=9, flexible 8) {
        group_id: String, generation: Int32, member_id: String, instance_id(7..): String,
        retention_time_ms(0..=4): Int64,
        topics: [{
            name: String,
            partitions: [{ index: Int32, offset: Int64, epoch(6..): Int32, metadata: String }],
        }],
    }
    OffsetFetch(1..=7, flexible 6) {
        group_id(0..=7): String, topics(0..=7): [{ name: String, partitions: [Int32] }],
        groups(8..): [{
            group_id: String, member_id(9..): String, member_epoch(9..): Int32,
            topics: [{ name: String, partitions: [Int32] }],
        }],
        require_stable(7..): Bool,
    }
    InitProducerId(0..=4, flexible 2) {
        transactional_id: String, timeout_ms: Int32, producer_id(3..): Int64, epoch(3..): Int16,
    }
    AddPartitionsToTxn(0..=3, flexible 3) {
        transactional_id: String, producer_id: Int64, epoch: Int16,
        topics: [{ name: String, partitions: [Int32] }],
    }
    AddOffsetsToTxn(0..=3, flexible 3) {
        transactional_id: String, producer_id: Int64, epoch: Int16, group_id: String,
    }
    EndTxn(0..=5, flexible 3) {
        transactional_id: String, producer_id: Int64, epoch: Int16, committed: Bool,
    }
    TxnOffsetCommit(0..=5, flexible 3) {
        transactional_id: String, group_id: String, producer_id: Int64, epoch: Int16,
        generation(3..): Int32, member_id(3..): String, instance_id(3..): String,
        topics: [{
            name: String,
            partitions: [{ index: Int32, offset: Int64, epoch(2..): Int32, metadata: String }],
        }],
    }
    DescribeTransactions(0..=0, flexible 0) { transactional_ids: [String] }
    ListTransactions(0..=0, flexible 0) { states: [String], producer_ids: [Int64] }
    CreateTopics(2..=7, flexible 5) {
        topics: [{
            name: String, partitions: Int32, replication_factor: Int16,
            assignments: [{ index: Int32, brokers: [Int32] }],
            configs: [{ name: String, value: String }],
        }],
        timeout_ms: Int32, validate_only: Bool,
    }
    DeleteTopics(1..=5, flexible 4) { names: [String], timeout_ms: Int32 }
    CreatePartitions(0..=3, flexible 2) {
        topics: [{ name: String, count: Int32, assignments: [{ brokers: [Int32] }] }],
        timeout_ms: Int32, validate_only: Bool,
    }
    DescribeConfigs(1..=4, flexible 4) {
        resources: [{ kind: Int8, name: String, keys: [String] }],
        synonyms: Bool, documentation(3..): Bool,
    }
    IncrementalAlterConfigs(0..=1, flexible 1) {
        resources: [{
            kind: Int8, name: String, configs: [{ name: String, operation: Int8, value: String }],
        }],
        validate_only: Bool,
    }
    DeleteRecords(0..=2, flexible 2) {
        topics: [{ name: String, partitions: [{ index: Int32, offset: Int64 }] }],
        timeout_ms: Int32,
    }
    ListGroups(0..=4, flexible 3) { states(4..): [String] }
    DescribeGroups(0..=5, flexible 5) { groups: [String], operations(3..): Bool }
    DeleteGroups(0..=2, flexible 2) { groups: [String] }
    ConsumerGroupHeartbeat(0..=1, flexible 0) {
        group_id: String,
        member_id: String,
        member_epoch: Int32,
        instance_id: String,
        rack_id: String,
        rebalance_timeout_ms: Int32,
        subscribed_topic_names: [String],
        subscribed_topic_regex(1..): String,
        server_assignor: String,
        topic_partitions: [{
            topic_id: Uuid,
            partitions: [Int32],
        }],
    }
    ConsumerGroupDescribe(0..=1, flexible 0) {
        group_ids: [String],
        include_authorized_operations: Bool,
    }
    ShareGroupHeartbeat(1..=1, flexible 0) {
        group_id: String,
        member_id: String,
        member_epoch: Int32,
        rack_id: String,
        subscribed_topic_names: [String],
    }
    ShareGroupDescribe(1..=1, flexible 0) {
        group_ids: [String],
        include_authorized_operations: Bool,
    }
    ShareFetch(1..=2, flexible 0) {
        group_id: String,
        member_id: String,
        share_session_epoch: Int32,
        max_wait_ms: Int32,
        min_bytes: Int32,
        max_bytes: Int32,
        max_records: Int32,
        batch_size: Int32,
        share_acquire_mode(2..): Int8,
        is_renew_ack(2..): Bool,
        topics: [{
            topic_id: Uuid,
            partitions: [{
                partition_index: Int32,
                acknowledgement_batches: [{
                    first_offset: Int64,
                    last_offset: Int64,
                    acknowledge_types: [Int8],
                }],
            }],
        }],
        forgotten_topics_data: [{
            topic_id: Uuid,
            partitions: [Int32],
        }],
    }
    ShareAcknowledge(1..=2, flexible 0) {
        group_id: String,
        member_id: String,
        share_session_epoch: Int32,
        is_renew_ack(2..): Bool,
        topics: [{
            topic_id: Uuid,
            partitions: [{
                partition_index: Int32,
                acknowledgement_batches: [{
                    first_offset: Int64,
                    last_offset: Int64,
                    acknowledge_types: [Int8],
                }],
            }],
        }],
    }
    DescribeShareGroupOffsets(0..=1, flexible 0) {
        groups: [{
            group_id: String,
            topics: [{
                topic_name: String,
                partitions: [Int32],
            }],
        }],
    }
    AlterShareGroupOffsets(0..=0, flexible 0) {
        group_id: String,
        topics: [{
            topic_name: String,
            partitions: [{
                partition_index: Int32,
                start_offset: Int64,
            }],
        }],
    }
}

/// A well-formed request body with random values.
#[cfg(test)]
pub(crate) fn sample(key: ApiKey, version: i16, seed: u64) -> Vec<u8> {
    super::sample::of(REQUESTS, key, version, seed)
}
