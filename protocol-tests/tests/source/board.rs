use std::process::Command;
use std::time::Duration;

use handover::align::{Aligner, AlignerBuilder};
use handover::source::{Offsets, SourceBuilder};
use handover::time::EventTime;
use handover::{Client, ErrorKind};
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{JavaRecord, PATIENCE, Process, eventually, kafka, unique};

use crate::support::*;

const DRIFT: Duration = Duration::from_secs(1);

fn aligned(client: &Client, topic: &str, aligner: &Aligner) -> SourceBuilder {
    let builder = source(client, topic).stop(Offsets::Latest);
    builder
        .event_time(EventTime::kafka_timestamp())
        .aligner(aligner)
}

/// Its interval is longer than any test may take, so all that moves is moved by reports on progress.
fn unhurried(client: &Client, board: &str) -> AlignerBuilder {
    let builder = Aligner::builder(client, board, DRIFT);
    builder
        .report_interval(10 * PATIENCE)
        .peer_timeout(20 * PATIENCE)
}

/// Each batch that a worker delivered: when, and its newest event time.
fn trace(worker: &Process) -> Vec<(u128, i64)> {
    let parse = |line: &String| {
        let (at, time) = line.strip_prefix("at ")?.split_once(' ')?;
        Some((at.parse().unwrap(), time.parse().unwrap()))
    };
    worker.lines().iter().filter_map(parse).collect()
}

#[tokio::test]
async fn three_processes_stay_within_the_drift_plus_a_batch_and_killing_the_slowest_frees_the_others()
 {
    let kafka = kafka().await;
    let board = unique("board");
    let mut workers = Vec::new();
    for step in [2, 10, 20] {
        let topic = kafka.topic(1).await;
        write(kafka, &topic, 0, (0..40_000).step_by(step)).await;
        let mut command = Command::new(env!("CARGO_BIN_EXE_backfill"));
        command.args([
            "worker",
            &kafka.bootstrap(),
            &topic,
            "--trace",
            "--drift=1",
            "--peer-timeout=6",
        ]);
        command
            .args(["--board", &board])
            .args((step == 2).then_some("--stall-at=20000"));
        workers.push(command);
    }
    let workers: Vec<_> = workers.iter().map(Process::spawn).collect();
    for worker in &workers {
        worker.line_with("ready").await;
    }
    workers.iter().for_each(|worker| worker.write("go\n"));
    workers[0].line_with("stalled").await;
    let caught_up = |worker: &Process| trace(worker).last().is_some_and(|(_, time)| *time > 20_000);
    eventually(PATIENCE, async || workers.iter().all(caught_up)).await;
    tokio::time::sleep(15 * SOON).await;

    let tagged = |(index, worker)| {
        trace(worker)
            .into_iter()
            .map(move |(at, time)| (at, index, time))
    };
    let mut history: Vec<_> = workers.iter().enumerate().flat_map(tagged).collect();
    history.sort_unstable();
    let (mut newest, mut skew, mut batch) = ([0; 3], 0, 0);
    for (_, index, time) in history {
        batch = batch.max(time - std::mem::replace(&mut newest[index], time));
        skew = skew.max(newest.iter().max().unwrap() - newest.iter().min().unwrap());
    }
    assert!(
        skew <= 1000 + batch && batch < 2000,
        "skew {skew}, batch {batch}"
    );

    workers[0].kill();
    for (worker, count) in workers[1..].iter().zip([4000, 2000]) {
        assert!(
            worker
                .wait(PATIENCE)
                .await
                .success()
                .contains(&format!("done {count} "))
        );
    }
}

#[tokio::test]
async fn a_backfill_across_the_board_is_not_paced_by_the_report_interval() {
    let kafka = kafka().await;
    let (board, mut members) = (unique("board"), Vec::new());
    for step in [10, 50] {
        let ((client, _), topic) = (connect(kafka).await, kafka.topic(1).await);
        write(kafka, &topic, 0, (0..100_000).step_by(step)).await;
        let aligner = unhurried(&client, &board)
            .expected_members(2)
            .build()
            .await
            .unwrap();
        members.extend(readers(aligned(&client, &topic, &aligner)).await);
    }
    assert_eq!(drain(members, |_| {}).await.values.len(), 12_000);
}

