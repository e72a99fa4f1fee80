//! Changing what a running member reads.

use std::collections::BTreeSet;

use handover::{ErrorKind, Event, GroupConsumer, GroupProtocol, OffsetReset};

use crate::bed::{Bed, hold, next_batch, next_error, until};

under_both_protocols! {
    a_running_member_moves_from_topics_to_a_pattern_and_back,
    a_topic_that_one_member_drops_goes_to_another_where_it_stood,
}

/// The topics and offsets of the next `count` records.
async fn read(consumer: &mut GroupConsumer, count: usize) -> BTreeSet<(String, i64)> {
    let mut read = BTreeSet::new();
    while read.len() < count {
        let batch = next_batch(consumer).await;
        for record in &batch {
            assert!(read.insert((batch.partition().topic().to_owned(), record.offset())));
        }
    }
    read
}

fn records(topic: &str, offsets: std::ops::Range<i64>) -> BTreeSet<(String, i64)> {
    offsets.map(|offset| (topic.to_owned(), offset)).collect()
}

async fn a_running_member_moves_from_topics_to_a_pattern_and_back(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 1).await;
    let others = [1, 2].map(|number| format!("{}-{number}", bed.topic));
    for topic in &others {
        bed.kafka.create_topic(topic, 1, &[]).await;
        bed.write_to(topic, [0], 3, "other").await;
    }
    bed.write([0], 10).await;
    let mut consumer = bed.builder("a").await.max_poll_records(1).build().unwrap();
    assert_eq!(read(&mut consumer, 4).await, records(&bed.topic, 0..4));

    // A subscription that is refused changes nothing.
    assert_eq!(
        consumer.subscribe([""; 0]).unwrap_err().kind(),
        ErrorKind::Config
    );
    assert_eq!(
        consumer.subscribe_pattern("(").unwrap_err().kind(),
        ErrorKind::Config
    );
    // Nor does one that is taken back at once.
    consumer.subscribe(&others).unwrap();
    consumer.subscribe([&bed.topic]).unwrap();
    assert_eq!(read(&mut consumer, 1).await, records(&bed.topic, 4..5));

    consumer
        .subscribe_pattern(&format!("{}-[0-9]", bed.topic))
        .unwrap();
    let expected = &records(&others[0], 0..3) | &records(&others[1], 0..3);
    assert_eq!(read(&mut consumer, 6).await, expected);
    assert_eq!(
        (consumer.assignment().len(), bed.committed(0).await),
        (2, Some(5))
    );

    bed.write_to(&others[1], [0], 1, "unread").await;
    consumer.subscribe([&bed.topic, &others[0]]).unwrap();
    assert_eq!(read(&mut consumer, 5).await, records(&bed.topic, 5..10));

    consumer.subscribe(["nowhere"]).unwrap();
    assert_eq!(
        next_error(&mut consumer).await.kind(),
        ErrorKind::UnknownTopic
    );
    hold(&mut consumer, 0).await;
    bed.await_committed(0, 10).await;
}

async fn a_topic_that_one_member_drops_goes_to_another_where_it_stood(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 1).await;
    let other = bed.kafka.topic(1).await;
    bed.write_to(&other, [0], 3, "old").await;
    let member = async |name| bed.builder(name).await.offset_reset(OffsetReset::Latest);
    let mut first = member("a").await.build().unwrap();
    until(&mut first, |e| {
        matches!(e, Event::Progress { .. }).then_some(())
    })
    .await;
    bed.write([0], 3).await;
    read(&mut first, 3).await;

    first.subscribe([&other]).unwrap();
    bed.write([0], 2).await;
    let second = bed.run(member("b").await.build().unwrap(), false);
    let start = until(&mut first, |event| match event {
        Event::Progress { position, .. } => Some(position),
        Event::Records(batch) => panic!("{batch:?}"),
        _ => None,
    });
    assert_eq!(start.await, 3);
    second.has_read(2).await;
    assert_eq!(
        second.close().await.records,
        [3, 4].map(|at| (bed.partition(0), at))
    );
}
