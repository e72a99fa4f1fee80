//! The example that uses every layer, as separate processes, against an independent count.

use std::ops::Range;
use std::time::Duration;

use protocol_tests::chaos::{HOUR, WindowCount};
use protocol_tests::{PATIENCE, Process};
use tempfile::tempdir;
use tokio::time::sleep;

use crate::support::kafka;

/// The example's default, in hours.
const DISORDER: i64 = 24;

/// Gives both partitions an event for each of four keys in the middle of each hour.
async fn write(job: &WindowCount<'_>, hours: Range<i64>) {
    let events = hours.flat_map(|hour| {
        (0..8).map(move |n| (n % 2, format!("key-{}", n / 2), hour * HOUR + HOUR / 2))
    });
    job.write(events).await;
}

/// Exactly the windows before `end` must have come, each once and with the right count.
pub async fn check(job: &WindowCount<'_>, end: i64) {
    let closed = job.closes_before(end).await;
    let wrong = job.differences(end).await;
    let first = &wrong[..wrong.len().min(5)];
    assert!(
        closed && wrong.is_empty(),
        "{} wrong: {first:?}",
        wrong.len()
    );
}

/// The end of the windows that close when the input has come to this hour.
pub fn closed_by(hour: i64) -> i64 {
    (hour - 1 - DISORDER) * HOUR
}

pub async fn stop(copy: Process) {
    copy.signal("TERM");
    copy.wait(PATIENCE).await.success();
}

async fn delete_groups(job: &WindowCount<'_>) {
    for (group, _) in job.groups() {
        kafka().await.delete_group(&group).await;
    }
}

#[tokio::test]
async fn counting_resumes_where_it_stood_after_the_groups_are_deleted_or_their_offsets_expire() {
    let (job, state) = (WindowCount::new(kafka().await, 2).await, tempdir().unwrap());
    let live = async |hours: Range<i64>| {
        write(&job, hours.clone()).await;
        let copy = job.start(state.path(), &["--partitions", "2"]).await;
        check(&job, closed_by(hours.end)).await;
        stop(copy).await;
    };
    live(0..30).await;
    delete_groups(&job).await;
    live(30..60).await;
    for (group, topic) in job.groups() {
        kafka().await.expire_offsets(&group, &topic, &[0, 1]).await;
    }
    live(60..90).await;
}

#[tokio::test]
async fn a_finished_bounded_job_exits_with_1_once_there_is_input_that_it_will_not_read() {
    let (job, state) = (WindowCount::new(kafka().await, 2).await, tempdir().unwrap());
    let run = async || {
        let copy = job.start(state.path(), &["--bounded"]).await;
        copy.wait(PATIENCE).await
    };
    write(&job, 0..10).await;
    for _ in 0..2 {
        run().await.success();
        check(&job, 10 * HOUR).await;
    }

    job.write([(1, "key-0".into(), 11 * HOUR)]).await;
    let ended = run().await;
    assert_eq!(ended.status.code(), Some(1), "{}", ended.stderr);
    for part in [&format!("{}-1", job.input), "will not be read"] {
        assert!(ended.stderr.contains(part), "{}", ended.stderr);
    }
    check(&job, 10 * HOUR).await;
}

/// Two copies have gone quiet, each with one partition. One is struck just before input resumes.
async fn counts_exactly_after_a_quiet_spell(strike: fn(&Process), recover: impl AsyncFn(&Process)) {
    let job = WindowCount::new(kafka().await, 2).await;
    let states = [(); 2].map(|()| tempdir().unwrap());
    let quick = ["--idle-timeout", "1s"];
    let victim = job.start(states[0].path(), &quick).await;
    let _survivor = job.start(states[1].path(), &quick).await;
    job.await_shared(2).await;
    write(&job, 0..26).await;
    check(&job, closed_by(26)).await;

    sleep(Duration::from_secs(4)).await;
    strike(&victim);
    write(&job, 26..126).await;
    recover(&victim).await;
    check(&job, closed_by(126)).await;
}

#[tokio::test]
async fn time_does_not_pass_the_input_of_a_copy_that_was_killed_while_idle() {
    counts_exactly_after_a_quiet_spell(Process::kill, async |_| {}).await;
}

#[tokio::test]
async fn time_does_not_pass_the_input_of_a_copy_that_was_frozen_while_idle() {
    counts_exactly_after_a_quiet_spell(Process::freeze, async |victim| {
        sleep(Duration::from_secs(3)).await;
        victim.thaw();
    })
    .await;
}
