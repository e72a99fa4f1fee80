//! Backfills a busy and a quiet topic, without alignment and with it, and prints the event-time skew.
//!
//!     cargo run --example aligned_backfill [-- --bootstrap HOST:PORT]
//!
//! It creates both topics and deletes them afterwards. A join or a window over the two would have to
//! keep the whole skew in its state.

mod common;

use std::time::Duration;

use clap::Parser;
use handover::align::Aligner;
use handover::source::{Offsets, Source, Subscription};
use handover::time::EventTime;
use handover::{Admin, Client, Event, Message, NewTopic, Producer, Result};

const SECONDS: i64 = 6 * 3600;

/// Backfills a busy and a quiet topic, without alignment and with it, and prints the event-time skew.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    kafka: common::Kafka,
    /// How far one topic may run ahead of the other, in seconds
    #[arg(long, default_value_t = 300)]
    max_drift: u64,
}

/// Writes six hours of events, one every `gap` milliseconds, with the event time as the value.
async fn fill(client: &Client, topic: &str, gap: usize, batch_bytes: usize) -> Result<()> {
    Admin::new(client)
        .create_topic(NewTopic::new(topic).partitions(1))
        .await?;
    let producer = Producer::builder(client).batch_bytes(batch_bytes).build()?;
    let topic = producer.topic(topic).await?;
    for time in (0..SECONDS * 1000).step_by(gap) {
        topic
            .send(Message::new().value(&time.to_be_bytes()))
            .await?;
    }
    producer.close(Duration::from_secs(60)).await
}

/// The widest gap between the two topics' newest delivered events, in seconds.
async fn skew(client: &Client, topics: &[String; 2], aligner: Option<&Aligner>) -> Result<i64> {
    let event_time =
        EventTime::extract(|_, record| Some(i64::from_be_bytes(*record.value()?.first_chunk()?)));
    let mut builder = Source::builder(client, Subscription::topics(topics))
        .stop(Offsets::Latest)
        .event_time(event_time);
    if let Some(aligner) = aligner {
        builder = builder.aligner(aligner);
    }
    let (_, mut readers) = builder.build().await?;
    let (mut newest, mut widest) = ([0; 2], 0);
    loop {
        match readers[0].poll().await? {
            Event::Records(batch) => {
                let side = usize::from(batch.partition().topic() == topics[1]);
                let times = batch.timed().filter_map(|(_, time)| time.millis());
                newest[side] = times.fold(newest[side], i64::max);
                widest = i64::max(widest, (newest[0] - newest[1]).abs());
            }
            Event::Finished => return Ok(widest / 1000),
            _ => {}
        }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut args = Args::parse();
    let client = args.kafka.connect().await?;
    let topics = ["busy", "quiet"].map(|name| format!("backfill-{name}-{}", std::process::id()));
    fill(&client, &topics[0], 100, 16 << 10).await?;
    fill(&client, &topics[1], 10_000, 1 << 10).await?;
    println!("backlog: {SECONDS} s");
    let unaligned = skew(&client, &topics, None).await?;
    println!("skew without alignment: {unaligned} s");
    let aligner = Aligner::new(Duration::from_secs(args.max_drift));
    let aligned = skew(&client, &topics, Some(&aligner)).await?;
    println!(
        "skew with alignment: {aligned} s (a drift of {} s, plus one batch)",
        args.max_drift
    );
    for topic in &topics {
        Admin::new(&client).delete_topic(topic).await?;
    }
    Ok(())
}
