//! What a rebalance does to tasks and their stores.

use std::time::Duration;

use handover::task::{InMemory, OnDisk};
use handover::{Assignor, ErrorCode, ErrorKind, GroupProtocol};
use kafka_protocol::messages::ApiKey;
use protocol_tests::proxy::Fault;
use protocol_tests::{PATIENCE, eventually};
use tempfile::tempdir;

use crate::counter::{Copy, Gated, Guarantee, Job, Rebalancing, SESSION};

crate::under_each_protocol!(
    a_store_that_takes_three_session_timeouts_to_open_holds_up_nothing_else,
    a_revoked_tasks_open_is_awaited_before_its_directory_is_opened_again,
    co_partitioned_topics_move_together,
    copies_that_share_a_state_directory_pass_a_task_on_without_a_restore,
);

crate::under_each_protocol_and_guarantee!(
    kept_tasks_are_untouched_and_returning_ones_catch_up_only_on_what_others_wrote,
    a_member_that_was_cut_off_discards_its_uncommitted_writes,
    a_commit_that_times_out_on_revocation_loses_nothing_and_keeps_the_stores_open,
    a_task_that_has_left_is_closed_and_its_directory_removed_after_the_delay,
);

async fn kept_tasks_are_untouched_and_returning_ones_catch_up_only_on_what_others_wrote(
    how: Rebalancing,
    guarantee: Guarantee,
) {
    let (mut job, directories) = (
        Job::with(how, guarantee, 4).await,
        [tempdir().unwrap(), tempdir().unwrap()],
    );
    let a = job.start("a", directories[0].path()).await;
    a.await_active(4).await;
    assert_eq!(a.stats().opens(), 0);
    job.round().await;

    let b = Copy::start(
        job.builder("b", directories[1].path(), InMemory::new())
            .await,
    )
    .await;
    let moved = b.await_active(2).await;
    a.await_active(2).await;
    job.round().await;
    let stats = a.stats();
    assert_eq!((stats.opens(), stats.restored_bytes()), (4, 0));
    assert_eq!(
        std::collections::BTreeSet::from_iter(stats.suspended()),
        moved.iter().collect()
    );

    b.close().await;
    a.await_active(4).await;
    job.round().await;
    let stats = a.close().await;
    assert_eq!((stats.opens(), stats.rebuilds()), (4, 0));
    // Two keys in each of two tasks, written once by each commit of the other member's one round.
    assert!(
        (1..=2 * 10 * "key-010".len() as u64).contains(&stats.restored_bytes()),
        "{stats:?}"
    );
}

async fn a_member_that_was_cut_off_discards_its_uncommitted_writes(
    how: Rebalancing,
    guarantee: Guarantee,
) {
    let (mut job, directories) = (
        Job::with(how, guarantee, 1).await,
        [tempdir().unwrap(), tempdir().unwrap()],
    );
    let a = job.start("a", directories[0].path()).await;
    job.round().await;

    let of_a = || job.kafka.proxy().on(&job.client_id("a"));
    let stuck_at = match guarantee {
        Guarantee::ExactlyOnce => ApiKey::EndTxn,
        // Its output lands late. The state behind that output must not, or it would undo newer counts.
        Guarantee::AtLeastOnce => ApiKey::Produce,
    };
    let stuck = of_a().api(stuck_at).inject(Fault::BlackHole);
    job.allow_repeats(0);
    job.send([0]).await;
    stuck.await_hits(1).await;
    let frozen = job
        .kafka
        .proxy()
        .on(&job.client_id("a"))
        .inject(Fault::BlackHole);
    let b = job.start("b", directories[1].path()).await;
    job.round().await;
    // Its commit still waits, but it must not go on showing the task as its own.
    a.await_active(0).await;
    b.close().await;

    drop((stuck, frozen));
    job.round().await;
    assert_eq!(a.stats().opens(), 1);
}

