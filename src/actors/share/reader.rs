//! The application's half of a share group's member.

use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tracing::Instrument;

use super::acquired::{Acquired, Lock};
use super::driver::{Closing, Driver};
use super::locks::{Loss, Word};
use super::shared::{Arrival, Demand, ShareProfile, Shared, State};
use crate::actors::fetch::WakeupHandle;
use crate::actors::group::Topics;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::{Isolation, TopicPartition};
use crate::client::Client;
use crate::protocol::record::{Batch, Decoder};

/// How long a member that was dropped tries to send its verdicts and leave.
const LINGER: Duration = Duration::from_secs(5);

/// What a [`ShareConsumer`](crate::ShareConsumer)'s poll returns.
#[derive(Debug)]
#[non_exhaustive]
pub enum ShareEvent {
    /// Records that wait for a verdict.
    Records(Acquired),
    /// These records were accepted or rejected, and the broker has not confirmed it. They may be
    /// delivered again.
    #[non_exhaustive]
    AcknowledgementLost {
        /// Their partition.
        partition: TopicPartition,
        /// Their offsets.
        offsets: Range<i64>,
        /// What happened.
        cause: Error,
    },
    /// A [`WakeupHandle`] was used, or a blocking poll's time ran out.
    Wakeup,
}

/// What a caller goes by when it says how many records it can take.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Load {
    /// How many it has been given and has not settled.
    pub unsettled: usize,
    /// How many it has finished in the last moment.
    pub recent: usize,
}

pub(crate) struct ShareReader {
    client: Client,
    profile: Arc<ShareProfile>,
    shared: Arc<Shared>,
    decoder: Decoder,
    /// The arrival that is being delivered, and what is left of its last decoded batch.
    current: Option<(Arrival, Option<Batch>)>,
    wakeup: WakeupHandle,
    closing: Option<oneshot::Sender<Closing>>,
}

impl ShareReader {
    /// The member joins at the first poll.
    pub fn new(client: &Client, mut profile: ShareProfile, topics: Topics) -> Result<Self> {
        profile.settings = profile.settings.checked(&client.settings().client)?;
        let shared = Shared::new(profile.max_hold);
        let (profile, (closing, closed)) = (Arc::new(profile), oneshot::channel());
        let driver = Driver::new(client, &profile, &shared).run(topics, closed);
        let span = tracing::debug_span!(parent: None, "share", group = profile.group);
        client.runtime().spawn(driver.instrument(span)).detach();
        // Brokers leave aborted records out themselves, if the group is set so.
        let cap = profile.settings.max_decompressed_bytes;
        Ok(Self {
            client: client.clone(),
            decoder: Decoder::new(Isolation::ReadUncommitted, cap),
            profile,
            shared,
            current: None,
            wakeup: WakeupHandle::new(),
            closing: Some(closing),
        })
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn wakeup_handle(&self) -> WakeupHandle {
        self.wakeup.clone()
    }

    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.shared.state.lock().assignment.clone()
    }

    /// Whether a broker may yet send records that were asked for.
    pub fn is_fetching(&self) -> bool {
        let state = self.shared.state.lock();
        state.is_fetching || !state.arrivals.is_empty() || self.current.is_some()
    }

    /// Delivers what has arrived, at most `limit` records at a time. If that is nothing, it asks the
    /// brokers for as many as `room` says.
    pub fn poll(
        &mut self,
        limit: usize,
        room: impl Fn(Load) -> usize,
        cx: &Context<'_>,
    ) -> Poll<Result<ShareEvent>> {
        if self.wakeup.take_or_register(cx) {
            self.shared.state.lock().end_demand(Instant::now());
            return Poll::Ready(Ok(ShareEvent::Wakeup));
        }
        self.shared.application.register(cx.waker());
        let most = self.profile.settings.max_poll_records;
        loop {
            let (now, mut state) = (Instant::now(), self.shared.state.lock());
            if let Some(loss) = take_loss(&mut state) {
                return Poll::Ready(Ok(ShareEvent::AcknowledgementLost {
                    partition: loss.partition,
                    offsets: loss.offsets,
                    cause: loss.cause,
                }));
            }
            if let Some(error) = state.errors.pop_front() {
                if error.is_fatal() {
                    state.errors.push_front(error.clone());
                }
                return Poll::Ready(Err(error));
            }
            if self.current.is_none() {
                self.current = state.arrivals.pop_front().map(|arrival| (arrival, None));
            }
            if self.current.is_none() {
                let (unsettled, recent) = (state.unsettled, state.appetite.recent(now));
                let records = room(Load { unsettled, recent }).min(most).min(limit);
                if records == 0 {
                    state.end_demand(now);
                } else if state.demand.replace(Demand { records, limit }).is_none() {
                    self.shared.driver.notify_one();
                }
                return Poll::Pending;
            }
            state.polled = Some(now);
            drop(state);
            if let Some(acquired) = self.deliver(most.min(limit), now)? {
                return Poll::Ready(Ok(ShareEvent::Records(acquired)));
            }
        }
    }

