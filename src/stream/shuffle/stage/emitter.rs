//! What a stage's function writes its records to.

use crate::actors::produce::Message;
use crate::base::error::Result;
use crate::stream::engine::{Engine, Staged};
use crate::stream::shuffle::frame::Frame;
use crate::stream::shuffle::key::Key;
use crate::stream::shuffle::topic::ShuffleTopic;

/// Takes the shuffle records that one input record gives rise to.
#[derive(Debug)]
pub struct Emitter {
    topic: ShuffleTopic,
    pub(super) timestamp: i64,
    pub(super) staged: Staged,
    key: Vec<u8>,
    frame: Vec<u8>,
}

impl Emitter {
    pub(super) fn new(topic: ShuffleTopic) -> Self {
        Self {
            topic,
            timestamp: 0,
            staged: Staged::default(),
            key: Vec::new(),
            frame: Vec::new(),
        }
    }

    /// Adds a record, with the input record's event time.
    #[inline]
    pub fn emit(&mut self, key: &(impl Key + ?Sized), payload: &[u8]) {
        self.key.clear();
        let message = Message::new().key(key.kafka_key(&mut self.key));
        let message = message.value(Frame::record(self.timestamp, payload, &mut self.frame));
        let partition = self.topic.partition_of(key);
        self.staged
            .push_traced(self.topic.name(), message.partition(partition));
    }

    /// The input record's event time, in epoch milliseconds.
    pub fn event_time(&self) -> i64 {
        self.timestamp
    }

    #[inline]
    pub(super) async fn send(&mut self, engine: &mut Engine) -> Result<()> {
        let size = self.staged.size();
        self.staged.send(engine).await?;
        engine.count(size);
        Ok(())
    }
}
