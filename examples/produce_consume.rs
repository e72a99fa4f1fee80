//! Writes a few records to a topic and reads the topic back.
//!
//!     cargo run --example produce_consume [-- --bootstrap HOST:PORT]

mod common;

use clap::Parser;
use common::CLOSE_TIMEOUT;
use handover::{Admin, Consumer, Event, Message, NewTopic, Producer, Start, Stop};

const TOPIC: &str = "greetings";

/// Writes a few records to the topic `greetings` and reads it back.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    kafka: common::Kafka,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> handover::Result<()> {
    let mut args = Args::parse();
    let client = args.kafka.connect().await?;
    Admin::new(&client)
        .ensure_topic(NewTopic::new(TOPIC))
        .await?;

    let producer = Producer::builder(&client).build()?;
    let topic = producer.topic(TOPIC).await?;
    for (language, greeting) in [("en", "hello"), ("fr", "bonjour"), ("sw", "jambo")] {
        let message = Message::new().key(language).value(greeting);
        topic.send(message).await?;
    }
    // Waits for the acknowledgements, and fails if any record did.
    producer.close(CLOSE_TIMEOUT).await?;

    let mut consumer = Consumer::builder(&client).build()?;
    consumer
        .assign_topic(TOPIC, Start::Earliest, Stop::Latest)
        .await?;
    loop {
        match consumer.poll().await? {
            Event::Records(batch) => {
                for record in &batch {
                    let key = String::from_utf8_lossy(record.key().unwrap_or_default());
                    let value = String::from_utf8_lossy(record.value().unwrap_or_default());
                    println!("{}@{} {key} = {value}", batch.partition(), record.offset());
                }
            }
            Event::Finished => return consumer.close(CLOSE_TIMEOUT).await,
            _ => {}
        }
    }
}
