//! The primitives under the handover. `tests/loom` puts loom's in their place, so the model checker
//! runs the code that ships.

use std::pin::pin;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

pub(super) use atomic_waker::AtomicWaker;
pub(super) use std::sync::Arc;
pub(super) use std::sync::atomic::AtomicU8;

/// A cell with loom's closure interface, which lets the model see where each access ends.
pub(super) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub(super) fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    pub(super) fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(self.0.get())
    }
}

/// Runs a future to completion on the calling thread, which sleeps while the future waits.
pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    thread_local! {
        static WAKER: Waker = Arc::new(Unpark(thread::current())).into();
    }
    let mut future = pin!(future);
    let waker = WAKER.with(Waker::clone);
    let mut parked = false;
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            if parked {
                // If this call is nested in another, it may have used up a wakeup meant for that one.
                waker.wake();
            }
            return output;
        }
        thread::park();
        parked = true;
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
