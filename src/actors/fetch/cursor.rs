//! The driver's state for one partition: what to ask for next, and of whom. No I/O.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use uuid::Uuid;

use super::budget::Credit;
use super::codes::{self, Verdict};
use super::event::ResetCause;
use super::gauge::{Backlog, Gauge};
use super::message::{Assignment, Bounds, Data, Item};
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::types::{OffsetReset, Start, Stop, TopicPartition};
use crate::client::backoff::Backoff;
use crate::client::cluster::{ClusterSnapshot, OffsetQuery, no_such_partition};
use crate::protocol::record::{BatchHeader, BatchStream};

/// How long a leader's choice of follower holds before the leader is asked again (KIP-392).
const FOLLOWER_LEASE: Duration = Duration::from_secs(300);
/// A leader keeps naming a follower that only we cannot reach. After this many failures in a row,
/// we read from the leader for a while.
const FOLLOWER_TRIES: u8 = 3;
const FOLLOWER_REST: Duration = Duration::from_secs(30);

/// A question for the leader. All but `End` must be answered before fetching.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Question {
    Start(OffsetQuery),
    Stop,
    /// Whether the broker that called the position out of range is still the leader.
    Leads,
    /// Where the log ends, for the lag alone.
    End,
    /// Where this leader epoch ends (KIP-320).
    EpochEnd(i32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    Nothing,
    Ask(Question),
    Fetch(i64),
}

pub(super) struct Cursor {
    pub partition: TopicPartition,
    pub gauge: Arc<Gauge>,
    pub topic_id: Uuid,
    pub leader: Option<i32>,
    pub leader_epoch: i32,
    pub paused: bool,
    /// The number of the question in flight. An answer to any other is stale.
    pub asking: Option<u64>,
    /// Whether a [`Question::End`] is in flight.
    pub surveying: bool,
    /// Whether it has been reported as having no leader.
    pub leaderless: bool,
    pub not_before: Option<Instant>,
    /// When it last got data, in turns. Brokers fill a reply in request order, so that goes last.
    pub served: u64,
    /// The size of its largest batch in the last reply. A smaller limit would get nothing.
    pub batch_bytes: usize,
    /// What the reader has not been given yet.
    pub outbox: Vec<Item>,
    /// The next offset to fetch, once it is `Start::Offset`.
    position: Start,
    /// The leader has called the position out of range, and is yet to be confirmed.
    refused: bool,
    stop: Stop,
    /// The log's end, looked up before a time is, so that records written in between are not skipped.
    end_before_lookup: Option<i64>,
    skip: Option<(i64, i64)>,
    policy: OffsetReset,
    /// What to tell the reader once the position and the stop are numbers.
    announce: Option<Announce>,
    /// Whether the position means something only in the log of `topic_id`.
    tied_to_topic: bool,
    /// The metadata round that was current when this cursor began.
    first_round: Option<u64>,
    /// The leader epoch under which everything before the position was seen.
    seen_epoch: Option<i32>,
    /// The epoch in which the last record was written. A new leader may have another history for
    /// the epochs between this and `seen_epoch`, so this is the one to ask about.
    record_epoch: Option<i32>,
    follower: Option<(i32, Instant)>,
    follower_failures: u8,
    leader_only_until: Option<Instant>,
    missing_since: Option<Instant>,
    pub backoff: Backoff,
    reported: bool,
    stopped: bool,
}

#[derive(Clone, Copy)]
enum Announce {
    Start,
    Reset(ResetCause),
}

