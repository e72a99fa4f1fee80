//! Groups that mix our members with Java's and librdkafka's.

use std::collections::BTreeSet;
use std::process::Command;

use handover::{Admin, Assignor, GroupProtocol};
use kafka_protocol::messages::JoinGroupRequest;
use protocol_tests::proxy::ApiKey;
use protocol_tests::{PATIENCE, Process, eventually, python};

use crate::bed::{Bed, Worker};

const PARTITIONS: i32 = 6;

/// We join first, and so lead a classic group. Then we leave and join again under the peer's lead.
async fn share_with(bed: &Bed<'_>, assignor: Assignor, peer: &Command) {
    let start = async |name| {
        bed.run(
            bed.builder(name)
                .await
                .assignors([assignor])
                .build()
                .unwrap(),
            false,
        )
    };
    let ours = start("leader").await;
    ours.holds(PARTITIONS as usize).await;
    let peer = Process::spawn(peer);
    each_partition_has_one_reader(bed, &ours, &peer, "leader").await;
    ours.close().await;
    settled(bed, &[6]).await;
    each_partition_has_one_reader(bed, &start("follower").await, &peer, "follower").await;
}

async fn settled(bed: &Bed<'_>, shares: &[usize]) {
    eventually(PATIENCE, async || {
        let group = Admin::new(&bed.client)
            .describe_group(&bed.group)
            .await
            .unwrap();
        let sizes = group
            .members()
            .iter()
            .map(|member| member.assignment().len());
        group.state() == "Stable" && sizes.eq(shares.iter().copied())
    })
    .await;
}

async fn each_partition_has_one_reader(bed: &Bed<'_>, ours: &Worker, peer: &Process, role: &str) {
    settled(bed, &[3, 3]).await;
    ours.holds(3).await;
    bed.write_to(&bed.topic, 0..PARTITIONS, 1, role).await;
    let probes = |values: Vec<String>| {
        values
            .into_iter()
            .filter(|value| value.starts_with(role))
            .collect::<BTreeSet<_>>()
    };
    let read = || (probes(ours.seen().values), probes(peer.lines()));
    eventually(PATIENCE, async || {
        read().0.union(&read().1).count() == PARTITIONS as usize
    })
    .await;
    assert_eq!(
        (read().0.len(), read().1.len()),
        (3, 3),
        "{}",
        peer.stderr()
    );

    if bed.protocol == GroupProtocol::Classic {
        let joins = bed.kafka.proxy().requests(&bed.id(role), ApiKey::JoinGroup);
        let last = joins.last().unwrap().reply::<JoinGroupRequest>().unwrap();
        assert_eq!(last.leader == last.member_id, role == "leader");
    }
}

async fn share_with_java(protocol: GroupProtocol, assignor: Assignor, class: &str) {
    let bed = Bed::new(protocol, PARTITIONS).await;
    let mut java = bed.kafka.tool("consumer.ConsoleConsumer").await;
    java.args([
        "--topic",
        &bed.topic,
        "--group",
        &bed.group,
        "--from-beginning",
    ]);
    let strategy =
        format!("partition.assignment.strategy=org.apache.kafka.clients.consumer.{class}");
    let properties = match protocol {
        GroupProtocol::Classic => vec![
            "group.protocol=classic",
            "heartbeat.interval.ms=200",
            &strategy,
        ],
        _ => vec!["group.protocol=consumer"],
    };
    java.args(
        properties
            .iter()
            .flat_map(|property| ["--consumer-property", property]),
    );
    share_with(&bed, assignor, &java).await;
}

#[tokio::test]
async fn java_members_with_the_eager_assignors() {
    share_with_java(GroupProtocol::Classic, Assignor::Range, "RangeAssignor").await;
    share_with_java(
        GroupProtocol::Classic,
        Assignor::RoundRobin,
        "RoundRobinAssignor",
    )
    .await;
    share_with_java(GroupProtocol::Classic, Assignor::Sticky, "StickyAssignor").await;
}

#[tokio::test]
async fn java_members_with_the_cooperative_assignor() {
    share_with_java(
        GroupProtocol::Classic,
        Assignor::CooperativeSticky,
        "CooperativeStickyAssignor",
    )
    .await;
}

#[tokio::test]
async fn java_members_under_kip848() {
    share_with_java(GroupProtocol::Consumer, Assignor::CooperativeSticky, "").await;
}

#[tokio::test]
async fn librdkafka_members_with_each_of_its_assignors() {
    let run = async |assignor, name: &str| {
        let bed = Bed::new(GroupProtocol::Classic, PARTITIONS).await;
        let mut kcat = bed.kafka.kcat();
        kcat.args([
            "-u",
            "-X",
            "auto.offset.reset=earliest",
            "-X",
            "heartbeat.interval.ms=200",
        ]);
        kcat.args([
            "-X",
            &format!("partition.assignment.strategy={name}"),
            "-G",
            &bed.group,
            &bed.topic,
        ]);
        share_with(&bed, assignor, &kcat).await;
    };
    tokio::join!(
        run(Assignor::Range, "range"),
        run(Assignor::RoundRobin, "roundrobin"),
        run(Assignor::CooperativeSticky, "cooperative-sticky"),
    );
}

#[tokio::test]
async fn librdkafka_members_under_kip848() {
    let bed = Bed::new(GroupProtocol::Consumer, PARTITIONS).await;
    let mut member = python("member.py").await;
    member.args([&bed.kafka.bootstrap(), &bed.group, &bed.topic]);
    share_with(&bed, Assignor::CooperativeSticky, &member).await;
}
