//! A handler's call on one unit. Each poll of it runs on the spot or on a worker, so a call that
//! waits holds no thread.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::{Duration, Instant};

use atomic_waker::AtomicWaker;

use crate::base::error::Result;
use crate::stream::engine::{Away, Sender};
use crate::stream::task::handler::Handler;
use crate::stream::task::inputs::Unit;

/// A call that waits is polled this often even so, which lets it report a stall.
const NUDGE_EVERY: Duration = Duration::from_secs(1);

/// Gives back the handler and the unit, with the number of its records that are done.
pub(super) type Outcome = Result<(Box<dyn Handler>, Unit, usize)>;
type Call = Pin<Box<dyn Future<Output = Outcome> + Send>>;

pub(super) struct Work {
    place: Place,
    signal: Arc<Signal>,
    polled: Instant,
    /// The time in its polls.
    pub took: Duration,
}

enum Place {
    Here(Call),
    Away(Away<(Call, Poll<Outcome>, Duration)>),
    Nowhere,
}

/// Tells this call's wakeups from the runner's others, each of which would cost a trip to a worker.
struct Signal {
    is_woken: AtomicBool,
    runner: AtomicWaker,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Ordering::Release);
        self.runner.wake();
    }
}

impl Work {
    pub fn new(call: impl Future<Output = Outcome> + Send + 'static) -> Self {
        Self {
            place: Place::Here(Box::pin(call)),
            signal: Arc::new(Signal {
                is_woken: AtomicBool::new(true),
                runner: AtomicWaker::new(),
            }),
            polled: Instant::now(),
            took: Duration::ZERO,
        }
    }

    pub fn is_away(&self) -> bool {
        matches!(self.place, Place::Away(_))
    }

    /// Polls the call if it is here and has been woken: on a worker, if one is given.
    pub fn poll(&mut self, worker: Option<Sender<'_>>, cx: &mut Context<'_>) -> Poll<Outcome> {
        self.signal.runner.register(cx.waker());
        if self.is_away() || !self.is_due() {
            return Poll::Pending;
        }
        let Place::Here(mut call) = std::mem::replace(&mut self.place, Place::Nowhere) else {
            return Poll::Pending;
        };
        let waker = Waker::from(self.signal.clone());
        let poll = move || {
            let began = Instant::now();
            let outcome = call.as_mut().poll(&mut Context::from_waker(&waker));
            (call, outcome, began.elapsed())
        };
        match worker {
            None => self.take_back(poll()),
            Some(worker) => {
                self.place = Place::Away(worker.send(poll));
                Poll::Pending
            }
        }
    }

    /// Waits until the call is not on a worker. Gives its outcome if it ended there.
    pub fn poll_return(&mut self, cx: &mut Context<'_>) -> Poll<Option<Outcome>> {
        // Taken out first, since a panic comes through here.
        let mut away = match std::mem::replace(&mut self.place, Place::Nowhere) {
            Place::Away(away) => away,
            place => {
                self.place = place;
                return Poll::Ready(None);
            }
        };
        let returned = Pin::new(&mut away).poll(cx);
        if returned.is_pending() {
            self.place = Place::Away(away);
        }
        Poll::Ready(match ready!(returned).map(|back| self.take_back(back)) {
            Ok(Poll::Pending) => None,
            Ok(Poll::Ready(outcome)) => Some(outcome),
            Err(error) => Some(Err(error)),
        })
    }

    fn is_due(&mut self) -> bool {
        let is_woken = self.signal.is_woken.swap(false, Ordering::Acquire);
        let is_due = is_woken || self.polled.elapsed() >= NUDGE_EVERY;
        if is_due {
            self.polled = Instant::now();
        }
        is_due
    }

    fn take_back(
        &mut self,
        (call, outcome, took): (Call, Poll<Outcome>, Duration),
    ) -> Poll<Outcome> {
        self.took += took;
        if outcome.is_pending() {
            self.place = Place::Here(call);
        }
        outcome
    }
}
