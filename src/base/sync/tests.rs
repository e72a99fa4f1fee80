use std::thread;

use super::*;
use crate::{Error, ErrorKind};

fn holding(item: Option<u32>) -> (Sender<u32>, Receiver<u32>) {
    let (mut sender, receiver) = Handover::new().split();
    if let Some(item) = item {
        sender.try_produce(item).unwrap();
    }
    (sender, receiver)
}

fn dawdle(random: &mut Option<fastrand::Rng>) {
    for _ in 0..random.as_mut().map_or(0, |random| random.u32(..2_000)) {
        std::hint::spin_loop();
    }
}

// No wait has a timer behind it, so a missed signal hangs the test.
#[test]
fn items_keep_their_order_whichever_side_is_slow() {
    const ITEMS: u32 = 2_000;
    for slow in 0..4 {
        let pace = |side: u64| (slow & side != 0).then(|| fastrand::Rng::with_seed(slow + side));
        let (mut sending, mut taking) = (pace(1), pace(2));
        let (mut sender, mut receiver) = holding(None);
        thread::spawn(move || {
            for mut item in 0..ITEMS {
                dawdle(&mut sending);
                while let Err(refused) = sender.blocking_produce(item) {
                    assert_eq!(refused.reason(), Refusal::Woken);
                    item = refused.into_item();
                }
            }
            sender.finish();
        });
        for expected in 0..ITEMS {
            dawdle(&mut taking);
            if expected % 7 == 0 {
                receiver.producer_waker().wake();
            }
            assert_eq!(receiver.blocking_take().unwrap(), expected);
        }
        assert!(matches!(receiver.blocking_take(), Err(Ended::Finished)));
    }
}

#[test]
fn an_error_replaces_the_waiting_item_and_outlasts_a_close() {
    for waiting in [None, Some(1)] {
        let (mut sender, mut receiver) = holding(waiting);
        sender.report_error(Error::usage("first"));
        sender.report_error(Error::config("second"));
        for _ in 0..2 {
            let end = receiver.blocking_take().unwrap_err();
            assert!(matches!(end, Ended::Failed(error) if error.kind() == ErrorKind::Usage));
            receiver.close();
        }
        assert_eq!(sender.try_produce(2).unwrap_err().reason(), Refusal::Closed);
    }
}

#[test]
fn a_close_discards_the_waiting_item_and_outlasts_an_error() {
    for waiting in [None, Some(1)] {
        let (mut sender, mut receiver) = holding(waiting);
        sender.close();
        sender.report_error(Error::usage("late"));
        assert!(matches!(receiver.try_take(), Err(Ended::Closed)));
        assert_eq!(sender.blocking_produce(2).unwrap_err().into_item(), 2);
    }
}

#[test]
fn wakeups_do_not_add_up_and_an_empty_slot_swallows_them() {
    let (mut sender, mut receiver) = holding(None);
    let waker = sender.producer_waker();
    waker.wake();
    assert!(matches!(receiver.try_take(), Ok(None)));
    sender.blocking_produce(1).unwrap();
    assert_eq!(sender.try_produce(2).unwrap_err().reason(), Refusal::Full);
    waker.wake();
    waker.wake();
    assert_eq!(
        sender.blocking_produce(2).unwrap_err().reason(),
        Refusal::Woken
    );
    assert_eq!(sender.try_produce(2).unwrap_err().reason(), Refusal::Full);
}

#[tokio::test]
async fn the_async_ends_work_across_tasks() {
    let (mut sender, mut receiver) = holding(Some(1));
    let producer = tokio::spawn(async move {
        sender.produce(&mut Some(2)).await.unwrap();
        let mut last = Some(3);
        (sender.produce(&mut last).await, last)
    });
    assert_eq!(receiver.take().await.unwrap(), 1);
    tokio::task::yield_now().await;
    drop(receiver);
    assert_eq!(producer.await.unwrap(), (Err(Refusal::Closed), Some(3)));
}
