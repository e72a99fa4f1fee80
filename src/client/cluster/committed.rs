//! Reading a group's committed offsets.

use std::collections::BTreeMap;

use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::{GroupId, OffsetFetchRequest, OffsetFetchResponse};

use super::Coordinator;
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::types::{Checkpoint, TopicPartition};
use crate::protocol::wire;

/// `None` only where the coordinator said, with no error, that nothing is committed.
pub(crate) type Committed = BTreeMap<TopicPartition, Option<Checkpoint>>;

pub(crate) struct CommittedQuery<'a> {
    pub group_id: &'a str,
    /// `None` asks for all that the group has committed.
    pub partitions: Option<&'a [TopicPartition]>,
    /// Fails, retriably, while a transaction has an offset pending. Brokers before 2.5 cannot.
    pub require_stable: bool,
}

impl CommittedQuery<'_> {
    /// One attempt. Any error fails it whole, so that none can be mistaken for "no offset". It asks
    /// as an outsider, so a stale member epoch cannot be its own fault and is retriable.
    pub async fn ask(&self, coordinator: &Coordinator) -> Result<Committed> {
        let reply = coordinator.call(|version| self.request(version)).await?;
        self.read(&reply, |code, action| coordinator.check(code, action))
    }

    fn request(&self, version: i16) -> OffsetFetchRequest {
        let group_id = GroupId(wire::text(self.group_id));
        let topics = self.partitions.map(|partitions| {
            let mut sorted: Vec<_> = partitions
                .iter()
                .map(|p| (p.topic(), p.partition()))
                .collect();
            sorted.sort_unstable();
            wire::by_topic(sorted).into_iter()
        });
        let request =
            OffsetFetchRequest::default().with_require_stable(self.require_stable && version >= 7);
        if version < 8 {
            let topic = |(name, numbers)| {
                OffsetFetchRequestTopic::default()
                    .with_name(wire::topic_name(name))
                    .with_partition_indexes(numbers)
            };
            return request
                .with_group_id(group_id)
                .with_topics(topics.map(|topics| topics.map(topic).collect()));
        }
        let topic = |(name, numbers)| {
            OffsetFetchRequestTopics::default()
                .with_name(wire::topic_name(name))
                .with_partition_indexes(numbers)
        };
        let group = OffsetFetchRequestGroup::default()
            .with_group_id(group_id)
            .with_topics(topics.map(|topics| topics.map(topic).collect()));
        request.with_groups(vec![group])
    }

    fn read(
        &self,
        reply: &OffsetFetchResponse,
        check: impl Fn(i16, &str) -> Result<()>,
    ) -> Result<Committed> {
        let check = |code, action: &str| {
            check(code, action).map_err(|e| match e.code() {
                Some(ErrorCode::STALE_MEMBER_EPOCH) => e.retriable(true),
                _ => e,
            })
        };
        let group_codes = reply.groups.iter().map(|group| group.error_code);
        for code in group_codes.chain([reply.error_code]) {
            check(code, "read committed offsets")?;
        }

        let mut committed = Committed::new();
        // Version 8 moved the same fields into types of its own.
        macro_rules! take {
            ($topics:expr) => {
                for topic in $topics {
                    for found in &topic.partitions {
                        let partition =
                            TopicPartition::new(topic.name.as_str(), found.partition_index);
                        if found.error_code != 0 {
                            check(
                                found.error_code,
                                &format!("read the committed offset of {partition}"),
                            )
                            .map_err(|e| e.at(&partition))?;
                        }
                        let checkpoint = (found.committed_offset >= 0).then(|| {
                            Checkpoint::new(found.committed_offset)
                                .with_leader_epoch(Some(found.committed_leader_epoch))
                                .with_metadata(found.metadata.as_deref().unwrap_or_default())
                        });
                        committed.insert(partition, checkpoint);
                    }
                }
            };
        }
        take!(&reply.topics);
        take!(reply.groups.iter().flat_map(|group| &group.topics));

        let mut asked = self.partitions.into_iter().flatten();
        match asked.find(|partition| !committed.contains_key(partition)) {
            None => Ok(committed),
            Some(omitted) => {
                let message = format!(
                    "the coordinator of group `{}` left {omitted} out of its reply",
                    self.group_id
                );
                Err(Error::new(ErrorKind::Protocol, message)
                    .at(omitted)
                    .retriable(true))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::offset_fetch_response::{
        OffsetFetchResponseGroup, OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
    };

    use super::*;

    fn query(partitions: &[TopicPartition]) -> CommittedQuery<'_> {
        CommittedQuery {
            group_id: "g",
            partitions: Some(partitions),
            require_stable: true,
        }
    }

    /// Asks for `t-0`, and is told that partition `number` has no offset.
    fn read(group: ErrorCode, number: i32, partition: ErrorCode) -> Result<Committed> {
        let partition = OffsetFetchResponsePartitions::default()
            .with_partition_index(number)
            .with_committed_offset(-1)
            .with_error_code(partition.get());
        let topic = OffsetFetchResponseTopics::default()
            .with_name(wire::topic_name("t"))
            .with_partitions(vec![partition]);
        let group = OffsetFetchResponseGroup::default()
            .with_error_code(group.get())
            .with_topics(vec![topic]);
        let reply = OffsetFetchResponse::default().with_groups(vec![group]);
        query(&[TopicPartition::new("t", 0)])
            .read(&reply, |code, action| Error::check(code, action))
    }

    #[test]
    fn only_an_explicit_answer_means_no_offset() {
        const NONE: ErrorCode = ErrorCode::NONE;
        assert_eq!(
            read(NONE, 0, NONE).unwrap(),
            [(TopicPartition::new("t", 0), None)].into()
        );
        for retried in [
            read(ErrorCode::STALE_MEMBER_EPOCH, 0, NONE),
            read(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS, 0, NONE),
            read(NONE, 0, ErrorCode::UNSTABLE_OFFSET_COMMIT),
            read(NONE, 1, NONE),
        ] {
            assert!(retried.unwrap_err().is_retriable());
        }
        let refused = read(NONE, 0, ErrorCode::TOPIC_AUTHORIZATION_FAILED).unwrap_err();
        assert!(!refused.is_retriable() && refused.partition().is_some());
    }

    #[test]
    fn the_request_fits_every_version() {
        let partitions = [TopicPartition::new("t", 0)];
        for version in <OffsetFetchRequest as wire::Api>::SPOKEN {
            let request = query(&partitions).request(version);
            assert_eq!(request.require_stable, version >= 7);
            wire::encode(&request, version).unwrap();
        }
    }
}
