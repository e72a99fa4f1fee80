//! A message that is kept to be sent later.

use super::message::{Message, SingleHeaders};
use crate::base::types::TopicPartition;
use crate::protocol::record::{BatchEncoder, HeaderList, Headers, OwnedRecord, RecordFields};
use crate::protocol::trace::{self, Trace};

/// A [`Message`] that owns its bytes, so it can go through a channel or into a spawned task.
///
/// ```
/// # async fn sample(producer: handover::Producer) -> handover::Result<()> {
/// use handover::{Message, OwnedMessage};
///
/// let order: OwnedMessage = Message::new().key("order-17").value(&17.to_string()).into_owned();
/// let task = async move { producer.send_and_wait("orders", order.as_message()).await };
/// # task.await.map(drop)
/// # }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct OwnedMessage {
    packed: Packed,
    bytes: Vec<u8>,
}

/// A message whose key, value and headers lie one after the other in some buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Packed {
    /// Where the key, the value and the headers begin, and where those end.
    bounds: [usize; 4],
    has_key: bool,
    has_value: bool,
    has_lost_headers: bool,
    partition: Option<i32>,
    timestamp: Option<i64>,
}

impl Message<'_> {
    /// Copies the key, the value and the headers. Without a timestamp, it still gets the time of
    /// its send.
    pub fn into_owned(self) -> OwnedMessage {
        let mut bytes = Vec::with_capacity(self.size());
        let packed = self.pack(&mut bytes);
        OwnedMessage { packed, bytes }
    }

    /// A copy that carries the current trace, if there is one and this carries none.
    #[inline(always)]
    pub(crate) fn traced(&self) -> Option<OwnedMessage> {
        trace::current().and_then(|text| self.with_trace(Trace::new(&text)))
    }

    #[inline(never)]
    fn with_trace(&self, trace: Trace<'_>) -> Option<OwnedMessage> {
        let mut own = Vec::new();
        self.all_fields().headers.write(&mut own);
        let own = Headers::encoded(&own);
        if self.has_lost_headers()
            || own
                .clone()
                .any(|it| it.name_bytes() == trace::PARENT.as_bytes())
        {
            return None;
        }
        let (headers, singles) = (Vec::from_iter(own.chain(trace.headers())), None);
        Some(Message { singles, ..*self }.headers(&headers).into_owned())
    }

    #[inline]
    pub(crate) fn pack(&self, bytes: &mut Vec<u8>) -> Packed {
        let RecordFields {
            key,
            value,
            headers,
        } = self.all_fields();
        let mut bounds = [bytes.len(); 4];
        bytes.extend_from_slice(key.unwrap_or_default());
        bounds[1] = bytes.len();
        bytes.extend_from_slice(value.unwrap_or_default());
        bounds[2] = bytes.len();
        headers.write(bytes);
        bounds[3] = bytes.len();
        Packed {
            bounds,
            has_key: key.is_some(),
            has_value: value.is_some(),
            has_lost_headers: self.has_lost_headers(),
            partition: self.partition,
            timestamp: self.timestamp,
        }
    }

    /// What a reader would get if it were written at that place and time, with no broker.
    pub(crate) fn read_back(
        &self,
        partition: &TopicPartition,
        offset: i64,
        now: i64,
    ) -> Option<OwnedRecord> {
        let mut encoder = BatchEncoder::default();
        self.encode(self.timestamp.unwrap_or(now), &mut encoder);
        let batch = encoder.seal().read_back(partition, offset)?;
        Some(batch.own(batch.iter().next()?))
    }

    /// A batch of just this record as a producer would send it, and its key.
    #[cfg(feature = "testing")]
    pub(crate) fn as_batch(&self, now: i64) -> crate::Result<(bytes::Bytes, Option<&[u8]>)> {
        if self.has_lost_headers() {
            let advice =
                "a record was given too many headers one by one; pass them to `Message::headers`";
            return Err(crate::Error::usage(advice));
        }
        let mut encoder = BatchEncoder::default();
        self.encode(self.timestamp.unwrap_or(now), &mut encoder);
        let wire = encoder.seal().to_wire(crate::protocol::record::Stamp::NONE);
        Ok((wire.into(), self.fields.key))
    }

    /// The partition, if one was chosen.
    pub(crate) fn chosen_partition(&self) -> Option<i32> {
        self.partition
    }
}

impl Packed {
    #[inline]
    pub fn unpack<'a>(&self, bytes: &'a [u8]) -> Message<'a> {
        let part = |index: usize| &bytes[self.bounds[index]..self.bounds[index + 1]];
        let fields = RecordFields {
            key: self.has_key.then(|| part(0)),
            value: self.has_value.then(|| part(1)),
            headers: HeaderList::Encoded(part(2)),
        };
        Message {
            fields,
            singles: self.has_lost_headers.then_some(SingleHeaders::TooMany),
            partition: self.partition,
            timestamp: self.timestamp,
        }
    }
}

impl OwnedMessage {
    /// The borrowed view, which every send takes. It copies nothing.
    pub fn as_message(&self) -> Message<'_> {
        self.packed.unpack(&self.bytes)
    }
}
