//! What the tasks of one process are doing.

use std::sync::Arc;

use parking_lot::Mutex;

/// A view of running [`Tasks`](super::Tasks) from any thread.
#[derive(Clone, Debug, Default)]
pub struct Monitor(Arc<Mutex<TaskStats>>);

impl Monitor {
    /// The figures now.
    pub fn stats(&self) -> TaskStats {
        self.0.lock().clone()
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut TaskStats)) {
        change(&mut self.0.lock());
    }
}

/// Totals since the tasks were built, and their present state.
#[derive(Clone, Debug, Default)]
pub struct TaskStats {
    pub(super) active: Vec<i32>,
    pub(super) suspended: Vec<i32>,
    pub(super) opens: u64,
    pub(super) rebuilds: u64,
    pub(super) restored_bytes: u64,
    pub(super) restore_remaining: u64,
    pub(super) committed_records: u64,
}

impl TaskStats {
    /// The partition numbers of the tasks that are assigned here.
    pub fn active(&self) -> &[i32] {
        &self.active
    }

    /// Those that were revoked, and keep their stores open in case they come back.
    pub fn suspended(&self) -> &[i32] {
        &self.suspended
    }

    /// How often a store was opened.
    pub fn opens(&self) -> u64 {
        self.opens
    }

    /// How often local state was unusable, and was thrown away.
    pub fn rebuilds(&self) -> u64 {
        self.rebuilds
    }

    /// Bytes of keys and values read from changelogs.
    pub fn restored_bytes(&self) -> u64 {
        self.restored_bytes
    }

    /// Changelog offsets that the restores now running have still to read.
    pub fn restore_remaining(&self) -> u64 {
        self.restore_remaining
    }

    /// Input records whose effects are known to be committed.
    pub fn committed_records(&self) -> u64 {
        self.committed_records
    }
}
