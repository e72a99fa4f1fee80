//! Counts JSON events per key in tumbling event-time windows, exactly once.

mod args;
#[path = "../common/mod.rs"]
mod common;
mod demo;
mod event;

use std::process::ExitCode;

use args::Args;
use event::key_and_time;
use handover::stream::{BadRecords, Job, Json, Text, Windows};
use serde::{Deserialize, Serialize};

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
    job.source_with(&args.input, move |record| {
        key_and_time(record.value(), &fields)
    })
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

async fn run(args: &Args) -> handover::Result<()> {
    args.job.run(window_count(args)).await
}

#[tokio::main]
async fn main() -> ExitCode {
    common::job::main("window_count", demo::run(), run).await
}