impl Cursor {
    pub fn new(
        partition: TopicPartition,
        from: Assignment,
        policy: OffsetReset,
        gauge: Arc<Gauge>,
        backoff: Backoff,
    ) -> Self {
        let mut cursor = Self {
            partition,
            gauge,
            topic_id: from.topic_id.unwrap_or_default(),
            leader: None,
            leader_epoch: -1,
            paused: false,
            asking: None,
            surveying: false,
            leaderless: false,
            not_before: None,
            served: 0,
            batch_bytes: 0,
            outbox: Vec::new(),
            position: from.start,
            refused: false,
            stop: from.stop,
            end_before_lookup: None,
            skip: None,
            policy: from.reset.unwrap_or(policy),
            announce: Some(Announce::Start),
            tied_to_topic: from.topic_id.is_some(),
            first_round: None,
            seen_epoch: from.leader_epoch,
            record_epoch: from.leader_epoch,
            follower: None,
            follower_failures: 0,
            leader_only_until: None,
            missing_since: None,
            backoff,
            reported: false,
            stopped: false,
        };
        cursor.announce_if_resolved();
        cursor
    }

    pub fn need(&self) -> Need {
        let question = match (self.position, self.stop) {
            _ if self.stopped => return Need::Nothing,
            _ if self.refused => Question::Leads,
            (Start::Earliest, _) => Question::Start(OffsetQuery::Earliest),
            (Start::Timestamp(time), _) if self.end_before_lookup.is_some() => {
                Question::Start(OffsetQuery::Timestamp(time))
            }
            (Start::Latest | Start::Timestamp(_), _) => Question::Start(OffsetQuery::Latest),
            (_, Stop::Latest | Stop::Timestamp(_)) => Question::Stop,
            (Start::Offset(offset), Stop::Offset(stop)) if offset >= stop => return Need::Nothing,
            (Start::Offset(offset), _) => match self.seen_epoch {
                Some(seen) if self.leader_epoch >= 0 && seen != self.leader_epoch => {
                    Question::EpochEnd(self.record_epoch.unwrap_or(seen))
                }
                _ => return Need::Fetch(offset),
            },
        };
        Need::Ask(question)
    }

    pub fn offset(&self) -> Option<i64> {
        self.position.offset()
    }

    /// The leader's epoch, if the cluster tells it.
    fn current_epoch(&self) -> Option<i32> {
        Some(self.leader_epoch).filter(|epoch| *epoch >= 0)
    }

    /// The broker to fetch from.
    pub fn replica(&self, now: Instant) -> Option<i32> {
        self.follower
            .filter(|(_, until)| now < *until)
            .map(|(follower, _)| follower)
            .or(self.leader)
    }

    /// Whether the leader should be told our rack, so that it may name a follower.
    pub fn accepts_follower(&self, now: Instant) -> bool {
        self.leader_only_until.is_none_or(|until| now >= until)
    }

    pub fn handle_metadata(
        &mut self,
        snapshot: &ClusterSnapshot,
        now: Instant,
        patience: Duration,
    ) {
        let first_round = *self.first_round.get_or_insert(snapshot.round);
        let topic = snapshot.topic(self.partition.topic());
        if let Some(error) = snapshot.topic_error(self.partition.topic()) {
            self.report(error.clone());
        }
        let Some((topic, known)) = topic.zip(snapshot.partition(&self.partition)) else {
            self.leader = None;
            if let Some(topic) = topic
                && now.duration_since(*self.missing_since.get_or_insert(now)) >= patience
            {
                self.report(no_such_partition(&self.partition, topic));
            }
            return;
        };
        self.missing_since = None;
        let recreated = self.tied_to_topic
            && !self.topic_id.is_nil()
            && !topic.id.is_nil()
            && self.topic_id != topic.id;
        // The assignment's id may be newer than the cache's. Only a refresh begun after it can tell.
        if recreated && snapshot.round < first_round + 2 {
            self.leader = None;
            return;
        }
        if recreated || (self.leader, self.leader_epoch) != (known.leader, known.leader_epoch) {
            (self.leader, self.leader_epoch) = (known.leader, known.leader_epoch);
            (self.asking, self.follower, self.not_before) = (None, None, None);
            (self.refused, self.surveying) = (false, false);
        }
        self.follower
            .take_if(|(follower, _)| !known.in_sync.contains(follower));
        if !topic.id.is_nil() {
            self.topic_id = topic.id;
        }
        if recreated && !self.stopped {
            let mut reading = self.gauge.0.lock();
            (reading.marks, reading.end) = (None, None);
            drop(reading);
            // A stop in the old log may never be reached in the new one.
            if self.stop != Stop::Never {
                self.stop = Stop::Latest;
            }
            // All of the new log was written after we began, so "latest" would lose records.
            self.reset(
                Start::Earliest,
                ResetCause::Recreated,
                "its topic was deleted and created again",
            );
        }
    }

