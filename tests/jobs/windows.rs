use handover::block_on;
use handover::stream::{
    Binary, Inner, Job, Outer, TestDriver, Text, TimeDomain, Trigger, Window, Windows,
};

use crate::bench::{
    Event, Input, SEEDS, assert_same, by_key, driver, job, ms, open_windows, out, run,
};

/// A size, a step and a lateness.
fn shape(seed: u64) -> (i64, i64, i64) {
    [(10, 10, 0), (12, 4, 0), (10, 3, 7), (1, 1, 0), (20, 20, 15)][(seed / 2 % 5) as usize]
}

fn grid((size, step, lateness): (i64, i64, i64)) -> Windows {
    Windows::hopping(ms(size), ms(step)).allowed_lateness(ms(lateness))
}

/// Each window's values in order, and how many events no window took.
fn model(
    input: &Input,
    (size, step, lateness): (i64, i64, i64),
) -> (Vec<Window<i32, Vec<i32>>>, u64) {
    let (events, windows) = (input.in_order(), |event: &Event| {
        open_windows(event, size, step, lateness)
    });
    let all = events.iter().flat_map(|event| {
        windows(event)
            .into_iter()
            .map(|start| ((event.key, start), event.value))
    });
    let all = by_key(all).into_iter().map(|((key, start), value)| Window {
        key,
        start,
        end: start + size,
        value,
    });
    (
        all.collect(),
        events
            .iter()
            .filter(|event| windows(event).is_empty())
            .count() as u64,
    )
}

fn with<T>(window: &Window<i32, Vec<i32>>, value: T) -> Window<i32, T> {
    Window {
        key: window.key,
        start: window.start,
        end: window.end,
        value,
    }
}

#[test]
fn counts_are_final_and_late_events_count_only_in_windows_that_their_partition_left_open() {
    for seed in 0..SEEDS {
        let (job, input) = (job(), Input::random("a", seed, 150));
        out(input
            .keyed(&job)
            .window("w", grid(shape(seed)))
            .count()
            .with_time());
        let ((found, stats), (windows, late)) = (
            run(job, &[&input], seed, &["w"]),
            model(&input, shape(seed)),
        );
        assert_same(
            found,
            windows
                .iter()
                .map(|w| (with(w, w.value.len() as u64), w.end - 1)),
            seed,
        );
        assert_eq!(
            (stats.read(), stats.late(), stats.written()),
            (150, late, windows.len() as u64)
        );
    }
}

#[test]
fn aggregate_and_reduce_see_their_values_in_time_order() {
    let mix = |so_far: i32, value: i32| so_far.wrapping_mul(31) ^ value;
    for seed in 0..SEEDS {
        let (job, other, input) = (job(), job(), Input::random("a", seed, 150));
        out(input
            .keyed(&job)
            .window("w", grid(shape(seed)))
            .aggregate(Vec::new, Vec::push));
        out(input
            .keyed(&other)
            .window("w", grid(shape(seed)))
            .reduce(mix));
        let (windows, _) = model(&input, shape(seed));
        let reduced = windows
            .iter()
            .map(|w| with(w, w.value.iter().copied().reduce(mix).unwrap()));
        assert_same(run(other, &[&input], seed, &["w"]).0, reduced, seed);
        assert_same(run(job, &[&input], seed, &["w"]).0, windows, seed);
    }
}

#[test]
fn arrival_order_changes_nothing_for_a_sum() {
    for seed in 0..SEEDS {
        let (job, input) = (job(), Input::random("a", seed, 150));
        out(input
            .keyed(&job)
            .in_arrival_order()
            .window("w", grid(shape(seed)))
            .reduce(i32::wrapping_add));
        let (windows, _) = model(&input, shape(seed));
        let sums = windows
            .iter()
            .map(|w| with(w, w.value.iter().copied().fold(0, i32::wrapping_add)));
        assert_same(run(job, &[&input], seed, &["w"]).0, sums, seed);
    }
}

