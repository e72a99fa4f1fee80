//! The brokers' behaviour at the level of single requests. Whole clients, and the comparison with
//! real Kafka, are in `protocol-tests`.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use super::call::{self, Outcome};
use super::log::{Incoming, ProducerEpoch};
use super::{Api, Cluster, dispatch};
use crate::protocol::record::{BatchEncoder, RecordFields, Stamp};
use crate::protocol::wire::guard::requests;
use crate::protocol::wire::{text, topic_name};
use crate::{ErrorCode, TopicPartition};

struct Socket(TcpStream);

impl Socket {
    fn to(cluster: &Cluster, broker: usize) -> Self {
        let address = cluster.bootstrap().split(',').nth(broker).unwrap();
        let socket = TcpStream::connect(address).unwrap();
        socket
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        Self(socket)
    }

    fn send(&mut self, key: ApiKey, version: i16, body: &[u8]) {
        let header = RequestHeader::default()
            .with_request_api_key(key as i16)
            .with_request_api_version(version);
        let mut frame = Vec::new();
        header
            .encode(&mut frame, key.request_header_version(version))
            .unwrap();
        frame.extend(body);
        self.0
            .write_all(&[&(frame.len() as u32).to_be_bytes(), &frame[..]].concat())
            .unwrap();
    }

    /// `None` once the broker has hung up.
    fn receive(&mut self) -> Option<Bytes> {
        let mut length = [0; 4];
        if let Err(error) = self.0.read_exact(&mut length) {
            assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock, "no reply");
            return None;
        }
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.0.read_exact(&mut frame).unwrap();
        Some(frame.into())
    }

    fn call<R: Request>(&mut self, request: &R, version: i16) -> R::Response {
        let mut body = Vec::new();
        request.encode(&mut body, version).unwrap();
        self.send(ApiKey::try_from(R::KEY).unwrap(), version, &body);
        let mut frame = self.receive().unwrap();
        ResponseHeader::decode(&mut frame, R::Response::header_version(version)).unwrap();
        R::Response::decode(&mut frame, version).unwrap()
    }

    /// Writes one record to `orders-0` and returns its offset.
    fn produce(&mut self, producer_epoch: i16, base_sequence: i32) -> Outcome<i64> {
        let mut encoder = BatchEncoder::default();
        encoder.append(0, &RecordFields::default());
        let stamp = Stamp {
            producer_id: 7,
            producer_epoch,
            base_sequence,
            transactional: false,
        };
        let data = PartitionProduceData::default()
            .with_records(Some(encoder.seal().to_wire(stamp).into()));
        let topic = TopicProduceData::default()
            .with_name(topic_name("orders"))
            .with_partition_data(vec![data]);
        let response = self.call(
            &ProduceRequest::default()
                .with_acks(-1)
                .with_topic_data(vec![topic]),
            9,
        );
        let result = &response.responses[0].partition_responses[0];
        call::require(result.error_code == 0, ErrorCode::new(result.error_code))
            .map(|()| result.base_offset)
    }
}

fn with_orders() -> (Cluster, Socket) {
    let cluster = Cluster::start().unwrap();
    cluster.create_topic("orders", 1).unwrap();
    let socket = Socket::to(&cluster, 0);
    (cluster, socket)
}

#[test]
fn a_resent_batch_is_stored_once_and_a_gap_or_an_old_epoch_is_refused() {
    let (_cluster, mut socket) = with_orders();
    assert_eq!(socket.produce(0, 0), Ok(0));
    assert_eq!(socket.produce(0, 1), Ok(1));
    assert_eq!(socket.produce(0, 0), Ok(0));
    assert_eq!(
        socket.produce(0, 3),
        Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER)
    );
    assert_eq!(
        socket.produce(1, 2),
        Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER)
    );
    assert_eq!(socket.produce(1, 0), Ok(2));
    assert_eq!(socket.produce(0, 2), Err(ErrorCode::INVALID_PRODUCER_EPOCH));
}

