//! One copy of the stage: it does for the real cycle what the engine and its participant do.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::kafka::{Kafka, Output, Saved, partition};
use super::{Broken, Bug, Fault, LIMIT, TICK, require};
use crate::actors::fetch::Event;
use crate::base::error::{Error, ErrorKind};
use crate::protocol::record::batch_at;
use crate::read::feed::Pace;
use crate::read::time::NO_WATERMARK;
use crate::stream::engine::{Action, Answer, Cycle, Step};
use crate::stream::shuffle::{LaneState, Marker, MarkerHeader, Outbox};

const IDLE_TIMEOUT: Duration = Duration::from_millis(400);
const SESSION: Duration = Duration::from_secs(2);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const QUOTA_BYTES_PER_MILLI: usize = 60;

struct Lane {
    delivered: usize,
    processed: usize,
    count: usize,
    quiet_since: Instant,
}

struct InHand {
    partition: usize,
    next: usize,
    end: usize,
    since: (usize, Instant),
}

pub struct Copy {
    id: usize,
    bug: Option<Bug>,
    cycle: Cycle,
    deliveries: Pace,
    outbox: Outbox,
    lanes: BTreeMap<usize, Lane>,
    leaving: Vec<usize>,
    batch: Option<InHand>,
    output: Vec<Output>,
    /// When the transaction was first written to, and how much of it is unsent.
    transaction: Option<(Instant, usize)>,
    /// When the action under way ends.
    settling: Option<(Instant, Action)>,
    timed_out: bool,
    loses_answer: bool,
    away_until: Instant,
    outage_until: Instant,
    last_poll: Instant,
    closed_by: Option<Instant>,
}

impl Copy {
    pub fn new(id: usize, now: Instant, bug: Option<Bug>) -> Self {
        Self {
            id,
            bug,
            cycle: Cycle::new(TICK * 5, LIMIT, true, now),
            deliveries: Pace::new(1, LIMIT / 4),
            outbox: Outbox::new(
                MarkerHeader {
                    run: 0,
                    lanes: 2,
                    partitions: 1,
                },
                false,
            ),
            lanes: BTreeMap::new(),
            leaving: Vec::new(),
            batch: None,
            output: Vec::new(),
            transaction: None,
            settling: None,
            timed_out: false,
            loses_answer: false,
            away_until: now,
            outage_until: now,
            last_poll: now,
            closed_by: None,
        }
    }

    pub fn strike(&mut self, fault: Fault, kafka: &mut Kafka, now: Instant) {
        match fault {
            _ if self.closed_by.is_some() => {}
            Fault::Cancel => self.away_until = self.away_until.max(now + TICK * 3),
            Fault::Fence => self.fence(kafka, now),
            Fault::Revoke => {
                let owned = self
                    .lanes
                    .keys()
                    .find(|number| kafka.owns(self.id, **number));
                let notice = owned.map(|number| Event::Revoking(vec![partition(*number)]));
                let notices = &mut kafka.notices[self.id];
                notices.extend(notice.filter(|_| notices.is_empty() && self.leaving.is_empty()));
            }
            Fault::TimeOut => self.timed_out = true,
            Fault::LoseAnswer => self.loses_answer = true,
            Fault::Close | Fault::CloseInOutage => {
                if fault == Fault::CloseInOutage {
                    self.outage_until = now + LIMIT;
                }
                if self.bug == Some(Bug::ClosingFinishesTheBatch) {
                    self.finish_batch(kafka, now);
                }
                let patient = self.bug == Some(Bug::ClosingWaitsForAnAnswer);
                self.cycle.close(
                    now,
                    if patient {
                        Duration::MAX
                    } else {
                        CLOSE_TIMEOUT
                    },
                );
                (self.batch, self.away_until, self.closed_by) =
                    (None, now, Some(now + CLOSE_TIMEOUT));
            }
            Fault::Kill => self.end(kafka, now + SESSION),
        }
    }

