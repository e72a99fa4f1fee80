//! Asks the real clients for their keys, and for what a file means to them.

use std::collections::BTreeMap;
use std::process::Command;

use base64::Engine;
use protocol_tests::{KafkaVersion, Process, QUICK_JVM, compile_java, kafka_jars, python};
use serde_json::Value;

/// The settings that a client ends up with, or `None` if it refuses the file.
pub type Reading = Option<BTreeMap<String, String>>;

pub struct Key {
    pub name: String,
    pub default: String,
    /// The words and numbers in the client's description of the valid values.
    pub listed: Vec<String>,
}

fn words(text: &str) -> Vec<String> {
    let words = text.split([' ', ',', '[', ']', '(', ')']);
    words.filter(|w| !w.is_empty()).map(String::from).collect()
}

fn readings(output: &str) -> Vec<Reading> {
    let lines = output.lines();
    lines.map(|line| serde_json::from_str(line).ok()).collect()
}

/// `java/Configs.java`.
pub async fn java() -> Command {
    let jars = kafka_jars(KafkaVersion::V4_4).await;
    let source = ("Configs.java", include_str!("../../java/Configs.java"));
    let classpath = format!("{jars}:{}", compile_java(&[source], &jars).await.display());
    let mut java = Command::new("java");
    java.args(QUICK_JVM)
        .current_dir(crate::connections::directory());
    java.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=error");
    java.args(["-cp", &classpath, "Configs"]);
    java
}

pub async fn java_keys() -> Vec<Key> {
    let output = Process::run(java().await.arg("keys"), "").await.success();
    let key = |line| {
        let [name, default, valid]: [String; 3] = serde_json::from_str(line).unwrap();
        Key {
            name,
            default,
            listed: words(&valid),
        }
    };
    output.lines().map(key).collect()
}

pub async fn java_reads(files: &[Vec<u8>]) -> Vec<Reading> {
    let encode = |file| base64::engine::general_purpose::STANDARD.encode(file) + "\n";
    let input: String = files.iter().map(encode).collect();
    let readings = readings(
        &Process::run(java().await.arg("read"), input)
            .await
            .success(),
    );
    assert_eq!(readings.len(), files.len());
    readings
}

/// `python/configs.py`.
async fn librdkafka(mode: &str, input: String) -> String {
    Process::run(python("configs.py").await.arg(mode), input)
        .await
        .success()
}

/// Reads the table that librdkafka prints. Its topic keys come twice, once with their prefix.
fn table(text: &str) -> Vec<Key> {
    let (mut keys, mut of_topics) = (Vec::new(), false);
    for line in text.lines() {
        of_topics |= line.starts_with("## Topic");
        let cells: Vec<_> = line.split(" | ").map(str::trim).collect();
        let [name, "C" | "P" | "*", range, default, _, description, ..] = cells[..] else {
            continue;
        };
        let mut listed = words(range);
        if name == "partitioner" {
            listed.extend(description.split('`').skip(1).step_by(2).map(String::from));
        }
        for prefix in &["", "topic."][..=usize::from(of_topics)] {
            let (name, default) = (format!("{prefix}{name}"), default.into());
            keys.push(Key {
                name,
                default,
                listed: listed.clone(),
            });
        }
    }
    keys
}

pub async fn librdkafka_keys() -> Vec<Key> {
    table(&librdkafka("keys", String::new()).await)
}

/// Each file is plain `key=value` lines.
pub async fn librdkafka_reads(files: &[Vec<u8>]) -> Vec<Reading> {
    let pairs = |file: &Vec<u8>| {
        let pairs = str::from_utf8(file).unwrap().lines();
        let pairs = pairs.map(|line| <[&str; 2]>::from(line.split_once('=').unwrap()));
        format!("{}\n", Value::from_iter(pairs))
    };
    let readings = readings(&librdkafka("read", files.iter().map(pairs).collect()).await);
    assert_eq!(readings.len(), files.len());
    readings
}

pub fn kcat_keys() -> Vec<Key> {
    let output = Command::new("kcat").args(["-X", "list"]).output().unwrap();
    table(str::from_utf8(&output.stdout).unwrap())
}

pub fn kcat_reads(file: &[u8]) -> Reading {
    let path = crate::save(file);
    let mut kcat = Command::new("kcat");
    let output = kcat
        .arg("-F")
        .arg(&path)
        .args(["-X", "dump"])
        .output()
        .unwrap();
    std::fs::remove_file(path).unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    let pairs = text.split('\n').filter_map(|line| line.split_once(" = "));
    // The topic's settings come last and win, which is also where kcat puts a key that is both.
    let pairs = pairs.filter(|(_, value)| *value != "inherit");
    (output.status.success()).then(|| pairs.map(|(k, v)| (k.into(), v.into())).collect())
}
