//! Record batches as real brokers store them, with the Java client and librdkafka on the other side.

mod codecs;
mod damage;
mod fields;
mod log_shapes;

use bytes::{Buf, Bytes};
use handover::{
    Client, Consumer, ConsumerBuilder, Event, Header, Message, ProducerBuilder, Record, Start,
    Stop, TimestampType, TopicPartition,
};
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use protocol_tests::raw::topic_name;
use protocol_tests::{Cluster, JavaRecord, PATIENCE, Shared, within};

async fn kafka() -> &'static Cluster {
    static KAFKA: Shared = Shared::new(|kafka| kafka.property("log.cleaner.backoff.ms", 100));
    KAFKA.get().await
}

async fn setup(configs: &[(&str, &str)]) -> (&'static Cluster, Client, String) {
    let kafka = kafka().await;
    let client = Client::connect(kafka.bootstrap()).await.unwrap();
    (kafka, client, kafka.topic_with(1, configs).await)
}

fn first(topic: &str) -> TopicPartition {
    TopicPartition::new(topic, 0)
}

/// Records keyed and valued by their numbers.
fn numbered(numbers: impl IntoIterator<Item = i64>) -> Vec<JavaRecord> {
    let record = |n: i64| JavaRecord::value(n.to_string()).key(n.to_string());
    numbers.into_iter().map(record).collect()
}

fn offsets(records: &[JavaRecord]) -> Vec<i64> {
    records.iter().map(|record| record.offset).collect()
}

/// Our view of a record, in the form in which the Java consumer reports its own.
fn as_java(partition: &TopicPartition, record: Record<'_>) -> JavaRecord {
    let header = |header: Header<'_>| (header.name().into(), header.value().map(Vec::from));
    JavaRecord {
        partition: Some(partition.partition()),
        timestamp: Some(record.timestamp()),
        key: record.key().map(Vec::from),
        value: record.value().map(Vec::from),
        headers: record.headers().map(header).collect(),
        offset: record.offset(),
        log_append_time: record.timestamp_type() == TimestampType::LogAppendTime,
    }
}

/// Polls until the consumer has finished or fails.
async fn drain(consumer: &mut Consumer, records: &mut Vec<JavaRecord>) -> handover::Result<()> {
    loop {
        match within(PATIENCE, consumer.poll()).await? {
            Event::Records(batch) => {
                records.extend(
                    batch
                        .iter()
                        .map(|record| as_java(batch.partition(), record)),
                );
            }
            Event::Finished => return Ok(()),
            _ => {}
        }
    }
}

/// The first partition, from `start` to its present end.
async fn read_from(consumer: ConsumerBuilder, topic: &str, start: i64) -> Vec<JavaRecord> {
    let (mut consumer, mut records) = (consumer.build().unwrap(), Vec::new());
    consumer.assign(first(topic), Start::Offset(start), Stop::Latest);
    drain(&mut consumer, &mut records).await.unwrap();
    records
}

async fn read(client: &Client, topic: &str) -> Vec<JavaRecord> {
    read_from(Consumer::builder(client), topic, 0).await
}

/// Sends the records with our producer, which lingers until the close.
async fn write(producer: ProducerBuilder, topic: &str, records: &[JavaRecord]) {
    let producer = producer.linger(PATIENCE).build().unwrap();
    let topic = producer.topic(topic).await.unwrap();
    for record in records {
        let headers = record.headers.iter().map(|(name, value)| match value {
            Some(value) => Header::new(name, value),
            None => Header::null(name),
        });
        let headers: Vec<_> = headers.collect();
        let mut message = Message::new()
            .headers(&headers)
            .optional_key(record.key.as_deref())
            .optional_value(record.value.as_deref());
        if let Some(timestamp) = record.timestamp {
            message = message.timestamp(timestamp);
        }
        topic.send(message).await.unwrap();
    }
    producer.close(PATIENCE).await.unwrap();
}

/// A batch as the broker sends it, to prove that a test has set up the case it is named for.
struct Stored {
    size: usize,
    codec: u8,
    count: i32,
    records: Bytes,
}

async fn stored(kafka: &Cluster, topic: &str) -> Vec<Stored> {
    let (mut batches, mut offset) = (Vec::new(), 0);
    loop {
        let partition = FetchPartition::default().with_fetch_offset(offset);
        let topic = FetchTopic::default()
            .with_topic(topic_name(topic))
            .with_partitions(vec![partition.with_partition_max_bytes(i32::MAX)]);
        let reply = kafka
            .call(1, 11, &FetchRequest::default().with_topics(vec![topic]))
            .await;
        let mut bytes = reply.responses[0].partitions[0].records.clone().unwrap();
        if bytes.is_empty() {
            return batches;
        }
        while !bytes.is_empty() {
            let batch = bytes.split_to(12 + (&bytes[8..]).get_u32() as usize);
            offset = (&batch[..]).get_i64() + i64::from((&batch[23..]).get_i32()) + 1;
            batches.push(Stored {
                size: batch.len(),
                codec: batch[22] & 7,
                count: (&batch[57..]).get_i32(),
                records: batch.slice(61..),
            });
        }
    }
}
