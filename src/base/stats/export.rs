//! The same figures through the `metrics` facade.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use metrics::{Label, counter, gauge, histogram};

use super::{Counters, Stats};
use crate::base::types::TopicPartition;

const INTERVAL: Duration = Duration::from_secs(1);

pub(super) fn record_latency(request: &str, time: Duration) {
    histogram!("handover_request_latency_seconds", "request" => request.to_owned()).record(time);
}

/// Publishes until the future is dropped. Totals go out as increments, so that clients which share
/// an id add up, and a new client does not set a series back.
pub(crate) fn publish(counters: Arc<Counters>, client_id: String) -> impl Future<Output = ()> {
    let mut exporter = Exporter {
        last: counters.snapshot(),
        counters,
        client: Label::new("client_id", client_id),
    };
    async move {
        loop {
            tokio::time::sleep(INTERVAL).await;
            exporter.publish(exporter.counters.snapshot());
        }
    }
}

struct Exporter {
    counters: Arc<Counters>,
    client: Label,
    last: Stats,
}

impl Exporter {
    fn publish(&mut self, now: Stats) {
        let labels = || vec![self.client.clone()];
        for ((name, total), (_, before)) in now.totals().into_iter().zip(self.last.totals()) {
            counter!(format!("handover_{name}_total"), labels())
                .increment(total.saturating_sub(before));
        }
        for (name, level) in now.levels() {
            gauge!(format!("handover_{name}"), labels()).set(level as f64);
        }
        // The facade cannot remove a series, and a revoked partition's last lag would alert for ever.
        let before = self
            .last
            .lag
            .known
            .keys()
            .chain(self.last.lag.unknown.keys());
        let mut lags = BTreeMap::from_iter(before.map(|partition| (partition, 0.0)));
        lags.extend(now.lag.known.iter().map(|(p, lag)| (p, *lag as f64)));
        lags.extend(now.lag.unknown.keys().map(|p| (p, f64::NAN)));
        for (partition, lag) in lags {
            gauge!("handover_consumer_lag", self.labels_of(partition)).set(lag);
        }
        self.last = now;
    }

    fn labels_of(&self, partition: &TopicPartition) -> Vec<Label> {
        vec![
            self.client.clone(),
            Label::new("topic", partition.topic().to_owned()),
            Label::new("partition", partition.partition().to_string()),
        ]
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        let last = Stats {
            producer_buffer_bytes: 0,
            consumer_buffer_bytes: 0,
            lag: Default::default(),
            ..self.counters.snapshot()
        };
        self.publish(last);
    }
}
