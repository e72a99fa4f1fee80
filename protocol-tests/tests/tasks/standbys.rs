//! Standbys, moves that wait for a warm copy, and queries.

use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use handover::task::{
    Answer, Context, Engine, InMemory, Input, OnDisk, Processor, Queries, Tasks, TasksBuilder,
    TimeDomain,
};
use handover::{Client, Error, ErrorKind, Result};
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{JavaRecord, PATIENCE, eventually, kafka, unique, within};
use tempfile::tempdir;
use tokio::sync::watch;

use crate::counter::{Copy, Counter, Gated, Job, Rebalancing};

/// What one task's ballast comes to.
const HEAVY: u64 = 16 << 20;

async fn named(job: &Job, name: &str, at: &Path, engine: impl Engine) -> TasksBuilder<Counter> {
    job.counting(name, at, engine).await.address(name)
}

async fn count(queries: &Queries, task: i32) -> Answer<String> {
    let read = queries.read(task, "counts", |store| store.get("key-0"));
    match read.await.unwrap() {
        Answer::Here(count) => Answer::Here(String::from_utf8(count.unwrap_or_default()).unwrap()),
        Answer::Elsewhere(address) => Answer::Elsewhere(address),
        Answer::Unavailable => Answer::Unavailable,
    }
}

#[track_caller]
fn await_count(queries: &Queries, task: i32, due: Answer<&str>) -> impl Future<Output = ()> {
    let due = format!("{due:?}");
    eventually(PATIENCE, async move || {
        format!("{:?}", count(queries, task).await) == due
    })
}

