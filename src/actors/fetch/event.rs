//! What a poll returns.

use crate::base::types::TopicPartition;
use crate::protocol::record::Batch;

/// One step of a reader's stream. Records and everything about them arrive in one order.
///
/// Most programs match on `Records` and one or two others, and ignore the rest.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// Records of one partition, whose position is now past them.
    Records(Batch),
    /// The position moved with nothing to deliver: a start such as "latest" became a number, or
    /// transaction markers and aborted or compacted records were passed.
    #[non_exhaustive]
    Progress {
        /// The partition.
        partition: TopicPartition,
        /// The next offset to read.
        position: i64,
    },
    /// The log changed under the reader, and the position jumped.
    #[non_exhaustive]
    Reset {
        /// The partition.
        partition: TopicPartition,
        /// The position before the jump.
        from: i64,
        /// The next offset to read.
        position: i64,
        /// What happened to the log.
        cause: ResetCause,
    },
    /// This partition reached its stop offset.
    End(TopicPartition),
    /// Every partition has reached its stop offset.
    Finished,
    /// A [`WakeupHandle`](crate::WakeupHandle) was used, or a blocking poll's time ran out.
    Wakeup,
    /// These partitions are now this reader's.
    Assigned(Vec<TopicPartition>),
    /// These partitions are leaving. Finish and commit their work; the next poll releases them.
    Revoking(Vec<TopicPartition>),
    /// These partitions already belong to others. Drop their work without committing.
    Lost(Vec<TopicPartition>),
    /// With event time: no further record at or before this time, in epoch milliseconds, is expected.
    Watermark(i64),
    /// With event time: every partition is caught up and has been quiet for the idle timeout.
    Idle,
    /// With event time: idleness is over. It comes before any further record or watermark.
    Active,
}

/// Why a position jumped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResetCause {
    /// The position was outside the log, usually because retention deleted it.
    OutOfRange,
    /// An unclean election cut the log. What was read at or after the new position is gone from Kafka.
    Truncated,
    /// The topic was deleted and created again. Offsets from before mean nothing now.
    Recreated,
}
