use super::*;
use crate::stream::shuffle::marker::Marker;
use LaneState::{Active, Done, Leased};

fn outbox(lanes: u32, partitions: u32, for_flink: bool) -> Outbox {
    Outbox::new(
        Header {
            run: 0,
            lanes,
            partitions,
        },
        for_flink,
    )
}

fn drain(outbox: &mut Outbox) -> Vec<i32> {
    outbox.announce();
    let next = || {
        let partition = outbox.owed()?.partition;
        outbox.paid();
        Some(partition)
    };
    std::iter::from_fn(next).collect()
}

#[test]
fn a_lane_introduces_itself_and_then_sends_only_changes() {
    let mut outbox = outbox(1, 2, false);
    outbox.open(0, Promise::NOTHING, BTreeMap::new());
    assert!(!outbox.is_introduced(0));
    assert_eq!(drain(&mut outbox), [0, 1]);
    assert!(outbox.is_introduced(0));
    for (watermark, state, markers) in [
        (5, Active, 2),
        (5, Active, 0),
        (3, Active, 0),
        (3, Leased, 2),
        (5, Active, 2),
        (5, Done, 2),
        (9, Active, 0),
    ] {
        outbox.update(0, watermark, state.clone());
        assert_eq!(drain(&mut outbox).len(), markers, "{watermark} {state:?}");
    }
    assert_eq!(outbox.saved(0), Promise::DONE);
}

#[test]
fn the_highest_watermark_of_lanes_that_end_is_saved_and_told_first() {
    let mut outbox = outbox(2, 1, false);
    for (lane, watermark) in [(0, 5), (1, 9)] {
        outbox.open(lane, Promise::NOTHING, BTreeMap::new());
        outbox.update(lane, watermark, Done);
    }
    let (watermark, activity) = (9, Activity::Active);
    assert_eq!(
        outbox.saved(1),
        Promise {
            watermark,
            activity
        }
    );
    outbox.announce();
    let told = outbox.sending.iter().flat_map(|marker| &marker.news);
    let told = Vec::from_iter(told.map(|news| (news.lane, news.watermark)));
    assert_eq!(told, [(1, 9), (0, END_OF_TIME), (1, END_OF_TIME)]);
}

#[test]
fn for_flink_no_partition_sees_a_watermark_twice() {
    let saved = Promise {
        watermark: 5,
        activity: Activity::Active,
    };
    let mut outbox = outbox(1, 3, true);
    outbox.open(0, saved, [(1, 8)].into());
    outbox.update(0, 5, Leased);
    assert!(drain(&mut outbox).is_empty());
    outbox.update(0, 8, Active);
    assert_eq!(drain(&mut outbox), [0, 2]);

    outbox.update(0, 8, Done);
    outbox.announce();
    outbox.paid();
    assert_eq!(outbox.saved(0).watermark, 8);
    outbox.update(0, 8, Done);
    assert_eq!(drain(&mut outbox), [1, 2]);
}

#[test]
fn many_lanes_share_one_small_marker_that_overstates_none_and_has_the_slowest_exactly() {
    let mut outbox = outbox(256, 1, false);
    for lane in 0..256 {
        outbox.open(lane, Promise::NOTHING, BTreeMap::new());
        outbox.update(lane, 1000 - i64::from(lane), Active);
    }
    assert!(matches!(outbox.announce()[..], [..=256]));
    let Broadcast { value, header, .. } = outbox.owed().unwrap();
    let news = Marker::decode(value, Some(header)).unwrap().news;
    assert_eq!(news.len(), 256);
    assert!(
        news.iter()
            .all(|news| news.watermark <= 1000 - i64::from(news.lane))
    );
    assert_eq!(news.iter().map(|news| news.watermark).min(), Some(745));
    assert_eq!(
        (outbox.announce().len(), outbox.saved(0).watermark),
        (0, 1000)
    );
}

#[test]
fn a_saved_lane_has_this_text() {
    let promise = Promise {
        watermark: -5,
        activity: Activity::Idle,
    };
    assert_eq!(promise.save(7), "lane/1;7;-5;2");
    assert_eq!(Promise::parse("lane/1;7;-5;2"), Some((7, promise)));
    for damaged in [
        "",
        "lane/1;7;-5",
        "lane/1;7;-5;3",
        "lane/1;7;-5;2;",
        "lane/2;7;-5;2",
        "lane/3;7;-5;2;",
    ] {
        assert_eq!(Promise::parse(damaged), None);
    }
}

#[test]
fn a_promise_with_a_table_keeps_its_text() {
    let (table, watermark) = ("shuffle/1;9;1;0;5;2;5;0,3", 5);
    let promise = Promise {
        watermark,
        ..Promise::NOTHING
    };
    let text = promise.save_with(7, Some(table));
    assert_eq!(text, "lane/2;7;5;1;shuffle/1;9;1;0;5;2;5;0,3");
    assert_eq!(Promise::parse(&text), Some((7, promise)));
    assert_eq!(Promise::table_in(&text), Some(table));
    assert_eq!(
        Promise::DONE.save_with(7, Some(table)),
        Promise::DONE.save(7)
    );
}

#[test]
fn introducing_a_lane_moves_no_time() {
    let mut outbox = outbox(2, 1, false);
    outbox.open(0, Promise::NOTHING, BTreeMap::new());
    drain(&mut outbox);
    outbox.open(1, Promise::NOTHING, BTreeMap::new());
    outbox.update(0, 9, Active);
    outbox.update(1, 5, Leased);
    outbox.introduce();
    let owed = outbox.owed().unwrap();
    let marker = Marker::decode(&owed.value, Some(&owed.header)).unwrap();
    let (lane, watermark, state) = (1, NO_WATERMARK, Active);
    assert_eq!(
        marker.news,
        [News {
            lane,
            watermark,
            state
        }]
    );
    assert!(outbox.is_introduced(1) && outbox.has_risen());
}
