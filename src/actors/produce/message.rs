//! A record on its way in.

use crate::protocol::record::{BatchEncoder, Header, HeaderList, Record, RecordFields};

/// A record to send. It only borrows: sending copies the bytes once, straight into a batch.
///
/// ```
/// use handover::{Header, Message};
///
/// let headers = [Header::new("trace", "4bf92f")];
/// let order = Message::new().key("order-17").value(b"{}").headers(&headers);
/// let tombstone = Message::new().key("order-16");
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Message<'a> {
    pub(super) fields: RecordFields<'a>,
    pub(super) partition: Option<i32>,
    pub(super) timestamp: Option<i64>,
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

    /// Sets the headers. Their order and repeated names are kept.
    #[inline]
    pub fn headers(mut self, headers: &'a [Header<'a>]) -> Self {
        self.fields.headers = HeaderList::Given(headers);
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
        self.fields.size() + BatchEncoder::RECORD_OVERHEAD
    }
}

/// Keeps the key, the value, the headers and the timestamp, but not the partition.
impl<'a> From<Record<'a>> for Message<'a> {
    #[inline]
    fn from(record: Record<'a>) -> Self {
        Self {
            fields: record.into(),
            partition: None,
            timestamp: Some(record.timestamp().max(-1)),
        }
    }
}
