//! Order and uniqueness through lost replies, moving leaders, expiry and forgetful brokers.

use handover::unstable::produce::starting_at;
use handover::{ErrorCode, ErrorKind};
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::{DescribeProducersRequest, ProduceRequest};
use protocol_tests::eventually;
use protocol_tests::proxy::{Fault, old_versions_for_all};

use super::*;

fn eager(client: ClientBuilder) -> ClientBuilder {
    client.retry_backoff(Duration::from_millis(5), Duration::from_millis(50))
}

/// The producer id, epoch and base sequence of each request's first batch.
fn stamps(bench: &Bench) -> Vec<(i64, i16, i32)> {
    let requests = bench.kafka.proxy().requests(&bench.id, ApiKey::Produce);
    let stamp = |request: ProduceRequest| {
        use bytes::Buf;
        let mut at = &request.topic_data[0].partition_data[0]
            .records
            .as_ref()
            .unwrap()[43..];
        (at.get_i64(), at.get_i16(), at.get_i32())
    };
    requests.iter().map(|seen| stamp(seen.request())).collect()
}

#[tokio::test]
async fn retries_through_cuts_and_elections_neither_reorder_nor_repeat() {
    let bench = Bench::with(1, &[], eager).await;
    let (producer, topic) = bench.start(|p| p.batch_bytes(200)).await;
    let cuts = [
        Fault::CutBefore,
        Fault::CutAfter,
        Fault::CutMidRequest,
        Fault::CutMidReply,
    ];
    for (cut, round) in cuts.into_iter().zip(0..) {
        let rule = bench
            .on_produce()
            .filter(|_| fastrand::u8(..4) == 0)
            .inject(cut);
        send(&topic, 0, round * 1000..(round + 1) * 1000).await;
        rule.await_hits(2).await;
        bench
            .kafka
            .move_leader(&bench.topic, 0, 2 - round as i32 % 2)
            .await;
    }
    flush(&producer).await;
    assert_eq!(bench.numbers(0).await, up_to(4000));
}

#[tokio::test]
async fn a_leader_hint_is_followed_without_metadata() {
    let bench = Bench::new(1).await;
    let (producer, topic) = bench.start(patient).await;
    send(&topic, 0, [0]).await;
    flush(&producer).await;
    // Old versions carry no hint, so there the producer must manage by metadata.
    let hinted = bench.kafka.proxy().requests(&bench.id, ApiKey::Produce)[0].version >= 10;
    let is_old = old_versions_for_all() || KafkaVersion::from_env() == KafkaVersion::V2_8;
    assert_eq!(hinted, !is_old);
    let metadata = bench.kafka.proxy().on(&bench.id).api(ApiKey::Metadata);
    let _blind = hinted.then(|| metadata.inject(Fault::HoldReply));
    bench.kafka.move_leader(&bench.topic, 0, 2).await;
    send(&topic, 0, [1]).await;
    flush(&producer).await;
    assert_eq!(bench.numbers(0).await, [0, 1]);
}

#[tokio::test]
async fn sequences_wrap_inside_a_retried_batch() {
    let bench = Bench::with(1, &[], eager).await;
    let (producer, topic) = bench
        .start(|p| starting_at(patient(p), 0, i32::MAX - 14))
        .await;
    let _cut = bench.on_produce().skip(1).times(1).inject(Fault::CutAfter);
    for round in 0..3 {
        send(&topic, 0, round * 10..(round + 1) * 10).await;
        flush(&producer).await;
    }
    assert_eq!(bench.numbers(0).await, up_to(30));
    let sequences: Vec<_> = stamps(&bench)
        .into_iter()
        .map(|(_, epoch, at)| (epoch, at))
        .collect();
    assert_eq!(
        sequences,
        [i32::MAX - 14, i32::MAX - 4, i32::MAX - 4, 5].map(|at| (0, at))
    );
}

#[tokio::test]
async fn a_refused_sequence_bumps_the_epoch_and_the_last_epoch_takes_a_new_id() {
    let bench = Bench::with(1, &[], eager).await;
    let (producer, topic) = bench
        .start(|p| starting_at(patient(p), i16::MAX - 1, 0))
        .await;
    let codes = [
        ErrorCode::NONE,
        ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER,
        ErrorCode::UNKNOWN_PRODUCER_ID,
    ];
    for (code, number) in codes.into_iter().zip(0..) {
        let times = usize::from(code != ErrorCode::NONE);
        let _refusal = bench.on_produce().times(times).inject(Fault::Reject(code));
        send(&topic, 0, [number]).await;
        flush(&producer).await;
    }
    assert_eq!(bench.numbers(0).await, up_to(3));
    let stamps = stamps(&bench);
    let (old, new) = (stamps[0].0, stamps[4].0);
    assert_ne!(old, new);
    let last = i16::MAX;
    assert_eq!(
        stamps,
        [
            (old, last - 1, 0),
            (old, last - 1, 1),
            (old, last, 0),
            (old, last, 1),
            (new, 0, 0)
        ]
    );
}

