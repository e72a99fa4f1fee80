//! Replies that carry an error code where a real broker would put it.

use bytes::Bytes;
use handover::ErrorCode;
use kafka_protocol::messages::*;

use super::Seen;

/// A message with the given fields set.
macro_rules! with {
    ($message:ty { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut message = <$message>::default();
        $(message.$field = $value;)*
        message
    }};
}

fn each<T, U>(items: &[T], convert: impl Fn(&T) -> U) -> Vec<U> {
    items.iter().map(convert).collect()
}

/// The reply that fails all that `seen` asks for.
pub(super) fn reply(seen: &Seen, code: ErrorCode) -> Bytes {
    let code = code.get();
    macro_rules! plain {
        ($reply:ty) => {
            seen.encode_reply(&with!($reply { error_code: code }))
        };
    }
    match seen.api {
        ApiKey::Produce => seen.encode_reply(&produce(seen.request(), code)),
        ApiKey::ListOffsets => seen.encode_reply(&list_offsets(seen.request(), code)),
        ApiKey::FindCoordinator => seen.encode_reply(&coordinator(seen, code)),
        ApiKey::OffsetCommit => seen.encode_reply(&commit(seen.request(), code)),
        ApiKey::OffsetFetch => seen.encode_reply(&committed(seen, code)),
        ApiKey::TxnOffsetCommit => seen.encode_reply(&txn_commit(seen.request(), code)),
        ApiKey::AddPartitionsToTxn => seen.encode_reply(&add_partitions(seen.request(), code)),
        ApiKey::ApiVersions => plain!(ApiVersionsResponse),
        ApiKey::JoinGroup => plain!(JoinGroupResponse),
        ApiKey::SyncGroup => plain!(SyncGroupResponse),
        ApiKey::Heartbeat => plain!(HeartbeatResponse),
        ApiKey::ConsumerGroupHeartbeat => plain!(ConsumerGroupHeartbeatResponse),
        ApiKey::InitProducerId => plain!(InitProducerIdResponse),
        ApiKey::AddOffsetsToTxn => plain!(AddOffsetsToTxnResponse),
        ApiKey::EndTxn => plain!(EndTxnResponse),
        other => panic!("the proxy cannot reject {other:?}; use `rewrite` or `answer`"),
    }
}

/// Replaces the broker's reply. `None` for a fetch that concerned no partition.
pub(super) fn replace(seen: &Seen, frame: Bytes, code: ErrorCode) -> Option<Bytes> {
    match seen.api {
        ApiKey::Fetch => fetch(seen, frame, code),
        ApiKey::Metadata => Some(seen.encode_reply(&metadata(seen.decode_reply(frame), code))),
        _ => Some(reply(seen, code)),
    }
}

fn fetch(seen: &Seen, frame: Bytes, code: ErrorCode) -> Option<Bytes> {
    use fetch_response::*;
    let mut reply: FetchResponse = seen.decode_reply(frame);
    let failed = |index| {
        with!(PartitionData {
            partition_index: index,
            error_code: code.get(),
            high_watermark: -1,
        })
    };
    for topic in &mut reply.responses {
        topic.partitions = each(&topic.partitions, |found| failed(found.partition_index));
    }
    if reply.responses.is_empty() {
        reply.responses = each(&seen.request::<FetchRequest>().topics, |topic| {
            with!(FetchableTopicResponse {
                topic: topic.topic.clone(),
                topic_id: topic.topic_id,
                partitions: each(&topic.partitions, |asked| failed(asked.partition)),
            })
        });
    }
    (!reply.responses.is_empty()).then(|| seen.encode_reply(&reply))
}

fn produce(request: ProduceRequest, code: i16) -> ProduceResponse {
    use produce_response::*;
    ProduceResponse::default().with_responses(each(&request.topic_data, |topic| {
        let partitions = each(&topic.partition_data, |partition| {
            with!(PartitionProduceResponse {
                index: partition.index,
                error_code: code,
                base_offset: -1,
            })
        });
        with!(TopicProduceResponse {
            name: topic.name.clone(),
            topic_id: topic.topic_id,
            partition_responses: partitions,
        })
    }))
}

/// The shape that several APIs share: topics by name, each with a code for each partition.
macro_rules! per_partition {
    ($topics:expr, $code:expr, $topic:ty, $partition:ty) => {
        each(&$topics, |topic| {
            with!($topic {
                name: topic.name.clone(),
                partitions: each(&topic.partitions, |asked| with!($partition {
                    partition_index: asked.partition_index,
                    error_code: $code,
                })),
            })
        })
    };
}

fn list_offsets(request: ListOffsetsRequest, code: i16) -> ListOffsetsResponse {
    use list_offsets_response::{
        ListOffsetsPartitionResponse as Partition, ListOffsetsTopicResponse as Topic,
    };
    let topics = per_partition!(request.topics, code, Topic, Partition);
    ListOffsetsResponse::default().with_topics(topics)
}

fn commit(request: OffsetCommitRequest, code: i16) -> OffsetCommitResponse {
    use offset_commit_response::{
        OffsetCommitResponsePartition as Partition, OffsetCommitResponseTopic as Topic,
    };
    let topics = per_partition!(request.topics, code, Topic, Partition);
    OffsetCommitResponse::default().with_topics(topics)
}

fn txn_commit(request: TxnOffsetCommitRequest, code: i16) -> TxnOffsetCommitResponse {
    use txn_offset_commit_response::{
        TxnOffsetCommitResponsePartition as Partition, TxnOffsetCommitResponseTopic as Topic,
    };
    let topics = per_partition!(request.topics, code, Topic, Partition);
    TxnOffsetCommitResponse::default().with_topics(topics)
}

fn add_partitions(request: AddPartitionsToTxnRequest, code: i16) -> AddPartitionsToTxnResponse {
    use add_partitions_to_txn_response::*;
    let topics = each(&request.v3_and_below_topics, |topic| {
        let partitions = each(&topic.partitions, |index| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(*index)
                .with_partition_error_code(code)
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions)
    });
    AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(topics)
}

fn metadata(mut reply: MetadataResponse, code: ErrorCode) -> MetadataResponse {
    if code == ErrorCode::REBOOTSTRAP_REQUIRED {
        return MetadataResponse::default().with_error_code(code.get());
    }
    for topic in &mut reply.topics {
        topic.error_code = code.get();
        topic.partitions.clear();
    }
    reply
}

fn coordinator(seen: &Seen, code: i16) -> FindCoordinatorResponse {
    if seen.version < 4 {
        return FindCoordinatorResponse::default().with_error_code(code);
    }
    let keys = seen.request::<FindCoordinatorRequest>().coordinator_keys;
    FindCoordinatorResponse::default().with_coordinators(each(&keys, |key| {
        find_coordinator_response::Coordinator::default()
            .with_key(key.clone())
            .with_node_id(BrokerId(-1))
            .with_error_code(code)
    }))
}

fn committed(seen: &Seen, code: i16) -> OffsetFetchResponse {
    if seen.version < 8 {
        return OffsetFetchResponse::default().with_error_code(code);
    }
    let groups = seen.request::<OffsetFetchRequest>().groups;
    OffsetFetchResponse::default().with_groups(each(&groups, |group| {
        offset_fetch_response::OffsetFetchResponseGroup::default()
            .with_group_id(group.group_id.clone())
            .with_error_code(code)
    }))
}
