//! The handle that an application runs its copy of a job through.

use std::convert::Infallible;
use std::fmt;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::globals::Globals;
use super::queries::{RowQuery, Step, WindowQuery};
use super::sources::Sources;
use crate::base::error::{ErrorKind, Result};
use crate::base::runtime::Task;
use crate::read::align::Aligner;
use crate::stream::engine::Engine;
use crate::stream::job::data::Data;
use crate::stream::job::run::Blueprint;
use crate::stream::job::stats::{JobMonitor, JobStats};
use crate::stream::task::Tasks;

const LEAVE_TIMEOUT: Duration = Duration::from_secs(10);

/// This process's copy of a [`Job`](crate::stream::Job).
pub struct RunningJob {
    /// That of the sources, until a bounded job has read them.
    pub(super) engine: Option<Box<Engine>>,
    pub(super) sources: Box<Sources>,
    pub(super) tasks: Option<Box<Tasks<()>>>,
    pub(super) _purge: Option<Task<Infallible>>,
    pub(super) globals: Option<Box<Globals>>,
    pub(super) aligner: Option<Aligner>,
    pub(super) monitor: JobMonitor,
    pub(super) job: Arc<Blueprint>,
    #[cfg(feature = "metrics")]
    pub(super) _exporter: Task<()>,
}

impl RunningJob {
    /// A view of its counts and its tasks, for another thread or task.
    pub fn monitor(&self) -> JobMonitor {
        self.monitor.clone()
    }

    /// A handle for reading the rows of the table, running aggregate or process step of this name. For a
    /// process step, `V` is its state.
    ///
    /// # Errors
    /// If there is no such step, or it has other types.
    pub fn rows<K: Data, V: Data>(&self, step: &str) -> Result<RowQuery<K, V>> {
        self.step::<K, V>(step, false).map(RowQuery::new)
    }

    /// A handle for reading the open windows or sessions of the step of this name.
    ///
    /// # Errors
    /// If there is no such step, or it has other types.
    pub fn windows<K: Data, V: Data>(&self, step: &str) -> Result<WindowQuery<K, V>> {
        self.step::<K, V>(step, true).map(WindowQuery::new)
    }

    fn step<K: Data, V: Data>(&self, name: &str, has_windows: bool) -> Result<Step> {
        let queries = || Some(self.tasks.as_ref()?.queries());
        Step::find::<K, V>(&self.job, name, has_windows, queries)
    }

    /// Processes until a [bounded](crate::stream::Job::bounded) job is done in every copy, and
    /// otherwise for ever. Outages, rebalances and aborted transactions are dealt with here. The
    /// job's functions run on the calling task and on its [threads](crate::stream::Job::threads).
    ///
    /// # Errors
    /// At a bad record, by default. Also if a store fails, if input is gone before it was read, or if
    /// a bounded job has read its input before and more has come since. In that case all results of the
    /// earlier input are written first.
    ///
    /// # Cancel safety
    /// Cancel safe: the next call goes on where this one was. That is also how to stop: race it with
    /// a signal, then [`close`](Self::close).
    pub async fn run(&mut self) -> Result<()> {
        let (reading, mut all_read) = oneshot::channel::<()>();
        let read = async {
            let _reading = reading;
            let Some(engine) = &mut self.engine else {
                return Ok(Ok(()));
            };
            match engine.run(&mut *self.sources).await {
                // What the job did read is still processed to its end.
                Err(error) if error.kind() == ErrorKind::UnreadInput => return Ok(Err(error)),
                other => other?,
            };
            // The tasks may go on for long, and a member that is not polled would hold its group up.
            // All its work is committed, so a failure to leave loses nothing.
            if let Some(engine) = self.engine.take() {
                engine.close(&mut *self.sources, LEAVE_TIMEOUT).await.ok();
            }
            Result::Ok(Ok(()))
        };
        let process = async {
            let Some(tasks) = &mut self.tasks else {
                return Ok(());
            };
            tasks.run().await?;
            // The sources may take a while yet, and a member that is not polled would hold its group up.
            loop {
                tokio::select! {
                    biased;
                    _ = &mut all_read => return Ok(()),
                    ended = tasks.run() => ended?,
                }
            }
        };
        let follow = async {
            match &mut self.globals {
                Some(globals) => globals.follow().await,
                None => pending().await,
            }
        };
        let (read, process, follow) = (Box::pin(read), Box::pin(process), Box::pin(follow));
        let ended = tokio::select! {
            done = async { tokio::try_join!(read, process)?.0 } => done,
            Err(error) = follow => Err(error),
        };
        ended.map_err(|error| match error.kind() {
            ErrorKind::UnknownTopic => error.advise(
                "but if it is one of the job's own, the job was reset or deleted meanwhile, so restart this copy",
            ),
            _ => error,
        })
    }

    /// Commits what is processed, leaves the groups, closes the stores, and returns the final counts.
    /// An error loses nothing: the next owner does again whatever the last commit left out.
    ///
    /// # Cancel safety
    /// If cancelled, the last commits happen wholly or not at all, and the rest goes on in the background.
    pub async fn close(mut self, timeout: Duration) -> Result<JobStats> {
        let tasks = async {
            match self.tasks {
                Some(tasks) => tasks.close(timeout).await,
                None => Ok(()),
            }
        };
        let sources = async {
            let closed = match self.engine {
                Some(engine) => engine.close(&mut *self.sources, timeout / 4 * 3).await,
                None => Ok(()),
            };
            if let Some(aligner) = self.aligner {
                // If this goodbye is lost, peers stop waiting a few seconds later.
                aligner.close(timeout / 4).await.ok();
            }
            closed
        };
        let (sources, tasks) = tokio::join!(Box::pin(sources), Box::pin(tasks));
        sources.and(tasks).map(|()| self.monitor.stats())
    }
}

impl fmt::Debug for RunningJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunningJob")
            .field("tasks", &self.tasks)
            .finish_non_exhaustive()
    }
}
