use std::time::Duration;

use handover::source::{Offsets, SplitReader};
use handover::time::{Activity, EventTime, RecordTime};
use handover::{Consumer, Event, Start, Stop};
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{PATIENCE, Shared, kafka, within};

use crate::support::*;

/// Several idle timeouts.
const LONG: Duration = Duration::from_millis(1200);

static TWO_BROKERS: Shared = Shared::new(|kafka| kafka.brokers(2));

fn activity(reader: &SplitReader, topic: &str, partition: i32) -> Activity {
    reader
        .time_progress(&tp(topic, partition))
        .unwrap()
        .activity()
}

#[tokio::test]
async fn the_watermark_waits_for_a_silent_leader_whether_fresh_or_restored() {
    let kafka = TWO_BROKERS.get().await;
    let ((client, id), topic) = (connect(kafka).await, kafka.topic(2).await);
    let mut builder = source(&client, &topic).event_time(idling());
    for day in [0, 1000] {
        write(kafka, &topic, 0, day + 500..day + 600).await;
        write(kafka, &topic, 1, day..day + 100).await;
        let silence = kafka
            .proxy()
            .on(&id)
            .api(ApiKey::Fetch)
            .broker(kafka.leader(&topic, 1).await);
        let silence = silence.inject(Fault::HoldReply);
        let (source, mut readers) = builder.clone().build().await.unwrap();
        let mut log = Log::default();
        log.count(&mut readers, 100).await;
        log.until_idle(&mut readers, &tp(&topic, 0)).await;
        log.linger(&mut readers, LONG).await;
        // After the restore, the silent partition's saved watermark is all that may be passed on.
        assert_eq!(log.watermarks, if day == 0 { vec![] } else { vec![98] });
        drop(silence);
        log.count(&mut readers, 200).await;
        assert!(log.late.is_empty(), "{:?}", log.late);
        builder = builder.restore(source.snapshot([readers[0].snapshot()]).unwrap());
    }
}

#[tokio::test]
async fn a_caught_up_partition_stops_being_idle_while_its_leader_is_black_holed() {
    let kafka = kafka().await;
    let ((client, id), topic) = (connect(kafka).await, kafka.topic(1).await);
    let mut readers = readers(source(&client, &topic).event_time(idling())).await;
    let mut log = Log::default();
    log.until(&mut readers, Log::is_idle).await;
    let hole = kafka
        .proxy()
        .on(&id)
        .api(ApiKey::Fetch)
        .inject(Fault::HoldReply);
    hole.await_hits(1).await;
    log.linger(&mut readers, 2 * LONG).await;
    assert!(!log.is_idle());
    drop(hole);
    log.until(&mut readers, Log::is_idle).await;
}

#[tokio::test]
async fn only_the_empty_partition_idles_behind_a_blocked_sink_a_pause_and_an_open_transaction() {
    let kafka = kafka().await;
    let ((client, _), topic) = (connect(kafka).await, kafka.topic(4).await);
    let (backlog, paused, behind_transaction, empty) = (0, 1, 2, 3);
    write(kafka, &topic, backlog, 1000..1500).await;
    let mut producer = transactional(kafka).await;
    producer.begin().await;
    producer
        .send(&topic, &records(behind_transaction, 5..10))
        .await;
    let mut readers = readers(source(&client, &topic).event_time(idling())).await;
    readers[0].pause(&tp(&topic, paused));

    let mut log = Log::default();
    log.count(&mut readers, 1).await;
    tokio::time::sleep(LONG).await;
    log.note(&next(&mut readers).await.1);
    assert_eq!(activity(&readers[0], &topic, backlog), Activity::Active);
    log.until_idle(&mut readers, &tp(&topic, empty)).await;
    log.linger(&mut readers, LONG).await;
    for partition in [paused, behind_transaction] {
        assert_eq!(activity(&readers[0], &topic, partition), Activity::Active);
    }
    assert!(log.watermarks.is_empty());

    producer.commit().await;
    readers[0].resume(&tp(&topic, paused));
    log.until(&mut readers, Log::is_idle).await;
    assert_eq!(
        (log.values.len(), log.late.len(), log.watermarks.last()),
        (505, 0, Some(&1498))
    );
}

