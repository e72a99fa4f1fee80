//! Sending when nothing goes wrong.

use std::collections::BTreeSet;
use std::time::SystemTime;

use handover::{Acks, ErrorKind, PartitionContext, block_on};
use kafka_protocol::messages::ProduceRequest;
use protocol_tests::eventually;
use protocol_tests::proxy::{Fault, OLD_VERSIONS};

use super::*;

#[tokio::test]
async fn receipts_say_where_and_when_each_record_was_written() {
    let bench = Bench::new(2).await;
    let (_producer, topic) = bench.start(|p| p).await;
    let clock = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let before = clock();
    let mut deliveries = Vec::new();
    for receipt in send(&topic, 1, 0..50).await {
        deliveries.push(within(PATIENCE, receipt).await.unwrap());
    }
    assert!(
        deliveries
            .iter()
            .all(|d| (before..=clock()).contains(&d.timestamp()))
    );
    let told = deliveries
        .iter()
        .map(|d| (Some(d.partition()), d.offset(), Some(d.timestamp())));
    let records = bench.records().await;
    assert!(
        told.eq(records
            .iter()
            .map(|r| (r.partition, Some(r.offset), r.timestamp)))
    );
}

#[tokio::test]
async fn a_receipt_carries_the_brokers_time_on_a_log_append_topic() {
    let bench = Bench::with(1, &[("message.timestamp.type", "LogAppendTime")], |c| c).await;
    let (_producer, topic) = bench.start(|p| p).await;
    let receipt = topic.send(Message::new().timestamp(1000)).await.unwrap();
    let timestamp = receipt.await.unwrap().timestamp();
    assert!(timestamp > 1000);
    assert_eq!(bench.records().await[0].timestamp, Some(timestamp));
}

#[tokio::test]
async fn weaker_acks_write_in_order_without_a_producer_id() {
    for (acks, on_the_wire) in [(Acks::None, 0), (Acks::Leader, 1)] {
        let bench = Bench::new(1).await;
        let (producer, topic) = bench.start(|p| unbatched(p).acks(acks)).await;
        let last = send(&topic, 0, 0..20).await.pop().unwrap();
        flush(&producer).await;
        assert_eq!(
            last.await.unwrap().offset(),
            (acks == Acks::Leader).then_some(19)
        );
        eventually(PATIENCE, async || bench.numbers(0).await == up_to(20)).await;
        let requests = |api| bench.kafka.proxy().requests(&bench.id, api);
        assert_eq!(
            requests(ApiKey::Produce)[0]
                .request::<ProduceRequest>()
                .acks,
            on_the_wire
        );
        assert!(requests(ApiKey::InitProducerId).is_empty());
    }
}

#[tokio::test]
async fn one_request_per_broker_carries_all_topics_and_partitions_at_every_encoding() {
    for versions in [OLD_VERSIONS, &[(ApiKey::Produce, 12)], &[]] {
        let (bench, other) = (Bench::new(4).await, Bench::new(2).await);
        bench.kafka.proxy().offer(&bench.id, versions);
        let (producer, topic) = bench.start(patient).await;
        let second = producer.topic(&other.topic).await.unwrap();
        for round in 0..2 {
            for partition in 0..4 {
                send(&topic, partition, [round]).await;
                send(&second, partition % 2, [round]).await;
            }
            flush(&producer).await;
        }
        assert_eq!(bench.produce_requests(), 4);
        assert_eq!(bench.numbers(3).await, [0, 1]);
        assert_eq!(other.numbers(1).await, [0, 0, 1, 1]);
    }
}

#[tokio::test]
async fn five_batches_of_a_partition_are_in_flight_at_once() {
    let bench = Bench::new(1).await;
    let (producer, topic) = bench.start(|p| unbatched(p).max_in_flight(50)).await;
    let held = bench.on_produce().skip(1).inject(Fault::HoldReply);
    send(&topic, 0, 0..20).await;
    eventually(PATIENCE, async || bench.numbers(0).await.len() >= 6).await;
    assert_eq!(bench.produce_requests(), 6);
    drop(held);
    flush(&producer).await;
    assert_eq!(bench.numbers(0).await, up_to(20));
}

