//! Settings for a member of a consumer group.

use std::time::Duration;

/// How a group's members coordinate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupProtocol {
    /// JoinGroup and SyncGroup, which every broker has.
    Classic,
    /// KIP-848, from Kafka 4.0: the broker assigns, with no group-wide pause.
    Consumer,
}

/// How the leader of a classic group shares out partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Assignor {
    /// Contiguous ranges of each topic.
    Range,
    /// All partitions dealt in turn.
    RoundRobin,
    /// Even shares that move as little as possible; all members stop at a rebalance.
    Sticky,
    /// The same shares, and only partitions that move stop.
    CooperativeSticky,
    /// Cooperative, and keeps partitions with the same number together across topics, as joins
    /// and keyed state need. Only this crate's members have it.
    CoPartitioned,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct GroupSettings {
    pub instance_id: Option<String>,
    pub protocol: GroupProtocol,
    /// In order of preference.
    pub assignors: Vec<Assignor>,
    /// The broker-side assignor under KIP-848.
    pub remote_assignor: Option<String>,
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub max_poll_interval: Duration,
    pub auto_commit: bool,
    pub auto_commit_interval: Duration,
    /// Only a mark makes records count as processed.
    pub explicit_marks: bool,
    /// How long a revocation waits for outstanding acknowledgements.
    pub drain_timeout: Duration,
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self {
            instance_id: None,
            protocol: GroupProtocol::Classic,
            assignors: vec![
                Assignor::CooperativeSticky,
                Assignor::Range,
                Assignor::RoundRobin,
            ],
            remote_assignor: None,
            session_timeout: Duration::from_secs(45),
            heartbeat_interval: Duration::from_secs(3),
            max_poll_interval: Duration::from_secs(300),
            auto_commit: true,
            auto_commit_interval: Duration::from_secs(5),
            explicit_marks: false,
            drain_timeout: Duration::from_secs(30),
        }
    }
}
