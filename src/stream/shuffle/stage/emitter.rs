//! What a stage's function writes its records to.

use std::ops::Range;

use crate::base::error::Result;
use crate::stream::shuffle::frame::Frame;
use crate::stream::shuffle::key::Key;
use crate::stream::shuffle::topic::ShuffleTopic;
use crate::stream::shuffle::writer::Lane;

/// Takes the shuffle records that one input record gives rise to.
#[derive(Debug)]
pub struct Emitter {
    topic: ShuffleTopic,
    pub(super) timestamp: i64,
    /// Each record's partition, and where its key and its frame are in `bytes`.
    records: Vec<(i32, Range<usize>, Range<usize>)>,
    bytes: Vec<u8>,
    scratch: Vec<u8>,
}

impl Emitter {
    pub(super) fn new(topic: ShuffleTopic) -> Self {
        Self {
            topic,
            timestamp: 0,
            records: Vec::new(),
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

    pub(super) fn clear(&mut self) {
        self.records.clear();
        self.bytes.clear();
    }

    /// Returns how many records there were.
    #[inline]
    pub(super) async fn send(&self, lane: &mut Lane) -> Result<u64> {
        for (partition, key, frame) in &self.records {
            lane.send_frame(
                *partition,
                &self.bytes[key.clone()],
                &self.bytes[frame.clone()],
            )
            .await?;
        }
        Ok(self.records.len() as u64)
    }
}
