//! What a producer's handles and its tasks have in common.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use kafka_protocol::messages::TransactionalId;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

use super::catalogue::Catalogue;
use super::errand::{Enrolment, Errand};
use super::gate::{SendGate, TxnStep};
use super::partitioner::Partitioner;
use super::pool::Pool;
use super::tray::{Rejection, Tray};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::stats::Counters;
use crate::client::Client;
use crate::client::cluster::Cluster;
use crate::config::{ProducerLimits, ProducerSettings};
use crate::protocol::record::BatchHeader;

pub(super) struct Shared {
    /// A copy of the gate's answer, so that a send takes no lock but its tray's.
    accepting: AtomicBool,
    pub largest_record: usize,
    pub batch_limit: usize,
    pub settings: ProducerSettings,
    pub limits: ProducerLimits,
    pub partitioner: Option<Arc<dyn Partitioner>>,
    pub cluster: Cluster,
    pub counters: Arc<Counters>,
    pub pool: Arc<Pool>,
    pub topics: Catalogue,
    /// Made once, because callers of `try_send` may spin on it.
    pub full: Error,
    pub inbox: Mutex<SenderInbox>,
    pub wake: Notify,
}

/// The sender's mail. Opening a batch checks the gate under the same lock, so none slips past a
/// close or a commit.
pub(super) struct SenderInbox {
    pub gate: SendGate,
    /// Trays with a batch that the sender has not seen.
    pub trays: Vec<Arc<Tray>>,
    pub commands: Vec<Command>,
    /// The sender will look again within the linger time, so a new batch need not wake it.
    pub watching: bool,
    /// The sender is gone.
    pub stopped: bool,
    /// The last step started, until a caller has seen its result. Repeating a cancelled call
    /// finds it here.
    pub step: Option<(TxnStep, StepResult)>,
    pub failures: Failures,
    /// A batch has been opened since this was last cleared.
    pub written: bool,
}

impl SenderInbox {
    /// Whether a commit was asked for, and no caller has learned its outcome.
    pub fn is_committing(&self) -> bool {
        self.gate.is_in_doubt() || matches!(self.step, Some((TxnStep::Commit, _)))
    }
}

pub(super) type StepResult = watch::Receiver<Option<Result<()>>>;

pub(super) enum Command {
    /// Send everything taken so far without lingering, and act once it has all been resolved.
    Drain(AfterDrain),
    /// These partitions may now be written in this transaction.
    Enrolled(Vec<usize>, TransactionalId, Enrolment),
    TransactionEnded,
    /// Fail whatever is left with this error, and end.
    Stop(Error, oneshot::Sender<()>),
}

pub(super) enum AfterDrain {
    Reply(oneshot::Sender<()>),
    Run(Errand),
}

/// Records that failed after they were taken.
#[derive(Default)]
pub(super) struct Failures {
    total: u64,
    /// What `total` was at the last failure with an unknown outcome.
    last_in_doubt: u64,
    reported: u64,
    /// The first failure since the last report, or else the last one reported.
    example: Option<Error>,
}

impl Failures {
    /// Returns how many have failed in all.
    pub fn add(&mut self, records: u64, error: &Error) -> u64 {
        if self.total == self.reported {
            self.example = Some(error.clone());
        }
        self.total += records;
        if error.may_be_written() {
            self.last_in_doubt = self.total;
        }
        self.total
    }

    /// Take this as a flush begins, so that flushes which overlap all report the same failures.
    pub fn mark(&self) -> u64 {
        self.reported
    }

    pub fn report_since(&mut self, mark: u64) -> Result<()> {
        self.reported = self.total;
        let (count, Some(example)) = (self.total - mark, &self.example) else {
            return Ok(());
        };
        let error = match count {
            0 => return Ok(()),
            1 => example.clone().context("1 record failed"),
            _ => example
                .clone()
                .context(format_args!("{count} records failed, the first")),
        };
        // Flushing again would succeed without bringing the records back.
        Err(error
            .retriable(false)
            .maybe_written(self.last_in_doubt > mark))
    }

