//! The producer's public handle.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};

use super::errand::Errand;
use super::gate::TxnStep;
use super::legacy::Legacies;
use super::sender::Sender;
use super::sequence::{Mode, Origin};
use super::session::{IdPool, TxnSession};
use super::shared::{AfterDrain, Command, SenderInbox, Shared, StepResult};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::Task;
use crate::base::types::{Checkpoint, GroupMembership, TopicPartition};
use crate::client::Client;

/// Writes records. By default each is written once and in order, to all in-sync replicas.
///
/// Clones share one buffer and one set of connections, and may be used from any thread. End with
/// [`close`](Self::close), which waits for the records and reports failures. After the last clone and
/// [`Topic`](super::Topic) are dropped, sending goes on only for as long as the process does. A
/// transactional producer stops at once then, and leaves its transaction to time out.
///
/// ```
/// # async fn sample(client: handover::Client) -> handover::Result<()> {
/// use handover::{Message, Producer};
///
/// let producer = Producer::builder(&client).build()?;
/// let orders = producer.topic("orders").await?;
/// orders.send(Message::new().key("order-17").value("paid")).await?;
/// producer.close(std::time::Duration::from_secs(10)).await
/// # }
/// ```
#[derive(Clone)]
pub struct Producer(Arc<Inner>);

struct Inner {
    shared: Arc<Shared>,
    errands: mpsc::UnboundedSender<Errand>,
    tasks: Vec<Task<()>>,
    client: Client,
    finishes_when_dropped: bool,
}

impl Drop for Inner {
    fn drop(&mut self) {
        // A transaction that nobody can commit any more has nothing to lose.
        if !self.finishes_when_dropped || self.shared.settings.transactional_id.is_some() {
            return;
        }
        if self.shared.pool.is_in_use() && !self.shared.inbox.lock().stopped {
            tracing::warn!(
                "a producer was dropped with unacknowledged records; they are still being sent, \
                 but only `close` keeps the process from ending first"
            );
        }
        let (done, drained) = oneshot::channel();
        self.shared.post(Command::Drain(AfterDrain::Reply(done)));
        let alive = (std::mem::take(&mut self.tasks), self.client.clone());
        let finish = async move {
            let _alive = alive;
            drained.await.ok();
        };
        self.client.runtime().spawn(finish).detach();
    }
}

impl Producer {
    pub(super) fn start(
        client: Client,
        shared: Arc<Shared>,
        mode: Mode,
        origin: Origin,
        finishes_when_dropped: bool,
        pool: Option<Arc<IdPool>>,
        legacies: &Legacies,
    ) -> Self {
        let (errands, queue) = mpsc::unbounded_channel();
        let sender = Sender::new(&client, shared.clone(), errands.clone(), mode, origin);
        let mut tasks = vec![client.runtime().spawn(sender.run())];
        if let Some(id) = &shared.settings.transactional_id {
            let session = TxnSession::new(&client, id, shared.settings.transaction_timeout)
                .trying_for_at_least(shared.settings.max_block.unwrap_or_default())
                .noting_in(legacies)
                .drawing_on(pool);
            tasks.push(client.runtime().spawn(session.serve(shared.clone(), queue)));
        }
        Self(Arc::new(Inner {
            shared,
            errands,
            tasks,
            client,
            finishes_when_dropped,
        }))
    }

    pub(super) fn wake_session(&self) {
        drop(self.0.errands.send(Errand::LookAgain));
    }

    #[inline]
    pub(super) fn shared(&self) -> &Shared {
        &self.0.shared
    }

    pub(crate) fn is_transactional(&self) -> bool {
        self.shared().settings.transactional_id.is_some()
    }

    /// Whether a record that a reader sees vouches for all that were sent to its partition before it.
    pub(crate) fn leaves_no_gaps(&self) -> bool {
        let settings = &self.shared().settings;
        self.is_transactional() || (settings.is_idempotent() && settings.stop_on_failure)
    }

    /// Sends all records taken so far without lingering, and waits until each is acknowledged or has
    /// failed. The error counts every record that failed since the last flush of any clone, whether
    /// or not its receipt was awaited, and gives the first cause.
    ///
    /// # Cancel safety
    /// Cancel safe: sending goes on, and the next flush reports the failures.
    pub async fn flush(&self) -> Result<()> {
        let mark = self.shared().inbox.lock().failures.mark();
        let drained = self.drain().await;
        let mut inbox = self.shared().inbox.lock();
        inbox.failures.report_since(mark).and(drained)?;
        inbox.gate.halt().map_or(Ok(()), Err)
    }

