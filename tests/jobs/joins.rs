use handover::stream::{Data, Inner, JoinKind, Left, Outer, Window, Windows};

use crate::bench::{Event, Input, SEEDS, assert_same, job, ms, open_windows, out, run};

pub type Both = (Option<i32>, Option<i32>);

/// A kind of join, with its results in one shape.
pub trait Kind: JoinKind + Copy + 'static {
    fn widen(pair: Self::Pair<i32, i32>) -> Both;
    fn keeps(pair: &Both) -> bool;
}

impl Kind for Inner {
    fn widen((left, right): (i32, i32)) -> Both {
        (Some(left), Some(right))
    }

    fn keeps(pair: &Both) -> bool {
        pair.0.and(pair.1).is_some()
    }
}

impl Kind for Left {
    fn widen((left, right): (i32, Option<i32>)) -> Both {
        (Some(left), right)
    }

    fn keeps(pair: &Both) -> bool {
        pair.0.is_some()
    }
}

impl Kind for Outer {
    fn widen(pair: Both) -> Both {
        pair
    }

    fn keeps(pair: &Both) -> bool {
        pair.0.or(pair.1).is_some()
    }
}

fn outer_join<T: Copy>(
    lefts: &[T],
    rights: &[T],
    matches: impl Fn(T, T) -> bool,
) -> Vec<(Option<T>, Option<T>)> {
    let pairs = lefts.iter().flat_map(|l| {
        rights
            .iter()
            .filter(|r| matches(*l, **r))
            .map(|r| (Some(*l), Some(*r)))
    });
    let lone_lefts = lefts
        .iter()
        .filter(|l| !rights.iter().any(|r| matches(**l, *r)))
        .map(|l| (Some(*l), None));
    let lone_rights = rights
        .iter()
        .filter(|r| !lefts.iter().any(|l| matches(*l, **r)))
        .map(|r| (None, Some(*r)));
    pairs.chain(lone_lefts).chain(lone_rights).collect()
}

fn interval_join<J: Kind>(kind: J) {
    for seed in 0..SEEDS {
        let (job, left, right) = (
            job(),
            Input::random("a", seed, 100),
            Input::random("b", seed, 100),
        );
        let (lower, upper) = [(-10, 10), (0, 1), (3, 20), (-25, -4), (-8, 0)][seed as usize % 5];
        let joined = left
            .keyed(&job)
            .interval_join("j", kind, right.keyed(&job), lower..=upper);
        out(joined.values().map(J::widen).with_time());
        let matches =
            |l: Event, r: Event| l.key == r.key && (lower..=upper).contains(&(r.time - l.time));
        let expected = outer_join(&left.on_time(), &right.on_time(), matches)
            .into_iter()
            .map(|(l, r)| {
                let time = match (l, r) {
                    (Some(l), Some(r)) => l.time.max(r.time),
                    (Some(l), None) => l.time + upper.max(0),
                    (_, r) => r.unwrap().time - lower.min(0),
                };
                ((l.map(|l| l.value), r.map(|r| r.value)), time)
            });
        let (found, stats) = run(job, &[&left, &right], seed, &["j"]);
        assert_same(found, expected.filter(|(pair, _)| J::keeps(pair)), seed);
        assert_eq!(stats.late(), left.late() + right.late());
    }
}

#[test]
fn interval_joins_pair_what_lies_in_the_range() {
    interval_join(Inner);
    interval_join(Left);
    interval_join(Outer);
}

fn window_join<J: Kind>(kind: J) {
    for seed in 0..SEEDS {
        let (job, left, right) = (
            job(),
            Input::random("a", seed, 80),
            Input::random("b", seed, 80),
        );
        let (size, step, lateness) = [(10, 10, 0), (30, 10, 0), (20, 20, 12)][seed as usize % 3];
        let windows = Windows::hopping(ms(size), ms(step)).allowed_lateness(ms(lateness));
        let joined = left
            .keyed(&job)
            .window_join("j", kind, right.keyed(&job), windows);
        out(joined.map(
            |Window {
                 key, start, value, ..
             }| (key, start, J::widen(value)),
        ));
        let placed = |input: &Input| {
            let each = |e: &Event| {
                Vec::from_iter(
                    open_windows(e, size, step, lateness)
                        .iter()
                        .map(|start| (e.key, *start, e.value)),
                )
            };
            Vec::from_iter(input.events.iter().flat_map(each))
        };
        let pairs = outer_join(&placed(&left), &placed(&right), |l, r| {
            (l.0, l.1) == (r.0, r.1)
        });
        let expected = pairs.into_iter().map(|(l, r)| {
            let (key, start, _) = l.or(r).unwrap();
            (key, start, (l.map(|l| l.2), r.map(|r| r.2)))
        });
        assert_same(
            run(job, &[&left, &right], seed, &["j"]).0,
            expected.filter(|row| J::keeps(&row.2)),
            seed,
        );
    }
}

#[test]
fn window_joins_pair_what_shares_a_window() {
    window_join(Inner);
    window_join(Left);
    window_join(Outer);
}

#[test]
fn a_stream_can_be_joined_with_itself_and_the_result_windowed_with_no_further_shuffle() {
    for seed in 0..SEEDS / 2 {
        let (job, input) = (job(), Input::random("a", seed, 100));
        let keyed = input.keyed(&job);
        let joined = keyed.clone().interval_join("j", Left, keyed, 1..=8);
        out(joined
            .filter(|_, (_, next)| next.is_none())
            .window("w", Windows::tumbling(ms(25)))
            .count());
        let events = input.on_time();
        let last = events.iter().filter(|l| {
            !events
                .iter()
                .any(|r| l.key == r.key && (1..=8).contains(&(r.time - l.time)))
        });
        let counts = crate::bench::by_key(
            last.map(|event| ((event.key, (event.time + 8).div_euclid(25) * 25), ())),
        );
        let expected = counts.into_iter().map(|((key, start), all)| Window {
            key,
            start,
            end: start + 25,
            value: all.len() as u64,
        });
        assert_same(run(job, &[&input], seed, &["j", "w"]).0, expected, seed);
    }
    assert_eq!(<Window<i32, u64>>::kind(), "(i32, i64, i64, u64)");
}
