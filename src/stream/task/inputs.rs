//! One task's input as one sequence of batches and watermarks, and where that stands. No I/O.

use super::plain::{Arrival, Plain};
use crate::base::error::Result;
use crate::base::types::{Checkpoint, TopicPartition};
use crate::protocol::record::Batch;
use crate::read::feed::Ends;
use crate::read::time::NO_WATERMARK;
use crate::stream::shuffle::{Inbox, Portion, ShuffleBatch};

/// What a processor is given in one go.
pub(super) enum Unit {
    Plain(Batch),
    Shuffled(ShuffleBatch),
    Watermark(i64),
}

pub(super) enum Inputs {
    Plain(Plain),
    Shuffle(TopicPartition, Box<Inbox>),
}

impl Inputs {
    pub fn push(&mut self, partition: &TopicPartition, arrival: Arrival) {
        match (self, arrival) {
            (Self::Plain(plain), arrival) => plain.push(partition, arrival),
            (Self::Shuffle(_, inbox), Arrival::Records(batch)) => inbox.push(batch),
            (Self::Shuffle(_, inbox), Arrival::Position(position)) => inbox.advance(position),
            (Self::Shuffle(..), Arrival::Time(..)) => {}
        }
    }

    pub fn next_unit(&mut self, has_lag: &dyn Fn(&TopicPartition) -> bool) -> Result<Option<Unit>> {
        Ok(match self {
            Self::Plain(plain) => (plain.next_watermark().map(Unit::Watermark))
                .or_else(|| plain.next_records(has_lag).map(Unit::Plain)),
            Self::Shuffle(_, inbox) => inbox.next_step()?.map(|portion| match portion {
                Portion::Records(batch) => Unit::Shuffled(batch),
                Portion::Watermark(watermark) => Unit::Watermark(watermark),
                Portion::NewRun(_) => Unit::Watermark(NO_WATERMARK),
            }),
        })
    }

    /// Takes back the records of the last unit that come after the first `done`.
    pub fn put_back(&mut self, unit: Unit, done: usize) {
        match (self, unit) {
            (Self::Plain(plain), Unit::Plain(batch)) => plain.put_back(batch, done),
            (Self::Shuffle(_, inbox), Unit::Shuffled(batch)) => inbox.put_back(batch, done),
            _ => {}
        }
    }

    /// The last watermark that `next_unit` gave.
    pub fn watermark(&self) -> i64 {
        match self {
            Self::Plain(plain) => plain.watermark(),
            Self::Shuffle(_, inbox) => inbox.delivered().1,
        }
    }

    /// Covers exactly the units given so far. Unless the processor is `through` with the last
    /// watermark, none says that the input is done.
    pub fn checkpoints(&self, through: bool) -> Vec<(TopicPartition, Checkpoint)> {
        match self {
            Self::Plain(plain) => plain.checkpoints(through),
            Self::Shuffle(partition, inbox) => Vec::from_iter(
                inbox
                    .checkpoint_with(through)
                    .map(|at| (partition.clone(), at)),
            ),
        }
    }

    pub fn has_backlog(&self, partition: &TopicPartition) -> bool {
        match self {
            Self::Plain(plain) => plain.has_backlog(partition),
            Self::Shuffle(_, inbox) => inbox.has_backlog(),
        }
    }

    /// The partition whose next record must be seen before any other can be given.
    pub fn awaited(&self) -> Option<&TopicPartition> {
        match self {
            Self::Plain(plain) => plain.awaited(),
            Self::Shuffle(..) => None,
        }
    }

    /// The idle inputs whose ends must be looked up, after this call, for time to pass them.
    pub fn begin_check(&mut self) -> Vec<TopicPartition> {
        match self {
            Self::Plain(plain) => plain.begin_check(),
            Self::Shuffle(_, inbox) => inbox.begin_check(),
        }
    }

    pub fn handle_ends(&mut self, ends: &Ends) {
        match self {
            Self::Plain(plain) => plain.handle_ends(ends),
            Self::Shuffle(_, inbox) => inbox.handle_ends(ends),
        }
    }
}
