//! Deleting shuffle records that are both old and read. Kafka's own retention goes by age alone, and
//! would take unread records from a job that had been down for long.

use std::convert::Infallible;
use std::time::Duration;

use crate::actors::admin::Admin;
use crate::base::clock::epoch_millis;
use crate::base::error::Result;
use crate::base::types::Isolation;
use crate::client::Client;
use crate::client::cluster::OffsetQuery;
use crate::read::time::millis;
use crate::stream::shuffle::ShuffleTopic;
use crate::stream::task::Monitor;

pub(super) struct Purge {
    pub client: Client,
    pub group: String,
    pub shuffles: Vec<ShuffleTopic>,
    pub tasks: Monitor,
    pub retention: Duration,
}

impl Purge {
    /// Early and often enough that a copy which never lives long still does its share.
    pub async fn run(self) -> Infallible {
        let longest =
            (self.retention / 8).clamp(Duration::from_millis(250), Duration::from_secs(600));
        let mut pause = longest.min(Duration::from_secs(10));
        loop {
            tokio::time::sleep(pause).await;
            pause = longest.min(pause * 4);
            // An outage is reported by the readers.
            if let Some(error) = self
                .once()
                .await
                .err()
                .filter(|error| !error.is_retriable())
            {
                tracing::warn!(job = self.group, %error, "old shuffle records cannot be deleted, so the topic keeps growing");
            }
        }
    }

    /// Only an active task's offsets have been checked against its state.
    async fn once(&self) -> Result<()> {
        let (admin, stats) = (Admin::new(&self.client), self.tasks.stats());
        let mut read = admin.group_offsets(&self.group).await?;
        read.retain(|partition, _| {
            stats.active().contains(&partition.partition())
                && self
                    .shuffles
                    .iter()
                    .any(|topic| topic.name() == partition.topic())
        });
        let look_up = |query| {
            let queries = Vec::from_iter(read.keys().map(|partition| (partition.clone(), query)));
            self.client
                .cluster()
                .list_offsets(queries, Isolation::ReadUncommitted)
        };
        let starts = look_up(OffsetQuery::Earliest).await?;
        let recent = look_up(OffsetQuery::Timestamp(
            epoch_millis().saturating_sub(millis(self.retention)),
        ))
        .await?;
        for (partition, at) in &read {
            // There is no recent record if the offset is negative.
            let end = Some(recent[partition])
                .filter(|first| (0..at.offset()).contains(first))
                .unwrap_or(at.offset());
            if end > starts[partition] {
                admin.delete_records(partition, end).await?;
            }
        }
        Ok(())
    }
}
