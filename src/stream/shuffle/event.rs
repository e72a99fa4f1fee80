//! What a shuffle reader's poll returns.

use super::records::ShuffleBatch;
use crate::base::types::TopicPartition;

/// One step of a [`ShuffleReader`](super::ShuffleReader)'s stream.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ShuffleEvent {
    /// Records of one partition.
    Records(ShuffleBatch),
    /// The lowest watermark among this reader's partitions rose. `i64::MAX` means that they are all done.
    Watermark(i64),
    /// One partition's watermark rose, or was restored. State that moves between readers with its
    /// partition should go by this. `i64::MAX` means that every lane has finished.
    #[non_exhaustive]
    PartitionWatermark {
        /// The partition.
        partition: TopicPartition,
        /// No further record at or before this time is expected in it.
        watermark: i64,
    },
    /// The writers have started over, and so does this partition's event time. The reader's does
    /// too, once all its partitions are in the new run.
    #[non_exhaustive]
    NewRun {
        /// The partition.
        partition: TopicPartition,
        /// The writers' run number.
        run: u64,
    },
    /// Every lane has finished and all of this reader's partitions are read. In a group, every other
    /// partition is committed as done too, so there is nothing left to take over.
    Finished,
    /// A [`WakeupHandle`](crate::WakeupHandle) was used.
    Wakeup,
    /// In a group: these partitions are now this reader's.
    Assigned(Vec<TopicPartition>),
    /// In a group: these partitions are leaving. Finish their work; the next poll releases them.
    Revoking(Vec<TopicPartition>),
    /// In a group: these partitions already belong to others. Drop their work.
    Lost(Vec<TopicPartition>),
}