#[test]
fn updates_give_every_result_so_far_in_order() {
    for seed in 0..SEEDS {
        let (job, input) = (job(), Input::random("a", seed, 100));
        out(input
            .keyed(&job)
            .window("w", grid(shape(seed)))
            .updates()
            .aggregate(Vec::new, Vec::push));
        let (found, _) = run::<Window<i32, Vec<i32>>>(job, &[&input], seed, &["w"]);
        let (windows, _) = model(&input, shape(seed));
        let expected = windows
            .iter()
            .flat_map(|w| (1..=w.value.len()).map(|n| with(w, w.value[..n].to_vec())));
        let grouped =
            |all: Vec<Window<_, _>>| by_key(all.into_iter().map(|w| ((w.key, w.start), w.value)));
        assert_eq!(grouped(found), grouped(expected.collect()), "seed {seed}");
    }
}

#[test]
fn sessions_join_events_that_are_at_most_the_gap_apart() {
    for seed in 0..SEEDS {
        let (job, input) = (job(), Input::random("a", seed, 150));
        let (gap, lateness) = (
            [1, 9, 18][seed as usize % 3],
            [0, 10][seed as usize / 2 % 2],
        );
        let sessions = Windows::sessions(ms(gap)).allowed_lateness(ms(lateness));
        out(input
            .keyed(&job)
            .window("w", sessions)
            .aggregate(Vec::new, Vec::push));
        let mut events = Vec::from_iter(
            input
                .events
                .iter()
                .filter(|event| event.turn <= event.time + lateness),
        );
        events.sort_by_key(|event| (event.key, event.time, event.partition, event.value));
        let sessions = events
            .chunk_by(|a, b| a.key == b.key && b.time - a.time <= gap)
            .map(|run| Window {
                key: run[0].key,
                start: run[0].time,
                end: run[run.len() - 1].time + gap,
                value: Vec::from_iter(run.iter().map(|event| event.value)),
            });
        let (found, stats) = run(job, &[&input], seed, &["w"]);
        assert_same(found, sessions, seed);
        assert_eq!(stats.late(), 150 - events.len() as u64);
    }
}

#[test]
fn results_can_be_keyed_and_windowed_again_and_merged_with_a_source() {
    for seed in 0..SEEDS {
        let (job, first, second) = (
            job(),
            Input::random("a", seed, 120),
            Input::random("b", seed * 2, 60),
        );
        let counts = first
            .keyed(&job)
            .window("w", grid(shape(seed)))
            .count()
            .map(|w| (w.key % 2, w.value));
        let both = counts.merge(second.stream(&job).map(|(key, ..)| (key % 2, 1000)));
        out(both
            .keyed("again")
            .window("sums", Windows::tumbling(ms(50)))
            .reduce(|a, b| a + b));
        let (windows, late) = model(&first, shape(seed));
        let parts = windows
            .iter()
            .map(|w| (w.key, w.end - 1, w.value.len() as u64));
        let parts = parts.chain(
            second
                .events
                .iter()
                .map(|event| (event.key, event.time, 1000)),
        );
        let sums =
            by_key(parts.map(|(key, time, part)| ((key % 2, time.div_euclid(50) * 50), part)));
        let sums = sums.into_iter().map(|((key, start), parts)| Window {
            key,
            start,
            end: start + 50,
            value: parts.iter().sum::<u64>(),
        });
        let (found, stats) = run(job, &[&first, &second], seed, &["w", "sums"]);
        assert_same(found, sums, seed);
        assert_eq!(stats.late(), late);
    }
}

