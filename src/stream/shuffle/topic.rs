//! A shuffle's topic, and Flink's rule for which key goes to which of its partitions.

use std::sync::Arc;
use std::time::Duration;

use super::key::{Key, KeyGroups};
use crate::actors::admin::{Admin, NewTopic};
use crate::base::error::{Error, Result};
use crate::base::placement::first_owner;
use crate::base::types::TopicPartition;
use crate::client::Client;

const DAY: Duration = Duration::from_secs(24 * 3600);
const WEEK: Duration = DAY.saturating_mul(7);

/// The name and the fixed partition count of a shuffle's topic. Each partition holds one key group.
///
/// Placement depends on both, so the topic can be neither resized nor mirrored to another name.
#[derive(Clone, Debug)]
pub struct ShuffleTopic {
    name: Arc<str>,
    groups: KeyGroups,
    /// The key group that partition 0 holds.
    first_group: u32,
    pub(super) replication: Option<i16>,
    retention: Option<Duration>,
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
        let retention = i64::try_from(self.retention.unwrap_or(WEEK).as_millis()).unwrap_or(-1);
        let mut wanted = NewTopic::new(self.name())
            .partitions(self.groups.count().cast_signed())
            .config("cleanup.policy", "delete")
            .config("message.timestamp.type", "LogAppendTime")
            .config("retention.bytes", "-1")
            .config("retention.ms", retention.to_string());
        if let Some(factor) = self.replication {
            wanted = wanted.replication(factor);
        }
        let admin = Admin::new(client);
        self.check_partitions(admin.ensure_topic(wanted).await?.partitions.len())?;

        let config = admin.topic_config(self.name()).await?;
        let limit = |name| config.get(name)?.parse::<u64>().ok();
        let (setting, danger, remedy) = if config
            .get("cleanup.policy")
            .is_some_and(|policy| policy.contains("compact"))
        {
            (
                "cleanup.policy",
                "compaction would drop records and markers",
                "delete".into(),
            )
        } else if limit("retention.bytes").is_some() {
            (
                "retention.bytes",
                "a backfill could be deleted before it is read",
                "-1".into(),
            )
        } else if limit("retention.ms")
            .is_some_and(|ms| Duration::from_millis(ms) < self.retention.unwrap_or(DAY))
        {
            let remedy = format!("{retention}, or ask for less with `ShuffleTopic::retention`");
            (
                "retention.ms",
                "records could be deleted before they are read",
                remedy,
            )
        } else if limit("retention.ms").is_some()
            && config.get("message.timestamp.type") == Some("CreateTime")
        {
            let danger = "a backfill from Flink would be deleted as too old";
            ("message.timestamp.type", danger, "LogAppendTime".into())
        } else {
            return Ok(());
        };
        let (name, found) = (self.name(), config.get(setting).unwrap_or_default());
        Err(Error::config(format!(
            "shuffle topic `{name}` has {setting}={found}, so {danger}; set it to {remedy}"
        )))
    }

    pub(crate) fn check_partitions(&self, found: usize) -> Result<()> {
        let (name, wanted) = (self.name(), self.groups.count());
        if found == wanted as usize {
            return Ok(());
        }
        Err(Error::config(format!(
            "shuffle topic `{name}` has {found} partitions, not {wanted}; the count decides where \
             keys go and cannot change, so use {found} if it was never resized, or a new topic"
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

    pub(super) fn partitions(&self) -> impl Iterator<Item = TopicPartition> {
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
