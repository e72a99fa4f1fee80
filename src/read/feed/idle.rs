//! Looking up where idle inputs end, so that time may pass them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use crate::base::error::Result;
use crate::base::runtime::Task;
use crate::base::types::{Isolation, TopicPartition};
use crate::client::Client;
use crate::client::cluster::{Cluster, Interest, OffsetQuery};

/// Records that are written "at the same time" reach their partitions a little apart. The wait
/// also keeps the lookups to two a second.
const GRACE: Duration = Duration::from_millis(500);

pub(crate) type Ends = BTreeMap<TopicPartition, i64>;

/// One lookup at a time, for all the idle inputs of its owner.
pub(crate) struct IdleCheck {
    cluster: Cluster,
    lookup: Option<Task<Result<Ends>>>,
    interests: HashMap<String, Interest>,
}

impl IdleCheck {
    pub fn new(client: &Client) -> Self {
        Self {
            cluster: client.cluster().clone(),
            lookup: None,
            interests: HashMap::new(),
        }
    }

    /// Unless a lookup is under way, starts one for the partitions that `begin` gives, if any.
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        begin: impl FnOnce() -> Vec<TopicPartition>,
    ) -> Poll<Result<Ends>> {
        let lookup = match &mut self.lookup {
            Some(lookup) => lookup,
            None => {
                let partitions = BTreeSet::from_iter(begin());
                if partitions.is_empty() {
                    return Poll::Pending;
                }
                for topic in partitions.iter().map(TopicPartition::topic) {
                    let entry = self.interests.entry(topic.to_owned());
                    entry.or_insert_with(|| self.cluster.track(topic));
                }
                let lookup = look_up(self.cluster.clone(), partitions);
                self.lookup.insert(self.cluster.runtime().spawn(lookup))
            }
        };
        let ends = ready!(Pin::new(lookup).poll(cx)).flatten();
        self.lookup = None;
        Poll::Ready(ends.map_err(|error| error.context("could not check that an input is idle")))
    }
}

/// Waits out outages: an input whose leader is silent holds time back.
async fn look_up(cluster: Cluster, partitions: BTreeSet<TopicPartition>) -> Result<Ends> {
    let is_deleted = |partition: &TopicPartition| cluster.is_deleted(partition.topic());
    let mut trouble = cluster.trouble();
    loop {
        tokio::time::sleep(GRACE).await;
        let (deleted, live): (Vec<_>, Vec<_>) = partitions.iter().cloned().partition(is_deleted);
        let queries = Vec::from_iter(live.iter().map(|p| (p.clone(), OffsetQuery::Latest)));
        // The high watermark: records behind an open transaction are on their way too.
        match cluster
            .list_offsets(queries, Isolation::ReadUncommitted)
            .await
        {
            Ok(mut ends) => {
                ends.extend(deleted.into_iter().map(|partition| (partition, 0)));
                return Ok(ends);
            }
            Err(error) if error.is_retriable() || live.iter().any(is_deleted) => {
                trouble.holds(Instant::now(), "check idle inputs for event time", &error);
            }
            Err(error) => return Err(error),
        }
    }
}