/// Ties have no order that a model could state, but they must have the same one in every run.
#[test]
fn order_is_the_same_for_every_interleaving_after_any_number_of_shuffles() {
    for data in 0..6 {
        let (first, second) = (Input::random("a", data, 100), Input::random("b", data, 100));
        let outcome = |seed| {
            let job = job();
            let sessions = first
                .keyed(&job)
                .window("w", Windows::sessions(ms(3)))
                .reduce(|a, _| a);
            let scattered = second
                .stream(&job)
                .flat_map(|(_, _, value)| (0..4).map(move |n| (n, value + n * 1000)));
            let all = sessions
                .map(|w| w.value)
                .merge(scattered.keyed("scatter").values());
            let all = all
                .key_by("spread", |value| value % 7)
                .values()
                .map(|value| (0, value));
            out(all
                .keyed("gather")
                .window("all", Windows::tumbling(ms(100)))
                .aggregate(Vec::new, Vec::push));
            run::<Window<i32, Vec<i32>>>(job, &[&first, &second], seed, &["all"]).0
        };
        let expected = outcome(0);
        (1..6).for_each(|seed| assert_same(outcome(seed), expected.clone(), seed));
    }
}

#[test]
fn deduplication_passes_the_first_of_each_stretch() {
    for seed in 0..SEEDS {
        let (job, input, within) = (
            job(),
            Input::random("a", seed, 150),
            [0, 5, 30][seed as usize % 3],
        );
        out(input.keyed(&job).deduplicate("d", ms(within)).values());
        let mut firsts = Vec::<Event>::new();
        for event in input.on_time() {
            if !firsts
                .iter()
                .any(|first| first.key == event.key && event.time - first.time <= within)
            {
                firsts.push(event);
            }
        }
        let (found, stats) = run(job, &[&input], seed, &["d"]);
        assert_same(found, firsts.iter().map(|event| event.value), seed);
        assert_eq!(stats.late(), input.late());
    }
}

#[test]
fn a_window_closes_exactly_when_the_watermark_reaches_its_last_moment() {
    let (job, input) = (
        job(),
        Input {
            topic: "a",
            partitions: 2,
            events: Vec::new(),
        },
    );
    out(input
        .keyed(&job)
        .window("w", Windows::tumbling(ms(10)))
        .count());
    let mut driver = driver(job, &[&input]);
    input.send(
        &mut driver,
        &Event {
            key: 7,
            time: 10,
            value: 0,
            partition: 0,
            turn: 0,
        },
    );
    input.send(
        &mut driver,
        &Event {
            key: 7,
            time: 1000,
            value: 0,
            partition: 0,
            turn: 0,
        },
    );
    block_on(driver.advance_event_time(18)).unwrap();
    let window = Window {
        key: 7,
        start: 10,
        end: 20,
        value: 1_u64,
    };
    assert_eq!(driver.open_windows("w").unwrap()[0], window);
    assert!(driver.take_records("out").unwrap().is_empty());
    block_on(driver.advance_event_time(19)).unwrap();
    assert_eq!(
        driver
            .take_values("out", Binary::<Window<i32, u64>>::new())
            .unwrap(),
        [window]
    );
}

#[test]
fn the_driver_shows_open_sessions_and_never_an_empty_store_of_the_wrong_kind() {
    let job = Job::new("job");
    let keyed = |name| {
        job.source(name, Text)
            .kafka_time(ms(0))
            .key_by(&format!("by-{name}"), String::clone)
    };
    for (name, windows) in [
        ("a", Windows::sessions(ms(60))),
        ("b", Windows::tumbling(ms(60))),
    ] {
        let counts = keyed(name)
            .window(&format!("{name}-counts"), windows)
            .count();
        counts.map(|window| window.key).sink("out", Text);
    }
    keyed("c").count("rows").sink("rows", Text, Binary::new());
    let mut driver = TestDriver::new(job).unwrap();
    driver
        .send("a", handover::Message::new().value("ada").timestamp(10))
        .unwrap();
    block_on(driver.advance_event_time(20)).unwrap();
    let session = Window {
        key: "ada".to_owned(),
        start: 10,
        end: 70,
        value: 1_u64,
    };
    assert_eq!(driver.open_windows("a-counts").unwrap(), [session]);
    driver.open_windows::<String, u64>("rows").unwrap_err();
    driver.state::<String, u64>("b-counts").unwrap_err();
}

