//! Writing records straight into a batch's buffer.

use std::ops::RangeInclusive;

use bytes::{BufMut, Bytes};

use super::batch::Batch;
use super::compress::Compressor;
use super::decode::{BatchStream, Decoder};
use super::header::{BatchHeader, CHECKED_FROM, CODECS, MAGIC, PREFIX, TRANSACTIONAL};
use super::varint;
use super::view::{Header, Record};
use crate::base::types::{Compression, Isolation, TopicPartition};

/// Records below this size are written over zeros, which are laid ahead by so many bytes at a time.
const SMALL_RECORD: usize = 512;
const ZEROS_AHEAD: RangeInclusive<usize> = 2 << 10..=16 << 10;

/// What a record holds, apart from its timestamp and offset.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RecordFields<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: HeaderList<'a>,
}

impl RecordFields<'_> {
    /// Bytes on the wire, without the length and the deltas.
    #[inline(always)]
    pub fn size(&self) -> usize {
        varint::bytes_size(self.key) + varint::bytes_size(self.value) + self.headers.size()
    }
}

impl<'a> From<Record<'a>> for RecordFields<'a> {
    #[inline]
    fn from(record: Record<'a>) -> Self {
        Self {
            key: record.key,
            value: record.value,
            headers: HeaderList::Encoded(record.headers),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum HeaderList<'a> {
    #[default]
    Empty,
    Given(&'a [Header<'a>]),
    /// Those of a decoded record, count included.
    Encoded(&'a [u8]),
    /// A list of one of the other kinds, and more headers after it.
    Joined(&'a HeaderList<'a>, &'a [Header<'a>]),
}

impl HeaderList<'_> {
    #[inline(always)]
    fn size(&self) -> usize {
        match self {
            Self::Empty => 1,
            Self::Given(list) => varint::size(list.len() as i64) + size_of_headers(list),
            Self::Encoded(bytes) => bytes.len(),
            Self::Joined(..) => {
                let (count, size) = self.measure();
                varint::size(count) + size
            }
        }
    }

    #[inline(always)]
    pub fn write(&self, out: &mut impl BufMut) {
        match self {
            Self::Empty => out.put_u8(0),
            Self::Given(list) => {
                varint::write(out, list.len() as i64);
                write_headers(out, list);
            }
            Self::Encoded(bytes) => out.put_slice(bytes),
            Self::Joined(first, more) => {
                varint::write(out, self.measure().0);
                match first {
                    Self::Empty => {}
                    Self::Given(list) => write_headers(out, list),
                    Self::Encoded(bytes) => {
                        out.put_slice(&bytes[bytes.len() - first.measure().1..])
                    }
                    Self::Joined(..) => unreachable!("a message's own list is never a join"),
                }
                write_headers(out, more);
            }
        }
    }

    /// How many headers there are, and their bytes without that count.
    fn measure(&self) -> (i64, usize) {
        match *self {
            Self::Empty => (0, 0),
            Self::Given(list) => (list.len() as i64, size_of_headers(list)),
            Self::Encoded(mut bytes) => (varint::read(&mut bytes).unwrap_or(0), bytes.len()),
            Self::Joined(first, more) => {
                let (count, size) = first.measure();
                (count + more.len() as i64, size + size_of_headers(more))
            }
        }
    }
}

