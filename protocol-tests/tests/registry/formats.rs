//! Each format, in both directions.

use handover::Field;
use handover::registry::{Registry, Schema, SchemaCodec, SubjectStrategy};
use protocol_tests::unique;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::bed::{Bed, ORDER, Order, assert_says, order};

fn parsed(lines: Vec<Result<String, String>>) -> Value {
    lines
        .iter()
        .map(|line| serde_json::from_str::<Value>(line.as_ref().unwrap()).unwrap())
        .collect()
}

#[tokio::test]
async fn avro_evolves_as_it_does_in_python() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Newer {
        product: String,
        id: f64,
        note: Option<String>,
    }
    let newer = r#"{"type":"record","name":"Order","namespace":"shop","fields":[
        {"name":"product","aliases":["item"],"type":"string","default":"none"},{"name":"id","type":"double"},
        {"name":"note","type":["null","string"],"default":null}]}"#;
    let bed = Bed::new().await;
    bed.python(json!({"format": "avro", "schema": ORDER, "values": [order(1)]}))
        .await;
    bed.write(&bed.orders().await, [order(2)]).await;
    assert_eq!(
        bed.read(&bed.orders().await).await,
        [Ok(order(1)), Ok(order(2))]
    );

    let codec = SchemaCodec::avro(&bed.registry, Schema::avro(newer))
        .await
        .unwrap();
    let (product, note) = ("tea".into(), Some("hot".into()));
    bed.write(
        &codec,
        [Newer {
            product,
            id: 0.5,
            note,
        }],
    )
    .await;
    let ours = Value::from_iter(
        bed.read(&codec)
            .await
            .into_iter()
            .map(|it| json!(it.unwrap())),
    );
    assert_eq!(
        ours[0],
        json!({"product": "café 1", "id": 1.0, "note": null})
    );
    assert_eq!(
        ours,
        bed.python(json!({"format": "avro", "schema": newer, "count": 3}))
            .await
    );
    assert_says(
        bed.read(&bed.orders().await).await.remove(2).unwrap_err(),
        "`item` is missing",
    );

    let other = Schema::avro(ORDER.replace("item", "thing"));
    assert_says(
        SchemaCodec::<Order>::avro(&bed.registry, other)
            .await
            .unwrap_err(),
        "no field `item`",
    );
}

#[tokio::test]
async fn avro_and_json_schemas_use_others_by_reference() {
    let meta = r#""$schema":"http://json-schema.org/draft-07/schema#","type":"object""#;
    let cases = [
        (
            "avro",
            "shop.Order",
            Schema::avro(ORDER),
            Schema::avro(
                r#"{"type":"record","name":"Cart","fields":[{"name":"first","type":"shop.Order"}]}"#,
            ),
        ),
        (
            "json",
            "order.json",
            Schema::json(format!(
                r#"{{{meta},"properties":{{"id":{{"type":"integer"}}}}}}"#
            )),
            Schema::json(format!(
                r#"{{{meta},"title":"Cart","properties":{{"first":{{"$ref":"order.json"}}}}}}"#
            )),
        ),
    ];
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Cart {
        first: Order,
    }
    for (format, name, inner, outer) in cases {
        let (bed, subject) = (Bed::new().await, unique("inner"));
        let version = bed
            .registry
            .register(&subject, &inner)
            .await
            .unwrap()
            .version;
        let (carts, references) = (
            [1, 2].map(|id| json!({"first": order(id)})),
            [(name, &subject, version)],
        );
        bed.python(json!({"format": format, "schema": outer.text(), "references": references, "values": [carts[0]]})).await;

        let outer = outer.reference(name, &subject, version);
        let codec = match format {
            "avro" => SchemaCodec::avro(&bed.registry, outer.clone()).await,
            _ => SchemaCodec::json(&bed.registry, outer.clone()).await,
        };
        let codec = codec.unwrap();
        bed.write(&codec, [Cart { first: order(2) }]).await;
        assert_eq!(
            bed.read(&codec).await,
            [1, 2].map(|id| Ok(Cart { first: order(id) }))
        );
        assert_eq!(
            bed.python(json!({"format": format, "count": 2})).await,
            json!(carts)
        );

        let any = SchemaCodec::from_json(&bed.registry, outer, None)
            .await
            .unwrap();
        assert_eq!(parsed(bed.read(&any).await), json!(carts));
        let wrong = r#"{"first":{"id":"1","item":""}}"#.to_owned();
        assert_says(
            any.serialize(&bed.topic, Field::Value, &wrong)
                .await
                .unwrap_err(),
            "id",
        );
    }
}

