//! What a reader and its driver both know of a partition. It only informs: no position depends on it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::base::stats::LagSource;
use crate::base::types::Isolation;

/// An end that nobody has confirmed for this long says nothing about the lag.
pub(crate) const END_HOLDS_FOR: Duration = Duration::from_secs(5);

/// What a fetch says about a partition's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Marks {
    pub high_watermark: i64,
    pub last_stable: i64,
}

#[derive(Debug, Default)]
pub(super) struct Gauge(pub Mutex<Reading>);

#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    /// With the time of the fetch that last confirmed them.
    pub marks: Option<(Marks, Instant)>,
    /// The end of what the reader may see, from a fetch or a lookup.
    pub end: Option<i64>,
    /// When `end` was last confirmed, or else when the partition was assigned.
    pub end_at: Instant,
    /// Bytes fetched and not yet delivered.
    pub backlog: usize,
    pub position: Option<i64>,
    /// Whether the reader has the partition, and more to read in it.
    pub open: bool,
}

impl Default for Reading {
    fn default() -> Self {
        Self {
            marks: None,
            end: None,
            end_at: Instant::now(),
            backlog: 0,
            position: None,
            open: false,
        }
    }
}

impl Reading {
    pub fn handle_marks(&mut self, marks: Marks, isolation: Isolation, now: Instant) {
        self.marks = Some((marks, now));
        let end = match isolation {
            Isolation::ReadCommitted => marks.last_stable,
            Isolation::ReadUncommitted => marks.high_watermark,
        };
        self.handle_end(end, now);
    }

    pub fn handle_end(&mut self, end: i64, now: Instant) {
        (self.end, self.end_at) = (Some(end), now);
    }

    /// The lag, or since when it is unknown.
    pub fn lag(&self) -> Result<u64, Instant> {
        let end = self.end.filter(|_| self.end_at.elapsed() < END_HOLDS_FOR);
        let (end, position) = end.zip(self.position).ok_or(self.end_at)?;
        Ok(end.saturating_sub(position).max(0) as u64)
    }
}

impl LagSource for Gauge {
    fn lag(&self) -> Option<Result<u64, Instant>> {
        let reading = self.0.lock();
        reading.open.then(|| reading.lag())
    }
}

/// Counts towards a partition's backlog until it is dropped.
#[derive(Debug)]
pub(super) struct Backlog(Arc<Gauge>, usize);

impl Backlog {
    pub fn new(gauge: &Arc<Gauge>, bytes: usize) -> Self {
        gauge.0.lock().backlog += bytes;
        Self(gauge.clone(), bytes)
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.0.0.lock().backlog -= self.1;
    }
}
