//! What passes between a reader and its driver.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use uuid::Uuid;

use super::budget::Credit;
use super::event::ResetCause;
use crate::base::error::Error;
use crate::base::stats::LagSource;
use crate::base::types::{Checkpoint, Isolation, OffsetReset, Start, Stop, TopicPartition};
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

/// What the driver last heard about a partition's log. It only informs: no position depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Marks {
    pub high_watermark: i64,
    pub last_stable: i64,
}

#[derive(Debug, Default)]
pub(super) struct Gauge(pub Mutex<Reading>);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reading {
    /// With the time of the reply that last confirmed them.
    pub marks: Option<(Marks, Instant)>,
    /// Bytes fetched and not yet delivered.
    pub backlog: usize,
    /// The reader's position, while it has more to read.
    pub position: Option<i64>,
}

impl Gauge {
    pub fn lag_at(&self, position: Option<i64>, isolation: Isolation) -> Option<u64> {
        let (marks, _) = self.0.lock().marks?;
        let end = match isolation {
            Isolation::ReadCommitted => marks.last_stable,
            Isolation::ReadUncommitted => marks.high_watermark,
        };
        Some(end.saturating_sub(position?).max(0) as u64)
    }
}

impl LagSource for Gauge {
    fn lag(&self, isolation: Isolation) -> Option<u64> {
        let position = self.0.lock().position;
        self.lag_at(position, isolation)
    }
}

/// Counts towards a partition's backlog until it is dropped.
#[derive(Debug)]
pub(super) struct Backlog(Arc<Gauge>, usize);

impl Backlog {
    pub fn new(gauge: &Arc<Gauge>, bytes: usize) -> Self {
        gauge.0.lock().backlog += bytes;
        Self(gauge.clone(), bytes)
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.0.0.lock().backlog -= self.1;
    }
}
