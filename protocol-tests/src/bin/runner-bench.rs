//! How near concurrent handlers come to their ideal rate, from one partition.
//!
//! `cargo run --release -p protocol-tests --bin runner-bench`

use std::convert::Infallible;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use clap::Parser;
use handover::{Client, Message, Order, Producer, Result, Runner, Stop};
use parking_lot::Mutex;
use protocol_tests::{Cluster, PATIENCE, unique};

const WORK: Duration = Duration::from_millis(10);

#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 256)]
    handlers: usize,
    #[arg(long, default_value_t = 200_000)]
    records: usize,
    /// Each record gets one of these at random.
    #[arg(long, default_value_t = 10_000)]
    keys: u32,
    #[arg(long, default_value_t = 3)]
    rounds: usize,
}

/// Records per second, from the first call to the end of the last, and how long a call took on average.
async fn measure(runner: Runner, records: usize) -> Result<(f64, Duration)> {
    let (began, totals) = (
        &OnceLock::new(),
        &Mutex::new((0, Duration::ZERO, Duration::ZERO)),
    );
    let run = runner.run(|_| async {
        let (first, start) = (began.get_or_init(Instant::now), Instant::now());
        // tokio's timer rounds up to the next millisecond, so this is 10 ms on average, as is printed.
        tokio::time::sleep(WORK - Duration::from_millis(1)).await;
        let mut totals = totals.lock();
        *totals = (totals.0 + 1, totals.1 + start.elapsed(), first.elapsed());
        Ok::<_, Infallible>(())
    });
    run.await?;
    let (calls, busy, span) = *totals.lock();
    assert_eq!(calls, records);
    Ok((records as f64 / span.as_secs_f64(), busy / records as u32))
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let kafka = Cluster::builder().full_jit().start().await;
    let (input, client) = (
        kafka.topic(1).await,
        Client::connect(kafka.direct_bootstrap()).await?,
    );
    let producer = Producer::builder(&client).build()?;
    let (topic, mut rng) = (producer.topic(&input).await?, fastrand::Rng::with_seed(1));
    for _ in 0..args.records {
        let key = rng.u32(..args.keys).to_be_bytes();
        topic
            .send(Message::new().key(&key).value(&[7; 100]))
            .await?;
    }
    producer.close(PATIENCE).await?;

    println!("| Order | Records/s | A call took | Of the ideal rate |\n|---|---|---|---|");
    for order in [Order::Key, Order::Unordered] {
        let mut rounds = Vec::new();
        for _ in 0..args.rounds {
            let runner = Runner::builder(&client, unique("bench")).topics([&input]);
            let runner = runner.consumer(|consumer| consumer.stop(Stop::Latest));
            let runner = runner.concurrency(args.handlers).order(order).build()?;
            rounds.push(measure(runner, args.records).await?);
        }
        rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (rate, took) = rounds[rounds.len() / 2];
        // A call that the timer cut short must not flatter the result.
        let ideal = args.handlers as f64 / took.min(WORK).as_secs_f64();
        println!(
            "| {order:?} | {rate:.0} | {took:.2?} | {:.1}% |",
            100.0 * rate / ideal
        );
    }
    Ok(())
}
