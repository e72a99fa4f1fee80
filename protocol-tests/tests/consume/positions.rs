//! Where reading starts and stops.

use std::future::poll_fn;
use std::pin::Pin;

use futures_core::Stream;
use handover::{ErrorKind, Isolation, OffsetReset, ResetCause, Start, Stop, block_on};
use protocol_tests::eventually;

use super::*;

#[tokio::test]
async fn reads_every_partition_in_order_and_ends() {
    let scene = Scene::new(4).await;
    scene.fill(0..3, 0..200).await;
    let mut consumer = scene.consumer().await;
    consumer
        .assign_topic(&scene.topic, Start::Earliest, Stop::Latest)
        .await
        .unwrap();
    scene.fill(0..4, 200..210).await;

    let expected: BTreeMap<_, _> = (0..3)
        .map(|partition| (partition, offsets(0..200)))
        .collect();
    assert_eq!(drain(&mut consumer).await, expected);
    assert_eq!(consumer.position(&scene.partition(1)), Some(200));
    assert!(matches!(next(&mut consumer).await, Event::Finished));
}

#[tokio::test]
async fn latest_means_the_end_when_the_topic_was_assigned() {
    let scene = Scene::new(1).await;
    scene.fill(0..1, 0..5).await;
    let mut consumer = scene.consumer().await;
    consumer
        .assign_topic(&scene.topic, Start::Latest, Stop::Offset(8))
        .await
        .unwrap();
    scene.fill(0..1, 5..10).await;
    assert_eq!(drain(&mut consumer).await[&0], [5, 6, 7]);
}

#[tokio::test]
async fn a_time_range_is_not_fooled_by_the_wall_clock_of_transaction_markers() {
    let scene = Scene::new(1).await;
    let mut producer = scene
        .kafka
        .java()
        .await
        .producer(&[("transactional.id", &scene.id)])
        .await;
    for times in [[1000, 2000], [3000, 4000], [5000, 6000]] {
        let records = times.map(|time| JavaRecord {
            timestamp: Some(time),
            ..JavaRecord::value("v")
        });
        producer.begin().await;
        producer.send(&scene.topic, &records).await;
        producer.commit().await;
    }
    eventually(PATIENCE, async || {
        scene
            .kafka
            .end_offsets(&scene.topic, Isolation::ReadCommitted)
            .await
            == [9]
    })
    .await;

    let admin = handover::Admin::new(&scene.client().await);
    let found = admin.list_offsets(
        [scene.partition(0)],
        Start::Timestamp(4000),
        Isolation::ReadCommitted,
    );
    assert_eq!(found.await.unwrap()[&scene.partition(0)], 4);

    let mut consumer = scene.consumer().await;
    for (from, to, expected) in [
        (4000, 6000, vec![4, 6]),
        (0, 5000, vec![0, 1, 3, 4]),
        (7000, 8000, vec![]),
    ] {
        consumer.assign(
            scene.partition(0),
            Start::Timestamp(from),
            Stop::Timestamp(to),
        );
        assert_eq!(
            drain(&mut consumer).await.remove(&0).unwrap_or_default(),
            expected,
            "{from}..{to}"
        );
    }
}

#[tokio::test]
async fn lag_counts_down_to_zero() {
    let scene = Scene::new(1).await;
    scene.fill(0..1, 0..30).await;
    let mut consumer = Consumer::builder(&scene.client().await)
        .max_poll_records(1)
        .build()
        .unwrap();
    let partition = scene.partition(0);
    consumer.assign(partition.clone(), Start::Earliest, Stop::Never);
    assert_eq!(
        (consumer.position(&partition), consumer.lag(&partition)),
        (None, None)
    );
    for offset in 0..30 {
        assert_eq!(next_records(&mut consumer).await.1, [offset]);
        assert_eq!(consumer.lag(&partition), Some(29 - offset as u64));
    }
}

