//! The `handover` tool, driven from outside as a user's shell would.

mod app;
mod consume;
mod group;
mod inspect;
mod kcat;
mod produce;
mod settings;
mod waiting;

use std::process::Command;

use handover::Isolation::ReadCommitted;
use protocol_tests::{
    JavaRecord, Output, PATIENCE, Process, eventually, handover_cli, kafka, unique,
};
use serde_json::{Value, json};

/// The tool with `words` as its arguments, aimed at the shared broker.
async fn tool(words: &str) -> Command {
    let mut command = handover_cli().await;
    command
        .args(words.split(' '))
        .args(["-b", &kafka().await.bootstrap()]);
    command
}

async fn run(words: &str, input: impl Into<Vec<u8>>) -> Output {
    Process::run(&tool(words).await, input).await
}

/// Standard output of a run that must succeed.
async fn text(words: &str) -> String {
    run(words, "").await.success()
}

async fn json_lines(words: &str) -> Vec<Value> {
    let lines = text(words).await;
    Vec::from_iter(
        lines
            .lines()
            .map(|line| serde_json::from_str(line).unwrap()),
    )
}

/// A topic whose first partition holds the numbers below `count` in one batch, `n` at second `n`.
async fn numbers(partitions: i32, count: i64) -> String {
    let record = |n: i64| JavaRecord {
        timestamp: Some(n * 1_000),
        ..JavaRecord::value(n.to_string()).partition(0)
    };
    let kafka = kafka().await;
    let topic = kafka.topic(partitions).await;
    let records: Vec<_> = (0..count).map(record).collect();
    kafka.java().await.produce(&topic, &[], &records).await;
    topic
}

#[track_caller]
fn assert_fails(output: &Output, status: i32, words: &[&str]) {
    assert_eq!(output.status.code(), Some(status), "{}", output.stderr);
    assert!(output.stdout.is_empty());
    for word in words {
        assert!(
            output.stderr.contains(word),
            "no {word:?} in: {}",
            output.stderr
        );
    }
}

#[tokio::test]
async fn wrong_usage_exits_2_and_names_the_mistake() {
    for (words, mistake) in [
        ("produce", "--topic"),
        ("produce -t t -z brotli", "zstd"),
        ("produce -t t -X linger.ms", "KEY=VALUE"),
        ("produce -t t -X linger.ms=soon", "linger.ms"),
        ("produce -t t -F /no/such/file", "/no/such/file"),
        ("produce -t t -l a b", "one file"),
        ("produce -t t -K : a", "-l"),
        (r"produce -t t -K ;; -D ;", "ends a record"),
        ("consume -t t -o stored", "group.id"),
        ("consume -t t --base64", "--json"),
        ("consume -t t -o yesterday", "s@MS"),
        ("consume -t t -o 1 -o end", "one start"),
        ("consume -t t -f %y", "tpoTkKsSh"),
        ("consume -t t -G g -p 0", "--partition"),
    ] {
        assert_fails(&run(words, "").await, 2, &[mistake]);
    }
    let no_brokers = Process::run(handover_cli().await.arg("metadata"), "").await;
    assert_fails(&no_brokers, 2, &["-b HOST:PORT"]);
}

#[tokio::test]
async fn an_unreachable_cluster_is_reported_with_its_address() {
    // Bound but not listening, so connections are refused and nobody else can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    let mut command = handover_cli().await;
    let process = Process::spawn(command.args(["consume", "-t", "t", "-b", &address]));
    assert_fails(&process.wait(PATIENCE / 2).await, 1, &[&address]);
}

#[tokio::test]
async fn a_missing_topic_or_partition_is_named_by_every_command() {
    let (missing, present) = (unique("missing"), kafka().await.topic(1).await);
    let mut running = Vec::new();
    for (words, named) in [
        (format!("produce -t {missing}"), &missing),
        (format!("consume -t {missing}"), &missing),
        (format!("metadata -t {missing}"), &missing),
        (format!("topic delete -t {missing}"), &missing),
        (format!("lag -G {missing}"), &missing),
        (format!("produce -p 7 -t {present}"), &"partition 7".into()),
        (format!("consume -p 7 -t {present}"), &"partition 7".into()),
    ] {
        running.push((Process::spawn(&tool(&words).await), named.clone()));
    }
    for (process, named) in running {
        assert_fails(&process.wait(PATIENCE).await, 1, &[&named]);
    }
}

#[tokio::test]
async fn a_property_on_the_command_line_wins_over_the_file() {
    let (kafka, id) = (kafka().await, unique("cli"));
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = format!(
        "bootstrap.servers={}\r\nclient.id=file\r\nlingr.ms=5\r\n",
        kafka.bootstrap()
    );
    std::fs::write(&file, text).unwrap();
    let mut command = handover_cli().await;
    command
        .args(["metadata", "-X", &format!("client.id={id}"), "-F"])
        .arg(file.path());
    let output = Process::run(&command, "").await;
    assert!(output.success().contains(kafka.id()));
    assert_eq!(
        output.stderr.matches("`linger.ms`").count(),
        1,
        "{}",
        output.stderr
    );
    assert!(!kafka.proxy().log(&id).is_empty());
}
