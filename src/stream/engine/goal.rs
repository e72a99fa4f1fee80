//! The end of a bounded job, which all its copies reach together.

use std::sync::Arc;
use std::time::Duration;

use crate::actors::admin::Admin;
use crate::actors::fetch::{Assignment, Replay};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::Task;
use crate::base::types::{Checkpoint, Isolation, Start, Stop, TopicPartition};
use crate::client::Client;
use crate::client::cluster::{Committed, OffsetQuery};
use crate::protocol::record::Record;
use crate::read::feed::Feed;

const PAUSE: Duration = Duration::from_millis(200);

type IsDone = dyn Fn(&TopicPartition, &Checkpoint) -> bool + Send + Sync;

#[derive(Clone)]
pub(crate) struct Goal {
    pub partitions: Vec<TopicPartition>,
    /// Whether a checkpoint, perhaps another copy's, was taken at its partition's end.
    pub is_done: Arc<IsDone>,
    /// Whether a record would have made a difference.
    pub is_input: fn(&Record<'_>) -> bool,
    /// How to have later input read.
    pub remedy: String,
}

impl Goal {
    /// Ends once every partition is committed as done. A member that has finished its own share stays
    /// until then, since another may die and leave it more.
    pub fn reached(&self, feed: &Feed) -> Task<Result<()>> {
        let (goal, client) = (self.clone(), feed.client().clone());
        let (admin, group) = (
            Admin::new(&client),
            feed.group_id().unwrap_or_default().to_owned(),
        );
        feed.client().runtime().spawn(async move {
            loop {
                let offsets = client
                    .cluster()
                    .insist(|| admin.group_offsets(&group))
                    .await?;
                let committed = offsets.into_iter().map(|(p, at)| (p, Some(at))).collect();
                if goal.is_met(&committed) {
                    return Ok(());
                }
                tokio::time::sleep(PAUSE).await;
            }
        })
    }

    /// Fails if the job has ended before, and its input has gone on.
    pub(super) fn check_start(&self, feed: &Feed) -> Task<Result<()>> {
        let (goal, client) = (self.clone(), feed.client().clone());
        let starts = feed.starts_of(self.partitions.clone());
        feed.client().runtime().spawn(async move {
            let committed = starts.await?.committed;
            if !goal.is_met(&committed) {
                return Ok(());
            }
            let search = || goal.first_unread(&client, &committed);
            let Some((partition, offset)) = client.cluster().insist(search).await? else {
                return Ok(());
            };
            let message = format!(
                "this bounded job has ended, and {partition} has input from offset {offset} on that \
                 will not be read; {}",
                goal.remedy
            );
            Err(Error::new(ErrorKind::UnreadInput, message).at_offset(&partition, offset))
        })
    }

    fn is_met(&self, committed: &Committed) -> bool {
        self.partitions.iter().all(|partition| {
            let at = committed.get(partition).and_then(Option::as_ref);
            at.is_some_and(|at| (self.is_done)(partition, at))
        })
    }

    /// In any partition that the topics have now.
    async fn first_unread(
        &self,
        client: &Client,
        committed: &Committed,
    ) -> Result<Option<(TopicPartition, i64)>> {
        let mut topics = Vec::from_iter(self.partitions.iter().map(TopicPartition::topic));
        topics.sort_unstable();
        topics.dedup();
        let mut replay = Replay::new(client, Replay::settings(client))?;
        for name in topics {
            let (topic, _interest) = client.cluster().fresh_topic(name).await?;
            let ends = Vec::from_iter(topic.topic_partitions().map(|p| (p, OffsetQuery::Latest)));
            // The high watermark: input behind an open transaction would go unread too.
            let ends = client
                .cluster()
                .list_offsets(ends, Isolation::ReadUncommitted);
            for (partition, end) in ends.await? {
                let at = committed.get(&partition).and_then(Option::as_ref);
                let start = at.map_or(Start::Earliest, |at| Start::Offset(at.offset()));
                replay.add(partition, Assignment::new(start, Stop::Offset(end)));
            }
        }
        while let Some(batch) = replay.next().await? {
            if let Some(record) = batch.iter().find(self.is_input) {
                return Ok(Some((batch.partition().clone(), record.offset())));
            }
        }
        Ok(None)
    }
}