#[test]
fn an_injected_error_fails_one_request_and_writes_nothing() {
    let (cluster, mut socket) = with_orders();
    cluster.fail_next(Api::Fetch, ErrorCode::KAFKA_STORAGE_ERROR);
    cluster.fail_next(Api::Produce, ErrorCode::NOT_ENOUGH_REPLICAS);
    assert_eq!(socket.produce(0, 5), Err(ErrorCode::NOT_ENOUGH_REPLICAS));
    assert_eq!(socket.produce(0, 0), Ok(0));
}

#[test]
fn a_moved_leader_keeps_the_log_and_the_old_one_refuses() {
    let (cluster, mut old) = with_orders();
    assert_eq!(old.produce(0, 0), Ok(0));
    assert_eq!(cluster.move_leader("orders", 0).unwrap(), 1);
    assert_eq!(old.produce(0, 1), Err(ErrorCode::NOT_LEADER_OR_FOLLOWER));
    assert_eq!(Socket::to(&cluster, 1).produce(0, 1), Ok(1));
}

#[test]
fn connections_end_when_told_to_and_when_the_cluster_is_dropped() {
    let (cluster, mut first) = with_orders();
    assert_eq!(first.produce(0, 0), Ok(0));
    cluster.drop_connections();
    assert_eq!(first.receive(), None);
    let mut second = Socket::to(&cluster, 0);
    assert_eq!(second.produce(0, 1), Ok(1));
    drop(cluster);
    assert_eq!(second.receive(), None);
}

#[test]
fn misuse_names_the_topic_or_the_limit() {
    let (cluster, _) = with_orders();
    for (error, wanted) in [
        (
            cluster.create_topic("orders", 1).unwrap_err(),
            "TOPIC_ALREADY_EXISTS",
        ),
        (cluster.create_topic("a b", 1).unwrap_err(), "a b"),
        (
            cluster.create_topic("big", i32::MAX).unwrap_err(),
            "INVALID_PARTITIONS",
        ),
        (
            cluster.add_partitions("orders", 1).unwrap_err(),
            "INVALID_PARTITIONS",
        ),
        (
            cluster.move_leader("orders", 9).unwrap_err(),
            "partition 9 of topic orders",
        ),
        (Cluster::with_brokers(0).unwrap_err(), "1 to 64"),
    ] {
        assert!(error.to_string().contains(wanted), "{error}");
    }
}

#[test]
fn a_newer_api_versions_request_is_told_what_is_served() {
    let (_cluster, mut socket) = with_orders();
    socket.send(ApiKey::ApiVersions, 99, &[]);
    let mut frame = socket.receive().unwrap();
    frame.advance(4);
    let response = ApiVersionsResponse::decode(&mut frame, 0).unwrap();
    assert_eq!(response.error_code, ErrorCode::UNSUPPORTED_VERSION.get());
    assert_eq!(response.api_keys.len(), requests::served().count());
}

#[test]
fn a_restarted_static_member_keeps_its_generation_and_fences_its_old_self() {
    let cluster = Cluster::with_brokers(1).unwrap();
    let mut socket = Socket::to(&cluster, 0);
    let (group, instance) = (GroupId(text("group")), Some(text("instance")));
    let join = JoinGroupRequest::default()
        .with_group_id(group.clone())
        .with_group_instance_id(instance.clone())
        .with_session_timeout_ms(600_000)
        .with_protocols(vec![Default::default()]);
    let sync = |member: &JoinGroupResponse| {
        SyncGroupRequest::default()
            .with_group_id(group.clone())
            .with_group_instance_id(instance.clone())
            .with_member_id(member.member_id.clone())
            .with_generation_id(member.generation_id)
    };
    let old = socket.call(&join, 9);
    assert_eq!(socket.call(&sync(&old), 5).error_code, 0);
    let new = socket.call(&join, 9);
    assert_eq!(new.generation_id, old.generation_id);
    assert_eq!(socket.call(&sync(&new), 5).error_code, 0);
    assert_eq!(
        socket.call(&sync(&old), 5).error_code,
        ErrorCode::FENCED_INSTANCE_ID.get()
    );
}

