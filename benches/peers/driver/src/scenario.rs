//! What is measured.

use workload::{Fields, Result};

use crate::contender::Client;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Produce,
    Consume,
    Group,
    /// A share group's member, which accepts every record.
    Queue,
    Transform,
    Latency,
    Idle,
    /// Time to the first record, to wake and to close, with the application stalled on a backlog.
    Stalled,
    /// The same while the application waits in a long poll.
    LongPoll,
}

/// How a client reaches Kafka.
#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    Plain,
    Tls,
    /// With an added round trip.
    Far,
    /// Three brokers, of which the last leads only empty partitions.
    OneIdle,
}

#[derive(Clone)]
pub struct Scenario {
    pub name: String,
    pub title: String,
    pub kind: Kind,
    pub route: Route,
    pub count: usize,
    pub size: usize,
    pub partitions: usize,
    pub keyed: bool,
    codec: &'static str,
    threads: usize,
    /// Whether the peers run it too. Those that only show how handover scales leave them out.
    peers: bool,
    pub scale: f64,
}

/// The scenarios with these names, or all of them.
pub fn select(names: &[String], scale: f64) -> Result<Vec<Scenario>> {
    let matches = |pattern: &str, scenario: &Scenario| match pattern.strip_suffix('*') {
        Some(prefix) => scenario.name.starts_with(prefix),
        None => scenario.name == pattern,
    };
    let mut all = all(scale);
    if let Some(unknown) = names
        .iter()
        .find(|name| !all.iter().any(|scenario| matches(name, scenario)))
    {
        return Err(format!("no scenario is called {unknown:?}; --list shows them").into());
    }
    all.retain(|scenario| names.is_empty() || names.iter().any(|name| matches(name, scenario)));
    Ok(all)
}

fn all(scale: f64) -> Vec<Scenario> {
    let basic = |kind, name: &str, title: &str, count| Scenario {
        name: name.into(),
        title: title.into(),
        kind,
        route: Route::Plain,
        count,
        size: 100,
        partitions: 16,
        keyed: false,
        codec: "none",
        threads: 1,
        peers: true,
        scale,
    };
    let produce = basic(Kind::Produce, "produce", "Produce", 1_500_000);
    let consume = basic(Kind::Consume, "consume", "Consume", 3_000_000);
    let mut all = produce.variants();
    all.push(
        produce.vary("threads", "4 threads share a producer", 0.6, |s| {
            s.threads = 4
        }),
    );
    all.extend(consume.variants());
    all.push(consume.vary("group", "in a group", 1.0, |s| s.kind = Kind::Group));
    all.push(consume.vary("queue", "in a share group", 1.0, |s| s.kind = Kind::Queue));
    all.extend([
        basic(
            Kind::Transform,
            "transform",
            "Exactly-once transform",
            600_000,
        ),
        basic(
            Kind::Latency,
            "latency",
            "End to end at 10,000 records/s",
            20_000,
        ),
        basic(Kind::Idle, "idle", "An idle producer and consumer", 1),
        basic(
            Kind::Stalled,
            "lifecycle-stalled",
            "Stalled on a backlog",
            1_000_000,
        ),
        Scenario {
            partitions: 1,
            ..basic(
                Kind::LongPoll,
                "lifecycle-long-poll",
                "In a 30 s long poll",
                1,
            )
        },
        // Last, because it needs a cluster of its own.
        consume.vary("idle-broker", "3 brokers, 1 idle", 0.6, |s| {
            (s.route, s.partitions) = (Route::OneIdle, 24)
        }),
    ]);
    for scenario in all.iter_mut().filter(|scenario| scenario.count > 1) {
        scenario.count = ((scenario.count as f64 * scale) as usize)
            .max(100)
            .next_multiple_of(2);
    }
    all
}

