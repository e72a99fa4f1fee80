//! The input, and the results that it must give.

use std::collections::HashMap;

use handover::{Batch, Client, Message, Producer};
use protocol_tests::{Cluster, PATIENCE};
use serde_json::Value;
use workload::Result;

const MINUTE: i64 = 60_000;
const WINDOWS: i64 = 6;

pub struct Events {
    pub topic: String,
    pub count: u64,
    /// By window start and key.
    expected: HashMap<(i64, u32), u64>,
}

impl Events {
    /// One partition, because Kafka Streams drops records as late when it repartitions several in a backfill.
    pub async fn write(kafka: &Cluster, client: &Client, count: u64, keys: u32) -> Result<Self> {
        let (name, producer) = (kafka.topic(1).await, Producer::builder(client).build()?);
        let (topic, mut rng, mut expected) = (
            producer.topic(&name).await?,
            fastrand::Rng::with_seed(1),
            HashMap::new(),
        );
        // Recent, since Kafka Streams' own topics delete old event times.
        let first =
            (std::time::UNIX_EPOCH.elapsed()?.as_millis() as i64 / MINUTE - 2 * WINDOWS) * MINUTE;
        let event = |key: u32, time: i64, n: u64| {
            format!(
                r#"{{"carrier":"key-{key}","ts":{time},"origin":"EWR","dest":"IAH","flight":{},"delay":{}}}"#,
                n % 9000,
                n % 97
            )
        };
        for n in 0..count {
            let (key, due) = (rng.u32(..keys), n as i64 * WINDOWS * MINUTE / count as i64);
            let time = first + (due - rng.i64(0..3000)).max(0);
            *expected.entry((time - time % MINUTE, key)).or_default() += 1;
            topic
                .send(Message::new().value(&event(key, time, n)))
                .await?;
        }
        // Kafka Streams closes a partition's windows only when a later record reaches that partition.
        for key in 0..200 {
            topic
                .send(Message::new().value(&event(key, first + (WINDOWS + 1) * MINUTE, 0)))
                .await?;
        }
        producer.close(PATIENCE).await?;
        Ok(Self {
            topic: name,
            count,
            expected,
        })
    }

    pub fn windows(&self) -> usize {
        self.expected.len()
    }

    /// Each window must be there once, with its count.
    pub fn check(&self, results: &[Batch]) -> Result {
        let mut missing = self.expected.clone();
        for record in results.iter().flatten() {
            let result: Value = serde_json::from_slice(record.value().unwrap_or_default())?;
            let key = result["key"]
                .as_str()
                .and_then(|key| key.strip_prefix("key-")?.parse().ok());
            let count = result["window_start"]
                .as_i64()
                .zip(key)
                .and_then(|window| missing.remove(&window));
            if count.is_none() || count != result["count"].as_u64() {
                return Err(format!("it wrote {result} where {count:?} was due").into());
            }
        }
        Ok(())
    }
}
