//! Seek, pause, cancellation and wakeup.

use std::time::Duration;

use handover::{Start, Stop};
use kafka_protocol::messages::{ApiKey, FetchRequest};
use protocol_tests::eventually;
use protocol_tests::proxy::Fault;

use super::*;

/// Longer than the tests' patience, so a test passes only if it does not wait the poll out.
const LONG_POLL: Duration = Duration::from_secs(300);

#[tokio::test]
async fn late_replies_never_undo_a_seek_a_pause_or_an_assignment() {
    const RECORDS: i64 = 300;
    let scene = Scene::new(3).await;
    scene.fill(0..3, 0..RECORDS).await;
    let builder = Consumer::builder(&scene.client().await)
        .partition_fetch_bytes(3000)
        .max_poll_records(7);
    let mut consumer = builder
        .fetch_max_wait(Duration::from_millis(20))
        .build()
        .unwrap();
    // The position and the pause of each assigned partition.
    let mut model = BTreeMap::<i32, (i64, bool)>::new();
    let (mut rng, mut held, mut delivered) = (fastrand::Rng::with_seed(3), None, 0);
    let deadline = std::time::Instant::now() + 2 * PATIENCE;
    while delivered < 1500 {
        assert!(
            std::time::Instant::now() < deadline,
            "only {delivered} records arrived"
        );
        let number = rng.i32(0..3);
        let partition = scene.partition(number);
        let (start, offset) = match rng.i64(-50..RECORDS) {
            -50..-15 => (Start::Earliest, 0),
            -15..0 => (Start::Latest, RECORDS),
            offset => (Start::Offset(offset), offset),
        };
        match rng.u8(..40) {
            0 | 1 => {
                consumer.assign(partition, start, Stop::Never);
                model.insert(number, (offset, false));
            }
            2 => assert_eq!(
                consumer.unassign(&partition),
                model.remove(&number).is_some()
            ),
            3 | 4 => {
                let moved = model.get_mut(&number).map(|state| state.0 = offset);
                assert_eq!(consumer.seek(&partition, start).is_ok(), moved.is_some());
            }
            5 => assert_eq!(
                consumer.pause(&partition),
                model.get_mut(&number).map(|s| s.1 = true).is_some()
            ),
            6..9 => assert_eq!(
                consumer.resume(&partition),
                model.get_mut(&number).map(|s| s.1 = false).is_some()
            ),
            9 => {
                let api = if rng.bool() {
                    ApiKey::Fetch
                } else {
                    ApiKey::ListOffsets
                };
                held = Some(
                    scene
                        .kafka
                        .proxy()
                        .on(&scene.id)
                        .api(api)
                        .inject(Fault::HoldReply),
                );
            }
            10..14 => drop(held.take()),
            // Most of these polls are cancelled.
            _ => {
                let event =
                    tokio::time::timeout(Duration::from_millis(rng.u64(..3)), consumer.poll())
                        .await;
                if let Ok(Event::Records(batch)) = event.map(Result::unwrap) {
                    let (position, paused) = model.get_mut(&batch.partition().partition()).unwrap();
                    assert!(!*paused);
                    for record in &batch {
                        assert_eq!(record.offset(), *position);
                        *position += 1;
                    }
                    delivered += batch.len();
                }
            }
        }
        for (number, (position, _)) in &model {
            assert!(
                consumer
                    .position(&scene.partition(*number))
                    .is_none_or(|known| known == *position)
            );
        }
    }
}

#[tokio::test]
async fn a_pause_keeps_what_was_prefetched() {
    let scene = Scene::new(2).await;
    scene.fill(0..2, 0..100).await;
    let mut consumer = scene.consumer().await;
    for number in 0..2 {
        consumer.assign(scene.partition(number), Start::Offset(0), Stop::Offset(100));
    }
    let (paused, mut read) = next_records(&mut consumer).await;
    consumer.pause(&scene.partition(paused));
    while !matches!(next(&mut consumer).await, Event::End(_)) {}
    assert!(
        tokio::time::timeout(Duration::ZERO, consumer.poll())
            .await
            .is_err()
    );

    let _silence = scene.kafka.proxy().on(&scene.id).inject(Fault::BlackHole);
    consumer.resume(&scene.partition(paused));
    read.extend(&drain(&mut consumer).await[&paused]);
    assert_eq!(read, offsets(0..100));
}

