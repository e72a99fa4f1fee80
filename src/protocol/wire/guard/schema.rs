//! The layout of every reply that the client reads.
//!
//! A field is `name(versions) @tag: kind`, where versions and tag are optional. `[kind]` is an array,
//! `{ fields }` a structure and `({ fields })` a structure that may be absent. The tests hold this
//! table against the decoder at every version.

use kafka_protocol::messages::ApiKey;

use super::{Field, Kind, Layout};

const NEVER: i16 = i16::MAX;

macro_rules! kind {
    ({ $($name:ident $(($first:literal $(..)? $(..= $last:literal)?))? $(@$tag:literal)?: $kind:tt),* $(,)? }) => {
        Kind::Struct(&[$(Field {
            name: stringify!($name),
            first: [$($first,)? 0][0],
            last: [$($($last,)?)? i16::MAX][0],
            tag: [$(Some($tag),)? None][0],
            kind: kind!($kind),
        }),*])
    };
    ([$element:tt]) => { Kind::Array(&kind!($element)) };
    (($present:tt)) => { Kind::Optional(&kind!($present)) };
    (Boolean) => { Kind::Fixed(1) };
    (Int8) => { Kind::Fixed(1) };
    (Int16) => { Kind::Fixed(2) };
    (Int32) => { Kind::Fixed(4) };
    (Int64) => { Kind::Fixed(8) };
    (Uuid) => { Kind::Fixed(16) };
    (String) => { Kind::String };
    (Bytes) => { Kind::Bytes };
}

macro_rules! layouts {
    ($table:ident: $($api:ident($versions:expr, flexible $flexible:expr) $body:tt)*) => {
        pub(super) const $table: &[Layout] = &[$(Layout {
            key: ApiKey::$api,
            versions: $versions,
            flexible: $flexible,
            body: kind!($body),
        }),*];
    };
}

