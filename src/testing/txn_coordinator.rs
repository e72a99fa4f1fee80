//! The transaction coordinator, in both of its versions. Markers are written at once.

use std::time::{Duration, Instant};

use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::describe_transactions_response::{self, TopicData};
use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::*;

use super::call::{Call, Outcome, code, require};
use super::log::ProducerEpoch;
use super::state::State;
use super::transaction::{OpenTransaction, Phase, Transaction};
use crate::ErrorCode;
use crate::base::clock::epoch_millis;
use crate::protocol::wire::{by_topic, millis, text, topic_name};

/// Kafka's `transaction.max.timeout.ms`.
const MAX_TIMEOUT_MS: i32 = 900_000;
/// From this version of EndTxn, each transaction has an epoch of its own (KIP-890).
const FIRST_TO_BUMP: i16 = 5;

impl State {
    pub fn init_producer_id(
        &mut self,
        call: &Call,
        request: InitProducerIdRequest,
    ) -> InitProducerIdResponse {
        let issued = match &request.transactional_id {
            Some(id) => self.init_transactions(call, id, &request),
            None => call.fault.map(|()| self.new_producer()),
        };
        let ProducerEpoch { id, epoch } = issued.unwrap_or(ProducerEpoch { id: -1, epoch: -1 });
        InitProducerIdResponse::default()
            .with_error_code(code(issued))
            .with_producer_id(ProducerId(id))
            .with_producer_epoch(epoch)
    }

    fn new_producer(&mut self) -> ProducerEpoch {
        self.next_producer_id += 1;
        ProducerEpoch {
            id: self.next_producer_id,
            epoch: 0,
        }
    }

    fn init_transactions(
        &mut self,
        call: &Call,
        id: &TransactionalId,
        request: &InitProducerIdRequest,
    ) -> Outcome<ProducerEpoch> {
        require(!id.is_empty(), ErrorCode::INVALID_REQUEST)?;
        call.coordinates(id)?;
        let timeout_ms = request.transaction_timeout_ms;
        require(
            (1..=MAX_TIMEOUT_MS).contains(&timeout_ms),
            ErrorCode::INVALID_TRANSACTION_TIMEOUT,
        )?;
        let caller = Some(ProducerEpoch {
            id: request.producer_id.0,
            epoch: request.producer_epoch,
        })
        .filter(|caller| caller.id >= 0);
        if let (Some(known), Some(caller)) = (self.transactions.get(id), caller) {
            if known.bumped_by == Some(caller) {
                return Ok(known.producer);
            }
            require(known.producer == caller, ErrorCode::PRODUCER_FENCED)?;
        }
        let producer = match self.fence(id) {
            // The last epoch is kept for fencing.
            Some(bumped) if bumped.epoch < i16::MAX => bumped,
            _ => self.new_producer(),
        };
        let timeout = Duration::from_millis(timeout_ms as u64);
        let started_ms = self.transactions.get(id).map_or(-1, |old| old.started_ms);
        self.transactions.insert(
            id.clone(),
            Transaction {
                producer,
                bumped_by: caller,
                ended_by: None,
                timeout,
                phase: Phase::Empty,
                started_ms,
            },
        );
        Ok(producer)
    }

