//! The step for everything else: the application's function, with state and timers for each key.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::keyed::Keyed;
use super::stream::Stream;
use crate::base::error::{BoxError, Error, Result};
use crate::stream::job::data::{Data, put_bytes, to_bytes};
use crate::stream::job::run::{
    Envelope, Flow, Form, HELD, Operator, Outlet, Site, TIME_LIMIT, data_key,
};
use crate::stream::task::{Entry, Store, TimeDomain, Timer};

/// Why a [process step](Keyed::process) is called.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trigger<V> {
    /// The key has a value.
    Value(V),
    /// The key's timer for this time has come due.
    Timer(TimeDomain, i64),
}

/// What a [process step](Keyed::process) can do for one key, beside changing its state.
pub struct PerKey<'a, K, V, O> {
    key: K,
    record: &'a Envelope<'a>,
    wall_clock: i64,
    has_ended: bool,
    store: Store<'a>,
    effects: Effects<O>,
    values: PhantomData<fn(V) -> V>,
}

/// What a call has asked for. It is carried out only if the call succeeds.
struct Effects<O> {
    output: Vec<O>,
    /// True to set, and false to cancel.
    timers: Vec<(bool, TimeDomain, i64)>,
    held: Vec<Vec<u8>>,
    /// The stored entries that it has released.
    released: Option<Vec<Entry>>,
    /// A store's failure must end the job, whatever the function makes of it.
    failure: Option<Error>,
}

impl<K, V: Data, O> PerKey<'_, K, V, O> {
    /// The key.
    pub fn key(&self) -> &K {
        &self.key
    }

    /// The event time of this call, and of what it emits: the value's or the timer's. For a timer of
    /// the wall clock, or one that was set in the past, it is the step's present event time.
    pub fn time(&self) -> i64 {
        self.record.time
    }

    /// Whether the value is late, so that calls for later times may have come before it.
    pub fn is_late(&self) -> bool {
        self.record.turn > self.record.time
    }

    /// The time of day in epoch milliseconds, which a [`TestDriver`](crate::stream::TestDriver) can move.
    pub fn wall_clock(&self) -> i64 {
        self.wall_clock
    }

    /// Whether this call is for a timer that comes after a bounded job's last value, of whatever key.
    /// All timers of event time then fire, so one that repeats must stop.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Passes a result on.
    pub fn emit(&mut self, output: O) {
        self.effects.output.push(output);
    }

    /// Has the step called for this key when that clock reaches `time`, after the values of that
    /// time. Setting the same timer again changes nothing.
    pub fn set_timer(&mut self, domain: TimeDomain, time: i64) {
        self.effects.timers.push((true, domain, time));
    }

    /// Takes a timer back, if it is set.
    pub fn cancel_timer(&mut self, domain: TimeDomain, time: i64) {
        self.effects.timers.push((false, domain, time));
    }

    /// Adds a value to the key's stored list. Unlike a `Vec` in the state, that costs the same however
    /// long the list is.
    pub fn hold(&mut self, value: &V) -> Result<(), BoxError> {
        self.effects.held.push(to_bytes(value)?);
        Ok(())
    }

    /// Empties the key's list, and gives its values in order.
    pub fn release(&mut self) -> Result<Vec<V>, BoxError> {
        let Effects {
            held,
            released,
            failure,
            ..
        } = &mut self.effects;
        let mut values = Vec::new();
        if released.is_none() {
            let (from, to) = (
                held_key(self.record.key, Some(0)),
                held_key(self.record.key, Some(u64::MAX)),
            );
            let stored: Result<Vec<_>> = self.store.range(from..to).collect();
            let stored =
                released.insert(stored.inspect_err(|error| *failure = Some(error.clone()))?);
            values.extend(stored.iter_mut().map(|(_, value)| std::mem::take(value)));
        }
        values.append(held);
        values.iter().map(|value| V::decode(value)).collect()
    }
}

/// The key of a list's entry, or with `None` of its length.
fn held_key(key: &[u8], index: Option<u64>) -> Vec<u8> {
    let mut bytes = vec![HELD];
    put_bytes(&mut bytes, key);
    bytes.extend(index.into_iter().flat_map(u64::to_be_bytes));
    bytes
}

