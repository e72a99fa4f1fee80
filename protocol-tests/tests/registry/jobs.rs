//! Registry codecs in typed jobs.

use std::time::Duration;

use handover::registry::{Registry, Schema, SchemaCodec};
use handover::stream::{BadRecords, Codec, Job, Raw, TestDriver, Text};
use handover::{Field, Message};
use protocol_tests::{PATIENCE, eventually, eventually_some, kafka, page, unique, within};
use serde_json::json;

use crate::bed::{Bed, ORDER, Order, assert_says, order};

#[tokio::test]
async fn each_record_comes_out_once_and_in_order_whatever_schemas_it_waits_for() {
    let bed = Bed::new().await;
    for n in 0..8 {
        bed.write_variant(n, (0..700).map(|id| n as i64 * 700 + id))
            .await;
    }
    bed.write_raw(&[0, 0x7f, 0, 0, 0]).await;
    let registry = Registry::builder(&bed.client)
        .url(&bed.url)
        .id_in_header(Field::Value, true)
        .build()
        .unwrap();
    for threads in [1, 2] {
        let (output, keys) = (kafka().await.topic(1).await, Schema::avro(r#""long""#));
        let job = Job::new(unique("job"))
            .bounded(true)
            .threads(threads)
            .bad_records(BadRecords::Skip);
        let values = SchemaCodec::<Order>::avro(&registry, Schema::avro(ORDER))
            .await
            .unwrap();
        job.source(&bed.topic, bed.orders().await)
            .map(|order| (order.id, order))
            .sink_keyed(
                &output,
                SchemaCodec::<i64>::avro(&registry, keys).await.unwrap(),
                values,
            );
        let stats = job.run(&bed.client).await.unwrap();
        assert_eq!(
            (stats.read(), stats.malformed(), stats.written()),
            (5601, 1, 5600)
        );
        let read = bed
            .python(json!({"format": "avro", "topic": output, "count": 5600}))
            .await;
        assert_eq!(read, json!(Vec::from_iter((0..5600).map(order))));
    }
}

#[tokio::test]
async fn an_outage_longer_than_a_transaction_makes_no_bad_record_and_holds_up_no_close() {
    let (bed, name) = (Bed::new().await, unique("job"));
    let (output, letters) = (kafka().await.topic(1).await, kafka().await.topic(1).await);
    let start = async || {
        let job = Job::new(&name).bad_records(BadRecords::DeadLetters(letters.clone()));
        let job = job.producer(|it| it.transaction_timeout(Duration::from_secs(3)));
        job.source(&bed.topic, bed.orders().await)
            .map(|it| it.id.to_string())
            .sink(&output, Text);
        job.start(&bed.client).await.unwrap()
    };
    let has = async |count: usize| {
        eventually(2 * PATIENCE, async || {
            bed.records(&output).await.len() >= count
        })
        .await
    };
    let is_reported = async || {
        eventually(PATIENCE, async || {
            bed.client.health().to_string().contains("503")
        })
        .await
    };
    let mut job = start().await;
    let script = async {
        bed.write_variant(0, 0..3).await;
        has(3).await;
        bed.take_down();
        bed.write_variant(0, 3..5).await;
        bed.write_variant(1, 5..8).await;
        is_reported().await;
        bed.bring_up();
        has(8).await;
        bed.take_down();
        let asked = bed.front.visits().len();
        bed.write_variant(2, 8..10).await;
        eventually(PATIENCE, async || bed.front.visits().len() > asked).await;
    };
    tokio::select! { ended = job.run() => panic!("{ended:?}"), () = script => {} }
    drop(within(PATIENCE, job.close(Duration::from_secs(2))).await);

    bed.bring_up();
    let mut job = start().await;
    tokio::select! { ended = job.run() => panic!("{ended:?}"), () = has(10) => {} }
    let ids = bed
        .records(&output)
        .await
        .into_iter()
        .map(|it| Text.decode(it.value().unwrap()).unwrap());
    assert_eq!(
        Vec::from_iter(ids),
        Vec::from_iter((0..10).map(|id| id.to_string()))
    );
    assert!(bed.records(&letters).await.is_empty());
}

#[tokio::test]
async fn a_fault_that_is_not_the_records_fails_a_job_that_would_skip_it() {
    let bed = Bed::new().await;
    bed.write_variant(0, [1]).await;
    let job = || {
        Job::new(unique("job"))
            .bounded(true)
            .bad_records(BadRecords::Skip)
    };
    let (output, codec) = (kafka().await.topic(1).await, bed.orders().await);

    let (later, own) = (job(), codec.clone());
    later
        .source(&bed.topic, Raw)
        .try_map(move |bytes| own.decode(&bytes))
        .map(|it| it.item)
        .sink(&output, Text);
    assert_says(
        later.run(&bed.client).await.unwrap_err(),
        "only a source can wait",
    );

    bed.gate(|_| Some(page(403, "")));
    let (reading, writing) = (job(), job());
    reading
        .source(&bed.topic, codec.clone())
        .map(|it| it.item)
        .sink(&output, Text);
    assert_says(reading.run(&bed.client).await.unwrap_err(), "403");
    writing
        .source(&bed.topic, Raw)
        .map(|_| order(1))
        .sink(&output, codec);
    assert_says(writing.start(&bed.client).await.unwrap_err(), "403");
}

#[tokio::test]
async fn global_tables_and_the_test_driver_wait_for_schemas_too() {
    let bed = Bed::new().await;
    let (table, output) = (kafka().await.topic(1).await, kafka().await.topic(1).await);
    let row = bed
        .orders()
        .await
        .serialize(&table, Field::Value, &order(7))
        .await
        .unwrap();
    let row = row.put(Message::new().key("café 1"));
    let producer = handover::Producer::builder(&bed.client).build().unwrap();
    producer.send_and_wait(&table, row).await.unwrap();
    bed.write_variant(0, [1]).await;
    let job = async || {
        let (job, [a, b, c]) = (
            Job::new(unique("job")).bounded(true),
            [bed.orders().await, bed.orders().await, bed.orders().await],
        );
        let rows = job.global_table(&table, Text, a);
        let source = job.source_with(&bed.topic, move |it| b.decode(it.value().unwrap()));
        source
            .lookup(&rows, |it| it.item.clone(), |_, row| row.unwrap().clone())
            .sink(&output, c);
        job
    };
    job().await.run(&bed.client).await.unwrap();
    // Kafka writes the markers of the last commit after it has replied.
    let first = async || bed.records(&output).await.into_iter().next();
    let result = eventually_some(PATIENCE, first).await;
    assert_eq!(
        bed.orders()
            .await
            .deserialize(result.as_record(), Field::Value)
            .await
            .unwrap(),
        Some(order(7))
    );

    // The driver's plain methods block, and the registry's front runs on this thread.
    let (mut driver, codec) = (TestDriver::new(job().await).unwrap(), bed.orders().await);
    let (input, row, topic) = (
        bed.records(&bed.topic).await.remove(0),
        row.into_owned(),
        bed.topic.clone(),
    );
    let results = tokio::task::spawn_blocking(move || {
        driver.send(&table, row.as_message())?;
        driver.send(&topic, input.as_record().into())?;
        handover::block_on(driver.finish())?;
        driver.take_values(&output, codec)
    });
    assert_eq!(results.await.unwrap().unwrap(), [order(7)]);
}
