//! A histogram of durations, small enough to copy into every snapshot.

use std::fmt;
use std::time::Duration;

/// Each doubling is cut into this many buckets, so a quantile is at most a quarter too high.
const STEPS: u64 = 4;
/// Enough for 2^33 microseconds, over two hours.
const BUCKETS: usize = 128;

/// How long things of one kind took. For a request, that is from the first byte written to the last byte read.
#[derive(Clone, PartialEq, Eq)]
pub struct Latency {
    buckets: [u64; BUCKETS],
    total: Duration,
    max: Duration,
}

impl Default for Latency {
    fn default() -> Self {
        Self {
            buckets: [0; BUCKETS],
            total: Duration::ZERO,
            max: Duration::ZERO,
        }
    }
}

impl Latency {
    /// How many were timed.
    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    /// Their mean.
    pub fn mean(&self) -> Duration {
        self.total.div_f64(self.count().max(1) as f64)
    }

    /// The slowest.
    pub fn max(&self) -> Duration {
        self.max
    }

    /// The time within which the share `q` of them ended, overstated by at most a quarter.
    /// `quantile(0.99)` is the 99th percentile.
    pub fn quantile(&self, q: f64) -> Duration {
        let rank = ((q * self.count() as f64).ceil() as u64).max(1);
        let mut seen = 0;
        let bucket = self.buckets.iter().position(|count| {
            seen += count;
            seen >= rank
        });
        bucket.map_or(self.max, |bucket| floor(bucket + 1).min(self.max))
    }

    pub(super) fn record(&mut self, time: Duration) {
        let micros = u64::try_from(time.as_micros()).unwrap_or(u64::MAX);
        let doublings = (micros / STEPS).checked_ilog2().unwrap_or(0);
        let bucket = u64::from(doublings) * STEPS + (micros >> doublings);
        self.buckets[(bucket as usize).min(BUCKETS - 1)] += 1;
        self.total = self.total.saturating_add(time);
        self.max = self.max.max(time);
    }
}

/// The shortest time that falls into `bucket`.
fn floor(bucket: usize) -> Duration {
    let doublings = (bucket as u64 / STEPS).saturating_sub(1);
    Duration::from_micros((bucket as u64 - doublings * STEPS) << doublings)
}

impl fmt::Debug for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Latency")
            .field("count", &self.count())
            .field("median", &self.quantile(0.5))
            .field("p99", &self.quantile(0.99))
            .field("max", &self.max)
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_never_low_and_at_most_a_quarter_high() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut times: Vec<_> = (0..5000)
            .map(|n| Duration::from_micros(random.u64(4..8 << (n % 28))))
            .collect();
        let mut latency = Latency::default();
        times.iter().for_each(|time| latency.record(*time));
        times.sort();
        for rank in (1..=5000).step_by(7) {
            let (exact, given) = (
                times[rank - 1],
                latency.quantile((rank as f64 - 0.5) / 5000.0),
            );
            assert!(
                exact <= given && given <= exact * 5 / 4,
                "{exact:?} was given as {given:?}"
            );
        }
        assert_eq!(
            (latency.count(), latency.quantile(1.0)),
            (5000, times[4999])
        );
        assert_eq!(Latency::default().quantile(0.5), Duration::ZERO);
    }
}
