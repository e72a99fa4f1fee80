//! From a partition's bytes in a fetch reply to checked batches.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::Range;

use bytes::{Buf, Bytes};

use super::batch::Batch;
use super::decompress::Decompressor;
use super::header::{BatchHeader, CHECKED_FROM};
use super::output::Unreadable;
use super::stamps::Stamps;
use super::view::{Base, Record, TimestampType};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::{Compression, Isolation, TopicPartition};

/// A reader's decoding settings, codec contexts and buffers.
pub(crate) struct Decoder {
    isolation: Isolation,
    decompressor: Decompressor,
}

impl Decoder {
    pub fn new(isolation: Isolation, max_decompressed_bytes: usize) -> Self {
        Self {
            isolation,
            decompressor: Decompressor::new(max_decompressed_bytes),
        }
    }

    /// The uncompressed records of the batch at the front of `wire`.
    fn records(&mut self, header: &BatchHeader, wire: &Bytes) -> Result<Bytes, Unreadable> {
        let body = BatchHeader::SIZE..header.size;
        match header.compression() {
            None => Err(Unreadable::damaged("its codec is unknown")),
            Some(Compression::None) => Ok(wire.slice(body)),
            Some(codec) => self.decompressor.inflate(codec, &wire[body]),
        }
    }
}

/// What one wire batch amounts to.
#[derive(Debug)]
pub(crate) struct Decoded {
    /// `None` if only the position moves.
    pub batch: Option<Batch>,
    pub next_offset: i64,
    pub leader_epoch: Option<i32>,
}

/// One partition's part of one fetch reply.
#[derive(Debug)]
pub(crate) struct BatchStream {
    bytes: Bytes,
    /// Aborted transactions not yet reached, the nearest last.
    upcoming: Vec<(i64, i64)>,
    /// Producers that are inside an aborted transaction at this point of the log.
    aborting: HashSet<i64>,
}

impl BatchStream {
    /// `aborted` holds a producer id and a first offset for each aborted transaction, in any order.
    pub fn new(bytes: Bytes, mut aborted: Vec<(i64, i64)>) -> Self {
        aborted.sort_unstable_by_key(|&(_, first_offset)| Reverse(first_offset));
        Self {
            bytes,
            upcoming: aborted,
            aborting: HashSet::new(),
        }
    }

    /// Wire bytes not yet taken.
    pub fn remaining(&self) -> usize {
        self.bytes.len()
    }

    /// Copies the rest out, so that it no longer pins the reply's frame.
    pub fn detach(&mut self) {
        self.bytes = Bytes::copy_from_slice(&self.bytes);
    }

    /// Takes one wire batch and hides its records outside `range`. `None` is the end, or a cut-off
    /// tail. A bad batch is not taken: asking again gives the same error.
    pub fn next(
        &mut self,
        decoder: &mut Decoder,
        partition: &TopicPartition,
        range: Range<i64>,
    ) -> Result<Option<Decoded>> {
        let at = range.start.saturating_add(1);
        self.take(decoder, partition, range)
            .map_err(|(error, header)| match header {
                Some(header) => {
                    let next = header.next_offset().max(at);
                    error.advise(format_args!("to skip it, seek to offset {next}"))
                }
                None => error.advise(format_args!("to skip it, seek to offset {at} or later")),
            })
    }

    /// As `next`, for a reader that cannot seek. A bad batch is taken, and its error comes with the
    /// offset after it.
    pub fn next_or_skip(
        &mut self,
        decoder: &mut Decoder,
        partition: &TopicPartition,
        range: Range<i64>,
    ) -> Result<Option<Decoded>, (Error, i64)> {
        self.take(decoder, partition, range)
            .map_err(|(error, header)| {
                let whole = (self.bytes.len(), i64::MAX);
                let (size, next) = header.map_or(whole, |it| (it.size, it.next_offset()));
                self.bytes.advance(size);
                (error, next)
            })
    }

    fn take(
        &mut self,
        decoder: &mut Decoder,
        partition: &TopicPartition,
        range: Range<i64>,
    ) -> Result<Option<Decoded>, (Error, Option<BatchHeader>)> {
        let header = BatchHeader::peek(&self.bytes).map_err(|error| {
            let error = error.context(format_args!("cannot read {partition}"));
            (error.at(partition), None)
        })?;
        let Some(header) = header else {
            return Ok(None);
        };
        let overlaps = header.base_offset < range.end && header.next_offset() > range.start;
        let mut decoded = Decoded {
            batch: None,
            next_offset: header.next_offset().max(range.start).min(range.end),
            leader_epoch: Some(header.leader_epoch).filter(|epoch| overlaps && *epoch >= 0),
        };
        if header.base_offset < range.end {
            let visible = self
                .visible(decoder, &header, &range)
                .map_err(|fault| (describe(fault, &header, partition), Some(header)))?;
            decoded.batch = visible.map(|visible| Batch {
                partition: partition.clone(),
                records: visible.records,
                base: base(&header),
                len: visible.len,
                next_offset: decoded.next_offset,
                leader_epoch: decoded.leader_epoch,
                max_timestamp: Some(visible.max_timestamp),
                stamps: Stamps::NONE,
                transactional: header.is_transactional(),
            });
        }
        self.bytes.advance(header.size);
        if self.bytes.is_empty() {
            self.bytes = Bytes::new();
        }
        Ok(Some(decoded))
    }

