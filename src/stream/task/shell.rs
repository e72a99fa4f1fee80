//! One task: all that an assignment creates. It feeds its processor one unit at a time.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};

use tokio::sync::{Mutex, OwnedMutexGuard};

use super::context::Context;
use super::inputs::{Inputs, Unit};
use super::processor::{Input, Processor};
use crate::base::clock::coarse_millis;
use crate::base::error::{Error, Result};
use crate::base::types::TopicPartition;
use crate::protocol::record::is_behind;
use crate::read::time::END_OF_TIME;
use crate::stream::engine::Engine;

/// A task asks for an early commit when it has this much uncommitted.
const COMMIT_AT_BYTES: usize = 4 << 20;

/// Gives back the processor and the unit, with the number of its records that are done.
type Work<P> = Pin<Box<dyn Future<Output = Result<(P, Unit, usize)>> + Send>>;

pub(super) struct Shell<P> {
    /// `None` while the task is suspended.
    pub running: Option<Running<P>>,
    /// Whether it is in line for a turn.
    pub queued: bool,
    /// Lent to the work in progress, and had back by dropping that work.
    context: Arc<Mutex<Context>>,
}

pub(super) struct Running<P> {
    pub inputs: Inputs,
    state: State<P>,
    /// A watermark that the processor has yielded in, and must get again.
    pub unfinished: Option<i64>,
    /// Set when the task sat a commit out. It then pauses after its present unit, or a handler that
    /// is nearly always waiting would never commit.
    pub owes_commit: bool,
    /// Whether its work is in the commit under way.
    pub committing: bool,
    pub uncommitted_records: u64,
    /// What the context held when the present unit began.
    bytes_before: usize,
}

enum State<P> {
    Resting(P),
    Working(Work<P>),
    Failed,
}

/// Why a task has stopped working.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Halt {
    OutOfInput,
    OutOfTime,
    NeedsCommit,
}

impl<P: Processor> Shell<P> {
    pub fn new(context: Context) -> Self {
        Self {
            running: None,
            queued: false,
            context: Arc::new(Mutex::new(context)),
        }
    }

    /// Starts from committed input, with whatever stores are open.
    pub fn resume(&mut self, processor: P, inputs: Inputs) {
        self.running = Some(Running {
            inputs,
            state: State::Resting(processor),
            unfinished: None,
            owes_commit: false,
            committing: false,
            uncommitted_records: 0,
            bytes_before: 0,
        });
    }

    /// Forgets all that is uncommitted. Others may write to the changelogs before the stores are
    /// used again, so each catches up first.
    pub fn suspend(&mut self) {
        self.running = None;
        if let Some(mut context) = self.at_rest() {
            context.clear_output();
            context.stores.distrust();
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
                let (processor, unit, done) = outcome?;
                (running.state, finished) = (State::Resting(processor), Some((unit, done)));
            }
            let Ok(mut context) = self.context.clone().try_lock_owned() else {
                return Poll::Ready(Ok(Halt::NeedsCommit));
            };
            let (bytes, has_worked) = (context.uncommitted_bytes(), finished.is_some());
            if let Some((unit, done)) = finished {
                engine.count(bytes.saturating_sub(running.bytes_before));
                running.uncommitted_records += done as u64;
                match unit {
                    Unit::Watermark(at) if context.has_yielded() => running.unfinished = Some(at),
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
            let unit = match running.unfinished.take() {
                Some(watermark) => Unit::Watermark(watermark),
                None => match running.inputs.next_unit(&has_lag)? {
                    Some(unit) => unit,
                    None => return Poll::Ready(Ok(Halt::OutOfInput)),
                },
            };
            running.bytes_before = bytes;
            context.begin_unit(bytes + room, until);
            if let State::Resting(processor) = std::mem::replace(&mut running.state, State::Failed)
            {
                let work = process(processor, context, unit, running.inputs.watermark());
                running.state = State::Working(Box::pin(work));
            }
        }
    }
}

async fn process<P: Processor>(
    mut processor: P,
    mut context: OwnedMutexGuard<Context>,
    unit: Unit,
    watermark: i64,
) -> Result<(P, Unit, usize)> {
    let done = match &unit {
        &Unit::Watermark(watermark) => {
            let task = context.task();
            let failed =
                |e: Error| e.context(format_args!("task {task} failed at watermark {watermark}"));
            processor
                .watermark(watermark, &mut context)
                .await
                .map_err(failed)?;
            0
        }
        Unit::Plain(batch) => {
            let inputs = batch.timed().map(|(record, time)| Input {
                partition: batch.partition(),
                record,
                value: record.value(),
                time: time.millis(),
                late: time.millis().is_some_and(|time| is_behind(time, watermark)),
            });
            process_records(&mut processor, &mut context, inputs).await?
        }
        Unit::Shuffled(batch) => {
            let inputs = batch.iter().map(|record| Input {
                partition: batch.partition(),
                record: record.kafka_record(),
                value: Some(record.payload()),
                time: Some(record.event_time()),
                late: record.is_late_in_partition(),
            });
            process_records(&mut processor, &mut context, inputs).await?
        }
    };
    Ok((processor, unit, done))
}

/// Stops between two records when the unit has had its share, and says how many are done.
async fn process_records<'a>(
    processor: &mut impl Processor,
    context: &mut Context,
    inputs: impl Iterator<Item = Input<'a>>,
) -> Result<usize> {
    let mut done = 0;
    for input in inputs {
        let (partition, offset) = (input.partition, input.record.offset());
        processor.record(input, context).await.map_err(|error| {
            let place = format_args!(
                "the processor failed on the record at offset {offset} of {partition}"
            );
            error.context(place).at_offset(partition, offset)
        })?;
        done += 1;
        if context.has_had_its_share() {
            break;
        }
    }
    Ok(done)
}
