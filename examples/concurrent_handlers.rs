//! Handles records concurrently, in order for each key, and commits only what is finished.
//!
//!     cargo run --example concurrent_handlers -- localhost:9092 GROUP TOPIC

mod shutdown;

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use handover::{Ack, Client, Event, GroupConsumer, OwnedRecord};
use tokio::sync::mpsc;

const HANDLERS: usize = 8;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, bootstrap, group, topic] = &std::env::args().collect::<Vec<_>>()[..] else {
        eprintln!("usage: concurrent_handlers HOST:PORT GROUP TOPIC");
        std::process::exit(2);
    };
    let client = Client::connect(bootstrap).await?;
    let mut consumer = GroupConsumer::builder(&client, group)
        .topics([topic])
        .max_poll_records(100)
        .build()?;
    shutdown::on_signal(consumer.wakeup_handle());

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
            Event::Wakeup => break,
            // A revocation waits for outstanding acknowledgements by itself.
            _ => {}
        }
    }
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
