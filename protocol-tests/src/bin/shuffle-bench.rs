//! What the shuffle costs over plain produce and consume, on a real broker with 16 lanes and partitions.
//!
//! `cargo run --release -p protocol-tests --bin shuffle-bench`

use std::hint::black_box;
use std::time::{Duration, Instant};

use clap::Parser;
use handover::shuffle::{ShuffleEvent, ShuffleReader, ShuffleTopic, ShuffleWriter};
use handover::{Admin, Client, Consumer, Event, Message, Producer, Record, Result, Start, Stop};
use protocol_tests::{Cluster, PATIENCE, unique};

const WIDTH: u32 = 16;
const PAYLOAD: [u8; 100] = [7; 100];
/// How many records a lane sends in its turn, as if they were one fetched batch.
const TURN: usize = 1000;
/// A stage's default.
const MARKER_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Parser)]
struct Args {
    /// Records in each round, in thousands.
    #[arg(long, default_value_t = 3000, value_parser = clap::value_parser!(u32).range(1..))]
    thousands: u32,
    /// Rounds of plain and shuffled runs in turn. The medians are reported.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    let kafka = Cluster::builder().full_jit().start().await;
    let client = Client::connect(kafka.bootstrap()).await?;
    let keys = Vec::from_iter((0..TURN).map(|n| format!("user-{n:05}")));
    let turns = args.thousands as usize;

    let mut figures: [Vec<f64>; 5] = Default::default();
    for _ in 0..args.rounds {
        let [plain, shuffled] = [(); 2].map(|()| ShuffleTopic::new(unique("bench"), WIDTH));
        let (plain, shuffled) = (plain?, shuffled?);
        plain.ensure(&client).await?;
        shuffled.ensure(&client).await?;
        let touch = |record: Record<'_>| {
            black_box((record.key(), record.timestamp(), record.value()));
        };
        let round = [
            cpu_seconds(produce(&client, plain.name(), &keys, turns)).await?,
            cpu_seconds(write(&client, &shuffled, &keys, turns)).await?,
            cpu_seconds(consume(&client, plain.name(), touch)).await?,
            cpu_seconds(read(&client, &shuffled, turns * TURN)).await?,
            marker_share(&client, shuffled.name()).await?,
        ];
        figures
            .iter_mut()
            .zip(round)
            .for_each(|(all, one)| all.push(one));
        for topic in [plain, shuffled] {
            Admin::new(&client).delete_topic(topic.name()).await?;
        }
    }

    let [produce, write, consume, read, markers] = figures.map(|mut all| {
        all.sort_by(f64::total_cmp);
        all[all.len() / 2]
    });
    let millions = (turns * TURN) as f64 / 1e6;
    println!("million records per CPU-second: plain, shuffle, ratio");
    for (side, plain, shuffle) in [
        ("write", produce, write),
        ("read", consume, read),
        ("both", produce + consume, write + read),
    ] {
        println!(
            "{side:5} {:6.2} {:6.2} {:4.0}%",
            millions / plain,
            millions / shuffle,
            100.0 * plain / shuffle
        );
    }
    println!("markers: {:.2}% of bytes", 100.0 * markers);
    Ok(())
}

/// The CPU time of this process's threads, none of which ends meanwhile.
async fn cpu_seconds(work: impl Future<Output = Result<()>>) -> Result<f64> {
    let nanos = || -> u64 {
        let threads = std::fs::read_dir("/proc/self/task").expect("this benchmark needs Linux");
        let stats = threads.filter_map(|thread| {
            std::fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()
        });
        stats
            .filter_map(|stat| stat.split(' ').next()?.parse::<u64>().ok())
            .sum()
    };
    let before = nanos();
    work.await?;
    Ok(nanos().saturating_sub(before) as f64 / 1e9)
}

async fn produce(client: &Client, topic: &str, keys: &[String], turns: usize) -> Result<()> {
    let producer = Producer::builder(client).build()?;
    let topic = producer.topic(topic).await?;
    for _ in 0..turns {
        for key in keys {
            topic.send(Message::new().key(key).value(&PAYLOAD)).await?;
        }
    }
    producer.close(PATIENCE).await
}

async fn write(client: &Client, topic: &ShuffleTopic, keys: &[String], turns: usize) -> Result<()> {
    let writer = ShuffleWriter::builder(client, topic.clone(), WIDTH)
        .build()
        .await?;
    let mut lanes = Vec::new();
    for index in 0..WIDTH {
        lanes.push(writer.lane(index, None).await?);
    }
    let mut marked = Instant::now();
    for (time, turn) in (0..).zip(0..turns) {
        let lane = &mut lanes[turn % WIDTH as usize];
        for key in keys {
            lane.send(key, time, &PAYLOAD).await?;
        }
        if marked.elapsed() >= MARKER_INTERVAL {
            marked = Instant::now();
            for lane in &mut lanes {
                lane.advance(time).await?;
            }
        }
    }
    for lane in &mut lanes {
        lane.finish().await?;
    }
    writer.producer().clone().close(PATIENCE).await
}

async fn consume(client: &Client, topic: &str, mut each: impl FnMut(Record<'_>)) -> Result<()> {
    let mut consumer = Consumer::builder(client).build()?;
    consumer
        .assign_topic(topic, Start::Earliest, Stop::Latest)
        .await?;
    loop {
        match consumer.poll().await? {
            Event::Records(batch) => batch.iter().for_each(&mut each),
            Event::Finished => return Ok(()),
            _ => {}
        }
    }
}

async fn read(client: &Client, topic: &ShuffleTopic, expected: usize) -> Result<()> {
    let mut reader = ShuffleReader::builder(client, topic.clone())
        .build()
        .await?;
    let mut on_time = 0;
    loop {
        match reader.poll().await? {
            ShuffleEvent::Records(batch) => batch.iter().for_each(|record| {
                black_box((record.key(), record.event_time(), record.payload()));
                on_time += usize::from(!record.is_late());
            }),
            ShuffleEvent::Finished => break,
            _ => {}
        }
    }
    assert_eq!(on_time, expected);
    Ok(())
}

async fn marker_share(client: &Client, topic: &str) -> Result<f64> {
    /// About what lengths, deltas and attributes add to a record.
    const FRAMING: usize = 9;
    let (mut markers, mut all) = (0, 0);
    let weigh = |record: Record<'_>| {
        let size = |field: Option<&[u8]>| field.map_or(0, <[u8]>::len);
        let headers: usize = record
            .headers()
            .map(|h| 2 + h.name_bytes().len() + size(h.value()))
            .sum();
        let bytes = FRAMING + size(record.key()) + size(record.value()) + headers;
        all += bytes;
        markers += if headers > 0 { bytes } else { 0 };
    };
    consume(client, topic, weigh).await?;
    Ok(markers as f64 / all as f64)
}
