//! The settings of a topic or a group.

use std::collections::BTreeMap;
use std::time::Duration;

use super::call::{Outcome, require};
use crate::ErrorCode;

const NO_LIMIT: &str = "9223372036854775807";

/// Names with their defaults.
type Table = &'static [(&'static str, &'static str)];

/// Kafka's own. Only those in `WriteRules` have an effect.
const OF_TOPICS: Table = &[
    ("cleanup.policy", "delete"),
    ("compression.type", "producer"),
    ("delete.retention.ms", "86400000"),
    ("file.delete.delay.ms", "60000"),
    ("flush.messages", NO_LIMIT),
    ("flush.ms", NO_LIMIT),
    ("index.interval.bytes", "4096"),
    ("local.retention.bytes", "-2"),
    ("local.retention.ms", "-2"),
    ("max.compaction.lag.ms", NO_LIMIT),
    ("max.message.bytes", "1048588"),
    ("message.timestamp.after.max.ms", "3600000"),
    ("message.timestamp.before.max.ms", NO_LIMIT),
    ("message.timestamp.type", "CreateTime"),
    ("min.cleanable.dirty.ratio", "0.5"),
    ("min.compaction.lag.ms", "0"),
    ("min.insync.replicas", "1"),
    ("preallocate", "false"),
    ("retention.bytes", "-1"),
    ("retention.ms", "604800000"),
    ("segment.bytes", "1073741824"),
    ("segment.index.bytes", "10485760"),
    ("segment.jitter.ms", "0"),
    ("segment.ms", "604800000"),
    ("unclean.leader.election.enable", "false"),
];

/// Kafka's defaults, but for the heartbeats, which would make every rebalance take seconds.
const OF_GROUPS: Table = &[
    ("consumer.heartbeat.interval.ms", "50"),
    ("consumer.session.timeout.ms", "45000"),
    ("share.auto.offset.reset", "latest"),
    ("share.delivery.count.limit", "5"),
    ("share.heartbeat.interval.ms", "50"),
    ("share.isolation.level", "read_uncommitted"),
    ("share.partition.max.record.locks", "2000"),
    ("share.record.lock.duration.ms", "30000"),
    ("share.renew.acknowledge.enable", "true"),
    ("share.session.timeout.ms", "45000"),
];

#[derive(Clone)]
pub(super) struct Settings {
    table: Table,
    made: BTreeMap<&'static str, String>,
}

impl Settings {
    pub fn of_topic() -> Self {
        let (table, made) = (OF_TOPICS, BTreeMap::new());
        Self { table, made }
    }

    pub fn of_group() -> Self {
        let (table, made) = (OF_GROUPS, BTreeMap::new());
        Self { table, made }
    }

    /// Sets a value, or with `None` restores the default.
    pub fn set(&mut self, name: &str, value: Option<&str>) -> Outcome {
        let known = self.table.iter().find(|(known, _)| *known == name);
        let &(name, default) = known.ok_or(ErrorCode::INVALID_CONFIG)?;
        let Some(value) = value else {
            self.made.remove(name);
            return Ok(());
        };
        let valid = match name {
            "message.timestamp.type" => matches!(value, "CreateTime" | "LogAppendTime"),
            "cleanup.policy" => value
                .split(',')
                .all(|policy| matches!(policy.trim(), "compact" | "delete")),
            "share.auto.offset.reset" => {
                matches!(value, "earliest" | "latest") || age_in(value).is_some()
            }
            "share.isolation.level" => matches!(value, "read_committed" | "read_uncommitted"),
            _ => default.parse::<i64>().is_err() || value.parse::<i64>().is_ok(),
        };
        require(valid, ErrorCode::INVALID_CONFIG)?;
        self.made.insert(name, value.to_owned());
        Ok(())
    }

    /// Every setting's name and value, and whether that is the default.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &str, bool)> {
        (self.table.iter()).map(|&(name, default)| match self.made.get(name) {
            Some(value) => (name, value.as_str(), false),
            None => (name, default, true),
        })
    }

    pub fn text(&self, name: &str) -> &str {
        let found = self.iter().find(|(known, ..)| *known == name);
        found.map_or("", |(_, value, _)| value)
    }

    pub fn number(&self, name: &str) -> i64 {
        self.text(name).parse().unwrap_or(i64::MAX)
    }

    pub fn millis(&self, name: &str) -> Duration {
        Duration::from_millis(self.number(name).clamp(0, i32::MAX.into()) as u64)
    }
}

/// The milliseconds in a reset by duration, which this cluster takes only in seconds.
pub(super) fn age_in(reset: &str) -> Option<i64> {
    let seconds = reset.strip_prefix("by_duration:PT")?.strip_suffix('S')?;
    seconds.parse::<i64>().ok()?.checked_mul(1000)
}
