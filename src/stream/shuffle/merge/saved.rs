//! A merge table as the text that is committed with its offset.
//!
//! `shuffle/1;OFFSET;PARTITIONS;RUN;FLOOR;LANES;STATES;LEADS`. Numbers are decimal. `STATES` has two
//! bits a lane, 0 for unheard, as hex digits with the earlier lane in the low bits. `LEADS` says how
//! far each lane is ahead of the floor, and is empty if that would not fit; a restored lane then
//! counts as level with the floor until its next marker.

use super::Merge;
use crate::read::time::Activity;
use crate::stream::shuffle::frame::{MAX_LANES, activity_code, activity_from};

const PREFIX: &str = "shuffle/";
const VERSION: &str = "1";

/// A stock broker takes 4,096 characters. The rest is left for a layer above.
const MAX_CHARS: usize = 3900;

/// Why saved text cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Unusable {
    /// It is absent, damaged, someone else's, or for another offset: the markers must be read again.
    Lost,
    Version(String),
    Partitions(u32),
}

impl Merge {
    /// The table as of `offset`, the next one to read.
    pub fn save(&self, offset: i64) -> String {
        let Self {
            partitions,
            run,
            lanes,
            floor,
            ..
        } = *self;
        let (codes, leads): (Vec<_>, Vec<_>) = self
            .frontier
            .iter()
            .map(|(index, lane)| {
                let heard = !self.unheard.contains(index);
                let code = if heard {
                    activity_code(lane.activity)
                } else {
                    0
                };
                let lead = lane.watermark.max(floor).abs_diff(floor);
                (u32::from(code), lead.to_string())
            })
            .unzip();
        let states: String = codes
            .chunks(2)
            .map(|pair| pair.iter().rfold(0, |bits, code| bits << 2 | code))
            .filter_map(|bits| char::from_digit(bits, 16))
            .collect();
        let text =
            format!("{PREFIX}{VERSION};{offset};{partitions};{run};{floor};{lanes};{states};");
        match leads.join(",") {
            leads if text.len() + leads.len() <= MAX_CHARS => text + &leads,
            _ => text,
        }
    }

    /// Adopts the table saved at `offset`, unless that is of an earlier run than this one. Lanes that
    /// only this one knows of are kept.
    pub fn restore(&mut self, text: &str, offset: i64) -> Result<(), Unusable> {
        let (version, fields) = text
            .strip_prefix(PREFIX)
            .and_then(|rest| rest.split_once(';'))
            .ok_or(Unusable::Lost)?;
        if version != VERSION {
            return Err(Unusable::Version(version.to_owned()));
        }
        let mut saved = parse(fields, offset).ok_or(Unusable::Lost)?;
        if saved.partitions != self.partitions {
            return Err(Unusable::Partitions(saved.partitions));
        }
        if saved.run == self.run {
            saved.grow(self.lanes);
        }
        if saved.run >= self.run {
            *self = saved;
        }
        Ok(())
    }
}

fn parse(fields: &str, expected_offset: i64) -> Option<Merge> {
    let fields: Vec<_> = fields.splitn(8, ';').collect();
    let [offset, partitions, run, floor, lanes, states, leads] = fields[..] else {
        return None;
    };
    let lanes = lanes.parse().ok().filter(|lanes| *lanes <= MAX_LANES)?;
    let count = lanes as usize;
    let leads: Vec<u64> = match leads {
        "" => vec![0; count],
        _ => leads
            .split(',')
            .map(|lead| lead.parse().ok())
            .collect::<Option<_>>()?,
    };
    if offset.parse() != Ok(expected_offset)
        || states.len() != count.div_ceil(2)
        || leads.len() != count
    {
        return None;
    }

    let mut merge = Merge::new(partitions.parse().ok()?, lanes, run.parse().ok()?);
    merge.floor = floor.parse().ok()?;
    merge.frontier.restart_at(merge.floor);
    for (lane, lead) in (0..lanes).zip(leads) {
        let digit = char::from(states.as_bytes()[lane as usize / 2]).to_digit(16)?;
        let activity = activity_from((digit >> (lane % 2 * 2)) as u8 & 3);
        if activity.is_some() {
            merge.unheard.remove(&lane);
        }
        let watermark = merge.floor.checked_add_unsigned(lead)?;
        let activity = activity.unwrap_or(Activity::Active);
        merge.frontier.restore(lane, watermark, activity);
    }
    Some(merge)
}
