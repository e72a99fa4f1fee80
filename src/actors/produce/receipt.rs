//! What became of a record. The records of a batch share one answer.

use std::cell::Cell;
use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::base::error::{Error, Result};

/// Resolves when a record is acknowledged or has failed for good.
///
/// Dropping it does not cancel the send, and [`flush`](super::Producer::flush) still reports a
/// failure. Awaiting each receipt before the next send defeats batching.
///
/// # Cancel safety
/// Cancel safe: it only observes.
#[derive(Debug)]
pub struct Receipt {
    /// Taken only at the end of its life.
    outcome: Option<Arc<BatchOutcome>>,
    index: i32,
    /// Our place among the outcome's wakers; out of range until the first poll.
    waker: u32,
    timestamp: i64,
}

/// How many batches a thread can write to by turns, and still find a spare reference for each.
const SPARE_SLOTS: usize = 128;

thread_local! {
    /// Most receipts are dropped at once, and the partition's next is for the same batch. Passing the
    /// reference on saves two of a send's four atomic operations.
    static SPARES: [Cell<Option<Arc<BatchOutcome>>>; SPARE_SLOTS] =
        const { [const { Cell::new(None) }; SPARE_SLOTS] };
}

/// Puts `spare` in this thread's slot for a tray, and returns what was there.
#[inline(always)]
fn swap_spare(tray: usize, spare: Option<Arc<BatchOutcome>>) -> Option<Arc<BatchOutcome>> {
    let swap = |spares: &[Cell<_>; SPARE_SLOTS]| spares[tray % SPARE_SLOTS].replace(spare);
    SPARES.try_with(swap).ok().flatten()
}

impl Receipt {
    #[inline(always)]
    pub(super) fn new(outcome: Arc<BatchOutcome>, index: i32, timestamp: i64) -> Self {
        Self {
            outcome: Some(outcome),
            index,
            waker: u32::MAX,
            timestamp,
        }
    }

    /// What `new` was given.
    #[inline(always)]
    pub(super) fn into_parts(mut self) -> Option<(Arc<BatchOutcome>, i32, i64)> {
        Some((self.outcome.take()?, self.index, self.timestamp))
    }

    /// The record's batch, and its index there.
    #[inline]
    pub(super) fn place(&self) -> (&Arc<BatchOutcome>, i32) {
        (self.outcome(), self.index)
    }

    /// The partition that the record goes to.
    #[inline]
    pub fn partition(&self) -> i32 {
        self.outcome().partition
    }

    #[inline]
    fn outcome(&self) -> &Arc<BatchOutcome> {
        self.outcome.as_ref().expect("taken only at the end")
    }
}

impl Drop for Receipt {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(outcome) = self.outcome.take() {
            swap_spare(outcome.tray, Some(outcome));
        }
    }
}

impl Future for Receipt {
    type Output = Result<Delivery>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = &mut *self;
        loop {
            let mut state = this.outcome().state.lock();
            let (half, index) = match &mut *state {
                State::Waiting(wakers) => {
                    let place = wakers.len().min(this.waker as usize);
                    match wakers.get_mut(place) {
                        Some(waker) => waker.clone_from(cx.waker()),
                        None => wakers.push(cx.waker().clone()),
                    }
                    drop(state);
                    this.waker = place as u32;
                    return Poll::Pending;
                }
                State::Written(written) => {
                    let index = i64::from(this.index);
                    return Poll::Ready(Ok(Delivery {
                        partition: this.partition(),
                        offset: written.base_offset.map(|base| base.saturating_add(index)),
                        timestamp: written.append_time.unwrap_or(this.timestamp),
                    }));
                }
                State::Failed(error) => return Poll::Ready(Err(error.clone())),
                State::Split(at, [first, _]) if this.index < *at => (first.clone(), this.index),
                State::Split(at, [_, second]) => (second.clone(), this.index - *at),
                State::Sifted(refused, rest) => {
                    match refused.binary_search_by_key(&this.index, |(index, _)| *index) {
                        Ok(at) => return Poll::Ready(Err(refused[at].1.clone())),
                        Err(before) => (rest.clone(), this.index - before as i32),
                    }
                }
            };
            drop(state);
            *this = Self::new(half, index, this.timestamp);
        }
    }
}

/// Where a record was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery {
    partition: i32,
    offset: Option<i64>,
    timestamp: i64,
}

impl Delivery {
    /// The record's partition.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// The record's offset. `None` with [`Acks::None`](crate::Acks::None), and when a broker
    /// recognises a retry without saying where it put the original.
    pub fn offset(&self) -> Option<i64> {
        self.offset
    }

    /// The record's timestamp: the broker's, if the topic uses log-append time.
    pub fn timestamp(&self) -> i64 {
        self.timestamp
    }
}

/// What a broker said about a batch that it took.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Written {
    pub base_offset: Option<i64>,
    pub append_time: Option<i64>,
}

/// A batch's result.
#[derive(Debug)]
pub(super) struct BatchOutcome {
    partition: i32,
    /// The index of the tray that it was filled in.
    tray: usize,
    state: Mutex<State>,
}

#[derive(Debug)]
enum State {
    Waiting(Vec<Waker>),
    Written(Written),
    Failed(Error),
    /// The records from this index on went into the second half.
    Split(i32, [Arc<BatchOutcome>; 2]),
    /// These records failed, and the others went into a new batch.
    Sifted(Vec<(i32, Error)>, Arc<BatchOutcome>),
}

impl BatchOutcome {
    pub fn new(partition: i32, tray: usize) -> Arc<Self> {
        let state = Mutex::new(State::Waiting(Vec::new()));
        Arc::new(Self {
            partition,
            tray,
            state,
        })
    }

    /// Another reference, which is this thread's spare one if it has one.
    #[inline(always)]
    pub fn share(self: &Arc<Self>) -> Arc<Self> {
        let spare = swap_spare(self.tray, None).filter(|spare| Arc::ptr_eq(spare, self));
        spare.unwrap_or_else(|| self.clone())
    }

    pub fn succeed(&self, written: Written) {
        self.resolve(State::Written(written));
    }

    pub fn fail(&self, error: Error) {
        self.resolve(State::Failed(error));
    }

    /// Hands the receipts on to two new outcomes.
    pub fn split(&self, at: i32) -> [Arc<Self>; 2] {
        let halves = [(); 2].map(|()| Self::new(self.partition, self.tray));
        self.resolve(State::Split(at, halves.clone()));
        halves
    }

    /// Fails the records with these indexes, which must rise, and hands the others on to `rest`.
    pub fn sift(&self, refused: Vec<(i32, Error)>, rest: Arc<Self>) {
        self.resolve(State::Sifted(refused, rest));
    }

    fn resolve(&self, state: State) {
        let before = std::mem::replace(&mut *self.state.lock(), state);
        if let State::Waiting(wakers) = before {
            wakers.into_iter().for_each(Waker::wake);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spare_reference_serves_only_its_own_batch() {
        // The first and the last share a slot.
        let outcomes = [0, 1, SPARE_SLOTS].map(|tray| BatchOutcome::new(tray as i32, tray));
        for outcome in outcomes.iter().cycle().take(9) {
            assert_eq!(
                Receipt::new(outcome.share(), 0, 0).partition(),
                outcome.partition
            );
        }
        assert_eq!(outcomes.each_ref().map(Arc::strong_count), [1, 2, 2]);
    }
}
