//! What a job counts.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::stream::task::{Monitor, TaskStats};

/// A view of a [`RunningJob`](super::RunningJob) from any thread.
#[derive(Clone, Debug, Default)]
pub struct JobMonitor {
    pub(super) counts: Arc<Mutex<JobStats>>,
    pub(super) tasks: Monitor,
}

impl JobMonitor {
    /// What this copy has committed so far.
    pub fn stats(&self) -> JobStats {
        *self.counts.lock()
    }

    /// Its tasks and their restores.
    pub fn tasks(&self) -> TaskStats {
        self.tasks.stats()
    }

    /// Its tasks export their own.
    #[cfg(feature = "metrics")]
    pub(super) fn export(&self, job: &str, figures: &mut crate::base::stats::Figures) {
        let stats = self.stats();
        figures.total("job_records_read", &[("job", job)], stats.read);
        figures.total("job_records_written", &[("job", job)], stats.written);
        figures.total("job_late_records", &[("job", job)], stats.late);
        for (reason, total) in [
            ("malformed", stats.malformed),
            ("failed", stats.failed),
            ("far-future", stats.far_future),
        ] {
            figures.total(
                "job_bad_records",
                &[("job", job), ("reason", reason)],
                total,
            );
        }
    }
}

/// What one copy of a job has committed since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JobStats {
    pub(super) read: u64,
    pub(super) written: u64,
    pub(super) malformed: u64,
    pub(super) failed: u64,
    pub(super) late: u64,
    pub(super) far_future: u64,
}

impl JobStats {
    /// Records of the sources.
    pub fn read(&self) -> u64 {
        self.read
    }

    /// Records for the sinks.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// Input records that could not be decoded, or had no usable time.
    pub fn malformed(&self) -> u64 {
        self.malformed
    }

    /// Values that a step failed on.
    pub fn failed(&self) -> u64 {
        self.failed
    }

    /// Values that came after the results that they belong to were final.
    pub fn late(&self) -> u64 {
        self.late
    }

    /// Input records beyond [`Job::max_future`](super::Job::max_future), which are bad records if you have set it.
    pub fn far_future(&self) -> u64 {
        self.far_future
    }

    /// Moves `uncommitted` here.
    pub(super) fn absorb(&mut self, uncommitted: &mut Self) {
        let more = std::mem::take(uncommitted);
        self.read += more.read;
        self.written += more.written;
        self.malformed += more.malformed;
        self.failed += more.failed;
        self.late += more.late;
        self.far_future += more.far_future;
    }
}
