//! handover as its README teaches it, with default settings apart from those that all clients share.

use handover::{
    Client, Compression, Consumer, Event, GroupConsumer, Message, Producer, ProducerBuilder,
    ShareConsumer, ShareEvent, Start, Step, Stop, Tls, Topic, Transformer, block_on,
};
use workload::modes::{self, Reader, Writer};
use workload::{CLOSE_TIMEOUT, COMMIT_INTERVAL, Fields, Input, Result, Tally, measured};

/// What the peers ask of each partition by default.
const PARTITION_BYTES: usize = 1 << 20;

pub fn serve() -> Result {
    workload::serve(|job| match job.text("mode") {
        "queue" => queue(job),
        _ => modes::run::<Out, In>(job, transform),
    })
}

fn connect(job: &Fields) -> Result<Client> {
    let mut builder = Client::builder(job.text("bootstrap")).client_id("bench");
    if !job.text("ca").is_empty() {
        builder = builder.tls(Tls::new().ca_file(job.text("ca")));
    }
    Ok(block_on(builder.connect())?)
}

pub fn codec(job: &Fields) -> Compression {
    match job.text("codec") {
        "lz4" => Compression::Lz4,
        "zstd" => Compression::Zstd,
        _ => Compression::None,
    }
}

fn configure(producer: ProducerBuilder, job: &Fields) -> ProducerBuilder {
    producer
        .compression(codec(job))
        .linger(job.millis("linger"))
        .batch_bytes(job.get("batch"))
}

struct Out {
    producer: Producer,
    topic: Topic,
}

impl Writer for Out {
    fn open(job: &Fields) -> Result<Self> {
        let producer = configure(Producer::builder(&connect(job)?), job).build()?;
        let topic = block_on(producer.topic(job.text("topic")))?;
        Ok(Self { producer, topic })
    }

    fn send(&self, records: impl Iterator<Item = Input>) -> Result {
        block_on(async {
            for (key, value) in records {
                self.topic
                    .send(Message::new().optional_key(key).value(value))
                    .await?;
            }
            Ok(())
        })
    }

    fn flush(&self) -> Result {
        Ok(block_on(self.producer.flush())?)
    }

    fn close(self) -> Result {
        Ok(block_on(self.producer.close(CLOSE_TIMEOUT))?)
    }
}

enum In {
    Assigned(Box<Consumer>),
    Member(Box<GroupConsumer>),
}

impl Reader for In {
    type Connected = Client;

    fn connect(job: &Fields) -> Result<Client> {
        connect(job)
    }

    fn start(client: Client, job: &Fields) -> Result<Self> {
        let (topic, group, wait) = (job.text("topic"), job.text("group"), job.millis("wait"));
        if group.is_empty() {
            let mut consumer = Consumer::builder(&client)
                .fetch_max_wait(wait)
                .partition_fetch_bytes(PARTITION_BYTES)
                .build()?;
            block_on(consumer.assign_topic(topic, Start::Offset(0), Stop::Never))?;
            return Ok(Self::Assigned(consumer.into()));
        }
        let member = GroupConsumer::builder(&client, group)
            .topics([topic])
            .fetch_max_wait(wait)
            .partition_fetch_bytes(PARTITION_BYTES);
        Ok(Self::Member(member.build()?.into()))
    }

    fn poll(&mut self, mut each: impl FnMut(Option<&[u8]>, &[u8])) -> Result<bool> {
        let event = match self {
            Self::Assigned(consumer) => block_on(consumer.poll())?,
            Self::Member(consumer) => block_on(consumer.poll())?,
        };
        if let Event::Records(batch) = &event {
            for record in batch {
                each(record.key(), record.value().unwrap_or_default());
            }
        }
        Ok(matches!(event, Event::Wakeup))
    }

    fn waker(&self) -> Option<Box<dyn FnOnce() + Send>> {
        let handle = match self {
            Self::Assigned(consumer) => consumer.wakeup_handle(),
            Self::Member(consumer) => consumer.wakeup_handle(),
        };
        Some(Box::new(move || handle.wakeup()))
    }

    fn close(self) -> Result {
        match self {
            Self::Assigned(consumer) => block_on(consumer.close(CLOSE_TIMEOUT))?,
            Self::Member(consumer) => block_on(consumer.close(CLOSE_TIMEOUT))?,
        }
        Ok(())
    }
}

fn queue(job: &Fields) -> Result {
    let member = ShareConsumer::builder(&connect(job)?, job.text("group"));
    let member = member
        .topics([job.text("topic")])
        .fetch_max_wait(job.millis("wait"));
    let (mut member, count) = (member.build()?, job.get("count"));
    measured(|| {
        let mut tally = Tally::default();
        while tally.count < count {
            if let ShareEvent::Records(records) = block_on(member.poll())? {
                for record in &records {
                    tally.add(record.key(), record.value().unwrap_or_default());
                }
                records.accept();
            }
        }
        block_on(member.commit())?;
        Ok(tally.findings())
    })?;
    Ok(block_on(member.close(CLOSE_TIMEOUT))?)
}

fn transform(job: &Fields) -> Result {
    // Building joins the group, so here alone the transactions' set-up is measured too.
    let builder = Transformer::builder(&connect(job)?, job.text("group"))
        .topics([job.text("topic")])
        .commit_interval(COMMIT_INTERVAL)
        .consumer(|consumer| {
            consumer
                .fetch_max_wait(job.millis("wait"))
                .partition_fetch_bytes(PARTITION_BYTES)
        })
        .producer(|producer| configure(producer, job));
    let mut started = None;
    measured(|| {
        let stage = started.insert(block_on(builder.build())?);
        block_on(copy(stage, job.text("output"), job.get("count"))).map(Tally::findings)
    })?;
    started.map_or(Ok(()), |stage| Ok(block_on(stage.close(CLOSE_TIMEOUT))?))
}

async fn copy(stage: &mut Transformer, output: &str, count: usize) -> Result<Tally> {
    let output = stage.topic(output).await?;
    let mut tally = Tally::default();
    loop {
        match stage.poll().await? {
            Step::Input(Event::Records(batch)) => {
                for record in &batch {
                    tally.add(record.key(), record.value().unwrap_or_default());
                    let copy = Message::new()
                        .optional_key(record.key())
                        .optional_value(record.value());
                    stage.send(&output, copy).await?;
                }
                if tally.count >= count {
                    stage.commit_soon();
                }
            }
            Step::Committed if tally.count >= count => return Ok(tally),
            Step::Rewound(cause) => return Err(cause.into()),
            _ => {}
        }
    }
}
