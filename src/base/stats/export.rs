//! The same figures through the `metrics` facade.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use metrics::{Label, counter, gauge, histogram};

use super::Counters;

const INTERVAL: Duration = Duration::from_secs(1);

/// A name after `handover_`, and the labels beside `client_id`.
type Series = (String, Vec<Label>);

/// What something has to show at one moment.
#[derive(Default)]
pub(crate) struct Figures {
    totals: HashMap<Series, u64>,
    levels: HashMap<Series, f64>,
}

impl Figures {
    pub fn total(&mut self, name: &str, labels: &[(&'static str, &str)], total: u64) {
        (self.totals).insert(series(format!("{name}_total"), labels), total);
    }

    pub fn level(&mut self, name: &str, labels: &[(&'static str, &str)], level: f64) {
        self.levels.insert(series(name.into(), labels), level);
    }
}

fn series(name: String, labels: &[(&'static str, &str)]) -> Series {
    let labels = labels
        .iter()
        .map(|(key, value)| Label::new(*key, value.to_string()));
    (name, labels.collect())
}

pub(super) fn record_latency(request: &str, time: Duration) {
    histogram!("handover_request_latency_seconds", "request" => request.to_owned()).record(time);
}

pub(super) fn record_commit(group: &str, time: Duration) {
    histogram!("handover_commit_seconds", "group" => group.to_owned()).record(time);
}

/// Publishes a client's own figures until the future is dropped.
pub(crate) fn publish_client(
    counters: Arc<Counters>,
    client_id: String,
) -> impl Future<Output = ()> {
    publish(client_id, move |figures| {
        let stats = counters.snapshot();
        for (name, total) in stats.totals() {
            figures.total(name, &[], total);
        }
        for (name, level) in stats.levels() {
            figures.level(name, &[], level as f64);
        }
        let known = stats.lag.known.iter().map(|(p, lag)| (p, *lag as f64));
        for (partition, lag) in known.chain(stats.lag.unknown.keys().map(|p| (p, f64::NAN))) {
            let number = partition.partition().to_string();
            let labels = [("topic", partition.topic()), ("partition", &number)];
            figures.level("consumer_lag", &labels, lag);
        }
    })
}

/// Publishes until the future is dropped, and then once more. Totals go out as increments, so that
/// sources with the same labels add up, and a new one does not set a series back.
pub(crate) fn publish(
    client_id: String,
    source: impl Fn(&mut Figures),
) -> impl Future<Output = ()> {
    let mut exporter = Exporter {
        source,
        client: Label::new("client_id", client_id),
        last: Figures::default(),
    };
    async move {
        loop {
            tokio::time::sleep(INTERVAL).await;
            exporter.publish(false);
        }
    }
}

struct Exporter<F: Fn(&mut Figures)> {
    source: F,
    client: Label,
    last: Figures,
}

impl<F: Fn(&mut Figures)> Exporter<F> {
    fn publish(&mut self, is_last: bool) {
        let mut now = Figures::default();
        (self.source)(&mut now);
        let labels = |own: &[Label]| [std::slice::from_ref(&self.client), own].concat();
        for (series @ (name, own), total) in &now.totals {
            let before = self.last.totals.get(series).copied().unwrap_or(0);
            counter!(format!("handover_{name}"), labels(own))
                .increment(total.saturating_sub(before));
        }
        // The facade cannot remove a series, and a revoked partition's last lag would alert for ever.
        let gone = (self.last.levels.keys()).filter(|series| !now.levels.contains_key(*series));
        for ((name, own), level) in gone.map(|series| (series, &0.0)).chain(&now.levels) {
            gauge!(format!("handover_{name}"), labels(own)).set(if is_last { 0.0 } else { *level });
        }
        self.last = now;
    }
}

impl<F: Fn(&mut Figures)> Drop for Exporter<F> {
    fn drop(&mut self) {
        self.publish(true);
    }
}
