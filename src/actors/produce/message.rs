//! A record on its way in.

use crate::protocol::record::{BatchEncoder, Header, HeaderList, Record, RecordFields};

/// How many headers a message has room for in itself.
pub(super) const SINGLE_HEADERS: usize = 4;

/// A record to send. It only borrows: sending copies the bytes once, straight into a batch.
///
/// ```
/// use handover::Message;
///
/// let order = Message::new().key("order-17").value(b"{}").header("trace", "4bf92f");
/// let tombstone = Message::new().key("order-16");
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Message<'a> {
    pub(super) fields: RecordFields<'a>,
    /// An option, so that a message without any writes one word here and no more.
    pub(super) singles: Option<SingleHeaders<'a>>,
    pub(super) partition: Option<i32>,
    pub(super) timestamp: Option<i64>,
}

/// The headers that were added one by one.
#[derive(Clone, Copy, Debug)]
pub(super) enum SingleHeaders<'a> {
    /// The first so many of these.
    Held(usize, [Header<'a>; SINGLE_HEADERS]),
    TooMany,
}

impl<'a> Message<'a> {
    /// A record with a null key and a null value.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the key, which chooses the partition.
    #[inline]
    pub fn key(self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.optional_key(Some(key.as_ref()))
    }

    /// Sets the value.
    #[inline]
    pub fn value(self, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.optional_value(Some(value.as_ref()))
    }

    /// Sets the key, or makes it null.
    #[inline]
    pub fn optional_key(mut self, key: Option<&'a [u8]>) -> Self {
        self.fields.key = key;
        self
    }

    /// Sets the value, or makes it null.
    #[inline]
    pub fn optional_value(mut self, value: Option<&'a [u8]>) -> Self {
        self.fields.value = value;
        self
    }

    /// Sets the headers, in place of those of a consumed record. Their order and repeated names are kept.
    #[inline]
    pub fn headers(mut self, headers: &'a [Header<'a>]) -> Self {
        self.fields.headers = HeaderList::Given(headers);
        self
    }

    /// Adds one header, after those of [`headers`](Self::headers) or of a consumed record. A message
    /// holds up to four of these without allocating, and sending one that was given more is an error.
    #[inline]
    pub fn header(mut self, name: &'a str, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        let header = Header::new(name, value);
        self.singles = Some(match self.singles {
            None => SingleHeaders::Held(1, [header; SINGLE_HEADERS]),
            Some(SingleHeaders::Held(count @ ..SINGLE_HEADERS, mut held)) => {
                held[count] = header;
                SingleHeaders::Held(count + 1, held)
            }
            Some(_) => SingleHeaders::TooMany,
        });
        self
    }

    /// Chooses the partition, whatever the key.
    #[inline]
    pub fn partition(mut self, partition: i32) -> Self {
        self.partition = Some(partition);
        self
    }

    /// Sets the time in epoch milliseconds, or -1 for none. The default is the time of sending.
    #[inline]
    pub fn timestamp(mut self, millis: i64) -> Self {
        self.timestamp = Some(millis);
        self
    }

    /// The most bytes that it takes in a batch.
    #[inline(always)]
    pub(crate) fn size(&self) -> usize {
        let size = match self.singles {
            None => self.fields.size(),
            Some(_) => self.all_fields().size(),
        };
        size + BatchEncoder::RECORD_OVERHEAD
    }

    /// Writes it as the batch's next record.
    #[inline(always)]
    pub(super) fn encode(&self, timestamp: i64, encoder: &mut BatchEncoder) {
        match self.singles {
            None => encoder.append(timestamp, &self.fields),
            Some(_) => self.encode_with_singles(timestamp, encoder),
        }
    }

    #[inline(never)]
    fn encode_with_singles(&self, timestamp: i64, encoder: &mut BatchEncoder) {
        encoder.append(timestamp, &self.all_fields());
    }

    #[inline]
    pub(super) fn all_fields(&self) -> RecordFields<'_> {
        let headers = match &self.singles {
            Some(SingleHeaders::Held(count, held)) => {
                HeaderList::Joined(&self.fields.headers, &held[..*count])
            }
            _ => self.fields.headers,
        };
        RecordFields {
            headers,
            ..self.fields
        }
    }

    #[inline(always)]
    pub(super) fn has_lost_headers(&self) -> bool {
        matches!(self.singles, Some(SingleHeaders::TooMany))
    }
}

/// Keeps the key, the value, the headers and the timestamp, but not the partition.
impl<'a> From<Record<'a>> for Message<'a> {
    #[inline]
    fn from(record: Record<'a>) -> Self {
        Self {
            fields: record.into(),
            singles: None,
            partition: None,
            timestamp: Some(record.timestamp().max(-1)),
        }
    }
}
