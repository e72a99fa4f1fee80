//! Tells the readers of some shuffles how far this copy's lanes are, as often as the ration allows.

use std::time::{Duration, Instant};

use super::marker::{Header, LaneState};
use super::outbox::{Outbox, Promise};
use super::ration::Ration;
use super::writer::{ShuffleWriter, send_markers};
use crate::base::error::Result;

/// How often everything is said again, if readers cannot save all that they were told.
const REPEAT_EVERY: Duration = Duration::from_secs(120);

/// The shuffles have the same lanes and partition count, and get the same markers.
pub(crate) struct Announcer {
    pub(super) outbox: Outbox,
    pub(super) writers: Vec<ShuffleWriter>,
    ration: Ration,
    repeated: Instant,
}

impl Announcer {
    /// With no writers it only keeps the lanes' promises.
    pub fn new(writers: Vec<ShuffleWriter>) -> Self {
        let nowhere = Header {
            run: 0,
            lanes: 0,
            partitions: 1,
        };
        Self {
            outbox: (writers.first()).map_or(Outbox::new(nowhere, false), ShuffleWriter::outbox),
            writers,
            ration: Ration::new(Instant::now()),
            repeated: Instant::now(),
        }
    }

    /// Takes up a lane that saves nothing, since its watermark follows from its input's.
    pub fn open(&mut self, lane: u32) {
        self.outbox.open(lane, Promise::NOTHING, Default::default());
    }

    pub fn close(&mut self, lane: u32) {
        self.outbox.close(lane);
    }

    /// After an abort, which took the markers with it.
    pub fn clear(&mut self) {
        self.outbox.clear();
    }

    /// The lane's records up to `watermark` have been sent.
    pub fn advance(&mut self, lane: u32, watermark: i64) {
        self.outbox.update(lane, watermark, LaneState::Active);
    }

    /// Data has been sent, which pays for markers.
    pub fn count(&mut self, records: u64) {
        self.ration.handle_records(records);
    }

    /// Whether markers are affordable, or cannot wait.
    pub fn is_due(&self, is_closing: bool) -> bool {
        self.ration.allows(Instant::now()) || is_closing || self.outbox.is_urgent()
    }

    /// Makes markers of what has changed. `is_saved_whole` says whether readers have room to save
    /// all that they are told.
    pub fn announce(&mut self, is_saved_whole: impl FnOnce() -> bool) {
        let now = Instant::now();
        if now - self.repeated >= REPEAT_EVERY && !is_saved_whole() {
            self.outbox.repeat();
            self.repeated = now;
        }
        let partitions = self.outbox.header.partitions * self.writers.len() as u32;
        self.ration.spend(&self.outbox.announce(), partitions, now);
    }

    /// Sends the markers that have been made. A second call carries on from a cancelled one.
    pub async fn send(&mut self) -> Result<()> {
        send_markers(&self.writers, &mut self.outbox).await
    }
}
