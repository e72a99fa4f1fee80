//! Writing records that no attempt could handle to a topic of their own.

use crate::actors::produce::{Message, Producer, Topic};
use crate::base::error::{Error, Result};
use crate::client::Client;
use crate::protocol::record::{Header, OwnedRecord};

/// An error's text must not make the record too large for the topic.
const MAX_ERROR_BYTES: usize = 1024;

pub(super) struct DeadLetters {
    pub client: Client,
    pub producer: Producer,
    pub topic: String,
}

impl DeadLetters {
    /// Waits out an outage, and fails if the topic is missing or forbidden.
    pub async fn open(&self) -> Result<Topic> {
        let open = || self.producer.topic(&self.topic);
        let opened = self.client.cluster().insist(open).await;
        opened.map_err(|error| error.context("the dead-letter topic cannot be used"))
    }

    /// The letter has the time of its writing, since an old time could have it deleted at once.
    pub async fn write(&self, record: &OwnedRecord, attempts: u32, why: &Error) -> Result<()> {
        let why = why.to_string();
        let partition = record.partition();
        let notes = [
            ("dead-letter.topic", partition.topic().to_owned()),
            ("dead-letter.partition", partition.partition().to_string()),
            ("dead-letter.offset", record.offset().to_string()),
            ("dead-letter.timestamp", record.timestamp().to_string()),
            ("dead-letter.attempts", attempts.to_string()),
            (
                "dead-letter.error",
                why[..why.floor_char_boundary(MAX_ERROR_BYTES)].to_owned(),
            ),
        ];
        let notes = notes.iter().map(|(name, value)| Header::new(name, value));
        let headers: Vec<_> = record.headers().chain(notes).collect();
        let letter = Message::new().optional_key(record.key());
        let letter = letter.optional_value(record.value()).headers(&headers);
        let topic = self.open().await?;
        let write = || async { topic.send(letter).await?.await.map(drop) };
        self.client.cluster().insist(write).await
    }
}
