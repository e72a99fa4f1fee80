//! A shuffle's topic, and Flink's rule for which key goes to which of its partitions.

use std::sync::Arc;

use super::key::{Key, KeyGroups};
use crate::error::Result;
use crate::placement::first_owner;

/// The name and the fixed partition count of a shuffle's topic. Each partition holds one key group.
///
/// Placement depends on both, so the topic can be neither resized nor mirrored to another name.
#[derive(Clone, Debug)]
pub struct ShuffleTopic {
    name: Arc<str>,
    groups: KeyGroups,
    /// The key group that partition 0 holds.
    first_group: u32,
}

impl ShuffleTopic {
    /// Describes a topic of 1 to 32,768 partitions; it need not exist yet.
    pub fn new(name: &str, partitions: u32) -> Result<Self> {
        let groups = KeyGroups::new(partitions)
            .map_err(|error| error.context(format!("shuffle topic `{name}`")))?;
        Ok(Self {
            name: name.into(),
            groups,
            first_group: first_owner(name, partitions),
        })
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
