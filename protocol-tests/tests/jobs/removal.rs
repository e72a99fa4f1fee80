//! Resetting and deleting jobs: interrupted, beside their namesakes, and behind a copy's back.

use std::collections::BTreeSet;
use std::path::Path;

use handover::app::{App, Removal, RemovalKind};
use handover::stream::{Job, Text, Windows};
use handover::task::{Context, InMemory, Input, Processor, Tasks};
use handover::{Admin, Client, OffsetReset, Result};
use kafka_protocol::messages::DeleteTopicsRequest;
use protocol_tests::proxy::{ApiKey, Fault, Scope};
use protocol_tests::{JavaRecord, PATIENCE, eventually_some, kafka, unique, within};
use tempfile::tempdir;

use crate::running::times;
use crate::support::{Bed, await_results, ms, records, write};

fn counting(bed: &Bed, job: Job) -> Job {
    let keyed = times(&job, &bed.input).key_by("keys", |_| 0);
    let counts = keyed.window("counts", Windows::tumbling(ms(10))).count();
    let lines = counts.map(|window| format!("{} at {}", window.value, window.start));
    lines.sink(&bed.output, Text);
    job
}

/// Leaves a job with one result, and a window of two records open in its state directory.
async fn leave_halfway(bed: &Bed, state: &Path) {
    bed.write(0, [1, 11, 12]).await;
    let mut job = counting(bed, bed.job().state_dir(state))
        .start(&bed.client)
        .await
        .unwrap();
    bed.run_until(&mut job, 1).await;
    job.close(PATIENCE).await.unwrap();
}

async fn plan(client: &Client, name: &str, kind: RemovalKind) -> Result<Removal> {
    let app = App::new(client, name)?;
    match kind {
        RemovalKind::Reset => app.plan_reset().await,
        _ => app.plan_delete().await,
    }
}

/// Stops a removal for good just before the broker would get the request that `before` picks.
async fn interrupt(bed: &Bed, kind: RemovalKind, before: impl FnOnce(Scope) -> Scope) {
    let (kafka, id) = (kafka().await, unique("remover"));
    let client = Client::builder(kafka.bootstrap()).client_id(&id);
    let removal = plan(&client.connect().await.unwrap(), &bed.name, kind)
        .await
        .unwrap();
    let rule = before(kafka.proxy().on(&id)).inject(Fault::DropRequest);
    tokio::select! {
        ended = removal.execute() => panic!("it was not interrupted: {ended:?}"),
        () = rule.await_hits(1) => {}
    }
    // Whatever the client still has under way must not get through later.
    std::mem::forget(kafka.proxy().on(&id).inject(Fault::DropRequest));

    let refusal = counting(bed, bed.job())
        .start(&bed.client)
        .await
        .unwrap_err();
    let command = format!("`handover app {kind:?} --app {} --execute`", bed.name).to_lowercase();
    assert!(refusal.to_string().contains(&command), "{refusal}");
}

fn deleting(bed: &Bed, suffix: &str) -> impl FnOnce(Scope) -> Scope {
    let name = format!("{}-{suffix}", bed.name);
    move |scope| scope.when(move |request: &DeleteTopicsRequest| **request.topic_names[0] == *name)
}

#[tokio::test]
async fn a_reset_that_is_interrupted_anywhere_stops_the_job_until_it_is_done_again() {
    let (bed, state, reset) = (Bed::new(1).await, tempdir().unwrap(), RemovalKind::Reset);
    leave_halfway(&bed, state.path()).await;
    for (api, skip) in [
        (ApiKey::Produce, 1),
        (ApiKey::DeleteGroups, 0),
        (ApiKey::DeleteGroups, 1),
    ] {
        interrupt(&bed, reset, |scope| scope.api(api).skip(skip)).await;
    }
    for suffix in ["counts-changelog", "keys", "align", "source-job"] {
        interrupt(&bed, reset, deleting(&bed, suffix)).await;
    }
    // After three notices: the sources' tombstones, and then the very last notice.
    for skip in [3, 6] {
        interrupt(&bed, reset, |scope| scope.api(ApiKey::Produce).skip(skip)).await;
    }
    let app = App::new(&bed.client, &bed.name).unwrap();
    assert_eq!(app.describe().await.unwrap().unfinished, Some(reset));
    app.plan_reset().await.unwrap().execute().await.unwrap();
    assert_eq!(app.describe().await.unwrap().unfinished, None);

    // Its outline may differ now, and the input is read whole wherever a new job would start.
    let job = bed.job().state_dir(state.path()).bounded(true);
    let job = job.consumer(|consumer| consumer.offset_reset(OffsetReset::Latest));
    within(PATIENCE, counting(&bed, job).run(&bed.client))
        .await
        .unwrap();
    assert_eq!(
        await_results(&bed.output, 3).await,
        ["1 at 0", "1 at 0", "2 at 10"]
    );
}

