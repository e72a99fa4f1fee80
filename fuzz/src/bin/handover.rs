//! Drives both ends of the handover against a model. The items own memory, so that the address
//! sanitizer sees one that is freed twice, used after that or leaked.

#![no_main]

use handover::sync::{Ended, Handover};

libfuzzer_sys::fuzz_target!(|steps: &[u8]| {
    let (sender, receiver) = Handover::<Box<usize>>::new().split();
    let waker = receiver.producer_waker();
    let (mut sender, mut receiver) = (Some(sender), Some(receiver));
    let (mut slot, mut is_open) = (None, true);
    for (number, step) in steps.iter().enumerate() {
        match (step % 64, &mut sender, &mut receiver) {
            (0, Some(sender), _) => sender.finish(),
            (1, Some(sender), _) => sender.report_error(handover::Error::application("failed")),
            (2, Some(sender), _) => sender.close(),
            (3, _, Some(receiver)) => {
                receiver.close();
                slot = None;
            }
            (4, ..) => sender = None,
            (5, ..) => receiver = None,
            (6..12, ..) => waker.wake(),
            (12..38, Some(sender), _) => match sender.try_produce(Box::new(number)) {
                Ok(()) => assert!(is_open && slot.replace(number).is_none()),
                Err(refused) => assert_eq!(*refused.into_item(), number),
            },
            (38.., _, Some(receiver)) => match receiver.try_take() {
                Ok(item) => assert_eq!(item.map(|it| *it), slot.take()),
                Err(Ended::Finished) => assert!(!is_open && slot.is_none()),
                Err(_) => assert!(!is_open),
            },
            _ => {}
        }
        is_open &= step % 64 >= 6;
    }
});
