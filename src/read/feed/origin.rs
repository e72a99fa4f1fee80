//! Telling the partitions that are newer than a group from those that it found there.
//!
//! `offset_reset` is about the latter: all that is in a newer partition is news to the group. Kafka
//! keeps no age of either, so each commit without metadata of its own says when the group began.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::actors::fetch::{Assignment, Replay};
use crate::actors::group::{Finished, Outset, unique_id};
use crate::base::error::{ErrorKind, Result};
use crate::base::types::{Checkpoint, Isolation, Start, Stop, TopicPartition};
use crate::client::Client;
use crate::client::cluster::{Committed, CommittedQuery, Coordinator, OffsetQuery};
use crate::config::ConsumerSettings;

/// What the stamps of all versions begin with.
const STAMP_TAG: &str = "handover-origin:";

/// How long partitions that have their offsets wait for a stamp.
const BRIEFLY: Duration = Duration::from_secs(5);

/// How a group found one topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    /// The digest of a subscription, and since when the group has had it, in epoch milliseconds.
    subscription: u32,
    since: i64,
    /// Partitions from this number on are newer than the group.
    partitions: i32,
}

/// By topic. One that could not be judged is left out.
pub(super) type Origins = HashMap<Arc<str>, Origin>;

impl Origin {
    pub fn precedes(&self, partition: &TopicPartition) -> bool {
        partition.partition() >= self.partitions
    }

    pub fn parse(stamp: &str) -> Option<Self> {
        let mut fields = stamp
            .strip_prefix(STAMP_TAG)?
            .strip_prefix("1:")?
            .split([':', ';']);
        Some(Self {
            subscription: u32::from_str_radix(fields.next()?, 16).ok()?,
            since: fields.next()?.parse().ok()?,
            partitions: fields.next()?.parse().ok()?,
        })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (subscription, since) = (self.subscription, self.since);
        write!(
            f,
            "{STAMP_TAG}1:{subscription:08x}:{since}:{}",
            self.partitions
        )
    }
}

/// Stamps and lists of finished records are not the application's metadata.
pub(super) fn remove_notes(checkpoint: &mut Checkpoint) {
    if checkpoint.metadata().starts_with(STAMP_TAG) || Finished::is_list(checkpoint.metadata()) {
        *checkpoint = checkpoint.clone().with_metadata("");
    }
}

/// What one member knows, and the means to find out more.
pub(super) struct Inquiry {
    pub client: Client,
    pub group_id: String,
    pub outset: Arc<Outset>,
}

impl Inquiry {
    /// The origins of the topics in `starts`. It waits out outages for those that need one to start.
    pub async fn origins(&self, starts: &Committed) -> Result<Origins> {
        let mut needed = BTreeMap::<&str, bool>::new();
        for (partition, start) in starts {
            *needed.entry(partition.topic()).or_default() |= start.is_none();
        }
        let mut origins = Origins::new();
        if needed.is_empty() {
            return Ok(origins);
        }
        let cluster = self.client.cluster();
        let coordinator = Coordinator::for_group(cluster, &self.group_id);
        let query = CommittedQuery {
            group_id: &self.group_id,
            partitions: None,
            require_stable: false,
        };
        let attempt = || cluster.retry("read committed offsets", || query.ask(&coordinator));
        let offsets = cluster.insist(attempt).await?;
        let subscription = self.outset.subscription;
        let since = (stamps(&offsets).map(|(_, stamp)| stamp))
            .filter(|stamp| stamp.subscription == subscription)
            .fold(self.outset.since, |since, stamp| since.min(stamp.since));
        for (topic, needed) in needed {
            let count = || self.older_partitions(topic, &offsets, since);
            let found = match needed {
                true => Some(cluster.insist(count).await),
                false => cluster.runtime().timeout(BRIEFLY, count()).await,
            };
            // A topic that is gone or cannot be read says so when it is fetched.
            if let Some(Ok(partitions)) = found {
                let origin = Origin {
                    subscription,
                    since,
                    partitions,
                };
                origins.insert(topic.into(), origin);
            }
        }
        Ok(origins)
    }

