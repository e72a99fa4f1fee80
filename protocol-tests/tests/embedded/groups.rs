//! Consumer groups, under both protocols.

use std::time::Duration;

use handover::{
    Assignor, Checkpoint, ErrorCode, Event, GroupConsumer, GroupConsumerBuilder, GroupProtocol,
    TopicPartition,
};
use protocol_tests::{PATIENCE, eventually, unique};

use crate::bed::{Bed, on_both, text, write_all};
use crate::transactions::begin;

on_both! {
    members_share_partitions_and_take_over_from_one_that_leaves,
    a_new_member_resumes_at_the_commit,
    a_silent_member_expires,
    the_broker_assigns_topics_alike_follows_their_growth_and_keeps_a_static_members_place,
    offsets_in_a_transaction_count_only_if_it_commits,
}

const PROTOCOLS: [GroupProtocol; 2] = [GroupProtocol::Classic, GroupProtocol::Consumer];

fn member(bed: &Bed, group: &str, topic: &str) -> GroupConsumerBuilder {
    GroupConsumer::builder(&bed.client, group)
        .topics([topic])
        .heartbeat_interval(Duration::from_millis(100))
}

/// Polls the members in turn until each has `share` partitions.
async fn settle(members: &mut [&mut GroupConsumer], share: usize) {
    while members
        .iter()
        .any(|member| member.assignment().len() != share)
    {
        for member in &mut *members {
            if let Ok(event) = tokio::time::timeout(Duration::from_millis(20), member.poll()).await
            {
                event.unwrap();
            }
        }
    }
}

async fn next_value(member: &mut GroupConsumer) -> String {
    loop {
        if let Event::Records(batch) = member.poll().await.unwrap() {
            return text(batch.iter().next().unwrap().value());
        }
    }
}

async fn members_share_partitions_and_take_over_from_one_that_leaves(bed: Bed) {
    let topic = bed.topic(4, &[]).await;
    let assignors = [Assignor::Range, Assignor::CooperativeSticky];
    for (protocol, assignor) in PROTOCOLS.iter().flat_map(|it| assignors.map(|a| (*it, a))) {
        let group = unique("group");
        let join = || {
            member(&bed, &group, &topic)
                .protocol(protocol)
                .assignors([assignor])
                .build()
                .unwrap()
        };
        let mut first = join();
        settle(&mut [&mut first], 4).await;
        let mut second = join();
        settle(&mut [&mut first, &mut second], 2).await;
        assert!(
            first
                .assignment()
                .iter()
                .all(|partition| !second.assignment().contains(partition))
        );

        let describe = async || bed.admin.describe_group(&group).await.unwrap();
        eventually(PATIENCE, async || describe().await.state() == "Stable").await;
        let described = describe().await;
        let shares: Vec<_> = described
            .members()
            .iter()
            .map(|member| member.assignment().len())
            .collect();
        assert_eq!((described.protocol(), shares), (protocol, vec![2, 2]));
        let refused = bed.admin.delete_group(&group).await.unwrap_err();
        assert_eq!(refused.code(), Some(ErrorCode::NON_EMPTY_GROUP));

        first.close(PATIENCE).await.unwrap();
        settle(&mut [&mut second], 4).await;
    }
}

async fn a_new_member_resumes_at_the_commit(bed: Bed) {
    let (topic, group) = (bed.topic(1, &[]).await, unique("group"));
    write_all(&bed.writer(&topic).await, 0, &["a", "b", "c"]).await;
    for (offset, expected) in [(1, "a"), (2, "b"), (3, "c")] {
        let mut reader = member(&bed, &group, &topic)
            .protocol(PROTOCOLS[offset as usize % 2])
            .auto_commit(false)
            .build()
            .unwrap();
        assert_eq!(next_value(&mut reader).await, expected);
        let checkpoint = (TopicPartition::new(&*topic, 0), Checkpoint::new(offset));
        reader.commit_offsets([checkpoint]).await.unwrap();
        reader.close(PATIENCE).await.unwrap();
    }
}

async fn a_silent_member_expires(bed: Bed) {
    let (topic, group) = (bed.topic(1, &[]).await, unique("group"));
    // A static member does not say that it is leaving.
    let builder = member(&bed, &group, &topic)
        .instance_id("one")
        .session_timeout(Duration::from_secs(4));
    let mut silent = builder.build().unwrap();
    settle(&mut [&mut silent], 1).await;
    drop(silent);
    eventually(PATIENCE, async || {
        bed.admin.describe_group(&group).await.unwrap().state() == "Empty"
    })
    .await;
}

async fn the_broker_assigns_topics_alike_follows_their_growth_and_keeps_a_static_members_place(
    bed: Bed,
) {
    let (topics, group) = (
        [bed.topic(2, &[]).await, bed.topic(2, &[]).await],
        unique("group"),
    );
    let join = |id: &str| {
        let member = GroupConsumer::builder(&bed.client, &group).topics(&topics);
        let member = member
            .protocol(GroupProtocol::Consumer)
            .remote_assignor("range");
        member.instance_id(id).build().unwrap()
    };
    let (mut first, mut second) = (join("one"), join("two"));
    settle(&mut [&mut first, &mut second], 2).await;
    let had = first.assignment();
    assert_eq!(had[0].partition(), had[1].partition());
    // Each return has a random member id, which must not matter.
    for _ in 0..6 {
        first.close(PATIENCE).await.unwrap();
        first = join("one");
        settle(&mut [&mut first, &mut second], 2).await;
        assert_eq!(first.assignment(), had);
    }
    bed.admin.add_partitions(&topics[0], 4).await.unwrap();
    settle(&mut [&mut first, &mut second], 3).await;
}

async fn offsets_in_a_transaction_count_only_if_it_commits(bed: Bed) {
    for protocol in PROTOCOLS {
        commit_offsets_in_transactions(&bed, protocol).await;
    }
}

async fn commit_offsets_in_transactions(bed: &Bed, protocol: GroupProtocol) {
    let (topic, group) = (bed.topic(1, &[]).await, unique("group"));
    let mut reader = member(bed, &group, &topic)
        .protocol(protocol)
        .auto_commit(false)
        .build()
        .unwrap();
    settle(&mut [&mut reader], 1).await;
    let membership = reader.membership().unwrap();
    let offsets = |offset| {
        [(
            TopicPartition::new(&*topic, 0),
            Checkpoint::new(offset).with_metadata("state"),
        )]
    };

    let (producer, _) = begin(bed, &unique("transaction"), &topic, 2 * PATIENCE).await;
    producer
        .send_offsets(&membership, offsets(1))
        .await
        .unwrap();
    producer.commit_transaction().await.unwrap();
    producer.begin_transaction().unwrap();
    producer
        .send_offsets(&membership, offsets(2))
        .await
        .unwrap();
    producer.abort_transaction().await.unwrap();

    // A member that has left is fenced. Beginning again also waits for the abort's markers.
    reader.close(PATIENCE).await.unwrap();
    producer.begin_transaction().unwrap();
    let fenced = producer
        .send_offsets(&membership, offsets(3))
        .await
        .unwrap_err();
    assert!(fenced.must_abort(), "{fenced}");
    producer.abort_transaction().await.unwrap();
    assert_eq!(
        bed.admin.group_offsets(&group).await.unwrap(),
        offsets(1).into()
    );
}
