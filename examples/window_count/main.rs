//! Counts JSON events per key in tumbling event-time windows, exactly once.

mod args;
#[path = "../common/mod.rs"]
mod common;
mod demo;

use std::process::ExitCode;

use args::{Args, LONGEST_KEY};
use clap::Parser;
use handover::stream::{BadRecords, Codec, Job, Json, Text, Windows};
use handover::{BoxError, Record};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Serialize, Deserialize)]
struct Count {
    key: String,
    window_start: i64,
    count: u64,
}

fn window_count(args: &Args) -> Job {
    let job = args.job.job(BadRecords::Skip);
    let job = job.max_drift(args.max_drift).max_future(args.max_future);
    let fields = args.clone();
    job.source_with(&args.input, move |record| key_and_time(record, &fields))
        .event_time(|(_, time)| *time, args.disorder)
        .map(|(key, _)| (key, ()))
        .keyed("shuffle")
        .window("windows", Windows::tumbling(args.window))
        .count()
        .map(|window| {
            let (key, window_start, count) = (window.key, window.start, window.value);
            (
                key.clone(),
                Count {
                    key,
                    window_start,
                    count,
                },
            )
        })
        .sink_keyed(&args.job.output, Text, Json::new());
    job
}

fn key_and_time(record: Record<'_>, args: &Args) -> Result<(String, i64), BoxError> {
    let event: Value = Json::new().decode(record.value().ok_or("its value is null")?)?;
    let key = match &event[&args.key_field] {
        Value::String(key) if key.len() <= LONGEST_KEY => key.clone(),
        key @ (Value::Number(_) | Value::Bool(_)) => key.to_string(),
        _ => return Err(format!("`{}` is not a short text or a number", args.key_field).into()),
    };
    let time = event[&args.time_field].as_i64();
    Ok((
        key,
        time.ok_or_else(|| format!("`{}` is not an integer", args.time_field))?,
    ))
}

async fn run(args: &Args) -> handover::Result<()> {
    args.job.run(window_count(args)).await
}

#[tokio::main]
async fn main() -> ExitCode {
    let program = async {
        match std::env::args_os().len() {
            1 => demo::run().await,
            _ => run(&Args::parse()).await,
        }
    };
    common::job::main("window_count", program).await
}
