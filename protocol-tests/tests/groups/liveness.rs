//! Slow applications, and members that are cut off.

use std::time::Duration;

use handover::{Checkpoint, ErrorKind, Event, GroupProtocol};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, MetadataRequest, MetadataResponse};
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{PATIENCE, eventually, within};

use crate::bed::{Bed, SHORT_SESSION, heartbeats, hold, lost, next_batch, revoking};

under_both_protocols! {
    a_handler_that_blocks_its_thread_for_three_sessions_causes_no_rebalance,
    a_handler_that_exceeds_the_poll_interval_leaves_the_group_and_is_told,
    a_revocation_that_stalls_strands_no_partition,
    a_member_that_is_cut_off_loses_its_partitions_and_commits_nothing,
}

async fn a_handler_that_blocks_its_thread_for_three_sessions_causes_no_rebalance(
    protocol: GroupProtocol,
) {
    let bed = Bed::new(protocol, 1).await.with_short_session().await;
    bed.write([0], 2).await;
    let mut consumer = bed.builder("a").await.max_poll_records(1).build().unwrap();
    next_batch(&mut consumer).await;
    let before = consumer.membership().unwrap();

    // This is the only thread of the test's runtime.
    std::thread::sleep(SHORT_SESSION * 3);

    let next = within(PATIENCE, consumer.poll()).await.unwrap();
    assert!(
        matches!(&next, Event::Records(batch) if batch.first_offset() == 1),
        "{next:?}"
    );
    consumer.commit().await.unwrap();
    assert_eq!(consumer.membership(), Some(before));
}

async fn a_handler_that_exceeds_the_poll_interval_leaves_the_group_and_is_told(
    protocol: GroupProtocol,
) {
    let bed = Bed::new(protocol, 1).await;
    let limit = Duration::from_secs(4);
    let mut stuck = bed
        .builder("stuck")
        .await
        .max_poll_interval(limit)
        .build()
        .unwrap();
    hold(&mut stuck, 1).await;
    // Waiting inside a poll does not count.
    let quiet = bed.run(stuck, false);
    heartbeats(&bed, "stuck", 25).await;
    assert_eq!(quiet.seen().lost, []);
    let mut stuck = quiet.stop().await;
    bed.write([0], 3).await;
    next_batch(&mut stuck).await;

    let successor = bed.worker("successor").await;
    successor.has_read(3).await;
    assert_eq!(
        stuck.commit().await.unwrap_err().kind(),
        ErrorKind::NotAssigned
    );
    let told = stuck.poll().await.unwrap();
    assert!(
        matches!(&told, Event::Lost(partitions) if *partitions == [bed.partition(0)]),
        "{told:?}"
    );
    assert!(
        stuck
            .last_loss()
            .unwrap()
            .to_string()
            .contains("max.poll.interval.ms")
    );

    let back = bed.run(stuck, false);
    successor.close().await;
    back.holds(1).await;
}

async fn a_revocation_that_stalls_strands_no_partition(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 2).await;
    let mut stuck = bed
        .builder("stuck")
        .await
        .max_poll_interval(Duration::from_secs(3))
        .build()
        .unwrap();
    // Connected beforehand, so that the time it takes does not count against the limit.
    let other = bed.member("other").await;
    hold(&mut stuck, 2).await;
    let other = bed.run(other, false);
    revoking(&mut stuck).await;
    other.holds(2).await;

    assert_eq!(lost(&mut stuck).await.len(), 1);
    hold(&mut stuck, 1).await;
    other.holds(1).await;
}

async fn a_member_that_is_cut_off_loses_its_partitions_and_commits_nothing(
    protocol: GroupProtocol,
) {
    let bed = Bed::new(protocol, 1).await.with_short_session().await;
    bed.write([0], 3).await;
    let mut zombie = bed
        .builder("zombie")
        .await
        .max_poll_records(1)
        .explicit_marks(true)
        .build()
        .unwrap();
    next_batch(&mut zombie).await;
    let silence = bed
        .kafka
        .proxy()
        .on(&bed.id("zombie"))
        .inject(Fault::BlackHole);
    zombie.mark(&bed.partition(0), Checkpoint::new(1)).unwrap();

    // No broker can tell it, so it has to work this out for itself.
    assert_eq!(lost(&mut zombie).await, [bed.partition(0)]);
    let successor = bed.run(bed.member("successor").await, true);
    bed.await_committed(0, 3).await;
    drop(silence);

    let zombie = bed.run(zombie, false);
    successor.close().await;
    zombie.holds(1).await;
    assert_eq!(zombie.close().await.records, []);
    assert_eq!(bed.committed(0).await, Some(3));
}

#[tokio::test]
async fn a_lost_reply_that_carries_an_assignment_is_made_good() {
    let bed = Bed::new(GroupProtocol::Consumer, 4).await;
    let proxy = bed.kafka.proxy();
    let first = proxy
        .on(&bed.id("a"))
        .api(ApiKey::ConsumerGroupHeartbeat)
        .times(1)
        .inject(Fault::CutAfter);
    let a = bed.worker("a").await;
    a.holds(4).await;
    assert_eq!(first.hits(), 1);

    // The reply that takes partitions away goes missing too, and so does the one to the acknowledgement.
    let all = proxy
        .on(&bed.id("a"))
        .api(ApiKey::ConsumerGroupHeartbeat)
        .inject(Fault::CutAfter);
    let b = bed.worker("b").await;
    heartbeats(&bed, "b", 3).await;
    all.await_hits(all.hits() + 2).await;
    let acknowledges = |r: &ConsumerGroupHeartbeatRequest| {
        r.topic_partitions
            .iter()
            .flatten()
            .any(|t| t.partitions.len() == 2)
    };
    let ack = proxy
        .on(&bed.id("a"))
        .when(acknowledges)
        .times(1)
        .inject(Fault::CutAfter);
    drop(all);
    b.holds(2).await;
    heartbeats(&bed, "a", 3).await;
    assert_eq!(
        (ack.hits(), a.seen().held.len(), a.seen().lost),
        (1, 2, vec![])
    );
}

#[tokio::test]
async fn an_assignment_waits_for_the_names_of_its_topic_ids() {
    let bed = Bed::new(GroupProtocol::Consumer, 1).await;
    let proxy = bed.kafka.proxy();
    let hide = |_: &MetadataRequest, reply: &mut MetadataResponse| reply.topics.clear();
    let hidden = proxy.on(&bed.id("a")).rewrite(hide);
    let builder = bed
        .builder_on("a", |client| client.missing_topic_timeout(PATIENCE))
        .await;
    let worker = bed.run(builder.build().unwrap(), false);
    eventually(PATIENCE, async || {
        let beats = proxy.requests(&bed.id("a"), ApiKey::ConsumerGroupHeartbeat);
        let mut given = beats
            .iter()
            .filter_map(|beat| beat.reply::<ConsumerGroupHeartbeatRequest>()?.assignment);
        given.any(|assignment| !assignment.topic_partitions.is_empty())
    })
    .await;
    heartbeats(&bed, "a", 3).await;
    assert!(worker.seen().held.is_empty());
    drop(hidden);
    worker.holds(1).await;
}
