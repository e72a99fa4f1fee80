use std::collections::BTreeSet;

use handover::stream::{BadRecords, Binary, TestDriver, Text, TimeDomain, Trigger};
use handover::{Message, block_on};

use crate::bench::{Input, SEEDS, by_key, job, ms, out, run};

/// Each value sets a timer some way ahead or back, and now and then cancels the last one.
fn timer_for(value: i32, time: i64) -> i64 {
    time + i64::from(value % 7) * 3 - 3
}

#[test]
fn values_and_timers_come_in_one_order_of_time() {
    for seed in 0..SEEDS {
        let (job, input) = (job(), Input::random("a", seed, 150));
        let calls = input
            .keyed(&job)
            .process("p", |trigger, last: &mut Option<i64>, key| {
                match trigger {
                    Trigger::Value(value) => {
                        if let Some(last) = last.filter(|_| value % 4 == 0) {
                            key.cancel_timer(TimeDomain::Event, last);
                        }
                        key.set_timer(
                            TimeDomain::Event,
                            *last.insert(timer_for(value, key.time())),
                        );
                        key.hold(&value)?;
                        key.emit((*key.key(), (key.time(), key.is_late(), vec![value])));
                    }
                    Trigger::Timer(_, time) => {
                        last.take_if(|last| *last == time);
                        let held = key.release()?;
                        key.emit((*key.key(), (time, false, held)));
                    }
                }
                Ok(())
            });
        out(calls);
        let mut expected = Vec::new();
        for (key, events) in by_key(input.in_order().into_iter().map(|event| (event.key, event))) {
            let (mut timers, mut held, mut last) = (BTreeSet::new(), Vec::new(), None);
            for event in events.iter().map(Some).chain([None]) {
                while let Some(&time) = timers
                    .first()
                    .filter(|time| event.is_none_or(|event| **time < event.turn))
                {
                    timers.remove(&time);
                    last.take_if(|last| *last == time);
                    expected.push((key, (time, false, std::mem::take(&mut held))));
                }
                if let Some(event) = event {
                    last.filter(|_| event.value % 4 == 0)
                        .map(|last| timers.remove(&last));
                    timers.insert(*last.insert(timer_for(event.value, event.time)));
                    held.push(event.value);
                    expected.push((key, (event.time, event.is_late(), vec![event.value])));
                }
            }
        }
        assert_eq!(
            by_key(run(job, &[&input], seed, &["p"]).0),
            by_key(expected),
            "seed {seed}"
        );
    }
}

#[test]
fn a_timer_of_the_wall_clock_fires_once_with_no_input_and_through_crashes() {
    for seed in 0..SEEDS {
        let job = job();
        let reminders = job
            .source("in", Text)
            .key_by("keys", String::clone)
            .process("p", |trigger, _: &mut Option<()>, key| {
                match trigger {
                    Trigger::Value(_) => key.set_timer(TimeDomain::Wall, key.wall_clock() + 1000),
                    Trigger::Timer(..) => key.emit(key.key().clone()),
                }
                Ok(())
            });
        reminders.sink("out", Text);
        let mut driver = TestDriver::new(job).unwrap().shaken(seed);
        driver.send("in", Message::new().value("a")).unwrap();
        for (millis, fired) in [(999, 0), (1, 1), (5000, 0)] {
            block_on(driver.advance_wall_clock(ms(millis))).unwrap();
            assert_eq!(
                driver.take_values("out", Text).unwrap().len(),
                fired,
                "seed {seed}"
            );
        }
        assert_eq!(driver.entries("p").unwrap(), []);
    }
}

#[test]
fn a_call_that_fails_leaves_no_state_timer_or_output() {
    let job = job().bad_records(BadRecords::Skip);
    let keyed = job
        .source("in", Text)
        .kafka_time(ms(0))
        .key_by("keys", |_| 0);
    out(keyed.process("p", |trigger, count: &mut Option<u32>, key| {
        *count.get_or_insert(0) += 1;
        key.emit(*count);
        if let Trigger::Value(text) = trigger {
            key.set_timer(TimeDomain::Event, i64::MAX - text.len() as i64);
            key.hold(&text)?;
            text.parse::<i32>()?;
        }
        Ok(())
    }));
    let mut driver = TestDriver::new(job).unwrap();
    for text in ["1", "not a number", "2"] {
        driver.send("in", Message::new().value(text)).unwrap();
    }
    block_on(driver.finish()).unwrap();
    assert_eq!(
        driver
            .take_values("out", Binary::<Option<u32>>::new())
            .unwrap(),
        [1, 2, 3].map(Some)
    );
    assert_eq!(
        (driver.stats().failed(), driver.entries("p").unwrap().len()),
        (1, 4)
    );
}

#[test]
fn a_repeating_timer_stops_with_the_input_or_fails_the_job() {
    for stops in [true, false] {
        let job = job();
        let keyed = job
            .source("in", Text)
            .kafka_time(ms(0))
            .key_by("keys", |_| 0);
        out(keyed.process("p", move |_, _: &mut Option<()>, key| {
            if !(stops && key.has_ended()) {
                key.set_timer(TimeDomain::Event, key.time() + 1);
            }
            key.emit(key.time());
            Ok(())
        }));
        let mut driver = TestDriver::new(job).unwrap();
        driver
            .send("in", Message::new().value("").timestamp(0))
            .unwrap();
        block_on(driver.advance_event_time(2000)).unwrap();
        match block_on(driver.finish()) {
            Ok(()) => assert_eq!((stops, driver.stats().written()), (true, 2002)),
            Err(error) => assert!(
                !stops
                    && error
                        .to_string()
                        .contains("`process p`: the input has ended"),
                "{error}"
            ),
        }
    }
}

#[test]
fn the_input_ends_at_one_time_for_every_key_however_the_run_goes() {
    for seed in 0..40 {
        let job = job();
        let keyed = job
            .source("in", Text)
            .kafka_time(ms(4))
            .key_by("keys", |key| key.clone());
        out(keyed.process("p", |_, _: &mut Option<()>, key| {
            match key.has_ended() {
                true => key.emit(key.time()),
                false => key.set_timer(TimeDomain::Event, key.time() + 1),
            }
            Ok(())
        }));
        let driver = TestDriver::new(job).unwrap().partitions("in", 2);
        let mut driver = driver.unwrap().shaken(seed);
        for (key, time) in [("a", 0), ("b", 0), ("c", 1), ("d", 2), ("e", 50)] {
            let message = Message::new().value(key).partition(time as i32 % 2);
            driver.send("in", message.timestamp(time)).unwrap();
        }
        block_on(driver.finish()).unwrap();
        let mut ends = driver.take_values("out", Binary::<i64>::new()).unwrap();
        ends.sort_unstable();
        assert_eq!(ends, [50, 50, 50, 50, 51], "seed {seed}");
    }
}
