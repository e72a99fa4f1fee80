//! Acknowledging records one by one.

use std::fmt;
use std::sync::Arc;

use super::tenure::{Fate, Tenure, Ticket};
use super::unacked::Unacked;

/// The means to say that one record has been processed, from any thread and in any order.
///
/// The group's offset never passes a record whose `Ack` is unused. Dropping it, as a panic does,
/// therefore stops the partition's commits at that record. [Seek](crate::GroupConsumer::seek) back
/// to it to try again; otherwise the next owner does.
#[must_use = "the partition's commits stop at this record until it is acknowledged"]
pub struct Ack {
    tenure: Arc<Tenure>,
    ticket: Ticket,
    fate: Fate,
}

impl Ack {
    /// Holds the tenure's processed offset at or below each of `offsets` until its `Ack` is used.
    pub(crate) fn track(
        tenure: &Arc<Tenure>,
        unacked: &Arc<Unacked>,
        offsets: impl Iterator<Item = i64>,
        leader_epoch: Option<i32>,
    ) -> Vec<Self> {
        let tickets = tenure.open(unacked, offsets, leader_epoch);
        let acks = tickets.into_iter().map(|ticket| Self {
            tenure: tenure.clone(),
            ticket,
            fate: Fate::Dropped { warn: true },
        });
        acks.collect()
    }

    /// Marks the record as processed. This does nothing unless it [is current](Self::is_current).
    pub fn ack(mut self) {
        self.fate = Fate::Processed;
    }

    /// False once the partition has been revoked or lost, even if it has come back, or a seek or a
    /// rewind has gone back over the record. It is then read again, and the work can be given up.
    pub fn is_current(&self) -> bool {
        self.tenure.awaits(self.ticket)
    }

    /// For a holder that drops it only when it is about to close.
    pub(crate) fn quiet(mut self) -> Self {
        self.fate = Fate::Dropped { warn: false };
        self
    }

    /// Leaves the record to the next owner. Nothing more of the partition may be marked afterwards.
    pub(crate) fn give_back(mut self) {
        self.fate = Fate::GivenBack;
    }
}

impl Drop for Ack {
    fn drop(&mut self) {
        self.tenure.settle(self.ticket, self.fate);
    }
}

impl fmt::Debug for Ack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Ack({}@{})", self.tenure.partition(), self.ticket.offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::types::{Checkpoint, TopicPartition};

    fn tracking(offsets: impl Iterator<Item = i64>, end: i64) -> (Arc<Tenure>, Vec<Ack>) {
        let tenure = Tenure::new(TopicPartition::new("t", 0), Arc::default());
        let acks = Ack::track(&tenure, &Unacked::new(usize::MAX), offsets, None);
        tenure.mark(Checkpoint::new(end));
        (tenure, acks)
    }

    /// What is processed, and whether the tenure is drained.
    fn standing(tenure: &Tenure) -> (i64, bool) {
        (tenure.processed().unwrap().offset(), tenure.is_drained())
    }

    #[test]
    fn acks_in_any_order_advance_only_the_contiguous_prefix() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..100 {
            let offsets: Vec<i64> = (0..60).filter(|_| rng.bool()).collect();
            let (tenure, acks) = tracking(offsets.iter().copied(), 60);
            let mut open: Vec<_> = offsets.into_iter().zip(acks).collect();
            rng.shuffle(&mut open);
            while let Some((_, ack)) = open.pop() {
                ack.ack();
                let lowest = open.iter().map(|(offset, _)| *offset).min();
                assert_eq!(standing(&tenure), (lowest.unwrap_or(60), open.is_empty()));
            }
        }
    }

    #[test]
    fn a_dropped_ack_holds_commits_back_but_not_the_drain() {
        let (tenure, mut acks) = tracking(0..3, 3);
        drop(acks.remove(1));
        acks.into_iter().for_each(Ack::ack);
        assert_eq!(standing(&tenure), (1, true));
        assert_eq!(tenure.unacknowledged(), Some((1, 1)));
    }

    #[test]
    fn what_is_given_back_is_neither_committed_nor_missed() {
        let (tenure, mut acks) = tracking(0..4, 4);
        acks.split_off(2).into_iter().for_each(Ack::give_back);
        acks.into_iter().for_each(Ack::ack);
        assert_eq!(
            (standing(&tenure), tenure.unacknowledged()),
            ((2, true), None)
        );
    }

    #[test]
    fn an_ack_from_before_a_rewind_does_not_cover_the_second_reading() {
        let (tenure, old) = tracking(0..1, 1);
        tenure.restart(None);
        let _new = Ack::track(&tenure, &Unacked::new(1), 0..1, None);
        tenure.mark(Checkpoint::new(1));
        old.into_iter().for_each(Ack::ack);
        assert_eq!(standing(&tenure), (0, false));
    }

    #[test]
    fn a_seek_forgets_the_dropped_and_the_later_records_and_waits_for_the_rest() {
        let (tenure, mut acks) = tracking(0..5, 5);
        drop(acks.remove(1));
        tenure.handle_seek(Some(3));
        let current: Vec<_> = acks.iter().map(Ack::is_current).collect();
        assert_eq!(current, [true, true, false, false]);
        assert_eq!(standing(&tenure), (0, false));
        acks.into_iter().for_each(Ack::ack);
        assert_eq!(standing(&tenure), (1, true));
    }
}
