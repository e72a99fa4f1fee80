//! The byte budget, measured from outside as the resident memory of `handover consume`.

use std::io::Read;
use std::process::Stdio;

use handover::{Compression, Message, Producer};
use protocol_tests::handover_cli;

use super::*;

const MIB: usize = 1 << 20;
const PARTITIONS: i32 = 200;

#[tokio::test]
async fn a_slow_reader_of_200_backlogged_partitions_stays_within_its_budget() {
    const BUDGET: usize = 16 * MIB;
    let scene = Scene::new(PARTITIONS).await;
    let client = Client::connect(scene.kafka.direct_bootstrap())
        .await
        .unwrap();
    // 200 MB that arrive as 1 MB, then 100 MB that arrive as they are.
    let value = vec![b'x'; 50_000];
    for (compression, records) in [(Compression::Lz4, 20), (Compression::None, 10)] {
        let producer = Producer::builder(&client)
            .compression(compression)
            .build()
            .unwrap();
        let topic = producer.topic(&scene.topic).await.unwrap();
        for partition in
            (0..PARTITIONS).flat_map(|partition| std::iter::repeat_n(partition, records))
        {
            topic
                .send(Message::new().value(&value).partition(partition))
                .await
                .unwrap();
        }
        producer.close(PATIENCE).await.unwrap();
    }

    let mut command = handover_cli().await;
    command.args([
        "consume",
        "-b",
        &scene.kafka.direct_bootstrap(),
        "-t",
        &scene.topic,
        "-f",
        "%s",
    ]);
    command
        .args(["-X", &format!("buffer.memory={BUDGET}")])
        .stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let (mut output, status) = (
        child.stdout.take().unwrap(),
        format!("/proc/{}/status", child.id()),
    );
    // A pipe read in small pieces is far slower than the broker.
    let reading = tokio::task::spawn_blocking(move || {
        (0..PARTITIONS as usize * 30 * 50)
            .try_for_each(|_| output.read_exact(&mut [0; 1000]))
            .map(|()| output)
    });
    let read = tokio::time::timeout(2 * PATIENCE, reading).await;
    let status = std::fs::read_to_string(status);
    child.kill().unwrap();
    child.wait().unwrap();
    read.unwrap().unwrap().unwrap();

    let status = status.unwrap();
    let bytes = |field| {
        let found = status.lines().find_map(|line| line.strip_prefix(field));
        let kib = found.unwrap().trim_end_matches("kB").trim();
        kib.parse::<usize>().unwrap() * 1024
    };
    // The pages of a debug build's code grow with the tool's features, and hold no records.
    let (code, peak) = (bytes("RssFile:"), bytes("VmHWM:") - bytes("RssFile:"));
    println!(
        "peak RSS {} MiB, and {} MiB of code",
        peak / MIB,
        code / MIB
    );
    assert!(peak < BUDGET + 16 * MIB);
}
