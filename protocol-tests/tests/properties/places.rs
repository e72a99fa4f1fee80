//! The same file puts keys on the same partitions, and starts a new group at the same offset.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::Command;

use handover::Isolation::ReadCommitted;
use handover::{Dialect, Event, GroupConsumer, Step, Transformer};
use protocol_tests::{JavaRecord, PATIENCE, Process, unique, within};

use crate::connections::kafka;
use crate::{connect, file_with, peers, tool};

fn keys() -> impl Iterator<Item = String> {
    (0..200).map(|n| format!("{}{n}", "ké".repeat(n % 5)))
}

fn lines() -> String {
    keys().map(|key| key + ":v\n").collect()
}

/// The partitions on which each key is found, and how many records there are.
async fn places(topic: &str) -> (BTreeMap<Option<Vec<u8>>, BTreeSet<i32>>, usize) {
    let records = kafka().await.java().await.dump(topic, ReadCommitted).await;
    let mut places = BTreeMap::<_, BTreeSet<_>>::new();
    for record in &records {
        places
            .entry(record.key.clone())
            .or_default()
            .extend(record.partition);
    }
    (places, records.len())
}

fn kcat(file: &PathBuf) -> Command {
    let mut kcat = Command::new("kcat");
    kcat.arg("-F").arg(file);
    kcat
}

#[tokio::test]
async fn keys_go_where_kcat_puts_them() {
    for (line, hashes_null) in [
        ("", false),
        ("partitioner=consistent_random", false),
        ("partitioner=consistent", true),
        ("partitioner=murmur2_random", false),
        ("partitioner=murmur2", true),
        ("partitioner=fnv1a_random", false),
        ("topic.partitioner=fnv1a", true),
    ] {
        let (file, topic) = (file_with(line).await, kafka().await.topic(7).await);
        let input = lines() + &"no key\n:empty key\n".repeat(if hashes_null { 5 } else { 0 });
        Process::run(kcat(&file).args(["-P", "-K:", "-t", &topic]), &*input)
            .await
            .success();
        tool(
            &format!("produce -K: -t {topic} --dialect librdkafka"),
            &file,
            &input,
        )
        .await
        .success();
        let (places, count) = places(&topic).await;
        assert_eq!(count, 2 * input.lines().count());
        assert!(
            places.values().all(|places| places.len() == 1),
            "{line}: {places:?}"
        );
    }
}

#[tokio::test]
async fn keys_go_where_java_puts_them_in_its_dialect_and_in_none() {
    let (plain, topic) = (file_with("").await, kafka().await.topic(7).await);
    let shared = file_with("partitioner=consistent").await;
    let mut java = peers::java().await;
    let input: String = keys().map(|key| key + "\n").collect();
    Process::run(java.arg("produce").arg(&shared).arg(&topic), input)
        .await
        .success();
    for (file, flag) in [(&shared, "--dialect java"), (&plain, "")] {
        tool(&format!("produce -K: -t {topic} {flag}"), file, &lines())
            .await
            .success();
    }
    let (places, count) = places(&topic).await;
    assert_eq!((places.len(), count), (200, 600));
    assert!(
        places.values().all(|places| places.len() == 1),
        "{places:?}"
    );
}

#[tokio::test]
async fn a_file_can_ask_for_keys_to_be_ignored() {
    for (dialect, line) in [
        ("java", "partitioner.ignore.keys=true"),
        ("kcat", "partitioner=random"),
    ] {
        let file = file_with(&format!("{line}\nbatch.size=100")).await;
        let (topic, input) = (kafka().await.topic(7).await, "key:value\n".repeat(500));
        tool(
            &format!("produce -K: -t {topic} --dialect {dialect}"),
            &file,
            &input,
        )
        .await
        .success();
        let (places, count) = places(&topic).await;
        assert!(
            count == 500 && places[&Some("key".into())].len() > 1,
            "{line}"
        );
    }
}

