//! Markers: what a watermark frame says about lanes, with the header that extends it.
//!
//! Version 1 of the header is about the one lane in the frame. Version 2 has entries for any number
//! of lanes, and can name the input offset at which a lane proved idle.

use bytes::{Buf, BufMut};

use super::frame::{Fault, Frame};
use crate::base::error::Error;
use crate::base::stored::put_text;
use crate::base::types::TopicPartition;
use crate::protocol::record::Record;
use crate::read::time::{Activity, END_OF_TIME, NO_WATERMARK};

/// The most lanes in a shuffle. Their states must fit in an offset's metadata.
pub(crate) const MAX_LANES: u32 = 4096;

/// The Kafka header that extends a watermark frame. Flink never looks at it.
pub(crate) const HEADER_NAME: &str = "handover.shuffle";

/// How long a marker's word that a lane is idle holds, by the broker's clock, if it names no offset.
pub(crate) const LEASE_MILLIS: i64 = 30_000;

const ACTIVE: u8 = 1;
const IDLE: u8 = 2;
const DONE: u8 = 3;
const RENEWED: u8 = 4;
const TOPIC: u8 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub run: u64,
    pub lanes: u32,
    pub partitions: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum LaneState {
    Active,
    /// All that its input had before this offset has been written.
    IdleAt(TopicPartition, i64),
    /// Idle for [`LEASE_MILLIS`], having no Kafka input to be checked against.
    Leased,
    /// Extends the lease, if the lane is still idle. It says nothing else, so it may come in any order.
    Renewed,
    Done,
}

impl LaneState {
    pub fn activity(&self) -> Activity {
        match self {
            Self::Active => Activity::Active,
            Self::IdleAt(..) | Self::Leased | Self::Renewed => Activity::Idle,
            Self::Done => Activity::Done,
        }
    }

