//! Runs the same exactly-once window count on handover, Flink and Kafka Streams, against one real Kafka.

mod engines;
mod events;
mod measure;

use clap::{Parser, ValueEnum};
use handover::Client;
use protocol_tests::Cluster;
use workload::Result;

use crate::engines::Engine;
use crate::events::Events;
use crate::measure::{Cost, measure};

/// Counts JSON events in six windows of a minute on each engine, checks every result, and prints a table.
#[derive(Parser)]
#[command(name = "benches/peers/run jobs")]
struct Options {
    /// Separated by commas. [default: all]
    #[arg(long, short, value_delimiter = ',')]
    engines: Vec<Engine>,
    /// How many distinct keys, for each table.
    #[arg(long, short, value_delimiter = ',', default_value = "1000,1000000", value_parser = clap::value_parser!(u32).range(1..))]
    keys: Vec<u32>,
    #[arg(long, default_value_t = 6_000_000, value_parser = clap::value_parser!(u64).range(1..=1_000_000_000))]
    events: u64,
    /// Each figure is the median of so many runs.
    #[arg(long, short, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
}

#[tokio::main]
async fn main() -> Result {
    let mut options = Options::parse();
    if options.engines.is_empty() {
        options.engines.extend(Engine::value_variants());
    }
    let mut programs = Vec::new();
    for engine in &options.engines {
        programs.push(engine.build().await);
    }
    let kafka = Cluster::builder().full_jit().start().await;
    let client = Client::connect(kafka.direct_bootstrap()).await?;
    // What an engine spends on so few events is its start-up.
    let few = Events::write(&kafka, &client, 1000, 100).await?;
    let mut start_ups = Vec::new();
    for program in programs[..1].iter().chain(&programs) {
        start_ups.push(measure(&kafka, &client, program, &few).await?);
    }

    println!(
        "| Keys | Engine | CPU, s per million events | Wall, s | Peak RSS, MiB | Written to Kafka, MB | Start-up: CPU and wall, s |"
    );
    println!("|---|---|---|---|---|---|---|");
    for keys in options.keys {
        let events = Events::write(&kafka, &client, options.events, keys).await?;
        let mut costs = vec![Vec::new(); programs.len()];
        for _ in 0..options.rounds {
            for ((engine, program), costs) in options.engines.iter().zip(&programs).zip(&mut costs)
            {
                let cost = measure(&kafka, &client, program, &events).await;
                costs.push(cost.map_err(|error| format!("{}: {error}", engine.title()))?);
            }
        }
        // The first start-up only warmed the broker.
        for ((engine, costs), start) in options.engines.iter().zip(&costs).zip(&start_ups[1..]) {
            let median = |figure: fn(&Cost) -> f64| {
                let mut figures = Vec::from_iter(costs.iter().map(figure));
                figures.sort_by(f64::total_cmp);
                figures[figures.len() / 2]
            };
            println!(
                "| {keys} | {} | {:.2} | {:.1} | {:.0} | {:.1} | {:.1}, {:.1} |",
                engine.title(),
                (median(|cost| cost.cpu_seconds) - start.cpu_seconds) * 1e6 / events.count as f64,
                median(|cost| cost.wall_seconds) - start.wall_seconds,
                median(|cost| cost.peak_rss_bytes) / f64::from(1 << 20),
                median(|cost| cost.kafka_bytes) / 1e6,
                start.cpu_seconds,
                start.wall_seconds,
            );
        }
    }
    Ok(())
}