    pub fn forget(&mut self) {
        self.reported = self.total;
    }
}

impl Shared {
    pub fn new(
        client: &Client,
        settings: ProducerSettings,
        limits: ProducerLimits,
        partitioner: Option<Arc<dyn Partitioner>>,
    ) -> Arc<Self> {
        let gate = SendGate::new(
            settings.transactional_id.is_some(),
            settings.stop_on_failure,
        );
        let (budget, stretches) = (limits.buffer_bytes, settings.buffer_bytes.is_none());
        let full = format!(
            "the producer's buffer of {budget} bytes is full; try again, use send, or raise buffer_bytes"
        );
        let batch_limit = limits.batch_bytes.saturating_sub(BatchHeader::SIZE);
        let topics = Catalogue::new(&client.settings().client, settings.max_block, batch_limit);
        Arc::new(Self {
            accepting: AtomicBool::new(gate.is_accepting()),
            largest_record: limits.record_bytes.saturating_sub(BatchHeader::SIZE),
            batch_limit,
            settings,
            limits,
            partitioner,
            cluster: client.cluster().clone(),
            counters: client.counters().clone(),
            pool: Pool::new(budget, stretches, client.counters().clone()),
            topics,
            full: Error::new(ErrorKind::BufferFull, full).retriable(true),
            inbox: Mutex::new(SenderInbox {
                gate,
                trays: Vec::new(),
                commands: Vec::new(),
                watching: false,
                stopped: false,
                step: None,
                failures: Failures::default(),
                written: false,
            }),
            wake: Notify::new(),
        })
    }

    #[inline]
    pub fn is_accepting(&self) -> bool {
        self.accepting.load(Relaxed)
    }

    /// Changes the gate or posts commands, and tells whoever that concerns.
    pub fn update<T>(&self, change: impl FnOnce(&mut SenderInbox) -> T) -> T {
        let mut inbox = self.inbox.lock();
        let value = change(&mut inbox);
        if inbox.stopped {
            inbox.commands.clear();
        }
        let (accepting, has_mail) = (inbox.gate.is_accepting(), !inbox.commands.is_empty());
        let shut = self.accepting.swap(accepting, Relaxed) && !accepting;
        drop(inbox);
        if shut {
            self.pool.wake_waiters();
        }
        if shut || has_mail {
            self.wake.notify_one();
        }
        value
    }

    pub fn post(&self, command: Command) {
        self.update(|inbox| inbox.commands.push(command));
    }

    /// See [`SendGate::fail`].
    pub fn fail(&self, error: Error) -> Error {
        let error = self.update(|inbox| inbox.gate.fail(error));
        self.wake.notify_one();
        error
    }

    /// Waits for `future` for as long as `max_block` allows. `what` reads like "room in the buffer".
    pub async fn block_for<T>(
        &self,
        what: impl FnOnce() -> String,
        future: impl Future<Output = T>,
    ) -> Result<T> {
        let Some(limit) = self.settings.max_block else {
            return Ok(future.await);
        };
        let value = self.cluster.runtime().timeout(limit, future).await;
        value.ok_or_else(|| {
            let message = format!("waited for {} past max.block.ms ({limit:?})", what());
            Error::new(ErrorKind::Timeout, message)
        })
    }

    pub fn take_buffer(&self, size: usize) -> Result<Vec<u8>, Rejection> {
        self.pool.try_take(size).ok_or_else(|| {
            self.wake.notify_one();
            Rejection::Full
        })
    }

    pub fn announce_open(&self, tray: &Arc<Tray>) -> Result<()> {
        let mut inbox = self.inbox.lock();
        inbox.gate.admit()?;
        inbox.written = true;
        inbox.trays.push(tray.clone());
        if !std::mem::replace(&mut inbox.watching, true) {
            drop(inbox);
            self.wake.notify_one();
        }
        Ok(())
    }

    pub fn announce_filled(&self, tray: &Arc<Tray>) {
        let mut inbox = self.inbox.lock();
        inbox.trays.push(tray.clone());
        inbox.watching = true;
        drop(inbox);
        self.wake.notify_one();
    }
}
