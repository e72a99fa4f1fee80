//! Transactions as their coordinators see them, and producers as partitions see them.

use std::time::Duration;

use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::{
    DescribeProducersRequest, DescribeTransactionsRequest, ListTransactionsRequest,
};

use super::batch::{Target, accepted, present};
use super::{Admin, per_topic};
use crate::base::error::Result;
use crate::base::types::TopicPartition;
use crate::protocol::wire;

/// One line of [`Admin::list_transactions`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct TransactionListing {
    /// The transactional id.
    pub id: String,
    /// The number by which partitions know its producer.
    pub producer_id: i64,
    /// The broker's word for its state, such as `Ongoing` or `CompleteCommit`.
    pub state: String,
}

/// The latest transaction of a transactional id.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransactionDescription {
    /// The broker's word for its state, such as `Ongoing` or `CompleteCommit`.
    pub state: String,
    /// The number by which partitions know its producer.
    pub producer_id: i64,
    /// That producer's epoch.
    pub producer_epoch: i16,
    /// When it began, in epoch milliseconds.
    pub started: Option<i64>,
    /// How long after that its coordinator aborts it.
    pub timeout: Duration,
    /// The partitions in which it has not ended yet, sorted.
    pub partitions: Vec<TopicPartition>,
}

/// What a partition remembers of an idempotent or transactional producer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProducerState {
    /// The producer's number.
    pub producer_id: i64,
    /// Its epoch.
    pub producer_epoch: i32,
    /// The sequence number of its last record.
    pub last_sequence: i32,
    /// The timestamp of its last batch, in epoch milliseconds.
    pub last_timestamp: i64,
    /// The epoch of the coordinator that ended its last transaction here.
    pub coordinator_epoch: Option<i32>,
    /// The first offset of its open transaction.
    pub open_since: Option<i64>,
}

impl Admin {
    /// The transactional ids that have a transaction open now, sorted. Needs Kafka 3.0.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn ongoing_transactions(&self) -> Result<Vec<String>> {
        let request =
            ListTransactionsRequest::default().with_state_filters(vec![wire::text("Ongoing")]);
        let found = self.find_transactions(request).await?;
        Ok(found.into_iter().map(|listing| listing.id).collect())
    }

    /// Every transactional id that this user may describe, sorted. Needs Kafka 3.0.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn list_transactions(&self) -> Result<Vec<TransactionListing>> {
        self.find_transactions(ListTransactionsRequest::default())
            .await
    }

    /// The transactional ids that have these producer ids now.
    pub(crate) async fn transactions_of(
        &self,
        producer_ids: impl IntoIterator<Item = i64>,
    ) -> Result<Vec<TransactionListing>> {
        let filters = producer_ids.into_iter().map(Into::into).collect();
        let request = ListTransactionsRequest::default().with_producer_id_filters(filters);
        self.find_transactions(request).await
    }

    async fn find_transactions(
        &self,
        request: ListTransactionsRequest,
    ) -> Result<Vec<TransactionListing>> {
        let replies = self
            .ask_all("list transactions", request, |reply| reply.error_code)
            .await?;
        let states = replies.iter().flat_map(|reply| &reply.transaction_states);
        let mut found = Vec::from_iter(states.map(|state| TransactionListing {
            id: state.transactional_id.to_string(),
            producer_id: state.producer_id.0,
            state: state.transaction_state.to_string(),
        }));
        found.sort();
        found.dedup_by(|a, b| a.id == b.id);
        Ok(found)
    }

    /// The latest transaction of each transactional id. Needs Kafka 3.0.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn describe_transactions(&self, ids: &[&str]) -> Vec<Result<TransactionDescription>> {
        let batch = self.batch(ids, |id| {
            (
                Target::Transaction(id),
                format!("describe the transaction of `{id}`"),
            )
        });
        batch
            .send(
                // The items of one request have one target, and so one id.
                |ids| {
                    DescribeTransactionsRequest::default()
                        .with_transactional_ids(vec![wire::text(ids[0]).into()])
                },
                |reply, _, _| {
                    let found = present(reply.transaction_states.first())?;
                    accepted(found.error_code, &None)?;
                    let mut partitions = Vec::from_iter(found.topics.iter().flat_map(|topic| {
                        (topic.partitions.iter())
                            .map(|it| TopicPartition::new(topic.topic.as_str(), *it))
                    }));
                    partitions.sort();
                    Ok(TransactionDescription {
                        state: found.transaction_state.to_string(),
                        producer_id: found.producer_id.0,
                        producer_epoch: found.producer_epoch,
                        started: Some(found.transaction_start_time_ms).filter(|time| *time >= 0),
                        timeout: Duration::from_millis(found.transaction_timeout_ms.max(0) as u64),
                        partitions,
                    })
                },
            )
            .await
    }

    /// The producers that each partition's leader remembers. Needs Kafka 2.8.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn describe_producers(
        &self,
        partitions: &[TopicPartition],
    ) -> Vec<Result<Vec<ProducerState>>> {
        let batch = self.batch(partitions, |partition| {
            (
                Target::Leader(partition),
                format!("describe the producers of {partition}"),
            )
        });
        batch
            .send(
                |partitions| {
                    let numbers = partitions.iter().map(|it| (*it, it.partition()));
                    DescribeProducersRequest::default().with_topics(per_topic(
                        numbers,
                        |name, numbers| {
                            TopicRequest::default()
                                .with_name(name)
                                .with_partition_indexes(numbers)
                        },
                    ))
                },
                |reply, partition, _| {
                    let result =
                        result_of!(partition, reply.topics, name, partitions, partition_index)?;
                    accepted(result.error_code, &result.error_message)?;
                    let producers = result.active_producers.iter().map(|it| ProducerState {
                        producer_id: it.producer_id.0,
                        producer_epoch: it.producer_epoch,
                        last_sequence: it.last_sequence,
                        last_timestamp: it.last_timestamp,
                        coordinator_epoch: Some(it.coordinator_epoch).filter(|epoch| *epoch >= 0),
                        open_since: Some(it.current_txn_start_offset).filter(|offset| *offset >= 0),
                    });
                    Ok(producers.collect())
                },
            )
            .await
    }
}
