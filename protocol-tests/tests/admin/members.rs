use std::collections::BTreeMap;

use handover::Checkpoint;
use protocol_tests::JavaRecord;
use protocol_tests::proxy::{ApiKey, Fault};

use crate::*;

async fn three_records() -> TopicPartition {
    let kafka = kafka().await;
    let topic = kafka.topic(1).await;
    let records = ["a", "b", "c"].map(JavaRecord::value);
    kafka.java().await.produce(&topic, &[], &records).await;
    TopicPartition::new(topic, 0)
}

#[tokio::test]
async fn dead_members_are_removed_and_only_offsets_that_nobody_reads_are_deleted() {
    let (kafka, admin, _) = admin().await;
    let (read, unread) = (three_records().await, three_records().await);
    for protocol in ["classic", "consumer"] {
        let (group, both) = (unique("group"), [read.clone(), unread.clone()]);
        let offsets = both.clone().map(|it| (it, Checkpoint::new(1)));
        admin.set_group_offsets(&group, offsets).await.unwrap();
        let mut members = Vec::new();
        for instance in ["-Xgroup.instance.id=static", "-Xclient.id=dynamic"] {
            let mut member = handover_cli().await;
            member.args([
                "consume",
                "-b",
                &kafka.bootstrap(),
                "-t",
                read.topic(),
                "-G",
                &group,
            ]);
            member.args([instance, &format!("-Xgroup.protocol={protocol}")]);
            members.push(Process::spawn(&member));
        }
        let described = async || admin.describe_group(&group).await.unwrap();
        eventually(PATIENCE, async || {
            let group = described().await;
            group.members().len() == 2 && group.state() == "Stable"
        })
        .await;
        let deleted = admin.delete_group_offsets(&group, &both).await;
        assert_eq!(codes(deleted), [ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC, DONE]);
        assert!(kafka.committed(&group, unread.topic()).await.is_empty());

        members.iter().for_each(Process::kill);
        let dead = described().await.members().to_vec();
        assert_eq!(
            codes(admin.remove_members(&group, &dead).await),
            [DONE; 2],
            "{protocol}"
        );
        assert!(described().await.members().is_empty());
        assert_eq!(
            codes(admin.remove_members(&group, &dead).await),
            [ErrorCode::UNKNOWN_MEMBER_ID; 2]
        );
    }
}

#[tokio::test]
async fn a_group_that_changes_its_protocol_while_it_is_described_is_found() {
    let ((kafka, slow, id), (_, admin, _)) = (admin().await, admin().await);
    let (group, partition) = (unique("group"), three_records().await);
    let offsets = [(partition.clone(), Checkpoint::new(1))];
    admin.set_group_offsets(&group, offsets).await.unwrap();
    let as_classic = kafka.proxy().on(&id).api(ApiKey::DescribeGroups);
    let held = as_classic.inject(Fault::HoldRequest);
    let mut member = handover_cli().await;
    member.args(["consume", "-b", &kafka.bootstrap(), "-t", partition.topic()]);
    member.args(["-G", &group, "-Xgroup.protocol=consumer"]);
    let change = async {
        held.await_hits(1).await;
        let member = Process::spawn(&member);
        member.line_with("c").await;
        drop(held);
        member
    };
    let (described, _member) = tokio::join!(slow.describe_group(&group), change);
    assert_eq!(described.unwrap().members().len(), 1);
}

#[tokio::test]
async fn a_share_group_is_placed_described_reset_and_deleted_around_javas_consumer() {
    let ((kafka, admin, _), group) = (admin().await, unique("share"));
    let partition = three_records().await;
    let (topic, reset) = (
        partition.topic(),
        format!("group reset --execute -G {group} -t"),
    );
    tool(&format!("{reset} {topic} --share --to-offset 1"))
        .await
        .success();
    let mut java = kafka.tool("consumer.ConsoleShareConsumer").await;
    let java = Process::spawn(java.args(["--topic", topic, "--group", &group]));
    java.line_with("c").await;
    assert_eq!(java.lines(), ["b", "c"]);
    let offsets = async || admin.share_group_offsets(&group).await.unwrap();

    let described = rows(&format!("group describe -G {group}")).await.remove(0);
    assert_eq!(
        (
            &described["protocol"],
            &described["members"][0]["partitions"]
        ),
        (&json!("share"), &json!(1))
    );
    assert!(
        rows("group list")
            .await
            .iter()
            .any(|it| it["group"] == group && it["type"] == "share")
    );
    let refused = admin
        .set_share_group_offsets(&group, &[(partition.clone(), 0)])
        .await;
    assert_eq!(codes(refused), [ErrorCode::NON_EMPTY_GROUP]);
    java.signal("TERM");
    java.wait(PATIENCE).await;

    tool(&format!("{reset} {topic} --to-offset 2"))
        .await
        .success();
    let theirs = kafkas(
        "consumer.group.ShareGroupCommand",
        &format!("--describe --group {group}"),
    )
    .await;
    assert!(
        theirs.contains(&format!("{group} {topic} 0 2 ")),
        "{theirs}"
    );
    assert_eq!(offsets().await, BTreeMap::from([(partition.clone(), 2)]));
    let lag = rows(&format!("lag -G {group}")).await.remove(0);
    assert_eq!(
        [&lag["committed"], &lag["end"], &lag["lag"]],
        [&json!(2), &json!(3), &json!(1)]
    );
    let shifted = tool(&format!("{reset} {topic} --shift-by -1")).await;
    assert!(
        shifted.stderr.contains("cannot be shifted"),
        "{}",
        shifted.stderr
    );
    let misspelt = tool(&format!(
        "config alter -G {group} --delete-config share.isolation"
    ))
    .await;
    assert!(
        misspelt.stderr.contains("has no setting"),
        "{}",
        misspelt.stderr
    );
    let deleted = admin
        .delete_share_group_offsets(&group, &[&unique("missing"), topic])
        .await;
    assert_eq!(
        codes(deleted),
        [ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, DONE]
    );
    assert!(offsets().await.is_empty());
    tool(&format!("group delete -G {group} --execute"))
        .await
        .success();
    let gone = admin.describe_group(&group).await.unwrap_err();
    assert_eq!(gone.code(), Some(ErrorCode::GROUP_ID_NOT_FOUND));
}
