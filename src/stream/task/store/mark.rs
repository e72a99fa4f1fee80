//! The checkpoint that ties local state to its changelog.

use std::time::Duration;

use bytes::BufMut;

use crate::base::error::Result;
use crate::base::stored::{Format, put_partition};
use crate::base::types::TopicPartition;

const FORMAT: Format = Format {
    name: "store checkpoint",
    tag: *b"HOSC",
    version: 1,
};

/// Says that a store equals its changelog up to an offset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Mark {
    pub changelog: TopicPartition,
    pub topic_id: [u8; 16],
    /// The next offset to apply.
    pub offset: i64,
    /// When, in epoch milliseconds, the store last had every deletion that was then in the log.
    pub synced_at: i64,
}

impl Mark {
    pub fn encode(&self) -> Vec<u8> {
        FORMAT.encode(|out| {
            put_partition(out, &self.changelog);
            out.put_slice(&self.topic_id);
            out.put_i64(self.offset);
            out.put_i64(self.synced_at);
        })
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        FORMAT.decode(bytes, |fields| {
            Some(Self {
                changelog: fields.partition()?,
                topic_id: fields.array()?,
                offset: fields.i64()?,
                synced_at: fields.i64()?,
            })
        })
    }

    /// Why replaying the log from here would not give the right state. `log` marks the log's present end.
    pub fn flaw(&self, log: &Self, tombstone_retention: Duration) -> Option<String> {
        let age = Duration::from_millis(log.synced_at.saturating_sub(self.synced_at).max(0) as u64);
        if self.changelog != log.changelog {
            Some(format!("it belongs to {}", self.changelog))
        } else if self.topic_id != log.topic_id {
            Some("it belongs to an earlier topic of that name, or to another cluster".into())
        } else if !(0..=log.offset).contains(&self.offset) {
            Some(format!(
                "it is at offset {}, and the changelog ends at {}",
                self.offset, log.offset
            ))
        } else if self.offset < log.offset && age >= tombstone_retention {
            Some(
                "it is older than delete.retention.ms, so deletions may be gone from the changelog"
                    .into(),
            )
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::stored::hex;

    fn mark() -> Mark {
        Mark {
            changelog: TopicPartition::new("c", 2),
            topic_id: [7; 16],
            offset: 10,
            synced_at: 1000,
        }
    }

    #[test]
    fn the_checkpoint_keeps_its_bytes() {
        let bytes = mark().encode();
        let fields = "484f534301000000016300000002 07070707070707070707070707070707 000000000000000a 00000000000003e8";
        assert_eq!(hex(&bytes[..bytes.len() - 4]), fields.replace(' ', ""));
        assert_eq!(Mark::decode(&bytes).unwrap(), mark());
    }

    #[test]
    fn only_a_recent_prefix_of_this_very_changelog_is_trusted() {
        let flaw = |log: Mark| {
            mark()
                .flaw(&log, Duration::from_secs(1))
                .unwrap_or_default()
        };
        assert_eq!(
            flaw(Mark {
                offset: 50,
                synced_at: 1999,
                ..mark()
            }),
            ""
        );
        assert_eq!(
            flaw(Mark {
                synced_at: 9000,
                ..mark()
            }),
            ""
        );
        assert!(
            flaw(Mark {
                offset: 50,
                synced_at: 2000,
                ..mark()
            })
            .contains("delete.retention.ms")
        );
        assert!(
            flaw(Mark {
                offset: 9,
                ..mark()
            })
            .contains("ends at 9")
        );
        assert!(
            flaw(Mark {
                topic_id: [8; 16],
                ..mark()
            })
            .contains("earlier topic")
        );
        assert!(
            flaw(Mark {
                changelog: TopicPartition::new("c", 3),
                ..mark()
            })
            .contains("c-2")
        );
    }
}
