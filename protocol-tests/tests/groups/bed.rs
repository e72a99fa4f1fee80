//! A group, its topic, and members that record what they see.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use handover::{
    Batch, Client, ClientBuilder, Event, GroupConsumer, GroupConsumerBuilder, GroupProtocol,
    Message, Producer, TopicPartition,
};
use kafka_protocol::messages::IncrementalAlterConfigsRequest;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use parking_lot::Mutex;
use protocol_tests::raw::text;
use protocol_tests::{
    Cluster, KafkaVersion, PATIENCE, Shared, eventually, init_tracing, unique, within,
};
use tokio::task::JoinHandle;

/// Longer than `PATIENCE`, so a test that passes cannot have waited for a session to expire.
const LONG_SESSION: Duration = Duration::from_secs(300);
pub const SHORT_SESSION: Duration = Duration::from_secs(4);

static KAFKA: Shared = Shared::new(|kafka| {
    kafka
        .version(KafkaVersion::V4_4)
        .property(
            "group.consumer.max.session.timeout.ms",
            LONG_SESSION.as_millis(),
        )
        .property(
            "group.consumer.session.timeout.ms",
            LONG_SESSION.as_millis(),
        )
        .property("group.consumer.heartbeat.interval.ms", 200)
});

pub struct Bed<'a> {
    pub kafka: &'a Cluster,
    pub protocol: GroupProtocol,
    pub group: String,
    pub topic: String,
    pub client: Client,
    pub session: Duration,
    producer: Producer,
    /// Who holds each partition, by what the workers were told.
    owners: Arc<Mutex<BTreeMap<TopicPartition, String>>>,
}

impl<'a> Bed<'a> {
    pub async fn new(protocol: GroupProtocol, partitions: i32) -> Self {
        let kafka = match protocol {
            GroupProtocol::Classic if KafkaVersion::from_env() != KafkaVersion::V4_4 => {
                protocol_tests::kafka().await
            }
            _ => KAFKA.get().await,
        };
        Self::on(kafka, protocol, partitions).await
    }

    pub async fn on(kafka: &'a Cluster, protocol: GroupProtocol, partitions: i32) -> Self {
        init_tracing();
        let client = Client::connect(kafka.bootstrap()).await.unwrap();
        Self {
            kafka,
            protocol,
            group: unique("group"),
            topic: kafka.topic(partitions).await,
            producer: Producer::builder(&client).build().unwrap(),
            client,
            session: LONG_SESSION,
            owners: Arc::default(),
        }
    }

    pub async fn with_short_session(mut self) -> Self {
        const GROUP_RESOURCE: i8 = 32;
        self.session = SHORT_SESSION;
        if self.protocol == GroupProtocol::Consumer {
            let config = AlterableConfig::default()
                .with_name(text("consumer.session.timeout.ms"))
                .with_value(Some(text(&SHORT_SESSION.as_millis().to_string())));
            let resource = AlterConfigsResource::default()
                .with_resource_type(GROUP_RESOURCE)
                .with_resource_name(text(&self.group))
                .with_configs(vec![config]);
            let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
            assert_eq!(
                self.kafka.call(1, 1, &request).await.responses[0].error_code,
                0
            );
        }
        self
    }

    pub fn partition(&self, number: i32) -> TopicPartition {
        TopicPartition::new(self.topic.as_str(), number)
    }

    /// The client id of the member called `name`, for proxy rules.
    pub fn id(&self, name: &str) -> String {
        format!("{}-{name}.", self.group)
    }

    pub async fn builder(&self, name: &str) -> GroupConsumerBuilder {
        self.builder_on(name, |client| client).await
    }

    pub async fn builder_on(
        &self,
        name: &str,
        configure: impl FnOnce(ClientBuilder) -> ClientBuilder,
    ) -> GroupConsumerBuilder {
        let client = Client::builder(self.kafka.bootstrap()).client_id(self.id(name));
        let client = configure(client).connect().await.unwrap();
        GroupConsumer::builder(&client, &self.group)
            .topics([&self.topic])
            .protocol(self.protocol)
            .session_timeout(self.session)
            .heartbeat_interval(Duration::from_millis(200))
            .fetch_max_wait(Duration::from_millis(100))
    }

    pub async fn member(&self, name: &str) -> GroupConsumer {
        self.builder(name).await.build().unwrap()
    }

    pub async fn worker(&self, name: &str) -> Worker {
        self.run(self.member(name).await, false)
    }

    /// Polls in the background, and fails the test if two workers ever hold one partition.
    pub fn run(&self, mut consumer: GroupConsumer, commit_each_batch: bool) -> Worker {
        let (seen, owners, me) = (
            Arc::<Mutex<Seen>>::default(),
            self.owners.clone(),
            unique("worker"),
        );
        let (notes, wakeup) = (seen.clone(), consumer.wakeup_handle());
        let task = tokio::spawn(async move {
            let take = |partitions: Vec<TopicPartition>| {
                for partition in partitions {
                    assert_eq!(
                        owners.lock().insert(partition.clone(), me.clone()),
                        None,
                        "{partition} has two owners"
                    );
                }
            };
            take(consumer.assignment());
            notes.lock().held.extend(consumer.assignment());
            loop {
                let event = consumer.poll().await.unwrap();
                notes.lock().note(&event);
                match event {
                    Event::Records(batch) => {
                        assert_eq!(owners.lock().get(batch.partition()), Some(&me));
                        if commit_each_batch {
                            consumer.commit().await.unwrap();
                        }
                    }
                    Event::Assigned(partitions) => take(partitions),
                    Event::Revoking(gone) | Event::Lost(gone) => {
                        owners.lock().retain(|p, _| !gone.contains(p))
                    }
                    Event::Wakeup => break,
                    _ => {}
                }
            }
            owners.lock().retain(|_, owner| *owner != me);
            consumer
        });
        Worker { seen, wakeup, task }
    }

