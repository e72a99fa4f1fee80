//! A split, its owner, and the message that carries splits to a reader.

use std::num::NonZeroUsize;
use std::time::Duration;

use bytes::BufMut;
use uuid::Uuid;

use crate::base::error::Result;
use crate::base::placement::first_owner;
use crate::base::stored::{Fields, Format, put_count, put_partition};
use crate::base::types::{Checkpoint, OffsetReset, TopicPartition};
use crate::read::time::NO_WATERMARK;

/// One partition and the range of it that is still to be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Split {
    pub(super) partition: TopicPartition,
    /// Nil if the broker is too old to tell.
    pub(super) topic_id: Uuid,
    /// The discovery that found it, which orders the lives of a re-created partition.
    pub(super) round: u64,
    pub(super) offset: i64,
    pub(super) leader_epoch: Option<i32>,
    pub(super) stop: Option<i64>,
    pub(super) watermark: i64,
}

impl Split {
    pub(crate) fn new(partition: TopicPartition, offset: i64, stop: Option<i64>) -> Self {
        Self {
            partition,
            topic_id: Uuid::nil(),
            round: 0,
            offset,
            leader_epoch: None,
            stop,
            watermark: NO_WATERMARK,
        }
    }

    /// The partition.
    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The next offset to read.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// The first offset not to read, if there is one.
    pub fn stop_offset(&self) -> Option<i64> {
        self.stop
    }

    /// The partition's watermark as of [`offset`](Self::offset), if it has one.
    pub fn watermark(&self) -> Option<i64> {
        Some(self.watermark).filter(|watermark| *watermark != NO_WATERMARK)
    }

    /// Whether nothing is left to read.
    pub fn is_finished(&self) -> bool {
        self.stop.is_some_and(|stop| self.offset >= stop)
    }

    /// Which of so many readers owns this split. The formula is Flink's.
    pub fn owner(&self, readers: NonZeroUsize) -> usize {
        owner(&self.partition, readers)
    }

    pub(super) fn checkpoint(&self) -> Checkpoint {
        Checkpoint::new(self.offset).with_leader_epoch(self.leader_epoch)
    }

    pub(super) fn write_all<'a>(
        out: &mut Vec<u8>,
        splits: impl ExactSizeIterator<Item = &'a Self>,
    ) {
        put_count(out, splits.len());
        for split in splits {
            put_partition(out, &split.partition);
            out.put_slice(split.topic_id.as_bytes());
            out.put_u64(split.round);
            out.put_i64(split.offset);
            out.put_i32(split.leader_epoch.unwrap_or(-1));
            out.put_i64(split.stop.unwrap_or(-1));
            out.put_i64(split.watermark);
        }
    }

    pub(super) fn read(fields: &mut Fields<'_>) -> Option<Self> {
        let optional = |value: i64| (value >= -1).then_some((value >= 0).then_some(value));
        Some(Self {
            partition: fields.partition()?,
            topic_id: Uuid::from_bytes(fields.array()?),
            round: u64::from_be_bytes(fields.array()?),
            offset: fields.i64().filter(|offset| *offset >= 0)?,
            leader_epoch: optional(i32::from_be_bytes(fields.array()?).into())?.map(|e| e as i32),
            stop: optional(fields.i64()?)?,
            watermark: fields.i64()?,
        })
    }
}

pub(super) fn owner(partition: &TopicPartition, readers: NonZeroUsize) -> usize {
    let count = u32::try_from(readers.get()).unwrap_or(u32::MAX);
    let first = first_owner(partition.topic(), count) as usize;
    (first + partition.partition().unsigned_abs() as usize) % readers
}

const UPDATE: Format = Format {
    name: "split update",
    tag: *b"HOSU",
    version: 1,
};

fn put_reset(out: &mut Vec<u8>, reset: OffsetReset) {
    match reset {
        OffsetReset::Earliest => out.put_u8(0),
        OffsetReset::Latest => out.put_u8(1),
        OffsetReset::Error => out.put_u8(2),
        OffsetReset::ByDuration(age) => {
            out.put_u8(3);
            out.put_u64(age.as_secs());
            out.put_u32(age.subsec_nanos());
        }
    }
}

