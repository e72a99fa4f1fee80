//! The bound on records that are outstanding.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::Waker;

use atomic_waker::AtomicWaker;

/// Counts the records that a member's tenures wait for. One that a seek or a rebalance has made
/// void is not among them, since its holder may never come back to it.
#[derive(Debug)]
pub(crate) struct Unacked {
    limit: usize,
    count: AtomicUsize,
    reader: AtomicWaker,
}

impl Unacked {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            count: AtomicUsize::new(0),
            reader: AtomicWaker::new(),
        })
    }

    /// How many more there may be. With none, `waker` is woken when that changes.
    pub fn room(&self, waker: &Waker) -> usize {
        let room = || self.limit.saturating_sub(self.count.load(SeqCst));
        if room() == 0 {
            self.reader.register(waker);
        }
        room()
    }
}

/// One tenure's part of the count, which is given back when this is dropped.
#[derive(Debug)]
pub(super) struct Portion {
    whole: Arc<Unacked>,
    records: usize,
}

impl Portion {
    pub fn of(whole: &Arc<Unacked>) -> Self {
        Self {
            whole: whole.clone(),
            records: 0,
        }
    }

    pub fn set(&mut self, records: usize) {
        let (before, whole) = (std::mem::replace(&mut self.records, records), &self.whole);
        if records >= before {
            whole.count.fetch_add(records - before, SeqCst);
        } else if whole.count.fetch_sub(before - records, SeqCst) >= whole.limit {
            whole.reader.wake();
        }
    }
}

impl Drop for Portion {
    fn drop(&mut self) {
        self.set(0);
    }
}