    pub fn tick(&mut self, kafka: &mut Kafka, now: Instant) -> Result<(), Broken> {
        require(self.closed_by.is_none_or(|by| now <= by), 5, || {
            "still closing".into()
        })?;
        if now.saturating_duration_since(self.last_poll) > LIMIT && kafka.members[self.id] {
            self.fence(kafka, now);
        }
        let mut clock = now.max(self.away_until);
        while clock < now + TICK && self.work(kafka, &mut clock) {}
        self.away_until = clock;
        if self.batch.is_some() || clock >= now + TICK {
            return Ok(());
        }
        (self.last_poll, kafka.members[self.id]) = (now, true);
        // One action a tick, so that a fault can come between any two.
        let dirty = !self.output.is_empty();
        let mut action = self.cycle.poll(now, || dirty);
        if let Action::Read { records, .. } = action {
            let Some(event) = self.read(kafka, records, now) else {
                return Ok(());
            };
            action = self.cycle.handle_event(event, String::new, now);
        }
        match action {
            Action::Tell(step) => self.take(step.unwrap(), kafka, now),
            Action::Flush | Action::Commit => {
                let unsent = self
                    .transaction
                    .as_mut()
                    .map_or(0, |(_, bytes)| std::mem::take(bytes));
                let sending = Duration::from_millis((unsent / QUOTA_BYTES_PER_MILLI) as u64);
                self.settling = Some((now + sending.min(LIMIT + TICK), action));
            }
            Action::Abort { .. } => self.settling = Some((now, action)),
            Action::Wait => self.settle(kafka, now)?,
            Action::Leave(_) => self.end(kafka, now),
            Action::Read { .. } => unreachable!("an event is never answered with a read"),
        }
        Ok(())
    }

    fn fence(&mut self, kafka: &mut Kafka, now: Instant) {
        kafka.expel(self.id, now);
        kafka.members[self.id] = false;
        // As in the real member, a revocation ends with its assignment and cannot release the next.
        self.leaving.clear();
        kafka.notices[self.id].push_back(Event::Lost(Vec::new()));
        self.timed_out = true;
    }

    /// The process ends, and another starts once its partitions are free.
    fn end(&mut self, kafka: &mut Kafka, free_at: Instant) {
        kafka.expel(self.id, free_at);
        kafka.members[self.id] = false;
        *self = Self::new(self.id, free_at + TICK, self.bug);
    }

    fn read(&mut self, kafka: &mut Kafka, limit: usize, now: Instant) -> Option<Event> {
        for number in std::mem::take(&mut self.leaving) {
            self.lanes.remove(&number);
            if kafka.owns(self.id, number) {
                kafka.release(number, now);
            }
        }
        if let Some(notice) = kafka.notices[self.id].pop_front() {
            match &notice {
                Event::Lost(_) => self.lanes.clear(),
                Event::Revoking(leaving) => self.leaving = vec![leaving[0].partition() as usize],
                _ => {}
            }
            return Some(notice);
        }
        let unread = self
            .lanes
            .iter_mut()
            .filter(|(n, lane)| lane.delivered < kafka.input[**n].len());
        let (&number, lane) = unread.min_by_key(|(_, lane)| lane.quiet_since)?;
        let limit = match self.bug {
            Some(Bug::DeliveriesAreNotCut) => usize::MAX,
            _ => limit.min(self.deliveries.size()),
        };
        let records = kafka.input[number][lane.delivered..].iter().take(limit);
        let times = Vec::from_iter(records.map(|input| input.time));
        let batch = batch_at(&partition(number), lane.delivered as i64, &times);
        (lane.delivered, lane.quiet_since) = (batch.next_offset() as usize, now);
        Some(Event::Records(batch))
    }

    fn take(&mut self, step: Step, kafka: &Kafka, now: Instant) {
        match step {
            Step::Input(Event::Records(batch)) => {
                self.batch = Some(InHand {
                    partition: batch.partition().partition() as usize,
                    next: batch.first_offset() as usize,
                    end: batch.next_offset() as usize,
                    since: (batch.len(), now),
                });
                return;
            }
            Step::Input(Event::Assigned(gained)) => {
                self.open(gained[0].partition() as usize, kafka, now)
            }
            Step::Input(Event::Revoking(leaving)) => {
                self.outbox.close(leaving[0].partition() as u32)
            }
            Step::Committing => self.announce(kafka, now),
            Step::Rewound(_) => {
                self.outbox.clear();
                for (number, before) in std::mem::take(&mut self.lanes) {
                    self.open(number, kafka, now);
                    if self.bug == Some(Bug::StateSurvivesARewind) {
                        self.lanes.get_mut(&number).unwrap().count = before.count;
                    }
                }
            }
            _ => {}
        }
        self.cycle.finish_step();
    }

