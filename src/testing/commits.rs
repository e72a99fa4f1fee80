//! The requests that write and read a group's committed offsets.

use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::OffsetFetchResponseTopic;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::*;

use super::call::{Call, Outcome, code, require};
use super::classic::Claimant;
use super::log::ProducerEpoch;
use super::offsets::{Commit, GroupOffsets};
use super::state::State;
use crate::ErrorCode;

/// Kafka's `offset.metadata.max.bytes`, which in fact counts UTF-16 units.
const MAX_METADATA: usize = 4096;

/// From this version of TxnOffsetCommit, a commit adds its group to its transaction (KIP-890).
const FIRST_TO_ENLIST: i16 = 5;

/// From this version of OffsetCommit, a member is told that its group is gone.
const FIRST_TO_MISS_A_GROUP: i16 = 9;

/// Stores each partition of an OffsetCommit or a TxnOffsetCommit, whose types differ only in name.
macro_rules! store_all {
    ($state:ident, $request:ident, $allowed:ident, $producer_id:expr, $topic:ident, $partition:ident) => {{
        let topics = $request.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.into_iter().map(|partition| {
                let key = (topic.name.clone(), partition.partition_index);
                let commit = Commit {
                    offset: partition.committed_offset,
                    leader_epoch: partition.committed_leader_epoch,
                    metadata: partition.committed_metadata.unwrap_or_default(),
                };
                let stored = $allowed
                    .and_then(|()| $state.store(&$request.group_id, $producer_id, key, commit));
                $partition::default()
                    .with_partition_index(partition.partition_index)
                    .with_error_code(code(stored))
            });
            $topic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        topics.collect()
    }};
}

impl State {
    pub fn offset_commit(
        &mut self,
        call: &Call,
        request: OffsetCommitRequest,
    ) -> OffsetCommitResponse {
        let who = Claimant {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_ref(),
            generation: request.generation_id_or_member_epoch,
        };
        let allowed = self.may_commit(call, &request.group_id, who, false);
        OffsetCommitResponse::default().with_topics(store_all!(
            self,
            request,
            allowed,
            None,
            OffsetCommitResponseTopic,
            OffsetCommitResponsePartition
        ))
    }

    pub fn txn_offset_commit(
        &mut self,
        call: &Call,
        request: TxnOffsetCommitRequest,
    ) -> TxnOffsetCommitResponse {
        let producer = ProducerEpoch {
            id: request.producer_id.0,
            epoch: request.producer_epoch,
        };
        let allowed = self.may_stage(call, &request, producer);
        TxnOffsetCommitResponse::default().with_topics(store_all!(
            self,
            request,
            allowed,
            Some(producer.id),
            TxnOffsetCommitResponseTopic,
            TxnOffsetCommitResponsePartition
        ))
    }

    fn may_stage(
        &mut self,
        call: &Call,
        request: &TxnOffsetCommitRequest,
        producer: ProducerEpoch,
    ) -> Outcome {
        call.coordinates(&request.group_id)?;
        if call.version >= FIRST_TO_ENLIST {
            let open = self.enlist(&request.transactional_id, producer, call.now)?;
            open.groups.insert(request.group_id.clone());
        }
        self.verify_write(&request.transactional_id, producer, |open| {
            open.groups.contains(&request.group_id)
        })?;
        let who = Claimant {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_ref(),
            generation: request.generation_id_or_member_epoch,
        };
        self.may_commit(call, &request.group_id, who, true)
    }

    /// Only a commit from outside makes a group that does not exist.
    fn may_commit(
        &mut self,
        call: &Call,
        id: &GroupId,
        who: Claimant<'_>,
        transactional: bool,
    ) -> Outcome {
        call.coordinates(id)?;
        require(
            who.generation < 0 || self.groups.contains_key(id),
            match !transactional && call.version >= FIRST_TO_MISS_A_GROUP {
                true => ErrorCode::GROUP_ID_NOT_FOUND,
                false => ErrorCode::ILLEGAL_GENERATION,
            },
        )?;
        self.group(call, id)?.may_commit(who, transactional)
    }

    fn store(
        &mut self,
        group: &GroupId,
        producer_id: Option<i64>,
        key: (TopicName, i32),
        commit: Commit,
    ) -> Outcome {
        self.topics.partition(&key.0, key.1)?;
        require(
            commit.metadata.encode_utf16().count() <= MAX_METADATA,
            ErrorCode::OFFSET_METADATA_TOO_LARGE,
        )?;
        let offsets = &mut self.groups.entry(group.clone()).or_default().offsets;
        offsets.store(producer_id, key, commit);
        Ok(())
    }

    pub fn offset_fetch(
        &mut self,
        call: &Call,
        request: OffsetFetchRequest,
    ) -> OffsetFetchResponse {
        if let Err(error) = call.coordinates(&request.group_id) {
            return OffsetFetchResponse::default().with_error_code(error.get());
        }
        let none = GroupOffsets::default();
        let offsets = self
            .groups
            .get(&request.group_id)
            .map_or(&none, |group| &group.offsets);
        let wanted = request.topics.unwrap_or_else(|| offsets.everything());
        let topics = wanted.into_iter().map(|topic| {
            let keys = topic
                .partition_indexes
                .iter()
                .map(|&index| (topic.name.clone(), index));
            let partitions = keys.map(|key| offsets.look_up(&key, request.require_stable));
            OffsetFetchResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
        });
        OffsetFetchResponse::default().with_topics(topics.collect())
    }
}
