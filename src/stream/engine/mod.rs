//! The one commit engine: a [`Feed`], a `Cycle` and a producer.
//!
//! The cycle alone decides what is committed, and its file states the invariants. This module
//! carries its actions out. Transformers, shuffle stages and tasks are its [`Participant`]s.

mod agreement;
mod commit;
mod cycle;
mod fence;
mod goal;
mod growth;
mod logbook;
mod notice;
mod participant;
mod plan;
mod positions;
mod settings;
mod staged;
mod start;
mod step;
mod workers;

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use tokio::time::Sleep;

pub(crate) use self::agreement::{Agreement, stored_plan};
use self::commit::Committer;
#[cfg(any(test, feature = "unstable"))]
pub(crate) use self::cycle::Answer;
use self::cycle::is_permanent;
pub(crate) use self::cycle::{Action, Cycle};
pub(crate) use self::fence::abort_leftovers;
pub(crate) use self::goal::Goal;
use self::growth::FixedInputs;
pub(crate) use self::growth::{keys_have_moved, last_partitions};
pub(crate) use self::logbook::Logbook;
pub(crate) use self::notice::{Notice, NoticeKind, outlived, start_again};
pub(crate) use self::participant::Participant;
pub(crate) use self::plan::Plan;
#[cfg(feature = "unstable")]
pub(crate) use self::positions::Position;
pub(crate) use self::positions::{JobNeeds, Ledger, MovePolicy, Positions, PositionsTopic};
pub(crate) use self::settings::{EngineSettings, engine_setters};
pub(crate) use self::staged::Staged;
pub use self::step::Step;
pub(crate) use self::workers::{Away, Cost, Sender, Workers};
use crate::actors::fetch::Event;
use crate::actors::produce::{Message, Producer, Topic};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::Task;
use crate::base::types::{Checkpoint, TopicPartition};
use crate::read::feed::Feed;

pub(crate) struct Engine {
    /// For looking at partitions, holding them and restoring their time.
    pub feed: Feed,
    /// `None` for a transformer, and without transactions.
    pub positions: Option<Positions>,
    cycle: Cycle,
    committer: Committer,
    timer: Pin<Box<Sleep>>,
    accept_lost_input: bool,
    /// How a job starts again.
    remedy: Option<String>,
    fixed_inputs: Option<FixedInputs>,
    /// Bytes sent since the last flush, and how many may be while transactions are stretched.
    unflushed: (usize, usize),
    topics: HashMap<Arc<str>, Topic>,
    /// The lookup of a topic, which outlives a call that is cancelled.
    opening: Option<(Arc<str>, Task<Result<Topic>>)>,
    /// The step that a participant has been given and has not finished.
    in_hand: Option<Step>,
    /// Set while that step waits for a worker.
    is_computing: Arc<AtomicBool>,
    goal: Option<Goal>,
    /// Whether the goal has been found not to stand in the way.
    may_start: bool,
    start_check: Option<Task<Result<()>>>,
    end_check: Option<Task<Result<()>>>,
}

impl Engine {
    /// Makes the job bounded.
    pub fn set_goal(&mut self, goal: Goal) {
        self.goal = Some(goal);
    }

    /// Commits nothing that was read after one of these topics got more than `count` partitions.
    pub fn refuse_growth(&mut self, topics: &[String], count: i32) {
        let job = self.feed.group_id().unwrap_or_default();
        self.fixed_inputs = Some(FixedInputs::new(self.feed.client(), job, topics, count));
    }

    pub fn producer(&self) -> &Producer {
        &self.committer.producer
    }

    /// The next step. Calling it says that the last one is finished.
    pub fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Result<Step>> {
        self.finish_step();
        match self.poll_action(cx) {
            Poll::Ready(Action::Tell(step)) => Poll::Ready(step),
            Poll::Ready(_) => Poll::Ready(Err(Error::closed("stage"))),
            // An outage can hold a commit up for any length of time, and must not hold up a shutdown.
            Poll::Pending
                if self.cycle.is_settling() && self.feed.wakeup_handle().take_or_register(cx) =>
            {
                Poll::Ready(Ok(Step::Input(Event::Wakeup)))
            }
            Poll::Pending => Poll::Pending,
        }
    }

    /// The handle for an output topic.
    pub async fn topic(&mut self, name: &Arc<str>) -> Result<Topic> {
        if let Some(topic) = self.topics.get(name) {
            return Ok(topic.clone());
        }
        self.opening.take_if(|(other, _)| other != name);
        let (_, lookup) = self.opening.get_or_insert_with(|| {
            let (producer, topic) = (self.committer.producer.clone(), name.clone());
            let lookup = async move { producer.topic(&topic).await };
            (name.clone(), self.feed.client().runtime().spawn(lookup))
        });
        let found = lookup.await.flatten();
        self.opening = None;
        found.inspect(|topic| drop(self.topics.insert(name.clone(), topic.clone())))
    }

    /// Where the last record for a partition of an output topic was written.
    pub fn last_offset(&self, topic: &str, partition: i32) -> Option<i64> {
        self.topics.get(topic)?.last_offset(partition)
    }

