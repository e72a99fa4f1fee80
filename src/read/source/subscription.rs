//! Which partitions a source reads, and between which offsets.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::error::Result;
use crate::base::pattern::TopicPattern;
use crate::base::types::{OffsetReset, TopicPartition};

/// The partitions that a source reads.
#[derive(Clone, Debug)]
pub struct Subscription(Kind);

#[derive(Clone, Debug)]
enum Kind {
    Topics(BTreeSet<String>),
    Pattern(TopicPattern),
    Partitions(BTreeSet<TopicPartition>),
}

impl Subscription {
    /// Every partition of these topics, which must exist. Discovery asks about no other topic.
    pub fn topics(topics: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let names = topics.into_iter().map(|topic| topic.as_ref().to_owned());
        Self(Kind::Topics(names.collect()))
    }

    /// Every partition of the topics whose whole name matches a regular expression, now or later.
    /// Kafka's internal topics never match.
    pub fn pattern(pattern: &str) -> Result<Self> {
        Ok(Self(Kind::Pattern(TopicPattern::new(pattern)?)))
    }

    /// Exactly these partitions, which must exist.
    pub fn partitions(partitions: impl IntoIterator<Item = TopicPartition>) -> Self {
        Self(Kind::Partitions(partitions.into_iter().collect()))
    }

    /// The topics to describe, or `None` if all must be listed first.
    pub(super) fn named_topics(&self) -> Option<BTreeSet<&str>> {
        match &self.0 {
            Kind::Topics(topics) => Some(topics.iter().map(String::as_str).collect()),
            Kind::Pattern(_) => None,
            Kind::Partitions(partitions) => Some(partitions.iter().map(|p| p.topic()).collect()),
        }
    }

    pub(super) fn named_partitions(&self) -> Option<&BTreeSet<TopicPartition>> {
        match &self.0 {
            Kind::Partitions(partitions) => Some(partitions),
            Kind::Topics(_) | Kind::Pattern(_) => None,
        }
    }

    /// Logs what is odd about a pattern, given all the topics there are.
    pub(super) fn review<'a>(&self, topics: impl Iterator<Item = &'a str>) {
        if let Kind::Pattern(pattern) = &self.0
            && let Err(mistake) = pattern.review(topics)
        {
            tracing::warn!("{mistake}");
        }
    }

    /// Whether this is a pattern, and `topic` matches it.
    pub(super) fn matches(&self, topic: &str) -> bool {
        matches!(&self.0, Kind::Pattern(pattern) if pattern.matches(topic))
    }

    pub(super) fn covers(&self, partition: &TopicPartition) -> bool {
        match &self.0 {
            Kind::Topics(topics) => topics.contains(partition.topic()),
            Kind::Pattern(pattern) => pattern.matches(partition.topic()),
            Kind::Partitions(partitions) => partitions.contains(partition),
        }
    }
}

/// Where a source starts or stops in each partition. A stop offset is itself not read.
///
/// Each becomes a number when the partition is discovered, so a restore never looks it up again.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Offsets {
    /// The oldest record still in the log.
    Earliest,
    /// The end of the log, as for [`Start::Latest`](crate::Start::Latest).
    Latest,
    /// The offset committed by the source's `group_id`. Without one, a start follows `offset_reset`,
    /// which here defaults to an error, and a stop is an error.
    Committed,
    /// The first record at or after this time in epoch milliseconds, or else the end of the log.
    Timestamp(i64),
    /// These offsets. Other partitions are treated as for `Committed`, except that `offset_reset`
    /// defaults to the earliest offset and an unbounded source reads them without a stop.
    Explicit(BTreeMap<TopicPartition, i64>),
}

impl Offsets {
    /// The reset policy that goes with this start.
    pub(super) fn default_reset(&self) -> OffsetReset {
        match self {
            Self::Committed => OffsetReset::Error,
            _ => OffsetReset::Earliest,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names_only() {
        let subscription = Subscription::pattern("orders|clicks-[0-9]+").unwrap();
        let names = ["orders", "clicks-12", "orders-old", "my-clicks-1"];
        assert_eq!(
            names.map(|name| subscription.matches(name)),
            [true, true, false, false]
        );
    }

    #[test]
    fn a_bad_pattern_is_quoted_in_the_error() {
        for pattern in ["*.log", "a)(b"] {
            let error = Subscription::pattern(pattern).unwrap_err();
            assert!(error.to_string().contains(pattern), "{error}");
        }
    }
}
