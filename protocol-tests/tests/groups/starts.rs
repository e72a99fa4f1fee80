//! Where a partition starts when the group has no offset for it, and that offsets stay.

use std::time::Duration;

use handover::{
    Admin, Checkpoint, Client, ErrorKind, Event, GroupConsumer, GroupConsumerBuilder,
    GroupProtocol, OffsetReset, Producer, Start, Step, Transformer,
};
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{
    CapturedLog, Cluster, KafkaVersion, PATIENCE, Process, eventually, unique, within,
};

use crate::bed::{Bed, hold, next_batch, next_error, until};

under_both_protocols! {
    a_partition_newer_than_the_group_is_read_whole_by_a_member_newer_still,
    partitions_and_topics_added_while_no_member_runs_are_read_whole,
    a_later_member_reads_nothing_from_before_the_group,
    a_seek_at_the_assignment_stands_in_for_a_reset,
}

async fn latest(bed: &Bed<'_>, name: &str) -> GroupConsumerBuilder {
    bed.builder(name).await.offset_reset(OffsetReset::Latest)
}

/// Polls until every partition of `count` knows where it starts, and gives those starts in order.
async fn starts(consumer: &mut GroupConsumer, count: usize) -> Vec<i64> {
    hold(consumer, count).await;
    let partitions = consumer.assignment();
    partitions.iter().for_each(|p| assert!(consumer.pause(p)));
    loop {
        if let Some(starts) = partitions.iter().map(|p| consumer.position(p)).collect() {
            return starts;
        }
        within(PATIENCE, consumer.poll()).await.unwrap();
    }
}

async fn a_partition_newer_than_the_group_is_read_whole_by_a_member_newer_still(
    protocol: GroupProtocol,
) {
    let bed = Bed::new(protocol, 2).await;
    bed.write(0..2, 5).await;
    let mut first = latest(&bed, "a").await.build().unwrap();
    assert_eq!(starts(&mut first, 2).await, [5, 5]);
    first.commit().await.unwrap();

    bed.kafka.add_partitions(&bed.topic, 6).await;
    let fresh = Bed::on(bed.kafka, protocol, 1).await;
    fresh.write_to(&bed.topic, 2..6, 100, "new").await;
    let second = bed.run(latest(&bed, "b").await.build().unwrap(), false);
    let first = bed.run(first, false);
    let read = || first.seen().records.len() + second.seen().records.len();
    eventually(PATIENCE, async || read() >= 400).await;
    assert_eq!(read(), 400);
}

async fn partitions_and_topics_added_while_no_member_runs_are_read_whole(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 1).await;
    let pattern = format!("{}-[0-9]", bed.topic);
    let (newer, unread) = (format!("{}-1", bed.topic), format!("{}-x", bed.topic));
    bed.write([0], 5).await;
    let mut first = latest(&bed, "a").await.pattern(&pattern).build().unwrap();
    assert_eq!(starts(&mut first, 1).await, [5]);
    first.close(PATIENCE).await.unwrap();

    bed.kafka.add_partitions(&bed.topic, 2).await;
    let fresh = Bed::on(bed.kafka, protocol, 1).await;
    fresh.write_to(&bed.topic, [1], 3, "new").await;
    for topic in [&newer, &unread] {
        bed.kafka.create_topic(topic, 1, &[]).await;
        bed.write_to(topic, [0], 3, "new").await;
    }
    let mut second = latest(&bed, "b").await.pattern(&pattern).build().unwrap();
    assert_eq!(starts(&mut second, 3).await, [5, 0, 0]);
    assert_eq!(
        second.committed(&bed.partition(0)),
        Some(Checkpoint::new(5))
    );
    second.close(PATIENCE).await.unwrap();

    // A topic that the group is only now told to read starts where the setting says.
    let mut third = latest(&bed, "c").await.topics([&unread]).build().unwrap();
    assert_eq!(starts(&mut third, 1).await, [3]);
}

async fn a_later_member_reads_nothing_from_before_the_group(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 2).await;
    bed.write(0..2, 5).await;
    let mut first = latest(&bed, "a").await.auto_commit(false).build().unwrap();
    assert_eq!(starts(&mut first, 2).await, [5, 5]);
    let only = [(bed.partition(0), Checkpoint::new(5))];
    first.commit_offsets(only).await.unwrap();
    first.close(PATIENCE).await.unwrap();
    let mut second = latest(&bed, "b").await.build().unwrap();
    assert_eq!(starts(&mut second, 2).await, [5, 5]);
}

