//! What takes part in a commit, and the loop that serves it.
//!
//! A transformer's caller gets the same [`Step`]s as values. Here they are calls, and a call that is
//! cancelled is made again, so that cancelling `run` loses nothing.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::Engine;
use super::cycle::Action;
use super::growth::FixedInputs;
use super::positions::{lost_input, recreated};
use super::step::Step;
use crate::actors::fetch::{Event, ResetCause};
use crate::base::error::{Error, Result};
use crate::base::runtime::after;
use crate::base::types::TopicPartition;

/// Turns input into output and marks. It never commits, aborts or rewinds. Each async method must
/// carry on where it was when it is called again after being cancelled.
pub(crate) trait Participant {
    /// Takes up partitions, from what is committed for them.
    async fn assign(&mut self, _: &mut Engine, _: &[TopicPartition]) -> Result<()> {
        Ok(())
    }

    /// Lets partitions go, with whatever was not committed for them.
    fn release(&mut self, _: &mut Engine, _: &[TopicPartition]) -> Result<()> {
        Ok(())
    }

    /// Any event that is not about the assignment.
    async fn input(&mut self, _: &mut Engine, _: &Event) -> Result<()> {
        Ok(())
    }

    /// Does work that no step asks for, and arranges to be woken for more. It is not called between
    /// `prepare` and `settle`.
    fn work(&mut self, _: &mut Engine, _: &mut Context<'_>) -> Result<()> {
        Ok(())
    }

    /// Sends all that belongs in the commit, and marks the positions that go with it.
    async fn prepare(&mut self, _: &mut Engine) -> Result<()> {
        Ok(())
    }

    /// What was prepared is committed; or else all uncommitted work and all partitions are to be
    /// forgotten, and `assign` follows.
    fn settle(&mut self, _: &mut Engine, _committed: bool) -> Result<()> {
        Ok(())
    }

    /// Whether its own share of a bounded job is done.
    fn has_ended(&self) -> bool {
        false
    }
}

/// A transformer's caller, which has had its last step by the time it closes.
impl Participant for () {}

/// A panic leaves a step half done, and the application may catch it and go on.
struct AbandonOnPanic<'a>(&'a mut Engine);

impl Drop for AbandonOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.abandon();
        }
    }
}

struct Computing(Arc<AtomicBool>);

impl Drop for Computing {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

impl Engine {
    /// Serves the participant until a bounded job is done (true) or there is a wakeup (false). After
    /// an error, the work since the last commit is abandoned.
    pub async fn run(&mut self, participant: &mut impl Participant) -> Result<bool> {
        if let Some(goal) = self.goal.as_ref().filter(|_| !self.may_start) {
            let check = self
                .start_check
                .get_or_insert_with(|| goal.check_start(&self.feed));
            let checked = check.await.flatten();
            (self.start_check, self.may_start) = (None, checked.is_ok());
            checked?;
        }
        let guard = AbandonOnPanic(self);
        let served = async {
            loop {
                guard.0.hand_over(participant).await?;
                match poll_fn(|cx| guard.0.poll_turn(participant, cx)).await? {
                    None => return Ok(true),
                    Some(Step::Input(Event::Wakeup)) => return Ok(false),
                    step => guard.0.in_hand = step,
                }
            }
        };
        let served: Result<bool> = served.await;
        served.inspect_err(|_| guard.0.abandon())
    }

    /// Commits what is finished, aborts the rest, and leaves the group.
    pub async fn close(
        mut self,
        participant: &mut impl Participant,
        timeout: Duration,
    ) -> Result<()> {
        let (runtime, deadline) = (self.feed.client().runtime().clone(), after(timeout));
        let left = || deadline.saturating_duration_since(Instant::now());
        self.feed.progress.adopt_starts();
        let give_up = self.cycle.close(Instant::now(), timeout);
        // The rest of a batch is for the next owner.
        self.in_hand
            .take_if(|step| matches!(step, Step::Input(Event::Records(_))));
        let last_commit = async {
            loop {
                self.hand_over(participant).await?;
                match poll_fn(|cx| self.poll_action(cx)).await {
                    Action::Leave(verdict) => return verdict,
                    Action::Tell(step) => self.in_hand = Some(step?),
                    _ => {}
                }
            }
        };
        let committed = tokio::select! {
            biased;
            verdict = last_commit => Some(verdict),
            () = runtime.sleep_until(give_up) => None,
        };
        let committed = committed.or_else(|| self.cycle.verdict(give_up));
        // The transaction is settled first, so that the next owner need not wait for it.
        let producer = self.committer.producer.clone();
        drop(self.committer);
        let closed = producer.close(left() / 2).await;
        let gone = self.feed.close(left()).await;
        committed.unwrap_or(Ok(())).and(closed).and(gone)
    }

