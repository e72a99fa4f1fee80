//! Where one share group stands in one partition.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use kafka_protocol::protocol::StrBytes;

use super::call::{Outcome, require};
use super::log::Log;
use super::settings::{Settings, age_in};
use crate::ErrorCode;
use crate::base::clock::epoch_millis;

const RELEASE: i8 = 2;
const RENEW: i8 = 4;

/// Some offsets, with one type of acknowledgement for all of them or one for each.
pub(super) type Acknowledgement<'a> = (RangeInclusive<i64>, &'a [i8]);

/// A group's settings that bear on its records.
pub(super) struct QueueRules {
    pub lock: Duration,
    attempts: i64,
    window: i64,
    renews: bool,
    read_committed: bool,
    reset: String,
}

impl QueueRules {
    pub fn new(settings: &Settings) -> Self {
        Self {
            lock: settings.millis("share.record.lock.duration.ms"),
            attempts: settings.number("share.delivery.count.limit"),
            window: settings.number("share.partition.max.record.locks"),
            renews: settings.text("share.renew.acknowledge.enable") == "true",
            read_committed: settings.text("share.isolation.level") == "read_committed",
            reset: settings.text("share.auto.offset.reset").to_owned(),
        }
    }
}

/// How much a fetch may still take.
pub(super) struct Room {
    pub records: i64,
    pub bytes: usize,
    /// Whether to stop within a batch at the limit on records.
    pub is_exact: bool,
}

pub(super) struct Queue {
    /// The first offset that was never given out.
    next: i64,
    /// The records before that with which the group is not done.
    open: BTreeMap<i64, Open>,
    /// Locks do not outlast their leader.
    leader_epoch: i32,
}

#[derive(Default)]
struct Open {
    deliveries: i16,
    lock: Option<(StrBytes, Instant)>,
}

impl Queue {
    pub fn at(start: i64, log: &Log) -> Self {
        Self {
            next: start,
            open: BTreeMap::new(),
            leader_epoch: log.epoch(),
        }
    }

    pub fn new(log: &Log, rules: &QueueRules) -> Self {
        let start = match age_in(&rules.reset) {
            Some(age) => log
                .first_at(epoch_millis().saturating_sub(age))
                .map(|it| it.0),
            None => (rules.reset == "earliest").then(|| log.start()),
        };
        Self::at(start.unwrap_or(log.end()), log)
    }

    pub fn start(&self) -> i64 {
        self.open.keys().next().copied().unwrap_or(self.next)
    }

    pub fn lag(&self, log: &Log) -> i64 {
        self.open.len() as i64 + (log.end() - self.next).max(0)
    }

    /// Ends the locks that have run out or whose leader has gone, and passes over deleted records.
    pub fn catch_up(&mut self, log: &Log, rules: &QueueRules, now: Instant) {
        let has_moved = std::mem::replace(&mut self.leader_epoch, log.epoch()) != log.epoch();
        self.release_if(rules, |_, end| has_moved || end <= now);
        (self.open).retain(|offset, open| *offset >= log.start() || open.lock.is_some());
        self.next = self.next.max(log.start());
    }

    pub fn release_if(&mut self, rules: &QueueRules, is_over: impl Fn(&StrBytes, Instant) -> bool) {
        self.open.retain(|_, open| {
            open.lock.take_if(|(member, end)| is_over(member, *end));
            open.lock.is_some() || i64::from(open.deliveries) < rules.attempts
        });
    }

    /// Locks records, and gives their batches, and each offset with its delivery count.
    pub fn acquire(
        &mut self,
        log: &Log,
        rules: &QueueRules,
        (member, now): (&StrBytes, Instant),
        room: &mut Room,
    ) -> (Vec<u8>, Vec<(i64, i16)>) {
        let (mut bytes, mut acquired) = (Vec::new(), Vec::new());
        let free = self.open.iter().find(|(_, open)| open.lock.is_none());
        let from = free.map_or(self.next, |(offset, _)| *offset);
        for (offsets, batch) in log.batches(from..log.visible_end(rules.read_committed)) {
            let is_new = offsets.start >= self.next;
            if room.records <= 0
                || room.bytes == 0
                || is_new && self.next - self.start() >= rules.window
            {
                break;
            }
            if is_new && rules.read_committed && log.is_aborted(batch) {
                self.next = offsets.end;
                continue;
            }
            let before = acquired.len();
            for offset in offsets {
                if room.records <= 0 && room.is_exact {
                    break;
                } else if offset >= self.next {
                    self.next = offset + 1;
                    self.open.insert(offset, Open::default());
                }
                if let Some(open) = self.open.get_mut(&offset).filter(|it| it.lock.is_none()) {
                    open.lock = Some((member.clone(), now + rules.lock));
                    open.deliveries = open.deliveries.saturating_add(1);
                    acquired.push((offset, open.deliveries));
                    room.records -= 1;
                }
            }
            if acquired.len() > before {
                bytes.extend_from_slice(batch);
                room.bytes = room.bytes.saturating_sub(batch.len());
            }
        }
        (bytes, acquired)
    }

    /// Takes all of them or none.
    pub fn acknowledge(
        &mut self,
        rules: &QueueRules,
        (member, now): (&StrBytes, Instant),
        acknowledgements: &[Acknowledgement<'_>],
    ) -> Outcome {
        let mut words = Vec::new();
        for (offsets, types) in acknowledgements {
            let (first, last) = (*offsets.start(), *offsets.end());
            require(
                (0..=last).contains(&first)
                    && last < self.next
                    && (types.len() == 1 || types.len() as i64 == last - first + 1)
                    && types.iter().all(|it| (0..=RENEW).contains(it)),
                ErrorCode::INVALID_REQUEST,
            )?;
            for offset in first.max(self.start())..=last {
                let word = *types.get((offset - first) as usize).unwrap_or(&types[0]);
                let lock = self.open.get(&offset).and_then(|open| open.lock.as_ref());
                require(
                    lock.is_some_and(|(owner, _)| owner == member)
                        && (word != RENEW || rules.renews),
                    ErrorCode::INVALID_RECORD_STATE,
                )?;
                words.push((offset, word));
            }
        }
        for (offset, word) in words {
            match (word, self.open.get_mut(&offset)) {
                (RELEASE, Some(open)) => open.lock = None,
                (RENEW, Some(open)) => open.lock = Some((member.clone(), now + rules.lock)),
                _ => drop(self.open.remove(&offset)),
            }
        }
        self.release_if(rules, |_, _| false);
        Ok(())
    }
}
