//! Turns a task's units into calls of its processor, with timers and expiry in between.

use std::marker::PhantomData;

use super::context::Context;
use super::handler::{Handler, Handling};
use super::inputs::Unit;
use super::processor::{Input, Processor};
use super::store::{TimeDomain, sweep};
use crate::base::clock::epoch_millis;
use crate::base::error::{BoxError, Error, Result};
use crate::protocol::record::is_behind;
use crate::protocol::trace::{self, Trace};
use crate::read::time::{END_OF_TIME, NO_WATERMARK};

pub(super) struct Calls<P, E> {
    processor: P,
    /// For each store, the time before which a sweep would find nothing.
    next_sweeps: Vec<i64>,
    error: PhantomData<fn() -> E>,
}

impl<P: Processor<E>, E: Into<BoxError> + 'static> Handler for Calls<P, E> {
    fn handle<'a>(&'a mut self, unit: &'a Unit, context: &'a mut Context) -> Handling<'a> {
        Box::pin(async move {
            if context.stores.should_open() {
                context.stores.open_all(true).await?;
            } else if let Some(index) = context.stores.of_timers() {
                context.stores.open(index).await?;
            }
            let done = self.call(unit, context).await?;
            context.alarm = self.alarm(context)?;
            Ok(done)
        })
    }
}

impl<P: Processor<E>, E: Into<BoxError>> Calls<P, E> {
    pub fn new(processor: P) -> Self {
        Self {
            processor,
            next_sweeps: Vec::new(),
            error: PhantomData,
        }
    }

    async fn call(&mut self, unit: &Unit, context: &mut Context) -> Result<usize> {
        let watermark = context.watermark();
        match unit {
            Unit::Plain(batch) => {
                let inputs = batch.timed().map(|(record, time)| Input {
                    partition: batch.partition(),
                    record,
                    value: record.value(),
                    time: time.millis(),
                    late: time.millis().is_some_and(|time| is_behind(time, watermark)),
                });
                return self.records(inputs, context).await;
            }
            Unit::Shuffled(_, batch) => {
                let inputs = batch.iter().map(|record| Input {
                    partition: batch.partition(),
                    record: record.kafka_record(),
                    value: Some(record.payload()),
                    time: Some(record.event_time()),
                    late: is_behind(record.event_time(), watermark),
                });
                return self.records(inputs, context).await;
            }
            Unit::Watermark(_) => self.watermark(watermark, context).await?,
            Unit::OneInputRose => {}
            Unit::Alarm => {
                let now = epoch_millis();
                self.fire(TimeDomain::Event, watermark, context).await?;
                self.fire(TimeDomain::Wall, now, context).await?;
                self.sweep(TimeDomain::Wall, now, context).await?;
            }
        }
        Ok(0)
    }

    async fn records<'a>(
        &mut self,
        inputs: impl Iterator<Item = Input<'a>>,
        context: &mut Context,
    ) -> Result<usize> {
        let (mut done, mut traced) = (0, Vec::new());
        for input in inputs {
            let (partition, offset) = (input.partition, input.record.offset());
            context.time = input.time;
            let trace = Trace::of(input.record, &mut traced);
            trace::within(trace, self.processor.record(input, context))
                .await
                .map_err(|error| {
                    let place = format_args!(
                        "the processor failed on the record at offset {offset} of {partition}"
                    );
                    Error::from_application(error)
                        .context(place)
                        .at_offset(partition, offset)
                })?;
            done += 1;
            if context.has_had_its_share() {
                break;
            }
        }
        Ok(done)
    }

    async fn watermark(&mut self, watermark: i64, context: &mut Context) -> Result<()> {
        self.fire(TimeDomain::Event, watermark, context).await?;
        if context.has_yielded() {
            return Ok(());
        }
        let task = context.task();
        (context.time, context.yielded) = (None, None);
        self.processor
            .watermark(watermark, context)
            .await
            .map_err(|error| {
                Error::from_application(error)
                    .context(format_args!("task {task} failed at watermark {watermark}"))
            })?;
        // No alarm rings after the end of time, and the call may have set timers.
        self.fire(TimeDomain::Event, watermark, context).await?;
        self.sweep(TimeDomain::Event, watermark, context).await
    }

    async fn fire(&mut self, domain: TimeDomain, now: i64, context: &mut Context) -> Result<()> {
        let (task, ended_from) = (context.task(), (now == END_OF_TIME).then_some(i64::MIN));
        while next_timer(context, domain)?.is_some_and(|time| is_behind(time, now))
            && !context.should_yield()
        {
            let (timers, mut store) = context.open_timers()?;
            let Some(timer) = timers.pop(&mut store, domain, ended_from)? else {
                break;
            };
            let time = timer.time();
            context.time = (domain == TimeDomain::Event).then_some(time);
            self.processor
                .timer(timer, context)
                .await
                .map_err(|error| {
                    Error::from_application(error)
                        .context(format_args!("task {task} failed at its timer for {time}"))
                })?;
        }
        Ok(())
    }

    async fn sweep(&mut self, domain: TimeDomain, now: i64, context: &mut Context) -> Result<()> {
        self.next_sweeps.resize(context.stores.count(), i64::MIN);
        for (index, next) in self.next_sweeps.iter_mut().enumerate() {
            let expiry = context
                .stores
                .expiry(index)
                .filter(|expiry| expiry.domain == domain);
            if now == NO_WATERMARK && expiry.is_some() {
                // A new run has begun event time again.
                *next = i64::MIN;
            }
            let Some(expiry) = expiry.filter(|_| is_behind(*next, now)) else {
                continue;
            };
            context.stores.open(index).await?;
            let mut from = Vec::new();
            while sweep(&mut context.stores.bare(index)?, now, &mut from)? {
                if context.should_yield() {
                    return Ok(());
                }
            }
            *next = expiry.round_up(now.saturating_add(1));
        }
        Ok(())
    }

    fn alarm(&self, context: &mut Context) -> Result<Option<i64>> {
        let watermark = context.watermark();
        if next_timer(context, TimeDomain::Event)?.is_some_and(|time| is_behind(time, watermark)) {
            return Ok(Some(i64::MIN));
        }
        let timer = next_timer(context, TimeDomain::Wall)?;
        let sweeps = (0..context.stores.count())
            .filter(|index| {
                (context.stores.expiry(*index)).is_some_and(|e| e.domain == TimeDomain::Wall)
            })
            .map(|index| self.next_sweeps.get(index).copied().unwrap_or(i64::MIN));
        Ok(sweeps.chain(timer).min())
    }
}

fn next_timer(context: &mut Context, domain: TimeDomain) -> Result<Option<i64>> {
    if context.stores.of_timers().is_none() {
        return Ok(None);
    }
    let (timers, store) = context.open_timers()?;
    timers.next(&store, domain)
}
