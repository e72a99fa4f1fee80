//! Plain values that the layers share.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::clock::epoch_millis;

/// One partition of one topic. Cloning does not allocate.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TopicPartition {
    topic: Arc<str>,
    partition: i32,
}

impl TopicPartition {
    /// Names a partition; it need not exist.
    pub fn new(topic: impl Into<Arc<str>>, partition: i32) -> Self {
        Self {
            topic: topic.into(),
            partition,
        }
    }

    /// The topic's name.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition's number.
    pub fn partition(&self) -> i32 {
        self.partition
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition)
    }
}

impl fmt::Debug for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A place to resume from: the next offset to read, with what is committed beside it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    offset: i64,
    leader_epoch: Option<i32>,
    metadata: String,
}

impl Checkpoint {
    /// Resumes at `offset`, which is one past the last record processed.
    pub fn new(offset: i64) -> Self {
        Self {
            offset,
            leader_epoch: None,
            metadata: String::new(),
        }
    }

    /// Adds the leader epoch of the last record processed, which lets a reader detect log truncation.
    #[must_use]
    pub fn with_leader_epoch(mut self, leader_epoch: Option<i32>) -> Self {
        self.leader_epoch = leader_epoch.filter(|epoch| *epoch >= 0);
        self
    }

    /// Adds text to commit with the offset. A stock broker takes 4,096 characters.
    #[must_use]
    pub fn with_metadata(mut self, metadata: impl Into<String>) -> Self {
        self.metadata = metadata.into();
        self
    }

    /// The next offset to read.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// The leader epoch of the last record processed, if known.
    pub fn leader_epoch(&self) -> Option<i32> {
        self.leader_epoch
    }

    /// The text committed with the offset; empty if there is none.
    pub fn metadata(&self) -> &str {
        &self.metadata
    }
}

/// Where reading begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// The oldest record still in the log.
    Earliest,
    /// The end of the log: only new records. Under [`Isolation::ReadCommitted`] the log ends where its
    /// oldest open transaction begins.
    Latest,
    /// This offset.
    Offset(i64),
    /// The first record at or after this time in epoch milliseconds, or else the end of the log.
    Timestamp(i64),
}

impl Start {
    /// `None` if it has yet to be looked up.
    pub(crate) fn offset(self) -> Option<i64> {
        match self {
            Self::Offset(offset) => Some(offset),
            _ => None,
        }
    }

    /// Whether looking it up later could pass records that it takes in now.
    pub(crate) fn moves_with_time(self) -> bool {
        matches!(self, Self::Latest | Self::Timestamp(_))
    }
}

/// Where reading ends. The stop offset itself is not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// Keep reading.
    Never,
    /// The end of the log, as for [`Start::Latest`], at the time reading begins.
    Latest,
    /// This offset.
    Offset(i64),
    /// The first record at or after this time in epoch milliseconds, or else as [`Stop::Latest`].
    Timestamp(i64),
}

/// What to do when there is no position, or it is no longer in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OffsetReset {
    /// Go on from the oldest record.
    Earliest,
    /// Go on from the end of the log.
    Latest,
    /// Stop the partition with an error.
    Error,
    /// Go on from the first record that is no older than this at the time of the reset, or else
    /// from the end of the log. This is Java's `by_duration`.
    ByDuration(Duration),
}

impl OffsetReset {
    /// Where a reset leads if it happens now. `None` is an error.
    pub(crate) fn start(self) -> Option<Start> {
        match self {
            Self::Earliest => Some(Start::Earliest),
            Self::Latest => Some(Start::Latest),
            Self::Error => None,
            Self::ByDuration(age) => {
                let age = i64::try_from(age.as_millis()).unwrap_or(i64::MAX);
                Some(Start::Timestamp(epoch_millis().saturating_sub(age).max(0)))
            }
        }
    }
}

/// Which transactional records a reader sees.
///
/// The protocol has only these two, so a `match` needs no other arm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// Only committed ones. Reading waits behind an open transaction.
    ReadCommitted,
    /// All, including aborted and undecided ones.
    ReadUncommitted,
}

/// A record batch's codec.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// No compression.
    #[default]
    None,
    /// gzip.
    Gzip,
    /// Snappy.
    Snappy,
    /// LZ4.
    Lz4,
    /// Zstandard.
    Zstd,
}

/// A member's standing in its group, which fences the offsets in a transaction (KIP-447).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupMembership {
    pub(crate) group_id: String,
    /// Empty for a commit from outside the group.
    pub(crate) member_id: String,
    /// The classic generation or the KIP-848 member epoch; -1 from outside the group.
    pub(crate) generation: i32,
    pub(crate) instance_id: Option<String>,
}

impl GroupMembership {
    /// For committing to a group without being a member, as a reader of assigned partitions does.
    /// The group fences nothing then.
    pub fn outside(group_id: impl Into<String>) -> Self {
        Self {
            group_id: group_id.into(),
            member_id: String::new(),
            generation: -1,
            instance_id: None,
        }
    }
}

/// One of the two parts of a record that a codec reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Field {
    /// Its key.
    Key,
    /// Its value.
    Value,
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Key => "key",
            Self::Value => "value",
        })
    }
}

/// What goes with every key, or every value, that a [codec](crate::stream::Codec) writes to one topic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Framing {
    /// The bytes that come first.
    pub prefix: Vec<u8>,
    /// A header's name and value.
    pub header: Option<(String, Vec<u8>)>,
}
