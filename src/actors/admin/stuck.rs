//! Finding and ending the transactions that hold a partition's readers back.

use std::time::Duration;

use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::{InitProducerIdRequest, WriteTxnMarkersRequest};

use super::batch::{Target, accepted, present};
use super::{Admin, ProducerState};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::types::TopicPartition;
use crate::protocol::wire;

/// A transaction that has records in a partition, and has not ended there.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpenTransaction {
    /// The partition.
    pub partition: TopicPartition,
    /// The offset of its first record there, which committed readers cannot pass.
    pub first_offset: i64,
    /// Its producer.
    pub producer: ProducerState,
    /// `None` if no coordinator owns up to it. Then it hangs and will never end by itself, unless
    /// this user merely may not describe its id.
    pub transactional_id: Option<String>,
    /// Whether its coordinator is already committing or aborting it.
    pub is_ending: bool,
}

impl OpenTransaction {
    fn is_of(&self, producer: &ProducerState) -> bool {
        producer.producer_id == self.producer.producer_id
            && producer.open_since == Some(self.first_offset)
    }
}

impl Admin {
    /// The transactions that are open in these partitions, the oldest of each first. Needs Kafka 3.0.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn open_transactions(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<Vec<OpenTransaction>> {
        let found = self.open_with_timeouts(partitions).await?;
        Ok(found.into_iter().map(|(open, _)| open).collect())
    }

    /// The timeout is zero for a transaction that no coordinator knows.
    async fn open_with_timeouts(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<Vec<(OpenTransaction, Duration)>> {
        let mut open = Vec::new();
        for (partition, producers) in partitions
            .iter()
            .zip(self.describe_producers(partitions).await)
        {
            open.extend(producers?.into_iter().filter_map(|producer| {
                let open = OpenTransaction {
                    partition: partition.clone(),
                    first_offset: producer.open_since?,
                    producer,
                    transactional_id: None,
                    is_ending: false,
                };
                Some((open, Duration::ZERO))
            }));
        }
        if open.is_empty() {
            return Ok(open);
        }
        let producers = open.iter().map(|(it, _)| it.producer.producer_id);
        let listed = self.transactions_of(producers).await?;
        let ids = Vec::from_iter(listed.iter().map(|it| it.id.as_str()));
        for (id, found) in ids.iter().zip(self.describe_transactions(&ids).await) {
            let found = found?;
            for (open, timeout) in open.iter_mut().filter(|(it, _)| {
                it.producer.producer_id == found.producer_id
                    && found.partitions.binary_search(&it.partition).is_ok()
            }) {
                open.transactional_id = Some(id.to_string());
                open.is_ending = found.state != "Ongoing";
                *timeout = found.timeout;
            }
        }
        if open.iter().any(|(it, _)| it.transactional_id.is_none()) {
            self.require_coordinators().await?;
        }
        // One that ended while its coordinator was asked must not pass for hanging.
        let partitions = Vec::from_iter(open.iter().map(|(it, _)| it.partition.clone()));
        let mut lasting = Vec::new();
        for ((open, timeout), producers) in open
            .into_iter()
            .zip(self.describe_producers(&partitions).await)
        {
            if producers?.iter().any(|producer| open.is_of(producer)) {
                lasting.push((open, timeout));
            }
        }
        lasting.sort_by_key(|(it, _)| (it.partition.clone(), it.first_offset));
        Ok(lasting)
    }

    /// No broker lists the ids of a coordinator that is down, so its live transactions would pass for hanging.
    async fn require_coordinators(&self) -> Result<()> {
        let found = self.look_up("__transaction_state").await?;
        let mut partitions = found.iter().flat_map(|topic| topic.partitions());
        match partitions.any(|partition| partition.leader().is_none()) {
            true => Err(Error::broker(
                ErrorCode::COORDINATOR_NOT_AVAILABLE,
                "tell whether a transaction hangs",
            )
            .advise("a partition of __transaction_state has no leader: restore its brokers")),
            false => Ok(()),
        }
    }

    /// Aborts each transaction, unless it has ended or is ending. One with a transactional id is
    /// aborted in all its partitions and its producer is fenced, though a commit that comes first
    /// stands. One without is aborted in its partition alone, which takes Alter on the cluster.
    ///
    /// # Cancel safety
    /// Some or all may be aborted even so.
    pub async fn abort_transactions(&self, transactions: &[OpenTransaction]) -> Vec<Result<()>> {
        let (mut results, mut fenced) = (Vec::new(), Vec::new());
        for open in transactions {
            let id = open.transactional_id.as_ref();
            let result = match id.is_some() && fenced.contains(&id) {
                true => Ok(()),
                false => self.end(open, false).await,
            };
            fenced.extend(result.is_ok().then_some(id));
            results.push(result);
        }
        results
    }

    /// Commits each hanging transaction in its partition alone, which takes Alter on the cluster. This
    /// is for one that was committed and whose marker Kafka skipped; nothing here can check that.
    /// One that has a transactional id is refused, since only its producer knows whether it is whole.
    ///
    /// # Cancel safety
    /// Some or all may be committed even so.
    pub async fn commit_hanging_transactions(
        &self,
        transactions: &[OpenTransaction],
    ) -> Vec<Result<()>> {
        let mut results = Vec::new();
        for open in transactions {
            results.push(self.end(open, true).await);
        }
        results
    }

    async fn end(&self, open: &OpenTransaction, commit: bool) -> Result<()> {
        let OpenTransaction {
            partition,
            first_offset,
            producer,
            ..
        } = open;
        let action = ending(partition, *first_offset, commit);
        if let Some(id) = open.transactional_id.as_ref().filter(|_| commit) {
            let message = format!("could not {action}: it does not hang, and is for `{id}` to end");
            return Err(Error::usage(message).at(partition));
        }
        let now = self
            .open_with_timeouts(std::slice::from_ref(partition))
            .await?;
        let Some((_, timeout)) = now.into_iter().find(|(now, _)| {
            open.is_of(&now.producer)
                && now.transactional_id == open.transactional_id
                && !now.is_ending
        }) else {
            let message = format!("could not {action}: it has ended, or is ending, by itself");
            return Err(Error::usage(message).at(partition));
        };
        if let Some(id) = &open.transactional_id {
            // The coordinator waits for its own log only as long as the request's timeout, so
            // this gives the one that it has allowed before.
            let request = InitProducerIdRequest::default()
                .with_transactional_id(Some(wire::text(id).into()))
                .with_transaction_timeout_ms(wire::millis(timeout));
            let route = (Target::Transaction(id), action.as_str());
            return self
                .ask(route, request, None, |reply| {
                    accepted(reply.error_code, &None)
                })
                .await;
        }
        self.write_marker(partition, producer, commit).await
    }

    /// Ends whatever `producer` has open in the partition, behind its coordinator's back.
    pub(crate) async fn write_marker(
        &self,
        partition: &TopicPartition,
        producer: &ProducerState,
        commit: bool,
    ) -> Result<()> {
        let action = ending(partition, producer.open_since.unwrap_or(-1), commit);
        let topic = WritableTxnMarkerTopic::default()
            .with_name(wire::topic_name(partition.topic()))
            .with_partition_indexes(vec![partition.partition()]);
        let marker = WritableTxnMarker::default()
            .with_producer_id(producer.producer_id.into())
            .with_producer_epoch(producer.producer_epoch as i16)
            .with_coordinator_epoch(producer.coordinator_epoch.unwrap_or(0))
            .with_transaction_result(commit)
            .with_topics(vec![topic]);
        let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
        self.ask(
            (Target::Leader(partition), &action),
            request,
            None,
            |reply| {
                let marker = present(reply.markers.first())?;
                let result =
                    result_of!(partition, marker.topics, name, partitions, partition_index)?;
                accepted(result.error_code, &None)
            },
        )
        .await
    }
}

fn ending(partition: &TopicPartition, offset: i64, commit: bool) -> String {
    let verb = if commit { "commit" } else { "abort" };
    format!("{verb} the transaction at offset {offset} of {partition}")
}
