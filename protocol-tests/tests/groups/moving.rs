//! A group that moves from another client to this one, and back, a member at a time and under load.

use std::cell::Cell;
use std::collections::HashSet;
use std::time::Duration;

use handover::GroupProtocol;
use kafka_protocol::messages::HeartbeatRequest;
use protocol_tests::proxy::ApiKey;
use protocol_tests::{PATIENCE, eventually};

use crate::bed::Bed;
use crate::crowd::{Crowd, Peer};

const PARTITIONS: i32 = 12;
const COOPERATIVE: &str = "cooperative-sticky";

/// Runs `steps` while records flow. Every record must be read, and no partition have two owners.
async fn under_load(peer: Peer, steps: impl AsyncFnOnce(&Bed<'_>, &mut Crowd<'_>)) {
    let bed = Bed::new(GroupProtocol::Classic, PARTITIONS).await;
    let mut crowd = Crowd::new(&bed, peer).await;
    let done = Cell::new(false);
    let load = async {
        let (mut rounds, mut pace) = (0, tokio::time::interval(Duration::from_millis(50)));
        while !done.get() {
            bed.write_to(&bed.topic, 0..PARTITIONS, 1, &rounds.to_string())
                .await;
            rounds += 1;
            pace.tick().await;
        }
        rounds
    };
    let (rounds, ()) = tokio::join!(load, async {
        steps(&bed, &mut crowd).await;
        done.set(true);
    });
    eventually(PATIENCE, async || {
        let read = crowd.history().into_iter().filter(|l| l.verb == "read");
        read.map(|line| line.what).collect::<HashSet<_>>().len() == rounds * PARTITIONS as usize
    })
    .await;
    crowd.finish().await;
}

async fn start_three(crowd: &mut Crowd<'_>) {
    for name in ["old1", "old2", "old3"] {
        crowd.start_theirs(name, "");
        assert_eq!(crowd.settled().await, "range");
    }
}

async fn replace(crowd: &mut Crowd<'_>, old: &str, new: &str) -> String {
    crowd.start_ours(new).await;
    crowd.settled().await;
    crowd.stop(old).await;
    crowd.settled().await
}

/// A newcomer of ours takes its share, and the members in `names` give up nothing else.
async fn assert_cooperative(crowd: &mut Crowd<'_>, names: &[&str]) {
    let held = |crowd: &Crowd<'_>| names.iter().map(|n| crowd.held(n).len()).sum::<usize>();
    let (start, before) = (crowd.history().len(), held(crowd));
    crowd.start_ours("extra").await;
    assert_eq!(crowd.settled().await, COOPERATIVE);
    let since = crowd.history().into_iter().skip(start);
    let dropped = since.filter(|line| line.verb == "drop" && names.contains(&line.name.as_str()));
    assert_eq!(dropped.count(), before - held(crowd));
    crowd.stop("extra").await;
    crowd.settled().await;
}

async fn roll_back(crowd: &mut Crowd<'_>) {
    for (ours, theirs) in [("new1", "back1"), ("new2", "back2"), ("new3", "back3")] {
        crowd.start_theirs(theirs, "");
        crowd.settled().await;
        crowd.stop(ours).await;
        crowd.settled().await;
    }
    assert_eq!(crowd.settled().await, "range");
}

#[tokio::test]
async fn default_librdkafka_members_are_replaced_one_at_a_time_and_come_back() {
    under_load(Peer::Librdkafka, async |_, crowd| {
        start_three(crowd).await;
        assert_eq!(replace(crowd, "old1", "new1").await, "range");
        assert_eq!(replace(crowd, "old2", "new2").await, "range");
        assert_eq!(replace(crowd, "old3", "new3").await, COOPERATIVE);
        assert_cooperative(crowd, &["new1", "new2", "new3"]).await;
        roll_back(crowd).await;
    })
    .await;
}

/// The leader, `old1`, goes last. It would hand out what we hold if it were allowed to use `range`.
#[tokio::test]
async fn default_java_members_are_replaced_one_at_a_time_and_come_back() {
    under_load(Peer::Java, async |_, crowd| {
        start_three(crowd).await;
        assert_eq!(replace(crowd, "old3", "new1").await, "range");
        assert_eq!(replace(crowd, "old2", "new2").await, COOPERATIVE);
        for name in ["outvoting1", "outvoting2"] {
            crowd.start_theirs(name, "");
            assert_eq!(crowd.settled().await, COOPERATIVE);
        }
        for name in ["outvoting1", "outvoting2"] {
            crowd.stop(name).await;
            crowd.settled().await;
        }
        assert_eq!(replace(crowd, "old1", "new3").await, COOPERATIVE);
        assert_cooperative(crowd, &["new1", "new2", "new3"]).await;
        roll_back(crowd).await;
    })
    .await;
}

/// Such are also the members of this crate's first release.
#[tokio::test]
async fn members_that_are_only_cooperative_are_replaced_without_a_pause() {
    under_load(Peer::Librdkafka, async |_, crowd| {
        crowd.start_theirs("old", "partition.assignment.strategy=cooperative-sticky");
        crowd.settled().await;
        crowd.start_ours("new1").await;
        crowd.settled().await;
        assert_cooperative(crowd, &["old", "new1"]).await;
        assert_eq!(replace(crowd, "old", "new2").await, COOPERATIVE);

        // With the old member gone, the group is open to eager ones again.
        crowd.start_ours("new3").await;
        crowd.settled().await;
        crowd.start_theirs("eager", "partition.assignment.strategy=roundrobin");
        assert_eq!(crowd.settled().await, "roundrobin");
    })
    .await;
}

#[tokio::test]
async fn a_rollback_is_safe_when_the_leader_goes_in_the_same_rebalance() {
    under_load(Peer::Librdkafka, async |bed, crowd| {
        for name in ["leader", "follower"] {
            crowd.start_ours(name).await;
            assert_eq!(crowd.settled().await, COOPERATIVE);
        }
        let heartbeats = bed.kafka.proxy().on(&bed.id("leader"));
        let heartbeats = heartbeats.api(ApiKey::Heartbeat);
        let _deaf = heartbeats.answer(|_: &HeartbeatRequest| Default::default());
        crowd.start_theirs("back", "");
        // The newcomer may be the next to lead, so the follower lets go before anybody does.
        eventually(PATIENCE, async || crowd.held("follower").is_empty()).await;
        assert_eq!(crowd.held("leader").len(), 6);
        crowd.stop("leader").await;
        assert_eq!(crowd.settled().await, "range");
    })
    .await;
}
