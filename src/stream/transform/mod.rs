//! Read, process and write as one unit.
//!
//! ```text
//! Open --due--> Announced --poll--> Ending --committed--> Open
//!   |                                 | failed
//!   +--failed, aborted or lost--> Ending (abort, read offsets) --rewound--> Open
//! ```
//!
//! The hooks of the cycle are [`Step`]s, so the layers built on it need no callbacks either.

mod builder;
mod cycle;
mod fence;

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::time::Sleep;

pub use self::builder::TransformerBuilder;
use self::cycle::{Cycle, Ending, is_permanent};
use crate::actors::fetch::{Event, WakeupHandle};
use crate::actors::produce::{Message, Producer, Topic};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::{Task, after};
use crate::base::types::{Checkpoint, Start, Stop, TopicPartition};
use crate::client::Client;
use crate::read::align::TimedReader;
use crate::read::consumer::GroupConsumer;

/// What a [`Transformer`] has for the application next. One that keeps no state between records
/// needs only `Input(Event::Records(_))`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Step {
    /// An event of the input. `Revoking` and `Finished` come after a commit of everything before
    /// them has been tried, and `Lost` after a rewind.
    Input(Event),
    /// The next poll commits. Send anything that is buffered, and mark checkpoints. This comes every
    /// commit interval, with or without input.
    Committing,
    /// The output and the input offsets up to the last `Committing` are committed.
    Committed,
    /// The work since the last commit is abandoned for this reason, and the input is back at its
    /// committed offsets. Put any state back too. If [`Error::may_be_written`], the last commit may have
    /// gone through after all, and [`Transformer::committed`] tells.
    Rewound(Error),
}

/// A group member and a producer that commit together: each input record affects the output
/// exactly once. It aborts and rewinds by itself after a rebalance, a failure or being fenced.
///
/// ```
/// use handover::{Event, Message, Step, Transformer};
///
/// # async fn sample(client: handover::Client) -> handover::Result<()> {
/// let mut stage = Transformer::builder(&client, "shout").topics(["words"]).build().await?;
/// let output = stage.topic("loud-words").await?;
/// loop {
///     if let Step::Input(Event::Records(batch)) = stage.poll().await? {
///         for record in &batch {
///             let loud = record.value().unwrap_or_default().to_ascii_uppercase();
///             stage.send(&output, Message::new().value(&loud)).await?;
///         }
///     }
/// }
/// # }
/// # handover::unstable::sample::run_group("shout", &["words", "loud-words"], async |c| sample(c.clone()).await);
/// ```
///
/// Dropping it commits nothing more.
pub struct Transformer {
    consumer: GroupConsumer,
    cycle: Cycle,
    phase: Phase,
    /// Steps that wait for the present commit or rewind to end.
    ready: VecDeque<Result<Step>>,
    commit_interval: Duration,
    next_commit: Instant,
    timer: Pin<Box<Sleep>>,
    /// The input gets a turn between two commits, however slow the application is.
    input_had_turn: bool,
    /// The application has seen `Revoking`, and may have written more since.
    releasing: bool,
    /// Why the next poll must rewind.
    doom: Option<Error>,
    _fencer: Option<Task<()>>,
}

enum Phase {
    Open,
    /// `Committing` has been returned.
    Announced,
    Ending(Task<Result<Ending>>),
    Failed(Error),
}

impl Transformer {
    /// Starts configuring a transformer that is a member of `group`.
    pub fn builder(client: &Client, group: impl Into<String>) -> TransformerBuilder {
        TransformerBuilder::new(client, group.into())
    }

