//! Static members that crash, or come back to a group that has changed.

use handover::{Assignor, GroupConsumer, GroupConsumerBuilder, GroupProtocol};
use protocol_tests::proxy::{ApiKey, Fault, Rule};
use protocol_tests::{PATIENCE, eventually};

use crate::bed::{Bed, Worker, heartbeats, hold, revoking};

under_both_protocols! {
    one_that_is_killed_while_revoking_strands_no_partition,
    one_that_closes_while_revoking_strands_no_partition,
    one_that_returns_with_another_topic_reads_it,
    a_topic_that_grew_while_the_leader_was_away_is_read,
}

async fn instance(bed: &Bed<'_>, name: &str, id: &str) -> GroupConsumerBuilder {
    bed.builder(name).await.instance_id(id)
}

fn run(bed: &Bed<'_>, member: GroupConsumerBuilder) -> Worker {
    bed.run(member.build().unwrap(), false)
}

/// Nothing more is heard of the member for as long as the rule lives.
fn kill(bed: &Bed<'_>, name: &str, member: GroupConsumer) -> Rule {
    let silence = bed.kafka.proxy().on(&bed.id(name)).inject(Fault::BlackHole);
    drop(member);
    silence
}

async fn one_that_is_killed_while_revoking_strands_no_partition(protocol: GroupProtocol) {
    let mut bed = Bed::new(protocol, 4).await;
    // Under KIP-848 the instance id is free only once the session is over.
    if protocol == GroupProtocol::Consumer {
        bed = bed.with_short_session().await;
    }
    let mut first = instance(&bed, "first", "a").await.build().unwrap();
    hold(&mut first, 4).await;
    let other = bed.worker("other").await;
    revoking(&mut first).await;
    let _dead = kill(&bed, "first", first);

    let second = run(&bed, instance(&bed, "second", "a").await);
    second.holds(2).await;
    other.holds(2).await;
}

async fn one_that_closes_while_revoking_strands_no_partition(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 4).await;
    let mut first = instance(&bed, "first", "a").await.build().unwrap();
    hold(&mut first, 4).await;
    let other = bed.worker("other").await;
    revoking(&mut first).await;
    first.close(PATIENCE).await.unwrap();

    let second = run(&bed, instance(&bed, "second", "a").await);
    second.holds(2).await;
    other.holds(2).await;
}

async fn one_that_returns_with_another_topic_reads_it(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 2).await;
    let leader = bed.worker("leader").await;
    leader.holds(2).await;
    let first = run(&bed, instance(&bed, "first", "a").await);
    first.holds(1).await;
    first.close().await;

    let added = bed.kafka.topic(1).await;
    bed.write_to(&added, [0], 1, "added").await;
    let both = instance(&bed, "second", "a").await;
    let second = run(&bed, both.topics([&bed.topic, &added]));
    second.has_read(1).await;
    second.close().await;

    // Back with the new topic alone, it leaves all of the old one to the leader.
    let third = run(&bed, instance(&bed, "third", "a").await.topics([&added]));
    leader.holds(2).await;
    third.holds(1).await;
}

async fn a_topic_that_grew_while_the_leader_was_away_is_read(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 1).await;
    let first = run(&bed, instance(&bed, "first", "a").await);
    first.holds(1).await;
    first.close().await;
    bed.kafka.add_partitions(&bed.topic, 3).await;
    run(&bed, instance(&bed, "second", "a").await)
        .holds(3)
        .await;
}

/// Before JoinGroup 9 the broker tells a returning leader that somebody else leads.
#[tokio::test]
async fn a_returning_leader_watches_its_topics_on_an_old_broker() {
    let bed = Bed::new(GroupProtocol::Classic, 1).await;
    let first = run(&bed, instance(&bed, "first", "a").await);
    first.holds(1).await;
    first.close().await;
    let proxy = bed.kafka.proxy();
    proxy.offer(&bed.id("second"), &[(ApiKey::JoinGroup, 7)]);
    let age = std::time::Duration::from_millis(200);
    let second = bed.builder_on("second", |c| c.metadata_max_age(age)).await;
    let second = run(&bed, second.instance_id("a"));
    second.holds(1).await;
    heartbeats(&bed, "second", 5).await;
    bed.kafka.add_partitions(&bed.topic, 2).await;
    second.holds(2).await;
}

#[tokio::test]
async fn a_return_to_an_unchanged_eager_group_starts_no_rebalance() {
    let bed = Bed::new(GroupProtocol::Classic, 4).await;
    let start = async |name, id| {
        run(
            &bed,
            instance(&bed, name, id).await.assignors([Assignor::Range]),
        )
    };
    let leader = start("leader", "a").await;
    leader.holds(4).await;
    let other = start("other", "b").await;
    other.holds(2).await;
    leader.holds(2).await;
    leader.close().await;
    let back = start("back", "a").await;
    back.holds(2).await;
    heartbeats(&bed, "back", 10).await;
    assert_eq!(
        (back.seen().revoked, other.seen().revoked),
        (vec![], vec![])
    );
}

#[tokio::test]
async fn after_a_crash_under_kip848_the_old_session_is_reported_and_waited_out() {
    let bed = Bed::new(GroupProtocol::Consumer, 1).await;
    let bed = bed.with_short_session().await;
    let mut first = instance(&bed, "first", "a").await.build().unwrap();
    hold(&mut first, 1).await;
    let second = GroupConsumer::builder(&bed.client, &bed.group).topics([&bed.topic]);
    let second = run(&bed, second.protocol(bed.protocol).instance_id("a"));
    let is_reported = || {
        bed.client
            .health()
            .to_string()
            .contains("group.instance.id")
    };
    eventually(PATIENCE, async || is_reported()).await;
    let _dead = kill(&bed, "first", first);
    second.holds(1).await;
    eventually(PATIENCE, async || !is_reported()).await;
}
