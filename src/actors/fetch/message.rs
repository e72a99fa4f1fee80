//! What passes between a reader and its driver.

use std::sync::Arc;

use uuid::Uuid;

use super::budget::Credit;
use super::event::ResetCause;
use super::gauge::{Backlog, Gauge};
use crate::base::error::Error;
use crate::base::types::{Checkpoint, OffsetReset, Start, Stop, TopicPartition};
use crate::protocol::record::BatchStream;

/// One stint of reading one partition. Every assign and seek takes a new one from a reader-wide
/// counter, so whatever is still on its way from an earlier stint matches nothing and is dropped.
pub(super) type Generation = u64;

/// How to read a partition.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Assignment {
    pub start: Start,
    pub stop: Stop,
    /// Ends it sooner, at the first record of this time. It stays when `stop` becomes a number.
    pub stop_time: Option<i64>,
    /// Of the record before a numeric `start`, to detect truncation.
    pub leader_epoch: Option<i32>,
    /// `None` takes the reader's setting.
    pub reset: Option<OffsetReset>,
    /// The topic that `start` belongs to; any other id means that it was re-created.
    pub topic_id: Option<Uuid>,
}

impl Assignment {
    pub fn new(start: Start, stop: Stop) -> Self {
        Self {
            start,
            stop,
            stop_time: match stop {
                Stop::Timestamp(time) => Some(time),
                _ => None,
            },
            leader_epoch: None,
            reset: None,
            topic_id: None,
        }
    }

    pub fn resume(checkpoint: &Checkpoint, stop: Stop) -> Self {
        Self {
            leader_epoch: checkpoint.leader_epoch(),
            ..Self::new(Start::Offset(checkpoint.offset()), stop)
        }
    }
}

pub(super) enum Command {
    Add {
        generation: Generation,
        replaces: Option<Generation>,
        partition: TopicPartition,
        assignment: Assignment,
        gauge: Arc<Gauge>,
    },
    Remove(Generation, TopicPartition),
    Pause(Generation, bool),
    /// Alignment is in use, so limit what each partition has waiting.
    Pace,
}

/// What the driver hands over. One partition's chunks are in order.
#[derive(Debug)]
pub(super) struct Chunk {
    pub generation: Generation,
    pub item: Item,
}

#[derive(Debug)]
pub(super) enum Item {
    /// Always first.
    Started(Bounds),
    Data(Data),
    Reset(Bounds, ResetCause),
    /// The driver keeps trying, or has stopped this partition until a seek.
    Error(Error),
}

/// A start and a stop, as numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Bounds {
    pub position: i64,
    /// `i64::MAX` for none.
    pub stop: i64,
    pub topic_id: Uuid,
    /// A lookup by time also matches transaction markers, which carry the wall clock. So records
    /// before this time are skipped until one reaches it, or until this offset.
    pub skip: Option<(i64, i64)>,
}

#[derive(Debug)]
pub(super) struct Data {
    pub stream: BatchStream,
    /// A numeric start is announced before its topic's id is known.
    pub topic_id: Uuid,
    // Before `credit`, whose drop wakes the driver to look at the backlog.
    pub _backlog: Backlog,
    /// Shared by all that pin the same frame.
    pub credit: Arc<Credit>,
}
