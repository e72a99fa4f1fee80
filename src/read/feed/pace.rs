//! How much work to take on at once, going by how long the last took. No I/O and no clock.

use std::time::Duration;

/// A step that was quick says little about one many times its size: a quota allows bursts, and a
/// handler's first records may be the easy ones.
const GROWTH: usize = 4;

/// A size that starts small, grows while steps take less than a target time, and shrinks when they
/// take more. A fixed cost for each step does not shrink it unless that alone is over the target.
#[derive(Clone, Debug)]
pub(crate) struct Pace {
    target: Duration,
    size: usize,
    /// Past this it grows slowly, since a step not much larger has overrun.
    ceiling: usize,
}

impl Pace {
    pub fn new(first: usize, target: Duration) -> Self {
        Self {
            target,
            size: first.max(1),
            ceiling: usize::MAX,
        }
    }

    /// At least 1.
    pub fn size(&self) -> usize {
        self.size
    }

    /// A step of this size took this long.
    pub fn observe(&mut self, amount: usize, took: Duration) {
        if amount == 0 {
            return;
        }
        let fitting = (amount as f64 * self.target.div_duration_f64(took)) as usize;
        if took >= self.target.saturating_mul(4) {
            self.overrun(amount);
        } else if took > self.target {
            self.size = fitting.max(1);
        } else {
            let cautious = self.ceiling.max(amount.saturating_add(amount / 8 + 1));
            let grown = amount.saturating_mul(GROWTH).min(cautious).min(fitting);
            self.size = self.size.max(grown);
        }
    }

    /// A step of this size ran out of time. Its average pace is no guide, since the slow part may
    /// have been its end, so the next is the smallest there is.
    pub fn overrun(&mut self, amount: usize) {
        (self.size, self.ceiling) = (1, amount / GROWTH);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TARGET: Duration = Duration::from_secs(1);

    fn sizes(pace: &mut Pace, steps: usize, millis: impl Fn(usize) -> usize) -> Vec<usize> {
        let step = |_| {
            let size = pace.size();
            pace.observe(size, Duration::from_millis(millis(size) as u64));
            size
        };
        (0..steps).map(step).collect()
    }

    #[test]
    fn it_grows_to_what_fits_in_the_target() {
        let mut pace = Pace::new(1, TARGET);
        assert_eq!(sizes(&mut pace, 6, |n| n * 10), [1, 4, 16, 64, 100, 100]);
        assert_eq!(sizes(&mut pace, 3, |n| n * 20), [100, 50, 50]);
        assert_eq!(sizes(&mut pace, 3, |_| 0), [50, 200, 800]);
    }

    #[test]
    fn a_fixed_cost_for_each_step_does_not_keep_it_small() {
        let mut pace = Pace::new(1, TARGET);
        assert_eq!(sizes(&mut pace, 5, |_| 250), [1, 4, 16, 64, 256]);
    }

    #[test]
    fn after_an_overrun_it_starts_again_and_nears_that_size_slowly() {
        let mut pace = Pace::new(400, TARGET);
        pace.observe(400, 4 * TARGET);
        assert_eq!(sizes(&mut pace, 7, |_| 0), [1, 4, 16, 64, 100, 113, 128]);
    }
}
