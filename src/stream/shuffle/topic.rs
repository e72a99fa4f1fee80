//! A shuffle's topic, and Flink's rule for which key goes to which of its partitions.

use std::sync::Arc;
use std::time::Duration;

use super::frame::Frame;
use super::key::{Key, KeyGroups};
use super::marker::check_lanes;
use crate::actors::admin::InternalTopic;
use crate::base::error::{Error, Result};
use crate::base::placement::first_owner;
use crate::base::types::TopicPartition;
use crate::client::Client;

const DAY: Duration = Duration::from_secs(24 * 3600);
const FIXED_COUNT: &str = "the count decides where keys go and cannot change, so use the topic's own if it was never resized, or a new topic; a job makes its own anew after `handover app reset`";
const WEEK: Duration = DAY.saturating_mul(7);

/// The name and the fixed partition count of a shuffle's topic. Each partition holds one key group.
///
/// Placement depends on both. So the topic cannot be resized, and a mirror of it under another name
/// must be [`placed_like`](Self::placed_like) the original.
#[derive(Clone, Debug)]
pub struct ShuffleTopic {
    name: Arc<str>,
    groups: KeyGroups,
    /// The key group that partition 0 holds.
    first_group: u32,
    pub(crate) replication: Option<i16>,
    retention: Option<Duration>,
    /// Its readers delete what they have read, so it is created with no limit of age.
    pub(crate) is_purged: bool,
    /// 0 unless Flink writes it, whose markers do not say how many lanes there are.
    pub(crate) flink_lanes: u32,
}

impl ShuffleTopic {
    /// Describes a topic of 1 to 32,768 partitions; it need not exist yet.
    pub fn new(name: impl Into<String>, partitions: u32) -> Result<Self> {
        let name = name.into();
        let groups = KeyGroups::new(partitions)
            .map_err(|error| error.context(format!("shuffle topic `{name}`")))?;
        Ok(Self {
            first_group: first_owner(&name, partitions),
            name: name.into(),
            groups,
            replication: None,
            retention: None,
            is_purged: false,
            flink_lanes: 0,
        })
    }

    /// Describes a topic that exists, with the partitions that it has.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn existing(client: &Client, name: &str) -> Result<Self> {
        let found = client.cluster().topic(name).await?;
        Self::new(name, found.partitions.len() as u32)
    }

    /// Places keys as a topic of that name would, so that [tasks](crate::task::TasksBuilder::shuffle)
    /// can read both. All writers and readers must say the same, and Flink cannot.
    #[must_use]
    pub fn placed_like(mut self, name: &str) -> Self {
        self.first_group = first_owner(name, self.groups.count());
        self
    }

    /// Tells its readers and [tasks](crate::task::TasksBuilder::shuffle) that Flink's `FlinkKafkaShuffle`
    /// writes it, with this `producer parallelism` of 1 to 4,096. Time waits for each of those subtasks.
    pub fn written_by_flink(mut self, parallelism: u32) -> Result<Self> {
        check_lanes(parallelism)?;
        self.flink_lanes = parallelism;
        Ok(self)
    }

    /// How many brokers hold each partition, if the topic has to be created. Default: the broker's.
    #[must_use]
    pub fn replication(mut self, factor: i16) -> Self {
        self.replication = Some(factor);
        self
    }

    /// How long readers may lag or be down. The topic is created with this retention, and refused
    /// if it has less. By default it is created with 7 days, and refused with less than one.
    #[must_use]
    pub fn retention(mut self, retention: Duration) -> Self {
        self.retention = Some(retention);
        self
    }

    /// Creates the topic, or checks that the one that exists will not lose records or markers.
    /// Writers and readers do this themselves.
    ///
    /// # Cancel safety
    /// The topic may be created even so.
    pub async fn ensure(&self, client: &Client) -> Result<()> {
        self.internal().ensure(client).await.map(drop)
    }

    /// Whether a topic of this name exists, and is a shuffle.
    pub(crate) async fn exists(client: &Client, name: &str) -> Result<bool> {
        let telling = ["retention.bytes", "message.timestamp.type"];
        let found = Self::new(name, 1)?
            .internal()
            .recognise(client, &telling, |record| {
                Frame::decode(record.value().unwrap_or_default()).is_ok()
            });
        Ok(found.await?.is_some())
    }

    fn internal(&self) -> InternalTopic {
        let retention = i64::try_from(self.retention.unwrap_or(WEEK).as_millis()).unwrap_or(-1);
        let retention = if self.is_purged { -1 } else { retention };
        let least = self.retention.unwrap_or(DAY);
        // A negative value is no limit.
        let limit = |value: &str| value.parse::<u64>().ok();
        let count = self.groups.count().cast_signed();
        InternalTopic::new("shuffle topic", self.name(), self.replication)
            .partitions(count, FIXED_COUNT)
            .require(
                "cleanup.policy",
                "delete",
                "compaction would drop records and markers",
            )
            .require(
                "retention.bytes",
                "-1",
                "a backfill could be deleted before it is read",
            )
            .prefer("retention.ms", retention.to_string())
            .check(
                "retention.ms",
                "records could be deleted before they are read",
                format!("{retention}, or ask for less with `ShuffleTopic::retention`"),
                move |ms, _| limit(ms).is_none_or(|ms| Duration::from_millis(ms) >= least),
            )
            .roomy()
            .prefer("message.timestamp.type", "LogAppendTime")
            .check(
                "message.timestamp.type",
                "a backfill from Flink would be deleted as too old",
                "LogAppendTime",
                move |kind, all| {
                    kind != "CreateTime" || all.get("retention.ms").and_then(limit).is_none()
                },
            )
    }

    pub(crate) fn check_partitions(&self, found: usize) -> Result<()> {
        let (name, wanted) = (self.name(), self.groups.count());
        if found == wanted as usize {
            return Ok(());
        }
        Err(Error::config(format!(
            "shuffle topic `{name}` has {found} partitions, not {wanted}; {FIXED_COUNT}"
        )))
    }

    /// The topic's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its key groups, which are as many as its partitions.
    pub fn key_groups(&self) -> KeyGroups {
        self.groups
    }

    /// The partition that `key` is written to.
    #[inline]
    pub fn partition_of(&self, key: &(impl Key + ?Sized)) -> i32 {
        self.partition_of_group(self.groups.group_of(key))
    }

    /// The key group that `partition` holds.
    pub fn group_in(&self, partition: i32) -> u32 {
        partition.cast_unsigned().wrapping_add(self.first_group) % self.groups.count()
    }

    /// The partitions that reader `index` of `readers` owns: those that hold its range of key groups.
    pub fn share(&self, index: u32, readers: u32) -> Result<Vec<TopicPartition>> {
        let range = self.groups.range(index, readers);
        let range = range.map_err(|error| error.context(format!("topic `{}`", self.name)))?;
        let partition =
            |group| TopicPartition::new(self.name.clone(), self.partition_of_group(group));
        Ok(range.map(partition).collect())
    }

    pub(crate) fn partitions(&self) -> impl Iterator<Item = TopicPartition> {
        (0..self.groups.count().cast_signed())
            .map(|number| TopicPartition::new(self.name.clone(), number))
    }

    #[inline]
    pub(super) fn partition_of_group(&self, group: u32) -> i32 {
        let wrap = if group < self.first_group {
            self.groups.count()
        } else {
            0
        };
        (group + wrap - self.first_group).cast_signed()
    }
}
