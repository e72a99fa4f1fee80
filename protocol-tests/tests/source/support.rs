use std::ops::Range;
use std::task::Poll;
use std::time::Duration;

use handover::source::{
    Enumerator, EnumeratorEvent, Source, SourceBuilder, SplitReader, SplitUpdate, Subscription,
};
use handover::time::{Activity, EventTime, RecordTime};
use handover::{Client, Event, TopicPartition};
use protocol_tests::proxy::{ApiKey, Fault, Rule};
use protocol_tests::{Cluster, JavaProducer, JavaRecord, PATIENCE, unique, within};

pub const SOON: Duration = Duration::from_millis(100);

/// A client, and the id by which the proxy knows it.
pub async fn connect(kafka: &Cluster) -> (Client, String) {
    protocol_tests::init_tracing();
    let id = unique("source");
    let client = Client::builder(kafka.bootstrap())
        .client_id(&id)
        .missing_topic_timeout(10 * SOON);
    (client.connect().await.unwrap(), id)
}

pub fn tp(topic: &str, partition: i32) -> TopicPartition {
    TopicPartition::new(topic, partition)
}

/// Each number is both a record's value and its timestamp.
pub fn records(partition: i32, numbers: impl IntoIterator<Item = i64>) -> Vec<JavaRecord> {
    let record = |n: i64| JavaRecord {
        timestamp: Some(n),
        ..JavaRecord::value(n.to_string()).partition(partition)
    };
    numbers.into_iter().map(record).collect()
}

/// Writes in batches of about 60 records.
pub async fn write(
    kafka: &Cluster,
    topic: &str,
    partition: i32,
    numbers: impl IntoIterator<Item = i64>,
) {
    let records = records(partition, numbers);
    kafka
        .java()
        .await
        .produce(topic, &[("batch.size", "1024")], &records)
        .await;
}

pub async fn transactional(kafka: &Cluster) -> JavaProducer {
    kafka
        .java()
        .await
        .producer(&[("transactional.id", &unique("txn"))])
        .await
}

/// Keeps a client's periodic discovery from seeing anything until the rule is dropped.
pub async fn blindfold(kafka: &Cluster, client_id: &str) -> Rule {
    let rule = kafka
        .proxy()
        .on(client_id)
        .api(ApiKey::Metadata)
        .inject(Fault::HoldRequest);
    rule.await_hits(1).await;
    rule
}

pub fn source(client: &Client, topic: &str) -> SourceBuilder {
    Source::builder(client, Subscription::topics([topic])).fetch_max_wait(SOON)
}

pub async fn readers(builder: SourceBuilder) -> Vec<SplitReader> {
    within(PATIENCE, builder.build()).await.unwrap().1
}

/// The enumerator's next update, after a trip through its wire form.
pub async fn next_update(enumerator: &mut Enumerator) -> SplitUpdate {
    match within(PATIENCE, enumerator.poll()).await.unwrap() {
        EnumeratorEvent::Send { update, .. } => {
            SplitUpdate::from_bytes(&update.to_bytes()).unwrap()
        }
        other => panic!("{other:?}"),
    }
}

pub fn idling() -> EventTime {
    EventTime::kafka_timestamp().idle_timeout(3 * SOON)
}

pub fn numbers(ranges: impl IntoIterator<Item = Range<i64>>) -> Vec<i64> {
    ranges.into_iter().flatten().collect()
}

/// What a stream has delivered.
#[derive(Debug, Default)]
pub struct Log {
    pub values: Vec<i64>,
    pub late: Vec<i64>,
    pub watermarks: Vec<i64>,
    /// `Idle`, `Active`, `Records` and the like, without repeats in a row.
    pub kinds: Vec<String>,
    pub lost: Vec<TopicPartition>,
    pub finished: usize,
}

impl Log {
    pub fn note(&mut self, event: &Event) {
        let kind = match event {
            Event::Records(batch) => {
                for (record, time) in batch.timed() {
                    let value = str::from_utf8(record.value().unwrap())
                        .unwrap()
                        .parse()
                        .unwrap();
                    self.values.push(value);
                    self.late
                        .extend(matches!(time, RecordTime::Late(_)).then_some(value));
                }
                "Records"
            }
            Event::Watermark(watermark) => return self.watermarks.push(*watermark),
            Event::Lost(partitions) => return self.lost.extend_from_slice(partitions),
            Event::Finished => return self.finished += 1,
            Event::Idle => "Idle",
            Event::Active => "Active",
            _ => return,
        };
        self.kinds.push(kind.to_owned());
        self.kinds.dedup();
    }

    pub fn sorted(&self) -> Vec<i64> {
        let mut values = self.values.clone();
        values.sort_unstable();
        values
    }

    pub fn is_idle(&self) -> bool {
        self.kinds.last().is_some_and(|kind| kind == "Idle")
    }

    pub async fn until(&mut self, readers: &mut [SplitReader], done: impl Fn(&Self) -> bool) {
        let reading = async {
            while !done(self) {
                self.note(&next(readers).await.1);
            }
        };
        let timed_out = tokio::time::timeout(PATIENCE, reading).await.is_err();
        assert!(
            !timed_out,
            "stuck after {} records and {:?}",
            self.values.len(),
            self.kinds
        );
    }

    pub async fn count(&mut self, readers: &mut [SplitReader], count: usize) {
        self.until(readers, |log| log.values.len() >= count).await;
    }

    /// Polls until the first reader finds a partition idle, which need not give an event.
    pub async fn until_idle(&mut self, readers: &mut [SplitReader], partition: &TopicPartition) {
        within(PATIENCE, async {
            while readers[0].time_progress(partition).unwrap().activity() != Activity::Idle {
                self.linger(readers, SOON).await;
            }
        })
        .await;
    }

    /// Keeps polling for a while, to show that something does not happen.
    pub async fn linger(&mut self, readers: &mut [SplitReader], time: Duration) {
        tokio::time::timeout(time, self.until(readers, |_| false))
            .await
            .ok();
    }
}

/// The next event of any reader, with that reader's index. Earlier readers go first.
pub async fn next(readers: &mut [SplitReader]) -> (usize, Event) {
    let mut polls: Vec<_> = readers
        .iter_mut()
        .map(|reader| Box::pin(reader.poll()))
        .collect();
    std::future::poll_fn(|cx| {
        let ready =
            |(index, poll): (usize, &mut _)| match Future::poll(std::pin::Pin::new(poll), cx) {
                Poll::Ready(event) => Some((index, handover::Result::<Event>::unwrap(event))),
                Poll::Pending => None,
            };
        let mut finished = None;
        for (index, event) in polls.iter_mut().enumerate().filter_map(ready) {
            match event {
                // It comes again at every poll, and would keep later readers from their turn.
                Event::Finished => finished = finished.or(Some((index, event))),
                _ => return Poll::Ready((index, event)),
            }
        }
        finished.map_or(Poll::Pending, Poll::Ready)
    })
    .await
}

/// Reads a bounded source to its end. Finished readers stay alive, as they would in an engine.
pub async fn drain(mut readers: Vec<SplitReader>, mut see: impl FnMut(&Event)) -> Log {
    let (mut log, mut finished) = (Log::default(), Vec::new());
    while !readers.is_empty() {
        let (index, event) = within(PATIENCE, next(&mut readers)).await;
        see(&event);
        log.note(&event);
        if matches!(event, Event::Finished) {
            finished.push(readers.remove(index));
        }
    }
    log
}

pub async fn read_all(builder: SourceBuilder) -> Vec<i64> {
    drain(readers(builder).await, |_| {}).await.sorted()
}
