//! The memory and threads of many stores that are larger than their budget.

use std::time::{Duration, Instant};

use handover::task::{Context, Input, MemoryBudget, OnDisk, Processor, Tasks};
use handover::{Client, Message, Producer, Result};
use protocol_tests::{Cluster, unique};

use crate::rebalance::{LONG, STORES};

const TASKS: i32 = 20;
const KEYS: u32 = 80_000;

/// A record with a value fills its key in every store, and one without checks it.
struct Filler;

impl Processor for Filler {
    async fn record(&mut self, input: Input<'_>, context: &mut Context) -> Result<()> {
        let key = input.key().expect("a key");
        let value = key.repeat(250);
        for name in STORES {
            let mut store = context.store(name).await?;
            match input.value() {
                Some(_) => store.put(key, &value),
                None => assert_eq!(store.get(key)?.as_ref(), Some(&value)),
            }
        }
        Ok(())
    }
}

fn status(field: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("Linux");
    let rest = status.lines().find_map(|line| line.strip_prefix(field));
    rest.and_then(|rest| rest.split_whitespace().next()?.parse().ok())
        .expect("a number")
}

pub async fn measure(kafka: &Cluster, client: &Client, mebibytes: usize) -> Result<()> {
    let (app, input) = (unique("bench"), kafka.topic(TASKS).await);
    let (budget, producer) = (
        MemoryBudget::new(mebibytes << 20),
        Producer::builder(client).build()?,
    );
    let directories = [(); 2].map(|()| tempfile::tempdir().expect("a temporary directory"));
    println!("| Budget | Work | Time | Peak RSS so far | Most threads |\n|---|---|---|---|---|");
    for (work, directory, value) in [
        ("Write every key", 0, Some(&b""[..])),
        ("Reopen, and read every key", 0, None),
        ("Restore, and read every key", 1, None),
    ] {
        // Keys come in no order, so that the stores must merge.
        for key in (0..KEYS).map(|n| n.wrapping_mul(0x9e37_79b9).to_be_bytes()) {
            let message = Message::new().key(&key).optional_value(value);
            producer.send(&input, message).await?;
        }
        producer.flush().await?;
        let tasks = Tasks::builder(client, &app, |_| Filler).topics([&input]);
        let tasks = (STORES.iter()).fold(tasks, |tasks, store| tasks.store(*store, OnDisk::new()));
        let tasks = tasks.state_dir(directories[directory].path());
        let mut tasks = tasks.memory(budget.clone()).threads(2).build().await?;
        let (monitor, began) = (tasks.monitor(), Instant::now());
        let run = async {
            while monitor.stats().committed_records() < KEYS.into() {
                if let Ok(ended) =
                    tokio::time::timeout(Duration::from_millis(20), tasks.run()).await
                {
                    ended?;
                }
            }
            tasks.close(LONG).await
        };
        let mut threads = 0;
        let count_threads = async {
            loop {
                threads = status("Threads:").max(threads);
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::select! {
            ended = run => ended?,
            () = count_threads => {}
        }
        let (took, rss) = (began.elapsed(), status("VmHWM:") >> 10);
        println!("| {mebibytes} MiB | {work} | {took:.1?} | {rss} MiB | {threads} |");
    }
    Ok(())
}
