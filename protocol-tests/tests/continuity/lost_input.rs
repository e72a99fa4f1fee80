//! Input that is gone before a job has read it stops the job.

use handover::{Error, ErrorKind, Isolation};
use protocol_tests::proxy::{ApiKey, Fault};

use crate::job::{BOTH, Job, Kind};
use crate::support::{assert_mentions, during};

crate::for_kinds!([plain_tasks, shuffle_tasks, stage]:
    unread_records_deleted_between_two_lives_are_named_at_every_start,
    unread_records_deleted_under_a_running_job_are_named,
    a_job_that_accepts_lost_input_goes_on_with_what_is_left,
    deleting_only_what_was_read_does_no_harm,
    an_input_created_again_with_fewer_records_is_refused_at_every_start,
    an_input_created_again_with_more_records_is_refused_at_every_start,
);

#[track_caller]
fn assert_lost(job: &Job, error: &Error, first: i64, last: i64) {
    assert_eq!(error.kind(), ErrorKind::OffsetOutOfRange, "{error}");
    assert_eq!(error.partition(), Some(&job.partition(1)), "{error}");
    assert_mentions(error, &[&format!("offsets {first} to {last}")]);
}

async fn unread_records_deleted_between_two_lives_are_named_at_every_start(kind: Kind) {
    let mut job = Job::new(kind).await;
    job.round(BOTH).await;
    let stood = job.caught_up_at(1).await;
    job.send(&[1]).await;
    job.kafka.delete_records(&job.input, 1, stood + 5).await;
    for _ in 0..2 {
        assert_lost(&job, &job.failure().await, stood, stood + 4);
    }
    job.kafka.delete_group(&job.name).await;
    assert_lost(&job, &job.failure().await, stood, stood + 4);
}

async fn unread_records_deleted_under_a_running_job_are_named(kind: Kind) {
    let mut job = Job::new(kind).await;
    job.send(BOTH).await;
    let mut life = job.build().await.unwrap();
    let fetches = job.kafka.proxy().on(&job.name).api(ApiKey::Fetch);
    let (stood, held) = during(life.run(), async {
        job.check().await;
        let stood = job.caught_up_at(1).await;
        let held = fetches.inject(Fault::HoldRequest);
        held.await_hits(1).await;
        job.send(&[1]).await;
        job.kafka.delete_records(&job.input, 1, stood + 5).await;
        (stood, held)
    })
    .await;
    drop(held);
    assert_lost(&job, &job.failure_of(life).await, stood, stood + 4);
    assert_lost(&job, &job.failure().await, stood, stood + 4);
}

#[tokio::test]
async fn shuffle_records_deleted_before_the_tasks_first_start_are_named_at_every_start() {
    let mut job = Job::new(Kind::ShuffleTasks).await;
    job.send(&[1]).await;
    job.kafka.delete_records(&job.input, 1, 5).await;
    for _ in 0..2 {
        assert_lost(&job, &job.failure().await, 0, 4);
    }
}

async fn deleting_only_what_was_read_does_no_harm(kind: Kind) {
    let mut job = Job::new(kind).await;
    job.round(BOTH).await;
    let stood = job.caught_up_at(1).await;
    job.kafka.delete_records(&job.input, 1, stood).await;
    job.round(BOTH).await;
}

/// The job has read twenty records of each partition, and the new topic has ten for each round.
async fn refuses_an_input_created_again(kind: Kind, rounds: usize) {
    let mut job = Job::new(kind).await;
    job.send(BOTH).await;
    job.round(BOTH).await;
    job.kafka.delete_topic(&job.input).await;
    job.create_input().await;
    for _ in 0..rounds {
        job.send(BOTH).await;
    }
    for _ in 0..2 {
        let error = job.failure().await;
        assert_eq!(error.kind(), ErrorKind::OffsetOutOfRange, "{error}");
        let topic = error.partition().map(|partition| partition.topic());
        assert_eq!(topic, Some(&*job.input), "{error}");
    }
}

async fn an_input_created_again_with_fewer_records_is_refused_at_every_start(kind: Kind) {
    refuses_an_input_created_again(kind, 1).await;
}

async fn an_input_created_again_with_more_records_is_refused_at_every_start(kind: Kind) {
    refuses_an_input_created_again(kind, 3).await;
}

async fn a_job_that_accepts_lost_input_goes_on_with_what_is_left(kind: Kind) {
    let mut job = Job::new(kind).await;
    job.round(BOTH).await;
    job.send(&[1]).await;
    let end = job
        .kafka
        .end_offsets(&job.input, Isolation::ReadCommitted)
        .await[1];
    job.kafka.delete_records(&job.input, 1, end).await;
    assert_eq!(job.failure().await.offset(), Some(end - 10));

    job.forget_last(1);
    job.accept_lost_input = true;
    job.round(BOTH).await;
    job.accept_lost_input = false;
    job.round(BOTH).await;
}
