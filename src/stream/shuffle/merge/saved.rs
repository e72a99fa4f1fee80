//! A merge table as the text that is committed with its offset.
//!
//! `shuffle/1;OFFSET;PARTITIONS;RUN;FLOOR;LANES;STATES;LEADS`. Numbers are decimal. `STATES` has two
//! bits a lane, 0 for unheard, as hex digits with the earlier lane in the low bits. `LEADS` says how
//! far each lane is ahead of the floor, and is empty if that would not fit; a restored lane then
//! counts as level with the floor until its next marker.
//!
//! Version 2 adds `;IDLE`, which has `TOPIC:PARTITION:OFFSET` or the end of a lease for each idle
//! lane, with a topic left empty if it is the last one again. A lease that has lapsed is `-`, and
//! an idle lane of version 1 counts as such: it holds time back until its next marker.

use super::Merge;
use crate::base::types::TopicPartition;
use crate::read::time::{Activity, END_OF_TIME};
use crate::stream::shuffle::marker::{MAX_LANES, activity_code, activity_from, is_topic_name};

const PREFIX: &str = "shuffle/";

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
    /// Whether a table of lanes with these inputs is always saved whole.
    pub fn always_fits(inputs: &[TopicPartition]) -> bool {
        const PER_LANE: usize = 55;
        let topics = inputs.chunk_by(|a, b| a.topic() == b.topic());
        let names: usize = topics.map(|same| same[0].topic().len()).sum();
        100 + names + inputs.len() * PER_LANE <= MAX_CHARS
    }

    /// The table as of `offset`, the next one to read. Unless the reader is `through` with the last
    /// watermark, the one before the end of time is saved, so that nobody takes it for done.
    pub fn save(&self, offset: i64, through: bool) -> String {
        let Self {
            partitions,
            run,
            lanes,
            ..
        } = *self;
        let floor = match self.floor {
            END_OF_TIME if !through => self.last,
            floor => floor,
        };
        let (mut codes, mut leads, mut idle, mut topic) = (Vec::new(), Vec::new(), Vec::new(), "");
        for (index, lane) in self.frontier.iter() {
            let mut code = activity_code(lane.activity);
            if self.unheard.contains(index) {
                code = 0;
            } else if let Some((input, claim)) =
                self.inputs.get(index).zip(self.frontier.claim(index))
            {
                let is_new = std::mem::replace(&mut topic, input.topic()) != input.topic();
                let name = if is_new { topic } else { "" };
                idle.push(format!("{name}:{}:{}", input.partition(), claim.offset()));
            } else if let Some(until) = self.leases.get(index) {
                code = activity_code(Activity::Idle);
                let lapsed = lane.activity == Activity::Active;
                idle.push(if lapsed {
                    "-".into()
                } else {
                    until.to_string()
                });
            }
            codes.push(u32::from(code));
            leads.push(lane.watermark.max(floor).abs_diff(floor).to_string());
        }
        let states: String = codes
            .chunks(2)
            .map(|pair| pair.iter().rfold(0, |bits, code| bits << 2 | code))
            .filter_map(|bits| char::from_digit(bits, 16))
            .collect();
        let text = |leads: &str, idle: &str| {
            let (version, end) = if idle.is_empty() { (1, "") } else { (2, ";") };
            format!(
                "{PREFIX}{version};{offset};{partitions};{run};{floor};{lanes};{states};{leads}{end}{idle}"
            )
        };
        let (leads, idle) = (leads.join(","), idle.join(","));
        let choices = [(&*leads, &*idle), ("", &idle), (&leads, "")];
        let mut texts = choices.into_iter().map(|(leads, idle)| text(leads, idle));
        texts
            .find(|text| text.len() <= MAX_CHARS)
            .unwrap_or_else(|| text("", ""))
    }

    /// The table that was saved at `offset`.
    pub fn saved_in(text: &str, offset: i64) -> Result<Self, Unusable> {
        let (version, fields) = text
            .strip_prefix(PREFIX)
            .and_then(|rest| rest.split_once(';'))
            .ok_or(Unusable::Lost)?;
        let (fields, idle) = match version {
            "1" => (fields, ""),
            "2" => fields.rsplit_once(';').ok_or(Unusable::Lost)?,
            _ => return Err(Unusable::Version(version.to_owned())),
        };
        parse(fields, idle, offset).ok_or(Unusable::Lost)
    }

    /// Adopts the table saved at `offset`, unless that is of an earlier run than this one. Lanes that
    /// only this one knows of are kept.
    pub fn restore(&mut self, text: &str, offset: i64) -> Result<(), Unusable> {
        let mut saved = Self::saved_in(text, offset)?;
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

fn parse(fields: &str, idle: &str, expected_offset: i64) -> Option<Merge> {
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
    let (mut proofs, mut topic) = (idle.split(','), "");
    for (lane, lead) in (0..lanes).zip(leads) {
        let digit = char::from(states.as_bytes()[lane as usize / 2]).to_digit(16)?;
        let activity = activity_from((digit >> (lane % 2 * 2)) as u8 & 3);
        if activity.is_some() {
            merge.unheard.remove(&lane);
        }
        let watermark = merge.floor.checked_add_unsigned(lead)?;
        let activity = activity.unwrap_or(Activity::Active);
        merge.frontier.restore(lane, watermark, activity);
        if activity != Activity::Idle {
            continue;
        }
        let proof = if idle.is_empty() { "-" } else { proofs.next()? };
        match Vec::from_iter(proof.splitn(3, ':'))[..] {
            ["-"] => {
                merge.frontier.restore(lane, watermark, Activity::Active);
                merge.leases.insert(lane, i64::MIN);
            }
            [until] => drop(merge.leases.insert(lane, until.parse().ok()?)),
            [name, partition, offset] => {
                topic = Some(if name.is_empty() { topic } else { name })
                    .filter(|t| is_topic_name(t))?;
                let input = TopicPartition::new(topic, partition.parse().ok()?);
                merge
                    .frontier
                    .claim_idle(&lane, watermark, offset.parse().ok()?);
                merge.inputs.insert(lane, input);
            }
            _ => return None,
        }
    }
    Some(merge)
}
