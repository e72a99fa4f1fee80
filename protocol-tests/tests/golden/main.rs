//! Jobs that a release left half done are finished by this code, with exactly the right results.

mod jobs;
mod load;

use std::collections::BTreeMap;

use handover::app::App;
use handover::{Admin, Client};
use jobs::{BOUNDED, ENDLESS, EVENTS, EVENTS_BEFORE_UPGRADE, Job, TALLY, Tally};
use jobs::{event, event_record, events};
use load::{State, load};
use protocol_tests::{Cluster, PATIENCE, Process, Shared, eventually};
use serde_json::json;

const HOUR: i64 = 3_600_000;

/// Topics keep their recorded names, on which stores and routing depend, so a job fits a cluster once.
async fn kafka(state: State) -> &'static Cluster {
    static CLUSTERS: [Shared; 2] = [const { Shared::new(|kafka| kafka) }; 2];
    CLUSTERS[state as usize].get().await
}

macro_rules! from_either_copy_of_the_state {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn from_its_state_directory() {
                super::$test(super::State::OnDisk).await;
            }

            #[tokio::test]
            async fn from_its_changelog() {
                super::$test(super::State::InChangelog).await;
            }
        }
    )*};
}

from_either_copy_of_the_state!(
    an_endless_window_count_goes_on,
    a_bounded_window_count_finishes,
    tasks_keep_their_counts_and_event_time,
);

fn expected_windows() -> Vec<String> {
    let mut counts = BTreeMap::<_, u32>::new();
    for (key, time) in (0..EVENTS).map(event) {
        *counts.entry((key, time / HOUR * HOUR)).or_default() += 1;
    }
    let mut lines = Vec::from_iter(counts.iter().map(|((key, start), count)| {
        let key = json!(key);
        format!(r#"{{"key":{key},"window_start":{start},"count":{count}}}"#)
    }));
    lines.sort();
    lines
}

async fn await_windows(kafka: &Cluster, job: Job) {
    let total = expected_windows().len();
    eventually(PATIENCE, async || job.results(kafka).await.len() >= total).await;
}

async fn check_windows(kafka: &Cluster, job: Job, copy: &Process, report: &str) {
    copy.wait(2 * PATIENCE).await.success();
    await_windows(kafka, job).await;
    let mut results = job.results(kafka).await;
    results.sort();
    assert_eq!(results, expected_windows());
    assert!(copy.stderr().contains(report), "no `{report}`");
}

async fn an_endless_window_count_goes_on(state: State) {
    let (kafka, job) = (kafka(state).await, ENDLESS);
    let state_dir = load(kafka, job, state).await;
    // Only the saved watermarks can tell that this one is late, and that its window has closed.
    let mut rest = vec![event_record(("UA", HOUR), 0)];
    rest.extend(events(EVENTS_BEFORE_UPGRADE..EVENTS, 2));
    job.write(kafka, &rest).await;
    let flags = ["--idle-timeout", "3s"];
    let copy = job.window_count(kafka, state_dir.path(), &flags).await;

    // The lanes are idle, so time could pass one of them if these did not wait their turn.
    job.await_shuffled(kafka).await;
    let closing = [0, 1, 2].map(|partition| event_record(("UA", 18 * HOUR), partition));
    job.write(kafka, &closing).await;
    await_windows(kafka, job).await;
    copy.signal("TERM");
    let report = "0 far-future, 1 late";
    check_windows(kafka, job, &copy, report).await;
}

async fn a_bounded_window_count_finishes(state: State) {
    let (kafka, job) = (kafka(state).await, BOUNDED);
    let state_dir = load(kafka, job, state).await;
    let flags = ["--bounded", "--idle-timeout", "1h"];
    let copy = job.window_count(kafka, state_dir.path(), &flags).await;
    check_windows(kafka, job, &copy, "read 48 events").await;
}

async fn tasks_keep_their_counts_and_event_time(state: State) {
    let kafka = kafka(state).await;
    let state_dir = load(kafka, TALLY, state).await;
    let rest = [(0, "a", 129), (0, "b", 140), (1, "c", 510), (1, "c", 520)];
    let stats = Tally::run(kafka, state_dir.path(), &rest, 10).await;
    assert_eq!(
        TALLY.results(kafka).await,
        [
            "a at 100 is number 1",
            "b at 110 is number 1",
            "b at 120 is number 2",
            "b at 130 is number 3",
            // The first task was upgraded here, with its watermark at 129.
            "a at 129 is number 2, late",
            "b at 140 is number 1",
            "c at 500 is number 1",
            "c at 510 is number 2",
            // And the second here, with its watermark at 509.
            "c at 510 is number 3",
            "c at 520 is number 1",
        ]
    );
    assert_eq!(stats.rebuilds(), 0);
}

#[tokio::test]
async fn the_releases_jobs_are_described_reset_and_deleted_before_any_upgrade() {
    let kafka = &Cluster::builder().start().await;
    let load = |job| load(kafka, job, State::OnDisk);
    let (state_dir, ..) = tokio::join!(load(BOUNDED), load(ENDLESS), load(TALLY));
    let client = Client::connect(kafka.bootstrap()).await.unwrap();
    let app = |job: Job| App::new(&client, job.0).unwrap();

    let described = app(BOUNDED).describe().await.unwrap();
    assert_eq!(
        (described.watermark(), described.topics.len()),
        (Some(15_659_999), 4)
    );
    let slowest = described
        .holdups
        .iter()
        .find_map(|holdup| holdup.partition.as_ref());
    assert_eq!(slowest.unwrap().to_string(), "bounded-in-0");
    let mut expected = [BOUNDED.results(kafka).await, expected_windows()].concat();
    app(BOUNDED)
        .plan_reset()
        .await
        .unwrap()
        .execute()
        .await
        .unwrap();
    let flags = ["--bounded", "--idle-timeout", "1h"];
    let copy = BOUNDED.window_count(kafka, state_dir.path(), &flags).await;
    copy.wait(PATIENCE).await.success();
    eventually(PATIENCE, async || {
        BOUNDED.results(kafka).await.len() >= expected.len()
    })
    .await;
    let mut results = BOUNDED.results(kafka).await;
    results.sort();
    expected.sort();
    assert_eq!(results, expected);

    // After a week's downtime it would have no offsets, and an empty shuffle.
    for group in ["endless", "endless-source"] {
        kafka.delete_group(group).await;
    }
    for (partition, end) in [(0, 84), (1, 74)] {
        kafka
            .delete_records("endless-shuffle", partition, end)
            .await;
    }
    app(ENDLESS)
        .plan_delete()
        .await
        .unwrap()
        .execute()
        .await
        .unwrap();
    let topics = Admin::new(&client).list_topics().await.unwrap();
    let left = topics
        .iter()
        .map(|topic| topic.name())
        .filter(|name| name.starts_with("endless"));
    assert_eq!(Vec::from_iter(left), ["endless-in", "endless-out"]);

    // Nothing but its name says whose this changelog is.
    let refusal = app(TALLY).plan_reset().await.unwrap_err().to_string();
    assert!(refusal.contains("`tally-counts-changelog`"), "{refusal}");
    Tally::run(kafka, tempfile::tempdir().unwrap().path(), &[], 0).await;
    let plan = app(TALLY).plan_reset().await.unwrap();
    assert_eq!(plan.deleted_topics()[0].name, "tally-counts-changelog");
}
