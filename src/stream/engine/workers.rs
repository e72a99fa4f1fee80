//! The threads that run an application's functions while the engine's own task feeds and commits.

use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use crate::base::error::Result;
use crate::base::runtime::{Pool, Task};

/// Work that takes less is done on the spot, since two threads would have to wake for it.
const WORTH_SENDING: Duration = Duration::from_micros(200);

/// With a count of one there are no threads, and all work is done on the spot.
#[derive(Clone, Debug, Default)]
pub(crate) struct Workers(Option<(Arc<Pool>, usize)>);

impl Workers {
    /// Threads start when there is work for them, and end when there has been none for a while.
    pub fn new(count: usize) -> Result<Self> {
        let pool = (count > 1).then(|| Pool::new("handover-job", count));
        Ok(Self(pool.transpose()?.map(|pool| (Arc::new(pool), count))))
    }

    /// One for each core that the process may use.
    pub fn cores() -> usize {
        std::thread::available_parallelism().map_or(1, NonZero::get)
    }

    pub fn count(&self) -> usize {
        self.0.as_ref().map_or(1, |(_, count)| *count)
    }

    /// The pool, unless work that is expected to take this long is better done on the spot.
    pub fn for_work(&self, expected: Duration) -> Option<Sender<'_>> {
        let pool = self.0.as_ref().filter(|_| expected >= WORTH_SENDING);
        pool.map(|(pool, _)| Sender(pool))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Sender<'a>(&'a Pool);

impl Sender<'_> {
    /// The work sees the caller's tokio runtime and log subscriber, as it would on the spot.
    pub fn send<T: Send + 'static>(self, work: impl FnOnce() -> T + Send + 'static) -> Away<T> {
        let runtime = tokio::runtime::Handle::try_current().ok();
        let log = tracing::dispatcher::get_default(Clone::clone);
        Away(self.0.spawn(move || {
            let _runtime = runtime.as_ref().map(tokio::runtime::Handle::enter);
            tracing::dispatcher::with_default(&log, || catch_unwind(AssertUnwindSafe(work)))
        }))
    }
}

/// Work on another thread. Its panic goes on in whoever takes its result. Once begun, it runs to its
/// end even if this is dropped.
pub(crate) struct Away<T>(Task<std::thread::Result<T>>);

impl<T> Future for Away<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let ended = ready!(Pin::new(&mut self.0).poll(cx))?;
        Poll::Ready(Ok(ended.unwrap_or_else(|panic| resume_unwind(panic))))
    }
}

/// How long one item of some kind of work has been taking.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cost(Option<Duration>);

impl Cost {
    /// It follows a rise at once and a fall slowly, since costly items may be mixed with cheap ones.
    pub fn observe(&mut self, items: usize, took: Duration) {
        let each = took / u32::try_from(items).unwrap_or(u32::MAX).max(1);
        self.0 = Some(self.0.map_or(each, |old| each.max((old + each) / 2)));
    }

    /// `None` before the first observation.
    pub fn of(self, items: usize) -> Option<Duration> {
        let items = u32::try_from(items).unwrap_or(u32::MAX);
        self.0.map(|each| each.saturating_mul(items))
    }
}
