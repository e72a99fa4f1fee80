//! Running totals for a client and everything built from it.

use std::sync::atomic::{AtomicI64, Ordering};

/// A total or a level. Updated per batch or per request, never per record.
#[derive(Debug, Default)]
pub(crate) struct Counter(AtomicI64);

impl Counter {
    pub fn add(&self, amount: usize) {
        self.0.fetch_add(amount as i64, Ordering::Relaxed);
    }

    pub fn sub(&self, amount: usize) {
        self.0.fetch_sub(amount as i64, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed).max(0) as u64
    }
}

#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub connections_opened: Counter,
    pub requests: Counter,
    pub bytes_sent: Counter,
    pub bytes_received: Counter,
    pub retries: Counter,
    pub records_produced: Counter,
    pub records_failed: Counter,
    pub records_consumed: Counter,
    pub rebalances: Counter,
    /// A level: bytes that producers hold now.
    pub producer_buffer_bytes: Counter,
    /// A level: bytes that readers hold now.
    pub consumer_buffer_bytes: Counter,
}
