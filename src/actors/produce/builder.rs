//! Configuring and starting a producer.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::legacy::Legacies;
use super::partitioner::Partitioner;
use super::producer::Producer;
use super::sequence::{Mode, Origin, WINDOW};
use super::session::IdPool;
use super::shared::Shared;
use crate::base::error::{Error, Result};
use crate::base::types::Compression;
use crate::client::Client;
use crate::config::{Acks, KeyHash, ProducerLimits, ProducerSettings};
use crate::protocol::record::Compressor;

/// Configures a [`Producer`], starting from the client's properties.
#[derive(Clone)]
#[must_use]
pub struct ProducerBuilder {
    client: Client,
    pub(crate) settings: ProducerSettings,
    partitioner: Option<Arc<dyn Partitioner>>,
    finishes_when_dropped: bool,
    origin: Origin,
    /// Where to note what the id's earlier holders left, if anyone else has a part in that.
    pub(crate) legacies: Option<Legacies>,
}

impl Producer {
    /// Starts configuring a producer.
    pub fn builder(client: &Client) -> ProducerBuilder {
        ProducerBuilder {
            client: client.clone(),
            settings: client.settings().producer.clone(),
            partitioner: None,
            finishes_when_dropped: true,
            origin: Origin::default(),
            legacies: None,
        }
    }
}

impl ProducerBuilder {
    /// Which replicas must have a record before it counts as written. Default all.
    pub fn acks(mut self, acks: Acks) -> Self {
        self.settings.acks = acks;
        self
    }

    /// Whether brokers discard duplicates from retries. Default on, if `acks` is all and
    /// `retries` is not 0.
    pub fn idempotence(mut self, on: bool) -> Self {
        self.settings.idempotence = Some(on);
        self
    }

    /// The codec for batches. Default none.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.settings.compression = compression;
        self
    }

    /// The level for gzip (default 6) or zstd (default 3). The other codecs have only one.
    pub fn compression_level(mut self, level: i32) -> Self {
        self.settings.compression_level = Some(level);
        self
    }

    /// How a key chooses its partition. Default murmur2, as in Java.
    pub fn key_hash(mut self, hash: KeyHash) -> Self {
        self.settings.key_hash = hash;
        self
    }

    /// Places the records that name no partition, ahead of the key's hash.
    pub fn partitioner(mut self, partitioner: impl Partitioner) -> Self {
        self.partitioner = Some(Arc::new(partitioner));
        self
    }

    /// How long a batch that is not full waits for more records. Default 5 ms.
    pub fn linger(mut self, linger: Duration) -> Self {
        self.settings.linger = Some(linger);
        self
    }

    /// The size at which a batch is full, before compression. Default 1,000,000 bytes. Buffers grow
    /// as needed, so a quiet partition costs little.
    pub fn batch_bytes(mut self, bytes: usize) -> Self {
        self.settings.batch_bytes = Some(bytes);
        self
    }

    /// The most bytes in one request, and so the largest record. By default a request is filled to
    /// 1,000,000 bytes and a lone record may have 1 MiB, or both follow a larger `batch_bytes`.
    pub fn max_request_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_request_bytes = Some(bytes);
        self
    }

    /// How many requests may await one broker's reply. Default 5.
    pub fn max_in_flight(mut self, requests: usize) -> Self {
        self.settings.max_in_flight = requests;
        self
    }

    /// The memory for records that are not yet acknowledged. By default it is 16 MiB or four
    /// batches, whichever is more, and one large record may overdraw it.
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.settings.buffer_bytes = Some(bytes);
        self
    }

    /// How long a record may take, with all its retries, before it fails. By default it is 2
    /// minutes, or `linger` and the request timeout together if that is longer.
    pub fn delivery_timeout(mut self, timeout: Duration) -> Self {
        self.settings.delivery_timeout = Some(timeout);
        self
    }

    /// How often a record is sent again after a failed attempt. By default only `delivery_timeout`
    /// limits that. With 0 there is no idempotence.
    pub fn retries(mut self, retries: usize) -> Self {
        self.settings.retries = retries;
        self
    }

    /// The longest that a call waits for a topic's metadata, for room in the buffer or for a step of
    /// a transaction, before it fails with a timeout. By default a send waits until there is room,
    /// and the other two keep trying for the client's API timeout.
    pub fn max_block(mut self, limit: Duration) -> Self {
        self.settings.max_block = Some(limit);
        self
    }

    /// Makes the producer transactional. A later producer with the same id fences this one.
    pub fn transactional_id(mut self, id: impl Into<String>) -> Self {
        self.settings.transactional_id = Some(id.into());
        self
    }

    /// How long a transaction may stay open before its coordinator aborts it. Default 60 s.
    pub fn transaction_timeout(mut self, timeout: Duration) -> Self {
        self.settings.transaction_timeout = timeout;
        self
    }

    /// Whether the first record that fails ends the producer, so that no later record of its
    /// partition is written past the gap. Default false. Transactions always behave so until they
    /// are aborted, and ignore this.
    pub fn stop_on_failure(mut self, stop: bool) -> Self {
        self.settings.stop_on_failure = stop;
        self
    }

    /// For the crate's own records, which must neither join the application's transactions nor
    /// take on a weaker guarantee from its settings.
    pub(crate) fn for_internal_use(mut self) -> Self {
        self.settings.transactional_id = None;
        self.settings.max_block = None;
        self.acks(Acks::All)
            .retries(usize::MAX)
            .ending_when_dropped()
    }

    /// For output that the next owner of the input will write again, and that must not land behind it.
    pub(crate) fn ending_when_dropped(mut self) -> Self {
        self.finishes_when_dropped = false;
        self
    }

    pub(crate) fn limits(&self) -> ProducerLimits {
        let request_timeout = self.client.settings().client.request_timeout;
        self.settings.limits(request_timeout)
    }

    /// Starts every partition at this epoch and sequence, which lets tests reach their limits.
    #[cfg(feature = "unstable")]
    pub(crate) fn starting_at(mut self, epoch: i16, sequence: i32) -> Self {
        (self.origin.epoch, self.origin.sequence) = (epoch, sequence);
        self
    }

    /// Lets tests reach the limit on remembered sequences with one topic.
    #[cfg(feature = "unstable")]
    pub(crate) fn forgetful(mut self) -> Self {
        self.origin.forgetful = true;
        self
    }

    /// Checks the settings and starts the producer's background work.
    pub fn build(self) -> Result<Producer> {
        self.start(None)
    }

    pub(super) fn check(&self) -> Result<()> {
        check(&self.settings, &self.limits()).map(drop)
    }

    /// With a pool, each transaction has an id from there.
    pub(super) fn start(self, pool: Option<Arc<IdPool>>) -> Result<Producer> {
        let limits = self.limits();
        let mode = check(&self.settings, &limits)?;
        let shared = Shared::new(&self.client, self.settings, limits, self.partitioner);
        Ok(Producer::start(
            self.client,
            shared,
            mode,
            self.origin,
            self.finishes_when_dropped,
            pool,
            &self.legacies.unwrap_or_default(),
        ))
    }
}

