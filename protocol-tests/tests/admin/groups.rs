use handover::{Admin, Checkpoint, ErrorCode, GroupProtocol, Start, TopicPartition};
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{
    JavaRecord, KafkaVersion, PATIENCE, Process, eventually, eventually_some, unique,
};

use crate::admin;

async fn await_sole_member(admin: &Admin, group: &str, topic: &str) -> GroupProtocol {
    let both = [0, 1].map(|number| TopicPartition::new(topic, number));
    let description = eventually_some(PATIENCE, async || {
        let description = admin.describe_group(group).await.ok()?;
        let mut assignment = description.members().first()?.assignment().to_vec();
        assignment.sort();
        (assignment == both).then_some(description)
    })
    .await;
    let [member] = description.members() else {
        panic!("{description:?}")
    };
    assert_eq!((member.client_id(), member.host()), ("other", "127.0.0.1"));
    assert!(
        admin
            .list_groups()
            .await
            .unwrap()
            .iter()
            .any(|listed| listed.id() == group)
    );
    assert_eq!(
        admin.lag(group).await.unwrap()[1].client_id(),
        Some("other")
    );

    let reset = admin
        .reset_group_offsets(group, both, Start::Earliest)
        .await
        .unwrap_err();
    for error in [reset, admin.delete_group(group).await.unwrap_err()] {
        assert!(
            error.to_string().contains("stop the group's members"),
            "{error}"
        );
    }
    description.protocol()
}

#[tokio::test]
async fn a_librdkafka_member_is_described() {
    let (kafka, admin, _) = admin().await;
    let (topic, group) = (kafka.topic(2).await, unique("classic"));
    let _member =
        Process::spawn(
            kafka
                .kcat()
                .args(["-X", "client.id=other", "-G", &group, &topic]),
        );
    assert_eq!(
        await_sole_member(&admin, &group, &topic).await,
        GroupProtocol::Classic
    );
}

#[tokio::test]
async fn a_java_member_is_described_under_the_newest_protocol() {
    let (kafka, admin, _) = admin().await;
    let (topic, group) = (kafka.topic(2).await, unique("modern"));
    let (protocol, name) = match kafka.version() {
        KafkaVersion::V4_4 => (GroupProtocol::Consumer, "consumer"),
        _ => (GroupProtocol::Classic, "classic"),
    };
    let mut member = kafka.tool("consumer.ConsoleConsumer").await;
    member.args([
        "--topic",
        &topic,
        "--group",
        &group,
        "--consumer-property",
        "client.id=other",
    ]);
    let _member =
        Process::spawn(member.args(["--consumer-property", &format!("group.protocol={name}")]));
    assert_eq!(await_sole_member(&admin, &group, &topic).await, protocol);
}

#[tokio::test]
async fn offsets_are_set_read_reset_and_deleted() {
    let (kafka, admin, _) = admin().await;
    let (topic, group) = (kafka.topic(2).await, unique("idle"));
    let records = ["a", "b", "c", "d", "e"].map(|value| JavaRecord::value(value).partition(0));
    kafka.java().await.produce(&topic, &[], &records).await;
    let first = TopicPartition::new(topic.as_str(), 0);
    let checkpoint = Checkpoint::new(3)
        .with_leader_epoch(Some(0))
        .with_metadata("note");

    admin
        .set_group_offsets(&group, [(first.clone(), checkpoint.clone())])
        .await
        .unwrap();
    assert_eq!(
        kafka.committed(&group, &topic).await[&0],
        (3, "note".into())
    );
    assert_eq!(
        admin.group_offsets(&group).await.unwrap(),
        [(first.clone(), checkpoint)].into()
    );
    let lag = admin.lag(&group).await.unwrap();
    let lag: Vec<_> = lag
        .iter()
        .map(|row| (row.committed(), row.end(), row.lag()))
        .collect();
    assert_eq!(lag, [(Some(3), 5, Some(2)), (None, 0, None)]);

    admin
        .reset_group_offsets(&group, [first], Start::Offset(4))
        .await
        .unwrap();
    let resumed = Process::run(kafka.kcat().args(["-c", "1", "-G", &group, &topic]), "").await;
    assert_eq!(resumed.success(), "e\n");

    eventually(PATIENCE, async || admin.delete_group(&group).await.is_ok()).await;
    assert_eq!(
        admin.lag(&group).await.unwrap_err().code(),
        Some(ErrorCode::GROUP_ID_NOT_FOUND)
    );
}

#[tokio::test]
async fn a_group_whose_deletion_gets_no_reply_counts_as_deleted() {
    let (kafka, admin, id) = admin().await;
    let (topic, group) = (kafka.topic(1).await, unique("doomed"));
    let offsets = [(TopicPartition::new(topic.as_str(), 0), Checkpoint::new(0))];
    admin.set_group_offsets(&group, offsets).await.unwrap();
    let calls = kafka.proxy().on(&id).api(ApiKey::DeleteGroups);
    let cut = calls.times(1).inject(Fault::CutAfter);
    admin.delete_group(&group).await.unwrap();
    assert_eq!(cut.hits(), 1);
    let again = admin.delete_group(&group).await.unwrap_err();
    assert_eq!(again.code(), Some(ErrorCode::GROUP_ID_NOT_FOUND));
}

#[tokio::test]
async fn an_error_is_never_taken_for_a_missing_offset() {
    let (kafka, admin, id) = admin().await;
    let (topic, group) = (kafka.topic(1).await, unique("errors"));
    let offsets = [(TopicPartition::new(topic.as_str(), 0), Checkpoint::new(7))];
    admin
        .set_group_offsets(&group, offsets.clone())
        .await
        .unwrap();
    let reject = |code| {
        kafka
            .proxy()
            .on(&id)
            .api(ApiKey::OffsetFetch)
            .times(1)
            .inject(Fault::Reject(code))
    };
    for version in [9, 7, 5] {
        kafka.proxy().offer(&id, &[(ApiKey::OffsetFetch, version)]);
        for code in [
            ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
            ErrorCode::NOT_COORDINATOR,
            ErrorCode::STALE_MEMBER_EPOCH,
            ErrorCode::UNKNOWN_SERVER_ERROR,
        ] {
            let rule = reject(code);
            assert_eq!(
                admin.group_offsets(&group).await.unwrap(),
                offsets.clone().into()
            );
            assert_eq!(rule.hits(), 1);
        }
        let _refusal = reject(ErrorCode::GROUP_AUTHORIZATION_FAILED);
        admin.group_offsets(&group).await.unwrap_err();
    }
}
