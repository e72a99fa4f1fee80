//! One atomic word says who owns the cell and how the exchange ended.
//!
//! - `FULL` clear: the sender owns the cell. Only the sender sets the bit, with release order.
//! - `FULL` set: the receiver owns the cell. Only the receiver clears the bit, with release order.
//! - `CLOSED`, `FAILED` and `FINISHED` are never cleared. The first one set is the cause.
//!
//! Neither end can be cloned and both take `&mut self`, so each role has one thread at a time. A side
//! that must wait registers its waker and then looks again, so no signal can fall in between.
#![allow(unsafe_code)]

use std::fmt;
use std::future::poll_fn;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::task::{Context, Poll};

use super::shim::{Arc, AtomicU8, AtomicWaker, UnsafeCell, block_on};
use crate::Error;

const FULL: u8 = 1;
const WOKEN: u8 = 1 << 1;
const CLOSED: u8 = 1 << 2;
const FAILED: u8 = 1 << 3;
const FINISHED: u8 = 1 << 4;
const ENDED: u8 = CLOSED | FAILED | FINISHED;

/// A lock-free slot for one item, between one producer and one consumer.
///
/// The producer prepares the next item while the consumer works on the last, and waits when it gets
/// further ahead. Both ends have async, blocking and non-blocking calls, and none of them allocates.
///
/// | Ending | The waiting item | The receiver sees |
/// |---|---|---|
/// | [`Sender::finish`] | is delivered | [`Ended::Finished`] |
/// | [`Sender::report_error`] | is discarded | [`Ended::Failed`] |
/// | `close` or drop, on either end | is discarded | [`Ended::Closed`] |
///
/// The first ending wins, and every later call reports it again.
///
/// ```
/// use handover::sync::{Ended, Handover};
///
/// let (mut sender, mut receiver) = Handover::new().split();
/// std::thread::spawn(move || {
///     for n in 1..=3 {
///         sender.blocking_produce(n).expect("the receiver is still there");
///     }
///     sender.finish();
/// });
/// let items: Vec<i32> = std::iter::from_fn(|| receiver.blocking_take().ok()).collect();
/// assert_eq!(items, [1, 2, 3]);
/// assert!(matches!(receiver.blocking_take(), Err(Ended::Finished)));
/// ```
pub struct Handover<T> {
    signals: Arc<Signals>,
    cell: UnsafeCell<Option<T>>,
    error: OnceLock<Error>,
}

// SAFETY: `FULL` gives the cell to one thread at a time, and items are only moved, never shared.
unsafe impl<T: Send> Sync for Handover<T> {}

/// Kept apart from the cell so that a [`ProducerWaker`] has no item type and keeps no item alive.
struct Signals {
    state: AtomicU8,
    sender: AtomicWaker,
    receiver: AtomicWaker,
}

impl<T> Handover<T> {
    /// An empty slot.
    pub fn new() -> Self {
        Self {
            signals: Arc::new(Signals {
                state: AtomicU8::new(0),
                sender: AtomicWaker::new(),
                receiver: AtomicWaker::new(),
            }),
            cell: UnsafeCell::new(None),
            error: OnceLock::new(),
        }
    }

    /// The slot's two ends.
    pub fn split(self) -> (Sender<T>, Receiver<T>) {
        let slot = Arc::new(self);
        (Sender(slot.clone()), Receiver(slot))
    }

    fn state(&self) -> u8 {
        self.signals.state.load(Acquire)
    }

    /// Records `cause` unless there is one already.
    fn end(&self, cause: u8) {
        let first = |state| (state & ENDED == 0).then_some(state | cause);
        let signals = &self.signals;
        if signals.state.fetch_update(AcqRel, Acquire, first).is_ok() {
            signals.sender.wake();
            signals.receiver.wake();
        }
    }

    /// # Safety
    /// The caller's end must own the cell.
    unsafe fn replace(&self, item: Option<T>) -> Option<T> {
        // SAFETY: the owner's access is exclusive.
        self.cell.with_mut(|cell| unsafe { cell.replace(item) })
    }
}

impl<T> Default for Handover<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// The producing end of a [`Handover`]. Dropping it closes the slot.
pub struct Sender<T>(Arc<Handover<T>>);

