//! `handover app`, on `window_count`.

use handover::Isolation::{ReadCommitted, ReadUncommitted};
use handover::{Admin, Client};
use protocol_tests::chaos::{HOUR, WindowCount};
use protocol_tests::{PATIENCE, eventually, eventually_some, kafka};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::{assert_fails, run, text};

/// The topics and groups whose names start with the job's.
async fn traces(app: &str) -> Vec<String> {
    let admin = Admin::new(&Client::connect(kafka().await.bootstrap()).await.unwrap());
    let (topics, groups) = (
        admin.list_topics().await.unwrap(),
        admin.list_groups().await.unwrap(),
    );
    let names =
        (topics.iter().map(|topic| topic.name())).chain(groups.iter().map(|group| group.id()));
    names
        .filter(|name| name.starts_with(app))
        .map(String::from)
        .collect()
}

async fn describe(app: &str) -> Value {
    serde_json::from_str(&text(&format!("app describe -J --app {app}")).await).unwrap()
}

#[tokio::test]
async fn a_bounded_job_that_has_more_input_is_reset_as_it_says_and_then_deleted() {
    let (job, state) = (WindowCount::new(kafka().await, 2).await, tempdir().unwrap());
    let (app, flags) = (&job.app, ["--bounded", "--partitions", "2"]);
    let count = async || job.start(state.path(), &flags).await.wait(PATIENCE).await;
    job.write([0, 1].map(|partition| (partition, "k".into(), HOUR)))
        .await;
    count().await.success();
    // Kafka writes the markers of the last commit after it has replied.
    eventually(PATIENCE, async || {
        describe(app).await["holdups"] == json!([])
    })
    .await;
    job.write([(1, "k".into(), HOUR)]).await;
    let refused = count().await;
    assert_fails(&refused, 1, &["will not be read"]);
    assert_eq!(describe(app).await["holdups"][0]["cause"], "unread-input");

    let before = traces(app).await;
    for command in ["reset", "delete"] {
        let plan = text(&format!("app {command} --app {app}")).await;
        assert!(before.iter().all(|name| plan.contains(name)), "{plan}");
    }
    assert_eq!(traces(app).await, before);

    let (_, cure) = refused.stderr.split_once("`handover ").unwrap();
    text(cure.split('`').next().unwrap()).await;
    count().await.success();
    let ends = async |isolation| kafka().await.end_offsets(&job.output, isolation).await;
    eventually(PATIENCE, async || {
        ends(ReadCommitted).await == ends(ReadUncommitted).await
    })
    .await;
    assert_eq!(
        job.results().await,
        [((HOUR, "k".into()), vec![2, 3])].into()
    );

    let plan = text(&format!("app delete -J --execute --app {app}")).await;
    let plan: Value = serde_json::from_str(&plan).unwrap();
    assert_eq!(plan["delete_groups"], json!([format!("{app}-source"), app]));
    assert_eq!((traces(app).await, job.results().await.len()), (vec![], 1));
    for command in ["describe", "reset", "delete"] {
        let output = run(&format!("app {command} --app {app}"), "").await;
        assert_fails(&output, 1, &["no job named", app]);
    }
    assert_fails(
        &run("app describe --app a/b", "").await,
        2,
        &["cannot name"],
    );
}

#[tokio::test]
async fn a_running_job_is_described_with_the_partition_that_holds_it_and_cannot_be_removed() {
    const LEAP_DAY_NOON: i64 = 1_709_208_000_000;
    let (job, state) = (WindowCount::new(kafka().await, 2).await, tempdir().unwrap());
    let (app, flags) = (
        &job.app,
        [
            "--partitions",
            "2",
            "--idle-timeout",
            "1h",
            "--disorder",
            "0s",
        ],
    );
    job.write([(0, "k".into(), LEAP_DAY_NOON + 1)]).await;
    let copy = job.start(state.path(), &flags).await;
    job.await_shared(1).await;
    let only = async |cause: &str, watermark: Value| {
        let described = eventually_some(PATIENCE, async || {
            let described = describe(app).await;
            let is_settled = described["watermark"] == watermark
                && described["stages"][0]["lag"] == 0
                && described["holdups"].as_array().unwrap().len() == 1;
            is_settled.then_some(described)
        });
        let described = described.await;
        let holdup = &described["holdups"][0];
        assert_eq!(
            json!([
                holdup["cause"],
                holdup["topic"],
                holdup["partition"],
                holdup["lane"]
            ]),
            json!([cause, job.input, 1, 1])
        );
        assert!(holdup["remedy"].as_str().unwrap().contains("idle_timeout"));
        described
    };
    // The stages are not read at one moment, so the tasks may be shown from before the sources' commit.
    let described = eventually_some(PATIENCE, async || {
        let described = only("empty-partition", Value::Null).await;
        let awaited = &described["stages"][1]["partitions"][0]["waiting_for_lanes"];
        (*awaited == json!([1])).then_some(described)
    })
    .await;
    let tasks = &described["stages"][1];
    assert_eq!(
        tasks["tasks"][1]["member_id"],
        tasks["members"][0]["member_id"]
    );
    assert_eq!(described["topics"].as_array().unwrap().len(), 7);

    job.write([(1, "k".into(), 5001)]).await;
    only("quiet-partition", json!(5000)).await;
    let words = text(&format!("app describe --app {app}")).await;
    let (holder, changelog) = (
        format!("{}-1 (lane 1)", job.input),
        format!("{app}-windows-changelog"),
    );
    for part in [&holder, &changelog, "2024-02-29T12:00:00Z", "idle_timeout"] {
        assert!(words.contains(part), "no {part:?} in {words}");
    }

    let before = traces(app).await;
    for command in ["reset", "delete"] {
        let output = run(&format!("app {command} --execute --app {app}"), "").await;
        assert_fails(&output, 1, &["a copy is running"]);
    }
    assert_eq!(traces(app).await, before);
    copy.signal("TERM");
    copy.wait(PATIENCE).await.success();
    assert_eq!(describe(app).await["holdups"][0]["cause"], "not-running");
}
