//! The Nexmark example, as separate processes that are killed, against SQLite.

use std::ops::Range;

use handover::Isolation;
use protocol_tests::{JavaRecord, PATIENCE, Process, eventually, example, kafka, python, unique};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::support::{await_results, sorted, write};

const TOPICS: [(&str, i64); 3] = [("person", 2), ("auction", 3), ("bid", 5)];
const TICKS: i64 = 900;
const FIRST: i64 = 1_700_000_000_000;

macro_rules! each_query {
    ($($query:ident),*) => {$(
        mod $query {
            #[tokio::test]
            async fn in_one_bounded_copy() {
                super::one_copy(stringify!($query)).await;
            }

            #[tokio::test]
            async fn in_three_copies() {
                super::three_copies(stringify!($query)).await;
            }
        }
    )*};
}

each_query!(q5, q7, q8, q9, q11, q20, asof);

/// Times are whole half seconds, or a millisecond short of one, so that many tie or lie on an edge.
fn events(kind: &str, ticks: Range<i64>) -> Vec<Value> {
    let mut events = Vec::new();
    for tick in ticks {
        let mut rng = fastrand::Rng::with_seed(tick as u64 * 10 + kind.len() as u64);
        for _ in 0..if kind == "bid" { 10 } else { 1 } {
            let (person, ts) = (
                rng.i64(0..150),
                FIRST + 500 * (tick - rng.i64(0..8)) - rng.i64(0..4) / 3,
            );
            events.push(match kind {
                "person" => json!({ "id": person / 2, "name": format!("\"é\" {}", person / 2), "state": tick.to_string(), "ts": ts, "more": [] }),
                "auction" => json!({ "id": tick, "seller": person, "category": rng.i64(10..13), "expires": ts + 500 * rng.i64(-1..20), "ts": ts }),
                _ => json!({ "auction": tick + rng.i64(-20..8), "bidder": person, "price": rng.i64(1..8), "ts": ts }),
            });
        }
    }
    events
}

struct Run {
    query: &'static str,
    app: String,
    output: String,
}

impl Run {
    async fn new(query: &'static str) -> Self {
        let (kafka, app) = (kafka().await, unique(query));
        for (kind, partitions) in TOPICS {
            kafka
                .create_topic(&format!("{app}-{kind}"), partitions as i32, &[])
                .await;
        }
        Self {
            query,
            app,
            output: kafka.topic(2).await,
        }
    }

    /// A person's updates share a partition, which settles those that tie.
    async fn write(&self, ticks: Range<i64>) {
        for (kind, partitions) in TOPICS {
            let records = (0..)
                .zip(events(kind, ticks.clone()))
                .map(|(number, event)| {
                    let partition = event["id"].as_i64().unwrap_or(number) % partitions;
                    JavaRecord::value(event.to_string()).partition(partition as i32)
                });
            write(&format!("{}-{kind}", self.app), records).await;
        }
    }

    /// Events that close every window, and are in no result themselves.
    async fn move_time_on(&self) {
        let ts = FIRST + 1_000_000_000;
        let event = json!({ "id": -1, "name": "", "state": "", "seller": -2, "category": 0, "expires": ts, "auction": -3, "bidder": -4, "price": 0, "ts": ts });
        for (kind, partitions) in TOPICS {
            let records = (0..partitions as i32)
                .map(|partition| JavaRecord::value(event.to_string()).partition(partition));
            write(&format!("{}-{kind}", self.app), records).await;
        }
    }

    async fn start(&self, state: &TempDir, more: &[&str]) -> Process {
        let mut command = example("nexmark").await;
        command.args([
            "--bootstrap",
            &kafka().await.bootstrap(),
            "--app",
            &self.app,
            "--query",
            self.query,
        ]);
        command.args([
            "--input",
            &self.app,
            "--output",
            &self.output,
            "--idle-timeout",
            "1h",
            "--partitions",
            "3",
        ]);
        Process::spawn(command.arg("--state-dir").arg(state.path()).args(more))
    }

    /// Whether or not they are committed.
    async fn await_more_results(&self, than: i64) -> i64 {
        let written = async || {
            kafka()
                .await
                .end_offsets(&self.output, Isolation::ReadUncommitted)
                .await
                .iter()
                .sum::<i64>()
        };
        eventually(3 * PATIENCE, async || written().await > than).await;
        written().await
    }

    async fn check(&self) {
        let input = Value::from_iter(TOPICS.map(|(kind, _)| (kind, events(kind, 0..TICKS))));
        let answer = Process::run(
            python("nexmark.py").await.arg(self.query),
            input.to_string(),
        )
        .await
        .success();
        let canonical = |line: &str| serde_json::from_str::<Value>(line).unwrap().to_string();
        let expected = sorted(answer.lines().map(canonical).collect());
        assert!(expected.len() > 50, "{answer}");
        let found = await_results(&self.output, expected.len()).await;
        let found = sorted(found.iter().map(|line| canonical(line)).collect());
        let first_difference = found
            .iter()
            .zip(&expected)
            .find(|(found, expected)| found != expected);
        assert_eq!((found.len(), first_difference), (expected.len(), None));
    }
}

async fn one_copy(query: &'static str) {
    let (run, state) = (Run::new(query).await, tempdir().unwrap());
    run.write(0..TICKS).await;
    let first = run.start(&state, &["--bounded"]).await;
    run.await_more_results(0).await;
    first.kill();
    run.start(&state, &["--bounded"])
        .await
        .wait(3 * PATIENCE)
        .await
        .success();
    run.check().await;
}

async fn three_copies(query: &'static str) {
    let (run, mut states) = (Run::new(query).await, [(); 3].map(|()| tempdir().unwrap()));
    let mut copies = Vec::new();
    for state in &states {
        copies.push(run.start(state, &[]).await);
    }
    let mut written = 0;
    for third in 0..3 {
        run.write(third * TICKS / 3..(third + 1) * TICKS / 3).await;
        if let victim @ 0..2 = third as usize {
            written = run.await_more_results(written).await;
            copies[victim].kill();
            // The first also loses its disk.
            if victim == 0 {
                states[0] = tempdir().unwrap();
            }
            copies[victim] = run.start(&states[victim], &[]).await;
        }
    }
    run.move_time_on().await;
    run.check().await;
    for copy in &copies {
        copy.signal("TERM");
        copy.wait(PATIENCE).await.success();
    }
    run.check().await;
}
