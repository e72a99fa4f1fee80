use std::ops::Range;
use std::time::Duration;

use handover::{
    Acquired, Admin, Client, ConfigResource, Message, Producer, ShareConsumer,
    ShareConsumerBuilder, ShareEvent,
};
use protocol_tests::proxy::{ApiKey, Scope};
use protocol_tests::{Cluster, PATIENCE, Shared, eventually, kafka, unique, within};

pub static THREE: Shared = Shared::new(|cluster| cluster.brokers(3));
/// It is renewed after a third of its term, which leaves four seconds for a stall.
pub const SHORT_LOCK: (&str, &str) = ("share.record.lock.duration.ms", "6000");
pub const CLOSE: Duration = Duration::from_secs(20);

/// A topic and a group. The group's name is also the client's id.
pub struct Bed {
    pub kafka: &'static Cluster,
    pub client: Client,
    pub topic: String,
    pub group: String,
}

impl Bed {
    pub async fn new(partitions: i32) -> Self {
        Self::on(kafka().await, partitions).await
    }

    pub async fn on(kafka: &'static Cluster, partitions: i32) -> Self {
        let group = unique("queue");
        let client = Client::builder(kafka.bootstrap()).client_id(&group);
        Self {
            client: client.connect().await.unwrap(),
            topic: kafka.topic(partitions).await,
            kafka,
            group,
        }
    }

    /// For a group that has not been created yet. Returns once the broker shows the settings, since
    /// the first member would put its own in the place of those that it does not see.
    pub async fn configure(&self, settings: &[(&str, &str)]) {
        let changes = Vec::from_iter(settings.iter().map(|(key, value)| (*key, Some(*value))));
        let changes = [(ConfigResource::Group(&self.group), &changes[..])];
        let admin = Admin::new(&self.client);
        admin.alter_configs(&changes).await.remove(0).unwrap();
        eventually(PATIENCE, async || {
            let shown = admin
                .describe_configs(&[changes[0].0])
                .await
                .remove(0)
                .unwrap();
            settings
                .iter()
                .all(|(key, _)| shown.get(*key).is_some_and(|it| it.is_overridden))
        })
        .await;
    }

    /// The same topic through another client, whose metadata tells this one's members nothing.
    pub async fn stranger(&self) -> Self {
        Self {
            kafka: self.kafka,
            client: Client::connect(self.kafka.bootstrap()).await.unwrap(),
            topic: self.topic.clone(),
            group: String::new(),
        }
    }

    pub fn builder(&self) -> ShareConsumerBuilder {
        ShareConsumer::builder(&self.client, &self.group).topics([&self.topic])
    }

    pub fn member(&self) -> ShareConsumer {
        self.builder().build().unwrap()
    }

    pub fn on_api(&self, api: ApiKey) -> Scope {
        self.kafka.proxy().on(&self.group).api(api)
    }

    /// Each value is a number, padded to `size`.
    pub async fn write_sized(&self, partition: i32, numbers: Range<i64>, size: usize) {
        let producer = Producer::builder(&self.client).linger(PATIENCE);
        let producer = producer.build().unwrap();
        for number in numbers {
            let value = format!("{number:0size$}");
            let message = Message::new().value(&value).partition(partition);
            drop(producer.send(&self.topic, message).await.unwrap());
        }
        producer.flush().await.unwrap();
    }

    pub async fn write(&self, partition: i32, numbers: Range<i64>) {
        self.write_sized(partition, numbers, 0).await;
    }

    pub async fn members(&self) -> usize {
        let group = Admin::new(&self.client).describe_group(&self.group).await;
        group.map_or(0, |group| group.members().len())
    }

    /// Waits until the broker says that the group is done with every record.
    pub async fn await_drained(&self) {
        eventually(PATIENCE, async || {
            let lags = Admin::new(&self.client).lag(&self.group).await.unwrap();
            !lags.is_empty() && lags.iter().all(|it| it.lag() == Some(0) || it.end() == 0)
        })
        .await;
    }
}

pub async fn event(member: &mut ShareConsumer) -> ShareEvent {
    within(PATIENCE, member.poll()).await.unwrap()
}

pub async fn next(member: &mut ShareConsumer) -> Acquired {
    match event(member).await {
        ShareEvent::Records(records) => records,
        other => panic!("{other:?}"),
    }
}

/// Each record's number and delivery count.
pub fn seen(records: &Acquired) -> Vec<(i64, u16)> {
    let numbers = records.iter().map(|record| number(record.value()));
    numbers.map(|it| (it, records.delivery_count())).collect()
}

pub fn number(value: Option<&[u8]>) -> i64 {
    str::from_utf8(value.unwrap()).unwrap().parse().unwrap()
}

/// Accepts records until it has `count`, and gives them sorted.
pub async fn accept(member: &mut ShareConsumer, count: usize) -> Vec<(i64, u16)> {
    let mut all = Vec::new();
    while all.len() < count {
        let records = next(member).await;
        all.extend(seen(&records));
        records.accept();
    }
    all.sort_unstable();
    all
}

pub fn once(numbers: impl IntoIterator<Item = i64>) -> Vec<(i64, u16)> {
    numbers.into_iter().map(|number| (number, 1)).collect()
}

#[track_caller]
pub fn assert_says(text: impl ToString, words: &str) {
    let text = text.to_string();
    assert!(text.contains(words), "no {words:?} in: {text}");
}