async fn a_commit_that_times_out_on_revocation_loses_nothing_and_keeps_the_stores_open(
    how: Rebalancing,
    guarantee: Guarantee,
) {
    let mut job = Job::with(how, guarantee, 2).await;
    let directories = [tempdir().unwrap(), tempdir().unwrap()];
    let first = job.start("first", directories[0].path()).await;
    job.round().await;
    first.close().await;

    // With this interval, only a revocation or a close commits.
    job.api_timeout = Duration::from_secs(4);
    let builder = job.builder("a", directories[0].path(), OnDisk::new()).await;
    let a = Copy::start(builder.commit_interval(10 * PATIENCE)).await;
    job.api_timeout = PATIENCE;
    let before = job.handled();
    job.send(0..2).await;
    eventually(PATIENCE, async || job.handled() >= before + 20).await;

    let commits = job.kafka.proxy().on(&job.client_id("a"));
    let unanswered = commits
        .filter(|seen| matches!(seen.api, ApiKey::OffsetCommit | ApiKey::TxnOffsetCommit))
        .inject(Fault::Reject(ErrorCode::REQUEST_TIMED_OUT));
    job.allow_repeats(5);
    let b = job.start("b", directories[1].path()).await;
    let moved = b.await_active(1).await;
    job.check(moved.iter().copied()).await;
    assert!(unanswered.hits() > 0);
    drop(unanswered);

    // The task that stayed was in the failed commit too, so it does its records again.
    eventually(PATIENCE, async || job.handled() >= before + 40).await;
    let stats = a.close().await;
    assert_eq!((stats.opens(), stats.rebuilds()), (2, 0));
    job.round().await;
}

async fn a_store_that_takes_three_session_timeouts_to_open_holds_up_nothing_else(how: Rebalancing) {
    let (mut job, directory, gate) = (
        Job::new(how, 2).await,
        tempdir().unwrap(),
        Gated::shut(&[0]),
    );
    let builder = job.builder("a", directory.path(), gate.clone()).await;
    let builder = builder.consumer(|consumer| consumer.max_poll_interval(2 * SESSION));
    let copy =
        Copy::start(builder.producer(|producer| producer.transaction_timeout(2 * SESSION))).await;
    job.send([0]).await;
    eventually(PATIENCE, async || gate.waiting() == 1).await;
    let joins = |job: &Job| {
        let is_join = |seen: &protocol_tests::proxy::Seen| match seen.api {
            ApiKey::ConsumerGroupHeartbeat => {
                seen.request::<kafka_protocol::messages::ConsumerGroupHeartbeatRequest>()
                    .member_epoch
                    <= 0
            }
            api => api == ApiKey::JoinGroup,
        };
        job.kafka
            .proxy()
            .log(&job.client_id("a"))
            .iter()
            .filter(|seen| is_join(seen))
            .count()
    };
    let (before, opening) = (joins(&job), tokio::time::sleep(3 * SESSION));

    job.send([1]).await;
    job.check(1..2).await;
    opening.await;
    gate.release();
    job.round().await;
    assert_eq!((joins(&job), copy.close().await.opens()), (before, 2));
}

async fn a_revoked_tasks_open_is_awaited_before_its_directory_is_opened_again(how: Rebalancing) {
    let (mut job, directories, gate) = (
        Job::new(how, 2).await,
        [tempdir().unwrap(), tempdir().unwrap()],
        Gated::shut(&[0, 1]),
    );
    let builder = job.builder("a", directories[0].path(), gate.clone()).await;
    let a = Copy::start(
        builder
            .suspend_timeout(Duration::ZERO)
            .lock_timeout(Duration::ZERO),
    )
    .await;
    job.send(0..2).await;
    eventually(PATIENCE, async || gate.waiting() == 2).await;

    let b = job.start("b", directories[1].path()).await;
    let moved = b.await_active(1).await;
    job.check(moved.iter().copied()).await;
    eventually(PATIENCE, async || a.stats().suspended().is_empty()).await;
    b.close().await;
    a.await_active(2).await;
    job.send(0..2).await;
    assert_eq!(gate.waiting(), 2);
    gate.release();
    job.round().await;
    a.close().await;
}

