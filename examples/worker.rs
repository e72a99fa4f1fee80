//! An at-least-once worker that stops cleanly on Ctrl-C or SIGTERM.
//!
//!     cargo run --example worker [-- --bootstrap HOST:PORT --group GROUP --topic TOPIC]
//!
//! Start several on one cluster to see them share the partitions.

mod common;

use clap::Parser;
use handover::{Event, GroupConsumer};

/// Prints the records of a topic, as a member of a group.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    kafka: common::Kafka,
    /// Copies in the same group share the partitions
    #[arg(long, default_value = "worker")]
    group: String,
    /// The topic to read
    #[arg(long, default_value = "orders")]
    topic: String,
}

#[tokio::main]
async fn main() -> handover::Result<()> {
    let mut args = Args::parse();
    let client = args.kafka.connect().await?;
    let mut consumer = GroupConsumer::builder(&client, args.group)
        .topics([args.topic])
        .stop(args.kafka.stop())
        .build()?;
    common::wake_on_signal(consumer.wakeup_handle());

    loop {
        // Asking for more is what marks the last batch as processed. A crash before then repeats it.
        match consumer.poll().await? {
            Event::Records(batch) => {
                for record in &batch {
                    let value = String::from_utf8_lossy(record.value().unwrap_or_default());
                    println!("{}@{} {value}", batch.partition(), record.offset());
                }
            }
            Event::Assigned(partitions) => eprintln!("assigned {partitions:?}"),
            Event::Revoking(partitions) => eprintln!("handing on {partitions:?}"),
            Event::Lost(partitions) => eprintln!("lost {partitions:?}"),
            Event::Wakeup | Event::Finished => break,
            _ => {}
        }
    }
    consumer.close(common::CLOSE_TIMEOUT).await
}
