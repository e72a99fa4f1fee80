//! One reader's byte budget, and the claims on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::Notify;

use crate::base::stats::Counters;

/// A broker has at most one frame being delivered, one in the slot and one on its way.
const FRAMES_PER_BROKER: usize = 3;

#[derive(Debug)]
pub(crate) struct Budget {
    total: usize,
    used: AtomicUsize,
    /// The part of `used` that belongs to held partitions.
    parked: AtomicUsize,
    pub released: Notify,
    counters: Arc<Counters>,
}

impl Budget {
    pub fn new(total: usize, counters: Arc<Counters>) -> Arc<Self> {
        Arc::new(Self {
            total,
            used: 0.into(),
            parked: 0.into(),
            released: Notify::new(),
            counters,
        })
    }

    /// Reserves room for one fetch of at most `limit` bytes. Each of `brokers` has an equal share,
    /// so that idle long polls cannot starve a busy one.
    pub fn reserve(self: &Arc<Self>, brokers: usize, limit: usize) -> Option<Credit> {
        let live = self.total.saturating_sub(self.parked.load(Relaxed));
        let share = (live / (FRAMES_PER_BROKER * brokers.max(1)))
            .min(limit)
            .max(1);
        let free = self.total.saturating_sub(self.used.load(Relaxed));
        (free > share / 2).then(|| self.claim(share.min(free), false))
    }

    /// Room for a held partition's data. The rest of the budget is kept for those that can move.
    pub fn park(self: &Arc<Self>, bytes: usize) -> Option<Credit> {
        (self.parked.load(Relaxed) + bytes <= self.parking()).then(|| self.claim(bytes, true))
    }

    /// How much each of `partitions` may have waiting and still be fetched, and how much one fetch
    /// should add, for everything to fit when all of them are held.
    pub fn allowance(&self, partitions: usize) -> usize {
        (self.parking() / (2 * partitions.max(1))).max(1)
    }

    fn parking(&self) -> usize {
        self.total / 4 * 3
    }

    fn claim(self: &Arc<Self>, bytes: usize, parked: bool) -> Credit {
        self.used.fetch_add(bytes, Relaxed);
        self.counters.consumer_buffer_bytes.add(bytes);
        if parked {
            self.parked.fetch_add(bytes, Relaxed);
        }
        Credit {
            budget: self.clone(),
            bytes,
            parked,
        }
    }
}

/// Bytes of the budget, returned on drop.
#[derive(Debug)]
pub(crate) struct Credit {
    budget: Arc<Budget>,
    bytes: usize,
    parked: bool,
}

impl Credit {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_parked(&self) -> bool {
        self.parked
    }

    /// Swaps a reservation for what arrived, which may be more: a broker always sends one whole batch.
    pub fn settle(self, bytes: usize) -> Self {
        self.budget.claim(bytes, false)
    }
}

impl Drop for Credit {
    fn drop(&mut self) {
        let budget = &self.budget;
        budget.used.fetch_sub(self.bytes, Relaxed);
        budget.counters.consumer_buffer_bytes.sub(self.bytes);
        if self.parked {
            budget.parked.fetch_sub(self.bytes, Relaxed);
        }
        budget.released.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_brokers_and_held_partitions_leave_room_for_a_busy_broker() {
        let budget = Budget::new(1200, Arc::default());
        let _held = budget.park(900).unwrap();
        assert!(budget.park(1).is_none());
        let _idle: Vec<_> = (0..4)
            .map(|_| budget.reserve(5, usize::MAX).unwrap())
            .collect();
        assert_eq!(budget.reserve(5, usize::MAX).unwrap().bytes(), 20);
    }

    #[test]
    fn an_oversized_batch_is_admitted_and_stops_fetching_until_it_is_delivered() {
        let budget = Budget::new(100, Arc::default());
        let frame = budget.reserve(1, usize::MAX).unwrap().settle(5000);
        assert!(budget.reserve(1, usize::MAX).is_none());
        drop(frame);
        assert!(budget.reserve(1, usize::MAX).is_some());
    }
}
