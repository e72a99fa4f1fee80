//! One unbroken spell of owning one partition, and how far the application got in it.
//!
//! Marks, acknowledgements and commits all go through the tenure they were made in. When a
//! partition comes back it gets a new one, so nothing from the past can reach the broker.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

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
    marked: Option<Checkpoint>,
    /// The last checkpoint sent, which the broker may have even if it never said so.
    submitted: Option<Checkpoint>,
    committed: Option<Checkpoint>,
    /// The leader epochs of unacknowledged records. A seek can hand out an offset twice, hence
    /// the serial number in the key.
    open: BTreeMap<(i64, u64), Option<i32>>,
    serial: u64,
    /// How many of the open records can still be acknowledged.
    running: usize,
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
    fn processed(&self) -> Option<Checkpoint> {
        let marked = self.marked.as_ref()?;
        Some(match self.open.first_key_value() {
            Some((&(offset, _), &epoch)) if offset < marked.offset() => {
                Checkpoint::new(offset).with_leader_epoch(epoch)
            }
            _ => marked.clone(),
        })
    }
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
            serial: state.serial,
            marked: committed.clone(),
            submitted: committed.clone(),
            committed,
            ..State::default()
        };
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

    pub fn set_submitted(&self, checkpoint: &Checkpoint) {
        self.state.lock().submitted = Some(checkpoint.clone());
    }

    /// Makes the next commit send this partition even if nothing has changed.
    pub fn set_unsaved(&self) {
        self.state.lock().submitted = None;
    }

    pub fn set_committed(&self, checkpoint: Checkpoint) {
        self.state.lock().committed = Some(checkpoint);
    }

    /// Holds the processed offset at or below each of `offsets` until its [`Ack`] is used.
    pub fn track(
        self: &Arc<Self>,
        offsets: impl Iterator<Item = i64>,
        leader_epoch: Option<i32>,
    ) -> Vec<Ack> {
        let mut state = self.state.lock();
        state.serial += 1;
        let serial = state.serial;
        let acks = offsets.map(|offset| {
            state.open.insert((offset, serial), leader_epoch);
            state.running += 1;
            Ack {
                tenure: self.clone(),
                key: (offset, serial),
                done: false,
            }
        });
        acks.collect()
    }

    /// The application has seen the revocation and come back for more.
    pub fn yield_up(&self) {
        self.advance(Stage::Yielded);
        self.driver.notify_one();
    }

    pub fn is_yielded(&self) -> bool {
        self.state.lock().stage >= Stage::Yielded
    }

    /// Whether no acknowledgement can still arrive.
    pub fn is_drained(&self) -> bool {
        self.state.lock().running == 0
    }

    pub fn end(&self) {
        self.advance(Stage::Ended);
    }

    fn advance(&self, stage: Stage) {
        let mut state = self.state.lock();
        state.stage = state.stage.max(stage);
    }
}

/// The means to say that one record has been processed, from any thread and in any order.
///
/// The group's offset never passes a record whose `Ack` is unused. Dropping it, as a panic does,
/// therefore stops the partition's commits at that record, and the next owner reads it again.
#[must_use = "the partition's commits stop at this record until it is acknowledged"]
pub struct Ack {
    tenure: Arc<Tenure>,
    key: (i64, u64),
    done: bool,
}

impl Ack {
    /// Marks the record as processed. This does nothing if the partition has been revoked or lost
    /// since the record was read, even if it has come back.
    pub fn ack(mut self) {
        self.done = true;
    }

    /// Whether the partition is still held as it was when the record was read. If not, another
    /// member will process the record, and the work can be given up.
    pub fn is_current(&self) -> bool {
        self.tenure.is_live()
    }
}

impl Drop for Ack {
    fn drop(&mut self) {
        let mut state = self.tenure.state.lock();
        if state.stage == Stage::Ended || !state.open.contains_key(&self.key) {
            return;
        }
        if self.done {
            state.open.remove(&self.key);
        }
        state.running -= 1;
        let (owned, drained) = (state.stage == Stage::Owned, state.running == 0);
        drop(state);
        if owned && !self.done {
            tracing::warn!(
                partition = %self.tenure.partition,
                offset = self.key.0,
                "a record was dropped without an acknowledgement, so commits stop before it"
            );
        } else if !owned && drained {
            self.tenure.driver.notify_one();
        }
    }
}

impl fmt::Debug for Ack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Ack({}@{})", self.tenure.partition, self.key.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tenure() -> Arc<Tenure> {
        Tenure::new(TopicPartition::new("t", 0), Arc::default())
    }

    fn processed(tenure: &Tenure) -> i64 {
        tenure.processed().unwrap().offset()
    }

    #[test]
    fn acks_in_any_order_advance_only_the_contiguous_prefix() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..100 {
            let tenure = tenure();
            let offsets: Vec<i64> = (0..60).filter(|_| rng.bool()).collect();
            let acks = tenure.track(offsets.iter().copied(), None);
            let mut open: Vec<_> = offsets.into_iter().zip(acks).collect();
            tenure.mark(Checkpoint::new(60));
            rng.shuffle(&mut open);
            while let Some((_, ack)) = open.pop() {
                ack.ack();
                let lowest = open.iter().map(|(offset, _)| *offset).min();
                assert_eq!(processed(&tenure), lowest.unwrap_or(60));
                assert_eq!(tenure.is_drained(), open.is_empty());
            }
        }
    }

    #[test]
    fn a_dropped_ack_holds_commits_back_but_not_the_drain() {
        let tenure = tenure();
        let mut acks = tenure.track(0..3, None);
        tenure.mark(Checkpoint::new(3));
        drop(acks.remove(1));
        acks.into_iter().for_each(Ack::ack);
        assert_eq!((processed(&tenure), tenure.is_drained()), (1, true));
    }

    #[test]
    fn an_ack_from_before_a_rewind_does_not_cover_the_second_reading() {
        let tenure = tenure();
        let old = tenure.track(0..1, None);
        tenure.restart(None);
        let _new = tenure.track(0..1, None);
        tenure.mark(Checkpoint::new(1));
        old.into_iter().for_each(Ack::ack);
        assert_eq!((processed(&tenure), tenure.is_drained()), (0, false));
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
