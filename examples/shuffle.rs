//! Counts words per minute of event time, in two programs that scale and fail apart.
//!
//! ```text
//! cargo run --example shuffle -- write LINES_TOPIC --bounded
//! cargo run --example shuffle -- read
//! ```
//!
//! Start any number of either. Open windows are kept in memory here, so a reader that stops or gives
//! up a partition takes them with it; the task runtime keeps them in stores.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use clap::{Parser, Subcommand};
use handover::shuffle::{Emitter, ShuffleEvent, ShuffleReader, ShuffleStage, ShuffleTopic};
use handover::time::EventTime;
use handover::{Client, GroupConsumer, Record, Result, TopicPartition};

const MINUTE: i64 = 60_000;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Parser)]
struct Args {
    #[arg(long, default_value = "localhost:9092")]
    bootstrap: String,
    /// Names the shuffle topic and the two groups.
    #[arg(long, default_value = "words")]
    app: String,
    #[command(subcommand)]
    role: Role,
}

#[derive(Subcommand)]
enum Role {
    /// Splits the lines in a topic into words, and shuffles them by word.
    Write {
        input: String,
        /// Stops at the end of the input, which also ends the readers.
        #[arg(long)]
        bounded: bool,
    },
    /// Prints "minute word count" as each minute closes.
    Read,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let client = Client::connect(args.bootstrap).await?;
    let topic = ShuffleTopic::new(&format!("{}-shuffle", args.app), 4)?;
    match args.role {
        Role::Write { input, bounded } => {
            let event_time = EventTime::kafka_timestamp()
                .disorder(Duration::from_secs(5))
                .idle_timeout(Duration::from_secs(10));
            let stage = ShuffleStage::builder(&client, format!("{}-write", args.app), topic);
            let stage = stage
                .topics([input])
                .event_time(event_time)
                .bounded(bounded);
            write(stage.build().await?).await
        }
        Role::Read => {
            let member = GroupConsumer::builder(&client, format!("{}-read", args.app));
            read(
                ShuffleReader::builder(&client, topic)
                    .group(member)
                    .build()
                    .await?,
            )
            .await
        }
    }
}

async fn write(mut stage: ShuffleStage) -> Result<()> {
    let split = |line: Record<'_>, out: &mut Emitter| {
        for word in String::from_utf8_lossy(line.value().unwrap_or_default()).split_whitespace() {
            out.emit(word, b"");
        }
    };
    tokio::select! {
        ended = stage.process(split) => drop(ended?),
        _ = tokio::signal::ctrl_c() => {}
    }
    eprintln!("{:?}", stage.close(CLOSE_TIMEOUT).await?);
    Ok(())
}

async fn read(mut reader: ShuffleReader) -> Result<()> {
    let mut open: HashMap<TopicPartition, BTreeMap<(i64, String), u64>> = HashMap::new();
    let mut interrupted = std::pin::pin!(tokio::signal::ctrl_c());
    loop {
        let event = tokio::select! {
            event = reader.poll() => event?,
            _ = &mut interrupted => break,
        };
        match event {
            ShuffleEvent::Records(batch) => {
                let counts = open.entry(batch.partition().clone()).or_default();
                for record in batch.iter().filter(|record| !record.is_late_in_partition()) {
                    let word = String::from_utf8_lossy(record.key().unwrap_or_default());
                    let minute = record.timestamp().div_euclid(MINUTE) * MINUTE;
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
            ShuffleEvent::Finished => break,
            _ => {}
        }
    }
    reader.close(CLOSE_TIMEOUT).await
}