impl<T> Sender<T> {
    /// Waits for the slot to be empty and moves the item out of `item` into it.
    ///
    /// A refused item stays in `item`. With `None` this only waits.
    ///
    /// # Cancel safety
    /// The item leaves `item` in the step that stores it, so dropping the future loses nothing.
    pub async fn produce(&mut self, item: &mut Option<T>) -> Result<(), Refusal> {
        poll_fn(|cx| self.poll_vacant(cx)).await?;
        let offered = item.take().map_or(Ok(()), |next| self.try_produce(next));
        offered.map_err(|refused| {
            *item = Some(refused.item);
            refused.reason
        })
    }

    /// Blocks the thread until the item is stored or refused.
    pub fn blocking_produce(&mut self, item: T) -> Result<(), Refused<T>> {
        match block_on(poll_fn(|cx| self.poll_vacant(cx))) {
            Ok(()) => self.try_produce(item),
            Err(reason) => Err(Refused { item, reason }),
        }
    }

    /// Stores the item if the slot is empty now. Uses up a pending wakeup either way.
    pub fn try_produce(&mut self, item: T) -> Result<(), Refused<T>> {
        let (slot, state) = (&self.0, &self.0.signals.state);
        let before = state.fetch_and(!WOKEN, AcqRel);
        if let Err(reason) = vacancy(before) {
            return Err(Refused { item, reason });
        }
        // SAFETY: `FULL` is clear and only this end sets it.
        unsafe { slot.replace(Some(item)) };
        let fill = |state| (state & ENDED == 0).then_some(state | FULL);
        if state.fetch_update(AcqRel, Acquire, fill).is_ok() {
            slot.signals.receiver.wake();
            return Ok(());
        }
        // SAFETY: the receiver closed first, so `FULL` is still clear.
        let item = unsafe { slot.replace(None) };
        let reason = Refusal::Closed;
        item.map_or(Ok(()), |item| Err(Refused { item, reason }))
    }

    /// Ready once the slot is empty, so that [`try_produce`](Self::try_produce) can only fail by a close.
    ///
    /// Use it to wait for room beside other events, and to build the item at the last moment.
    pub fn poll_vacant(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        let signals = &self.0.signals;
        let mut seen = vacancy(self.0.state());
        if seen == Err(Refusal::Full) {
            signals.sender.register(cx.waker());
            seen = vacancy(self.0.state());
        }
        match seen {
            Err(Refusal::Full) => return Poll::Pending,
            Err(Refusal::Woken) => drop(signals.state.fetch_and(!WOKEN, AcqRel)),
            _ => {}
        }
        Poll::Ready(seen)
    }

    /// A handle with which any thread can interrupt this end's wait.
    pub fn producer_waker(&self) -> ProducerWaker {
        ProducerWaker(self.0.signals.clone())
    }

    /// Ends the exchange after the waiting item has been taken.
    pub fn finish(&mut self) {
        self.0.end(FINISHED);
    }

    /// Ends the exchange with `error`, which the receiver gets in place of the waiting item.
    pub fn report_error(&mut self, error: Error) {
        self.0.error.get_or_init(|| error);
        self.0.end(FAILED);
    }

    /// Ends the exchange. The waiting item is not delivered.
    pub fn close(&mut self) {
        self.0.end(CLOSED);
    }
}

fn vacancy(state: u8) -> Result<(), Refusal> {
    match (state & ENDED != 0, state & FULL != 0, state & WOKEN != 0) {
        (true, _, _) => Err(Refusal::Closed),
        (_, false, _) => Ok(()),
        (_, true, true) => Err(Refusal::Woken),
        (_, true, false) => Err(Refusal::Full),
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.close();
    }
}

/// The consuming end of a [`Handover`]. Dropping it closes the slot.
pub struct Receiver<T>(Arc<Handover<T>>);

impl<T> Receiver<T> {
    /// Waits for an item or the end. Taking an item frees the producer.
    ///
    /// # Cancel safety
    /// The item leaves the slot in the step that returns it, so dropping the future loses nothing.
    pub async fn take(&mut self) -> Result<T, Ended> {
        poll_fn(|cx| self.poll_take(cx)).await
    }