fn read_reset(fields: &mut Fields<'_>) -> Option<OffsetReset> {
    Some(match fields.u8()? {
        0 => OffsetReset::Earliest,
        1 => OffsetReset::Latest,
        2 => OffsetReset::Error,
        3 => {
            let seconds = u64::from_be_bytes(fields.array()?);
            let nanos = u32::from_be_bytes(fields.array()?);
            OffsetReset::ByDuration((nanos < 1_000_000_000).then(|| Duration::new(seconds, nanos))?)
        }
        _ => return None,
    })
}

/// A message from the enumerator to one reader. A reader must get its updates in order; getting the
/// same one twice in a row is harmless.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SplitUpdate {
    pub(super) removed: Vec<TopicPartition>,
    pub(super) added: Vec<Split>,
    pub(super) no_more_splits: bool,
    pub(super) reset: OffsetReset,
}

impl SplitUpdate {
    /// The partitions to stop reading, because their topic was deleted or re-created.
    pub fn removed(&self) -> &[TopicPartition] {
        &self.removed
    }

    /// The splits to start reading.
    pub fn added(&self) -> &[Split] {
        &self.added
    }

    /// Whether the source is bounded and the reader now has all its splits.
    pub fn no_more_splits(&self) -> bool {
        self.no_more_splits
    }

    /// The versioned form, to carry over an engine's own RPC.
    pub fn to_bytes(&self) -> Vec<u8> {
        UPDATE.encode(|out| {
            put_count(out, self.removed.len());
            self.removed
                .iter()
                .for_each(|partition| put_partition(out, partition));
            Split::write_all(out, self.added.iter());
            out.put_u8(self.no_more_splits.into());
            put_reset(out, self.reset);
        })
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    ///
    /// # Errors
    /// [`Corrupt`](crate::ErrorKind::Corrupt) if the bytes are damaged, foreign or from a newer release.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        UPDATE.decode(bytes, |fields| {
            Some(Self {
                removed: fields.list(Fields::partition)?,
                added: fields.list(Split::read)?,
                no_more_splits: fields.flag()?,
                reset: read_reset(fields)?,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::stored::hex;

    #[test]
    fn owners_are_those_that_flink_chooses() {
        let rows = include_str!("split-owners.tsv").lines();
        let rows: Vec<Vec<_>> = (rows.filter(|row| !row.starts_with('#')))
            .map(|row| row.split('\t').collect())
            .collect();
        assert_eq!(rows.len(), 120);
        for row in rows {
            let split = Split::new(
                TopicPartition::new(row[0], row[1].parse().unwrap()),
                0,
                None,
            );
            assert_eq!(
                split.owner(row[2].parse().unwrap()).to_string(),
                row[3],
                "{row:?}"
            );
        }
    }

    #[test]
    fn updates_keep_their_bytes() {
        let update = SplitUpdate {
            removed: vec![TopicPartition::new("r", 1)],
            added: vec![Split::new(TopicPartition::new("a", 2), 5, None)],
            no_more_splits: true,
            reset: OffsetReset::Error,
        };
        let golden = concat!(
            "484f535501",
            "00000001000000017200000001",
            "00000001000000016100000002",
            "00000000000000000000000000000000",
            "00000000000000000000000000000005ffffffff",
            "ffffffffffffffff8000000000000000",
            "0102b4eebaf1",
        );
        assert_eq!(hex(&update.to_bytes()), golden);
        assert_eq!(SplitUpdate::from_bytes(&update.to_bytes()).unwrap(), update);

        let reset = OffsetReset::ByDuration(Duration::from_millis(1500));
        let update = SplitUpdate { reset, ..update };
        assert_eq!(SplitUpdate::from_bytes(&update.to_bytes()).unwrap(), update);
    }
}