    /// Without an offset, idleness is a lease.
    pub fn of(activity: Activity) -> Self {
        match activity {
            Activity::Active => Self::Active,
            Activity::Idle => Self::Leased,
            Activity::Done => Self::Done,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct News {
    pub lane: u32,
    pub watermark: i64,
    pub state: LaneState,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Marker {
    /// `None` if Flink wrote it.
    pub header: Option<Header>,
    pub news: Vec<News>,
}

pub(crate) fn check_lanes(lanes: u32) -> Result<(), Error> {
    if (1..=MAX_LANES).contains(&lanes) {
        return Ok(());
    }
    Err(Error::config(format!(
        "a shuffle can have 1 to {MAX_LANES} lanes, not {lanes}"
    )))
}

/// The number that stands for an activity in headers and saved state. It is never 0.
pub(crate) fn activity_code(activity: Activity) -> u8 {
    match activity {
        Activity::Active => ACTIVE,
        Activity::Idle => IDLE,
        Activity::Done => DONE,
    }
}

pub(crate) fn activity_from(code: u8) -> Option<Activity> {
    [Activity::Active, Activity::Idle, Activity::Done]
        .into_iter()
        .find(|activity| activity_code(*activity) == code)
}

/// Whether Kafka would take this as a topic's name, which also makes it safe in saved text.
pub(crate) fn is_topic_name(name: &str) -> bool {
    let is_plain = |c: u8| c.is_ascii_alphanumeric() || matches!(c, b'.' | b'_' | b'-');
    (1..=249).contains(&name.len()) && name.bytes().all(is_plain)
}

impl Marker {
    pub fn read(record: Record<'_>) -> Result<Self, Fault> {
        let header =
            (record.headers()).find(|header| header.name_bytes() == HEADER_NAME.as_bytes());
        let header = header.map(|header| header.value().unwrap_or_default());
        Self::decode(record.value().ok_or(Fault::Foreign)?, header)
    }

    /// Takes a record's value, and its header if it has one.
    pub fn decode(value: &[u8], header: Option<&[u8]>) -> Result<Self, Fault> {
        let Frame::Watermark { lane, watermark } = Frame::decode(value)? else {
            return Err(Fault::Foreign);
        };
        let only = |state| {
            vec![News {
                lane,
                watermark,
                state,
            }]
        };
        let (header, news) = match header {
            None => (None, only(LaneState::Active)),
            Some([1, code, rest @ ..]) => {
                let (state, mut rest) = (activity_from(*code).ok_or(Fault::Header)?, rest);
                let header = read_header(&mut rest).filter(|_| rest.is_empty());
                (
                    Some(header.ok_or(Fault::Header)?),
                    only(LaneState::of(state)),
                )
            }
            Some([2, rest @ ..]) => {
                let mut rest = rest;
                let header = read_header(&mut rest).ok_or(Fault::Header)?;
                (Some(header), read_entries(rest).ok_or(Fault::Header)?)
            }
            Some([] | [1]) => return Err(Fault::Header),
            Some([version, ..]) => return Err(Fault::HeaderVersion(*version)),
        };
        Ok(Self { header, news })
    }
}

/// A marker's value and header, in version 1 if that can say it. `news` is in order of lanes and not
/// empty, and a lease stands alone.
pub(crate) fn encode(header: Header, news: &[News]) -> (Vec<u8>, Vec<u8>) {
    let (mut value, mut out) = (Vec::new(), Vec::new());
    let News {
        lane,
        watermark,
        ref state,
    } = news[0];
    Frame::Watermark { lane, watermark }.encode(&mut value);
    let is_simple = news.len() == 1 && !matches!(state, LaneState::IdleAt(..) | LaneState::Renewed);
    match is_simple {
        true => out.put_slice(&[1, activity_code(state.activity())]),
        false => out.put_u8(2),
    }
    out.put_u64(header.run);
    out.put_u32(header.lanes);
    out.put_u32(header.partitions);
    if !is_simple {
        write_entries(&mut out, news);
    }
    (value, out)
}

fn write_entries(out: &mut Vec<u8>, news: &[News]) {
    let (mut sets, mut topic) = (std::collections::BTreeMap::<_, Vec<u32>>::new(), "");
    for News {
        lane,
        watermark,
        state,
    } in news
    {
        let kind = match state {
            LaneState::IdleAt(input, offset) => {
                if std::mem::replace(&mut topic, input.topic()) != input.topic() {
                    out.put_u8(TOPIC);
                    put_text(out, topic);
                }
                out.put_u8(IDLE);
                out.put_u16(*lane as u16);
                out.put_i64(*watermark);
                out.put_i32(input.partition());
                out.put_i64(*offset);
                continue;
            }
            LaneState::Active => (ACTIVE, Some(*watermark)),
            LaneState::Done => (DONE, None),
            LaneState::Leased | LaneState::Renewed => (RENEWED, None),
        };
        sets.entry(kind).or_default().push(*lane);
    }
    for ((kind, watermark), lanes) in sets {
        let first = lanes[0];
        let mut bits = vec![0_u8; (lanes[lanes.len() - 1] - first) as usize / 8 + 1];
        for index in lanes.iter().map(|lane| (lane - first) as usize) {
            bits[index / 8] |= 1 << (index % 8);
        }
        out.put_u8(kind);
        watermark.inspect(|watermark| out.put_i64(*watermark));
        out.put_u16(first as u16);
        out.put_u16(bits.len() as u16);
        out.put_slice(&bits);
    }
}

fn read_header(rest: &mut &[u8]) -> Option<Header> {
    Some(Header {
        run: rest.try_get_u64().ok()?,
        lanes: rest.try_get_u32().ok()?,
        partitions: rest.try_get_u32().ok()?,
    })
}

fn read_entries(mut rest: &[u8]) -> Option<Vec<News>> {
    let (mut news, mut topic) = (Vec::new(), None::<std::sync::Arc<str>>);
    while let Ok(kind) = rest.try_get_u8() {
        let (watermark, state) = match kind {
            TOPIC => {
                let length = rest.try_get_u32().ok()? as usize;
                let name = str::from_utf8(rest.split_off(..length)?).ok()?;
                topic = Some(is_topic_name(name).then_some(name)?.into());
                continue;
            }
            IDLE => {
                let (lane, watermark) = (rest.try_get_u16().ok()?.into(), rest.try_get_i64().ok()?);
                let input = TopicPartition::new(topic.clone()?, rest.try_get_i32().ok()?);
                let state = LaneState::IdleAt(input, rest.try_get_i64().ok()?);
                news.push(News {
                    lane,
                    watermark,
                    state,
                });
                continue;
            }
            ACTIVE => (rest.try_get_i64().ok()?, LaneState::Active),
            DONE => (END_OF_TIME, LaneState::Done),
            RENEWED => (NO_WATERMARK, LaneState::Renewed),
            _ => return None,
        };
        let (first, length) = (
            u32::from(rest.try_get_u16().ok()?),
            rest.try_get_u16().ok()?,
        );
        let bits = rest.split_off(..usize::from(length))?;
        let set = (0..bits.len() * 8).filter(|index| bits[index / 8] >> (index % 8) & 1 == 1);
        news.extend(set.map(|index| News {
            lane: first + index as u32,
            watermark,
            state: state.clone(),
        }));
        if news.len() > MAX_LANES as usize {
            return None;
        }
    }
    Some(news)
}

#[cfg(test)]
mod tests;
