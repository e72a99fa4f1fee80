//! What a source saves at a checkpoint.
//!
//! The enumerator's part lists every split, whoever has it, at the offset that it was handed out with.
//! A reader's part only moves those offsets on. A split on its way to a reader is therefore never lost
//! or doubled, whichever part was taken first.

use std::collections::BTreeMap;

use bytes::BufMut;

use super::split::Split;
use crate::base::error::Result;
use crate::base::stored::{Fields, Format};
use crate::base::types::TopicPartition;

const SOURCE: Format = Format {
    name: "source snapshot",
    tag: *b"HOSS",
    version: 1,
};

const READER: Format = Format {
    name: "reader snapshot",
    tag: *b"HOSR",
    version: 1,
};

pub(super) type Splits = BTreeMap<TopicPartition, Split>;

/// A whole source's state. It names no readers, so it restores at any parallelism.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    /// Whether the first discovery is over, after which new partitions start at their earliest offset.
    pub(super) discovered: bool,
    pub(super) splits: Splits,
}

impl Snapshot {
    /// Takes in one reader's progress. The splits of a reader that is left out are read again from
    /// where it was given them.
    pub fn merge(&mut self, reader: &ReaderSnapshot) {
        for (partition, split) in &reader.splits {
            if self
                .splits
                .get(partition)
                .is_none_or(|known| known.round <= split.round)
            {
                self.splits.insert(partition.clone(), split.clone());
            }
        }
    }

    /// Every split, finished ones too, in the order of their partitions.
    pub fn splits(&self) -> impl ExactSizeIterator<Item = &Split> {
        self.splits.values()
    }

    /// The versioned, checksummed form to store.
    pub fn to_bytes(&self) -> Vec<u8> {
        SOURCE.encode(|out| {
            out.put_u8(self.discovered.into());
            Split::write_all(out, self.splits());
        })
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    ///
    /// # Errors
    /// [`Corrupt`](crate::ErrorKind::Corrupt) if the bytes are damaged, foreign or from a newer release.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        SOURCE.decode(bytes, |fields| {
            Some(Self {
                discovered: fields.flag()?,
                splits: read_splits(fields)?,
            })
        })
    }
}

/// One reader's progress, to [`merge`](Snapshot::merge) into the source's snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReaderSnapshot {
    pub(super) splits: Splits,
}

impl ReaderSnapshot {
    /// The reader's splits as of the last event that it delivered, finished ones too.
    pub fn splits(&self) -> impl ExactSizeIterator<Item = &Split> {
        self.splits.values()
    }

    /// The versioned, checksummed form to store or to send to the coordinator.
    pub fn to_bytes(&self) -> Vec<u8> {
        READER.encode(|out| Split::write_all(out, self.splits()))
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    ///
    /// # Errors
    /// [`Corrupt`](crate::ErrorKind::Corrupt) if the bytes are damaged, foreign or from a newer release.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        READER
            .decode(bytes, read_splits)
            .map(|splits| Self { splits })
    }
}

fn read_splits(fields: &mut Fields<'_>) -> Option<Splits> {
    let splits = fields.list(Split::read)?;
    splits
        .is_sorted_by(|a, b| a.partition < b.partition)
        .then(|| {
            splits
                .into_iter()
                .map(|s| (s.partition.clone(), s))
                .collect()
        })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::stored::hex;

    fn splits(round: u64, offset: i64) -> Splits {
        let split = Split {
            topic_id: uuid::Uuid::from_u128(0xab),
            round,
            leader_epoch: Some(4),
            watermark: -2,
            ..Split::new(TopicPartition::new("t", 3), offset, Some(0))
        };
        [(split.partition.clone(), split)].into()
    }

    fn snapshot(splits: Splits) -> Snapshot {
        let discovered = true;
        Snapshot { discovered, splits }
    }

    #[test]
    fn snapshots_keep_their_bytes() {
        let split = concat!(
            "00000001000000017400000003",
            "000000000000000000000000000000ab",
            "0000000000000001000000000000000900000004",
            "0000000000000000fffffffffffffffe",
        );
        let (whole, part) = (
            snapshot(splits(1, 9)),
            ReaderSnapshot {
                splits: splits(1, 9),
            },
        );
        assert_eq!(
            hex(&whole.to_bytes()),
            format!("484f53530101{split}f44f76a9")
        );
        assert_eq!(hex(&part.to_bytes()), format!("484f535201{split}a8db0708"));
        assert_eq!(Snapshot::from_bytes(&whole.to_bytes()).unwrap(), whole);
        assert_eq!(ReaderSnapshot::from_bytes(&part.to_bytes()).unwrap(), part);
    }

    #[test]
    fn a_readers_part_is_not_mistaken_for_the_whole() {
        let part = ReaderSnapshot {
            splits: splits(1, 9),
        };
        let error = Snapshot::from_bytes(&part.to_bytes()).unwrap_err();
        assert!(
            error.to_string().contains("not a source snapshot"),
            "{error}"
        );
    }

    #[test]
    fn progress_in_a_deleted_topic_does_not_move_its_namesake() {
        let mut whole = snapshot(splits(2, 0));
        whole.merge(&ReaderSnapshot {
            splits: splits(1, 900),
        });
        assert_eq!(whole.splits, splits(2, 0));
        whole.merge(&ReaderSnapshot {
            splits: splits(2, 7),
        });
        assert_eq!(whole.splits, splits(2, 7));
    }
}
