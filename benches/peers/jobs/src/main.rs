//! Runs the same exactly-once jobs on handover, Flink and Kafka Streams, against one real Kafka.

mod broker;
mod counts;
mod engines;
mod expected;
mod input;
mod measure;
mod nexmark;
mod run;
mod works;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use workload::Result;

use crate::broker::Broker;
use crate::engines::Engine;
use crate::input::Feed;
use crate::measure::measure;
use crate::run::Plan;
use crate::works::{Work, name};

/// Runs each work on each engine, checks every result, and prints a row for each run.
#[derive(Parser)]
#[command(name = "benches/peers/run jobs")]
struct Options {
    /// Separated by commas. [default: all]
    #[arg(long, short, value_delimiter = ',')]
    works: Vec<Work>,
    /// Separated by commas.
    #[arg(long, short, value_delimiter = ',', default_value = "handover")]
    engines: Vec<Engine>,
    /// How many events each work has. [default: 6 million for a window count, 2 million for Nexmark]
    #[arg(long, short = 'n', value_parser = clap::value_parser!(u64).range(10_000..=100_000_000))]
    events: Option<u64>,
    /// How many partitions each input topic has.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(i32).range(1..=64))]
    partitions: i32,
    /// How often each engine runs each work.
    #[arg(long, short, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How many seconds a run may take.
    #[arg(long, default_value_t = 120)]
    limit: u64,
    /// Where profiles go.
    #[arg(long, short, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/results"))]
    out: PathBuf,
    /// Profiles handover's runs with `perf record -g`, into WORK.ENGINE.perf.
    #[arg(long)]
    perf: bool,
}

#[tokio::main]
async fn main() -> Result {
    let mut options = Options::parse();
    if options.works.is_empty() {
        options.works.extend(Work::value_variants());
    }
    std::fs::create_dir_all(&options.out)?;
    let mut programs = Vec::new();
    for engine in &options.engines {
        programs.push(engine.build().await);
    }
    let broker = &Broker::start().await?;
    for &work in &options.works {
        let usual = work.query().map_or(6_000_000, |_| 2_000_000);
        let events = options.events.unwrap_or(usual);
        let backlog = work
            .write(Feed::new(broker, options.partitions)?, events)
            .await?;
        for program in (0..options.rounds).flat_map(|_| &programs) {
            let file = format!("{}.{}.perf", name(work), name(program.engine));
            let plan = Plan {
                broker,
                program,
                work,
                limit: Duration::from_secs(options.limit),
                profile: (options.perf && !program.engine.is_peer())
                    .then(|| options.out.join(file)),
            };
            let cost = measure(&plan, &backlog).await?;
            println!(
                "{}, {}: {:.2} µs of CPU per event, {:.1} s, {:.0} MiB, {:.1} MB to Kafka, {} results",
                work.title(),
                program.engine.title(),
                cost.cpu_seconds * 1e6 / events as f64,
                cost.wall_seconds,
                cost.peak_rss_bytes / f64::from(1 << 20),
                cost.kafka_bytes / 1e6,
                backlog.expected.total,
            );
        }
        broker.delete_topics(&backlog.name).await?;
    }
    Ok(())
}
