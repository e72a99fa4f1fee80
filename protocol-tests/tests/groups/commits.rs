//! What is committed, and when.

use std::process::Stdio;
use std::time::Duration;

use handover::{
    Ack, Admin, Checkpoint, ErrorCode, ErrorKind, Event, GroupConsumer, GroupProtocol, OffsetReset,
    Start, Stop,
};
use kafka_protocol::messages::OffsetCommitRequest;
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{PATIENCE, eventually, handover_cli, within};

use crate::bed::{Bed, heartbeats, hold, next_batch, next_error, revoking, until};

const OFTEN: Duration = Duration::from_millis(20);

under_both_protocols! {
    only_processed_records_are_committed,
    cancelled_polls_skip_nothing,
    a_process_killed_in_mid_batch_has_committed_only_what_it_finished,
    a_commit_while_revoking_reaches_the_next_owner_with_its_metadata,
    a_revocation_waits_for_acks_and_commits_their_contiguous_prefix,
    closing_in_a_revocation_survives_a_commit_that_is_retried,
    a_late_ack_or_commit_cannot_rewind_a_partition_that_came_back,
    a_failed_offset_lookup_is_never_taken_for_no_offset,
    a_commit_is_retried_in_order_and_leaves_the_membership_alone,
    a_commit_to_a_deleted_group_is_one_of_a_lost_partition,
}

async fn only_processed_records_are_committed(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 1).await;
    bed.write([0], 30).await;
    let mut consumer = bed
        .builder("a")
        .await
        .max_poll_records(10)
        .auto_commit_interval(OFTEN)
        .build()
        .unwrap();
    next_batch(&mut consumer).await;
    let second = next_batch(&mut consumer).await.first_offset();
    bed.await_committed(0, second).await;
    heartbeats(&bed, "a", 3).await;
    assert_eq!(bed.committed(0).await, Some(second));

    drop(consumer);
    assert_eq!(
        next_batch(&mut bed.member("b").await).await.first_offset(),
        second
    );
}

async fn a_process_killed_in_mid_batch_has_committed_only_what_it_finished(
    protocol: GroupProtocol,
) {
    const RECORDS: usize = 2000;
    let bed = Bed::new(protocol, 1).await;
    bed.write_to(&bed.topic, [0], RECORDS, &"x".repeat(1000))
        .await;
    let mut tool = tokio::process::Command::from(handover_cli().await);
    tool.args([
        "consume",
        "-b",
        &bed.kafka.bootstrap(),
        "-G",
        &bed.group,
        "-t",
        &bed.topic,
    ]);
    for property in [
        format!("client.id={}", bed.id("killed")).as_str(),
        "auto.offset.reset=earliest",
        "auto.commit.interval.ms=20",
        "max.poll.records=10",
        match protocol {
            GroupProtocol::Classic => "heartbeat.interval.ms=200",
            _ => "group.protocol=consumer",
        },
    ] {
        tool.args(["-X", property]);
    }
    // Nobody reads the pipe, so the tool sticks with one batch in hand and others prefetched.
    let mut process = tool
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    eventually(PATIENCE, async || bed.committed(0).await > Some(0)).await;
    heartbeats(&bed, "killed", 3).await;
    process.kill().await.unwrap();

    let output = process.wait_with_output().await.unwrap().stdout;
    let printed = output.iter().filter(|byte| **byte == b'\n').count();
    let committed = bed.committed(0).await.unwrap() as usize;
    assert!(
        committed <= printed && printed < RECORDS,
        "committed {committed} of {printed}"
    );
}

async fn cancelled_polls_skip_nothing(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 1).await;
    let mut consumer = bed
        .builder("a")
        .await
        .max_poll_records(3)
        .auto_commit_interval(OFTEN)
        .build()
        .unwrap();
    let (mut rng, mut next) = (fastrand::Rng::with_seed(7), 0);
    let read = async {
        while next < 200 {
            let poll =
                tokio::time::timeout(Duration::from_micros(rng.u64(..1500)), consumer.poll());
            if let Ok(Event::Records(batch)) = poll.await.map(Result::unwrap) {
                assert_eq!(batch.first_offset(), next);
                assert!(consumer.processed(&bed.partition(0)).unwrap().offset() <= next);
                next = batch.next_offset();
            }
        }
    };
    let write = async {
        for _ in 0..20 {
            bed.write([0], 10).await;
        }
    };
    tokio::join!(within(PATIENCE, read), write);
    // Coming back for more is what counts the last batch.
    consumer.wakeup_handle().wakeup();
    consumer.poll().await.unwrap();
    consumer.close(PATIENCE).await.unwrap();
    assert_eq!(bed.committed(0).await, Some(200));
}

