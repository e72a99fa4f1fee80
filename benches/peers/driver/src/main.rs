//! Runs handover and its peers, each as a process of its own, against one real Kafka.

mod chart;
mod contender;
mod corpus;
mod kafka;
mod report;
mod scenario;
mod trial;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use workload::Result;

use crate::contender::{Client, Programs};
use crate::kafka::Kafka;
use crate::scenario::Scenario;
use crate::trial::Trial;

/// Builds and runs handover and its peers against real Kafka, and writes a table and a chart.
#[derive(Parser)]
#[command(
    name = "benches/peers/run",
    after_help = "`benches/peers/run check` runs rustfmt and clippy instead."
)]
struct Options {
    /// Scenario names, separated by commas. A trailing `*` matches a prefix. [default: all]
    #[arg(long, short, value_delimiter = ',')]
    scenarios: Vec<String>,
    /// Clients, separated by commas. [default: all but `released`]
    #[arg(long, short, value_delimiter = ',')]
    clients: Vec<Client>,
    /// How often each client runs each scenario.
    #[arg(long, short, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Multiplies record counts and durations, by 0.001 to 20.
    #[arg(long, default_value_t = 1.0, value_parser = parse_scale)]
    scale: f64,
    /// Where results.md and results.svg go. [default: results in the target directory]
    #[arg(long, short)]
    out: Option<PathBuf>,
    /// Profiles handover's measured work with `perf record`, into SCENARIO.perf beside the results.
    #[arg(long)]
    perf: bool,
    /// Lists the scenarios and exits.
    #[arg(long)]
    list: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    match run(Options::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(mut options: Options) -> Result {
    let scenarios = scenario::select(&options.scenarios, options.scale)?;
    if options.list {
        scenarios
            .iter()
            .for_each(|Scenario { name, title, .. }| println!("{name:<22} {title}"));
        return Ok(());
    }
    let mut clients = Client::ALL.to_vec();
    clients.retain(|client| match options.clients.is_empty() {
        true => *client != Client::Released,
        false => options.clients.contains(client),
    });
    clients.retain(|client| scenarios.iter().any(|scenario| scenario.is_run_by(*client)));
    let programs = Programs::build(&clients).await?;
    let out = options
        .out
        .take()
        .unwrap_or_else(|| programs.target_dir.join("results"));
    std::fs::create_dir_all(&out)
        .map_err(|error| format!("cannot create {}: {error}", out.display()))?;

    let began = Instant::now();
    let mut running: Option<Kafka> = None;
    let mut results = Vec::new();
    for scenario in &scenarios {
        let kafka = match running.take().filter(|kafka| kafka.suits(scenario.route)) {
            Some(kafka) => kafka,
            None => {
                let kafka = Kafka::start(scenario.route).await?;
                trial::warm_up(&kafka, &programs, options.scale).await?;
                kafka
            }
        };
        eprintln!("[{:>4} s] {}", began.elapsed().as_secs(), scenario.name);
        let profile = options
            .perf
            .then(|| out.join(format!("{}.perf", scenario.name)));
        let trial = Trial::prepare(&kafka, &programs, scenario).await?;
        results.push((
            scenario,
            trial
                .run(&clients, options.rounds, profile.as_deref())
                .await,
        ));
        std::fs::write(
            out.join("results.md"),
            report::markdown(&results, options.rounds, options.scale)?,
        )?;
        std::fs::write(out.join("results.svg"), chart::svg(&results)?)?;
        running = Some(kafka);
    }
    print!(
        "{}",
        report::markdown(&results, options.rounds, options.scale)?
    );
    eprintln!(
        "[{:>4} s] wrote results.md and results.svg in {}",
        began.elapsed().as_secs(),
        out.display()
    );
    match results
        .iter()
        .flat_map(|(_, rows)| rows)
        .filter(|row| row.failure.is_some())
        .count()
    {
        0 => Ok(()),
        failed => Err(format!("{failed} of the rows failed").into()),
    }
}

fn parse_scale(text: &str) -> std::result::Result<f64, String> {
    let scale = text
        .parse()
        .ok()
        .filter(|scale| (0.001..=20.0).contains(scale));
    scale.ok_or_else(|| "give a number from 0.001 to 20".into())
}
