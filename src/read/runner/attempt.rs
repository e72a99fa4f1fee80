//! What happens to one record between two visits to the schedule.

use std::error::Error as _;
use std::time::Duration;

use super::dead_letters::DeadLetters;
use crate::actors::group::Ack;
use crate::actors::share::Lock;
use crate::base::error::{Error, Result};
use crate::base::types::TopicPartition;
use crate::protocol::record::OwnedRecord;

/// One record that the runner has taken.
pub(super) struct Work {
    pub record: OwnedRecord,
    pub claim: Claim,
    pub attempts: u32,
}

/// What makes a record this member's to handle.
pub(super) enum Claim {
    Offset(Ack),
    Lock(Lock),
}

impl Work {
    pub fn new(record: OwnedRecord, claim: Claim) -> Self {
        Self {
            record,
            claim,
            attempts: 0,
        }
    }

    /// False once the record is to be read again, here or elsewhere.
    pub fn is_current(&self) -> bool {
        match &self.claim {
            Claim::Offset(ack) => ack.is_current(),
            Claim::Lock(lock) => lock.is_held(),
        }
    }

    pub fn size(&self) -> usize {
        let (record, length) = (&self.record, |it: Option<&[u8]>| it.map_or(0, <[u8]>::len));
        let headers = (record.headers()).map(|it| it.name_bytes().len() + length(it.value()));
        length(record.key()) + length(record.value()) + headers.sum::<usize>()
    }

    pub fn place(&self) -> (TopicPartition, i64) {
        (self.record.partition().clone(), self.record.offset())
    }

    /// Says which record and attempt the handler's error is of.
    pub fn blame(&self, why: Error) -> Error {
        let (partition, offset) = self.place();
        let what = format!(
            "offset {offset} of {partition} failed in attempt {}",
            self.attempts
        );
        why.context(what).at_offset(&partition, offset)
    }
}

/// Says of a handler's error whether another attempt may succeed.
pub(super) type RetryIf = fn(&(dyn std::error::Error + 'static)) -> bool;

/// What to do about a handler's failure.
pub(super) struct Policy {
    pub retries: u32,
    pub retry_if: RetryIf,
    pub backoff: (Duration, Duration),
    pub dead_letters: Option<DeadLetters>,
}

impl Policy {
    /// The pause before the record's next attempt, if it has one.
    pub fn pause(&self, work: &Work, why: &Error) -> Option<Duration> {
        let (partition, offset) = (work.record.partition(), work.record.offset());
        let attempts = work.attempts;
        if attempts > self.retries || !why.source().is_none_or(self.retry_if) {
            return None;
        }
        // Endless retries are heard of, ever more rarely.
        match attempts >= 8 && attempts.is_power_of_two() {
            true => tracing::warn!(%partition, offset, attempts, %why, "a handler keeps failing"),
            false => tracing::debug!(%partition, offset, attempts, %why, "a handler failed"),
        }
        let (first, max) = self.backoff;
        let pause = first.saturating_mul(1 << (attempts - 1).min(30)).min(max);
        // Records that failed together should not all come back together.
        Some(pause - pause / 1000 * fastrand::u32(0..250))
    }

    /// After the last attempt. `Ok` means that the record is in the dead-letter topic.
    pub async fn give_up(&self, work: &Work, why: Error) -> Result<()> {
        let (partition, offset) = (work.record.partition(), work.record.offset());
        let attempts = work.attempts;
        let failure = match &self.dead_letters {
            None => {
                why.advise("fix that, allow more attempts with `retries` and `retry_if`, or set `dead_letters` to go on without it")
            }
            Some(letters) => match letters.write(&work.record, attempts, &why).await {
                Ok(()) => {
                    tracing::warn!(%partition, offset, attempts, %why, "wrote a dead letter");
                    return Ok(());
                }
                Err(refusal) => why.advise(format_args!("so did its dead letter: {refusal}")),
            },
        };
        Err(work.blame(failure))
    }
}
