//! What the tasks of one process are doing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::actors::fetch::END_HOLDS_FOR;
use crate::actors::group::Tenure;

/// A view of running [`Tasks`](super::Tasks) from any thread.
#[derive(Clone, Debug, Default)]
pub struct Monitor(Arc<Mutex<Notes>>);

/// The runner writes nothing while it waits for a commit, which in an outage takes any length of
/// time. So its figures come with what tells whether they still hold.
#[derive(Debug, Default)]
struct Notes {
    stats: TaskStats,
    /// The latest of each task that has run here.
    tenures: BTreeMap<i32, Arc<Tenure>>,
    lags_measured: Option<Instant>,
}

impl Monitor {
    /// The figures now.
    pub fn stats(&self) -> TaskStats {
        let notes = self.0.lock();
        let mut stats = notes.stats.clone();
        (stats.active).retain(|task| notes.tenures.get(task).is_some_and(|held| held.is_live()));
        if (notes.lags_measured).is_none_or(|at| at.elapsed() >= END_HOLDS_FOR) {
            stats.standbys.values_mut().for_each(|lag| *lag = None);
        }
        stats
    }

    #[cfg(feature = "metrics")]
    pub(super) fn export(&self, job: &str, figures: &mut crate::base::stats::Figures) {
        let (stats, job) = (self.stats(), &[("job", job)]);
        figures.total("job_task_records", job, stats.committed_records);
        figures.total("job_restored_bytes", job, stats.restored_bytes);
        figures.total("job_store_rebuilds", job, stats.rebuilds);
        let behind = |watermark| {
            crate::base::clock::epoch_millis()
                .saturating_sub(watermark)
                .max(0)
        };
        let unknown = if stats.active.is_empty() {
            0.0
        } else {
            f64::NAN
        };
        let watermark_lag = stats
            .watermark
            .map_or(unknown, |at| behind(at) as f64 / 1000.0);
        let standby_lags = stats
            .standbys
            .values()
            .map(|lag| lag.map_or(f64::NAN, |lag| lag as f64));
        for (name, level) in [
            ("job_active_tasks", stats.active.len() as f64),
            ("job_standby_tasks", stats.standbys.len() as f64),
            (
                "job_standby_lag",
                standby_lags.fold(0.0, |sum, lag| sum + lag),
            ),
            ("job_restore_remaining", stats.restore_remaining as f64),
            ("job_state_bytes", stats.state_bytes as f64),
            ("job_watermark_lag_seconds", watermark_lag),
        ] {
            figures.level(name, job, level);
        }
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut TaskStats)) {
        change(&mut self.0.lock().stats);
    }

    pub(super) fn set_tenure(&self, task: i32, tenure: Arc<Tenure>) {
        self.0.lock().tenures.insert(task, tenure);
    }

    pub(super) fn set_standbys(&self, lags: BTreeMap<i32, Option<u64>>) {
        let mut notes = self.0.lock();
        (notes.stats.standbys, notes.lags_measured) = (lags, Some(Instant::now()));
    }
}

/// Totals since the tasks were built, and their present state.
#[derive(Clone, Debug, Default)]
pub struct TaskStats {
    pub(super) active: Vec<i32>,
    pub(super) suspended: Vec<i32>,
    pub(super) standbys: BTreeMap<i32, Option<u64>>,
    pub(super) watermark: Option<i64>,
    pub(super) state_bytes: u64,
    pub(super) opens: u64,
    pub(super) rebuilds: u64,
    pub(super) restored_bytes: u64,
    pub(super) restore_remaining: u64,
    pub(super) committed_records: u64,
}

impl TaskStats {
    /// The partition numbers of the tasks that are assigned here. One that the group has taken away is
    /// gone from them at once, even while its last commit still waits.
    pub fn active(&self) -> &[i32] {
        &self.active
    }

    /// Those that were revoked, and keep their stores open in case they come back.
    pub fn suspended(&self) -> &[i32] {
        &self.suspended
    }

    /// Those that run elsewhere and are kept warm here, each with the changelog offsets that it lacks. That is 0
    /// if it has been caught up within the last second, and `None` while it restores or has had no news for 5 s.
    pub fn standbys(&self) -> &BTreeMap<i32, Option<u64>> {
        &self.standbys
    }

    /// The lowest committed watermark of the active tasks, once each of them has one.
    pub fn watermark(&self) -> Option<i64> {
        self.watermark
    }

    /// Roughly the size of the open stores, on disk and in memory.
    pub fn state_bytes(&self) -> u64 {
        self.state_bytes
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