/// librdkafka commits only the partitions from which it has had a record.
#[tokio::test]
async fn in_a_group_that_librdkafka_left_only_the_added_partition_is_read_whole() {
    let bed = Bed::new(GroupProtocol::Classic, 2).await;
    bed.write(0..2, 5).await;
    let mut kcat = bed.kafka.kcat();
    let kcat = kcat.args([
        "-G",
        &bed.group,
        "-c",
        "1",
        "-X",
        "fetch.wait.max.ms=50",
        &bed.topic,
    ]);
    let kcat = Process::spawn(kcat);
    eventually(PATIENCE, async || {
        bed.write([0], 1).await;
        bed.committed(0).await.is_some()
    })
    .await;
    kcat.wait(PATIENCE).await.success();
    assert_eq!(bed.committed(1).await, None);

    bed.kafka.add_partitions(&bed.topic, 3).await;
    let fresh = Bed::on(bed.kafka, bed.protocol, 1).await;
    fresh.write_to(&bed.topic, [2], 3, "new").await;
    let mut ours = latest(&bed, "a").await.build().unwrap();
    assert_eq!(starts(&mut ours, 3).await[1..], [5, 0]);
}

#[tokio::test]
async fn a_transformer_reads_a_partition_added_while_it_was_down() {
    let bed = Bed::new(GroupProtocol::Classic, 1).await;
    bed.write([0], 5).await;
    let start = async || {
        let client = Client::connect(bed.kafka.bootstrap()).await.unwrap();
        let stage = Transformer::builder(&client, &bed.group).topics([&bed.topic]);
        let stage = stage.consumer(|c| c.offset_reset(OffsetReset::Latest));
        stage.build().await.unwrap()
    };
    let mut stage = start().await;
    while stage.committed(&bed.partition(0)).is_none() {
        within(PATIENCE, stage.poll()).await.unwrap();
    }
    stage.close(PATIENCE).await.unwrap();
    bed.kafka.add_partitions(&bed.topic, 2).await;
    let fresh = Bed::on(bed.kafka, bed.protocol, 1).await;
    fresh.write_to(&bed.topic, [1], 3, "new").await;
    let mut stage = start().await;
    within(PATIENCE, async {
        loop {
            match stage.poll().await.unwrap() {
                Step::Input(Event::Records(batch)) => return assert_eq!(batch.first_offset(), 0),
                Step::Input(Event::Progress { position, .. }) => assert_ne!(position, 3),
                _ => {}
            }
        }
    })
    .await;
}

async fn a_seek_at_the_assignment_stands_in_for_a_reset(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 2).await;
    bed.write(0..2, 4).await;
    let builder = bed.builder("a").await.offset_reset(OffsetReset::Error);
    let mut consumer = builder.build().unwrap();
    hold(&mut consumer, 2).await;
    consumer.seek(&bed.partition(0), Start::Offset(2)).unwrap();
    let error = next_error(&mut consumer).await;
    assert_eq!(error.partition(), Some(&bed.partition(1)));
    assert_eq!(next_batch(&mut consumer).await.first_offset(), 2);
}

#[tokio::test]
async fn a_pattern_that_matches_nothing_is_reported() {
    let bed = Bed::new(GroupProtocol::Classic, 1).await;
    let member = async |pattern: &str| {
        let builder = bed.builder_on("a", |c| c.use_current_runtime(true)).await;
        builder.topics([""; 0]).pattern(pattern).build().unwrap()
    };
    let log = CapturedLog::start();
    let nothing = unique("nothing");
    let mut waiting = member(&nothing).await;
    until(&mut waiting, |e| {
        matches!(e, Event::Assigned(_)).then_some(())
    })
    .await;
    let is_report = |line: &str| line.contains("WARN") && line.contains(&nothing);
    assert_eq!(log.text().lines().filter(|line| is_report(line)).count(), 1);
    waiting.close(PATIENCE).await.unwrap();

    let prefix = format!("^{}", &bed.topic[..bed.topic.len() - 1]);
    let error = next_error(&mut member(&prefix).await).await;
    assert_eq!(
        (error.kind(), error.is_fatal()),
        (ErrorKind::UnknownTopic, false)
    );
    for part in [&prefix, &bed.topic, "prefix", ".*"] {
        assert!(error.to_string().contains(part), "{error}");
    }
}

