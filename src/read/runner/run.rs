//! The runner's loop: from the input, through the schedule, to the handlers.

use std::collections::BTreeMap;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_core::Stream;
use futures_util::stream::FuturesUnordered;
use tokio::time::Sleep;

use super::attempt::{Policy, Work};
use super::input::{Input, News};
use super::schedule::{Order, Schedule, Turn};
use crate::actors::fetch::WakeupHandle;
use crate::actors::group::Finished;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::after;
use crate::base::types::TopicPartition;
use crate::protocol::record::OwnedRecord;
use crate::protocol::trace::{self, Trace};

/// For the last commit and for leaving, once the handlers are done.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// A member of a group that calls a handler for many records at once, even from one partition, and
/// commits only what is finished. It retries failures, and drains before it gives a partition up.
///
/// ```
/// use handover::{OwnedRecord, Runner};
///
/// async fn charge(order: OwnedRecord) -> std::io::Result<()> {
///     println!("{:?}", order.value());
///     Ok(())
/// }
///
/// # async fn sample(client: handover::Client) -> handover::Result<()> {
/// let runner = Runner::builder(&client, "billing").topics(["orders"]).concurrency(256).build()?;
/// runner.run(charge).await
/// # }
/// ```
pub struct Runner {
    pub(super) input: Input,
    pub(super) policy: Policy,
    pub(super) concurrency: usize,
    pub(super) order: Order,
    pub(super) drain_timeout: Duration,
}

impl Runner {
    /// A handle with which any thread can make [`run`](Self::run) drain and return.
    pub fn wakeup_handle(&self) -> WakeupHandle {
        self.input.wakeup_handle()
    }

