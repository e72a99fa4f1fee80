//! Writing and reading.

use handover::Isolation::ReadCommitted;
use handover::testing::{self, Api};
use handover::{
    Client, Compression, Consumer, ErrorCode, ErrorKind, Event, Header, Message, OffsetReset,
    Producer, Start, Stop, TimestampType, TopicPartition,
};
use protocol_tests::{PATIENCE, within};

use crate::bed::{Bed, on_both, take, text, write, write_all};

on_both! {
    every_codec_keeps_keys_values_and_headers,
    a_seek_lands_inside_a_batch,
    a_time_finds_the_first_record_at_or_after_it,
    log_append_time_replaces_the_producers_timestamp,
    a_topics_rules_refuse_a_record,
    deleted_records_are_out_of_range,
    added_partitions_can_be_written_and_read,
    a_moved_leader_raises_the_epoch_and_loses_nothing,
    dropped_connections_neither_lose_nor_repeat_records,
}

async fn every_codec_keeps_keys_values_and_headers(bed: Bed) {
    use Compression::*;
    let name = bed.topic(1, &[]).await;
    let value = "compressible ".repeat(100);
    let codecs = [None, Gzip, Snappy, Lz4, Zstd];
    for codec in codecs {
        let producer = Producer::builder(&bed.client)
            .compression(codec)
            .build()
            .unwrap();
        let (key, headers) = (format!("{codec:?}"), [Header::new("trace", "7")]);
        let message = Message::new().key(&key).value(&value).headers(&headers);
        write(&producer.topic(&name).await.unwrap(), message.partition(0))
            .await
            .unwrap();
    }
    let records = bed.read(&name, ReadCommitted).await;
    assert_eq!(records.len(), codecs.len());
    for ((offset, record), codec) in (0..).zip(&records).zip(codecs) {
        assert_eq!(
            (record.offset(), text(record.key())),
            (offset, format!("{codec:?}"))
        );
        assert_eq!(text(record.value()), value);
        assert_eq!(
            record.headers().collect::<Vec<_>>(),
            [Header::new("trace", "7")]
        );
    }
}

async fn a_seek_lands_inside_a_batch(bed: Bed) {
    let name = bed.topic(1, &[]).await;
    let producer = Producer::builder(&bed.client)
        .linger(PATIENCE)
        .build()
        .unwrap();
    let topic = producer.topic(&name).await.unwrap();
    for value in ["a", "b", "c"] {
        let message = Message::new().value(value).partition(0);
        topic.send(message).await.unwrap();
    }
    producer.flush().await.unwrap();
    let mut consumer = bed
        .consumer(&name, Start::Earliest, Stop::Never, ReadCommitted)
        .await;
    assert_eq!(take(&mut consumer, 3).await, ["a", "b", "c"]);
    consumer
        .seek(&TopicPartition::new(&*name, 0), Start::Offset(1))
        .unwrap();
    assert_eq!(take(&mut consumer, 2).await, ["b", "c"]);
}

async fn a_time_finds_the_first_record_at_or_after_it(bed: Bed) {
    let name = bed.topic(1, &[("retention.ms", "-1")]).await;
    let producer = bed.producer();
    let topic = producer.topic(&name).await.unwrap();
    for batch in [[1000, 3000], [2000, 5000]] {
        for time in batch {
            topic
                .send(Message::new().value("v").timestamp(time))
                .await
                .unwrap();
        }
        producer.flush().await.unwrap();
    }
    for (time, offset) in [(0, 0), (1000, 0), (2000, 1), (3001, 3), (5001, 4)] {
        assert_eq!(
            bed.offset(&name, Start::Timestamp(time), ReadCommitted)
                .await,
            offset,
            "at {time}"
        );
    }
}

async fn log_append_time_replaces_the_producers_timestamp(bed: Bed) {
    let name = bed
        .topic(1, &[("message.timestamp.type", "LogAppendTime")])
        .await;
    let topic = bed.writer(&name).await;
    let receipt = topic.send(Message::new().value("v").timestamp(5)).await;
    let delivery = receipt.unwrap().await.unwrap();
    let record = &bed.read(&name, ReadCommitted).await[0];
    assert_eq!(record.timestamp_type(), TimestampType::LogAppendTime);
    assert_eq!(record.timestamp(), delivery.timestamp());
    assert!(record.timestamp() > 1_700_000_000_000);
}

