//! Tasks that are reset.

use handover::app::App;

use crate::job::{BOTH, Job, Kind};
use crate::support::{assert_mentions, connect};

crate::for_kinds!([plain_tasks, shuffle_tasks]:
    tasks_that_have_lost_a_changelog_count_from_one_after_a_reset_whatever_is_on_disk,
);

async fn app(job: &Job) -> App {
    App::new(&connect(job.kafka, "operator").await, &job.name).unwrap()
}

async fn tasks_that_have_lost_a_changelog_count_from_one_after_a_reset_whatever_is_on_disk(
    kind: Kind,
) {
    let mut job = Job::new(kind).await;
    job.round(BOTH).await;
    let described = app(&job).await.describe().await.unwrap();
    assert_eq!(
        (described.stages.len(), described.stages[0].tasks().len()),
        (1, 2)
    );
    job.kafka.delete_topic(&job.changelog()).await;
    assert_mentions(&job.build().await.err().unwrap(), &["app reset"]);

    app(&job)
        .await
        .plan_reset()
        .await
        .unwrap()
        .execute()
        .await
        .unwrap();
    BOTH.iter()
        .for_each(|partition| job.expect(*partition, 1..=10));
    assert_eq!(job.live().await, 2, "both stores are rebuilt");
}

#[tokio::test]
async fn a_stage_on_its_own_is_described_and_is_told_to_begin_a_new_run() {
    let mut job = Job::new(Kind::Stage).await;
    job.round(BOTH).await;
    let app = app(&job).await;
    assert_eq!(app.describe().await.unwrap().watermark(), Some(9));
    assert_mentions(&app.plan_reset().await.unwrap_err(), &["run_number"]);
}
