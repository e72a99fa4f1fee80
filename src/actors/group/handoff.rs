//! Letting partitions go, at a revocation or on closing.

use std::time::{Duration, Instant};

use tokio::sync::oneshot::error::TryRecvError;

use super::commit::{CommitOutcome, due, is_for_deleted_topic};
use super::holdings::Tenures;
use super::shared::Shared;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::after;

/// The last steps with some partitions: wait for their acknowledgements, then commit.
pub(super) struct Handoff {
    pub tenures: Tenures,
    pub drain_until: Instant,
    pub commit_until: Instant,
    commit: Option<CommitOutcome>,
}

impl Handoff {
    pub fn new(tenures: Tenures, drain: Duration, commit: Duration) -> Self {
        Self {
            tenures,
            drain_until: after(drain),
            commit_until: after(drain.saturating_add(commit)),
            commit: None,
        }
    }

    pub fn is_committing(&self) -> bool {
        self.commit.is_some()
    }

    /// The result of the commit, once it is known. Even with nothing to commit, it waits for the
    /// commits that are queued already.
    pub fn step(&mut self, now: Instant, shared: &Shared, auto_commit: bool) -> Option<Result<()>> {
        if self.commit.is_none()
            && (self.drain_until <= now || self.tenures.iter().all(|t| t.is_drained()))
        {
            let mut commits = shared.commits.lock();
            let offsets = due(&self.tenures, auto_commit, false);
            if offsets.is_empty() && commits.is_empty() {
                return Some(Ok(()));
            }
            self.commit = Some(commits.push(offsets, self.commit_until));
        }
        self.commit.as_mut().and_then(settled).or_else(|| {
            let late = || {
                Error::new(
                    ErrorKind::Timeout,
                    "the last offset commit got no answer in time",
                )
            };
            (self.commit_until <= now).then(|| Err(late().maybe_written(true)))
        })
    }
}

pub(super) fn settled(outcome: &mut CommitOutcome) -> Option<Result<()>> {
    match outcome.try_recv() {
        Ok(Err(error)) if is_for_deleted_topic(&error) => Some(Ok(())),
        Ok(result) => Some(result),
        Err(TryRecvError::Empty) => None,
        Err(TryRecvError::Closed) => Some(Err(Error::closed("group member"))),
    }
}

/// An error that says what is left, if anything is.
pub(super) fn all_acknowledged(tenures: &Tenures) -> Result<()> {
    let left = tenures.iter();
    let left: Vec<_> = (left.filter_map(|t| Some((t.partition(), t.unacknowledged()?)))).collect();
    let Some(&(partition, (_, offset))) = left.first() else {
        return Ok(());
    };
    let count: usize = left.iter().map(|(_, (count, _))| count).sum();
    let message = format!(
        "{count} record{} dropped or not acknowledged in time, starting at offset {offset} of \
         {partition}; the next owner reads from there",
        if count == 1 { " was" } else { "s were" }
    );
    Err(Error::new(ErrorKind::Timeout, message).at_offset(partition, offset))
}
