//! Logs whose offsets are not one per record, and fetches that do not end where batches do.

use handover::Isolation::{ReadCommitted, ReadUncommitted};
use protocol_tests::{eventually, unique};

use crate::*;

/// Every batch with a later timestamp starts a segment, and so frees the last one for cleaning.
const COMPACTED: &[(&str, &str)] = &[
    ("cleanup.policy", "compact"),
    ("segment.ms", "1"),
    ("min.cleanable.dirty.ratio", "0"),
];

fn stamped(timestamp: i64, mut records: Vec<JavaRecord>) -> Vec<JavaRecord> {
    records
        .iter_mut()
        .for_each(|record| record.timestamp = Some(timestamp));
    records
}

async fn await_counts(kafka: &Cluster, topic: &str, counts: &[i32]) {
    let count = |batch: &Stored| batch.count;
    let done = async || {
        stored(kafka, topic)
            .await
            .iter()
            .map(count)
            .eq(counts.iter().copied())
    };
    eventually(PATIENCE, done).await;
}

/// Reading from any offset, in fetches of one batch or of many, gives the tail of what Java reads.
async fn assert_tails(
    kafka: &Cluster,
    topic: &str,
    isolation: handover::Isolation,
    starts: &[i64],
) {
    let client = Client::connect(kafka.bootstrap()).await.unwrap();
    let all = kafka.java().await.dump(topic, isolation).await;
    for &start in starts {
        let tail = &all[all.partition_point(|record| record.offset < start)..];
        for limit in [1, 1 << 20] {
            let consumer = Consumer::builder(&client).isolation(isolation);
            let read = read_from(consumer.partition_fetch_bytes(limit), topic, start).await;
            assert_eq!(read, tail, "from {start} in fetches of {limit} bytes");
        }
    }
}

#[tokio::test]
async fn a_start_inside_a_batch_hides_earlier_records_even_when_none_are_left() {
    let (kafka, client, topic) = setup(COMPACTED).await;
    let mut java = kafka.java().await.producer(&[]).await;
    java.send(&topic, &stamped(1_000, numbered(0..100))).await;
    await_counts(kafka, &topic, &[100]).await;
    let tail = read_from(Consumer::builder(&client), &topic, 50).await;
    assert_eq!(offsets(&tail), Vec::from_iter(50..100));

    java.send(
        &topic,
        &stamped(2_000, numbered([7].into_iter().chain(40..100))),
    )
    .await;
    java.send(&topic, &stamped(3_000, numbered([100]))).await;
    await_counts(kafka, &topic, &[39, 61, 1]).await;
    assert_tails(kafka, &topic, ReadCommitted, &[0, 7, 39, 40, 50, 99, 100]).await;
}

#[tokio::test]
async fn batches_with_no_records_still_advance_the_position() {
    let (kafka, client, topic) = setup(COMPACTED).await;
    let java = kafka.java().await;
    for (second, key) in (1..).zip([0, 0, 0, 0, 1]) {
        java.produce(&topic, &[], &stamped(second * 1_000, numbered([key])))
            .await;
    }
    await_counts(kafka, &topic, &[0, 0, 0, 1, 1]).await;
    assert_eq!(offsets(&read(&client, &topic).await), [3, 4]);
    assert_tails(kafka, &topic, ReadCommitted, &[0, 1, 2, 3]).await;
}

#[tokio::test]
async fn a_commit_marker_is_hidden_but_moves_the_position_and_clears_the_lag() {
    let (kafka, client, topic) = setup(&[]).await;
    let id = unique("marker");
    let mut java = kafka
        .java()
        .await
        .producer(&[("transactional.id", &id)])
        .await;
    java.begin().await;
    java.send(&topic, &numbered([0])).await;
    java.commit().await;

    for isolation in [ReadCommitted, ReadUncommitted] {
        let mut consumer = Consumer::builder(&client)
            .isolation(isolation)
            .build()
            .unwrap();
        consumer.assign(first(&topic), Start::Earliest, Stop::Never);
        let (mut seen, mut told) = (Vec::new(), 0);
        while told < 2 {
            match within(PATIENCE, consumer.poll()).await.unwrap() {
                Event::Records(batch) => {
                    seen.extend(batch.iter().map(|record| record.offset()));
                    told = batch.next_offset();
                }
                Event::Progress { position, .. } => told = position,
                other => panic!("{other:?}"),
            }
        }
        assert_eq!(seen, [0]);
        assert_eq!(consumer.position(&first(&topic)), Some(2));
        assert_eq!(consumer.lag(&first(&topic)), Some(0));
    }
}

