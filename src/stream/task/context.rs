//! A task's stores and output.

use std::fmt;
use std::sync::Arc;

use super::store::{Store, Stores};
use crate::actors::produce::{Message, StagedMessage};
use crate::base::error::Result;

/// A task's stores and output. Nothing done here is seen outside the task until it is committed
/// together with the input that caused it.
pub struct Context {
    task: i32,
    pub(super) stores: Stores,
    /// Staged until the commit, so that a handler that waits never holds a transaction open.
    pub(super) output: Vec<(Arc<str>, StagedMessage)>,
    output_bytes: usize,
}

impl Context {
    pub(super) fn new(task: i32, stores: Stores) -> Self {
        Self {
            task,
            stores,
            output: Vec::new(),
            output_bytes: 0,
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
        let same = self.output.last().filter(|(last, _)| **last == *topic);
        let topic = same.map_or_else(|| topic.into(), |(last, _)| last.clone());
        let message = StagedMessage::new(message);
        self.output_bytes += message.size();
        self.output.push((topic, message));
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