    /// Stops all clones from taking records, and flushes. At the deadline, every record that is still
    /// pending fails. Failed records are reported as by [`flush`](Self::flush).
    ///
    /// A transactional producer aborts its open transaction instead, and does not report those records.
    /// A commit whose outcome is unknown is repeated, and `Ok` then means that it is committed.
    /// On Kafka 4.3 and later, it also waits until the last transaction has ended in all its partitions,
    /// and logs a warning if the deadline comes first.
    ///
    /// # Cancel safety
    /// If cancelled, the producer stays closed to new records, and goes on sending the rest.
    pub async fn close(self, timeout: Duration) -> Result<()> {
        let shared = self.shared();
        let (mark, stopped) = shared.update(|inbox| {
            inbox.gate.close();
            (inbox.failures.mark(), inbox.stopped)
        });
        if stopped {
            return shared.inbox.lock().failures.report_since(mark);
        }
        let late = Error::new(
            ErrorKind::Timeout,
            format!("the producer was closed, and its deadline of {timeout:?} passed"),
        );
        let (mut settled, (awaiting, mut awaited)) = (None, watch::channel(String::new()));
        let finish = async {
            settled = Some(self.settle().await);
            // Without transactions nobody takes the errand, and it is dropped at once.
            drop(self.0.errands.send(Errand::Confirm(awaiting)));
            while awaited.changed().await.is_ok() {}
        };
        let in_time = self.0.client.runtime().timeout(timeout, finish).await;
        if in_time.is_none() && settled.is_some() {
            let doubt = awaited.borrow().clone();
            tracing::warn!(
                doubt,
                "{late} before its last transaction was seen to end in all its partitions"
            );
        }
        let committing = shared.inbox.lock().is_committing();
        let (done, ended) = oneshot::channel();
        shared.post(Command::Stop(late.clone(), done));
        let _ = ended.await;
        match shared.settings.transactional_id {
            Some(_) => settled.unwrap_or(Err(late.maybe_written(committing))),
            None => shared.inbox.lock().failures.report_since(mark),
        }
    }

    /// Registers the transactional id. That fences every earlier producer with the same id, and
    /// settles the transaction that it left open. On Kafka 4.3 and later, the producer then looks
    /// once at each partition of its topics, for a transaction of theirs that Kafka left hanging.
    ///
    /// # Cancel safety
    /// It goes on if cancelled. Call it again for the result.
    pub async fn init_transactions(&self) -> Result<()> {
        self.run(TxnStep::Init, false).await
    }

    /// Opens a transaction, which all clones then send into.
    pub fn begin_transaction(&self) -> Result<()> {
        self.shared().update(|inbox| {
            inbox.gate.begin()?;
            inbox.step = None;
            Ok(())
        })
    }

    /// Makes a group's input offsets part of the transaction. The group refuses them if the member
    /// is no longer current (KIP-447). After any failure the transaction must be aborted.
    ///
    /// # Cancel safety
    /// It goes on if cancelled, and a commit waits for it.
    pub async fn send_offsets(
        &self,
        member: &GroupMembership,
        offsets: impl IntoIterator<Item = (TopicPartition, Checkpoint)>,
    ) -> Result<()> {
        let (reply, result) = oneshot::channel();
        let errand = Errand::Offsets(member.clone(), offsets.into_iter().collect(), reply);
        self.shared().update(|inbox| {
            // Queued under the lock, so that it cannot end up behind a commit.
            inbox
                .gate
                .admit_offsets()
                .map(|()| drop(self.0.errands.send(errand)))
        })?;
        let what = || "the offsets to join the transaction".into();
        let result = self.shared().block_for(what, result).await;
        let result = result.map_err(|late| self.shared().fail(late))?;
        result.unwrap_or_else(|_| Err(Error::closed("producer")))
    }

    /// Flushes and commits. There are three outcomes:
    ///
    /// | Result | The transaction | Next |
    /// |---|---|---|
    /// | `Ok` | is committed | begin another |
    /// | [`Error::may_be_written`] | may or may not be committed | commit again |
    /// | any other error | is not, and never will be, committed | abort, if [`Error::must_abort`] |
    ///
    /// After an error that [`is_fatal`](Error::is_fatal), only a new producer can go on.
    ///
    /// # Cancel safety
    /// It goes on if cancelled. Call it again for the result.
    pub async fn commit_transaction(&self) -> Result<()> {
        self.run(TxnStep::Commit, false).await
    }

