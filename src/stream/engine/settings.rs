//! What the builders of transformers, shuffle stages and tasks have in common.

use std::sync::Arc;
use std::time::Duration;

use crate::actors::group::Mailbox;
use crate::actors::produce::{Producer, ProducerBuilder};
use crate::client::Client;
use crate::read::consumer::{GroupConsumer, GroupConsumerBuilder};

/// A member hears of a rebalance at its next heartbeat, and work that moves is paused until all have.
const HEARTBEAT: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
pub(crate) struct EngineSettings {
    pub consumer: GroupConsumerBuilder,
    pub producer: ProducerBuilder,
    pub exactly_once: bool,
    pub commit_interval: Duration,
    pub accept_lost_input: bool,
    pub mailbox: Option<Arc<Mailbox>>,
}

impl EngineSettings {
    pub fn new(client: &Client, group: String) -> Self {
        Self {
            // A file's explicit marks are for plain consumers. Here they would commit output without its input.
            consumer: GroupConsumer::builder(client, group)
                .explicit_marks(false)
                .heartbeat_interval(client.settings().group.heartbeat_interval.min(HEARTBEAT))
                .isolation(client.settings().stream_isolation),
            producer: Producer::builder(client).ending_when_dropped(),
            exactly_once: true,
            commit_interval: Duration::from_millis(100),
            accept_lost_input: false,
            mailbox: None,
        }
    }
}

/// Expands, inside a builder's `impl`, to setters for the `EngineSettings` at `self.engine`.
macro_rules! engine_setters {
    () => {
        /// Configures the reading side. Automatic commits are always off, and heartbeats start out at most 250 ms apart.
        pub fn consumer(
            mut self,
            configure: impl FnOnce($crate::GroupConsumerBuilder) -> $crate::GroupConsumerBuilder,
        ) -> Self {
            self.engine.consumer = configure(self.engine.consumer);
            self
        }

        /// Configures the writing side. Each member makes up its own transactional id, which starts
        /// with the group's id; a transactional id set here goes in front of that.
        pub fn producer(
            mut self,
            configure: impl FnOnce($crate::ProducerBuilder) -> $crate::ProducerBuilder,
        ) -> Self {
            self.engine.producer = configure(self.engine.producer);
            self
        }

        /// How long a transaction gathers work, which readers of the output see as delay. It ends
        /// sooner when it is full, or when a timeout comes near. Default 100 ms.
        pub fn commit_interval(mut self, interval: ::std::time::Duration) -> Self {
            self.engine.commit_interval = interval;
            self
        }

        /// Default true. Without it there are no transactions: the output is flushed and then the
        /// input is committed, so a failure can repeat output. Tasks that have stores always use
        /// transactions, since nothing else can fence a former owner's writes.
        pub fn exactly_once(mut self, on: bool) -> Self {
            self.engine.exactly_once = on;
            self
        }
    };
    (job) => {
        $crate::stream::engine::engine_setters!();

        /// Whether to go on, with a warning, when input that the job has not read is gone: deleted
        /// by retention, cut by an election, or lost with its topic. Default false: `run` fails and
        /// names the partition and the offsets.
        pub fn accept_lost_input(mut self, accept: bool) -> Self {
            self.engine.accept_lost_input = accept;
            self
        }
    };
}

pub(crate) use engine_setters;
