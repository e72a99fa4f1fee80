//! Writing records that no attempt could handle to a topic of their own.

use crate::actors::produce::{Message, Producer, Topic};
use crate::base::error::{Error, Result};
use crate::client::Client;
use crate::protocol::record::{Header, OwnedRecord};

/// An error's text must not make the record too large for the topic.
const MAX_ERROR_BYTES: usize = 1024;

/// The headers that every dead letter gains. `place` is the record's topic, partition and offset.
pub(crate) fn letter_notes(
    place: Option<(&str, i32, i64)>,
    timestamp: i64,
    why: &str,
) -> Vec<(&'static str, String)> {
    let place = place.into_iter().flat_map(|(topic, partition, offset)| {
        [
            ("dead-letter.topic", topic.to_owned()),
            ("dead-letter.partition", partition.to_string()),
            ("dead-letter.offset", offset.to_string()),
        ]
    });
    let why = why[..why.floor_char_boundary(MAX_ERROR_BYTES)].to_owned();
    let rest = [
        ("dead-letter.timestamp", timestamp.to_string()),
        ("dead-letter.error", why),
    ];
    place.chain(rest).collect()
}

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
        let partition = record.partition();
        let place = (partition.topic(), partition.partition(), record.offset());
        let mut notes = letter_notes(Some(place), record.timestamp(), &why.to_string());
        notes.insert(
            notes.len() - 1,
            ("dead-letter.attempts", attempts.to_string()),
        );
        let notes = notes.iter().map(|(name, value)| Header::new(name, value));
        let headers: Vec<_> = record.headers().chain(notes).collect();
        let letter = Message::new().optional_key(record.key());
        let letter = letter.optional_value(record.value()).headers(&headers);
        let topic = self.open().await?;
        let write = || async { topic.send_untraced(letter).await?.await.map(drop) };
        self.client.cluster().insist(write).await
    }
}
