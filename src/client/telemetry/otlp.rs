//! The few messages of OpenTelemetry's `metrics.proto` that a push needs.

use std::time::SystemTime;

use bytes::BufMut;

pub(super) struct Metric {
    pub name: String,
    pub unit: &'static str,
    /// For a total, when its count began. A gauge has none.
    pub start: Option<SystemTime>,
    /// Each value, with the broker that it is about if it is about one.
    pub points: Vec<(Option<i32>, f64)>,
}

/// A `MetricsData`. `delta` says whether totals count from the last push or from the client's start.
pub(super) fn encode(metrics: &[Metric], now: SystemTime, delta: bool) -> Vec<u8> {
    let mut scope_metrics = Message::default();
    for metric in metrics {
        let mut data = Message::default();
        for (node, value) in &metric.points {
            data = data.nested(1, point(metric.start, now, *node, *value));
        }
        let named = Message::default().text(1, &metric.name);
        let named = named.text(3, metric.unit);
        let metric = match metric.start {
            None => named.nested(5, data),
            // A monotonic `Sum`, with its `AggregationTemporality`.
            Some(_) => named.nested(7, data.varint(2, if delta { 1 } else { 2 }).varint(3, 1)),
        };
        scope_metrics = scope_metrics.nested(2, metric);
    }
    let resource_metrics = Message::default().nested(2, scope_metrics);
    Message::default().nested(1, resource_metrics).0
}

/// A `NumberDataPoint`.
fn point(start: Option<SystemTime>, now: SystemTime, node: Option<i32>, value: f64) -> Message {
    let nanos = |time: SystemTime| {
        let since = time.duration_since(SystemTime::UNIX_EPOCH);
        since.map_or(0, |since| since.as_nanos() as u64)
    };
    let mut point = Message::default();
    if let Some(start) = start {
        point = point.fixed(2, nanos(start));
    }
    point = point.fixed(3, nanos(now)).fixed(4, value.to_bits());
    if let Some(node) = node {
        let any_value = Message::default().text(1, &node.to_string());
        let key_value = Message::default().text(1, "node_id").nested(2, any_value);
        point = point.nested(7, key_value);
    }
    point
}

/// Protobuf fields, by their numbers.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(mut self, field: u8, value: u64) -> Self {
        self.0.push(field << 3);
        self.put_varint(value);
        self
    }

    fn fixed(mut self, field: u8, bits: u64) -> Self {
        self.0.push(field << 3 | 1);
        self.0.put_u64_le(bits);
        self
    }

    fn text(self, field: u8, text: &str) -> Self {
        self.nested(field, Self(text.into()))
    }

    fn nested(mut self, field: u8, inner: Self) -> Self {
        self.0.push(field << 3 | 2);
        self.put_varint(inner.0.len() as u64);
        self.0.extend(inner.0);
        self
    }

    fn put_varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }
}
