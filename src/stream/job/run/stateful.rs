//! What all stateful steps share: a clock, lateness, and a queue that puts records in time order.
//!
//! Lanes interleave as they please. A step that cares keeps each record in its store until the
//! watermark reaches it, and then takes records and timers in one total order. Its operator thus
//! sees the same sequence in every run, and needs to know nothing of disorder.

use super::envelope::{Envelope, through};
use super::rules::{Fault, Flow};
use super::scope::{Memory, Scope};
use crate::base::error::{Error, Result};
use crate::protocol::record::is_behind;
use crate::protocol::trace;
use crate::read::time::{END_OF_TIME, NO_WATERMARK};
use crate::stream::task::{Store, TimeDomain, Timer, split_time};

/// The logic of a stateful step. It is shared by all tasks, and keeps nothing outside its store.
pub(crate) trait Operator: Send + Sync {
    /// `port` is 0, or 1 for a second input. In time order, `id` is unique and sorts as the records came.
    fn record(&self, at: &mut Site<'_, '_>, port: usize, record: &Envelope<'_>, id: &[u8]) -> Flow;

    fn timer(&self, _: &mut Site<'_, '_>, _: &Timer) -> Result<()> {
        Ok(())
    }

    /// For one that keeps windows in place of timers: their size, and how long after its start one closes.
    fn windows(&self) -> Option<(i64, i64)> {
        None
    }

    /// Takes the first entry of a window that has closed, which is already deleted.
    fn close(&self, _: &mut Site<'_, '_>, _key: &[u8], _value: &[u8]) -> Result<()> {
        Ok(())
    }
}

/// Something whose watermark a step or a shuffle follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Upstream {
    Shuffle(usize),
    Stateful(usize),
}

/// How a step takes its records.
#[derive(Clone, Copy, Default)]
pub(crate) struct Manner {
    pub in_order: bool,
    /// For each port.
    pub refuses_late: [bool; 2],
    /// How long after the watermark it takes a record.
    pub patience: i64,
    /// How far its results' times may trail that.
    pub delay: i64,
    pub has_wall_timers: bool,
}

pub(crate) struct Stateful {
    /// Its place among the steps, which is also that of its store. Upstream steps come first.
    pub index: usize,
    pub name: String,
    /// The `id_of` its name.
    pub id: u32,
    pub label: String,
    pub upstream: Vec<Upstream>,
    pub manner: Manner,
    pub operator: Box<dyn Operator>,
    /// `None` if it has nothing that a query could use.
    pub contents: Option<Contents>,
}

/// What a query finds in a step's store.
pub(crate) struct Contents {
    pub form: Form,
    /// The kinds of data.
    pub key: String,
    pub value: String,
}

#[derive(Clone, Copy)]
pub(crate) enum Form {
    Rows,
    Windows { size: i64 },
    Sessions,
}

#[derive(Clone, Copy)]
pub(crate) enum Due {
    Record,
    Window,
    Timer(TimeDomain),
}

/// One step in one task.
pub(crate) struct Site<'a, 'b> {
    pub step: &'a Stateful,
    pub scope: &'a mut Scope<'b>,
}

impl Site<'_, '_> {
    #[inline]
    pub fn state(&mut self) -> Result<(Store<'_>, &mut Memory)> {
        let index = self.step.index;
        let store = self.scope.host.store(index);
        let store = store.ok_or_else(|| Error::usage("only a step after a shuffle has a store"))?;
        Ok((store, &mut self.scope.local.steps[index]))
    }

    pub fn clock(&self) -> i64 {
        self.scope.local.steps[self.step.index].clock
    }

    /// If nothing but timers is left of a bounded input, the time from which they are past its end. An
    /// earlier one might as well have fired at a watermark, and must not be able to tell.
    pub fn ended_from(&mut self) -> Result<Option<i64>> {
        let has_ended = self.clock() == END_OF_TIME && self.first_queued()?.is_none();
        Ok(has_ended.then(|| self.scope.local.latest.unwrap_or(i64::MIN)))
    }

    /// The envelope for what this step makes of `record`.
    pub fn pass<'e>(&self, record: &Envelope<'e>, value: &'e [u8]) -> Envelope<'e> {
        Envelope {
            value,
            path: through(self.step.id, self.scope.host.task().unwrap_or(0)),
            is_settled: true,
            repeats: 0,
            ..*record
        }
    }

    /// The envelope for something that no one record has caused.
    pub fn result<'e>(&self, time: i64, key: &'e [u8], value: &'e [u8]) -> Envelope<'e> {
        self.pass(&Envelope::new(time, key, value), value)
    }

