//! What a stage counts.

/// What one copy of a [`ShuffleStage`](super::ShuffleStage) has read and committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StageStats {
    pub(super) read: u64,
    pub(super) written: u64,
    pub(super) late: u64,
    pub(super) far_future: u64,
    pub(super) skipped: u64,
}

impl StageStats {
    /// Input records.
    pub fn read(&self) -> u64 {
        self.read
    }

    /// Shuffle records.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// Input records at or behind their own partition's watermark, for which something was emitted.
    /// A reader marks those that are also at or behind the merged one.
    pub fn late(&self) -> u64 {
        self.late
    }

    /// Input records beyond [`EventTime::max_future`](crate::time::EventTime::max_future), which are dropped if you have set it.
    pub fn far_future(&self) -> u64 {
        self.far_future
    }

    /// Input records with no event time, or for which the function emitted nothing.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    pub(super) fn add(&mut self, more: Self) {
        self.read += more.read;
        self.written += more.written;
        self.late += more.late;
        self.far_future += more.far_future;
        self.skipped += more.skipped;
    }
}
