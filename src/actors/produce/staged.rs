//! A message that is kept to be sent later.

use super::message::Message;
use crate::protocol::record::{HeaderList, RecordFields};

/// A [`Message`] that owns its bytes.
pub(crate) struct StagedMessage {
    key: Option<Box<[u8]>>,
    value: Option<Box<[u8]>>,
    headers: Vec<u8>,
    partition: Option<i32>,
    timestamp: Option<i64>,
}

impl StagedMessage {
    pub fn new(
        Message {
            fields,
            partition,
            timestamp,
        }: Message<'_>,
    ) -> Self {
        let mut headers = Vec::new();
        fields.headers.write(&mut headers);
        Self {
            key: fields.key.map(Box::from),
            value: fields.value.map(Box::from),
            headers,
            partition,
            timestamp,
        }
    }

    /// Roughly the memory that it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.message().fields.size()
    }

    pub fn message(&self) -> Message<'_> {
        let headers = HeaderList::Encoded(&self.headers);
        let fields = RecordFields {
            key: self.key.as_deref(),
            value: self.value.as_deref(),
            headers,
        };
        Message {
            fields,
            partition: self.partition,
            timestamp: self.timestamp,
        }
    }
}
