//! Quotas so low that the throttle outlasts the request timeout.

use std::collections::BTreeSet;
use std::time::Duration;

use handover::{Client, Consumer, Event, Message, Start, Stop};
use kafka_protocol::messages::{FetchRequest, ProduceRequest};
use protocol_tests::proxy::{ApiKey, Seen};
use protocol_tests::{Cluster, JavaRecord, PATIENCE, unique, within};

use crate::support::{Subject, first, steady_cluster};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);
/// Brokers average over ten seconds, so each byte beyond 100,000 costs 0.1 ms.
const BYTES_PER_SECOND: f64 = 10_000.0;

/// Returns a topic too, whose creation shows that the brokers have got as far as the quota.
async fn throttled(kafka: &Cluster, quota: &str) -> (Subject, String) {
    let builder = Client::builder(kafka.bootstrap()).request_timeout(REQUEST_TIMEOUT);
    let subject = Subject::connect(builder).await;
    kafka.set_quota(&subject.id, quota, BYTES_PER_SECOND).await;
    let topic = unique("topic");
    kafka.create_topic_on(&topic, &[vec![1]], &[]).await;
    (subject, topic)
}

#[track_caller]
fn assert_waited_on_one_connection(requests: &[Seen], throttle_ms: impl Fn(&Seen) -> Option<i32>) {
    let connections: BTreeSet<_> = requests.iter().map(|seen| seen.connection).collect();
    assert_eq!(connections.len(), 1);
    let mut longest = Duration::ZERO;
    for pair in requests.windows(2) {
        let throttle = Duration::from_millis(throttle_ms(&pair[0]).unwrap_or(0) as u64);
        assert!(pair[1].at >= pair[0].at + throttle, "sent while muted");
        longest = longest.max(throttle);
    }
    assert!(longest > REQUEST_TIMEOUT, "throttled for only {longest:?}");
}

#[tokio::test]
async fn a_throttled_producer_waits_without_timing_out_or_reconnecting() {
    let (kafka, _turn) = steady_cluster().await;
    let (subject, topic) = throttled(kafka, "producer_byte_rate").await;
    let producer = subject.producer();
    let handle = producer.topic(&topic).await.unwrap();
    for size in [155_000, 10] {
        let value = vec![0; size];
        let receipt = handle.send(Message::new().value(&value)).await.unwrap();
        within(PATIENCE, receipt).await.unwrap();
    }

    let requests = kafka.proxy().requests(&subject.id, ApiKey::Produce);
    assert_eq!(requests.len(), 2);
    assert_waited_on_one_connection(&requests, |seen| {
        Some(seen.reply::<ProduceRequest>()?.throttle_time_ms)
    });
}

#[tokio::test]
async fn an_empty_throttled_fetch_is_neither_an_error_nor_the_end() {
    let (kafka, _turn) = steady_cluster().await;
    let (subject, topic) = throttled(kafka, "consumer_byte_rate").await;
    let records = vec![JavaRecord::value(vec![0; 76_000]); 2];
    kafka.java().await.produce(&topic, &[], &records).await;

    let mut consumer = Consumer::builder(&subject.client).build().unwrap();
    consumer.assign(first(&topic), Start::Earliest, Stop::Latest);
    let mut offsets = Vec::new();
    loop {
        match within(PATIENCE, consumer.poll()).await.unwrap() {
            Event::Records(batch) => offsets.extend(batch.iter().map(|record| record.offset())),
            Event::Finished => break,
            _ => {}
        }
    }
    assert_eq!(offsets, [0, 1]);

    let requests = kafka.proxy().requests(&subject.id, ApiKey::Fetch);
    assert_waited_on_one_connection(&requests, |seen| {
        Some(seen.reply::<FetchRequest>()?.throttle_time_ms)
    });
}