/// Every served API and version, with a random request that is well formed.
fn samples() -> impl Iterator<Item = (ApiKey, i16, Vec<u8>)> {
    let versions =
        requests::served().flat_map(|(key, versions)| versions.map(move |version| (key, version)));
    versions.flat_map(|(key, version)| {
        (0..4).map(move |seed| (key, version, requests::sample(key, version, seed)))
    })
}

#[test]
fn well_formed_nonsense_gets_a_reply_at_every_version() {
    for (key, version, body) in samples() {
        let cluster = Cluster::with_brokers(1).unwrap();
        // An error keeps a fetch from waiting for its random timeout.
        cluster.fail_next(Api::Fetch, ErrorCode::KAFKA_STORAGE_ERROR);
        cluster.fail_next(Api::ShareFetch, ErrorCode::KAFKA_STORAGE_ERROR);
        let mut socket = Socket::to(&cluster, 0);
        socket.send(key, version, &body);
        assert!(socket.receive().is_some(), "{key:?} v{version} {body:?}");
    }
}

// A count that reached the decoder would abort this process.
#[test]
fn a_huge_count_anywhere_in_a_request_is_survived() {
    let cluster = Cluster::with_brokers(1).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    let mut refused = 0;
    for (key, version, sound) in samples() {
        let mut header = Vec::new();
        let request = RequestHeader::default()
            .with_request_api_key(key as i16)
            .with_request_api_version(version);
        request
            .encode(&mut header, key.request_header_version(version))
            .unwrap();
        for at in 0..sound.len() {
            let frame = [
                &header,
                &sound[..at],
                &[0x7f, 0xff, 0xff, 0xff, 0x0f][usize::from(header.len() > 10)..],
                &sound[at..],
            ]
            .concat();
            let served = dispatch::serve(&cluster.shared, (0, 0), frame.into());
            let outcome =
                runtime.block_on(async { tokio::time::timeout(Duration::ZERO, served).await });
            refused += usize::from(matches!(outcome, Ok(Err(_))));
        }
    }
    assert!(refused > 1000, "{refused}");
}

#[test]
fn a_stranger_is_hung_up_on_and_others_are_still_served() {
    let (cluster, mut socket) = with_orders();
    let mut stranger = Socket::to(&cluster, 0);
    stranger.0.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    assert_eq!(stranger.receive(), None);
    assert_eq!(socket.produce(0, 0), Ok(0));
}

#[test]
fn the_headers_alone_say_which_records_are_committed() {
    let (cluster, _) = with_orders();
    let mut state = cluster.shared.state.lock();
    let topic = state.topics.get(&topic_name("orders")).unwrap();
    let (rules, log) = (topic.rules(), &mut topic.partitions[0].log);
    // Two records each: committed, aborted, committed, and left open.
    for (id, commit) in (0..).zip([Some(true), Some(false), Some(true), None]) {
        let mut encoder = BatchEncoder::default();
        encoder.append(0, &RecordFields::default());
        encoder.append(0, &RecordFields::default());
        let stamp = Stamp {
            producer_id: id,
            producer_epoch: 0,
            base_sequence: 0,
            transactional: true,
        };
        let batch = Incoming::check(encoder.seal().to_wire(stamp).into(), &rules, 0);
        log.append(batch.unwrap()).unwrap();
        if let Some(commit) = commit {
            log.end_transaction(ProducerEpoch { id, epoch: 0 }, commit, 0);
        }
    }
    log.delete_before(1).unwrap();
    let offsets = |from| Vec::from_iter(log.committed_batches(from).flat_map(|it| it.0));
    let decoded = log.committed(TopicPartition::new("orders", 0));
    let decoded = Vec::from_iter(decoded.iter().map(|it| it.offset()));
    assert_eq!((offsets(-1), decoded), (vec![1, 6, 7], vec![1, 6, 7]));
    assert_eq!([7, 8, 99].map(offsets), [vec![7], vec![], vec![]]);
}
