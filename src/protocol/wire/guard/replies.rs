//! The layout of every reply that the client reads, at the versions that it speaks.
//!
//! `protocol-tests/python/layouts.py` makes this file from Apache Kafka's message definitions.

use kafka_protocol::messages::ApiKey;

use super::{Field, Kind, Layout};

layouts! {
    REPLIES:
    ApiVersions(0..=4, flexible 3) {
        error_code: Int16,
        api_keys: [{
            api_key: Int16,
            min_version: Int16,
            max_version: Int16,
        }],
        throttle_time_ms(1..): Int32,
        supported_features(3..) @0: [{
            name(3..): String,
            min_version(3..): Int16,
            max_version(3..): Int16,
        }],
        finalized_features_epoch(3..) @1: Int64,
        finalized_features(3..) @2: [{
            name(3..): String,
            max_version_level(3..): Int16,
            min_version_level(3..): Int16,
        }],
        zk_migration_ready(3..) @3: Bool,
    }
    SaslHandshake(1..=1, flexible 32767) {
        error_code: Int16,
        mechanisms: [String],
    }
    SaslAuthenticate(0..=2, flexible 2) {
        error_code: Int16,
        error_message: String,
        auth_bytes: Bytes,
        session_lifetime_ms(1..): Int64,
    }
    Metadata(2..=13, flexible 9) {
        throttle_time_ms(3..): Int32,
        brokers: [{
            node_id: Int32,
            host: String,
            port: Int32,
            rack: String,
        }],
        cluster_id: String,
        controller_id: Int32,
        topics: [{
            error_code: Int16,
            name: String,
            topic_id(10..): Uuid,
            is_internal: Bool,
            partitions: [{
                error_code: Int16,
                partition_index: Int32,
                leader_id: Int32,
                leader_epoch(7..): Int32,
                replica_nodes: [Int32],
                isr_nodes: [Int32],
                offline_replicas(5..): [Int32],
            }],
            topic_authorized_operations(8..): Int32,
        }],
        cluster_authorized_operations(8..=10): Int32,
        error_code(13..): Int16,
    }
    Produce(3..=13, flexible 9) {
        responses: [{
            name(3..=12): String,
            topic_id(13..): Uuid,
            partition_responses: [{
                index: Int32,
                error_code: Int16,
                base_offset: Int64,
                log_append_time_ms: Int64,
                log_start_offset(5..): Int64,
                record_errors(8..): [{
                    batch_index(8..): Int32,
                    batch_index_error_message(8..): String,
                }],
                error_message(8..): String,
                current_leader(10..) @0: {
                    leader_id(10..): Int32,
                    leader_epoch(10..): Int32,
                },
            }],
        }],
        throttle_time_ms: Int32,
        node_endpoints(10..) @0: [{
            node_id(10..): Int32,
            host(10..): String,
            port(10..): Int32,
            rack(10..): String,
        }],
    }
    Fetch(4..=17, flexible 12) {
        throttle_time_ms: Int32,
        error_code(7..): Int16,
        session_id(7..): Int32,
        responses: [{
            topic(4..=12): String,
            topic_id(13..): Uuid,
            partitions: [{
                partition_index: Int32,
                error_code: Int16,
                high_watermark: Int64,
                last_stable_offset: Int64,
                log_start_offset(5..): Int64,
                diverging_epoch(12..) @0: {
                    epoch(12..): Int32,
                    end_offset(12..): Int64,
                },
                current_leader(12..) @1: {
                    leader_id(12..): Int32,
                    leader_epoch(12..): Int32,
                },
                snapshot_id(12..) @2: {
                    end_offset: Int64,
                    epoch: Int32,
                },
                aborted_transactions: [{
                    producer_id: Int64,
                    first_offset: Int64,
                }],
                preferred_read_replica(11..): Int32,
                records: Bytes,
            }],
        }],
        node_endpoints(16..) @0: [{
            node_id(16..): Int32,
            host(16..): String,
            port(16..): Int32,
            rack(16..): String,
        }],
    }
    ListOffsets(2..=7, flexible 6) {
        throttle_time_ms: Int32,
        topics: [{
            name: String,
            partitions: [{
                partition_index: Int32,
                error_code: Int16,
                timestamp: Int64,
                offset: Int64,
                leader_epoch(4..): Int32,
            }],
        }],
    }
    OffsetForLeaderEpoch(3..=4, flexible 4) {
        throttle_time_ms: Int32,
        topics: [{
            topic: String,
            partitions: [{
                error_code: Int16,
                partition: Int32,
                leader_epoch: Int32,
                end_offset: Int64,
            }],
        }],
    }
    FindCoordinator(1..=3, flexible 3) {
        throttle_time_ms: Int32,
        error_code: Int16,
        error_message: String,
        node_id: Int32,
        host: String,
        port: Int32,
    }
    JoinGroup(1..=9, flexible 6) {
        throttle_time_ms(2..): Int32,
        error_code: Int16,
        generation_id: Int32,
        protocol_type(7..): String,
        protocol_name: String,
        leader: String,
        skip_assignment(9..): Bool,
        member_id: String,
        members: [{
            member_id: String,
            group_instance_id(5..): String,
            metadata: Bytes,
        }],
    }
    SyncGroup(0..=5, flexible 4) {
        throttle_time_ms(1..): Int32,
        error_code: Int16,
        protocol_type(5..): String,
        protocol_name(5..): String,
        assignment: Bytes,
    }
    Heartbeat(0..=4, flexible 4) {
        throttle_time_ms(1..): Int32,
        error_code: Int16,
    }
    LeaveGroup(0..=5, flexible 4) {
        throttle_time_ms(1..): Int32,
        error_code: Int16,
        members(3..): [{
            member_id(3..): String,
            group_instance_id(3..): String,
            error_code(3..): Int16,
        }],
    }
    ConsumerGroupHeartbeat(0..=1, flexible 0) {
        throttle_time_ms: Int32,
        error_code: Int16,
        error_message: String,
        member_id: String,
        member_epoch: Int32,
        heartbeat_interval_ms: Int32,
        assignment: ({
            topic_partitions: [{
                topic_id: Uuid,
                partitions: [Int32],
            }],
        }),
    }
    ConsumerGroupDescribe(0..=1, flexible 0) {
        throttle_time_ms: Int32,
        groups: [{
            error_code: Int16,
            error_message: String,
            group_id: String,
            group_state: String,
            group_epoch: Int32,
            assignment_epoch: Int32,
            assignor_name: String,
            members: [{
                member_id: String,
                instance_id: String,
                rack_id: String,
                member_epoch: Int32,
                client_id: String,
                client_host: String,
                subscribed_topic_names: [String],
                subscribed_topic_regex: String,
                assignment: {
                    topic_partitions: [{
                        topic_id: Uuid,
                        topic_name: String,
                        partitions: [Int32],
                    }],
                },
                target_assignment: {
                    topic_partitions: [{
                        topic_id: Uuid,
                        topic_name: String,
                        partitions: [Int32],
                    }],
                },
                member_type(1..): Int8,
            }],
            authorized_operations: Int32,
        }],
    }
    OffsetCommit(2..=9, flexible 8) {
        throttle_time_ms(3..): Int32,
        topics: [{
            name: String,
            partitions: [{
                partition_index: Int32,
                error_code: Int16,
            }],
        }],
    }
    OffsetFetch(2..=9, flexible 6) {
        throttle_time_ms(3..): Int32,
        topics(2..=7): [{
            name(2..=7): String,
            partitions(2..=7): [{
                partition_index(2..=7): Int32,
                committed_offset(2..=7): Int64,
                committed_leader_epoch(5..=7): Int32,
                metadata(2..=7): String,
                error_code(2..=7): Int16,
            }],
        }],
        error_code(2..=7): Int16,
        groups(8..): [{
            group_id(8..): String,
            topics(8..): [{
                name(8..): String,
                partitions(8..): [{
                    partition_index(8..): Int32,
                    committed_offset(8..): Int64,
                    committed_leader_epoch(8..): Int32,
                    metadata(8..): String,
                    error_code(8..): Int16,
                }],
            }],
            error_code(8..): Int16,
        }],
    }
    InitProducerId(0..=5, flexible 2) {
        throttle_time_ms: Int32,
        error_code: Int16,
        producer_id: Int64,
        producer_epoch: Int16,
    }
    AddPartitionsToTxn(0..=3, flexible 3) {
        throttle_time_ms: Int32,
        results_by_topic_v3and_below: [{
            name: String,
            results_by_partition: [{
                partition_index: Int32,
                partition_error_code: Int16,
            }],
        }],
    }
    AddOffsetsToTxn(0..=4, flexible 3) {
        throttle_time_ms: Int32,
        error_code: Int16,
    }
    EndTxn(0..=5, flexible 3) {
        throttle_time_ms: Int32,
        error_code: Int16,
        producer_id(5..): Int64,
        producer_epoch(5..): Int16,
    }
    TxnOffsetCommit(0..=5, flexible 3) {
        throttle_time_ms: Int32,
        topics: [{
            name: String,
            partitions: [{
                partition_index: Int32,
                error_code: Int16,
            }],
        }],
    }
    DescribeTransactions(0..=0, flexible 0) {
        throttle_time_ms: Int32,
        transaction_states: [{
            error_code: Int16,
            transactional_id: String,
            transaction_state: String,
            transaction_timeout_ms: Int32,
            transaction_start_time_ms: Int64,
            producer_id: Int64,
            producer_epoch: Int16,
            topics: [{
                topic: String,
                partitions: [Int32],
            }],
        }],
    }
    ListTransactions(0..=1, flexible 0) {
        throttle_time_ms: Int32,
        error_code: Int16,
        unknown_state_filters: [String],
        transaction_states: [{
            transactional_id: String,
            producer_id: Int64,
            transaction_state: String,
        }],
    }
    CreateTopics(2..=7, flexible 5) {
        throttle_time_ms: Int32,
        topics: [{
            name: String,
            topic_id(7..): Uuid,
            error_code: Int16,
            error_message: String,
            topic_config_error_code(5..) @0: Int16,
            num_partitions(5..): Int32,
            replication_factor(5..): Int16,
            configs(5..): [{
                name(5..): String,
                value(5..): String,
                read_only(5..): Bool,
                config_source(5..): Int8,
                is_sensitive(5..): Bool,
            }],
        }],
    }
    DeleteTopics(1..=5, flexible 4) {
        throttle_time_ms: Int32,
        responses: [{
            name: String,
            error_code: Int16,
            error_message(5..): String,
        }],
    }
    CreatePartitions(0..=3, flexible 2) {
        throttle_time_ms: Int32,
        results: [{
            name: String,
            error_code: Int16,
            error_message: String,
        }],
    }
    DescribeConfigs(1..=4, flexible 4) {
        throttle_time_ms: Int32,
        results: [{
            error_code: Int16,
            error_message: String,
            resource_type: Int8,
            resource_name: String,
            configs: [{
                name: String,
                value: String,
                read_only: Bool,
                config_source: Int8,
                is_sensitive: Bool,
                synonyms: [{
                    name: String,
                    value: String,
                    source: Int8,
                }],
                config_type(3..): Int8,
                documentation(3..): String,
            }],
        }],
    }
    IncrementalAlterConfigs(0..=1, flexible 1) {
        throttle_time_ms: Int32,
        responses: [{
            error_code: Int16,
            error_message: String,
            resource_type: Int8,
            resource_name: String,
        }],
    }
    DeleteRecords(0..=2, flexible 2) {
        throttle_time_ms: Int32,
        topics: [{
            name: String,
            partitions: [{
                partition_index: Int32,
                low_watermark: Int64,
                error_code: Int16,
            }],
        }],
    }
    ListGroups(0..=5, flexible 3) {
        throttle_time_ms(1..): Int32,
        error_code: Int16,
        groups: [{
            group_id: String,
            protocol_type: String,
            group_state(4..): String,
            group_type(5..): String,
        }],
    }
    DescribeGroups(0..=5, flexible 5) {
        throttle_time_ms(1..): Int32,
        groups: [{
            error_code: Int16,
            group_id: String,
            group_state: String,
            protocol_type: String,
            protocol_data: String,
            members: [{
                member_id: String,
                group_instance_id(4..): String,
                client_id: String,
                client_host: String,
                member_metadata: Bytes,
                member_assignment: Bytes,
            }],
            authorized_operations(3..): Int32,
        }],
    }
    DeleteGroups(0..=2, flexible 2) {
        throttle_time_ms: Int32,
        results: [{
            group_id: String,
            error_code: Int16,
        }],
    }
    DescribeAcls(1..=3, flexible 2) {
        throttle_time_ms: Int32,
        error_code: Int16,
        error_message: String,
        resources: [{
            resource_type: Int8,
            resource_name: String,
            pattern_type: Int8,
            acls: [{
                principal: String,
                host: String,
                operation: Int8,
                permission_type: Int8,
            }],
        }],
    }
    CreateAcls(1..=3, flexible 2) {
        throttle_time_ms: Int32,
        results: [{
            error_code: Int16,
            error_message: String,
        }],
    }
    DeleteAcls(1..=3, flexible 2) {
        throttle_time_ms: Int32,
        filter_results: [{
            error_code: Int16,
            error_message: String,
            matching_acls: [{
                error_code: Int16,
                error_message: String,
                resource_type: Int8,
                resource_name: String,
                pattern_type: Int8,
                principal: String,
                host: String,
                operation: Int8,
                permission_type: Int8,
            }],
        }],
    }
    DescribeClientQuotas(0..=1, flexible 1) {
        throttle_time_ms: Int32,
        error_code: Int16,
        error_message: String,
        entries: [{
            entity: [{
                entity_type: String,
                entity_name: String,
            }],
            values: [{
                key: String,
                value: Float64,
            }],
        }],
    }
    AlterClientQuotas(0..=1, flexible 1) {
        throttle_time_ms: Int32,
        entries: [{
            error_code: Int16,
            error_message: String,
            entity: [{
                entity_type: String,
                entity_name: String,
            }],
        }],
    }
    DescribeUserScramCredentials(0..=0, flexible 0) {
        throttle_time_ms: Int32,
        error_code: Int16,
        error_message: String,
        results: [{
            user: String,
            error_code: Int16,
            error_message: String,
            credential_infos: [{
                mechanism: Int8,
                iterations: Int32,
            }],
        }],
    }
    AlterUserScramCredentials(0..=0, flexible 0) {
        throttle_time_ms: Int32,
        results: [{
            user: String,
            error_code: Int16,
            error_message: String,
        }],
    }
    AlterPartitionReassignments(0..=0, flexible 0) {
        throttle_time_ms: Int32,
        error_code: Int16,
        error_message: String,
        responses: [{
            name: String,
            partitions: [{
                partition_index: Int32,
                error_code: Int16,
                error_message: String,
            }],
        }],
    }
    ListPartitionReassignments(0..=0, flexible 0) {
        throttle_time_ms: Int32,
        error_code: Int16,
        error_message: String,
        topics: [{
            name: String,
            partitions: [{
                partition_index: Int32,
                replicas: [Int32],
                adding_replicas: [Int32],
                removing_replicas: [Int32],
            }],
        }],
    }
    ElectLeaders(1..=2, flexible 2) {
        throttle_time_ms: Int32,
        error_code: Int16,
        replica_election_results: [{
            topic: String,
            partition_result: [{
                partition_id: Int32,
                error_code: Int16,
                error_message: String,
            }],
        }],
    }
    DescribeLogDirs(1..=4, flexible 2) {
        throttle_time_ms: Int32,
        error_code(3..): Int16,
        results: [{
            error_code: Int16,
            log_dir: String,
            topics: [{
                name: String,
                partitions: [{
                    partition_index: Int32,
                    partition_size: Int64,
                    offset_lag: Int64,
                    is_future_key: Bool,
                }],
            }],
            total_bytes(4..): Int64,
            usable_bytes(4..): Int64,
        }],
    }
    DescribeQuorum(0..=2, flexible 0) {
        error_code: Int16,
        error_message(2..): String,
        topics: [{
            topic_name: String,
            partitions: [{
                partition_index: Int32,
                error_code: Int16,
                error_message(2..): String,
                leader_id: Int32,
                leader_epoch: Int32,
                high_watermark: Int64,
                current_voters: [{
                    replica_id: Int32,
                    replica_directory_id(2..): Uuid,
                    log_end_offset: Int64,
                    last_fetch_timestamp(1..): Int64,
                    last_caught_up_timestamp(1..): Int64,
                }],
                observers: [{
                    replica_id: Int32,
                    replica_directory_id(2..): Uuid,
                    log_end_offset: Int64,
                    last_fetch_timestamp(1..): Int64,
                    last_caught_up_timestamp(1..): Int64,
                }],
            }],
        }],
        nodes(2..): [{
            node_id(2..): Int32,
            listeners(2..): [{
                name(2..): String,
                host(2..): String,
                port(2..): Uint16,
            }],
        }],
    }
    DescribeProducers(0..=0, flexible 0) {
        throttle_time_ms: Int32,
        topics: [{
            name: String,
            partitions: [{
                partition_index: Int32,
                error_code: Int16,
                error_message: String,
                active_producers: [{
                    producer_id: Int64,
                    producer_epoch: Int32,
                    last_sequence: Int32,
                    last_timestamp: Int64,
                    coordinator_epoch: Int32,
                    current_txn_start_offset: Int64,
                }],
            }],
        }],
    }
    WriteTxnMarkers(1..=1, flexible 1) {
        markers: [{
            producer_id: Int64,
            topics: [{
                name: String,
                partitions: [{
                    partition_index: Int32,
                    error_code: Int16,
                }],
            }],
        }],
    }
    OffsetDelete(0..=0, flexible 32767) {
        error_code: Int16,
        throttle_time_ms: Int32,
        topics: [{
            name: String,
            partitions: [{
                partition_index: Int32,
                error_code: Int16,
            }],
        }],
    }
    ShareGroupHeartbeat(1..=1, flexible 0) {
        throttle_time_ms: Int32,
        error_code: Int16,
        error_message: String,
        member_id: String,
        member_epoch: Int32,
        heartbeat_interval_ms: Int32,
        assignment: ({
            topic_partitions: [{
                topic_id: Uuid,
                partitions: [Int32],
            }],
        }),
    }
    ShareFetch(1..=2, flexible 0) {
        throttle_time_ms: Int32,
        error_code: Int16,
        error_message: String,
        acquisition_lock_timeout_ms: Int32,
        responses: [{
            topic_id: Uuid,
            partitions: [{
                partition_index: Int32,
                error_code: Int16,
                error_message: String,
                acknowledge_error_code: Int16,
                acknowledge_error_message: String,
                current_leader: {
                    leader_id: Int32,
                    leader_epoch: Int32,
                },
                records: Bytes,
                acquired_records: [{
                    first_offset: Int64,
                    last_offset: Int64,
                    delivery_count: Int16,
                }],
            }],
        }],
        node_endpoints: [{
            node_id: Int32,
            host: String,
            port: Int32,
            rack: String,
        }],
    }
    ShareAcknowledge(1..=2, flexible 0) {
        throttle_time_ms: Int32,
        error_code: Int16,
        error_message: String,
        acquisition_lock_timeout_ms(2..): Int32,
        responses: [{
            topic_id: Uuid,
            partitions: [{
                partition_index: Int32,
                error_code: Int16,
                error_message: String,
                current_leader: {
                    leader_id: Int32,
                    leader_epoch: Int32,
                },
            }],
        }],
        node_endpoints: [{
            node_id: Int32,
            host: String,
            port: Int32,
            rack: String,
        }],
    }
    ShareGroupDescribe(1..=1, flexible 0) {
        throttle_time_ms: Int32,
        groups: [{
            error_code: Int16,
            error_message: String,
            group_id: String,
            group_state: String,
            group_epoch: Int32,
            assignment_epoch: Int32,
            assignor_name: String,
            members: [{
                member_id: String,
                rack_id: String,
                member_epoch: Int32,
                client_id: String,
                client_host: String,
                subscribed_topic_names: [String],
                assignment: {
                    topic_partitions: [{
                        topic_id: Uuid,
                        topic_name: String,
                        partitions: [Int32],
                    }],
                },
            }],
            authorized_operations: Int32,
        }],
    }
    DescribeShareGroupOffsets(0..=1, flexible 0) {
        throttle_time_ms: Int32,
        groups: [{
            group_id: String,
            topics: [{
                topic_name: String,
                topic_id: Uuid,
                partitions: [{
                    partition_index: Int32,
                    start_offset: Int64,
                    leader_epoch: Int32,
                    lag(1..): Int64,
                    error_code: Int16,
                    error_message: String,
                }],
            }],
            error_code: Int16,
            error_message: String,
        }],
    }
    AlterShareGroupOffsets(0..=0, flexible 0) {
        throttle_time_ms: Int32,
        error_code: Int16,
        error_message: String,
        responses: [{
            topic_name: String,
            topic_id: Uuid,
            partitions: [{
                partition_index: Int32,
                error_code: Int16,
                error_message: String,
            }],
        }],
    }
    DeleteShareGroupOffsets(0..=0, flexible 0) {
        throttle_time_ms: Int32,
        error_code: Int16,
        error_message: String,
        responses: [{
            topic_name: String,
            topic_id: Uuid,
            error_code: Int16,
            error_message: String,
        }],
    }
    GetTelemetrySubscriptions(0..=0, flexible 0) {
        throttle_time_ms: Int32,
        error_code: Int16,
        client_instance_id: Uuid,
        subscription_id: Int32,
        accepted_compression_types: [Int8],
        push_interval_ms: Int32,
        telemetry_max_bytes: Int32,
        delta_temporality: Bool,
        requested_metrics: [String],
    }
    PushTelemetry(0..=0, flexible 0) {
        throttle_time_ms: Int32,
        error_code: Int16,
    }
}
