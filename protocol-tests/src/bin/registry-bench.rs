//! Decoding with a cached schema, beside Confluent's Python client on the same records.
//!
//! `cargo run --release -p protocol-tests --bin registry-bench`

use std::hint::black_box;
use std::time::{Duration, Instant};

use handover::registry::{Registry, Schema, SchemaCodec};
use handover::stream::Codec;
use handover::{Client, Field, Message, Producer, Result};
use protocol_tests::{Process, apicurio, kafka, python};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const RECORDS: i32 = 1000;
const SPELL: Duration = Duration::from_secs(2);

const AVRO: &str = r#"{"type":"record","name":"Order","fields":[{"name":"id","type":"int"},
    {"name":"item","type":{"type":"record","name":"Item","fields":[{"name":"sku","type":"string"}]}}]}"#;
const JSON: &str = r#"{"$schema":"http://json-schema.org/draft-07/schema#","title":"Order","type":"object",
    "properties":{"id":{"type":"integer"},"item":{"type":"object","properties":{"sku":{"type":"string"}}}}}"#;
const PROTOBUF: &str = r#"syntax = "proto3"; package shop;
    message Order { int32 id = 1; Item item = 2; } message Item { string sku = 1; }"#;

#[derive(Clone, PartialEq, Serialize, Deserialize, prost::Message)]
struct Order {
    #[prost(int32, tag = "1")]
    id: i32,
    #[prost(message, required, tag = "2")]
    item: Item,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, prost::Message)]
struct Item {
    #[prost(string, tag = "1")]
    sku: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (kafka, url) = (kafka().await, apicurio().await.url());
    let client = Client::connect(kafka.direct_bootstrap()).await?;
    let (registry, producer) = (
        Registry::builder(&client).url(&url).build()?,
        Producer::builder(&client).build()?,
    );
    let newer = AVRO.replacen('[', r#"[{"name":"note","type":"string","default":""},"#, 1);
    let avro = SchemaCodec::<Order>::avro(&registry, Schema::avro(AVRO)).await?;
    let protobuf =
        SchemaCodec::protobuf(&registry, Schema::protobuf(PROTOBUF), "shop.Order").await?;
    let json = SchemaCodec::json(&registry, Schema::json(JSON)).await?;
    let cases = [
        (
            "Avro",
            avro.clone(),
            avro.clone(),
            json!({"format": "avro"}),
        ),
        (
            "Avro, from another schema",
            SchemaCodec::avro(&registry, Schema::avro(newer)).await?,
            avro,
            json!({"format": "avro", "schema": AVRO}),
        ),
        (
            "Protobuf",
            protobuf.clone(),
            protobuf,
            json!({"format": "protobuf", "message": "shop.Order"}),
        ),
        ("JSON Schema", json.clone(), json, json!({"format": "json"})),
    ];
    println!(
        "| Format | handover, records/s | Two threads | Confluent's Python client | Ratio |\n|---|---|---|---|---|"
    );
    for (name, writer, reader, mut task) in cases {
        let (topic, mut values) = (kafka.topic(1).await, Vec::new());
        for id in 0..RECORDS {
            let order = Order {
                id,
                item: Item {
                    sku: format!("sku-{id:020}"),
                },
            };
            let value = writer.serialize(&topic, Field::Value, &order).await?;
            drop(producer.send(&topic, value.put(Message::new())).await?);
            values.push((value.bytes().to_vec(), order));
        }
        producer.flush().await?;
        // A plain `decode` does not fetch, so one record goes the long way first.
        let mut consumer = handover::Consumer::builder(&client).build()?;
        consumer
            .assign_topic(&topic, handover::Start::Earliest, handover::Stop::Latest)
            .await?;
        loop {
            let batch = match consumer.poll().await? {
                handover::Event::Records(batch) => batch,
                handover::Event::Finished => break,
                _ => continue,
            };
            for record in &batch {
                let read = reader.deserialize(record, Field::Value).await?;
                assert_eq!(read.as_ref(), Some(&values[record.offset() as usize].1));
            }
        }
        let [one, two] = [1, 2].map(|threads| rate(&reader, &values, threads));
        let rest = json!({"url": url, "bootstrap": kafka.direct_bootstrap(), "topic": topic, "count": RECORDS, "seconds": SPELL.as_secs()});
        task.as_object_mut()
            .into_iter()
            .for_each(|task| task.extend(rest.as_object().cloned().unwrap_or_default()));
        let printed = Process::run(
            python("serdes.py").await.env("no_proxy", "*"),
            task.to_string(),
        )
        .await
        .success();
        let theirs = printed
            .parse::<Value>()
            .ok()
            .and_then(|it| it.as_f64())
            .expect("a rate");
        println!(
            "| {name} | {one:.0} | {two:.0} | {theirs:.0} | {:.0} |",
            one / theirs
        );
    }
    Ok(())
}

/// Of all threads together, which share the codec.
fn rate(codec: &SchemaCodec<Order>, values: &[(Vec<u8>, Order)], threads: usize) -> f64 {
    let work = || {
        let (began, mut done) = (Instant::now(), 0);
        while began.elapsed() < SPELL {
            for (bytes, _) in values {
                black_box(codec.decode(bytes).expect("an order"));
            }
            done += values.len();
        }
        done as f64 / began.elapsed().as_secs_f64()
    };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..threads).map(|_| scope.spawn(work)));
        threads
            .into_iter()
            .map(|thread| thread.join().expect("no panic"))
            .sum()
    })
}
