//! The cluster as a test sees it: starting it, changing it and making it fail.

use std::fmt;
use std::sync::Arc;

use kafka_protocol::messages::{ApiKey, TopicName};

use super::call::Outcome;
use super::server::Server;
use super::state::{Shared, State};
use super::topics::Topics;
use super::transaction::Phase;
use crate::protocol::wire::topic_name;
use crate::{Error, ErrorCode, ErrorKind, Result};

const MAX_BROKERS: usize = 64;

/// Brokers on loopback that keep everything in memory.
///
/// The cluster runs on a thread of its own, so it suits any executor or none. Dropping it stops
/// the brokers and discards their data.
pub struct Cluster {
    server: Server,
    pub(super) shared: Arc<Shared>,
    bootstrap: String,
}

/// A kind of request, for [`Cluster::fail_next`] and [`Cluster::lose_next_reply`]. The names are Kafka's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Api {
    /// Writing records.
    Produce = ApiKey::Produce as isize,
    /// Reading records.
    Fetch = ApiKey::Fetch as isize,
    /// Looking up an offset by time, or an end of a log.
    ListOffsets = ApiKey::ListOffsets as isize,
    /// Describing topics.
    Metadata = ApiKey::Metadata as isize,
    /// Committing a group's offsets.
    OffsetCommit = ApiKey::OffsetCommit as isize,
    /// Reading a group's offsets.
    OffsetFetch = ApiKey::OffsetFetch as isize,
    /// Finding the broker in charge of a group or a transactional id.
    FindCoordinator = ApiKey::FindCoordinator as isize,
    /// Joining a group.
    JoinGroup = ApiKey::JoinGroup as isize,
    /// Staying in a group.
    Heartbeat = ApiKey::Heartbeat as isize,
    /// Receiving an assignment.
    SyncGroup = ApiKey::SyncGroup as isize,
    /// Creating topics.
    CreateTopics = ApiKey::CreateTopics as isize,
    /// Getting a producer id.
    InitProducerId = ApiKey::InitProducerId as isize,
    /// Committing or aborting a transaction.
    EndTxn = ApiKey::EndTxn as isize,
    /// Committing offsets inside a transaction.
    TxnOffsetCommit = ApiKey::TxnOffsetCommit as isize,
    /// Joining or staying in a KIP-848 group.
    ConsumerGroupHeartbeat = ApiKey::ConsumerGroupHeartbeat as isize,
    /// Joining or staying in a share group.
    ShareGroupHeartbeat = ApiKey::ShareGroupHeartbeat as isize,
    /// Taking records in a share group, which also carries verdicts.
    ShareFetch = ApiKey::ShareFetch as isize,
    /// Sending verdicts or renewals by themselves.
    ShareAcknowledge = ApiKey::ShareAcknowledge as isize,
}

impl Cluster {
    /// Starts three brokers on ports that the system chooses.
    pub fn start() -> Result<Self> {
        Self::with_brokers(3)
    }

    /// Starts between 1 and 64 brokers, with ids from 0.
    pub fn with_brokers(brokers: usize) -> Result<Self> {
        if !(1..=MAX_BROKERS).contains(&brokers) {
            return Err(Error::config(format!(
                "a test cluster has 1 to {MAX_BROKERS} brokers, not {brokers}"
            )));
        }
        let (server, shared) = Server::start(brokers).map_err(|cause| {
            let message = format!("cannot start a test cluster on loopback: {cause}");
            Error::new(ErrorKind::Network, message)
        })?;
        let addresses: Vec<_> = (shared.state.lock().ports.iter())
            .map(|port| format!("{}:{port}", super::call::HOST))
            .collect();
        let bootstrap = addresses.join(",");
        Ok(Self {
            server,
            shared,
            bootstrap,
        })
    }

    /// The brokers' addresses, separated by commas, as any Kafka client takes them.
    pub fn bootstrap(&self) -> &str {
        &self.bootstrap
    }

    /// Creates a topic with default settings and its leaders spread over the brokers.
    pub fn create_topic(&self, topic: &str, partitions: i32) -> Result<()> {
        self.change("create", topic, |topics, name| {
            let created = topics.plan(name, partitions, 1)?;
            topics.insert(name, created);
            Ok(())
        })
    }

    /// Grows a topic to `total` partitions.
    pub fn add_partitions(&self, topic: &str, total: i32) -> Result<()> {
        self.change("add partitions to", topic, |topics, name| {
            topics.grow(name, total, false)
        })
    }

    /// Hands a partition to the next broker under a new leader epoch, and returns that broker's id.
    pub fn move_leader(&self, topic: &str, partition: i32) -> Result<i32> {
        let action = format!("move the leader of partition {partition} of");
        self.change(&action, topic, |topics, name| {
            topics.move_leader(name, partition)
        })
    }

    /// Closes every open connection. Requests in flight may have taken effect but get no reply.
    pub fn drop_connections(&self) {
        self.server.drop_connections();
    }

    /// Answers the next request of this kind, from any client, with `code` instead of serving it.
    ///
    /// Calls queue up: make three to fail three requests.
    pub fn fail_next(&self, api: Api, code: ErrorCode) {
        self.shared.state.lock().faults.push((api as i16, code));
    }

    /// Serves the next request of this kind, and closes its connection in place of the reply. The
    /// client cannot tell whether it took effect.
    pub fn lose_next_reply(&self, api: Api) {
        self.shared.state.lock().lost_replies.push(api as i16);
    }

    /// Starts an outage: every connection is closed, and so is each new one until [`bring_up`](Self::bring_up).
    /// The data stays, and sessions and transactions go on timing out.
    pub fn take_down(&self) {
        self.shared.state.lock().is_down = true;
        self.drop_connections();
    }

    /// Ends an outage.
    pub fn bring_up(&self) {
        self.shared.state.lock().is_down = false;
    }

    /// Forgets every transactional id that has no transaction open, as Kafka does after a week
    /// without use.
    pub fn expire_transactional_ids(&self) {
        let transactions = &mut self.shared.state.lock().transactions;
        transactions.retain(|_, transaction| matches!(transaction.phase, Phase::Ongoing(_)));
    }

    pub(super) fn change<T>(
        &self,
        action: &str,
        topic: &str,
        change: impl FnOnce(&mut Topics, &TopicName) -> Outcome<T>,
    ) -> Result<T> {
        let name = topic_name(topic);
        let outcome = self
            .shared
            .update(|State { topics, .. }| change(topics, &name));
        outcome.map_err(|code| Error::broker(code, format_args!("{action} topic {topic}")))
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster")
            .field("bootstrap", &self.bootstrap)
            .finish_non_exhaustive()
    }
}
