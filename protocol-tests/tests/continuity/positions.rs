//! A job's state and its position in the input are one fact, whatever becomes of the group's offsets.

use handover::Admin;

use crate::job::{BOTH, Job, Kind};
use crate::support::{assert_mentions, connect};

crate::for_kinds!([plain_tasks, shuffle_tasks, stage]:
    a_job_resumes_where_it_stood_each_time_its_group_is_deleted,
    a_job_resumes_after_its_offsets_expire_even_where_its_last_life_had_no_input,
    a_job_resumes_after_one_partitions_offset_expires,
    state_whose_position_is_lost_everywhere_is_refused_until_the_offsets_are_set,
    an_offset_moved_back_is_refused_until_it_is_put_back,
    an_offset_moved_forward_is_refused_until_the_group_is_deleted,
);

crate::for_kinds!([plain_tasks, stage]: positions_are_kept_in_a_compacted_topic);

async fn a_job_resumes_where_it_stood_each_time_its_group_is_deleted(kind: Kind) {
    let mut job = Job::new(kind).await;
    job.round(BOTH).await;
    job.kafka.delete_group(&job.name).await;
    job.round(BOTH).await;

    job.kafka.delete_group(&job.name).await;
    job.state_dir = tempfile::tempdir().unwrap();
    job.round(BOTH).await;
}

async fn a_job_resumes_after_its_offsets_expire_even_where_its_last_life_had_no_input(kind: Kind) {
    let mut job = Job::new(kind).await;
    job.round(BOTH).await;
    for partitions in [&[0], &[0], BOTH] {
        job.round(partitions).await;
        job.kafka.expire_offsets(&job.name, &job.input, BOTH).await;
    }
    job.round(BOTH).await;
}

async fn a_job_resumes_after_one_partitions_offset_expires(kind: Kind) {
    let mut job = Job::new(kind).await;
    job.round(BOTH).await;
    job.kafka.expire_offsets(&job.name, &job.input, &[1]).await;
    job.round(BOTH).await;
}

async fn refuses_a_move(job: &Job, stood: i64, moved_to: i64) {
    job.move_offset(1, moved_to).await;
    for _ in 0..2 {
        let error = job.failure().await;
        assert_mentions(&error, &[&job.partition(1).to_string(), "moved"]);
        let message = error.to_string().replace(&job.name, "");
        for offset in [stood, moved_to] {
            let mut numbers = message.split(|c: char| !c.is_ascii_digit());
            let offset = offset.to_string();
            assert!(numbers.any(|n| n == offset), "{offset} is not in: {error}");
        }
    }
}

async fn an_offset_moved_back_is_refused_until_it_is_put_back(kind: Kind) {
    let mut job = Job::new(kind).await;
    job.round(BOTH).await;
    let stood = job.caught_up_at(1).await;
    refuses_a_move(&job, stood, stood - 3).await;
    job.move_offset(1, stood).await;
    job.round(BOTH).await;
}

async fn an_offset_moved_forward_is_refused_until_the_group_is_deleted(kind: Kind) {
    let mut job = Job::new(kind).await;
    job.round(BOTH).await;
    let stood = job.caught_up_at(1).await;
    job.send(&[1]).await;
    refuses_a_move(&job, stood, stood + 4).await;
    job.kafka.delete_group(&job.name).await;
    job.round(BOTH).await;
}

async fn positions_are_kept_in_a_compacted_topic(kind: Kind) {
    let mut job = Job::new(kind).await;
    job.round(BOTH).await;
    let admin = Admin::new(&connect(job.kafka, "admin").await);
    let config = admin.topic_config(&format!("{}-positions", job.name)).await;
    assert_eq!(config.unwrap().get("cleanup.policy"), Some("compact"));
}

#[tokio::test]
async fn a_stage_with_a_raised_run_number_accepts_moved_offsets_and_keeps_its_new_place() {
    let mut job = Job::new(Kind::Stage).await;
    job.round(BOTH).await;
    job.move_offset(1, 4).await;
    job.run_number = 1;
    job.expect(1, 5..=10);
    job.round(BOTH).await;
    job.round(BOTH).await;
}

#[tokio::test]
async fn tasks_without_stores_accept_moved_offsets() {
    let mut job = Job::new(Kind::StatelessTasks).await;
    job.round(BOTH).await;
    job.move_offset(1, 4).await;
    job.expect(1, 5..=10);
    job.round(BOTH).await;
    job.round(BOTH).await;
}

async fn state_whose_position_is_lost_everywhere_is_refused_until_the_offsets_are_set(kind: Kind) {
    let mut job = Job::new(kind).await;
    job.round(BOTH).await;
    let stood = [job.caught_up_at(0).await, job.caught_up_at(1).await];
    job.kafka.delete_group(&job.name).await;
    job.kafka
        .delete_topic(&format!("{}-positions", job.name))
        .await;
    for (partition, offset) in (0..).zip(stood) {
        // A stage cannot tell a partition that has lost its offset from one that never had any.
        if partition == 0 || kind != Kind::Stage {
            let refusal = job.build().await.err().expect("it was built");
            assert_mentions(&refusal, &[&job.name, "set the group's offsets"]);
        }
        job.move_offset(partition, offset).await;
    }
    job.round(BOTH).await;
}
