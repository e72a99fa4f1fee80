//! One task: all that an assignment creates. It feeds its handler one unit at a time.

mod work;

use std::sync::Arc;
use std::task::{self, Poll, ready};
use std::time::Duration;

use tokio::sync::{Mutex, OwnedMutexGuard};

use self::work::{Outcome, Work};
use super::context::Context;
use super::handler::Handler;
use super::inputs::{Inputs, Unit};
use super::store::{Heft, Released, Uncommitted};
use crate::base::clock::{coarse_millis, epoch_millis};
use crate::base::error::Result;
use crate::base::types::TopicPartition;
use crate::read::time::{END_OF_TIME, NO_WATERMARK};
use crate::stream::engine::{Cost, Engine, Workers};

/// A task asks for an early commit when it has this much uncommitted.
const COMMIT_AT_BYTES: usize = 4 << 20;

pub(super) struct Shell {
    /// `None` while the task is suspended.
    pub running: Option<Running>,
    /// Whether it is in line for a turn.
    pub queued: bool,
    /// Lent to the work in progress, and had back by dropping that work.
    context: Arc<Mutex<Context>>,
    /// Work that was on a worker when the task was suspended. The context is rewound when it is back.
    abandoned: Option<Work>,
    uncommitted: Uncommitted,
    pub released: Released,
    /// As of the last time that the stores could be asked.
    pub heft: Heft,
    /// The committed one.
    pub watermark: i64,
    /// Of a record, and of a unit that has none.
    costs: [Cost; 2],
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
    /// With how long the unit is expected to take.
    Working(Work, Duration),
    Failed,
}

/// Why a task has stopped working.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Halt {
    OutOfInput,
    OutOfTime,
    NeedsCommit,
    /// Its unit is on a worker.
    Away,
}

impl Shell {
    /// With no files it counts as light while it restores, since any other member would do as well.
    pub fn new(context: Context, had_files: bool) -> Self {
        Self {
            heft: Heft {
                is_known: !had_files,
                ..Heft::default()
            },
            watermark: NO_WATERMARK,
            running: None,
            queued: false,
            abandoned: None,
            uncommitted: Uncommitted::new(context.stores.budget()),
            released: context.stores.released(),
            costs: Default::default(),
            context: Arc::new(Mutex::new(context)),
        }
    }

    /// Starts from committed input, with whatever stores are open.
    pub fn resume(&mut self, handler: Box<dyn Handler>, inputs: Inputs) {
        self.rewind();
        self.watermark = inputs.watermark();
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
        if let Some(State::Working(work, _)) = self.running.take().map(|running| running.state)
            && work.is_away()
        {
            self.abandoned = Some(work);
        }
        self.rewind();
    }

    /// `None` in the middle of a unit, and while a standby has it.
    pub fn at_rest(&self) -> Option<OwnedMutexGuard<Context>> {
        let state = self.running.as_ref().map(|running| &running.state);
        let is_working = self.abandoned.is_some() || matches!(state, Some(State::Working(..)));
        (!is_working).then(|| self.context.clone().try_lock_owned().ok())?
    }

    /// All its work is committed, and has gone to its stores.
    pub fn committed(&mut self) {
        self.uncommitted.set(0);
        self.weigh();
        let Some(running) = &mut self.running else {
            return;
        };
        self.watermark = running.inputs.watermark();
        if let State::Resting(handler) = &mut running.state {
            handler.committed();
        }
    }

    /// Brings `heft` up to date, unless the stores are in use.
    pub fn weigh(&mut self) {
        let heft = self.at_rest().map(|context| context.stores.heft());
        self.heft = heft.filter(|heft| heft.is_known).unwrap_or(self.heft);
    }

    /// Gets the handler a turn if it should open stores. True if so.
    pub fn ask_to_open_stores(&mut self) -> bool {
        let context = self
            .at_rest()
            .filter(|context| context.stores.should_open());
        context
            .map(|mut context| context.alarm = Some(i64::MIN))
            .is_some()
    }

