//! One partition's batches, with the producer and transaction state that they imply.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use bytes::Bytes;

use super::call::{Outcome, require};
use crate::protocol::record::{
    Batch, BatchHeader, BatchStream, Decoder, OwnedRecord, control_batch,
};
use crate::{ErrorCode, Isolation, TopicPartition};

/// How many of a producer's latest batches a broker recognises when they are sent again.
const REMEMBERED_BATCHES: usize = 5;
const MAX_DECOMPRESSED_BYTES: usize = 256 << 20;

pub(super) struct Log {
    batches: VecDeque<Stored>,
    start: i64,
    end: i64,
    /// The first offset of each leader epoch, indexed by epoch.
    epoch_starts: Vec<i64>,
    producers: HashMap<i64, History>,
    /// The first offset of each producer's open transaction.
    open: HashMap<i64, i64>,
    /// Each aborted transaction's producer and offsets, including its marker.
    aborted: Vec<(i64, Range<i64>)>,
}

struct Stored {
    offsets: Range<i64>,
    max_timestamp: i64,
    bytes: Bytes,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct ProducerEpoch {
    pub id: i64,
    pub epoch: i16,
}

#[derive(Default)]
struct History {
    epoch: i16,
    /// The first sequence number, the record count and the result of each recent batch.
    recent: VecDeque<(i32, i32, Appended)>,
}

#[derive(Clone, Copy)]
pub(super) struct Appended {
    pub base_offset: i64,
    pub append_time: Option<i64>,
}

/// The topic settings that bear on a write.
pub(super) struct WriteRules {
    pub max_bytes: i64,
    pub max_ahead: i64,
    pub max_behind: i64,
    pub log_append_time: bool,
    pub needs_keys: bool,
}

/// A produced batch that the topic's rules allow.
pub(super) struct Incoming {
    header: BatchHeader,
    bytes: Bytes,
    append_time: Option<i64>,
}

impl Incoming {
    pub fn check(bytes: Bytes, rules: &WriteRules, now: i64) -> Outcome<Self> {
        let header = BatchHeader::peek(&bytes)
            .ok()
            .flatten()
            .ok_or(ErrorCode::CORRUPT_MESSAGE)?;
        require(
            header.size == bytes.len() && !header.is_control(),
            ErrorCode::INVALID_RECORD,
        )?;
        require(
            header.size as i64 <= rules.max_bytes,
            ErrorCode::MESSAGE_TOO_LARGE,
        )?;
        let batch = decode(&bytes, &unnamed(), 0).ok_or(ErrorCode::CORRUPT_MESSAGE)?;
        let dense = header.base_offset == 0 && header.next_offset() == batch.len() as i64;
        require(dense, ErrorCode::INVALID_RECORD)?;
        let allowed = now.saturating_sub(rules.max_behind)..=now.saturating_add(rules.max_ahead);
        for record in &batch {
            require(
                !rules.needs_keys || record.key().is_some(),
                ErrorCode::INVALID_RECORD,
            )?;
            require(
                rules.log_append_time || allowed.contains(&record.timestamp()),
                ErrorCode::INVALID_TIMESTAMP,
            )?;
        }
        Ok(Self {
            header,
            bytes,
            append_time: rules.log_append_time.then_some(now),
        })
    }

    pub fn transactional_producer(&self) -> Option<ProducerEpoch> {
        let producer = ProducerEpoch {
            id: self.header.producer_id,
            epoch: self.header.producer_epoch,
        };
        self.header.is_transactional().then_some(producer)
    }
}

impl Log {
    pub fn new() -> Self {
        Self {
            batches: VecDeque::new(),
            start: 0,
            end: 0,
            epoch_starts: vec![0],
            producers: HashMap::new(),
            open: HashMap::new(),
            aborted: Vec::new(),
        }
    }

    pub fn start(&self) -> i64 {
        self.start
    }

    pub fn end(&self) -> i64 {
        self.end
    }

    /// The last stable offset: where the oldest open transaction begins.
    pub fn stable_end(&self) -> i64 {
        self.open
            .values()
            .min()
            .map_or(self.end, |&first| first.max(self.start))
    }

    pub fn visible_end(&self, read_committed: bool) -> i64 {
        if read_committed {
            self.stable_end()
        } else {
            self.end
        }
    }

