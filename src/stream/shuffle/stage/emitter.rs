//! What a stage's function writes its records to.

use std::ops::Range;

use crate::actors::produce::{Message, Topic};
use crate::base::error::Result;
use crate::stream::engine::Engine;
use crate::stream::shuffle::frame::Frame;
use crate::stream::shuffle::key::Key;
use crate::stream::shuffle::topic::ShuffleTopic;

/// Takes the shuffle records that one input record gives rise to.
#[derive(Debug)]
pub struct Emitter {
    topic: ShuffleTopic,
    pub(super) timestamp: i64,
    /// Each record's partition, and where its key and its frame are in `bytes`.
    records: Vec<(i32, Range<usize>, Range<usize>)>,
    sent: usize,
    bytes: Vec<u8>,
    scratch: Vec<u8>,
}

impl Emitter {
    pub(super) fn new(topic: ShuffleTopic) -> Self {
        Self {
            topic,
            timestamp: 0,
            records: Vec::new(),
            sent: 0,
            bytes: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// Adds a record, with the input record's event time.
    #[inline]
    pub fn emit(&mut self, key: &(impl Key + ?Sized), payload: &[u8]) {
        self.scratch.clear();
        let start = self.bytes.len();
        self.bytes
            .extend_from_slice(key.kafka_key(&mut self.scratch));
        let (middle, timestamp) = (self.bytes.len(), Some(self.timestamp));
        Frame::Record { timestamp, payload }.encode(&mut self.bytes);
        let partition = self.topic.partition_of(key);
        self.records
            .push((partition, start..middle, middle..self.bytes.len()));
    }

    /// The input record's event time, in epoch milliseconds.
    pub fn event_time(&self) -> i64 {
        self.timestamp
    }

    pub(super) fn len(&self) -> usize {
        self.records.len()
    }

    pub(super) fn clear(&mut self) {
        self.records.clear();
        self.bytes.clear();
        self.sent = 0;
    }

    /// Sends what has not been sent yet, and is then empty.
    #[inline]
    pub(super) async fn send(&mut self, engine: &mut Engine, out: &Topic) -> Result<()> {
        while let Some((partition, key, frame)) = self.records.get(self.sent) {
            let (key, frame) = (&self.bytes[key.clone()], &self.bytes[frame.clone()]);
            let message = Message::new().key(key).value(frame).partition(*partition);
            engine.send(out, message).await?;
            self.sent += 1;
        }
        engine.count(self.bytes.len() + self.sent * Message::new().size());
        self.clear();
        Ok(())
    }
}
