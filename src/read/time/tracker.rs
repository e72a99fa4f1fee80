//! One reader's event time: each partition's watermark and idle clock, and the gate in front of them.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use super::{Activity, Frontier, Gate, NO_WATERMARK, Signal, TimeProgress};
use crate::base::types::TopicPartition;

/// Whether a partition has nothing more to deliver.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Quiet {
    /// It has lag, is held, or has never been heard of.
    No,
    /// It was caught up, but its leader has not said so lately.
    Unconfirmed,
    /// Its leader said then that it ends at this offset, which is its position.
    ConfirmedAt(Instant, i64),
}

/// Feed it what the reader delivers and knows; pass on what `poll_signal` and `poll_hold` return.
pub(crate) struct Tracker {
    frontier: Frontier<TopicPartition>,
    gate: Gate<TopicPartition>,
    idle_timeout: Option<Duration>,
    /// When each caught-up partition was first seen so, since its last record, lag or hold.
    quiet_since: HashMap<TopicPartition, Instant>,
}

impl Tracker {
    pub fn new(idle_timeout: Option<Duration>) -> Self {
        Self {
            frontier: Frontier::new(),
            gate: Gate::new(),
            idle_timeout,
            quiet_since: HashMap::new(),
        }
    }

    /// Adds a partition, or starts one over after a seek, which keeps holds. It is active at once. If time had
    /// ended, it begins again.
    pub fn restore(&mut self, partition: &TopicPartition, watermark: i64) {
        self.frontier.reopen();
        self.quiet_since.remove(partition);
        self.frontier
            .restore(partition.clone(), watermark, Activity::Active);
        self.gate.set(partition, watermark);
    }

    /// Adds a partition with no watermark and no hold, whether or not it was here before.
    pub fn add(&mut self, partition: &TopicPartition) {
        self.gate.remove(partition);
        self.restore(partition, NO_WATERMARK);
    }

    pub fn remove(&mut self, partition: &TopicPartition) {
        self.quiet_since.remove(partition);
        self.frontier.remove(partition);
        self.gate.remove(partition);
    }

    /// Records were delivered, which justify `watermark`.
    pub fn handle_records(&mut self, partition: &TopicPartition, watermark: i64) {
        self.quiet_since.remove(partition);
        self.update(partition, watermark, Activity::Active);
    }

    pub fn handle_end(&mut self, partition: &TopicPartition) {
        self.quiet_since.remove(partition);
        self.update(partition, NO_WATERMARK, Activity::Done);
    }

    /// Runs a partition's idle clock: up to its leader's confirmation, never up to `now`. Silence from
    /// a leader, or time that the application spent elsewhere, proves nothing.
    pub fn handle_status(&mut self, partition: &TopicPartition, quiet: Quiet, now: Instant) {
        let (Some(timeout), Some(progress)) = (self.idle_timeout, self.get(partition)) else {
            return;
        };
        match quiet {
            Quiet::ConfirmedAt(confirmed, position) => {
                let since = *self.quiet_since.entry(partition.clone()).or_insert(now);
                let claimed = self.frontier.claim(partition).map(|claim| claim.offset());
                if confirmed >= since && confirmed - since >= timeout && claimed != Some(position) {
                    self.frontier.claim_idle(partition, NO_WATERMARK, position);
                    self.set_gate(partition);
                }
                return;
            }
            // The clock keeps its start: under backpressure, confirmations may always be far apart.
            Quiet::Unconfirmed => {}
            Quiet::No => drop(self.quiet_since.remove(partition)),
        }
        if progress.activity != Activity::Active {
            self.update(partition, NO_WATERMARK, Activity::Active);
        }
    }

    /// No partition will be added, so event time ends with the last of them.
    pub fn seal(&mut self) {
        self.frontier.seal();
    }

    /// Lets the reader's watermark start again from its partitions' watermarks.
    pub fn rewind(&mut self) {
        self.frontier.restart_at(NO_WATERMARK);
    }

    pub fn set_limit(&mut self, limit: i64) {
        self.gate.set_limit(limit);
    }

    /// The next partition to hold (`true`) or release (`false`).
    pub fn poll_hold(&mut self) -> Option<(TopicPartition, bool)> {
        let change = self.gate.poll()?;
        self.quiet_since.remove(&change.0);
        Some(change)
    }

    pub fn poll_signal(&mut self) -> Option<Signal> {
        self.frontier.poll()
    }

    /// The lowest limit that would release a partition.
    pub fn next_release(&self) -> Option<i64> {
        self.gate.next_release()
    }

    /// The watermarks, to look at.
    pub fn frontier(&self) -> &Frontier<TopicPartition> {
        &self.frontier
    }

    /// See [`Frontier::begin_check`].
    pub fn begin_check(&mut self) -> Vec<TopicPartition> {
        self.frontier.begin_check()
    }

    pub fn handle_ends(&mut self, ends: &BTreeMap<TopicPartition, i64>) {
        self.frontier
            .handle_ends(|partition| ends.get(partition).copied());
    }

    pub fn get(&self, partition: &TopicPartition) -> Option<TimeProgress> {
        self.frontier.get(partition)
    }

    fn update(&mut self, partition: &TopicPartition, watermark: i64, activity: Activity) {
        self.frontier.update(partition, watermark, activity);
        self.set_gate(partition);
    }

    fn set_gate(&mut self, partition: &TopicPartition) {
        // An idle partition is never held: its next records must be seen before time passes them.
        match self.get(partition) {
            Some(now) if now.activity == Activity::Active => {
                self.gate.set(partition, now.watermark)
            }
            Some(_) => self.gate.set(partition, NO_WATERMARK),
            None => {}
        }
    }
}

#[cfg(test)]
mod tests;