#[tokio::test]
async fn paused_data_past_its_budget_is_fetched_again_and_starves_nobody() {
    let scene = Scene::new(8).await;
    scene.fill(0..8, 0..300).await;
    let mut consumer = Consumer::builder(&scene.client().await)
        .buffer_bytes(12_000)
        .build()
        .unwrap();
    let partitions = consumer
        .assign_topic(&scene.topic, Start::Earliest, Stop::Latest)
        .await
        .unwrap();
    let mut read = BTreeMap::<_, Vec<_>>::new();
    for _ in &partitions {
        let (partition, offsets) = next_records(&mut consumer).await;
        read.insert(partition, offsets);
        consumer.pause(&scene.partition(partition));
    }
    partitions
        .iter()
        .for_each(|partition| assert!(consumer.resume(partition)));
    for (partition, rest) in drain(&mut consumer).await {
        assert_eq!([&read[&partition][..], &rest].concat(), offsets(0..300));
    }
}

#[tokio::test]
async fn wakeup_seek_and_close_do_not_wait_for_a_long_poll() {
    let scene = Scene::new(1).await;
    scene.fill(0..1, 0..5).await;
    let mut consumer = Consumer::builder(&scene.client().await)
        .fetch_max_wait(LONG_POLL)
        .build()
        .unwrap();
    consumer.assign(scene.partition(0), Start::Offset(5), Stop::Never);
    let wakeup = consumer.wakeup_handle();
    let polling = tokio::spawn(async move { (consumer.poll().await, consumer) });
    let fetches = || scene.kafka.proxy().requests(&scene.id, ApiKey::Fetch);
    eventually(PATIENCE, async || !fetches().is_empty()).await;
    assert_eq!(fetches()[0].request::<FetchRequest>().max_wait_ms, 300_000);

    std::thread::spawn(move || wakeup.wakeup());
    let (event, mut consumer) = within(PATIENCE, polling).await.unwrap();
    assert!(matches!(event, Ok(Event::Wakeup)));
    consumer
        .seek(&scene.partition(0), Start::Offset(3))
        .unwrap();
    assert_eq!(next_records(&mut consumer).await.1, [3, 4]);
    within(PATIENCE, consumer.close(LONG_POLL)).await.unwrap();
    eventually(PATIENCE, async || {
        scene.kafka.proxy().open_connections(&scene.id) == 0
    })
    .await;
}

#[tokio::test]
async fn a_stalled_reader_stops_fetching_and_a_wakeup_overtakes_its_backlog_once() {
    let scene = Scene::new(1).await;
    scene.fill(0..1, 0..500).await;
    let mut consumer = Consumer::builder(&scene.client().await)
        .partition_fetch_bytes(3000)
        .build()
        .unwrap();
    consumer.assign(scene.partition(0), Start::Offset(0), Stop::Never);
    let (_, first) = next_records(&mut consumer).await;
    let answered = || {
        scene
            .kafka
            .proxy()
            .requests(&scene.id, ApiKey::Fetch)
            .iter()
            .filter(|s| s.reply_bytes > 0)
            .count()
    };
    // One reply is being delivered, one is in the slot, and one waits for it.
    eventually(PATIENCE, async || answered() == 3).await;

    consumer.wakeup_handle().wakeup();
    consumer.wakeup_handle().wakeup();
    assert!(matches!(next(&mut consumer).await, Event::Wakeup));
    assert!(
        matches!(next(&mut consumer).await, Event::Records(batch) if batch.first_offset() == first.len() as i64)
    );
    within(PATIENCE, consumer.close(LONG_POLL)).await.unwrap();
    assert_eq!(answered(), 3);
}