/// The topics, with their ids, and the groups whose names start with `prefix`.
async fn inventory(client: &Client, prefix: &str) -> BTreeSet<(String, Option<[u8; 16]>)> {
    let admin = Admin::new(client);
    let (topics, groups) = (
        admin.list_topics().await.unwrap(),
        admin.list_groups().await.unwrap(),
    );
    let topics = topics
        .iter()
        .map(|topic| (topic.name().to_owned(), topic.id()));
    let all = topics.chain(groups.iter().map(|group| (group.id().to_owned(), None)));
    all.filter(|(name, _)| name.starts_with(prefix)).collect()
}

#[tokio::test]
async fn an_interrupted_deletion_is_finished_and_a_copy_from_before_a_reset_gets_no_work() {
    let (bed, state, delete) = (Bed::new(1).await, tempdir().unwrap(), RemovalKind::Delete);
    leave_halfway(&bed, state.path()).await;
    let mut stale = counting(&bed, bed.job()).start(&bed.client).await.unwrap();
    let outdated = plan(&bed.client, &bed.name, delete).await.unwrap();
    plan(&bed.client, &bed.name, RemovalKind::Reset)
        .await
        .unwrap()
        .execute()
        .await
        .unwrap();
    let refusal = outdated.execute().await.unwrap_err();
    assert!(refusal.to_string().contains("plan again"), "{refusal}");

    // With the job's topics back, only its own checks can stop the stale copy.
    drop(counting(&bed, bed.job()).start(&bed.client).await.unwrap());
    let refusal = within(PATIENCE, stale.run()).await.unwrap_err().to_string();
    assert!(refusal.contains("reset"), "{refusal}");
    stale.close(PATIENCE).await.ok();

    interrupt(&bed, delete, deleting(&bed, "positions")).await;
    plan(&bed.client, &bed.name, delete)
        .await
        .unwrap()
        .execute()
        .await
        .unwrap();
    assert_eq!(inventory(&bed.client, &bed.name).await, [].into());
    assert_eq!(await_results(&bed.output, 1).await, ["1 at 0"]);
}

#[tokio::test]
async fn a_killed_copy_counts_until_its_session_ends_and_its_transaction_cannot_outlive_a_reset() {
    let (bed, kafka, id) = (Bed::new(1).await, kafka().await, unique("victim"));
    let (admin, app) = (
        Admin::new(&bed.client),
        App::new(&bed.client, &bed.name).unwrap(),
    );
    bed.write(0, [1]).await;
    let prefix = id.clone();
    let job = (bed
        .job()
        .producer(move |producer| producer.transactional_id(&prefix)))
    .consumer(|member| member.session_timeout(ms(8000)).heartbeat_interval(ms(200)));
    let client = Client::builder(kafka.bootstrap()).client_id(&id);
    let mut copy = counting(&bed, job)
        .start(&client.connect().await.unwrap())
        .await
        .unwrap();
    let commit = kafka
        .proxy()
        .on(&id)
        .api(ApiKey::EndTxn)
        .inject(Fault::DropRequest);
    let refused = async {
        commit.await_hits(1).await;
        app.plan_reset().await.unwrap_err().to_string()
    };
    tokio::select! {
        ended = copy.run() => panic!("the job ended: {ended:?}"),
        refusal = refused => assert!(refusal.contains("a copy is running"), "{refusal}"),
    }
    let _dead = kafka.proxy().on(&id).inject(Fault::DropRequest);

    let is_open = async || {
        let open = admin.ongoing_transactions().await.unwrap();
        open.iter().any(|own| own.starts_with(&id))
    };
    let reset = eventually_some(PATIENCE, async || app.plan_reset().await.ok()).await;
    assert!(is_open().await);
    reset.execute().await.unwrap();
    assert!(!is_open().await);
}

