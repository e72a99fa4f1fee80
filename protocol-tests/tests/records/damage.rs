//! Damaged batches and replies, and input past the stated limits.

use handover::ErrorKind;
use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::fetch_response::PartitionData;
use protocol_tests::proxy::{ApiKey, Rule};
use protocol_tests::unique;

use crate::*;

async fn proxied(kafka: &Cluster) -> (Client, String) {
    let id = unique("damage");
    let client = Client::builder(kafka.bootstrap()).client_id(&id);
    (client.connect().await.unwrap(), id)
}

fn edit_records(kafka: &Cluster, id: &str, edit: fn(&mut Vec<u8>)) -> Rule {
    let edit = move |partition: &mut PartitionData| {
        let mut records = Vec::from(partition.records.take().unwrap_or_default());
        edit(&mut records);
        partition.records = Some(records.into());
    };
    kafka
        .proxy()
        .on(id)
        .rewrite(move |_: &FetchRequest, reply| {
            let topics = reply.responses.iter_mut();
            topics
                .flat_map(|topic| &mut topic.partitions)
                .for_each(edit);
        })
}

/// The first error from reading the first partition, with the consumer that gave it.
async fn failure(consumer: ConsumerBuilder, topic: &str) -> (Consumer, handover::Error) {
    let mut consumer = consumer.build().unwrap();
    consumer.assign(first(topic), Start::Earliest, Stop::Latest);
    let error = drain(&mut consumer, &mut Vec::new()).await.unwrap_err();
    (consumer, error)
}

#[track_caller]
fn assert_names(error: &handover::Error, kind: ErrorKind, words: &str) {
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "{error:?}"
    );
}

#[tokio::test]
async fn a_corrupt_batch_stops_only_its_partition_and_says_how_to_skip_it() {
    let kafka = kafka().await;
    let ((client, id), topic) = (proxied(kafka).await, kafka.topic(2).await);
    let mut java = kafka.java().await.producer(&[]).await;
    for batch in [&["before"][..], &["poison", "beside"], &["after"]] {
        let records: Vec<_> = batch
            .iter()
            .map(|&v| JavaRecord::value(v).partition(0))
            .collect();
        java.send(&topic, &records).await;
    }
    let _one_bit = edit_records(kafka, &id, |records| {
        if let Some(at) = records.windows(6).position(|bytes| bytes == b"poison") {
            records[at] ^= 1;
        }
    });

    let (mut consumer, mut read) = (Consumer::builder(&client).build().unwrap(), Vec::new());
    consumer.assign(first(&topic), Start::Earliest, Stop::Latest);
    consumer.assign(
        TopicPartition::new(&*topic, 1),
        Start::Earliest,
        Stop::Offset(1),
    );
    let error = drain(&mut consumer, &mut read).await.unwrap_err();
    assert_names(&error, ErrorKind::Corrupt, "to skip it, seek to offset 3");
    assert_eq!(
        (error.partition(), error.is_fatal()),
        (Some(&first(&topic)), false)
    );

    java.send(&topic, &[JavaRecord::value("other").partition(1)])
        .await;
    let next = within(PATIENCE, consumer.poll()).await.unwrap();
    assert!(matches!(next, Event::Records(batch) if batch.partition().partition() == 1));
    assert_eq!(consumer.position(&first(&topic)), Some(1));

    consumer.seek(&first(&topic), Start::Offset(3)).unwrap();
    drain(&mut consumer, &mut read).await.unwrap();
    assert!(read.iter().map(JavaRecord::text).eq(["before", "after"]));
}

#[tokio::test]
async fn bytes_without_one_whole_batch_are_an_error_and_are_not_refetched_forever() {
    let kafka = kafka().await;
    let ((client, id), topic) = (proxied(kafka).await, kafka.topic(1).await);
    kafka
        .java()
        .await
        .produce(&topic, &[], &numbered(0..3))
        .await;
    let _cut = edit_records(kafka, &id, |records| records.truncate(65));
    let (_, error) = failure(Consumer::builder(&client), &topic).await;
    assert_names(&error, ErrorKind::Corrupt, &topic);
    assert!(kafka.proxy().requests(&id, ApiKey::Fetch).len() < 5);
}

