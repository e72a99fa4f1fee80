//! Waiting for conditions, with deadlines.

use std::panic::Location;
use std::time::{Duration, Instant};

/// A deadline that only a real fault misses, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Tries `condition` until it holds, and panics at the deadline.
#[track_caller]
pub fn eventually(
    deadline: Duration,
    mut condition: impl AsyncFnMut() -> bool,
) -> impl Future<Output = ()> {
    eventually_some(deadline, async move || condition().await.then_some(()))
}

/// Tries `probe` until it gives a value, and panics at the deadline.
#[track_caller]
pub fn eventually_some<T>(
    deadline: Duration,
    mut probe: impl AsyncFnMut() -> Option<T>,
) -> impl Future<Output = T> {
    within(deadline, async move {
        let mut pace = Pace::new(Duration::MAX);
        loop {
            if let Some(value) = probe().await {
                return value;
            }
            pace.wait("a condition").await;
        }
    })
}

/// Awaits `future`, and panics at the deadline.
#[track_caller]
pub fn within<T>(deadline: Duration, future: impl Future<Output = T>) -> impl Future<Output = T> {
    let caller = Location::caller();
    async move {
        tokio::time::timeout(deadline, future)
            .await
            .unwrap_or_else(|_| panic!("{caller}: still waiting after {deadline:?}"))
    }
}

/// The pauses of a polling loop. Unlike an async closure, such a loop stays provably `Send`.
pub(crate) struct Pace {
    started: Instant,
    deadline: Duration,
}

impl Pace {
    pub fn new(deadline: Duration) -> Self {
        Self {
            started: Instant::now(),
            deadline,
        }
    }

    pub async fn wait(&mut self, what: &str) {
        let waited = self.started.elapsed();
        assert!(waited < self.deadline, "waited {waited:?} for {what}");
        let pause = (waited / 4).clamp(Duration::from_millis(5), Duration::from_millis(250));
        tokio::time::sleep(pause).await;
    }
}
