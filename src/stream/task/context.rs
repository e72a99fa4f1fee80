//! A task's stores and output.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use super::store::{Store, Stores};
use crate::actors::produce::{Message, OwnedMessage};
use crate::base::clock::coarse_millis;
use crate::base::error::Result;

/// A task's stores and output. Nothing done here is seen outside the task until it is committed
/// together with the input that caused it.
pub struct Context {
    task: i32,
    pub(super) stores: Stores,
    /// Staged until the commit, so that a handler that waits never holds a transaction open.
    pub(super) output: VecDeque<(Arc<str>, OwnedMessage)>,
    output_bytes: usize,
    /// The uncommitted bytes and the time, in epoch milliseconds, at which the present unit should end.
    share: (usize, i64),
    /// `None` until the present unit has asked whether to yield.
    yielded: Option<bool>,
}

impl Context {
    pub(super) fn new(task: i32, stores: Stores) -> Self {
        Self {
            task,
            stores,
            output: VecDeque::new(),
            output_bytes: 0,
            share: (0, 0),
            yielded: None,
        }
    }

    /// The partition number that this task covers.
    pub fn task(&self) -> i32 {
        self.task
    }

    /// The store of this name. The first access opens it and restores it from its changelog, in the
    /// background, while other tasks go on. Later ones are immediate.
    ///
    /// # Cancel safety
    /// Cancel safe: the restore goes on, and the next access waits for it.
    pub async fn store(&mut self, name: &str) -> Result<Store<'_>> {
        self.stores.access(name).await
    }

    /// Writes a record to `topic` with the next commit.
    pub fn send(&mut self, topic: &str, message: Message<'_>) {
        let same = self.output.back().filter(|(last, _)| **last == *topic);
        let topic = same.map_or_else(|| topic.into(), |(last, _)| last.clone());
        let message = message.into_owned();
        self.output_bytes += message.size();
        self.output.push_back((topic, message));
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

    pub(super) fn begin_unit(&mut self, up_to_bytes: usize, until: i64) {
        (self.share, self.yielded) = ((up_to_bytes, until), None);
    }

    #[inline]
    pub(super) fn has_had_its_share(&self) -> bool {
        self.uncommitted_bytes() >= self.share.0 || coarse_millis() >= self.share.1
    }

    pub(super) fn has_yielded(&self) -> bool {
        self.yielded == Some(true)
    }

    /// Roughly the memory that the next commit frees.
    pub(super) fn uncommitted_bytes(&self) -> usize {
        self.output_bytes + self.stores.uncommitted_bytes()
    }

    pub(super) fn clear_output(&mut self) {
        self.output.clear();
        self.output_bytes = 0;
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("task", &self.task)
            .finish_non_exhaustive()
    }
}
