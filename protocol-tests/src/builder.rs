//! Describing a cluster, and turning that into each node's properties.

use std::collections::BTreeMap;
use std::{env, fmt};

use tokio::sync::OnceCell;

use crate::Cluster;
use crate::jvm::Jvm;

/// A release of Apache Kafka.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KafkaVersion {
    /// 4.4.0, the default.
    V4_4,
    /// 3.9.1, which has neither KIP-848 groups nor KIP-890 transactions.
    V3_9,
    /// 2.8.2, with ZooKeeper.
    V2_8,
}

impl KafkaVersion {
    /// What `HANDOVER_KAFKA` names, or else the newest.
    pub fn from_env() -> Self {
        match env::var("HANDOVER_KAFKA").as_deref() {
            Err(_) | Ok("4.4.0") => Self::V4_4,
            Ok("3.9.1") => Self::V3_9,
            Ok("2.8.2") => Self::V2_8,
            Ok(other) => panic!("HANDOVER_KAFKA is {other}, but must be 4.4.0, 3.9.1 or 2.8.2"),
        }
    }
}

impl fmt::Display for KafkaVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V4_4 => "4.4.0",
            Self::V3_9 => "3.9.1",
            Self::V2_8 => "2.8.2",
        })
    }
}

/// Short waits and small buffers, so that tests are quick and brokers cheap.
const QUICK: &[(&str, &str)] = &[
    ("auto.create.topics.enable", "false"),
    ("auto.leader.rebalance.enable", "false"),
    ("offsets.topic.num.partitions", "3"),
    ("transaction.state.log.num.partitions", "3"),
    (
        "transaction.abort.timed.out.transaction.cleanup.interval.ms",
        "1000",
    ),
    ("share.coordinator.state.topic.num.partitions", "3"),
    ("group.initial.rebalance.delay.ms", "0"),
    ("group.min.session.timeout.ms", "1000"),
    ("group.consumer.min.session.timeout.ms", "1000"),
    ("group.consumer.session.timeout.ms", "10000"),
    ("group.consumer.min.heartbeat.interval.ms", "100"),
    ("group.consumer.heartbeat.interval.ms", "500"),
    ("group.share.min.session.timeout.ms", "1000"),
    ("group.share.session.timeout.ms", "6000"),
    ("group.share.min.heartbeat.interval.ms", "100"),
    ("group.share.heartbeat.interval.ms", "500"),
    ("group.share.min.record.lock.duration.ms", "1000"),
    ("broker.heartbeat.interval.ms", "500"),
    ("broker.session.timeout.ms", "6000"),
    ("replica.fetch.backoff.ms", "100"),
    ("log.cleaner.dedupe.buffer.size", "2097152"),
    ("log.cleaner.backoff.ms", "500"),
    ("log.index.size.max.bytes", "1048576"),
    ("num.network.threads", "2"),
    ("num.io.threads", "4"),
    ("background.threads", "2"),
];

/// Describes a [`Cluster`].
#[derive(Clone)]
pub struct ClusterBuilder {
    pub(crate) brokers: i32,
    version: KafkaVersion,
    stock: bool,
    full_jit: bool,
    jvm_options: Vec<String>,
    plugins: Vec<(&'static str, &'static str)>,
    pub(crate) features: Vec<String>,
    pub(crate) listeners: Vec<Listener>,
    /// For one broker, or for every node.
    properties: Vec<(Option<i32>, String, String)>,
}

#[derive(Clone)]
pub(crate) struct Listener {
    pub name: String,
    pub protocol: String,
    pub host: String,
}

impl ClusterBuilder {
    pub(crate) fn new() -> Self {
        let builder = Self {
            brokers: 1,
            version: KafkaVersion::from_env(),
            stock: false,
            full_jit: false,
            jvm_options: Vec::new(),
            plugins: Vec::new(),
            features: Vec::new(),
            listeners: Vec::new(),
            properties: Vec::new(),
        };
        builder
            .listener("DIRECT", "PLAINTEXT", "127.0.0.1")
            .listener("PROXIED", "PLAINTEXT", "127.0.0.1")
    }

    /// The number of brokers, with ids from 1. Several get a separate controller, so that any can be killed.
    pub fn brokers(mut self, brokers: i32) -> Self {
        self.brokers = brokers;
        self
    }

    /// Fixes the release, whatever `HANDOVER_KAFKA` says.
    pub fn version(mut self, version: KafkaVersion) -> Self {
        self.version = version;
        self
    }

