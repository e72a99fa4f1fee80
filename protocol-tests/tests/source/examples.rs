use protocol_tests::{PATIENCE, Process, eventually, example, kafka, unique};

use crate::support::*;

#[tokio::test]
async fn replay_prints_a_time_range_and_exits() {
    let kafka = kafka().await;
    let topic = kafka.topic(2).await;
    write(kafka, &topic, 1, 0..100).await;
    let mut replay = example("replay").await;
    replay.args([
        "--bootstrap",
        &kafka.bootstrap(),
        "--topic",
        &topic,
        "--from=40",
        "--to=42",
    ]);
    let printed = Process::run(&replay, "").await.success();
    assert_eq!(printed, format!("{topic}-1\t40\t40\n{topic}-1\t41\t41\n"));
}

#[tokio::test]
async fn the_checkpointed_source_is_killed_at_parallelism_one_three_and_two_and_copies_each_record_once()
 {
    let kafka = kafka().await;
    let (topic, group, dir) = (
        kafka.topic(4).await,
        unique("group"),
        tempfile::tempdir().unwrap(),
    );
    let copied = || std::fs::read_to_string(dir.path().join("output")).unwrap_or_default();
    let start = async |readers: i64| {
        let mut copy = example("checkpointed_source").await;
        copy.args([
            "--bootstrap",
            &kafka.bootstrap(),
            "--topic",
            &topic,
            "--group",
            &group,
        ]);
        Process::spawn(
            copy.arg("--dir")
                .arg(dir.path())
                .arg(format!("--readers={readers}")),
        )
    };
    let committed = async || {
        kafka
            .committed(&group, &topic)
            .await
            .values()
            .map(|(offset, _)| offset)
            .sum::<i64>()
    };
    let mut written = 0;
    for readers in [1, 3, 2] {
        let copy = start(readers).await;
        // The first half of each round is checkpointed; the kill comes as soon as the second is copied.
        for checkpointed in [true, false] {
            let spread = (written..written + 400).flat_map(|n| records(n as i32 % 4, [n]));
            kafka
                .java()
                .await
                .produce(&topic, &[], &spread.collect::<Vec<_>>())
                .await;
            written += 400;
            eventually(PATIENCE, async || {
                !checkpointed || committed().await == written
            })
            .await;
            eventually(PATIENCE, async || {
                copied().lines().count() as i64 >= written
            })
            .await;
        }
        copy.kill();
    }
    let mut values: Vec<i64> = copied().lines().map(|line| line.parse().unwrap()).collect();
    values.sort_unstable();
    assert_eq!(values, Vec::from_iter(0..written));

    let checkpoint = dir.path().join("checkpoint");
    let mut newer = std::fs::read(&checkpoint).unwrap();
    newer[12] += 1;
    std::fs::write(checkpoint, newer).unwrap();
    let refused = start(1).await;
    refused.wait(PATIENCE).await;
    assert!(
        refused.stderr().contains("format version 2"),
        "{}",
        refused.stderr()
    );
}

#[tokio::test]
async fn the_aligned_backfill_prints_far_less_skew_with_alignment() {
    let mut backfill = example("aligned_backfill").await;
    backfill.args(["--bootstrap", &kafka().await.bootstrap()]);
    let printed = Process::run(&backfill, "").await.success();
    let first_number = |line: &str| line.split(' ').find_map(|word| word.parse::<i64>().ok());
    let [backlog, unaligned, aligned] =
        printed.lines().filter_map(first_number).collect::<Vec<_>>()[..]
    else {
        panic!("{printed}");
    };
    assert!(
        unaligned > backlog / 2 && aligned < backlog / 10,
        "{printed}"
    );
}
