//! Records that own their bytes: a whole batch, or one record out of it.

use std::fmt;
use std::iter::FusedIterator;

use bytes::Bytes;

use super::stamps::{RecordTime, Stamps, is_behind};
use super::view::{Base, Headers, Record, TimestampType};
use crate::base::types::{Checkpoint, TopicPartition};

/// Consecutive records of one partition. Never empty, and already checked, so reading cannot fail.
///
/// A batch shares the buffer that it arrived in, which stays allocated while any batch from it is
/// alive. Cloning copies no records. To keep a few records for long, [`own`](Self::own) them.
#[derive(Clone)]
pub struct Batch {
    pub(super) partition: TopicPartition,
    /// Exactly the `len` visible records.
    pub(super) records: Bytes,
    pub(super) base: Base,
    pub(super) len: usize,
    pub(super) next_offset: i64,
    pub(super) leader_epoch: Option<i32>,
    /// Unknown after a split: finding it for every remainder would take quadratic time.
    pub(super) max_timestamp: Option<i64>,
    pub(super) stamps: Stamps,
    pub(super) transactional: bool,
}

impl Batch {
    /// The partition that the records come from.
    #[inline]
    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The records, in offset order.
    #[inline]
    pub fn iter(&self) -> Records<'_> {
        Records {
            rest: &self.records,
            left: self.len,
            base: self.base,
        }
    }

    /// The number of records: at least one.
    #[inline]
    #[expect(clippy::len_without_is_empty, reason = "a batch is never empty")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The offset of the first record.
    pub fn first_offset(&self) -> i64 {
        self.iter().next().map_or(self.next_offset, |r| r.offset)
    }

    /// Where to resume once the whole batch is processed.
    #[inline]
    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    /// The epoch of the leader that appended the records, if the broker tells.
    #[inline]
    pub fn leader_epoch(&self) -> Option<i32> {
        self.leader_epoch
    }

    /// What to commit once the whole batch is processed.
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint::new(self.next_offset).with_leader_epoch(self.leader_epoch)
    }

    /// The largest timestamp among the records.
    pub fn max_timestamp(&self) -> i64 {
        self.max_timestamp
            .or_else(|| self.iter().map(|record| record.timestamp).max())
            .unwrap_or(-1)
    }

    /// Copies `record` into one allocation of its own size, so that keeping it keeps nothing else.
    ///
    /// A record from some other batch takes this batch's partition.
    pub fn own(&self, record: Record<'_>) -> OwnedRecord {
        let (key, value) = (
            record.key.unwrap_or_default(),
            record.value.unwrap_or_default(),
        );
        OwnedRecord {
            partition: self.partition.clone(),
            leader_epoch: self.leader_epoch,
            offset: record.offset,
            timestamp: record.timestamp,
            timestamp_type: record.timestamp_type,
            bytes: [key, value, record.headers].concat().into(),
            key_len: record.key.map(<[u8]>::len),
            value_len: record.value.map(<[u8]>::len),
            delivery_count: None,
        }
    }

    /// Whether the records were written in a transaction.
    pub(crate) fn is_transactional(&self) -> bool {
        self.transactional
    }

    /// Bytes in the records, uncompressed.
    pub(crate) fn size(&self) -> usize {
        self.records.len()
    }

    /// Copies the records out, so that they no longer pin the buffer that they arrived in.
    pub(crate) fn detach(&mut self) {
        self.records = Bytes::copy_from_slice(&self.records);
    }

    /// Keeps the first `n` records (one at least) and returns the rest, if there are more.
    pub(crate) fn split_off(&mut self, n: usize) -> Option<Self> {
        let n = n.max(1);
        if n >= self.len {
            return None;
        }
        let mut records = self.iter();
        let last_kept = records.nth(n - 1)?.offset;
        let kept_bytes = self.records.len() - records.rest.len();
        self.max_timestamp = None;
        let rest = Self {
            partition: self.partition.clone(),
            records: self.records.split_off(kept_bytes),
            len: self.len - n,
            stamps: self.stamps.split_off(n),
            ..*self
        };
        (self.len, self.next_offset) = (n, last_kept + 1);
        Some(rest)
    }

    /// Keeps the records before `offset` (one at least) and returns the rest, if there are more.
    pub(crate) fn split_at(&mut self, offset: i64) -> Option<Self> {
        if offset >= self.next_offset {
            return None;
        }
        self.split_off(self.iter().take_while(|it| it.offset < offset).count())
    }

    /// The records with their event times, as the reader's [`EventTime`](crate::time::EventTime) found
    /// them; its extractor is not run again. Without one, these are Kafka's timestamps and none is late.
    pub fn timed(&self) -> impl ExactSizeIterator<Item = (Record<'_>, RecordTime)> {
        let stamps = &self.stamps;
        self.iter().enumerate().map(move |(index, record)| {
            let kafka = Some(record.timestamp()).filter(|time| *time != -1);
            let extracted = stamps.extracted.as_ref();
            let time = match extracted.map_or(kafka, |times| times[stamps.first + index]) {
                None => RecordTime::Missing,
                Some(time) if time > stamps.ceiling => RecordTime::FarFuture(time),
                Some(time) if is_behind(time, stamps.watermark) => RecordTime::Late(time),
                Some(time) => RecordTime::OnTime(time),
            };
            (record, time)
        })
    }

    pub(crate) fn set_stamps(&mut self, stamps: Stamps) {
        self.stamps = stamps;
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch")
            .field("partition", &self.partition)
            .field("offsets", &(self.first_offset()..self.next_offset))
            .field("len", &self.len)
            .finish()
    }
}