    /// Waits until nothing of this task is on a worker.
    pub fn poll_return(
        &mut self,
        engine: &mut Engine,
        cx: &mut task::Context<'_>,
    ) -> Poll<Result<()>> {
        if let Some(work) = &mut self.abandoned {
            drop(ready!(work.poll_return(cx)));
            self.abandoned = None;
            self.rewind();
        }
        match self.running.as_mut().map(|running| &mut running.state) {
            Some(State::Working(work, _)) => {
                let outcome = ready!(work.poll_return(cx));
                Poll::Ready(outcome.map_or(Ok(()), |outcome| self.finish(engine, outcome)))
            }
            _ => Poll::Ready(Ok(())),
        }
    }

    /// Processes what has arrived: at least one record, and then up to the time `until`, in epoch
    /// milliseconds. `Pending` means that a handler is waiting.
    pub fn poll(
        &mut self,
        engine: &mut Engine,
        workers: &Workers,
        until: i64,
        cx: &mut task::Context<'_>,
    ) -> Poll<Result<Halt>> {
        let mut has_worked = false;
        loop {
            if let Some(State::Working(work, expected)) =
                self.running.as_mut().map(|r| &mut r.state)
            {
                match work.poll(workers.for_work(*expected), cx) {
                    Poll::Ready(outcome) => self.finish(engine, outcome)?,
                    Poll::Pending if work.is_away() => return Poll::Ready(Ok(Halt::Away)),
                    Poll::Pending => return Poll::Pending,
                }
                has_worked = true;
            }
            let (context, Some(running)) = (self.at_rest(), &mut self.running) else {
                return Poll::Ready(Ok(Halt::OutOfInput));
            };
            let (Some(mut context), State::Resting(_)) = (context, &running.state) else {
                return Poll::Ready(Ok(Halt::NeedsCommit));
            };
            let bytes = context.uncommitted_bytes();
            // Every worker may be given this much at once.
            let shared = engine.cycle().room().min(self.uncommitted.set(bytes));
            let room =
                (shared.div_ceil(workers.count())).min(COMMIT_AT_BYTES.saturating_sub(bytes));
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
            let records = unit.records();
            let expected = self.costs[usize::from(records == 0)].of(records.max(1));
            if let State::Resting(mut handler) =
                std::mem::replace(&mut running.state, State::Failed)
            {
                let work = Work::new(async move {
                    let done = handler.handle(&unit, &mut context).await?;
                    Ok((handler, unit, done))
                });
                running.state = State::Working(work, expected.unwrap_or(Duration::MAX));
            }
        }
    }

    /// Takes the outcome of the unit in hand.
    fn finish(&mut self, engine: &mut Engine, outcome: Outcome) -> Result<()> {
        let state = (self.running.as_mut()).map(|r| std::mem::replace(&mut r.state, State::Failed));
        let Some(State::Working(Work { took, .. }, _)) = state else {
            return Ok(());
        };
        let (Some(context), Some(running)) = (self.at_rest(), &mut self.running) else {
            return Ok(());
        };
        if context.stores.has_met_damage()? {
            engine.abandon();
            return Ok(());
        }
        let (handler, unit, done) = outcome?;
        running.state = State::Resting(handler);
        let bytes = context.uncommitted_bytes();
        engine.count(bytes.saturating_sub(running.bytes_before));
        self.uncommitted.set(bytes);
        self.costs[usize::from(done == 0)].observe(done, took);
        running.uncommitted_records += done as u64;
        match unit {
            Unit::Watermark(_) | Unit::OneInputRose if context.has_yielded() => {
                running.unfinished = Some(context.watermark())
            }
            Unit::Watermark(END_OF_TIME) => engine.hurry(),
            unit => running.inputs.put_back(unit, done),
        }
        Ok(())
    }

    fn rewind(&mut self) {
        if let Some(mut context) = self.at_rest() {
            context.rewind();
            self.uncommitted.set(0);
        }
    }
}

impl Running {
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
