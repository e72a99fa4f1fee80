use crate::*;

#[tokio::test]
async fn a_topic_is_created_described_as_kcat_sees_it_and_deleted() {
    let (kafka, topic) = (kafka().await, unique("cli"));
    let create = format!("topic create -t {topic} --partitions 2 --config cleanup.policy=compact");
    assert_fails(
        &run(&format!("{create} --replication 9"), "").await,
        1,
        &["REPLICATION_FACTOR"],
    );
    text(&format!("{create} --replication 1")).await;
    assert_fails(&run(&create, "").await, 1, &[&topic, "ALREADY_EXISTS"]);
    let keyless = run(&format!("produce -t {topic}"), "compaction needs a key\n").await;
    assert_fails(&keyless, 1, &["1 of 1 records"]);

    let ours: Value =
        serde_json::from_str(&text(&format!("metadata -J -t {topic}")).await).unwrap();
    let kcat = Process::run(kafka.kcat().args(["-L", "-J", "-t", &topic]), "").await;
    let kcat: Value = serde_json::from_str(&kcat.success()).unwrap();
    assert_eq!(
        ours["topics"][0]["partitions"],
        kcat["topics"][0]["partitions"]
    );
    assert_eq!(ours["brokers"][0]["name"], kafka.bootstrap());
    let listed =
        format!("topic {topic}\n  partition 0: leader 1, replicas [1], in sync [1]\n  partition 1");
    assert!(text("metadata").await.contains(&listed));

    text(&format!("topic delete -t {topic}")).await;
    assert!(kafka.partitions(&topic).await.is_empty());
}

#[tokio::test]
async fn lag_shows_what_a_librdkafka_member_left_unread() {
    let (kafka, topic, group) = (kafka().await, numbers(1, 2).await, unique("lag"));
    let mut kcat = kafka.kcat();
    kcat.args([
        "-G",
        &group,
        "-e",
        "-X",
        "auto.offset.reset=earliest",
        &topic,
    ]);
    assert_eq!(Process::run(&kcat, "").await.success(), "0\n1\n");
    run(&format!("produce -t {topic}"), "a\nb\nc\n")
        .await
        .success();

    let line: Value = serde_json::from_str(&text(&format!("lag -J -G {group}")).await).unwrap();
    let expected = json!({ "topic": topic, "partition": 0, "committed": 2, "end": 5, "lag": 3, "client_id": null });
    assert_eq!(line, expected);
    let table = text(&format!("lag -G {group}")).await;
    let row = table.lines().nth(1).unwrap().split_whitespace();
    assert!(row.eq([&topic, "0", "2", "5", "3", "-"]), "{table}");
}

#[tokio::test]
async fn a_topic_is_listed_and_grown_but_not_shrunk() {
    let (kafka, topic) = (kafka().await, numbers(1, 1).await);
    text(&format!("topic alter -t {topic} --partitions 2")).await;
    let shrunk = run(&format!("topic alter -t {topic} --partitions 1"), "").await;
    assert_fails(&shrunk, 1, &[&topic, "INVALID_PARTITIONS"]);
    assert_eq!(kafka.partitions(&topic).await.len(), 2);

    let listed = json!({ "topic": topic, "partitions": 2, "replication": 1, "internal": false });
    assert!(json_lines("topic list -J").await.contains(&listed));
    let second =
        json!({ "topic": topic, "partition": 1, "leader": 1, "replicas": [1], "in_sync": [1] });
    assert_eq!(
        json_lines(&format!("topic describe -J -t {topic}")).await[1],
        second
    );
    let table = text(&format!("topic describe -t {topic}")).await;
    let columns = Vec::from_iter(table.lines().map(|line| line.rfind(' ')));
    assert!(
        columns.len() == 3 && columns.iter().all(|it| *it == columns[0]),
        "{table}"
    );
}