    /// One step through the current arrival. It decodes without the lock.
    fn deliver(&mut self, most: usize, now: Instant) -> Result<Option<Acquired>> {
        let Some((arrival, decoded)) = &mut self.current else {
            return Ok(None);
        };
        let (Some(first), Some(last)) = (arrival.runs.front(), arrival.runs.back()) else {
            self.current = None;
            return Ok(None);
        };
        let shared = &self.shared;
        let Some(mut batch) = decoded.take() else {
            let (partition, range) = (&arrival.partition, first.offsets.start..last.offsets.end);
            let (end, word, outcome) =
                match (arrival.stream).next_or_skip(&mut self.decoder, partition, range) {
                    Ok(Some(next)) if next.batch.is_some() => {
                        *decoded = next.batch;
                        return Ok(None);
                    }
                    Ok(Some(markers)) => (markers.next_offset, Word::Gap, Ok(None)),
                    // Nothing shows that these are no records.
                    Ok(None) => (i64::MAX, Word::Release, Ok(None)),
                    Err((error, end)) => {
                        let fate =
                            "its records are released, and dropped after the group's last attempt";
                        (end, Word::Release, Err(error.advise(fate)))
                    }
                };
            pass(arrival, end, word, &mut shared.state.lock(), now);
            return outcome;
        };

        let mut state = shared.state.lock();
        pass(arrival, batch.first_offset(), Word::Gap, &mut state, now);
        let Some(run) = arrival.runs.front_mut() else {
            return Ok(None);
        };
        if batch.first_offset() < run.offsets.start {
            *decoded = batch.split_at(run.offsets.start);
            return Ok(None);
        }
        *decoded =
            match batch.len() > most && batch.first_offset() + (most as i64) < run.offsets.end {
                true => batch.split_at(batch.first_offset() + most as i64),
                false => batch.split_at(run.offsets.end),
            };
        let offsets = run.offsets.start..batch.next_offset().min(run.offsets.end);
        let (grant, delivery_count) = (run.grant, run.delivery_count);
        if !state.locks.is_locked(grant, now) {
            pass(arrival, offsets.end, Word::Release, &mut state, now);
            return Ok(None);
        }
        run.offsets.start = offsets.end;
        if run.offsets.is_empty() {
            arrival.runs.pop_front();
        }
        if offsets.end - offsets.start != batch.len() as i64 {
            let mut next = offsets.start;
            for offset in batch.iter().map(|it| it.offset()).chain([offsets.end]) {
                state.locks.settle(grant, next..offset, Word::Gap, now);
                next = offset.saturating_add(1);
            }
        }
        state.unsettled += batch.len();
        self.client.counters().records_consumed.add(batch.len());
        Ok(Some(Acquired {
            batch,
            delivery_count,
            lock: Lock::new(shared, grant, offsets),
        }))
    }

    /// Waits until brokers have answered for every verdict so far.
    pub async fn commit(&mut self) -> Result<()> {
        let mark = {
            let mut state = self.shared.state.lock();
            state.end_demand(Instant::now());
            state.awaited = state.locks.settlements();
            state.awaited
        };
        self.shared.driver.notify_one();
        self.until(|state| state.locks.is_answered(mark)).await;
        self.losses()
    }

    /// Waits up to half of `timeout` for the records that the application has.
    pub async fn close(mut self, timeout: Duration) -> Result<()> {
        self.stop_delivering();
        let (began, settled) = (Instant::now(), self.until(|state| state.unsettled == 0));
        self.client.runtime().timeout(timeout / 2, settled).await;
        let ending = self.begin_closing(timeout.saturating_sub(began.elapsed()));
        let outcome = ending.await.unwrap_or(Ok(()));
        self.losses().and(outcome)
    }

    async fn until(&self, condition: impl Fn(&State) -> bool) {
        poll_fn(|cx| {
            self.shared.application.register(cx.waker());
            match condition(&self.shared.state.lock()) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        })
        .await;
    }

    /// One error for all the losses that no poll has reported.
    fn losses(&self) -> Result<()> {
        let mut state = self.shared.state.lock();
        let Some(first) = take_loss(&mut state) else {
            return Ok(());
        };
        let count = |loss: &Loss| loss.offsets.end - loss.offsets.start;
        let others = std::iter::from_fn(|| take_loss(&mut state));
        let total = others.fold(count(&first), |total, loss| total + count(&loss));
        let (partition, offset) = (&first.partition, first.offsets.start);
        let message = format!(
            "the verdicts on {total} records were lost, so they may be delivered again; the first is \
             offset {offset} of {partition}: {}",
            first.cause
        );
        Err(Error::new(ErrorKind::AcknowledgementLost, message).at_offset(partition, offset))
    }

    fn stop_delivering(&mut self) {
        let mut state = self.shared.state.lock();
        state.demand = None;
        (state.arrivals).extend(self.current.take().map(|(arrival, _)| arrival));
        state.release_arrivals(Instant::now());
    }

    fn begin_closing(&mut self, timeout: Duration) -> oneshot::Receiver<Result<()>> {
        let (done, outcome) = oneshot::channel();
        if let Some(closing) = self.closing.take() {
            self.stop_delivering();
            let _ = closing.send(Closing { timeout, done });
        }
        outcome
    }
}

impl Drop for ShareReader {
    fn drop(&mut self) {
        self.begin_closing(LINGER);
    }
}

fn take_loss(state: &mut State) -> Option<Loss> {
    let loss = state.locks.losses.pop_front()?;
    let (partition, offsets, cause) = (&loss.partition, &loss.offsets, &loss.cause);
    tracing::warn!(%partition, ?offsets, %cause, "an acknowledgement was lost");
    Some(loss)
}

/// Settles an arrival's offsets before `end` without delivering them.
fn pass(arrival: &mut Arrival, end: i64, word: Word, state: &mut State, now: Instant) {
    while let Some(run) = (arrival.runs.front_mut()).filter(|run| run.offsets.start < end) {
        let passed = run.offsets.start..run.offsets.end.min(end);
        run.offsets.start = passed.end;
        state.locks.settle(run.grant, passed, word, now);
        if run.offsets.is_empty() {
            arrival.runs.pop_front();
        }
    }
}
