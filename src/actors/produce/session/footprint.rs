//! Where a transaction wrote, and so where its markers must arrive. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};

use crate::actors::produce::errand::TxnOffsets;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::types::TopicPartition;
use crate::protocol::wire;

#[derive(Default)]
pub(super) struct Footprint {
    /// Each with a leader epoch from before the transaction wrote to it.
    pub partitions: BTreeMap<TopicPartition, i32>,
    /// For each group, the partitions that it was sent an offset for.
    pub offsets: BTreeMap<String, BTreeSet<TopicPartition>>,
}

impl Footprint {
    pub fn is_empty(&self) -> bool {
        self.partitions.is_empty() && self.offsets.is_empty()
    }

    pub fn note_offsets(&mut self, group: &str, offsets: &TxnOffsets) {
        let noted = self.offsets.entry(group.to_owned()).or_default();
        noted.extend(offsets.iter().map(|(partition, _)| partition.clone()));
    }

    pub fn metadata_request(&self) -> MetadataRequest {
        let mut topics = Vec::from_iter(self.partitions.keys().map(TopicPartition::topic));
        topics.dedup();
        let named = |name| MetadataRequestTopic::default().with_name(Some(wire::topic_name(name)));
        MetadataRequest::default()
            .with_topics(Some(topics.into_iter().map(named).collect()))
            .with_allow_auto_topic_creation(false)
    }

    /// The partitions that may have been without a leader, with their epochs now. Losing a leader
    /// raises the epoch, as any election does. It fails, retriably, while one has no leader.
    pub fn disturbed(&self, now: &MetadataResponse) -> Result<BTreeMap<TopicPartition, i32>> {
        let mut found = HashMap::new();
        for topic in &now.topics {
            let name = topic.name.as_ref().map_or("", |name| name.as_str());
            found.extend(
                topic
                    .partitions
                    .iter()
                    .map(|it| ((name, it.partition_index), it)),
            );
        }
        let mut disturbed = BTreeMap::new();
        for (partition, &epoch) in &self.partitions {
            match found.get(&(partition.topic(), partition.partition())) {
                Some(now) if now.leader_id.0 < 0 => {
                    let action = format_args!("find a leader for {partition}");
                    return Err(
                        Error::broker(ErrorCode::LEADER_NOT_AVAILABLE, action).at(partition)
                    );
                }
                Some(now) if now.leader_epoch != epoch => {
                    disturbed.insert(partition.clone(), now.leader_epoch);
                }
                // One that is not listed is deleted, or this user may not use it.
                _ => {}
            }
        }
        Ok(disturbed)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::metadata_response::{
        MetadataResponsePartition, MetadataResponseTopic,
    };

    use super::*;

    fn epochs(epochs: &[(&str, i32, i32)]) -> BTreeMap<TopicPartition, i32> {
        let entry = |&(topic, number, epoch)| (TopicPartition::new(topic, number), epoch);
        epochs.iter().map(entry).collect()
    }

    /// With the leader and epoch of each partition of topic `a`.
    fn disturbed(now: &[(i32, i32)]) -> Result<BTreeMap<TopicPartition, i32>> {
        let partitions = (0..).zip(now).map(|(number, &(leader, epoch))| {
            MetadataResponsePartition::default()
                .with_partition_index(number)
                .with_leader_id(leader.into())
                .with_leader_epoch(epoch)
        });
        let topic = MetadataResponseTopic::default()
            .with_name(Some(wire::topic_name("a")))
            .with_partitions(partitions.collect());
        let footprint = Footprint {
            partitions: epochs(&[("a", 0, 4), ("a", 1, 4), ("deleted", 0, 4)]),
            ..Footprint::default()
        };
        footprint.disturbed(&MetadataResponse::default().with_topics(vec![topic]))
    }

    #[test]
    fn only_a_written_partition_with_another_epoch_is_disturbed() {
        assert_eq!(disturbed(&[(1, 4), (1, 4), (-1, 9)]).unwrap(), epochs(&[]));
        assert_eq!(
            disturbed(&[(1, 4), (1, 6)]).unwrap(),
            epochs(&[("a", 1, 6)])
        );
    }

    #[test]
    fn a_partition_without_a_leader_is_waited_for() {
        let error = disturbed(&[(1, 6), (-1, 5)]).unwrap_err();
        assert!(error.is_retriable());
        assert_eq!(error.partition(), Some(&TopicPartition::new("a", 1)));
    }
}