    /// Adds a record to the open transaction; [`count`](Self::count) it too, and
    /// [`absorb`](Self::absorb) the result.
    #[inline]
    pub async fn send(&mut self, topic: &Topic, message: Message<'_>) -> Result<()> {
        // A step that outgrew its time would also wait in the buffer past the delivery timeout.
        if self.committer.is_stretched() {
            if self.unflushed.0 >= self.unflushed.1 {
                Box::pin(self.committer.producer.flush()).await?;
                self.unflushed.0 = 0;
            }
            self.unflushed.0 += message.size();
        }
        topic.send_untraced(message).await.map(drop)
    }

    /// Takes the result of sending. A failure that a rewind cures is no error: the next step deals with it.
    #[inline]
    pub fn absorb(&mut self, sent: Result<()>) -> Result<()> {
        let Err(error) = sent else { return Ok(()) };
        let permanent = is_permanent(&error);
        // Without a transaction, nothing else keeps the input from being committed past it.
        if !permanent || !self.producer().is_transactional() {
            self.cycle.abort(|| error.clone());
        }
        if permanent { Err(error) } else { Ok(()) }
    }

    /// Output has gone into the transaction, or waits to, which brings its commit nearer.
    #[inline]
    pub fn count(&mut self, bytes: usize) {
        self.cycle.handle_output(bytes);
    }

    /// Sets the checkpoint that the next commit stores for an input partition.
    pub fn mark(&mut self, partition: &TopicPartition, checkpoint: Checkpoint) -> Result<()> {
        let offset = checkpoint.offset();
        self.feed.progress.mark(partition, checkpoint)?;
        self.cycle.handle_mark(partition, offset);
        Ok(())
    }

    /// For looking at: how much room the transaction has, when it is due, and the like.
    pub fn cycle(&self) -> &Cycle {
        &self.cycle
    }

    pub fn follow_bursts(&mut self) {
        self.cycle.follow_bursts();
    }

    /// The participant has nothing left to do, which brings a burst's commit nearer if no more is coming.
    pub fn rest(&mut self) {
        let has_more = |p: &TopicPartition| self.feed.status(p).is_some_and(|at| at.more_follow);
        let now = Instant::now();
        if self.cycle.awaits_lull(now) && !self.feed.progress.assignment().iter().any(has_more) {
            self.cycle.handle_lull(now);
        }
    }

    pub fn commit_soon(&mut self) {
        self.cycle.commit_soon();
    }

    /// As [`commit_soon`](Self::commit_soon), once the input has had its turn.
    pub fn hurry(&mut self) {
        self.cycle.hurry();
    }

    /// Gives up the work since the last commit, and the step in hand with it.
    pub fn abandon(&mut self) {
        self.in_hand = None;
        self.cycle.abort(|| {
            Error::new(
                ErrorKind::Aborted,
                "the application aborted the transaction",
            )
        });
    }

    fn finish_step(&mut self) {
        self.feed.progress.finish_batch();
        self.cycle.finish_step();
    }

    /// Carries out actions until there is one to `Tell` or `Leave`.
    fn poll_action(&mut self, cx: &mut Context<'_>) -> Poll<Action> {
        let mut next = None;
        loop {
            if !self.cycle.is_settling()
                && let Some(failure) = self.producer().failure()
            {
                self.cycle.abort(|| failure);
            }
            let is_dirty = || self.committer.is_dirty(&self.feed);
            match next
                .take()
                .unwrap_or_else(|| self.cycle.poll(Instant::now(), is_dirty))
            {
                Action::Read { records, until } => match self.feed.poll_at_most(records, cx) {
                    Poll::Ready(Ok(event)) => {
                        let loss = || {
                            self.feed
                                .last_loss()
                                .map(Error::to_string)
                                .unwrap_or_default()
                        };
                        next = Some(self.cycle.handle_event(event, loss, Instant::now()));
                    }
                    Poll::Ready(Err(error)) => return Poll::Ready(Action::Tell(Err(error))),
                    Poll::Pending => {
                        self.timer.as_mut().reset(until.into());
                        ready!(self.timer.as_mut().poll(cx));
                    }
                },
                Action::Flush => self.committer.flush(&self.feed),
                Action::Commit => {
                    if let Some(answer) = self.committer.commit(&self.feed) {
                        self.cycle.handle_answer(answer, Instant::now());
                    }
                }
                Action::Abort { why, too_large } => {
                    self.report_rewind(&why, too_large);
                    self.committer.abort(&self.feed, why, too_large);
                }
                Action::Wait => {
                    self.feed.pulse().inspect(|pulse| pulse.beat(cx.waker()));
                    let answer = ready!(self.committer.poll_answer(&mut self.feed, cx));
                    self.cycle.handle_answer(answer, Instant::now());
                }
                action @ (Action::Tell(_) | Action::Leave(_)) => return Poll::Ready(action),
            }
        }
    }

    /// One rewind is routine. More in a row mean that no work is getting through.
    fn report_rewind(&self, why: &Error, too_large: bool) {
        let (group, times) = (self.feed.group_id(), self.cycle.rewinds());
        if too_large {
            tracing::warn!(group, times, %why, "rewound again: one step writes more than a transaction has time for, so the next gets longer");
        } else if times > 1 && why.kind() != ErrorKind::Aborted {
            tracing::warn!(group, times, %why, "rewound again with nothing committed in between");
        } else {
            tracing::info!(group, %why, "rewinding to the last commit");
        }
    }
}