#[tokio::test]
async fn a_json_schema_cannot_lead_to_a_file_or_a_server() {
    let bed = Bed::new().await;
    for target in [
        format!("{}/other.json", bed.front.url),
        "file:///dev/null".into(),
    ] {
        let schema = Schema::json(json!({"$ref": target}).to_string());
        let refusal = SchemaCodec::<Value>::json(&bed.registry, schema)
            .await
            .unwrap_err();
        assert_says(refusal, "not among the schema's references");
    }
    assert!(bed.front.visits().is_empty());
}

#[derive(Clone, PartialEq, prost::Message)]
struct Item {
    #[prost(string, tag = "1")]
    sku: String,
}

#[derive(Clone, PartialEq, prost::Message)]
struct ProtoOrder {
    #[prost(int32, tag = "1")]
    id: i32,
    #[prost(message, optional, tag = "2")]
    item: Option<Item>,
}

const ORDER_PROTO: &str = r#"syntax = "proto3"; package shop; import "item.proto";
    message Other { int32 n = 1; }
    message Order { int32 id = 1; Item item = 2; message Note { string text = 1; } }"#;

#[tokio::test]
async fn protobuf_messages_are_found_by_their_indexes_in_a_prefix_or_a_header() {
    let messages = [
        ("shop.Other", json!({"n": 1})),
        ("shop.Order", json!({"id": 7, "item": {"sku": "tea"}})),
        ("shop.Order.Note", json!({"text": "hot"})),
    ];
    for in_header in [false, true] {
        let bed = Bed::new().await;
        let registry = Registry::builder(&bed.client)
            .url(&bed.url)
            .id_in_header(Field::Value, in_header)
            .build()
            .unwrap();
        let schema = Schema::protobuf(ORDER_PROTO).reference("item.proto", "item.proto", 1);
        for (message, value) in &messages[usize::from(in_header)..] {
            bed.python(json!({"format": "protobuf", "message": message, "values": [value], "in_header": in_header})).await;
            let codec = SchemaCodec::from_json(&registry, schema.clone(), Some(message))
                .await
                .unwrap();
            bed.write(&codec, [value.to_string()]).await;
            let records = bed.records(&bed.topic).await;
            let [.., theirs, ours] = &records[..] else {
                panic!()
            };
            // Only the ids may differ.
            let indexes =
                |it: &handover::OwnedRecord| match it.as_record().header("__value_schema_id") {
                    Some(header) => [&header.value().unwrap()[17..], it.value().unwrap()].concat(),
                    None => it.value().unwrap()[5..].to_vec(),
                };
            assert_eq!(indexes(ours), indexes(theirs));
            assert_eq!(
                parsed(bed.read(&codec).await).as_array().unwrap()[records.len() - 2..],
                [value.clone(), value.clone()]
            );
        }
        let typed = SchemaCodec::<ProtoOrder>::protobuf(&registry, schema, "shop.Order")
            .await
            .unwrap();
        let mut read = bed.read(&typed).await;
        assert_says(
            read.pop().unwrap().unwrap_err(),
            "it is a `shop.Order.Note`",
        );
        let item = Some(Item { sku: "tea".into() });
        assert_eq!(
            read.remove(read.len() - 3),
            Ok(ProtoOrder {
                id: 7,
                item: item.clone()
            })
        );

        let own = Bed::new().await;
        own.write(&typed, [ProtoOrder { id: 7, item }]).await;
        assert_eq!(
            own.python(json!({"format": "protobuf", "message": "shop.Order", "count": 1}))
                .await[0],
            messages[1].1
        );
    }
}