async fn a_commit_while_revoking_reaches_the_next_owner_with_its_metadata(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 2).await;
    bed.write(0..2, 10).await;
    let mut a = bed.builder("a").await.auto_commit(false).build().unwrap();
    hold(&mut a, 2).await;
    let b = bed.worker("b").await;
    let moving = revoking(&mut a).await.remove(0);

    let oversized = Checkpoint::new(7).with_metadata("x".repeat(5000));
    let refused = a
        .commit_offsets([(moving.clone(), oversized)])
        .await
        .unwrap_err();
    assert_eq!(
        (refused.kind(), refused.partition()),
        (ErrorKind::TooLarge, Some(&moving))
    );
    let checkpoint = Checkpoint::new(7).with_metadata("état 7");
    a.commit_offsets([(moving.clone(), checkpoint.clone())])
        .await
        .unwrap();
    assert_eq!(
        bed.kafka.committed(&bed.group, &bed.topic).await,
        [(moving.partition(), (7, "état 7".into()))].into()
    );
    assert!(b.seen().held.is_empty());

    let _a = bed.run_after_revoking(a).await;
    b.has_read(3).await;
    assert_eq!(b.seen().records[0], (moving.clone(), 7));
    assert_eq!(
        b.stop().await.committed(&moving).unwrap().metadata(),
        "état 7"
    );
}

/// Reads `each` records of both partitions, and returns their acks by partition.
async fn track(consumer: &mut GroupConsumer, each: usize) -> [Vec<Ack>; 2] {
    let mut acks = [Vec::new(), Vec::new()];
    while acks.iter().any(|acks| acks.len() < each) {
        let batch = next_batch(consumer).await;
        for (record, ack) in consumer.track(&batch).unwrap() {
            acks[record.partition().partition() as usize].push(ack);
        }
        assert_eq!(consumer.track(&batch).unwrap_err().kind(), ErrorKind::Usage);
    }
    acks
}

async fn a_revocation_waits_for_acks_and_commits_their_contiguous_prefix(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 2).await;
    bed.write(0..2, 5).await;
    let mut a = bed
        .builder("a")
        .await
        .auto_commit_interval(OFTEN)
        .drain_timeout(PATIENCE * 2)
        .build()
        .unwrap();
    let mut acks = track(&mut a, 5).await;
    let b = bed.worker("b").await;
    let moving = revoking(&mut a).await[0].partition();
    let _a = bed.run_after_revoking(a).await;

    let acks = &mut acks[moving as usize];
    let slow = acks.remove(2);
    acks.drain(..).rev().for_each(Ack::ack);
    bed.await_committed(moving, 2).await;
    heartbeats(&bed, "b", 3).await;
    assert!(b.seen().held.is_empty() && slow.is_current());

    slow.ack();
    b.holds(1).await;
    assert_eq!(
        b.stop()
            .await
            .committed(&bed.partition(moving))
            .unwrap()
            .offset(),
        5
    );
}

async fn a_late_ack_or_commit_cannot_rewind_a_partition_that_came_back(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 2).await;
    bed.write(0..2, 5).await;
    let builder = bed.builder("a").await.auto_commit_interval(OFTEN);
    let mut a = builder
        .drain_timeout(Duration::from_millis(200))
        .build()
        .unwrap();
    let mut acks = track(&mut a, 5).await;
    let b = bed.run(bed.member("b").await, true);
    let moving = revoking(&mut a).await[0].partition();

    // A commit that is still on its way holds the partition back, or it could land after the next owner's.
    let held = bed
        .kafka
        .proxy()
        .on(&bed.id("a"))
        .api(ApiKey::OffsetCommit)
        .inject(Fault::HoldRequest);
    let acks = &mut acks[moving as usize];
    acks.remove(0).ack();
    held.await_hits(1).await;
    let a = bed.run_after_revoking(a).await;
    heartbeats(&bed, "b", 5).await;
    assert!(b.seen().held.is_empty());
    drop(held);

    bed.await_committed(moving, 5).await;
    assert_eq!(b.close().await.records[0].1, 1);
    a.holds(2).await;
    let late = acks.remove(0);
    assert!(!late.is_current());
    late.ack();
    heartbeats(&bed, "a", 2).await;
    drop(a.stop().await);
    assert_eq!(bed.committed(moving).await, Some(5));
}