    /// `answer` is an offset; for `EpochEnd`, -1 means that the leader does not know the epoch.
    pub fn handle_answer(&mut self, question: Question, answer: Result<i64>, now: Instant) {
        (self.asking, self.refused) = (None, false);
        let offset = match answer {
            Ok(offset) => offset,
            Err(error) => return self.handle_failure(error, now),
        };
        self.recovered();
        self.tied_to_topic = true;
        match (question, self.position) {
            (Question::Stop, _) => self.stop = Stop::Offset(offset),
            (Question::Start(OffsetQuery::Latest), Start::Timestamp(_)) => {
                self.end_before_lookup = Some(offset)
            }
            (Question::Start(query), _) => {
                let end = self.end_before_lookup.take().unwrap_or(offset);
                if let (OffsetQuery::Timestamp(time), 0..) = (query, offset) {
                    self.skip = Some((time, end));
                }
                self.position = Start::Offset(if offset < 0 { end } else { offset });
                self.seen_epoch = self.current_epoch();
            }
            (Question::Leads, _) => self.out_of_range(),
            (Question::EpochEnd(_), _) if offset < 0 => self.out_of_range(),
            (Question::EpochEnd(_), Start::Offset(position)) => {
                if offset < position {
                    let why = format!(
                        "the log was cut at offset {offset}, before the position {position}"
                    );
                    self.reset(Start::Offset(offset), ResetCause::Truncated, &why);
                }
                self.seen_epoch = self.current_epoch();
            }
            (Question::EpochEnd(_) | Question::End, _) => {}
        }
        self.announce_if_resolved();
    }

    /// A request failed as a whole, or a question failed for this partition.
    pub fn handle_failure(&mut self, error: Error, now: Instant) {
        self.follower_failures += u8::from(self.follower.take().is_some());
        if self.follower_failures >= FOLLOWER_TRIES {
            tracing::warn!(partition = %self.partition, %error, "reading from the leader instead of the follower");
            (self.follower_failures, self.leader_only_until) = (0, Some(now + FOLLOWER_REST));
        }
        let error = error.at(&self.partition);
        self.not_before = Some(now + self.backoff.failed("read records", &error));
        if error.is_retriable() {
            tracing::debug!(partition = %self.partition, %error, "retrying");
        } else {
            self.report(error);
        }
    }

    pub fn handle_fetch_error(&mut self, code: ErrorCode, broker: i32, now: Instant) {
        let verdict = codes::fetch(code);
        self.refused = verdict == Verdict::OutOfRange && self.leader == Some(broker);
        // Even a reset backs off, in case the broker keeps refusing what it told us to use.
        let error = Error::broker(
            code,
            format_args!("fetch {} from broker {broker}", self.partition),
        );
        self.handle_failure(error.retriable(verdict != Verdict::Report), now);
    }

    pub fn handle_redirect(&mut self, follower: i32, now: Instant) {
        self.follower = Some((follower, now + FOLLOWER_LEASE));
    }

