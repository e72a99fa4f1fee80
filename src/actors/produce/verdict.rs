//! What each error code means to a producer: one table for Produce, one for the coordinators.
//!
//! Both follow the Java client's `Sender` and `TransactionManager`, except where a row says why not.

use crate::base::error::ErrorCode as Code;

/// What to do with a batch after a Produce reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Written,
    Retry {
        /// The broker may have appended the batch before it failed.
        maybe_written: bool,
        /// Our metadata is probably out of date.
        reroute: bool,
    },
    /// The sequence is not the one that the broker expects.
    Misplaced,
    TooLarge,
    /// Some of its records are not valid for the topic.
    Invalid,
    Fail,
    Fatal,
}

pub(super) fn produce(code: Code) -> Verdict {
    let retry = |maybe_written, reroute| Verdict::Retry {
        maybe_written,
        reroute,
    };
    match code {
        Code::NONE | Code::DUPLICATE_SEQUENCE_NUMBER => Verdict::Written,
        Code::OUT_OF_ORDER_SEQUENCE_NUMBER | Code::UNKNOWN_PRODUCER_ID => Verdict::Misplaced,
        // Java splits only for the first; the second is the same complaint about the segment size.
        Code::MESSAGE_TOO_LARGE | Code::RECORD_LIST_TOO_LARGE => Verdict::TooLarge,
        Code::INVALID_RECORD | Code::INVALID_TIMESTAMP => Verdict::Invalid,
        // Checked before the append.
        Code::CORRUPT_MESSAGE
        | Code::NOT_ENOUGH_REPLICAS
        | Code::CONCURRENT_TRANSACTIONS
        | Code::COORDINATOR_LOAD_IN_PROGRESS
        | Code::COORDINATOR_NOT_AVAILABLE
        | Code::NOT_COORDINATOR => retry(false, false),
        Code::UNKNOWN_TOPIC_ID | Code::INCONSISTENT_TOPIC_ID => retry(false, true),
        Code::NOT_ENOUGH_REPLICAS_AFTER_APPEND | Code::REQUEST_TIMED_OUT => retry(true, false),
        // A leader that is deposed while it waits for its followers answers so too.
        Code::NOT_LEADER_OR_FOLLOWER | Code::UNKNOWN_TOPIC_OR_PARTITION => retry(true, true),
        Code::PRODUCER_FENCED
        | Code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED
        | Code::CLUSTER_AUTHORIZATION_FAILED
        | Code::UNSUPPORTED_VERSION => Verdict::Fatal,
        // Java gives up, but it says no more against the batch than a timeout does.
        Code::UNKNOWN_SERVER_ERROR => retry(true, false),
        _ if code.is_retriable() => retry(true, true),
        // INVALID_PRODUCER_EPOCH is among these: only the coordinator can tell a timed-out
        // transaction from a fenced producer, and the abort asks it.
        _ => Verdict::Fail,
    }
}

/// What to do after a reply to InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn, TxnOffsetCommit
/// or EndTxn, from the mildest to the gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ruling {
    /// The coordinator did nothing, and will soon be ready.
    Busy,
    /// The request may have taken effect.
    Retry,
    Abort,
    Fenced,
    Fatal,
}

pub(super) fn coordinator(code: Code) -> Ruling {
    match code {
        Code::CONCURRENT_TRANSACTIONS | Code::COORDINATOR_LOAD_IN_PROGRESS => Ruling::Busy,
        Code::PRODUCER_FENCED | Code::INVALID_PRODUCER_EPOCH => Ruling::Fenced,
        Code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED
        | Code::UNSUPPORTED_FOR_MESSAGE_FORMAT
        | Code::UNSUPPORTED_VERSION
        | Code::INVALID_TRANSACTION_TIMEOUT => Ruling::Fatal,
        // Java gives up, but the request is safe to repeat, and that can still learn the outcome.
        Code::UNKNOWN_SERVER_ERROR => Ruling::Retry,
        _ if code.is_retriable() => Ruling::Retry,
        // INVALID_TXN_STATE is fatal in Java. Under KIP-890 it is how a timed-out transaction
        // answers a commit, and an abort recovers.
        _ => Ruling::Abort,
    }
}
