//! One partition's table of lanes, and the watermark that follows from it.
//!
//! The lanes are the inputs of a [`Frontier`], whose rules apply: a replay lowers nothing, a lane
//! not yet heard from holds time back, idle and done are states, and idleness is checked
//! against the lane's input or else is a lease. Beyond those, the lane count
//! only grows, a marker of a later run starts a fresh table, and one of an earlier run is ignored.

mod saved;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use super::frame::Fault;
use super::marker::{LEASE_MILLIS, LaneState, MAX_LANES, Marker, News};
use crate::base::types::TopicPartition;
use crate::read::feed::Ends;
use crate::read::time::{Activity, END_OF_TIME, Frontier, NO_WATERMARK};
pub(crate) use saved::Unusable;

#[derive(Clone, Debug)]
pub(crate) struct Merge {
    partitions: u32,
    run: u64,
    lanes: u32,
    frontier: Frontier<u32>,
    unheard: BTreeSet<u32>,
    /// The inputs of lanes that are idle at an offset.
    inputs: BTreeMap<u32, TopicPartition>,
    /// When the idleness of the other idle lanes ends, or ended.
    leases: BTreeMap<u32, i64>,
    floor: i64,
    /// The same short of the end, where it is the highest that any lane has had.
    last: i64,
}

impl Merge {
    /// `lanes` may be 0 when the markers will tell.
    pub fn new(partitions: u32, lanes: u32, run: u64) -> Self {
        let mut merge = Self {
            partitions,
            run,
            lanes: 0,
            frontier: Frontier::new(),
            unheard: BTreeSet::new(),
            inputs: BTreeMap::new(),
            leases: BTreeMap::new(),
            floor: NO_WATERMARK,
            last: NO_WATERMARK,
        };
        merge.frontier.seal();
        merge.grow(lanes);
        merge
    }

    /// Takes in a marker that the broker appended at this time. A faulty one changes nothing.
    pub fn apply(&mut self, marker: Marker, appended: i64) -> Result<(), Fault> {
        let lanes = self.check(&marker)?;
        let run = marker.header.map_or(self.run, |header| header.run);
        if run < self.run {
            return Ok(());
        }
        if run > self.run {
            *self = Self::new(self.partitions, lanes, run);
        }
        self.grow(lanes);
        for (lane, _) in self.leases.iter().filter(|(_, until)| **until < appended) {
            self.frontier.update(lane, NO_WATERMARK, Activity::Active);
        }
        for news in marker.news {
            self.take_in(news, appended.saturating_add(LEASE_MILLIS));
        }
        self.settle();
        Ok(())
    }

    fn take_in(
        &mut self,
        News {
            lane,
            watermark,
            state,
        }: News,
        lease_until: i64,
    ) {
        let leased = self.leases.remove(&lane).is_some();
        if state == LaneState::Renewed && !leased {
            return;
        }
        self.unheard.remove(&lane);
        self.inputs.remove(&lane);
        if let LaneState::IdleAt(input, offset) = state {
            self.frontier.claim_idle(&lane, watermark, offset);
            self.inputs.insert(lane, input);
            return;
        }
        // Whatever claim it had is over.
        self.frontier.update(&lane, watermark, Activity::Active);
        self.frontier.update(&lane, watermark, state.activity());
        if self
            .frontier
            .get(&lane)
            .is_some_and(|now| now.activity == Activity::Idle)
        {
            self.leases.insert(lane, lease_until);
        }
    }

    /// Raises the watermark as far as the lanes allow.
    pub fn settle(&mut self) {
        let merged = self.frontier.merged();
        // A table that was saved at the end, or at the moment before, no longer knows it.
        if merged.watermark < END_OF_TIME - 1 {
            self.last = merged.watermark;
        }
        self.floor = self.floor.max(match merged.activity {
            Activity::Done if self.lanes > 0 => END_OF_TIME,
            _ => merged.watermark,
        });
    }

    /// See [`Frontier::begin_check`].
    pub fn begin_check(&mut self) -> Vec<TopicPartition> {
        let lanes = self.frontier.begin_check();
        let inputs = lanes.iter().filter_map(|lane| self.inputs.get(lane));
        inputs.cloned().collect()
    }

    pub fn handle_ends(&mut self, ends: &Ends) {
        self.frontier
            .handle_ends(|lane| ends.get(self.inputs.get(lane)?).copied());
        self.settle();
    }

    pub fn is_checking(&mut self) -> bool {
        self.frontier.is_checking()
    }

    /// The lane count that the marker goes by.
    fn check(&self, marker: &Marker) -> Result<u32, Fault> {
        let lanes = match marker.header {
            Some(header) if header.partitions != self.partitions => {
                return Err(Fault::Partitions {
                    written: header.partitions,
                    found: self.partitions,
                });
            }
            Some(header) if header.lanes > MAX_LANES => {
                return Err(Fault::TooManyLanes {
                    lanes: header.lanes,
                    limit: MAX_LANES,
                });
            }
            Some(header) => header.lanes,
            None if self.lanes == 0 => return Err(Fault::LanesUnknown),
            None => self.lanes,
        };
        match marker.news.iter().find(|news| news.lane >= lanes) {
            Some(&News { lane, .. }) => Err(Fault::Lane { lane, lanes }),
            None => Ok(lanes),
        }
    }

    fn grow(&mut self, lanes: u32) {
        for lane in self.lanes..lanes {
            self.frontier.add(lane);
            self.unheard.insert(lane);
        }
        self.lanes = self.lanes.max(lanes);
    }

    pub fn run(&self) -> u64 {
        self.run
    }

    /// [`NO_WATERMARK`] until there is one, and [`END_OF_TIME`] once every lane is done.
    pub fn watermark(&self) -> i64 {
        self.floor
    }

    /// The watermark to give after `given`. The last real one comes before the end, so that readers
    /// see it however the lanes' ends were timed.
    pub fn watermark_after(&self, given: i64) -> i64 {
        match self.floor {
            END_OF_TIME if self.last > given => self.last,
            floor => floor,
        }
    }

    /// The lanes that must move before the watermark can.
    pub fn waiting_for(&self) -> impl Iterator<Item = u32> {
        let is_outrun = |index| {
            self.frontier
                .claim(index)
                .is_some_and(|claim| claim.is_outrun())
        };
        self.frontier
            .iter()
            .filter(move |(index, lane)| lane.activity == Activity::Active || is_outrun(index))
            .filter(|(_, lane)| lane.watermark <= self.floor)
            .map(|(index, _)| *index)
    }

    /// Whether the lanes are known and each has sent a marker.
    pub fn has_heard_all(&self) -> bool {
        self.lanes > 0 && self.unheard.is_empty()
    }

    pub fn first_unheard(&self) -> Option<u32> {
        self.unheard.first().copied()
    }
}
