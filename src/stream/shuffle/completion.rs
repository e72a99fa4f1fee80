//! Waits for a group's committed offsets to say that every member's work is done.

use std::time::Duration;

use crate::actors::admin::Admin;
use crate::base::error::Result;
use crate::base::runtime::Task;
use crate::base::types::{Checkpoint, TopicPartition};
use crate::client::Client;

const PAUSE: Duration = Duration::from_millis(200);

/// Ends once each of `partitions` has a committed checkpoint that `is_done`. A member that has
/// finished its own share stays until then, since another may die and leave it more.
pub(crate) fn committed_done(
    client: &Client,
    group: &str,
    partitions: Vec<TopicPartition>,
    is_done: impl Fn(&TopicPartition, &Checkpoint) -> bool + Send + Sync + 'static,
) -> Task<Result<()>> {
    let (admin, group) = (Admin::new(client), group.to_owned());
    client.runtime().spawn(async move {
        loop {
            match admin.group_offsets(&group).await {
                Ok(committed) => {
                    let has_ended = |p| committed.get(p).is_some_and(|at| is_done(p, at));
                    if partitions.iter().all(has_ended) {
                        return Ok(());
                    }
                }
                Err(error) if error.is_retriable() => tracing::warn!(%error, "still trying"),
                Err(error) => return Err(error),
            }
            tokio::time::sleep(PAUSE).await;
        }
    })
}
