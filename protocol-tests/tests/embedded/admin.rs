//! Topics, their settings and groups without members.

use std::time::Duration;

use handover::stream::{Job, Text, Windows};
use handover::testing::Cluster;
use handover::{Checkpoint, Client, ErrorCode, NewTopic, TopicPartition};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{GroupId, OffsetCommitRequest};
use protocol_tests::{PATIENCE, eventually, raw, unique};

use crate::bed::{Bed, on_both};

on_both! {
    topics_are_created_listed_and_deleted,
    a_bad_topic_is_refused_with_its_code,
    settings_are_described_changed_and_reset,
    offsets_keep_their_metadata_until_the_group_is_deleted,
    a_members_commit_does_not_bring_a_deleted_group_back,
}

async fn topics_are_created_listed_and_deleted(bed: Bed) {
    let name = bed.topic(4, &[]).await;
    assert_eq!(
        bed.admin
            .describe_topic(&name)
            .await
            .unwrap()
            .partitions()
            .len(),
        4
    );
    let is_listed = async || {
        bed.admin
            .list_topics()
            .await
            .unwrap()
            .iter()
            .any(|topic| topic.name() == name)
    };
    eventually(PATIENCE, is_listed).await;
    bed.admin.delete_topic(&name).await.unwrap();
    eventually(PATIENCE, async || !is_listed().await).await;
    let again = bed.admin.delete_topic(&name).await.unwrap_err();
    assert_eq!(again.code(), Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
}

async fn a_bad_topic_is_refused_with_its_code(bed: Bed) {
    let fresh = || NewTopic::new(unique("topic"));
    for (topic, code) in [
        (
            NewTopic::new(bed.topic(1, &[]).await),
            ErrorCode::TOPIC_ALREADY_EXISTS,
        ),
        (
            fresh().replication(4),
            ErrorCode::INVALID_REPLICATION_FACTOR,
        ),
        (
            fresh().config("retention.days", "1"),
            ErrorCode::INVALID_CONFIG,
        ),
        (
            fresh().config("retention.ms", "soon"),
            ErrorCode::INVALID_CONFIG,
        ),
    ] {
        assert_eq!(
            bed.admin.create_topic(topic).await.unwrap_err().code(),
            Some(code)
        );
    }
}

async fn settings_are_described_changed_and_reset(bed: Bed) {
    let name = bed.topic(1, &[("cleanup.policy", "compact")]).await;
    let shows = async |policy, retention| {
        let config = bed.admin.topic_config(&name).await.unwrap();
        let setting = |name| (config.get(name).unwrap(), config.is_overridden(name));
        (setting("cleanup.policy"), setting("retention.ms")) == (policy, retention)
    };
    eventually(PATIENCE, async || {
        shows(("compact", true), ("604800000", false)).await
    })
    .await;
    let changes = [("cleanup.policy", None), ("retention.ms", Some("-1"))];
    bed.admin.alter_topic_config(&name, &changes).await.unwrap();
    eventually(PATIENCE, async || {
        shows(("delete", false), ("-1", true)).await
    })
    .await;
}

async fn offsets_keep_their_metadata_until_the_group_is_deleted(bed: Bed) {
    let (partition, group) = (
        TopicPartition::new(bed.topic(1, &[]).await, 0),
        unique("group"),
    );
    let offsets = |length| {
        [(
            partition.clone(),
            Checkpoint::new(7).with_metadata("m".repeat(length)),
        )]
    };
    bed.admin
        .set_group_offsets(&group, offsets(4096))
        .await
        .unwrap();
    let too_long = bed
        .admin
        .set_group_offsets(&group, offsets(4097))
        .await
        .unwrap_err();
    assert_eq!(too_long.code(), Some(ErrorCode::OFFSET_METADATA_TOO_LARGE));
    assert_eq!(
        bed.admin.group_offsets(&group).await.unwrap(),
        offsets(4096).into()
    );

    let listed = bed.admin.list_groups().await.unwrap();
    assert_eq!(
        listed
            .iter()
            .find(|listed| listed.id() == group)
            .unwrap()
            .state(),
        "Empty"
    );
    bed.admin.delete_group(&group).await.unwrap();
    assert!(bed.admin.group_offsets(&group).await.unwrap().is_empty());
}

async fn a_members_commit_does_not_bring_a_deleted_group_back(bed: Bed) {
    let (topic, group) = (bed.topic(1, &[]).await, unique("group"));
    let offsets = [(TopicPartition::new(&*topic, 0), Checkpoint::new(0))];
    bed.admin.set_group_offsets(&group, offsets).await.unwrap();
    bed.admin.delete_group(&group).await.unwrap();

    let topic = OffsetCommitRequestTopic::default()
        .with_name(raw::topic_name(&topic))
        .with_partitions(vec![OffsetCommitRequestPartition::default()]);
    let late = OffsetCommitRequest::default()
        .with_group_id(GroupId(raw::text(&group)))
        .with_member_id(raw::text("gone"))
        .with_generation_id_or_member_epoch(1)
        .with_topics(vec![topic]);
    for (version, refusal) in [
        (8, ErrorCode::ILLEGAL_GENERATION),
        (9, ErrorCode::GROUP_ID_NOT_FOUND),
    ] {
        let mut codes = Vec::new();
        for broker in bed.bootstrap.split(',') {
            let reply = raw::call(broker, "late", version, &late).await.unwrap();
            codes.push(reply.topics[0].partitions[0].error_code);
        }
        // Only one of them is the coordinator.
        assert!(codes.contains(&refusal.get()), "v{version}: {codes:?}");
    }
    let listed = bed.admin.list_groups().await.unwrap();
    assert!(listed.iter().all(|listed| listed.id() != group));
}

#[tokio::test]
async fn every_topic_of_a_job_has_its_replication_factor() {
    let cluster = Cluster::with_brokers(3).unwrap();
    cluster.create_topic("clicks", 1).unwrap();
    cluster.create_topic("counts", 1).unwrap();
    let client = Client::connect(cluster.bootstrap()).await.unwrap();
    let state = tempfile::tempdir().unwrap();
    let job = Job::new("copied").replication(2).state_dir(state.path());
    job.source("clicks", Text)
        .kafka_time(Duration::ZERO)
        .key_by("users", |user| user.clone())
        .window("minutes", Windows::tumbling(Duration::from_secs(60)))
        .count()
        .map(|minute| minute.key)
        .sink("counts", Text);
    let _running = job.start(&client).await.unwrap();
    let all = client.all_metadata().await.unwrap();
    let own = Vec::from_iter(
        all.topics()
            .iter()
            .filter(|it| it.name().starts_with("copied")),
    );
    assert!(own.iter().any(|it| it.name() == "copied-align"));
    for topic in own {
        assert_eq!(
            topic.partitions()[0].replicas().len(),
            2,
            "{}",
            topic.name()
        );
    }
}
