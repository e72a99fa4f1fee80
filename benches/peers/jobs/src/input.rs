//! Writing a work's input topics.

use std::time::UNIX_EPOCH;

use handover::{Message, Producer, Topic};
use protocol_tests::{PATIENCE, unique};
use workload::Result;

use crate::broker::Broker;

pub const MINUTE: i64 = 60_000;
/// How far an event may trail the newest, in milliseconds. The jobs allow a second more.
pub const DISORDER: i64 = 3000;
/// Kafka Streams moves a partition's time on only when a record reaches it. So the events that
/// trail an input have enough keys to reach every partition.
pub const TRAILING_KEYS: u32 = 200;

pub fn now() -> i64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}

/// A whole minute at which `span` milliseconds of events can begin. It is recent, since Kafka
/// Streams' own topics delete old event times, and leaves the trailing events in the past too.
pub fn recent_start(span: i64) -> i64 {
    ((now() - span) / MINUTE - 2) * MINUTE
}

/// Topics whose names begin with `name`.
pub struct Feed<'a> {
    pub name: String,
    broker: &'a Broker,
    producer: Producer,
    partitions: i32,
}

pub struct InputTopic {
    topic: Topic,
    partitions: i32,
}

impl<'a> Feed<'a> {
    pub fn new(broker: &'a Broker, partitions: i32) -> Result<Self> {
        Ok(Self {
            name: unique("input"),
            broker,
            producer: Producer::builder(&broker.client).build()?,
            partitions,
        })
    }

    pub async fn topic(&self, suffix: &str) -> Result<InputTopic> {
        let (name, partitions) = (format!("{}{suffix}", self.name), self.partitions);
        self.broker.kafka.create_topic(&name, partitions, &[]).await;
        let topic = self.producer.topic(&name).await?;
        Ok(InputTopic { topic, partitions })
    }

    /// Returns the name once the broker has everything.
    pub async fn close(self) -> Result<String> {
        self.producer.close(PATIENCE).await?;
        Ok(self.name)
    }
}

impl InputTopic {
    /// Sends to the partition whose turn it is.
    pub async fn deal(&self, turn: u64, event: &str) -> Result {
        let partition = (turn % self.partitions as u64) as i32;
        let message = Message::new().partition(partition).value(event);
        self.topic.send(message).await?;
        Ok(())
    }

    pub async fn send_to_all(&self, event: &str) -> Result {
        for turn in 0..self.partitions {
            self.deal(turn as u64, event).await?;
        }
        Ok(())
    }
}
