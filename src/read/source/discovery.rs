//! The workers of a discovery. They ask the cluster and return values, and keep no state.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Once};

use super::ledger::Listing;
use super::split::Split;
use super::subscription::{Offsets, Subscription};
use crate::actors::admin::Admin;
use crate::actors::fetch::locate;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::{OffsetReset, Start, TopicPartition};
use crate::client::Client;
use crate::client::cluster::{OffsetQuery, TopicMetadata};
use crate::config::ConsumerSettings;

type Resolved = BTreeMap<TopicPartition, i64>;

pub(super) struct Discovery {
    pub client: Client,
    pub subscription: Subscription,
    pub start: Offsets,
    pub stop: Option<Offsets>,
    pub bounded: bool,
    pub group_id: Option<String>,
    pub reset: OffsetReset,
    pub fetch: ConsumerSettings,
    pub reviewed: Once,
}

impl Discovery {
    pub async fn list(&self, known: BTreeSet<Arc<str>>) -> Result<Listing> {
        let cluster = self.client.cluster();
        let entry = |topic: TopicMetadata| (topic.name, (topic.id, topic.partitions.len() as i32));
        let mut listing = Listing::new();
        let by_name: Vec<Arc<str>> = match self.subscription.named_topics() {
            Some(topics) => topics.into_iter().map(Arc::from).collect(),
            None => {
                let mut all = cluster.list_topics().await?;
                all.retain(|topic| !topic.internal);
                let names = all.iter().map(TopicMetadata::name);
                self.reviewed.call_once(|| self.subscription.review(names));
                let matched = all
                    .into_iter()
                    .filter(|t| self.subscription.matches(&t.name));
                listing.extend(matched.map(entry));
                // A list of all topics silently leaves out those that we may no longer see.
                known
                    .into_iter()
                    .filter(|topic| !listing.contains_key(topic))
                    .collect()
            }
        };
        if !by_name.is_empty() {
            listing.extend(
                cluster
                    .describe_existing(&by_name)
                    .await?
                    .into_iter()
                    .map(entry),
            );
        }
        Ok(listing)
    }

    pub async fn resolve(
        &self,
        partitions: Vec<TopicPartition>,
        first: bool,
    ) -> Result<Vec<Split>> {
        let starts = match first {
            true => self.starts(&partitions).await?,
            false => self.ask(&partitions, OffsetQuery::Earliest).await?,
        };
        let stops = self.stops(&partitions).await?;
        let split = |(partition, start)| {
            let stop = stops.get(&partition).copied();
            Split::new(partition, start, stop)
        };
        Ok(starts.into_iter().map(split).collect())
    }

    async fn starts(&self, partitions: &[TopicPartition]) -> Result<Resolved> {
        let (mut found, absent) = self
            .look_up(&self.start, partitions, OffsetQuery::Latest)
            .await?;
        let Some(partition) = absent.first() else {
            return Ok(found);
        };
        let instead = match self.reset.start() {
            Some(Start::Latest) => Offsets::Latest,
            Some(Start::Timestamp(time)) => Offsets::Timestamp(time),
            Some(_) => Offsets::Earliest,
            None => {
                return Err(self
                    .no_offset("start", partition)
                    .advise("or set `offset_reset`"));
            }
        };
        found.extend(
            self.look_up(&instead, &absent, OffsetQuery::Latest)
                .await?
                .0,
        );
        Ok(found)
    }

    async fn stops(&self, partitions: &[TopicPartition]) -> Result<Resolved> {
        let Some(stop) = &self.stop else {
            return Ok(Resolved::new());
        };
        let (found, absent) = self.look_up(stop, partitions, OffsetQuery::Stop).await?;
        match absent.first() {
            Some(partition) if self.bounded || *stop == Offsets::Committed => {
                Err(self.no_offset("stop", partition))
            }
            _ => Ok(found),
        }
    }

    /// The offsets that exist, and the partitions that have none. `end` asks for the log's end.
    async fn look_up(
        &self,
        offsets: &Offsets,
        partitions: &[TopicPartition],
        end: OffsetQuery,
    ) -> Result<(Resolved, Vec<TopicPartition>)> {
        let mut found = match offsets {
            Offsets::Earliest => self.ask(partitions, OffsetQuery::Earliest).await?,
            Offsets::Latest => self.ask(partitions, end).await?,
            Offsets::Timestamp(time) => {
                // The ends come first, or records written in between would be passed over.
                let ends = self.ask(partitions, end).await?;
                locate(&self.client, self.fetch.clone(), ends, *time).await?
            }
            Offsets::Committed => Resolved::new(),
            Offsets::Explicit(given) => partitions
                .iter()
                .filter_map(|p| Some((p.clone(), *given.get(p)?)))
                .collect(),
        };
        let mut absent: Vec<_> = partitions
            .iter()
            .filter(|p| !found.contains_key(p))
            .cloned()
            .collect();
        if let Some(group) = self.group_id.as_ref().filter(|_| !absent.is_empty()) {
            let committed = Admin::new(&self.client).group_offsets(group).await?;
            absent.retain(|partition| {
                let offset = committed
                    .get(partition)
                    .map(|checkpoint| checkpoint.offset());
                found.extend(offset.map(|offset| (partition.clone(), offset)));
                offset.is_none()
            });
        }
        Ok((found, absent))
    }

    async fn ask(&self, partitions: &[TopicPartition], query: OffsetQuery) -> Result<Resolved> {
        let queries: Vec<_> = partitions.iter().map(|p| (p.clone(), query)).collect();
        self.client
            .cluster()
            .list_offsets(queries, self.fetch.isolation)
            .await
    }

    fn no_offset(&self, end: &str, partition: &TopicPartition) -> Error {
        let why = match &self.group_id {
            Some(group) => format!("group `{group}` has committed none"),
            None => "the explicit offsets leave it out".to_owned(),
        };
        let message = format!("there is no offset to {end} {partition} at: {why}; give it one");
        Error::new(ErrorKind::OffsetOutOfRange, message).at(partition)
    }
}
