use super::*;
use crate::stream::shuffle::marker::Header;
use Activity::{Active, Done, Idle};

const MIN: i64 = i64::MIN;
const MAX: i64 = i64::MAX;

fn marker(run: u64, lanes: u32, (lane, activity, watermark): (u32, Activity, i64)) -> Marker {
    let watermark = if activity == Done { MAX } else { watermark };
    marker_of(
        run,
        lanes,
        News {
            lane,
            watermark,
            state: LaneState::of(activity),
        },
    )
}

fn marker_of(run: u64, lanes: u32, news: News) -> Marker {
    let header = Some(Header {
        run,
        lanes,
        partitions: 4,
    });
    Marker {
        header,
        news: vec![news],
    }
}

fn table(lanes: u32, markers: &[(u32, Activity, i64)]) -> Merge {
    let mut merge = Merge::new(4, 0, 0);
    for event in markers {
        merge.apply(marker(0, lanes, *event), 0).unwrap();
    }
    merge
}

fn restored(merge: &Merge) -> Merge {
    let mut fresh = Merge::new(4, 0, 0);
    fresh.restore(&merge.save(9, true), 9).unwrap();
    fresh
}

#[test]
fn nothing_comes_from_no_lanes_or_from_lanes_that_never_had_a_watermark() {
    assert_eq!(table(2, &[]).watermark(), MIN);
    assert_eq!(table(2, &[(0, Idle, MIN), (1, Done, 0)]).watermark(), MIN);
}

#[test]
fn a_silent_lane_holds_time_back_and_is_named() {
    let merge = table(3, &[(0, Active, 10), (2, Done, 0)]);
    assert_eq!(merge.watermark(), MIN);
    assert_eq!(Vec::from_iter(merge.waiting_for()), [1]);
    let merge = table(3, &[(0, Active, 10), (1, Active, 20), (2, Active, 10)]);
    assert_eq!(Vec::from_iter(merge.waiting_for()), [0, 2]);
}

#[test]
fn quiet_lanes_give_their_highest_watermark_in_whatever_order_they_fell_quiet() {
    let active = [(0, Active, 10), (1, Active, 20), (2, Active, 30)];
    let quiet = [(0, Idle, 10), (1, Idle, 20), (2, Done, 0)];
    for order in [
        [0, 1, 2],
        [0, 2, 1],
        [1, 0, 2],
        [1, 2, 0],
        [2, 0, 1],
        [2, 1, 0],
    ] {
        let merge = table(3, &[active, order.map(|index| quiet[index])].concat());
        assert_eq!(merge.watermark(), 30, "{order:?}");
    }
}

#[test]
fn a_lane_that_wakes_behind_holds_the_watermark_until_it_has_caught_up() {
    let mut merge = table(2, &[(0, Idle, 10), (1, Active, 50)]);
    for (event, expected) in [
        ((0, Active, 10), 50),
        ((1, Active, 90), 50),
        ((0, Active, 40), 50),
        ((0, Active, 60), 60),
    ] {
        merge.apply(marker(0, 2, event), 0).unwrap();
        assert_eq!(merge.watermark(), expected);
    }
}

#[test]
fn replayed_markers_lower_nothing_and_reopen_nothing() {
    let first = [
        (0, Active, 10),
        (0, Active, 30),
        (1, Active, 5),
        (1, Done, 0),
    ];
    let replay = [(1, Active, 5), (0, Active, 10), (0, Active, 30)];
    let replayed = table(2, &[&first[..], &replay].concat());
    assert_eq!(replayed.save(9, true), table(2, &first).save(9, true));
}

#[test]
fn an_added_lane_is_waited_for_even_when_older_writers_do_not_know_of_it() {
    let mut merge = table(1, &[(0, Active, 10)]);
    merge.apply(marker(0, 2, (1, Active, MIN)), 0).unwrap();
    merge.apply(marker(0, 1, (0, Active, 50)), 0).unwrap();
    assert_eq!(merge.watermark(), 10);
}

