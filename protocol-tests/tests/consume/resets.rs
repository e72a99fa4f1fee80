//! Resetting to the records of a recent span of time.

use std::time::{Duration, SystemTime};

use handover::source::{Offsets, Source, Subscription};
use handover::{GroupConsumer, OffsetReset, ResetCause, Start, Stop};

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

/// Offsets 0 to 3 hold records that are 7, 5, 3 and 1 hours old.
async fn aged() -> Scene {
    let scene = Scene::new(1).await;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap();
    let records = [7, 5, 3, 1].map(|hours| JavaRecord {
        timestamp: Some((now - hours * HOUR).as_millis() as i64),
        ..JavaRecord::value("v")
    });
    let java = scene.kafka.java().await;
    java.produce(&scene.topic, &[], &records).await;
    scene
}

#[tokio::test]
async fn a_position_outside_the_log_is_reset_by_duration() {
    let scene = aged().await;
    let client = scene.client().await;
    for (age, first) in [(4 * HOUR, 2), (Duration::ZERO, 4), (Duration::MAX, 0)] {
        let builder = Consumer::builder(&client).offset_reset(OffsetReset::ByDuration(age));
        let mut consumer = builder.build().unwrap();
        consumer.assign(scene.partition(0), Start::Offset(99), Stop::Never);
        let event = next(&mut consumer).await;
        let Event::Reset {
            position, cause, ..
        } = event
        else {
            panic!("{event:?}")
        };
        assert_eq!((position, cause), (first, ResetCause::OutOfRange));
        if first < 4 {
            assert_eq!(next_records(&mut consumer).await.1, offsets(first..4));
        }
    }
}

#[tokio::test]
async fn a_new_group_and_a_new_source_start_by_duration() {
    let scene = aged().await;
    let (client, reset) = (scene.client().await, OffsetReset::ByDuration(4 * HOUR));
    let member = GroupConsumer::builder(&client, &scene.id).topics([&scene.topic]);
    let mut member = member.offset_reset(reset).build().unwrap();
    let first = loop {
        if let Event::Records(batch) = within(PATIENCE, member.poll()).await.unwrap() {
            break batch.first_offset();
        }
    };
    assert_eq!(first, 2);

    let source = Source::builder(&client, Subscription::topics([&scene.topic]))
        .group_id(unique("new"))
        .start(Offsets::Committed)
        .offset_reset(reset);
    let (_source, mut readers) = source.build().await.unwrap();
    let first = loop {
        if let Event::Records(batch) = within(PATIENCE, readers[0].poll()).await.unwrap() {
            break batch.first_offset();
        }
    };
    assert_eq!(first, 2);
}
