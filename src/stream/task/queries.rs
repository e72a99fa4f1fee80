//! Reading the tasks' committed state from outside.

use std::fmt;
use std::sync::Arc;

use tokio::sync::Semaphore;

use super::store::{Store, StoreSetup};
use crate::base::error::{Error, Result};

/// Each read that runs has a thread.
const MOST_AT_ONCE: usize = 4;

/// What a query finds, or where to ask instead.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Answer<T> {
    /// This copy holds the state, and this is what is committed.
    Here(T),
    /// The copy with this address holds it.
    Elsewhere(String),
    /// Nobody is known to be able to answer now: the task is moving or restoring, or its copy has no address.
    Unavailable,
}

/// Reads the committed state of [`Tasks`](super::Tasks), from any thread or task.
///
/// Reads run on background threads, four at a time, and no task waits for one to end. Each entry is as
/// of some commit during the call, so the entries of one scan may be from different commits.
#[derive(Clone)]
pub struct Queries {
    setup: Arc<StoreSetup>,
    tasks: i32,
    turns: Arc<Semaphore>,
}

impl Queries {
    pub(super) fn new(setup: &Arc<StoreSetup>, tasks: i32) -> Self {
        Self {
            setup: setup.clone(),
            tasks,
            turns: Arc::new(Semaphore::new(MOST_AT_ONCE)),
        }
    }

    /// How many tasks the application has, in all its copies.
    pub fn tasks(&self) -> i32 {
        self.tasks
    }

    /// Calls `read` with one task's store, if this copy holds it. A key's task is its partition of the input.
    ///
    /// # Errors
    /// That of `read`. Also if there is no such task or store, or its engine has no
    /// [`share`](super::Storage::share).
    ///
    /// # Cancel safety
    /// Cancel safe. A `read` that has begun runs to its end.
    pub async fn read<T: Send + 'static>(
        &self,
        task: i32,
        store: &str,
        read: impl FnOnce(&Store<'_>) -> Result<T> + Send + 'static,
    ) -> Result<Answer<T>> {
        let (setup, kind) = (self.setup.clone(), self.setup.find(store)?);
        if !(0..self.tasks).contains(&task) {
            let last = self.tasks - 1;
            let message = format!("there is no task {task}; ask for one from 0 to {last}");
            return Err(Error::usage(message));
        }
        let turn = self.turns.clone().acquire_owned().await;
        let found = self.setup.client.runtime().spawn_blocking(move || {
            let _turn = turn;
            setup.read(task, kind, read)
        });
        let elsewhere = || self.setup.mailbox.other_owner(task).map(Answer::Elsewhere);
        let answer = found.await??.map(Answer::Here).or_else(elsewhere);
        Ok(answer.unwrap_or(Answer::Unavailable))
    }
}

impl fmt::Debug for Queries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queries")
            .field("tasks", &self.tasks)
            .finish_non_exhaustive()
    }
}
