//! Lanes that the test drives itself, and readers with fixed shares.

use std::collections::BTreeMap;
use std::time::Duration;

use handover::shuffle::{ShuffleEvent, ShuffleReader, ShuffleWriter};
use handover::{Checkpoint, Message, Producer, TopicPartition};
use protocol_tests::{PATIENCE, kafka, unique, within};

use crate::support::{assert_mentions, client, failure, new_topic, next, open, read_to};

#[tokio::test]
async fn a_reader_that_gets_no_keys_still_sees_every_watermark_and_the_end() {
    let client = client().await;
    let (topic, _writer, [mut a, mut b]) = open(&client, 2).await;
    let owner = topic.key_groups().group_of("key");
    let reader = async |index| {
        ShuffleReader::builder(&client, topic.clone())
            .share(index, 2)
            .build()
            .await
            .unwrap()
    };
    let (mut busy, mut empty) = (reader(owner).await, reader(1 - owner).await);

    a.send("key", -7, b"before 1970").await.unwrap();
    a.advance(10).await.unwrap();
    b.advance(20).await.unwrap();
    assert_eq!(read_to(&mut busy, "w10").await, "-7 w10");
    assert_eq!(read_to(&mut empty, "w10").await, "w10");
    assert_eq!(empty.waiting_for(), [0]);

    a.idle().await.unwrap();
    assert_eq!(read_to(&mut empty, "w20").await, "w20");
    assert_eq!(empty.waiting_for(), [1]);

    // The woken lane is behind, so it holds time where it is.
    a.send("key", 15, b"").await.unwrap();
    b.finish().await.unwrap();
    a.send("key", i64::MAX - 1, b"past any broker's limit")
        .await
        .unwrap();
    a.finish().await.unwrap();
    assert_eq!(
        read_to(&mut busy, "finished").await,
        format!("w20 15! {} end finished", i64::MAX - 1)
    );
    assert_eq!(read_to(&mut empty, "finished").await, "end finished");
    assert_mentions(
        &a.send("key", 0, b"").await.unwrap_err().to_string(),
        &["lane 0", "finished"],
    );
}

/// Each key has a timer, which moves with the key's partition and fires on that partition's watermark.
#[tokio::test]
async fn readers_rescaled_with_timers_pending_own_each_key_once_and_fire_each_timer_once() {
    let client = client().await;
    let (topic, _writer, [mut early, mut lane]) = open(&client, 6).await;
    early.finish().await.unwrap();
    let (mut saved, mut timers, mut fired) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for (round, readers) in (0..).zip([1, 3, 2]) {
        for key in round * 100..(round + 1) * 100 {
            lane.send(&key, key + 50, b"").await.unwrap();
        }
        let target = if round == 2 {
            i64::MAX
        } else {
            round * 100 + 99
        };
        lane.advance(target).await.unwrap();

        for index in 0..readers {
            let reader = ShuffleReader::builder(&client, topic.clone()).share(index, readers);
            let mut reader = reader.restore(saved.clone()).build().await.unwrap();
            let mut watermarks = Vec::new();
            while watermarks.last() != Some(&target) {
                match next(&mut reader).await {
                    ShuffleEvent::Records(batch) => {
                        for record in batch.iter() {
                            let key = i64::from_be_bytes(record.key().unwrap().try_into().unwrap());
                            let groups = topic.key_groups();
                            assert_eq!(
                                groups.owner(groups.group_of(&key), readers).unwrap(),
                                index
                            );
                            assert!(!record.is_late());
                            timers.insert((batch.partition().clone(), record.event_time()), key);
                        }
                    }
                    ShuffleEvent::PartitionWatermark {
                        partition,
                        watermark,
                        ..
                    } => {
                        let due = timers.extract_if(.., |timer, _| {
                            timer.0 == partition && timer.1 <= watermark
                        });
                        fired.extend(due.map(|(_, key)| key));
                    }
                    ShuffleEvent::Watermark(watermark) => watermarks.push(watermark),
                    _ => {}
                }
            }
            let restored = (round > 0).then_some(round * 100 - 1);
            assert_eq!(
                watermarks,
                Vec::from_iter(restored.into_iter().chain([target]))
            );
            saved.extend(reader.checkpoints());
        }
        assert_eq!(timers.len(), if round == 2 { 0 } else { 50 });
    }
    fired.sort_unstable();
    assert_eq!(fired, Vec::from_iter(0..300));
}