#[tokio::test]
async fn the_offsets_of_quiet_partitions_outlive_the_retention() {
    let kafka = Cluster::builder()
        .version(KafkaVersion::V4_4)
        .property("offsets.retention.minutes", 1)
        .property("offsets.retention.check.interval.ms", 300)
        .start()
        .await;
    let mut beds = Vec::new();
    for _ in 0..6 {
        let bed = Bed::on(&kafka, GroupProtocol::Consumer, 1).await;
        bed.write([0], 3).await;
        let offsets = [(bed.partition(0), Checkpoint::new(3).with_metadata("kept"))];
        let admin = Admin::new(&bed.client);
        admin.set_group_offsets(&bed.group, offsets).await.unwrap();
        beds.push(bed);
    }
    let [
        automatic,
        manual,
        transactional,
        at_least_once,
        by_hand,
        abandoned,
    ] = &beds[..]
    else {
        unreachable!()
    };
    // The last group's offset is the youngest, so all would be gone when it is.
    let expired = async || {
        eventually(2 * PATIENCE, async || {
            abandoned.committed(0).await.is_none()
        })
        .await;
    };
    let consume = async |bed: &Bed<'_>, auto_commit| {
        let consumer = bed.builder("a").await.auto_commit(auto_commit);
        let worker = bed.run(consumer.build().unwrap(), false);
        expired().await;
        // A crash would not commit either.
        let _deaf = kafka
            .proxy()
            .on(&bed.id("a"))
            .api(ApiKey::OffsetCommit)
            .inject(Fault::DropRequest);
        let _ = worker.stop().await.close(Duration::from_secs(4)).await;
    };
    let transform = async |bed: &Bed<'_>, exactly_once| {
        let stage = Transformer::builder(&bed.client, &bed.group).topics([&bed.topic]);
        let stage = stage.consumer(|c| c.protocol(GroupProtocol::Consumer));
        let mut stage = stage.exactly_once(exactly_once).build().await.unwrap();
        let polling = async {
            loop {
                stage.poll().await.unwrap();
            }
        };
        tokio::select! { () = polling => {}, () = expired() => {} }
        stage.close(PATIENCE).await.unwrap();
    };
    let transact = async |bed: &Bed<'_>| {
        let mut consumer = bed.builder("a").await.auto_commit(false).build().unwrap();
        hold(&mut consumer, 1).await;
        bed.write([0], 1).await;
        let batch = next_batch(&mut consumer).await;
        let producer = Producer::builder(&bed.client).transactional_id(&bed.group);
        let producer = producer.build().unwrap();
        producer.init_transactions().await.unwrap();
        producer.begin_transaction().unwrap();
        let offsets = [(bed.partition(0), batch.checkpoint().with_metadata("kept"))];
        let member = consumer.membership().unwrap();
        producer.send_offsets(&member, offsets).await.unwrap();
        producer.commit_transaction().await.unwrap();
        let worker = bed.run(consumer, false);
        expired().await;
        let commits = kafka.proxy().requests(&bed.id("a"), ApiKey::OffsetCommit);
        assert!(commits.len() >= 2);
        worker.close().await;
    };
    tokio::join!(
        transact(by_hand),
        consume(automatic, true),
        consume(manual, false),
        transform(transactional, true),
        transform(at_least_once, false),
    );
    // One more round of the broker's clean-up has passed once this is gone.
    let (group, topic) = (&abandoned.group, &abandoned.topic);
    let offsets = [(abandoned.partition(0), Checkpoint::new(3))];
    let admin = Admin::new(&abandoned.client);
    admin.set_group_offsets(group, offsets).await.unwrap();
    kafka.expire_offsets(group, topic, &[0]).await;
    for (number, bed) in beds[..5].iter().enumerate() {
        let offsets = kafka.committed(&bed.group, &bed.topic).await;
        assert_eq!(
            offsets.get(&0),
            Some(&(3 + i64::from(number == 4), "kept".into())),
            "member {number}"
        );
    }
}