    pub fn epoch(&self) -> i32 {
        self.epoch_at(self.end)
    }

    pub fn epoch_at(&self, offset: i64) -> i32 {
        self.epoch_starts.partition_point(|&start| start <= offset) as i32 - 1
    }

    pub fn begin_epoch(&mut self) {
        self.epoch_starts.push(self.end);
    }

    pub fn end_of_epoch(&self, epoch: i32) -> Option<i64> {
        let next = || {
            self.epoch_starts
                .get(epoch as usize + 1)
                .copied()
                .unwrap_or(self.end)
        };
        (0..=self.epoch()).contains(&epoch).then(next)
    }

    pub fn append(&mut self, batch: Incoming) -> Outcome<Appended> {
        let Incoming {
            header,
            bytes,
            append_time,
        } = batch;
        let receipt = Appended {
            base_offset: self.end,
            append_time,
        };
        if header.producer_id >= 0 {
            let in_transaction = self.open.contains_key(&header.producer_id);
            require(
                header.is_transactional() || !in_transaction,
                ErrorCode::INVALID_TXN_STATE,
            )?;
            if let Some(known) = self.producers.get(&header.producer_id)
                && let Some(original) = known.check(&header)?
            {
                return Ok(original);
            }
            let recent = &mut self
                .history(header.producer_id, header.producer_epoch)
                .recent;
            recent.push_front((header.base_sequence, header.count, receipt));
            recent.truncate(REMEMBERED_BATCHES);
        }
        if header.is_transactional() {
            self.open.entry(header.producer_id).or_insert(self.end);
        }
        let max_timestamp = append_time.unwrap_or(header.max_timestamp);
        self.push(bytes.to_vec(), header.count, max_timestamp, append_time);
        Ok(receipt)
    }

    pub fn end_transaction(&mut self, producer: ProducerEpoch, commit: bool, now: i64) {
        self.history(producer.id, producer.epoch);
        self.push(
            control_batch(producer.id, producer.epoch, commit, now),
            1,
            now,
            None,
        );
        if let Some(first) = self.open.remove(&producer.id).filter(|_| !commit) {
            self.aborted.push((producer.id, first..self.end));
        }
    }

    /// Whole batches from `offsets` within `limit` bytes, and the offset after them.
    pub fn read(&self, offsets: Range<i64>, limit: usize, at_least_one: bool) -> (Bytes, i64) {
        let (mut bytes, mut next) = (Vec::new(), offsets.start);
        for (offsets, batch) in self.batches(offsets) {
            if bytes.len() + batch.len() > limit && !(at_least_one && bytes.is_empty()) {
                break;
            }
            bytes.extend_from_slice(batch);
            next = offsets.end;
        }
        (bytes.into(), next)
    }

    /// The offsets and bytes of each batch that reaches into `offsets` and ends within them.
    pub fn batches(&self, offsets: Range<i64>) -> impl Iterator<Item = (Range<i64>, &Bytes)> {
        let first = (self.batches).partition_point(|batch| batch.offsets.end <= offsets.start);
        let within =
            (self.batches.range(first..)).take_while(move |it| it.offsets.end <= offsets.end);
        within.map(|batch| (batch.offsets.clone(), &batch.bytes))
    }

    /// Whether a stored batch has records of an aborted transaction.
    pub fn is_aborted(&self, batch: &Bytes) -> bool {
        let header = BatchHeader::peek(batch).ok().flatten();
        header
            .filter(|it| it.is_transactional() && !it.is_control())
            .is_some_and(|it| {
                let mut aborted = self.aborted_within(it.base_offset..it.next_offset());
                aborted.any(|(producer, _)| producer == it.producer_id)
            })
    }

    /// The batches that a `read_committed` reader gets from `from` on, and the offsets of the records
    /// that it gets of each. Only headers are read, since a stored batch has a record at every offset.
    pub fn committed_batches(&self, from: i64) -> impl Iterator<Item = (Range<i64>, &Bytes)> {
        let from = from.max(self.start);
        self.batches(from..self.stable_end())
            .filter(|(_, batch)| !is_marker(batch) && !self.is_aborted(batch))
            .map(move |(offsets, batch)| (offsets.start.max(from)..offsets.end, batch))
    }

