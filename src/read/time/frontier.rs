//! The minimum over several inputs' watermarks.
//!
//! 1. Active inputs count from the moment they are added; one that has said nothing holds time back.
//! 2. Within an input, and in the result, a watermark never falls. A new or waking input that is
//!    behind the result holds it where it is until that input catches up or idles again.
//! 3. Idle and done are states, not times. With no active input the result is the highest watermark
//!    of the others, so it does not depend on the order in which they fell silent.
//! 4. Time ends only when the set of inputs is sealed and all of them are done.
//! 5. Taking an input away says nothing about time, and does not by itself raise the result.
//! 6. Idleness that rests on a [`Claim`] lets time pass only as far as that claim has been checked.

use std::collections::{BTreeMap, BTreeSet};

use super::claim::Claim;

/// The watermark of an input that has not yielded one.
pub(crate) const NO_WATERMARK: i64 = i64::MIN;
/// The watermark after which nothing follows.
pub(crate) const END_OF_TIME: i64 = i64::MAX;

/// Whether an input takes part in event time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activity {
    /// Its watermark holds event time back.
    Active,
    /// It is caught up and quiet, and holds nothing back until it has records again.
    Idle,
    /// It has reached its end.
    Done,
}

/// How far one input, such as a partition, has come in event time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeProgress {
    pub(crate) watermark: i64,
    pub(crate) activity: Activity,
}

impl TimeProgress {
    /// The last watermark that came from records, if there is one. Being done does not change it.
    pub fn watermark(&self) -> Option<i64> {
        Some(self.watermark).filter(|watermark| *watermark != NO_WATERMARK)
    }

    /// Whether the input is active, idle or done.
    pub fn activity(&self) -> Activity {
        self.activity
    }
}

/// A change in the merged result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Signal {
    /// Strictly above every earlier one; [`END_OF_TIME`] when all is done.
    Watermark(i64),
    Idle,
    Active,
}

/// Merges watermarks. Change inputs, then call [`poll`](Self::poll) until it returns `None`, or read
/// [`merged`](Self::merged). Changes between two such calls count as one, so that inputs can be
/// added or restored in any order. Each change costs O(log n).
#[derive(Clone, Debug)]
pub(crate) struct Frontier<K> {
    inputs: BTreeMap<K, TimeProgress>,
    active: BTreeSet<(i64, K)>,
    /// The idle and the done inputs.
    silent: BTreeSet<(i64, K)>,
    claims: BTreeMap<K, Claim>,
    done: usize,
    sealed: bool,
    /// Whether anything but a removal happened since `watermark` was worked out.
    changed: bool,
    watermark: i64,
    /// What `watermark` would be if every claim were true.
    wanted: i64,
    emitted: i64,
    emitted_idle: bool,
}

impl<K: Ord + Clone> Frontier<K> {
    /// A frontier with no inputs, to which more may come.
    pub fn new() -> Self {
        Self {
            inputs: BTreeMap::new(),
            active: BTreeSet::new(),
            silent: BTreeSet::new(),
            claims: BTreeMap::new(),
            done: 0,
            sealed: false,
            changed: false,
            watermark: NO_WATERMARK,
            wanted: NO_WATERMARK,
            emitted: NO_WATERMARK,
            emitted_idle: false,
        }
    }

    /// Adds an active input with no watermark, or takes an existing one back to that state.
    pub fn add(&mut self, key: K) {
        self.restore(key, NO_WATERMARK, Activity::Active);
    }

    /// Adds or overwrites an input. This is the only way to lower its watermark or to undo `Done`.
    pub fn restore(&mut self, key: K, watermark: i64, activity: Activity) {
        self.claims.remove(&key);
        self.unlist(&key);
        match activity {
            Activity::Active => self.active.insert((watermark, key.clone())),
            Activity::Idle | Activity::Done => self.silent.insert((watermark, key.clone())),
        };
        self.done += usize::from(activity == Activity::Done);
        self.inputs.insert(
            key,
            TimeProgress {
                watermark,
                activity,
            },
        );
        self.changed = true;
    }

    /// Changes that are still to be polled are counted first, with the input in place.
    pub fn remove(&mut self, key: &K) {
        if self.inputs.contains_key(key) {
            self.merged();
            self.claims.remove(key);
            self.unlist(key);
            if self.claims.is_empty() {
                self.wanted = self.watermark;
            }
        }
    }

    fn unlist(&mut self, key: &K) {
        if let Some((key, input)) = self.inputs.remove_entry(key) {
            match input.activity {
                Activity::Active => self.active.remove(&(input.watermark, key)),
                Activity::Idle | Activity::Done => self.silent.remove(&(input.watermark, key)),
            };
            self.done -= usize::from(input.activity == Activity::Done);
        }
    }

