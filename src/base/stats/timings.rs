//! Means and maxima between two telemetry pushes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

/// What was timed. Requests go by their API key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timed {
    /// With the broker's address.
    Request(i16, Arc<str>),
    Throttle(i16),
    /// From a batch's first record to its sending.
    Queued,
    Rebalance,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Window {
    pub count: u64,
    pub total: Duration,
    pub max: Duration,
}

impl Window {
    pub fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.total = self.total.saturating_add(other.total);
        self.max = self.max.max(other.max);
    }
}

/// Records nothing until a broker asks for metrics.
#[derive(Debug, Default)]
pub(crate) struct Timings {
    wanted: AtomicBool,
    windows: Mutex<BTreeMap<Timed, Window>>,
}

impl Timings {
    pub fn set_wanted(&self, wanted: bool) {
        self.wanted.store(wanted, Relaxed);
    }

    pub fn record(&self, what: Timed, time: Duration) {
        if self.wanted.load(Relaxed) {
            self.windows.lock().entry(what).or_default().merge(&Window {
                count: 1,
                total: time,
                max: time,
            });
        }
    }

    pub fn take(&self) -> BTreeMap<Timed, Window> {
        std::mem::take(&mut self.windows.lock())
    }
}
