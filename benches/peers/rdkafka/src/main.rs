//! librdkafka through the `rdkafka` crate's cheapest interfaces, `BaseProducer` and `BaseConsumer`.

use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use workload::modes::{self, Reader, Writer};
use workload::{BUFFER_BYTES, COMMIT_INTERVAL, Fields, Input, Result, Tally, measured};

const PATIENCE: Duration = Duration::from_secs(30);
const MOMENT: Duration = Duration::from_millis(1);

fn main() -> Result {
    workload::serve(|job| modes::run::<Out, In>(job, transform))
}

fn config(job: &Fields) -> ClientConfig {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", job.text("bootstrap"))
        .set("client.id", "bench")
        .set("socket.nagle.disable", "true")
        .set("enable.metrics.push", "false");
    if !job.text("ca").is_empty() {
        config
            .set("security.protocol", "ssl")
            .set("ssl.ca.location", job.text("ca"));
    }
    config
}

struct Out {
    producer: BaseProducer,
    topic: String,
}

impl Out {
    fn to(topic: &str, config: &mut ClientConfig, job: &Fields) -> Result<Self> {
        let producer = config
            .set("enable.idempotence", "true")
            .set("acks", "all")
            .set("compression.codec", job.text("codec"))
            .set("linger.ms", job.text("linger"))
            .set("batch.size", job.text("batch"))
            .set("batch.num.messages", "1000000")
            .set(
                "queue.buffering.max.kbytes",
                (BUFFER_BYTES >> 10).to_string(),
            )
            .set("delivery.report.only.error", "true")
            .create()?;
        Ok(Self {
            producer,
            topic: topic.into(),
        })
    }

    fn send_one(&self, key: Option<&[u8]>, value: &[u8]) -> Result {
        let mut record = BaseRecord {
            key,
            ..BaseRecord::to(&self.topic).payload(value)
        };
        loop {
            match self.producer.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), returned)) => {
                    record = returned
                }
                Err((error, _)) => return Err(error.into()),
            }
            self.producer.poll(MOMENT);
        }
    }
}

impl Writer for Out {
    fn open(job: &Fields) -> Result<Self> {
        Self::to(job.text("topic"), &mut config(job), job)
    }

    fn send(&self, mut records: impl Iterator<Item = Input>) -> Result {
        records.try_for_each(|(key, value)| self.send_one(key, value))
    }

    /// The crate's own `flush` looks only every 100 ms.
    fn flush(&self) -> Result {
        while self.producer.in_flight_count() > 0 {
            self.producer.poll(MOMENT);
        }
        Ok(())
    }

    fn close(self) -> Result {
        self.flush()
    }
}

struct In(BaseConsumer);

impl Reader for In {
    type Connected = BaseConsumer;

    fn connect(job: &Fields) -> Result<BaseConsumer> {
        let group = job.text("group");
        let commits = !group.is_empty() && job.text("mode") != "transform";
        let consumer: BaseConsumer = config(job)
            .set("group.id", if group.is_empty() { "unused" } else { group })
            .set("enable.auto.commit", commits.to_string())
            .set("enable.auto.offset.store", commits.to_string())
            .set("auto.offset.reset", "earliest")
            .set("isolation.level", "read_committed")
            .set("check.crcs", "true")
            .set("fetch.wait.max.ms", job.text("wait"))
            .set("fetch.queue.backoff.ms", "1")
            .create()?;
        consumer.fetch_metadata(Some(job.text("topic")), PATIENCE)?;
        Ok(consumer)
    }

    fn start(consumer: BaseConsumer, job: &Fields) -> Result<Self> {
        let topic = job.text("topic");
        if job.text("group").is_empty() {
            let mut partitions = TopicPartitionList::new();
            for partition in 0..job.get("partitions") {
                partitions.add_partition_offset(topic, partition, Offset::Offset(0))?;
            }
            consumer.assign(&partitions)?;
        } else {
            consumer.subscribe(&[topic])?;
        }
        Ok(Self(consumer))
    }

    fn poll(&mut self, mut each: impl FnMut(Option<&[u8]>, &[u8])) -> Result<bool> {
        if let Some(message) = self.0.poll(PATIENCE).transpose()? {
            each(message.key(), message.payload().unwrap_or_default());
        }
        Ok(false)
    }

    fn waker(&self) -> Option<Box<dyn FnOnce() + Send>> {
        None
    }

    fn close(self) -> Result {
        Ok(())
    }
}

fn transform(job: &Fields) -> Result {
    let out = Out::to(
        job.text("output"),
        config(job).set("transactional.id", job.text("group")),
        job,
    )?;
    let producer = &out.producer;
    producer.init_transactions(PATIENCE)?;
    producer
        .client()
        .fetch_metadata(Some(&out.topic), PATIENCE)?;
    let (connected, count) = (In::connect(job)?, job.get("count"));
    let mut started = None;
    measured(|| {
        let In(consumer) = started.insert(In::start(connected, job)?);
        let mut tally = Tally::default();
        while tally.count < count {
            producer.begin_transaction()?;
            let (before, began) = (tally.count, Instant::now());
            while tally.count < count
                && (tally.count == before || began.elapsed() < COMMIT_INTERVAL)
            {
                if let Some(message) = consumer.poll(PATIENCE).transpose()? {
                    let value = message.payload().unwrap_or_default();
                    tally.add(message.key(), value);
                    out.send_one(message.key(), value)?;
                }
            }
            let membership = consumer.group_metadata().ok_or("not in a group")?;
            producer.send_offsets_to_transaction(&consumer.position()?, &membership, PATIENCE)?;
            out.flush()?;
            producer.commit_transaction(PATIENCE)?;
        }
        Ok(tally.findings())
    })
}
