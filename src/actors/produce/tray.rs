//! One partition's open batch, where callers and the sender meet.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;

use super::message::Message;
use super::pool::Pool;
use super::receipt::{BatchOutcome, Receipt};
use crate::base::clock::coarse_millis;
use crate::base::error::Error;
use crate::base::types::TopicPartition;
use crate::protocol::record::{BatchEncoder, Sealed};

/// Why a record was not taken.
pub(super) enum Rejection {
    /// The budget has no room.
    Full,
    /// Our metadata has no such partition.
    NoPartition(i32),
    /// The record can never be sent.
    Invalid(Error),
    /// The producer takes no records now.
    Shut(Error),
}

/// A batch that takes no more records.
pub(super) struct Filled {
    pub sealed: Sealed,
    pub outcome: Arc<BatchOutcome>,
    pub opened: Instant,
}

/// Aligned so that threads writing to neighbouring partitions share no cache line, and in
/// declared order so that all a send touches lies at the front.
#[repr(C, align(128))]
pub(super) struct Tray {
    pub state: Mutex<State>,
    pub partition: TopicPartition,
    /// Unique within the producer, and dense.
    pub index: usize,
    /// The most bytes of records in a batch. The topic's trays share it, and it falls when a broker
    /// finds a batch too large.
    pub batch_limit: Arc<AtomicUsize>,
    pub leaderless: AtomicBool,
    /// Its last attempt failed.
    pub troubled: AtomicBool,
    /// Of the last record acknowledged; negative if there is none.
    pub last_offset: AtomicI64,
}

#[derive(Default)]
#[repr(C)]
pub(super) struct State {
    pub encoder: BatchEncoder,
    pub open: Option<OpenBatch>,
    /// Oldest first.
    filled: Vec<Filled>,
    /// The best guess at the next batch's size.
    pub last_size: usize,
}

pub(super) struct OpenBatch {
    /// The size that the batch may reach in its present buffer.
    pub room: usize,
    pub outcome: Arc<BatchOutcome>,
    pub opened: Instant,
    pub opened_ms: i64,
}

impl Tray {
    pub fn new(partition: TopicPartition, index: usize, batch_limit: Arc<AtomicUsize>) -> Self {
        Self {
            state: Mutex::default(),
            partition,
            index,
            batch_limit,
            leaderless: AtomicBool::new(false),
            troubled: AtomicBool::new(false),
            last_offset: AtomicI64::new(-1),
        }
    }

    pub fn is_healthy(&self) -> bool {
        !self.leaderless.load(Relaxed) && !self.troubled.load(Relaxed)
    }

    /// The usual case: the open batch has room for `size` more bytes.
    #[inline(always)]
    pub fn append_if_room(&self, message: &Message<'_>, size: usize) -> Option<Receipt> {
        self.state.lock().append(message, size)
    }

    /// Moves the filled batches into `out`, and with `seal` the open one too. Returns when the batch
    /// that stays open was opened.
    pub fn collect(&self, pool: &Arc<Pool>, seal: bool, out: &mut Vec<Filled>) -> Option<Instant> {
        let mut state = self.state.lock();
        if seal {
            state.seal(pool);
        }
        out.append(&mut state.filled);
        state.open.as_ref().map(|open| open.opened)
    }
}

impl State {
    #[inline(always)]
    pub fn append(&mut self, message: &Message<'_>, size: usize) -> Option<Receipt> {
        let open = self.open.as_ref()?;
        if self.encoder.size() + size > open.room {
            return None;
        }
        let timestamp = match message.timestamp {
            Some(given) => given,
            None => coarse_millis().max(open.opened_ms),
        };
        // Counted before the record is written, so that the atomic does not wait for those stores.
        let receipt = Receipt::new(open.outcome.share(), self.encoder.count(), timestamp);
        message.encode(timestamp, &mut self.encoder);
        Some(receipt)
    }

    pub fn seal(&mut self, pool: &Arc<Pool>) {
        if let Some(open) = self.open.take() {
            self.last_size = self.encoder.size();
            self.filled.push(Filled {
                sealed: std::mem::take(&mut self.encoder).seal_with(|buffer| pool.share(buffer)),
                outcome: open.outcome,
                opened: open.opened,
            });
        }
    }
}
