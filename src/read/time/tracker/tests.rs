use std::collections::BTreeSet;

use super::*;

const DRIFT: i64 = 10;

fn tp(partition: i32) -> TopicPartition {
    TopicPartition::new("t", partition)
}

/// A tracker aligned with itself, on a clock that counts seconds. Partitions idle after five.
struct Bench {
    tracker: Tracker,
    held: BTreeSet<i32>,
    origin: Instant,
}

impl Bench {
    fn new(watermarks: &[i64]) -> Self {
        let mut tracker = Tracker::new(Some(Duration::from_secs(5)));
        for (partition, watermark) in (0..).zip(watermarks) {
            tracker.restore(&tp(partition), *watermark);
        }
        Self {
            tracker,
            held: BTreeSet::new(),
            origin: Instant::now(),
        }
    }

    fn held(&mut self) -> Vec<i32> {
        let slowest = self.tracker.frontier().laggard();
        let limit = slowest.map_or(i64::MAX, |(_, mark)| mark.saturating_add(DRIFT));
        self.tracker.set_limit(limit);
        while let Some((partition, hold)) = self.tracker.poll_hold() {
            match hold {
                true => assert!(self.held.insert(partition.partition())),
                false => assert!(self.held.remove(&partition.partition())),
            }
        }
        self.held.iter().copied().collect()
    }

    fn status(&mut self, partition: i32, confirmed: Option<u64>, now: u64) -> Activity {
        let at = |seconds| self.origin + Duration::from_secs(seconds);
        let quiet = confirmed
            .map(at)
            .map_or(Quiet::No, |at| Quiet::ConfirmedAt(at, 0));
        self.tracker.handle_status(&tp(partition), quiet, at(now));
        self.tracker.get(&tp(partition)).unwrap().activity
    }

    fn make_idle(&mut self, partition: i32) {
        self.status(partition, Some(0), 0);
        assert_eq!(self.status(partition, Some(5), 5), Activity::Idle);
    }
}

#[test]
fn a_partition_with_lag_never_idles_however_long_the_sink_blocks() {
    let mut bench = Bench::new(&[0]);
    bench.status(0, Some(0), 0);
    assert_eq!(bench.status(0, None, 1000), Activity::Active);
    assert_eq!(bench.status(0, Some(1001), 1001), Activity::Active);
    assert_eq!(bench.status(0, Some(1006), 1006), Activity::Idle);
}

#[test]
fn time_without_word_from_the_leader_does_not_count_as_idle() {
    let mut bench = Bench::new(&[0]);
    bench.status(0, Some(0), 0);
    assert_eq!(bench.status(0, Some(1), 1000), Activity::Active);
}

#[test]
fn time_spent_held_does_not_count_as_idle_even_for_a_lone_partition() {
    let mut bench = Bench::new(&[100]);
    bench.status(0, Some(0), 0);
    for (limit, hold) in [(0, true), (100, false)] {
        bench.tracker.set_limit(limit);
        assert_eq!(bench.tracker.poll_hold(), Some((tp(0), hold)));
    }
    assert_eq!(bench.status(0, Some(60), 60), Activity::Active);
}

#[test]
fn an_idle_partition_whose_leader_falls_silent_holds_time_back_until_it_is_heard() {
    let mut bench = Bench::new(&[0]);
    bench.make_idle(0);
    bench
        .tracker
        .handle_status(&tp(0), Quiet::Unconfirmed, bench.origin);
    assert!(bench.tracker.frontier().laggard().is_some());
    assert_eq!(bench.status(0, Some(60), 60), Activity::Idle);
}

#[test]
fn records_restart_the_idle_clock() {
    let mut bench = Bench::new(&[0]);
    bench.status(0, Some(0), 0);
    bench.tracker.handle_records(&tp(0), 1);
    assert_eq!(bench.status(0, Some(6), 6), Activity::Active);
}

#[test]
fn known_lag_ends_idleness_before_any_record_is_delivered() {
    let mut bench = Bench::new(&[0]);
    bench.make_idle(0);
    assert_eq!(bench.status(0, None, 6), Activity::Active);
}

#[test]
fn an_idle_partition_is_never_left_held() {
    let mut bench = Bench::new(&[0, 100]);
    assert_eq!(bench.held(), [1]);
    bench.make_idle(1);
    assert!(bench.held().is_empty());
    bench.tracker.handle_records(&tp(1), 101);
    assert_eq!(bench.held(), [1]);
}

#[test]
fn the_others_resume_when_the_slowest_idles_finishes_or_is_revoked() {
    let ways: [fn(&mut Bench); 3] = [
        |bench| bench.make_idle(0),
        |bench| bench.tracker.handle_end(&tp(0)),
        |bench| bench.tracker.remove(&tp(0)),
    ];
    for leave in ways {
        let mut bench = Bench::new(&[NO_WATERMARK, 100, 200]);
        assert_eq!(bench.held(), [1, 2]);
        leave(&mut bench);
        assert_eq!(bench.held(), [2]);
    }
}

#[test]
fn after_all_were_idle_the_one_that_returns_is_read() {
    let mut bench = Bench::new(&[0, 100]);
    bench.make_idle(0);
    bench.make_idle(1);
    bench.tracker.handle_records(&tp(1), 500);
    assert!(bench.held().is_empty());
    bench.tracker.handle_records(&tp(0), 1);
    assert_eq!(bench.held(), [1]);
}

#[test]
fn a_partition_that_has_just_finished_is_not_held() {
    let mut bench = Bench::new(&[0, 0]);
    bench.tracker.handle_records(&tp(1), 100);
    bench.tracker.handle_end(&tp(1));
    assert!(bench.held().is_empty());
}

#[test]
fn random_reading_never_holds_the_slowest_nor_overshoots_by_more_than_a_batch() {
    const BATCH: i64 = 7;
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut bench = Bench::new(&[0; 4]);
        let mut marks = [0; 4];
        for _ in 0..200 {
            let held = bench.held();
            let slowest = (0..4).min_by_key(|p| marks[*p as usize]).unwrap();
            assert!(!held.contains(&slowest), "seed {seed}");
            let next = rng.i32(0..4);
            if !held.contains(&next) {
                marks[next as usize] += rng.i64(0..=BATCH * i64::from(next + 1) / 4);
                bench
                    .tracker
                    .handle_records(&tp(next), marks[next as usize]);
            }
            let skew = marks.iter().max().unwrap() - marks.iter().min().unwrap();
            assert!(skew <= DRIFT + BATCH, "seed {seed}");
        }
    }
}

#[test]
fn time_passes_an_idle_partition_only_once_its_end_has_been_seen_and_not_because_another_left() {
    let mut bench = Bench::new(&[0, 50, 90]);
    bench.make_idle(0);
    assert_eq!(bench.tracker.poll_signal(), Some(Signal::Watermark(0)));
    assert_eq!(bench.tracker.begin_check(), [tp(0)]);
    bench.tracker.handle_ends(&[(tp(0), 0)].into());
    assert_eq!(bench.tracker.poll_signal(), Some(Signal::Watermark(50)));

    bench.tracker.remove(&tp(1));
    bench.status(0, Some(6), 6);
    assert_eq!(bench.tracker.begin_check(), []);
    bench.tracker.handle_records(&tp(2), 95);
    assert_eq!(bench.tracker.begin_check(), [tp(0)]);
    bench.tracker.handle_ends(&[(tp(0), 1)].into());
    assert_eq!(bench.tracker.poll_signal(), None);
}