    pub fn damaged(&self) -> Error {
        Error::corrupt(format!(
            "the store of `{}` has an entry that is damaged or from a newer release; upgrade, or give the step a new name",
            self.step.label
        ))
    }

    pub fn accept(&mut self, port: usize, record: &Envelope<'_>) -> Flow {
        let (manner, mut record) = (&self.step.manner, *record);
        if self.scope.rules.is_timed {
            // Only a record of a partition that was idle can be behind the clock.
            let turn = record.turn.max(self.clock().saturating_add(1));
            record.turn = record.time.max(turn - manner.patience);
            if record.turn > record.time && manner.refuses_late[port] {
                return Err(Fault::late(record.time));
            }
        }
        if !self.is_in_order() {
            return self.step.operator.record(self, port, &record, &[]);
        }
        let (mut store, memory) = self.state()?;
        Ok(memory.queue.push(&mut store, port as u8, &record)?)
    }

    pub fn raise_clock(&mut self, watermark: i64) {
        self.scope.local.steps[self.step.index].clock = self.clock().max(watermark);
    }

    /// What event time has made due, if anything. Records come before timers of the same time.
    pub fn due(&mut self) -> Result<Option<Due>> {
        let horizon = behind(self.clock(), self.step.manner.patience);
        let (queued, windows) = (self.first_queued()?, self.step.operator.windows());
        let (store, memory) = self.state()?;
        let own = match windows {
            Some((_, life)) => (memory.windows.first_key(&store)?)
                .map(|key| (split_time(key).0.saturating_add(life), Due::Window)),
            None => (memory.timers.next(&store, TimeDomain::Event)?)
                .map(|time| (time, Due::Timer(TimeDomain::Event))),
        };
        let first = queued
            .map(|time| (time, Due::Record))
            .into_iter()
            .chain(own)
            .min_by_key(|(time, _)| *time);
        Ok(first
            .filter(|(time, _)| is_behind(*time, horizon))
            .map(|(_, due)| due))
    }

    /// Nothing is due any more, so the steps downstream may follow.
    pub fn promise(&mut self) {
        let Manner {
            patience, delay, ..
        } = self.step.manner;
        self.scope.local.steps[self.step.index].promise = behind(self.clock(), patience + delay);
    }

    /// None rings after the end of time, when its output would come too late.
    pub fn next_wall_timer(&mut self) -> Result<Option<i64>> {
        if !self.step.manner.has_wall_timers || self.clock() == END_OF_TIME {
            return Ok(None);
        }
        let (store, memory) = self.state()?;
        memory.timers.next(&store, TimeDomain::Wall)
    }

    pub fn perform(&mut self, due: Due) -> Result<()> {
        let step = self.step;
        match due {
            Due::Record => {
                let mut packed = std::mem::take(&mut self.scope.local.packed);
                let (mut store, memory) = self.state()?;
                let id = memory.queue.pop(&mut store, &mut packed)?;
                let parts = id.filter(|id| id[8] < 2).zip(Envelope::unpack(&packed));
                let (id, record) = parts.ok_or_else(|| self.damaged())?;
                let _traced = trace::enter(record.trace);
                let flow = step.operator.record(self, id[8].into(), &record, &id);
                let judged = self.scope.judge(&step.label, &record, flow);
                self.scope.local.packed = packed;
                judged
            }
            Due::Window => {
                let (mut store, memory) = self.state()?;
                let first = memory.windows.pop(&mut store)?;
                first.map_or(Ok(()), |(key, value)| {
                    step.operator.close(self, &key, &value)
                })
            }
            Due::Timer(domain) => {
                let ended_from = self.ended_from()?;
                let (mut store, memory) = self.state()?;
                let timer = memory.timers.pop(&mut store, domain, ended_from);
                let timer =
                    timer.map_err(|error| error.context(format_args!("`{}`", step.label)))?;
                timer.map_or(Ok(()), |timer| step.operator.timer(self, &timer))
            }
        }
    }

    /// Comes before a commit.
    pub fn save(&mut self) -> Result<()> {
        if !self.is_in_order() {
            return Ok(());
        }
        let (mut store, memory) = self.state()?;
        memory.queue.save(&mut store)
    }

    fn is_in_order(&self) -> bool {
        self.step.manner.in_order && self.scope.rules.is_timed
    }

    fn first_queued(&mut self) -> Result<Option<i64>> {
        if !self.is_in_order() {
            return Ok(None);
        }
        let (mut store, memory) = self.state()?;
        memory.queue.first_turn(&mut store)
    }
}

fn behind(watermark: i64, span: i64) -> i64 {
    match watermark {
        NO_WATERMARK | END_OF_TIME => watermark,
        _ => watermark.saturating_sub(span),
    }
}