impl<'a> IntoIterator for &'a Batch {
    type Item = Record<'a>;
    type IntoIter = Records<'a>;

    #[inline]
    fn into_iter(self) -> Records<'a> {
        self.iter()
    }
}

/// An iterator over the records of a [`Batch`].
#[derive(Clone)]
pub struct Records<'a> {
    rest: &'a [u8],
    left: usize,
    base: Base,
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Record<'a>> {
        self.left = self.left.checked_sub(1)?;
        Record::read(&mut self.rest, self.base)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Records<'_> {}
impl FusedIterator for Records<'_> {}

impl fmt::Debug for Records<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}

/// A record that can be kept or moved to another task. Made by [`Batch::own`].
#[derive(Clone)]
pub struct OwnedRecord {
    partition: TopicPartition,
    leader_epoch: Option<i32>,
    offset: i64,
    timestamp: i64,
    timestamp_type: TimestampType,
    /// The key, the value and the headers, end to end.
    bytes: Bytes,
    key_len: Option<usize>,
    value_len: Option<usize>,
    delivery_count: Option<u16>,
}

impl OwnedRecord {
    /// The borrowed view, for code that takes a [`Record`].
    #[inline]
    pub fn as_record(&self) -> Record<'_> {
        Record {
            offset: self.offset,
            timestamp: self.timestamp,
            timestamp_type: self.timestamp_type,
            key: self.key(),
            value: self.value(),
            headers: &self.bytes[self.key_len.unwrap_or(0) + self.value_len.unwrap_or(0)..],
        }
    }

    /// The partition that the record comes from.
    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// See [`Record::offset`].
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// See [`Record::timestamp`].
    pub fn timestamp(&self) -> i64 {
        self.timestamp
    }

    /// See [`Record::timestamp_type`].
    pub fn timestamp_type(&self) -> TimestampType {
        self.timestamp_type
    }

    /// See [`Record::key`].
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        Some(&self.bytes[..self.key_len?])
    }

    /// See [`Record::value`].
    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        Some(&self.bytes[self.key_len.unwrap_or(0)..][..self.value_len?])
    }

    /// See [`Record::headers`].
    pub fn headers(&self) -> Headers<'_> {
        self.as_record().headers()
    }

    /// From a [runner in a share group](crate::RunnerBuilder::share_group), how often the group has
    /// given it out, this time included.
    pub fn delivery_count(&self) -> Option<u16> {
        self.delivery_count
    }

    pub(crate) fn delivered(mut self, count: u16) -> Self {
        self.delivery_count = Some(count);
        self
    }

    /// What to commit once this record and all before it are processed.
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint::new(self.offset + 1).with_leader_epoch(self.leader_epoch)
    }

    /// The key and the value, without copying.
    pub fn into_key_value(mut self) -> (Option<Bytes>, Option<Bytes>) {
        let key = self.key_len.map(|len| self.bytes.split_to(len));
        (key, self.value_len.map(|len| self.bytes.split_to(len)))
    }
}

impl fmt::Debug for OwnedRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (&self.partition, self.as_record()).fmt(f)
    }
}
