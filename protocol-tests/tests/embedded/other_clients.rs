//! librdkafka and the Java client on the in-memory cluster.

use std::process::Command;

use handover::Isolation::ReadCommitted;
use handover::TopicPartition;
use protocol_tests::{JavaRecord, PATIENCE, Process, java_class, within};

use crate::bed::{Bed, KAFKA, write_all};

async fn committed(bed: &Bed, group: &str) -> i64 {
    let offsets = bed.admin.group_offsets(group).await.unwrap();
    offsets.values().map(|checkpoint| checkpoint.offset()).sum()
}

fn sorted(lines: &str) -> Vec<&str> {
    let mut lines: Vec<_> = lines.lines().collect();
    lines.sort_unstable();
    lines
}

#[tokio::test]
async fn kcat_produces_consumes_and_joins_a_group() {
    let bed = Bed::in_memory().await;
    let topic = bed.topic(3, &[]).await;
    let kcat = async |arguments: &[&str], input: String| {
        let mut kcat = Command::new("kcat");
        Process::run(
            kcat.args(["-q", "-b", &bed.bootstrap]).args(arguments),
            input,
        )
        .await
        .success()
    };
    let codecs = ["gzip", "lz4", "none", "snappy", "zstd"];
    let values = codecs.map(|codec| codec.repeat(100));
    for (codec, value) in codecs.iter().zip(&values) {
        kcat(
            &[
                "-P",
                "-t",
                &topic,
                "-z",
                codec,
                "-X",
                "enable.idempotence=true",
            ],
            format!("{value}\n"),
        )
        .await;
    }
    assert_eq!(
        sorted(
            &within(PATIENCE, bed.values(&topic, ReadCommitted))
                .await
                .join("\n")
        ),
        values
    );
    assert_eq!(
        sorted(
            &kcat(
                &["-C", "-t", &topic, "-e", "-X", "check.crcs=true"],
                String::new()
            )
            .await
        ),
        values
    );
    assert_eq!(
        sorted(
            &kcat(
                &[
                    "-G",
                    "readers",
                    "-X",
                    "auto.offset.reset=earliest",
                    "-e",
                    &topic
                ],
                String::new()
            )
            .await
        ),
        values
    );
    assert_eq!(committed(&bed, "readers").await, 5);
}

#[tokio::test]
async fn java_writes_and_reads_transactions() {
    let bed = Bed::in_memory().await;
    let topic = bed
        .topic(2, &[("message.timestamp.type", "LogAppendTime")])
        .await;
    let java = KAFKA.get().await.java().await.aimed_at(&bed.bootstrap);
    let mut producer = java
        .producer(&[("transactional.id", "java"), ("compression.type", "zstd")])
        .await;
    let on_each = |value| [0, 1].map(|partition| JavaRecord::value(value).partition(partition));
    producer.begin().await;
    producer.send(&topic, &on_each("aborted")).await;
    producer.abort().await;
    producer.begin().await;
    assert_eq!(
        producer.send(&topic, &on_each("kept")).await,
        [(0, 2), (1, 2)]
    );
    producer.commit().await;

    let records = java.dump(&topic, ReadCommitted).await;
    let read: Vec<_> = records
        .iter()
        .map(|record| (record.text(), record.log_append_time))
        .collect();
    assert_eq!(read, [("kept", true); 2]);
    assert_eq!(
        within(PATIENCE, bed.values(&topic, ReadCommitted)).await,
        ["kept"; 2]
    );
}

#[tokio::test]
async fn java_joins_a_group_of_each_kind_and_commits() {
    let bed = Bed::in_memory().await;
    let topic = bed.topic(2, &[]).await;
    let writer = bed.writer(&topic).await;
    write_all(&writer, 0, &["a", "b"]).await;
    write_all(&writer, 1, &["c"]).await;
    let starts = [0, 1].map(|number| (TopicPartition::new(&*topic, number), 0));
    let placed = bed.admin.set_share_group_offsets("share", &starts).await;
    placed.into_iter().for_each(Result::unwrap);
    for (group, tool, more) in [
        ("classic", "ConsoleConsumer", "--from-beginning"),
        (
            "consumer",
            "ConsoleConsumer",
            "--from-beginning --command-property group.protocol=consumer",
        ),
        ("share", "ConsoleShareConsumer", ""),
    ] {
        let mut consumer = java_class(&format!("org.apache.kafka.tools.consumer.{tool}")).await;
        consumer.args(["--bootstrap-server", &bed.bootstrap, "--topic", &topic]);
        consumer
            .args(["--group", group, "--max-messages", "3"])
            .args(more.split_whitespace());
        let printed = Process::run(&consumer, "").await.success();
        let values = sorted(&printed).into_iter().filter(|line| line.len() == 1);
        assert_eq!(Vec::from_iter(values), ["a", "b", "c"], "{group}");
        let lags = bed.admin.lag(group).await.unwrap();
        assert_eq!(
            Vec::from_iter(lags.iter().map(|it| it.lag())),
            [Some(0); 2],
            "{group}"
        );
    }
}
