//! The handle that an application runs its tasks through.

use std::fmt;
use std::marker::PhantomData;
use std::time::{Duration, Instant};

use super::monitor::Monitor;
use super::queries::Queries;
use super::runner::TaskRunner;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::after;
use crate::stream::engine::Engine;

/// This process's share of an application's tasks. Copies with the same application name share the work.
///
/// ```
/// use handover::task::{Context, InMemory, Input, Processor, Tasks};
/// use handover::{Message, Result};
///
/// /// Passes on the first record of each key.
/// struct Distinct;
///
/// impl Processor for Distinct {
///     async fn record(&mut self, input: Input<'_>, context: &mut Context) -> Result<()> {
///         let key = input.key().unwrap_or_default();
///         let mut seen = context.store("seen").await?;
///         if seen.get(key)?.is_none() {
///             seen.put(key, "");
///             context.send("first-visits", Message::from(input.kafka_record()));
///         }
///         Ok(())
///     }
/// }
///
/// # async fn sample(client: handover::Client) -> Result<()> {
/// let tasks = Tasks::builder(&client, "distinct", |_task| Distinct).topics(["visits"]);
/// tasks.store("seen", InMemory::new()).build().await?.run().await
/// # }
/// ```
pub struct Tasks<P> {
    pub(super) engine: Engine,
    pub(super) runner: TaskRunner,
    pub(super) queries: Queries,
    #[cfg(feature = "metrics")]
    pub(super) _exporter: crate::base::runtime::Task<()>,
    pub(super) processor: PhantomData<fn() -> P>,
}

impl<P> Tasks<P> {
    /// A view of the tasks and their restores, for another thread or task.
    pub fn monitor(&self) -> Monitor {
        self.runner.setup.monitor.clone()
    }

    /// A handle for reading committed state. From now on, tasks open their stores as soon as they are assigned.
    pub fn queries(&self) -> Queries {
        self.runner.setup.shelf.put_in_use();
        self.queries.clone()
    }

    /// Processes until a [bounded](super::TasksBuilder::bounded) job is done, and otherwise for ever.
    /// Outages, rebalances and aborted transactions are dealt with here.
    ///
    /// # Errors
    /// If a processor or a store fails, if input is gone before it was read, if the group's offsets
    /// were moved away from the state, or if a bounded job has ended before and more input has come
    /// since. After an error or a panic, what was done since the last commit is abandoned.
    ///
    /// # Cancel safety
    /// Cancel safe: the next call goes on where this one was. That is also how to stop: race it with
    /// a signal, then [`close`](Self::close).
    pub async fn run(&mut self) -> Result<()> {
        self.engine.run(&mut self.runner).await.map(drop)
    }

    /// Commits what is processed, leaves the group, and closes the stores.
    ///
    /// # Cancel safety
    /// If cancelled, the last commit happens wholly or not at all, and the rest goes on in the background.
    pub async fn close(self, timeout: Duration) -> Result<()> {
        let Self {
            engine, mut runner, ..
        } = self;
        let (client, deadline) = (runner.setup.client.clone(), after(timeout));
        let closed = engine.close(&mut runner, timeout / 4 * 3).await;
        let left = deadline.saturating_duration_since(Instant::now());
        let released = client.runtime().timeout(left, runner.close()).await;
        let late = || {
            Error::new(
                ErrorKind::Timeout,
                format!("the stores did not close within {timeout:?}"),
            )
        };
        closed.and(released.ok_or_else(late))
    }
}

impl<P> fmt::Debug for Tasks<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tasks")
            .field("application", &self.engine.feed.group_id())
            .field("tasks", &self.runner.lifecycle)
            .finish_non_exhaustive()
    }
}