async fn a_failed_offset_lookup_is_never_taken_for_no_offset(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 20).await;
    bed.write(0..20, 3).await;
    let start = (0..20).map(|p| (bed.partition(p), Checkpoint::new(1)));
    Admin::new(&bed.client)
        .set_group_offsets(&bed.group, start)
        .await
        .unwrap();
    let codes = [
        ErrorCode::STALE_MEMBER_EPOCH,
        ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
        ErrorCode::NOT_COORDINATOR,
        ErrorCode::UNSTABLE_OFFSET_COMMIT,
    ];
    let lookups = || bed.kafka.proxy().on(&bed.group).api(ApiKey::OffsetFetch);
    let rules = codes.map(|code| lookups().times(5).inject(Fault::Reject(code)));
    let mut members = Vec::new();
    for n in 0..20 {
        members.push(
            bed.builder(&n.to_string())
                .await
                .offset_reset(OffsetReset::Latest)
                .build()
                .unwrap(),
        );
    }
    let workers: Vec<_> = members
        .into_iter()
        .map(|member| bed.run(member, false))
        .collect();

    let read = || {
        workers
            .iter()
            .map(|worker| worker.seen().records.len())
            .sum::<usize>()
    };
    eventually(PATIENCE, async || {
        read() >= 40 && workers.iter().all(|w| w.seen().held.len() == 1)
    })
    .await;
    assert_eq!(read(), 40);
    assert!(rules.iter().all(|rule| rule.hits() == 5));
}

async fn a_commit_is_retried_in_order_and_leaves_the_membership_alone(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 1).await;
    let mut consumer = bed.builder("a").await.auto_commit(false).build().unwrap();
    hold(&mut consumer, 1).await;
    let before = consumer.membership();
    let commits = || {
        bed.kafka
            .proxy()
            .on(&bed.id("a"))
            .api(ApiKey::OffsetCommit)
            .times(1)
    };
    let codes = [
        ErrorCode::ILLEGAL_GENERATION,
        ErrorCode::STALE_MEMBER_EPOCH,
        ErrorCode::NOT_COORDINATOR,
    ];
    let rules = codes.map(|code| commits().inject(Fault::Reject(code)));

    let at = |offset| [(bed.partition(0), Checkpoint::new(offset))];
    tokio::select! {
        biased;
        _ = consumer.commit_offsets(at(3)) => panic!("nothing can have answered yet"),
        () = async {} => {}
    }
    consumer.commit_offsets(at(8)).await.unwrap();
    heartbeats(&bed, "a", 3).await;
    assert!(rules.iter().all(|rule| rule.hits() == 1));
    assert_eq!(
        (bed.committed(0).await, consumer.membership()),
        (Some(8), before)
    );
}

async fn a_commit_to_a_deleted_group_is_one_of_a_lost_partition(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 1).await;
    let builder = bed.builder("a").await.instance_id("a");
    let mut consumer = builder.auto_commit(false).build().unwrap();
    hold(&mut consumer, 1).await;
    // The commit must be the first to hear of it.
    let on = |api| bed.kafka.proxy().on(&bed.id("a")).api(api);
    let deaf = on(match protocol {
        GroupProtocol::Classic => ApiKey::Heartbeat,
        _ => ApiKey::ConsumerGroupHeartbeat,
    });
    let deaf = deaf.inject(Fault::Reject(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS));
    deaf.await_hits(1).await;
    let admin = Admin::new(&bed.client);
    let group = admin.describe_group(&bed.group).await.unwrap();
    let removed = admin.remove_members(&bed.group, group.members()).await;
    assert!(matches!(removed[..], [Ok(())]), "{removed:?}");
    admin.delete_group(&bed.group).await.unwrap();

    let at = |offset| [(bed.partition(0), Checkpoint::new(offset))];
    let answered = async {
        eventually(PATIENCE, async || {
            let commits = bed
                .kafka
                .proxy()
                .requests(&bed.id("a"), ApiKey::OffsetCommit);
            (commits.iter()).any(|it| it.reply::<OffsetCommitRequest>().is_some())
        })
        .await;
        drop(deaf);
    };
    let (outcome, ()) = tokio::join!(consumer.commit_offsets(at(3)), answered);
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotAssigned, "{error}");
    until(&mut consumer, |event| {
        matches!(event, Event::Assigned(_)).then_some(())
    })
    .await;
    assert_eq!(bed.committed(0).await, None);
    consumer.commit_offsets(at(8)).await.unwrap();
    assert_eq!(bed.committed(0).await, Some(8));
}

