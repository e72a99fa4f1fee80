//! Ending a poll from another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Context;

use atomic_waker::AtomicWaker;

/// Makes a reader's current or next poll return [`Event::Wakeup`](crate::Event::Wakeup), from any thread.
///
/// It affects no other call, and several wakeups before one poll count as one.
#[derive(Clone, Debug)]
pub struct WakeupHandle(Arc<(AtomicBool, AtomicWaker)>);

impl WakeupHandle {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    /// Wakes the reader. Never blocks.
    pub fn wakeup(&self) {
        self.0.0.store(true, Ordering::SeqCst);
        self.0.1.wake();
    }

    pub(super) fn take(&self) -> bool {
        self.0.0.load(Ordering::Relaxed) && self.0.0.swap(false, Ordering::SeqCst)
    }

    /// Registers, then looks again, so that a wakeup in between is not missed.
    pub(crate) fn take_or_register(&self, cx: &Context<'_>) -> bool {
        self.0.1.register(cx.waker());
        self.0.0.swap(false, Ordering::SeqCst)
    }
}
