//! A real Flink job on the other side of the topic.

use std::collections::BTreeMap;
use std::fmt::Write;

use handover::shuffle::{ShuffleEvent, ShuffleReader, ShuffleTopic, ShuffleWriter, flink};
use protocol_tests::{Process, flink_job, kafka};

use crate::flink_jobs::{WINDOW, check_tasks, check_typed_job};
use crate::support::{client, new_topic, next};

const LANES: u32 = 3;
const PARTITIONS: u32 = 4;

/// The count for each key group, key and window start.
type Counts = BTreeMap<(u32, String, i64), u64>;

/// A lane's record, or with no key its watermark.
struct Line {
    lane: u32,
    key: Option<String>,
    time: i64,
}

/// Lanes run at different speeds and out of order.
fn script() -> Vec<Line> {
    let mut rng = fastrand::Rng::with_seed(7);
    let keys = [
        "abc",
        "é",
        "日本語",
        "😀",
        "user-42",
        "polygenelubricants",
        "a",
        "b",
        "c",
        "d",
    ];
    let mut lines = Vec::new();
    for step in 0..600 {
        for lane in 0..LANES {
            let now = 1_700_000_000_000 + step * 10 * i64::from(lane + 1);
            let (key, time) = (rng.choice(keys).map(String::from), now + rng.i64(1..1500));
            lines.push(Line { lane, key, time });
            if step % 25 == 0 {
                lines.push(Line {
                    lane,
                    key: None,
                    time: now,
                });
            }
        }
    }
    lines
}

fn expected(topic: &ShuffleTopic) -> Counts {
    let mut counts = Counts::new();
    for Line { key, time, .. } in script() {
        let Some(key) = key else { continue };
        let group = topic.key_groups().group_of(&key);
        *counts
            .entry((group, key, time - time % WINDOW))
            .or_default() += 1;
    }
    counts
}

/// Runs one half of `ShuffleJob.java` to its end, and returns what it printed.
async fn run_flink(half: &str, topic: &ShuffleTopic, argument: &str) -> String {
    let mut java = flink_job("ShuffleJob", include_str!("../../java/ShuffleJob.java")).await;
    java.args([half, &kafka().await.bootstrap(), topic.name()])
        .args([&LANES.to_string(), &PARTITIONS.to_string(), argument]);
    Process::run(&java, "").await.success()
}

#[tokio::test]
async fn flink_writes_and_our_readers_tasks_and_jobs_count_its_windows() {
    let (client, topic) = (client().await, new_topic(PARTITIONS));
    topic.ensure(&client).await.unwrap();
    let mut text = String::new();
    for Line { lane, key, time } in script() {
        writeln!(text, "{lane}\t{}\t{time}", key.unwrap_or_default()).unwrap();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    run_flink("write", &topic, file.path().to_str().unwrap()).await;

    // Fewer readers than partitions, which Flink's own cannot do.
    let (mut fired, mut watermarks) = (Counts::new(), 0);
    for index in 0..3 {
        let reader = ShuffleReader::builder(&client, topic.clone()).lanes(LANES);
        let mut reader = reader.share(index, 3).build().await.unwrap();
        let own = topic.key_groups().range(index, 3).unwrap();
        let mut open = Counts::new();
        loop {
            match next(&mut reader).await {
                ShuffleEvent::Records(batch) => {
                    let group = topic.group_in(batch.partition().partition());
                    for record in batch.iter() {
                        let (key, time): (String, i64) =
                            flink::from_slice(record.payload()).unwrap();
                        assert!(
                            own.contains(&group)
                                && record.event_time() == time
                                && !record.is_late()
                        );
                        *open.entry((group, key, time - time % WINDOW)).or_default() += 1;
                    }
                }
                ShuffleEvent::Watermark(watermark) => {
                    watermarks += 1;
                    for (window, count) in
                        open.extract_if(.., |window, _| window.2 + WINDOW - 1 <= watermark)
                    {
                        assert_eq!(fired.insert(window, count), None);
                    }
                }
                ShuffleEvent::Finished => break,
                _ => {}
            }
        }
    }
    assert_eq!(fired, expected(&topic));
    assert!(watermarks > 3, "time moved only at the end");

    let line = |((_, key, start), count)| format!("{key} {start} {count}");
    let mut lines = Vec::from_iter(expected(&topic).into_iter().map(line));
    lines.sort();
    tokio::join!(
        Box::pin(check_tasks(&topic, LANES, &lines)),
        Box::pin(check_typed_job(&topic, LANES, &lines)),
    );
}

#[tokio::test]
async fn we_write_through_a_crash_and_flink_counts_our_windows() {
    let (client, topic) = (client().await, new_topic(PARTITIONS));
    let script = script();
    let (first, rest) = script.split_at(script.len() / 2);
    // The second writer has no checkpoint, and goes over the first one's watermarks again. The
    // third has only the lanes' ends to repeat. Flink fails on any repeat.
    let replay = first.iter().filter(|line| line.key.is_none()).chain(rest);
    for (lines, finish) in [
        (Vec::from_iter(first), false),
        (replay.collect(), true),
        (Vec::new(), true),
    ] {
        let writer = ShuffleWriter::builder(&client, topic.clone(), LANES).flink_readers(true);
        let writer = writer.build().await.unwrap();
        let mut lanes = Vec::new();
        for index in 0..LANES {
            lanes.push(writer.lane(index, None).await.unwrap());
        }
        for Line { lane, key, time } in lines {
            let lane = &mut lanes[*lane as usize];
            match key {
                Some(key) => lane
                    .send(key, *time, &flink::to_vec(&(key, time)))
                    .await
                    .unwrap(),
                None => {
                    lane.advance(*time).await.unwrap();
                    lane.idle().await.unwrap();
                }
            }
        }
        for lane in lanes.iter_mut().filter(|_| finish) {
            lane.finish().await.unwrap();
        }
        writer.producer().flush().await.unwrap();
    }

    let mut counted = Counts::new();
    for line in run_flink("read", &topic, &WINDOW.to_string()).await.lines() {
        let [subtask, key, start, count] = Vec::from_iter(line.split('\t'))[..] else {
            panic!("Flink printed {line:?}");
        };
        let window = (subtask.parse().unwrap(), key.into(), start.parse().unwrap());
        assert_eq!(counted.insert(window, count.parse().unwrap()), None);
    }
    assert_eq!(counted, expected(&topic));

    // Flink stops at the first end that it sees, so the third writer is checked here.
    let records = kafka()
        .await
        .java()
        .await
        .dump(topic.name(), handover::Isolation::ReadCommitted)
        .await;
    let end = i64::MAX.to_be_bytes();
    let ends = records.iter().filter(|record| {
        record
            .value
            .as_ref()
            .is_some_and(|value| value.ends_with(&end))
    });
    assert_eq!(ends.count() as u32, LANES * PARTITIONS);
}
