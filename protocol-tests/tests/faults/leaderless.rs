//! One partition has no leader, and the others are read all the same.

use handover::{Consumer, Event, Start, Stop};
use protocol_tests::{JavaRecord, PATIENCE, Process, handover_cli, unique, within};

use crate::support::{Subject, cluster_to_break};

#[tokio::test]
async fn a_partition_without_a_leader_is_named_and_holds_up_no_other() {
    let (kafka, _turn) = cluster_to_break().await;
    let topic = unique("half");
    kafka
        .create_topic_on(&topic, &[vec![1], vec![3]], &[])
        .await;
    let records = [(0, "a"), (0, "b"), (1, "y"), (1, "z")];
    let records = records.map(|(partition, value)| JavaRecord::value(value).partition(partition));
    kafka.java().await.produce(&topic, &[], &records).await;
    // The group's own topic can be created only while all three brokers are up.
    kafka.group_coordinator("any").await;
    kafka.stop(3).await;

    let mut tools = Vec::new();
    let group = format!("-e -o -1 -G {}", unique("group"));
    for (flags, expected) in [("-e", "abyz"), ("-e -o -1", "bz"), (&group, "bz")] {
        let mut tool = handover_cli().await;
        tool.args(["consume", "-b", &kafka.bootstrap(), "-t", &topic]);
        tools.push((Process::spawn(tool.args(flags.split(' '))), expected));
    }
    let client = Subject::of(kafka).await.client;
    let mut consumer = Consumer::builder(&client).build().unwrap();
    let began = std::time::Instant::now();
    let meanwhile = tokio::spawn(async move {
        let assigned = consumer.assign_topic(&topic, Start::Earliest, Stop::Latest);
        within(PATIENCE / 2, assigned).await.unwrap();
        while !matches!(
            within(PATIENCE, consumer.poll()).await.unwrap(),
            Event::End(_)
        ) {}
        for (tool, _) in &tools {
            tool.line_with("b").await;
        }
        let partition = format!("{topic}-1");
        loop {
            let mut said = Vec::from_iter(tools.iter().map(|(tool, _)| tool.stderr()));
            said.push(client.health().to_string());
            if said.iter().all(|text| text.contains(&partition)) {
                break;
            }
            assert!(began.elapsed() < 2 * PATIENCE, "{said:?}");
            tokio::time::sleep(PATIENCE / 1000).await;
        }
        tools
    });
    // The broker comes back even after a failure, since other tests need it.
    let tools = meanwhile.await;
    kafka.restart(3).await;
    for (tool, expected) in tools.unwrap() {
        let output = tool.wait(PATIENCE).await;
        assert_eq!(output.success().replace('\n', ""), expected);
        assert!(output.stderr.contains("no leader"), "{}", output.stderr);
    }
}
