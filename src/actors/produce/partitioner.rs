//! From a record's key to its partition.

use crate::config::KeyHash;

/// Places the records that name no partition. Closures are partitioners.
pub trait Partitioner: Send + Sync + 'static {
    /// A partition below [`PartitionContext::partition_count`], or `None` for the usual choice.
    fn partition(&self, record: &PartitionContext<'_>) -> Option<i32>;
}

impl<F> Partitioner for F
where
    F: Fn(&PartitionContext<'_>) -> Option<i32> + Send + Sync + 'static,
{
    fn partition(&self, record: &PartitionContext<'_>) -> Option<i32> {
        self(record)
    }
}

/// What a [`Partitioner`] decides by.
#[derive(Clone, Copy, Debug)]
pub struct PartitionContext<'a> {
    pub(super) topic: &'a str,
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
    pub(super) partition_count: i32,
}

impl<'a> PartitionContext<'a> {
    /// The topic's name.
    pub fn topic(&self) -> &'a str {
        self.topic
    }

    /// The record's key.
    pub fn key(&self) -> Option<&'a [u8]> {
        self.key
    }

    /// The record's value.
    pub fn value(&self) -> Option<&'a [u8]> {
        self.value
    }

    /// How many partitions the topic has now: at least one.
    pub fn partition_count(&self) -> i32 {
        self.partition_count
    }
}

/// `None` if any partition will do.
#[inline]
pub(crate) fn place(hash: KeyHash, key: Option<&[u8]>, partition_count: u32) -> Option<u32> {
    let hash = match hash {
        KeyHash::Murmur2 => murmur2(key?) & 0x7fff_ffff,
        other => other_hash(other, key)?,
    };
    hash.checked_rem(partition_count)
}

/// Kept out of line, so that the default's send stays small.
#[inline(never)]
fn other_hash(hash: KeyHash, key: Option<&[u8]>) -> Option<u32> {
    let bytes = key.unwrap_or_default();
    match hash {
        KeyHash::Ignored => None,
        KeyHash::Murmur2 | KeyHash::Fnv1a | KeyHash::Random if key.is_none() => None,
        KeyHash::Crc32 if bytes.is_empty() => None,
        KeyHash::Murmur2 | KeyHash::Murmur2Always => Some(murmur2(bytes) & 0x7fff_ffff),
        KeyHash::Crc32 | KeyHash::Crc32Always => {
            let mut crc = flate2::Crc::new();
            crc.update(bytes);
            Some(crc.sum())
        }
        KeyHash::Fnv1a | KeyHash::Fnv1aAlways => {
            let step = |hash: u32, byte: &u8| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193);
            // Sarama takes the absolute value rather than mask the sign, and librdkafka follows it.
            let hash = bytes.iter().fold(0x811c_9dc5, step);
            Some(hash.cast_signed().unsigned_abs())
        }
        KeyHash::Random => Some(fastrand::u32(..)),
    }
}

/// MurmurHash2 with Kafka's seed.
#[inline]
fn murmur2(key: &[u8]) -> u32 {
    const M: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks::<4>();
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(M);
        hash = hash.wrapping_mul(M) ^ (word ^ word >> 24).wrapping_mul(M);
    }
    if !tail.is_empty() {
        let word = tail
            .iter()
            .rfold(0, |word, byte| word << 8 | u32::from(*byte));
        hash = (hash ^ word).wrapping_mul(M);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(M);
    hash ^ hash >> 15
}
