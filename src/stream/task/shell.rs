//! One task: all that an assignment creates. It feeds its processor one unit at a time.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};

use tokio::sync::{Mutex, OwnedMutexGuard};

use super::context::Context;
use super::inputs::{Inputs, Unit};
use super::processor::{Input, Processor};
use crate::base::error::Result;
use crate::protocol::record::is_behind;

/// A task asks for an early commit when it has this much uncommitted.
const COMMIT_AT_BYTES: usize = 4 << 20;

/// Gives the processor back when it is done.
type Work<P> = Pin<Box<dyn Future<Output = Result<P>> + Send>>;

pub(super) struct Shell<P> {
    /// `None` while the task is suspended.
    pub running: Option<Running<P>>,
    /// Lent to the work in progress, and had back by dropping that work.
    context: Arc<Mutex<Context>>,
}

pub(super) struct Running<P> {
    pub inputs: Inputs,
    state: State<P>,
    /// Set when the task sat a commit out. It then pauses after its present unit, or a handler that
    /// is nearly always waiting would never commit.
    pub owes_commit: bool,
    /// Whether its work is in the commit under way.
    pub committing: bool,
    pub uncommitted_records: u64,
}

enum State<P> {
    Resting(P),
    Working(Work<P>),
    Failed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rest {
    OutOfInput,
    NeedsCommit,
}

impl<P: Processor> Shell<P> {
    pub fn new(context: Context) -> Self {
        Self {
            running: None,
            context: Arc::new(Mutex::new(context)),
        }
    }

    /// Starts from committed input, with whatever stores are open.
    pub fn resume(&mut self, processor: P, inputs: Inputs) {
        let state = State::Resting(processor);
        self.running = Some(Running {
            inputs,
            state,
            owes_commit: false,
            committing: false,
            uncommitted_records: 0,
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

    /// Processes what has arrived. `Pending` means that a handler is waiting.
    pub fn poll(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<Rest>> {
        let Some(running) = &mut self.running else {
            return Poll::Ready(Ok(Rest::OutOfInput));
        };
        loop {
            if let State::Working(work) = &mut running.state {
                let done = ready!(work.as_mut().poll(cx));
                running.state = State::Failed;
                running.state = State::Resting(done?);
            }
            let Ok(context) = self.context.clone().try_lock_owned() else {
                return Poll::Ready(Ok(Rest::NeedsCommit));
            };
            if running.owes_commit || context.uncommitted_bytes() >= COMMIT_AT_BYTES {
                return Poll::Ready(Ok(Rest::NeedsCommit));
            }
            let Some(unit) = running.inputs.next_unit()? else {
                return Poll::Ready(Ok(Rest::OutOfInput));
            };
            running.uncommitted_records += match &unit {
                Unit::Plain(batch) => batch.len() as u64,
                Unit::Shuffled(batch) => batch.len() as u64,
                Unit::Watermark(_) => 0,
            };
            if let State::Resting(processor) = std::mem::replace(&mut running.state, State::Failed)
            {
                running.state = State::Working(Box::pin(process(
                    processor,
                    context,
                    unit,
                    running.inputs.watermark(),
                )));
            }
        }
    }
}

async fn process<P: Processor>(
    mut processor: P,
    mut context: OwnedMutexGuard<Context>,
    unit: Unit,
    watermark: i64,
) -> Result<P> {
    match unit {
        Unit::Watermark(watermark) => processor.watermark(watermark, &mut context).await?,
        Unit::Plain(batch) => {
            for (record, time) in batch.timed() {
                let time = time.millis();
                let late = time.is_some_and(|time| is_behind(time, watermark));
                let input = Input {
                    partition: batch.partition(),
                    record,
                    value: record.value(),
                    time,
                    late,
                };
                processor.record(input, &mut context).await?;
            }
        }
        Unit::Shuffled(batch) => {
            for record in batch.iter() {
                let input = Input {
                    partition: batch.partition(),
                    record: record.kafka_record(),
                    value: Some(record.payload()),
                    time: Some(record.event_time()),
                    late: record.is_late_in_partition(),
                };
                processor.record(input, &mut context).await?;
            }
        }
    }
    Ok(processor)
}