layouts! {
    REPLIES:
    ApiVersions(0..=4, flexible 3) {
        error_code: Int16,
        api_keys: [{ api_key: Int16, min_version: Int16, max_version: Int16 }],
        throttle_time_ms(1..): Int32,
        supported_features(3..) @0: [{ name: String, min_version: Int16, max_version: Int16 }],
        finalized_features_epoch(3..) @1: Int64,
        finalized_features(3..) @2: [{
            name: String, max_version_level: Int16, min_version_level: Int16,
        }],
        zk_migration_ready(3..) @3: Boolean,
    }
    Metadata(0..=13, flexible 9) {
        throttle_time_ms(3..): Int32,
        brokers: [{
            node_id: Int32, host: String, port: Int32, rack(1..): String,
        }],
        cluster_id(2..): String, controller_id(1..): Int32,
        topics: [{
            error_code: Int16, name: String, topic_id(10..): Uuid, is_internal(1..): Boolean,
            partitions: [{
                error_code: Int16, partition_index: Int32, leader_id: Int32,
                leader_epoch(7..): Int32, replica_nodes: [Int32], isr_nodes: [Int32],
                offline_replicas(5..): [Int32],
            }],
            topic_authorized_operations(8..): Int32,
        }],
        cluster_authorized_operations(8..=10): Int32, error_code(13..): Int16,
    }
    Produce(3..=13, flexible 9) {
        responses: [{
            name(0..=12): String, topic_id(13..): Uuid,
            partition_responses: [{
                index: Int32, error_code: Int16, base_offset: Int64, log_append_time_ms: Int64,
                log_start_offset(5..): Int64,
                record_errors(8..): [{
                    batch_index: Int32, batch_index_error_message: String,
                }],
                error_message(8..): String,
                current_leader(10..) @0: { leader_id: Int32, leader_epoch: Int32 },
            }],
        }],
        throttle_time_ms: Int32,
        node_endpoints(10..) @0: [{ node_id: Int32, host: String, port: Int32, rack: String }],
    }
    Fetch(4..=18, flexible 12) {
        throttle_time_ms: Int32, error_code(7..): Int16, session_id(7..): Int32,
        responses: [{
            topic(0..=12): String, topic_id(13..): Uuid,
            partitions: [{
                partition_index: Int32, error_code: Int16, high_watermark: Int64,
                last_stable_offset: Int64, log_start_offset(5..): Int64,
                aborted_transactions: [{ producer_id: Int64, first_offset: Int64 }],
                preferred_read_replica(11..): Int32, records: Bytes,
                diverging_epoch(12..) @0: { epoch: Int32, end_offset: Int64 },
                current_leader(12..) @1: { leader_id: Int32, leader_epoch: Int32 },
                snapshot_id(12..) @2: { end_offset: Int64, epoch: Int32 },
            }],
        }],
        node_endpoints(16..) @0: [{ node_id: Int32, host: String, port: Int32, rack: String }],
    }
    ListOffsets(1..=10, flexible 6) {
        throttle_time_ms(2..): Int32,
        topics: [{
            name: String,
            partitions: [{
                partition_index: Int32, error_code: Int16, timestamp: Int64, offset: Int64,
                leader_epoch(4..): Int32,
            }],
        }],
    }
    OffsetForLeaderEpoch(2..=4, flexible 4) {
        throttle_time_ms: Int32,
        topics: [{
            topic: String,
            partitions: [{
                error_code: Int16, partition: Int32, leader_epoch: Int32, end_offset: Int64,
            }],
        }],
    }
    FindCoordinator(0..=6, flexible 3) {
        throttle_time_ms(1..): Int32, error_code(0..=3): Int16, error_message(1..=3): String,
        node_id(0..=3): Int32, host(0..=3): String, port(0..=3): Int32,
        coordinators(4..): [{
            key: String, node_id: Int32, host: String, port: Int32, error_code: Int16,
            error_message: String,
        }],
    }
    JoinGroup(0..=9, flexible 6) {
        throttle_time_ms(2..): Int32, error_code: Int16, generation_id: Int32,
        protocol_type(7..): String, protocol_name: String, leader: String,
        skip_assignment(9..): Boolean, member_id: String,
        members: [{
            member_id: String, group_instance_id(5..): String, metadata: Bytes,
        }],
    }
    SyncGroup(0..=5, flexible 4) {
        throttle_time_ms(1..): Int32, error_code: Int16, protocol_type(5..): String,
        protocol_name(5..): String, assignment: Bytes,
    }
    Heartbeat(0..=4, flexible 4) {
        throttle_time_ms(1..): Int32, error_code: Int16,
    }
    LeaveGroup(0..=5, flexible 4) {
        throttle_time_ms(1..): Int32, error_code: Int16,
        members(3..): [{
            member_id: String, group_instance_id: String, error_code: Int16,
        }],
    }
    ConsumerGroupHeartbeat(0..=1, flexible 0) {
        throttle_time_ms: Int32, error_code: Int16, error_message: String, member_id: String,
        member_epoch: Int32, heartbeat_interval_ms: Int32,
        assignment: ({ topic_partitions: [{ topic_id: Uuid, partitions: [Int32] }] }),
    }
    ConsumerGroupDescribe(0..=1, flexible 0) {
        throttle_time_ms: Int32,
        groups: [{
            error_code: Int16, error_message: String, group_id: String, group_state: String,
            group_epoch: Int32, assignment_epoch: Int32, assignor_name: String,
            members: [{
                member_id: String, instance_id: String, rack_id: String, member_epoch: Int32,
                client_id: String, client_host: String, subscribed_topic_names: [String],
                subscribed_topic_regex: String,
                assignment: {
                    topic_partitions: [{
                        topic_id: Uuid, topic_name: String, partitions: [Int32],
                    }],
                },
                target_assignment: {
                    topic_partitions: [{
                        topic_id: Uuid, topic_name: String, partitions: [Int32],
                    }],
                },
                member_type(1..): Int8,
            }],
            authorized_operations: Int32,
        }],
    }
    OffsetCommit(2..=10, flexible 8) {
        throttle_time_ms(3..): Int32,
        topics: [{
            name(0..=9): String, topic_id(10..): Uuid,
            partitions: [{ partition_index: Int32, error_code: Int16 }],
        }],
    }
    OffsetFetch(1..=10, flexible 6) {
        throttle_time_ms(3..): Int32,
        topics(0..=7): [{
            name: String,
            partitions: [{
                partition_index: Int32, committed_offset: Int64,
                committed_leader_epoch(5..): Int32, metadata: String, error_code: Int16,
            }],
        }],
        error_code(2..=7): Int16,
        groups(8..): [{
            group_id: String,
            topics: [{
                name(0..=9): String, topic_id(10..): Uuid,
                partitions: [{
                    partition_index: Int32, committed_offset: Int64, committed_leader_epoch: Int32,
                    metadata: String, error_code: Int16,
                }],
            }],
            error_code: Int16,
        }],
    }
    InitProducerId(0..=6, flexible 2) {
        throttle_time_ms: Int32, error_code: Int16, producer_id: Int64, producer_epoch: Int16,
        ongoing_txn_producer_id(6..): Int64, ongoing_txn_producer_epoch(6..): Int16,
    }
    AddPartitionsToTxn(0..=5, flexible 3) {
        throttle_time_ms: Int32, error_code(4..): Int16,
        results_by_transaction(4..): [{
            transactional_id: String,
            topic_results: [{
                name: String,
                results_by_partition: [{ partition_index: Int32, partition_error_code: Int16 }],
            }],
        }],
        results_by_topic_v3_and_below(0..=3): [{
            name: String,
            results_by_partition: [{ partition_index: Int32, partition_error_code: Int16 }],
        }],
    }
    AddOffsetsToTxn(0..=4, flexible 3) {
        throttle_time_ms: Int32, error_code: Int16,
    }
    EndTxn(0..=5, flexible 3) {
        throttle_time_ms: Int32, error_code: Int16, producer_id(5..): Int64,
        producer_epoch(5..): Int16,
    }
    TxnOffsetCommit(0..=5, flexible 3) {
        throttle_time_ms: Int32,
        topics: [{
            name: String,
            partitions: [{ partition_index: Int32, error_code: Int16 }],
        }],
    }
    DescribeTransactions(0..=0, flexible 0) {
        throttle_time_ms: Int32,
        transaction_states: [{
            error_code: Int16, transactional_id: String, transaction_state: String,
            transaction_timeout_ms: Int32, transaction_start_time_ms: Int64, producer_id: Int64,
            producer_epoch: Int16, topics: [{ topic: String, partitions: [Int32] }],
        }],
    }
    ListTransactions(0..=2, flexible 0) {
        throttle_time_ms: Int32, error_code: Int16, unknown_state_filters: [String],
        transaction_states: [{
            transactional_id: String, producer_id: Int64, transaction_state: String,
        }],
    }
    SaslHandshake(0..=1, flexible NEVER) {
        error_code: Int16, mechanisms: [String],
    }
    SaslAuthenticate(0..=2, flexible 2) {
        error_code: Int16, error_message: String, auth_bytes: Bytes,
        session_lifetime_ms(1..): Int64,
    }
    CreateTopics(2..=7, flexible 5) {
        throttle_time_ms: Int32,
        topics: [{
            name: String, topic_id(7..): Uuid, error_code: Int16, error_message: String,
            num_partitions(5..): Int32, replication_factor(5..): Int16,
            configs(5..): [{
                name: String, value: String, read_only: Boolean, config_source: Int8,
                is_sensitive: Boolean,
            }],
            topic_config_error_code(5..) @0: Int16,
        }],
    }
    DeleteTopics(1..=6, flexible 4) {
        throttle_time_ms: Int32,
        responses: [{
            name: String, topic_id(6..): Uuid, error_code: Int16, error_message(5..): String,
        }],
    }
    CreatePartitions(0..=3, flexible 2) {
        throttle_time_ms: Int32,
        results: [{ name: String, error_code: Int16, error_message: String }],
    }
    DescribeConfigs(1..=4, flexible 4) {
        throttle_time_ms: Int32,
        results: [{
            error_code: Int16, error_message: String, resource_type: Int8, resource_name: String,
            configs: [{
                name: String, value: String, read_only: Boolean, config_source: Int8,
                is_sensitive: Boolean,
                synonyms: [{ name: String, value: String, source: Int8 }],
                config_type(3..): Int8, documentation(3..): String,
            }],
        }],
    }
    IncrementalAlterConfigs(0..=1, flexible 1) {
        throttle_time_ms: Int32,
        responses: [{
            error_code: Int16, error_message: String, resource_type: Int8, resource_name: String,
        }],
    }
    DeleteRecords(0..=2, flexible 2) {
        throttle_time_ms: Int32,
        topics: [{
            name: String,
            partitions: [{
                partition_index: Int32, low_watermark: Int64, error_code: Int16,
            }],
        }],
    }
    ListGroups(0..=5, flexible 3) {
        throttle_time_ms(1..): Int32, error_code: Int16,
        groups: [{
            group_id: String, protocol_type: String, group_state(4..): String,
            group_type(5..): String,
        }],
    }
    DescribeGroups(0..=6, flexible 5) {
        throttle_time_ms(1..): Int32,
        groups: [{
            error_code: Int16, error_message(6..): String, group_id: String, group_state: String,
            protocol_type: String, protocol_data: String,
            members: [{
                member_id: String, group_instance_id(4..): String, client_id: String,
                client_host: String, member_metadata: Bytes, member_assignment: Bytes,
            }],
            authorized_operations(3..): Int32,
        }],
    }
    DeleteGroups(0..=2, flexible 2) {
        throttle_time_ms: Int32,
        results: [{ group_id: String, error_code: Int16 }],
    }
    GetTelemetrySubscriptions(0..=0, flexible 0) {
        throttle_time_ms: Int32, error_code: Int16, client_instance_id: Uuid,
        subscription_id: Int32, accepted_compression_types: [Int8], push_interval_ms: Int32,
        telemetry_max_bytes: Int32, delta_temporality: Boolean, requested_metrics: [String],
    }
    PushTelemetry(0..=0, flexible 0) { throttle_time_ms: Int32, error_code: Int16 }
}
