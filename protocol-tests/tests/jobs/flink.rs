//! The same input through Flink's operators and ours.

use handover::stream::{Inner, Job, Keyed, Text, Windows};
use protocol_tests::{JavaRecord, Process, flink_job, kafka};
use tempfile::NamedTempFile;

use crate::support::{Bed, await_results, ms, sorted, write};

const DISORDER: u64 = 40;
const GAP: u64 = 30;
const RANGE: (i64, i64) = (-20, 50);

/// Times are multiples of ten, so many events are exactly a gap or a bound apart.
async fn events(topic: &str, partitions: i32, seed: u64) -> NamedTempFile {
    let mut rng = fastrand::Rng::with_seed(seed);
    let line = |number: i64| {
        format!(
            "k{} {} {number}",
            rng.u8(..8),
            1000 + (number / 2 - rng.i64(0..=4)) * 10
        )
    };
    let (lines, file) = (
        Vec::from_iter((0..3000).map(line)),
        NamedTempFile::new().unwrap(),
    );
    std::fs::write(&file, lines.join("\n")).unwrap();
    write(
        topic,
        (0..)
            .zip(lines)
            .map(|(n, line)| JavaRecord::value(line).partition(n % partitions)),
    )
    .await;
    file
}

fn keyed<'j>(job: &'j Job, topic: &str, name: &str) -> Keyed<'j, String, i64> {
    let field = |line: &String, index| line.split(' ').nth(index).unwrap().to_owned();
    job.source(topic, Text)
        .event_time(move |line| field(line, 1).parse().unwrap(), ms(DISORDER))
        .map(move |line| (field(&line, 0), field(&line, 2).parse().unwrap()))
        .keyed(name)
}

#[tokio::test]
async fn sessions_and_the_interval_join_give_flinks_results_and_times() {
    let (bed, other) = (Bed::new(3).await, kafka().await.topic(2).await);
    let files = [events(&bed.input, 3, 1).await, events(&other, 2, 2).await];
    let mut flink = flink_job("Operators", include_str!("../../java/Operators.java")).await;
    flink.args(files.iter().map(NamedTempFile::path));
    flink.args([DISORDER as i64, GAP as i64, RANGE.0, RANGE.1].map(|millis| millis.to_string()));
    let expected = sorted(
        Process::run(&flink, "")
            .await
            .success()
            .lines()
            .map(String::from)
            .collect(),
    );
    for kind in ["session", "pair"] {
        assert!(
            expected
                .iter()
                .filter(|line| line.starts_with(kind))
                .count()
                > 1000
        );
    }

    let job = bed.job().bounded(true);
    let (left, right) = (
        keyed(&job, &bed.input, "left"),
        keyed(&job, &other, "right"),
    );
    let sessions = left
        .clone()
        .window("sessions", Windows::sessions(ms(GAP)))
        .reduce(|a, b| a + b);
    let sessions = sessions.map(|s| format!("session {} {} {} {}", s.key, s.start, s.end, s.value));
    let pairs = left
        .interval_join("pairs", Inner, right, RANGE.0..=RANGE.1)
        .pairs();
    let all =
        sessions.merge(pairs.map(|(key, (left, right))| format!("pair {key} {left} {right}")));
    all.with_time()
        .map(|(line, time)| format!("{line} at {time}"))
        .sink(&bed.output, Text);
    let stats = job.run(&bed.client).await.unwrap();
    assert_eq!(
        (stats.read(), stats.late(), stats.written()),
        (6000, 0, expected.len() as u64)
    );
    assert_eq!(
        sorted(await_results(&bed.output, expected.len()).await),
        expected
    );
}
