//! Which of a writer's transactional ids may be used next, and what each token lists. No I/O.
//!
//! ```text
//! free -first record-> open -prepare-> pending -commit-> kept -a checkpoint without it-> free
//! ```
//!
//! A coordinator remembers only the last transaction of each id, and a restore asks it about every
//! transaction in the checkpoint. So a committed transaction keeps its id until a checkpoint that
//! does not list it is complete.

use std::collections::{BTreeMap, VecDeque};

use super::errand::Enrolment;
use super::prepared::PreparedTxn;

#[cfg(test)]
mod tests;

/// An id with no transaction, as this writer left it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lease {
    pub slot: u32,
    pub enrolment: Enrolment,
    /// It takes a new epoch before it is used.
    pub spent: bool,
}

#[derive(Debug)]
pub(super) struct Roster {
    max_pending: usize,
    /// The lowest is taken first, which keeps few ids, and so few sockets, in use.
    free: BTreeMap<u32, Lease>,
    open: Option<u32>,
    pending: VecDeque<PreparedTxn>,
    /// With the number of the last token that lists each.
    kept: Vec<(u64, Lease)>,
    /// The number of the last token.
    issued: u64,
}

impl Roster {
    /// How many free ids a writer needs besides the `kept` ones of its checkpoint: one to write
    /// under, those that may be pending, and as many that may be kept.
    pub fn free_needed(max_pending: usize, kept: usize) -> usize {
        1 + max_pending + max_pending.saturating_sub(kept)
    }

    pub fn new(max_pending: usize, free: Vec<Lease>, kept: Vec<Lease>) -> Self {
        Self {
            max_pending,
            free: free.into_iter().map(|lease| (lease.slot, lease)).collect(),
            open: None,
            pending: VecDeque::new(),
            kept: kept.into_iter().map(|lease| (0, lease)).collect(),
            issued: 0,
        }
    }

    /// The id for the next transaction. There is one unless `prepare` was called while full.
    pub fn open(&mut self) -> Option<Lease> {
        let (slot, lease) = self.free.pop_first()?;
        self.open = Some(slot);
        Some(lease)
    }

    pub fn free(&self) -> Vec<Lease> {
        self.free.values().copied().collect()
    }

    /// The ids that have no transaction.
    pub fn idle(&self) -> Vec<Lease> {
        let kept = self.kept.iter().map(|(_, lease)| lease);
        self.free.values().chain(kept).copied().collect()
    }

    /// A free id has had an empty transaction.
    pub fn update(&mut self, lease: Lease) {
        self.free.insert(lease.slot, lease);
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Whether a commit must come before the next `prepare`.
    pub fn is_full(&self) -> bool {
        self.pending.len() >= self.max_pending
    }

    /// Leaves the open transaction for the next token, and returns its slot.
    pub fn prepare(&mut self, enrolment: Enrolment, started_ms: i64) -> Option<u32> {
        let slot = self.open.take()?;
        self.pending.push_back(PreparedTxn {
            token: self.issued + 1,
            slot,
            enrolment,
            started_ms,
        });
        Some(slot)
    }

    /// The next token's number and transactions.
    pub fn issue(&mut self) -> (u64, Vec<PreparedTxn>) {
        self.issued += 1;
        (self.issued, self.pending.iter().copied().collect())
    }

    /// The checkpoint with this token is complete. Returns the transactions to commit, in order.
    pub fn complete(&mut self, token: u64) -> Vec<PreparedTxn> {
        let released = self.kept.extract_if(.., |(last, _)| *last < token);
        (self.free).extend(released.map(|(_, lease)| (lease.slot, lease)));
        let due = self.pending.iter().filter(|txn| txn.token <= token);
        due.copied().collect()
    }

    /// The pending transaction in `slot` is committed, which has left its id at `enrolment`.
    pub fn committed(&mut self, slot: u32, enrolment: Enrolment) {
        self.pending.retain(|txn| txn.slot != slot);
        // Under one epoch for two transactions, the first one's token would end the second.
        let spent = !enrolment.epoch_per_transaction;
        let lease = Lease {
            slot,
            enrolment,
            spent,
        };
        self.kept.push((self.issued, lease));
    }
}
