//! Writes a few records to a topic and reads the topic back.
//!
//! `cargo run --example produce_consume -- localhost:9092`

use std::time::Duration;

use handover::{Admin, Client, Consumer, Event, Message, NewTopic, Producer, Start, Stop};

const TOPIC: &str = "greetings";
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

#[tokio::main(flavor = "current_thread")]
async fn main() -> handover::Result<()> {
    let bootstrap = std::env::args()
        .nth(1)
        .or(std::env::var("KAFKA_BOOTSTRAP").ok());
    let client = Client::connect(bootstrap.unwrap_or("localhost:9092".into())).await?;
    Admin::new(&client)
        .ensure_topic(NewTopic::new(TOPIC))
        .await?;

    let producer = Producer::builder(&client).build()?;
    let topic = producer.topic(TOPIC).await?;
    for (language, greeting) in [("en", "hello"), ("fr", "bonjour"), ("sw", "jambo")] {
        topic
            .send(Message::new().key(language).value(greeting))
            .await?;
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
                    println!(
                        "{} @ {}: {key} = {value}",
                        batch.partition(),
                        record.offset()
                    );
                }
            }
            Event::Finished => return consumer.close(CLOSE_TIMEOUT).await,
            _ => {}
        }
    }
}
