//! The `window_count` example as a subject of tests: Java writes its input and reads its output.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use handover::{Admin, Client, Isolation};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::wait::Pace;
use crate::{Cluster, JavaProducer, JavaRecord, PATIENCE, Process, example, unique};

/// The length of a window, in milliseconds.
pub const HOUR: i64 = 3_600_000;

/// A window's start and key.
type Window = (i64, String);

/// One application of `window_count`, with an independent count of what it has been given.
pub struct WindowCount<'a> {
    kafka: &'a Cluster,
    /// The application's name, which is also the group of its tasks.
    pub app: String,
    /// The topic of events.
    pub input: String,
    /// The topic of results.
    pub output: String,
    producer: tokio::sync::Mutex<JavaProducer>,
    counts: Mutex<BTreeMap<Window, u64>>,
}

impl<'a> WindowCount<'a> {
    /// Creates the input with so many partitions, and the output.
    pub async fn new(kafka: &'a Cluster, partitions: i32) -> Self {
        let java = kafka.java().await;
        let producer = java.producer(&[("batch.size", "200000")]).await;
        Self {
            kafka,
            app: unique("windows"),
            input: kafka.topic(partitions).await,
            output: kafka.topic(1).await,
            producer: producer.into(),
            counts: Mutex::default(),
        }
    }

    /// The groups of the job's two halves, each with the topic that it reads.
    pub fn groups(&self) -> [(String, String); 2] {
        [
            (format!("{}-source", self.app), self.input.clone()),
            (self.app.clone(), format!("{}-shuffle", self.app)),
        ]
    }

    /// Starts a copy, with further arguments.
    pub async fn start(&self, state_dir: &Path, more: &[&str]) -> Process {
        let mut command = example("window_count").await;
        command.args(["--bootstrap", &self.kafka.bootstrap(), "--app", &self.app]);
        command.args(["--input", &self.input, "--output", &self.output]);
        Process::spawn(command.arg("--state-dir").arg(state_dir).args(more))
    }

    /// Waits until so many copies have a share of each half.
    pub async fn await_shared(&self, copies: usize) {
        let client = Client::connect(self.kafka.direct_bootstrap()).await;
        let admin = Admin::new(&client.expect("connect to the cluster"));
        let mut pace = Pace::new(PATIENCE);
        for (group, _) in self.groups() {
            loop {
                let described = admin.describe_group(&group).await;
                let members = described.iter().flat_map(|group| group.members());
                if members.filter(|m| !m.assignment().is_empty()).count() == copies {
                    break;
                }
                pace.wait(&format!("{copies} copies to share {group}"))
                    .await;
            }
        }
    }

    /// Writes and counts events, each a partition, a key and a time.
    pub async fn write(&self, events: impl IntoIterator<Item = (i32, String, i64)>) {
        let mut records = Vec::new();
        for (partition, key, time) in events {
            let event = json!({ "carrier": key, "ts": time }).to_string();
            records.push(JavaRecord::value(event).partition(partition));
            let window = (time.div_euclid(HOUR) * HOUR, key);
            *self.counts.lock().entry(window).or_default() += 1;
        }
        self.producer.lock().await.send(&self.input, &records).await;
    }

    /// How many events have been written for one window.
    pub fn count(&self, window: &Window) -> u64 {
        self.counts.lock().get(window).copied().unwrap_or(0)
    }

    /// Where a copy with `--listen` is, once it has said so.
    pub fn address(copy: &Process) -> Option<String> {
        let said = copy.stderr();
        let (address, _) = said.split_once("listening on http://")?.1.split_once('/')?;
        Some(address.to_owned())
    }

    /// The start and the count of each open window of a key, which is as it stands in a URL. It follows one
    /// redirect. `None` if nobody answers, and an error if somebody answers what is not due.
    pub async fn open_windows(address: &str, key: &str) -> Result<Option<Vec<(i64, u64)>>, String> {
        let mut curl = Command::new("curl");
        curl.args([
            "--silent",
            "--noproxy",
            "*",
            "--globoff",
            "--path-as-is",
            "--max-time",
            "2",
        ]);
        curl.args([
            "--location",
            "--max-redirs",
            "1",
            "--write-out",
            " %{http_code}",
        ]);
        let said = Process::run(curl.arg(format!("http://{address}/open/{key}")), "").await;
        let text = String::from_utf8_lossy(said.stdout.as_ref());
        match text.rsplit_once(' ').filter(|_| said.status.success()) {
            None | Some((_, "503")) => Ok(None),
            Some((body, "200")) => {
                let windows: Vec<Value> = serde_json::from_str(body).map_err(|e| e.to_string())?;
                let read = |w: &Value| w["window_start"].as_i64().zip(w["count"].as_u64());
                Option::from_iter(windows.iter().map(read))
                    .map(Some)
                    .ok_or(body.into())
            }
            Some(_) => Err(format!("a query got `{text}`")),
        }
    }

    /// How many events have been written, and how many windows they fall in.
    pub fn written(&self) -> (u64, usize) {
        let counts = self.counts.lock();
        (counts.values().sum(), counts.len())
    }

    /// The committed results: for each window, every count that was given.
    pub async fn results(&self) -> BTreeMap<Window, Vec<u64>> {
        let (java, mut results) = (self.kafka.java().await, BTreeMap::<_, Vec<_>>::new());
        for record in java.dump(&self.output, Isolation::ReadCommitted).await {
            let result: Value = serde_json::from_str(record.text()).expect("a result is JSON");
            let start = result["window_start"].as_i64().expect("a start");
            let key = result["key"].as_str().expect("a key").to_owned();
            let count = result["count"].as_u64().expect("a count");
            results.entry((start, key)).or_default().push(count);
        }
        results
    }

    /// Waits until each key's last window that starts before `end` has a result. False if that takes too long.
    pub async fn closes_before(&self, end: i64) -> bool {
        let mut last = BTreeMap::new();
        for (start, key) in self.counts.lock().keys().filter(|(start, _)| *start < end) {
            last.insert(key.clone(), (*start, key.clone()));
        }
        let closed = async {
            let mut pace = Pace::new(2 * PATIENCE);
            loop {
                let results = self.results().await;
                if last.values().all(|window| results.contains_key(window)) {
                    return;
                }
                pace.wait("windows to close").await;
            }
        };
        tokio::time::timeout(PATIENCE, closed).await.is_ok()
    }

    /// How the results differ from one right count for each window that starts before `end`, and no other.
    pub async fn differences(&self, end: i64) -> Vec<String> {
        let (mut results, mut differences) = (self.results().await, Vec::new());
        let name = |(start, key): &Window| format!("{key} in hour {}", start / HOUR);
        for (window, count) in self.counts.lock().range(..(end, String::new())) {
            let given = results.remove(window).unwrap_or_default();
            if given != [*count] {
                differences.push(format!("{}: {given:?} for {count}", name(window)));
            }
        }
        let undue = |(window, given)| format!("{}: {given:?} is not due", name(window));
        differences.extend(results.iter().map(undue));
        differences
    }
}
