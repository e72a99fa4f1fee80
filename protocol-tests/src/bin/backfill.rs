//! Measures an aligned backfill against an unaligned one, in one process and across three.

use std::hint::black_box;
use std::process::Command;
use std::time::{Duration, SystemTime};

use clap::{Args, Parser, Subcommand};
use handover::align::Aligner;
use handover::source::{Offsets, Source, Subscription};
use handover::time::EventTime;
use handover::{Client, Event, Message, Producer, Result};
use protocol_tests::{Cluster, PATIENCE, Process, unique};

/// The backlog covers one day of event time.
const SPAN_MS: i64 = 86_400_000;
const PARTITIONS: i32 = 4;

/// Starts a broker, writes three topics whose rates are as 100 : 10 : 1, and times reading them.
#[derive(Parser)]
struct Cli {
    /// Records of 100 bytes in the busiest topic
    #[arg(long, default_value_t = 6_000_000)]
    records: i64,
    /// The drifts to try, in seconds
    #[arg(long, value_delimiter = ',', default_value = "60,600,3600")]
    drifts: Vec<u64>,
    /// Interleaved rounds, of which the median counts
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Subcommand)]
enum Role {
    /// One reading process. It prints `ready`, waits for a line of input, and prints `done COUNT WALL_NANOS`.
    Worker(Worker),
}

#[derive(Args)]
struct Worker {
    bootstrap: String,
    topics: Vec<String>,
    /// Aligns, with this drift in seconds
    #[arg(long)]
    drift: Option<u64>,
    /// Aligns across three processes through this topic
    #[arg(long)]
    board: Option<String>,
    #[arg(long, default_value_t = 10)]
    peer_timeout: u64,
    /// Prints `at WALL_NANOS EVENT_TIME` for each batch
    #[arg(long)]
    trace: bool,
    /// Stops polling, and stays alive, after a record at or past this time
    #[arg(long)]
    stall_at: Option<i64>,
}

impl Worker {
    async fn run(self) -> Result<()> {
        let client = Client::connect(self.bootstrap).await?;
        let mut builder = Source::builder(&client, Subscription::topics(&self.topics))
            .stop(Offsets::Latest)
            .event_time(EventTime::kafka_timestamp());
        let aligner = match (self.drift.map(Duration::from_secs), self.board) {
            (Some(drift), Some(board)) => {
                let builder = Aligner::builder(&client, board, drift).expected_members(3);
                Some(
                    builder
                        .peer_timeout(Duration::from_secs(self.peer_timeout))
                        .build()
                        .await?,
                )
            }
            (drift, _) => drift.map(Aligner::new),
        };
        if let Some(aligner) = &aligner {
            builder = builder.aligner(aligner);
        }
        let (_, mut readers) = builder.build().await?;
        println!("ready");
        std::io::stdin()
            .read_line(&mut String::new())
            .expect("standard input");
        let mut count = 0;
        loop {
            let batch = match readers[0].poll().await? {
                Event::Records(batch) => batch,
                Event::Finished => break,
                _ => continue,
            };
            count += batch
                .iter()
                .map(|record| black_box(record.value()))
                .filter(Option::is_some)
                .count();
            if self.trace {
                let now = SystemTime::UNIX_EPOCH
                    .elapsed()
                    .expect("a clock after 1970");
                println!("at {} {}", now.as_nanos(), batch.max_timestamp());
            }
            if self
                .stall_at
                .is_some_and(|time| batch.max_timestamp() >= time)
            {
                println!("stalled");
                std::future::pending::<()>().await;
            }
        }
        let now = SystemTime::UNIX_EPOCH
            .elapsed()
            .expect("a clock after 1970");
        println!("done {count} {}", now.as_nanos());
        match aligner {
            Some(aligner) => aligner.close(PATIENCE).await,
            None => Ok(()),
        }
    }
}

async fn fill(kafka: &Cluster, records: i64) -> Result<String> {
    let name = kafka.topic(PARTITIONS).await;
    let client = Client::connect(kafka.direct_bootstrap()).await?;
    let producer = Producer::builder(&client).batch_bytes(16 << 10).build()?;
    let topic = producer.topic(&name).await?;
    for n in 0..records {
        let message = Message::new()
            .partition(n as i32 % PARTITIONS)
            .timestamp(n * SPAN_MS / records);
        topic.send(message.value(&[b'x'; 100])).await?;
    }
    producer.close(PATIENCE).await?;
    Ok(name)
}

/// Records per second with one process for each of `shares`, from a common start to the last one's end.
async fn rate(kafka: &Cluster, shares: &[&[String]], drift: Option<u64>, expected: i64) -> f64 {
    let board = unique("board");
    let spawn = |topics: &&[String]| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args(["worker", &kafka.direct_bootstrap()])
            .args(*topics);
        command.args(drift.map(|drift| format!("--drift={drift}")));
        command.args((shares.len() > 1).then(|| format!("--board={board}")));
        Process::spawn(&command)
    };
    let workers: Vec<_> = shares.iter().map(spawn).collect();
    for worker in &workers {
        worker.line_with("ready").await;
    }
    let began = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos();
    workers.iter().for_each(|worker| worker.write("go\n"));
    let (mut count, mut ended) = (0, began);
    for worker in &workers {
        let output = worker.wait(10 * PATIENCE).await.success();
        let last: Vec<_> = output.lines().last().unwrap().split(' ').collect();
        count += last[1].parse::<i64>().unwrap();
        ended = ended.max(last[2].parse().unwrap());
    }
    assert_eq!(count, expected);
    count as f64 * 1e9 / (ended - began) as f64
}

async fn measure(cli: Cli) -> Result<()> {
    let kafka = Cluster::builder().full_jit().start().await;
    let sizes = [1, 10, 100].map(|fraction| cli.records / fraction);
    let mut topics = Vec::new();
    for records in sizes {
        topics.push(fill(&kafka, records).await?);
    }
    let total = sizes.iter().sum();
    let drifts: Vec<_> = [None]
        .into_iter()
        .chain(cli.drifts.iter().copied().map(Some))
        .collect();
    println!(
        "{total} records over 24 h; median (range) of {} rounds",
        cli.rounds
    );
    println!("| Processes | Drift | M records/s | Of unaligned |\n|---|---|---|---|");
    for shares in [vec![&topics[..]], topics.chunks(1).collect()] {
        let mut rates = vec![Vec::new(); drifts.len()];
        // The first round only warms the broker up.
        for round in 0..=cli.rounds {
            for (drift, rates) in drifts.iter().zip(&mut rates) {
                let rate = rate(&kafka, &shares, *drift, total).await;
                rates.extend((round > 0).then_some(rate / 1e6));
            }
        }
        rates
            .iter_mut()
            .for_each(|rates| rates.sort_by(f64::total_cmp));
        let median = |rates: &[f64]| rates[rates.len() / 2];
        for (drift, own) in drifts.iter().zip(&rates) {
            println!(
                "| {} | {} | {:.2} ({:.2}-{:.2}) | {:.0}% |",
                shares.len(),
                drift.map_or("unaligned".into(), |drift| format!("{drift} s")),
                median(own),
                own[0],
                own[own.len() - 1],
                100.0 * median(own) / median(&rates[0]),
            );
        }
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut cli = Cli::parse();
    match cli.role.take() {
        Some(Role::Worker(worker)) => worker.run().await,
        None => measure(cli).await,
    }
}