#[tokio::test]
async fn a_deleted_position_is_reset_with_notice_or_refused() {
    let scene = Scene::new(1).await;
    scene.fill(0..1, 0..30).await;
    scene.kafka.delete_records(&scene.topic, 0, 20).await;
    let client = scene.client().await;

    let mut consumer = Consumer::builder(&client).build().unwrap();
    consumer.assign(scene.partition(0), Start::Offset(5), Stop::Latest);
    let event = next(&mut consumer).await;
    assert!(
        matches!(
            event,
            Event::Reset {
                position: 20,
                cause: ResetCause::OutOfRange,
                ..
            }
        ),
        "{event:?}"
    );
    assert_eq!(drain(&mut consumer).await[&0], offsets(20..30));

    let mut consumer = Consumer::builder(&client)
        .offset_reset(OffsetReset::Error)
        .build()
        .unwrap();
    consumer.assign(scene.partition(0), Start::Offset(5), Stop::Latest);
    let error = within(PATIENCE, consumer.poll()).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.partition()),
        (ErrorKind::OffsetOutOfRange, Some(&scene.partition(0)))
    );
    consumer
        .seek(&scene.partition(0), Start::Offset(28))
        .unwrap();
    assert_eq!(drain(&mut consumer).await[&0], [28, 29]);
}

#[tokio::test]
async fn a_missing_topic_or_partition_is_named_and_read_once_it_exists() {
    let scene = Scene::new(1).await;
    let (mut consumer, missing) = (scene.consumer().await, unique("missing"));
    let error = within(
        PATIENCE,
        consumer.assign_topic(&missing, Start::Earliest, Stop::Never),
    )
    .await
    .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnknownTopic);
    assert!(error.to_string().contains(&missing), "{error}");

    consumer.assign(scene.partition(1), Start::Earliest, Stop::Offset(3));
    let error = within(PATIENCE, consumer.poll()).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.partition()),
        (ErrorKind::UnknownTopic, Some(&scene.partition(1)))
    );
    scene.kafka.add_partitions(&scene.topic, 2).await;
    scene.fill(1..2, 0..3).await;
    assert_eq!(drain(&mut consumer).await[&1], [0, 1, 2]);
}

#[tokio::test]
async fn the_stream_ends_with_the_last_partition() {
    let scene = Scene::new(2).await;
    scene.fill(0..2, 0..25).await;
    let mut consumer = scene.consumer().await;
    consumer
        .assign_topic(&scene.topic, Start::Earliest, Stop::Latest)
        .await
        .unwrap();
    let (mut events, mut count) = (consumer.into_events(), 0);
    while let Some(event) =
        within(PATIENCE, poll_fn(|cx| Pin::new(&mut events).poll_next(cx))).await
    {
        if let Event::Records(batch) = event.unwrap() {
            count += batch.len();
        }
    }
    assert_eq!(count, 50);
}

#[tokio::test]
async fn a_plain_thread_reads_with_no_async_runtime() {
    let scene = Scene::new(1).await;
    scene.fill(0..1, 0..25).await;
    let read = std::thread::spawn(move || {
        let client = block_on(scene.builder().connect()).unwrap();
        let mut consumer = Consumer::builder(&client).build().unwrap();
        let nothing_yet = consumer.poll_blocking(std::time::Duration::from_millis(1));
        assert!(matches!(nothing_yet, Ok(Event::Wakeup)));
        block_on(consumer.assign_topic(&scene.topic, Start::Earliest, Stop::Latest)).unwrap();
        let mut count = 0;
        loop {
            match consumer.poll_blocking(PATIENCE).unwrap() {
                Event::Records(batch) => count += batch.len(),
                Event::Finished | Event::Wakeup => break,
                _ => {}
            }
        }
        block_on(consumer.close(PATIENCE)).unwrap();
        count
    });
    assert_eq!(read.join().unwrap(), 25);
}
