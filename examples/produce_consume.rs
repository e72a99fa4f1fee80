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
    for (language, greeting) in [("en", "hello"), ("fr", "bonjour")] {
        let message = Message::new().key(language).value(greeting);
        producer
            .send(TOPIC, message.header("origin", "example"))
            .await?;
    }
    // A message borrows its bytes, so one that goes into another task is made to own them.
    let last = Message::new().key("sw").value("jambo").into_owned();
    let clone = producer.clone();
    let task = tokio::spawn(async move { clone.send_and_wait(TOPIC, last.as_message()).await });
    let delivery = task.await.map_err(handover::Error::application)??;
    eprintln!("the last record is in partition {}", delivery.partition());
    // Waits for the other acknowledgements, and fails if any record did.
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
