//! Appending when the open batch has no room, which takes the pool and the sender.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::message::Message;
use super::receipt::{BatchOutcome, Receipt};
use super::shared::Shared;
use super::tray::{OpenBatch, Rejection, State, Tray};
use crate::base::clock::epoch_millis;

impl Tray {
    /// Grows the open batch or opens another, whose buffer is sized by `expected` or else by the
    /// last batch.
    pub fn append(
        self: &Arc<Self>,
        shared: &Shared,
        message: &Message<'_>,
        size: usize,
        expected: Option<usize>,
    ) -> Result<Receipt, Rejection> {
        let mut state = self.state.lock();
        if let Some(receipt) = self.extend_locked(&mut state, shared, message, size)? {
            return Ok(receipt);
        }
        let limit = self.batch_limit.load(Relaxed).max(size);
        let expected = expected.unwrap_or(state.last_size).clamp(size, limit);
        let buffer = shared.take_buffer(expected)?;
        if let Err(error) = shared.announce_open(self) {
            shared.pool.give_back(buffer);
            return Err(Rejection::Shut(error));
        }
        state.open = Some(OpenBatch {
            room: buffer.capacity().min(limit),
            outcome: BatchOutcome::new(self.partition.partition(), self.index),
            opened: Instant::now(),
            opened_ms: epoch_millis(),
        });
        state.encoder.move_into(buffer);
        state.append(message, size).ok_or(Rejection::Full)
    }

    /// As `append`, but rather than open a batch it gives the size of the last one.
    pub fn extend(
        self: &Arc<Self>,
        shared: &Shared,
        message: &Message<'_>,
        size: usize,
    ) -> Result<Result<Receipt, usize>, Rejection> {
        let mut state = self.state.lock();
        let receipt = self.extend_locked(&mut state, shared, message, size)?;
        Ok(receipt.ok_or(state.last_size))
    }

    /// After `None`, no batch is open.
    fn extend_locked(
        self: &Arc<Self>,
        state: &mut State,
        shared: &Shared,
        message: &Message<'_>,
        size: usize,
    ) -> Result<Option<Receipt>, Rejection> {
        let Some(open) = &mut state.open else {
            return Ok(None);
        };
        let (needed, limit) = (state.encoder.size() + size, self.batch_limit.load(Relaxed));
        if needed > limit {
            state.seal(&shared.pool);
            shared.announce_filled(self);
            return Ok(None);
        }
        if needed > open.room {
            let buffer = shared.take_buffer(needed)?;
            open.room = buffer.capacity().min(limit);
            shared.pool.give_back(state.encoder.move_into(buffer));
        }
        Ok(state.append(message, size))
    }
}
