//! Keeps a stage's markers to a small share of its data, or a low floor. No I/O and no clock.

use std::time::Instant;

/// Marker records a second that need no data to pay for them.
const FLOOR: f64 = 64.0;
/// Marker records for each data record.
const SHARE: f64 = 0.05;
/// A marker counts as one record for each of these bytes, or part of them.
const UNIT: usize = 1024;

/// Markers go out when time or data has paid for the last ones. Nothing can be saved up for a burst.
#[derive(Debug)]
pub(super) struct Ration {
    cost: f64,
    spent_at: Instant,
    records_since: u64,
}

impl Ration {
    pub fn new(now: Instant) -> Self {
        Self {
            cost: 0.0,
            spent_at: now,
            records_since: 0,
        }
    }

    pub fn handle_records(&mut self, records: u64) {
        self.records_since += records;
    }

    pub fn allows(&self, now: Instant) -> bool {
        let seconds = now.saturating_duration_since(self.spent_at).as_secs_f64();
        (seconds * FLOOR).max(self.records_since as f64 * SHARE) >= self.cost
    }

    /// Markers of these sizes have gone to every partition.
    pub fn spend(&mut self, sizes: &[usize], partitions: u32, now: Instant) {
        let units: usize = sizes.iter().map(|size| size.div_ceil(UNIT)).sum();
        if units > 0 {
            *self = Self {
                cost: units as f64 * f64::from(partitions),
                ..Self::new(now)
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Marker records in 100 s of commits every 100 ms.
    fn markers(partitions: u32, records_per_commit: u64) -> u32 {
        let start = Instant::now();
        let (mut ration, mut markers) = (Ration::new(start), 0);
        for commit in 0..1000 {
            ration.handle_records(records_per_commit);
            let now = start + Duration::from_millis(100 * commit);
            if ration.allows(now) {
                ration.spend(&[200], partitions, now);
                markers += partitions;
            }
        }
        markers
    }

    #[test]
    fn markers_stay_within_the_floor_and_the_share_at_any_width() {
        assert_eq!(markers(6, 0), 6 * 1000);
        assert_eq!(markers(256, 10_000), 256 * 1000);
        for partitions in [16, 256, 4096] {
            for records in [0, 128, 1000] {
                let allowed = (records as u32 * 50).max(6400).min(partitions * 1000);
                let sent = markers(partitions, records);
                assert!(
                    (allowed / 2..=allowed + partitions).contains(&sent),
                    "{sent}"
                );
            }
        }
    }
}
