//! Decides which inputs are too far ahead in event time to be read.

use std::collections::{BTreeMap, BTreeSet};

/// Holds the inputs whose watermark is strictly above a limit. Set watermarks and the limit, then
/// apply what [`poll`](Self::poll) returns until it is `None`.
#[derive(Clone, Debug)]
pub(crate) struct Gate<K> {
    watermarks: BTreeMap<K, i64>,
    open: BTreeSet<(i64, K)>,
    held: BTreeSet<(i64, K)>,
    limit: i64,
}

impl<K: Ord + Clone> Gate<K> {
    /// A gate that holds nothing until it is given a limit.
    pub fn new() -> Self {
        Self {
            watermarks: BTreeMap::new(),
            open: BTreeSet::new(),
            held: BTreeSet::new(),
            limit: i64::MAX,
        }
    }

    /// Adds an input or moves it, up or down. An input at `i64::MIN` is never held.
    pub fn set(&mut self, key: &K, watermark: i64) {
        let was_held = self.remove(key);
        let side = if was_held {
            &mut self.held
        } else {
            &mut self.open
        };
        side.insert((watermark, key.clone()));
        self.watermarks.insert(key.clone(), watermark);
    }

    /// Forgets an input, and says whether it was held.
    pub fn remove(&mut self, key: &K) -> bool {
        self.watermarks
            .remove_entry(key)
            .is_some_and(|(key, mark)| {
                let entry = (mark, key);
                !self.open.remove(&entry) && self.held.remove(&entry)
            })
    }

    /// The limit may fall as well as rise.
    pub fn set_limit(&mut self, limit: i64) {
        self.limit = limit;
    }

    /// The lowest limit that would release an input.
    pub fn next_release(&self) -> Option<i64> {
        self.held.first().map(|(watermark, _)| *watermark)
    }

    /// The next input to hold (`true`) or release (`false`).
    pub fn poll(&mut self) -> Option<(K, bool)> {
        let hold = self.open.last().is_some_and(|(mark, _)| *mark > self.limit);
        let (entry, side) = if hold {
            (self.open.pop_last()?, &mut self.held)
        } else if self.next_release()? <= self.limit {
            (self.held.pop_first()?, &mut self.open)
        } else {
            return None;
        };
        let key = entry.1.clone();
        side.insert(entry);
        Some((key, hold))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_strictly_above_the_limit_and_follows_it_both_ways() {
        let mut gate = Gate::new();
        gate.set(&'a', 10);
        gate.set(&'b', 11);
        assert_eq!(gate.poll(), None);
        gate.set_limit(10);
        assert_eq!([gate.poll(), gate.poll()], [Some(('b', true)), None]);
        assert_eq!(gate.next_release(), Some(11));
        gate.set_limit(11);
        assert_eq!([gate.poll(), gate.poll()], [Some(('b', false)), None]);
        gate.set_limit(10);
        assert_eq!(gate.poll(), Some(('b', true)));
        gate.set(&'b', 2);
        assert_eq!([gate.poll(), gate.poll()], [Some(('b', false)), None]);
    }

    #[test]
    fn a_removed_input_is_neither_held_nor_released() {
        let mut gate = Gate::new();
        gate.set(&'a', 10);
        gate.set_limit(0);
        assert!(!gate.remove(&'a'));
        assert_eq!(gate.poll(), None);
        gate.set(&'a', 10);
        assert_eq!(gate.poll(), Some(('a', true)));
        assert!(gate.remove(&'a'));
        gate.set_limit(99);
        assert_eq!(gate.poll(), None);
    }
}
