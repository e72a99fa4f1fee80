//! An in-memory Kafka cluster for tests, with no Docker and no JVM.
//!
//! A [`Cluster`] speaks Kafka's protocol on loopback, so the code under test is the code that
//! ships. It serves topics, idempotent produce, fetch, offsets, transactions, and groups of all three
//! kinds. It has no storage, replication, retention, compaction, TLS, SASL, ACLs or quotas.
//!
//! A test feeds input, injects a fault, runs the code, and awaits its output:
//!
//! ```
//! use handover::testing::{Api, Cluster};
//! use handover::{Client, Message, Producer};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> handover::Result<()> {
//! let cluster = Cluster::start()?;
//! cluster.create_topic("orders", 1)?;
//! cluster.feed("orders", [Message::new().value("tea")])?;
//! cluster.lose_next_reply(Api::Produce);
//!
//! let producer = Producer::builder(&Client::connect(cluster.bootstrap()).await?).build()?;
//! producer.send_and_wait("orders", Message::new().value("rice")).await?;
//!
//! assert_eq!(cluster.await_values("orders", 2).await?, ["tea", "rice"]);
//! # Ok(()) }
//! ```

mod admin;
mod call;
mod classic;
mod cluster;
mod commits;
mod coordinator;
mod dispatch;
mod group;
mod heartbeats;
mod helpers;
mod log;
mod offsets;
mod queue;
mod records;
mod roster;
mod server;
mod settings;
mod shares;
mod state;
#[cfg(test)]
mod tests;
mod topics;
mod transaction;
mod txn_coordinator;

pub use self::cluster::{Api, Cluster};
