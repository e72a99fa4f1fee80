//! Runs each job part of the way, and saves all that it stored in the folder that the argument names.
//! The script `record` builds this against a release.

mod jobs;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use handover::Isolation::{ReadCommitted, ReadUncommitted};
use handover::{Admin, Client};
use jobs::{BOUNDED, ENDLESS, EVENTS, EVENTS_BEFORE_UPGRADE, Job, TALLY, Tally, events};
use kafka_protocol::messages::TxnOffsetCommitRequest;
use protocol_tests::proxy::Fault;
use protocol_tests::{Cluster, PATIENCE, Process, eventually};
use serde_json::{Value, json};

const WINDOW_TOPICS: [&str; 6] = [
    "in",
    "source-job",
    "align",
    "shuffle",
    "windows-changelog",
    "out",
];
/// Enough to close some windows and leave several open.
const COUNTED_EVENTS: i64 = 96;

#[tokio::main]
async fn main() {
    let golden = PathBuf::from(std::env::args_os().nth(1).expect("a folder to write to"));
    let kafka = Cluster::builder().start().await;
    tokio::join!(
        endless(&kafka, &golden),
        bounded(&kafka, &golden),
        tally(&kafka, &golden)
    );
}

/// Stops with idle lanes, with shuffle records that are not yet counted, and with an aborted try at them.
async fn endless(kafka: &Cluster, golden: &Path) {
    let (job, state) = (ENDLESS, golden.join(ENDLESS.0).join("state"));
    create_topics(kafka, job, 3).await;
    job.write(kafka, &events(0..COUNTED_EVENTS, 2)).await;
    let copy = job
        .window_count(kafka, &state, &["--idle-timeout", "3s"])
        .await;
    job.await_shuffled(kafka).await;
    await_idle(kafka, job).await;
    await_counted(kafka, job).await;

    let of_tasks = move |commit: &TxnOffsetCommitRequest| commit.group_id.as_str() == job.0;
    let commits = kafka.proxy().on("").when(of_tasks);
    let lost = commits.inject(Fault::DropRequest);
    let rest = events(COUNTED_EVENTS..EVENTS_BEFORE_UPGRADE, 2);
    job.write(kafka, &rest).await;
    job.await_shuffled(kafka).await;
    lost.await_hits(1).await;
    await_idle(kafka, job).await;
    stop(copy).await;
    save(kafka, job, &WINDOW_TOPICS, golden).await;
}

/// Stops with one lane done, and two short of their stop offsets.
async fn bounded(kafka: &Cluster, golden: &Path) {
    let (job, state) = (BOUNDED, golden.join(BOUNDED.0).join("state"));
    create_topics(kafka, job, 3).await;
    job.write(kafka, &events(0..COUNTED_EVENTS, 3)).await;
    // An open transaction counts towards the stop offsets but cannot be read, so the job waits there.
    let java = kafka.java().await;
    let mut writer = java.producer(&[("transactional.id", "rest")]).await;
    writer.begin().await;
    let rest = events(COUNTED_EVENTS..EVENTS, 2);
    writer.send(&job.name("in"), &rest).await;
    let flags = ["--bounded", "--idle-timeout", "1h"];
    let copy = job.window_count(kafka, &state, &flags).await;
    job.await_shuffled(kafka).await;
    await_counted(kafka, job).await;
    stop(copy).await;
    writer.commit().await;
    save(kafka, job, &WINDOW_TOPICS, golden).await;
}

/// Stops with a key that was stored in one transaction and deleted in another.
async fn tally(kafka: &Cluster, golden: &Path) {
    let (job, state) = (TALLY, golden.join(TALLY.0).join("state"));
    create_topics(kafka, job, 2).await;
    let first = [(0, "a", 100), (0, "b", 110), (0, "b", 120), (1, "c", 500)];
    Tally::run(kafka, &state, &first, 4).await;
    Tally::run(kafka, &state, &[(0, "b", 130), (1, "c", 510)], 6).await;
    save(kafka, job, &["in", "counts-changelog", "out"], golden).await;
}

async fn create_topics(kafka: &Cluster, job: Job, inputs: i32) {
    kafka.create_topic(&job.name("in"), inputs, &[]).await;
    kafka.create_topic(&job.name("out"), 2, &[]).await;
}

