//! A broker with a plugin for client metrics, and what that plugin was given.

use std::path::PathBuf;
use std::sync::LazyLock;

use handover::{Client, ClientBuilder, Message, Producer};
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{GetTelemetrySubscriptionsRequest, IncrementalAlterConfigsRequest};
use protocol_tests::raw::{self, text};
use protocol_tests::{Cluster, PATIENCE, Shared, eventually, eventually_some, unique};
use serde_json::Value;

const CLIENT_METRICS: i8 = 16;
pub const PREFIX: &str = "org.apache.kafka.";

static SINK: LazyLock<PathBuf> = LazyLock::new(|| {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"));
    directory.unwrap().keep()
});

static KAFKA: Shared = Shared::new(|kafka| {
    let source = include_str!("../../java/MetricsSink.java");
    (kafka.plugin("MetricsSink.java", source))
        .property("metric.reporters", "MetricsSink")
        .property("metrics.sink", SINK.display())
});

/// A topic, and a client id with a subscription of its own.
pub struct Bed {
    pub kafka: &'static Cluster,
    pub id: String,
    pub topic: String,
}

impl Bed {
    pub async fn new(metrics: &str, interval_ms: u32) -> Self {
        let kafka = KAFKA.get().await;
        let (id, topic) = (unique("metered"), kafka.topic(2).await);
        let bed = Self { kafka, id, topic };
        bed.subscribe(metrics, interval_ms).await;
        bed
    }

    /// Returns once the broker gives it to clients.
    pub async fn subscribe(&self, metrics: &str, interval_ms: u32) {
        let configs = [
            ("metrics", metrics.to_owned()),
            ("interval.ms", interval_ms.to_string()),
            ("match", format!("client_id={}", self.id)),
        ];
        let configs = configs.map(|(name, value)| {
            (AlterableConfig::default().with_name(text(name))).with_value(Some(text(&value)))
        });
        let resource = AlterConfigsResource::default()
            .with_resource_type(CLIENT_METRICS)
            .with_resource_name(text(&self.id))
            .with_configs(configs.into());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let reply = self.kafka.call(1, 1, &request).await;
        assert_eq!(reply.responses[0].error_code, 0, "{reply:?}");
        let (address, ask) = (
            self.kafka.direct_bootstrap(),
            GetTelemetrySubscriptionsRequest::default(),
        );
        eventually(PATIENCE, async || {
            let given = raw::call(&address, &self.id, 0, &ask).await.unwrap();
            given.push_interval_ms == interval_ms as i32
                && given
                    .requested_metrics
                    .first()
                    .map_or("", |first| first.as_str())
                    == metrics
        })
        .await;
    }

    pub fn builder(&self) -> ClientBuilder {
        Client::builder(self.kafka.bootstrap()).client_id(&self.id)
    }

    /// A client that has its subscription.
    pub async fn client(&self) -> Client {
        let client = self.builder().connect().await.unwrap();
        eventually(PATIENCE, async || client.instance_id().is_some()).await;
        client
    }

    pub async fn write(&self, client: &Client, records: usize) {
        let producer = Producer::builder(client).build().unwrap();
        let topic = producer.topic(&self.topic).await.unwrap();
        for _ in 0..records {
            topic.send(Message::new().value("v")).await.unwrap();
        }
        producer.close(PATIENCE).await.unwrap();
    }

    pub fn pushes(&self) -> Vec<Value> {
        let lines = std::fs::read_to_string(SINK.join(&self.id)).unwrap_or_default();
        let whole = lines
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        whole
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Every point so far of the metrics whose names start with `name`.
    pub fn points(&self, name: &str) -> Vec<Value> {
        let (pushes, name) = (self.pushes(), format!("{PREFIX}{name}"));
        let points = pushes
            .iter()
            .flat_map(|push| push["points"].as_array().unwrap());
        let named = points.filter(|point| point["name"].as_str().unwrap().starts_with(&name));
        named.cloned().collect()
    }

    pub fn values(&self, name: &str) -> Vec<f64> {
        let value = |point: &Value| point["value"].as_f64().unwrap();
        self.points(name).iter().map(value).collect()
    }

    pub fn sum(&self, name: &str) -> f64 {
        self.values(name).iter().sum()
    }

    pub async fn last_push(&self) -> Value {
        let last = async || {
            self.pushes()
                .pop()
                .filter(|push| push["terminating"] == true)
        };
        eventually_some(PATIENCE, last).await
    }
}