    /// The handle for an output topic.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn topic(&self, name: &str) -> Result<Topic> {
        self.producer().topic(name).await
    }

    /// Waits for the next step. Calling it says that the last batch is processed and its output sent.
    ///
    /// A failure that reading the input again would only repeat, such as an oversized record, comes
    /// as an error straight after its [`Step::Rewound`].
    ///
    /// # Cancel safety
    /// Cancel safe. A commit goes on in the background, and nothing can be sent until a later poll
    /// has returned.
    pub async fn poll(&mut self) -> Result<Step> {
        poll_fn(|cx| match self.poll_step(cx) {
            // An outage can hold a commit up for any length of time, and must not hold up a shutdown.
            Poll::Pending if !self.is_open() && self.wakeup_handle().take_or_register(cx) => {
                Poll::Ready(Ok(Step::Input(Event::Wakeup)))
            }
            other => other,
        })
        .await
    }

    /// Adds a record to the open transaction. A failure that a rewind cures is not an error here:
    /// the next poll deals with it.
    ///
    /// # Cancel safety
    /// Cancel safe: the record is taken in the step that returns.
    pub async fn send(&mut self, topic: &Topic, message: Message<'_>) -> Result<()> {
        if !topic.belongs_to(self.producer()) {
            return Err(Error::usage(format!(
                "the handle for `{}` is not from this transformer's `topic`",
                topic.name()
            )));
        }
        if let Phase::Ending(_) = self.phase {
            return Err(Error::usage(
                "cannot send: an interrupted poll is still committing; poll again first",
            ));
        }
        let sent = topic.send(message).await;
        self.absorb(sent.map(drop))
    }

    /// Sets the checkpoint, with its metadata, that the next commit stores for an input partition.
    pub fn mark(&mut self, partition: &TopicPartition, checkpoint: Checkpoint) -> Result<()> {
        self.consumer.mark(partition, checkpoint)
    }

    /// What the next commit would store for an input partition.
    pub fn processed(&self, partition: &TopicPartition) -> Option<Checkpoint> {
        self.consumer.processed(partition)
    }

    /// What is committed for an input partition, as of its assignment or the last commit or rewind.
    pub fn committed(&self, partition: &TopicPartition) -> Option<Checkpoint> {
        self.consumer.committed(partition)
    }

    /// The input partitions held, in order.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.consumer.assignment()
    }

    /// Makes the next poll return [`Step::Committing`] without waiting for the interval.
    pub fn commit_soon(&mut self) {
        (self.next_commit, self.input_had_turn) = (Instant::now(), true);
    }

    /// Makes the next poll abandon the work since the last commit, and return [`Step::Rewound`].
    pub fn abort(&mut self) {
        self.doom.get_or_insert_with(|| {
            Error::new(
                ErrorKind::Aborted,
                "the application aborted the transaction",
            )
        });
    }

    /// A handle with which any thread can end a poll. A commit that is under way goes on, as
    /// it does when a poll is cancelled.
    pub fn wakeup_handle(&self) -> WakeupHandle {
        self.consumer.wakeup_handle()
    }

    pub(crate) fn reader(&mut self) -> &mut TimedReader {
        &mut self.consumer.group.reader
    }

    pub(crate) fn seek(&mut self, partition: &TopicPartition, start: Start) -> Result<()> {
        self.consumer.seek(partition, start)
    }

    /// Ends these partitions there, whenever they are assigned.
    pub(crate) fn stop_at(&mut self, stops: impl IntoIterator<Item = (TopicPartition, Stop)>) {
        self.consumer.group.stops.extend(stops);
    }

    pub(crate) fn check_membership(&self) -> Result<()> {
        self.consumer.group.membership().map(drop)
    }

    /// Counts everything delivered as processed.
    pub(crate) fn promote(&mut self) {
        self.consumer.group.promote();
    }

    /// Commits, counting the last batch as processed, and leaves the group. To stop halfway through
    /// a batch, call [`abort`](Self::abort) first. After an error, the next owner redoes what was not committed.
    ///
    /// # Cancel safety
    /// If cancelled, the last commit happens wholly or not at all, and the member leaves.
    pub async fn close(mut self, timeout: Duration) -> Result<()> {
        let (client, deadline) = (self.cycle.client.clone(), after(timeout));
        let left = || deadline.saturating_duration_since(Instant::now());
        let committed = client
            .runtime()
            .timeout(timeout / 4 * 3, self.commit_last())
            .await;
        let committed = committed.unwrap_or_else(|| {
            Err(
                Error::new(ErrorKind::Timeout, "the last commit got no answer in time")
                    .maybe_written(true),
            )
        });
        self.phase = Phase::Open;
        // The transaction is settled first, so that the next owner need not wait for it.
        let closed = self.cycle.producer.close(left() / 2).await;
        let gone = self.consumer.close(left()).await;
        committed.and(closed).and(gone)
    }

    pub(crate) fn producer(&self) -> &Producer {
        &self.cycle.producer
    }

    /// Takes the result of a send made straight to a [`Topic`], as [`send`](Self::send) does.
    pub(crate) fn absorb(&mut self, sent: Result<()>) -> Result<()> {
        match sent {
            Err(error) if !is_permanent(&error) => {
                self.doom.get_or_insert(error);
                Ok(())
            }
            // Without a transaction, nothing else keeps the input from being committed past it.
            Err(error) if !self.cycle.exactly_once => {
                self.doom.get_or_insert(error.clone());
                Err(error)
            }
            other => other,
        }
    }

    /// What [`poll`](Self::poll) does, for layers that wait on other things too. Nothing may be sent
    /// between a `Pending` that follows `Committing` and the next step; see [`is_open`](Self::is_open).
    pub(crate) fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Result<Step>> {
        loop {
            ready!(self.poll_ending(cx));
            if let Phase::Failed(error) = &self.phase {
                return Poll::Ready(Err(error.clone()));
            }
            if matches!(self.phase, Phase::Open)
                && let Some(step) = self.ready.pop_front()
            {
                self.releasing |= matches!(step, Ok(Step::Input(Event::Revoking(_))));
                return Poll::Ready(step);
            }
            self.consumer.group.promote();
            if let Some(why) = self.doom.take().or_else(|| self.cycle.failure()) {
                self.rewind(why);
            } else if matches!(self.phase, Phase::Announced) {
                self.commit();
            } else if self.is_commit_due() {
                self.phase = Phase::Announced;
                return Poll::Ready(Ok(Step::Committing));
            } else {
                self.input_had_turn = true;
                match self.consumer.poll_event(cx) {
                    Poll::Ready(Ok(event @ (Event::Revoking(_) | Event::Finished))) => {
                        self.ready.push_back(Ok(Step::Input(event)));
                        self.phase = Phase::Announced;
                        return Poll::Ready(Ok(Step::Committing));
                    }
                    Poll::Ready(Ok(event @ Event::Lost(_))) => {
                        self.ready.push_back(Ok(Step::Input(event)));
                        let why = self
                            .consumer
                            .last_loss()
                            .map(Error::to_string)
                            .unwrap_or_default();
                        self.rewind(Error::new(ErrorKind::NotAssigned, why));
                    }
                    Poll::Ready(event) => return Poll::Ready(event.map(Step::Input)),
                    Poll::Pending => {
                        self.timer.as_mut().reset(self.next_commit.into());
                        ready!(self.timer.as_mut().poll(cx));
                    }
                }
            }
        }
    }

    /// Whether records may be sent now, which they may not while a commit or rewind is under way.
    pub(crate) fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open | Phase::Announced)
    }

    fn is_commit_due(&mut self) -> bool {
        // A revocation is not held up by a commit that has nothing to do, however short the interval.
        match std::mem::take(&mut self.releasing) {
            true => self.cycle.has_output() || !self.consumer.group.offsets(false).is_empty(),
            false => self.input_had_turn && self.next_commit <= Instant::now(),
        }
    }

    fn commit(&mut self) {
        match self.cycle.commit(&self.consumer.group) {
            Ok(Some(task)) => self.phase = Phase::Ending(task),
            // The transaction is still empty, so it serves for the next cycle too.
            Ok(None) => self.resume(Step::Committed),
            Err(why) => self.rewind(why),
        }
    }

    fn rewind(&mut self, why: Error) {
        self.phase = Phase::Ending(self.cycle.recover(&self.consumer.group, why));
    }

    fn poll_ending(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while let Phase::Ending(task) = &mut self.phase {
            match ready!(Pin::new(task).poll(cx)).flatten() {
                Ok(Ending::Committed(offsets)) => {
                    for (tenure, checkpoint) in offsets {
                        tenure.set_submitted(&checkpoint);
                        tenure.set_committed(checkpoint);
                    }
                    self.reopen(Step::Committed);
                }
                Ok(Ending::Flushed) => {
                    self.phase = Phase::Ending(self.cycle.commit_input(&self.consumer.group))
                }
                Ok(Ending::Refused(why)) => self.rewind(why),
                Ok(Ending::Recovered {
                    why,
                    committed,
                    fenced,
                }) => {
                    tracing::info!(%why, "rewinding to the last commit");
                    let group = &mut self.consumer.group;
                    if fenced && !committed.is_empty() && group.membership().is_ok() {
                        group.rejoin(why.clone());
                    }
                    group.rewind_to(committed);
                    // The input is no longer at its end.
                    self.ready
                        .retain(|step| !matches!(step, Ok(Step::Input(Event::Finished))));
                    if is_permanent(&why) {
                        self.ready.push_front(Err(why.clone()));
                    }
                    self.reopen(Step::Rewound(why));
                }
                Err(error) => self.phase = Phase::Failed(error.fatal()),
            }
        }
        Poll::Ready(())
    }

    fn reopen(&mut self, outcome: Step) {
        self.resume(outcome);
        if let Err(error) = self.cycle.begin() {
            self.phase = Phase::Failed(error.fatal());
        }
    }

    fn resume(&mut self, outcome: Step) {
        (self.next_commit, self.input_had_turn) = (after(self.commit_interval), false);
        self.ready.push_front(Ok(outcome));
        self.phase = Phase::Open;
    }

    async fn commit_last(&mut self) -> Result<()> {
        poll_fn(|cx| self.poll_ending(cx)).await;
        let rewound = |this: &Self| match (&this.phase, this.ready.front()) {
            (Phase::Failed(error), _) | (_, Some(Ok(Step::Rewound(error)))) => Err(error.clone()),
            _ => Ok(()),
        };
        // The application's own abort is no failure, whether or not it has run yet.
        let aborted = match rewound(self) {
            Err(why) if why.kind() == ErrorKind::Aborted => true,
            other => other.map(|()| self.doom.is_some())?,
        };
        if aborted {
            return Ok(());
        }
        self.consumer.group.promote();
        self.commit();
        poll_fn(|cx| self.poll_ending(cx)).await;
        rewound(self)
    }
}

impl fmt::Debug for Transformer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transformer")
            .field("assignment", &self.assignment())
            .finish_non_exhaustive()
    }
}
