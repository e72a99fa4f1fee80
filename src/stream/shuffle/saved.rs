//! What a writer's or a reader's checkpoint says about time, for one who only looks on.

use super::merge::Merge;
use super::outbox::Promise;
use crate::base::types::Checkpoint;
use crate::read::time::{Activity, END_OF_TIME};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SavedProgress {
    /// Whether it is that of a lane in its input, and not that of a reader in a shuffle.
    pub is_lane: bool,
    pub watermark: i64,
    pub activity: Activity,
    /// If the partition is a shuffle's: its lanes that must move before the watermark can.
    pub waiting_for: Vec<u32>,
}

impl SavedProgress {
    /// `None` if it is neither's.
    pub fn of(at: &Checkpoint) -> Option<Self> {
        let text = at.metadata();
        let merge = Merge::saved_in(Promise::table_in(text).unwrap_or(text), at.offset()).ok();
        let waiting_for = Vec::from_iter(merge.iter().flat_map(Merge::waiting_for));
        let (is_lane, watermark, activity) = match Promise::parse(text) {
            Some((_, promise)) => (true, promise.watermark, promise.activity),
            None => match merge?.watermark() {
                END_OF_TIME => (false, END_OF_TIME, Activity::Done),
                // A task goes by each of its shuffles, even one whose lanes are all idle.
                watermark => (false, watermark, Activity::Active),
            },
        };
        Some(Self {
            is_lane,
            watermark,
            activity,
            waiting_for,
        })
    }
}
