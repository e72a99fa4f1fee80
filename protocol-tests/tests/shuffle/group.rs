//! Readers in a consumer group, with their merge state in its offsets.

use std::time::Duration;

use handover::shuffle::{ShuffleEvent, ShuffleReader, ShuffleTopic};
use handover::{Admin, Checkpoint, Client, GroupConsumer, GroupProtocol, TopicPartition};
use protocol_tests::{PATIENCE, kafka, unique};

use crate::support::{assert_mentions, client, failure, next, open, read_to};

async fn member(client: &Client, topic: &ShuffleTopic, group: &str) -> ShuffleReader {
    member_under(GroupProtocol::Classic, client, topic, group).await
}

async fn member_under(
    protocol: GroupProtocol,
    client: &Client,
    topic: &ShuffleTopic,
    group: &str,
) -> ShuffleReader {
    let member = GroupConsumer::builder(client, group)
        .protocol(protocol)
        .heartbeat_interval(Duration::from_millis(100));
    ShuffleReader::builder(client, topic.clone())
        .group(member)
        .build()
        .await
        .unwrap()
}

async fn set_offset(client: &Client, topic: &ShuffleTopic, group: &str, to: Checkpoint) {
    let offsets = [(TopicPartition::new(topic.name(), 0), to)];
    Admin::new(client)
        .set_group_offsets(group, offsets)
        .await
        .unwrap();
}

#[tokio::test]
async fn a_restarted_reader_neither_stalls_on_a_finished_lane_nor_jumps() {
    let (client, group) = (client().await, unique("readers"));
    let (topic, _writer, [mut done, mut slow, mut fast]) = open(&client, 1).await;
    done.finish().await.unwrap();
    fast.advance(50).await.unwrap();
    slow.send("key", 11, b"").await.unwrap();
    slow.advance(10).await.unwrap();
    let mut first = member(&client, &topic, &group).await;
    assert_eq!(read_to(&mut first, "w10").await, "11 w10");
    first.close(PATIENCE).await.unwrap();
    let committed = kafka().await.committed(&group, topic.name()).await;
    assert_eq!(committed[&0], (5, "shuffle/1;5;1;0;10;3;71;0,0,40".into()));

    slow.send("key", 9, b"").await.unwrap();
    slow.advance(70).await.unwrap();
    let mut second = member(&client, &topic, &group).await;
    assert_eq!(read_to(&mut second, "w50").await, "w10 9! w50");
    second.close(PATIENCE).await.unwrap();

    // A reset from outside keeps the offset and blanks the state.
    set_offset(&client, &topic, &group, Checkpoint::new(5)).await;
    let mut third = member(&client, &topic, &group).await;
    assert_eq!(read_to(&mut third, "w50").await, "w10 9! w50");
}

#[tokio::test]
async fn state_from_a_newer_release_is_refused() {
    let (client, group) = (client().await, unique("readers"));
    let (topic, _writer, [_]) = open(&client, 1).await;
    set_offset(
        &client,
        &topic,
        &group,
        Checkpoint::new(0).with_metadata("shuffle/9;"),
    )
    .await;
    let mut reader = member(&client, &topic, &group).await;
    for _ in 0..2 {
        assert_mentions(
            &failure(&mut reader).await,
            &[topic.name(), "unknown version \"9\""],
        );
    }
}

#[tokio::test]
async fn a_member_that_is_done_stays_to_take_over_from_one_that_never_commits() {
    take_over_when_done(GroupProtocol::Classic).await;
}

#[tokio::test]
async fn a_member_that_is_done_takes_over_under_kip_848_too() {
    take_over_when_done(GroupProtocol::Consumer).await;
}

async fn take_over_when_done(protocol: GroupProtocol) {
    let (client, group) = (client().await, unique("readers"));
    let (topic, _writer, [mut lane]) = open(&client, 2).await;
    let (mut staying, mut failing) = (
        member_under(protocol, &client, &topic, &group).await,
        member_under(protocol, &client, &topic, &group).await,
    );
    let (mut own, mut other) = (0, 0);
    while (own, other) != (1, 1) {
        let (held, event) = tokio::select! {
            event = next(&mut staying) => (&mut own, event),
            event = next(&mut failing) => (&mut other, event),
        };
        match event {
            ShuffleEvent::Assigned(partitions) => *held += partitions.len(),
            ShuffleEvent::Revoking(partitions) => *held -= partitions.len(),
            _ => {}
        }
    }
    for key in 0..20 {
        lane.send(&key, key, b"").await.unwrap();
    }
    lane.finish().await.unwrap();
    let before = read_to(&mut staying, "end").await;
    drop(failing);

    let after = read_to(&mut staying, "finished").await;
    let words = before.split(' ').chain(after.split(' '));
    let mut times =
        Vec::from_iter(words.filter_map(|word| word.trim_end_matches('!').parse::<i64>().ok()));
    times.sort_unstable();
    assert_eq!(times, Vec::from_iter(0..20));
}

#[tokio::test]
async fn a_member_that_closes_in_the_last_watermark_has_not_ended_its_partitions() {
    let (client, group) = (client().await, unique("readers"));
    let (topic, _writer, [mut lane]) = open(&client, 1).await;
    lane.finish().await.unwrap();
    for (last, watermark) in [("end", i64::MIN), ("finished", i64::MAX)] {
        let mut reader = member(&client, &topic, &group).await;
        read_to(&mut reader, last).await;
        reader.close(PATIENCE).await.unwrap();
        let (_, state) = &kafka().await.committed(&group, topic.name()).await[&0];
        assert_mentions(state, &[&format!(";{watermark};")]);
    }
}
