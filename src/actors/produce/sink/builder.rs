//! Configuring and starting a sink.

use std::time::Duration;

use super::recovery::Recovery;
use super::writing::Sink;
use crate::actors::produce::builder::ProducerBuilder;
use crate::actors::produce::prepared::{LONGEST_NAME, Prepared, Writer};
use crate::actors::produce::producer::Producer;
use crate::actors::produce::session::IdPool;
use crate::base::error::{Error, Result};
use crate::client::Client;
use crate::config::ProducerSettings;

/// The most that a stock broker allows. It has to cover a checkpoint and a restart.
const USUAL_TIMEOUT: Duration = Duration::from_secs(900);
/// Every start registers twice as many ids.
const MOST_PENDING: usize = 1000;

/// Configures a [`Sink`], starting from the client's properties.
#[derive(Clone, Debug)]
#[must_use]
pub struct SinkBuilder {
    client: Client,
    name: String,
    producer: ProducerBuilder,
    index: usize,
    count: usize,
    max_pending: usize,
    checkpoint: Option<Vec<Prepared>>,
    accept_lost_output: bool,
}

impl Sink {
    /// Starts configuring one writer of the sink `name`. Its transactional ids begin with that name,
    /// which must be unique in the cluster and the same in every run.
    pub fn builder(client: &Client, name: impl Into<String>) -> SinkBuilder {
        let mut producer = Producer::builder(client);
        let timeout = &mut producer.settings.transaction_timeout;
        if *timeout == ProducerSettings::default().transaction_timeout {
            *timeout = USUAL_TIMEOUT;
        }
        SinkBuilder {
            client: client.clone(),
            name: name.into(),
            producer,
            index: 0,
            count: 1,
            max_pending: 4,
            checkpoint: None,
            accept_lost_output: false,
        }
    }
}

impl SinkBuilder {
    /// Makes this writer number `index`, from zero, of the `count` that run together. The count may
    /// change from run to run. By default there is one writer.
    pub fn writer(mut self, index: usize, count: usize) -> Self {
        (self.index, self.count) = (index, count);
        self
    }

    /// Resumes from the latest complete checkpoint. Give every writer all of its tokens, one of each
    /// writer that took it. Without this, all that earlier writers left open is aborted.
    pub fn restore(mut self, tokens: impl IntoIterator<Item = Prepared>) -> Self {
        self.checkpoint = Some(tokens.into_iter().collect());
        self
    }

    /// Whether a restore goes on, with a warning, past a transaction that is lost or that the broker
    /// has forgotten. Default false.
    pub fn accept_lost_output(mut self, accept: bool) -> Self {
        self.accept_lost_output = accept;
        self
    }

    /// How many prepared transactions may wait for their commit, from 1 to 1,000. Default 4. A writer
    /// has twice as many transactional ids, and one more.
    pub fn max_pending(mut self, transactions: usize) -> Self {
        self.max_pending = transactions;
        self
    }

    /// Changes the producer's settings. Its `transaction_timeout` is 15 minutes by default, and a
    /// `transactional_id` goes in front of the sink's name, as `PREFIX-NAME`.
    pub fn producer(mut self, configure: impl FnOnce(ProducerBuilder) -> ProducerBuilder) -> Self {
        self.producer = configure(self.producer);
        self
    }

    /// Commits this writer's share of the checkpoint, aborts what else its predecessors left open, and
    /// fences them. The sink then takes records. It needs Kafka 3.0.
    ///
    /// # Errors
    /// If a setting is wrong, a token is missing, or the checkpoint cannot be
    /// [committed](Prepared::commit). Nothing has been aborted then. After a failure that
    /// [is retriable](Error::is_retriable), build again.
    ///
    /// # Cancel safety
    /// Part of that work may be done. Building again with the same checkpoint does the rest.
    pub async fn build(self) -> Result<Sink> {
        let writer = self.identify()?;
        let mut producer = self.producer.transactional_id(&writer.sink);
        producer.check()?;
        self.client.cluster().contacted().await;
        let recovery = Recovery {
            client: &self.client,
            writer: &writer,
            max_pending: self.max_pending,
            timeout: producer.settings.transaction_timeout,
            accept_lost_output: self.accept_lost_output,
            legacies: producer.legacies.get_or_insert_default(),
        };
        let roster = recovery.run(self.checkpoint.as_deref()).await?;
        let pool = IdPool::new(writer, roster);
        let producer = producer.start(Some(pool.clone()))?;
        producer.init_transactions().await?;
        producer.begin_transaction()?;
        Ok(Sink::new(self.client, producer, pool))
    }

    fn identify(&self) -> Result<Writer> {
        let Self { index, count, .. } = *self;
        let sink = match &self.producer.settings.transactional_id {
            Some(prefix) => format!("{prefix}-{}", self.name),
            None => self.name.clone(),
        };
        if self.name.is_empty() || sink.len() > LONGEST_NAME {
            let message = format!("a sink's name must have from 1 to {LONGEST_NAME} bytes");
            return Err(Error::config(message));
        }
        if !(1..=MOST_PENDING).contains(&self.max_pending) {
            let message = format!("max_pending of sink `{sink}` must be from 1 to {MOST_PENDING}");
            return Err(Error::config(message));
        }
        match (u32::try_from(index), u32::try_from(count)) {
            (Ok(index), Ok(count)) if index < count => Ok(Writer {
                sink,
                index,
                count,
                life: uuid::Uuid::new_v4().as_u64_pair().1,
            }),
            _ => Err(Error::config(format!(
                "sink `{sink}` cannot have writer {index} of {count}; writers count from zero"
            ))),
        }
    }
}
