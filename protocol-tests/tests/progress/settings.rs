//! Settings that cannot work are refused, and ones meant for something else do no harm.

use handover::{Client, ClientBuilder, ErrorKind, Properties};
use protocol_tests::{PATIENCE, within};

use crate::bed::Guarantee::{AtLeastOnce, ExactlyOnce};
use crate::bed::{Job, Kind, each};

#[test]
fn tasks_refuse_a_pattern() {
    each(["alone", "beside topics"], async |how| {
        let job = Job::new(Kind::Tasks).await;
        let mut tasks = job.tasks(&job.client("a").await, "a", job.copier());
        if how == "beside topics" {
            tasks = tasks.topics([&job.input]);
        }
        let tasks = tasks.consumer(|consumer| consumer.pattern("orders-.*"));
        let error = tasks.build().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains("pattern"), "{error}");
    });
}

async fn client_with_a_transactional_id(job: &Job) -> Client {
    let mut properties = Properties::new();
    properties
        .set("bootstrap.servers", job.kafka.bootstrap())
        .set("transactional.id", job.id("a"));
    let client = ClientBuilder::from_properties(&properties).unwrap();
    client.connect().await.unwrap()
}

#[test]
fn a_bounded_job_runs_on_a_client_that_has_a_transactional_id() {
    let cases = [
        (Kind::Stage, ExactlyOnce),
        (Kind::Stage, AtLeastOnce),
        (Kind::TasksWithStore, ExactlyOnce),
    ];
    each(cases, async |(kind, guarantee)| {
        let mut job = Job::new(kind).await;
        (job.guarantee, job.bounded) = (guarantee, true);
        job.feed(0..10).await;
        let client = client_with_a_transactional_id(&job).await;
        let mut member = job.start_on(&client, "a").await;
        within(PATIENCE, member.run()).await.unwrap();
        member.close().await.unwrap();
        job.verify(10).await;
    });
}

#[tokio::test]
async fn a_shuffle_writers_own_producer_works_on_a_client_that_has_a_transactional_id() {
    let job = Job::new(Kind::Stage).await;
    let client = client_with_a_transactional_id(&job).await;
    job.feed_shuffle(&client, 0..10).await;
    job.verify(10).await;
}