    pub fn committed(&self, partition: TopicPartition) -> Vec<OwnedRecord> {
        let kept = self.committed_batches(self.start);
        let batches = kept.filter_map(|(_, bytes)| decode(bytes, &partition, self.start));
        let records =
            batches.flat_map(|batch| Vec::from_iter(batch.iter().map(|it| batch.own(it))));
        records.collect()
    }

    /// The producer and first offset of each aborted transaction that overlaps `offsets`.
    pub fn aborted_within(&self, offsets: Range<i64>) -> impl Iterator<Item = (i64, i64)> {
        let overlapping = self
            .aborted
            .iter()
            .filter(move |(_, span)| span.start.max(offsets.start) < span.end.min(offsets.end));
        overlapping.map(|(producer, span)| (*producer, span.start))
    }

    pub fn max_timestamp(&self) -> i64 {
        self.batches
            .iter()
            .map(|batch| batch.max_timestamp)
            .max()
            .unwrap_or(0)
    }

    /// The offset and timestamp of the first record at or after `time`.
    pub fn first_at(&self, time: i64) -> Option<(i64, i64)> {
        let mut candidates = self
            .batches
            .iter()
            .filter(|stored| stored.max_timestamp >= time);
        candidates.find_map(
            |stored| match decode(&stored.bytes, &unnamed(), self.start) {
                Some(batch) => (batch
                    .iter()
                    .map(|record| (record.offset(), record.timestamp())))
                .find(|(_, timestamp)| *timestamp >= time),
                // Kafka counts transaction markers as records here.
                None => Some((stored.offsets.start, stored.max_timestamp)),
            },
        )
    }

    /// Raises the start of the log, to its end for -1, and returns the new start.
    pub fn delete_before(&mut self, offset: i64) -> Outcome<i64> {
        require(
            (-1..=self.end).contains(&offset),
            ErrorCode::OFFSET_OUT_OF_RANGE,
        )?;
        self.start = self.start.max(if offset == -1 { self.end } else { offset });
        self.batches.retain(|batch| batch.offsets.end > self.start);
        Ok(self.start)
    }

    /// A producer's history, which a new epoch empties.
    fn history(&mut self, id: i64, epoch: i16) -> &mut History {
        let history = self.producers.entry(id).or_default();
        if history.epoch != epoch {
            *history = History {
                epoch,
                recent: VecDeque::new(),
            };
        }
        history
    }

    fn push(
        &mut self,
        mut bytes: Vec<u8>,
        count: i32,
        max_timestamp: i64,
        append_time: Option<i64>,
    ) {
        BatchHeader::place(&mut bytes, self.end, self.epoch(), append_time);
        let offsets = self.end..self.end + i64::from(count);
        self.end = offsets.end;
        self.batches.push_back(Stored {
            offsets,
            max_timestamp,
            bytes: bytes.into(),
        });
    }
}

impl History {
    /// Checks a batch's epoch and sequence. A batch seen before gets its first result again.
    fn check(&self, batch: &BatchHeader) -> Outcome<Option<Appended>> {
        require(
            batch.producer_epoch >= self.epoch,
            ErrorCode::INVALID_PRODUCER_EPOCH,
        )?;
        let mut recent = self
            .recent
            .iter()
            .filter(|_| batch.producer_epoch == self.epoch);
        let same = |(first, count, _): &&_| (*first, *count) == (batch.base_sequence, batch.count);
        if let Some((.., original)) = recent.clone().find(same) {
            return Ok(Some(*original));
        }
        let expected = recent
            .next()
            .map_or(0, |(first, count, _)| first.wrapping_add(*count) & i32::MAX);
        require(
            batch.base_sequence == expected,
            ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER,
        )
        .map(|()| None)
    }
}

fn is_marker(batch: &Bytes) -> bool {
    matches!(BatchHeader::peek(batch), Ok(Some(header)) if header.is_control())
}

fn unnamed() -> TopicPartition {
    TopicPartition::new("", 0)
}

/// A wire batch's records from offset `from`; `None` for a marker or a damaged batch.
fn decode(bytes: &Bytes, partition: &TopicPartition, from: i64) -> Option<Batch> {
    let mut decoder = Decoder::new(Isolation::ReadUncommitted, MAX_DECOMPRESSED_BYTES);
    let mut stream = BatchStream::new(bytes.clone(), Vec::new());
    stream
        .next(&mut decoder, partition, from..i64::MAX)
        .ok()??
        .batch
}