    pub fn add_partitions_to_txn(
        &mut self,
        call: &Call,
        request: AddPartitionsToTxnRequest,
    ) -> AddPartitionsToTxnResponse {
        let producer = ProducerEpoch {
            id: request.v3_and_below_producer_id.0,
            epoch: request.v3_and_below_producer_epoch,
        };
        let topics = request.v3_and_below_topics;
        let wanted = topics.iter().flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(|&index| (topic.name.clone(), index))
        });
        let all_exist = wanted
            .clone()
            .all(|(name, index)| self.topics.partition(&name, index).is_ok());
        let added = require(all_exist, ErrorCode::OPERATION_NOT_ATTEMPTED).and_then(|()| {
            let transaction =
                self.transaction(call, &request.v3_and_below_transactional_id, producer)?;
            transaction
                .open(call.now)
                .map(|open| open.partitions.extend(wanted))
        });
        let results = topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|&index| {
                AddPartitionsToTxnPartitionResult::default()
                    .with_partition_index(index)
                    .with_partition_error_code(code(
                        self.topics.partition(&topic.name, index).and(added),
                    ))
            });
            AddPartitionsToTxnTopicResult::default()
                .with_results_by_partition(partitions.collect())
                .with_name(topic.name)
        });
        AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results.collect())
    }

    pub fn add_offsets_to_txn(
        &mut self,
        call: &Call,
        request: AddOffsetsToTxnRequest,
    ) -> AddOffsetsToTxnResponse {
        let producer = ProducerEpoch {
            id: request.producer_id.0,
            epoch: request.producer_epoch,
        };
        let transaction = self.transaction(call, &request.transactional_id, producer);
        let open = transaction.and_then(|transaction| transaction.open(call.now));
        let added = open.map(|open| open.groups.insert(request.group_id));
        AddOffsetsToTxnResponse::default().with_error_code(code(added))
    }

    pub fn end_txn(&mut self, call: &Call, request: EndTxnRequest) -> EndTxnResponse {
        let producer = ProducerEpoch {
            id: request.producer_id.0,
            epoch: request.producer_epoch,
        };
        if call.version >= FIRST_TO_BUMP {
            let next = self.end_and_bump(call, &request, producer);
            let ProducerEpoch { id, epoch } = next.unwrap_or(ProducerEpoch { id: -1, epoch: -1 });
            return EndTxnResponse::default()
                .with_error_code(code(next))
                .with_producer_id(ProducerId(id))
                .with_producer_epoch(epoch);
        }
        let transaction = self.transaction(call, &request.transactional_id, producer);
        let allowed = transaction.and_then(|transaction| match transaction.phase {
            Phase::Ongoing(_) => Ok(()),
            Phase::Complete { committed } if committed == request.committed => Ok(()),
            _ => Err(ErrorCode::INVALID_TXN_STATE),
        });
        if allowed.is_ok() {
            self.complete(&request.transactional_id, request.committed);
        }
        EndTxnResponse::default().with_error_code(code(allowed))
    }

    /// Gives the producer's id and epoch for its next transaction.
    fn end_and_bump(
        &mut self,
        call: &Call,
        request: &EndTxnRequest,
        producer: ProducerEpoch,
    ) -> Outcome<ProducerEpoch> {
        let id = &request.transactional_id;
        call.coordinates(id)?;
        if let Some(known) = self
            .transactions
            .get(id)
            .filter(|it| it.ended_by == Some(producer))
            && let Phase::Complete { committed } = known.phase
        {
            let is_a_repeat = committed == request.committed;
            return require(is_a_repeat, ErrorCode::INVALID_TXN_STATE).map(|()| known.producer);
        }
        let transaction = self.transaction(call, id, producer)?;
        // A producer cannot know whether its writes arrived, so it may abort what never began.
        let is_open = matches!(transaction.phase, Phase::Ongoing(_));
        require(is_open || !request.committed, ErrorCode::INVALID_TXN_STATE)?;
        transaction.open(call.now)?;
        transaction.producer.epoch = producer.epoch.saturating_add(1);
        (transaction.ended_by, transaction.bumped_by) = (Some(producer), None);
        let mut next = transaction.producer;
        self.complete(id, request.committed);
        if next.epoch == i16::MAX {
            next = self.new_producer();
            (self.transactions.entry(id.clone())).and_modify(|it| it.producer = next);
        }
        Ok(next)
    }

    /// The producer's open transaction, which a write begins if need be.
    pub fn enlist(
        &mut self,
        id: &TransactionalId,
        producer: ProducerEpoch,
        now: Instant,
    ) -> Outcome<&mut OpenTransaction> {
        let transaction = self.held_by(id, producer, ErrorCode::INVALID_PRODUCER_EPOCH)?;
        transaction.open(now)
    }

    pub fn list_transactions(
        &mut self,
        call: &Call,
        request: ListTransactionsRequest,
    ) -> ListTransactionsResponse {
        let own = self
            .transactions
            .iter()
            .filter(|(id, _)| call.coordinates(id).is_ok());
        let listed = own.map(|(id, transaction)| {
            TransactionState::default()
                .with_transactional_id(id.clone())
                .with_producer_id(ProducerId(transaction.producer.id))
                .with_transaction_state(text(transaction.phase.name()))
        });
        let (states, producers) = (request.state_filters, request.producer_id_filters);
        let wanted = listed
            .filter(|listed| states.is_empty() || states.contains(&listed.transaction_state))
            .filter(|listed| producers.is_empty() || producers.contains(&listed.producer_id));
        ListTransactionsResponse::default().with_transaction_states(wanted.collect())
    }

    pub fn describe_transactions(
        &mut self,
        call: &Call,
        request: DescribeTransactionsRequest,
    ) -> DescribeTransactionsResponse {
        let states = request.transactional_ids.into_iter().map(|id| {
            let unknown = ErrorCode::TRANSACTIONAL_ID_NOT_FOUND;
            let found =
                (call.coordinates(&id)).and_then(|()| self.transactions.get(&id).ok_or(unknown));
            (found.map(describe).unwrap_or_default())
                .with_error_code(code(found))
                .with_transactional_id(id)
        });
        DescribeTransactionsResponse::default().with_transaction_states(states.collect())
    }

    /// Whether a producer's open transaction covers the records or offsets that it is writing.
    pub fn verify_write(
        &mut self,
        id: &TransactionalId,
        producer: ProducerEpoch,
        enlisted: impl FnOnce(&OpenTransaction) -> bool,
    ) -> Outcome {
        let transaction = self.held_by(id, producer, ErrorCode::INVALID_PRODUCER_EPOCH)?;
        require(
            matches!(&transaction.phase, Phase::Ongoing(open) if enlisted(open)),
            ErrorCode::INVALID_TXN_STATE,
        )
    }

    pub fn expire_transactions(&mut self, now: Instant) {
        let expired = self.transactions.iter().filter(|(_, transaction)| matches!(&transaction.phase, Phase::Ongoing(open) if open.deadline <= now));
        for id in expired.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.fence(&id);
        }
    }

    fn transaction(
        &mut self,
        call: &Call,
        id: &TransactionalId,
        producer: ProducerEpoch,
    ) -> Outcome<&mut Transaction> {
        call.coordinates(id)?;
        self.held_by(id, producer, ErrorCode::PRODUCER_FENCED)
    }

    /// `fenced` is the answer to the right producer id with another epoch.
    fn held_by(
        &mut self,
        id: &TransactionalId,
        producer: ProducerEpoch,
        fenced: ErrorCode,
    ) -> Outcome<&mut Transaction> {
        let transaction = (self.transactions.get_mut(id))
            .filter(|it| it.producer.id == producer.id)
            .ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING)?;
        require(transaction.producer.epoch == producer.epoch, fenced)?;
        Ok(transaction)
    }

    /// Raises the epoch and aborts whatever is open.
    fn fence(&mut self, id: &TransactionalId) -> Option<ProducerEpoch> {
        let transaction = self.transactions.get_mut(id)?;
        transaction.producer.epoch = transaction.producer.epoch.saturating_add(1);
        (transaction.bumped_by, transaction.ended_by) = (None, None);
        let producer = transaction.producer;
        self.complete(id, false);
        Some(producer)
    }

    fn complete(&mut self, id: &TransactionalId, committed: bool) {
        let Some(transaction) = self.transactions.get_mut(id) else {
            return;
        };
        let Phase::Ongoing(open) = &transaction.phase else {
            return;
        };
        // A topic or a group may have been deleted since it was enlisted.
        for (topic, index) in &open.partitions {
            if let Ok(partition) = self.topics.partition(topic, *index) {
                partition
                    .log
                    .end_transaction(transaction.producer, committed, epoch_millis());
            }
        }
        for id in &open.groups {
            if let Some(group) = self.groups.get_mut(id) {
                group
                    .offsets
                    .end_transaction(transaction.producer.id, committed);
            }
        }
        transaction.phase = Phase::Complete { committed };
    }
}

fn describe(transaction: &Transaction) -> describe_transactions_response::TransactionState {
    let (started_ms, partitions) = match &transaction.phase {
        Phase::Empty => (-1, None),
        Phase::Ongoing(open) => (transaction.started_ms, Some(&open.partitions)),
        Phase::Complete { .. } => (transaction.started_ms, None),
    };
    let partitions =
        (partitions.into_iter().flatten()).map(|(name, index)| (name.as_str(), *index));
    let topics = by_topic(partitions).into_iter().map(|(name, indexes)| {
        TopicData::default()
            .with_topic(topic_name(name))
            .with_partitions(indexes)
    });
    describe_transactions_response::TransactionState::default()
        .with_transaction_state(text(transaction.phase.name()))
        .with_transaction_timeout_ms(millis(transaction.timeout))
        .with_transaction_start_time_ms(started_ms)
        .with_producer_id(ProducerId(transaction.producer.id))
        .with_producer_epoch(transaction.producer.epoch)
        .with_topics(topics.collect())
}
