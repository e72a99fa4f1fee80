//! The producer against real Kafka, with Java and librdkafka reading and placing beside it.

mod basics;
mod cost;
mod defaults;
mod endings;
mod guarantees;
mod interop;
mod limits;
mod refusals;
mod retries;
mod simple;
mod topics;

use std::time::Duration;

use handover::Isolation::ReadUncommitted;
use handover::{Client, ClientBuilder, Message, Producer, ProducerBuilder, Receipt, Topic};
use protocol_tests::proxy::{ApiKey, Scope};
use protocol_tests::{
    Cluster, JavaRecord, KafkaVersion, PATIENCE, Shared, init_tracing, unique, within,
};

static KAFKA: Shared = Shared::new(|kafka| kafka.brokers(2));

/// A topic and a client of one test's own.
struct Bench {
    kafka: &'static Cluster,
    id: String,
    client: Client,
    topic: String,
}

impl Bench {
    async fn new(partitions: usize) -> Self {
        Self::with(partitions, &[], |client| client).await
    }

    /// Even partitions are led by broker 1 and odd ones by broker 2.
    async fn with(
        partitions: usize,
        configs: &[(&str, &str)],
        configure: impl FnOnce(ClientBuilder) -> ClientBuilder,
    ) -> Self {
        init_tracing();
        let kafka = KAFKA.get().await;
        let (id, topic) = (unique("producer"), unique("topic"));
        let replicas = [vec![1, 2], vec![2, 1]].into_iter().cycle();
        let replicas: Vec<_> = replicas.take(partitions).collect();
        kafka.create_topic_on(&topic, &replicas, configs).await;
        let client = configure(Client::builder(kafka.bootstrap()).client_id(&id));
        Self {
            kafka,
            client: client.connect().await.unwrap(),
            id,
            topic,
        }
    }

    async fn start(
        &self,
        configure: impl FnOnce(ProducerBuilder) -> ProducerBuilder,
    ) -> (Producer, Topic) {
        let producer = configure(Producer::builder(&self.client)).build().unwrap();
        let topic = producer.topic(&self.topic).await.unwrap();
        (producer, topic)
    }

    fn on_produce(&self) -> Scope {
        self.kafka.proxy().on(&self.id).api(ApiKey::Produce)
    }

    fn produce_requests(&self) -> usize {
        self.kafka.proxy().requests(&self.id, ApiKey::Produce).len()
    }

    /// The topic as the Java consumer reads it.
    async fn records(&self) -> Vec<JavaRecord> {
        let java = self.kafka.java().await;
        java.dump(&self.topic, ReadUncommitted).await
    }

    /// The numbers in one partition.
    async fn numbers(&self, partition: i32) -> Vec<u32> {
        numbers_in(&self.records().await, partition)
    }
}

fn numbers_in(records: &[JavaRecord], partition: i32) -> Vec<u32> {
    let records = records.iter().filter(|r| r.partition == Some(partition));
    records.map(|r| r.text().trim().parse().unwrap()).collect()
}

async fn send(
    topic: &Topic,
    partition: i32,
    numbers: impl IntoIterator<Item = u32>,
) -> Vec<Receipt> {
    let mut receipts = Vec::new();
    for number in numbers {
        let value = number.to_string();
        let message = Message::new().partition(partition).value(&value);
        receipts.push(topic.send(message).await.unwrap());
    }
    receipts
}

async fn flush(producer: &Producer) {
    within(PATIENCE, producer.flush()).await.unwrap();
}

/// Batches wait for a flush.
fn patient(producer: ProducerBuilder) -> ProducerBuilder {
    producer.linger(Duration::from_secs(100))
}

/// Every record is a batch.
fn unbatched(producer: ProducerBuilder) -> ProducerBuilder {
    producer.batch_bytes(0).linger(Duration::ZERO)
}

fn up_to(end: u32) -> Vec<u32> {
    (0..end).collect()
}
