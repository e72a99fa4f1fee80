//! Configuring and starting a transformer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::cycle::Cycle;
use super::fence::Family;
use super::{Phase, Transformer};
use crate::actors::produce::{Producer, ProducerBuilder};
use crate::base::error::Result;
use crate::base::runtime::after;
use crate::client::Client;
use crate::read::consumer::{GroupConsumer, GroupConsumerBuilder};

/// Configures a [`Transformer`]. It starts from the client's properties, if it was given any.
#[derive(Clone, Debug)]
#[must_use]
pub struct TransformerBuilder {
    pub(crate) consumer: GroupConsumerBuilder,
    pub(crate) producer: ProducerBuilder,
    pub(crate) exactly_once: bool,
    commit_interval: Duration,
}

impl TransformerBuilder {
    pub(super) fn new(client: &Client, group: String) -> Self {
        Self {
            consumer: GroupConsumer::builder(client, group),
            producer: Producer::builder(client),
            exactly_once: true,
            commit_interval: Duration::from_millis(100),
        }
    }

    /// The topics to read.
    pub fn topics(self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.consumer(|consumer| consumer.topics(topics))
    }

    /// Configures the reading side. Automatic commits are always off.
    pub fn consumer(
        mut self,
        configure: impl FnOnce(GroupConsumerBuilder) -> GroupConsumerBuilder,
    ) -> Self {
        self.consumer = configure(self.consumer);
        self
    }

    /// Configures the writing side. Each member makes up its own transactional id, which starts with
    /// the group's id; a transactional id set here goes in front of that.
    pub fn producer(mut self, configure: impl FnOnce(ProducerBuilder) -> ProducerBuilder) -> Self {
        self.producer = configure(self.producer);
        self
    }

    /// How long a transaction gathers work, which readers of the output see as delay. Default 100 ms.
    pub fn commit_interval(mut self, interval: Duration) -> Self {
        self.commit_interval = interval.max(Duration::from_millis(1));
        self
    }

    /// Default true. Without it there are no transactions: the output is flushed and then the input
    /// is committed, so a failure can repeat output.
    pub fn exactly_once(mut self, on: bool) -> Self {
        self.exactly_once = on;
        self
    }

    /// Checks the settings and registers the transactional id. The member joins at the first poll.
    ///
    /// # Cancel safety
    /// Cancel safe: nothing has been read or written.
    pub async fn build(self) -> Result<Transformer> {
        let Self {
            mut consumer,
            mut producer,
            exactly_once,
            commit_interval,
        } = self;
        let client = consumer.client.clone();
        let prefix = producer
            .settings
            .transactional_id
            .take()
            .map(|prefix| prefix + "-");
        let mut fencer = None;
        if exactly_once {
            let family = Family::new(&client, &prefix.unwrap_or_default(), &consumer.group_id);
            let id = family.new_id(consumer.group.instance_id.as_deref());
            let gained = Arc::<Notify>::default();
            (consumer.client_id, consumer.gained) = (Some(id.clone()), Some(gained.clone()));
            producer = producer.transactional_id(&id);
            fencer = Some(client.runtime().spawn(family.watch(id, gained)));
        }
        let consumer = consumer.auto_commit(false).build()?;
        let cycle = Cycle {
            client,
            producer: producer.build()?,
            exactly_once,
        };
        if exactly_once {
            cycle.producer.init_transactions().await?;
        }
        cycle.begin()?;
        let next_commit = after(commit_interval);
        Ok(Transformer {
            consumer,
            phase: Phase::Open,
            ready: VecDeque::new(),
            commit_interval,
            next_commit,
            timer: Box::pin(cycle.client.runtime().sleep_until(next_commit)),
            input_had_turn: false,
            releasing: false,
            doom: None,
            cycle,
            _fencer: fencer,
        })
    }
}
