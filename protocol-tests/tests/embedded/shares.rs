//! Share groups.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use handover::testing::Cluster;
use handover::{
    Acquired, Admin, Client, ConfigResource, ErrorCode, ErrorKind, Message, ShareConsumer,
    ShareEvent, TopicPartition, Verdict,
};
use protocol_tests::{PATIENCE, eventually, unique, within};

use crate::bed::{Bed, on_both, text, write, write_all};
use crate::transactions::begin;

on_both! {
    verdicts_and_attempts_decide_what_comes_again,
    locks_are_renewed_and_end_with_their_term_their_connection_or_their_leader,
    a_new_group_skips_aborted_records_and_is_moved_only_when_empty,
}

fn member(bed: &Bed, group: &str, topic: &str) -> ShareConsumer {
    let member = ShareConsumer::builder(&bed.client, group).topics([topic]);
    member.build().unwrap()
}

async fn next(member: &mut ShareConsumer) -> Acquired {
    loop {
        if let ShareEvent::Records(records) = member.poll().await.unwrap() {
            return records;
        }
    }
}

fn values(records: &Acquired) -> Vec<String> {
    records.iter().map(|it| text(it.value())).collect()
}

async fn verdicts_and_attempts_decide_what_comes_again(bed: Bed) {
    let (topic, group) = (bed.topic(1, &[]).await, unique("queue"));
    write_all(
        &bed.writer(&topic).await,
        0,
        &["accept", "release", "reject"],
    )
    .await;
    let (mut member, mut counts) = (member(&bed, &group, &topic), BTreeMap::<_, Vec<_>>::new());
    while counts.values().flatten().count() < 7 {
        let records = next(&mut member).await;
        for record in &records {
            let (value, verdicts) = (
                text(record.value()),
                [Verdict::Accept, Verdict::Release, Verdict::Reject],
            );
            records.settle(record.offset(), verdicts[record.offset() as usize]);
            counts
                .entry(value)
                .or_default()
                .push(records.delivery_count());
        }
    }
    member.commit().await.unwrap();
    assert_eq!(
        Vec::from_iter(counts.into_values()),
        [vec![1], vec![1], vec![1, 2, 3, 4, 5]]
    );
    eventually(PATIENCE, async || {
        bed.admin.lag(&group).await.unwrap()[0].lag() == Some(0)
    })
    .await;
    let described = bed.admin.describe_group(&group).await.unwrap();
    assert!(described.is_share_group());
    assert_eq!(
        described.members()[0].assignment(),
        [TopicPartition::new(&*topic, 0)]
    );
}

async fn locks_are_renewed_and_end_with_their_term_their_connection_or_their_leader(bed: Bed) {
    let (topic, group) = (bed.topic(1, &[]).await, unique("queue"));
    let lock = [("share.record.lock.duration.ms", Some("6000"))];
    let changes = [(ConfigResource::Group(&group), &lock[..])];
    bed.admin.alter_configs(&changes).await.remove(0).unwrap();
    let writer = bed.writer(&topic).await;
    write_all(&writer, 0, &["a"]).await;
    let slow = ShareConsumer::builder(&bed.client, &group).topics([&topic]);
    let slow = slow.max_poll_interval(Duration::from_secs(5));
    let (mut slow, mut other) = (slow.build().unwrap(), member(&bed, &group, &topic));
    let kept = next(&mut slow).await;
    let taken_over = next(&mut other).await;
    assert_eq!(taken_over.delivery_count(), 2);
    assert!(
        bed.client
            .stats()
            .latency()
            .contains_key("ShareAcknowledge")
    );
    kept.accept();
    assert_eq!(
        slow.commit().await.unwrap_err().kind(),
        ErrorKind::AcknowledgementLost
    );
    slow.close(PATIENCE).await.unwrap();

    bed.drop_connections();
    let again = next(&mut other).await;
    assert!(!taken_over.is_locked());
    // Kafka loads the partition's state again when the group's last session on a broker ends, and may
    // read it before the release is written. That attempt then goes uncounted.
    let fewest = if bed.is_in_memory() { 3 } else { 2 };
    assert!((fewest..=3).contains(&again.delivery_count()), "{again:?}");
    bed.move_leader(&topic, 0).await;
    // The old leader names the new one before it gives up its locks. A write waits until it follows.
    write_all(&writer, 0, &["b"]).await;
    again.accept();
    assert_eq!(
        other.commit().await.unwrap_err().kind(),
        ErrorKind::AcknowledgementLost
    );
    assert_eq!(values(&next(&mut other).await), ["a"]);
}

async fn a_new_group_skips_aborted_records_and_is_moved_only_when_empty(bed: Bed) {
    let (topic, group) = (bed.topic(1, &[]).await, unique("queue"));
    let (producer, writer) = begin(&bed, &unique("transaction"), &topic, PATIENCE).await;
    write(&writer, Message::new().value("aborted"))
        .await
        .unwrap();
    producer.abort_transaction().await.unwrap();
    producer.begin_transaction().unwrap();
    write(&writer, Message::new().value("kept")).await.unwrap();
    producer.commit_transaction().await.unwrap();
    let start = [(TopicPartition::new(&*topic, 0), 0)];
    let rewind = async || {
        bed.admin
            .set_share_group_offsets(&group, &start)
            .await
            .remove(0)
    };
    for _ in 0..2 {
        let mut member = member(&bed, &group, &topic);
        let records = next(&mut member).await;
        assert_eq!(
            (values(&records), records.delivery_count()),
            (vec!["kept".into()], 1)
        );
        records.accept();
        assert_eq!(
            rewind().await.unwrap_err().code(),
            Some(ErrorCode::NON_EMPTY_GROUP)
        );
        member.close(PATIENCE).await.unwrap();
        rewind().await.unwrap();
    }
}

#[tokio::test]
async fn a_commit_ends_when_the_lock_of_a_released_record_runs_out() {
    let cluster = Cluster::with_brokers(1).unwrap();
    cluster.create_topic("jobs", 1).unwrap();
    cluster.feed("jobs", [Message::new().value("a")]).unwrap();
    let client = Client::builder(cluster.bootstrap()).use_current_runtime(true);
    let client = client.connect().await.unwrap();
    let lock = [("share.record.lock.duration.ms", Some("1000"))];
    let changes = [(ConfigResource::Group("queue"), &lock[..])];
    let admin = Admin::new(&client);
    admin.alter_configs(&changes).await.remove(0).unwrap();
    let member = ShareConsumer::builder(&client, "queue").topics(["jobs"]);
    let mut member = member.build().unwrap();
    let records = next(&mut member).await;
    // The driver shares this thread, so it finds the release and the end of the lock together.
    std::thread::sleep(Duration::from_millis(1100));
    records.release();
    // With a waker of its own, the commit is polled again only if the driver wakes it.
    let mut commit = FuturesUnordered::from_iter([member.commit()]);
    within(PATIENCE, commit.next()).await.unwrap().unwrap();
}
