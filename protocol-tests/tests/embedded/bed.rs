//! One interface over the two clusters, so that a scenario cannot tell which it has.

use handover::{
    Admin, Client, Consumer, ErrorKind, Event, Isolation, Message, NewTopic, OwnedRecord, Producer,
    Start, Stop, Topic, TopicPartition, testing,
};
use protocol_tests::{Cluster, Fake, PATIENCE, Shared, eventually, metadata_request, raw, unique};

pub static KAFKA: Shared = Shared::new(|kafka| kafka.brokers(3));

/// Makes two tests of each `async fn(Bed)`, one for each cluster.
macro_rules! on_both {
    ($($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            use protocol_tests::{PATIENCE, within};

            use crate::bed::Bed;

            #[tokio::test]
            async fn in_memory() {
                within(PATIENCE, super::$scenario(Bed::in_memory().await)).await;
            }

            #[tokio::test]
            async fn on_kafka() {
                within(2 * PATIENCE, super::$scenario(Bed::on_kafka().await)).await;
            }
        }
    )*};
}
pub(crate) use on_both;

pub struct Bed {
    pub client: Client,
    pub admin: Admin,
    pub bootstrap: String,
    client_id: String,
    brokers: Brokers,
}

enum Brokers {
    InMemory(testing::Cluster),
    Kafka(&'static Cluster),
    Fake { _running: Fake },
}

impl Bed {
    pub async fn in_memory() -> Self {
        let cluster = testing::Cluster::start().unwrap();
        Self::new(cluster.bootstrap().into(), Brokers::InMemory(cluster)).await
    }

    /// Or on the stand-in that `HANDOVER_FAKE` names.
    pub async fn on_kafka() -> Self {
        if let Ok(name) = std::env::var("HANDOVER_FAKE") {
            let fake = match name.as_str() {
                "kfake" => Fake::kfake().await,
                "mock" => Fake::mock().await,
                _ => panic!("HANDOVER_FAKE is {name}, but must be kfake or mock"),
            };
            return Self::new(fake.bootstrap.clone(), Brokers::Fake { _running: fake }).await;
        }
        let kafka = KAFKA.get().await;
        Self::new(kafka.bootstrap(), Brokers::Kafka(kafka)).await
    }

    async fn new(bootstrap: String, brokers: Brokers) -> Self {
        protocol_tests::init_tracing();
        let client_id = unique("client");
        let client = Client::builder(&bootstrap)
            .client_id(&client_id)
            .connect()
            .await
            .unwrap();
        Self {
            admin: Admin::new(&client),
            client,
            bootstrap,
            client_id,
            brokers,
        }
    }

    /// For the few places where Kafka has a choice of outcomes, and the in-memory cluster has none.
    pub fn is_in_memory(&self) -> bool {
        matches!(self.brokers, Brokers::InMemory(_))
    }

    pub async fn topic(&self, partitions: i32, configs: &[(&str, &str)]) -> String {
        let name = unique("topic");
        let topic = NewTopic::new(&name).partitions(partitions).replication(3);
        let topic = configs
            .iter()
            .fold(topic, |topic, (name, value)| topic.config(*name, *value));
        match self.admin.create_topic(topic).await {
            // The mock has no admin calls, but makes a topic of four partitions when asked for one.
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                let request = metadata_request(&[&name]).with_allow_auto_topic_creation(true);
                let broker = self.bootstrap.split(',').next().unwrap();
                raw::call(broker, "bed", 4, &request).await.unwrap();
            }
            created => drop(created.unwrap()),
        }
        name
    }

    pub async fn move_leader(&self, topic: &str, partition: i32) {
        match &self.brokers {
            Brokers::InMemory(cluster) => drop(cluster.move_leader(topic, partition).unwrap()),
            Brokers::Fake { .. } => panic!("the harness cannot move this cluster's leaders"),
            Brokers::Kafka(kafka) => {
                let next = kafka.leader(topic, partition).await % 3 + 1;
                kafka.move_leader(topic, partition, next).await;
            }
        }
    }

    pub fn drop_connections(&self) {
        match &self.brokers {
            Brokers::InMemory(cluster) => cluster.drop_connections(),
            Brokers::Fake { .. } => panic!("the harness cannot cut this cluster's connections"),
            Brokers::Kafka(kafka) => kafka.proxy().cut(&self.client_id, None),
        }
    }

    pub fn producer(&self) -> Producer {
        Producer::builder(&self.client).build().unwrap()
    }

    pub async fn writer(&self, topic: &str) -> Topic {
        self.producer().topic(topic).await.unwrap()
    }

    pub async fn consumer(
        &self,
        topic: &str,
        start: Start,
        stop: Stop,
        isolation: Isolation,
    ) -> Consumer {
        let mut consumer = Consumer::builder(&self.client)
            .isolation(isolation)
            .build()
            .unwrap();
        consumer.assign_topic(topic, start, stop).await.unwrap();
        consumer
    }

    /// Everything that has been written, by partition and offset.
    pub async fn read(&self, topic: &str, isolation: Isolation) -> Vec<OwnedRecord> {
        let mut consumer = self
            .consumer(topic, Start::Earliest, Stop::Latest, isolation)
            .await;
        let mut batches = Vec::new();
        loop {
            match consumer.poll().await.unwrap() {
                Event::Records(batch) => batches.push(batch),
                Event::Finished => break,
                _ => {}
            }
        }
        batches.sort_by_key(|batch| batch.partition().partition());
        batches
            .iter()
            .flat_map(|batch| batch.iter().map(|record| batch.own(record)))
            .collect()
    }

    pub async fn values(&self, topic: &str, isolation: Isolation) -> Vec<String> {
        self.read(topic, isolation)
            .await
            .iter()
            .map(|record| text(record.value()))
            .collect()
    }

    /// Where partition 0 has this `start`.
    pub async fn offset(&self, topic: &str, start: Start, isolation: Isolation) -> i64 {
        let partition = TopicPartition::new(topic, 0);
        self.admin
            .list_offsets([partition.clone()], start, isolation)
            .await
            .unwrap()[&partition]
    }

    /// Waits for partition 0's last stable offset, since Kafka writes markers after it has replied.
    pub async fn await_stable_end(&self, topic: &str, end: i64) {
        eventually(PATIENCE, async || {
            self.offset(topic, Start::Latest, Isolation::ReadCommitted)
                .await
                == end
        })
        .await;
    }
}

/// Sends one record and returns its offset.
pub async fn write(topic: &Topic, message: Message<'_>) -> handover::Result<i64> {
    Ok(topic.send(message).await?.await?.offset().unwrap())
}

/// Sends each value to a partition, in a batch of its own.
pub async fn write_all(topic: &Topic, partition: i32, values: &[&str]) {
    for value in values {
        write(topic, Message::new().value(value).partition(partition))
            .await
            .unwrap();
    }
}

/// The next values, which must end with a batch.
pub async fn take(consumer: &mut Consumer, count: usize) -> Vec<String> {
    let mut values = Vec::new();
    while values.len() < count {
        if let Event::Records(batch) = consumer.poll().await.unwrap() {
            values.extend(batch.iter().map(|record| text(record.value())));
        }
    }
    values
}

pub fn text(bytes: Option<&[u8]>) -> String {
    String::from_utf8(bytes.unwrap().to_vec()).unwrap()
}
