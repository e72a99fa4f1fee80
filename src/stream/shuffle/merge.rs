//! One partition's table of lanes, and the watermark that follows from it.
//!
//! The lanes are the inputs of a [`Frontier`], whose rules apply: a replay lowers nothing, a lane
//! not yet heard from holds time back, and idle and done are states. Beyond those, the lane count
//! only grows, a marker of a later run starts a fresh table, and one of an earlier run is ignored.

mod saved;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use super::frame::{Fault, MAX_LANES, Marker};
use crate::read::time::{Activity, END_OF_TIME, Frontier, NO_WATERMARK};
pub(crate) use saved::Unusable;

#[derive(Clone, Debug)]
pub(crate) struct Merge {
    partitions: u32,
    run: u64,
    lanes: u32,
    frontier: Frontier<u32>,
    unheard: BTreeSet<u32>,
    floor: i64,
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
            floor: NO_WATERMARK,
        };
        merge.frontier.seal();
        merge.grow(lanes);
        merge
    }

    /// Takes in a marker. A faulty one changes nothing.
    pub fn apply(&mut self, marker: Marker) -> Result<(), Fault> {
        let lanes = self.check(marker)?;
        let (run, activity) = match marker.header {
            Some(header) => (header.run, header.activity),
            None => (self.run, Activity::Active),
        };
        if run < self.run {
            return Ok(());
        }
        if run > self.run {
            *self = Self::new(self.partitions, lanes, run);
        }
        self.grow(lanes);
        self.unheard.remove(&marker.lane);
        self.frontier
            .update(&marker.lane, marker.watermark, activity);

        let merged = self.frontier.merged();
        self.floor = self.floor.max(match merged.activity {
            Activity::Done => END_OF_TIME,
            Activity::Active | Activity::Idle => merged.watermark,
        });
        Ok(())
    }

    /// The lane count that the marker goes by.
    fn check(&self, marker: Marker) -> Result<u32, Fault> {
        let lanes = match marker.header {
            Some(header) if header.partitions != self.partitions => {
                return Err(Fault::Partitions {
                    written: header.partitions,
                    found: self.partitions,
                });
            }
            Some(header) if header.lanes > MAX_LANES => {
                return Err(Fault::TooManyLanes(header.lanes));
            }
            Some(header) => header.lanes,
            None if self.lanes == 0 => return Err(Fault::LanesUnknown),
            None => self.lanes,
        };
        match marker.lane {
            lane if lane >= lanes => Err(Fault::Lane { lane, lanes }),
            _ => Ok(lanes),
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

    /// The lanes that must move before the watermark can.
    pub fn waiting_for(&self) -> impl Iterator<Item = u32> {
        self.frontier
            .iter()
            .filter(|(_, lane)| lane.activity == Activity::Active && lane.watermark <= self.floor)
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
