//! Where a group's partitions start.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;

use super::origin::{Origins, remove_stamp};
use crate::base::error::Result;
use crate::base::types::TopicPartition;
use crate::client::Client;
use crate::client::cluster::{Committed, CommittedQuery, Coordinator};

#[derive(Debug, Default)]
pub(crate) struct Starts {
    pub committed: Committed,
    /// Those whose start is missing from one of the places that should have it.
    pub unsaved: Vec<TopicPartition>,
    pub(super) origins: Origins,
}

impl Starts {
    /// The partition numbers that have a start, in any topic.
    pub fn placed(&self) -> BTreeSet<i32> {
        let placed = self.committed.iter().filter(|(_, at)| at.is_some());
        placed.map(|(partition, _)| partition.partition()).collect()
    }
}

/// Finds the starts of some partitions. Its future does nothing until it is polled.
pub(crate) type LookUp = Arc<
    dyn Fn(Vec<TopicPartition>) -> Pin<Box<dyn Future<Output = Result<Starts>> + Send>>
        + Send
        + Sync,
>;

/// Goes by the group's offsets alone. It waits out outages and pending transactions, however long
/// they take, and asks as an outsider, so a member epoch that moves on meanwhile cannot fail it.
pub(crate) fn group_offsets(client: &Client, group_id: &str) -> LookUp {
    let (cluster, group_id) = (client.cluster().clone(), group_id.to_owned());
    let coordinator = Coordinator::for_group(&cluster, &group_id);
    Arc::new(move |partitions| {
        let (cluster, coordinator, group_id) =
            (cluster.clone(), coordinator.clone(), group_id.clone());
        Box::pin(async move {
            let query = CommittedQuery {
                group_id: &group_id,
                partitions: Some(&partitions),
                require_stable: true,
            };
            let mut starts = Starts::default();
            if !partitions.is_empty() {
                let ask = || query.ask(&coordinator);
                let attempt = || cluster.retry("read committed offsets", ask);
                starts.committed = cluster.insist(attempt).await?;
            }
            starts
                .committed
                .values_mut()
                .flatten()
                .for_each(remove_stamp);
            Ok(starts)
        })
    })
}
