//! A message that is kept to be sent later.

use super::message::{Message, SingleHeaders};
use crate::protocol::record::{HeaderList, RecordFields};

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
/// # handover::unstable::sample::run(&["orders"], async |c| sample(handover::Producer::builder(c).build()?).await);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct OwnedMessage {
    key: Option<Box<[u8]>>,
    value: Option<Box<[u8]>>,
    headers: Vec<u8>,
    has_lost_headers: bool,
    partition: Option<i32>,
    timestamp: Option<i64>,
}

impl Message<'_> {
    /// Copies the key, the value and the headers. Without a timestamp, it still gets the time of
    /// its send.
    pub fn into_owned(self) -> OwnedMessage {
        let mut headers = Vec::new();
        self.all_fields().headers.write(&mut headers);
        OwnedMessage {
            key: self.fields.key.map(Box::from),
            value: self.fields.value.map(Box::from),
            headers,
            has_lost_headers: self.has_lost_headers(),
            partition: self.partition,
            timestamp: self.timestamp,
        }
    }
}

impl OwnedMessage {
    /// The borrowed view, which every send takes. It copies nothing.
    pub fn as_message(&self) -> Message<'_> {
        let fields = RecordFields {
            key: self.key.as_deref(),
            value: self.value.as_deref(),
            headers: HeaderList::Encoded(&self.headers),
        };
        Message {
            fields,
            singles: self.has_lost_headers.then_some(SingleHeaders::TooMany),
            partition: self.partition,
            timestamp: self.timestamp,
        }
    }

    /// Roughly the memory that it takes.
    pub(crate) fn size(&self) -> usize {
        size_of::<Self>() + self.as_message().fields.size()
    }
}
