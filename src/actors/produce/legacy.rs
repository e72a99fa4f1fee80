//! What a transactional id's earlier holders may have left hanging, and how that has to end. No I/O.
//!
//! A coordinator remembers only an id's last transaction, and forgets it when the id is taken
//! again. So whoever takes an id looks first, and keeps what it saw. An outcome is never assumed:
//! a transaction that shows as ongoing may be a commit that is still being stored.

use std::sync::Arc;

use kafka_protocol::messages::describe_transactions_response::TransactionState;
use parking_lot::Mutex;

use crate::actors::admin::ProducerState;

#[cfg(test)]
mod tests;

/// One for each producer id, with the latest seen last. Clones share it, so what was seen outlives
/// a call that fails or is cancelled.
#[derive(Clone, Debug, Default)]
pub(crate) struct Legacies(Arc<Mutex<Vec<Legacy>>>);

#[derive(Clone, Copy, Debug)]
struct Legacy {
    producer_id: i64,
    /// The coordinator's. What is written under a later one is a successor's.
    epoch: i32,
    last: Last,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Last {
    Unknown,
    Open,
    /// With the epoch that it was written under.
    Ended(i32, Fate),
}

/// What became of a transaction that hangs in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Committed,
    Aborted,
    Forgotten,
}

impl Legacies {
    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// Takes in a coordinator's word on an id whose markers it is not writing just now.
    pub(super) fn note(&self, found: &TransactionState, epoch_per_transaction: bool) {
        let (mut all, epoch) = (self.0.lock(), i32::from(found.producer_epoch));
        let producer_id = found.producer_id.0;
        let known = find(&all, producer_id);
        if known.is_some_and(|known| known.epoch > epoch) {
            return;
        }
        let one_epoch_ago = (known.filter(|it| it.epoch + 1 == epoch)).map(|it| it.last);
        let same_epoch = (known.filter(|it| it.epoch == epoch)).map(|it| it.last);
        let written = epoch - i32::from(epoch_per_transaction);
        let last = match (found.transaction_state.as_str(), one_epoch_ago, same_epoch) {
            ("Ongoing", ..) => Last::Open,
            ("CompleteCommit", ..) => Last::Ended(written, Fate::Committed),
            // A fence or a timeout raises the epoch under the older protocol too.
            ("CompleteAbort", Some(Last::Open), _) => Last::Ended(epoch - 1, Fate::Aborted),
            ("CompleteAbort", _, Some(seen @ Last::Ended(_, Fate::Aborted))) => seen,
            ("CompleteAbort", ..) => Last::Ended(written, Fate::Aborted),
            // The id was taken, and nothing else has happened.
            ("Empty", Some(seen @ Last::Ended(..)), _) | ("Empty", _, Some(seen)) => seen,
            _ => Last::Unknown,
        };
        all.retain(|it| it.producer_id != producer_id);
        all.push(Legacy {
            producer_id,
            epoch,
            last,
        });
    }

    /// Forgets all but the `count` producer ids that were seen last.
    pub fn keep_latest(&self, count: usize) {
        let mut all = self.0.lock();
        let surplus = all.len().saturating_sub(count);
        all.drain(..surplus);
    }

    /// Whether the last transaction that was left under this producer id was committed, if that is known.
    pub(super) fn was_committed(&self, producer_id: i64) -> Option<bool> {
        match find(&self.0.lock(), producer_id)?.last {
            Last::Ended(_, fate) => Some(fate == Fate::Committed),
            Last::Unknown | Last::Open => None,
        }
    }

    /// `None` unless `producer` has a transaction open that an earlier holder left.
    pub fn fate(&self, producer: &ProducerState) -> Option<Fate> {
        producer.open_since?;
        let legacy = find(&self.0.lock(), producer.producer_id)?;
        match legacy.last {
            Last::Ended(epoch, fate) if epoch == producer.producer_epoch => Some(fate),
            _ if producer.producer_epoch > legacy.epoch => None,
            _ => Some(Fate::Forgotten),
        }
    }
}

fn find(all: &[Legacy], producer_id: i64) -> Option<Legacy> {
    all.iter().find(|it| it.producer_id == producer_id).copied()
}