#[tokio::test]
async fn expiry_in_one_partition_is_unknown_and_never_duplicates_another() {
    const EXPIRY: Duration = Duration::from_secs(16);
    let bench = Bench::with(2, &[], eager).await;
    let (producer, topic) = bench.start(|p| p.delivery_timeout(EXPIRY)).await;
    let swallow = |broker| bench.on_produce().broker(broker).inject(Fault::CutAfter);
    let (first, second) = (swallow(1), swallow(2));
    let doomed = send(&topic, 0, [0]).await.remove(0);
    // The second partition's record must be young enough to outlive the first's.
    tokio::time::sleep(EXPIRY / 2).await;
    send(&topic, 1, [0]).await;
    second.await_hits(1).await;
    let error = within(PATIENCE, doomed).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Timeout && error.may_be_written(),
        "{error}"
    );
    drop(first);
    send(&topic, 0, [1]).await.remove(0).await.unwrap();
    drop(second);
    send(&topic, 1, [1]).await;
    let error = within(PATIENCE, producer.flush()).await.unwrap_err();
    assert!(error.to_string().starts_with("1 record failed"), "{error}");
    let records = bench.records().await;
    assert_eq!([0, 1].map(|p| numbers_in(&records, p)), [[0, 1], [0, 1]]);
}

#[tokio::test]
async fn codes_that_can_follow_an_append_do_not_duplicate_it() {
    let bench = Bench::with(1, &[], eager).await;
    let (producer, topic) = bench.start(patient).await;
    let codes = [
        ErrorCode::DUPLICATE_SEQUENCE_NUMBER,
        ErrorCode::REQUEST_TIMED_OUT,
        ErrorCode::NOT_LEADER_OR_FOLLOWER,
        ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
        ErrorCode::KAFKA_STORAGE_ERROR,
        ErrorCode::UNKNOWN_SERVER_ERROR,
    ];
    for (code, number) in codes.into_iter().zip(0..) {
        let _rule = bench.on_produce().times(1).inject(Fault::RejectAfter(code));
        send(&topic, 0, [number]).await;
        flush(&producer).await;
    }
    send(&topic, 0, [6]).await;
    flush(&producer).await;
    assert_eq!(bench.numbers(0).await, up_to(7));
}

#[tokio::test]
async fn after_the_broker_forgets_the_producer_no_batch_overtakes_a_failed_first() {
    let forgetful = Cluster::builder()
        .property("producer.id.expiration.ms", 1000)
        .property("producer.id.expiration.check.interval.ms", 200);
    let kafka = forgetful.start().await;
    let (id, name) = (unique("producer"), kafka.topic(1).await);
    let client = Client::builder(kafka.bootstrap())
        .client_id(&id)
        .connect()
        .await
        .unwrap();
    let producer = unbatched(Producer::builder(&client)).build().unwrap();
    let topic = producer.topic(&name).await.unwrap();
    send(&topic, 0, 0..5).await;
    flush(&producer).await;
    let acknowledged = std::time::Instant::now();

    let wanted = TopicRequest::default()
        .with_name(kafka_protocol::messages::TopicName(name.clone().into()))
        .with_partition_indexes(vec![0]);
    let describe = DescribeProducersRequest::default().with_topics(vec![wanted]);
    eventually(PATIENCE, async || {
        let reply = kafka.call(1, 0, &describe).await;
        reply.topics[0].partitions[0].active_producers.is_empty()
            && acknowledged.elapsed().as_secs() >= 1
    })
    .await;
    let first = kafka.proxy().on(&id).api(ApiKey::Produce).times(1);
    let rule = first.inject(Fault::Reject(ErrorCode::NOT_ENOUGH_REPLICAS));
    send(&topic, 0, 5..15).await;
    flush(&producer).await;
    assert_eq!(rule.hits(), 1);
    let records = kafka.java().await.dump(&name, ReadUncommitted).await;
    assert_eq!(numbers_in(&records, 0), up_to(15));
}

#[tokio::test]
async fn a_deleted_topic_fails_sends_and_its_successor_takes_them() {
    let bench = Bench::with(2, &[], |c| {
        eager(c).missing_topic_timeout(Duration::from_secs(1))
    })
    .await;
    let (producer, topic) = bench.start(|p| p).await;
    send(&topic, 0, 0..5).await;
    flush(&producer).await;
    bench.kafka.delete_topic(&bench.topic).await;
    eventually(PATIENCE, async || {
        send(&topic, 0, [5]).await;
        producer
            .flush()
            .await
            .is_err_and(|error| error.kind() == ErrorKind::UnknownTopic)
    })
    .await;

    bench
        .kafka
        .create_topic_on(&bench.topic, &[vec![2, 1]], &[])
        .await;
    bench.client.metadata(&[&bench.topic]).await.unwrap();
    send(&topic, 0, 6..9).await;
    flush(&producer).await;
    assert_eq!(topic.partition_count(), 1);
    assert_eq!(bench.numbers(0).await, [6, 7, 8]);
}

#[tokio::test]
async fn a_throttle_longer_than_the_request_timeout_causes_no_retry() {
    let bench = Bench::with(1, &[], |c| c.request_timeout(Duration::from_secs(5))).await;
    let (producer, topic) = bench.start(patient).await;
    let scope = bench.on_produce().times(1);
    let _throttle = scope.rewrite::<ProduceRequest>(|_, reply| reply.throttle_time_ms = 6000);
    for number in 0..2 {
        send(&topic, 0, [number]).await;
        flush(&producer).await;
    }
    let requests = bench.kafka.proxy().requests(&bench.id, ApiKey::Produce);
    assert_eq!(requests.len(), 2);
    assert_eq!(requests[0].connection, requests[1].connection);
    assert!(requests[1].at - requests[0].at >= Duration::from_secs(6));
}
