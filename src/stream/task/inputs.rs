//! One task's input as one sequence of batches and watermarks, and where that stands. No I/O.

use super::plain::{Arrival, Plain};
use super::shuffles::Shuffles;
use crate::base::error::Result;
use crate::base::types::{Checkpoint, TopicPartition};
use crate::protocol::record::Batch;
use crate::read::feed::Ends;
use crate::read::time::NO_WATERMARK;
use crate::stream::shuffle::{Inbox, Portion, ShuffleBatch};

/// What a handler is given in one go.
pub(crate) enum Unit {
    Plain(Batch),
    /// With its shuffle's place among the inputs.
    Shuffled(usize, ShuffleBatch),
    Watermark(i64),
    /// One shuffle's watermark rose, and the lowest did not.
    OneInputRose,
    /// The time that the handler asked for has come.
    Alarm,
}

impl Unit {
    pub(super) fn records(&self) -> usize {
        match self {
            Self::Plain(batch) => batch.len(),
            Self::Shuffled(_, batch) => batch.len(),
            Self::Watermark(_) | Self::OneInputRose | Self::Alarm => 0,
        }
    }
}

pub(super) enum Inputs {
    Plain(Box<Plain>),
    Shuffles(Shuffles),
}

impl Inputs {
    pub fn push(&mut self, partition: &TopicPartition, arrival: Arrival) {
        if let Self::Plain(plain) = self {
            return plain.push(partition, arrival);
        }
        match (self.inbox(partition), arrival) {
            (Some(inbox), Arrival::Records(batch)) => inbox.push(batch),
            (Some(inbox), Arrival::Position(position)) => inbox.advance(position),
            _ => {}
        }
    }

    pub fn inbox(&mut self, partition: &TopicPartition) -> Option<&mut Inbox> {
        match self {
            Self::Plain(_) => None,
            Self::Shuffles(shuffles) => shuffles.inbox(partition),
        }
    }

    pub fn next_unit(&mut self, has_lag: &dyn Fn(&TopicPartition) -> bool) -> Result<Option<Unit>> {
        let before = self.watermark();
        let step = match self {
            Self::Plain(plain) => {
                let watermark = plain.next_watermark().map(Unit::Watermark);
                return Ok(watermark.or_else(|| plain.next_records(has_lag).map(Unit::Plain)));
            }
            Self::Shuffles(shuffles) => shuffles.next_step(has_lag)?,
        };
        Ok(step.map(|(index, portion)| match portion {
            Portion::Records(batch) => Unit::Shuffled(index, batch),
            Portion::Watermark(_) if self.watermark() == before => Unit::OneInputRose,
            Portion::Watermark(_) | Portion::NewRun(_) => Unit::Watermark(self.watermark()),
        }))
    }

    /// Takes back the records of the last unit that come after the first `done`.
    pub fn put_back(&mut self, unit: Unit, done: usize) {
        match (self, unit) {
            (Self::Plain(plain), Unit::Plain(batch)) => plain.put_back(batch, done),
            (Self::Shuffles(shuffles), Unit::Shuffled(index, batch)) => {
                shuffles.inboxes[index].1.put_back(batch, done)
            }
            _ => {}
        }
    }

    /// The last watermark that `next_unit` gave.
    pub fn watermark(&self) -> i64 {
        match self {
            Self::Plain(plain) => plain.watermark(),
            Self::Shuffles(shuffles) => shuffles.watermarks().min().unwrap_or(NO_WATERMARK),
        }
    }

    /// Fills `each` with the watermarks of which that is the lowest.
    pub fn watermarks(&self, each: &mut Vec<i64>) {
        each.clear();
        match self {
            Self::Plain(plain) => each.push(plain.watermark()),
            Self::Shuffles(shuffles) => each.extend(shuffles.watermarks()),
        }
    }

    /// Covers exactly the units given so far. Unless the handler is `through` with the last
    /// watermark, none says that the input is done.
    pub fn checkpoints(&self, through: bool) -> Vec<(TopicPartition, Checkpoint)> {
        match self {
            Self::Plain(plain) => plain.checkpoints(through),
            Self::Shuffles(Shuffles { inboxes, .. }) => {
                // A shuffle that is saved as done forgets its last watermark, which the steps behind
                // the others may still need.
                let through = through && inboxes.iter().all(|(_, inbox)| inbox.has_given_end());
                (inboxes.iter())
                    .filter_map(|(partition, inbox)| {
                        Some((partition.clone(), inbox.checkpoint_with(through)?))
                    })
                    .collect()
            }
        }
    }

    pub fn has_backlog(&self, partition: &TopicPartition) -> bool {
        match self {
            Self::Plain(plain) => plain.has_backlog(partition),
            Self::Shuffles(shuffles) => (shuffles.inboxes.iter())
                .any(|(own, inbox)| own == partition && inbox.has_backlog()),
        }
    }

    /// The partition whose next record must be seen before any other can be given.
    pub fn awaited(&self) -> Option<&TopicPartition> {
        match self {
            Self::Plain(plain) => plain.awaited(),
            Self::Shuffles(shuffles) => shuffles.awaited(),
        }
    }

    /// The idle inputs whose ends must be looked up, after this call, for time to pass them.
    pub fn begin_check(&mut self) -> Vec<TopicPartition> {
        match self {
            Self::Plain(plain) => plain.begin_check(),
            Self::Shuffles(shuffles) => (shuffles.inboxes.iter_mut())
                .flat_map(|(_, inbox)| inbox.begin_check())
                .collect(),
        }
    }

    pub fn handle_ends(&mut self, ends: &Ends) {
        match self {
            Self::Plain(plain) => plain.handle_ends(ends),
            Self::Shuffles(shuffles) => {
                (shuffles.inboxes.iter_mut()).for_each(|(_, inbox)| inbox.handle_ends(ends))
            }
        }
    }
}