#[tokio::test]
async fn interleaved_transactions_are_filtered_as_java_does_from_every_offset() {
    let (kafka, client, topic) = setup(&[]).await;
    let java = kafka.java().await;
    let mut a = java.producer(&[("transactional.id", &unique("a"))]).await;
    let mut b = java.producer(&[("transactional.id", &unique("b"))]).await;
    let mut plain = java.producer(&[]).await;
    for (round, commits) in (0i64..).zip([[true, false], [false, false], [true, true]]) {
        let value = |n: i64| numbered([round * 10 + n]);
        a.begin().await;
        a.send(&topic, &value(0)).await;
        b.begin().await;
        b.send(&topic, &value(1)).await;
        plain.send(&topic, &value(2)).await;
        a.send(&topic, &value(3)).await;
        // The later transaction ends first, so the order of markers is not that of first offsets.
        for (producer, commit) in [(&mut b, commits[1]), (&mut a, commits[0])] {
            match commit {
                true => producer.commit().await,
                false => producer.abort().await,
            }
        }
    }
    eventually(PATIENCE, async || {
        kafka.end_offsets(&topic, ReadCommitted).await == [18]
    })
    .await;

    let committed = read(&client, &topic).await;
    let values: Vec<_> = committed.iter().map(JavaRecord::text).collect();
    assert_eq!(values, ["0", "2", "3", "12", "20", "21", "22", "23"]);
    assert_tails(kafka, &topic, ReadCommitted, &Vec::from_iter(0..=18)).await;
    assert_tails(kafka, &topic, ReadUncommitted, &[0, 5]).await;
}

#[tokio::test]
async fn a_fetch_may_end_at_any_byte_of_a_batch() {
    let (kafka, client, topic) = setup(&[]).await;
    let mut java = kafka.java().await.producer(&[]).await;
    for n in 0..3 {
        java.send(&topic, &numbered([n])).await;
    }
    let size = stored(kafka, &topic).await[0].size;
    let all = kafka.java().await.dump(&topic, ReadCommitted).await;
    for limit in size - 1..=2 * size + 1 {
        let consumer = Consumer::builder(&client).partition_fetch_bytes(limit);
        assert_eq!(read_from(consumer, &topic, 0).await, all, "{limit} bytes");
    }
}

#[tokio::test]
async fn a_batch_above_every_fetch_limit_arrives_beside_a_busy_partition() {
    let kafka = kafka().await;
    let topic = kafka
        .topic_with(2, &[("max.message.bytes", "6000000")])
        .await;
    let values = [vec![1], vec![2; 5_000_000], vec![3]];
    let mut records = Vec::from(values.map(|value| JavaRecord::value(value).partition(0)));
    records.extend(
        numbered(0..500)
            .into_iter()
            .map(|record| record.partition(1)),
    );
    let java = kafka.java().await;
    let properties = [("max.request.size", "6000000"), ("batch.size", "500")];
    java.produce(&topic, &properties, &records).await;

    let client = Client::connect(kafka.bootstrap()).await.unwrap();
    let consumer = Consumer::builder(&client).buffer_bytes(1 << 20);
    let mut consumer = consumer
        .fetch_max_bytes(1024)
        .partition_fetch_bytes(1024)
        .build()
        .unwrap();
    consumer
        .assign_topic(&topic, Start::Earliest, Stop::Latest)
        .await
        .unwrap();
    let mut read = Vec::new();
    drain(&mut consumer, &mut read).await.unwrap();
    read.sort_by_key(|record| record.partition);
    assert!(read == java.dump(&topic, ReadCommitted).await && read.len() == 503);
}
