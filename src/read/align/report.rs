//! What one process tells the others through the board.

use bytes::BufMut;

use crate::base::error::Result;
use crate::base::stored::{Fields, Format, put_partition, put_text};
use crate::base::types::TopicPartition;

const FORMAT: Format = Format {
    name: "alignment report",
    tag: *b"HOAR",
    version: 1,
};

/// Where a reader, or all the readers of a process, stand in event time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// Not reading yet; holds nobody back.
    Joining,
    /// The slowest active partition, or none while a reader waits to hear which it has.
    Active(i64, Option<TopicPartition>),
    /// Every partition is idle or done, or there are none.
    Idle,
    /// Gone for good.
    Left,
}

impl Standing {
    pub fn watermark(&self) -> Option<i64> {
        match self {
            Self::Active(watermark, _) => Some(*watermark),
            Self::Joining | Self::Idle | Self::Left => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Report {
    pub member: String,
    /// Tells a restarted member from its former self.
    pub incarnation: u64,
    /// Of this member's own readers only. Passing on the group's minimum would freeze it.
    pub standing: Standing,
}

impl Report {
    pub fn encode(&self) -> Vec<u8> {
        FORMAT.encode(|out| {
            put_text(out, &self.member);
            out.put_u64(self.incarnation);
            match &self.standing {
                Standing::Joining => out.put_u8(0),
                Standing::Active(watermark, partition) => {
                    out.put_u8(1);
                    out.put_i64(*watermark);
                    out.put_u8(partition.is_some().into());
                    partition.iter().for_each(|p| put_partition(out, p));
                }
                Standing::Idle => out.put_u8(2),
                Standing::Left => out.put_u8(3),
            }
        })
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        FORMAT.decode(bytes, |fields| {
            Some(Self {
                member: fields.text()?.to_owned(),
                incarnation: u64::from_be_bytes(fields.array()?),
                standing: standing(fields)?,
            })
        })
    }
}

fn standing(fields: &mut Fields<'_>) -> Option<Standing> {
    Some(match fields.u8()? {
        0 => Standing::Joining,
        1 => match (fields.i64()?, fields.flag()?) {
            (watermark, true) => Standing::Active(watermark, Some(fields.partition()?)),
            (watermark, false) => Standing::Active(watermark, None),
        },
        2 => Standing::Idle,
        3 => Standing::Left,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::stored::hex;

    #[test]
    fn reports_keep_their_bytes() {
        let slowest = Some(TopicPartition::new("t", 3));
        let cases = [
            (Standing::Joining, "00e7b4cec6"),
            (
                Standing::Active(-2, slowest),
                "01fffffffffffffffe010000000174000000038a563468",
            ),
            (
                Standing::Active(i64::MIN, None),
                "01800000000000000000ad4fa755",
            ),
            (Standing::Idle, "02068fbe31"),
            (Standing::Left, "03f4e43d32"),
        ];
        for (standing, tail) in cases {
            let report = Report {
                member: "ab".into(),
                incarnation: 7,
                standing,
            };
            let bytes = report.encode();
            assert_eq!(
                hex(&bytes),
                format!("484f4152010000000261620000000000000007{tail}")
            );
            assert_eq!(Report::decode(&bytes).unwrap(), report);
        }
    }
}