#[tokio::test]
async fn a_waking_partition_is_announced_before_its_records_which_are_flagged_late() {
    let kafka = kafka().await;
    let ((client, _), topic) = (connect(kafka).await, kafka.topic(2).await);
    write(kafka, &topic, 0, [100]).await;
    let mut readers = readers(source(&client, &topic).event_time(idling())).await;
    let mut log = Log::default();
    log.until(&mut readers, Log::is_idle).await;
    log.kinds.clear();
    // The reader waits in a poll while the records arrive.
    tokio::join!(
        log.count(&mut readers, 3),
        write(kafka, &topic, 1, [50, 100])
    );
    assert_eq!(log.kinds[log.kinds.len() - 2..], ["Active", "Records"]);
    log.until(&mut readers, Log::is_idle).await;
    assert_eq!((log.late, log.watermarks), (vec![50], vec![99]));
}

#[tokio::test]
async fn time_ends_only_when_a_bounded_source_does() {
    let kafka = kafka().await;
    let ((client, _), topic) = (connect(kafka).await, kafka.topic(2).await);
    write(kafka, &topic, 0, 0..50).await;
    let builder = source(&client, &topic).event_time(idling());

    let one_stop = builder
        .clone()
        .stop(Offsets::Explicit([(tp(&topic, 0), 50)].into()))
        .unbounded(true);
    let mut log = Log::default();
    log.until(&mut readers(one_stop).await, Log::is_idle).await;
    assert_eq!(
        (log.watermarks, log.finished),
        (vec![48], 0),
        "one split is done and the other idle"
    );

    for reader in readers(builder.stop(Offsets::Latest).readers(3)).await {
        let log = drain(vec![reader], |_| {}).await;
        assert_eq!(log.watermarks.last(), Some(&i64::MAX));
        assert!(!log.is_idle());
    }
}

#[tokio::test]
async fn a_far_future_record_poisons_neither_the_watermark_nor_the_snapshot() {
    let kafka = kafka().await;
    let ((client, _), topic) = (connect(kafka).await, kafka.topic(1).await);
    let mut poisoned = records(0, [1000, i64::MAX, 2000]);
    poisoned[1].timestamp = Some(1);
    kafka.java().await.produce(&topic, &[], &poisoned).await;
    let from_value =
        EventTime::extract(|_, record| str::from_utf8(record.value()?).ok()?.parse().ok());
    let event_time = from_value
        .disorder(SOON)
        .max_future(Duration::from_secs(3600));
    let mut readers = readers(
        source(&client, &topic)
            .event_time(event_time)
            .max_poll_records(1),
    )
    .await;
    let (mut log, mut times) = (Log::default(), Vec::new());
    while log.watermarks.len() < 2 {
        let event = within(PATIENCE, readers[0].poll()).await.unwrap();
        if let Event::Records(batch) = &event {
            times.extend(batch.timed().map(|(_, time)| time));
        }
        log.note(&event);
    }
    assert_eq!(
        times,
        [
            RecordTime::OnTime(1000),
            RecordTime::FarFuture(i64::MAX),
            RecordTime::OnTime(2000)
        ]
    );
    assert_eq!(log.watermarks, [899, 1899]);
    assert_eq!(
        readers[0].snapshot().splits().next().unwrap().watermark(),
        Some(1899)
    );
}

#[tokio::test]
async fn a_plain_consumer_delivers_watermarks_and_starts_time_again_after_its_end() {
    let kafka = kafka().await;
    let ((client, _), topic) = (connect(kafka).await, kafka.topic(2).await);
    write(kafka, &topic, 0, 500..1000).await;
    write(kafka, &topic, 1, 0..1000).await;
    let mut consumer = Consumer::builder(&client)
        .event_time(EventTime::kafka_timestamp())
        .build()
        .unwrap();
    for _ in 0..2 {
        consumer
            .assign_topic(&topic, Start::Earliest, Stop::Latest)
            .await
            .unwrap();
        let mut log = Log::default();
        while log.finished == 0 {
            log.note(&within(PATIENCE, consumer.poll()).await.unwrap());
        }
        assert_eq!(
            (log.values.len(), log.late.len(), log.watermarks.last()),
            (1500, 0, Some(&i64::MAX))
        );
        assert!(log.watermarks.len() > 2 && log.watermarks.is_sorted_by(|a, b| a < b));
    }
}