    fn open(&mut self, number: usize, kafka: &Kafka, now: Instant) {
        let Saved {
            offset,
            count,
            promise,
        } = kafka.saved[number];
        let lane = Lane {
            delivered: offset,
            processed: offset,
            count,
            quiet_since: now,
        };
        self.lanes.insert(number, lane);
        self.outbox.open(number as u32, promise, BTreeMap::new());
        self.outbox
            .update(number as u32, NO_WATERMARK, LaneState::Active);
    }

    /// Handles one record of the batch in hand, or finishes it. False if there is none.
    fn work(&mut self, kafka: &Kafka, clock: &mut Instant) -> bool {
        let Some(InHand {
            partition,
            next,
            end,
            ..
        }) = &mut self.batch
        else {
            return false;
        };
        if next == end {
            self.finish_batch(kafka, *clock);
            return false;
        }
        let (partition, offset) = (*partition, std::mem::replace(next, *next + 1));
        let input = kafka.input[partition][offset];
        if !self.outbox.is_introduced(partition as u32) {
            self.outbox.introduce();
            self.send_markers();
        }
        self.output.push(Output::Record { partition, offset });
        self.transaction.get_or_insert((*clock, 0)).1 += input.bytes;
        self.cycle.handle_output(input.bytes);
        self.lanes.get_mut(&partition).unwrap().count += 1;
        *clock += input.work;
        true
    }

    fn finish_batch(&mut self, kafka: &Kafka, now: Instant) {
        if let Some(InHand {
            partition,
            end,
            since,
            ..
        }) = self.batch.take()
        {
            self.lanes.get_mut(&partition).unwrap().processed = end;
            let watermark = kafka.input[partition][end - 1].time - 1;
            self.outbox
                .update(partition as u32, watermark, LaneState::Active);
            self.deliveries
                .observe(since.0, now.saturating_duration_since(since.1));
            self.cycle.finish_step();
        }
    }

    fn announce(&mut self, kafka: &Kafka, now: Instant) {
        for (&number, lane) in &self.lanes {
            let is_quiet = lane.delivered == kafka.input[number].len();
            if is_quiet && now - lane.quiet_since >= IDLE_TIMEOUT {
                let state = LaneState::IdleAt(partition(number), lane.delivered as i64);
                self.outbox.update(number as u32, NO_WATERMARK, state);
            }
        }
        self.outbox.announce();
        self.send_markers();
    }

    fn send_markers(&mut self) {
        while let Some(owed) = self.outbox.owed() {
            let marker = Marker::decode(&owed.value, Some(&owed.header)).unwrap();
            self.output.push(Output::Marker(marker));
            self.outbox.paid();
        }
    }

    fn settle(&mut self, kafka: &mut Kafka, now: Instant) -> Result<(), Broken> {
        let ready = |(at, _): &mut (Instant, Action)| self.outage_until.max(*at) <= now;
        let Some((_, action)) = self.settling.take_if(ready) else {
            return Ok(());
        };
        if let Action::Flush = action {
            self.cycle.handle_answer(Answer::Flushed, now);
            return Ok(());
        }
        let (output, transaction) = (std::mem::take(&mut self.output), self.transaction.take());
        let too_old =
            transaction.is_some_and(|(since, _)| now.saturating_duration_since(since) > LIMIT);
        let is_member = self.lanes.keys().all(|number| kafka.owns(self.id, *number));
        let refusal = Error::new(ErrorKind::Fenced, "refused");
        let answer = if let Action::Abort { .. } = action {
            Answer::Rewound
        } else if std::mem::take(&mut self.timed_out) || too_old || !is_member {
            Answer::Refused(refusal)
        } else {
            let held = self
                .lanes
                .iter()
                .filter(|(n, _)| self.outbox.is_introduced(**n as u32));
            let saved = held.map(|(&number, lane)| {
                let promise = self.outbox.saved(number as u32);
                (
                    number,
                    Saved {
                        offset: lane.processed,
                        count: lane.count,
                        promise,
                    },
                )
            });
            kafka.commit(saved.collect(), output)?;
            match std::mem::take(&mut self.loses_answer) {
                true => Answer::Refused(refusal.maybe_written(true)),
                false => Answer::Committed,
            }
        };
        self.cycle.handle_answer(answer, now);
        Ok(())
    }
}
