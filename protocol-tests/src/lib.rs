//! The test bed: real Apache Kafka, a fault proxy and a history checker.
//!
//! ```no_run
//! use handover::Isolation::ReadCommitted;
//! use protocol_tests::{Cluster, JavaRecord, PATIENCE, Process, Shared, eventually, kafka};
//!
//! // The body of a `#[tokio::test]`.
//! # async fn sample() {
//! let kafka = kafka().await; // One broker, shared by this test binary.
//! let topic = kafka.topic(3).await; // A fresh name, and served on return.
//! let address = kafka.bootstrap(); // For the client under test.
//!
//! let java = kafka.java().await;
//! let records = [JavaRecord::value("one").key("k").partition(0)];
//! java.produce(&topic, &[("compression.type", "lz4")], &records).await;
//! Process::run(kafka.kcat().args(["-P", "-t", &topic, "-p", "0"]), "two\n").await.success();
//!
//! eventually(PATIENCE, async || kafka.end_offsets(&topic, ReadCommitted).await[0] == 2).await;
//! assert_eq!(java.dump(&topic, ReadCommitted).await[1].text(), "two");
//!
//! // Another shared cluster, and one for this test alone.
//! static THREE: Shared = Shared::new(|kafka| kafka.brokers(3));
//! let three = THREE.get().await;
//! three.move_leader(&three.topic(1).await, 0, 2).await;
//! let own = Cluster::builder().feature("transaction.version", 1).start().await;
//! own.kill(1);
//! own.restart(1).await;
//! # }
//! ```
//!
//! | Need | Use |
//! |---|---|
//! | A cluster | [`kafka`], [`Shared`], [`ClusterBuilder`] |
//! | Topics, leaders, offsets, quotas, killing brokers | methods of [`Cluster`]; [`Cluster::call`] for any other request |
//! | Faults on the wire, old versions, the requests sent | [`Cluster::proxy`] and the [`proxy`] module |
//! | Other clients | [`Cluster::java`], [`Cluster::tool`], [`Cluster::kcat`], [`python`] |
//! | A schema registry, or any web server | [`apicurio()`], [`Site`] |
//! | Programs to run, kill and freeze | [`Process`], [`handover_cli`], [`example`] |
//! | Other Java programs | [`flink_job`], [`maven_classpath`], [`compile_java`], [`QUICK_JVM`] |
//! | Judging a run for loss, duplicates and order | [`history`]; [`chaos`] makes one under random faults |
//! | Waiting | [`eventually`], [`eventually_some`], [`within`], [`PATIENCE`] |
//!
//! Helpers panic when they fail. Brokers log to `target/kafka-logs`, and do not create topics on demand.

mod admin;
mod apicurio;
mod builder;
mod cache;
pub mod chaos;
mod cluster;
mod fakes;
mod flink;
pub mod history;
mod java;
mod jvm;
mod log;
mod process;
pub mod proxy;
mod python;
pub mod raw;
mod series;
mod site;
mod wait;

pub use admin::metadata_request;
pub use apicurio::{Apicurio, apicurio};
pub use builder::{ClusterBuilder, KafkaVersion, Shared, kafka};
pub use cache::{Port, cached, maven_classpath};
pub use cluster::Cluster;
pub use fakes::Fake;
pub use flink::flink_job;
pub use java::{Java, JavaProducer, JavaRecord, java_class};
pub use jvm::{QUICK_JVM, compile_java, kafka_jars};
pub use log::CapturedLog;
pub use process::{Output, Process, example, handover_cli};
pub use python::python;
pub use series::Series;
pub use site::{Page, Site, Visit, page};
pub use wait::{PATIENCE, eventually, eventually_some, within};

/// A name for a topic, group or client that no other test uses.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:012x}", fastrand::u64(..1 << 48))
}

/// Prints the client's `tracing` events, down to the level that `HANDOVER_LOG` names, if it is set.
pub fn init_tracing() {
    if let Ok(level) = std::env::var("HANDOVER_LOG") {
        let level: tracing::Level = level.parse().expect("HANDOVER_LOG is a level, like debug");
        let logger = tracing_subscriber::fmt().with_max_level(level);
        logger.with_test_writer().try_init().ok();
    }
}
