//! One process of an exactly-once shuffle, for tests to kill.
//!
//! `shuffle-node write|read FROM_TOPIC TO_TOPIC BOOTSTRAP GROUP TRANSACTIONAL_ID`. A writer shuffles
//! numbers, each its own key and event time. A reader logs the records and watermarks of each
//! shuffle partition in the output partition of the same number.

use std::time::{Duration, Instant};

use handover::shuffle::{ShuffleEvent, ShuffleReader, ShuffleStage, ShuffleTopic};
use handover::time::EventTime;
use handover::{Client, Error, GroupConsumer, GroupConsumerBuilder, Message, Producer, Result};

const COMMIT_INTERVAL: Duration = Duration::from_millis(200);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    protocol_tests::init_tracing();
    let args = Vec::from_iter(std::env::args().skip(1));
    let [role, from, to, bootstrap, group, id] = &args[..] else {
        return Err(Error::application("expected six arguments"));
    };
    let client = Client::connect(bootstrap).await?;
    if role == "write" {
        return write(&client, from, to, group).await;
    }
    // Starting afresh aborts the open transaction and goes back to the committed checkpoints.
    loop {
        if let Err(error) = read(&client, from, to, group, id).await {
            eprintln!("starting again: {error}");
        }
    }
}

fn quick(member: GroupConsumerBuilder) -> GroupConsumerBuilder {
    member
        .session_timeout(Duration::from_secs(3))
        .heartbeat_interval(Duration::from_millis(200))
}

async fn write(client: &Client, from: &str, to: &str, group: &str) -> Result<()> {
    let event_time =
        EventTime::extract(|_, record| str::from_utf8(record.value()?).ok()?.parse().ok());
    let stage = ShuffleStage::builder(client, group, ShuffleTopic::existing(client, to).await?);
    let stage = stage.topics([from]).event_time(event_time).consumer(quick);
    let mut stage = stage.commit_interval(COMMIT_INTERVAL).build().await?;
    stage
        .run(|_, out| out.emit(&out.event_time(), b""))
        .await
        .map(drop)
}

async fn read(client: &Client, from: &str, to: &str, group: &str, id: &str) -> Result<()> {
    let producer = Producer::builder(client).transactional_id(id).build()?;
    producer.init_transactions().await?;
    let output = producer.topic(to).await?;
    let member = quick(GroupConsumer::builder(client, group)).auto_commit(false);
    let reader = ShuffleReader::builder(client, ShuffleTopic::existing(client, from).await?);
    let mut reader = reader.group(member).build().await?;
    loop {
        producer.begin_transaction()?;
        let due = Instant::now() + COMMIT_INTERVAL;
        while let Ok(event) = tokio::time::timeout_at(due.into(), reader.poll()).await {
            let (partition, lines) = match event? {
                ShuffleEvent::Records(batch) => {
                    let lines = batch
                        .iter()
                        .map(|record| format!("record {}", record.event_time()));
                    (batch.partition().partition(), lines.collect())
                }
                ShuffleEvent::PartitionWatermark {
                    partition,
                    watermark,
                    ..
                } => (
                    partition.partition(),
                    vec![format!("watermark {watermark}")],
                ),
                ShuffleEvent::Revoking(_) => break,
                ShuffleEvent::Lost(_) => return Err(Error::application("partitions were lost")),
                _ => continue,
            };
            for line in lines {
                output
                    .send(Message::new().partition(partition).value(&line))
                    .await?;
            }
        }
        let checkpoints = reader.checkpoints();
        if !checkpoints.is_empty() {
            let member = reader
                .membership()
                .ok_or(Error::application("no longer a member"))?;
            producer.send_offsets(&member, checkpoints).await?;
        }
        producer.commit_transaction().await?;
    }
}
