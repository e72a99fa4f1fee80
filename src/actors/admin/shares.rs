//! Where share groups stand in their logs.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic;
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use kafka_protocol::messages::{
    AlterShareGroupOffsetsRequest, DeleteShareGroupOffsetsRequest, DescribeShareGroupOffsetsRequest,
};

use super::batch::{Target, accepted, present};
use super::{Admin, per_topic};
use crate::base::error::Result;
use crate::base::types::TopicPartition;
use crate::protocol::wire;

impl Admin {
    /// A share group's start offset in each partition that it has begun. It is done with every record
    /// before that, and perhaps with later ones. Needs Kafka 4.1.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn share_group_offsets(&self, group: &str) -> Result<BTreeMap<TopicPartition, i64>> {
        let standings = self.share_standings(group).await?.into_iter();
        Ok(standings.map(|(it, (start, _))| (it, start)).collect())
    }

    /// Each start offset, and the lag if the broker knows it.
    pub(super) async fn share_standings(
        &self,
        group: &str,
    ) -> Result<BTreeMap<TopicPartition, (i64, Option<u64>)>> {
        let asked = DescribeShareGroupOffsetsRequestGroup::default()
            .with_group_id(wire::text(group).into())
            .with_topics(None);
        let request = DescribeShareGroupOffsetsRequest::default().with_groups(vec![asked]);
        let action = format!("read the offsets of share group `{group}`");
        self.ask((Target::Group(group), &action), request, None, |reply| {
            let found = present(reply.groups.first())?;
            accepted(found.error_code, &found.error_message)?;
            let mut offsets = BTreeMap::new();
            for topic in &found.topics {
                for it in &topic.partitions {
                    accepted(it.error_code, &it.error_message)?;
                    let partition =
                        TopicPartition::new(topic.topic_name.as_str(), it.partition_index);
                    let standing = (it.start_offset, it.lag.try_into().ok());
                    offsets.extend((it.start_offset >= 0).then_some((partition, standing)));
                }
            }
            Ok(offsets)
        })
        .await
    }

    /// Has a share group without members start afresh at these offsets, and creates it if need be,
    /// with the client's [settings](crate::ShareConsumerBuilder) for readers.
    ///
    /// # Cancel safety
    /// Some or all of the offsets may be set even so.
    pub async fn set_share_group_offsets(
        &self,
        group: &str,
        offsets: &[(TopicPartition, i64)],
    ) -> Vec<Result<()>> {
        let settings = &self.client.settings().consumer;
        if let Err(error) = self.found_share_group(group, settings).await {
            return vec![Err(error); offsets.len()];
        }
        let batch = self.batch(offsets, |(partition, _)| {
            (
                Target::Group(group),
                format!("set the offset of share group `{group}` in {partition}"),
            )
        });
        batch
            .send(
                |offsets| {
                    let partitions = offsets.iter().map(|(partition, offset)| {
                        let item = AlterShareGroupOffsetsRequestPartition::default()
                            .with_partition_index(partition.partition())
                            .with_start_offset(*offset);
                        (partition, item)
                    });
                    let topics = per_topic(partitions, |name, partitions| {
                        AlterShareGroupOffsetsRequestTopic::default()
                            .with_topic_name(name)
                            .with_partitions(partitions)
                    });
                    AlterShareGroupOffsetsRequest::default()
                        .with_group_id(wire::text(group).into())
                        .with_topics(topics)
                },
                |reply, (partition, _), _| {
                    accepted(reply.error_code, &reply.error_message)?;
                    let result = result_of!(
                        partition,
                        reply.responses,
                        topic_name,
                        partitions,
                        partition_index
                    )?;
                    accepted(result.error_code, &result.error_message)
                },
            )
            .await
    }

    /// Has a share group without members forget these topics.
    ///
    /// # Cancel safety
    /// Some or all may be forgotten even so.
    pub async fn delete_share_group_offsets(
        &self,
        group: &str,
        topics: &[&str],
    ) -> Vec<Result<()>> {
        let batch = self.batch(topics, |topic| {
            (
                Target::Group(group),
                format!("delete the offsets of share group `{group}` in `{topic}`"),
            )
        });
        batch
            .send(
                |topics| {
                    let topics = topics.iter().map(|topic| {
                        DeleteShareGroupOffsetsRequestTopic::default()
                            .with_topic_name(wire::topic_name(topic))
                    });
                    DeleteShareGroupOffsetsRequest::default()
                        .with_group_id(wire::text(group).into())
                        .with_topics(topics.collect())
                },
                |reply, topic, _| {
                    accepted(reply.error_code, &reply.error_message)?;
                    let result = present(
                        reply
                            .responses
                            .iter()
                            .find(|it| it.topic_name.as_str() == *topic),
                    )?;
                    accepted(result.error_code, &result.error_message)
                },
            )
            .await
    }
}
