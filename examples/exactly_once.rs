//! Copies one topic to another in upper case, exactly once, however its copies are killed or scaled.
//!
//!     cargo run --example exactly_once [-- --bootstrap HOST:PORT --group GROUP --input TOPIC --output TOPIC]

mod common;

use std::time::Duration;

use clap::Parser;
use handover::{Admin, Event, Message, NewTopic, Step, Transformer};

/// Copies one topic to another in upper case, exactly once.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    kafka: common::Kafka,
    /// Copies in the same group share the partitions
    #[arg(long, default_value = "shout")]
    group: String,
    /// The topic to read
    #[arg(long, default_value = "orders")]
    input: String,
    /// The topic to write; created if it is missing
    #[arg(long, default_value = "loud-orders")]
    output: String,
}

#[tokio::main]
async fn main() -> handover::Result<()> {
    let mut args = Args::parse();
    let client = args.kafka.connect().await?;
    let output = NewTopic::new(&args.output);
    Admin::new(&client).ensure_topic(output).await?;

    let mut stage = Transformer::builder(&client, args.group)
        .topics([args.input])
        .consumer(|consumer| {
            // A killed copy's work moves when its session ends.
            let consumer = consumer.session_timeout(Duration::from_secs(6));
            consumer.stop(args.kafka.stop())
        })
        .build()
        .await?;
    let output = stage.topic(&args.output).await?;
    common::wake_on_signal(stage.wakeup_handle());

    let (mut sent, mut copied) = (0, 0);
    loop {
        match stage.poll().await? {
            Step::Input(Event::Records(batch)) => {
                for record in &batch {
                    let value = record.value().unwrap_or_default().to_ascii_uppercase();
                    let message = Message::new().optional_key(record.key()).value(&value);
                    stage.send(&output, message).await?;
                }
                sent += batch.len();
            }
            Step::Committed => copied += std::mem::take(&mut sent),
            Step::Rewound(why) => {
                eprintln!("reading {sent} records again: {why}");
                sent = 0;
            }
            Step::Input(Event::Wakeup | Event::Finished) => break,
            _ => {}
        }
    }
    // This commits the rest.
    stage.close(common::CLOSE_TIMEOUT).await?;
    println!("copied {} records to {}", copied + sent, args.output);
    Ok(())
}
