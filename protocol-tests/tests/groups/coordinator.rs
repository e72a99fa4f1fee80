//! Slow joins, and coordinators that die.

use std::time::Duration;

use handover::{Assignor, ClientBuilder, ErrorKind, GroupProtocol};
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{Cluster, KafkaVersion, PATIENCE, eventually, unique, within};

use crate::bed::{Bed, SHORT_SESSION, heartbeats, hold, next_batch, revoking};

under_both_protocols! {
    a_fetch_that_waits_longer_than_the_session_holds_up_no_heartbeat,
    closing_meets_its_deadline_when_the_coordinator_is_silent,
}

#[tokio::test]
async fn a_join_may_outlast_the_request_timeout_and_the_session() {
    let bed = Bed::new(GroupProtocol::Classic, 2)
        .await
        .with_short_session()
        .await;
    let start = async |name| {
        let builder = bed
            .builder_on(name, |client| client.request_timeout(SHORT_SESSION))
            .await;
        builder.assignors([Assignor::Range]).build().unwrap()
    };
    let mut slow = start("slow").await;
    hold(&mut slow, 2).await;
    let waiting = bed.run(start("waiting").await, false);
    revoking(&mut slow).await;
    tokio::time::sleep(SHORT_SESSION * 2).await;

    hold(&mut slow, 1).await;
    waiting.holds(1).await;
    // One to get a member id, and the one that waited.
    assert_eq!(
        bed.kafka
            .proxy()
            .requests(&bed.id("waiting"), ApiKey::JoinGroup)
            .len(),
        2
    );
    assert!(slow.last_loss().is_none());
}

#[tokio::test]
async fn a_leader_does_not_wait_out_the_pause_between_metadata_refreshes() {
    let bed = Bed::new(GroupProtocol::Classic, 2).await;
    // The first member makes sure that the coordinator is ready, so nothing needs a retry.
    let mut first = bed.builder("first").await.build().unwrap();
    hold(&mut first, 2).await;
    first.close(PATIENCE).await.unwrap();

    let slow = |client: ClientBuilder| client.retry_backoff(10 * PATIENCE, 10 * PATIENCE);
    let mut leader = bed.builder_on("leader", slow).await.build().unwrap();
    hold(&mut leader, 2).await;
    assert_eq!(leader.assignment().len(), 2);
}

async fn a_fetch_that_waits_longer_than_the_session_holds_up_no_heartbeat(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 1).await.with_short_session().await;
    let worker = bed.run(
        bed.builder("a")
            .await
            .fetch_max_wait(SHORT_SESSION * 5)
            .build()
            .unwrap(),
        false,
    );
    worker.holds(1).await;
    heartbeats(&bed, "a", 25).await;
    assert_eq!(worker.seen().lost, []);
}

async fn closing_meets_its_deadline_when_the_coordinator_is_silent(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 1).await;
    bed.write([0], 1).await;
    let mut consumer = bed.member("a").await;
    next_batch(&mut consumer).await;
    let _silence = bed.kafka.proxy().on(&bed.id("a")).inject(Fault::BlackHole);
    let closed = within(PATIENCE / 3, consumer.close(Duration::from_millis(500))).await;
    assert_eq!(closed.unwrap_err().kind(), ErrorKind::Timeout);
}

#[tokio::test]
async fn closing_meets_its_deadline_in_the_middle_of_joining() {
    // A classic member's first join only gets it an id.
    for (protocol, api, spared) in [
        (GroupProtocol::Classic, ApiKey::JoinGroup, 0),
        (GroupProtocol::Classic, ApiKey::JoinGroup, 1),
        (GroupProtocol::Classic, ApiKey::SyncGroup, 0),
        (GroupProtocol::Consumer, ApiKey::ConsumerGroupHeartbeat, 0),
    ] {
        let bed = Bed::new(protocol, 1).await;
        let requests = bed.kafka.proxy().on(&bed.id("a")).api(api);
        let held = requests.skip(spared).inject(Fault::HoldReply);
        // No timeout of its own may end the wait in place of the deadline.
        let patient = bed.builder_on("a", |client| client.request_timeout(2 * PATIENCE));
        let mut consumer = patient.await.build().unwrap();
        tokio::select! {
            event = consumer.poll() => panic!("{event:?} before {api:?} was answered"),
            () = held.await_hits(1) => {}
        }
        let closed = within(PATIENCE / 3, consumer.close(Duration::from_millis(300))).await;
        if let Err(error) = closed {
            assert_eq!(error.kind(), ErrorKind::Timeout, "{api:?}: {error}");
        }
    }
}

#[tokio::test]
async fn members_find_a_new_coordinator_when_theirs_dies_during_join_or_sync() {
    let kafka = Cluster::builder().version(KafkaVersion::V4_4).brokers(3);
    let kafka = kafka
        .property("broker.session.timeout.ms", 3000)
        .start()
        .await;
    for (step, api) in [ApiKey::JoinGroup, ApiKey::SyncGroup]
        .into_iter()
        .enumerate()
    {
        let classic = Bed::on(&kafka, GroupProtocol::Classic, 2).await;
        let mut modern = Bed::on(&kafka, GroupProtocol::Consumer, 2).await;
        let coordinator = kafka.group_coordinator(&classic.group).await;
        while kafka.group_coordinator(&modern.group).await != coordinator {
            modern.group = unique("group");
        }
        let first = [classic.worker("a").await, modern.worker("a").await];
        eventually(PATIENCE, async || {
            first.iter().all(|worker| worker.seen().held.len() == 2)
        })
        .await;

        let hold = |bed: &Bed, api| {
            kafka
                .proxy()
                .on(&bed.id("b"))
                .api(api)
                .broker(coordinator)
                .inject(Fault::HoldReply)
        };
        let held = [
            hold(&classic, api),
            hold(&modern, ApiKey::ConsumerGroupHeartbeat),
        ];
        let second = [classic.worker("b").await, modern.worker("b").await];
        eventually(PATIENCE, async || held.iter().all(|rule| rule.hits() > 0)).await;
        kafka.kill(coordinator);
        kafka.proxy().cut("", Some(coordinator));
        drop(held);

        eventually(PATIENCE, async || {
            first
                .iter()
                .chain(&second)
                .all(|w| w.seen().held.len() == 1)
        })
        .await;
        for (bed, worker) in [&classic, &modern].into_iter().zip(second) {
            let partition = worker.seen().held.first().unwrap().partition();
            bed.write([partition], 1).await;
            worker.has_read(1).await;
            worker.close().await;
            assert_eq!(bed.committed(partition).await, Some(1));
        }
        if step == 0 {
            kafka.restart(coordinator).await;
            let in_sync = |partitions: &[_]| partitions.iter().all(is_fully_replicated);
            kafka.await_partitions("__consumer_offsets", in_sync).await;
        }
    }
}

fn is_fully_replicated(
    partition: &kafka_protocol::messages::metadata_response::MetadataResponsePartition,
) -> bool {
    partition.isr_nodes.len() == partition.replica_nodes.len()
}
