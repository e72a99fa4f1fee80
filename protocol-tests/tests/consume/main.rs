//! The assign-style consumer and the fetch loop, reading what Java wrote to real Kafka.

mod connections;
mod control;
mod cost;
mod ends;
mod fetching;
mod keeping;
mod lag;
mod memory;
mod positions;
mod resets;

use std::collections::BTreeMap;
use std::ops::Range;

use handover::{Client, ClientBuilder, Consumer, Event, TopicPartition};
use protocol_tests::{Cluster, JavaRecord, PATIENCE, init_tracing, kafka, unique, within};

/// A topic and a client id of one test's own.
struct Scene {
    kafka: &'static Cluster,
    topic: String,
    id: String,
}

impl Scene {
    async fn new(partitions: i32) -> Self {
        Self::on(kafka().await, partitions).await
    }

    async fn on(kafka: &'static Cluster, partitions: i32) -> Self {
        init_tracing();
        Self {
            kafka,
            topic: kafka.topic(partitions).await,
            id: unique("reader"),
        }
    }

    fn builder(&self) -> ClientBuilder {
        Client::builder(self.kafka.bootstrap()).client_id(&self.id)
    }

    async fn client(&self) -> Client {
        self.builder().connect().await.unwrap()
    }

    async fn consumer(&self) -> Consumer {
        Consumer::builder(&self.client().await).build().unwrap()
    }

    fn partition(&self, number: i32) -> TopicPartition {
        TopicPartition::new(&*self.topic, number)
    }

    /// Writes numbers as text, in batches of about ten records.
    async fn fill(&self, partitions: Range<i32>, numbers: Range<i64>) {
        let record = |partition, number: i64| {
            JavaRecord::value(format!("{number:0100}")).partition(partition)
        };
        let records: Vec<_> = partitions
            .flat_map(|p| numbers.clone().map(move |n| record(p, n)))
            .collect();
        self.kafka
            .java()
            .await
            .produce(&self.topic, &[("batch.size", "1200")], &records)
            .await;
    }
}

async fn next(consumer: &mut Consumer) -> Event {
    within(PATIENCE, consumer.poll()).await.unwrap()
}

/// The partition and the offsets of the next records.
async fn next_records(consumer: &mut Consumer) -> (i32, Vec<i64>) {
    loop {
        if let Event::Records(batch) = next(consumer).await {
            return (
                batch.partition().partition(),
                batch.iter().map(|record| record.offset()).collect(),
            );
        }
    }
}

/// Each partition's offsets, up to `Finished`.
async fn drain(consumer: &mut Consumer) -> BTreeMap<i32, Vec<i64>> {
    let mut offsets = BTreeMap::<_, Vec<_>>::new();
    loop {
        match next(consumer).await {
            Event::Records(batch) => {
                offsets
                    .entry(batch.partition().partition())
                    .or_default()
                    .extend(batch.iter().map(|r| r.offset()));
            }
            Event::Finished => return offsets,
            _ => {}
        }
    }
}

fn offsets(range: Range<i64>) -> Vec<i64> {
    range.collect()
}
