//! The bytes on a shuffle topic: Flink's frames.

use std::fmt;

use crate::base::error::Error;
use crate::base::types::TopicPartition;

const FRAME_VERSION: u8 = 0;
const TIMED: u8 = 0;
const UNTIMED: u8 = 1;
const WATERMARK: u8 = 2;

/// One Kafka record's value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Frame<'a> {
    Record {
        timestamp: Option<i64>,
        payload: &'a [u8],
    },
    Watermark {
        lane: u32,
        watermark: i64,
    },
}

impl<'a> Frame<'a> {
    #[inline]
    pub fn decode(value: &'a [u8]) -> Result<Self, Fault> {
        match value {
            [FRAME_VERSION, TIMED, rest @ ..] => {
                let (timestamp, payload) = rest.split_first_chunk().ok_or(Fault::Foreign)?;
                Ok(Self::Record {
                    timestamp: Some(i64::from_be_bytes(*timestamp)),
                    payload,
                })
            }
            [FRAME_VERSION, UNTIMED, payload @ ..] => Ok(Self::Record {
                timestamp: None,
                payload,
            }),
            [FRAME_VERSION, WATERMARK, rest @ ..] => {
                let (lane, watermark) = rest.split_first_chunk().ok_or(Fault::Foreign)?;
                let watermark = watermark.try_into().map_err(|_| Fault::Foreign)?;
                Ok(Self::Watermark {
                    lane: u32::from_be_bytes(*lane),
                    watermark: i64::from_be_bytes(watermark),
                })
            }
            [FRAME_VERSION, tag, ..] => Err(Fault::Tag(*tag)),
            [] | [FRAME_VERSION] => Err(Fault::Foreign),
            [version, ..] => Err(Fault::FrameVersion(*version)),
        }
    }

    /// The value of a data record, built in `scratch`.
    #[inline]
    pub fn record<'b>(time: i64, payload: &'a [u8], scratch: &'b mut Vec<u8>) -> &'b [u8] {
        scratch.clear();
        let timestamp = Some(time);
        Self::Record { timestamp, payload }.encode(scratch);
        scratch
    }

    #[inline]
    pub fn encode(self, out: &mut Vec<u8>) {
        match self {
            Self::Record { timestamp, payload } => {
                match timestamp {
                    Some(timestamp) => {
                        out.extend_from_slice(&[FRAME_VERSION, TIMED]);
                        out.extend_from_slice(&timestamp.to_be_bytes());
                    }
                    None => out.extend_from_slice(&[FRAME_VERSION, UNTIMED]),
                }
                out.extend_from_slice(payload);
            }
            Self::Watermark { lane, watermark } => {
                out.extend_from_slice(&[FRAME_VERSION, WATERMARK]);
                out.extend_from_slice(&lane.to_be_bytes());
                out.extend_from_slice(&watermark.to_be_bytes());
            }
        }
    }
}

/// Why a record cannot be accepted. It reads as the rest of a sentence that begins with the record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Foreign,
    Tag(u8),
    FrameVersion(u8),
    Header,
    HeaderVersion(u8),
    LanesUnknown,
    TooManyLanes { lanes: u32, limit: u32 },
    Lane { lane: u32, lanes: u32 },
    Partitions { written: u32, found: u32 },
}

impl Fault {
    /// Whether the record is not a frame at all.
    pub fn is_foreign(self) -> bool {
        matches!(self, Self::Foreign | Self::Tag(_) | Self::FrameVersion(_))
    }
}

/// The error for a record that is refused. `problem` is the rest of the sentence.
pub(super) fn refusal(
    partition: &TopicPartition,
    offset: i64,
    problem: impl fmt::Display,
) -> Error {
    let message = format!("the record at offset {offset} of {partition} {problem}");
    Error::corrupt(message).at_offset(partition, offset)
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const ONLY_WRITERS: &str = "only shuffle writers may write to this topic";
        match *self {
            Self::Foreign => write!(f, "is not a shuffle frame; {ONLY_WRITERS}"),
            Self::Tag(tag) => write!(f, "has the unknown frame tag {tag}; {ONLY_WRITERS}"),
            Self::FrameVersion(version) => write!(
                f,
                "has the unknown frame version {version}, so it is foreign or from a newer \
                 release; {ONLY_WRITERS}"
            ),
            Self::Header => write!(f, "has a damaged marker header; {ONLY_WRITERS}"),
            Self::HeaderVersion(version) => write!(
                f,
                "has the unknown marker version {version}; upgrade readers before writers"
            ),
            Self::LanesUnknown => f.write_str(
                "is a Flink watermark, which does not say how many lanes there are; give \
                 Flink's `producer parallelism` to `ShuffleTopic::written_by_flink`, or as the reader's `lanes`",
            ),
            Self::TooManyLanes { lanes, limit } => {
                write!(f, "announces {lanes} lanes, and the limit is {limit}")
            }
            Self::Lane { lane, lanes } => write!(
                f,
                "is a marker of lane {}, which is not among the {lanes} lanes; give writers and \
                 readers the same lane count",
                lane.cast_signed()
            ),
            Self::Partitions { written, found } => write!(
                f,
                "was written for {written} partitions, but the topic has {found}, so keys have \
                 moved; a shuffle topic cannot be resized: use a new one"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_a_frame_is_told_apart() {
        for (value, fault) in [
            (&b""[..], Fault::Foreign),
            (b"\0", Fault::Foreign),
            (b"\0\0short", Fault::Foreign),
            (b"\0\x02lanewatermar+", Fault::Foreign),
            (b"\0\x03", Fault::Tag(3)),
            (b"{}", Fault::FrameVersion(b'{')),
        ] {
            assert_eq!(Frame::decode(value), Err(fault));
        }
    }
}
