//! Configuring and starting a producer.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::partitioner::Partitioner;
use super::producer::Producer;
use super::sequence::{Mode, Origin, WINDOW};
use super::shared::Shared;
use crate::base::error::{Error, Result};
use crate::base::types::Compression;
use crate::client::Client;
use crate::config::{Acks, KeyHash, ProducerSettings};
use crate::protocol::record::Compressor;

/// Configures a [`Producer`], starting from the client's properties.
#[derive(Clone)]
#[must_use]
pub struct ProducerBuilder {
    client: Client,
    pub(crate) settings: ProducerSettings,
    partitioner: Option<Arc<dyn Partitioner>>,
    stop_on_failure: bool,
    origin: Origin,
}

impl Producer {
    /// Starts configuring a producer.
    pub fn builder(client: &Client) -> ProducerBuilder {
        ProducerBuilder {
            client: client.clone(),
            settings: client.settings().producer.clone(),
            partitioner: None,
            stop_on_failure: false,
            origin: Origin::default(),
        }
    }
}

impl ProducerBuilder {
    /// Which replicas must have a record before it counts as written. Default all.
    pub fn acks(mut self, acks: Acks) -> Self {
        self.settings.acks = acks;
        self
    }

    /// Whether brokers discard duplicates from retries. Default on, if `acks` is all.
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
        self.settings.linger = linger;
        self
    }

    /// The size at which a batch is full, before compression. Default 1,000,000 bytes. Buffers grow
    /// as needed, so a quiet partition costs little.
    pub fn batch_bytes(mut self, bytes: usize) -> Self {
        self.settings.batch_bytes = bytes;
        self
    }

    /// The most bytes of batches in one request, and so the largest record. Default 1 MiB.
    pub fn max_request_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_request_bytes = bytes;
        self
    }

    /// How many requests may await one broker's reply. Default 5.
    pub fn max_in_flight(mut self, requests: usize) -> Self {
        self.settings.max_in_flight = requests;
        self
    }

    /// The memory for records that are not yet acknowledged. Default 16 MiB.
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.settings.buffer_bytes = bytes;
        self
    }

    /// How long a record may take, with all its retries, before it fails. Default 2 minutes.
    pub fn delivery_timeout(mut self, timeout: Duration) -> Self {
        self.settings.delivery_timeout = timeout;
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
        self.stop_on_failure = stop;
        self
    }

    /// For the crate's own records, which must neither join the application's transactions nor
    /// take on a weaker guarantee from its settings.
    pub(crate) fn for_internal_use(mut self) -> Self {
        self.settings.transactional_id = None;
        self.acks(Acks::All)
    }

    /// Starts every partition at this epoch and sequence, which lets tests reach their limits.
    #[cfg(feature = "unstable")]
    pub(crate) fn starting_at(mut self, epoch: i16, sequence: i32) -> Self {
        self.origin = Origin { epoch, sequence };
        self
    }

    /// Checks the settings and starts the producer's background work.
    pub fn build(self) -> Result<Producer> {
        let mode = check(&self.settings)?;
        let shared = Shared::new(
            &self.client,
            self.settings,
            self.partitioner,
            self.stop_on_failure,
        );
        Ok(Producer::start(self.client, shared, mode, self.origin))
    }
}

fn check(settings: &ProducerSettings) -> Result<Mode> {
    Compressor::new(settings.compression, settings.compression_level)?;
    let id = settings.transactional_id.as_deref();
    let mode = match settings.idempotence.unwrap_or(settings.acks == Acks::All) {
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
            !(1024..=1 << 30).contains(&settings.max_request_bytes),
            "max_request_bytes must be between 1 KiB and 1 GiB",
        ),
        (
            settings.buffer_bytes < 1024,
            "buffer_bytes must be at least 1 KiB",
        ),
        (
            settings.linger >= settings.delivery_timeout,
            "delivery_timeout must be longer than linger",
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