    /// Blocks the thread until there is an item or the exchange has ended.
    pub fn blocking_take(&mut self) -> Result<T, Ended> {
        block_on(self.take())
    }

    /// Takes the waiting item, if there is one.
    pub fn try_take(&mut self) -> Result<Option<T>, Ended> {
        let state = self.0.state();
        let item = self.empty(state);
        if state & CLOSED != 0 {
            Err(Ended::Closed)
        } else if state & FAILED != 0
            && let Some(error) = self.0.error.get()
        {
            Err(Ended::Failed(error.clone()))
        } else if state & FINISHED != 0 && item.is_none() {
            Err(Ended::Finished)
        } else {
            Ok(item)
        }
    }

    /// The polling form of [`take`](Self::take).
    pub fn poll_take(&mut self, cx: &mut Context<'_>) -> Poll<Result<T, Ended>> {
        let taken = self.try_take().transpose().or_else(|| {
            self.0.signals.receiver.register(cx.waker());
            self.try_take().transpose()
        });
        taken.map_or(Poll::Pending, Poll::Ready)
    }

    /// A handle with which any thread can interrupt the sender's wait.
    pub fn producer_waker(&self) -> ProducerWaker {
        ProducerWaker(self.0.signals.clone())
    }

    /// Ends the exchange and drops the waiting item.
    pub fn close(&mut self) {
        self.0.end(CLOSED);
        self.empty(self.0.state());
    }

    /// `state` must have been read since this end last cleared `FULL`.
    fn empty(&mut self, state: u8) -> Option<T> {
        if state & FULL == 0 {
            return None;
        }
        // SAFETY: `FULL` is set and only this end clears it.
        let item = unsafe { self.0.replace(None) };
        self.0.signals.state.fetch_and(!FULL, AcqRel);
        self.0.signals.sender.wake();
        item
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.close();
    }
}

/// Interrupts a producer that waits for room, so that it can attend to something else.
#[derive(Clone)]
pub struct ProducerWaker(Arc<Signals>);

impl ProducerWaker {
    /// Makes the current or next produce call return [`Refusal::Woken`] instead of waiting.
    ///
    /// Wakeups do not add up, a call that finds room uses one up, and the receiver never sees them.
    /// So check for other work after every produce call, whatever it returns.
    pub fn wake(&self) {
        self.0.state.fetch_or(WOKEN, AcqRel);
        self.0.sender.wake();
    }
}

/// Why an item was not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// The slot is full. Only [`Sender::try_produce`] says this; the other calls wait.
    Full,
    /// The slot is full and a [`ProducerWaker`] cut the wait short.
    Woken,
    /// The exchange has ended, for whatever cause.
    Closed,
}

/// An item that was not stored, on its way back to the caller.
pub struct Refused<T> {
    item: T,
    reason: Refusal,
}

impl<T> Refused<T> {
    /// Why it was not stored.
    pub fn reason(&self) -> Refusal {
        self.reason
    }

    /// The item.
    pub fn into_item(self) -> T {
        self.item
    }
}

/// Why no more items will come.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Ended {
    /// The sender finished, and everything it stored was delivered.
    Finished,
    /// An end was closed or dropped.
    Closed,
    /// The sender reported this error.
    Failed(Error),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Full => "the handover is full",
            Self::Woken => "the producer was woken while the handover was full",
            Self::Closed => "the handover is closed",
        })
    }
}

impl<T> fmt::Display for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reason.fmt(f)
    }
}

impl fmt::Display for Ended {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Finished => f.write_str("the handover's producer has finished"),
            Self::Closed => Refusal::Closed.fmt(f),
            Self::Failed(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Refusal {}
impl<T> std::error::Error for Refused<T> {}
impl std::error::Error for Ended {}

// Written out so that the item type need not be `Debug`.
impl<T> fmt::Debug for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Refused").field(&self.reason).finish()
    }
}

macro_rules! opaque_debug {
    ($($name:ident $(<$item:ident>)?),*) => {$(
        impl$(<$item>)? fmt::Debug for $name$(<$item>)? {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}
opaque_debug!(Handover<T>, Sender<T>, Receiver<T>, ProducerWaker);
