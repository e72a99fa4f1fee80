use std::error::Error as _;
use std::num::ParseIntError;

use handover::stream::{BadRecords, Job, TestDriver, Text, TimeDomain, Trigger, Windows};
use handover::{ErrorKind, Message, OwnedRecord, block_on};

use crate::bench::{ms, out};

/// Values are times, and must be numbers before the shuffle. After it, 13 is refused.
fn driver(policy: BadRecords) -> TestDriver {
    let job = Job::new("test").bad_records(policy).max_future(ms(1000));
    let times = job.source_with("in", |record| {
        Ok(str::from_utf8(record.value().ok_or("null")?)?.parse::<i64>()?)
    });
    let keyed = times.event_time(|time| *time, ms(0)).key_by("first", |_| 0);
    let lucky = keyed.values().try_map(|time| {
        if time == 13 {
            "unlucky".parse()
        } else {
            Ok(time)
        }
    });
    out(lucky
        .key_by("second", |_| 0)
        .window("w", Windows::hopping(ms(20), ms(10)))
        .count());
    TestDriver::new(job).unwrap()
}

fn send(driver: &mut TestDriver, values: &[Option<&[u8]>]) {
    for value in values {
        let message = Message::new()
            .key("k")
            .optional_value(*value)
            .header("trace", "t")
            .timestamp(77);
        driver.send("in", message).unwrap();
    }
}

#[test]
fn by_default_the_job_fails_and_names_the_input_record_even_after_a_shuffle() {
    for (bad, step) in [(&b"x"[..], "`source in`"), (b"13", "`try_map`")] {
        let mut driver = driver(BadRecords::Fail);
        send(&mut driver, &[Some(b"1"), Some(bad)]);
        for _ in 0..2 {
            let error = block_on(driver.finish()).unwrap_err();
            let place = (
                error.kind(),
                error.partition().unwrap().to_string(),
                error.offset(),
            );
            assert_eq!(place, (ErrorKind::Application, "in-0".into(), Some(1)));
            assert!(
                error
                    .to_string()
                    .starts_with(&format!("{step} failed on the record at offset 1 of in-0")),
                "{error}"
            );
            assert!(error.source().unwrap().is::<ParseIntError>());
        }
    }
}

#[test]
fn each_kind_is_counted_once_and_is_one_unchanged_dead_letter_through_crashes() {
    let values: [Option<&[u8]>; 8] = [
        Some(b"12"),
        Some(b"13"),
        None,
        Some(b"\xff"),
        Some(b"-9000000000000000000"),
        Some(b"9000000000000000000"),
        Some(b"100"),
        Some(b"14"),
    ];
    let header = |letter: &OwnedRecord, name: &str| {
        let header = letter
            .as_record()
            .header(name)
            .unwrap_or_else(|| panic!("no {name}"));
        String::from_utf8(header.value().unwrap().to_vec()).unwrap()
    };
    for seed in 0..20 {
        let policy = if seed == 0 {
            BadRecords::Skip
        } else {
            BadRecords::DeadLetters("letters".into())
        };
        let mut driver = driver(policy).shaken(seed);
        send(&mut driver, &values);
        block_on(driver.finish()).unwrap();
        let stats = driver.stats();
        assert_eq!(
            [
                stats.malformed(),
                stats.failed(),
                stats.far_future(),
                stats.late(),
                stats.written()
            ],
            [3, 1, 1, 1, 4]
        );
        if seed == 0 {
            assert!(driver.take_records("letters").is_err());
            continue;
        }
        let mut seen = Vec::from_iter(driver.take_records("letters").unwrap().iter().map(
            |letter| {
                let offset: usize = header(letter, "dead-letter.offset").parse().unwrap();
                assert_eq!(
                    (letter.key(), letter.value()),
                    (Some(&b"k"[..]), values[offset])
                );
                let kept = [
                    "trace",
                    "dead-letter.topic",
                    "dead-letter.partition",
                    "dead-letter.timestamp",
                ];
                assert_eq!(
                    kept.map(|name| header(letter, name)),
                    ["t", "in", "0", "77"]
                );
                format!(
                    "{offset} {} {}",
                    header(letter, "dead-letter.reason"),
                    header(letter, "dead-letter.step")
                )
            },
        ));
        seen.sort();
        let expected = [
            "1 failed try_map",
            "2 malformed source in",
            "3 malformed source in",
            "4 malformed source in",
            "5 far-future source in",
            "7 late window w",
        ];
        assert_eq!(seen, expected);
    }
}

#[test]
fn by_default_a_far_future_record_is_kept_and_makes_nothing_late() {
    let job = Job::new("test");
    let keyed = job
        .source("in", Text)
        .kafka_time(ms(0))
        .key_by("keys", |_| 0);
    out(keyed.window("w", Windows::tumbling(ms(10))).count());
    let mut driver = TestDriver::new(job).unwrap();
    for time in [1 << 50, 5] {
        driver
            .send("in", Message::new().value("").timestamp(time))
            .unwrap();
    }
    block_on(driver.finish()).unwrap();
    let stats = driver.stats();
    assert_eq!(
        [stats.far_future(), stats.late(), stats.written()],
        [1, 0, 2]
    );
}

#[test]
fn a_result_or_state_that_is_too_large_is_a_bad_record_and_so_is_a_timer_that_fails() {
    let driver = |policy| {
        let job = Job::new("test").bad_records(policy);
        let sizes = job
            .source("in", Text)
            .kafka_time(ms(0))
            .key_by("keys", |_| "k".to_owned());
        let texts = sizes.process("p", |trigger, state: &mut Option<String>, key| {
            let Trigger::Value(size) = trigger else {
                return Err("alarming".into());
            };
            key.emit(state.insert("x".repeat(size.parse()?)).clone());
            key.set_timer(TimeDomain::Event, 10);
            Ok(())
        });
        texts.sink("out", Text);
        TestDriver::new(job).unwrap()
    };
    let run = |driver: &mut TestDriver, sizes: &[&str]| {
        sizes.iter().for_each(|size| {
            driver
                .send("in", Message::new().value(size).timestamp(1))
                .unwrap()
        });
        block_on(driver.finish())
    };
    let error = run(&mut driver(BadRecords::Fail), &["1"])
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("timer of key \"k\" at 10: alarming"),
        "{error}"
    );

    let mut driver = driver(BadRecords::DeadLetters("letters".into()));
    run(&mut driver, &["2000000", "9000000", "2"]).unwrap();
    assert_eq!(driver.take_values("out", Text).unwrap(), ["xx"]);
    assert_eq!(
        driver.take_values("letters", Text).unwrap(),
        ["2000000", "9000000", "xx"]
    );
}
