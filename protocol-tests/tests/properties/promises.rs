//! What a key in a file promises is kept on a real broker.

use std::time::Duration;

use handover::Isolation::ReadCommitted;
use handover::{Checkpoint, Dialect, ErrorCode, Event, GroupConsumer, Message};
use handover::{Producer, Topic, TopicPartition};
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{JavaRecord, PATIENCE, unique, within};

use crate::connections::kafka;
use crate::{connect, file_with};

/// A producer from a file with these lines, its topic, and its client id.
async fn producer(
    dialect: Dialect,
    lines: &str,
    configs: &[(&str, &str)],
) -> (Producer, Topic, String) {
    let id = unique("promise");
    let client = connect(
        &file_with(&format!("client.id={id}\n{lines}")).await,
        dialect,
    )
    .await;
    let producer = Producer::builder(&client).build().unwrap();
    let topic = producer
        .topic(&kafka().await.topic_with(1, configs).await)
        .await;
    (producer, topic.unwrap(), id)
}

#[tokio::test]
async fn without_the_automatic_store_only_marks_are_committed() {
    let kafka = kafka().await;
    let (topic, group) = (kafka.topic(1).await, unique("group"));
    let records = ["a", "b", "c"].map(JavaRecord::value);
    kafka.java().await.produce(&topic, &[], &records).await;
    let file = file_with("enable.auto.offset.store=false\nauto.offset.reset=earliest").await;
    let client = connect(&file, Dialect::Librdkafka).await;
    let mut member = GroupConsumer::builder(&client, &group)
        .topics([&topic])
        .build()
        .unwrap();
    let mut seen = 0;
    while seen < 3 {
        if let Event::Records(batch) = within(PATIENCE, member.poll()).await.unwrap() {
            seen += batch.len();
        }
    }
    member
        .mark(&TopicPartition::new(&*topic, 0), Checkpoint::new(1))
        .unwrap();
    member.commit().await.unwrap();
    member.close(PATIENCE).await.unwrap();
    assert_eq!(kafka.committed(&group, &topic).await[&0].0, 1);
}

#[tokio::test]
async fn a_record_is_sent_no_more_often_than_retries_allows() {
    for (dialect, line, sends) in [
        (Dialect::Java, "retries=0", 1),
        (Dialect::Librdkafka, "message.send.max.retries=2", 3),
    ] {
        let (_producer, topic, id) = producer(dialect, line, &[]).await;
        let produce = kafka().await.proxy().on(&id).api(ApiKey::Produce);
        let refusing = produce.inject(Fault::Reject(ErrorCode::NOT_ENOUGH_REPLICAS));
        let receipt = topic.send(Message::new().value("v")).await.unwrap();
        within(PATIENCE, receipt).await.unwrap_err();
        assert_eq!(refusing.hits(), sends, "{line}");
    }
}

#[tokio::test]
async fn the_gapless_guarantee_stops_at_the_first_failure() {
    let lines = "enable.idempotence=true\nenable.gapless.guarantee=true";
    let compacted = [("cleanup.policy", "compact")];
    let (_producer, topic, _) = producer(Dialect::Librdkafka, lines, &compacted).await;
    let keyless = topic.send(Message::new().value("v")).await.unwrap();
    assert!(within(PATIENCE, keyless).await.is_err());
    assert!(
        topic
            .send(Message::new().key("k").value("v"))
            .await
            .is_err()
    );
    assert_eq!(
        kafka().await.end_offsets(topic.name(), ReadCommitted).await,
        [0]
    );
}

#[tokio::test]
async fn a_send_waits_for_room_no_longer_than_max_block_ms() {
    let lines = "max.block.ms=5000\nbuffer.memory=65536\ndelivery.timeout.ms=600000";
    let (_producer, topic, id) = producer(Dialect::Java, lines, &[]).await;
    let _held = (kafka().await.proxy().on(&id).api(ApiKey::Produce)).inject(Fault::HoldRequest);
    let error = within(Duration::from_secs(25), async {
        loop {
            if let Err(error) = topic.send(Message::new().value(&[0; 10_000])).await {
                return error;
            }
        }
    });
    let error = error.await;
    assert!(error.to_string().contains("max.block.ms"), "{error}");
}

#[tokio::test]
async fn a_large_message_size_alone_lets_a_large_record_through() {
    for (dialect, line) in [
        (Dialect::Librdkafka, "message.max.bytes=30000000"),
        (Dialect::Java, "max.request.size=2147483647"),
    ] {
        let roomy = [("max.message.bytes", "30000000")];
        let (_producer, topic, _) = producer(dialect, line, &roomy).await;
        let receipt = topic.send(Message::new().value(&vec![7; 20_000_000])).await;
        within(PATIENCE, receipt.unwrap()).await.unwrap();
    }
}
