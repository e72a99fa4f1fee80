use std::ops::Range;

use handover::{
    Client, ClientBuilder, Consumer, ErrorKind, Event, GroupConsumer, Message, Producer,
    ResetCause, Start, Stop, TopicPartition,
};
use protocol_tests::proxy::ApiKey;
use protocol_tests::{Cluster, PATIENCE, Shared, unique, within};
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

static KAFKA: Shared = Shared::new(|kafka| kafka.brokers(3).racks());
static TURN: RwLock<()> = RwLock::const_new(());

/// Three brokers, each in its own rack, that all stay up while the guard lives.
pub async fn steady_cluster() -> (&'static Cluster, RwLockReadGuard<'static, ()>) {
    (KAFKA.get().await, TURN.read().await)
}

/// The same brokers, for a test that stops some and starts them again.
pub async fn cluster_to_break() -> (&'static Cluster, RwLockWriteGuard<'static, ()>) {
    (KAFKA.get().await, TURN.write().await)
}

/// A client with an id of its own, for proxy rules.
pub struct Subject {
    pub id: String,
    pub client: Client,
}

impl Subject {
    pub async fn of(kafka: &Cluster) -> Self {
        Self::connect(Client::builder(kafka.bootstrap())).await
    }

    pub async fn connect(builder: ClientBuilder) -> Self {
        let id = unique("client");
        let client = builder.client_id(&id).connect().await.unwrap();
        Self { id, client }
    }

    pub fn producer(&self) -> Producer {
        Producer::builder(&self.client).build().unwrap()
    }

    /// Reads partition 0 from its start.
    pub fn consumer(&self, topic: &str) -> Consumer {
        let mut consumer = Consumer::builder(&self.client).build().unwrap();
        consumer.assign(first(topic), Start::Earliest, Stop::Never);
        consumer
    }

    /// The only member of a group that is named after this client.
    pub fn member(&self, topic: &str) -> GroupConsumer {
        let builder = GroupConsumer::builder(&self.client, &self.id);
        builder.topics([topic]).build().unwrap()
    }

    /// The brokers that it has sent this API to, in order.
    pub fn targets(&self, kafka: &Cluster, api: ApiKey) -> Vec<i32> {
        let requests = kafka.proxy().requests(&self.id, api);
        requests.iter().map(|seen| seen.broker).collect()
    }
}

pub fn first(topic: &str) -> TopicPartition {
    TopicPartition::new(topic, 0)
}

/// Writes the numbers to partition 0, and waits for their acknowledgements.
pub async fn write(producer: &Producer, topic: &str, numbers: Range<u32>) {
    within(PATIENCE, async {
        let topic = producer.topic(topic).await.unwrap();
        for number in numbers {
            let value = number.to_string();
            let message = Message::new().partition(0).value(value.as_bytes());
            drop(topic.send(message).await.unwrap());
        }
        producer.flush().await.unwrap();
    })
    .await;
}

/// The numbers in an event. A reset, or anything else out of the ordinary, fails the test.
pub fn numbers(event: Event) -> Vec<u32> {
    match event {
        Event::Records(batch) => (batch.iter())
            .map(|record| str::from_utf8(record.value().unwrap()).unwrap())
            .map(|text| text.parse().unwrap())
            .collect(),
        Event::Progress { .. } | Event::Assigned(_) => Vec::new(),
        other => panic!("unexpected {other:?}"),
    }
}

/// Asserts that the next records are exactly these numbers.
pub async fn expect(consumer: &mut Consumer, expected: Range<u32>) {
    let mut read = Vec::new();
    while read.len() < expected.len() {
        read.extend(numbers(within(PATIENCE, consumer.poll()).await.unwrap()));
    }
    assert_eq!(read, expected.collect::<Vec<_>>());
}

/// As `expect`, and returns the resets that came before the records.
pub async fn expect_member(
    member: &mut GroupConsumer,
    expected: Range<u32>,
) -> Vec<(i64, ResetCause)> {
    let (mut resets, mut read) = (Vec::new(), Vec::new());
    while read.len() < expected.len() {
        match within(PATIENCE, member.poll()).await {
            Ok(Event::Reset {
                position, cause, ..
            }) if read.is_empty() => resets.push((position, cause)),
            Ok(Event::Revoking(_) | Event::Lost(_)) if read.is_empty() => {}
            Err(error) if error.kind() == ErrorKind::UnknownTopic => {}
            event => read.extend(numbers(event.unwrap())),
        }
    }
    assert_eq!(read, expected.collect::<Vec<_>>());
    resets
}

/// Asserts that the numbers pass through both clients, once and in order.
pub async fn round_trip(
    producer: &Producer,
    consumer: &mut Consumer,
    topic: &str,
    numbers: Range<u32>,
) {
    write(producer, topic, numbers.clone()).await;
    expect(consumer, numbers).await;
}