    /// Takes the records fetched from `offset`, which may be none. True if the position moved.
    pub fn handle_records(
        &mut self,
        offset: i64,
        mut records: Bytes,
        aborted: Vec<(i64, i64)>,
        credit: &Arc<Credit>,
    ) -> bool {
        self.recovered();
        self.tied_to_topic = true;
        if self.follower.is_some() {
            self.follower_failures = 0;
        }
        if records.is_empty() {
            // This leader has accepted the position, so a later one must be asked about it.
            self.seen_epoch = self.seen_epoch.or(self.current_epoch());
            return false;
        }
        let (mut whole, mut next, mut damaged) = (0, offset, false);
        self.batch_bytes = 0;
        loop {
            match BatchHeader::peek(&records[whole..]) {
                Ok(Some(header)) => {
                    whole += header.size;
                    next = next.max(header.next_offset());
                    self.record_epoch = Some(header.leader_epoch).filter(|epoch| *epoch >= 0);
                    self.batch_bytes = self.batch_bytes.max(header.size);
                }
                Ok(None) => break records.truncate(whole),
                // The reader finds this too, after the good batches, and words the error.
                Err(_) => break damaged = true,
            }
        }
        if next == offset && !damaged {
            let partition = &self.partition;
            let message = format!(
                "the broker sent no whole record batch at offset {offset} of {partition}; to skip it, seek to offset {}",
                offset.saturating_add(1)
            );
            self.fail(Error::new(ErrorKind::Corrupt, message));
            return false;
        }
        self.stopped = damaged;
        self.position = Start::Offset(next);
        self.seen_epoch = self.current_epoch();
        let backlog = Backlog::new(&self.gauge, records.len());
        let stream = BatchStream::new(records, aborted);
        self.outbox.push(Item::Data(Data {
            stream,
            topic_id: self.topic_id,
            _backlog: backlog,
            credit: credit.clone(),
        }));
        true
    }

    fn out_of_range(&mut self) {
        let Some(offset) = self.offset() else { return };
        let why = format!("offset {offset} is not in the log");
        let to = self.policy.start().unwrap_or(Start::Earliest);
        self.reset(to, ResetCause::OutOfRange, &why);
    }

    fn reset(&mut self, to: Start, cause: ResetCause, why: &str) {
        let partition = &self.partition;
        if self.policy == OffsetReset::Error {
            let message =
                format!("cannot go on reading {partition}: {why}; seek, or set auto.offset.reset");
            return self.fail(Error::new(ErrorKind::OffsetOutOfRange, message));
        }
        tracing::warn!(%partition, ?to, "resetting the position: {why}");
        (self.position, self.end_before_lookup, self.skip) = (to, None, None);
        (self.seen_epoch, self.record_epoch) = (None, None);
        self.announce = Some(Announce::Reset(cause));
    }

    fn announce_if_resolved(&mut self) {
        let (position, stop) = match (self.position, self.stop) {
            (Start::Offset(position), Stop::Offset(stop)) => (position, stop),
            (Start::Offset(position), Stop::Never) => (position, i64::MAX),
            _ => return,
        };
        let bounds = Bounds {
            position,
            stop,
            topic_id: self.topic_id,
            skip: self.skip,
        };
        self.outbox
            .extend(self.announce.take().map(|announce| match announce {
                Announce::Start => Item::Started(bounds),
                Announce::Reset(cause) => Item::Reset(bounds, cause),
            }));
    }

    fn recovered(&mut self) {
        self.backoff.reset();
        (self.not_before, self.reported) = (None, false);
    }

    /// Tells the application once for each spell of trouble.
    fn report(&mut self, error: Error) {
        if self.need() == Need::Nothing {
            return;
        }
        self.backoff.trouble.failed("read records", &error);
        if !std::mem::replace(&mut self.reported, true) {
            self.outbox.push(Item::Error(error.at(&self.partition)));
        }
    }

    /// Stops this partition until the reader seeks.
    fn fail(&mut self, error: Error) {
        self.outbox.push(Item::Error(error.at(&self.partition)));
        self.stopped = true;
    }
}

#[cfg(test)]
mod tests;
