//! One task: all that an assignment creates. It feeds its handler one unit at a time.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};

use tokio::sync::{Mutex, OwnedMutexGuard};

use super::context::Context;
use super::handler::Handler;
use super::inputs::{Inputs, Unit};
use crate::base::clock::{coarse_millis, epoch_millis};
use crate::base::error::Result;
use crate::base::types::TopicPartition;
use crate::read::time::END_OF_TIME;
use crate::stream::engine::Engine;

/// A task asks for an early commit when it has this much uncommitted.
const COMMIT_AT_BYTES: usize = 4 << 20;

/// Gives back the handler and the unit, with the number of its records that are done.
type Work = Pin<Box<dyn Future<Output = Result<(Box<dyn Handler>, Unit, usize)>> + Send>>;

pub(super) struct Shell {
    /// `None` while the task is suspended.
    pub running: Option<Running>,
    /// Whether it is in line for a turn.
    pub queued: bool,
    /// Lent to the work in progress, and had back by dropping that work.
    context: Arc<Mutex<Context>>,
}

pub(super) struct Running {
    pub inputs: Inputs,
    state: State,
    /// A watermark that the handler has yielded in, and must get again.
    pub unfinished: Option<i64>,
    /// Set when the task sat a commit out. It then pauses after its present unit, or a handler that
    /// is nearly always waiting would never commit.
    pub owes_commit: bool,
    /// Whether its work is in the commit under way.
    pub committing: bool,
    pub uncommitted_records: u64,
    /// When the handler wants a turn, as of the last time that it ran out of input.
    pub alarm: Option<i64>,
    /// The input has had a turn since the last alarm. It also has one before the first, which gives
    /// the handler its saved watermarks.
    may_ring: bool,
    /// What the context held when the present unit began.
    bytes_before: usize,
}

enum State {
    Resting(Box<dyn Handler>),
    Working(Work),
    Failed,
}

/// Why a task has stopped working.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Halt {
    OutOfInput,
    OutOfTime,
    NeedsCommit,
}

impl Shell {
    pub fn new(context: Context) -> Self {
        Self {
            running: None,
            queued: false,
            context: Arc::new(Mutex::new(context)),
        }
    }

    /// Starts from committed input, with whatever stores are open.
    pub fn resume(&mut self, handler: Box<dyn Handler>, inputs: Inputs) {
        self.running = Some(Running {
            inputs,
            state: State::Resting(handler),
            unfinished: None,
            owes_commit: false,
            committing: false,
            uncommitted_records: 0,
            alarm: None,
            may_ring: false,
            bytes_before: 0,
        });
    }

    /// Forgets all that is uncommitted.
    pub fn suspend(&mut self) {
        self.running = None;
        if let Some(mut context) = self.at_rest() {
            context.rewind();
        }
    }

    /// `None` in the middle of a unit.
    pub fn at_rest(&self) -> Option<OwnedMutexGuard<Context>> {
        self.context.clone().try_lock_owned().ok()
    }

    /// Processes what has arrived: at least one record, and then up to the time `until`, in epoch
    /// milliseconds. `Pending` means that a handler is waiting.
    pub fn poll(
        &mut self,
        engine: &mut Engine,
        until: i64,
        cx: &mut task::Context<'_>,
    ) -> Poll<Result<Halt>> {
        let Some(running) = &mut self.running else {
            return Poll::Ready(Ok(Halt::OutOfInput));
        };
        loop {
            let mut finished = None;
            if let State::Working(work) = &mut running.state {
                let outcome = ready!(work.as_mut().poll(cx));
                running.state = State::Failed;
                let (handler, unit, done) = outcome?;
                (running.state, finished) = (State::Resting(handler), Some((unit, done)));
            }
            let Ok(mut context) = self.context.clone().try_lock_owned() else {
                return Poll::Ready(Ok(Halt::NeedsCommit));
            };
            let (bytes, has_worked) = (context.uncommitted_bytes(), finished.is_some());
            if let Some((unit, done)) = finished {
                engine.count(bytes.saturating_sub(running.bytes_before));
                running.uncommitted_records += done as u64;
                match unit {
                    Unit::Watermark(_) | Unit::OneInputRose if context.has_yielded() => {
                        running.unfinished = Some(context.watermark())
                    }
                    Unit::Watermark(END_OF_TIME) => engine.hurry(),
                    unit => running.inputs.put_back(unit, done),
                }
            }
            let room = engine
                .cycle()
                .room()
                .min(COMMIT_AT_BYTES.saturating_sub(bytes));
            if running.owes_commit || room == 0 {
                return Poll::Ready(Ok(Halt::NeedsCommit));
            }
            if has_worked && coarse_millis() >= until {
                return Poll::Ready(Ok(Halt::OutOfTime));
            }
            let has_lag = |p: &TopicPartition| engine.feed.status(p).is_some_and(|s| s.has_lag());
            let Some(unit) = running.next_unit(context.alarm, &has_lag)? else {
                return Poll::Ready(Ok(Halt::OutOfInput));
            };
            running.bytes_before = bytes;
            running.inputs.watermarks(&mut context.watermarks);
            context.begin_unit(bytes + room, until);
            if let State::Resting(mut handler) =
                std::mem::replace(&mut running.state, State::Failed)
            {
                running.state = State::Working(Box::pin(async move {
                    let done = handler.handle(&unit, &mut context).await?;
                    Ok((handler, unit, done))
                }));
            }
        }
    }
}

impl Running {
    pub fn committed(&mut self) {
        if let State::Resting(handler) = &mut self.state {
            handler.committed();
        }
    }

    /// Alarms and records take turns, so that neither starves the other.
    fn next_unit(
        &mut self,
        alarm: Option<i64>,
        has_lag: &dyn Fn(&TopicPartition) -> bool,
    ) -> Result<Option<Unit>> {
        if let Some(watermark) = self.unfinished.take() {
            return Ok(Some(Unit::Watermark(watermark)));
        }
        // What a task did after the end of time would come after it had said that it was done.
        self.alarm = alarm.filter(|_| self.inputs.watermark() != END_OF_TIME);
        let rings = self.alarm.is_some_and(|at| at <= epoch_millis());
        if rings && std::mem::take(&mut self.may_ring) {
            return Ok(Some(Unit::Alarm));
        }
        let unit = self.inputs.next_unit(has_lag)?;
        if unit.is_none() && rings {
            return Ok(Some(Unit::Alarm));
        }
        self.may_ring |= !matches!(unit, Some(Unit::Watermark(_) | Unit::OneInputRose));
        Ok(unit)
    }
}
