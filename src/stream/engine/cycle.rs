//! Decides what is committed, and when. It has no I/O and no clock: events and the time come in,
//! and actions go out.
//!
//! ```text
//! Open --due or full--> Preparing --step finished--> Committing --committed--> Open
//!   |                       |                            | refused
//!   +--failed, aborted or lost-------> Aborting <--------+      --rewound--> Open
//! ```
//!
//! The simulation checks these after every step:
//!
//! 1. A committed offset never passes unfinished input.
//! 2. Output, state, event time and position commit together or not at all.
//! 3. Every transaction that fits one record eventually commits.
//! 4. In-order input is never late. (The idle claims of `read::time` see to this one.)
//! 5. `close` keeps its deadline.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::step::Step;
use crate::actors::fetch::Event;
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::types::TopicPartition;
use crate::read::feed::Pace;

/// The first transaction is sized for a link of this many bytes a second over the whole time limit.
const SLOW_LINK: f64 = 16.0 * 1024.0;

/// What to do next. Ask again after doing it, or when something has happened.
#[derive(Debug)]
pub(crate) enum Action {
    /// Hand this to the participant, and call [`Cycle::finish_step`] when it is done with it.
    Tell(Result<Step>),
    /// Take one event from the feed, with at most so many records, or wait until then.
    Read { records: usize, until: Instant },
    /// Wait until what has been sent is acknowledged, and give the [`Answer`].
    Flush,
    /// Commit what is processed, and give the [`Answer`].
    Commit,
    /// Settle the transaction, rewind the feed, and give the [`Answer`]. With `too_large`, a single
    /// step wrote more than a transaction had time for, so that only more time can help.
    Abort { why: Error, too_large: bool },
    /// An answer is outstanding.
    Wait,
    /// Closing is over. Whatever is uncommitted must be aborted.
    Leave(Result<()>),
}

#[derive(Debug)]
pub(crate) enum Answer {
    Flushed,
    Committed,
    Refused(Error),
    Rewound,
    /// Nothing more can be committed.
    Failed(Error),
}

#[derive(Debug)]
enum Phase {
    Open,
    /// Finding out whether a full transaction could take more, which is cheaper than a commit.
    Flushing,
    /// `Committing` has been told.
    Preparing,
    Committing,
    Aborting(Error),
    Failed(Error),
}

/// The work in the step that the participant has now.
#[derive(Debug, PartialEq)]
enum InHand {
    Nothing,
    /// A batch and its end. A mark within it says that the part before is finished.
    Batch(TopicPartition, i64),
    Other,
}

/// What the open transaction holds.
#[derive(Clone, Copy, Debug, Default)]
struct Load {
    records: usize,
    bytes: usize,
    /// How long flushes have waited for it.
    waited: Duration,
}

impl Load {
    /// Records count too, so that a size of 1 means one step even if it writes nothing.
    fn size(self) -> usize {
        self.records.saturating_add(self.bytes)
    }
}

#[derive(Debug)]
pub(crate) struct Cycle {
    interval: Duration,
    /// How long a transaction may take before a broker or the group gives up on it.
    limit: Duration,
    phase: Phase,
    /// Steps that wait for the present commit or rewind to end.
    owed: VecDeque<Result<Step>>,
    in_hand: InHand,
    /// Output or input of the step in hand is not covered by the participant's word.
    unfinished: bool,
    /// Why the open transaction must be aborted.
    doom: Option<Error>,
    due: Instant,
    /// The input gets a turn between two commits, however slow the participant is.
    input_had_turn: bool,
    /// `Revoking` has been told, and the next read lets the partitions go.
    releasing: bool,
    pace: Pace,
    load: Load,
    size_per_record: usize,
    opened: Instant,
    /// When the last commit that had input ended, if input comes in bursts.
    last_burst: Option<Instant>,
    /// When the present flush or commit began.
    waiting_since: Instant,
    /// Output goes to the producer as it is made, and no transaction has overrun yet.
    may_flush: bool,
    rewinds: u32,
    closing: Option<Closing>,
}

#[derive(Debug)]
struct Closing {
    deadline: Instant,
    /// The last commit has begun.
    prepared: bool,
}

