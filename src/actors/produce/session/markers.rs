//! Seeing that a transaction has ended in all its partitions, before the next one begins.
//!
//! From Kafka 4.3, a coordinator takes a partition without a leader for a deleted one, and writes no
//! marker there (KAFKA-20734). The records stay open, and take the outcome of the producer's next
//! transaction in that partition. An empty transaction with the same outcome supplies the marker,
//! and does no harm where there is one. None of this takes a permission that writing does not imply.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use kafka_protocol::messages::DescribeTransactionsRequest;
use tokio::sync::mpsc;

use super::TxnSession;
use super::call::{is_ending, is_ongoing};
use super::footprint::Footprint;
use crate::actors::produce::errand::{Errand, TxnOffsets};
use crate::actors::produce::shared::Shared;
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::types::TopicPartition;
use crate::client::cluster::CommittedQuery;
use crate::client::net::Connection;

const ACTION: &str = "see the last transaction end in all its partitions";
/// The highest `metadata.version` of Kafka 4.3. The protocol has no other sign of a broker's release.
const KAFKA_4_3: i16 = 30;
/// A busy producer confirms as it begins its next transaction, and need not start twice.
const QUIET: Duration = Duration::from_millis(500);
/// An offset that is pending after so many repeats is another producer's.
const REPEATS_FOR_OFFSETS: u32 = 3;

pub(super) fn may_skip_markers(coordinator: &Connection) -> bool {
    coordinator.supported_feature("metadata.version") >= KAFKA_4_3
        && coordinator.version::<DescribeTransactionsRequest>().is_ok()
}

/// A transaction that has ended, and may lack a marker.
pub(super) struct Unconfirmed {
    footprint: Footprint,
    /// When to look, unless the next transaction comes first.
    due: Instant,
    repeats: u32,
    /// The end of a repeat went unanswered, and may have used up the epoch.
    repeat_in_doubt: bool,
}

impl TxnSession {
    pub(super) fn note_writes(&mut self, partitions: Vec<(TopicPartition, i32)>) {
        // A sink's transactions are ended by other sessions, under ids that this one has left.
        if self.pool.is_none() {
            self.footprint.partitions.extend(partitions);
        }
    }

    pub(super) fn note_offsets(&mut self, group: &str, offsets: &TxnOffsets) {
        let noted = self.footprint.offsets.entry(group.to_owned()).or_default();
        noted.extend(offsets.iter().map(|(partition, _)| partition.clone()));
    }

    /// Learns the outcome of a commit that went unanswered, which a new epoch would hide.
    pub(super) async fn note_outcome(&mut self) -> Result<()> {
        let in_doubt = self.end_in_doubt && self.footprint.is_committed;
        if !in_doubt
            || self.footprint.is_empty()
            || !may_skip_markers(&self.coordinator.connection().await?)
        {
            self.footprint.is_committed = false;
            return Ok(());
        }
        // A commit that the coordinator is still storing shows as ongoing, so that takes an answer.
        let mut found = self.describe(ACTION, |_| false).await?;
        if found.as_ref().is_some_and(is_ongoing) {
            match self.end(true).await {
                Err(error) if !error.is_retriable() => {}
                answered => return answered,
            }
            found = self.describe(ACTION, |_| false).await?;
        }
        self.footprint.is_committed =
            found.is_some_and(|found| found.transaction_state.ends_with("Commit"));
        if self.footprint.is_committed {
            self.note_end(true);
        }
        Ok(())
    }

    /// The coordinator has ended whatever was open.
    pub(super) fn note_end(&mut self, may_skip_markers: bool) {
        let footprint = std::mem::take(&mut self.footprint);
        if may_skip_markers && !footprint.is_empty() {
            self.unconfirmed = Some(Unconfirmed {
                footprint,
                due: Instant::now() + QUIET,
                repeats: 0,
                repeat_in_doubt: false,
            });
        } else if let Some(last) = &mut self.unconfirmed {
            last.repeat_in_doubt = false;
        }
    }

    /// Waits for partitions without a leader. After an error, the next call starts again.
    pub(super) async fn confirm_markers(&mut self) -> Result<()> {
        while self.unconfirmed.is_some() {
            let doubtful = self.doubtful().await;
            self.resolve(doubtful).await?;
        }
        Ok(())
    }

    pub(super) async fn confirm_at_close(&mut self) {
        if let Err(error) = self.confirm_markers().await {
            tracing::warn!(%error, "closing, though it cannot {ACTION}");
        }
    }

    /// Confirms markers meanwhile, since readers wait for them and no other transaction may come.
    pub(super) async fn next_errand(
        &mut self,
        shared: &Shared,
        errands: &mut mpsc::UnboundedReceiver<Errand>,
    ) -> Option<Errand> {
        while let Some(last) = &self.unconfirmed
            && shared.inbox.lock().gate.halt().is_none()
        {
            let when_due = async {
                let pause = last.due.saturating_duration_since(Instant::now());
                self.cluster.runtime().sleep(pause).await;
                self.doubtful().await
            };
            let doubtful = tokio::select! {
                errand = errands.recv() => return errand,
                doubtful = when_due => doubtful,
            };
            let failure = self.resolve(doubtful).await.err();
            // The engine recovers from a fence within a transaction, but not from one that keeps it from beginning.
            if let Some(fenced) = failure.filter(Error::is_fatal)
                && shared.inbox.lock().gate.is_open()
            {
                shared.fail(fenced.maybe_written(false));
            }
        }
        errands.recv().await
    }

