//! The one backoff that every retry passes through.

use std::fmt;
use std::time::Duration;

use crate::base::error::Error;
use crate::base::health::Trouble;
use crate::config::ClientSettings;

/// Doubling, capped delays with 20% jitter. Reset it on a useful reply, not on a connect.
#[derive(Clone, Debug)]
pub(crate) struct Backoff {
    first: Duration,
    max: Duration,
    failures: u32,
    /// Heard only if this came from `Cluster::backoff`.
    pub trouble: Trouble,
}

impl Backoff {
    pub fn new(settings: &ClientSettings) -> Self {
        Self::between(settings.retry_backoff, settings.retry_backoff_max)
    }

    pub fn between(first: Duration, max: Duration) -> Self {
        // Zero would spin, and the upper bound keeps `Instant` arithmetic from overflowing.
        let bound =
            |delay: Duration| delay.clamp(Duration::from_millis(1), Duration::from_secs(86_400));
        let first = bound(first);
        Self {
            first,
            max: bound(max).max(first),
            failures: 0,
            trouble: Trouble::default(),
        }
    }

    /// The pause after a failure, which is reported if it persists. `activity` reads like "write records".
    pub fn failed(&mut self, activity: impl fmt::Display, cause: &Error) -> Duration {
        self.trouble.failed(activity, cause);
        self.next_delay()
    }

    /// The pause alone, where the failure is reported elsewhere.
    pub fn next_delay(&mut self) -> Duration {
        let delay = self
            .first
            .saturating_mul(1 << self.failures.min(20))
            .min(self.max);
        self.failures = self.failures.saturating_add(1);
        delay.mul_f64(0.8 + 0.4 * fastrand::f64())
    }

    pub fn reset(&mut self) {
        self.failures = 0;
        self.trouble.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_to_the_cap_and_start_over_after_a_reset() {
        let mut backoff = Backoff::new(&ClientSettings::default());
        let delays: Vec<_> = (0..100).map(|_| backoff.next_delay().as_millis()).collect();
        assert!((40..=60).contains(&delays[0]));
        assert!(
            delays[10..]
                .iter()
                .all(|delay| (800..=1200).contains(delay))
        );
        backoff.reset();
        assert!(backoff.next_delay().as_millis() <= 60);
    }

    #[test]
    fn a_zero_setting_still_waits() {
        let zero = ClientSettings {
            retry_backoff: Duration::ZERO,
            retry_backoff_max: Duration::ZERO,
            ..ClientSettings::default()
        };
        assert!(!Backoff::new(&zero).next_delay().is_zero());
    }
}