impl Cycle {
    /// A third of `limit` may go on gathering work, a quarter on the last batch, and an eighth on the commit.
    pub fn new(interval: Duration, limit: Duration, sends_at_once: bool, now: Instant) -> Self {
        let interval = interval.min(limit / 3);
        Self {
            interval,
            limit,
            phase: Phase::Open,
            owed: VecDeque::new(),
            in_hand: InHand::Nothing,
            unfinished: false,
            doom: None,
            due: now + interval,
            input_had_turn: false,
            releasing: false,
            pace: Pace::new(Self::first_size(limit), limit / 8),
            load: Load::default(),
            size_per_record: 1,
            opened: now,
            last_burst: None,
            waiting_since: now,
            may_flush: sends_at_once,
            rewinds: 0,
            closing: None,
        }
    }

    pub fn first_size(limit: Duration) -> usize {
        (limit.as_secs_f64().min(60.0) * SLOW_LINK) as usize
    }

    /// `is_dirty` says whether a commit would have anything to do.
    pub fn poll(&mut self, now: Instant, is_dirty: impl FnOnce() -> bool) -> Action {
        if let Some(verdict) = self.verdict(now) {
            return Action::Leave(verdict);
        }
        match &self.phase {
            Phase::Failed(error) => return Action::Tell(Err(error.clone())),
            Phase::Flushing | Phase::Committing | Phase::Aborting(_) => return Action::Wait,
            Phase::Open | Phase::Preparing => {}
        }
        if matches!(self.phase, Phase::Open)
            && let Some(step) = self.owed.pop_front()
        {
            return self.tell(step);
        }
        if let Some(why) = self.doom.take() {
            return self.start_abort(why, now);
        }
        if matches!(self.phase, Phase::Preparing) {
            self.phase = Phase::Committing;
            return Action::Commit;
        }
        if self.may_flush
            && self.room() == 0
            && self.due > now
            && self.closing.is_none()
            && !self.releasing
        {
            (self.phase, self.waiting_since) = (Phase::Flushing, now);
            return Action::Flush;
        }
        // A revocation is not held up by a commit that has nothing to do, however short the interval.
        let due = match std::mem::take(&mut self.releasing) {
            true => is_dirty(),
            false => self.input_had_turn && (self.due <= now || self.room() == 0),
        };
        if due || self.closing.is_some() {
            return self.prepare(now);
        }
        self.input_had_turn = true;
        Action::Read {
            records: (self.pace.size() / self.size_per_record).max(1),
            until: if self.room() == 0 { now } else { self.due },
        }
    }

    /// Takes what a [`Action::Read`] found. `loss` says why partitions were lost.
    pub fn handle_event(
        &mut self,
        event: Event,
        loss: impl FnOnce() -> String,
        now: Instant,
    ) -> Action {
        match event {
            Event::Revoking(_) | Event::Finished => {
                self.owed.push_back(Ok(Step::Input(event)));
                self.prepare(now)
            }
            Event::Lost(_) => {
                self.owed.push_back(Ok(Step::Input(event)));
                self.start_abort(Error::new(ErrorKind::NotAssigned, loss()), now)
            }
            event => {
                let begins_burst = matches!(event, Event::Records(_)) && self.load.records == 0;
                // A commit in the middle of a burst would leave the rest for the next.
                if begins_burst && self.last_burst.is_some() && self.due > self.opened {
                    self.due = self.due.max(now + self.interval / 10);
                }
                self.tell(Ok(Step::Input(event)))
            }
        }
    }

    /// Says that the input is what another stage has committed, so that it comes in bursts.
    pub fn follow_bursts(&mut self) {
        self.last_burst = Some(self.opened);
    }

    /// All input has been dealt with. A burst has been gathered for an interval already, so it waits only
    /// for its stragglers, and for half an interval to have passed since the last.
    pub fn handle_lull(&mut self, now: Instant) {
        self.due = self.due_after_lull(now);
    }

    /// Whether a lull now would change anything.
    pub fn awaits_lull(&self, now: Instant) -> bool {
        self.due_after_lull(now) < self.due
    }

    fn due_after_lull(&self, now: Instant) -> Instant {
        let last = self.last_burst.filter(|_| self.load.records > 0);
        let soon = last.map(|last| (now + self.interval / 25).max(last + self.interval / 2));
        soon.map_or(self.due, |soon| soon.min(self.due))
    }