fn check(settings: &ProducerSettings, limits: &ProducerLimits) -> Result<Mode> {
    Compressor::new(settings.compression, settings.compression_level)?;
    let id = settings.transactional_id.as_deref();
    let mode = match settings.is_idempotent() {
        _ if id.is_some() => Mode::Transactional,
        true => Mode::Idempotent,
        false => Mode::Plain,
    };
    let problems = [
        (
            mode != Mode::Plain && settings.acks != Acks::All,
            "idempotence and transactions need acks=all",
        ),
        (
            mode != Mode::Plain && settings.retries == 0,
            "idempotence and transactions need retries of at least 1",
        ),
        (
            id.is_some() && settings.idempotence == Some(false),
            "a transactional id needs idempotence",
        ),
        (
            id.is_some_and(|id| id.is_empty() || id.len() > i16::MAX as usize),
            "a transactional id must have from 1 to 32,767 bytes",
        ),
        (
            settings.max_in_flight == 0,
            "max_in_flight must be at least 1",
        ),
        (
            settings.idempotence == Some(true) && settings.max_in_flight > WINDOW,
            "idempotence needs max_in_flight of at most 5, which is all that a broker remembers",
        ),
        (
            limits.request_bytes < 128,
            "max_request_bytes (max.request.size) must be at least 128",
        ),
        (
            limits.buffer_bytes < 1024,
            "buffer_bytes (buffer.memory) must be at least 1 KiB",
        ),
        (
            settings.delivery_timeout.is_some() && limits.linger >= limits.delivery_timeout,
            "delivery_timeout (delivery.timeout.ms) must be longer than linger (linger.ms)",
        ),
    ];
    match problems.into_iter().find(|(found, _)| *found) {
        Some((_, problem)) => Err(Error::config(problem)),
        None => Ok(mode),
    }
}

impl fmt::Debug for ProducerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ProducerBuilder")
            .field(&self.settings)
            .finish()
    }
}
