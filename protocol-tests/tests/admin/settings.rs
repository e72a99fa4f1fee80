use std::collections::BTreeMap;

use handover::{ConfigResource, QuotaEntity};

use crate::*;

#[tokio::test]
async fn settings_of_every_kind_are_changed_and_read_in_one_batch() {
    let ((kafka, admin, _), group) = (admin().await, unique("group"));
    let (topic, missing) = (kafka.topic(1).await, unique("missing"));
    let settings = [
        (ConfigResource::Topic(&topic), "retention.ms", "123456789"),
        (ConfigResource::Broker(2), "log.cleaner.backoff.ms", "501"),
        (
            ConfigResource::BrokerDefaults,
            "log.flush.interval.ms",
            "987654321",
        ),
        (
            ConfigResource::Group(&group),
            "share.auto.offset.reset",
            "earliest",
        ),
        (ConfigResource::Topic(&missing), "retention.ms", "1"),
        (ConfigResource::Broker(9), "log.cleaner.backoff.ms", "1"),
    ];
    let changes = settings.map(|(_, name, value)| [(name, Some(value))]);
    let changes = Vec::from_iter(
        settings
            .iter()
            .zip(&changes)
            .map(|(it, changes)| (it.0, &changes[..])),
    );
    let (no_topic, no_broker) = (
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        ErrorCode::BROKER_NOT_AVAILABLE,
    );
    assert_eq!(
        codes(admin.alter_configs(&changes).await),
        [DONE, DONE, DONE, DONE, no_topic, no_broker]
    );
    let resources = settings.map(|it| it.0);
    await_spread().await;
    let found = admin.describe_configs(&resources[..4]).await;
    for (entries, (_, name, value)) in found.into_iter().zip(settings) {
        let entry = entries.unwrap().remove(name).unwrap();
        assert_eq!(
            (entry.is_overridden, entry.value.as_deref()),
            (true, Some(value))
        );
    }
    let found = admin.describe_configs(&resources[3..]).await;
    assert!(found.iter().map(Result::is_ok).eq([true, false, false]));
    assert!(
        kafkas("ConfigCommand", "--describe --broker 2")
            .await
            .contains(" log.cleaner.backoff.ms=501 ")
    );
    assert!(rows("config describe --broker 1").await.is_empty());
    assert_eq!(
        rows(&format!("config describe -G {group}")).await[0]["value"],
        "earliest"
    );
}

#[tokio::test]
async fn the_tool_reads_lists_of_settings_as_kafkas_does_and_a_wrong_one_changes_nothing() {
    let kafka = kafka().await;
    let (ours, theirs) = (kafka.topic(1).await, kafka.topic(1).await);
    let list = "--add-config cleanup.policy=[compact,delete],retention.ms=-1";
    kafkas("ConfigCommand", &format!("--alter --topic {theirs} {list}")).await;
    let alter = format!("config alter -t {ours}");
    tool(&format!("{alter} {list}")).await.success();
    let of = async |topic: &str| rows(&format!("config describe -t {topic}")).await;
    await_spread().await;
    assert_eq!(of(&ours).await.len(), 2);
    assert_eq!(of(&ours).await, of(&theirs).await);

    for (rest, status, cause) in [
        (
            "--add-config segment.ms=99999,cleanup.policy=compact,delete",
            2,
            "brackets",
        ),
        (
            "--add-config segment.ms=99999,retention.mss=1",
            1,
            "retention.mss",
        ),
        ("--broker 1 --delete-config a", 2, "cannot be used with"),
    ] {
        assert_refused(&format!("{alter} {rest}"), status, cause).await;
    }
    tool(&format!(
        "{alter} --delete-config cleanup.policy,retention.ms"
    ))
    .await
    .success();
    eventually(PATIENCE, async || of(&ours).await.is_empty()).await;
    assert!(
        rows(&format!("config describe -t {ours} --all"))
            .await
            .len()
            > 20
    );
}

#[tokio::test]
async fn quotas_are_those_that_kafkas_tool_sets_and_sees() {
    let ((_, admin, _), name) = (admin().await, unique("quota"));
    kafkas(
        "ConfigCommand",
        &format!("--alter --client {name} --add-config request_percentage=12.5"),
    )
    .await;
    let client = QuotaEntity::client_id(Some(&name));
    let (user, ip) = (
        QuotaEntity::user_and_client_id(Some(&name), None),
        QuotaEntity::ip(Some("127.0.0.9")),
    );
    let rate = [("producer_byte_rate", Some(1024.0))];
    let changes = [
        (user.clone(), &rate[..]),
        (
            QuotaEntity::user(Some(&name)),
            &[("no_such_rate", Some(1.0))],
        ),
        (ip.clone(), &[("connection_creation_rate", Some(7.0))]),
    ];
    assert_eq!(
        codes(admin.alter_quotas(&changes).await),
        [DONE, ErrorCode::INVALID_REQUEST, DONE]
    );
    let of = async |entity| admin.list_quotas().await.unwrap().remove(entity);
    let one = |name: &str, value| Some(BTreeMap::from([(name.to_owned(), value)]));
    await_spread().await;
    assert_eq!(of(&ip).await, one("connection_creation_rate", 7.0));
    assert_eq!(of(&client).await, one("request_percentage", 12.5));
    let theirs = kafkas(
        "ConfigCommand",
        &format!("--describe --user {name} --client-defaults"),
    )
    .await;
    assert!(theirs.contains("producer_byte_rate=1024"), "{theirs}");

    let removal = [(user.clone(), &[("producer_byte_rate", None)][..])];
    assert_eq!(codes(admin.alter_quotas(&removal).await), [DONE]);
    eventually(PATIENCE, async || of(&user).await.is_none()).await;
}

#[tokio::test]
async fn features_and_the_quorum_are_what_kafkas_tools_report() {
    let (_, admin, _) = admin().await;
    let (features, theirs) = (
        admin.features().await.unwrap(),
        kafkas("FeatureCommand", "describe").await,
    );
    assert_eq!(features.len(), theirs.matches("Feature: ").count());
    for name in ["transaction.version", "group.version", "kraft.version"] {
        let (level, range) = (features[name].level, &features[name].supported);
        let line = format!(
            "{name} SupportedMinVersion: {} SupportedMaxVersion: {} FinalizedVersionLevel: {level} ",
            range.start(),
            range.end()
        );
        assert!(theirs.contains(&line), "{line} {theirs}");
    }
    let (quorum, theirs) = (
        admin.quorum().await.unwrap(),
        kafkas("MetadataQuorumCommand", "describe --status").await,
    );
    let line = format!(
        "LeaderId: {} LeaderEpoch: {} ",
        quorum.leader, quorum.leader_epoch
    );
    assert!(theirs.contains(&line), "{theirs}");
    assert!(quorum.voters.keys().eq(&[0]) && quorum.observers.keys().eq(&[1, 2]));
    assert!(quorum.high_watermark > 0 && quorum.voters[&0] >= Some(quorum.high_watermark));
}
