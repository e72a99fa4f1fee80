//! Each codec in both directions, at sizes below, just above and far above a codec's block.

use handover::Isolation::ReadCommitted;
use handover::{Compression, Producer};
use protocol_tests::Process;

use crate::*;

const XERIAL: &[u8] = b"\x82SNAPPY\0";

/// Compressible and random values, none with a line break.
fn values() -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(8);
    let mut values = Vec::new();
    for size in [10, 66_000, 900_000] {
        let text = (0..).flat_map(|n: u32| format!("event {} ", n % 1_000).into_bytes());
        values.push(text.take(size).collect());
        values.push((0..size).map(|_| random.u8(b'\n' + 1..)).collect());
    }
    values
}

fn values_of(records: Vec<JavaRecord>) -> Vec<Vec<u8>> {
    records
        .into_iter()
        .map(|record| record.value.unwrap())
        .collect()
}

async fn exchange(codec: Compression, name: &str, id: u8) {
    let (kafka, client, ours) = setup(&[]).await;
    let (java, values) = (kafka.java().await, values());
    let lines = [values.join(&b'\n'), vec![b'\n']].concat();
    // Writers may store what does not shrink as it is, so not every batch need have the codec.
    let compressed = async |topic: &str| {
        let mut batches = stored(kafka, topic).await;
        batches.retain(|batch| batch.codec == id);
        assert!(!batches.is_empty(), "no batch of {topic} is {name}");
        batches
    };

    let by_java = kafka.topic(1).await;
    let mut producer = java.producer(&[("compression.type", name)]).await;
    for value in &values {
        let record = [JavaRecord::value(value.clone())];
        producer.send(&by_java, &record).await;
        write(
            Producer::builder(&client).compression(codec),
            &ours,
            &record,
        )
        .await;
    }
    let by_kcat = kafka.topic(1).await;
    let mut kcat = kafka.kcat();
    kcat.args([
        "-P",
        "-t",
        &by_kcat,
        "-X",
        &format!("compression.codec={name}"),
    ]);
    Process::run(kcat.args(["-X", "batch.num.messages=1"]), lines.clone())
        .await
        .success();

    for (topic, xerial) in [(&by_java, true), (&by_kcat, false), (&ours, true)] {
        for batch in compressed(topic).await {
            let xerial = xerial && codec == Compression::Snappy;
            assert_eq!(batch.records.starts_with(XERIAL), xerial);
        }
        assert!(values_of(read(&client, topic).await) == values, "{topic}");
    }
    assert!(values_of(java.dump(&ours, ReadCommitted).await) == values);
    let by_librdkafka = Process::run(kafka.kcat().args(["-C", "-e", "-t", &ours]), "").await;
    assert!(by_librdkafka.stdout == lines, "{}", by_librdkafka.stderr);
}

#[tokio::test]
async fn gzip_crosses_to_and_from_java_and_librdkafka() {
    exchange(Compression::Gzip, "gzip", 1).await;
}

#[tokio::test]
async fn both_kinds_of_snappy_are_read_and_ours_is_read_by_both() {
    exchange(Compression::Snappy, "snappy", 2).await;
}

#[tokio::test]
async fn lz4_frames_of_many_blocks_cross_to_and_from_java_and_librdkafka() {
    exchange(Compression::Lz4, "lz4", 3).await;
}

#[tokio::test]
async fn zstd_crosses_to_and_from_java_and_librdkafka() {
    exchange(Compression::Zstd, "zstd", 4).await;
}
