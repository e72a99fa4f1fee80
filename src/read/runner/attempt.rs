//! What happens to one record between two visits to the schedule.

use std::time::Duration;

use super::dead_letters::DeadLetters;
use crate::actors::group::Ack;
use crate::base::error::Error;
use crate::base::runtime::Runtime;
use crate::protocol::record::OwnedRecord;

/// One record that the runner has taken.
pub(super) struct Work {
    pub record: OwnedRecord,
    pub ack: Ack,
    pub attempts: u32,
}

pub(super) enum Outcome {
    /// It is handled or in the dead-letter topic.
    Finished,
    /// Its backoff is over.
    Again,
    Failed(Error),
}

/// What to do about a handler's failure.
pub(super) struct Policy {
    pub retries: u32,
    pub backoff: (Duration, Duration),
    pub dead_letters: Option<DeadLetters>,
    pub runtime: Runtime,
}

impl Policy {
    pub async fn after_failure(&self, work: &Work, why: Error) -> Outcome {
        let (partition, offset) = (work.record.partition(), work.record.offset());
        let attempts = work.attempts;
        // The next owner has attempts of its own.
        if !work.ack.is_current() {
            return Outcome::Again;
        }
        if attempts <= self.retries {
            // Endless retries are heard of, ever more rarely.
            match attempts >= 8 && attempts.is_power_of_two() {
                true => {
                    tracing::warn!(%partition, offset, attempts, %why, "a handler keeps failing")
                }
                false => tracing::debug!(%partition, offset, attempts, %why, "a handler failed"),
            }
            let (first, max) = self.backoff;
            let pause = first.saturating_mul(1 << (attempts - 1).min(30)).min(max);
            // Records that failed together should not all come back together.
            let pause = pause - pause / 1000 * fastrand::u32(0..250);
            self.runtime.sleep(pause).await;
            return Outcome::Again;
        }
        let failure = match &self.dead_letters {
            None => {
                why.advise("fix that, raise `retries`, or set `dead_letters` to go on without it")
            }
            Some(letters) => match letters.write(&work.record, attempts, &why).await {
                Ok(()) => {
                    tracing::warn!(%partition, offset, attempts, %why, "wrote a dead letter");
                    return Outcome::Finished;
                }
                Err(refusal) => why.advise(format_args!("so did its dead letter: {refusal}")),
            },
        };
        let what = format!("offset {offset} of {partition} failed in attempt {attempts}");
        Outcome::Failed(failure.context(what).at_offset(partition, offset))
    }
}
