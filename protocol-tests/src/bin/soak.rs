//! Runs every kind of client for a long time, and checks that memory, threads and files stay flat.

use std::alloc::System;
use std::convert::Infallible;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use clap::Parser;
use handover::stream::{Job, MemoryBudget, Text, Windows};
use handover::{
    Client, GroupConsumer, GroupProtocol, Message, Producer, Result, Runner, ShareConsumer,
    ShareEvent,
};
use protocol_tests::{Cluster, Process};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tokio::time::{sleep, timeout};

/// Resident memory also holds what the allocator keeps for later, which can hide a small leak or look like one.
#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const TOPIC: &str = "events";
/// A member of each kind is replaced this often, and its client with it.
const TURN: Duration = Duration::from_secs(15);
const CLOSE: Duration = Duration::from_secs(30);
const PERIODS: u32 = 6;
const SAMPLE: Duration = Duration::from_secs(2);

/// Watches a process with a producer, members of all kinds of group and a typed job, and restarts
/// its broker in each sixth of the time.
#[derive(Parser)]
struct Options {
    /// How long to run.
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(6..=10_000))]
    minutes: u64,
    /// How many arenas glibc may use in the watched process, or 0 for its default. Each keeps its own
    /// peak resident, so with several, resident memory creeps up as threads come and go.
    #[arg(long, default_value_t = 1)]
    arenas: u16,
    /// Be the watched process, on these brokers.
    #[arg(long, hide = true)]
    work: Option<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse();
    let Some(bootstrap) = options.work else {
        return watch(Duration::from_secs(options.minutes * 60), options.arenas).await;
    };
    let Err(error) = work(&bootstrap).await;
    eprintln!("{error}");
    ExitCode::FAILURE
}

async fn watch(duration: Duration, arenas: u16) -> ExitCode {
    let kafka = Cluster::builder().start().await;
    kafka.create_topic(TOPIC, 4, &[]).await;
    let mut command = Command::new(std::env::current_exe().expect("this program"));
    command.env("MALLOC_ARENA_MAX", arenas.to_string());
    let worker = Process::spawn(command.args(["--work", &kafka.direct_bootstrap()]));
    println!(
        "| Minutes | Resident, KiB | Allocated, KiB | Threads | Open files | Records read |\n|---|---|---|---|---|---|"
    );
    let (began, mut medians) = (Instant::now(), Vec::new());
    for period in 1..=PERIODS {
        let (mut samples, mut read) = (Vec::new(), 0);
        while began.elapsed() < duration * period / PERIODS {
            sleep(SAMPLE).await;
            let Some([resident, threads, files]) =
                sample(worker.id()).filter(|_| worker.status().is_none())
            else {
                eprintln!("the watched process ended: {}", worker.stderr());
                return ExitCode::FAILURE;
            };
            let report = worker.lines().pop().unwrap_or_default();
            let mut figures = report.split(' ').map(|it| it.parse().unwrap_or(0_u64));
            read = figures.next().unwrap_or(0);
            samples.push([resident, figures.next().unwrap_or(0), threads, files]);
        }
        let median = [0, 1, 2, 3].map(|figure| {
            samples.sort_by_key(|sample: &[u64; 4]| sample[figure]);
            samples[samples.len() / 2][figure]
        });
        let [resident, allocated, threads, files] = median;
        let minutes = began.elapsed().as_secs() / 60;
        println!("| {minutes} | {resident} | {allocated} | {threads} | {files} | {read} |");
        medians.push((median, read));
        if period < PERIODS {
            kafka.kill(1);
            kafka.restart(1).await;
        }
    }
    // The first period fills pools and caches.
    let (early, late) = (medians[1].0, medians[medians.len() - 1].0);
    let room = [early[0] / 10, early[1] / 20, 1, 4];
    let is_flat = (0..4).all(|figure| late[figure] <= early[figure] + room[figure]);
    match is_flat && medians.is_sorted_by(|a, b| a.1 < b.1) {
        true => ExitCode::SUCCESS,
        false => {
            eprintln!("something grew, or reading stopped");
            ExitCode::FAILURE
        }
    }
}

/// Anonymous memory, threads and open files.
fn sample(pid: u32) -> Option<[u64; 3]> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let figure = |name| {
        status
            .split_once(name)?
            .1
            .split_whitespace()
            .next()?
            .parse::<u64>()
            .ok()
    };
    let files = std::fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count() as u64;
    Some([
        figure("RssAnon:")? + figure("VmSwap:")?,
        figure("Threads:")?,
        files,
    ])
}

async fn work(bootstrap: &str) -> Result<Infallible> {
    let (client, state) = (
        Client::connect(bootstrap).await?,
        tempfile::tempdir().expect("a folder"),
    );
    let job = Job::new("soak")
        .state_dir(state.path())
        .partitions(2)
        .memory(MemoryBudget::new(8 << 20));
    job.source(TOPIC, Text)
        .kafka_time(Duration::from_secs(1))
        .key_by("by-key", |key| key.clone())
        .window("counts", Windows::tumbling(Duration::from_secs(10)))
        .count()
        .map(|window| format!("{} {}", window.key, window.value))
        .sink("counts", Text);
    let mut job = job.start(&client).await?;
    let runner = |group| Runner::builder(&client, group).topics([TOPIC]);
    let handler = async |_| Ok::<_, Infallible>(());
    tokio::select! {
        ended = write(&client) => return ended,
        ended = come_and_go(bootstrap, &client) => return ended,
        ended = job.run() => ended?,
        ended = runner("classic").build()?.run(handler) => ended?,
        ended = runner("queue").share_group().build()?.run(handler) => ended?,
    }
    Err(handover::Error::application("a reader ended by itself"))
}

/// 200 records a second, with keys that never come back.
async fn write(client: &Client) -> Result<Infallible> {
    let producer = Producer::builder(client).build()?;
    let (topic, mut count) = (producer.topic(TOPIC).await?, 0_u64);
    loop {
        for _ in 0..100 {
            let key = (count / 4).to_string();
            drop(topic.send(Message::new().key(&key).value(&key)).await?);
            count += 1;
        }
        sleep(Duration::from_millis(500)).await;
    }
}

async fn come_and_go(bootstrap: &str, lasting: &Client) -> Result<Infallible> {
    loop {
        let client = Client::builder(bootstrap).connect_in_background().await?;
        let member = |group| GroupConsumer::builder(&client, group).topics([TOPIC]);
        let mut classic = member("classic").build()?;
        let mut newer = member("newer").protocol(GroupProtocol::Consumer).build()?;
        let mut queue = ShareConsumer::builder(&client, "queue")
            .topics([TOPIC])
            .build()?;
        let read = async {
            loop {
                tokio::select! {
                    event = classic.poll() => drop(event?),
                    event = newer.poll() => drop(event?),
                    event = queue.poll() => if let ShareEvent::Records(records) = event? {
                        records.accept();
                    },
                }
            }
        };
        timeout(TURN, read).await.unwrap_or(Result::<()>::Ok(()))?;
        // These fail when the broker is down, which loses nothing.
        let _ = tokio::join!(classic.close(CLOSE), newer.close(CLOSE), queue.close(CLOSE));
        let heap = HEAP.stats();
        let allocated = heap.bytes_allocated.saturating_sub(heap.bytes_deallocated) >> 10;
        println!("{} {allocated}", lasting.stats().records_consumed());
    }
}
