//! For a reader of committed records, the log ends where its oldest open transaction begins.

use handover::source::{Offsets, Source, Subscription};
use handover::{Admin, GroupConsumer, Isolation, Properties, Start, Stop};
use protocol_tests::{JavaProducer, Process, handover_cli};

use super::*;

/// Offsets 0 to 2 are plain records, and 3 and 4 belong to the transaction that stays open.
async fn half_written() -> (Scene, JavaProducer) {
    let scene = Scene::new(1).await;
    scene.fill(0..1, 0..3).await;
    let java = scene.kafka.java().await;
    let mut writer = java.producer(&[("transactional.id", &scene.id)]).await;
    writer.begin().await;
    let half = ["a", "b"].map(JavaRecord::value);
    writer.send(&scene.topic, &half).await;
    (scene, writer)
}

async fn read_all(mut poll: impl AsyncFnMut() -> handover::Result<Event>) -> Vec<i64> {
    let mut read = Vec::new();
    loop {
        match within(PATIENCE, poll()).await.unwrap() {
            Event::Records(batch) => read.extend(batch.iter().map(|record| record.offset())),
            Event::Finished => return read,
            _ => {}
        }
    }
}

#[tokio::test]
async fn every_kind_of_reader_stops_before_an_open_transaction() {
    let (scene, _writer) = half_written().await;
    let (client, topic) = (scene.client().await, &scene.topic);
    for (isolation, end) in [
        (Isolation::ReadCommitted, 3),
        (Isolation::ReadUncommitted, 5),
    ] {
        let consumer = || Consumer::builder(&client).isolation(isolation).build();
        let (mut by_partition, mut by_topic) = (consumer().unwrap(), consumer().unwrap());
        by_partition.assign(scene.partition(0), Start::Earliest, Stop::Latest);
        let assigned = by_topic.assign_topic(topic, Start::Earliest, Stop::Latest);
        assigned.await.unwrap();
        let member = GroupConsumer::builder(&client, unique("group")).topics([topic]);
        let mut member = (member.isolation(isolation).stop(Stop::Latest).build()).unwrap();
        let source = Source::builder(&client, Subscription::topics([topic]));
        let source = source.isolation(isolation).stop(Offsets::Latest).build();
        let (_source, mut readers) = source.await.unwrap();
        let read = tokio::join!(
            read_all(async || by_partition.poll().await),
            read_all(async || by_topic.poll().await),
            read_all(async || member.poll().await),
            read_all(async || readers[0].poll().await),
        );
        assert_eq!(<[_; 4]>::from(read), [(); 4].map(|()| offsets(0..end)));
    }
}

/// Kafka answers a commit before it writes the markers that move the last stable offset.
#[tokio::test]
async fn a_stop_covers_a_transaction_that_has_only_just_committed() {
    let scene = Scene::new(1).await;
    let java = scene.kafka.java().await;
    let mut writer = java.producer(&[("transactional.id", &scene.id)]).await;
    writer.begin().await;
    writer.send(&scene.topic, &[JavaRecord::value("a")]).await;
    writer.commit().await;
    // The proxy plays the late marker, since a real one can be later than a stop waits.
    scene.kafka.await_markers(&scene.topic).await;
    let proxy = scene.kafka.proxy().on(&scene.id);
    let _late_marker = proxy
        .when(|request: &kafka_protocol::messages::ListOffsetsRequest| request.isolation_level == 1)
        .times(1)
        .rewrite(|_: &kafka_protocol::messages::ListOffsetsRequest, reply| {
            reply.topics[0].partitions[0].offset = 0
        });
    let mut consumer = scene.consumer().await;
    consumer.assign(scene.partition(0), Start::Offset(0), Stop::Latest);
    assert_eq!(drain(&mut consumer).await[&0], [0]);
}

#[tokio::test]
async fn a_group_that_is_reset_to_the_end_sees_the_whole_of_an_open_transaction() {
    let (scene, mut writer) = half_written().await;
    let (client, partition) = (scene.client().await, scene.partition(0));
    let admin = Admin::new(&client);
    let reset = admin.reset_group_offsets(&scene.id, [partition.clone()], Start::Latest);
    assert_eq!(reset.await.unwrap()[&partition], 3);
    assert_eq!(admin.lag(&scene.id).await.unwrap()[0].lag(), Some(0));

    let mut properties = Properties::default();
    properties.set("bootstrap.servers", scene.kafka.bootstrap());
    properties.set("isolation.level", "read_uncommitted");
    let uncommitted = ClientBuilder::from_properties(&properties).unwrap();
    let uncommitted = Admin::new(&uncommitted.connect().await.unwrap());
    assert_eq!(uncommitted.lag(&scene.id).await.unwrap()[0].lag(), Some(2));

    writer.send(&scene.topic, &[JavaRecord::value("c")]).await;
    writer.commit().await;
    let mut kcat = scene.kafka.kcat();
    let read = Process::run(kcat.args(["-c", "3", "-G", &scene.id, &scene.topic]), "").await;
    assert_eq!(read.success(), "a\nb\nc\n");
}

#[tokio::test]
async fn the_tool_starts_and_stops_at_the_readable_end() {
    let (scene, mut writer) = half_written().await;
    let start = async |flags: &str| {
        let mut tool = handover_cli().await;
        tool.args(["consume", "-b", &scene.kafka.bootstrap(), "-f", "%o"]);
        Process::spawn(tool.args(["-t", &scene.topic]).args(flags.split(' ')))
    };
    let printed = async |tool: Process| tool.wait(PATIENCE).await.success();
    assert_eq!(printed(start("-e -o -1").await).await, "2");
    let uncommitted = start("-e -o -1 -X isolation.level=read_uncommitted").await;
    assert_eq!(printed(uncommitted).await, "4");

    let mut following = Vec::new();
    for (flags, expected) in [("-o end -c 3", "345"), ("-o 4 -c 2", "45")] {
        let id = unique("tool");
        let fetches = scene.kafka.proxy().on(&id);
        let fetches = fetches.api(protocol_tests::proxy::ApiKey::Fetch);
        let fetches = fetches.inject(protocol_tests::proxy::Fault::None);
        following.push((start(&format!("{flags} -X client.id={id}")).await, expected));
        fetches.await_hits(1).await;
    }
    writer.send(&scene.topic, &[JavaRecord::value("c")]).await;
    writer.commit().await;
    for (tool, expected) in following {
        assert_eq!(printed(tool).await, expected);
    }
}

#[tokio::test]
async fn a_group_is_reset_to_no_offset_outside_the_log() {
    let scene = Scene::new(1).await;
    scene.fill(0..1, 0..30).await;
    scene.kafka.delete_records(&scene.topic, 0, 20).await;
    let (admin, partition) = (Admin::new(&scene.client().await), scene.partition(0));
    let log = protocol_tests::CapturedLog::start();
    for (asked, given) in [(99, 30), (5, 20), (-7, 20), (25, 25), (30, 30)] {
        let reset = admin.reset_group_offsets(&scene.id, [partition.clone()], Start::Offset(asked));
        assert_eq!(reset.await.unwrap()[&partition], given);
        let committed = scene.kafka.committed(&scene.id, &scene.topic).await;
        assert_eq!(committed[&0].0, given);
        let warned = log.text().contains(&format!("offset {asked} is outside"));
        assert_eq!(warned, asked != given, "{}", log.text());
    }
}
