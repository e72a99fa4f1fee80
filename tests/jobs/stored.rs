//! The bytes of every kind of step's store. Users have these, so a change needs a migration.

use std::fmt::Write;

use handover::block_on;
use handover::stream::{Left, Outer, TimeDomain, Trigger, Windows};

use crate::bench::{Event, Input, driver, job, ms};

#[test]
fn stores_keep_their_bytes() {
    let (job, inputs) = (
        job(),
        ["a", "b"].map(|topic| Input {
            topic,
            partitions: 1,
            events: Vec::new(),
        }),
    );
    let (left, right) = (inputs[0].keyed(&job), inputs[1].keyed(&job));
    drop(
        left.clone()
            .window("count", Windows::tumbling(ms(100)))
            .count(),
    );
    drop(
        left.clone()
            .window("sessions", Windows::sessions(ms(100)))
            .reduce(|a, _| a),
    );
    drop(left.clone().deduplicate("distinct", ms(100)));
    drop(
        left.clone()
            .interval_join("interval", Outer, right.clone(), 50..=100),
    );
    drop(
        left.clone()
            .window_join("pairs", Outer, right.clone(), Windows::tumbling(ms(100))),
    );
    let rows = right.map(|_, value| Some(value)).table("rows");
    drop(left.clone().join_table("as-of", Left, rows.clone()));
    drop(left.clone().count("running").join("tables", Outer, rows));
    drop(left.process::<bool, ()>("process", |trigger, state, key| {
        *state = Some(true);
        key.set_timer(TimeDomain::Wall, i64::MAX);
        match trigger {
            Trigger::Value(value) => key.hold(&value),
            Trigger::Timer(..) => Ok(()),
        }
    }));
    let mut driver = driver(job, &[&inputs[0], &inputs[1]]);
    for (input, time) in [(0, 1), (1, 2), (0, 30)] {
        inputs[input].send(
            &mut driver,
            &Event {
                key: 7,
                time,
                value: 9,
                partition: 0,
                turn: 0,
            },
        );
    }
    block_on(driver.advance_event_time(10)).unwrap();
    let (mut text, hex) = (String::new(), |bytes: &[u8]| {
        String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")))
    });
    for step in [
        "count", "sessions", "distinct", "interval", "pairs", "rows", "as-of", "running", "tables",
        "process",
    ] {
        for (key, value) in driver.entries(step).unwrap() {
            writeln!(text, "{step} {}={}", hex(&key), hex(&value)).unwrap();
        }
    }
    assert_eq!(text, include_str!("stores.txt"), "\n{text}");
}
