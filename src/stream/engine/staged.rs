//! Output that waits for its turn to go into the transaction, in one buffer.

use std::collections::HashMap;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use super::Engine;
use crate::actors::produce::{Message, Packed, Topic};
use crate::base::error::Result;
use crate::base::room::reuse;

/// The most that a burst keeps, even if nothing follows it.
const KEPT_BYTES: usize = 256 << 10;

#[derive(Debug, Default)]
pub(crate) struct Staged {
    topics: Vec<(Arc<str>, Option<Topic>)>,
    numbers: HashMap<Arc<str>, usize>,
    /// The topic of the last message, which is usually that of the next.
    last: usize,
    messages: Vec<(usize, Packed)>,
    bytes: Vec<u8>,
    sent: usize,
    /// How many more records its messages hold than there are messages.
    bundled: usize,
}

// Only `send` touches the topics' handles, and the application's code never runs inside that.
impl UnwindSafe for Staged {}
impl RefUnwindSafe for Staged {}

impl Staged {
    #[inline]
    pub fn push(&mut self, topic: &str, message: Message<'_>) {
        if self
            .topics
            .get(self.last)
            .is_none_or(|(name, _)| **name != *topic)
        {
            self.last = self.number_of(topic);
        }
        self.messages
            .push((self.last, message.pack(&mut self.bytes)));
    }

    /// For the application's own output.
    #[inline]
    pub fn push_traced(&mut self, topic: &str, message: Message<'_>) {
        match message.traced() {
            Some(traced) => self.push(topic, traced.as_message()),
            None => self.push(topic, message),
        }
    }

    /// Moves all of `other`'s messages here.
    pub fn append(&mut self, other: &mut Self) {
        for (topic, message) in other.iter() {
            self.push(topic, message);
        }
        other.clear();
    }

    fn number_of(&mut self, topic: &str) -> usize {
        if let Some(number) = self.numbers.get(topic) {
            return *number;
        }
        let (name, number) = (Arc::<str>::from(topic), self.topics.len());
        self.topics.push((name.clone(), None));
        self.numbers.insert(name, number);
        number
    }

    /// Says that the last message holds so many records.
    pub fn stand_for(&mut self, records: usize) {
        self.bundled += records - 1;
    }

    pub fn records(&self) -> u64 {
        (self.messages.len() + self.bundled) as u64
    }

    /// Roughly its memory, and no less than its size in a batch.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len() + self.messages.len() * size_of::<Packed>()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, Message<'_>)> {
        let messages = self.messages.iter();
        messages.map(|(topic, packed)| (&self.topics[*topic].0, packed.unpack(&self.bytes)))
    }

    #[inline]
    pub fn clear(&mut self) {
        reuse(&mut self.messages);
        self.messages.shrink_to(KEPT_BYTES / size_of::<Packed>());
        reuse(&mut self.bytes);
        self.bytes.shrink_to(KEPT_BYTES);
        (self.sent, self.bundled) = (0, 0);
    }

    /// Sends what has not been sent yet, and is then empty. A second call carries on from a cancelled one.
    #[inline]
    pub async fn send(&mut self, engine: &mut Engine) -> Result<()> {
        while let Some((topic, packed)) = self.messages.get(self.sent) {
            let topic = match &mut self.topics[*topic] {
                (_, Some(topic)) => topic,
                (name, unopened) => unopened.insert(Box::pin(engine.topic(name)).await?),
            };
            engine.send(topic, packed.unpack(&self.bytes)).await?;
            self.sent += 1;
        }
        self.clear();
        Ok(())
    }
}
