//! Records that are acknowledged one by one.

use std::time::Duration;

use handover::{Ack, ErrorKind, Event, GroupConsumer, GroupProtocol, Start};
use protocol_tests::{CapturedLog, PATIENCE};

use crate::bed::{Bed, hold, next_batch, until};

/// The acknowledgements of the next `count` records.
async fn take(consumer: &mut GroupConsumer, count: usize) -> Vec<(i32, i64, Ack)> {
    let mut taken = Vec::new();
    while taken.len() < count {
        let batch = next_batch(consumer).await;
        let records = consumer.track(&batch).unwrap().into_iter();
        taken.extend(records.map(|(r, ack)| (r.partition().partition(), r.offset(), ack)));
    }
    assert_eq!(taken.len(), count);
    taken
}

#[tokio::test]
async fn closing_names_the_records_that_were_not_acknowledged() {
    for dropped in [false, true] {
        let bed = Bed::new(GroupProtocol::Classic, 1).await;
        bed.write([0], 10).await;
        let mut consumer = bed.member("a").await;
        let mut taken = take(&mut consumer, 10).await;
        let left = taken.drain(4..7).collect::<Vec<_>>();
        let _held = (!dropped).then_some(left);
        taken.into_iter().for_each(|(.., ack)| ack.ack());
        let error = consumer.close(Duration::from_secs(8)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout);
        assert_eq!(
            (error.partition(), error.offset()),
            (Some(&bed.partition(0)), Some(4))
        );
        assert!(error.to_string().contains("3 records"), "{error}");
        assert_eq!(bed.committed(0).await, Some(4));
    }
}

#[tokio::test]
async fn a_partition_with_dropped_acknowledgements_is_logged_once_and_retried_alone() {
    let bed = Bed::new(GroupProtocol::Classic, 2).await;
    bed.write(0..2, 50).await;
    let mut consumer = bed.member("a").await;
    let log = CapturedLog::start();
    for (partition, offset, ack) in take(&mut consumer, 100).await {
        if partition == 1 || offset < 10 {
            ack.ack();
        }
    }
    assert_eq!(log.text().matches("WARN").count(), 1, "{}", log.text());

    consumer.seek(&bed.partition(0), Start::Offset(10)).unwrap();
    for (partition, _, ack) in take(&mut consumer, 40).await {
        assert_eq!(partition, 0);
        ack.ack();
    }
    consumer.close(PATIENCE).await.unwrap();
    assert_eq!(
        (bed.committed(0).await, bed.committed(1).await),
        (Some(50), Some(50))
    );
}

#[tokio::test]
async fn at_the_bound_only_rebalances_and_wakeups_come_until_a_record_is_acknowledged() {
    let bed = Bed::new(GroupProtocol::Classic, 2).await;
    bed.write(0..2, 500).await;
    let builder = bed.builder("a").await.max_unacked(100);
    let mut consumer = builder.drain_timeout(2 * PATIENCE).build().unwrap();
    let mut taken = take(&mut consumer, 100).await;

    let mut other = bed.member("b").await;
    let revoked = until(&mut consumer, |event| match event {
        Event::Records(_) => panic!("past the bound"),
        event => matches!(event, Event::Revoking(_)).then_some(()),
    });
    tokio::select! { () = revoked => {}, () = hold(&mut other, 1) => unreachable!() }
    consumer.wakeup_handle().wakeup();
    assert!(matches!(consumer.poll().await.unwrap(), Event::Wakeup));

    let some = taken.split_off(93);
    let acknowledge = async { some.into_iter().for_each(|(.., ack)| ack.ack()) };
    tokio::join!(biased; take(&mut consumer, 7), acknowledge);
}

#[tokio::test]
async fn acknowledgements_that_no_longer_count_take_no_room() {
    let bed = Bed::new(GroupProtocol::Classic, 1).await;
    let other = bed.kafka.topic(1).await;
    bed.write([0], 50).await;
    bed.write_to(&other, [0], 50, "other").await;
    let builder = bed.builder("a").await.max_unacked(10);
    let mut consumer = builder.drain_timeout(Duration::ZERO).build().unwrap();
    let _before_the_seek = take(&mut consumer, 10).await;
    consumer.seek(&bed.partition(0), Start::Offset(0)).unwrap();
    let _before_the_rewind = take(&mut consumer, 10).await;
    consumer.rewind().await.unwrap();
    let _revoked = take(&mut consumer, 10).await;
    consumer.subscribe([&other]).unwrap();
    take(&mut consumer, 10).await;
}
