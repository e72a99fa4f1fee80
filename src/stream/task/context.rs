//! A task's stores, timers and output.

use std::fmt;

use super::store::{Moment, Store, Stores, TimeDomain};
use super::timers::Timers;
use crate::actors::produce::Message;
use crate::base::clock::coarse_millis;
use crate::base::error::{Error, Result};
use crate::read::time::NO_WATERMARK;
use crate::stream::engine::Staged;

/// A task's stores, timers and output. Nothing done here is seen outside the task until it is
/// committed together with the input that caused it.
pub struct Context {
    task: i32,
    pub(crate) stores: Stores,
    pub(super) timers: Timers,
    /// Staged until the commit, so that a handler that waits never holds a transaction open.
    pub(crate) output: Staged,
    /// That of each input shuffle, or the one of the plain topics.
    pub(crate) watermarks: Vec<i64>,
    /// The event time of the record or timer in hand.
    pub(super) time: Option<i64>,
    /// How far the task has come in each shuffle that it writes.
    pub(crate) promises: Vec<i64>,
    /// When the handler wants a turn with no input, in epoch milliseconds.
    pub(crate) alarm: Option<i64>,
    /// The uncommitted bytes and the time, in epoch milliseconds, at which the present unit should end.
    share: (usize, i64),
    /// `None` until the present call has asked whether to yield.
    pub(super) yielded: Option<bool>,
}

impl Context {
    pub(super) fn new(task: i32, stores: Stores) -> Self {
        Self {
            task,
            stores,
            timers: Timers::default(),
            output: Staged::default(),
            watermarks: Vec::new(),
            time: None,
            promises: Vec::new(),
            alarm: Some(i64::MIN),
            share: (0, 0),
            yielded: None,
        }
    }

    /// The partition number that this task covers.
    pub fn task(&self) -> i32 {
        self.task
    }

    /// The task's watermark: `i64::MIN` before the first, and `i64::MAX` at the end of a bounded input.
    pub fn watermark(&self) -> i64 {
        self.watermarks
            .iter()
            .copied()
            .min()
            .unwrap_or(NO_WATERMARK)
    }

    /// The store of this name. The first access opens it and restores it from its changelog, in the
    /// background, while other tasks go on. Later ones are immediate.
    ///
    /// # Cancel safety
    /// Cancel safe: the restore goes on, and the next access waits for it.
    pub async fn store(&mut self, name: &str) -> Result<Store<'_>> {
        let moment = Moment {
            watermark: self.watermark(),
            time: self.time,
        };
        self.stores.access(name, moment).await
    }

    /// Writes a record to `topic` with the next commit.
    pub fn send(&mut self, topic: &str, message: Message<'_>) {
        self.output.push_traced(topic, message);
    }

    /// Has [`Processor::timer`](super::Processor::timer) called once that clock reaches `time`, in
    /// epoch milliseconds. Setting the same timer again changes nothing. It is committed like a write
    /// to a store, and moves with the task. An error without [`TasksBuilder::timers`](super::TasksBuilder::timers).
    pub fn set_timer(
        &mut self,
        domain: TimeDomain,
        time: i64,
        key: impl AsRef<[u8]>,
    ) -> Result<()> {
        let (timers, mut store) = self.open_timers()?;
        timers.set(&mut store, domain, time, key.as_ref(), i64::MIN);
        Ok(())
    }

    /// Takes a timer back, if it is set.
    pub fn cancel_timer(
        &mut self,
        domain: TimeDomain,
        time: i64,
        key: impl AsRef<[u8]>,
    ) -> Result<()> {
        let (timers, mut store) = self.open_timers()?;
        timers.cancel(&mut store, domain, time, key.as_ref());
        Ok(())
    }

    /// For a [`watermark`](super::Processor::watermark) that has much to do: whether to return now, so
    /// that the work so far can be committed. After `true`, the same watermark comes again before any
    /// record, so ask between two windows, with the stores showing what is left. The first answer in
    /// each call is `false`.
    pub fn should_yield(&mut self) -> bool {
        let answer = self
            .yielded
            .is_some_and(|yielded| yielded || self.has_had_its_share());
        *self.yielded.insert(answer)
    }

    pub(super) fn open_timers(&mut self) -> Result<(&mut Timers, Store<'_>)> {
        let index = self.stores.of_timers().ok_or_else(|| {
            Error::usage("timers need a store; give them one with `TasksBuilder::timers`")
        })?;
        Ok((&mut self.timers, self.stores.bare(index)?))
    }

    pub(super) fn begin_unit(&mut self, up_to_bytes: usize, until: i64) {
        (self.share, self.yielded, self.time) = ((up_to_bytes, until), None, None);
    }

    #[inline]
    pub(crate) fn has_had_its_share(&self) -> bool {
        self.uncommitted_bytes() >= self.share.0 || coarse_millis() >= self.share.1
    }

    pub(super) fn has_yielded(&self) -> bool {
        self.yielded == Some(true)
    }

    /// Roughly the memory that the next commit frees.
    pub(super) fn uncommitted_bytes(&self) -> usize {
        self.output.size() + self.stores.uncommitted_bytes()
    }

    /// Forgets all that is uncommitted. Others may write to the changelogs before the stores are
    /// used again, so each catches up first.
    pub(super) fn rewind(&mut self) {
        self.output.clear();
        self.promises.clear();
        self.stores.distrust();
        (self.timers, self.alarm) = (Timers::default(), Some(i64::MIN));
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("task", &self.task)
            .finish_non_exhaustive()
    }
}
