use std::collections::HashMap;
use std::time::Duration;

use handover::align::Aligner;
use handover::source::{Offsets, Source, SourceBuilder, Subscription};
use handover::time::{Activity, EventTime};
use handover::{Event, TopicPartition};
use kafka_protocol::messages::FetchRequest;
use protocol_tests::proxy::ApiKey;
use protocol_tests::{PATIENCE, kafka, within};

use crate::support::*;

const DRIFT: i64 = 500;

fn aligner() -> Aligner {
    Aligner::new(Duration::from_millis(DRIFT as u64))
}

/// Reads to the end. Returns how many records there were, the widest gap between the partitions'
/// newest delivered times, and the most that one batch advanced a partition.
async fn skew(builder: SourceBuilder, partitions: &[TopicPartition]) -> (usize, i64, i64) {
    let mut newest: HashMap<_, _> = partitions.iter().map(|p| (p.clone(), 0)).collect();
    let (mut skew, mut batch_span) = (0, 0);
    let builder = builder
        .stop(Offsets::Latest)
        .event_time(EventTime::kafka_timestamp());
    let log = drain(readers(builder).await, |event| {
        if let Event::Records(batch) = event {
            let before = newest
                .insert(batch.partition().clone(), batch.max_timestamp())
                .unwrap();
            batch_span = i64::max(batch_span, batch.max_timestamp() - before);
            skew = i64::max(
                skew,
                newest.values().max().unwrap() - newest.values().min().unwrap(),
            );
        }
    })
    .await;
    assert!(log.late.is_empty());
    (log.values.len(), skew, batch_span)
}

#[tokio::test]
async fn a_hundredfold_difference_in_rate_skews_with_the_backlog_unless_aligned() {
    let kafka = kafka().await;
    let topic = kafka.topic(2).await;
    let partitions = [tp(&topic, 0), tp(&topic, 1)];
    // The quiet partition's batches are small, so that each spans little of the backlog.
    let java = kafka.java().await;
    let mut busy = java.producer(&[("batch.size", "2048")]).await;
    let mut quiet = java.producer(&[("batch.size", "256")]).await;
    for (from, backlog) in [(0, 10_000), (10_000, 40_000)] {
        busy.send(&topic, &records(0, from..backlog)).await;
        quiet
            .send(&topic, &records(1, (from..backlog).step_by(100)))
            .await;
        let (client, _) = connect(kafka).await;
        let (_, unaligned, _) = skew(source(&client, &topic), &partitions).await;
        assert!(unaligned > backlog * 2 / 3, "{unaligned} of {backlog}");
    }

    for readers in [1, 2] {
        let (client, id) = connect(kafka).await;
        let builder = source(&client, &topic).partition_fetch_bytes(32 << 10);
        let (count, skew, batch) =
            skew(builder.readers(readers).aligner(&aligner()), &partitions).await;
        assert_eq!(count, 40_400);
        assert!(
            skew <= DRIFT + batch && batch < 2000,
            "skew {skew}, batch {batch}"
        );

        // Every fetch found records, so asking for an offset again would fetch them twice.
        let mut asked = [Vec::new(), Vec::new()];
        for seen in kafka.proxy().requests(&id, ApiKey::Fetch) {
            for wanted in seen
                .request::<FetchRequest>()
                .topics
                .iter()
                .flat_map(|t| &t.partitions)
            {
                asked[wanted.partition as usize].push(wanted.fetch_offset);
            }
        }
        assert!(
            asked[0].len() > 5 && asked.iter().all(|asked| asked.is_sorted_by(|a, b| a < b)),
            "{asked:?}"
        );
    }
}

#[tokio::test]
async fn held_data_starves_no_laggard_with_tiny_buffers_and_more_readers_than_partitions() {
    let kafka = kafka().await;
    let (client, _) = connect(kafka).await;
    let (quiet, busy) = (kafka.topic(4).await, kafka.topic(1).await);
    write(kafka, &busy, 0, 0..6000).await;
    let mut partitions = vec![tp(&busy, 0)];
    for partition in 0..4 {
        write(kafka, &quiet, partition, (0..6000).step_by(7)).await;
        partitions.push(tp(&quiet, partition));
    }
    for readers in [1, 7] {
        let builder =
            Source::builder(&client, Subscription::topics([&quiet, &busy])).buffer_bytes(4096);
        let (count, skew, batch) =
            skew(builder.readers(readers).aligner(&aligner()), &partitions).await;
        assert_eq!(count, 6000 + 4 * 858);
        assert!(skew <= DRIFT + batch, "skew {skew}, batch {batch}");
    }
}

#[tokio::test]
async fn the_slowest_frees_the_rest_by_finishing_or_idling_and_one_that_returns_is_read() {
    let kafka = kafka().await;
    let ((client, _), topic) = (connect(kafka).await, kafka.topic(3).await);
    write(kafka, &topic, 0, 0..10).await;
    write(kafka, &topic, 1, 0..3000).await;
    let aligner = aligner();
    let builder = source(&client, &topic).readers(3).aligner(&aligner);
    let never_idle = builder.clone().event_time(EventTime::kafka_timestamp());
    assert_eq!(read_all(never_idle.stop(Offsets::Latest)).await.len(), 3010);

    let mut readers = readers(builder.event_time(idling())).await;
    let mut log = Log::default();
    log.count(&mut readers, 3010).await;
    log.until(&mut readers, |_| aligner.laggard().is_none())
        .await;
    write(kafka, &topic, 1, 9000..12_000).await;
    log.count(&mut readers, 6010).await;
}

#[tokio::test]
async fn a_paused_laggard_is_named_and_the_held_reader_neither_idles_nor_goes_deaf() {
    let kafka = kafka().await;
    let ((client, _), topic) = (connect(kafka).await, kafka.topic(2).await);
    write(kafka, &topic, 0, 0..10).await;
    write(kafka, &topic, 1, 9000..9010).await;
    let aligner = aligner();
    let builder = source(&client, &topic)
        .discovery_interval(SOON)
        .event_time(idling());
    let mut readers = readers(builder.aligner(&aligner)).await;
    readers[0].pause(&tp(&topic, 0));
    let mut log = Log::default();
    log.count(&mut readers, 10).await;
    log.linger(&mut readers, 12 * SOON).await;
    let laggard = aligner.laggard().unwrap();
    assert_eq!(
        laggard.to_string(),
        format!("{topic}-0 with no watermark yet")
    );
    let held = readers[0].time_progress(&tp(&topic, 1)).unwrap();
    assert_eq!(
        (held.activity(), held.watermark()),
        (Activity::Active, Some(9008))
    );

    write(kafka, &topic, 1, 9010..9020).await;
    readers[0].wakeup_handle().wakeup();
    assert!(matches!(
        within(PATIENCE, readers[0].poll()).await,
        Ok(Event::Wakeup)
    ));
    kafka.add_partitions(&topic, 3).await;
    assert!(matches!(
        within(PATIENCE, readers[0].poll()).await,
        Ok(Event::Assigned(_))
    ));

    readers[0].resume(&tp(&topic, 0));
    log.count(&mut readers, 30).await;
    assert_eq!(log.values, numbers([9000..9010, 0..10, 9010..9020]));
    assert!(log.late.is_empty());
}
