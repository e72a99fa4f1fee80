//! A topic of one partition that keeps every record, where a job's copies settle things by who wrote first.

use crate::actors::admin::InternalTopic;
use crate::actors::fetch::{Assignment, Replay};
use crate::actors::produce::{Message, Producer};
use crate::base::error::Result;
use crate::base::types::{Start, Stop, TopicPartition};
use crate::client::Client;
use crate::protocol::record::Record;

pub(crate) struct Logbook {
    client: Client,
    partition: TopicPartition,
}

impl Logbook {
    /// Creates or checks the topic. `role` is what errors call it.
    pub async fn open(
        client: &Client,
        role: &'static str,
        topic: &str,
        replication: Option<i16>,
    ) -> Result<Self> {
        logbook(role, topic, replication).ensure(client).await?;
        Ok(Self::at(client, topic))
    }

    /// The topic, if it exists and is a logbook whose records `is_own` would take.
    pub async fn existing(
        client: &Client,
        topic: &str,
        is_own: fn(Record<'_>) -> bool,
    ) -> Result<Option<Self>> {
        let telling = ["cleanup.policy", "retention.ms", "retention.bytes"];
        let found = logbook("logbook", topic, None).recognise(client, &telling, is_own);
        Ok(found.await?.map(|_| Self::at(client, topic)))
    }

    /// A topic that is known to be one.
    pub fn at(client: &Client, topic: &str) -> Self {
        Self {
            client: client.clone(),
            partition: TopicPartition::new(topic, 0),
        }
    }

    /// Gives `visit` each record's value, in order. Its error gets the record's place.
    pub async fn read(&self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (log, everything) = (
            &self.partition,
            Assignment::new(Start::Earliest, Stop::Latest),
        );
        let mut replay = Replay::new(&self.client, Replay::settings(&self.client))?;
        replay.add(log.clone(), everything);
        while let Some(batch) = replay.next().await? {
            for record in &batch {
                let offset = record.offset();
                visit(record.value().unwrap_or_default()).map_err(|error| {
                    let place = format_args!("the record at offset {offset} of {log}");
                    error.context(place).at_offset(log, offset)
                })?;
            }
        }
        Ok(())
    }

    /// Copies may race to write, so what counts is what is read back.
    pub async fn propose(&self, value: &[u8]) -> Result<()> {
        let producer = Producer::builder(&self.client).for_internal_use().build()?;
        let message = Message::new().partition(0).value(value);
        let written = producer.send_and_wait(self.partition.topic(), message);
        written.await.map(drop)
    }
}

fn logbook(role: &'static str, topic: &str, replication: Option<i16>) -> InternalTopic {
    const DANGER: &str = "its records would not be kept for ever";
    InternalTopic::new(role, topic, replication)
        .require("cleanup.policy", "delete", DANGER)
        .require("retention.ms", "-1", DANGER)
        .require("retention.bytes", "-1", DANGER)
}
