//! Borrowed views of one record and its headers.

use std::borrow::Cow;
use std::fmt;
use std::iter::FusedIterator;

use super::varint;

/// Whose clock a record's timestamp comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimestampType {
    /// The producer's.
    CreateTime,
    /// The broker's, when it appended the batch.
    LogAppendTime,
}

/// What a record's deltas are relative to.
#[derive(Clone, Copy, Debug)]
pub(super) struct Base {
    pub offset: i64,
    /// With log-append time, the time of every record.
    pub timestamp: i64,
    pub timestamp_type: TimestampType,
}

/// One record, borrowed from its [`Batch`](super::Batch).
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub(super) offset: i64,
    pub(super) timestamp: i64,
    pub(super) timestamp_type: TimestampType,
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
    /// As on the wire, starting with the count.
    pub(super) headers: &'a [u8],
}

impl<'a> Record<'a> {
    /// Takes one record off the front of `input`, without looking into its headers.
    #[inline(always)]
    pub(super) fn read(input: &mut &'a [u8], base: Base) -> Option<Self> {
        let body = varint::read_bytes(input)??;
        let (_attributes, mut body) = body.split_first()?;
        let timestamp_delta = varint::read(&mut body)?;
        let offset = base.offset.wrapping_add(varint::read(&mut body)?);
        let key = varint::read_bytes(&mut body)?;
        let value = varint::read_bytes(&mut body)?;
        Some(Self {
            offset,
            timestamp: match base.timestamp_type {
                TimestampType::CreateTime => base.timestamp.wrapping_add(timestamp_delta),
                TimestampType::LogAppendTime => base.timestamp,
            },
            timestamp_type: base.timestamp_type,
            key,
            value,
            headers: body,
        })
    }

    /// Whether the headers are as many as they claim and end with the record.
    #[inline(always)]
    pub(super) fn has_sound_headers(&self) -> bool {
        fn walk(mut input: &[u8]) -> Option<bool> {
            for _ in 0..u32::try_from(varint::read(&mut input)?).ok()? {
                Header::read(&mut input)?;
            }
            Some(input.is_empty())
        }
        matches!(self.headers, [0]) || walk(self.headers) == Some(true)
    }

    /// The record's place in its partition. Compaction and transactions leave gaps.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// Milliseconds since the epoch, or -1 if the producer gave no time.
    #[inline]
    pub fn timestamp(&self) -> i64 {
        self.timestamp
    }

    /// Whose clock the timestamp comes from.
    #[inline]
    pub fn timestamp_type(&self) -> TimestampType {
        self.timestamp_type
    }

    /// The key. `None` is null, which is not the same as empty.
    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        self.key
    }

    /// The value. `None` is null: a tombstone on a compacted topic.
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        self.value
    }

    /// The headers in the order written, repeated names included.
    #[inline]
    pub fn headers(&self) -> Headers<'a> {
        Headers::encoded(self.headers)
    }

    /// The last header with this name.
    #[inline]
    pub fn header(&self, name: &str) -> Option<Header<'a>> {
        self.headers().filter(|h| h.name == name.as_bytes()).last()
    }
}

impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("offset", &self.offset)
            .field("timestamp", &self.timestamp)
            .field("key", &self.key.map(Escaped))
            .field("value", &self.value.map(Escaped))
            .field("headers", &self.headers())
            .finish()
    }
}

/// A record header: a name and an optional value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Header<'a> {
    name: &'a [u8],
    value: Option<&'a [u8]>,
}

impl<'a> Header<'a> {
    /// A header to send.
    #[inline]
    pub fn new(name: &'a str, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self {
            value: Some(value.as_ref()),
            ..Self::null(name)
        }
    }

    /// A header to send whose value is null.
    #[inline]
    pub fn null(name: &'a str) -> Self {
        Self {
            name: name.as_bytes(),
            value: None,
        }
    }

    pub(crate) fn from_bytes(name: &'a [u8], value: Option<&'a [u8]>) -> Self {
        Self { name, value }
    }

    #[inline]
    fn read(input: &mut &'a [u8]) -> Option<Self> {
        Some(Self {
            name: varint::read_bytes(input)??,
            value: varint::read_bytes(input)?,
        })
    }

    /// The name, with U+FFFD for anything that is not UTF-8. Only then does it allocate.
    pub fn name(&self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.name)
    }

    /// The name exactly as written.
    #[inline]
    pub fn name_bytes(&self) -> &'a [u8] {
        self.name
    }

    /// The value. `None` is null, which is not the same as empty.
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        self.value
    }
}

impl fmt::Debug for Header<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (Escaped(self.name), self.value.map(Escaped)).fmt(f)
    }
}

/// An iterator over a record's headers.
#[derive(Clone)]
pub struct Headers<'a> {
    rest: &'a [u8],
    left: usize,
}

impl<'a> Headers<'a> {
    /// From their bytes in a record, which start with their count.
    #[inline]
    pub(crate) fn encoded(mut rest: &'a [u8]) -> Self {
        let left = varint::read(&mut rest).unwrap_or(0) as usize;
        Self { rest, left }
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    #[inline]
    fn next(&mut self) -> Option<Header<'a>> {
        self.left = self.left.checked_sub(1)?;
        Header::read(&mut self.rest)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Headers<'_> {}
impl FusedIterator for Headers<'_> {}

impl fmt::Debug for Headers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}

struct Escaped<'a>(&'a [u8]);

impl fmt::Debug for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b\"{}\"", self.0.escape_ascii())
    }
}