#[tokio::test]
async fn a_partition_ahead_is_held_by_its_watermark_while_records_far_ahead_flow() {
    let client = client().await;
    let (topic, writer, [mut lane]) = open(&client, 4).await;
    for step in 0..40 {
        lane.send(&step, 1_000_000, b"far ahead of its watermark")
            .await
            .unwrap();
        lane.advance(step).await.unwrap();
        writer.producer().flush().await.unwrap();
    }
    lane.finish().await.unwrap();

    let reader = ShuffleReader::builder(&client, topic).max_drift(Duration::from_millis(2));
    let mut reader = reader.partition_fetch_bytes(1024).build().await.unwrap();
    let (mut lowest, mut records) = (0, 0);
    loop {
        match next(&mut reader).await {
            ShuffleEvent::Records(batch) => records += batch.len(),
            ShuffleEvent::Watermark(watermark) => lowest = watermark,
            ShuffleEvent::PartitionWatermark { watermark, .. } => {
                assert!(
                    watermark.min(40) <= lowest + 3,
                    "{watermark} against {lowest}"
                );
            }
            ShuffleEvent::Finished => break,
            _ => {}
        }
    }
    assert_eq!(records, 40);
}

#[tokio::test]
async fn an_aborted_transaction_takes_its_markers_with_it() {
    let (client, topic) = (client().await, new_topic(1));
    let producer = Producer::builder(&client)
        .transactional_id(unique("lanes"))
        .build()
        .unwrap();
    let writer = ShuffleWriter::builder(&client, topic.clone(), 1).producer(&producer);
    let writer = writer.build().await.unwrap();
    producer.init_transactions().await.unwrap();
    let mut committed = None;
    for (time, commit) in [(10, true), (90, false), (20, true)] {
        let mut lane = writer.lane(0, committed.as_ref()).await.unwrap();
        producer.begin_transaction().unwrap();
        lane.send("key", time, b"").await.unwrap();
        lane.advance(time).await.unwrap();
        producer.flush().await.unwrap();
        if commit {
            producer.commit_transaction().await.unwrap();
            committed = Some(lane.checkpoint(Checkpoint::new(time)));
        } else {
            producer.abort_transaction().await.unwrap();
        }
    }
    let mut reader = ShuffleReader::builder(&client, topic)
        .build()
        .await
        .unwrap();
    assert_eq!(read_to(&mut reader, "w20").await, "10 w10 20 w20");
}

#[tokio::test]
async fn a_rewound_input_is_on_time_in_a_new_run() {
    let client = client().await;
    let (topic, writer, [mut lane]) = open(&client, 1).await;
    lane.finish().await.unwrap();
    writer.producer().flush().await.unwrap();
    let old = lane.checkpoint(Checkpoint::new(0));

    let rerun = ShuffleWriter::builder(&client, topic.clone(), 1)
        .run_number(1)
        .build()
        .await
        .unwrap();
    let mut lane = rerun.lane(0, Some(&old)).await.unwrap();
    lane.send("key", 5, b"").await.unwrap();
    lane.advance(5).await.unwrap();
    let reader = || ShuffleReader::builder(&client, topic.clone());
    let mut following = reader().build().await.unwrap();
    assert_eq!(
        read_to(&mut following, "w5").await,
        "end finished run1 5 w5"
    );
    assert_eq!(
        read_to(&mut reader().run_number(1).build().await.unwrap(), "w5").await,
        "5 w5"
    );

    let stale = writer
        .lane(0, Some(&lane.checkpoint(Checkpoint::new(1))))
        .await;
    assert_mentions(&stale.unwrap_err().to_string(), &["is in run 1"]);
}

