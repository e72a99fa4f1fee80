//! Reading from the follower in the reader's rack.

use handover::{Consumer, ErrorCode, Producer, Start, Stop};
use kafka_protocol::messages::FetchRequest;
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{Cluster, PATIENCE, eventually, unique};

use crate::support::{Subject, cluster_to_break, first, round_trip, steady_cluster};

/// A partition led by broker 1, and a reader in the rack of its follower, broker 2.
struct Nearby {
    kafka: &'static Cluster,
    topic: String,
    reader: Subject,
    consumer: Consumer,
    producer: Producer,
    written: u32,
}

impl Nearby {
    async fn start(kafka: &'static Cluster) -> Self {
        let (topic, reader) = (unique("topic"), Subject::of(kafka).await);
        kafka.create_topic_on(&topic, &[vec![1, 2]], &[]).await;
        let mut consumer = Consumer::builder(&reader.client)
            .rack("rack-2")
            .build()
            .unwrap();
        consumer.assign(first(&topic), Start::Earliest, Stop::Never);
        let producer = Subject::of(kafka).await.producer();
        let mut nearby = Self {
            kafka,
            topic,
            reader,
            consumer,
            producer,
            written: 0,
        };
        nearby.read_from(2).await;
        nearby
    }

    /// Passes records through until one comes from `broker`.
    async fn read_from(&mut self, broker: i32) {
        eventually(PATIENCE, async || {
            let earlier = self
                .kafka
                .proxy()
                .requests(&self.reader.id, ApiKey::Fetch)
                .len();
            let numbers = self.written..self.written + 1;
            self.written += 1;
            round_trip(&self.producer, &mut self.consumer, &self.topic, numbers).await;
            let fetches = self.kafka.proxy().requests(&self.reader.id, ApiKey::Fetch);
            let there = fetches[earlier.saturating_sub(1)..]
                .iter()
                .filter(|seen| seen.broker == broker);
            there
                .filter_map(|seen| seen.reply::<FetchRequest>())
                .flat_map(|reply| reply.responses)
                .flat_map(|topic| topic.partitions)
                .any(|partition| partition.records.is_some_and(|bytes| !bytes.is_empty()))
        })
        .await;
    }
}

#[tokio::test]
async fn the_reader_leaves_a_follower_that_stops_and_returns_when_it_does() {
    let (kafka, _turn) = cluster_to_break().await;
    let mut nearby = Nearby::start(kafka).await;
    kafka.stop(2).await;
    nearby.read_from(1).await;
    kafka.restart(2).await;
    nearby.read_from(2).await;
}

#[tokio::test]
async fn the_reader_leaves_a_follower_that_is_reassigned() {
    let (kafka, _turn) = steady_cluster().await;
    let mut nearby = Nearby::start(kafka).await;
    kafka.reassign(&nearby.topic, 0, &[1, 3]).await;
    nearby.read_from(1).await;
    let lookups = nearby.reader.targets(kafka, ApiKey::ListOffsets);
    assert!(!lookups.is_empty() && lookups.iter().all(|broker| *broker == 1));
}

#[tokio::test]
async fn out_of_range_from_a_follower_resets_nothing() {
    let (kafka, _turn) = steady_cluster().await;
    let mut nearby = Nearby::start(kafka).await;
    let fetches = kafka.proxy().on(&nearby.reader.id).api(ApiKey::Fetch);
    let refusal = Fault::Reject(ErrorCode::OFFSET_OUT_OF_RANGE);
    let rule = fetches.broker(2).times(1).inject(refusal);
    while rule.hits() == 0 {
        nearby.read_from(2).await;
    }
    nearby.read_from(2).await;
    assert_eq!(nearby.reader.targets(kafka, ApiKey::ListOffsets), [1]);
}

#[tokio::test]
async fn a_follower_that_only_the_leader_can_reach_does_not_stall_the_reader() {
    let (kafka, _turn) = steady_cluster().await;
    let mut nearby = Nearby::start(kafka).await;
    let unreachable = kafka.proxy().on(&nearby.reader.id).broker(2);
    let _rule = unreachable.inject(Fault::CutBefore);
    nearby.read_from(1).await;
}
