//! Failing records, and seeing to it that somebody hears of it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{Outgoing, Partition, Sender};
use crate::actors::produce::sequence::{Lost, Mode};
use crate::base::error::{Error, ErrorKind};

/// The least time between two warnings about failed records.
const WARN_EVERY: Duration = Duration::from_secs(5);

impl Sender {
    /// Fails all of a partition's records that are not in flight.
    pub(super) fn withdraw_all(&mut self, index: usize, cause: &Error) {
        self.collect(index, true);
        while let Some(lost) = self.partition(index).pipeline.withdraw() {
            self.abandon(index, lost, cause.clone());
        }
    }

    /// Fails a batch for a reason that does not name its partition.
    pub(super) fn abandon(&mut self, index: usize, lost: Lost<Outgoing>, cause: Error) {
        let name = &self.partition(index).tray.partition;
        let error = cause.context(format_args!("could not write to {name}"));
        self.fail(index, lost, error);
    }

    pub(super) fn fail(&mut self, index: usize, lost: Lost<Outgoing>, error: Error) {
        let records = lost.batch.sealed.count as usize;
        let error = self.account(index, records, error.maybe_written(lost.maybe_written));
        lost.batch.release().fail(error);
    }

    /// Counts failed records, and returns the error for their receipts.
    pub(super) fn account(&mut self, index: usize, records: usize, error: Error) -> Error {
        let mut error = error.at(&self.partition(index).tray.partition);
        if error.may_be_written() {
            error = error.advise("the records may have been written");
        }
        self.shared.counters.records_failed.add(records);
        let (error, halt, so_far) = self.shared.update(|inbox| {
            let error = inbox.gate.fail(error);
            let halt = inbox.gate.halt();
            // A flush gives the cause, even if that is a record which was never taken.
            let cause = match &halt {
                Some(halt) if error.kind() == ErrorKind::Aborted => {
                    halt.clone().maybe_written(error.may_be_written())
                }
                _ => error.clone(),
            };
            let so_far = inbox.failures.add(records as u64, &cause);
            (error, halt, so_far)
        });
        self.halt = halt;
        // A service may drop its receipts and not flush for weeks. A commit or a close always tells.
        let is_told = self.mode == Mode::Transactional || self.stop.is_some();
        if !is_told && self.warned.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            self.warned = Some(Instant::now());
            tracing::warn!(%error, records, so_far, "records could not be written");
        } else {
            tracing::debug!(%error, records, "records could not be written");
        }
        error
    }
}

/// However the task ends, no receipt and no waiting call is left hanging.
impl Drop for Sender {
    fn drop(&mut self) {
        self.shared.update(|inbox| inbox.gate.close());
        self.read_inbox();
        self.seal_all();
        let cause = match &self.stop {
            Some((cause, _)) => cause.clone(),
            None => Error::closed("producer")
                .advise("it was dropped; call close to send everything first"),
        };
        for index in std::mem::take(&mut self.active) {
            while let Some(lost) = self.partition(index).pipeline.expire() {
                let cause = self.partition(index).explain(cause.clone());
                self.abandon(index, lost, cause);
            }
        }
        self.shared.pool.trim();
        self.shared.update(|inbox| inbox.stopped = true);
    }
}

impl Partition {
    pub(super) fn note_failure(&mut self, error: Error) {
        let error = error.at(&self.tray.partition);
        self.tray.troubled.store(true, Relaxed);
        self.backoff.trouble.failed("write records", &error);
        self.last_error = Some(error);
    }

    pub(super) fn explain(&self, error: Error) -> Error {
        match (&self.last_error, self.route) {
            (Some(cause), _) => error.advise(format_args!("the last failure was: {cause}")),
            (None, None) => error.advise("the partition has no leader"),
            (None, Some(_)) => error,
        }
    }
}
