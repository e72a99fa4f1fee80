//! Input that gains partitions.

use std::ops::Range;

use protocol_tests::chaos::{HOUR, WindowCount};
use tempfile::tempdir;

use crate::job::{BOTH, Job, Kind};
use crate::support::{assert_mentions, during, kafka};
use crate::window_count::{check, closed_by, stop};

#[tokio::test]
async fn tasks_with_state_commit_nothing_that_was_written_after_their_input_grew() {
    let mut job = Job::new(Kind::PlainTasks).await;
    job.send(BOTH).await;
    let mut life = job.build().await.unwrap();
    during(life.run(), job.check()).await;
    job.kafka.add_partitions(&job.input, 3).await;
    job.send(BOTH).await;
    let cure = format!("app reset --app {}", job.name);
    assert_mentions(
        &job.failure_of(life).await,
        &["from 2 to 3", "shuffle", &cure],
    );
    assert_mentions(
        &job.build().await.err().unwrap(),
        &["not 3", "shuffle", &cure],
    );
}

/// Gives each key an event an hour in each partition, the newest partition first.
async fn write(job: &WindowCount<'_>, partitions: i32, hours: Range<i64>) {
    for partition in (0..partitions).rev() {
        let keys = move |hour| {
            (0..4).map(move |key| (partition, format!("key-{key}"), hour * HOUR + HOUR / 2))
        };
        job.write(hours.clone().flat_map(keys)).await;
    }
}

#[tokio::test]
async fn counts_stay_exact_when_partitions_are_added_at_a_kill_and_while_the_job_is_down() {
    let (kafka, states) = (kafka().await, [(); 2].map(|()| tempdir().unwrap()));
    let job = WindowCount::new(kafka, 2).await;
    let flags = ["--partitions", "2", "--idle-timeout", "1h"];
    let victim = job.start(states[0].path(), &flags).await;
    let survivor = job.start(states[1].path(), &flags).await;
    job.await_shared(2).await;
    write(&job, 2, 0..26).await;
    check(&job, closed_by(26)).await;

    kafka.add_partitions(&job.input, 3).await;
    write(&job, 3, 26..60).await;
    check(&job, closed_by(60)).await;

    kafka.add_partitions(&job.input, 5).await;
    write(&job, 5, 60..90).await;
    victim.kill();
    write(&job, 5, 90..120).await;
    check(&job, closed_by(120)).await;

    stop(survivor).await;
    kafka.add_partitions(&job.input, 6).await;
    write(&job, 6, 120..180).await;
    let _copy = job.start(states[0].path(), &flags).await;
    check(&job, closed_by(180)).await;
}
