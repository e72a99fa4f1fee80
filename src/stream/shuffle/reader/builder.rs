//! Configuring a shuffle reader.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Ending, ShuffleReader, TICK};
use crate::actors::fetch::{Assignment, fetch_setters};
use crate::base::error::{Error, Result};
use crate::base::types::{Checkpoint, OffsetReset, Start, Stop, TopicPartition};
use crate::client::Client;
use crate::config::ConsumerSettings;
use crate::read::consumer::{GroupConsumerBuilder, Overrides};
use crate::read::feed::{Feed, IdleCheck, TimeSettings};
use crate::read::time::millis;
use crate::stream::shuffle::inbox::{Inbox, Layout};
use crate::stream::shuffle::inboxes::Inboxes;
use crate::stream::shuffle::marker::check_lanes;
use crate::stream::shuffle::topic::ShuffleTopic;

/// Configures a [`ShuffleReader`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ShuffleReaderBuilder {
    client: Client,
    settings: ConsumerSettings,
    topic: ShuffleTopic,
    group: Option<GroupConsumerBuilder>,
    share: Option<(u32, u32)>,
    restored: BTreeMap<TopicPartition, Checkpoint>,
    lanes: Option<u32>,
    run: u64,
    max_drift: Option<Duration>,
}

impl ShuffleReaderBuilder {
    pub(super) fn new(client: &Client, topic: ShuffleTopic) -> Self {
        Self {
            client: client.clone(),
            settings: client.settings().stream_consumer(),
            topic,
            group: None,
            share: None,
            restored: BTreeMap::new(),
            lanes: None,
            run: 0,
            max_drift: None,
        }
    }

    fetch_setters!(settings);

    /// Takes partitions from a consumer group, which also keeps the checkpoints. `member` gives the
    /// group and its settings; the topic and the fetch settings are this builder's.
    pub fn group(mut self, member: GroupConsumerBuilder) -> Self {
        self.group = Some(member);
        self
    }

    /// Without a group: makes this reader `index` of `readers`, with Flink's range of key groups.
    /// Default: the only one.
    pub fn share(mut self, index: u32, readers: u32) -> Self {
        self.share = Some((index, readers));
        self
    }

    /// Without a group: where earlier readers left off, from their [`checkpoints`](ShuffleReader::checkpoints).
    /// Those of other shares are ignored, so after rescaling give every reader all of them.
    pub fn restore(
        mut self,
        checkpoints: impl IntoIterator<Item = (TopicPartition, Checkpoint)>,
    ) -> Self {
        self.restored.extend(checkpoints);
        self
    }

    /// The number of lanes. Only Flink writers need it, whose `producer parallelism` it is.
    /// Default: what the topic was given by [`ShuffleTopic::written_by_flink`].
    pub fn lanes(mut self, lanes: u32) -> Self {
        self.lanes = Some(lanes);
        self
    }

    /// Ignores the markers of earlier runs, so that their end is not taken for this one's. Default 0.
    pub fn run_number(mut self, run: u64) -> Self {
        self.run = run;
        self
    }

    /// Holds a partition whose watermark is more than this ahead of the slowest, which bounds the
    /// open windows of a backfill. Default: no bound.
    pub fn max_drift(mut self, drift: Duration) -> Self {
        self.max_drift = Some(drift);
        self
    }

    /// [Creates or checks](ShuffleTopic::ensure) the topic, so that readers may start before writers.
    ///
    /// # Cancel safety
    /// The topic may be created even so.
    pub async fn build(self) -> Result<ShuffleReader> {
        self.lanes.map(check_lanes).transpose()?;
        let layout = Layout {
            partitions: self.topic.key_groups().count(),
            lanes: self.lanes.unwrap_or(self.topic.flink_lanes),
            run: self.run,
        };
        let mut inboxes = Inboxes::new(self.max_drift.map(millis));
        let mut auto_commit = false;
        let feed = match self.group {
            Some(_) if self.share.is_some() || !self.restored.is_empty() => {
                return Err(Error::config(
                    "a shuffle reader in a `group` gets its share and checkpoints from there; \
                     remove `share` and `restore`",
                ));
            }
            Some(mut member) => {
                member.settings = self.settings;
                let member = member
                    .topics([self.topic.name()])
                    .offset_reset(OffsetReset::Earliest);
                auto_commit = member.group.auto_commit;
                member
                    .explicit_marks(true)
                    .build_feed(Overrides::default())?
            }
            None => {
                let (index, readers) = self.share.unwrap_or((0, 1));
                let mut feed = Feed::new(&self.client, self.settings, TimeSettings::default())?;
                for partition in self.topic.share(index, readers)? {
                    let saved = self.restored.get(&partition);
                    let inbox = Inbox::new(partition.clone(), layout, saved)?;
                    let assignment = match saved.filter(|_| !inbox.is_rescanning()) {
                        Some(checkpoint) => Assignment::resume(checkpoint, Stop::Never),
                        None => Assignment::new(Start::Earliest, Stop::Never),
                    };
                    feed.assign(partition.clone(), assignment);
                    inboxes.insert(partition, inbox);
                }
                feed
            }
        };
        self.topic.ensure(&self.client).await?;
        Ok(ShuffleReader {
            feed,
            auto_commit,
            idle_check: IdleCheck::new(&self.client),
            unfinished: None,
            topic: self.topic,
            layout,
            inboxes,
            leaving: Vec::new(),
            tick: Box::pin(self.client.runtime().sleep(TICK)),
            audits: Vec::new(),
            ending: Ending::Reading,
        })
    }
}
