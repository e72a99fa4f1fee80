//! One unbroken spell of owning one partition, and how far the application got in it.
//!
//! Marks, acknowledgements and commits all go through the tenure they were made in. When a
//! partition comes back it gets a new one, so nothing from the past can reach the broker.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::finished::{Finished, Ledger};
use super::unacked::{Portion, Unacked};
use crate::base::error::Error;
use crate::base::types::{Checkpoint, TopicPartition};

#[derive(Debug)]
pub(crate) struct Tenure {
    partition: TopicPartition,
    state: Mutex<State>,
    /// Wakes the group driver, which may be waiting for the last acknowledgement.
    driver: Arc<Notify>,
}

#[derive(Debug, Default)]
struct State {
    stage: Stage,
    /// Why it ended, unless it was handed over in good order.
    loss: Option<Error>,
    marked: Option<Checkpoint>,
    /// The last checkpoint sent, which the broker may have even if it never said so.
    submitted: Option<Checkpoint>,
    committed: Option<Checkpoint>,
    /// Whether something has been committed since the last round of renewals.
    fresh: bool,
    /// What the broker had in that round, until it has been committed again.
    found: Option<Checkpoint>,
    stamp: String,
    /// The records that can still be acknowledged, with their leader epochs.
    running: BTreeMap<Ticket, Option<i32>>,
    /// Their place in the member's bound, while the tenure lasts.
    portion: Option<Portion>,
    serial: u64,
    /// The first of those that no longer can, and their number.
    dropped: Option<Checkpoint>,
    drops: usize,
    /// Only where commits list what is finished beyond their offset.
    ledger: Option<Ledger>,
    /// The broker has refused such a list as too long.
    is_terse: bool,
}

/// One delivery of one record. A seek can hand out an offset twice, hence the serial number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket {
    pub offset: i64,
    serial: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Processed,
    Dropped {
        warn: bool,
    },
    /// Left to the next owner on purpose.
    GivenBack,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    #[default]
    Owned,
    /// The application will start no more work on the partition.
    Yielded,
    Ended,
}

impl State {
    fn recount(&mut self) {
        if let Some(portion) = &mut self.portion {
            portion.set(self.running.len());
        }
    }

    fn first_open(&self) -> Option<Checkpoint> {
        earlier(first_of(&self.running), self.dropped.clone())
    }

    fn processed(&self) -> Option<Checkpoint> {
        let at = earlier(Some(self.marked.clone()?), self.first_open())?;
        let Some(ledger) = self.ledger.as_ref().filter(|_| !self.is_terse) else {
            return Some(at);
        };
        let list = ledger.list(at.offset(), self.running.keys().map(|t| t.offset));
        Some(at.with_metadata(list))
    }
}

fn first_of(records: &BTreeMap<Ticket, Option<i32>>) -> Option<Checkpoint> {
    let (ticket, epoch) = records.first_key_value()?;
    Some(Checkpoint::new(ticket.offset).with_leader_epoch(*epoch))
}

/// `a` wins a tie.
fn earlier(a: Option<Checkpoint>, b: Option<Checkpoint>) -> Option<Checkpoint> {
    a.into_iter().chain(b).min_by_key(Checkpoint::offset)
}

impl Tenure {
    pub fn new(partition: TopicPartition, driver: Arc<Notify>) -> Arc<Self> {
        Arc::new(Self {
            partition,
            state: Mutex::default(),
            driver,
        })
    }

    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    pub fn is_live(&self) -> bool {
        self.state.lock().stage != Stage::Ended
    }

    /// Starts, or starts again, from what the broker has. Earlier acknowledgements no longer count.
    pub fn restart(&self, committed: Option<Checkpoint>) {
        let mut state = self.state.lock();
        *state = State {
            stage: state.stage,
            loss: state.loss.take(),
            serial: state.serial,
            ledger: state.ledger.as_ref().map(|_| Ledger::default()),
            is_terse: state.is_terse,
            stamp: std::mem::take(&mut state.stamp),
            marked: committed.clone(),
            submitted: committed.clone(),
            committed,
            ..State::default()
        };
    }

