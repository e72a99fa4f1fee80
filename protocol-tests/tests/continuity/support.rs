//! What these tests share.

use std::collections::BTreeMap;
use std::time::Duration;

use handover::task::{Context, Input, Processor, Tasks, TasksBuilder};
use handover::time::EventTime;
use handover::{Client, Error, Isolation, Message, Result};
use protocol_tests::{Cluster, JavaRecord, PATIENCE, Shared, eventually_some, unique};

pub const IDLE_TIMEOUT: Duration = Duration::from_millis(500);

/// One broker that is quick to notice expired offsets.
pub async fn kafka() -> &'static Cluster {
    static KAFKA: Shared =
        Shared::new(|kafka| kafka.property("offsets.retention.check.interval.ms", 300));
    KAFKA.get().await
}

/// Another cluster, in which one topic's leader can be slow while another's is not.
pub async fn two_brokers() -> &'static Cluster {
    static KAFKA: Shared = Shared::new(|kafka| kafka.brokers(2));
    KAFKA.get().await
}

pub async fn connect(kafka: &Cluster, id: &str) -> Client {
    let client = Client::builder(kafka.bootstrap()).client_id(id);
    client.connect().await.unwrap()
}

/// A fresh topic whose name starts with `prefix`, all on one broker.
pub async fn topic_on(kafka: &Cluster, broker: i32, prefix: &str, partitions: usize) -> String {
    let (name, replicas) = (unique(prefix), vec![vec![broker]; partitions]);
    kafka.create_topic_on(&name, &replicas, &[]).await;
    name
}

pub fn time_in_value() -> EventTime {
    EventTime::extract(|_, record| str::from_utf8(record.value()?).ok()?.parse().ok())
}

/// Records whose values are these times.
pub fn timed(partition: i32, times: impl IntoIterator<Item = i64>) -> Vec<JavaRecord> {
    let record = |time: i64| JavaRecord::value(time.to_string()).partition(partition);
    times.into_iter().map(record).collect()
}

/// Runs a job, which must not end, until the work is done.
pub async fn during<T>(
    run: impl Future<Output = Result<impl std::fmt::Debug>>,
    work: impl Future<Output = T>,
) -> T {
    tokio::select! {
        ended = Box::pin(run) => panic!("the job ended with {ended:?}"),
        outcome = Box::pin(work) => outcome,
    }
}

#[track_caller]
pub fn assert_mentions(error: &Error, parts: &[&str]) {
    let message = error.to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in {message:?}");
    }
}

/// Writes down each record's time, and whether it was late, in its task's partition of a topic.
#[derive(Clone)]
pub struct Diary {
    kafka: &'static Cluster,
    topic: String,
}

impl Processor for Diary {
    async fn record(&mut self, input: Input<'_>, context: &mut Context) -> Result<()> {
        let time = input.event_time().unwrap().to_string();
        let remark = if input.is_late() { "late" } else { "" };
        let entry = Message::new().key(remark).value(&time);
        context.send(&self.topic, entry.partition(context.task()));
        Ok(())
    }
}

/// What a diary holds.
#[derive(Default)]
pub struct Entries {
    /// By task, in the order seen.
    pub times: BTreeMap<i32, Vec<i64>>,
    pub late: usize,
}

impl Diary {
    pub async fn new(kafka: &'static Cluster, tasks: usize) -> Self {
        let topic = topic_on(kafka, 1, "diary", tasks).await;
        Self { kafka, topic }
    }

    /// What the ids of its tasks' clients start with.
    pub fn id(&self) -> &str {
        &self.topic
    }

    pub async fn tasks(&self, inputs: &[String]) -> TasksBuilder<Self> {
        let (client, diary) = (connect(self.kafka, self.id()).await, self.clone());
        Tasks::builder(&client, self.id(), move |_| diary.clone())
            .topics(inputs)
            .producer(|producer| producer.transactional_id(self.id()))
    }

    /// Waits for at least so many committed entries.
    pub async fn entries(&self, count: usize) -> Entries {
        let java = self.kafka.java().await;
        let records = eventually_some(PATIENCE, async || {
            let records = java.dump(&self.topic, Isolation::ReadCommitted).await;
            (records.len() >= count).then_some(records)
        });
        let mut entries = Entries::default();
        for record in records.await {
            let times = entries.times.entry(record.partition.unwrap()).or_default();
            times.push(record.text().parse().unwrap());
            entries.late += usize::from(record.key.as_deref() == Some(b"late"));
        }
        entries
    }
}