    fn visible(
        &mut self,
        decoder: &mut Decoder,
        header: &BatchHeader,
        range: &Range<i64>,
    ) -> Result<Option<Visible>, Unreadable> {
        // Not even checked, so that seeking past a damaged batch works. Markers still count.
        let behind = header.base_offset < range.start && header.next_offset() <= range.start;
        if behind && !header.is_control() && header.count >= 0 {
            return Ok(None);
        }
        if crc32c::crc32c(&self.bytes[CHECKED_FROM..header.size]) != header.crc {
            return Err(Unreadable::damaged("its checksum does not match"));
        }
        if header.base_offset < 0 || header.last_offset_delta < 0 || header.count < 0 {
            return Err(Unreadable::damaged("its offsets or its count are negative"));
        }
        let filtering = decoder.isolation == Isolation::ReadCommitted && header.producer_id >= 0;
        if filtering {
            let reached = |&mut (_, first): &mut (i64, i64)| first < header.next_offset();
            while let Some((producer_id, _)) = self.upcoming.pop_if(reached) {
                self.aborting.insert(producer_id);
            }
        }
        let aborting = filtering && self.aborting.contains(&header.producer_id);
        if header.count == 0 {
            return Ok(None);
        }
        if header.is_control() {
            if aborting && is_abort_marker(&decoder.records(header, &self.bytes)?, header)? {
                self.aborting.remove(&header.producer_id);
            }
            return Ok(None);
        }
        if aborting && header.is_transactional() {
            return Ok(None);
        }
        let records = decoder.records(header, &self.bytes)?;
        let visible = validate(records, header, range)
            .ok_or_else(|| Unreadable::damaged("its records are malformed"))?;
        Ok((visible.len > 0).then_some(visible))
    }
}

struct Visible {
    records: Bytes,
    len: usize,
    max_timestamp: i64,
}

fn base(header: &BatchHeader) -> Base {
    let (timestamp, timestamp_type) = if header.has_log_append_time() {
        (header.max_timestamp, TimestampType::LogAppendTime)
    } else {
        (header.base_timestamp, TimestampType::CreateTime)
    };
    Base {
        offset: header.base_offset,
        timestamp,
        timestamp_type,
    }
}

/// Checks every record, and keeps those within `range`.
fn validate(mut records: Bytes, header: &BatchHeader, range: &Range<i64>) -> Option<Visible> {
    let base = base(header);
    let mut rest = &records[..];
    let mut previous = header.base_offset - 1;
    let (mut len, mut max_timestamp) = (0, i64::MIN);
    // Bytes left where the visible records begin, and where they end.
    let (mut from, mut to) = (rest.len(), rest.len());
    for _ in 0..header.count {
        let record = Record::read(&mut rest, base)?;
        if record.offset <= previous || !record.has_sound_headers() {
            return None;
        }
        previous = record.offset;
        if record.offset < range.start {
            (from, to) = (rest.len(), rest.len());
        } else if record.offset < range.end {
            to = rest.len();
            len += 1;
            max_timestamp = max_timestamp.max(record.timestamp);
        }
    }
    if !rest.is_empty() || previous >= header.next_offset() {
        return None;
    }
    let total = records.len();
    records.truncate(total - to);
    records.advance(total - from);
    Some(Visible {
        records,
        len,
        max_timestamp,
    })
}

/// A control record's key is a version and a type, of which 0 is abort.
fn is_abort_marker(mut records: &[u8], header: &BatchHeader) -> Result<bool, Unreadable> {
    match Record::read(&mut records, base(header)).and_then(|record| record.key) {
        Some([_, _, high, low, ..]) => Ok([*high, *low] == [0, 0]),
        _ => Err(Unreadable::damaged("its control record is malformed")),
    }
}

fn describe(fault: Unreadable, header: &BatchHeader, partition: &TopicPartition) -> Error {
    let (kind, problem) = match fault {
        Unreadable::Damaged(why) => (ErrorKind::Corrupt, format!("is corrupt: {why}")),
        Unreadable::OverCap(cap) => (
            ErrorKind::TooLarge,
            format!("inflates to more than {cap} bytes; raise max_decompressed_bytes"),
        ),
    };
    let offset = header.base_offset;
    let message = format!("the record batch at offset {offset} of {partition} {problem}");
    Error::new(kind, message).at(partition)
}