#[tokio::test]
async fn of_two_namesakes_that_start_at_once_one_is_refused_and_leaves_nothing() {
    let bed = Bed::new(1).await;
    let names = [bed.name.clone(), format!("{}-source", bed.name)];
    let start = |name| counting(&bed, Job::new(name)).start(&bed.client);
    let started = <[_; 2]>::from(tokio::join!(start(&names[0]), start(&names[1])));
    assert!(started.iter().any(Result::is_err));
    let admin = Admin::new(&bed.client);
    for (name, outcome) in names.iter().zip(started) {
        let Err(refusal) = outcome else { continue };
        assert!(
            refusal.to_string().contains("would share a group"),
            "{refusal}"
        );
        let (outline, topics) = (
            format!("{name}-outline"),
            admin.list_topics().await.unwrap(),
        );
        assert!(topics.iter().all(|topic| topic.name() != outline));
    }
}

/// The first release stops at a record there that is no plan.
#[tokio::test]
async fn a_typed_job_bars_the_first_release_from_its_job_topic_once() {
    let bed = Bed::new(1).await;
    for _ in 0..2 {
        drop(counting(&bed, bed.job()).start(&bed.client).await.unwrap());
    }
    let stored = records(&format!("{}-source-job", bed.name)).await;
    let notices = stored
        .iter()
        .filter(|it| it.value.as_ref().unwrap().starts_with(b"HORN\x01\x04"));
    assert_eq!(notices.count(), 1);
}

struct Keep;

impl Processor for Keep {
    async fn record(&mut self, _: Input<'_>, context: &mut Context) -> Result<()> {
        context.store("last").await?.put("key", "value");
        Ok(())
    }
}

#[tokio::test]
async fn a_deletion_spares_jobs_and_topics_that_are_named_like_its_own() {
    let (bed, kafka) = (Bed::new(1).await, kafka().await);
    let (a, client) = (&bed.name, &bed.client);
    let named = |suffix: &str| format!("{a}-{suffix}");
    for suffix in [
        "shuffle",
        "align",
        "outline",
        "users-changelog",
        "b-job",
        "b-x-changelog",
    ] {
        kafka
            .create_topic(&named(suffix), 1, &[("cleanup.policy", "compact")])
            .await;
        if suffix != "outline" {
            write(&named(suffix), [JavaRecord::value("1").key("k")]).await;
        }
    }
    bed.write(0, [1]).await;
    let typed = |suffix| counting(&bed, Job::new(named(suffix)).partitions(1).bounded(true));
    let users = inventory(client, a).await;
    typed("source").run(client).await.unwrap();
    let with_first = inventory(client, a).await;
    typed("b").run(client).await.unwrap();
    let with_both = inventory(client, a).await;
    let tasks = Tasks::builder(client, a, |_| Keep).topics([named("shuffle")]);
    let mut tasks = tasks
        .store("last", InMemory::new())
        .bounded(true)
        .build()
        .await
        .unwrap();
    tasks.run().await.unwrap();
    tasks.close(PATIENCE).await.unwrap();

    let refusal = typed("b-source").start(client).await.unwrap_err();
    assert!(
        refusal.to_string().contains("would share a group"),
        "{refusal}"
    );
    let refusal = plan(client, &named("b-source"), RemovalKind::Delete)
        .await
        .unwrap_err();
    assert!(
        refusal.to_string().contains(&format!("--app {a}-b`")),
        "{refusal}"
    );
    let describe = async |suffix| App::new(client, named(suffix)).unwrap().describe().await;
    let refusal = describe("b-source").await.unwrap_err();
    assert!(
        refusal.to_string().contains(&format!("--app {a}-b`")),
        "{refusal}"
    );
    assert_eq!(describe("source").await.unwrap().stages.len(), 2);
    for (name, left) in [
        (a.clone(), with_both),
        (named("b"), with_first),
        (named("source"), users),
    ] {
        plan(client, &name, RemovalKind::Delete)
            .await
            .unwrap()
            .execute()
            .await
            .unwrap();
        assert_eq!(inventory(client, a).await, left, "after {name}");
    }
}
