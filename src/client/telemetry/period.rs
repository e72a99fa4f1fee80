//! What a client did between two pushes, under Kafka's standard metric names.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use kafka_protocol::messages::ApiKey;

use super::otlp::Metric;
use crate::base::stats::{Counters, Stats, Timed, Window};
use crate::client::cluster::ClusterSnapshot;

/// The time since the last push that a broker took.
pub(super) struct Period {
    client_began: SystemTime,
    began: SystemTime,
    before: Stats,
    rebalancing_before: Duration,
    windows: BTreeMap<Timed, Window>,
}

impl Period {
    pub fn first(counters: &Counters) -> Self {
        let now = SystemTime::now();
        Self {
            client_began: now,
            began: now,
            before: counters.snapshot(),
            rebalancing_before: Duration::ZERO,
            windows: BTreeMap::new(),
        }
    }

    /// The metrics so far, and the period that follows if they are delivered.
    pub fn report(
        &mut self,
        counters: &Counters,
        cluster: &ClusterSnapshot,
        now: SystemTime,
        delta: bool,
    ) -> (Vec<Metric>, Self) {
        for (what, window) in counters.timings.take() {
            self.windows.entry(what).or_default().merge(&window);
        }
        let rebalancing = self.window(|what| *what == Timed::Rebalance).total;
        let next = Self {
            client_began: self.client_began,
            began: now,
            before: counters.snapshot(),
            rebalancing_before: self.rebalancing_before + rebalancing,
            windows: BTreeMap::new(),
        };
        let mut report = Report {
            period: self,
            next: &next,
            cluster,
            delta,
            role: "",
            metrics: Vec::new(),
        };
        // A client is neither until it has acted as one, and it may be both.
        let stats = &next.before;
        let has_sent = |apis: &[&str]| apis.iter().any(|api| stats.latency().contains_key(*api));
        if stats.records_produced() > 0 || has_sent(&["InitProducerId", "Produce"]) {
            report.producer();
        }
        if has_sent(&["Fetch", "JoinGroup", "ConsumerGroupHeartbeat"]) {
            report.consumer();
        }
        (report.metrics, next)
    }

    fn window(&self, chosen: impl Fn(&Timed) -> bool) -> Window {
        let mut all = Window::default();
        let windows = self.windows.iter().filter(|(what, _)| chosen(what));
        windows.for_each(|(_, window)| all.merge(window));
        all
    }
}

struct Report<'a> {
    period: &'a Period,
    next: &'a Period,
    cluster: &'a ClusterSnapshot,
    delta: bool,
    role: &'static str,
    metrics: Vec<Metric>,
}

impl Report<'_> {
    fn producer(&mut self) {
        self.role = "producer";
        self.count("connection.creation", Stats::connections_opened);
        self.count("record.send", Stats::records_produced);
        self.count("record.error", Stats::records_failed);
        self.latency_by_node(ApiKey::Produce);
        self.latency("request.latency", ApiKey::Produce);
        self.time(
            "produce.throttle.time",
            Timed::Throttle(ApiKey::Produce as i16),
        );
        self.time("record.queue.time", Timed::Queued);
    }

    fn consumer(&mut self) {
        self.role = "consumer";
        self.count("connection.creation", Stats::connections_opened);
        self.count("fetch.manager.records.consumed", Stats::records_consumed);
        self.latency_by_node(ApiKey::Fetch);
        self.latency("fetch.manager.fetch.latency", ApiKey::Fetch);
        self.latency("coordinator.commit.latency", ApiKey::OffsetCommit);
        self.time(
            "fetch.manager.fetch.throttle.time",
            Timed::Throttle(ApiKey::Fetch as i16),
        );
        self.time("coordinator.rebalance.latency", Timed::Rebalance);
        let rebalancing = |period: &Period| millis(period.rebalancing_before);
        self.total("coordinator.rebalance.latency.total", "ms", rebalancing);

        let stats = &self.next.before;
        let assigned = stats.lag().len() + stats.lag_unknown_since().len();
        self.gauge("coordinator.assigned.partitions", assigned as f64);
        if let Some(lag) = stats.lag().values().max() {
            self.gauge("fetch.manager.records.lag.max", *lag as f64);
        }
    }

    fn count(&mut self, name: &str, figure: fn(&Stats) -> u64) {
        let (before, now) = (&self.period.before, &self.next.before);
        let seconds = (now.taken_at() - before.taken_at()).as_secs_f64();
        let rate = (figure(now) - figure(before)) as f64 / seconds.max(1e-3);
        self.gauge(&format!("{name}.rate"), rate);
        self.total(&format!("{name}.total"), "1", |at| {
            figure(&at.before) as f64
        });
    }

    fn total(&mut self, name: &str, unit: &'static str, figure: impl Fn(&Period) -> f64) {
        let (start, base) = match self.delta {
            true => (self.period.began, figure(self.period)),
            false => (self.period.client_began, 0.0),
        };
        self.add(
            name,
            unit,
            Some(start),
            vec![(None, figure(self.next) - base)],
        );
    }

    fn gauge(&mut self, name: &str, value: f64) {
        self.add(name, "1", None, vec![(None, value)]);
    }

    fn time(&mut self, name: &str, timed: Timed) {
        self.mean_and_max(name, &[(None, self.period.window(|what| *what == timed))]);
    }

    fn latency(&mut self, name: &str, api: ApiKey) {
        let is_api = |what: &Timed| matches!(what, Timed::Request(key, _) if *key == api as i16);
        self.mean_and_max(name, &[(None, self.period.window(is_api))]);
    }

    fn latency_by_node(&mut self, api: ApiKey) {
        let nodes = self.cluster.brokers.values().filter_map(|broker| {
            let timed = Timed::Request(api as i16, broker.address.to_string().into());
            Some((Some(broker.id), *self.period.windows.get(&timed)?))
        });
        self.mean_and_max("node.request.latency", &Vec::from_iter(nodes));
    }

    /// What did not happen in this period has no time, rather than a time of zero.
    fn mean_and_max(&mut self, name: &str, windows: &[(Option<i32>, Window)]) {
        let points = |figure: fn(&Window) -> f64| {
            let used = windows.iter().filter(|(_, window)| window.count > 0);
            used.map(|(node, window)| (*node, figure(window))).collect()
        };
        let mean = points(|window| millis(window.total) / window.count as f64);
        self.add(&format!("{name}.avg"), "ms", None, mean);
        self.add(
            &format!("{name}.max"),
            "ms",
            None,
            points(|window| millis(window.max)),
        );
    }

    fn add(
        &mut self,
        name: &str,
        unit: &'static str,
        start: Option<SystemTime>,
        points: Vec<(Option<i32>, f64)>,
    ) {
        if !points.is_empty() {
            self.metrics.push(Metric {
                name: format!("org.apache.kafka.{}.{name}", self.role),
                unit,
                start,
                points,
            });
        }
    }
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}
