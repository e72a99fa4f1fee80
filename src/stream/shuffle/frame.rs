//! The bytes on a shuffle topic: Flink's frames, and the header that extends its watermarks.

use std::fmt;

use crate::read::time::Activity;

/// The most lanes in a shuffle. Their states must fit in an offset's metadata.
pub(crate) const MAX_LANES: u32 = 4096;

/// The Kafka header that holds a [`Header`].
pub(crate) const HEADER_NAME: &str = "handover.shuffle";

const FRAME_VERSION: u8 = 0;
const TIMED: u8 = 0;
const UNTIMED: u8 = 1;
const WATERMARK: u8 = 2;
const HEADER_VERSION: u8 = 1;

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

/// The number that stands for an activity in headers and saved state. It is never 0.
pub(crate) fn activity_code(activity: Activity) -> u8 {
    match activity {
        Activity::Active => 1,
        Activity::Idle => 2,
        Activity::Done => 3,
    }
}

pub(crate) fn activity_from(code: u8) -> Option<Activity> {
    [Activity::Active, Activity::Idle, Activity::Done]
        .into_iter()
        .find(|activity| activity_code(*activity) == code)
}

/// What our writers add to a watermark frame. Flink never looks at it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub activity: Activity,
    pub run: u64,
    pub lanes: u32,
    pub partitions: u32,
}

impl Header {
    pub fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        let fields = |code: u8, rest: &[u8]| {
            let (run, rest) = rest.split_first_chunk()?;
            let (lanes, partitions) = rest.split_first_chunk()?;
            Some(Self {
                activity: activity_from(code)?,
                run: u64::from_be_bytes(*run),
                lanes: u32::from_be_bytes(*lanes),
                partitions: u32::from_be_bytes(partitions.try_into().ok()?),
            })
        };
        match bytes {
            [HEADER_VERSION, code, rest @ ..] => fields(*code, rest).ok_or(Fault::Header),
            [] | [HEADER_VERSION] => Err(Fault::Header),
            [version, ..] => Err(Fault::HeaderVersion(*version)),
        }
    }

    pub fn encode(self) -> Vec<u8> {
        [
            &[HEADER_VERSION, activity_code(self.activity)][..],
            &self.run.to_be_bytes(),
            &self.lanes.to_be_bytes(),
            &self.partitions.to_be_bytes(),
        ]
        .concat()
    }
}

/// A watermark frame, with its header unless Flink wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Marker {
    pub lane: u32,
    pub watermark: i64,
    pub header: Option<Header>,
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
    TooManyLanes(u32),
    Lane { lane: u32, lanes: u32 },
    Partitions { written: u32, found: u32 },
}

impl Fault {
    /// Whether the record is not a frame at all.
    pub fn is_foreign(self) -> bool {
        matches!(self, Self::Foreign | Self::Tag(_) | Self::FrameVersion(_))
    }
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
            Self::Header => write!(f, "has a damaged `{HEADER_NAME}` header; {ONLY_WRITERS}"),
            Self::HeaderVersion(version) => write!(
                f,
                "has the unknown marker version {version}; upgrade readers before writers"
            ),
            Self::LanesUnknown => f.write_str(
                "is a Flink watermark, which does not say how many lanes there are; set the \
                 reader's `lanes` to Flink's `producer parallelism`",
            ),
            Self::TooManyLanes(lanes) => {
                write!(f, "announces {lanes} lanes, and the limit is {MAX_LANES}")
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
    fn a_header_has_these_bytes() {
        let bytes = b"\x01\x02\0\0\0\0\0\0\0\x07\0\0\0\x03\0\0\x01\0";
        let header = Header {
            activity: Activity::Idle,
            run: 7,
            lanes: 3,
            partitions: 256,
        };
        assert_eq!(header.encode(), bytes);
        assert_eq!(Header::decode(bytes), Ok(header));
        for end in 0..bytes.len() {
            assert_eq!(Header::decode(&bytes[..end]), Err(Fault::Header));
        }
        assert_eq!(Header::decode(b"\x02\x01"), Err(Fault::HeaderVersion(2)));
    }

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