    /// From now on commits list what is finished beyond their offset, and what the broker's list has
    /// is not waited for. The application must acknowledge every record, and not seek.
    pub fn keep_ledger(&self, inherited: Finished) {
        let mut state = self.state.lock();
        state.ledger = Some(Ledger::new(inherited));
        // A renewal must not wipe the list out.
        state.committed = state.processed();
        state.submitted = state.committed.clone();
    }

    pub fn handle_reset(&self) {
        if let Some(ledger) = &mut self.state.lock().ledger {
            ledger.handle_reset();
        }
    }

    /// Makes commits do without their list. True if they had one until now.
    pub(super) fn make_terse(&self) -> bool {
        !std::mem::replace(&mut self.state.lock().is_terse, true)
    }

    /// Everything before `checkpoint` is processed, apart from unacknowledged records.
    pub fn mark(&self, checkpoint: Checkpoint) {
        self.state.lock().marked = Some(checkpoint);
    }

    pub fn processed(&self) -> Option<Checkpoint> {
        self.state.lock().processed()
    }

    /// What is processed, unless the broker is known to have exactly that.
    pub fn uncommitted(&self) -> Option<Checkpoint> {
        let state = self.state.lock();
        let processed = state.processed();
        let known = processed == state.committed && processed == state.submitted;
        processed.filter(|_| !known)
    }

    pub fn committed(&self) -> Option<Checkpoint> {
        self.state.lock().committed.clone()
    }

    pub fn submitted(&self) -> Option<Checkpoint> {
        self.state.lock().submitted.clone()
    }

    pub fn set_submitted(&self, checkpoint: &Checkpoint) {
        self.state.lock().submitted = Some(checkpoint.clone());
    }

    /// Makes the next commit send this partition even if nothing has changed.
    pub fn set_unsaved(&self) {
        self.state.lock().submitted = None;
    }

    pub fn set_committed(&self, checkpoint: Checkpoint) {
        let mut state = self.state.lock();
        (state.committed, state.fresh, state.found) = (Some(checkpoint), true, None);
    }

    /// Whether this member has committed nothing for it since this was last asked.
    pub fn take_quiet(&self) -> bool {
        !std::mem::take(&mut self.state.lock().fresh)
    }

    /// The broker has this offset, of unknown age.
    pub fn set_found(&self, checkpoint: Option<Checkpoint>) {
        self.state.lock().found = checkpoint;
    }

    pub fn take_found(&self) -> Option<Checkpoint> {
        self.state.lock().found.take()
    }

    /// The committed offset, if the broker was found to have it and no other is on its way.
    pub fn renewal(&self) -> Option<Checkpoint> {
        let state = self.state.lock();
        let (found, committed) = state.found.as_ref().zip(state.committed.as_ref())?;
        let due = found.offset() == committed.offset() && state.submitted == state.committed;
        due.then(|| committed.clone())
    }

    /// Sets the metadata of commits that have none of their own.
    pub fn set_stamp(&self, stamp: String) {
        self.state.lock().stamp = stamp;
    }

    /// The checkpoint as it goes to the broker.
    pub fn stamped(&self, checkpoint: &Checkpoint) -> Checkpoint {
        let stamp = &self.state.lock().stamp;
        match checkpoint.metadata() {
            "" => checkpoint.clone().with_metadata(stamp),
            list if Finished::is_list(list) && !stamp.is_empty() => {
                checkpoint.clone().with_metadata(format!("{stamp};{list}"))
            }
            _ => checkpoint.clone(),
        }
    }

    /// Whether it has a stamp, and an offset to carry it, that the other members cannot see yet.
    pub fn owes_stamp(&self) -> bool {
        let state = self.state.lock();
        !state.stamp.is_empty() && state.submitted.is_none() && state.marked.is_some()
    }

    /// Holds the processed offset at or below each of `offsets` until it is [settled](Self::settle).
    pub(super) fn open(
        &self,
        unacked: &Arc<Unacked>,
        offsets: impl Iterator<Item = i64>,
        leader_epoch: Option<i32>,
    ) -> Vec<Ticket> {
        let mut state = self.state.lock();
        state.serial += 1;
        let serial = state.serial;
        let tickets: Vec<_> = offsets.map(|offset| Ticket { offset, serial }).collect();
        for ticket in &tickets {
            if (state.ledger.as_mut()).is_none_or(|l| l.admit(ticket.offset, leader_epoch)) {
                state.running.insert(*ticket, leader_epoch);
            }
        }
        if state.stage != Stage::Ended {
            state.portion.get_or_insert_with(|| Portion::of(unacked));
        }
        state.recount();
        tickets
    }