impl Scenario {
    /// What is measured both producing and consuming.
    fn variants(&self) -> Vec<Self> {
        vec![
            self.vary("100b", "100 B", 1.0, |_| ()),
            self.vary("1k", "1 KiB", 0.12, |s| s.size = 1 << 10),
            self.vary("100k", "100 KiB", 0.0014, |s| s.size = 100 << 10),
            self.vary("keyed", "keyed", 0.6, |s| s.keyed = true),
            self.vary("1p", "1 partition", 0.6, |s| s.partitions = 1),
            self.vary("160p", "keyed, 160 partitions", 0.6, |s| {
                (s.keyed, s.partitions, s.peers) = (true, 160, false)
            }),
            self.vary("1000p", "keyed, 1,000 partitions", 0.4, |s| {
                (s.keyed, s.partitions) = (true, 1000)
            }),
            self.vary("lz4", "lz4", 0.6, |s| s.codec = "lz4"),
            self.vary("zstd", "zstd", 0.5, |s| s.codec = "zstd"),
            self.vary("tls", "TLS", 0.6, |s| s.route = Route::Tls),
            self.vary("rtt", "10 ms round trip", 0.5, |s| s.route = Route::Far),
            self.vary("x10", "ten times the records", 10.0, |s| s.peers = false),
        ]
    }

    fn vary(&self, name: &str, title: &str, share: f64, change: impl FnOnce(&mut Self)) -> Self {
        let mut varied = Self {
            name: format!("{}-{name}", self.name),
            title: format!("{}, {title}", self.title),
            count: (self.count as f64 * share).round() as usize,
            ..self.clone()
        };
        change(&mut varied);
        varied
    }

    pub fn measures_throughput(&self) -> bool {
        matches!(
            self.kind,
            Kind::Produce | Kind::Consume | Kind::Group | Kind::Queue | Kind::Transform
        )
    }

    pub fn is_run_by(&self, client: Client) -> bool {
        match client {
            Client::Released | Client::Rdkafka if self.kind == Kind::Queue => false,
            Client::Handover | Client::Released => true,
            Client::HandoverC => self.codec == "zstd",
            Client::Floor => {
                self.peers
                    && matches!(self.kind, Kind::Produce | Kind::Consume)
                    && matches!(self.route, Route::Plain | Route::Far)
            }
            _ => self.peers,
        }
    }

    /// The settings that every client gets alike. Times are in milliseconds.
    pub fn job(&self) -> Fields {
        let job = Fields::default()
            .with("count", self.count)
            .with("size", self.size)
            .with("partitions", self.partitions)
            .with("keyed", self.keyed)
            .with("codec", self.codec)
            .with("threads", self.threads)
            .with("linger", 5)
            .with("request", 1_000_000)
            // Java allocates a whole batch for each partition, so a thousand need smaller ones.
            .with(
                "batch",
                if self.partitions < 1000 {
                    1_000_000
                } else {
                    32 << 10
                },
            )
            // A short wait spares clients that stall on a partition which they have finished.
            .with(
                "wait",
                if self.route == Route::OneIdle {
                    100
                } else {
                    10
                },
            );
        let duration = (2500.0 * self.scale).ceil();
        let paced = job
            .clone()
            .with("mode", "paced")
            .with("wait", 500)
            .with("linger", 0)
            .with("batch", 16 << 10);
        let lifecycle = job
            .clone()
            .with("mode", "lifecycle")
            .with("duration", duration);
        match self.kind {
            Kind::Produce => job.with("mode", "produce"),
            Kind::Consume | Kind::Group => job.with("mode", "consume"),
            Kind::Queue => job.with("mode", "queue"),
            Kind::Transform => job.with("mode", "transform"),
            Kind::Latency => paced.with("burst", 10).with("gap", 1),
            // One record ends the wait, and proves that both clients were alive.
            Kind::Idle => paced.with("burst", 1).with("gap", duration),
            Kind::Stalled => lifecycle
                .with("stalled", true)
                .with("gap", 50)
                .with("wait", 500),
            Kind::LongPoll => lifecycle
                .with("stalled", false)
                .with("gap", 30)
                .with("wait", 30_000),
        }
    }
}