async fn a_topics_rules_refuse_a_record(bed: Bed) {
    let name = bed
        .topic(
            1,
            &[("cleanup.policy", "compact"), ("max.message.bytes", "1000")],
        )
        .await;
    let topic = bed.writer(&name).await;
    let keyed = || Message::new().key("k");
    for (message, code) in [
        (Message::new().value("no key"), ErrorCode::INVALID_RECORD),
        (keyed().value(&[0; 2000]), ErrorCode::MESSAGE_TOO_LARGE),
        (
            keyed().timestamp(i64::MAX / 2),
            ErrorCode::INVALID_TIMESTAMP,
        ),
    ] {
        assert_eq!(write(&topic, message).await.unwrap_err().code(), Some(code));
    }
    assert_eq!(write(&topic, keyed()).await.unwrap(), 0);
}

async fn deleted_records_are_out_of_range(bed: Bed) {
    let name = bed.topic(1, &[]).await;
    write_all(&bed.writer(&name).await, 0, &["a", "b", "c"]).await;
    let partition = TopicPartition::new(&*name, 0);
    assert_eq!(bed.admin.delete_records(&partition, 2).await.unwrap(), 2);
    assert_eq!(bed.values(&name, ReadCommitted).await, ["c"]);
    let mut consumer = Consumer::builder(&bed.client)
        .offset_reset(OffsetReset::Error)
        .build()
        .unwrap();
    consumer.assign(partition, Start::Offset(1), Stop::Never);
    assert_eq!(
        consumer.poll().await.unwrap_err().kind(),
        ErrorKind::OffsetOutOfRange
    );
}

async fn added_partitions_can_be_written_and_read(bed: Bed) {
    let name = bed.topic(1, &[]).await;
    write_all(&bed.writer(&name).await, 0, &["old"]).await;
    bed.admin.add_partitions(&name, 3).await.unwrap();
    write_all(&bed.writer(&name).await, 2, &["new"]).await;
    assert_eq!(bed.values(&name, ReadCommitted).await, ["old", "new"]);
    let shrunk = bed.admin.add_partitions(&name, 2).await.unwrap_err();
    assert_eq!(shrunk.code(), Some(ErrorCode::INVALID_PARTITIONS));
}

async fn a_moved_leader_raises_the_epoch_and_loses_nothing(bed: Bed) {
    let name = bed.topic(1, &[]).await;
    let topic = bed.writer(&name).await;
    let mut consumer = bed
        .consumer(&name, Start::Earliest, Stop::Never, ReadCommitted)
        .await;
    let mut seen = Vec::new();
    for round in 0..2 {
        if round > 0 {
            bed.move_leader(&name, 0).await;
        }
        write_all(&topic, 0, &["v"]).await;
        while seen.len() == round {
            if let Event::Records(batch) = consumer.poll().await.unwrap() {
                seen.push((batch.first_offset(), batch.leader_epoch().unwrap()));
            }
        }
    }
    assert_eq!((seen[0].0, seen[1].0), (0, 1));
    assert!(seen[0].1 < seen[1].1, "{seen:?}");
}

async fn dropped_connections_neither_lose_nor_repeat_records(bed: Bed) {
    let name = bed.topic(1, &[]).await;
    let producer = Producer::builder(&bed.client)
        .batch_bytes(200)
        .build()
        .unwrap();
    let topic = producer.topic(&name).await.unwrap();
    let mut consumer = bed
        .consumer(&name, Start::Earliest, Stop::Never, ReadCommitted)
        .await;
    let values: Vec<_> = (0..900).map(|number| number.to_string()).collect();
    for burst in values.chunks(300) {
        let mut receipts = Vec::new();
        for value in burst {
            receipts.push(topic.send(Message::new().value(value)).await.unwrap());
        }
        // Once the first batch is written, later ones are in flight.
        receipts.swap_remove(0).await.unwrap();
        bed.drop_connections();
    }
    producer.flush().await.unwrap();
    assert_eq!(take(&mut consumer, values.len()).await, values);
    assert_eq!(bed.offset(&name, Start::Latest, ReadCommitted).await, 900);
}

#[tokio::test]
async fn an_injected_error_reaches_the_client_as_a_brokers_would() {
    let cluster = testing::Cluster::start().unwrap();
    cluster.create_topic("orders", 1).unwrap();
    let scenario = async {
        let client = Client::connect(cluster.bootstrap()).await.unwrap();
        let topic = Producer::builder(&client)
            .build()
            .unwrap()
            .topic("orders")
            .await
            .unwrap();
        cluster.fail_next(Api::Produce, ErrorCode::NOT_ENOUGH_REPLICAS);
        assert_eq!(
            write(&topic, Message::new().value("retried"))
                .await
                .unwrap(),
            0
        );
        cluster.fail_next(Api::Produce, ErrorCode::TOPIC_AUTHORIZATION_FAILED);
        write(&topic, Message::new().value("refused"))
            .await
            .unwrap_err()
            .kind()
    };
    assert_eq!(within(PATIENCE, scenario).await, ErrorKind::Authorization);
}
