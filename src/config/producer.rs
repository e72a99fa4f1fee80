//! Settings for a producer.

use std::time::Duration;

use crate::base::types::Compression;

/// Which replicas must have a record before it counts as written.
///
/// The protocol has only these three, so a `match` needs no other arm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    /// None: the broker does not answer, so losses go unnoticed.
    None,
    /// The leader alone.
    Leader,
    /// Every in-sync replica.
    All,
}

/// How a key chooses its partition. Each names its value of librdkafka's `partitioner`.
///
/// A record that is not hashed may go anywhere, and joins the batch that is being filled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyHash {
    /// As the Java client does (`murmur2_random`). A null key is not hashed; an empty one is.
    Murmur2,
    /// As librdkafka does by default (`consistent_random`). Null and empty keys are not hashed.
    Crc32,
    /// As Sarama does (`fnv1a_random`). A null key is not hashed; an empty one is.
    Fnv1a,
    /// As `Murmur2`, but a null key goes where the empty key goes (`murmur2`).
    Murmur2Always,
    /// As `Crc32`, but null and empty keys go to partition 0 (`consistent`).
    Crc32Always,
    /// As `Fnv1a`, but a null key goes where the empty key goes (`fnv1a`).
    Fnv1aAlways,
    /// Each record with a key goes to a partition drawn at random (`random`).
    Random,
    /// No key is hashed, as with Java's `partitioner.ignore.keys`.
    Ignored,
}

/// A `None` that stands for a default gives way to the other settings; see [`Self::limits`].
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ProducerSettings {
    pub acks: Acks,
    /// `None` means on, if `acks` and `retries` allow it.
    pub idempotence: Option<bool>,
    pub compression: Compression,
    pub compression_level: Option<i32>,
    pub key_hash: KeyHash,
    pub linger: Option<Duration>,
    pub batch_bytes: Option<usize>,
    pub max_request_bytes: Option<usize>,
    pub max_in_flight: usize,
    /// The byte budget for everything sent and not yet acknowledged.
    pub buffer_bytes: Option<usize>,
    pub delivery_timeout: Option<Duration>,
    /// How often a batch may be sent again after a failed attempt.
    pub retries: usize,
    /// The longest that a call may wait for metadata, buffer space or a transaction's step.
    pub max_block: Option<Duration>,
    pub stop_on_failure: bool,
    pub transactional_id: Option<String>,
    pub transaction_timeout: Duration,
}

impl Default for ProducerSettings {
    fn default() -> Self {
        Self {
            acks: Acks::All,
            idempotence: None,
            compression: Compression::None,
            compression_level: None,
            key_hash: KeyHash::Murmur2,
            linger: None,
            batch_bytes: None,
            max_request_bytes: None,
            max_in_flight: 5,
            buffer_bytes: None,
            delivery_timeout: None,
            retries: usize::MAX,
            max_block: None,
            stop_on_failure: false,
            transactional_id: None,
            transaction_timeout: Duration::from_secs(60),
        }
    }
}

/// The sizes and times that a producer works with. Sizes include the batch's header.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ProducerLimits {
    pub linger: Duration,
    pub delivery_timeout: Duration,
    pub batch_bytes: usize,
    /// What a request is filled to. A single batch may be larger.
    pub request_bytes: usize,
    pub record_bytes: usize,
    pub buffer_bytes: usize,
}

/// Event Hubs closes the connection at a little under 1 MiB.
const USUAL_REQUEST: usize = 1_000_000;
/// So does a broker with default settings, at 100 MiB.
const FULLEST_REQUEST: usize = 64 << 20;
/// Lengths on the wire have 31 bits.
const LARGEST_RECORD: usize = 1 << 30;
/// Several batches must fit in the buffer, or filling and sending could not overlap.
const BATCHES_IN_BUFFER: usize = 4;

impl ProducerSettings {
    pub fn is_idempotent(&self) -> bool {
        self.idempotence
            .unwrap_or(self.acks == Acks::All && self.retries > 0)
    }

    /// Chooses each default so that it undoes nothing that the user has set.
    pub fn limits(&self, request_timeout: Duration) -> ProducerLimits {
        let usual_linger = Duration::from_millis(5);
        let linger = self.linger.unwrap_or(match self.delivery_timeout {
            Some(timeout) => usual_linger.min(timeout / 2),
            None => usual_linger,
        });
        let one_attempt = linger.saturating_add(request_timeout);
        let batch = self.batch_bytes.unwrap_or(USUAL_REQUEST);
        let request = self.max_request_bytes.unwrap_or(batch.max(USUAL_REQUEST));
        let request = request.min(FULLEST_REQUEST);
        let batch = batch.min(request);
        let buffer = self
            .buffer_bytes
            .unwrap_or((batch * BATCHES_IN_BUFFER).max(16 << 20));
        let record = self.max_request_bytes.unwrap_or(request.max(1 << 20));
        ProducerLimits {
            linger,
            delivery_timeout: self
                .delivery_timeout
                .unwrap_or(one_attempt.max(Duration::from_secs(120))),
            batch_bytes: batch.min(buffer / BATCHES_IN_BUFFER),
            request_bytes: request,
            // The default buffer stretches for one large record, rather than grow for all.
            record_bytes: record
                .min(self.buffer_bytes.unwrap_or(usize::MAX))
                .min(LARGEST_RECORD),
            buffer_bytes: buffer,
        }
    }
}