    pub(super) fn awaits(&self, ticket: Ticket) -> bool {
        let state = self.state.lock();
        state.stage != Stage::Ended && state.running.contains_key(&ticket)
    }

    pub(super) fn settle(&self, ticket: Ticket, fate: Fate) {
        let mut state = self.state.lock();
        let live = state.stage != Stage::Ended;
        let Some(epoch) = live.then(|| state.running.remove(&ticket)).flatten() else {
            return;
        };
        state.recount();
        let at = || Checkpoint::new(ticket.offset).with_leader_epoch(epoch);
        let is_first_drop = fate == (Fate::Dropped { warn: true }) && state.dropped.is_none();
        if let Some(ledger) = state.ledger.as_mut().filter(|_| fate != Fate::Processed) {
            ledger.leave(ticket.offset);
        }
        match fate {
            Fate::Processed => {}
            Fate::GivenBack => state.marked = earlier(state.marked.take(), Some(at())),
            Fate::Dropped { .. } => {
                state.dropped = earlier(state.dropped.take(), Some(at()));
                state.drops += 1;
            }
        }
        let (owned, drained) = (state.stage == Stage::Owned, state.running.is_empty());
        drop(state);
        if owned && is_first_drop {
            tracing::warn!(
                partition = %self.partition,
                offset = ticket.offset,
                "a record was dropped without an acknowledgement, so the partition's commits stop \
                 before it; seek back to it to try again, or past it to skip it"
            );
        } else if !owned && drained {
            self.driver.notify_one();
        }
    }

    /// The position moves to this offset, or to one that is not known yet. Records from there on will
    /// be read again, and dropped ones before it are skipped. Until the next mark, neither is passed.
    pub fn handle_seek(&self, to: Option<i64>) {
        let mut state = self.state.lock();
        let offset = to.unwrap_or(i64::MIN);
        let again = state.running.split_off(&Ticket { offset, serial: 0 });
        let forgotten = earlier(first_of(&again), state.dropped.take());
        state.marked = earlier(state.marked.take(), forgotten);
        state.drops = 0;
        state.recount();
    }

    /// How many records are outstanding or dropped, and the offset of the first.
    pub fn unacknowledged(&self) -> Option<(usize, i64)> {
        let state = self.state.lock();
        let first = state.first_open()?.offset();
        Some((state.running.len() + state.drops, first))
    }

    /// The application has seen the revocation and come back for more.
    pub fn yield_up(&self) {
        let mut state = self.state.lock();
        state.stage = state.stage.max(Stage::Yielded);
        drop(state);
        self.driver.notify_one();
    }

    pub fn is_yielded(&self) -> bool {
        self.state.lock().stage >= Stage::Yielded
    }

    /// Whether no acknowledgement can still arrive.
    pub fn is_drained(&self) -> bool {
        self.state.lock().running.is_empty()
    }

    pub fn loss(&self) -> Option<Error> {
        self.state.lock().loss.clone()
    }

    pub fn end(&self, loss: Option<Error>) {
        let mut state = self.state.lock();
        (state.stage, state.portion, state.loss) = (Stage::Ended, None, loss);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tenure() -> Arc<Tenure> {
        Tenure::new(TopicPartition::new("t", 0), Arc::default())
    }

    #[test]
    fn changed_metadata_and_unanswered_commits_count_as_uncommitted() {
        let tenure = tenure();
        tenure.restart(Some(Checkpoint::new(5)));
        assert_eq!(tenure.uncommitted(), None);
        tenure.mark(Checkpoint::new(5).with_metadata("x"));
        tenure.set_submitted(&tenure.uncommitted().unwrap());
        tenure.mark(Checkpoint::new(5));
        assert_eq!(tenure.uncommitted(), Some(Checkpoint::new(5)));
    }
}
