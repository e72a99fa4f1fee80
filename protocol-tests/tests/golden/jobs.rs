//! The jobs and their input, for the release that starts them and the code that finishes them.
//! The golden files hold the early part of this input, so changing it means recording them again.

use std::ops::Range;
use std::path::Path;

use handover::task::{Context, Input, OnDisk, Processor, Tasks};
use handover::time::EventTime;
use handover::{Client, Isolation, Message, Result};
use protocol_tests::{Cluster, JavaRecord, PATIENCE, Process, eventually, example};
use serde_json::json;

const CARRIERS: [&str; 5] = ["UA", "AA", "B6", "DL", "é"];
/// Twelve events an hour, for twelve hours.
pub const EVENTS: i64 = 144;
/// The endless job's events from here on are written after the upgrade.
pub const EVENTS_BEFORE_UPGRADE: i64 = 120;

/// A job's name, which is also that of its folder of golden files.
#[derive(Clone, Copy)]
pub struct Job(pub &'static str);

/// `window_count`.
pub const ENDLESS: Job = Job("endless");
/// `window_count --bounded`.
pub const BOUNDED: Job = Job("bounded");
/// [`Tally`] on a plain topic.
pub const TALLY: Job = Job("tally");

impl Job {
    pub fn name(self, suffix: &str) -> String {
        format!("{}-{suffix}", self.0)
    }

    pub async fn window_count(self, kafka: &Cluster, state_dir: &Path, more: &[&str]) -> Process {
        let mut command = example("window_count").await;
        command.args(["--bootstrap", &kafka.bootstrap(), "--app", self.0]);
        command.args(["--input", &self.name("in"), "--output", &self.name("out")]);
        command.args(["--disorder", "4h", "--partitions", "2"]);
        Process::spawn(command.arg("--state-dir").arg(state_dir).args(more))
    }

    pub async fn write(self, kafka: &Cluster, records: &[JavaRecord]) {
        let java = kafka.java().await;
        java.produce(&self.name("in"), &[], records).await;
    }

    /// The committed output, by partition and offset.
    pub async fn results(self, kafka: &Cluster) -> Vec<String> {
        let java = kafka.java().await;
        let records = java.dump(&self.name("out"), Isolation::ReadCommitted).await;
        Vec::from_iter(records.iter().map(|record| record.text().to_owned()))
    }

    /// Waits until the shuffle has all of the input that can be read.
    pub async fn await_shuffled(self, kafka: &Cluster) {
        let input = self.name("in");
        let ends = kafka.end_offsets(&input, Isolation::ReadCommitted).await;
        eventually(PATIENCE, async || {
            let committed = kafka.committed(&self.name("source"), &input).await;
            let offset = |partition| committed.get(&partition).map_or(0, |(offset, _)| *offset);
            (0..).zip(&ends).all(|(p, end)| offset(p) >= *end)
        })
        .await;
    }
}

/// An event's key and time. Times are up to 50 minutes out of order.
pub fn event(number: i64) -> (&'static str, i64) {
    let minutes = 60 + number * 5 - number * 37 % 51;
    (CARRIERS[(number * 3 % 13 % 5) as usize], minutes * 60_000)
}

pub fn event_record((carrier, time): (&str, i64), partition: i32) -> JavaRecord {
    JavaRecord::value(json!({ "carrier": carrier, "ts": time }).to_string()).partition(partition)
}

/// The events with these numbers, dealt out over the first `partitions`.
pub fn events(numbers: Range<i64>, partitions: i64) -> Vec<JavaRecord> {
    Vec::from_iter(numbers.map(|n| event_record(event(n), (n % partitions) as i32)))
}

/// Counts each key's records, and forgets a key when its count gets to three.
pub struct Tally;

impl Processor for Tally {
    async fn record(&mut self, input: Input<'_>, context: &mut Context) -> Result<()> {
        let key = input.key().unwrap();
        let mut counts = context.store("counts").await?;
        let count = counts.get(key)?.map_or(0, |count| count[0]) + 1;
        match count {
            3 => counts.delete(key),
            _ => counts.put(key, [count]),
        }
        let line = format!(
            "{} at {} is number {count}{}",
            str::from_utf8(key).unwrap(),
            input.event_time().unwrap(),
            if input.is_late() { ", late" } else { "" }
        );
        let message = Message::new().partition(context.task()).value(&line);
        context.send(&TALLY.name("out"), message);
        Ok(())
    }
}

impl Tally {
    /// Writes records given as partition, key and time, and runs until there are `total` results.
    pub async fn run(
        kafka: &Cluster,
        state_dir: &Path,
        input: &[(i32, &str, i64)],
        total: usize,
    ) -> handover::task::TaskStats {
        let records = input.iter().map(|(partition, key, time)| {
            JavaRecord::value(time.to_string())
                .key(*key)
                .partition(*partition)
        });
        TALLY.write(kafka, &Vec::from_iter(records)).await;
        let client = Client::connect(kafka.bootstrap()).await.unwrap();
        let time =
            EventTime::extract(|_, record| str::from_utf8(record.value()?).ok()?.parse().ok());
        let builder = Tasks::builder(&client, TALLY.0, |_| Tally)
            .topics([TALLY.name("in")])
            .store("counts", OnDisk::new())
            .state_dir(state_dir)
            .consumer(|consumer| consumer.event_time(time));
        let mut tasks = builder.build().await.unwrap();
        let monitor = tasks.monitor();
        let written = async || TALLY.results(kafka).await.len() >= total;
        tokio::select! {
            ended = tasks.run() => panic!("an endless job ended: {ended:?}"),
            () = eventually(PATIENCE, written) => {}
        }
        tasks.close(PATIENCE).await.unwrap();
        monitor.stats()
    }
}
