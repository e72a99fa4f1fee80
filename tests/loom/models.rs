//! Runs the shipped handover under loom, which tries the interleavings of each small scenario and
//! fails on a data race, a leak or a thread that sleeps forever.

#[path = "../../src/base/sync/handover.rs"]
mod slot;

mod shim {
    pub(crate) use loom::cell::UnsafeCell;
    pub(crate) use loom::future::block_on;
    pub(crate) use loom::sync::Arc;
    pub(crate) use loom::sync::atomic::AtomicU8;

    /// The contract of `atomic-waker`. Loom's own version retries by yielding, which multiplies the runs.
    pub(crate) struct AtomicWaker(loom::sync::Mutex<Option<std::task::Waker>>);

    impl AtomicWaker {
        pub(crate) fn new() -> Self {
            Self(loom::sync::Mutex::new(None))
        }

        pub(crate) fn register(&self, waker: &std::task::Waker) {
            self.0.lock().unwrap().replace(waker.clone());
        }

        pub(crate) fn wake(&self) {
            let waker = self.0.lock().unwrap().take();
            waker.into_iter().for_each(std::task::Waker::wake);
        }
    }
}

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

use loom::sync::atomic::AtomicBool;
use loom::sync::{Arc, Mutex};
use loom::thread;
use slot::{Ended, Handover, Receiver, Refusal, Sender};

/// Stands in for the crate's error, which the handover only stores and clones.
type Error = String;

/// Loom fails a run that leaks or frees one of these twice.
type Item = Arc<u8>;

fn model(scenario: impl Fn() + Send + Sync + 'static) {
    model_with_preemptions(3, scenario);
}

/// `LOOM_MAX_PREEMPTIONS` overrides the bound.
fn model_with_preemptions(bound: usize, scenario: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(bound);
    builder.check(scenario);
}

fn empty() -> (Sender<Item>, Receiver<Item>) {
    Handover::new().split()
}

fn full() -> (Sender<Item>, Receiver<Item>) {
    let (mut sender, receiver) = empty();
    sender.try_produce(Arc::new(1)).unwrap();
    (sender, receiver)
}

fn drain(receiver: &mut Receiver<Item>) -> (Vec<u8>, Ended) {
    let mut items = Vec::new();
    loop {
        match receiver.blocking_take() {
            Ok(item) => items.push(*item),
            Err(end) => return (items, end),
        }
    }
}

/// Polls once with a waker that leads nowhere, then drops the future.
fn cancel<F: Future>(future: F) -> Poll<F::Output> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}

#[test]
fn items_arrive_in_order_and_finish_drains() {
    model(|| {
        let (mut sender, mut receiver) = full();
        thread::spawn(move || {
            sender.blocking_produce(Arc::new(2)).unwrap();
            sender.finish();
        });
        let (items, end) = drain(&mut receiver);
        assert_eq!(items, [1, 2]);
        assert!(matches!(end, Ended::Finished));
    });
}

#[test]
fn an_error_wakes_the_receiver_and_repeats() {
    for start in [empty, full] {
        model(move || {
            let (mut sender, mut receiver) = start();
            thread::spawn(move || sender.report_error("broken".into()));
            assert!(matches!(drain(&mut receiver).1, Ended::Failed(_)));
            assert!(matches!(receiver.try_take(), Err(Ended::Failed(_))));
        });
    }
}

#[test]
fn dropping_the_sender_wakes_the_receiver() {
    for start in [empty, full] {
        model(move || {
            let (sender, mut receiver) = start();
            thread::spawn(move || drop(sender));
            assert!(matches!(drain(&mut receiver).1, Ended::Closed));
        });
    }
}

#[test]
fn closing_the_receiver_returns_the_waiting_producers_item() {
    model(|| {
        let (mut sender, receiver) = full();
        thread::spawn(move || drop(receiver));
        let refused = sender.blocking_produce(Arc::new(2)).unwrap_err();
        assert_eq!(refused.reason(), Refusal::Closed);
        assert_eq!(*refused.into_item(), 2);
    });
}

#[test]
fn an_item_racing_a_close_is_returned_or_dropped_at_once() {
    model(|| {
        let (mut sender, mut receiver) = empty();
        let item = Arc::new(1);
        let closer = thread::spawn(move || receiver.close());
        let outcome = sender.try_produce(item.clone());
        closer.join().unwrap();
        assert_eq!(Arc::strong_count(&item), 1 + usize::from(outcome.is_err()));
    });
}

#[test]
fn an_error_racing_a_close_leaves_one_cause() {
    model(|| {
        let (mut sender, mut receiver) = full();
        let reporter = thread::spawn(move || sender.report_error("broken".into()));
        receiver.close();
        let first = receiver.try_take().unwrap_err().to_string();
        reporter.join().unwrap();
        assert_eq!(receiver.try_take().unwrap_err().to_string(), first);
    });
}

#[test]
fn one_wakeup_aborts_exactly_one_produce() {
    model(|| {
        let (mut sender, receiver) = full();
        let waker = receiver.producer_waker();
        thread::spawn(move || waker.wake());
        let refused = sender.blocking_produce(Arc::new(2)).unwrap_err();
        assert_eq!(refused.reason(), Refusal::Woken);
        let mut item = Some(refused.into_item());
        assert!(cancel(sender.produce(&mut item)).is_pending());
        assert_eq!(item.as_deref(), Some(&2));
    });
}

#[test]
fn a_swallowed_wakeup_still_publishes_what_preceded_it() {
    model(|| {
        let (mut sender, _receiver) = empty();
        let (waker, work) = (sender.producer_waker(), Arc::new(AtomicBool::new(false)));
        let posted = work.clone();
        thread::spawn(move || {
            posted.store(true, Relaxed);
            waker.wake();
        });
        sender.blocking_produce(Arc::new(1)).unwrap();
        if !work.load(Relaxed) {
            let refused = sender.blocking_produce(Arc::new(2)).unwrap_err();
            assert_eq!(refused.reason(), Refusal::Woken);
            assert!(work.load(Relaxed));
        }
    });
}

#[test]
fn a_cancelled_take_loses_nothing_and_its_waker_is_replaced() {
    model(|| {
        let (mut sender, mut receiver) = empty();
        thread::spawn(move || {
            sender.try_produce(Arc::new(1)).unwrap();
            sender.finish();
        });
        let item = match cancel(receiver.take()) {
            Poll::Ready(item) => item,
            Poll::Pending => receiver.blocking_take(),
        };
        assert_eq!(*item.unwrap(), 1);
    });
}

#[test]
fn two_putters_with_a_wakeup_and_a_cancellation_lose_nothing() {
    model_with_preemptions(1, || {
        let (sender, mut receiver) = empty();
        let waker = sender.producer_waker();
        let sender = Arc::new(Mutex::new(sender));
        let putters = [1, 2].map(|n| {
            let sender = sender.clone();
            thread::spawn(move || {
                let (mut sender, mut item) = (sender.lock().unwrap(), Some(Arc::new(n)));
                let _ = cancel(sender.produce(&mut item));
                while item.is_some() {
                    let outcome = shim::block_on(sender.produce(&mut item));
                    assert_ne!(outcome, Err(Refusal::Closed));
                }
            })
        });
        waker.wake();
        let taken = [(); 2].map(|()| *receiver.blocking_take().unwrap());
        assert!(taken == [1, 2] || taken == [2, 1]);
        for putter in putters {
            putter.join().unwrap();
        }
        sender.lock().unwrap().close();
        assert!(matches!(receiver.try_take(), Err(Ended::Closed)));
    });
}
