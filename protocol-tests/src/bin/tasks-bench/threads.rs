//! How a job's speed grows with its threads, where the broker has little to do.

use std::hint::black_box;
use std::time::{Duration, Instant};

use handover::stream::{Binary, Job};
use handover::{Client, Message, Producer, Result};
use protocol_tests::{Cluster, PATIENCE, unique};

const RECORDS: u64 = 200_000;
const ROUNDS: usize = 5;

/// Some tens of microseconds of arithmetic.
fn work(number: u64) -> u64 {
    let mut rng = fastrand::Rng::with_seed(number);
    (0..15_000).fold(number, |number, _| black_box(number ^ rng.u64(..)))
}

pub async fn measure(kafka: &Cluster, client: &Client) -> Result<()> {
    let (input, producer) = (kafka.topic(1).await, Producer::builder(client).build()?);
    for number in 0..RECORDS {
        let value = number.to_be_bytes();
        producer.send(&input, Message::new().value(&value)).await?;
    }
    producer.close(PATIENCE).await?;
    // Until the broker has compiled its hot code, that takes much of the second core.
    for _ in 0..ROUNDS {
        run(client, &input, true, 2).await?;
    }
    println!("| The work is | One thread | Two | Ratio |\n|---|---|---|---|");
    for (place, is_before) in [("Before the shuffle", true), ("After it", false)] {
        let mut times = [Vec::new(), Vec::new()];
        for round in 0..2 * ROUNDS {
            times[round % 2].push(run(client, &input, is_before, 1 + round % 2).await?);
        }
        let [one, two] = times.map(|mut times| *times.select_nth_unstable(ROUNDS / 2).1);
        let ratio = one.div_duration_f64(two);
        println!("| {place} | {one:.2?} | {two:.2?} | {ratio:.2} |");
    }
    Ok(())
}

/// From the first commit of input to the last of output.
async fn run(client: &Client, input: &str, is_before: bool, threads: usize) -> Result<Duration> {
    let name = unique("bench");
    let job = Job::new(&name).threads(threads);
    let step = |is_here: bool| move |number| if is_here { work(number) } else { number };
    job.source(input, Binary::<u64>::new())
        .map(step(is_before))
        .key_by("keys", |number| *number)
        .values()
        .map(step(!is_before))
        .sink(&format!("{name}-results"), Binary::new());
    let mut job = job.start(client).await?;
    let (monitor, mut began) = (job.monitor(), None);
    while monitor.stats().written() < RECORDS {
        if let Ok(ended) = tokio::time::timeout(Duration::from_millis(10), job.run()).await {
            ended?;
        }
        began = began.or((monitor.stats().read() > 0).then(Instant::now));
    }
    let took = began.map_or(Duration::ZERO, |began| began.elapsed());
    job.close(PATIENCE).await.map(|_| took)
}
