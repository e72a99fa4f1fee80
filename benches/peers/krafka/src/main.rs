//! krafka on a current-thread runtime, where it uses the least CPU, with its record limits raised.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use krafka::auth::{AuthConfig, TlsConfig};
use krafka::consumer::{AutoOffsetReset, Consumer, GroupProtocol, IsolationLevel, TopicPartition};
use krafka::producer::{Acks, Producer, ProducerBuilder, TopicPartitionOffset};
use krafka::{CloseOptions, Compression, Kafka, KrafkaError, Record};
use tokio::runtime::{Builder, Runtime};
use workload::modes::{self, Reader, Writer};
use workload::{
    BUFFER_BYTES, CLOSE_TIMEOUT, COMMIT_INTERVAL, Fields, Input, Result, Tally, measured,
};

const PATIENCE: Duration = Duration::from_secs(30);

fn main() -> Result {
    workload::serve(|job| match job.text("mode") {
        "queue" => queue(job),
        _ => modes::run::<Out, In>(job, transform),
    })
}

fn wait<T>(future: impl Future<Output = krafka::Result<T>>) -> Result<T> {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        Builder::new_current_thread()
            .enable_all()
            .build()
            .expect("a runtime")
    });
    Ok(RUNTIME.block_on(future)?)
}

fn connect(job: &Fields) -> Result<Kafka> {
    let mut builder = Kafka::builder(job.text("bootstrap"))
        .client_id("bench")
        .request_timeout(2 * PATIENCE);
    if !job.text("ca").is_empty() {
        builder = builder.security(AuthConfig::ssl(
            TlsConfig::new().with_ca_cert(job.text("ca")),
        ));
    }
    wait(builder.connect())
}

fn producer(job: &Fields) -> Result<ProducerBuilder> {
    let codec = match job.text("codec") {
        "lz4" => Compression::Lz4,
        "zstd" => Compression::Zstd,
        _ => Compression::None,
    };
    Ok(connect(job)?
        .producer()
        .acks(Acks::All)
        .idempotent(true)
        .compression(codec)
        .linger(job.millis("linger"))
        .batch_size(job.get("batch"))
        .buffer_memory(BUFFER_BYTES)
        .metrics_push(false))
}

struct Out {
    producer: Producer,
    topic: String,
}

impl Writer for Out {
    fn open(job: &Fields) -> Result<Self> {
        Ok(Self {
            producer: wait(producer(job)?.build())?,
            topic: job.text("topic").into(),
        })
    }

    fn send(&self, records: impl Iterator<Item = Input>) -> Result {
        wait(async {
            for (key, value) in records {
                let mut record = Record::new(&self.topic, value);
                record.key = key.map(Into::into);
                drop(self.producer.enqueue(record).await?);
            }
            Ok(())
        })
    }

    fn flush(&self) -> Result {
        wait(self.producer.flush())
    }

    fn close(self) -> Result {
        wait(self.producer.close())
    }
}

struct In(Arc<Consumer>);

impl Reader for In {
    type Connected = Consumer;

    fn connect(job: &Fields) -> Result<Consumer> {
        let (kafka, group) = (connect(job)?, job.text("group"));
        let builder = if group.is_empty() {
            kafka.consumer_without_group()
        } else {
            kafka.consumer(group).group_protocol(GroupProtocol::Classic)
        };
        let builder = builder
            .enable_auto_commit(!group.is_empty() && job.text("mode") != "transform")
            .auto_offset_reset(AutoOffsetReset::Earliest)
            .isolation_level(IsolationLevel::ReadCommitted)
            .fetch_max_wait(job.millis("wait"))
            .max_poll_records(10_000)
            // Records decoded beyond this are dropped and fetched again, so it covers a whole reply.
            .max_buffered_records(500_000)
            .metrics_push(false);
        wait(builder.build())
    }

    fn start(consumer: Consumer, job: &Fields) -> Result<Self> {
        let (topic, partitions) = (job.text("topic"), 0..job.get("partitions"));
        if job.text("group").is_empty() {
            wait(consumer.assign(topic, partitions.clone().collect()))?;
            wait(consumer.seek_many(
                partitions.map(|partition| (TopicPartition::new(topic, partition), 0)),
            ))?;
        } else {
            wait(consumer.subscribe([topic]))?;
        }
        Ok(Self(Arc::new(consumer)))
    }

    fn poll(&mut self, mut each: impl FnMut(Option<&[u8]>, &[u8])) -> Result<bool> {
        wait(async {
            match self.0.poll(PATIENCE).await {
                Err(KrafkaError::Wakeup) => Ok(true),
                polled => {
                    for record in polled? {
                        each(
                            record.key.as_deref(),
                            record.value.as_deref().unwrap_or_default(),
                        );
                    }
                    Ok(false)
                }
            }
        })
    }

    fn waker(&self) -> Option<Box<dyn FnOnce() + Send>> {
        let consumer = self.0.clone();
        Some(Box::new(move || consumer.wakeup()))
    }

    fn close(self) -> Result {
        wait(async {
            match self
                .0
                .close_with(CloseOptions::new().timeout(CLOSE_TIMEOUT))
                .await
            {
                Err(KrafkaError::Timeout { .. }) => Ok(()),
                closed => closed,
            }
        })
    }
}

fn queue(job: &Fields) -> Result {
    let builder = (connect(job)?.share_consumer(job.text("group")))
        .fetch_max_wait(job.millis("wait"))
        .max_poll_records(10_000)
        .batch_size(10_000)
        .metrics_push(false);
    let (member, count) = (wait(builder.build())?, job.get("count"));
    measured(|| {
        wait(async {
            member.subscribe([job.text("topic")]).await?;
            let mut tally = Tally::default();
            while tally.count < count {
                for record in member.poll(PATIENCE).await? {
                    tally.add(
                        record.key.as_deref(),
                        record.value.as_deref().unwrap_or_default(),
                    );
                }
            }
            member.commit().await?;
            Ok(tally.findings())
        })
    })?;
    wait(member.close())
}

fn transform(job: &Fields) -> Result {
    let (topic, output) = (job.text("topic"), job.text("output"));
    let builder = producer(job)?.transaction_timeout(Duration::from_secs(120));
    let producer = wait(builder.build_transactional(job.text("group")))?;
    wait(producer.partitions_for(output))?;
    let (connected, count) = (In::connect(job)?, job.get("count"));
    let mut started = None;
    measured(|| {
        let In(consumer) = started.insert(In::start(connected, job)?);
        let mut tally = Tally::default();
        while tally.count < count {
            producer.begin()?;
            let (mut next, began) = (BTreeMap::new(), Instant::now());
            wait(async {
                while tally.count < count && (next.is_empty() || began.elapsed() < COMMIT_INTERVAL)
                {
                    for input in consumer.poll(PATIENCE).await? {
                        let value = input.value.unwrap_or_default();
                        tally.add(input.key.as_deref(), &value);
                        next.insert(input.partition, input.offset + 1);
                        let mut record = Record::new(output, value);
                        record.key = input.key;
                        drop(producer.enqueue(record).await?);
                    }
                }
                Ok(())
            })?;
            let offsets: Vec<_> = next
                .into_iter()
                .map(|(partition, offset)| TopicPartitionOffset::new(topic, partition, offset))
                .collect();
            let membership =
                wait(async { Ok(consumer.group_metadata().await) })?.ok_or("not in a group")?;
            wait(producer.send_offsets(&offsets, &membership))?;
            wait(producer.commit())?;
        }
        Ok(tally.findings())
    })?;
    wait(producer.close())?;
    started.map_or(Ok(()), In::close)
}