    /// As [`run`](Self::run), for a member whose last event was `Revoking`.
    pub async fn run_after_revoking(&self, mut consumer: GroupConsumer) -> Worker {
        consumer.wakeup_handle().wakeup();
        until(&mut consumer, |event| {
            matches!(event, Event::Wakeup).then_some(())
        })
        .await;
        self.run(consumer, false)
    }

    pub async fn write(&self, partitions: impl IntoIterator<Item = i32>, each: usize) {
        self.write_to(&self.topic, partitions, each, "record").await;
    }

    pub async fn write_to(
        &self,
        topic: &str,
        partitions: impl IntoIterator<Item = i32>,
        each: usize,
        value: &str,
    ) {
        let topic = self.producer.topic(topic).await.unwrap();
        for partition in partitions {
            let value = format!("{value}/{partition}");
            for _ in 0..each {
                topic
                    .send(Message::new().partition(partition).value(&value))
                    .await
                    .unwrap();
            }
        }
        self.producer.flush().await.unwrap();
    }

    pub async fn committed(&self, partition: i32) -> Option<i64> {
        let committed = self.kafka.committed(&self.group, &self.topic).await;
        committed.get(&partition).map(|(offset, _)| *offset)
    }

    pub async fn await_committed(&self, partition: i32, offset: i64) {
        self.kafka
            .await_offset(&self.group, &self.topic, partition, offset)
            .await;
    }
}

#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub held: BTreeSet<TopicPartition>,
    pub records: Vec<(TopicPartition, i64)>,
    pub values: Vec<String>,
    pub revoked: Vec<TopicPartition>,
    pub lost: Vec<TopicPartition>,
}

impl Seen {
    fn note(&mut self, event: &Event) {
        match event {
            Event::Records(batch) => {
                for record in batch {
                    self.records
                        .push((batch.partition().clone(), record.offset()));
                    self.values
                        .push(String::from_utf8_lossy(record.value().unwrap()).into());
                }
            }
            Event::Assigned(partitions) => self.held.extend(partitions.iter().cloned()),
            Event::Revoking(gone) | Event::Lost(gone) => {
                self.held.retain(|partition| !gone.contains(partition));
                let list = if matches!(event, Event::Lost(_)) {
                    &mut self.lost
                } else {
                    &mut self.revoked
                };
                list.extend(gone.iter().cloned());
            }
            _ => {}
        }
    }
}

pub struct Worker {
    seen: Arc<Mutex<Seen>>,
    wakeup: handover::WakeupHandle,
    task: JoinHandle<GroupConsumer>,
}

impl Worker {
    pub fn seen(&self) -> Seen {
        assert!(!self.task.is_finished(), "the worker failed");
        self.seen.lock().clone()
    }

    pub async fn holds(&self, count: usize) {
        eventually(PATIENCE, async || self.seen().held.len() == count).await;
    }

    pub async fn has_read(&self, count: usize) {
        eventually(PATIENCE, async || self.seen().records.len() >= count).await;
    }

    /// Stops polling, and gives the consumer back.
    pub async fn stop(self) -> GroupConsumer {
        self.wakeup.wakeup();
        within(PATIENCE, self.task).await.unwrap()
    }

    pub async fn close(self) -> Seen {
        let seen = self.seen.clone();
        self.stop().await.close(PATIENCE).await.unwrap();
        seen.lock().clone()
    }
}

/// Polls until `pick` takes an event.
pub async fn until<T>(consumer: &mut GroupConsumer, mut pick: impl FnMut(Event) -> Option<T>) -> T {
    within(PATIENCE, async {
        loop {
            if let Some(picked) = pick(consumer.poll().await.unwrap()) {
                return picked;
            }
        }
    })
    .await
}

pub async fn next_batch(consumer: &mut GroupConsumer) -> Batch {
    until(consumer, |event| {
        if let Event::Records(batch) = event {
            Some(batch)
        } else {
            None
        }
    })
    .await
}

pub async fn revoking(consumer: &mut GroupConsumer) -> Vec<TopicPartition> {
    until(consumer, |event| {
        if let Event::Revoking(partitions) = event {
            Some(partitions)
        } else {
            None
        }
    })
    .await
}

pub async fn lost(consumer: &mut GroupConsumer) -> Vec<TopicPartition> {
    until(consumer, |event| {
        if let Event::Lost(partitions) = event {
            Some(partitions)
        } else {
            None
        }
    })
    .await
}

pub async fn hold(consumer: &mut GroupConsumer, count: usize) {
    while consumer.assignment().len() != count {
        within(PATIENCE, consumer.poll()).await.unwrap();
    }
}

pub async fn next_error(consumer: &mut GroupConsumer) -> handover::Error {
    within(PATIENCE, async {
        loop {
            if let Err(error) = consumer.poll().await {
                return error;
            }
        }
    })
    .await
}

pub fn heartbeat_api(protocol: GroupProtocol) -> protocol_tests::proxy::ApiKey {
    match protocol {
        GroupProtocol::Classic => protocol_tests::proxy::ApiKey::Heartbeat,
        _ => protocol_tests::proxy::ApiKey::ConsumerGroupHeartbeat,
    }
}

/// Lets time pass, measured in a member's heartbeats.
pub async fn heartbeats(bed: &Bed<'_>, name: &str, count: usize) {
    let rule = bed
        .kafka
        .proxy()
        .on(&bed.id(name))
        .api(heartbeat_api(bed.protocol));
    rule.inject(protocol_tests::proxy::Fault::None)
        .await_hits(count)
        .await;
}
