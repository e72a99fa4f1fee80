//! Mistakes, and what they are told.

use std::time::Duration;

use handover::{Assignor, ErrorCode, ErrorKind, GroupConsumer, GroupProtocol};
use kafka_protocol::messages::{ApiVersionsRequest, JoinGroupRequest};

use crate::bed::{Bed, hold, next_batch, next_error};

under_both_protocols! {
    a_missing_topic_is_reported_and_read_once_it_exists,
    two_members_cannot_share_an_instance_id,
}

async fn a_missing_topic_is_reported_and_read_once_it_exists(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 1).await;
    let name = format!("{}-later", bed.topic);
    let builder = bed
        .builder_on("a", |client| {
            client.missing_topic_timeout(Duration::from_millis(200))
        })
        .await;
    let mut consumer = builder.topics([&name]).build().unwrap();
    let error = next_error(&mut consumer).await;
    assert_eq!(
        (error.kind(), error.is_fatal()),
        (ErrorKind::UnknownTopic, false)
    );
    assert!(error.to_string().contains(&name), "{error}");

    bed.kafka.create_topic(&name, 1, &[]).await;
    bed.write_to(&name, [0], 1, "late").await;
    assert_eq!(next_batch(&mut consumer).await.partition().topic(), name);
}

async fn two_members_cannot_share_an_instance_id(protocol: GroupProtocol) {
    let bed = Bed::new(protocol, 1).await.with_short_session().await;
    let mut first = bed.builder("a").await.instance_id("same").build().unwrap();
    let mut second = bed.builder("b").await.instance_id("same").build().unwrap();
    hold(&mut first, 1).await;
    let error = tokio::select! {
        error = next_error(&mut first) => error,
        error = next_error(&mut second) => error,
    };
    assert!(
        error.is_fatal() && error.to_string().contains("group.instance.id"),
        "{error}"
    );
}

#[tokio::test]
async fn a_member_with_no_assignor_in_common_is_told_so() {
    let bed = Bed::new(GroupProtocol::Classic, 1).await;
    let first = bed.worker("a").await;
    first.holds(1).await;
    let mut second = bed
        .builder("b")
        .await
        .assignors([Assignor::Sticky])
        .build()
        .unwrap();
    for _ in 0..2 {
        let error = next_error(&mut second).await;
        assert_eq!(
            (error.code(), error.is_fatal()),
            (Some(ErrorCode::INCONSISTENT_GROUP_PROTOCOL), true)
        );
    }
}

#[tokio::test]
async fn a_cluster_without_the_new_protocol_is_named_as_the_cause() {
    let bed = Bed::new(GroupProtocol::Consumer, 1).await;
    let _old = bed
        .kafka
        .proxy()
        .on(&bed.id("a"))
        .rewrite(|_: &ApiVersionsRequest, reply| {
            reply
                .finalized_features
                .retain(|feature| feature.name.as_str() != "group.version")
        });
    let error = next_error(&mut bed.member("a").await).await;
    assert_eq!(
        (error.kind(), error.is_fatal()),
        (ErrorKind::Unsupported, true)
    );
    assert!(error.to_string().contains("classic"), "{error}");
}

#[tokio::test]
async fn a_leader_passes_over_a_member_whose_subscription_is_garbage() {
    let bed = Bed::new(GroupProtocol::Classic, 2).await;
    let leader = bed.worker("leader").await;
    leader.holds(2).await;
    let _garbled =
        bed.kafka
            .proxy()
            .on(&bed.id("leader"))
            .rewrite(|_: &JoinGroupRequest, reply| {
                let others = reply
                    .members
                    .iter_mut()
                    .filter(|member| member.member_id != reply.leader);
                others.for_each(|member| member.metadata = b"\0\0\x7f\xff\xff\xff"[..].into());
            });
    let mut other = bed.member("other").await;
    let first = protocol_tests::within(protocol_tests::PATIENCE, other.poll())
        .await
        .unwrap();
    assert!(
        matches!(&first, handover::Event::Assigned(partitions) if partitions.is_empty()),
        "{first:?}"
    );
    assert_eq!(leader.close().await.revoked, []);
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused_before_joining() {
    let bed = Bed::new(GroupProtocol::Classic, 1).await;
    let builder = || GroupConsumer::builder(&bed.client, "g").topics(["t"]);
    let cases = [
        (
            GroupConsumer::builder(&bed.client, "g"),
            "topics or a pattern",
        ),
        (
            GroupConsumer::builder(&bed.client, "").topics(["t"]),
            "group id",
        ),
        (builder().topics([""]), "topic name"),
        (builder().pattern("a)(b"), "regular expression"),
        (builder().assignors([]), "assignor"),
        (builder().session_timeout(Duration::ZERO), "at least 1 ms"),
    ];
    for (builder, expected) in cases {
        let error = builder.build().unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
    let never = Duration::MAX;
    let mut patient = bed
        .builder("a")
        .await
        .max_poll_interval(never)
        .auto_commit_interval(never)
        .drain_timeout(never)
        .build()
        .unwrap();
    hold(&mut patient, 1).await;
    patient.close(never).await.unwrap();
}
