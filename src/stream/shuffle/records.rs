//! The records that come out of a shuffle.

use std::fmt;
use std::iter::FusedIterator;

use super::frame::Frame;
use crate::base::types::TopicPartition;
use crate::protocol::record::{Batch, Record, Records, is_behind};

/// Consecutive records of one shuffle partition, with no watermark between them. Never empty.
#[derive(Clone)]
pub struct ShuffleBatch {
    /// Holds record frames only.
    pub(super) batch: Batch,
    pub(super) partition_watermark: i64,
    /// At least the partition's.
    pub(super) watermark: i64,
}

impl ShuffleBatch {
    /// The partition that the records come from.
    pub fn partition(&self) -> &TopicPartition {
        self.batch.partition()
    }

    /// The number of records: at least one.
    #[expect(clippy::len_without_is_empty, reason = "a batch is never empty")]
    pub fn len(&self) -> usize {
        self.batch.len()
    }

    /// The records, in the order they were written.
    #[inline]
    pub fn iter(&self) -> ShuffleRecords<'_> {
        ShuffleRecords {
            records: self.batch.iter(),
            partition_watermark: self.partition_watermark,
            watermark: self.watermark,
        }
    }
}

impl<'a> IntoIterator for &'a ShuffleBatch {
    type Item = ShuffleRecord<'a>;
    type IntoIter = ShuffleRecords<'a>;

    #[inline]
    fn into_iter(self) -> ShuffleRecords<'a> {
        self.iter()
    }
}

/// The records of a [`ShuffleBatch`].
#[derive(Clone, Debug)]
pub struct ShuffleRecords<'a> {
    records: Records<'a>,
    partition_watermark: i64,
    watermark: i64,
}

impl<'a> Iterator for ShuffleRecords<'a> {
    type Item = ShuffleRecord<'a>;

    #[inline]
    fn next(&mut self) -> Option<ShuffleRecord<'a>> {
        self.records.find_map(|record| {
            let Ok(Frame::Record { timestamp, payload }) = Frame::decode(record.value()?) else {
                return None;
            };
            let timestamp = timestamp.unwrap_or(record.timestamp());
            Some(ShuffleRecord {
                record,
                timestamp,
                payload,
                late: is_behind(timestamp, self.watermark),
                late_in_partition: is_behind(timestamp, self.partition_watermark),
            })
        })
    }
}

impl FusedIterator for ShuffleRecords<'_> {}

impl fmt::Debug for ShuffleBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ShuffleBatch").field(&self.batch).finish()
    }
}

/// One record, borrowed from its [`ShuffleBatch`].
#[derive(Clone, Copy, Debug)]
pub struct ShuffleRecord<'a> {
    record: Record<'a>,
    timestamp: i64,
    payload: &'a [u8],
    late: bool,
    late_in_partition: bool,
}

impl<'a> ShuffleRecord<'a> {
    /// The key, as [`Key::kafka_key`](super::Key::kafka_key) wrote it. Flink writes none: its key
    /// must be worked out from the payload.
    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        self.record.key()
    }

    /// The writer's bytes.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        self.payload
    }

    /// The event time in epoch milliseconds, or Kafka's timestamp for a record written without one.
    #[inline]
    pub fn event_time(&self) -> i64 {
        self.timestamp
    }

    /// The record's place in its partition.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.record.offset()
    }

    /// Whether the event time is at or behind a watermark already delivered: its partition's, or
    /// the reader's.
    #[inline]
    pub fn is_late(&self) -> bool {
        self.late
    }

    /// Whether the event time is at or behind its own partition's watermark. This depends only on
    /// what is in the topic, not on which other partitions the reader has or had.
    #[inline]
    pub fn is_late_in_partition(&self) -> bool {
        self.late_in_partition
    }

    /// The Kafka record that carries this one; its value is the whole frame.
    #[inline]
    pub fn kafka_record(&self) -> Record<'a> {
        self.record
    }
}