async fn await_warm(copy: &Copy, tasks: &[i32]) {
    let warm = tasks.iter().map(|task| (*task, Some(0))).collect();
    eventually(PATIENCE, async || *copy.stats().standbys() == warm).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn heavy_state_moves_only_once_the_new_copy_has_caught_up() {
    let mut job = Job::new(Rebalancing::Cooperative, 2).await;
    let (directories, gate) = ([(); 2].map(|()| tempdir().unwrap()), Gated::shut(&[0, 1]));
    let a = job.start("a", directories[0].path()).await;
    job.add_ballast().await;
    job.round().await;
    eventually(PATIENCE, async || a.stats().state_bytes() > 2 * HEAVY).await;

    let b = Copy::start(named(&job, "b", directories[1].path(), gate.clone()).await).await;
    eventually(PATIENCE, async || gate.waiting() == 1).await;
    job.round().await;
    let warming = Vec::from_iter(b.stats().standbys().clone());
    assert!(matches!(warming[..], [(_, None)]), "{warming:?}");
    assert_eq!(
        (a.stats().active(), b.stats().active()),
        (&[0, 1][..], &[][..])
    );

    gate.release();
    assert_eq!(b.await_active(1).await, [warming[0].0]);
    let restored = b.stats().restored_bytes();
    job.round().await;
    let stats = b.close().await;
    assert!(
        restored > HEAVY && stats.restored_bytes() - restored < 100,
        "{stats:?}"
    );
    assert_eq!((stats.opens(), stats.standbys().len()), (1, 0));
    job.round().await;
    assert_eq!(a.close().await.rebuilds(), 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_standby_takes_over_with_no_restore_and_queries_follow_the_task() {
    let mut job = Job::new(Rebalancing::Cooperative, 2).await;
    let directories = [(); 2].map(|()| tempdir().unwrap());
    let a = named(&job, "a", directories[0].path(), OnDisk::new()).await;
    let (a, of_a) = Copy::queried(a.standbys(1)).await;
    job.round().await;
    let (b, of_b) =
        Copy::queried(named(&job, "b", directories[1].path(), InMemory::new()).await).await;
    let (own, other) = (b.await_active(1).await[0], a.await_active(1).await[0]);
    await_count(&of_b, own, Answer::Here("5")).await;
    await_count(&of_b, other, Answer::Elsewhere("a".into())).await;
    await_count(&of_a, own, Answer::Elsewhere("b".into())).await;

    await_warm(&b, &[other]).await;
    let before = b.stats().restored_bytes();
    job.round().await;
    eventually(PATIENCE, async || b.stats().restored_bytes() > before).await;
    await_warm(&a, &[own]).await;

    let handled = job.handled();
    let cut = job
        .kafka
        .proxy()
        .on(&job.client_id("a"))
        .inject(Fault::BlackHole);
    await_count(&of_a, other, Answer::Unavailable).await;
    b.await_active(2).await;
    await_count(&of_b, other, Answer::Here("10")).await;
    assert_eq!((job.handled(), b.stats().opens()), (handled, 2));
    job.round().await;
    await_count(&of_b, other, Answer::Here("15")).await;

    drop(cut);
    let back = a.await_active(1).await[0];
    await_count(&of_a, back, Answer::Here("15")).await;
    job.round().await;
    assert_eq!(a.close().await.opens(), 2);
    assert_eq!(count(&of_a, back).await, Answer::Unavailable);
    b.close().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_standby_that_waits_behind_a_stuck_commit_does_not_pass_for_warm() {
    let mut job = Job::new(Rebalancing::Cooperative, 2).await;
    let directories = [(); 2].map(|()| tempdir().unwrap());
    let a = named(&job, "a", directories[0].path(), InMemory::new()).await;
    let a = Copy::start(a.standbys(1)).await;
    job.round().await;
    let b = Copy::start(named(&job, "b", directories[1].path(), InMemory::new()).await).await;
    let of_b = b.await_active(1).await[0];
    await_warm(&a, &[of_b]).await;

    let of_a = job.kafka.proxy().on(&job.client_id("a"));
    let stuck = of_a.api(ApiKey::EndTxn).inject(Fault::HoldReply);
    job.send(0..2).await;
    eventually(PATIENCE / 2, async || {
        *a.stats().standbys() == [(of_b, None)].into()
    })
    .await;
    drop(stuck);
    await_warm(&a, &[of_b]).await;
    job.round().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn copies_with_standbys_and_heavy_state_can_share_a_directory() {
    let (mut job, directory) = (
        Job::new(Rebalancing::Cooperative, 2).await,
        tempdir().unwrap(),
    );
    let start = async |job: &Job, name| {
        Copy::start(
            named(job, name, directory.path(), OnDisk::new())
                .await
                .standbys(1),
        )
        .await
    };
    let a = start(&job, "a").await;
    job.add_ballast().await;
    job.round().await;
    let b = start(&job, "b").await;
    b.await_active(1).await;
    job.round().await;
    a.close().await;
    b.await_active(2).await;
    job.round().await;
    assert!(b.close().await.restored_bytes() < 1000);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_standby_whose_changelog_is_replaced_fails_and_says_so() {
    let mut job = Job::new(Rebalancing::Cooperative, 1).await;
    let directories = [(); 2].map(|()| tempdir().unwrap());
    let a = named(&job, "a", directories[0].path(), OnDisk::new()).await;
    let _a = Copy::start(a.standbys(1)).await;
    job.round().await;
    let b = Copy::start(named(&job, "b", directories[1].path(), OnDisk::new()).await).await;
    await_warm(&b, &[0]).await;
    job.kafka.delete_topic(&job.changelog()).await;
    (job.kafka
        .create_topic(&job.changelog(), 1, &[("cleanup.policy", "compact")]))
    .await;
    let error = b.ended().await.unwrap_err().to_string();
    assert!(
        error.contains(&job.changelog()) && error.contains("deleted"),
        "{error}"
    );
}

#[tokio::test]
async fn standbys_are_refused_where_the_group_could_not_carry_them() {
    for how in [Rebalancing::Eager, Rebalancing::Kip848] {
        let (job, directory) = (Job::new(how, 1).await, tempdir().unwrap());
        let builder = job.counting("a", directory.path(), InMemory::new()).await;
        let error = builder.standbys(1).build().await.unwrap_err();
        assert!(error.to_string().contains("CoPartitioned"), "{error}");
    }
}

/// Stores each value, then waits for leave to go on. It fails on `bad`.
#[derive(Clone)]
struct Slow {
    entered: watch::Sender<usize>,
    allowed: watch::Receiver<usize>,
}

impl Processor for Slow {
    async fn record(&mut self, input: Input<'_>, context: &mut Context) -> Result<()> {
        let value = input.value().unwrap();
        context.store("last").await?.put("key", value);
        context.store("brief").await?.put("key", value);
        self.entered.send_modify(|entered| *entered += 1);
        let entered = *self.entered.borrow();
        drop(self.allowed.wait_for(|allowed| *allowed >= entered).await);
        match value {
            b"bad" => Err(Error::application("a bad record")),
            _ => Ok(()),
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn queries_and_handlers_never_wait_for_each_other_and_only_commits_show() {
    let (kafka, directory) = (kafka().await, tempdir().unwrap());
    let (client, input) = (
        Client::connect(kafka.bootstrap()).await.unwrap(),
        kafka.topic(1).await,
    );
    let (allow, allowed) = watch::channel(1);
    let (entered, mut entries) = watch::channel(0);
    let slow = Slow { entered, allowed };
    let builder = Tasks::builder(&client, unique("slow"), move |_| slow.clone())
        .topics([&input])
        .threads(2)
        .state_dir(directory.path())
        .store("last", OnDisk::new())
        .expiring_store(
            "brief",
            InMemory::new(),
            TimeDomain::Wall,
            Duration::from_millis(1),
        );
    let (copy, queries) = Copy::queried(builder).await;
    let send = async |value: &str| {
        (kafka
            .java()
            .await
            .produce(&input, &[], &[JavaRecord::value(value)]))
        .await
    };
    let read = async |store| {
        queries
            .read(0, store, |store| store.get("key"))
            .await
            .unwrap()
    };
    let await_value = async |value: &str| {
        eventually(PATIENCE, async || {
            read("last").await == Answer::Here(Some(value.into()))
        })
        .await
    };
    // No record has made the task open its stores.
    eventually(PATIENCE, async || read("last").await == Answer::Here(None)).await;
    send("first").await;
    await_value("first").await;

    send("second").await;
    within(PATIENCE, entries.wait_for(|n| *n == 2))
        .await
        .unwrap();
    assert_eq!(read("last").await, Answer::Here(Some("first".into())));
    // Its sweep waits behind the handler, so only its lifetime hides it.
    assert_eq!(read("brief").await, Answer::Here(None));

    let ((release, stuck), own) = (mpsc::channel::<()>(), queries.clone());
    let (begun, has_begun) = tokio::sync::oneshot::channel();
    let stuck = tokio::spawn(async move {
        let read = own.read(0, "last", move |store| {
            let first = store.iter().next().transpose();
            begun.send(()).unwrap();
            stuck.recv().unwrap();
            first
        });
        read.await.unwrap()
    });
    has_begun.await.unwrap();
    allow.send_replace(3);
    await_value("second").await;
    release.send(()).unwrap();
    assert_eq!(
        stuck.await.unwrap(),
        Answer::Here(Some(("key".into(), "first".into())))
    );

    for (task, store) in [(1, "last"), (-1, "last"), (0, "other")] {
        let error = queries.read(task, store, |_| Ok(())).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Usage, "{error}");
    }
    send("bad").await;
    copy.ended().await.unwrap_err();
    assert_eq!(read("last").await, Answer::Unavailable);
}