#[inline(always)]
fn size_of_headers(list: &[Header<'_>]) -> usize {
    let one =
        |h: &Header<'_>| varint::bytes_size(Some(h.name_bytes())) + varint::bytes_size(h.value());
    list.iter().map(one).sum()
}

#[inline(always)]
fn write_headers(out: &mut impl BufMut, list: &[Header<'_>]) {
    for header in list {
        varint::write_bytes(out, Some(header.name_bytes()));
        varint::write_bytes(out, header.value());
    }
}

/// A batch that is still taking records.
#[derive(Debug, Default)]
pub(crate) struct BatchEncoder {
    /// The records, and perhaps zeros after them.
    buffer: Vec<u8>,
    size: usize,
    count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl BatchEncoder {
    /// The most that a record adds to [`RecordFields::size`]: length, attributes and two deltas.
    pub const RECORD_OVERHEAD: usize = 5 + 1 + 10 + 5;

    /// Bytes of records so far.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub fn count(&self) -> i32 {
        self.count
    }

    /// Moves the records into `buffer`, and gives back the old one.
    pub fn move_into(&mut self, mut buffer: Vec<u8>) -> Vec<u8> {
        buffer.clear();
        buffer.extend_from_slice(&self.buffer[..self.size]);
        std::mem::replace(&mut self.buffer, buffer)
    }

    #[inline(always)]
    pub fn append(&mut self, timestamp: i64, fields: &RecordFields<'_>) {
        if self.count == 0 {
            (self.base_timestamp, self.max_timestamp) = (timestamp, timestamp);
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        let timestamp_delta = timestamp.wrapping_sub(self.base_timestamp);
        let offset_delta = i64::from(self.count);
        let size = 1 + varint::size(timestamp_delta) + varint::size(offset_delta) + fields.size();
        let head = [size as i64, timestamp_delta, offset_delta];
        let end = self.size + varint::size(size as i64) + size;
        if size < SMALL_RECORD {
            if end > self.buffer.len() {
                self.zero_past(end);
            }
            write(&mut &mut self.buffer[self.size..end], head, fields);
        } else {
            self.buffer.truncate(self.size);
            write(&mut self.buffer, head, fields);
        }
        (self.size, self.count) = (end, self.count + 1);
    }

    /// The producer unlocks after each record, which waits for its stores. One fill fetches many cache
    /// lines at once, where small records would each wait for their own. Short batches fill less, since a
    /// producer may have thousands open.
    #[cold]
    fn zero_past(&mut self, end: usize) {
        let step = (end / 4).clamp(*ZEROS_AHEAD.start(), *ZEROS_AHEAD.end());
        let ahead = self.buffer.capacity().min(end + step);
        self.buffer.resize(ahead.max(end), 0);
    }

    /// Ends the batch, uncompressed.
    pub fn seal(self) -> Sealed {
        self.seal_with(Bytes::from)
    }

    /// Ends the batch; `share` decides what becomes of the buffer after its last use.
    pub fn seal_with(mut self, share: impl FnOnce(Vec<u8>) -> Bytes) -> Sealed {
        self.buffer.truncate(self.size);
        Sealed {
            body: share(self.buffer),
            count: self.count,
            base_timestamp: self.base_timestamp,
            max_timestamp: self.max_timestamp,
            compression: Compression::None,
        }
    }
}

#[inline(always)]
fn write(out: &mut impl BufMut, [size, timestamp, offset]: [i64; 3], fields: &RecordFields<'_>) {
    varint::write(out, size);
    out.put_u8(0);
    varint::write(out, timestamp);
    varint::write(out, offset);
    varint::write_bytes(out, fields.key);
    varint::write_bytes(out, fields.value);
    fields.headers.write(out);
}

/// Who writes a batch, and where it stands in that writer's sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub transactional: bool,
}

impl Stamp {
    /// For a producer without idempotence.
    pub const NONE: Self = Self {
        producer_id: -1,
        producer_epoch: -1,
        base_sequence: -1,
        transactional: false,
    };
}

/// A finished batch's records. The header is made apart, so a new stamp never touches them.
#[derive(Clone, Debug)]
pub(crate) struct Sealed {
    pub body: Bytes,
    pub count: i32,
    base_timestamp: i64,
    max_timestamp: i64,
    compression: Compression,
}

impl Sealed {
    /// `keep` makes the new body from the compressed bytes. Records that do not shrink stay as they
    /// are, so a batch never outgrows the limit that it was filled to.
    pub fn compress(&mut self, compressor: &mut Compressor, keep: impl FnOnce(&[u8]) -> Bytes) {
        let codec = compressor.codec();
        if self.compression == Compression::None
            && let Ok(compressed) = compressor.compress(&self.body)
            && compressed.len() < self.body.len()
        {
            (self.body, self.compression) = (keep(compressed), codec);
        }
    }

    /// The records as a reader would see them. `None` if there are none.
    pub fn read_back(&self, partition: &TopicPartition, base_offset: i64) -> Option<Batch> {
        let mut wire = self.to_wire(Stamp::NONE);
        BatchHeader::place(&mut wire, base_offset, -1, None);
        let mut decoder = Decoder::new(Isolation::ReadUncommitted, usize::MAX);
        let mut stream = BatchStream::new(wire.into(), Vec::new());
        stream
            .next(&mut decoder, partition, 0..i64::MAX)
            .ok()??
            .batch
    }

    /// Bytes in the whole wire batch.
    pub fn size(&self) -> usize {
        BatchHeader::SIZE + self.body.len()
    }

    /// What goes in front of the body. Computes the checksum.
    pub fn header(&self, stamp: Stamp) -> [u8; BatchHeader::SIZE] {
        self.header_with(stamp, 0)
    }

    /// The whole wire batch, at base offset 0.
    pub fn to_wire(&self, stamp: Stamp) -> Vec<u8> {
        [&self.header(stamp)[..], &self.body].concat()
    }

    fn header_with(&self, stamp: Stamp, flags: u16) -> [u8; BatchHeader::SIZE] {
        let codec = CODECS.iter().position(|codec| *codec == self.compression);
        let transactional = if stamp.transactional {
            TRANSACTIONAL
        } else {
            0
        };
        let mut header = [0; BatchHeader::SIZE];
        let (mut front, checked) = header.split_at_mut(CHECKED_FROM);
        let mut out = &mut *checked;
        out.put_u16(codec.unwrap_or(0) as u16 | transactional | flags);
        out.put_i32(self.count - 1);
        out.put_i64(self.base_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(stamp.producer_id);
        out.put_i16(stamp.producer_epoch);
        out.put_i32(stamp.base_sequence);
        out.put_i32(self.count);
        front.put_i64(0);
        front.put_i32((self.size() - PREFIX) as i32);
        front.put_i32(-1);
        front.put_u8(MAGIC);
        front.put_u32(crc32c::crc32c_append(crc32c::crc32c(checked), &self.body));
        header
    }
}

/// The marker that a broker writes to end a transaction, at base offset 0.
#[cfg(any(test, feature = "testing"))]
pub(crate) fn control_batch(
    producer_id: i64,
    producer_epoch: i16,
    commit: bool,
    timestamp: i64,
) -> Vec<u8> {
    let mut encoder = BatchEncoder::default();
    // The key is a version and the verdict; the value, a version and the coordinator's epoch.
    let fields = RecordFields {
        key: Some(&[0, 0, 0, u8::from(commit)]),
        value: Some(&[0; 6]),
        headers: HeaderList::Empty,
    };
    encoder.append(timestamp, &fields);
    let sealed = encoder.seal();
    let stamp = Stamp {
        producer_id,
        producer_epoch,
        base_sequence: -1,
        transactional: true,
    };
    [
        &sealed.header_with(stamp, super::header::CONTROL)[..],
        &sealed.body,
    ]
    .concat()
}
