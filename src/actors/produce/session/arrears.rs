//! Which of an id's transactions may still lack a marker, and what to do next about it. No I/O.
//!
//! ```text
//! writing -ends-> look -all is in place-> done
//!                 look -something is doubtful-> repeat -answered-> look
//!                                               repeat -unanswered-> end again -answered-> look
//! ```

use std::time::{Duration, Instant};

use super::footprint::Footprint;
use crate::base::error::{Error, ErrorKind};
use crate::base::types::TopicPartition;

#[cfg(test)]
mod tests;

/// A busy producer confirms as it begins its next transaction, and need not start twice.
pub(super) const QUIET: Duration = Duration::from_millis(500);
/// An offset that is pending after so many repeats is another producer's.
const REPEATS_FOR_OFFSETS: u32 = 3;

#[derive(Default)]
pub(super) struct Arrears {
    /// Of the open transaction.
    pub present: Footprint,
    last: Option<Unconfirmed>,
}

/// A transaction that has ended, and may lack a marker.
pub(super) struct Unconfirmed {
    pub footprint: Footprint,
    pub is_committed: bool,
    /// When to look, unless the next transaction comes first.
    pub due: Instant,
    /// The end of a repeat went unanswered, and may have used up the epoch. It is sent again first.
    pub repeat_in_doubt: bool,
    repeats: u32,
}

impl Unconfirmed {
    fn new(footprint: Footprint, is_committed: bool, due: Instant) -> Self {
        Self {
            footprint,
            is_committed,
            due,
            repeat_in_doubt: false,
            repeats: 0,
        }
    }
}

impl Arrears {
    /// No transaction may begin while there is one.
    pub fn unconfirmed(&self) -> Option<&Unconfirmed> {
        self.last.as_ref()
    }

    /// The coordinator has ended whatever was open: the present transaction, a repeat or nothing.
    pub fn ended(&mut self, is_committed: bool, may_skip_markers: bool, now: Instant) {
        let footprint = std::mem::take(&mut self.present);
        if may_skip_markers && !footprint.is_empty() {
            self.last = Some(Unconfirmed::new(footprint, is_committed, now + QUIET));
        } else if let Some(last) = &mut self.last {
            last.repeat_in_doubt = false;
        }
    }

    /// An earlier holder's transaction may hang in `partition`. False if a repeat with the other
    /// outcome is owed already.
    pub fn inherit(
        &mut self,
        partition: &TopicPartition,
        is_committed: bool,
        now: Instant,
    ) -> bool {
        let nothing = || Unconfirmed::new(Footprint::default(), is_committed, now);
        let last = self.last.get_or_insert_with(nothing);
        if last.is_committed == is_committed {
            // No leader has this epoch, so the partition counts as disturbed.
            last.footprint.partitions.insert(partition.clone(), -1);
        }
        last.is_committed == is_committed
    }

    pub fn repeat_unanswered(&mut self) {
        if let Some(last) = &mut self.last {
            last.repeat_in_doubt = true;
        }
    }

    /// A look found only `doubtful`, and the outcome was repeated there. Those markers can be
    /// skipped too.
    pub fn repeated(&mut self, doubtful: Footprint, now: Instant) {
        self.last = self.last.take().and_then(|mut last| {
            (last.footprint, last.due) = (doubtful, now + QUIET);
            last.repeats += 1;
            if last.repeats >= REPEATS_FOR_OFFSETS {
                last.footprint.offsets.clear();
            }
            (!last.footprint.is_empty()).then_some(last)
        });
    }

    /// A look or a repeat has failed. False if that gives the transaction up, because asking again
    /// would get the same refusal, and stop this producer for good.
    pub fn outlasts(&mut self, error: &Error, now: Instant) -> bool {
        // A fenced producer may take its id back, and a topic that was just deleted is left out next time.
        let is_passing = error.is_retriable()
            || matches!(error.kind(), ErrorKind::Fenced | ErrorKind::UnknownTopic);
        match &mut self.last {
            Some(last) if is_passing => last.due = now + QUIET,
            last => *last = None,
        }
        is_passing
    }
}