    /// Sets a property on every node.
    pub fn property(mut self, name: &str, value: impl ToString) -> Self {
        self.properties.push((None, name.into(), value.to_string()));
        self
    }

    /// Sets a property on one broker.
    pub fn broker_property(mut self, broker: i32, name: &str, value: impl ToString) -> Self {
        self.properties
            .push((Some(broker), name.into(), value.to_string()));
        self
    }

    /// Puts broker `n`, of those asked for so far, in `rack-n`, and lets readers fetch from their own rack.
    pub fn racks(self) -> Self {
        let selector = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
        let racked = (1..=self.brokers).fold(self, |kafka, id| {
            kafka.broker_property(id, "broker.rack", format!("rack-{id}"))
        });
        racked.property("replica.selector.class", selector)
    }

    /// Formats with a feature at this level, such as `transaction.version` 1 or `group.version` 0.
    pub fn feature(mut self, name: &str, level: i16) -> Self {
        self.features.push(format!("{name}={level}"));
        self
    }

    /// Adds a listener with a security protocol such as `SASL_SSL`, advertised under `host`.
    /// `{}` in the host stands for the broker's id.
    /// It binds to 127.0.0.1, or to `::1` if that is the host. See [`Cluster::listener`].
    pub fn listener(mut self, name: &str, protocol: &str, host: &str) -> Self {
        self.listeners.push(Listener {
            name: name.into(),
            protocol: protocol.into(),
            host: host.into(),
        });
        self
    }

    /// Compiles a Java source file and puts it on the brokers' classpath.
    pub fn plugin(mut self, file_name: &'static str, source: &'static str) -> Self {
        self.plugins.push((file_name, source));
        self
    }

    /// Keeps Kafka's default settings, apart from replication factors that would not fit.
    pub fn stock(mut self) -> Self {
        self.stock = true;
        self
    }

    /// Keeps the JVM's optimising compiler and default collector, for benchmarks.
    pub fn full_jit(mut self) -> Self {
        self.full_jit = true;
        self
    }

    /// Adds an option to the nodes' JVMs.
    pub fn jvm_option(mut self, option: String) -> Self {
        self.jvm_options.push(option);
        self
    }

    /// Starts the cluster and waits until every broker serves.
    pub async fn start(self) -> Cluster {
        let version = self.version;
        let mut jvm = if self.full_jit {
            let mut jvm = Jvm::plain(version).await;
            jvm.options.extend(["-Xms1g".into(), "-Xmx1g".into()]);
            jvm
        } else {
            Jvm::quick(version).await
        };
        jvm.options.extend_from_slice(&self.jvm_options);
        if !self.plugins.is_empty() {
            jvm.add(&self.plugins).await;
        }
        self.launch(version, jvm).await
    }

    /// Everything but a node's identity, addresses and directories.
    pub(crate) fn properties_of(&self, node: i32) -> BTreeMap<String, String> {
        let mut properties = BTreeMap::new();
        let mut set = |name: &str, value: &str| properties.insert(name.into(), value.into());
        let replicas = self.brokers.min(3).to_string();
        set("offsets.topic.replication.factor", &replicas);
        set("transaction.state.log.replication.factor", &replicas);
        set(
            "share.coordinator.state.topic.replication.factor",
            &replicas,
        );
        let in_sync = self.brokers.min(2).to_string();
        set("transaction.state.log.min.isr", &in_sync);
        set("share.coordinator.state.topic.min.isr", &in_sync);
        for (name, value) in QUICK.iter().filter(|_| !self.stock) {
            set(name, value);
        }
        for (only, name, value) in &self.properties {
            if only.is_none_or(|broker| broker == node) {
                set(name, value);
            }
        }
        properties
    }
}

/// A cluster that the tests of one binary share, started by the first to need it.
pub struct Shared {
    describe: fn(ClusterBuilder) -> ClusterBuilder,
    cluster: OnceCell<Cluster>,
}

impl Shared {
    /// For a `static`: `Shared::new(|kafka| kafka.brokers(3))`.
    pub const fn new(describe: fn(ClusterBuilder) -> ClusterBuilder) -> Self {
        Self {
            describe,
            cluster: OnceCell::const_new(),
        }
    }

    /// The running cluster. It belongs to no runtime, so any test may use it.
    pub async fn get(&self) -> &Cluster {
        let start = || Box::pin((self.describe)(Cluster::builder()).start());
        self.cluster.get_or_init(start).await
    }
}

/// This test binary's shared single broker.
pub async fn kafka() -> &'static Cluster {
    static KAFKA: Shared = Shared::new(|kafka| kafka);
    KAFKA.get().await
}