    /// Fails the records that are still unsent and aborts the transaction. `Ok` means that it is not,
    /// and never will be, committed.
    ///
    /// A commit cannot be taken back. After one that was cancelled or whose outcome is unknown, this
    /// first sees that commit through. Unless it has failed, the error then says that the transaction
    /// was or may be committed, with [`Error::may_be_written`], and committing again tells which.
    ///
    /// # Cancel safety
    /// It goes on if cancelled. Call it again for the result.
    pub async fn abort_transaction(&self) -> Result<()> {
        if self.shared().inbox.lock().is_committing() {
            match self.commit_transaction().await {
                Ok(()) => {
                    // So that asking again, as the error invites, confirms it.
                    let (_, result) = watch::channel(Some(Ok(())));
                    self.shared()
                        .inbox
                        .lock()
                        .step
                        .get_or_insert((TxnStep::Commit, result));
                    let error = Error::usage("cannot abort: the transaction was committed");
                    return Err(error.maybe_written(true));
                }
                Err(error) if error.may_be_written() => return Err(error.context("cannot abort")),
                Err(_) => {}
            }
        }
        self.run(TxnStep::Abort, false).await
    }

    /// Takes the transactional id afresh from any state, fenced or in doubt included. The last
    /// transaction is then settled one way or the other, and only its committed offsets say which.
    pub(crate) async fn reinitialise(&self, transaction_timeout: Duration) -> Result<()> {
        self.join_step().await.ok();
        self.0
            .errands
            .send(Errand::Timeout(transaction_timeout))
            .ok();
        self.run(TxnStep::Init, true).await
    }

    /// Flushes, hands the transaction to the pool's roster, and opens the next.
    pub(super) async fn prepare(&self) -> Result<()> {
        self.run(TxnStep::Prepare, false).await
    }

    /// Waits for a [`prepare`](Self::prepare) that was cancelled, if there is one.
    pub(super) async fn join_prepare(&self) -> Result<()> {
        let what = || "an earlier prepare, which goes on,".into();
        self.shared().block_for(what, self.join_step()).await?
    }

    /// Whether a record has been taken since [`forget_written`](Self::forget_written).
    pub(crate) fn has_written(&self) -> bool {
        self.shared().inbox.lock().written
    }

    /// Call it just before a flush, commit or abort, which close the batches that are open.
    pub(crate) fn forget_written(&self) {
        self.shared().inbox.lock().written = false;
    }

    /// Why the producer has stopped, or its transaction can only be aborted.
    pub(crate) fn failure(&self) -> Option<Error> {
        let shared = self.shared();
        (!shared.is_accepting()).then(|| shared.inbox.lock().gate.halt())?
    }

    async fn run(&self, step: TxnStep, restart: bool) -> Result<()> {
        let result = self.shared().update(|inbox| match &inbox.step {
            Some((last, result)) if *last == step => Ok(result.clone()),
            _ if restart => inbox.gate.restart().and_then(|()| start(inbox, step)),
            _ => start(inbox, step),
        })?;
        // The engine's recovery has nothing better to do than wait.
        if restart {
            return self.collect(step, result).await;
        }
        let what = || format!("a step of the transaction ({step:?}), which goes on,");
        let outcome = self.shared().block_for(what, self.collect(step, result));
        (outcome.await).map_err(|late| late.maybe_written(step == TxnStep::Commit))?
    }

    /// Waits for the step that a cancelled call left running, if there is one.
    async fn join_step(&self) -> Result<()> {
        let step = self.shared().inbox.lock().step.clone();
        match step {
            Some((step, result)) => self.collect(step, result).await,
            None => Ok(()),
        }
    }

    async fn collect(&self, step: TxnStep, mut result: StepResult) -> Result<()> {
        let outcome = result
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|seen| seen.clone());
        let mut inbox = self.shared().inbox.lock();
        inbox.step.take_if(|(_, last)| last.same_channel(&result));
        outcome.unwrap_or_else(|| {
            Err(Error::closed("producer").maybe_written(step == TxnStep::Commit))
        })
    }

    async fn drain(&self) -> Result<()> {
        let (done, drained) = oneshot::channel();
        self.shared().post(Command::Drain(AfterDrain::Reply(done)));
        drained.await.map_err(|_| Error::closed("producer"))
    }

    async fn settle(&self) -> Result<()> {
        let mut last = self.join_step().await;
        if self.shared().inbox.lock().gate.is_in_doubt() {
            last = self.commit_transaction().await;
        }
        let open = self.shared().inbox.lock().gate.is_open();
        match open {
            // Whoever fenced this producer has aborted its transaction.
            true => match self.abort_transaction().await {
                Err(error) if !error.is_fatal() => Err(error),
                _ => last,
            },
            false => self.drain().await.and(last),
        }
    }
}

fn start(inbox: &mut SenderInbox, step: TxnStep) -> Result<StepResult> {
    inbox.gate.start(step)?;
    let (reply, result) = watch::channel(None);
    let errand = Errand::Step(step, reply);
    inbox.commands.push(Command::Drain(AfterDrain::Run(errand)));
    inbox.step = Some((step, result.clone()));
    Ok(result)
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Producer")
            .field(&self.shared().settings)
            .finish()
    }
}
