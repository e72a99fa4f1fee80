//! Handles records concurrently, in order for each key, and commits only what is finished.
//!
//!     cargo run --example concurrent_handlers [-- --bootstrap HOST:PORT --group GROUP --topic TOPIC]

mod common;

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use clap::Parser;
use handover::{Ack, Event, GroupConsumer, OwnedRecord};
use tokio::sync::mpsc;

const HANDLERS: usize = 8;

/// Handles the records of a topic concurrently, in order for each key.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    kafka: common::Kafka,
    /// Copies in the same group share the partitions
    #[arg(long, default_value = "handlers")]
    group: String,
    /// The topic to read
    #[arg(long, default_value = "orders")]
    topic: String,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut args = Args::parse();
    let client = args.kafka.connect().await?;
    let mut consumer = GroupConsumer::builder(&client, args.group)
        .topics([args.topic])
        .stop(args.kafka.stop())
        .max_poll_records(100)
        .build()?;
    common::wake_on_signal(consumer.wakeup_handle());

    // The queues are bounded, so slow handlers slow the reading down.
    let queues: [_; HANDLERS] = std::array::from_fn(|_| {
        let (queue, records) = mpsc::channel(64);
        tokio::spawn(handle(records));
        queue
    });
    let hasher = RandomState::new();
    loop {
        match consumer.poll().await? {
            Event::Records(batch) => {
                for (record, ack) in consumer.track(&batch)? {
                    let spread = record
                        .key()
                        .map_or(record.offset() as u64, |key| hasher.hash_one(key));
                    queues[spread as usize % HANDLERS]
                        .send((record, ack))
                        .await?;
                }
            }
            Event::Wakeup | Event::Finished => break,
            // A revocation waits for outstanding acknowledgements by itself.
            _ => {}
        }
    }
    // This waits for them too.
    Ok(consumer.close(Duration::from_secs(30)).await?)
}

async fn handle(mut records: mpsc::Receiver<(OwnedRecord, Ack)>) {
    while let Some((record, ack)) = records.recv().await {
        if ack.is_current() {
            // Stands for a call to a database or another service.
            tokio::time::sleep(Duration::from_millis(5)).await;
            println!("{}@{} handled", record.partition(), record.offset());
            ack.ack();
        }
    }
}
