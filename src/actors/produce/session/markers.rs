//! Seeing that a transaction has ended in all its partitions, before the next one begins.
//!
//! From Kafka 4.3, a coordinator takes a partition without a leader for a deleted one, and writes no
//! marker there (KAFKA-20734). The records stay open, and take the outcome of the producer's next
//! transaction in that partition. An empty transaction with the same outcome supplies the marker,
//! and does no harm where there is one. None of this takes a permission that writing does not imply.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use kafka_protocol::messages::DescribeTransactionsRequest;

use super::TxnSession;
use super::arrears::Unconfirmed;
use super::call::{is_ending, is_ongoing};
use super::footprint::Footprint;
use crate::actors::produce::errand::Enrolment;
use crate::base::error::{ErrorCode, Result};
use crate::base::types::TopicPartition;
use crate::client::cluster::CommittedQuery;
use crate::client::net::Connection;

const ACTION: &str = "see the last transaction end in all its partitions";
/// The highest `metadata.version` of Kafka 4.3. The protocol has no other sign of a broker's release.
const KAFKA_4_3: i16 = 30;

pub(crate) fn may_skip_markers(coordinator: &Connection) -> bool {
    coordinator.supported_feature("metadata.version") >= KAFKA_4_3
        && coordinator.version::<DescribeTransactionsRequest>().is_ok()
}

impl TxnSession {
    /// Learns the outcome of a commit that went unanswered, which a new epoch would hide.
    pub(super) async fn note_outcome(&mut self) -> Result<()> {
        if self.end_in_doubt != Some(true)
            || self.arrears.present.is_empty()
            || !may_skip_markers(&self.coordinator.connection().await?)
        {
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
        if found.is_some_and(|found| found.transaction_state.ends_with("Commit")) {
            self.arrears.ended(true, true, Instant::now());
        }
        Ok(())
    }

    /// Waits for partitions without a leader. After an error, the next call starts again.
    pub(super) async fn confirm_markers(&mut self) -> Result<()> {
        while self.arrears.unconfirmed().is_some() {
            let doubtful = self.doubtful().await;
            self.resolve(doubtful).await?;
        }
        Ok(())
    }

    /// Where the last transaction may still be open. It only reads, and so may be cancelled.
    pub(super) async fn doubtful(&self) -> Result<Footprint> {
        let Some(Unconfirmed { footprint, .. }) = self.arrears.unconfirmed() else {
            return Ok(Footprint::default());
        };
        self.describe(ACTION, is_ending).await?;
        let (partitions, offsets) =
            tokio::try_join!(self.disturbed(footprint), self.pending(footprint))?;
        Ok(Footprint {
            partitions,
            offsets,
        })
    }

    pub(super) async fn resolve(&mut self, doubtful: Result<Footprint>) -> Result<()> {
        let repeated = match doubtful {
            Ok(doubtful) => self.repeat(&doubtful).await.map(|()| doubtful),
            Err(error) => Err(error),
        };
        match repeated {
            Ok(doubtful) => self.arrears.repeated(doubtful, Instant::now()),
            Err(error) if self.arrears.outlasts(&error, Instant::now()) => return Err(error),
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
    async fn repeat(&mut self, doubtful: &Footprint) -> Result<()> {
        let Some(last) = self.arrears.unconfirmed() else {
            return Ok(());
        };
        let commit = last.is_committed;
        if let Some(enrolment) = self.current.filter(|_| last.repeat_in_doubt) {
            self.end_repeat(enrolment, commit, true).await?;
        }
        let Some(enrolment) = self.current.filter(|_| !doubtful.is_empty()) else {
            return Ok(());
        };
        tracing::info!(
            transactional_id = self.id.as_str(),
            committed = commit,
            "ending a transaction again, since a change of leader may have cost it a marker"
        );
        // Otherwise the next transaction could start from the old epochs, and be doubted too.
        self.client.cluster().refresh();
        let partitions = Vec::from_iter(doubtful.partitions.keys().cloned());
        if !partitions.is_empty() {
            self.add_partitions(enrolment, &partitions).await?;
        }
        for group in doubtful.offsets.keys() {
            self.add_group(enrolment, group).await?;
        }
        self.end_repeat(enrolment, commit, false).await
    }

    async fn end_repeat(&mut self, at: Enrolment, commit: bool, mut in_doubt: bool) -> Result<()> {
        let ended = self.send_end(at, commit, &mut in_doubt).await;
        if ended.is_err() && in_doubt {
            self.arrears.repeat_unanswered();
        }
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
        self.client.cluster().retry(ACTION, ask).await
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
            if self.client.cluster().retry(ACTION, ask).await? {
                pending.insert(group_id.clone(), partitions.clone());
            }
        }
        Ok(pending)
    }
}