    /// Raises an input's watermark and sets its activity. A lower watermark is ignored, as are unknown
    /// and done inputs. [`END_OF_TIME`] means done and leaves the last real watermark in place.
    pub fn update(&mut self, key: &K, watermark: i64, activity: Activity) {
        let Some(old) = self.get(key).filter(|old| old.activity != Activity::Done) else {
            return;
        };
        let (watermark, activity) = match watermark {
            END_OF_TIME => (old.watermark, Activity::Done),
            _ => (old.watermark.max(watermark), activity),
        };
        if (watermark, activity) == (old.watermark, old.activity) {
            self.changed = true;
        } else {
            self.restore(key.clone(), watermark, activity);
        }
    }

    /// Makes an input idle, on the claim that it has nothing at or after `offset`.
    pub fn claim_idle(&mut self, key: &K, watermark: i64, offset: i64) {
        let earlier = self.claims.remove(key);
        self.update(key, watermark, Activity::Idle);
        if let Some(input) = self.get(key).filter(|now| now.activity == Activity::Idle) {
            let claim = Claim::renew(earlier, offset, input.watermark);
            self.claims.insert(key.clone(), claim);
        }
    }

    pub fn claim(&self, key: &K) -> Option<&Claim> {
        self.claims.get(key)
    }

    /// Whether time is waiting for claims to be checked or renewed.
    pub fn is_checking(&mut self) -> bool {
        self.merged();
        self.wanted > self.watermark
    }

    /// Begins a check: the idle inputs whose ends must be looked up, after this call, for time to
    /// move on. Give those to [`handle_ends`](Self::handle_ends).
    pub fn begin_check(&mut self) -> Vec<K> {
        if !self.is_checking() {
            return Vec::new();
        }
        let claims = self.claims.iter_mut();
        let due = claims.filter_map(|(key, claim)| claim.begin_check(self.wanted).then_some(key));
        due.cloned().collect()
    }

    /// `end_of` gives `None` for an input that the lookup did not cover.
    pub fn handle_ends(&mut self, end_of: impl Fn(&K) -> Option<i64>) {
        for (key, claim) in &mut self.claims {
            self.changed |= claim.handle_end(end_of(key));
        }
    }

    /// Promises that no input will be added, which lets time end.
    pub fn seal(&mut self) {
        self.sealed = true;
        self.changed = true;
    }

    /// Undoes `seal`. If time had ended, the result starts over.
    pub fn reopen(&mut self) {
        self.sealed = false;
        if self.emitted == END_OF_TIME {
            self.restart_at(NO_WATERMARK);
        }
    }

    /// Restarts the result from `floor`, which `poll` emits again: for a restore or a rewind.
    pub fn restart_at(&mut self, floor: i64) {
        (self.watermark, self.wanted) = (floor, floor);
        self.emitted = NO_WATERMARK;
        self.changed = true;
    }

    pub fn get(&self, key: &K) -> Option<TimeProgress> {
        self.inputs.get(key).copied()
    }

    /// Every input, in key order.
    pub fn iter(&self) -> impl Iterator<Item = (&K, TimeProgress)> {
        self.inputs.iter().map(|(key, input)| (key, *input))
    }

    /// The active input with the lowest watermark.
    pub fn laggard(&self) -> Option<(&K, i64)> {
        self.active.first().map(|(mark, key)| (key, *mark))
    }

    /// The last watermark that `poll` returned.
    pub fn emitted(&self) -> i64 {
        self.emitted
    }

    /// The result in the form of an input, to feed a frontier further on.
    pub fn merged(&mut self) -> TimeProgress {
        if std::mem::take(&mut self.changed)
            && let Some((watermark, _)) = self.active.first().or(self.silent.last())
        {
            self.wanted = *watermark;
            if self.wanted > self.watermark {
                let cleared = self.claims.values().map(Claim::cleared);
                self.watermark = self.watermark.max(cleared.fold(self.wanted, i64::min));
            }
        }
        let activity = if !self.active.is_empty() || self.wanted > self.watermark {
            Activity::Active
        } else if self.sealed && self.done == self.inputs.len() {
            Activity::Done
        } else {
            Activity::Idle
        };
        TimeProgress {
            watermark: self.watermark,
            activity,
        }
    }

    /// The next change to pass on: `Active` comes before a watermark, and `Idle` after it.
    pub fn poll(&mut self) -> Option<Signal> {
        let merged = self.merged();
        let watermark = match merged.activity {
            // The last real watermark comes first, however the inputs' ends were timed.
            Activity::Done if merged.watermark <= self.emitted => END_OF_TIME,
            _ => merged.watermark,
        };
        let idle = merged.activity == Activity::Idle;
        // An idle output must not carry watermarks: whoever merges it further would ignore them.
        if self.emitted_idle && (!idle || watermark > self.emitted) {
            self.emitted_idle = false;
            Some(Signal::Active)
        } else if watermark > self.emitted {
            self.emitted = watermark;
            Some(Signal::Watermark(watermark))
        } else if idle && !self.emitted_idle {
            self.emitted_idle = true;
            Some(Signal::Idle)
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests;
