//! The runner's loop: from the feed, through the schedule, to the handlers.

use std::collections::HashSet;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_core::Stream;
use futures_util::stream::FuturesUnordered;
use tokio::time::Sleep;

use super::attempt::{Outcome, Policy, Work};
use super::schedule::{Order, Schedule, Turn};
use super::shares::Shares;
use crate::actors::fetch::{Event, Hold, WakeupHandle};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::TopicPartition;
use crate::protocol::record::{Batch, OwnedRecord};
use crate::read::feed::Feed;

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
/// # handover::unstable::sample::run_group("billing", &["orders"], async |c| sample(c.clone()).await);
/// ```
pub struct Runner {
    pub(super) feed: Feed,
    pub(super) shares: Shares,
    pub(super) policy: Policy,
    pub(super) concurrency: usize,
    pub(super) order: Order,
    pub(super) drain_timeout: Duration,
}

impl Runner {
    /// A handle with which any thread can make [`run`](Self::run) drain and return.
    pub fn wakeup_handle(&self) -> WakeupHandle {
        self.feed.wakeup_handle()
    }

    /// Calls `handler` for each record, at least once, until there is a wakeup, the consumer's `stop`
    /// is reached or something fails. It then drains, commits and leaves the group.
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
            feed: self.feed,
            shares: self.shares,
            schedule: Schedule::new(self.order),
            drain_timeout: self.drain_timeout,
            call_time: Duration::ZERO,
            finished: false,
            broken: false,
            deadline: None,
            failure: None,
        };
        // Better refused now than at the first failure, which may be months away.
        let _open = match &policy.dead_letters {
            Some(letters) => {
                let wakeup = intake.feed.wakeup_handle();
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
        let mut call = |mut turn: Turn<Work>| {
            turn.item.attempts = turn.item.attempts.saturating_add(1);
            let (began, handling) = (Instant::now(), handler(turn.item.record.clone()));
            async move { (handling.await.map_err(Error::application), began, turn) }
        };
        let policy = &policy;
        let recover = |turn: Turn<Work>, why| async move {
            (policy.after_failure(&turn.item, why).await, turn)
        };
        // A record that waits for its retry takes no handler's place.
        let (mut calls, mut recoveries) = (FuturesUnordered::new(), FuturesUnordered::new());
        poll_fn(|cx| {
            while let Poll::Ready(Some((result, began, turn))) = Pin::new(&mut calls).poll_next(cx)
            {
                intake.observe(began);
                match result {
                    Ok(()) => intake.settle(turn, Outcome::Finished),
                    Err(why) => recoveries.push(recover(turn, why)),
                }
            }
            while let Poll::Ready(Some((outcome, turn))) = Pin::new(&mut recoveries).poll_next(cx) {
                intake.settle(turn, outcome);
            }
            let mut busy = intake.poll_input(cx);
            while calls.len() < self.concurrency
                && let Some(turn) = intake.begin()
            {
                calls.push(call(turn));
                busy = true;
            }
            busy |= intake.release();
            if intake.is_over(calls.is_empty() && recoveries.is_empty(), cx) {
                return Poll::Ready(());
            }
            // One round at a time, so that handlers that never wait do not starve the executor.
            if busy {
                cx.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await;
        drop((calls, recoveries, intake.schedule));
        let closed = intake.feed.close(CLOSE_TIMEOUT).await;
        intake.failure.map_or(closed, Err)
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
    feed: Feed,
    shares: Shares,
    schedule: Schedule<Work>,
    drain_timeout: Duration,
    /// How long a call takes. It follows slow ones at once, and quick ones by and by.
    call_time: Duration,
    /// The input has reached its stop.
    finished: bool,
    /// The feed would only repeat a fatal error.
    broken: bool,
    /// The end of the drain, once the run is stopping.
    deadline: Option<Pin<Box<Sleep>>>,
    failure: Option<Error>,
}

impl Intake {
    /// Takes in what the feed has. True if it should be called again without waiting.
    fn poll_input(&mut self, cx: &mut Context<'_>) -> bool {
        // While it drains, the member still answers rebalances.
        let records = match self.deadline {
            _ if self.broken => return false,
            Some(_) => 0,
            None => self.shares.delivery_size(),
        };
        let Poll::Ready(event) = self.feed.poll_at_most(records, cx) else {
            return false;
        };
        if let Err(error) = event.and_then(|event| self.handle_event(event)) {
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

    /// Lets the partitions that have room again deliver. True if there were any.
    fn release(&mut self) -> bool {
        let free = self.shares.release();
        for partition in &free {
            self.feed.hold(partition, Hold::Backlog, false);
        }
        !free.is_empty()
    }

    fn handle_event(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Records(batch) => self.take(&batch)?,
            Event::Assigned(gained) => {
                self.finished &= gained.is_empty();
                self.shares.partitions = self.feed.staying().len();
            }
            Event::Revoking(gone) | Event::Lost(gone) => {
                let gone = HashSet::<_>::from_iter(gone);
                self.cut(|partition| gone.contains(partition));
                self.shares.partitions = self.feed.staying().len();
            }
            Event::Reset {
                partition,
                from,
                position,
                cause,
            } => tracing::warn!(%partition, from, position, ?cause, "the position jumped"),
            Event::Finished => self.finished = true,
            Event::Wakeup => self.stop(None),
            _ => {}
        }
        Ok(())
    }

    fn take(&mut self, batch: &Batch) -> Result<()> {
        let (partition, mut bytes) = (batch.partition(), 0);
        for (record, ack) in batch.iter().zip(self.feed.progress.track(batch)?) {
            let (line, record) = (self.schedule.line_of(record.key()), batch.own(record));
            bytes += size(&record);
            let work = Work {
                record,
                ack: ack.quiet(),
                attempts: 0,
            };
            self.schedule.push(partition, line, work);
        }
        if self.shares.take(partition, batch.len(), bytes) {
            self.feed.hold(partition, Hold::Backlog, true);
        }
        Ok(())
    }

    /// The next record that is still this member's to handle.
    fn begin(&mut self) -> Option<Turn<Work>> {
        loop {
            let turn = self.schedule.begin()?;
            if turn.item.ack.is_current() {
                return Some(turn);
            }
            let work = self.schedule.finish(turn);
            self.give_back([work]);
        }
    }

    /// Keeps the longest line to what a sixth of a drain can work off.
    fn observe(&mut self, began: Instant) {
        self.call_time = began.elapsed().max(self.call_time - self.call_time / 64);
        self.schedule.depth = (self.drain_timeout / 6).div_duration_f64(self.call_time) as usize;
    }

    fn settle(&mut self, turn: Turn<Work>, outcome: Outcome) {
        match outcome {
            Outcome::Finished => {
                let Work { record, ack, .. } = self.schedule.finish(turn);
                self.shares.give_back(record.partition(), size(&record));
                ack.ack();
            }
            Outcome::Again => self.schedule.again(turn),
            Outcome::Failed(error) => {
                self.stop(Some(error));
                let blocked = self.schedule.abandon(turn);
                self.give_back(blocked);
            }
        }
    }

    /// Takes no more input, and keeps only the records that must be finished for a clean commit.
    fn stop(&mut self, failure: Option<Error>) {
        self.failure = self.failure.take().or(failure);
        if self.deadline.is_none() {
            let runtime = self.feed.client().runtime();
            self.deadline = Some(Box::pin(runtime.sleep(self.drain_timeout)));
            self.cut(|_| true);
        }
    }

    fn cut(&mut self, leaving: impl Fn(&TopicPartition) -> bool) {
        let cut = self.schedule.cut(leaving);
        self.give_back(cut);
    }

    fn give_back(&mut self, unhandled: impl IntoIterator<Item = Work>) {
        for Work { record, ack, .. } in unhandled {
            self.shares.give_back(record.partition(), size(&record));
            ack.give_back();
        }
    }

    fn is_over(&mut self, idle: bool, cx: &mut Context<'_>) -> bool {
        match &mut self.deadline {
            Some(deadline) => idle || deadline.as_mut().poll(cx).is_ready(),
            None => idle && self.finished,
        }
    }
}

fn size(record: &OwnedRecord) -> usize {
    let length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
    let headers = record
        .headers()
        .map(|h| h.name_bytes().len() + length(h.value()));
    length(record.key()) + length(record.value()) + headers.sum::<usize>()
}