    /// For a step to hold while it waits for a worker. The member shows no sign of life meanwhile, so a
    /// function that never returns loses its partitions as it would on the engine's own thread.
    pub fn computing(&self) -> impl Send + use<> {
        self.is_computing.store(true, Ordering::Relaxed);
        Computing(self.is_computing.clone())
    }

    /// A partition delivers nothing until its start is committed, so that does not wait for the interval.
    pub fn hurry_starts(&mut self) {
        if self.feed.owes_start() {
            self.cycle.hurry();
        }
    }

    /// `None` when a bounded job is done.
    fn poll_turn(
        &mut self,
        participant: &mut impl Participant,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Step>>> {
        if self.cycle.is_gathering() {
            if let Some(Poll::Ready(done)) = self.end_check.as_mut().map(|c| Pin::new(c).poll(cx)) {
                self.end_check = None;
                return Poll::Ready(done.flatten().map(|()| None));
            }
            participant.work(self, cx)?;
            self.hurry_starts();
        }
        Poll::Ready(ready!(self.poll_step(cx)).map(Some))
    }

    /// Gives the participant the step in hand, if there is one.
    async fn hand_over(&mut self, participant: &mut impl Participant) -> Result<()> {
        let Some(step) = self.in_hand.clone() else {
            return Ok(());
        };
        let (pulse, is_computing) = (self.feed.pulse(), self.is_computing.clone());
        {
            let mut call = pin!(self.dispatch(participant, &step));
            poll_fn(|cx| {
                let polled = call.as_mut().poll(cx);
                // Waiting for room to send is no reason to be taken for dead.
                if !is_computing.load(Ordering::Relaxed) {
                    pulse.iter().for_each(|pulse| pulse.beat(cx.waker()));
                }
                polled
            })
            .await?;
        }
        self.in_hand = None;
        self.finish_step();
        Ok(())
    }

    async fn dispatch(&mut self, participant: &mut impl Participant, step: &Step) -> Result<()> {
        match step {
            Step::Input(Event::Assigned(partitions)) => participant.assign(self, partitions).await,
            Step::Input(Event::Revoking(partitions) | Event::Lost(partitions)) => {
                participant.release(self, partitions)
            }
            Step::Input(event) => {
                self.check_reset(event)?;
                if let (Some(inputs), Event::Records(_)) = (&mut self.fixed_inputs, event) {
                    inputs.handle_records();
                }
                participant.input(self, event).await
            }
            Step::Committing => {
                // The answer comes while the output is sent.
                self.fixed_inputs.iter_mut().for_each(FixedInputs::ask);
                participant.prepare(self).await?;
                match &mut self.fixed_inputs {
                    Some(inputs) => inputs.confirm().await,
                    None => Ok(()),
                }
            }
            Step::Committed => {
                participant.settle(self, true)?;
                if self.end_check.is_none() && participant.has_ended() {
                    self.end_check = self.goal.as_ref().map(|goal| goal.reached(&self.feed));
                }
                Ok(())
            }
            Step::Rewound(_) => {
                participant.settle(self, false)?;
                // After a loss, the rewind comes when the partitions are already gone.
                let held = self.feed.staying();
                self.in_hand = Some(Step::Input(Event::Assigned(held.clone())));
                participant.assign(self, &held).await
            }
        }
    }

    fn check_reset(&self, event: &Event) -> Result<()> {
        let &Event::Reset {
            ref partition,
            from,
            position,
            cause,
        } = event
        else {
            return Ok(());
        };
        let lost = match cause {
            ResetCause::Recreated => recreated(partition, from),
            _ if position > from => {
                let what = format!(
                    "offsets {from} to {} were deleted before they were read",
                    position - 1
                );
                lost_input(partition, from, what)
            }
            _ => {
                let what = format!(
                    "its log no longer reaches offset {from}, and would be read again from {position}"
                );
                lost_input(partition, from, what)
            }
        };
        match self.accept_lost_input {
            true => {
                tracing::warn!(%partition, from, position, ?cause, "going on without lost input")
            }
            false => {
                let advise = |lost: Error, remedy| lost.advise(format_args!("or {remedy}"));
                return Err(self.remedy.iter().fold(lost, advise));
            }
        }
        Ok(())
    }
}
