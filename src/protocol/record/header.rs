//! The fixed part at the front of every record batch.

use bytes::Buf;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::Compression;

pub(super) const MAGIC: u8 = 2;
const MAGIC_AT: usize = 16;
/// The base offset and the length field, which the length does not count.
pub(super) const PREFIX: usize = 12;
/// The checksum covers everything from here on.
pub(super) const CHECKED_FROM: usize = 21;

const LOG_APPEND_TIME: u16 = 1 << 3;
pub(super) const TRANSACTIONAL: u16 = 1 << 4;
pub(super) const CONTROL: u16 = 1 << 5;

/// Each codec at the index that is its number on the wire.
pub(crate) const CODECS: [Compression; 5] = [
    Compression::None,
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];

/// A batch's header. Nothing in it has been checked against the checksum.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BatchHeader {
    /// Bytes in the whole wire batch.
    pub size: usize,
    pub base_offset: i64,
    /// Negative if the broker gave none.
    pub leader_epoch: i32,
    pub(super) crc: u32,
    attributes: u16,
    pub(super) last_offset_delta: i32,
    pub(super) base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: i64,
    #[cfg_attr(not(feature = "testing"), allow(dead_code))]
    pub producer_epoch: i16,
    #[cfg_attr(not(feature = "testing"), allow(dead_code))]
    pub base_sequence: i32,
    pub count: i32,
}

impl BatchHeader {
    /// Bytes in the header.
    pub const SIZE: usize = 61;

    /// Reads the header of the first batch, or gives `None` unless that batch is all there.
    pub fn peek(bytes: &[u8]) -> Result<Option<Self>> {
        let Some(&magic) = bytes.get(MAGIC_AT) else {
            return Ok(None);
        };
        let mut rest = bytes;
        let (base_offset, length) = (rest.get_i64(), rest.get_i32());
        if magic < MAGIC && length >= 14 {
            return Err(Error::new(
                ErrorKind::Unsupported,
                format!(
                    "the records at offset {base_offset} are in message format {magic}, from \
                     before Kafka 0.11; only format 2 can be read"
                ),
            ));
        }
        let size = usize::try_from(length).map_or(0, |length| length + PREFIX);
        if magic != MAGIC || size < Self::SIZE {
            return Err(Error::new(
                ErrorKind::Corrupt,
                format!(
                    "the record batch at offset {base_offset} has an impossible header \
                     (length {length}, format {magic})"
                ),
            ));
        }
        if bytes.len() < size {
            return Ok(None);
        }
        let leader_epoch = rest.get_i32();
        rest.advance(1);
        Ok(Some(Self {
            size,
            base_offset,
            leader_epoch,
            crc: rest.get_u32(),
            attributes: rest.get_u16(),
            last_offset_delta: rest.get_i32(),
            base_timestamp: rest.get_i64(),
            max_timestamp: rest.get_i64(),
            producer_id: rest.get_i64(),
            producer_epoch: rest.get_i16(),
            base_sequence: rest.get_i32(),
            count: rest.get_i32(),
        }))
    }

    /// Writes into a whole wire batch what a broker decides when it appends one.
    pub fn place(batch: &mut [u8], base_offset: i64, leader_epoch: i32, append_time: Option<i64>) {
        const MAX_TIMESTAMP_AT: usize = 35;
        batch[..8].copy_from_slice(&base_offset.to_be_bytes());
        batch[PREFIX..MAGIC_AT].copy_from_slice(&leader_epoch.to_be_bytes());
        if let Some(time) = append_time {
            batch[CHECKED_FROM + 1] |= LOG_APPEND_TIME as u8;
            batch[MAX_TIMESTAMP_AT..][..8].copy_from_slice(&time.to_be_bytes());
            let crc = crc32c::crc32c(&batch[CHECKED_FROM..]);
            batch[MAGIC_AT + 1..CHECKED_FROM].copy_from_slice(&crc.to_be_bytes());
        }
    }

    /// Where the following batch may begin. Compaction leaves this alone, unlike the count.
    pub fn next_offset(&self) -> i64 {
        self.base_offset
            .saturating_add(i64::from(self.last_offset_delta) + 1)
    }

    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    pub(super) fn has_log_append_time(&self) -> bool {
        self.attributes & LOG_APPEND_TIME != 0
    }

    pub(super) fn compression(&self) -> Option<Compression> {
        CODECS.get(usize::from(self.attributes & 7)).copied()
    }
}
