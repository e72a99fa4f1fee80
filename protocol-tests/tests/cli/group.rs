use crate::*;

async fn committed(group: &str, topic: &str) -> Vec<i64> {
    let offsets = kafka().await.committed(group, topic).await;
    Vec::from_iter(offsets.values().map(|(offset, _)| *offset))
}

async fn kafka_consumer_groups(words: &str) -> String {
    let class = "consumer.group.ConsumerGroupCommand";
    let mut command = kafka().await.tool(class).await;
    Process::run(command.args(words.split(' ')), "")
        .await
        .success()
}

#[tokio::test]
async fn a_reset_plans_the_offsets_that_kafkas_own_tool_plans() {
    let (topic, group) = (numbers(1, 9).await, unique("reset"));
    text(&format!("consume -t {topic} -G {group} -c 5")).await;
    kafka().await.delete_records(&topic, 0, 2).await;
    for target in [
        "--shift-by -99",
        "--to-datetime 1970-01-01T01:00:06.500+01:00",
    ] {
        let words = format!("--group {group} --topic {topic} {target}");
        let theirs =
            kafka_consumer_groups(&format!("--reset-offsets --export --dry-run {words}")).await;
        let [ours] = json_lines(&format!("group reset -J {words}"))
            .await
            .try_into()
            .unwrap();
        assert_eq!(theirs.trim(), format!("{topic},0,{}", ours["new_offset"]));
        assert_eq!(ours["committed"], 5);
    }
    assert_eq!(committed(&group, &topic).await, [5]);
    for (target, offset) in [
        ("--shift-by 2", 7),
        ("--shift-by -1", 6),
        ("--to-earliest", 2),
        ("--to-latest", 9),
        ("--to-offset 4", 4),
        ("--shift-by 9223372036854775807", 9),
        ("--to-datetime 1970-01-01T00:00:03Z", 3),
    ] {
        text(&format!(
            "group reset -G {group} -t {topic} {target} --execute"
        ))
        .await;
        assert_eq!(committed(&group, &topic).await, [offset], "{target}");
    }
}

#[tokio::test]
async fn a_reset_that_is_wrong_in_part_changes_nothing() {
    let (topic, group) = (numbers(2, 3).await, unique("reset"));
    let reset = format!("group reset --execute -G {group} -t {topic}");
    text(&format!("{reset}:0 --to-offset 1")).await;
    for (rest, status, cause) in [
        (" --shift-by 1", 1, "no offset to shift"),
        (":0,2 --to-latest", 1, "no partition 2"),
        (":x --to-latest", 2, "TOPIC:0"),
        (" --to-datetime 2026-01-31T09:00:00", 2, "zone"),
        (" --to-latest --to-earliest", 2, "cannot be used with"),
        ("", 2, "--to-earliest"),
    ] {
        assert_fails(&run(&format!("{reset}{rest}"), "").await, status, &[cause]);
    }
    assert_eq!(committed(&group, &topic).await, [1]);
}

#[tokio::test]
async fn a_group_is_listed_described_and_deleted_only_without_members() {
    let topic = numbers(2, 1).await;
    for protocol in ["classic", "consumer"] {
        let group = unique("\x1b[2J");
        let words = format!(
            "consume -t {topic} -G {group} -X group.protocol={protocol} -X client.id=a\x07b"
        );
        let member = Process::spawn(&tool(&words).await);
        member.line_with("0").await;

        let groups = json_lines("group list -J").await;
        assert!(
            groups
                .iter()
                .any(|it| it["group"] == group && it["type"] == "consumer")
        );
        let described = &json_lines(&format!("group describe -J -G {group}")).await[0];
        assert_eq!(described["protocol"], protocol);
        assert_eq!(described["members"][0]["partitions"], 2);
        assert_eq!(described["partitions"][0]["client_id"], "a\x07b");
        let mut shown =
            text("group list").await + &text(&format!("group describe -G {group}")).await;
        for change in ["delete".into(), format!("reset -t {topic} --to-earliest")] {
            let output = run(&format!("group {change} -G {group} --execute"), "").await;
            assert_fails(&output, 1, &["has members", r"a\u{7}b"]);
            shown += &output.stderr;
        }
        assert!(!shown.contains(['\x1b', '\x07']) && shown.contains(r"\u{1b}[2J"));

        member.signal("TERM");
        member.wait(PATIENCE).await.success();
        let delete = format!("group delete -G {group}");
        let plan = run(&delete, "").await;
        assert!(plan.success().contains(&topic) && plan.stderr.contains("--execute"));
        assert_eq!(committed(&group, &topic).await[0], 1);
        text(&format!("{delete} --execute")).await;
        assert_fails(&run(&delete, "").await, 1, &["no group"]);
    }
}
