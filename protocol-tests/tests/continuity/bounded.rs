//! A bounded job that has ended does not pass over later input in silence.

use crate::job::{BOTH, Job, Kind};
use crate::support::assert_mentions;

crate::for_kinds!([plain_tasks, stage]:
    a_finished_job_succeeds_again_until_there_is_input_that_it_will_not_read,
    a_finished_job_stays_finished_when_its_group_is_deleted,
);

async fn finished(kind: Kind) -> Job {
    let mut job = Job::new(kind).await;
    job.bounded = true;
    job.round(BOTH).await;
    job
}

async fn refuses_more_input(mut job: Job) {
    job.live().await;
    job.send(&[1]).await;
    for _ in 0..2 {
        let partition = job.partition(1).to_string();
        assert_mentions(&job.failure().await, &[&partition, "will not be read"]);
    }
}

async fn a_finished_job_succeeds_again_until_there_is_input_that_it_will_not_read(kind: Kind) {
    refuses_more_input(finished(kind).await).await;
}

async fn a_finished_job_stays_finished_when_its_group_is_deleted(kind: Kind) {
    let job = finished(kind).await;
    job.kafka.delete_group(&job.name).await;
    refuses_more_input(job).await;
}

#[tokio::test]
async fn unbounded_tasks_refuse_an_application_whose_bounded_run_has_ended() {
    let mut job = finished(Kind::PlainTasks).await;
    job.bounded = false;
    job.send(&[1]).await;
    let error = job.failure().await;
    assert!(!error.is_retriable(), "{error}");
}
