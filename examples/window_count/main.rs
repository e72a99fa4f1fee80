//! Counts JSON events per key in tumbling event-time windows, exactly once.
//!
//! ```text
//! input --aligned source--> APP-shuffle --tasks with a store--> output
//! ```

mod args;
#[path = "../common/mod.rs"]
mod common;
mod demo;
mod report;

use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use args::Args;
use clap::Parser;
use common::CLOSE_TIMEOUT;
use handover::align::Aligner;
use handover::shuffle::{Emitter, ShuffleStage, ShuffleTopic};
use handover::task::{Context, Input, OnDisk, Processor, Tasks};
use handover::time::EventTime;
use handover::{Admin, Client, ErrorKind, GroupConsumerBuilder, Message, NewTopic, Record, Result};
use serde_json::{Value, json};

static TOO_LATE: AtomicU64 = AtomicU64::new(0);

/// The open windows of one shuffle partition, stored by start and then key.
struct Windows {
    size: i64,
    output: String,
    /// Windows that start before this are closed.
    open_from: i64,
}

/// Flipping the sign bit makes the bytes sort as the numbers do.
fn sortable(time: i64) -> [u8; 8] {
    (time ^ i64::MIN).to_be_bytes()
}

fn number(bytes: &[u8]) -> i64 {
    bytes
        .first_chunk()
        .map_or(0, |bytes| i64::from_be_bytes(*bytes))
}

impl Processor for Windows {
    async fn record(&mut self, event: Input<'_>, context: &mut Context) -> Result<()> {
        let start = event
            .event_time()
            .unwrap_or_default()
            .div_euclid(self.size)
            .saturating_mul(self.size);
        if start < self.open_from {
            TOO_LATE.fetch_add(1, Relaxed);
            return Ok(());
        }
        let window = [&sortable(start), event.key().unwrap_or_default()].concat();
        let mut counts = context.store("windows").await?;
        let count = counts.get(&window)?.map_or(0, |count| number(&count));
        counts.put(&window, (count + 1).to_be_bytes());
        Ok(())
    }

    async fn watermark(&mut self, watermark: i64, context: &mut Context) -> Result<()> {
        self.open_from = watermark.saturating_sub(self.size - 2);
        let (mut from, to) = (Vec::new(), sortable(self.open_from));
        loop {
            let counts = context.store("windows").await?;
            let closed: Vec<_> = counts
                .range::<&[u8]>(&from[..]..&to[..])
                .take(256)
                .collect::<Result<_>>()?;
            if closed.is_empty() {
                return Ok(());
            }
            for (window, count) in closed {
                let (start, count) = (number(&window) ^ i64::MIN, number(&count));
                let key = String::from_utf8_lossy(&window[8..]);
                let result = format!(
                    r#"{{"key":{},"window_start":{start},"count":{count}}}"#,
                    json!(key)
                );
                context.send(&self.output, Message::new().key(&*key).value(&result));
                context.store("windows").await?.delete(&window);
                // One watermark may close more windows than fit in a transaction.
                if context.should_yield() {
                    return Ok(());
                }
                from = window;
            }
        }
    }
}

/// An event's key and time. One that lacks either is malformed, and moves no watermark.
fn parse(record: Record<'_>, args: &Args) -> Option<(String, i64)> {
    let event: Value = serde_json::from_slice(record.value()?).ok()?;
    let key = match event.get(&args.key_field)? {
        Value::String(key) if key.len() <= args::LONGEST_KEY => key.clone(),
        key @ (Value::Number(_) | Value::Bool(_)) => key.to_string(),
        _ => return None,
    };
    Some((key, event.get(&args.time_field)?.as_i64()?))
}

/// A short session moves a killed copy's work within seconds.
fn quick_takeover(consumer: GroupConsumerBuilder) -> GroupConsumerBuilder {
    consumer
        .session_timeout(Duration::from_secs(6))
        .heartbeat_interval(Duration::from_secs(1))
}

async fn run(args: &Args) -> Result<()> {
    let (app, stop) = (&args.app, tokio::spawn(common::signal()));
    let client = Client::connect(&args.bootstrap).await?;
    client.metadata(&[&args.input]).await?;
    Admin::new(&client)
        .ensure_topic(NewTopic::new(&args.output))
        .await?;
    let shuffle = ShuffleTopic::new(format!("{app}-shuffle"), args.partitions)?;

    let fields = args.clone();
    let event_time = EventTime::extract(move |_, record| Some(parse(record, &fields)?.1))
        .disorder(args.disorder)
        .idle_timeout(args.idle_timeout)
        .max_future(args.max_future);
    let aligner = Aligner::builder(&client, format!("{app}-align"), args.max_drift);
    let aligner = aligner.peer_timeout(Duration::from_secs(5)).build().await?;
    let mut source = ShuffleStage::builder(&client, format!("{app}-source"), shuffle.clone())
        .topics([&args.input])
        .event_time(event_time)
        .aligner(&aligner)
        .bounded(args.bounded)
        .accept_lost_input(args.accept_lost_input)
        .consumer(quick_takeover)
        .build()
        .await?;
    let route = |record: Record<'_>, shuffle: &mut Emitter| {
        if let Some((key, _)) = parse(record, args) {
            shuffle.emit(&key, &[]);
        }
    };

    let (size, output) = (args.window, args.output.clone());
    let windows = move |_task| Windows {
        size,
        output: output.clone(),
        open_from: i64::MIN,
    };
    let mut tasks = Tasks::builder(&client, app, windows)
        .shuffle(shuffle, source.run_number())
        .store("windows", OnDisk::new())
        .state_dir(&args.state_dir)
        .accept_lost_input(args.accept_lost_input)
        .bounded(args.bounded)
        .consumer(quick_takeover)
        .build()
        .await?;

    let progress = report::progress(tasks.monitor());
    let read = async {
        match source.run(route).await {
            // What the job did read is still counted to its end.
            Err(error) if error.kind() == ErrorKind::UnreadInput => Ok(Err(error)),
            other => other.map(|_| Ok(())),
        }
    };
    let ended = tokio::select! {
        done = async { tokio::try_join!(read, tasks.run())?.0 } => done,
        _ = stop => Ok(()),
        () = progress => Ok(()),
    };
    let (stats, closed) = tokio::join!(source.close(CLOSE_TIMEOUT), tasks.close(CLOSE_TIMEOUT));
    ended?;
    report::ending(
        stats,
        TOO_LATE.load(Relaxed),
        [closed, aligner.close(CLOSE_TIMEOUT).await],
    );
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    report::warnings();
    let outcome = match std::env::args_os().len() {
        1 => demo::run().await,
        _ => run(&Args::parse()).await,
    };
    report::exit(outcome)
}
