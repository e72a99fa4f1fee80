use std::collections::BTreeMap;

use handover::stream::{Binary, Inner, Job, Left, Outer, Table, TestDriver, Text};
use handover::{Message, block_on};

use crate::bench::{Event, Input, SEEDS, assert_same, by_key, job, out, run};
use crate::joins::{Both, Kind};

/// Every third value is a tombstone.
fn row(value: i32) -> Option<i32> {
    Some(value).filter(|value| value % 3 != 0)
}

fn table<'j>(input: &Input, job: &'j Job) -> Table<'j, i32, i32> {
    input
        .stream(job)
        .map(|(key, _, value)| (key, row(value)))
        .table(&format!("rows-{}", input.topic))
}

/// The changes that change something, in order.
fn changes(input: &Input) -> Vec<Event> {
    let mut rows = BTreeMap::new();
    let mut events = input.in_order();
    events.retain(|event| {
        rows.insert(event.key, row(event.value))
            .flatten()
            .or(row(event.value))
            .is_some()
    });
    events
}

#[test]
fn a_table_changes_in_time_order_and_can_be_mapped_and_filtered() {
    for seed in 0..SEEDS {
        let (job, input) = (job(), Input::random("a", seed, 150));
        out(table(&input, &job)
            .filter(|_, value| value % 5 != 0)
            .map(|key, value| value + key)
            .changes()
            .pairs());
        let expected = changes(&input).into_iter().map(|e| {
            (
                e.key,
                row(e.value).filter(|v| v % 5 != 0).map(|v| v + e.key),
            )
        });
        assert_eq!(
            by_key(run(job, &[&input], seed, &[]).0),
            by_key(expected),
            "seed {seed}"
        );
    }
}

#[test]
fn running_aggregates_give_each_row_in_time_order() {
    let mix = |so_far: i32, value: i32| so_far.wrapping_mul(31) ^ value;
    for seed in 0..SEEDS {
        let (job, input) = (job(), Input::random("a", seed, 100));
        let keyed = input.keyed(&job);
        let counts = keyed.clone().count("counts").map(|_, count| count as i32);
        let sums = keyed
            .clone()
            .aggregate("sums", || 0, |sum, value| *sum += value % 100);
        for (tag, table) in (0..).zip([counts, sums, keyed.reduce("mixed", mix)]) {
            out(table
                .changes()
                .pairs()
                .map(move |(key, row)| ((tag, key), row.unwrap())));
        }
        let mut expected = Vec::new();
        for (key, values) in by_key(
            input
                .in_order()
                .iter()
                .map(|event| (event.key, event.value)),
        ) {
            for so_far in (1..=values.len()).map(|n| &values[..n]) {
                let sum = so_far.iter().map(|value| value % 100).sum();
                let rows = [
                    so_far.len() as i32,
                    sum,
                    so_far.iter().copied().reduce(mix).unwrap(),
                ];
                expected.extend((0..).zip(rows).map(|(tag, row)| ((tag, key), row)));
            }
        }
        assert_eq!(
            by_key(run(job, &[&input], seed, &[]).0),
            by_key(expected),
            "seed {seed}"
        );
    }
}

fn as_of<J: Kind>(kind: J) {
    for seed in 0..SEEDS {
        let (job, stream, rows) = (
            job(),
            Input::random("a", seed, 100),
            Input::random("b", seed, 100),
        );
        out(stream
            .keyed(&job)
            .join_table("j", kind, table(&rows, &job))
            .values()
            .map(J::widen));
        let rows_in_order = rows.in_order();
        let expected = stream.on_time().into_iter().map(|event| {
            let latest = rows_in_order
                .iter()
                .rfind(|change| change.key == event.key && change.turn <= event.time);
            (
                Some(event.value),
                latest.and_then(|change| row(change.value)),
            )
        });
        let (found, stats) = run(job, &[&stream, &rows], seed, &[]);
        assert_same(found, expected.filter(J::keeps), seed);
        assert_eq!(stats.late(), stream.late());
    }
}

#[test]
fn a_stream_sees_a_table_as_of_its_own_time() {
    as_of(Inner);
    as_of(Left);
}

fn table_join<J: Kind>(kind: J) {
    for seed in 0..SEEDS {
        let (job, left, right) = (
            job(),
            Input::random("a", seed, 100),
            Input::random("b", seed, 100),
        );
        out(table(&left, &job)
            .join("j", kind, table(&right, &job))
            .map(|_, pair| J::widen(pair))
            .changes()
            .pairs());
        let mut all = Vec::from_iter(
            [&left, &right]
                .into_iter()
                .enumerate()
                .flat_map(|(side, input)| changes(input).into_iter().map(move |e| (side, e))),
        );
        all.sort_by_key(|(_, event)| event.turn);
        let (mut rows, mut expected) = (BTreeMap::<i32, [Option<i32>; 2]>::new(), Vec::new());
        for (side, event) in all {
            let (both, joined) = (rows.entry(event.key).or_default(), |both: [_; 2]| {
                Some(Both::from(both)).filter(J::keeps)
            });
            let before = joined(*both);
            both[side] = row(event.value);
            expected.extend((joined(*both) != before).then_some((event.key, joined(*both))));
        }
        assert_eq!(
            by_key(run(job, &[&left, &right], seed, &[]).0),
            by_key(expected),
            "seed {seed}"
        );
    }
}

#[test]
fn a_join_of_tables_changes_whenever_its_pair_does() {
    table_join(Inner);
    table_join(Left);
    table_join(Outer);
}

#[test]
fn without_event_time_a_table_answers_at_once_and_tombstones_reach_its_sink() {
    let job = job();
    job.keyed_source("in", Text, Text)
        .table("rows")
        .sink("out", Text, Text);
    let mut driver = TestDriver::new(job).unwrap();
    let (a, b) = (Message::new().key("a"), Message::new().key("b"));
    for message in [a.value("1").timestamp(900), b.value("2").timestamp(5), a, a] {
        driver.send("in", message).unwrap();
    }
    block_on(driver.settle()).unwrap();
    let records = driver.take_records("out").unwrap();
    let records = Vec::from_iter(
        records
            .iter()
            .map(|record| (record.key().unwrap(), record.value())),
    );
    assert_eq!(
        records,
        [
            (&b"a"[..], Some(&b"1"[..])),
            (b"b", Some(b"2")),
            (b"a", None)
        ]
    );
    assert_eq!(
        driver.state("rows").unwrap(),
        [("b".to_owned(), "2".to_owned())]
    );
}

#[test]
fn a_lookup_sees_a_global_table_as_it_is_then() {
    let job = job();
    let prices = job.global_table("prices", Text, Text);
    out(job
        .source("in", Text)
        .lookup(&prices, String::clone, |_, price| price.cloned()));
    let mut driver = TestDriver::new(job).unwrap();
    for price in [Some("3"), Some("4"), None] {
        driver
            .send(
                "prices",
                Message::new()
                    .key("tea")
                    .optional_value(price.map(str::as_bytes)),
            )
            .unwrap();
        driver.send("in", Message::new().value("tea")).unwrap();
        block_on(driver.settle()).unwrap();
        assert_eq!(
            driver
                .take_values("out", Binary::<Option<String>>::new())
                .unwrap(),
            [price.map(String::from)]
        );
    }
}
