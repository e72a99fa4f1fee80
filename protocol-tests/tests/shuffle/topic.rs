//! Creating and checking the topic.

use handover::Admin;
use handover::shuffle::{ShuffleReader, ShuffleTopic, ShuffleWriter};
use protocol_tests::kafka;

use crate::support::{assert_mentions, client, failure, open};

#[tokio::test]
async fn a_new_topic_is_made_safe_for_a_backfill() {
    let client = client().await;
    let (topic, _, [_]) = open(&client, 3).await;
    assert_eq!(kafka().await.partitions(topic.name()).await.len(), 3);
    let config = Admin::new(&client)
        .topic_config(topic.name())
        .await
        .unwrap();
    for (name, value) in [
        ("message.timestamp.type", "LogAppendTime"),
        ("cleanup.policy", "delete"),
        ("retention.bytes", "-1"),
        ("retention.ms", "604800000"),
    ] {
        assert!(
            config.is_overridden(name) && config.get(name) == Some(value),
            "{name}"
        );
    }
}

#[tokio::test]
async fn a_topic_that_could_lose_records_or_markers_is_refused_by_its_setting() {
    let client = client().await;
    for (partitions, setting, fault) in [
        (3, ("retention.ms", "-1"), "has 3 partitions, not 2"),
        (
            2,
            ("cleanup.policy", "compact,delete"),
            "cleanup.policy=compact,delete",
        ),
        (2, ("retention.bytes", "1000000"), "retention.bytes=1000000"),
        (2, ("retention.ms", "60000"), "retention.ms=60000"),
        (
            2,
            ("message.timestamp.type", "CreateTime"),
            "message.timestamp.type=CreateTime",
        ),
    ] {
        let settings = [("retention.ms", "604800000"), setting];
        let name = kafka().await.topic_with(partitions, &settings).await;
        let writer = ShuffleWriter::builder(&client, ShuffleTopic::new(&name, 2).unwrap(), 1);
        assert_mentions(
            &writer.build().await.unwrap_err().to_string(),
            &[&name, fault],
        );
    }
}

#[tokio::test]
async fn a_resized_topic_is_refused_by_readers_that_take_its_new_size() {
    let client = client().await;
    let (topic, writer, [mut lane]) = open(&client, 2).await;
    lane.advance(1).await.unwrap();
    writer.producer().flush().await.unwrap();
    kafka().await.add_partitions(topic.name(), 3).await;

    let resized = ShuffleTopic::new(topic.name(), 3).unwrap();
    let mut reader = ShuffleReader::builder(&client, resized)
        .build()
        .await
        .unwrap();
    assert_mentions(
        &failure(&mut reader).await,
        &["written for 2 partitions", "has 3"],
    );
}
