use handover::{
    Client, ClientBuilder, Consumer, ErrorCode, Event, Message, Producer, Properties, Start, Stop,
    TopicPartition,
};
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{CapturedLog, PATIENCE, Series, eventually, unique, within};

use crate::kafka;

const RECORDS: u64 = 1000;

/// A client on the test's own thread, where its recorder and subscriber apply, that has written
/// `RECORDS` and read 100 of them.
async fn worked(id: &str) -> (Client, Consumer, TopicPartition) {
    let kafka = kafka().await;
    let name = kafka.topic(1).await;
    let bootstrap = kafka.bootstrap();
    let properties = [
        ("bootstrap.servers", &*bootstrap),
        ("client.id", id),
        ("max.poll.records", "1"),
    ];
    let client = ClientBuilder::from_properties(&Properties::from_iter(properties)).unwrap();
    let client = client.use_current_runtime(true).connect().await.unwrap();

    let producer = Producer::builder(&client).build().unwrap();
    let topic = producer.topic(&name).await.unwrap();
    for _ in 0..RECORDS {
        drop(topic.send(Message::new().value(&[0; 100])).await.unwrap());
    }
    producer.close(PATIENCE).await.unwrap();

    let mut consumer = Consumer::builder(&client).build().unwrap();
    consumer
        .assign_topic(&name, Start::Earliest, Stop::Never)
        .await
        .unwrap();
    for _ in 0..100 {
        while !matches!(
            within(PATIENCE, consumer.poll()).await.unwrap(),
            Event::Records(_)
        ) {}
    }
    (client, consumer, TopicPartition::new(name, 0))
}

#[tokio::test]
async fn a_snapshot_shows_what_was_done_and_what_is_left() {
    let id = unique("stats");
    let busy = Fault::Reject(ErrorCode::NOT_ENOUGH_REPLICAS);
    let _retry = kafka()
        .await
        .proxy()
        .on(&id)
        .api(ApiKey::Produce)
        .times(1)
        .inject(busy);
    let (client, consumer, partition) = worked(&id).await;

    let stats = client.stats();
    assert_eq!(
        (
            stats.records_produced(),
            stats.records_failed(),
            stats.records_consumed()
        ),
        (RECORDS, 0, 100)
    );
    assert_eq!(stats.lag(), &[(partition, RECORDS - 100)].into());
    assert!(
        stats.retries() >= 1 && stats.bytes_sent().min(stats.bytes_received()) > RECORDS * 100,
        "{stats:?}"
    );
    let produce = &stats.latency()["Produce"];
    assert_eq!(
        produce.count(),
        kafka().await.proxy().requests(&id, ApiKey::Produce).len() as u64
    );
    assert!(!produce.mean().is_zero() && produce.mean() <= produce.max());
    eventually(PATIENCE, async || {
        client.stats().consumer_buffer_bytes() > 0
    })
    .await;

    drop(consumer);
    eventually(PATIENCE, async || {
        let stats = client.stats();
        stats.lag().is_empty() && stats.consumer_buffer_bytes() + stats.producer_buffer_bytes() == 0
    })
    .await;
}

#[tokio::test]
async fn a_healthy_client_is_quiet_and_never_logs_per_record() {
    let log = CapturedLog::start();
    worked(&unique("quiet")).await;

    let log = log.text();
    assert!(
        log.contains("dial{broker=") && log.lines().count() < 100,
        "{log}"
    );
    assert!(
        !["INFO", "WARN", "ERROR"]
            .iter()
            .any(|level| log.contains(level)),
        "{log}"
    );
}

#[tokio::test]
async fn the_metrics_recorder_gets_the_same_figures() {
    let series = Series::default();
    let _recording = metrics::set_default_local_recorder(&series);
    let (client, consumer, partition) = worked("metered").await;
    let lag = || {
        series
            .get(&format!(
                "handover_consumer_lag metered {} 0",
                partition.topic()
            ))
            .map(f64::from_bits)
    };
    eventually(PATIENCE, async || lag() == Some(900.0)).await;

    drop((client, consumer));
    eventually(PATIENCE, async || lag() == Some(0.0)).await;
    assert_eq!(
        series.get("handover_records_produced_total metered"),
        Some(RECORDS)
    );
    assert_eq!(
        series.get("handover_records_consumed_total metered"),
        Some(100)
    );
    assert!(
        series
            .get("handover_request_latency_seconds Produce")
            .is_some()
    );
}