    pub fn handle_answer(&mut self, answer: Answer, now: Instant) {
        self.load.waited += now.saturating_duration_since(self.waiting_since);
        let outcome = match (answer, std::mem::replace(&mut self.phase, Phase::Open)) {
            (Answer::Failed(error), _) => return self.fail(error),
            (Answer::Flushed, _) => {
                self.pace.observe(self.load.size(), self.load.waited);
                if self.room() == 0 {
                    self.commit_soon();
                }
                return;
            }
            (Answer::Refused(why), _) => {
                // Steps that are owed wait for the rewind.
                (self.phase, self.doom) = (Phase::Preparing, Some(why));
                return;
            }
            (Answer::Rewound, Phase::Aborting(why)) => {
                // The input is no longer at its end.
                self.owed
                    .retain(|step| !matches!(step, Ok(Step::Input(Event::Finished))));
                if is_permanent(&why) {
                    self.owed.push_front(Err(why.clone()));
                }
                Step::Rewound(why)
            }
            (Answer::Committed | Answer::Rewound, _) => {
                self.pace.observe(self.load.size(), self.load.waited);
                if self.load.size() > 0 {
                    self.rewinds = 0;
                }
                Step::Committed
            }
        };
        self.owed.push_front(Ok(outcome));
        if self.load.records > 0 {
            self.last_burst = self.last_burst.and(Some(now));
        }
        (self.due, self.opened) = (now + self.interval, now);
        (self.load, self.input_had_turn) = (Load::default(), false);
    }

    /// The participant is done with the last step.
    pub fn finish_step(&mut self) {
        (self.in_hand, self.unfinished) = (InHand::Nothing, false);
        if let Some(size) = self.load.size().checked_div(self.load.records) {
            self.size_per_record = size;
        }
    }

    pub fn handle_mark(&mut self, partition: &TopicPartition, offset: i64) {
        match &self.in_hand {
            InHand::Batch(of, end) if of == partition && offset >= *end => self.finish_step(),
            InHand::Batch(of, _) if of == partition => self.unfinished = false,
            _ => {}
        }
    }

    /// Output has gone into the transaction, or waits to.
    #[inline]
    pub fn handle_output(&mut self, bytes: usize) {
        self.load.bytes += bytes;
        self.unfinished = self.in_hand != InHand::Nothing;
    }

    /// The work since the last commit must be abandoned. The first reason stands.
    pub fn abort(&mut self, why: impl FnOnce() -> Error) {
        if !matches!(self.phase, Phase::Aborting(_)) {
            self.doom.get_or_insert_with(why);
        }
    }

    pub fn fail(&mut self, error: Error) {
        self.phase = Phase::Failed(error.fatal());
    }

    pub fn commit_soon(&mut self) {
        self.hurry();
        self.input_had_turn = true;
    }

    /// Makes the commit due as soon as the input has had its turn.
    pub fn hurry(&mut self) {
        self.due = self.opened;
    }

    /// Commits once more, unless the step in hand stays unfinished, and then leaves. Returns when it
    /// gives up; the rest of `timeout` is for aborting and leaving.
    pub fn close(&mut self, now: Instant, timeout: Duration) -> Instant {
        let deadline = now + (timeout / 4 * 3).min(Duration::from_secs(u32::MAX.into()));
        self.owed.retain(|step| !matches!(step, Ok(Step::Input(_))));
        self.closing = Some(Closing {
            deadline,
            prepared: false,
        });
        deadline
    }

    /// Whether the participant may do work that no step has asked for.
    pub fn is_gathering(&self) -> bool {
        matches!(self.phase, Phase::Open)
            && self.owed.is_empty()
            && self.doom.is_none()
            && self.closing.is_none()
    }

    pub fn is_closing(&self) -> bool {
        self.closing.is_some()
    }

    /// Whether a flush, a commit or a rewind is under way.
    pub fn is_settling(&self) -> bool {
        matches!(self.phase, Phase::Flushing) || !self.takes_output()
    }

    /// Whether the open transaction can be written to.
    pub fn takes_output(&self) -> bool {
        !matches!(self.phase, Phase::Committing | Phase::Aborting(_))
    }

    /// How many more bytes the open transaction should take.
    pub fn room(&self) -> usize {
        self.pace.size().saturating_sub(self.load.size())
    }

    pub fn due(&self) -> Instant {
        self.due
    }

