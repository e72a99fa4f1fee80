//! The checkpoint that ties local state to its changelog.

use std::time::Duration;

use bytes::BufMut;
use uuid::Uuid;

use crate::actors::fetch::Assignment;
use crate::base::error::Result;
use crate::base::stored::{Format, put_partition, put_text};
use crate::base::types::{Start, Stop, TopicPartition};

const FORMAT: Format = Format {
    name: "store checkpoint",
    tag: *b"HOSC",
    version: 2,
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
    /// Tells changelogs apart where topics have no ids. Empty if it is not known.
    pub cluster: String,
}

impl Mark {
    pub fn encode(&self) -> Vec<u8> {
        FORMAT.encode(|out| {
            put_partition(out, &self.changelog);
            out.put_slice(&self.topic_id);
            out.put_i64(self.offset);
            out.put_i64(self.synced_at);
            put_text(out, &self.cluster);
        })
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        FORMAT.decode_versions(bytes, |version, fields| {
            Some(Self {
                changelog: fields.partition()?,
                topic_id: fields.array()?,
                offset: fields.i64()?,
                synced_at: fields.i64()?,
                cluster: match version {
                    1 => String::new(),
                    _ => fields.text().filter(|_| version == 2)?.to_owned(),
                },
            })
        })
    }

    /// Part of this very changelog, and not of a later one with its name.
    pub fn stretch(&self, start: Start, stop: Stop) -> Assignment {
        Assignment {
            topic_id: Some(Uuid::from_bytes(self.topic_id)).filter(|id| !id.is_nil()),
            ..Assignment::new(start, stop)
        }
    }

    /// Why this is no prefix of the changelog whose present end `log` marks.
    pub fn flaw(&self, log: &Self) -> Option<String> {
        if self.changelog != log.changelog {
            Some(format!("it belongs to {}", self.changelog))
        } else if self.topic_id != log.topic_id {
            Some("it belongs to an earlier topic of that name, or to another cluster".into())
        } else if self.topic_id == [0; 16] && self.cluster != log.cluster {
            Some("it is not known to belong to this cluster".into())
        } else if !(0..=log.offset).contains(&self.offset) {
            Some(format!(
                "it is at offset {}, and the changelog ends at {}",
                self.offset, log.offset
            ))
        } else {
            None
        }
    }

    /// Whether a tombstone that the store lacks could have been cleaned away. `next` is the offset and
    /// the time of the first record that it lacks, if that has been looked up.
    pub fn may_lack_deletions(
        &self,
        log: &Self,
        retention: Duration,
        next: Option<(i64, i64)>,
    ) -> bool {
        // The marker of the store's own last transaction comes straight after it.
        let is_adjacent = |offset: i64| offset <= self.offset.saturating_add(1);
        let next = next.filter(|(offset, _)| is_adjacent(*offset));
        let complete_until = next.map_or(self.synced_at, |(_, time)| time.max(self.synced_at));
        let age = Duration::from_millis(log.synced_at.saturating_sub(complete_until).max(0) as u64);
        !is_adjacent(log.offset) && age >= retention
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
            cluster: "k".into(),
        }
    }

    #[test]
    fn the_checkpoint_keeps_its_bytes_and_reads_those_of_version_1() {
        let fields =
            "000000016300000002 07070707070707070707070707070707 000000000000000a 00000000000003e8";
        let bytes = mark().encode();
        let expected = format!("484f534302{fields}000000016b").replace(' ', "");
        assert_eq!(hex(&bytes[..bytes.len() - 4]), expected);
        assert_eq!(Mark::decode(&bytes).unwrap(), mark());

        let first = Format {
            version: 1,
            ..FORMAT
        }
        .encode(|out| out.put_slice(&bytes[5..bytes.len() - 9]));
        assert_eq!(
            hex(&first[..first.len() - 4]),
            format!("484f534301{fields}").replace(' ', "")
        );
        let cluster = String::new();
        assert_eq!(Mark::decode(&first).unwrap(), Mark { cluster, ..mark() });
    }

    #[test]
    fn only_a_prefix_of_this_very_changelog_is_trusted() {
        let flaw = |log: Mark| mark().flaw(&log).unwrap_or_default();
        assert_eq!(
            flaw(Mark {
                offset: 50,
                ..mark()
            }),
            ""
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

        let without_id = |cluster: &str| Mark {
            topic_id: [0; 16],
            cluster: cluster.into(),
            ..mark()
        };
        assert_eq!(without_id("k").flaw(&without_id("k")), None);
        for other in ["", "j"] {
            assert!(without_id(other).flaw(&without_id("k")).is_some());
        }
    }

    #[test]
    fn deletions_are_missed_only_where_an_old_record_could_have_been() {
        for (end, now, next, missed) in [
            (50, 1999, None, false),
            (50, 2000, None, true),
            (10, 9000, None, false),
            (11, 9000, None, false),
            (12, 9000, None, true),
            (50, 9000, Some((11, 8500)), false),
            (50, 9000, Some((11, 8000)), true),
            (50, 9000, Some((12, 8500)), true),
        ] {
            let log = Mark {
                offset: end,
                synced_at: now,
                ..mark()
            };
            let found = mark().may_lack_deletions(&log, Duration::from_secs(1), next);
            assert_eq!(found, missed, "{end} {now} {next:?}");
        }
    }
}
