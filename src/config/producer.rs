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

/// How a key chooses its partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyHash {
    /// As the Java client does.
    Murmur2,
    /// As librdkafka does by default.
    Crc32,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ProducerSettings {
    pub acks: Acks,
    /// `None` means on, if `acks` allows it.
    pub idempotence: Option<bool>,
    pub compression: Compression,
    pub compression_level: Option<i32>,
    pub key_hash: KeyHash,
    pub linger: Duration,
    pub batch_bytes: usize,
    pub max_request_bytes: usize,
    pub max_in_flight: usize,
    /// The byte budget for everything sent and not yet acknowledged.
    pub buffer_bytes: usize,
    pub delivery_timeout: Duration,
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
            linger: Duration::from_millis(5),
            batch_bytes: 1_000_000,
            max_request_bytes: 1 << 20,
            max_in_flight: 5,
            buffer_bytes: 16 << 20,
            delivery_timeout: Duration::from_secs(120),
            transactional_id: None,
            transaction_timeout: Duration::from_secs(60),
        }
    }
}
