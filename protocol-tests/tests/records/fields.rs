//! Keys, values, headers and timestamps.

use handover::Isolation::ReadCommitted;
use handover::Producer;
use protocol_tests::Process;

use crate::*;

#[tokio::test]
async fn log_append_time_replaces_the_producers_timestamps() {
    let (kafka, client, topic) = setup(&[("message.timestamp.type", "LogAppendTime")]).await;
    let yesterday = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - 86_400_000;
    let mut records = numbered(0..3);
    for (n, record) in (0..).zip(&mut records) {
        record.timestamp = Some(yesterday + n);
    }
    let java = kafka.java().await;
    java.produce(&topic, &[], &records).await;
    write(Producer::builder(&client), &topic, &records).await;

    let read = read(&client, &topic).await;
    assert_eq!(read, java.dump(&topic, ReadCommitted).await);
    let brokers = |r: &&JavaRecord| r.log_append_time && r.timestamp > Some(yesterday + 3_600_000);
    assert_eq!(read.iter().filter(brokers).count(), 6);
}

#[tokio::test]
async fn null_empty_and_repeated_fields_stay_distinct_in_both_directions() {
    let (kafka, client, ours) = setup(&[]).await;
    let (null, empty, one) = (None, Some(vec![]), Some(b"1".to_vec()));
    let headers = [
        ("a", &one),
        ("b", &null),
        ("a", &empty),
        ("", &one),
        ("é", &one),
    ];
    let mut records = Vec::new();
    for key in [&null, &empty, &one] {
        for value in [&null, &empty, &one] {
            let offset = records.len();
            let headers = headers.iter().take(offset % 6);
            records.push(JavaRecord {
                partition: Some(0),
                // Falling, so that deltas are negative.
                timestamp: Some(9_000 - offset as i64 * 1_000),
                key: key.clone(),
                value: value.clone(),
                headers: headers
                    .map(|&(name, value)| (name.into(), value.clone()))
                    .collect(),
                offset: offset as i64,
                log_append_time: false,
            });
        }
    }
    let (java, theirs) = (kafka.java().await, kafka.topic(1).await);
    java.produce(&theirs, &[], &records).await;
    assert_eq!(read(&client, &theirs).await, records);

    write(Producer::builder(&client), &ours, &records).await;
    assert_eq!(java.dump(&ours, ReadCommitted).await, records);
    let mut kcat = kafka.kcat();
    kcat.args(["-C", "-t", &ours, "-c4", "-f", "%K %S %h|"]);
    let sizes = Process::run(&kcat, "").await.success();
    assert_eq!(sizes, "-1 -1 |-1 0 a=1|-1 1 a=1,b=NULL|0 -1 a=1,b=NULL,a=|");
}