async fn co_partitioned_topics_move_together(how: Rebalancing) {
    let (job, directory) = (Job::new(how, 3).await, tempdir().unwrap());
    let topics = [
        job.input.clone(),
        job.kafka.topic(3).await,
        job.kafka.topic(3).await,
    ];
    let mut copies = Vec::new();
    for name in ["a", "b", "c"] {
        let builder = job.builder(name, directory.path(), OnDisk::new()).await;
        copies.push(Copy::start(builder.topics(&topics)).await);
        if let [only] = &copies[..] {
            only.await_active(3).await;
        }
    }
    // All copies are read in one go: a task may move twice, so one copy's share proves nothing.
    eventually(PATIENCE, async || {
        let active = |copy: &Copy| copy.stats().active().to_vec();
        let mut shares: Vec<_> = copies.iter().map(active).collect();
        shares.sort();
        shares == [[0], [1], [2]]
    })
    .await;
    for copy in copies {
        copy.close().await;
    }
}

#[tokio::test]
async fn a_topic_that_is_named_twice_is_refused() {
    let (job, directory) = (Job::new(Rebalancing::Eager, 1).await, tempdir().unwrap());
    let builder = job.builder("a", directory.path(), InMemory::new()).await;
    let twice = builder.topics([&job.input, &job.input]);
    let error = twice.build().await.unwrap_err();
    assert!(error.to_string().contains("named twice"), "{error}");
}

#[tokio::test]
async fn unequal_partition_counts_and_an_assignor_that_splits_tasks_are_refused() {
    let (job, directory) = (Job::new(Rebalancing::Eager, 1).await, tempdir().unwrap());
    let builder = async |name| job.builder(name, directory.path(), InMemory::new()).await;
    let uneven = job.kafka.topic(2).await;
    let error = builder("a")
        .await
        .topics([&job.input, &uneven])
        .build()
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains(&format!("`{uneven}` has 2")),
        "{error}"
    );

    let topics = [job.input.clone(), job.kafka.topic(1).await];
    let splitting = async |name| {
        let builder = builder(name).await.topics(&topics);
        builder
            .consumer(|c| {
                c.protocol(GroupProtocol::Classic)
                    .assignors([Assignor::RoundRobin])
            })
            .build()
            .await
            .unwrap()
    };
    let (mut a, mut b) = (splitting("a").await, splitting("b").await);
    let error = protocol_tests::within(PATIENCE, async { tokio::try_join!(a.run(), b.run()) })
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(error.to_string().contains("CoPartitioned"), "{error}");
}

async fn a_task_that_has_left_is_closed_and_its_directory_removed_after_the_delay(
    how: Rebalancing,
    guarantee: Guarantee,
) {
    let (mut job, directories) = (
        Job::with(how, guarantee, 2).await,
        [tempdir().unwrap(), tempdir().unwrap()],
    );
    let builder = job.builder("a", directories[0].path(), OnDisk::new()).await;
    let a = Copy::start(
        builder
            .suspend_timeout(Duration::from_millis(100))
            .cleanup_delay(Duration::from_millis(300)),
    )
    .await;
    job.round().await;
    let root = directories[0].path().join(&job.app);
    std::fs::create_dir(root.join("7")).unwrap();

    let b = job.start("b", directories[1].path()).await;
    let moved = b.await_active(1).await[0];
    // A slow eager rebalance outlasts the delay for the kept task too, which then has to reopen.
    job.round().await;
    eventually(PATIENCE, async || !root.join(moved.to_string()).exists()).await;
    assert!(root.join((1 - moved).to_string()).exists() && root.join("7").exists());
    assert!(a.close().await.suspended().is_empty());
}

async fn copies_that_share_a_state_directory_pass_a_task_on_without_a_restore(how: Rebalancing) {
    let (mut job, directory) = (Job::new(how, 2).await, tempdir().unwrap());
    let _a = job.start("a", directory.path()).await;
    job.round().await;
    let b = job.start("b", directory.path()).await;
    b.await_active(1).await;
    job.round().await;
    assert_eq!((b.stats().opens(), b.stats().restored_bytes()), (1, 0));
}