/// Waits until the latest marker of each of the three lanes says that it is idle.
async fn await_idle(kafka: &Cluster, job: Job) {
    const IDLE: u8 = 2;
    let java = kafka.java().await;
    eventually(PATIENCE, async || {
        let mut states = [0; 3];
        for record in java.dump(&job.name("shuffle"), ReadCommitted).await {
            if let [(_, Some(header))] = &record.headers[..] {
                states[usize::from(record.value.unwrap()[5])] = header[1];
            }
        }
        states == [IDLE; 3]
    })
    .await;
}

/// Waits until the tasks have committed all that is in the shuffle.
async fn await_counted(kafka: &Cluster, job: Job) {
    let (java, shuffle) = (kafka.java().await, job.name("shuffle"));
    eventually(PATIENCE, async || {
        let records = java.dump(&shuffle, ReadCommitted).await;
        let committed = kafka.committed(job.0, &shuffle).await;
        records.iter().all(|record| {
            let next = committed.get(&record.partition.unwrap());
            next.is_some_and(|(next, _)| record.offset < *next)
        }) && !job.results(kafka).await.is_empty()
    })
    .await;
}

async fn stop(copy: Process) {
    copy.signal("TERM");
    copy.wait(PATIENCE).await.success();
}

async fn save(kafka: &Cluster, job: Job, suffixes: &[&str], golden: &Path) {
    let (folder, mut lines) = (golden.join(job.0), Vec::new());
    let topics = Vec::from_iter(suffixes.iter().map(|suffix| job.name(suffix)));
    for topic in &topics {
        let lines = topic_lines(kafka, topic).await;
        write_lines(&folder.join(format!("topics/{topic}.jsonl")), &lines);
    }
    for group in [job.0.to_owned(), job.name("source")] {
        for topic in &topics {
            for (partition, (offset, metadata)) in kafka.committed(&group, topic).await {
                lines.push(json!({
                    "group": group, "topic": topic, "partition": partition,
                    "offset": offset, "metadata": metadata,
                }));
            }
        }
    }
    write_lines(&folder.join("offsets.jsonl"), &lines);
    let mut gzip = Command::new("gzip");
    Process::run_tool(gzip.arg("-9nr").arg(folder.join("state"))).await;
}

/// The topic's settings and end offsets, and then its records.
async fn topic_lines(kafka: &Cluster, topic: &str) -> Vec<Value> {
    // A transaction that was left open ends when it times out.
    eventually(3 * PATIENCE, async || {
        kafka.end_offsets(topic, ReadCommitted).await
            == kafka.end_offsets(topic, ReadUncommitted).await
    })
    .await;
    let admin = Admin::new(&Client::connect(kafka.bootstrap()).await.unwrap());
    let config = admin.topic_config(topic).await.unwrap();
    let own = config.iter().filter(|(name, _)| config.is_overridden(name));
    let ends = kafka.end_offsets(topic, ReadUncommitted).await;
    let mut lines = vec![json!({ "config": Value::from_iter(own), "ends": ends })];

    let java = kafka.java().await;
    let committed = java.dump(topic, ReadCommitted).await;
    for record in java.dump(topic, ReadUncommitted).await {
        let mut line = json!({
            "at": [record.partition, record.offset],
            "key": bytes(&record.key),
            "value": bytes(&record.value),
        });
        if !record.headers.is_empty() {
            let headers = record.headers.iter();
            line["headers"] = Value::from_iter(headers.map(|(k, v)| json!([k, bytes(v)])));
        }
        let place = (record.partition, record.offset);
        if !committed.iter().any(|r| (r.partition, r.offset) == place) {
            line["aborted"] = true.into();
        }
        lines.push(line);
    }
    lines
}

/// Text as it is, so that the files can be read, and anything else in hex.
fn bytes(bytes: &Option<Vec<u8>>) -> Value {
    let Some(bytes) = bytes else {
        return Value::Null;
    };
    match str::from_utf8(bytes) {
        Ok(text) if text.chars().all(|c| c == '\n' || !c.is_control()) => text.into(),
        _ => json!({ "hex": String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))) }),
    }
}

fn write_lines(file: &Path, lines: &[Value]) {
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    let text = String::from_iter(lines.iter().map(|line| format!("{line}\n")));
    fs::write(file, text).unwrap();
}
