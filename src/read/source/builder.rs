//! One description of a source, from which its enumerator and its readers are made.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use super::discovery::Discovery;
use super::enumerator::Enumerator;
use super::ledger::{Ledger, SourceSettings};
use super::reader::SplitReader;
use super::ready::Source;
use super::snapshot::Snapshot;
use super::subscription::{Offsets, Subscription};
use crate::actors::fetch::fetch_setters;
use crate::base::error::{Error, Result};
use crate::base::types::OffsetReset;
use crate::client::Client;
use crate::config::ConsumerSettings;
use crate::read::feed::{Feed, TimeSettings, time_setters};

/// More readers than this is a mistake: each has its own sockets and byte budget.
const MOST_READERS: usize = 1 << 15;

/// Configures a source. The fetch settings start from the client's properties and apply to each reader.
#[derive(Clone, Debug)]
#[must_use]
pub struct SourceBuilder {
    client: Client,
    subscription: Subscription,
    readers: usize,
    start: Offsets,
    stop: Option<Offsets>,
    unbounded: bool,
    discovery_interval: Duration,
    group_id: Option<String>,
    offset_reset: Option<OffsetReset>,
    snapshot: Option<Snapshot>,
    fetch: ConsumerSettings,
    time: TimeSettings,
}

impl Source {
    /// Describes a source, whether ready-made or for an engine to wire up.
    pub fn builder(client: &Client, subscription: Subscription) -> SourceBuilder {
        let fetch = client.settings().consumer.clone();
        let usual_reset = ConsumerSettings::default().offset_reset;
        SourceBuilder {
            client: client.clone(),
            subscription,
            readers: 1,
            start: Offsets::Earliest,
            stop: None,
            unbounded: false,
            discovery_interval: Duration::from_secs(300),
            group_id: None,
            offset_reset: Some(fetch.offset_reset).filter(|reset| *reset != usual_reset),
            snapshot: None,
            fetch,
            time: TimeSettings::default(),
        }
    }
}

impl SourceBuilder {
    /// How many readers share the splits. Default 1.
    pub fn readers(mut self, readers: usize) -> Self {
        self.readers = readers;
        self
    }

    /// Where the partitions of the first discovery start. Those found later, even after a restore,
    /// start at their earliest offset. Default [`Offsets::Earliest`].
    pub fn start(mut self, start: Offsets) -> Self {
        self.start = start;
        self
    }

    /// Where partitions end. This makes the source bounded: it discovers once, and its readers finish.
    pub fn stop(mut self, stop: Offsets) -> Self {
        self.stop = Some(stop);
        self
    }

    /// Keeps discovering, and never finishes, even though partitions have a [`stop`](Self::stop).
    pub fn unbounded(mut self, unbounded: bool) -> Self {
        self.unbounded = unbounded;
        self
    }

    /// How often to look for new and removed partitions. Zero means only at the start. Default 5 minutes.
    pub fn discovery_interval(mut self, interval: Duration) -> Self {
        self.discovery_interval = interval;
        self
    }

    /// The group whose offsets [`Offsets::Committed`] reads and [`Source::commit`] writes. It is never joined.
    pub fn group_id(mut self, group_id: impl Into<String>) -> Self {
        self.group_id = Some(group_id.into());
        self
    }

    /// What to do when a partition has no committed offset to start at, or its position is not in the log.
    /// The default is the client's `auto.offset.reset`, if that is other than `earliest`. Otherwise it is an
    /// error for a `Committed` start, and earliest for any other.
    pub fn offset_reset(mut self, reset: OffsetReset) -> Self {
        self.offset_reset = Some(reset);
        self
    }

    /// Resumes from a snapshot, with any number of readers. Its splits keep their offsets and stops,
    /// except those that the subscription no longer covers, which are dropped.
    pub fn restore(mut self, snapshot: Snapshot) -> Self {
        self.snapshot = Some(snapshot);
        self
    }

    time_setters!(time);
    fetch_setters!(@without_reset fetch);

    /// Runs the first discovery, and returns the source with its readers, which already have their splits.
    ///
    /// # Errors
    /// If a setting is wrong, or something that the subscription names does not exist. Outages are waited out.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn build(self) -> Result<(Source, Vec<SplitReader>)> {
        let client = self.client.clone();
        let readers = (0..self.reader_count()?.get()).map(|_| self.build_reader());
        let mut readers = readers.collect::<Result<Vec<_>>>()?;
        let source = Source::start(&client, self.build_enumerator()?, &mut readers).await?;
        Ok((source, readers))
    }

    /// Makes only the enumerator, for an engine's coordinator.
    pub fn build_enumerator(self) -> Result<Enumerator> {
        let readers = self.reader_count()?;
        self.check_client()?;
        self.check_offsets()?;
        let bounded = self.stop.is_some() && !self.unbounded;
        let reset = self.offset_reset.unwrap_or(self.start.default_reset());
        let settings = SourceSettings {
            subscription: self.subscription.clone(),
            readers,
            bounded,
            interval: self.discovery_interval,
            reset,
        };
        let discovery = Discovery {
            client: self.client,
            subscription: self.subscription,
            start: self.start,
            stop: self.stop,
            bounded,
            group_id: self.group_id,
            reset,
            fetch: self.fetch,
            reviewed: std::sync::Once::new(),
        };
        Ok(Enumerator::new(
            Ledger::new(settings, self.snapshot, Instant::now())?,
            discovery,
        ))
    }

    /// Makes one reader with no splits, for an engine's worker. Only the fetch and event-time settings
    /// matter to it: the rest, restored offsets too, comes in the enumerator's updates.
    pub fn build_reader(&self) -> Result<SplitReader> {
        self.check_client()?;
        let feed = Feed::new(&self.client, self.fetch.clone(), self.time.clone())?;
        Ok(SplitReader::new(feed))
    }

    fn reader_count(&self) -> Result<NonZeroUsize> {
        let count = NonZeroUsize::new(self.readers).filter(|count| count.get() <= MOST_READERS);
        count.ok_or_else(|| {
            Error::config(format!(
                "a source has 1 to {MOST_READERS} readers, not {}",
                self.readers
            ))
        })
    }

    fn check_client(&self) -> Result<()> {
        if self.client.settings().client.auto_create_topics {
            return Err(Error::config(
                "a source would bring a deleted topic back through this client; \
                 give it a client without allow.auto.create.topics",
            ));
        }
        Ok(())
    }

    fn check_offsets(&self) -> Result<()> {
        if self
            .subscription
            .named_topics()
            .is_some_and(|topics| topics.is_empty())
        {
            return Err(Error::config(
                "the subscription is empty; name a topic or a partition",
            ));
        }
        for offsets in std::iter::once(&self.start).chain(&self.stop) {
            if *offsets == Offsets::Committed && self.group_id.is_none() {
                return Err(Error::config("`Offsets::Committed` needs a `group_id`"));
            }
            if let Offsets::Explicit(given) = offsets
                && let Some((partition, offset)) = given.iter().find(|(_, offset)| **offset < 0)
            {
                return Err(Error::config(format!(
                    "the explicit offset {offset} for {partition} is negative"
                )));
            }
        }
        Ok(())
    }
}
