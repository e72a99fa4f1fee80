//! Records that are locked to this member until the application says what becomes of them.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::locks::{GrantId, Word};
use super::shared::Shared;
use crate::protocol::record::{Batch, OwnedRecord, Records};

/// What becomes of a record in a share group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It is processed.
    Accept,
    /// It is delivered again at once, to any member. After the group's last attempt, by default the
    /// fifth, it is rejected instead.
    Release,
    /// It cannot be processed, and is not delivered again.
    Reject,
}

/// Records of one partition that no other member gets for as long as this is kept.
///
/// Each record takes the first [`Verdict`] that it is given, from any thread. Dropping this, as `?`, a
/// panic or a cancelled future does, releases those that have none. Verdicts reach the broker in the
/// background, and [`commit`](crate::ShareConsumer::commit) waits for that.
#[must_use = "records that are dropped without a verdict are delivered again"]
pub struct Acquired {
    pub(super) batch: Batch,
    pub(super) delivery_count: u16,
    pub(super) lock: Lock,
}

impl Acquired {
    /// The records, with their partition.
    pub fn batch(&self) -> &Batch {
        &self.batch
    }

    /// The records, in offset order.
    #[inline]
    pub fn iter(&self) -> Records<'_> {
        self.batch.iter()
    }

    /// How often the group has given these records out, this time included. It may be too low: when
    /// the group's last session on a broker ends, Kafka may forget the attempt that was under way.
    pub fn delivery_count(&self) -> u16 {
        self.delivery_count
    }

    /// False once the lock is known to be gone, as after a lost connection. The records are then
    /// delivered again, so the work can be given up.
    pub fn is_locked(&self) -> bool {
        self.lock.is_held()
    }

    /// Says that work on these records goes on. Their locks are renewed for
    /// [`max_poll_interval`](crate::ShareConsumerBuilder::max_poll_interval) from the last verdict or the last
    /// such call, so only longer work needs it, such as trying again through an outage.
    pub fn renew(&self) {
        let mut state = self.lock.shared.state.lock();
        state.locks.touch(self.lock.grant, Instant::now());
    }

    /// Gives the record at `offset` its verdict. False if it has one already, or is not one of these.
    pub fn settle(&self, offset: i64, verdict: Verdict) -> bool {
        self.lock.offsets.contains(&offset) && self.lock.settle(offset..offset + 1, verdict) > 0
    }

    /// [Accepts](Verdict::Accept) every record that has no verdict yet.
    pub fn accept(self) {
        self.lock.finish(Verdict::Accept);
    }

    /// [Releases](Verdict::Release) every record that has no verdict yet.
    pub fn release(self) {
        self.lock.finish(Verdict::Release);
    }

    /// [Rejects](Verdict::Reject) every record that has no verdict yet.
    pub fn reject(self) {
        self.lock.finish(Verdict::Reject);
    }

    /// Each record with a lock of its own, whose holder reports what it drops.
    pub(crate) fn split(mut self) -> impl Iterator<Item = (OwnedRecord, Lock)> {
        let records = self.batch.iter().map(|record| {
            let offsets = record.offset()..record.offset() + 1;
            let mut lock = Lock::new(&self.lock.shared, self.lock.grant, offsets);
            lock.is_quiet = true;
            (self.batch.own(record).delivered(self.delivery_count), lock)
        });
        let records = Vec::from_iter(records);
        self.lock.offsets = 0..0;
        records.into_iter()
    }
}

impl<'a> IntoIterator for &'a Acquired {
    type Item = <Records<'a> as Iterator>::Item;
    type IntoIter = Records<'a>;

    #[inline]
    fn into_iter(self) -> Records<'a> {
        self.iter()
    }
}

impl fmt::Debug for Acquired {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acquired")
            .field("batch", &self.batch)
            .field("delivery_count", &self.delivery_count)
            .finish()
    }
}

/// The right and the duty to settle some offsets of a grant.
pub(crate) struct Lock {
    shared: Arc<Shared>,
    grant: GrantId,
    offsets: Range<i64>,
    is_quiet: bool,
}

impl Lock {
    pub(super) fn new(shared: &Arc<Shared>, grant: GrantId, offsets: Range<i64>) -> Self {
        Self {
            shared: shared.clone(),
            grant,
            offsets,
            is_quiet: false,
        }
    }

    pub fn is_held(&self) -> bool {
        let state = self.shared.state.lock();
        state.locks.is_locked(self.grant, Instant::now())
    }

    pub fn finish(mut self, verdict: Verdict) {
        let offsets = std::mem::take(&mut self.offsets);
        self.settle(offsets, verdict);
    }

    /// The driver is not woken: the next fetch takes this along, or else its timer does.
    fn settle(&self, offsets: Range<i64>, verdict: Verdict) -> usize {
        let word = match verdict {
            Verdict::Accept => Word::Accept,
            Verdict::Release => Word::Release,
            Verdict::Reject => Word::Reject,
        };
        let (now, mut state) = (Instant::now(), self.shared.state.lock());
        let count = state.locks.settle(self.grant, offsets, word, now);
        state.unsettled -= count;
        // A handler that fails quickly must not be fed the whole queue.
        if word.is_final() {
            state.appetite.add(count, now);
        }
        let is_news = state.demand.is_none() || !state.locks.losses.is_empty();
        drop(state);
        if is_news {
            self.shared.application.wake();
        }
        count
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if !self.offsets.is_empty() {
            let records = self.settle(self.offsets.clone(), Verdict::Release);
            if records > 0 && !self.is_quiet {
                tracing::warn!(
                    records,
                    "released records that were dropped with no verdict"
                );
            }
        }
    }
}
