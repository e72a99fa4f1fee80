//! Where logs start and end.

use std::collections::BTreeMap;

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};

use super::{Admin, check};
use crate::actors::fetch::locate;
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::types::{Isolation, Start, TopicPartition};
use crate::client::cluster::OffsetQuery;
use crate::config::{ConsumerSettings, Settings};
use crate::protocol::wire;

impl Admin {
    /// The offset at which a reader of each partition would begin for `start`. A time is checked
    /// against the records, so it needs the right to read them.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn list_offsets(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
        start: Start,
        isolation: Isolation,
    ) -> Result<BTreeMap<TopicPartition, i64>> {
        let partitions: Vec<_> = partitions.into_iter().collect();
        let ask = |query| {
            let queries: Vec<_> = partitions
                .iter()
                .map(|partition| (partition.clone(), query))
                .collect();
            self.cluster().list_offsets(queries, isolation)
        };
        match start {
            Start::Earliest => ask(OffsetQuery::Earliest).await,
            Start::Latest => ask(OffsetQuery::Latest).await,
            Start::Offset(offset) => Ok(partitions.iter().map(|p| (p.clone(), offset)).collect()),
            Start::Timestamp(time) => {
                // The ends come first, so that a record written in between is not passed over.
                let ends = ask(OffsetQuery::Latest).await?;
                let Settings {
                    client, consumer, ..
                } = self.client.settings();
                let settings = ConsumerSettings {
                    isolation,
                    ..consumer.clone()
                };
                let located = locate(&self.client, settings, ends, time);
                let located = self
                    .client
                    .runtime()
                    .timeout(client.api_timeout, located)
                    .await;
                located.unwrap_or_else(|| {
                    let message = format!("could not read the records at time {time} within default.api.timeout.ms ({:?})", client.api_timeout);
                    Err(Error::new(ErrorKind::Timeout, message).retriable(true))
                })
            }
        }
    }

    /// Deletes a partition's records below offset `before`, and returns where its log now starts.
    ///
    /// # Cancel safety
    /// The records may be deleted even so.
    pub async fn delete_records(&self, partition: &TopicPartition, before: i64) -> Result<i64> {
        // The protocol reads -1 as "everything".
        require_offset(partition, before)?;
        let cluster = self.cluster();
        let _interest = cluster.track(partition.topic());
        cluster.require_partition(partition).await?;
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
        let attempt = || async {
            let leader = cluster
                .refreshed()
                .await
                .partition(partition)
                .and_then(|known| known.leader);
            let leader =
                leader.ok_or_else(|| Error::broker(ErrorCode::LEADER_NOT_AVAILABLE, &action))?;
            let mut reply = cluster
                .general_link(leader)
                .call(|_| request.clone())
                .await?;
            let result = reply
                .topics
                .pop()
                .and_then(|mut topic| topic.partitions.pop());
            check(
                result.as_ref().map(|result| (result.error_code, None)),
                &action,
            )?;
            Ok(result.map_or(before, |result| result.low_watermark))
        };
        cluster
            .retry(&action, attempt)
            .await
            .map_err(|e| e.at(partition))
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
