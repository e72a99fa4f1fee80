//! Requests that fetch and acknowledge a share group's records, or move it.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_share_group_offsets_response::{
    AlterShareGroupOffsetsResponsePartition, AlterShareGroupOffsetsResponseTopic,
};
use kafka_protocol::messages::describe_share_group_offsets_response::{
    DescribeShareGroupOffsetsResponseGroup, DescribeShareGroupOffsetsResponsePartition,
    DescribeShareGroupOffsetsResponseTopic,
};
use kafka_protocol::messages::share_acknowledge_response::{self, ShareAcknowledgeTopicResponse};
use kafka_protocol::messages::share_fetch_response::{
    AcquiredRecords, PartitionData, ShareFetchableTopicResponse,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::call::{Call, Outcome, code, require};
use super::group::Protocol;
use super::log::Log;
use super::queue::{Queue, QueueRules, Room};
use super::roster::Partitions;
use super::state::{ShareSession, State};
use crate::ErrorCode;
use crate::protocol::wire::{by_topic, millis};

const OPENING: i32 = 0;
const CLOSING: i32 = -1;
const RECORD_LIMIT: i8 = 1;

type Place = (Uuid, i32);
/// The code for each partition that a request acknowledged.
pub(super) type Answers = BTreeMap<Place, i16>;

/// Both requests carry acknowledgements, in types that differ only in name.
macro_rules! acknowledge_all {
    ($state:ident, $call:ident, $request:ident) => {{
        let (group, member) = who(&$request.group_id, &$request.member_id);
        let mut answers = Answers::new();
        for topic in &$request.topics {
            for partition in topic
                .partitions
                .iter()
                .filter(|it| !it.acknowledgement_batches.is_empty())
            {
                let batches = partition.acknowledgement_batches.iter();
                let batches =
                    batches.map(|it| (it.first_offset..=it.last_offset, &it.acknowledge_types[..]));
                let place = (topic.topic_id, partition.partition_index);
                let taken = $state
                    .queue($call, &group, place)
                    .and_then(|(queue, _, rules)| {
                        queue.acknowledge(&rules, (&member, $call.now), &Vec::from_iter(batches))
                    });
                answers.insert(place, code(taken));
            }
        }
        if $request.share_session_epoch == CLOSING {
            let own = (group, member, $call.broker);
            $state.end_share_sessions(|key, _| *key == own);
        }
        answers
    }};
}

impl State {
    /// The part of a fetch that happens once: its session and its acknowledgements.
    pub fn begin_share_fetch(
        &mut self,
        call: &Call,
        request: &ShareFetchRequest,
    ) -> Outcome<Answers> {
        let (group, member) = who(&request.group_id, &request.member_id);
        let key = (group, member, call.broker);
        if request.share_session_epoch == OPENING {
            call.fault?;
            let session = ShareSession {
                connection: call.connection,
                epoch: OPENING,
                partitions: Partitions::new(),
            };
            self.share_sessions.insert(key.clone(), session);
        }
        let session = self.next_request(call, &key, request.share_session_epoch)?;
        for topic in &request.topics {
            let added = topic
                .partitions
                .iter()
                .map(|it| (topic.topic_id, it.partition_index));
            session.partitions.extend(added);
        }
        for topic in &request.forgotten_topics_data {
            (session.partitions)
                .retain(|(id, n)| *id != topic.topic_id || !topic.partitions.contains(n));
        }
        Ok(acknowledge_all!(self, call, request))
    }

    /// Locks what there is now, and says whether that is reason enough to stop waiting.
    pub fn share_fetch(
        &mut self,
        call: &Call,
        request: &ShareFetchRequest,
        answers: &Outcome<Answers>,
    ) -> (ShareFetchResponse, bool) {
        let answers = match answers {
            Ok(answers) => answers,
            Err(error) => {
                return (
                    ShareFetchResponse::default().with_error_code(error.get()),
                    true,
                );
            }
        };
        let (group, member) = who(&request.group_id, &request.member_id);
        let session = (self.share_sessions).get(&(group.clone(), member.clone(), call.broker));
        let mut places =
            Vec::from_iter(session.iter().flat_map(|it| it.partitions.iter().copied()));
        // Each partition has its turn at being first.
        let turn = request.share_session_epoch as usize % places.len().max(1);
        places.rotate_left(turn);
        let mut room = Room {
            records: request.max_records.into(),
            bytes: request.max_bytes.max(0) as usize,
            is_exact: request.share_acquire_mode == RECORD_LIMIT,
        };
        let mut has_news = places.is_empty() || room.records <= 0;
        let mut parts = BTreeMap::<_, PartitionData>::new();
        for place in places {
            let part = parts.entry(place).or_default();
            match self.queue(call, &group, place) {
                Ok((queue, log, rules)) => {
                    let (bytes, acquired) =
                        queue.acquire(log, &rules, (&member, call.now), &mut room);
                    (part.records, part.acquired_records) = (Some(bytes.into()), runs(&acquired));
                }
                Err(error) => part.error_code = error.get(),
            }
            has_news |= part.error_code != 0 || !part.acquired_records.is_empty();
        }
        for (place, answer) in answers {
            parts.entry(*place).or_default().acknowledge_error_code = *answer;
        }
        let parts = (parts.into_iter()).map(|((id, n), part)| (id, part.with_partition_index(n)));
        let topics = by_topic(parts).into_iter().map(|(id, partitions)| {
            ShareFetchableTopicResponse::default()
                .with_topic_id(id)
                .with_partitions(partitions)
        });
        let response = ShareFetchResponse::default()
            .with_acquisition_lock_timeout_ms(millis(self.queue_rules(&group).lock))
            .with_responses(topics.collect());
        (response, has_news)
    }

    pub fn share_acknowledge(
        &mut self,
        call: &Call,
        request: ShareAcknowledgeRequest,
    ) -> ShareAcknowledgeResponse {
        let (group, member) = who(&request.group_id, &request.member_id);
        let response = ShareAcknowledgeResponse::default()
            .with_acquisition_lock_timeout_ms(millis(self.queue_rules(&group).lock));
        let key = (group, member, call.broker);
        if let Err(error) = self.next_request(call, &key, request.share_session_epoch) {
            return response.with_error_code(error.get());
        }
        let parts = acknowledge_all!(self, call, request).into_iter();
        let parts = parts.map(|((id, number), answer)| {
            let part = share_acknowledge_response::PartitionData::default();
            (
                id,
                part.with_partition_index(number).with_error_code(answer),
            )
        });
        let topics = by_topic(parts).into_iter().map(|(id, partitions)| {
            ShareAcknowledgeTopicResponse::default()
                .with_topic_id(id)
                .with_partitions(partitions)
        });
        response.with_responses(topics.collect())
    }

    /// Releases what those sessions have locked.
    pub fn end_share_sessions(
        &mut self,
        has_ended: impl Fn(&(GroupId, StrBytes, i32), &ShareSession) -> bool,
    ) {
        let ended = self
            .share_sessions
            .extract_if(.., |key, it| has_ended(key, it));
        for ((id, member, _), session) in Vec::from_iter(ended) {
            let rules = self.queue_rules(&id);
            let queues = self
                .groups
                .get_mut(&id)
                .into_iter()
                .flat_map(|it| &mut it.queues);
            for (_, queue) in queues.filter(|(place, _)| session.partitions.contains(place)) {
                queue.release_if(&rules, |owner, _| *owner == member);
            }
        }
    }

    pub fn describe_share_offsets(
        &mut self,
        call: &Call,
        request: DescribeShareGroupOffsetsRequest,
    ) -> DescribeShareGroupOffsetsResponse {
        let groups = request.groups.into_iter().map(|asked| {
            let queues = self
                .groups
                .get(&asked.group_id)
                .into_iter()
                .flat_map(|it| &it.queues);
            let parts = queues.filter_map(|((id, number), queue)| {
                let (name, topic) = self.topics.iter().find(|(_, topic)| topic.id == *id)?;
                let log = &topic.partitions.get(*number as usize)?.log;
                let part = DescribeShareGroupOffsetsResponsePartition::default()
                    .with_partition_index(*number)
                    .with_start_offset(queue.start())
                    .with_leader_epoch(log.epoch())
                    .with_lag(queue.lag(log));
                Some(((name.clone(), *id), part))
            });
            let topics = by_topic(parts).into_iter().map(|((name, id), partitions)| {
                DescribeShareGroupOffsetsResponseTopic::default()
                    .with_topic_name(name)
                    .with_topic_id(id)
                    .with_partitions(partitions)
            });
            DescribeShareGroupOffsetsResponseGroup::default()
                .with_topics(topics.collect())
                .with_error_code(code(call.coordinates(&asked.group_id)))
                .with_group_id(asked.group_id)
        });
        DescribeShareGroupOffsetsResponse::default().with_groups(groups.collect())
    }

    pub fn alter_share_offsets(
        &mut self,
        call: &Call,
        request: AlterShareGroupOffsetsRequest,
    ) -> AlterShareGroupOffsetsResponse {
        let allowed = self.group(call, &request.group_id).and_then(|group| {
            group.adopt(Protocol::Share)?;
            require(group.is_empty(), ErrorCode::NON_EMPTY_GROUP)
        });
        let topics = request.topics.into_iter().filter(|_| allowed.is_ok());
        let topics = topics.map(|topic| {
            let id = self
                .topics
                .get(&topic.topic_name)
                .map(|it| it.id)
                .unwrap_or_default();
            let partitions = topic.partitions.iter().map(|wanted| {
                let number = wanted.partition_index;
                let placed = self.topics.partition(&topic.topic_name, number).map(|it| {
                    let queue = Queue::at(wanted.start_offset, &it.log);
                    let group = self.groups.entry(request.group_id.clone()).or_default();
                    group.queues.insert((id, number), queue);
                });
                AlterShareGroupOffsetsResponsePartition::default()
                    .with_partition_index(number)
                    .with_error_code(code(placed))
            });
            AlterShareGroupOffsetsResponseTopic::default()
                .with_partitions(partitions.collect())
                .with_topic_id(id)
                .with_topic_name(topic.topic_name)
        });
        AlterShareGroupOffsetsResponse::default()
            .with_responses(topics.collect())
            .with_error_code(code(allowed))
    }

    fn next_request(
        &mut self,
        call: &Call,
        key: &(GroupId, StrBytes, i32),
        epoch: i32,
    ) -> Outcome<&mut ShareSession> {
        call.fault?;
        let session =
            (self.share_sessions.get_mut(key)).ok_or(ErrorCode::SHARE_SESSION_NOT_FOUND)?;
        let is_expected = epoch == session.epoch || epoch == CLOSING;
        require(is_expected, ErrorCode::INVALID_SHARE_SESSION_EPOCH)?;
        session.epoch = session.epoch.checked_add(1).unwrap_or(1);
        Ok(session)
    }

    fn queue_rules(&self, group: &GroupId) -> QueueRules {
        QueueRules::new(&self.settings_of_group(group))
    }

    /// A queue that the called broker leads, begun if need be.
    fn queue(
        &mut self,
        call: &Call,
        group: &GroupId,
        place: Place,
    ) -> Outcome<(&mut Queue, &Log, QueueRules)> {
        let (rules, name) = (self.queue_rules(group), self.topics.name_of(place.0)?);
        let log = self.topics.led(call, &name, place.1, -1)?;
        let group = self
            .groups
            .get_mut(group)
            .filter(|it| it.protocol == Protocol::Share);
        let queues = &mut group.ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?.queues;
        let queue = (queues.entry(place)).or_insert_with(|| Queue::new(log, &rules));
        queue.catch_up(log, &rules, call.now);
        Ok((queue, log, rules))
    }
}

fn who(group: &Option<GroupId>, member: &Option<StrBytes>) -> (GroupId, StrBytes) {
    (
        group.clone().unwrap_or_default(),
        member.clone().unwrap_or_default(),
    )
}

fn runs(acquired: &[(i64, i16)]) -> Vec<AcquiredRecords> {
    let runs = acquired.chunk_by(|a, b| (a.0 + 1, a.1) == *b).map(|run| {
        AcquiredRecords::default()
            .with_first_offset(run[0].0)
            .with_last_offset(run[run.len() - 1].0)
            .with_delivery_count(run[0].1)
    });
    runs.collect()
}
