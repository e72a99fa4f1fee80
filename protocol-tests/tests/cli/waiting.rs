use crate::*;

#[tokio::test]
async fn a_group_says_that_its_topic_is_missing_and_reads_it_once_it_exists() {
    let (kafka, topic) = (kafka().await, unique("later"));
    let mut members = Vec::new();
    for protocol in ["classic", "consumer"] {
        let group = unique("cli");
        let words = format!("consume -c 1 -t {topic} -G {group} -X group.protocol={protocol}");
        members.push(Process::spawn(&tool(&words).await));
    }
    for member in &members {
        eventually(PATIENCE, async || member.stderr().contains(&topic)).await;
    }
    kafka.create_topic(&topic, 1, &[]).await;
    let record = [JavaRecord::value("first")];
    kafka.java().await.produce(&topic, &[], &record).await;
    for member in members {
        let output = member.wait(PATIENCE).await;
        assert_eq!(output.success(), "first\n");
        assert_eq!(output.stderr.matches("waiting for it").count(), 1);
    }
}
