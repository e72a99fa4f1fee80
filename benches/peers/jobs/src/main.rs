//! Runs the same exactly-once jobs on handover, Flink and Kafka Streams, against one real Kafka.

mod backlog;
mod broker;
mod counts;
mod engines;
mod expected;
mod figures;
mod input;
mod latency;
mod nexmark;
mod report;
mod run;
mod works;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use protocol_tests::KafkaVersion;
use workload::Result;

use crate::backlog::Backlog;
use crate::broker::Broker;
use crate::engines::{Engine, Program, Settings};
use crate::figures::{Figures, Row, Table};
use crate::latency::Load;
use crate::run::Plan;
use crate::works::{Work, name};

/// Runs each work on each engine, checks every result, and writes tables and a chart.
#[derive(Parser)]
#[command(name = "benches/peers/run jobs")]
struct Options {
    /// Separated by commas. [default: all]
    #[arg(long, short, value_delimiter = ',')]
    works: Vec<Work>,
    /// Separated by commas. [default: all]
    #[arg(long, short, value_delimiter = ',')]
    engines: Vec<Engine>,
    /// How many events each backlog has. [default: 6 million for a window count, 2 million for Nexmark]
    #[arg(long, short = 'n', value_parser = clap::value_parser!(u64).range(10_000..=100_000_000))]
    events: Option<u64>,
    #[command(flatten)]
    load: Load,
    #[command(flatten)]
    settings: Settings,
    /// Each figure is the median of so many runs.
    #[arg(long, short, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How many seconds a run may take.
    #[arg(long, default_value_t = 90, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    limit: u64,
    /// Where jobs.md and jobs.svg go. [default: benches/peers/target/results]
    #[arg(long, short, hide_default_value = true, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/results"))]
    out: PathBuf,
    /// Profiles handover's runs with `perf record -g`, into WORK.ENGINE.perf beside the results.
    #[arg(long)]
    perf: bool,
}

struct Bench {
    options: Options,
    programs: Vec<Program>,
    broker: Broker,
    began: Instant,
}

#[tokio::main]
async fn main() -> ExitCode {
    let outcome = async { Bench::prepare(Options::parse()).await?.run().await };
    let outcome = outcome
        .await
        .inspect_err(|error| eprintln!("error: {error}"));
    ExitCode::from(u8::from(outcome.is_err()))
}

fn chosen_or_all<T: ValueEnum>(chosen: &[T]) -> &[T] {
    match chosen {
        [] => T::value_variants(),
        _ => chosen,
    }
}

impl Bench {
    async fn prepare(options: Options) -> Result<Self> {
        std::fs::create_dir_all(&options.out)
            .map_err(|error| format!("cannot create {}: {error}", options.out.display()))?;
        let mut programs = Vec::new();
        for engine in chosen_or_all(&options.engines) {
            programs.push(engine.build().await?);
        }
        Ok(Self {
            options,
            programs,
            broker: Broker::start().await?,
            began: Instant::now(),
        })
    }

    async fn run(&self) -> Result {
        let Options {
            out,
            rounds,
            settings,
            ..
        } = &self.options;
        let conditions = format!(
            "The engines share {} cores with Kafka {}. Rounds: {rounds}. Input partitions: {}. Flink's parallelism: {}. Kafka Streams' threads: {}.",
            std::thread::available_parallelism()?,
            KafkaVersion::from_env(),
            settings.partitions,
            settings.flink_parallelism,
            settings.streams_threads,
        );
        self.warm_up().await?;
        let (mut tables, mut markdown) = (Vec::new(), String::new());
        for &work in chosen_or_all(&self.options.works) {
            tables.push(self.table(work).await?);
            markdown = report::write(out, &conditions, &tables)?;
        }
        print!("{markdown}");
        self.tell(&format!("wrote jobs.md and jobs.svg in {}", out.display()));
        let rows = tables.iter().flat_map(|table| &table.rows);
        match rows.filter(|row| row.rounds.is_err()).count() {
            0 => Ok(()),
            failed => Err(format!("{failed} of the rows failed or ran out of time").into()),
        }
    }

    /// The first job on a broker waits for it to load classes and create its own topics.
    async fn warm_up(&self) -> Result {
        let (work, partitions) = (Work::CountThousand, self.options.settings.partitions);
        let backlog = Backlog::write(&self.broker, work, 0, partitions).await?;
        // An engine that fails here says so in its own rows.
        backlog
            .start_up(&self.plan(work, &self.programs[0]))
            .await
            .ok();
        backlog.delete(&self.broker).await
    }

    async fn table(&self, work: Work) -> Result<Table> {
        let Options {
            load,
            events,
            settings,
            ..
        } = self.options;
        if work.is_live() {
            let rows = self.rows(work, async |plan| load.measure(plan).await).await;
            let input = load.describe();
            return Ok(Table { work, input, rows });
        }
        let events = events.unwrap_or(work.usual_events());
        let backlog = Backlog::write(&self.broker, work, events, settings.partitions).await?;
        let rows = self
            .rows(work, async |plan| backlog.measure(plan).await)
            .await;
        let input = backlog.describe();
        backlog.delete(&self.broker).await?;
        Ok(Table { work, input, rows })
    }

    /// The rounds are interleaved, so that a noisy spell does not fall on one engine.
    async fn rows(
        &self,
        work: Work,
        measure: impl AsyncFn(&Plan<'_>) -> Result<Figures>,
    ) -> Vec<Row> {
        let mut rows = Vec::from_iter(self.programs.iter().map(|program| Row {
            engine: program.engine,
            rounds: Ok(Vec::new()),
        }));
        for _ in 0..self.options.rounds {
            for (program, row) in self.programs.iter().zip(&mut rows) {
                let Ok(rounds) = &mut row.rounds else {
                    continue;
                };
                let outcome = measure(&self.plan(work, program)).await;
                let text = outcome
                    .as_ref()
                    .map_or_else(ToString::to_string, report::line);
                self.tell(&format!("{} on {}: {text}", name(work), name(row.engine)));
                match outcome {
                    Ok(figures) => rounds.push(figures),
                    Err(error) => row.rounds = Err(error),
                }
            }
        }
        rows
    }

    fn plan<'a>(&'a self, work: Work, program: &'a Program) -> Plan<'a> {
        let Options { out, perf, .. } = &self.options;
        let file = format!("{}.{}.perf", name(work), name(program.engine));
        Plan {
            broker: &self.broker,
            program,
            work,
            settings: self.options.settings,
            limit: Duration::from_secs(self.options.limit),
            profile: (*perf && !program.engine.is_peer()).then(|| out.join(file)),
        }
    }

    fn tell(&self, news: &str) {
        eprintln!("[{:>4} s] {news}", self.began.elapsed().as_secs());
    }
}