    async fn older_partitions(&self, name: &str, offsets: &Committed, since: i64) -> Result<i32> {
        let topic = self.client.cluster().topic(name).await?;
        let seen = self.outset.topics.get(name);
        let seen = seen.map(|&(id, count)| if id == topic.id { count } else { 0 });
        let stamped = stamps(offsets).filter(|(partition, _)| partition.topic() == name);
        if let Some(stamped) = stamped.map(|(_, stamp)| stamp.partitions).min() {
            return Ok(stamped.min(seen.unwrap_or(stamped)));
        }
        let committed = offsets.iter().filter(|(p, _)| p.topic() == name);
        let committed: BTreeMap<_, _> = committed
            .filter_map(|(partition, at)| Some((partition.clone(), at.as_ref()?.offset())))
            .collect();
        let count = seen.unwrap_or(topic.partitions().len() as i32);
        if !committed.is_empty() {
            return self.before_the_unread(name, count, &committed).await;
        }
        match seen {
            Some(_) if since == self.outset.since => return Ok(count),
            None if !self.may_have_been_hidden(name).await? => return Ok(0),
            _ => {}
        }
        let times = self.first_times(name, 0..count).await?;
        let is_newer = times.values().all(|time| *time >= since);
        Ok(if is_newer { 0 } else { count })
    }

    /// Whether a topic that has come into view could be an old one that has only now been allowed.
    async fn may_have_been_hidden(&self, name: &str) -> Result<bool> {
        if let Some(forbidden) = self.outset.absent.get(name) {
            return Ok(*forbidden);
        }
        // A listing leaves forbidden topics out in silence. Whoever may describe any name saw them all.
        let any = [format!("handover-{}", unique_id()).into()];
        match self.client.cluster().describe_existing(&any).await {
            Err(error) if error.kind() == ErrorKind::Authorization => Ok(true),
            answer => answer.map(|_| false),
        }
    }

    /// For offsets without a stamp, as other clients leave them: those commit only the partitions
    /// that they had a record from. One of the last partitions counts as added if its first record
    /// is later than all that the group has processed.
    async fn before_the_unread(
        &self,
        topic: &str,
        mut count: i32,
        committed: &BTreeMap<TopicPartition, i64>,
    ) -> Result<i32> {
        let used = committed.keys().last().map_or(0, |p| p.partition() + 1);
        let times = self.first_times(topic, used..count).await?;
        while count > used {
            if let Some(time) = times.get(&(count - 1)) {
                let query = OffsetQuery::Timestamp(*time);
                let queries = Vec::from_iter(committed.keys().map(|p| (p.clone(), query)));
                let cluster = self.client.cluster();
                let later = cluster.list_offsets(queries, Isolation::ReadUncommitted);
                if later
                    .await?
                    .iter()
                    .any(|(p, at)| (0..committed[p]).contains(at))
                {
                    break;
                }
            }
            count -= 1;
        }
        Ok(count)
    }

    /// The time of the first record in each of these partitions that has one.
    async fn first_times(&self, topic: &str, numbers: Range<i32>) -> Result<HashMap<i32, i64>> {
        let settings = ConsumerSettings {
            isolation: Isolation::ReadUncommitted,
            partition_fetch_bytes: 64 << 10,
            ..Replay::settings(&self.client)
        };
        let mut replay = Replay::new(&self.client, settings)?;
        for number in numbers {
            let whole = Assignment::new(Start::Earliest, Stop::Latest);
            replay.add(TopicPartition::new(topic, number), whole);
        }
        let mut times = HashMap::new();
        while let Some(batch) = replay.next().await? {
            let first = batch.iter().next().map(|record| record.timestamp());
            times.extend(first.map(|time| (batch.partition().partition(), time)));
            replay.remove(batch.partition());
        }
        Ok(times)
    }
}

fn stamps(offsets: &Committed) -> impl Iterator<Item = (&TopicPartition, Origin)> {
    (offsets.iter()).filter_map(|(p, at)| Some((p, Origin::parse(at.as_ref()?.metadata())?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_keeps_its_text() {
        let origin = Origin {
            subscription: 0xbeef,
            since: 1_700_000_000_000,
            partitions: 12,
        };
        let text = "handover-origin:1:0000beef:1700000000000:12";
        assert_eq!(
            (origin.to_string().as_str(), Origin::parse(text)),
            (text, Some(origin))
        );
        let with_list = format!("{text};handover-finished:1:0:0:BB");
        assert_eq!(Origin::parse(&with_list), Some(origin));
        assert_eq!(Origin::parse(&text.replace(":1:", ":2:")), None);
        assert_eq!(Origin::parse("handover-origin:1:"), None);
    }
}
