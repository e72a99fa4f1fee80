//! Seeing that a transaction has ended in all its partitions, before the next one begins.
//!
//! From Kafka 4.3, a coordinator takes a partition without a leader for a deleted one, and writes no
//! marker there (KAFKA-20734). The records stay open, and take the outcome of the producer's next
//! transaction in that partition. An empty transaction with the same outcome supplies the marker,
//! and does no harm where there is one. None of this takes a permission that writing does not imply.

use std::collections::BTreeMap;
use std::slice;
use std::time::Duration;

use kafka_protocol::messages::DescribeTransactionsRequest;
use tokio::sync::mpsc;

use super::TxnSession;
use super::call::is_ending;
use super::footprint::Footprint;
use crate::actors::produce::errand::Errand;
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

pub(super) fn may_skip_markers(coordinator: &Connection) -> bool {
    coordinator.supported_feature("metadata.version") >= KAFKA_4_3
        && coordinator.version::<DescribeTransactionsRequest>().is_ok()
}

impl TxnSession {
    /// A sink's transactions are ended by other sessions, under ids that this one has left.
    fn watches_markers(&self) -> bool {
        self.may_skip_markers && self.pool.is_none()
    }

    pub(super) fn note_partitions(&mut self, partitions: &[TopicPartition]) {
        if !self.watches_markers() {
            return;
        }
        let known = self.cluster.snapshot();
        for partition in partitions {
            let epoch = known.partition(partition).map_or(-1, |it| it.leader_epoch);
            (self.footprint.partitions.entry(partition.clone())).or_insert(epoch);
        }
    }

    pub(super) fn note_offset(&mut self, group: &str, partition: &TopicPartition) {
        if self.watches_markers() {
            (self.footprint.offsets).insert(group.to_owned(), partition.clone());
        }
    }

    /// Learns the outcome of a commit that went unanswered, which a new epoch would hide.
    pub(super) async fn note_outcome(&mut self) -> Result<()> {
        if self.end_in_doubt && !self.footprint.is_empty() {
            let found = self.describe(ACTION, |_| false).await?;
            self.footprint.is_committed |=
                found.is_some_and(|found| found.transaction_state.ends_with("Commit"));
        }
        Ok(())
    }

    pub(super) fn note_end(&mut self) {
        let footprint = std::mem::take(&mut self.footprint);
        if !footprint.is_empty() {
            self.unconfirmed = Some(footprint);
        }
    }

    /// Waits for leaders, as an older coordinator would. After an error, the next call starts again.
    pub(super) async fn confirm_markers(&mut self) -> Result<()> {
        while self.unconfirmed.is_some() {
            let doubtful = self.doubtful().await;
            self.resolve(doubtful).await?;
        }
        Ok(())
    }

    /// Confirms markers meanwhile, since readers wait for them and no other transaction may come.
    pub(super) async fn next_errand(
        &mut self,
        shared: &Shared,
        errands: &mut mpsc::UnboundedReceiver<Errand>,
    ) -> Option<Errand> {
        while self.unconfirmed.is_some() && shared.inbox.lock().gate.halt().is_none() {
            let when_quiet = async {
                self.cluster.runtime().sleep(QUIET).await;
                self.doubtful().await
            };
            let doubtful = tokio::select! {
                errand = errands.recv() => return errand,
                doubtful = when_quiet => doubtful,
            };
            if let Some(fenced) = self.resolve(doubtful).await.err().filter(Error::is_fatal) {
                shared.fail(fenced.maybe_written(false));
            }
        }
        errands.recv().await
    }

    /// Where the last transaction may still be open. It only reads, and so may be cancelled.
    async fn doubtful(&self) -> Result<Footprint> {
        let Some(footprint) = &self.unconfirmed else {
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
        let repeated = match doubtful {
            Ok(doubtful) => self.repeat(&doubtful).await.map(|()| doubtful),
            Err(error) => Err(error),
        };
        self.unconfirmed = match repeated {
            // The new markers can be skipped too. Groups are not asked again, because an offset
            // that stays pending may be another producer's.
            Ok(mut next) => {
                next.offsets.clear();
                (!next.is_empty()).then_some(next)
            }
            Err(error) if is_passing(&error) => return Err(error),
            // Asking again would get the same refusal, and stop this producer for good.
            Err(error) => {
                if !std::mem::replace(&mut self.has_warned, true) {
                    tracing::warn!(%error, "cannot {ACTION}");
                }
                None
            }
        };
        Ok(())
    }

    /// Ends an empty transaction in the same places, and in the same way. It takes no new epoch
    /// first, since asking for one would abort the transaction of a successor to this id.
    async fn repeat(&mut self, doubtful: &Footprint) -> Result<()> {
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
        self.started = true;
        let ended = self.end(doubtful.is_committed).await;
        // Whatever came of it, the user's next commit or abort is not about this transaction.
        self.tainted |= self.end_in_doubt;
        (self.started, self.end_in_doubt) = (false, false);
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
    async fn pending(&self, footprint: &Footprint) -> Result<BTreeMap<String, TopicPartition>> {
        let mut pending = BTreeMap::new();
        for (group_id, partition) in &footprint.offsets {
            let query = CommittedQuery {
                group_id,
                partitions: Some(slice::from_ref(partition)),
                require_stable: true,
            };
            let ask = || async {
                match query.ask(&self.groups[group_id]).await {
                    Err(error) if error.code() == Some(ErrorCode::UNSTABLE_OFFSET_COMMIT) => {
                        Ok(true)
                    }
                    Err(error) if error.is_retriable() => Err(error),
                    // A group that refuses this took no offset either.
                    _ => Ok(false),
                }
            };
            if self.cluster.retry(ACTION, ask).await? {
                pending.insert(group_id.clone(), partition.clone());
            }
        }
        Ok(pending)
    }
}

/// A fenced producer may take its id back, and a topic that was just deleted is left out next time.
fn is_passing(error: &Error) -> bool {
    error.is_retriable() || matches!(error.kind(), ErrorKind::Fenced | ErrorKind::UnknownTopic)
}
