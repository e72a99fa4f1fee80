//! The reader's state for one partition: its position, and the chunks that it has not delivered. No I/O.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::budget::{Budget, Credit};
use super::event::{Event, ResetCause};
use super::gauge::Gauge;
use super::message::{Assignment, Bounds, Item};
use crate::base::error::Result;
use crate::base::room::enqueue;
use crate::base::types::{Start, Stop, TopicPartition};
use crate::protocol::record::{Batch, Decoder};

/// Why a partition is held. Each reason is set and cleared by its own owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hold {
    User,
    /// Ahead in event time.
    Align,
    /// What it delivered last is still waiting to be processed.
    Backlog,
    Revoke,
    /// Its group does not have its start yet. Errors still come out, since they may be why.
    Start,
}

impl Hold {
    /// The holds that end soon, and so go on prefetching a little.
    pub(super) const BRIEF: u8 = Self::Align.bit() | Self::Backlog.bit();

    pub(super) const fn bit(self) -> u8 {
        1 << self as u8
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Status {
    /// The next offset to deliver, once it is known.
    pub position: Option<i64>,
    /// Of the last record delivered.
    pub leader_epoch: Option<i32>,
    /// The stop offset, once it is known.
    pub stop: Option<i64>,
    /// As of the last fetch.
    pub high_watermark: Option<i64>,
    /// Whether committed records are known to be waiting.
    pub more_follow: bool,
    /// Not held, at the high watermark, and recently told so by its broker. A partition behind an
    /// open transaction or a silent broker is not caught up.
    pub caught_up: bool,
    /// When a broker last confirmed the marks.
    pub heard_at: Option<Instant>,
    /// The topic that the position belongs to, once it is known.
    pub topic_id: Option<Uuid>,
    pub held: bool,
    pub held_by_alignment: bool,
    pub ended: bool,
}

impl Status {
    /// Whether records are known to be waiting, or no broker has yet said that there are none.
    pub fn has_lag(&self) -> bool {
        !self.ended
            && self
                .high_watermark
                .is_none_or(|end| self.position < Some(end))
    }
}

pub(super) struct Partition {
    pub name: TopicPartition,
    pub gauge: Arc<Gauge>,
    pub holds: u8,
    /// Whether it is in the reader's rotation.
    pub queued: bool,
    pub ended: bool,
    /// Its held data did not fit, so prefetching while it is held would only be thrown away again.
    pub overflowed: bool,
    /// As assigned, with the stop and the topic id filled in as they become known.
    assignment: Assignment,
    pub position: Option<i64>,
    leader_epoch: Option<i32>,
    stop: i64,
    skip: Option<(i64, i64)>,
    items: VecDeque<Item>,
    /// What the record limit left of a batch, with its credit once it is parked.
    rest: Option<(Batch, Option<Credit>)>,
    /// A bad batch stops the partition until a seek.
    pub failed: bool,
}

impl Partition {
    pub fn new(name: TopicPartition, assignment: Assignment) -> Self {
        Self {
            name,
            gauge: Arc::default(),
            holds: 0,
            queued: false,
            ended: false,
            overflowed: false,
            assignment,
            position: assignment.start.offset(),
            leader_epoch: assignment.leader_epoch,
            stop: i64::MAX,
            skip: None,
            items: VecDeque::new(),
            rest: None,
            failed: false,
        }
    }

    pub fn assignment(&self) -> Assignment {
        self.assignment
    }

    /// The same partition, with the same stop and holds, about to be read from elsewhere.
    pub fn moved(&self, start: Start, leader_epoch: Option<i32>) -> Self {
        // A seek is about whatever log now has the name.
        let assignment = Assignment {
            start,
            leader_epoch,
            topic_id: None,
            ..self.assignment
        };
        let (gauge, holds) = (self.gauge.clone(), self.holds);
        Self {
            gauge,
            holds,
            ..Self::new(self.name.clone(), assignment)
        }
    }

    /// The same partition without its undelivered data, to be fetched again.
    pub fn refetched(&self) -> Self {
        let start = match (self.position, self.skip) {
            (Some(position), None) => Start::Offset(position),
            _ => self.assignment.start,
        };
        let mut again = self.moved(start, self.leader_epoch);
        again.assignment.topic_id = self.assignment.topic_id;
        again
    }

    pub fn status(&self, fetch_max_wait: Duration) -> Status {
        let heard = self.gauge.0.lock().marks;
        let fresh = fetch_max_wait
            .saturating_mul(2)
            .saturating_add(Duration::from_secs(1));
        let at_end = heard.is_some_and(|(marks, at)| {
            self.position >= Some(marks.high_watermark) && at.elapsed() < fresh
        });
        Status {
            position: self.position,
            leader_epoch: self.leader_epoch,
            stop: if let Stop::Offset(stop) = self.assignment.stop {
                Some(stop)
            } else {
                None
            },
            high_watermark: heard.map(|(marks, _)| marks.high_watermark),
            more_follow: !self.ended
                && heard.is_some_and(|(marks, _)| self.position < Some(marks.last_stable)),
            caught_up: at_end && self.holds == 0,
            heard_at: heard.map(|(_, at)| at),
            topic_id: self.assignment.topic_id,
            held: self.holds != 0,
            held_by_alignment: self.holds & Hold::Align.bit() != 0,
            ended: self.ended,
        }
    }

    /// False if what is waiting here must be fetched again.
    pub fn accept(&mut self, item: Item) -> bool {
        if self.ended || self.failed {
            return true;
        }
        if let (Item::Reset(_, ResetCause::Truncated), Some(&Item::Started(bounds))) =
            (&item, self.items.front())
        {
            self.begin(bounds);
        }
        match item {
            Item::Data(ref data) if !data.topic_id.is_nil() => {
                self.assignment.topic_id.get_or_insert(data.topic_id);
            }
            // What waits may be from the part that was cut, while the position is not.
            Item::Reset(to, ResetCause::Truncated)
                if self.position.is_some_and(|at| at < to.position) =>
            {
                return false;
            }
            Item::Reset(_, ResetCause::Truncated | ResetCause::Recreated) => {
                self.items.clear();
                self.rest = None;
            }
            _ => {}
        }
        enqueue(&mut self.items, item);
        true
    }

    pub fn publish_position(&self) {
        let mut reading = self.gauge.0.lock();
        (reading.position, reading.open) = (self.position, !self.ended);
    }

    pub fn has_rest(&self) -> bool {
        self.rest.is_some()
    }

    /// Copies a held partition's data out of the frames that it pins. False if there is no room.
    pub fn park(&mut self, budget: &Arc<Budget>) -> bool {
        if let Some((batch, credit @ None)) = &mut self.rest {
            let Some(room) = budget.park(batch.size()) else {
                return false;
            };
            batch.detach();
            *credit = Some(room);
        }
        for item in &mut self.items {
            if let Item::Data(data) = item
                && !data.credit.is_parked()
            {
                let Some(room) = budget.park(data.stream.remaining()) else {
                    return false;
                };
                data.stream.detach();
                data.credit = Arc::new(room);
            }
        }
        true
    }

    /// The next event, moving the position in the same step.
    pub fn next(&mut self, decoder: &mut Decoder, max_records: usize) -> Result<Option<Event>> {
        let before = self.position;
        while !self.ended && !self.failed {
            if self.position.is_some_and(|position| position >= self.stop) {
                if self.position != before {
                    break;
                }
                self.ended = true;
                self.items.clear();
                return Ok(Some(Event::End(self.name.clone())));
            }
            if let Some(Item::Started(bounds)) = self.items.front() {
                self.begin(*bounds);
                self.items.pop_front();
                continue;
            }
            let explains_hold = self.holds == Hold::Start.bit()
                && self.rest.is_none()
                && matches!(self.items.front(), Some(Item::Error(_)));
            if self.holds != 0 && !explains_hold {
                break;
            }
            if let Some((batch, _)) = self.rest.take() {
                return Ok(Some(self.deliver(batch, max_records)));
            }
            if let (Some(Item::Data(_)), Some(position)) = (self.items.front(), self.position) {
                match self.decode(decoder, position) {
                    Ok(Some(batch)) => return Ok(Some(self.deliver(batch, max_records))),
                    Ok(None) => continue,
                    Err(error) => {
                        self.failed = true;
                        self.items.clear();
                        return Err(error);
                    }
                }
            }
            if self.position != before {
                break;
            }
            match self.items.pop_front() {
                Some(Item::Error(error)) => return Err(error),
                Some(Item::Reset(bounds, cause)) => {
                    let from = self.position.unwrap_or(bounds.position);
                    self.begin(bounds);
                    self.leader_epoch = None;
                    return Ok(Some(Event::Reset {
                        partition: self.name.clone(),
                        from,
                        position: bounds.position,
                        cause,
                    }));
                }
                Some(Item::Started(_) | Item::Data(_)) => {}
                None => break,
            }
        }
        let moved = self.position.filter(|_| self.position != before);
        Ok(moved.map(|position| Event::Progress {
            partition: self.name.clone(),
            position,
        }))
    }

    fn begin(&mut self, bounds: Bounds) {
        (self.position, self.stop, self.skip) = (Some(bounds.position), bounds.stop, bounds.skip);
        // After a reset to a time, it is that time from which a refetch must start again.
        if let Some((time, _)) = bounds.skip {
            self.assignment.start = Start::Timestamp(time);
        }
        if bounds.stop != i64::MAX {
            self.assignment.stop = Stop::Offset(bounds.stop);
        }
        if !bounds.topic_id.is_nil() {
            self.assignment.topic_id = Some(bounds.topic_id);
        }
    }

    /// Takes one wire batch from the first chunk. If it has nothing to deliver, the position passes it.
    fn decode(&mut self, decoder: &mut Decoder, position: i64) -> Result<Option<Batch>> {
        let Some(Item::Data(data)) = self.items.front_mut() else {
            return Ok(None);
        };
        let decoded = data.stream.next(decoder, &self.name, position..self.stop)?;
        if decoded.is_none() || data.stream.remaining() == 0 {
            self.items.pop_front();
        }
        let Some(decoded) = decoded else {
            return Ok(None);
        };
        let batch = decoded.batch.and_then(|batch| self.after_start_time(batch));
        let batch = batch.and_then(|batch| self.before_stop_time(batch));
        if batch.is_none() {
            self.position = Some(decoded.next_offset.min(self.stop));
            self.leader_epoch = decoded.leader_epoch.or(self.leader_epoch);
        }
        Ok(batch)
    }

    fn after_start_time(&mut self, mut batch: Batch) -> Option<Batch> {
        let Some((time, end)) = self.skip else {
            return Some(batch);
        };
        let first = batch
            .iter()
            .position(|record| record.timestamp() >= time || record.offset() >= end)?;
        self.skip = None;
        if first == 0 {
            Some(batch)
        } else {
            batch.split_off(first)
        }
    }

    /// A stop time is found by reading: a lookup could match a transaction marker.
    fn before_stop_time(&mut self, mut batch: Batch) -> Option<Batch> {
        let stop_time = self.assignment.stop_time;
        let Some(time) = stop_time.filter(|time| batch.max_timestamp() >= *time) else {
            return Some(batch);
        };
        let (kept, first_past) = batch
            .iter()
            .enumerate()
            .find(|(_, record)| record.timestamp() >= time)?;
        if kept == 0 {
            self.stop = first_past.offset();
            return None;
        }
        batch.split_off(kept);
        self.stop = batch.next_offset();
        Some(batch)
    }

    fn deliver(&mut self, mut batch: Batch, max_records: usize) -> Event {
        self.rest = batch.split_off(max_records).map(|rest| (rest, None));
        self.position = Some(batch.next_offset());
        self.leader_epoch = batch.leader_epoch().or(self.leader_epoch);
        Event::Records(batch)
    }
}