    /// Rewinds since work was last committed, apart from the participant's own.
    pub fn rewinds(&self) -> u32 {
        self.rewinds
    }

    fn prepare(&mut self, now: Instant) -> Action {
        (self.phase, self.waiting_since) = (Phase::Preparing, now);
        if let Some(closing) = &mut self.closing {
            closing.prepared = true;
        }
        self.tell(Ok(Step::Committing))
    }

    fn tell(&mut self, step: Result<Step>) -> Action {
        self.in_hand = match &step {
            Ok(Step::Input(Event::Records(batch))) => {
                self.load.records += batch.len();
                InHand::Batch(batch.partition().clone(), batch.next_offset())
            }
            Ok(Step::Input(Event::Revoking(_))) => {
                self.releasing = true;
                InHand::Other
            }
            Ok(Step::Committing | Step::Input(Event::Watermark(_))) => InHand::Other,
            _ => InHand::Nothing,
        };
        self.unfinished = self.in_hand != InHand::Nothing;
        Action::Tell(step)
    }

    fn start_abort(&mut self, mut why: Error, now: Instant) -> Action {
        let took = now.saturating_duration_since(self.opened);
        let overran =
            why.kind() != ErrorKind::Aborted && self.load.size() > 0 && took >= self.limit / 2;
        let allowed = self.pace.size().saturating_mul(2);
        let too_large = overran && self.load.bytes > allowed.max(Self::first_size(self.limit));
        if overran {
            // From now on every full transaction is committed, so each overrun is followed by progress.
            self.may_flush = false;
            self.pace.overrun(self.load.size());
            why = why.advise(format_args!(
                "the transaction had taken {took:.0?} and has {:.0?}, so a handler or a broker is slow",
                self.limit
            ));
        }
        self.rewinds += u32::from(why.kind() != ErrorKind::Aborted);
        (self.phase, self.doom) = (Phase::Aborting(why.clone()), None);
        Action::Abort { why, too_large }
    }

    /// How closing ends, once that is known.
    pub fn verdict(&self, now: Instant) -> Option<Result<()>> {
        let closing = self.closing.as_ref()?;
        let rewound = self.owed.iter().find_map(|step| match step {
            Ok(Step::Rewound(why)) => Some(why),
            _ => None,
        });
        let failure = match &self.phase {
            Phase::Failed(why) | Phase::Aborting(why) => Some(why),
            Phase::Flushing | Phase::Committing => None,
            Phase::Open | Phase::Preparing => rewound.or(self.doom.as_ref()),
        };
        match failure {
            // The participant's own abort is no failure, whether or not it has run yet.
            Some(why) if why.kind() == ErrorKind::Aborted => Some(Ok(())),
            Some(why) => Some(Err(why.clone())),
            None if matches!(self.phase, Phase::Open)
                && closing.prepared
                && self.owed.is_empty() =>
            {
                Some(Ok(()))
            }
            None if closing.deadline <= now => {
                let late = Error::new(
                    ErrorKind::Timeout,
                    "the last commit did not end in time, so a handler or a broker is slow",
                );
                Some(Err(
                    late.maybe_written(matches!(self.phase, Phase::Committing))
                ))
            }
            None => self.unfinished.then_some(Ok(())),
        }
    }
}

/// Whether processing the same input again would only fail in the same way.
pub(super) fn is_permanent(error: &Error) -> bool {
    match error.kind() {
        ErrorKind::Dns | ErrorKind::Network | ErrorKind::Timeout | ErrorKind::Protocol => false,
        ErrorKind::Fenced | ErrorKind::NotAssigned | ErrorKind::Aborted => false,
        ErrorKind::Broker => matches!(
            error.code(),
            Some(
                ErrorCode::INVALID_RECORD
                    | ErrorCode::INVALID_TIMESTAMP
                    | ErrorCode::INVALID_TOPIC_EXCEPTION
                    | ErrorCode::INVALID_REQUEST
                    | ErrorCode::INVALID_GROUP_ID
                    | ErrorCode::INVALID_COMMIT_OFFSET_SIZE
                    | ErrorCode::INVALID_TRANSACTION_TIMEOUT
                    | ErrorCode::POLICY_VIOLATION
            )
        ),
        _ => true,
    }
}

#[cfg(test)]
mod tests;