#[tokio::test]
async fn a_foreign_record_is_refused_with_its_partition_and_offset() {
    let client = client().await;
    let (topic, writer, [mut lane]) = open(&client, 1).await;
    lane.advance(1).await.unwrap();
    let plain = writer.producer().topic(topic.name()).await.unwrap();
    plain.send(Message::new().value("{}")).await.unwrap();
    lane.advance(2).await.unwrap();

    let mut reader = ShuffleReader::builder(&client, topic.clone())
        .build()
        .await
        .unwrap();
    for _ in 0..2 {
        assert_mentions(
            &failure(&mut reader).await,
            &[&format!("offset 1 of {}-0", topic.name())],
        );
    }
    reader.skip_refused();
    assert_eq!(read_to(&mut reader, "w2").await, "w2");
}

#[tokio::test]
async fn markers_that_were_deleted_give_an_error_and_not_a_hang() {
    let client = client().await;
    let (topic, writer, [mut gone, mut lane]) = open(&client, 1).await;
    gone.finish().await.unwrap();
    lane.advance(5).await.unwrap();
    writer.producer().flush().await.unwrap();
    kafka().await.delete_records(topic.name(), 0, 1).await;

    let bare = (TopicPartition::new(topic.name(), 0), Checkpoint::new(2));
    let mut reader = ShuffleReader::builder(&client, topic)
        .restore([bare])
        .build()
        .await
        .unwrap();
    assert_mentions(
        &failure(&mut reader).await,
        &["starts at offset 1", "no marker of lane 0"],
    );
}

#[tokio::test]
async fn one_lost_batch_stops_every_later_marker() {
    let (client, topic) = (client().await, new_topic(1));
    let configs = [("max.message.bytes", "1000")];
    kafka().await.create_topic(topic.name(), 1, &configs).await;
    let writer = ShuffleWriter::builder(&client, topic.clone(), 1)
        .build()
        .await
        .unwrap();
    let mut lane = writer.lane(0, None).await.unwrap();
    lane.send("key", 5, &[0; 2000]).await.unwrap();
    let mut watermark = 5;
    within(PATIENCE, async {
        while lane.advance(watermark).await.is_ok() {
            watermark += 1;
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    })
    .await;
    writer.producer().flush().await.unwrap_err();

    // Only the lane's introduction can have been written, since it came before the record.
    let ends = kafka()
        .await
        .end_offsets(topic.name(), handover::Isolation::ReadCommitted)
        .await;
    assert!(ends[0] <= 1, "{ends:?}");

    let careless = Producer::builder(&client).build().unwrap();
    let refused = ShuffleWriter::builder(&client, topic, 1)
        .producer(&careless)
        .build()
        .await;
    assert_mentions(&refused.unwrap_err().to_string(), &["stop_on_failure"]);
}

#[tokio::test]
async fn an_idle_lane_holds_time_back_again_once_its_writer_is_gone_and_not_while_it_lives() {
    let client = client().await;
    let (outlived, dying, [mut busy_beside_dead, mut dead]) = open(&client, 1).await;
    let (topic, _writer, [mut busy, mut alive]) = open(&client, 1).await;
    dead.idle().await.unwrap();
    dying.producer().flush().await.unwrap();
    drop(dead);
    alive.idle().await.unwrap();

    // Four renewals take longer than a lease lasts.
    let kafka = kafka().await;
    let written = async || {
        kafka
            .end_offsets(topic.name(), handover::Isolation::ReadCommitted)
            .await[0]
    };
    protocol_tests::eventually(2 * PATIENCE, async || written().await > 4).await;
    busy.advance(50).await.unwrap();
    let mut reader = ShuffleReader::builder(&client, topic)
        .build()
        .await
        .unwrap();
    assert_eq!(read_to(&mut reader, "w50").await, "w50");

    busy_beside_dead.advance(50).await.unwrap();
    busy_beside_dead.send("key", 60, b"").await.unwrap();
    let mut reader = ShuffleReader::builder(&client, outlived)
        .build()
        .await
        .unwrap();
    assert_eq!(read_to(&mut reader, "60").await, "60");
    assert_eq!(reader.waiting_for(), [1]);
}
