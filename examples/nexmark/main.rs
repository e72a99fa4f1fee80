//! Seven Nexmark queries as typed jobs: windows, sessions, timers, joins and a table.

#[path = "../common/mod.rs"]
mod common;
mod demo;
mod queries;
mod results;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use common::job::JobArgs;
use handover::stream::BadRecords;
use queries::Query;

/// Runs one Nexmark query over JSON topics, exactly once.
///
/// With no arguments it runs every query on generated events on an in-memory cluster, and checks the results.
#[derive(Parser)]
#[command(name = "nexmark")]
struct Args {
    #[arg(long)]
    query: Query,
    /// What the topics PREFIX-person, PREFIX-auction and PREFIX-bid begin with
    #[arg(long, value_name = "PREFIX")]
    input: String,
    #[command(flatten)]
    job: JobArgs,
}

async fn run(args: &Args) -> handover::Result<()> {
    // Events are dense, so a short drift keeps a backfill's state small.
    let job = args
        .job
        .job(BadRecords::Fail)
        .max_drift(Duration::from_secs(60));
    queries::describe(&job, args.query, &args.input, &args.job.output);
    args.job.run(job, |_| Ok(())).await
}

#[tokio::main]
async fn main() -> ExitCode {
    common::job::main("nexmark", demo::run(), run).await
}