#[tokio::test]
async fn protobuf_is_read_in_the_text_that_java_registers() {
    let bed = Bed::new().await;
    let text = r#"syntax = "proto3"; import "google/protobuf/timestamp.proto";
        message Event { google.protobuf.Timestamp sent_at = 1; int64 big = 2; }"#;
    let id = bed
        .registry
        .register(&unique("text"), &Schema::protobuf(text))
        .await
        .unwrap()
        .id;
    bed.write_raw(&[&[0], &id.to_be_bytes()[..], &[0, 0x0a, 2, 8, 1]].concat())
        .await;
    let read = bed.read(&SchemaCodec::as_json(&bed.registry)).await;
    assert_eq!(
        read,
        [Ok(r#"{"sent_at":"1970-01-01T00:00:01Z","big":0}"#.into())]
    );

    let built_in = r#"syntax = "proto3"; import "confluent/meta.proto"; import "confluent/type/decimal.proto";
        message Price { confluent.type.Decimal amount = 1 [(confluent.field_meta) = { doc: "net" }]; }"#;
    SchemaCodec::from_json(&bed.registry, Schema::protobuf(built_in), None)
        .await
        .unwrap();
    let broken = Schema::protobuf("syntax = \"proto3\";\nmessage {");
    assert_says(
        SchemaCodec::from_json(&bed.registry, broken, None)
            .await
            .unwrap_err(),
        "2:9",
    );
}

#[tokio::test]
async fn a_map_field_counts_as_a_message_only_in_a_descriptor() {
    let text = r#"syntax = "proto2"; message O { map<string, int32> m = 1;
        message A { optional int32 x = 1; } message B { required string y = 2; } }"#;
    for (is_registered_as_text, indexes) in [(true, [4, 0, 2]), (false, [4, 0, 4])] {
        let (bed, schema) = (Bed::new().await, Schema::protobuf(text));
        if is_registered_as_text {
            bed.registry
                .register(&format!("{}-value", bed.topic), &schema)
                .await
                .unwrap();
        }
        let codec = SchemaCodec::from_json(&bed.registry, schema, Some("O.B"))
            .await
            .unwrap();
        bed.write(&codec, [r#"{"y":"hi"}"#.to_owned()]).await;
        assert_eq!(
            bed.records(&bed.topic).await[0].value().unwrap()[5..8],
            indexes
        );
        assert_eq!(parsed(bed.read(&codec).await), json!([{"y": "hi"}]));
        assert_says(
            codec
                .serialize(&bed.topic, Field::Value, &"{}".into())
                .await
                .unwrap_err(),
            "`O.B.y` is missing",
        );
    }
}

#[tokio::test]
async fn subjects_and_headers_are_pythons() {
    for (strategy, theirs, in_header) in [
        (SubjectStrategy::Topic, "topic", true),
        (SubjectStrategy::Record, "record", false),
        (SubjectStrategy::TopicRecord, "topic_record", false),
    ] {
        let (bed, schema) = (
            Bed::new().await,
            ORDER.replace("shop", &unique("n").replace('-', "_")),
        );
        let registry = Registry::builder(&bed.client)
            .url(&bed.url)
            .auto_register(false);
        let registry = registry
            .subject_strategy(Field::Value, strategy)
            .id_in_header(Field::Value, in_header);
        let codec = SchemaCodec::avro(&registry.build().unwrap(), Schema::avro(&schema))
            .await
            .unwrap();
        assert_says(
            codec.prepare(&bed.topic, Field::Value).await.unwrap_err(),
            "`auto.register.schemas` is off",
        );

        bed.python(json!({"format": "avro", "schema": schema, "values": [order(1)], "strategy": theirs, "in_header": in_header})).await;
        bed.write(&codec, [order(1)]).await;
        let records = bed.records(&bed.topic).await;
        let [theirs, ours] = [0, 1].map(|n| {
            (
                records[n].value(),
                Vec::from_iter(records[n].as_record().headers()),
            )
        });
        assert_eq!(ours, theirs);
        assert_eq!(ours.1.len(), usize::from(in_header));
        assert_eq!(bed.read(&codec).await, [Ok(order(1)), Ok(order(1))]);
    }
}

#[tokio::test]
async fn bad_records_are_named_and_each_schema_is_fetched_once() {
    let bed = Bed::new().await;
    bed.write_variant(0, 0..3).await;
    let good = bed.records(&bed.topic).await[0].value().unwrap().to_vec();
    let unknown = [0, 0x7f, 0, 0, 0, 1];
    for value in [b"{}", &unknown[..], &unknown, &good[..good.len() - 1]] {
        bed.write_raw(value).await;
    }
    let codec = bed.orders().await;
    let (read, again) = tokio::join!(bed.read(&codec), bed.read(&codec));
    assert_eq!(read, again);
    assert_eq!(read[..3], [0, 1, 2].map(|id| Ok(order(id))));
    for (bad, words) in read[3..].iter().zip([
        "zero byte",
        "does not have it",
        "does not have it",
        "cut short",
    ]) {
        assert_says(bad.clone().unwrap_err(), words);
        assert_says(bad.clone().unwrap_err(), "(Corrupt)");
    }
    assert_eq!(
        bed.front.visits().len(),
        1 + 3,
        "an unknown id is asked for three times"
    );
}