#[tokio::test]
async fn a_batch_that_inflates_past_the_cap_names_the_setting_and_can_be_skipped() {
    let (kafka, client, topic) = setup(&[]).await;
    let java = kafka.java().await;
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        let zeros = [JavaRecord::value(vec![0; 900_000])];
        java.produce(&topic, &[("compression.type", codec)], &zeros)
            .await;
    }
    let capped = Consumer::builder(&client).max_decompressed_bytes(500_000);
    let (mut consumer, mut error) = failure(capped, &topic).await;
    for next in 1..=4 {
        assert_names(&error, ErrorKind::TooLarge, "max_decompressed_bytes");
        assert_names(
            &error,
            ErrorKind::TooLarge,
            &format!("seek to offset {next}"),
        );
        consumer.seek(&first(&topic), Start::Offset(next)).unwrap();
        match drain(&mut consumer, &mut Vec::new()).await {
            Err(again) if next < 4 => error = again,
            end => assert!(end.is_ok() && next == 4, "{end:?} from {next}"),
        }
    }
    assert_eq!(read(&client, &topic).await.len(), 4);
}

#[tokio::test]
async fn a_batch_above_the_frame_cap_names_the_setting() {
    let (kafka, _, topic) = setup(&[]).await;
    let large = [JavaRecord::value(vec![7; 900_000])];
    kafka.java().await.produce(&topic, &[], &large).await;
    let client = Client::builder(kafka.bootstrap()).max_reply_bytes(500_000);
    let client = client.connect().await.unwrap();
    let (_, error) = failure(Consumer::builder(&client), &topic).await;
    assert_names(&error, ErrorKind::TooLarge, "max_reply_bytes");
}

#[tokio::test]
async fn a_backlog_of_small_batches_passes_under_a_frame_cap_below_the_fetch_limits() {
    let (kafka, _, topic) = setup(&[]).await;
    let records = vec![JavaRecord::value(vec![7; 10_000]); 100];
    kafka.java().await.produce(&topic, &[], &records).await;
    let client = Client::builder(kafka.bootstrap()).max_reply_bytes(200_000);
    assert_eq!(
        read(&client.connect().await.unwrap(), &topic).await.len(),
        100
    );
}

#[tokio::test]
async fn a_reply_with_more_elements_than_allowed_names_the_setting() {
    let kafka = kafka().await;
    let topic = kafka.topic(2).await;
    let id = unique("elements");
    let _wide = kafka.proxy().on(&id).rewrite(|_: &MetadataRequest, reply| {
        for topic in &mut reply.topics {
            topic.partitions.resize(1_000, topic.partitions[0].clone());
        }
    });
    let client = Client::builder(kafka.bootstrap())
        .client_id(&id)
        .max_reply_elements(500);
    let client = client.connect().await.unwrap();
    let error = within(PATIENCE / 2, client.metadata(&[&topic]))
        .await
        .unwrap_err();
    assert_names(&error, ErrorKind::TooLarge, "max_reply_elements");
}

#[tokio::test]
async fn a_few_bytes_that_claim_a_huge_array_are_an_error_at_old_and_new_versions() {
    let flexible: &[u8] = &[0, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, 0x0f];
    for (version, claim) in [
        (8, &[0, 0, 0, 0, 0x7f, 0xff, 0xff, 0xff][..]),
        (12, flexible),
    ] {
        let (kafka, id) = (kafka().await, unique("claim"));
        kafka.proxy().offer(&id, &[(ApiKey::Metadata, version)]);
        let metadata = kafka.proxy().on(&id).api(ApiKey::Metadata);
        let _claim = metadata.corrupt(move |reply| drop(reply.splice(4.., claim.to_vec())));
        let client = Client::builder(kafka.bootstrap()).client_id(&id);
        let error = client.connect().await.unwrap_err();
        assert_names(&error, ErrorKind::Protocol, "`brokers`");
    }
}
