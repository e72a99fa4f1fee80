//! How many records the application gets through in a moment. No I/O and no clock.

use std::time::{Duration, Instant};

/// Far below the shortest lock, and short enough that no member sits on work while others have none.
const MOMENT: Duration = Duration::from_millis(250);

/// A count over a sliding window. It starts from nothing after a pause, and since each fetch takes
/// as many as it says, it doubles with each fetch for as long as the application keeps up.
pub(super) struct Appetite {
    began: Instant,
    current: usize,
    previous: usize,
}

impl Appetite {
    pub fn new(now: Instant) -> Self {
        Self {
            began: now,
            current: 0,
            previous: 0,
        }
    }

    pub fn add(&mut self, records: usize, now: Instant) {
        self.turn(now);
        self.current = self.current.saturating_add(records);
    }

    pub fn recent(&mut self, now: Instant) -> usize {
        self.turn(now);
        let overlap = 1.0 - (now - self.began).div_duration_f64(MOMENT);
        (self.current).saturating_add((self.previous as f64 * overlap) as usize)
    }

    fn turn(&mut self, now: Instant) {
        if now >= self.began + 2 * MOMENT {
            *self = Self::new(now);
        } else if now >= self.began + MOMENT {
            (self.began, self.previous, self.current) = (self.began + MOMENT, self.current, 0);
        }
    }
}
