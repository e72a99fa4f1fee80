//! The example that uses every layer, as separate processes.

use std::collections::BTreeMap;
use std::path::Path;

use handover::Isolation;
use protocol_tests::{Cluster, JavaRecord, PATIENCE, Process, eventually, example, kafka, unique};
use serde_json::json;
use tempfile::tempdir;

const HOUR: i64 = 3_600_000;

struct Job<'a> {
    kafka: &'a Cluster,
    app: String,
    input: String,
    expected: BTreeMap<(String, i64), u32>,
}

impl<'a> Job<'a> {
    /// The last of four partitions stays empty.
    async fn new(kafka: &'a Cluster, events: i64) -> Self {
        let mut job = Self {
            kafka,
            app: unique("windows"),
            input: kafka.topic(4).await,
            expected: BTreeMap::new(),
        };
        let (mut rng, mut records) = (fastrand::Rng::with_seed(8), Vec::new());
        for event in 0..events {
            let time = -50 * HOUR + event * 400 * HOUR / events - rng.i64(0..2 * HOUR);
            let key = ["UA", "AA", "B6", "say \"é\"\n", ""][rng.usize(..5)];
            *job.expected
                .entry((key.into(), time.div_euclid(HOUR) * HOUR))
                .or_default() += 1;
            records.push(
                JavaRecord::value(json!({ "carrier": key, "ts": time }).to_string())
                    .partition(rng.i32(0..3)),
            );
        }
        let bad = [
            "not json",
            "[]",
            r#"{"ts":1}"#,
            r#"{"carrier":"UA","ts":"soon"}"#,
            r#"{"carrier":"UA","ts":9223372036854775807}"#,
        ];
        records.splice(
            10..10,
            bad.map(|value| JavaRecord::value(value).partition(0)),
        );
        kafka
            .java()
            .await
            .produce(&job.input, &[("batch.size", "2000")], &records)
            .await;
        job
    }

    fn output(&self) -> String {
        format!("{}-out", self.app)
    }

    async fn start(&self, directory: &Path, more: &[&str]) -> Process {
        let mut command = example("window_count").await;
        command.args([
            "--bootstrap",
            &self.kafka.bootstrap(),
            "--app",
            &self.app,
            "--input",
            &self.input,
        ]);
        command
            .args([
                "--output",
                &self.output(),
                "--disorder",
                "2h",
                "--state-dir",
            ])
            .arg(directory);
        Process::spawn(command.args(more))
    }

    async fn results(&self) -> Vec<String> {
        if self.kafka.partitions(&self.output()).await.is_empty() {
            return Vec::new();
        }
        let records = self
            .kafka
            .java()
            .await
            .dump(&self.output(), Isolation::ReadCommitted)
            .await;
        let mut results: Vec<_> = records
            .iter()
            .map(|record| record.text().to_owned())
            .collect();
        results.sort();
        results
    }

    fn expected(&self) -> Vec<String> {
        let line = |((key, start), count): (&(String, i64), _)| {
            format!(
                r#"{{"key":{},"window_start":{start},"count":{count}}}"#,
                json!(key)
            )
        };
        let mut lines: Vec<_> = self.expected.iter().map(line).collect();
        lines.sort();
        lines
    }

    async fn check(&self) {
        eventually(PATIENCE, async || {
            self.results().await.len() >= self.expected.len()
        })
        .await;
        assert_eq!(self.results().await, self.expected());
    }
}

#[tokio::test]
async fn one_copy_counts_exactly_and_reports_bad_events() {
    let (job, directory) = (Job::new(kafka().await, 5000).await, tempdir().unwrap());
    let copy = job.start(directory.path(), &["--bounded"]).await;
    copy.wait(3 * PATIENCE).await.success();
    assert!(
        copy.stderr()
            .contains("read 5005 events: 4 malformed, 1 far-future, 0 late"),
        "{}",
        copy.stderr()
    );
    job.check().await;

    job.start(directory.path(), &["--bounded"])
        .await
        .wait(3 * PATIENCE)
        .await
        .success();
    job.check().await;
}

#[tokio::test]
async fn an_empty_partition_does_not_stop_an_unbounded_job_and_a_signal_ends_it() {
    let (job, directory) = (Job::new(kafka().await, 2000).await, tempdir().unwrap());
    let copy = job.start(directory.path(), &["--idle-timeout", "1s"]).await;
    eventually(2 * PATIENCE, async || {
        job.results().await.len() > job.expected.len() / 10 * 9
    })
    .await;
    copy.signal("TERM");
    copy.wait(PATIENCE).await.success();
    let expected = job.expected();
    assert!(
        job.results()
            .await
            .iter()
            .all(|result| expected.contains(result))
    );
}

#[tokio::test]
async fn three_copies_count_exactly_through_kills_lost_state_and_a_broker_restart() {
    let kafka = Cluster::builder().start().await;
    let job = Job::new(&kafka, 30_000).await;
    let directories = [(); 3].map(|()| tempdir().unwrap());
    // Slow fetches keep the job running for long enough to be disturbed.
    let delay = protocol_tests::proxy::Fault::DelayReply(std::time::Duration::from_millis(30));
    let slow = kafka
        .proxy()
        .on("handover")
        .api(kafka_protocol::messages::ApiKey::Fetch)
        .inject(delay);
    let start = async |copy: usize| {
        job.start(
            directories[copy].path(),
            &["--bounded", "--max-drift", "1h"],
        )
        .await
    };
    let mut copies = [start(0).await, start(1).await, start(2).await];
    let mut done = 0;
    for victim in 0..2 {
        eventually(3 * PATIENCE, async || {
            job.results().await.len() > done || done == job.expected.len()
        })
        .await;
        copies[victim].kill();
        done = job.results().await.len();
        assert!(
            victim > 0 || done < job.expected.len(),
            "the job ended before the first kill"
        );
        if victim == 0 {
            std::fs::remove_dir_all(directories[victim].path()).unwrap();
        } else {
            kafka.kill(1);
            kafka.restart(1).await;
        }
        copies[victim] = start(victim).await;
    }
    drop(slow);
    for copy in &copies {
        copy.wait(4 * PATIENCE).await.success();
    }
    job.check().await;
}