#[tokio::test]
async fn latest_is_looked_up_once_for_the_whole_group() {
    let bed = Bed::new(GroupProtocol::Classic, 1).await;
    bed.write([0], 4).await;
    let latest = async |name| {
        bed.builder(name)
            .await
            .offset_reset(OffsetReset::Latest)
            .build()
            .unwrap()
    };
    let mut first = latest("a").await;
    until(&mut first, |event| {
        matches!(event, Event::Progress { .. }).then_some(())
    })
    .await;
    first.close(PATIENCE).await.unwrap();
    bed.write([0], 1).await;
    assert_eq!(next_batch(&mut latest("b").await).await.first_offset(), 4);
}

#[tokio::test]
async fn without_an_offset_or_a_reset_the_application_chooses_the_start() {
    let bed = Bed::new(GroupProtocol::Classic, 1).await;
    bed.write([0], 4).await;
    let mut consumer = bed
        .builder("a")
        .await
        .offset_reset(OffsetReset::Error)
        .build()
        .unwrap();
    let error = next_error(&mut consumer).await;
    assert_eq!(
        (error.kind(), error.is_fatal()),
        (ErrorKind::OffsetOutOfRange, false)
    );
    consumer
        .seek(error.partition().unwrap(), Start::Offset(2))
        .unwrap();
    assert_eq!(next_batch(&mut consumer).await.first_offset(), 2);
}

#[tokio::test]
async fn marks_seeks_and_rewinds_decide_what_is_read_again() {
    let bed = Bed::new(GroupProtocol::Classic, 1).await;
    bed.write([0], 10).await;
    let mut consumer = bed
        .builder("a")
        .await
        .auto_commit(false)
        .stop(Stop::Latest)
        .build()
        .unwrap();
    let partition = next_batch(&mut consumer).await.partition().clone();
    consumer.mark(&partition, Checkpoint::new(4)).unwrap();
    consumer.commit().await.unwrap();
    assert_eq!(bed.committed(0).await, Some(4));

    consumer.rewind().await.unwrap();
    assert_eq!(next_batch(&mut consumer).await.first_offset(), 4);
    consumer.seek(&partition, Start::Offset(6)).unwrap();
    consumer.commit().await.unwrap();
    assert_eq!(bed.committed(0).await, Some(6));

    until(&mut consumer, |event| {
        matches!(event, Event::Finished).then_some(())
    })
    .await;
    assert_eq!(consumer.processed(&partition).unwrap().offset(), 10);
    let elsewhere = consumer.mark(&bed.partition(9), Checkpoint::new(1));
    assert_eq!(elsewhere.unwrap_err().kind(), ErrorKind::NotAssigned);
    consumer.close(PATIENCE).await.unwrap();
    assert_eq!(bed.committed(0).await, Some(6));
}

async fn closing_in_a_revocation_survives_a_commit_that_is_retried(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 4).await;
    let first = bed
        .builder("first")
        .await
        .auto_commit_interval(PATIENCE * 10);
    let mut first = first.build().unwrap();
    hold(&mut first, 4).await;
    bed.write(0..4, 1).await;
    for _ in 0..4 {
        next_batch(&mut first).await;
    }
    let other = bed.worker("other").await;
    revoking(&mut first).await;
    // The revocation's own commit goes through, and must not take the partitions from under the next.
    let commits = bed
        .kafka
        .proxy()
        .on(&bed.id("first"))
        .api(ApiKey::OffsetCommit);
    let _refusal = commits
        .skip(1)
        .times(1)
        .inject(Fault::Reject(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS));
    first.close(PATIENCE).await.unwrap();
    other.holds(4).await;
    assert!(other.close().await.records.is_empty());
}