#[test]
fn a_later_run_starts_afresh_and_an_earlier_one_is_ignored() {
    let mut merge = table(1, &[(0, Done, 0)]);
    merge.apply(marker(1, 1, (0, Active, 5)), 0).unwrap();
    merge.apply(marker(0, 1, (0, Done, 0)), 0).unwrap();
    assert_eq!((merge.run(), merge.watermark()), (1, 5));

    let mut expecting = Merge::new(4, 0, 2);
    expecting.restore(&merge.save(9, true), 9).unwrap();
    assert_eq!((expecting.run(), expecting.watermark()), (2, MIN));
}

#[test]
fn a_marker_that_does_not_fit_is_refused() {
    let flink = |lane| Marker {
        header: None,
        news: vec![News {
            lane,
            watermark: 1,
            state: LaneState::Active,
        }],
    };
    let lane = Fault::Lane { lane: 2, lanes: 2 };
    let resized = Fault::Partitions {
        written: 4,
        found: 5,
    };
    for (mut merge, marker, fault) in [
        (Merge::new(4, 0, 0), flink(0), Fault::LanesUnknown),
        (Merge::new(4, 2, 0), flink(2), lane),
        (Merge::new(4, 9, 0), marker(0, 2, (2, Active, 1)), lane),
        (Merge::new(5, 0, 0), marker(0, 2, (0, Active, 1)), resized),
        (
            Merge::new(4, 0, 0),
            marker(0, 4097, (0, Active, 1)),
            Fault::TooManyLanes {
                lanes: 4097,
                limit: 4096,
            },
        ),
    ] {
        let before = merge.save(9, true);
        assert_eq!(
            (merge.apply(marker, 0), merge.save(9, true)),
            (Err(fault), before)
        );
    }
}

#[test]
fn saved_state_has_this_text() {
    let merge = table(3, &[(0, Active, 100), (1, Idle, 250), (2, Done, 0)]);
    let text = "shuffle/2;9;4;0;100;3;93;0,150,0;30000";
    assert_eq!(merge.save(9, true), text);
    assert_eq!(restored(&merge).save(9, true), text);

    let restore = |text: &str, offset| Merge::new(4, 0, 0).restore(text, offset);
    assert_eq!(restore(text, 8), Err(Unusable::Lost));
    assert_eq!(restore("", 9), Err(Unusable::Lost));
    assert_eq!(restore(&text[..text.len() - 8], 9), Err(Unusable::Lost));
    assert_eq!(
        restore("shuffle/3;9", 9),
        Err(Unusable::Version("3".into()))
    );
    assert_eq!(
        restore(&text.replace(";4;", ";6;"), 9),
        Err(Unusable::Partitions(6))
    );
}

#[test]
fn saved_state_of_version_1_is_read_and_its_idle_lanes_hold_time_until_they_are_heard() {
    let mut merge = Merge::new(4, 0, 0);
    merge
        .restore("shuffle/1;9;4;0;100;3;93;0,150,0", 9)
        .unwrap();
    assert_eq!(merge.save(9, true), "shuffle/2;9;4;0;100;3;93;0,150,0;-");
    merge.apply(marker(0, 3, (0, Active, 300)), 0).unwrap();
    assert_eq!(merge.watermark(), 250);
    merge.apply(marker(0, 3, (1, Idle, 250)), 0).unwrap();
    assert_eq!(merge.watermark(), 300);
    assert_eq!(
        table(1, &[(0, Active, 7)]).save(9, true),
        "shuffle/1;9;4;0;7;1;1;0"
    );
}

#[test]
fn time_passes_an_idle_lane_only_as_far_as_its_input_was_seen_to_end_there() {
    let input = |number| TopicPartition::new("in", number);
    let idle = |lane, offset| {
        let state = LaneState::IdleAt(input(lane as i32), offset);
        marker_of(
            0,
            3,
            News {
                lane,
                watermark: 10,
                state,
            },
        )
    };
    let check = |merge: &mut Merge, ends: [i64; 2]| {
        let asked = merge.begin_check().into_iter();
        merge.handle_ends(
            &asked
                .map(|p| (p.clone(), ends[p.partition() as usize - 1]))
                .collect(),
        );
        merge.watermark()
    };
    let mut merge = table(3, &[(0, Active, 50)]);
    merge.apply(idle(1, 7), 0).unwrap();
    merge.apply(idle(2, 8), 0).unwrap();
    assert_eq!(
        merge.save(9, true),
        "shuffle/2;9;4;0;10;3;92;40,0,0;in:1:7,:2:8"
    );
    let mut merge = restored(&merge);
    assert_eq!(merge.watermark(), 10);
    assert_eq!(check(&mut merge, [7, 8]), 50);

    // The lane's writer has died, and its input has gone on.
    merge.apply(marker(0, 3, (0, Active, 90)), 0).unwrap();
    assert_eq!(check(&mut merge, [7, 12]), 50);
    assert_eq!(Vec::from_iter(merge.waiting_for()), [2]);
    merge.apply(idle(2, 11), 0).unwrap();
    assert_eq!(merge.watermark(), 50);
    merge.apply(idle(2, 12), 0).unwrap();
    assert_eq!(merge.watermark(), 90);
}