#[tokio::test]
async fn keyless_records_stick_for_a_batch_and_spread_evenly() {
    let bench = Bench::new(4).await;
    let (producer, topic) = bench
        .start(|p| patient(p).batch_bytes(2000).buffer_bytes(8192))
        .await;
    let mut partitions = Vec::new();
    for _ in 0..2000 {
        partitions.push(
            topic
                .send(Message::new().value(&[0; 100]))
                .await
                .unwrap()
                .partition(),
        );
    }
    flush(&producer).await;
    assert!(partitions.chunk_by(|a, b| a == b).count() < 1000);
    let ends = bench.kafka.end_offsets(&bench.topic, ReadUncommitted).await;
    assert!(ends.iter().all(|end| (350..650).contains(end)), "{ends:?}");
}

#[tokio::test]
async fn a_custom_partitioner_decides_unless_the_message_does() {
    let bench = Bench::new(3).await;
    let by_length = |record: &PartitionContext<'_>| Some(record.value()?.len() as i32);
    let (producer, topic) = bench.start(|p| p.partitioner(by_length)).await;
    let place = |message| topic.try_send(message).map(|receipt| receipt.partition());
    assert_eq!(place(Message::new().key("k").value("ab")).unwrap(), 2);
    assert_eq!(place(Message::new().value("ab").partition(1)).unwrap(), 1);
    assert_eq!(
        place(Message::new().value("abc")).unwrap_err().kind(),
        ErrorKind::UnknownTopic
    );
    flush(&producer).await;
    assert_eq!(
        bench.kafka.end_offsets(&bench.topic, ReadUncommitted).await,
        [0, 1, 1]
    );
}

#[tokio::test]
async fn added_partitions_are_used_by_existing_handles() {
    let bench = Bench::with(1, &[], |c| c.metadata_max_age(Duration::from_millis(200))).await;
    let (producer, topic) = bench.start(|p| p).await;
    bench.kafka.add_partitions(&bench.topic, 2).await;
    send(&topic, 1, [7]).await;
    bench.kafka.add_partitions(&bench.topic, 3).await;
    eventually(PATIENCE, async || topic.partition_count() == 3).await;
    let place = |key: u8| {
        topic
            .try_send(Message::new().key(&[key]).value("8"))
            .unwrap()
            .partition()
    };
    assert_eq!((0..50).map(place).collect::<BTreeSet<_>>().len(), 3);
    flush(&producer).await;
    assert_eq!(bench.numbers(1).await[0], 7);
}

#[tokio::test]
async fn threads_without_a_runtime_share_one_producer_and_keep_their_order() {
    const EACH: u32 = 3000;
    let bench = Bench::new(2).await;
    let (producer, topic) = bench.start(|p| p.buffer_bytes(16 << 10)).await;
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let topic = &topic;
            scope.spawn(move || {
                block_on(send(
                    topic,
                    thread as i32 % 2,
                    thread * EACH..(thread + 1) * EACH,
                ))
            });
        }
    });
    block_on(producer.close(PATIENCE)).unwrap();
    let records = bench.records().await;
    for thread in 0..4 {
        let numbers = numbers_in(&records, thread as i32 % 2).into_iter();
        assert!(
            numbers
                .filter(|n| n / EACH == thread)
                .eq(thread * EACH..(thread + 1) * EACH)
        );
    }
}

#[tokio::test]
async fn the_example_reads_back_what_it_wrote() {
    let mut example = protocol_tests::example("produce_consume").await;
    example.args(["--bootstrap", &KAFKA.get().await.bootstrap()]);
    let output = protocol_tests::Process::run(&example, "").await.success();
    assert_eq!(output.lines().count(), 3, "{output}");
    assert!(output.contains("fr = bonjour"), "{output}");
}