    /// Where the last transaction may still be open. It only reads, and so may be cancelled.
    async fn doubtful(&self) -> Result<Footprint> {
        let Some(Unconfirmed { footprint, .. }) = &self.unconfirmed else {
            return Ok(Footprint::default());
        };
        self.describe(ACTION, is_ending).await?;
        let (partitions, offsets) =
            tokio::try_join!(self.disturbed(footprint), self.pending(footprint))?;
        Ok(Footprint {
            partitions,
            offsets,
            is_committed: footprint.is_committed,
        })
    }

    async fn resolve(&mut self, doubtful: Result<Footprint>) -> Result<()> {
        let Some(mut last) = self.unconfirmed.take() else {
            return Ok(());
        };
        let repeated = match doubtful {
            Ok(doubtful) => self.repeat(&mut last, &doubtful).await.map(|()| doubtful),
            Err(error) => Err(error),
        };
        last.due = Instant::now() + QUIET;
        match repeated {
            // The new markers can be skipped too.
            Ok(next) => {
                (last.footprint, last.repeats) = (next, last.repeats + 1);
                if last.repeats >= REPEATS_FOR_OFFSETS {
                    last.footprint.offsets.clear();
                }
                self.unconfirmed = (!last.footprint.is_empty()).then_some(last);
            }
            Err(error) if is_passing(&error) => {
                self.unconfirmed = Some(last);
                return Err(error);
            }
            // Asking again would get the same refusal, and stop this producer for good.
            Err(error) => {
                if !std::mem::replace(&mut self.has_warned, true) {
                    tracing::warn!(%error, "cannot {ACTION}");
                }
            }
        }
        Ok(())
    }

    /// Ends an empty transaction in the same places, and in the same way. It takes no new epoch
    /// first, since asking for one would abort the transaction of a successor to this id.
    async fn repeat(&mut self, last: &mut Unconfirmed, doubtful: &Footprint) -> Result<()> {
        if last.repeat_in_doubt {
            self.end_repeat(last).await?;
        }
        let Some(enrolment) = self.current.filter(|_| !doubtful.is_empty()) else {
            return Ok(());
        };
        tracing::info!(
            transactional_id = self.id.as_str(),
            committed = doubtful.is_committed,
            "ending a transaction again, since a change of leader may have cost it a marker"
        );
        // Otherwise the next transaction could start from the old epochs, and be doubted too.
        self.cluster.refresh();
        let partitions = Vec::from_iter(doubtful.partitions.keys().cloned());
        if !partitions.is_empty() {
            self.add_partitions(enrolment, &partitions).await?;
        }
        for group in doubtful.offsets.keys() {
            self.add_group(enrolment, group).await?;
        }
        self.end_repeat(last).await
    }

    async fn end_repeat(&mut self, last: &mut Unconfirmed) -> Result<()> {
        (self.started, self.end_in_doubt) = (true, last.repeat_in_doubt);
        let ended = self.end(last.footprint.is_committed).await;
        // Whatever came of it, the user's next commit or abort is not about this transaction.
        last.repeat_in_doubt = std::mem::take(&mut self.end_in_doubt);
        (self.started, self.footprint.is_committed) = (false, false);
        ended
    }

    /// The coordinator is asked, because its own view of the leaders decided what it skipped.
    async fn disturbed(&self, footprint: &Footprint) -> Result<BTreeMap<TopicPartition, i32>> {
        if footprint.partitions.is_empty() {
            return Ok(BTreeMap::new());
        }
        let ask = || async {
            let request = |_| footprint.metadata_request();
            footprint.disturbed(&self.coordinator.call(request).await?)
        };
        self.cluster.retry(ACTION, ask).await
    }

    /// The groups that still hold an offset back. Few users may describe the topic of offsets.
    async fn pending(
        &self,
        footprint: &Footprint,
    ) -> Result<BTreeMap<String, BTreeSet<TopicPartition>>> {
        let mut pending = BTreeMap::new();
        for (group_id, partitions) in &footprint.offsets {
            let listed = Vec::from_iter(partitions.iter().cloned());
            let query = CommittedQuery {
                group_id,
                partitions: Some(&listed),
                require_stable: true,
            };
            let ask = || async {
                match query.ask(&self.groups[group_id]).await {
                    Ok(_) => Ok(false),
                    Err(error) if error.code() == Some(ErrorCode::UNSTABLE_OFFSET_COMMIT) => {
                        Ok(true)
                    }
                    Err(error) if error.is_retriable() => Err(error),
                    // A forbidden partition hides what holds for the rest. A forbidden group took no offset.
                    Err(error) => Ok(error.partition().is_some()),
                }
            };
            if self.cluster.retry(ACTION, ask).await? {
                pending.insert(group_id.clone(), partitions.clone());
            }
        }
        Ok(pending)
    }
}

/// A fenced producer may take its id back, and a topic that was just deleted is left out next time.
fn is_passing(error: &Error) -> bool {
    error.is_retriable() || matches!(error.kind(), ErrorKind::Fenced | ErrorKind::UnknownTopic)
}
