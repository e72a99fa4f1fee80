//! Handles records concurrently, in order for each key, and commits only what is finished.
//!
//!     cargo run --example concurrent_handlers [-- --bootstrap HOST:PORT --group GROUP --topic TOPIC]

mod common;

use std::time::Duration;

use clap::Parser;
use handover::{OwnedRecord, Runner};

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
    /// The topic for records that keep failing. Without it, such a record stops the program
    #[arg(long)]
    dead_letters: Option<String>,
}

#[tokio::main]
async fn main() -> handover::Result<()> {
    let mut args = Args::parse();
    let client = args.kafka.connect().await?;
    let mut runner = Runner::builder(&client, args.group)
        .topics([args.topic])
        .consumer(|consumer| consumer.stop(args.kafka.stop()));
    if let Some(topic) = args.dead_letters {
        runner = runner.dead_letters(topic);
    }
    let runner = runner.build()?;
    common::wake_on_signal(runner.wakeup_handle());
    runner.run(handle).await
}

async fn handle(record: OwnedRecord) -> Result<(), std::str::Utf8Error> {
    str::from_utf8(record.value().unwrap_or_default())?;
    // Stands for a call to a database or another service.
    tokio::time::sleep(Duration::from_millis(5)).await;
    println!("{}@{} handled", record.partition(), record.offset());
    Ok(())
}
