//! Where actors run, and the timers that let public futures work on any executor.

use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::thread;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::Sleep;

use crate::base::error::{Error, ErrorKind, Result};

/// A handle to the I/O runtime. It does not keep that runtime alive; a `Client` does.
#[derive(Clone, Debug)]
pub(crate) struct Runtime(Handle);

/// Stops the client's I/O thread when dropped, without waiting for it.
#[derive(Debug)]
pub(crate) struct ThreadGuard {
    _stop: oneshot::Sender<()>,
}

impl Runtime {
    /// Starts a thread of our own, so that an application that blocks cannot starve heartbeats.
    pub fn start() -> Result<(Self, ThreadGuard)> {
        let failed = |e| Error::usage(format!("could not start the client's I/O thread: {e}"));
        let (stop, stopped) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .enable_time()
            .thread_name("handover-work")
            .build()
            .map(|runtime| Background(Some(runtime)))
            .map_err(failed)?;
        let handle = runtime.get().handle().clone();
        thread::Builder::new()
            .name("handover-io".into())
            .spawn(move || drop(runtime.get().block_on(stopped)))
            .map_err(failed)?;
        Ok((Self(handle), ThreadGuard { _stop: stop }))
    }

    pub fn current() -> Result<Self> {
        Handle::try_current().map(Self).map_err(|_| {
            Error::config("use_current_runtime is set, but this is not inside a tokio runtime")
        })
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        future: impl Future<Output = T> + Send + 'static,
    ) -> Task<T> {
        Task(Some(self.0.spawn(future)))
    }

    /// Work that has started runs to its end even if the task is dropped.
    pub fn spawn_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Task<T> {
        Task(Some(self.0.spawn_blocking(work)))
    }

    pub fn sleep_until(&self, deadline: Instant) -> Sleep {
        let _context = self.0.enter();
        tokio::time::sleep_until(deadline.into())
    }

    pub fn sleep(&self, duration: Duration) -> Sleep {
        self.sleep_until(after(duration))
    }

    /// `None` if the time ran out first.
    pub async fn timeout<T>(&self, limit: Duration, future: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            value = future => Some(value),
            () = self.sleep(limit) => None,
        }
    }
}

/// At most so many threads for work that computes or blocks, which waits its turn in order.
#[derive(Debug)]
pub(crate) struct Pool(Background);

impl Pool {
    pub fn new(name: &str, threads: usize) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .max_blocking_threads(threads)
            .thread_name(name)
            // As much as a main thread has, where the same functions run with no pool.
            .thread_stack_size(8 << 20)
            .build()
            .map_err(|e| Error::usage(format!("could not prepare threads: {e}")))?;
        Ok(Self(Background(Some(runtime))))
    }

    /// Work that has started runs to its end even if the task is dropped.
    pub fn spawn<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Task<T> {
        Task(Some(self.0.get().spawn_blocking(work)))
    }
}

/// A plain drop would wait for blocking work, such as a DNS lookup that hangs.
#[derive(Debug)]
struct Background(Option<tokio::runtime::Runtime>);

impl Background {
    fn get(&self) -> &tokio::runtime::Runtime {
        self.0.as_ref().expect("taken only on drop")
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

/// The instant `duration` from now. Users pass `Duration::MAX` for "never", which `+` would panic on.
pub(crate) fn after(duration: Duration) -> Instant {
    const DECADE: Duration = Duration::from_secs(10 * 365 * 86_400);
    Instant::now() + duration.min(DECADE)
}

/// A spawned task that is cancelled when this is dropped.
#[derive(Debug)]
#[must_use = "dropping a task cancels it"]
pub(crate) struct Task<T>(Option<JoinHandle<T>>);

impl<T> Task<T> {
    /// Lets the task run on, for as long as the runtime does.
    pub fn detach(mut self) {
        self.0 = None;
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let handle = self.0.as_mut().expect("detaching consumes the task");
        Pin::new(handle).poll(cx).map_err(|e| {
            Error::new(
                ErrorKind::Closed,
                format!("a background task ended early: {e}"),
            )
            .fatal()
        })
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        if let Some(handle) = &self.0 {
            handle.abort();
        }
    }
}

/// Runs any of this crate's futures on the calling thread. This is the blocking API: no async
/// runtime is needed, because each client does its I/O on a thread of its own.
///
/// ```
/// # let cluster = handover::testing::Cluster::start()?;
/// # let bootstrap = cluster.bootstrap();
/// let client = handover::block_on(handover::Client::connect(bootstrap))?;
/// # Ok::<(), handover::Error>(())
/// ```
pub fn block_on<T>(future: impl IntoFuture<Output = T>) -> T {
    // Inside a tokio task, its cooperative budget would run out and never be refilled.
    crate::base::sync::block_on(tokio::task::unconstrained(future.into_future()))
}
