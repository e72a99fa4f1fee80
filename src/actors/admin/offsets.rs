//! Where logs start and end.

use std::collections::BTreeMap;

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};

use super::Admin;
use super::batch::{Target, accepted, present};
use crate::actors::fetch::{locate, resolve};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::{Isolation, Start, TopicPartition};
use crate::config::ConsumerSettings;
use crate::protocol::wire;

impl Admin {
    /// The offset at which a reader of each partition would begin for `start`. A time is checked
    /// against the records, so it needs the right to read them. An offset is returned unchecked.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn list_offsets(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
        start: Start,
        isolation: Isolation,
    ) -> Result<BTreeMap<TopicPartition, i64>> {
        let (client, partitions) = (&self.client, Vec::from_iter(partitions));
        let settings = ConsumerSettings {
            isolation,
            ..client.settings().consumer.clone()
        };
        let Start::Timestamp(time) = start else {
            return resolve(client, settings, partitions, start).await;
        };
        // Reading records has no time limit of its own. The ends come first, so that a record
        // written in between is not passed over.
        let ends = resolve(client, settings.clone(), partitions, Start::Latest).await?;
        let limit = client.settings().client.api_timeout;
        let located = locate(client, settings, ends, time);
        let located = client.runtime().timeout(limit, located).await;
        located.unwrap_or_else(|| {
            let message = format!(
                "could not read the records at time {time} within default.api.timeout.ms ({limit:?})"
            );
            Err(Error::new(ErrorKind::Timeout, message))
        })
    }

    /// Deletes a partition's records below offset `before`, and returns where its log now starts.
    ///
    /// # Cancel safety
    /// The records may be deleted even so.
    pub async fn delete_records(&self, partition: &TopicPartition, before: i64) -> Result<i64> {
        // The protocol reads -1 as "everything".
        require_offset(partition, before)?;
        let item = DeleteRecordsPartition::default()
            .with_partition_index(partition.partition())
            .with_offset(before);
        let topic = DeleteRecordsTopic::default()
            .with_name(wire::topic_name(partition.topic()))
            .with_partitions(vec![item]);
        let request = DeleteRecordsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(self.patience_ms());
        let action = format!("delete the records of {partition} below offset {before}");
        let deleted = self.ask(
            (Target::Leader(partition), &action),
            request,
            None,
            |reply| {
                let result =
                    result_of!(partition, reply.topics, name, partitions, partition_index)?;
                accepted(result.error_code, &None).map(|()| result.low_watermark)
            },
        );
        deleted.await.map_err(|e| e.at(partition))
    }
}

pub(super) fn require_offset(partition: &TopicPartition, offset: i64) -> Result<()> {
    match offset {
        0.. => Ok(()),
        _ => {
            Err(Error::usage(format!("offset {offset} for {partition} is negative")).at(partition))
        }
    }
}
