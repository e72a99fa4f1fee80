//! An at-least-once worker that stops cleanly on Ctrl-C or SIGTERM.
//!
//!     cargo run --example worker -- localhost:9092 GROUP TOPIC
//!
//! Start several to see them share the partitions.

mod shutdown;

use std::time::Duration;

use handover::{Client, Event, GroupConsumer};

#[tokio::main]
async fn main() -> handover::Result<()> {
    let [_, bootstrap, group, topic] = &std::env::args().collect::<Vec<_>>()[..] else {
        eprintln!("usage: worker HOST:PORT GROUP TOPIC");
        std::process::exit(2);
    };
    let client = Client::connect(bootstrap).await?;
    let mut consumer = GroupConsumer::builder(&client, group)
        .topics([topic])
        .build()?;
    shutdown::on_signal(consumer.wakeup_handle());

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
            Event::Wakeup => break,
            _ => {}
        }
    }
    consumer.close(Duration::from_secs(10)).await
}
