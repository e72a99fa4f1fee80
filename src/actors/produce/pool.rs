//! The byte budget, and the batch buffers that it pays for.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use crate::base::stats::Counters;

const SMALLEST: usize = 256;

/// Buffers come in powers of two and are charged by capacity. Idle ones are kept for reuse only
/// while they fit in the budget too, so the budget bounds real memory.
pub(super) struct Pool {
    budget: usize,
    /// A large buffer is lent whenever any of the budget is left.
    stretches: bool,
    state: Mutex<State>,
    freed: Notify,
    counters: Arc<Counters>,
}

#[derive(Default)]
struct State {
    lent: usize,
    idle: usize,
    /// Idle buffers, by the logarithm of their capacity.
    shelves: Vec<Vec<Vec<u8>>>,
    /// Someone was refused since the last return.
    starved: bool,
}

impl Pool {
    pub fn new(budget: usize, stretches: bool, counters: Arc<Counters>) -> Arc<Self> {
        Arc::new(Self {
            budget,
            stretches,
            state: Mutex::default(),
            freed: Notify::new(),
            counters,
        })
    }

    /// An empty buffer for at least `size` bytes, if the budget has room or is wholly unused.
    pub fn try_take(&self, size: usize) -> Option<Vec<u8>> {
        let mut state = self.state.lock();
        // Otherwise it would wait for an empty buffer, which other senders may never leave.
        let needed = match self.stretches && size > self.budget / 4 {
            true => 1,
            false => capacity_for(size),
        };
        if state.lent > 0 && state.lent + needed > self.budget {
            state.starved = true;
            return None;
        }
        Some(self.lend(&mut state, size))
    }

    /// Ignores the budget: for bytes that are about to replace a larger batch.
    pub fn copy(self: &Arc<Self>, bytes: &[u8]) -> Bytes {
        let mut buffer = self.lend(&mut self.state.lock(), bytes.len());
        buffer.extend_from_slice(bytes);
        self.share(buffer)
    }

    fn lend(&self, state: &mut State, size: usize) -> Vec<u8> {
        let capacity = capacity_for(size);
        // An idle buffer of the next size is paid for already, and beats evicting it to allocate.
        let reused = [capacity, capacity * 2]
            .into_iter()
            .find_map(|size| state.shelf(size).pop());
        let capacity = reused.as_ref().map_or(capacity, Vec::capacity);
        state.lent += capacity;
        self.counters.producer_buffer_bytes.add(capacity);
        if let Some(buffer) = reused {
            state.idle -= capacity;
            return buffer;
        }
        for shelf in &mut state.shelves {
            while let Some(evicted) = shelf.pop_if(|_| state.lent + state.idle > self.budget) {
                state.idle -= evicted.capacity();
            }
        }
        Vec::with_capacity(capacity)
    }

    /// Takes back a buffer from this pool. It must not have grown.
    pub fn give_back(&self, mut buffer: Vec<u8>) {
        let capacity = buffer.capacity();
        if capacity == 0 {
            return;
        }
        self.counters.producer_buffer_bytes.sub(capacity);
        let mut state = self.state.lock();
        state.lent -= capacity;
        if state.lent + state.idle + capacity <= self.budget {
            buffer.clear();
            state.idle += capacity;
            state.shelf(capacity).push(buffer);
        }
        if std::mem::take(&mut state.starved) {
            drop(state);
            self.wake_waiters();
        }
    }

    /// The buffer's bytes, which give it back after their last use.
    pub fn share(self: &Arc<Self>, buffer: Vec<u8>) -> Bytes {
        Bytes::from_owner(LentBuffer {
            buffer,
            pool: self.clone(),
        })
    }

    pub fn is_in_use(&self) -> bool {
        self.state.lock().lent > 0
    }

    /// Whether a send is waiting for room, so that lingering would only hold it up.
    pub fn is_starved(&self) -> bool {
        self.state.lock().starved
    }

    /// Make this before trying to take a buffer, and await it after being refused.
    pub fn freed(&self) -> Notified<'_> {
        self.freed.notified()
    }

    pub fn wake_waiters(&self) {
        self.freed.notify_waiters();
    }

    /// Returns the idle buffers to the allocator.
    pub fn trim(&self) {
        let mut state = self.state.lock();
        let idle = std::mem::take(&mut state.shelves);
        state.idle = 0;
        // Senders need the lock, and freeing megabytes takes a while.
        drop(state);
        drop(idle);
    }
}

impl State {
    fn shelf(&mut self, capacity: usize) -> &mut Vec<Vec<u8>> {
        let index = capacity.ilog2() as usize;
        if self.shelves.len() <= index {
            self.shelves.resize_with(index + 1, Vec::new);
        }
        &mut self.shelves[index]
    }
}

fn capacity_for(size: usize) -> usize {
    size.max(SMALLEST).next_power_of_two()
}

struct LentBuffer {
    buffer: Vec<u8>,
    pool: Arc<Pool>,
}

impl AsRef<[u8]> for LentBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for LentBuffer {
    fn drop(&mut self) {
        self.pool.give_back(std::mem::take(&mut self.buffer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lent_and_idle_buffers_together_stay_within_the_budget() {
        const BUDGET: usize = 1 << 16;
        let (pool, mut held) = (Pool::new(BUDGET, false, Arc::default()), Vec::new());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            match pool.try_take(random.usize(..BUDGET / 4)) {
                Some(buffer) => held.push(pool.share(buffer)),
                None => drop(held.swap_remove(random.usize(..held.len()))),
            }
            let state = pool.state.lock();
            assert!(state.lent + state.idle <= BUDGET);
        }
        held.clear();
        assert_eq!(pool.counters.producer_buffer_bytes.get(), 0);
    }

    #[test]
    fn an_unused_budget_admits_a_buffer_that_rounds_up_past_it() {
        let pool = Pool::new(1000, false, Arc::default());
        assert!(pool.try_take(900).is_some());
        assert!(pool.try_take(1).is_none() && pool.is_starved());
    }
}
