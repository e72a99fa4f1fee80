//! Where a group's partitions start.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use super::origin::{Origins, remove_notes};
use crate::actors::fetch::resolve;
use crate::actors::group::Finished;
use crate::base::error::Result;
use crate::base::types::{Start, TopicPartition};
use crate::client::Client;
use crate::client::cluster::{Committed, CommittedQuery, Coordinator};
use crate::config::ConsumerSettings;

/// How long an assignment waits for its starts to become numbers.
const BRIEFLY: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(crate) struct Starts {
    pub committed: Committed,
    /// Those whose start is missing from one of the places that should have it.
    pub unsaved: Vec<TopicPartition>,
    pub(super) origins: Origins,
    pub(super) finished: BTreeMap<TopicPartition, Finished>,
    /// Where a reset that moves with time led, for partitions with no commit.
    pub(super) looked_up: BTreeMap<TopicPartition, i64>,
}

impl Starts {
    /// The partition numbers that have a start, in any topic.
    pub fn placed(&self) -> BTreeSet<i32> {
        let placed = self.committed.iter().filter(|(_, at)| at.is_some());
        placed.map(|(partition, _)| partition.partition()).collect()
    }

    /// Whether the partition is newer than the group, so that all of it is to be read.
    pub(super) fn is_new(&self, partition: &TopicPartition) -> bool {
        (self.origins.get(partition.topic())).is_some_and(|origin| origin.precedes(partition))
    }

    /// Fixes `start` for the partitions that follow it. What cannot be found soon is left to the
    /// reader, which reports why, so that one partition's trouble keeps no other waiting.
    pub(super) async fn fix(&mut self, client: &Client, settings: ConsumerSettings, start: Start) {
        let snapshot = client.cluster().snapshot();
        let is_led = |p| snapshot.partition(p).is_some_and(|p| p.leader.is_some());
        let open = self.committed.iter().filter(|(_, at)| at.is_none());
        let open = open.filter(|(p, _)| !self.is_new(p) && is_led(p));
        let open = Vec::from_iter(open.map(|(partition, _)| partition.clone()));
        if !open.is_empty() {
            let found = resolve(client, settings, open, start);
            let found = client.runtime().timeout(BRIEFLY, found).await;
            self.looked_up = found.and_then(Result::ok).unwrap_or_default();
        }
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
            for (partition, at) in &mut starts.committed {
                if let Some(at) = at {
                    let list = Finished::read(at).map(|list| (partition.clone(), list));
                    starts.finished.extend(list);
                    remove_notes(at);
                }
            }
            Ok(starts)
        })
    })
}
