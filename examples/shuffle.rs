//! Counts words per minute of event time, in two programs that scale and fail apart.
//!
//!     cargo run --example shuffle
//!     cargo run --example shuffle -- --bootstrap HOST:PORT write TOPIC [--bounded]
//!     cargo run --example shuffle -- --bootstrap HOST:PORT read
//!
//! Start any number of either. Open windows are kept in memory here, so a reader that stops or gives
//! up a partition takes them with it; the task runtime keeps them in stores.

mod common;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use clap::{Parser, Subcommand};
use common::CLOSE_TIMEOUT;
use handover::shuffle::{Emitter, ShuffleEvent, ShuffleReader, ShuffleStage, ShuffleTopic};
use handover::time::EventTime;
use handover::{Client, Error, GroupConsumer, Record, Result, TopicPartition};

const MINUTE: i64 = 60_000;

/// Counts words per minute of event time. With no command, plays both parts over the topic `orders`.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    kafka: common::Kafka,
    /// Names the shuffle topic and the two groups
    #[arg(long, default_value = "words")]
    app: String,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Subcommand)]
enum Role {
    /// Splits the lines in a topic into words, and shuffles them by word
    Write {
        input: String,
        /// Stop at the end of the input, which also ends the readers
        #[arg(long)]
        bounded: bool,
    },
    /// Prints "minute word count" as each minute closes
    Read,
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut args = Args::parse();
    let (client, app) = (&args.kafka.connect().await?, &args.app);
    match args.role {
        None => tokio::try_join!(write(client, app, "orders", true), read(client, app)).map(drop),
        Some(_) if args.kafka.is_in_memory() => Err(Error::application(
            "two programs cannot share an in-memory cluster; give --bootstrap",
        )),
        Some(Role::Write { input, bounded }) => write(client, app, &input, bounded).await,
        Some(Role::Read) => read(client, app).await,
    }
}

fn topic(app: &str) -> Result<ShuffleTopic> {
    ShuffleTopic::new(format!("{app}-shuffle"), 4)
}

async fn write(client: &Client, app: &str, input: &str, bounded: bool) -> Result<()> {
    let event_time = EventTime::kafka_timestamp()
        .disorder(Duration::from_secs(5))
        .idle_timeout(Duration::from_secs(10));
    let mut stage = ShuffleStage::builder(client, format!("{app}-write"), topic(app)?)
        .topics([input])
        .event_time(event_time)
        .bounded(bounded)
        .build()
        .await?;
    common::wake_on_signal(stage.wakeup_handle());
    let split = |line: Record<'_>, out: &mut Emitter| {
        for word in String::from_utf8_lossy(line.value().unwrap_or_default()).split_whitespace() {
            out.emit(word, b"");
        }
    };
    stage.run(split).await?;
    let stats = stage.close(CLOSE_TIMEOUT).await?;
    eprintln!(
        "split {} lines into {} words",
        stats.read(),
        stats.written()
    );
    Ok(())
}

async fn read(client: &Client, app: &str) -> Result<()> {
    let mut reader = ShuffleReader::builder(client, topic(app)?)
        .group(GroupConsumer::builder(client, format!("{app}-read")))
        .build()
        .await?;
    common::wake_on_signal(reader.wakeup_handle());
    let mut open: HashMap<TopicPartition, BTreeMap<(i64, String), u64>> = HashMap::new();
    loop {
        match reader.poll().await? {
            ShuffleEvent::Records(batch) => {
                let counts = open.entry(batch.partition().clone()).or_default();
                for record in batch.iter().filter(|record| !record.is_late_in_partition()) {
                    let word = String::from_utf8_lossy(record.key().unwrap_or_default());
                    let minute = record.event_time().div_euclid(MINUTE) * MINUTE;
                    *counts.entry((minute, word.into_owned())).or_default() += 1;
                }
            }
            ShuffleEvent::PartitionWatermark {
                partition,
                watermark,
                ..
            } => {
                let counts = open.entry(partition).or_default();
                let closed =
                    counts.extract_if(.., |(minute, _), _| minute + MINUTE - 1 <= watermark);
                closed.for_each(|((minute, word), count)| println!("{minute} {word} {count}"));
            }
            ShuffleEvent::Revoking(gone) | ShuffleEvent::Lost(gone) => {
                open.retain(|partition, _| !gone.contains(partition));
            }
            ShuffleEvent::Wakeup | ShuffleEvent::Finished => break,
            _ => {}
        }
    }
    reader.close(CLOSE_TIMEOUT).await
}