/// The most entries that each step has at any of many moments. Keys never come back.
fn peak_state(count: i32) -> Vec<usize> {
    const STEPS: [&str; 8] = [
        "hop", "sum", "sessions", "distinct", "interval", "pairs", "process", "rows",
    ];
    let mut inputs = ["a", "b"].map(|topic| Input::random(topic, 0, count));
    inputs
        .iter_mut()
        .flat_map(|input| &mut input.events)
        .for_each(|event| event.key += 5 * (event.time / 40) as i32);
    let job: Job = job();
    let (left, right) = (inputs[0].keyed(&job), inputs[1].keyed(&job));
    drop(
        left.clone()
            .window("hop", Windows::hopping(ms(30), ms(10)))
            .count(),
    );
    drop(
        left.clone()
            .window("sum", Windows::tumbling(ms(30)))
            .reduce(|a, _| a),
    );
    drop(
        left.clone()
            .window("sessions", Windows::sessions(ms(9)))
            .count(),
    );
    drop(left.clone().deduplicate("distinct", ms(20)));
    drop(
        left.clone()
            .interval_join("interval", Outer, right.clone(), -10..=20),
    );
    drop(
        left.clone()
            .window_join("pairs", Inner, right, Windows::tumbling(ms(30))),
    );
    let expiring = left.process("process", |trigger, state: &mut Option<()>, key| {
        *state = matches!(trigger, Trigger::Value(_))
            .then(|| key.set_timer(TimeDomain::Event, key.time() + 20));
        key.emit((*key.key(), *state));
        Ok(())
    });
    drop(expiring.table("rows"));
    let (mut driver, mut peaks) = (driver(job, &[&inputs[0], &inputs[1]]), vec![0; STEPS.len()]);
    let mut events = Vec::from_iter(
        inputs
            .iter()
            .flat_map(|input| input.events.iter().map(move |event| (input, event))),
    );
    let mut newest = std::collections::HashMap::new();
    events.sort_by_cached_key(|(input, event)| {
        *newest
            .entry(input.topic)
            .and_modify(|time| *time = event.time.max(*time))
            .or_insert(event.time)
    });
    for some in events.chunks(20) {
        some.iter()
            .for_each(|(input, event)| input.send(&mut driver, event));
        block_on(driver.settle()).unwrap();
        for (peak, step) in peaks.iter_mut().zip(STEPS) {
            *peak = driver.entries(step).unwrap().len().max(*peak);
        }
    }
    peaks
}

#[test]
fn state_stays_flat_when_the_input_spans_ten_times_as_long() {
    let (short, long) = (peak_state(300), peak_state(3000));
    assert!(
        short
            .iter()
            .zip(&long)
            .all(|(short, long)| *short > 0 && *long < short * 2),
        "{short:?} {long:?}"
    );
}

#[test]
fn records_are_counted_before_the_shuffle_only_where_every_reader_agrees() {
    for seed in 0..SEEDS {
        let (job, input) = (job(), Input::random("a", seed, 200));
        let (keyed, shapes) = (input.keyed(&job), [(40, 20, 0), (30, 30, 5)]);
        for (name, shape) in ["first", "second"].into_iter().zip(shapes) {
            out(keyed.clone().window(name, grid(shape)).count());
        }
        let lists_values = seed % 4 < 2;
        if lists_values {
            out(keyed.values().map(|value| Window {
                key: value,
                start: 0,
                end: 0,
                value: 0_u64,
            }));
        }
        let windows = shapes.into_iter().flat_map(|shape| model(&input, shape).0);
        let values = input.events.iter().filter(|_| lists_values);
        let values = values.map(|event| Window {
            key: event.value,
            start: 0,
            end: 0,
            value: 0,
        });
        let expected = windows
            .map(|w| with(&w, w.value.len() as u64))
            .chain(values);
        assert_same(
            run(job, &[&input], seed, &["first", "second"]).0,
            expected,
            seed,
        );
    }
}
