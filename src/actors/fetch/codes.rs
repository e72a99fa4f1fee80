//! What each error code means for Fetch and for OffsetForLeaderEpoch.

use crate::base::error::ErrorCode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Refresh metadata, back off, and go to the leader.
    Retry,
    /// Apply the reset policy, if it was the current leader that said so.
    OutOfRange,
    /// Tell the application once, and keep trying: ACLs and disks get repaired.
    Report,
}

/// For one partition of a Fetch reply. Matches the Java consumer's `FetchCollector`, which throws
/// where this reports, except that the codes of proxies and other brokers are retried if Kafka
/// calls them retriable.
pub(super) fn fetch(code: ErrorCode) -> Verdict {
    match code {
        ErrorCode::OFFSET_OUT_OF_RANGE => Verdict::OutOfRange,
        ErrorCode::NOT_LEADER_OR_FOLLOWER
        | ErrorCode::REPLICA_NOT_AVAILABLE
        | ErrorCode::KAFKA_STORAGE_ERROR
        | ErrorCode::FENCED_LEADER_EPOCH
        | ErrorCode::UNKNOWN_LEADER_EPOCH
        | ErrorCode::OFFSET_NOT_AVAILABLE
        | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
        | ErrorCode::UNKNOWN_TOPIC_ID
        | ErrorCode::INCONSISTENT_TOPIC_ID
        | ErrorCode::UNKNOWN_SERVER_ERROR => Verdict::Retry,
        ErrorCode::TOPIC_AUTHORIZATION_FAILED | ErrorCode::CORRUPT_MESSAGE => Verdict::Report,
        code if code.is_retriable() => Verdict::Retry,
        _ => Verdict::Report,
    }
}

/// For one partition of an OffsetForLeaderEpoch reply. Matches Java's `OffsetsForLeaderEpochUtils`.
pub(super) fn epoch_end(code: ErrorCode) -> Verdict {
    match code {
        ErrorCode::TOPIC_AUTHORIZATION_FAILED => Verdict::Report,
        _ => Verdict::Retry,
    }
}
