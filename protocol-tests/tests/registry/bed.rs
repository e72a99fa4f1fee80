use std::path::Path;
use std::sync::Arc;

use handover::registry::{Registry, Schema, SchemaCodec};
use handover::{Client, Consumer, Event, Field, Message, OwnedRecord, Producer, Start, Stop};
use parking_lot::Mutex;
use protocol_tests::{Apicurio, Page, Process, Site, Visit, apicurio, kafka, page, python};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub id: i64,
    pub item: String,
}

pub const ORDER: &str = r#"{"type":"record","name":"Order","namespace":"shop","fields":[
    {"name":"id","type":"long"},{"name":"item","type":"string"}]}"#;

pub fn order(id: i64) -> Order {
    let item = format!("café {id}");
    Order { id, item }
}

/// Another schema that `Order` can be read from, for each `n`.
pub fn variant(n: usize) -> Schema {
    let extra = format!(r#"[{{"name":"extra{n}","type":"int","default":0}},"#);
    Schema::avro(ORDER.replacen('[', &extra, 1))
}

/// What a registry's front does with a request, in place of passing it on.
type Gate = Box<dyn Fn(&Visit) -> Option<Page> + Send>;

/// A topic, and a front of its own for the registry.
pub struct Bed {
    pub topic: String,
    pub url: String,
    pub client: Client,
    pub registry: Registry,
    pub front: Site,
    gate: Arc<Mutex<Gate>>,
}

impl Bed {
    pub async fn new() -> Self {
        Self::with_tls(None).await
    }

    /// This Apicurio is older than GUIDs, so the front gives each id one as newer registries do.
    pub async fn with_tls(identity: Option<&Path>) -> Self {
        const GUID: &str = "00000000-0000-0000-0000-";
        let (kafka, apicurio) = tokio::join!(kafka(), apicurio());
        let gate = Arc::new(Mutex::<Gate>::new(Box::new(|_| None)));
        let own = gate.clone();
        let front = Site::start_with(identity, move |mut visit| {
            let refusal = own.lock()(&visit);
            async move {
                if let Some(refusal) = refusal {
                    return refusal;
                }
                if let Some((base, id)) = visit.path.split_once(&format!("guids/{GUID}")) {
                    visit.path = format!("{base}ids/{}", id.trim_start_matches('0'));
                }
                visit.forward(apicurio.port.number()).await.map(|body| {
                    match serde_json::from_str::<Value>(&body) {
                        Ok(mut reply) if reply["id"].is_u64() => {
                            reply["guid"] =
                                json!(format!("{GUID}{:012}", reply["id"].as_u64().unwrap()));
                            reply.to_string()
                        }
                        _ => body,
                    }
                })
            }
        })
        .await;
        let (url, client) = (
            front.url.clone() + Apicurio::PATH,
            Client::connect(kafka.bootstrap()).await.unwrap(),
        );
        Self {
            topic: kafka.topic(1).await,
            registry: Registry::builder(&client).url(&url).build().unwrap(),
            url,
            client,
            front,
            gate,
        }
    }

    pub fn gate(&self, gate: impl Fn(&Visit) -> Option<Page> + Send + 'static) {
        *self.gate.lock() = Box::new(gate);
    }

    pub fn take_down(&self) {
        self.gate(|_| Some(page(503, "down for repairs")));
    }

    pub fn bring_up(&self) {
        self.gate(|_| None);
    }

    pub async fn orders(&self) -> SchemaCodec<Order> {
        SchemaCodec::avro(&self.registry, Schema::avro(ORDER))
            .await
            .unwrap()
    }

    /// Runs `serdes.py`, and gives what it has read.
    pub async fn python(&self, mut task: Value) -> Value {
        (task["url"], task["bootstrap"]) = (json!(self.url), json!(kafka().await.bootstrap()));
        task.as_object_mut()
            .unwrap()
            .entry("topic")
            .or_insert(json!(self.topic));
        let output = Process::run(
            python("serdes.py").await.env("no_proxy", "*"),
            task.to_string(),
        )
        .await;
        serde_json::from_str(&output.success()).unwrap_or_default()
    }

    pub async fn write<T: 'static>(
        &self,
        codec: &SchemaCodec<T>,
        items: impl IntoIterator<Item = T>,
    ) {
        let producer = Producer::builder(&self.client).build().unwrap();
        for item in items {
            let value = codec
                .serialize(&self.topic, Field::Value, &item)
                .await
                .unwrap();
            drop(
                producer
                    .send(&self.topic, value.put(Message::new()))
                    .await
                    .unwrap(),
            );
        }
        producer.flush().await.unwrap();
    }

    /// Writes these orders with the `n`th variant of their schema.
    pub async fn write_variant(&self, n: usize, ids: impl IntoIterator<Item = i64>) {
        let direct = Registry::builder(&self.client)
            .url(apicurio().await.url())
            .build()
            .unwrap();
        let codec = SchemaCodec::from_json(&direct, variant(n), None)
            .await
            .unwrap();
        self.write(
            &codec,
            ids.into_iter().map(|id| json!(order(id)).to_string()),
        )
        .await;
    }

    pub async fn write_raw(&self, value: &[u8]) {
        let producer = Producer::builder(&self.client).build().unwrap();
        producer
            .send_and_wait(&self.topic, Message::new().value(value))
            .await
            .unwrap();
    }

    pub async fn records(&self, topic: &str) -> Vec<OwnedRecord> {
        let (mut consumer, mut records) =
            (Consumer::builder(&self.client).build().unwrap(), Vec::new());
        consumer
            .assign_topic(topic, Start::Earliest, Stop::Latest)
            .await
            .unwrap();
        loop {
            match consumer.poll().await.unwrap() {
                Event::Records(batch) => records.extend(batch.iter().map(|it| batch.own(it))),
                Event::Finished => return records,
                _ => {}
            }
        }
    }

    pub async fn read<T: 'static>(&self, codec: &SchemaCodec<T>) -> Vec<Result<T, String>> {
        let mut items = Vec::new();
        for record in self.records(&self.topic).await {
            let item = codec.deserialize(record.as_record(), Field::Value).await;
            items.push(
                item.map(Option::unwrap)
                    .map_err(|error| format!("{error:?}")),
            );
        }
        items
    }
}

#[track_caller]
pub fn assert_says(text: impl ToString, words: &str) {
    let text = text.to_string();
    assert!(text.contains(words), "no {words:?} in: {text}");
}