async fn our_start(file: &PathBuf, dialect: Dialect, topic: &str) -> i64 {
    let client = connect(file, dialect).await;
    let member = GroupConsumer::builder(&client, unique("group")).topics([topic]);
    let mut member = member.build().unwrap();
    let partition = handover::TopicPartition::new(topic, 0);
    within(PATIENCE, async {
        loop {
            let poll = tokio::time::timeout(PATIENCE / 600, member.poll()).await;
            if let Ok(Event::Records(batch)) = poll.map(Result::unwrap) {
                return batch.iter().next().unwrap().offset();
            } else if let Some(position) = member.position(&partition) {
                return position;
            }
        }
    })
    .await
}

#[tokio::test]
async fn a_new_group_starts_where_javas_and_kcats_do() {
    // Two old records, two fresh ones, and two in a transaction that stays open.
    let kafka = kafka().await;
    let (java, topic) = (kafka.java().await, kafka.topic(1).await);
    let fresh = [JavaRecord::value("a"), JavaRecord::value("b")];
    let old = fresh.clone().map(|record| JavaRecord {
        timestamp: Some(1),
        ..record
    });
    java.produce(&topic, &[], &[old, fresh.clone()].concat())
        .await;
    let id = unique("open");
    let mut open = java
        .producer(&[
            ("transactional.id", &id),
            ("transaction.timeout.ms", "600000"),
        ])
        .await;
    open.begin().await;
    open.send(&topic, &fresh).await;

    let mut files = Vec::new();
    for line in [
        "",
        "isolation.level=read_committed",
        "auto.offset.reset=earliest",
        "auto.offset.reset=by_duration:PT1H",
        "topic.auto.offset.reset=earliest",
    ] {
        files.push(file_with(&format!("group.id={}\n{line}", unique("group"))).await);
    }
    let names: String = files
        .iter()
        .map(|file| format!("{}\n", file.display()))
        .collect();
    let theirs = Process::run(peers::java().await.args(["start", &topic]), names)
        .await
        .success();
    assert_eq!(theirs, "6\n4\n0\n2\n6\n");
    for (file, theirs) in files.iter().zip(theirs.lines()) {
        assert_eq!(
            our_start(file, Dialect::Java, &topic).await.to_string(),
            theirs
        );
    }

    let mut starts = Vec::new();
    for line in [
        "",
        "isolation.level=read_uncommitted",
        "topic.auto.offset.reset=smallest",
    ] {
        let file = file_with(line).await;
        let words = ["-e", "-f", "at offset %o\n", "-G", &unique("group"), &topic];
        let output = Process::run(kcat(&file).args(words), "").await;
        // The first record, or else kcat's note that it has reached the end.
        let said = output.success() + &output.stderr;
        let mut theirs = said.split_once("at offset ").unwrap().1.split([':', '\n']);
        let ours = our_start(&file, Dialect::Librdkafka, &topic).await;
        assert_eq!(ours.to_string(), theirs.next().unwrap(), "{line}");
        starts.push(ours);
    }
    assert_eq!(starts, [4, 6, 0]);
}

#[tokio::test]
async fn javas_default_isolation_does_not_reach_a_transformer() {
    let kafka = kafka().await;
    let (java, topic) = (kafka.java().await, kafka.topic(1).await);
    let mut producer = java
        .producer(&[("transactional.id", &unique("aborts"))])
        .await;
    producer.begin().await;
    producer.send(&topic, &[JavaRecord::value("aborted")]).await;
    producer.abort().await;
    java.produce(&topic, &[], &[JavaRecord::value("good")])
        .await;

    let lines = format!(
        "auto.offset.reset=earliest\ntransactional.id={}",
        unique("stage")
    );
    let file = file_with(&lines).await;
    let plain = tool(
        &format!("consume -t {topic} -c 1 --dialect java"),
        &file,
        "",
    )
    .await;
    assert_eq!(plain.success(), "aborted\n");
    let client = connect(&file, Dialect::Java).await;
    let stage = Transformer::builder(&client, unique("group")).topics([&topic]);
    let mut stage = stage.build().await.unwrap();
    loop {
        if let Step::Input(Event::Records(batch)) = within(PATIENCE, stage.poll()).await.unwrap() {
            assert_eq!(batch.iter().next().unwrap().value(), Some(&b"good"[..]));
            break;
        }
    }
}