    /// Calls `handler` for each record, at least once, until there is a wakeup, the consumer's `stop`
    /// is reached or something fails. It then drains, commits and leaves the group. If it leaves a
    /// record that has failed to the next owner, it returns the handler's last error for that.
    ///
    /// The handler's futures all run within this one, on any executor. One that blocks holds up the
    /// rest, so hand heavy work to other threads. A panic in one ends the run as cancelling does.
    ///
    /// # Cancel safety
    /// If cancelled, so are the handlers. The member commits what is finished and leaves in the
    /// background, and the next owner does the rest.
    pub async fn run<F, E>(self, mut handler: impl FnMut(OwnedRecord) -> F) -> Result<()>
    where
        F: Future<Output = Result<(), E>>,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let policy = self.policy;
        let mut intake = Intake {
            retry_timer: Box::pin(self.input.client().runtime().sleep(Duration::ZERO)),
            input: self.input,
            schedule: Schedule::new(self.order, Finished::MAX_GAPS),
            drain_timeout: self.drain_timeout,
            failing: BTreeMap::new(),
            finished: false,
            broken: false,
            deadline: None,
            failure: None,
        };
        // Better refused now than at the first failure, which may be months away.
        let _open = match &policy.dead_letters {
            Some(letters) => {
                let wakeup = intake.input.wakeup_handle();
                let woken = |cx: &mut Context<'_>| match wakeup.take_or_register(cx) {
                    true => Poll::Ready(()),
                    false => Poll::Pending,
                };
                tokio::select! {
                    topic = letters.open() => Some(topic?),
                    () = poll_fn(woken) => return Ok(()),
                }
            }
            None => None,
        };
        let mut traced = Vec::new();
        let mut call = |mut turn: Turn<Work>| {
            turn.item.attempts = turn.item.attempts.saturating_add(1);
            let record = &turn.item.record;
            let trace = Trace::of(record.as_record(), &mut traced);
            let _traced = trace::enter(trace);
            let handling = trace::within(trace, handler(record.clone()));
            async move { (handling.await.map_err(Error::application), turn) }
        };
        let policy = &policy;
        let give_up =
            |turn: Turn<Work>, why| async move { (policy.give_up(&turn.item, why).await, turn) };
        // A record that waits for its dead letter takes no handler's place.
        let (mut calls, mut letters) = (FuturesUnordered::new(), FuturesUnordered::new());
        poll_fn(|cx| {
            while let Poll::Ready(Some((result, turn))) = Pin::new(&mut calls).poll_next(cx) {
                match result {
                    Ok(()) => intake.settle(turn, Ok(())),
                    Err(why) => {
                        if let Some(turn) = intake.retry(turn, &why, policy) {
                            letters.push(give_up(turn, why));
                        }
                    }
                }
            }
            while let Poll::Ready(Some((outcome, turn))) = Pin::new(&mut letters).poll_next(cx) {
                intake.settle(turn, outcome);
            }
            let mut busy = intake.poll_retries(cx) | intake.poll_input(cx);
            while calls.len() < self.concurrency
                && let Some(turn) = intake.begin()
            {
                calls.push(call(turn));
                busy = true;
            }
            busy |= intake.input.release();
            if intake.is_over(calls.is_empty() && letters.is_empty(), cx) {
                return Poll::Ready(());
            }
            // One round at a time, so that handlers that never wait do not starve the executor.
            if busy {
                cx.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await;
        let failure = intake.failure.take().or_else(|| intake.first_failing());
        drop((calls, letters, intake.schedule));
        match (failure, intake.input.close(CLOSE_TIMEOUT).await) {
            (Some(why), Err(also)) => Err(why.advise(format_args!("closing failed too: {also}"))),
            (failure, closed) => failure.map_or(closed, Err),
        }
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner")
            .field("concurrency", &self.concurrency)
            .field("order", &self.order)
            .finish_non_exhaustive()
    }
}

/// All of a run that does not depend on the handler's type.
struct Intake {
    input: Input,
    schedule: Schedule<Work>,
    drain_timeout: Duration,
    retry_timer: Pin<Box<Sleep>>,
    /// The last error of each record that has failed and is not finished.
    failing: BTreeMap<(TopicPartition, i64), Error>,
    /// The input has reached its stop.
    finished: bool,
    /// The input would only repeat a fatal error.
    broken: bool,
    /// The end of the drain, once the run is stopping.
    deadline: Option<Pin<Box<Sleep>>>,
    failure: Option<Error>,
}

impl Intake {
    /// Takes in what the input has. True if it should be called again without waiting.
    fn poll_input(&mut self, cx: &mut Context<'_>) -> bool {
        if self.broken {
            return false;
        }
        let Poll::Ready(news) = self.input.poll(self.deadline.is_some(), cx) else {
            return false;
        };
        if let Err(error) = news.map(|news| self.handle_news(news)) {
            let heals = matches!(
                error.kind(),
                ErrorKind::UnknownTopic | ErrorKind::Authorization
            );
            if error.is_fatal() || !(heals || error.is_retriable()) {
                self.broken = error.is_fatal();
                self.stop(Some(error));
            } else {
                tracing::warn!(%error, "reading goes on, and this will be read when it can be");
            }
        }
        true
    }

    /// Makes the retries that are due ready. True if it should be called again without waiting.
    fn poll_retries(&mut self, cx: &mut Context<'_>) -> bool {
        if self.schedule.next_due().is_some() {
            self.schedule.handle_time(Instant::now());
        }
        self.schedule.next_due().is_some_and(|due| {
            self.retry_timer.as_mut().reset(due.into());
            self.retry_timer.as_mut().poll(cx).is_ready()
        })
    }

    fn handle_news(&mut self, news: News) {
        match news {
            News::Work(work) => {
                for work in work {
                    let line = self.schedule.line_of(work.record.key());
                    (self.schedule).push(&work.record.partition().clone(), line, work);
                }
            }
            News::Gained(gained) => {
                self.finished &= gained.is_empty();
                // Another member may have finished those records meanwhile.
                self.failing
                    .retain(|(partition, _), _| !gained.contains(partition));
            }
            News::Gone(gone) => self.cut(|partition| gone.contains(partition), None),
            News::Finished => self.finished = true,
            News::Wakeup => self.stop(None),
            News::Nothing => {}
        }
    }

    /// The next record that is still this member's to handle.
    fn begin(&mut self) -> Option<Turn<Work>> {
        loop {
            let turn = self.schedule.begin()?;
            if turn.item.is_current() {
                return Some(turn);
            }
            let work = self.schedule.finish(turn);
            self.give_back([work]);
        }
    }

    /// Takes a call's failure. The record comes back if that was its last attempt.
    fn retry(&mut self, turn: Turn<Work>, why: &Error, policy: &Policy) -> Option<Turn<Work>> {
        let work = &turn.item;
        // The next owner has attempts of its own.
        let left = if work.is_current() {
            self.failing.insert(work.place(), work.blame(why.clone()));
            let Some(pause) = policy.pause(work, why) else {
                return Some(turn);
            };
            self.schedule.retry(turn, after(pause))
        } else {
            Some(self.schedule.finish(turn))
        };
        self.give_back(left);
        None
    }

    fn settle(&mut self, turn: Turn<Work>, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.stop(Some(error));
            let work = self.schedule.finish(turn);
            return self.give_back([work]);
        }
        let work = self.schedule.finish(turn);
        if !self.failing.is_empty() {
            self.failing.remove(&work.place());
        }
        self.input.finish(work, true);
    }

    /// Takes no more records. Those that have failed get a sixth of the drain for their retries, so
    /// that a passing failure does not fail the run.
    fn stop(&mut self, failure: Option<Error>) {
        self.failure = self.failure.take().or(failure);
        if self.deadline.is_none() {
            let runtime = self.input.client().runtime();
            self.deadline = Some(Box::pin(runtime.sleep(self.drain_timeout)));
            if !self.input.is_queue() {
                self.cut(|_| true, Some(after(self.drain_timeout / 6)));
            }
        }
    }

    fn cut(&mut self, leaving: impl Fn(&TopicPartition) -> bool, retries_until: Option<Instant>) {
        let cut = self.schedule.cut(leaving, retries_until);
        self.give_back(cut);
    }

    fn first_failing(&self) -> Option<Error> {
        let (_, why) = self.failing.iter().find(|((p, _), _)| self.input.has(p))?;
        let advice = "the run stopped before it was finished, so the next owner tries it again";
        Some(why.clone().advise(advice))
    }

    fn give_back(&mut self, unhandled: impl IntoIterator<Item = Work>) {
        for work in unhandled {
            if self.input.is_queue()
                && !work.is_current()
                && let Some(why) = self.failing.remove(&work.place())
            {
                tracing::warn!(%why, "a failing record's lock is gone, and with it one of its attempts");
            }
            self.input.finish(work, false);
        }
    }

    fn is_over(&mut self, idle: bool, cx: &mut Context<'_>) -> bool {
        let idle = idle && self.schedule.next_due().is_none();
        match &mut self.deadline {
            Some(deadline) => {
                (idle && (self.broken || !self.input.expects_more()))
                    || deadline.as_mut().poll(cx).is_ready()
            }
            None => idle && self.finished,
        }
    }
}
