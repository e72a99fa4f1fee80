use handover::source::Offsets;
use handover::{ErrorKind, Isolation, OffsetReset};
use protocol_tests::{kafka, unique};

use crate::support::*;

#[tokio::test]
async fn every_kind_of_offset_starts_and_stops_a_source() {
    let kafka = kafka().await;
    let ((client, _), topic, group) = (connect(kafka).await, kafka.topic(2).await, unique("group"));
    write(kafka, &topic, 0, 0..10).await;
    write(kafka, &topic, 1, 10..20).await;
    let explicit = |offsets: &[(i32, i64)]| {
        Offsets::Explicit(offsets.iter().map(|(p, o)| (tp(&topic, *p), *o)).collect())
    };
    let between = |start, stop| {
        source(&client, &topic)
            .group_id(&group)
            .start(start)
            .stop(stop)
    };

    for builder in [
        between(Offsets::Committed, Offsets::Latest),
        between(Offsets::Earliest, Offsets::Committed),
    ] {
        let error = builder.build().await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::OffsetOutOfRange && error.to_string().contains(&group),
            "{error}"
        );
    }
    let reset = between(Offsets::Committed, Offsets::Latest).offset_reset(OffsetReset::Earliest);
    assert_eq!(read_all(reset).await, Vec::from_iter(0..20));
    assert_eq!(
        read_all(between(explicit(&[(0, 8)]), Offsets::Latest)).await,
        Vec::from_iter(8..20)
    );

    // A stop of zero is a stop, and the offsets of finished splits are committed too.
    let (source, mut readers) = between(Offsets::Earliest, explicit(&[(0, 4), (1, 0)]))
        .build()
        .await
        .unwrap();
    let mut log = Log::default();
    log.until(&mut readers, |log| log.finished > 0).await;
    assert_eq!(log.values, [0, 1, 2, 3]);
    source
        .commit(&source.snapshot([readers[0].snapshot()]).unwrap())
        .await
        .unwrap();
    let committed = kafka.committed(&group, &topic).await;
    assert_eq!((committed[&0].0, committed[&1].0), (4, 0));

    let cases = [
        (Offsets::Committed, Offsets::Latest, 4..20),
        (Offsets::Earliest, Offsets::Committed, 0..4),
        (explicit(&[(1, 10)]), Offsets::Latest, 4..10),
        (Offsets::Timestamp(7), Offsets::Timestamp(13), 7..13),
        (Offsets::Timestamp(99), Offsets::Latest, 0..0),
        (Offsets::Latest, Offsets::Earliest, 0..0),
    ];
    for (start, stop, expected) in cases {
        let case = format!("{start:?} to {stop:?}");
        assert_eq!(
            read_all(between(start, stop).readers(3)).await,
            Vec::from_iter(expected),
            "{case}"
        );
    }
}

#[tokio::test]
async fn a_time_range_is_not_fooled_by_the_wall_clock_of_transaction_markers() {
    let kafka = kafka().await;
    let ((client, _), topic) = (connect(kafka).await, kafka.topic(1).await);
    let mut producer = transactional(kafka).await;
    for values in [0..10, 10..20, 20..30] {
        producer.begin().await;
        producer.send(&topic, &records(0, values)).await;
        producer.commit().await;
    }
    kafka.await_markers(&topic).await;
    let range = source(&client, &topic)
        .start(Offsets::Timestamp(15))
        .stop(Offsets::Timestamp(25));
    assert_eq!(read_all(range).await, Vec::from_iter(15..25));

    // The last offset is a marker, which must not keep the split from ending.
    assert_eq!(
        kafka.end_offsets(&topic, Isolation::ReadCommitted).await,
        [33]
    );
    assert_eq!(
        read_all(source(&client, &topic).stop(Offsets::Latest)).await,
        Vec::from_iter(0..30)
    );
}

#[tokio::test]
async fn stopping_at_latest_ends_where_an_open_transaction_began() {
    let kafka = kafka().await;
    let ((client, _), topic) = (connect(kafka).await, kafka.topic(1).await);
    write(kafka, &topic, 0, 0..3).await;
    let mut producer = transactional(kafka).await;
    producer.begin().await;
    producer.send(&topic, &records(0, [99])).await;
    let readers = readers(source(&client, &topic).stop(Offsets::Latest)).await;
    producer.commit().await;
    write(kafka, &topic, 0, 3..6).await;
    assert_eq!(drain(readers, |_| {}).await.values, [0, 1, 2]);
}

#[tokio::test]
async fn a_source_that_retention_overtakes_skips_nothing_that_is_left() {
    let kafka = kafka().await;
    for start in [Offsets::Latest, Offsets::Timestamp(0)] {
        let ((client, _), topic) = (connect(kafka).await, kafka.topic(1).await);
        let builder = source(&client, &topic).start(start);
        let (source, readers) = builder.clone().build().await.unwrap();
        let snapshot = source.snapshot([readers[0].snapshot()]).unwrap();
        drop((source, readers));
        write(kafka, &topic, 0, 0..10).await;
        kafka.delete_records(&topic, 0, 4).await;
        let (_source, mut readers) = builder.restore(snapshot).build().await.unwrap();
        let resumed = loop {
            if let (_, handover::Event::Reset { position, .. }) = next(&mut readers).await {
                break position;
            }
        };
        assert_eq!(resumed, 4);
    }
}