#[test]
fn a_lease_lapses_unless_it_is_renewed_and_a_renewal_wakes_or_idles_nothing_else() {
    let renewal = |lane| {
        marker_of(
            0,
            2,
            News {
                lane,
                watermark: MIN,
                state: LaneState::Renewed,
            },
        )
    };
    let mut merge = table(2, &[(0, Idle, 10), (1, Active, 20)]);
    for (marker, appended, expected) in [
        (marker(0, 2, (1, Active, 30)), LEASE_MILLIS, 30),
        (marker(0, 2, (1, Active, 40)), LEASE_MILLIS + 1, 30),
        (renewal(0), LEASE_MILLIS + 2, 40),
        (marker(0, 2, (0, Active, 45)), LEASE_MILLIS + 3, 40),
        (renewal(0), LEASE_MILLIS + 4, 40),
        (marker(0, 2, (1, Active, 60)), LEASE_MILLIS + 5, 45),
    ] {
        merge = restored(&merge);
        merge.apply(marker, appended).unwrap();
        assert_eq!(merge.watermark(), expected, "at {appended}");
    }
}

#[test]
fn the_largest_table_fits_in_offset_metadata_and_remembers_who_finished() {
    let mut markers: Vec<_> = (1..MAX_LANES).map(|lane| (lane, Done, 0)).collect();
    markers.push((0, Active, 100));
    let merge = table(MAX_LANES, &markers);
    assert!(merge.save(MAX, true).len() <= 4096 && merge.save(MAX, true).is_ascii());

    let mut merge = restored(&merge);
    assert_eq!(merge.watermark(), 100);
    merge.apply(marker(0, MAX_LANES, (0, Done, 0)), 0).unwrap();
    assert_eq!(merge.watermark(), MAX);
}

/// Every sequence of four events over three lanes, against the rules worked out from the whole
/// history, with a save and restore before each event.
#[test]
fn every_short_history_matches_the_model_across_restarts() {
    fn model(history: &[(u32, Activity, i64)]) -> i64 {
        let (mut holding, mut highest, mut done) = (Vec::new(), MIN, 0);
        for lane in 0..3 {
            let own = || history.iter().filter(move |event| event.0 == lane);
            let reached = own()
                .take_while(|event| event.1 != Done)
                .map(|event| event.2);
            let reached = reached.max().unwrap_or(MIN);
            highest = highest.max(reached);
            if own().any(|event| event.1 == Done) {
                done += 1;
            } else if own().next_back().is_none_or(|event| event.1 == Active) {
                holding.push(reached);
            }
        }
        let quiet = if done == 3 { MAX } else { highest };
        holding.into_iter().min().unwrap_or(quiet)
    }

    fn explore(merge: &Merge, history: &mut Vec<(u32, Activity, i64)>) {
        if history.len() == 4 {
            return;
        }
        let merge = restored(merge);
        for lane in 0..3 {
            let step = i64::from(lane);
            for (activity, watermark) in
                [(Active, step), (Active, 9 - step), (Idle, MIN), (Done, 0)]
            {
                history.push((lane, activity, watermark));
                let mut next = merge.clone();
                next.apply(marker(0, 3, (lane, activity, watermark)), 0)
                    .unwrap();
                assert_eq!(
                    next.watermark(),
                    model(history).max(merge.watermark()),
                    "{history:?}"
                );
                explore(&next, history);
                history.pop();
            }
        }
    }
    explore(&Merge::new(4, 0, 0), &mut Vec::new());
}
