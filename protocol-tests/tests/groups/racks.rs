//! Partitions go to members in the racks of their replicas (KIP-881).

use std::time::Duration;

use handover::{Assignor, GroupProtocol};
use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use protocol_tests::proxy::ApiKey;
use protocol_tests::{PATIENCE, Shared, eventually, unique};

use crate::bed::Bed;
use crate::crowd::{Crowd, Peer};

static KAFKA: Shared = Shared::new(|kafka| kafka.brokers(2).racks());

/// No assignor that is blind to racks arrives at these shares.
const BROKERS: [i32; 6] = [1, 2, 2, 1, 1, 2];

async fn bed() -> Bed<'static> {
    let mut bed = Bed::on(KAFKA.get().await, GroupProtocol::Classic, 1).await;
    bed.topic = unique("racked");
    let replicas = BROKERS.map(|broker| vec![broker]);
    bed.kafka.create_topic_on(&bed.topic, &replicas, &[]).await;
    bed
}

async fn start(bed: &Bed<'_>, crowd: &mut Crowd<'_>, name: &str, rack: &str, assignor: Assignor) {
    let age = Duration::from_millis(300);
    let member = bed.builder_on(name, |c| c.metadata_max_age(age)).await;
    let member = member.rack(rack).assignors([assignor]);
    crowd.run(name, member.build().unwrap());
}

async fn await_shares(crowd: &Crowd<'_>, shares: [(&str, [i32; 3]); 2]) {
    let holds = |(name, share): &(&str, [i32; 3])| crowd.held(name) == (*share).into();
    eventually(PATIENCE, async || shares.iter().all(holds)).await;
}

async fn assert_shares(crowd: &Crowd<'_>, ours: &str, theirs: &str) {
    let assignor = crowd.settled().await;
    let shares = [crowd.held(ours), crowd.held(theirs)];
    assert_eq!(
        shares,
        [[0, 3, 4].into(), [1, 2, 5].into()],
        "{ours}, {assignor}"
    );
}

/// We lead first, and then the peer does.
async fn share_by_rack(peer: Peer, strategies: &[(Assignor, &str)]) {
    let bed = bed().await;
    let mut crowd = Crowd::new(&bed, peer).await;
    for (assignor, strategy) in strategies {
        let [leader, peer, follower] = ["leader", "peer", "follower"].map(unique);
        start(&bed, &mut crowd, &leader, "rack-1", *assignor).await;
        crowd.settled().await;
        let settings = format!("client.rack=rack-2 partition.assignment.strategy={strategy}");
        crowd.start_theirs(&peer, &settings);
        assert_shares(&crowd, &leader, &peer).await;
        crowd.stop(&leader).await;
        crowd.settled().await;
        start(&bed, &mut crowd, &follower, "rack-1", *assignor).await;
        assert_shares(&crowd, &follower, &peer).await;
        crowd.stop(&peer).await;
        crowd.stop(&follower).await;
    }
    crowd.finish().await;
}

#[tokio::test]
async fn racks_are_honoured_beside_java_whoever_leads() {
    let strategies = [
        (
            Assignor::Range,
            "org.apache.kafka.clients.consumer.RangeAssignor",
        ),
        (
            Assignor::Sticky,
            "org.apache.kafka.clients.consumer.StickyAssignor",
        ),
        (
            Assignor::CooperativeSticky,
            "org.apache.kafka.clients.consumer.CooperativeStickyAssignor",
        ),
    ];
    share_by_rack(Peer::Java, &strategies).await;
}

#[tokio::test]
async fn racks_are_honoured_beside_librdkafka_whoever_leads() {
    let strategies = [
        (Assignor::Range, "range"),
        (Assignor::CooperativeSticky, "cooperative-sticky"),
    ];
    share_by_rack(Peer::Librdkafka, &strategies).await;
}

#[tokio::test]
async fn partitions_follow_their_replicas_to_another_rack() {
    let bed = bed().await;
    let mut crowd = Crowd::new(&bed, Peer::Librdkafka).await;
    start(&bed, &mut crowd, "a", "rack-1", Assignor::CoPartitioned).await;
    start(&bed, &mut crowd, "b", "rack-2", Assignor::CoPartitioned).await;
    await_shares(&crowd, [("a", [0, 3, 4]), ("b", [1, 2, 5])]).await;
    bed.kafka.reassign(&bed.topic, 0, &[2]).await;
    bed.kafka.reassign(&bed.topic, 1, &[1]).await;
    await_shares(&crowd, [("a", [1, 3, 4]), ("b", [0, 2, 5])]).await;
    crowd.finish().await;
}

#[tokio::test]
async fn the_rack_reaches_the_broker_under_kip848() {
    let bed = Bed::new(GroupProtocol::Consumer, 1).await;
    let member = bed.builder("a").await.rack("rack-7").build().unwrap();
    bed.run(member, false).holds(1).await;
    let proxy = bed.kafka.proxy();
    let beats = proxy.requests(&bed.id("a"), ApiKey::ConsumerGroupHeartbeat);
    let join: ConsumerGroupHeartbeatRequest = beats[0].request();
    assert_eq!(join.rack_id.as_deref(), Some("rack-7"));
}