#[tokio::test]
async fn a_remote_laggard_is_named_moves_no_watermark_and_frees_the_rest_by_leaving() {
    let kafka = kafka().await;
    let ((client, _), board) = (connect(kafka).await, unique("board"));
    let (slow_topic, fast_topic) = (kafka.topic(1).await, kafka.topic(1).await);
    write(kafka, &slow_topic, 0, 0..1000).await;
    write(kafka, &fast_topic, 0, 5000..6000).await;
    let slow = unhurried(&client, &board)
        .member("tortoise")
        .build()
        .await
        .unwrap();
    let _never_polled = readers(aligned(&client, &slow_topic, &slow)).await;
    kafka
        .java()
        .await
        .produce(
            &board,
            &[],
            &[JavaRecord::value("not a report").key("junk")],
        )
        .await;

    let fast = unhurried(&client, &board).build().await.unwrap();
    // A peer's first report may name no partition yet.
    eventually(PATIENCE, async || {
        fast.laggard().is_some_and(|it| it.partition().is_some())
    })
    .await;
    assert_eq!(fast.peers(), 1);
    let mut readers = readers(aligned(&client, &fast_topic, &fast)).await;
    let mut log = Log::default();
    log.count(&mut readers, 1).await;
    log.linger(&mut readers, 5 * SOON).await;
    assert_eq!(
        log.watermarks,
        [log.values.last().unwrap() - 1],
        "one batch, and then held"
    );
    let laggard = fast.laggard().unwrap();
    assert_eq!(
        (laggard.member(), laggard.partition()),
        (Some("tortoise"), Some(&tp(&slow_topic, 0)))
    );

    slow.close(PATIENCE).await.unwrap();
    log.count(&mut readers, 1000).await;
}

#[tokio::test]
async fn an_unreachable_board_falls_back_to_local_alignment_and_says_so() {
    let kafka = kafka().await;
    let (board, topic) = (unique("board"), kafka.topic(1).await);
    write(kafka, &topic, 0, 0..1000).await;
    let join = |client| {
        Aligner::builder(client, &board, DRIFT)
            .report_interval(SOON)
            .peer_timeout(20 * SOON)
            .build()
    };
    let ((peer_client, _), (client, id)) = (connect(kafka).await, connect(kafka).await);
    let _never_polled = readers(aligned(
        &peer_client,
        &topic,
        &join(&peer_client).await.unwrap(),
    ))
    .await;
    let aligner = join(&client).await.unwrap();
    let held_by_peer = async || {
        aligner
            .laggard()
            .is_some_and(|laggard| laggard.member().is_some())
    };
    eventually(PATIENCE, held_by_peer).await;

    let outage = kafka
        .proxy()
        .on(&id)
        .api(ApiKey::Produce)
        .inject(Fault::HoldRequest);
    assert_eq!(
        read_all(aligned(&client, &topic, &aligner)).await.len(),
        1000
    );
    assert!(aligner.is_cut_off());
    drop(outage);
    eventually(PATIENCE, held_by_peer).await;
}

#[tokio::test]
async fn a_board_with_wrong_settings_is_refused() {
    let kafka = kafka().await;
    let ((client, _), create_time) = (connect(kafka).await, kafka.topic(1).await);
    let builder = Aligner::builder(&client, create_time, DRIFT);
    let cases = [
        (
            builder.clone().report_interval(Duration::ZERO),
            "report_interval",
        ),
        (builder.clone().peer_timeout(Duration::MAX), "peer_timeout"),
        (builder, "LogAppendTime"),
    ];
    for (builder, cause) in cases {
        let error = builder.build().await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Config && error.to_string().contains(cause),
            "{error}"
        );
    }
}
