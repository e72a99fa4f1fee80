use super::Activity::{Active, Done, Idle};
use super::*;

fn frontier(inputs: u8) -> Frontier<u8> {
    let mut frontier = Frontier::new();
    (0..inputs).for_each(|key| frontier.add(key));
    frontier
}

fn drain(frontier: &mut Frontier<u8>) -> Vec<Signal> {
    std::iter::from_fn(|| frontier.poll()).collect()
}

fn step(frontier: &mut Frontier<u8>, key: u8, mark: i64, activity: Activity) -> Vec<Signal> {
    frontier.update(&key, mark, activity);
    drain(frontier)
}

#[test]
fn an_unheard_input_holds_time_back() {
    let mut f = frontier(2);
    assert_eq!(step(&mut f, 0, 100, Active), []);
    assert_eq!(f.laggard(), Some((&1, NO_WATERMARK)));
    assert_eq!(step(&mut f, 1, 7, Active), [Signal::Watermark(7)]);
}

#[test]
fn an_empty_set_is_idle_and_has_no_watermark() {
    assert_eq!(drain(&mut frontier(0)), [Signal::Idle]);
}

#[test]
fn repeated_and_lower_watermarks_are_harmless() {
    let mut f = frontier(1);
    assert_eq!(step(&mut f, 0, 9, Active), [Signal::Watermark(9)]);
    assert_eq!(step(&mut f, 0, 9, Active), []);
    assert_eq!(step(&mut f, 0, 3, Active), []);
    assert_eq!(f.get(&0).unwrap().watermark(), Some(9));
}

#[test]
fn all_idle_gives_the_highest_watermark_in_any_order() {
    let orders = [
        [0, 1, 2],
        [0, 2, 1],
        [1, 0, 2],
        [1, 2, 0],
        [2, 0, 1],
        [2, 1, 0],
    ];
    for order in orders {
        let mut f = frontier(3);
        (0..3).for_each(|key| f.update(&key, 10 * i64::from(key), Active));
        let signals = order.map(|key| step(&mut f, key, NO_WATERMARK, Idle));
        assert!(
            signals
                .concat()
                .ends_with(&[Signal::Watermark(20), Signal::Idle])
        );
    }
}

#[test]
fn idle_plus_done_inputs_do_not_end_time() {
    for order in [[(0, Idle), (1, Done)], [(1, Done), (0, Idle)]] {
        let mut f = frontier(2);
        f.seal();
        f.update(&0, 10, Active);
        f.update(&1, 50, Active);
        for (key, activity) in order {
            step(&mut f, key, NO_WATERMARK, activity);
        }
        assert_eq!((f.emitted(), f.merged().activity), (50, Idle));
        assert_eq!(
            step(&mut f, 0, END_OF_TIME, Active),
            [Signal::Active, Signal::Watermark(END_OF_TIME)]
        );
    }
}

#[test]
fn time_does_not_end_while_inputs_may_still_come() {
    let mut f = frontier(1);
    assert_eq!(
        step(&mut f, 0, 5, Done),
        [Signal::Watermark(5), Signal::Idle]
    );
    assert_eq!(step(&mut f, 0, 9, Active), [], "done is final");
}

#[test]
fn a_waking_input_is_announced_and_holds_time_without_lowering_it() {
    let mut f = frontier(2);
    f.update(&0, 10, Idle);
    assert_eq!(
        step(&mut f, 1, 50, Idle),
        [Signal::Watermark(50), Signal::Idle]
    );
    assert_eq!(step(&mut f, 0, 20, Active), [Signal::Active]);
    assert_eq!(step(&mut f, 1, 90, Active), []);
    assert_eq!(step(&mut f, 0, 60, Active), [Signal::Watermark(60)]);
}

#[test]
fn removing_the_slowest_input_does_not_raise_the_watermark() {
    let mut f = frontier(2);
    f.update(&0, 10, Active);
    assert_eq!(step(&mut f, 1, 50, Active), [Signal::Watermark(10)]);
    f.update(&0, 11, Active);
    f.remove(&0);
    assert_eq!(drain(&mut f), [Signal::Watermark(11)]);
    assert_eq!(step(&mut f, 1, 51, Active), [Signal::Watermark(51)]);
    f.remove(&1);
    assert_eq!(drain(&mut f), [Signal::Idle]);
}

#[test]
fn a_restored_floor_is_emitted_again() {
    let mut f = frontier(1);
    step(&mut f, 0, 90, Active);
    f.add(0);
    f.restart_at(40);
    assert_eq!(drain(&mut f), [Signal::Watermark(40)]);
}

#[test]
fn random_schedules_agree_with_a_plain_model() {
    for seed in 0..500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut f = frontier(3);
        f.seal();
        let mut model = [(NO_WATERMARK, Active); 3];
        let (mut expected, mut seen, mut idle) = (NO_WATERMARK, NO_WATERMARK, false);
        for round in 0..60 {
            let (key, mark) = (rng.u8(..3), rng.i64(-5..10) + round);
            let activity = match rng.u8(..30) {
                0 => Done,
                1..12 => Idle,
                _ => Active,
            };
            let input = &mut model[usize::from(key)];
            if input.1 != Done {
                *input = (input.0.max(mark), activity);
            }
            let slowest = model.iter().filter(|i| i.1 == Active).map(|i| i.0).min();
            let finished = model.iter().all(|i| i.1 == Done);
            expected = expected.max(match slowest {
                Some(slowest) => slowest,
                None if finished => END_OF_TIME,
                None => model.iter().map(|i| i.0).max().unwrap(),
            });
            for signal in step(&mut f, key, mark, activity) {
                match signal {
                    Signal::Watermark(mark) => {
                        assert!(mark > seen && !idle, "seed {seed}");
                        seen = mark;
                    }
                    Signal::Idle => assert!(!std::mem::replace(&mut idle, true)),
                    Signal::Active => assert!(std::mem::replace(&mut idle, false)),
                }
            }
            let wanted = (expected, slowest.is_none() && !finished);
            assert_eq!((seen, idle), wanted, "seed {seed}");
        }
    }
}
