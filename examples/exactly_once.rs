//! Copies one topic to another in upper case, exactly once, however its copies are killed or scaled.
//!
//!     cargo run --example exactly_once -- localhost:9092 GROUP INPUT OUTPUT

mod shutdown;

use std::time::Duration;

use handover::{Client, Event, Message, Step, Transformer};

#[tokio::main]
async fn main() -> handover::Result<()> {
    let [_, bootstrap, group, input, output] = &std::env::args().collect::<Vec<_>>()[..] else {
        eprintln!("usage: exactly_once HOST:PORT GROUP INPUT OUTPUT");
        std::process::exit(2);
    };
    let client = Client::connect(bootstrap).await?;
    let mut stage = Transformer::builder(&client, group)
        .topics([input])
        // A killed copy's work moves when its session ends.
        .consumer(|consumer| consumer.session_timeout(Duration::from_secs(6)))
        .build()
        .await?;
    let output = stage.topic(output).await?;
    shutdown::on_signal(stage.wakeup_handle());

    loop {
        match stage.poll().await? {
            Step::Input(Event::Records(batch)) => {
                for record in &batch {
                    let value = record.value().unwrap_or_default().to_ascii_uppercase();
                    let message = Message::new().optional_key(record.key()).value(&value);
                    stage.send(&output, message).await?;
                }
            }
            Step::Rewound(why) => eprintln!("reading again from the last commit: {why}"),
            Step::Input(Event::Wakeup) => break,
            _ => {}
        }
    }
    stage.close(Duration::from_secs(10)).await
}
