//! The state of one transactional id.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use kafka_protocol::messages::{GroupId, TopicName};

use super::call::Outcome;
use super::log::ProducerEpoch;
use crate::ErrorCode;
use crate::base::clock::epoch_millis;

/// What the coordinator knows of one transactional id.
pub(super) struct Transaction {
    pub producer: ProducerEpoch,
    /// Who asked for the latest epoch, so that a retry of that request is not fenced.
    pub bumped_by: Option<ProducerEpoch>,
    /// Who ended the last transaction and got the latest epoch for it, so that a retry gets the same.
    pub ended_by: Option<ProducerEpoch>,
    pub timeout: Duration,
    pub phase: Phase,
    /// When its latest transaction began, in epoch milliseconds, or -1.
    pub started_ms: i64,
}

pub(super) enum Phase {
    Empty,
    Ongoing(OpenTransaction),
    Complete { committed: bool },
}

impl Phase {
    /// As Kafka spells it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Ongoing(_) => "Ongoing",
            Self::Complete { committed: true } => "CompleteCommit",
            Self::Complete { committed: false } => "CompleteAbort",
        }
    }
}

/// What an open transaction has enlisted.
pub(super) struct OpenTransaction {
    pub deadline: Instant,
    pub partitions: BTreeSet<(TopicName, i32)>,
    pub groups: BTreeSet<GroupId>,
}

impl Transaction {
    pub fn open(&mut self, now: Instant) -> Outcome<&mut OpenTransaction> {
        if !matches!(self.phase, Phase::Ongoing(_)) {
            // Unlike Kafka, this cluster can get through two transactions in a millisecond.
            self.started_ms = epoch_millis().max(self.started_ms + 1);
            self.phase = Phase::Ongoing(OpenTransaction {
                deadline: now + self.timeout,
                partitions: BTreeSet::new(),
                groups: BTreeSet::new(),
            });
        }
        match &mut self.phase {
            Phase::Ongoing(open) => Ok(open),
            _ => Err(ErrorCode::INVALID_TXN_STATE),
        }
    }
}
