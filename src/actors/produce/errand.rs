//! What the session is asked to do, and what it answers the sender.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};

use super::gate::TxnStep;
use super::sequence::ProducerEpoch;
use crate::base::error::Result;
use crate::base::types::{Checkpoint, GroupMembership, TopicPartition};

pub(super) type TxnOffsets = Vec<(TopicPartition, Checkpoint)>;

pub(super) type Errands = mpsc::UnboundedReceiver<Errand>;

pub(super) enum Errand {
    Step(TxnStep, watch::Sender<Option<Result<()>>>),
    /// Add these partitions, given with their tray indexes, to the transaction.
    Enrol(Vec<(usize, TopicPartition)>),
    /// The transaction's first batches for these partitions have gone out, under these leader epochs.
    Written(Vec<(TopicPartition, i32)>),
    Offsets(GroupMembership, TxnOffsets, oneshot::Sender<Result<()>>),
    /// The transaction timeout to ask for from now on.
    Timeout(Duration),
    /// Take a new epoch between this transaction and the next.
    RenewEpoch,
    /// A topic has been opened or a sink's checkpoint is complete, so there may be markers to see to.
    LookAgain,
    /// See that the last transaction has its markers, since no other will follow. The session says
    /// what it is waiting for, and drops the sender when it is done.
    Confirm(watch::Sender<String>),
}

/// What a transaction's batches are written under.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Enrolment {
    pub identity: ProducerEpoch,
    /// KIP-890: brokers enrol partitions and groups themselves, and every transaction has an epoch.
    pub epoch_per_transaction: bool,
}

impl Enrolment {
    /// Brokers take a request from version `first` on to mean KIP-890, even if they lack it.
    pub fn version_cap(&self, first: i16) -> i16 {
        if self.epoch_per_transaction {
            i16::MAX
        } else {
            first - 1
        }
    }
}