type Function<K, V, S, O> = Box<
    dyn Fn(Trigger<V>, &mut Option<S>, &mut PerKey<'_, K, V, O>) -> Result<(), BoxError>
        + Send
        + Sync,
>;

struct Process<K, V, S, O> {
    function: Function<K, V, S, O>,
    next: Arc<Outlet<O>>,
}

impl<'j, K: Data, V: Data> Keyed<'j, K, V> {
    /// Calls `f` for each value and each timer, with the key's state. Leaving `None` there deletes the
    /// state. After an error nothing of that call counts, and its record is a [bad
    /// one](crate::stream::BadRecords). A timer that is passed over so is spent, and the key keeps its
    /// state. `name` names the store.
    ///
    /// ```
    /// use std::time::Duration;
    /// use handover::stream::{Job, Text, TimeDomain, Trigger};
    ///
    /// // Names each sensor that has been silent for a minute.
    /// let job = Job::new("silence");
    /// job.source("heartbeats", Text)
    ///     .kafka_time(Duration::from_secs(5))
    ///     .key_by("by-sensor", |sensor| sensor.clone())
    ///     .process("deadlines", |trigger, deadline: &mut Option<i64>, sensor| {
    ///         if let Some(old) = deadline.take() {
    ///             sensor.cancel_timer(TimeDomain::Event, old);
    ///         }
    ///         match trigger {
    ///             Trigger::Value(_) => sensor.set_timer(TimeDomain::Event, *deadline.insert(sensor.time() + 60_000)),
    ///             Trigger::Timer(..) => sensor.emit(sensor.key().clone()),
    ///         }
    ///         Ok(())
    ///     })
    ///     .sink("silent-sensors", Text);
    /// ```
    pub fn process<S: Data, O: 'static>(
        self,
        name: &str,
        f: impl Fn(Trigger<V>, &mut Option<S>, &mut PerKey<'_, K, V, O>) -> Result<(), BoxError>
        + Send
        + Sync
        + 'static,
    ) -> Stream<'j, O> {
        let mut step = self.declare("process", name, String::new());
        step.holds.push(S::kind());
        step.readable = Some((Form::Rows, S::kind()));
        step.manner.has_wall_timers = true;
        let function: Function<K, V, S, O> = Box::new(f);
        self.add_step(step, None, |next| Process { function, next })
    }
}

impl<K: Data, V: Data, S: Data, O> Operator for Process<K, V, S, O> {
    fn record(&self, at: &mut Site<'_, '_>, _: usize, record: &Envelope<'_>, _: &[u8]) -> Flow {
        let record = at.pass(record, record.value);
        self.call(at, Trigger::Value(V::decode(record.value)?), &record)
    }

    fn timer(&self, at: &mut Site<'_, '_>, timer: &Timer) -> Result<()> {
        let time = match timer.domain() {
            TimeDomain::Event => timer.time(),
            TimeDomain::Wall => at.clock().saturating_add(1),
        };
        let time = time
            .max(timer.not_before)
            .clamp(-TIME_LIMIT, 2 * TIME_LIMIT - 1);
        let record = at.result(time, timer.key(), &[]);
        let flow = self.call(at, Trigger::Timer(timer.domain(), timer.time()), &record);
        // The state stands in for the record that a dead letter would have.
        let state = match flow {
            Ok(()) => None,
            Err(_) => at.state()?.0.get(data_key(timer.key()))?,
        };
        let value = state.as_deref().unwrap_or_default();
        at.scope
            .judge(&at.step.label, &Envelope { value, ..record }, flow)
    }
}

impl<K: Data, V: Data, S: Data, O> Process<K, V, S, O> {
    fn call(&self, at: &mut Site<'_, '_>, trigger: Trigger<V>, record: &Envelope<'_>) -> Flow {
        let has_ended = matches!(trigger, Trigger::Timer(..))
            && at.ended_from()?.is_some_and(|end| record.time >= end);
        let (wall_clock, key) = (at.scope.host.wall_clock(), data_key(record.key));
        let (store, memory) = at.state()?;
        let stored = store.get(&key)?;
        let mut state = stored.as_deref().map(S::decode).transpose()?;
        let mut per_key = PerKey {
            key: K::decode(record.key)?,
            record,
            wall_clock,
            has_ended,
            store,
            effects: Effects {
                output: Vec::new(),
                timers: Vec::new(),
                held: Vec::new(),
                released: None,
                failure: None,
            },
            values: PhantomData,
        };
        let called = (self.function)(trigger, &mut state, &mut per_key);
        let PerKey {
            mut store, effects, ..
        } = per_key;
        effects.failure.map_or(Ok(()), Err)?;
        called?;
        match state.as_ref().map(to_bytes).transpose()? {
            state if state == stored => {}
            Some(state) => store.put(key, state),
            None => store.delete(key),
        }
        for (sets, domain, time) in effects.timers {
            match sets {
                true => memory
                    .timers
                    .set(&mut store, domain, time, record.key, record.turn),
                false => memory.timers.cancel(&mut store, domain, time, record.key),
            }
        }
        save_list(
            &mut store,
            record.key,
            effects.released.unwrap_or_default(),
            effects.held,
        )?;
        Ok(effects
            .output
            .into_iter()
            .try_for_each(|output| self.next.push(output, record, at.scope))?)
    }
}

fn save_list(
    store: &mut Store<'_>,
    key: &[u8],
    released: Vec<Entry>,
    held: Vec<Vec<u8>>,
) -> Result<()> {
    if !released.is_empty() {
        released.iter().for_each(|(entry, _)| store.delete(entry));
        store.delete(held_key(key, None));
    }
    if !held.is_empty() {
        let length = store
            .get(held_key(key, None))?
            .and_then(|length| length.try_into().ok());
        let length = length.map_or(0, u64::from_be_bytes);
        store.put(
            held_key(key, None),
            (length + held.len() as u64).to_be_bytes(),
        );
        (length..)
            .zip(held)
            .for_each(|(index, value)| store.put(held_key(key, Some(index)), value));
    }
    Ok(())
}

impl<K, V, O> fmt::Debug for PerKey<'_, K, V, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PerKey")
            .field("time", &self.record.time)
            .finish_non_exhaustive()
    }
}
