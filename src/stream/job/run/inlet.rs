//! Where records enter a job: one source's decoder, and one partition's event time.

use std::iter::Peekable;
use std::sync::Arc;
use std::time::Duration;

use super::envelope::{Envelope, Origin, Original, TIME_LIMIT, id_of};
use super::rules::{BadRecords, Fault, Flow, Reason};
use super::scope::Scope;
use crate::base::error::{BoxError, Cure, Outside, Result};
use crate::protocol::record::Record;
use crate::protocol::trace::{self, Trace};
use crate::read::time::ceiling;
use crate::stream::shuffle::{Frame, Rises};

/// Decodes a record, has it [timed](Intake::time), and passes it on.
pub(crate) type Decode =
    Box<dyn Fn(Record<'_>, Envelope<'_>, &mut Intake, &mut Scope<'_>) -> Flow + Send + Sync>;

pub(crate) struct Inlet {
    pub topic: Arc<str>,
    pub label: String,
    /// `None` without event time.
    pub disorder: Option<i64>,
    /// If it is a shuffle of Flink's, how many subtasks write it. Only their markers move its time.
    pub flink_lanes: Option<u32>,
    pub decode: Decode,
}

/// Reads a stretch of one partition. Its watermark moves with each record, so that what is late
/// does not depend on how the records were batched.
#[derive(Clone)]
pub(crate) struct Intake {
    pub watermark: i64,
    /// Whether some record had a time to believe.
    pub has_time: bool,
    origin: Origin,
    disorder: Option<i64>,
    max_future: Option<Duration>,
    now: i64,
    /// Room for those parts of the envelope.
    original: Vec<u8>,
    trace: Vec<u8>,
    follows_records: bool,
    /// If the records are Flink's frames. A test driver's are their bare payloads.
    rises: Option<Rises>,
}

impl Intake {
    pub fn new(
        inlet: &Inlet,
        partition: i32,
        watermark: i64,
        max_future: Option<Duration>,
        now: i64,
    ) -> Self {
        Self {
            watermark,
            has_time: false,
            origin: Origin {
                topic: id_of(&inlet.topic),
                partition,
                offset: 0,
            },
            disorder: inlet.disorder,
            max_future,
            now,
            original: Vec::new(),
            trace: Vec::new(),
            follows_records: inlet.flink_lanes.is_none(),
            rises: None,
        }
    }

    /// For a batch of a Flink shuffle, with what its markers do to the watermark.
    pub fn following(self, rises: Option<Rises>) -> Self {
        Self { rises, ..self }
    }

    /// The payload of a record of a Flink shuffle, and its timestamp if it has one.
    pub fn unframe<'r>(&self, record: Record<'r>) -> Result<(&'r [u8], Option<i64>), BoxError> {
        let value = record.value().ok_or("its value is null")?;
        match self.rises.is_some().then(|| Frame::decode(value)) {
            None => Ok((value, None)),
            Some(Ok(Frame::Record { timestamp, payload })) => Ok((payload, timestamp)),
            Some(_) => Err("it is not a record of a Flink shuffle".into()),
        }
    }

    /// Reads `records` and counts them in `done`, until none is left or `is_enough`. One that has to
    /// [wait](Self::read) stays in `records`, and this gives what it waits for.
    #[inline]
    pub fn read_many<'r>(
        &mut self,
        inlet: &Inlet,
        records: &mut Peekable<impl Iterator<Item = Record<'r>>>,
        done: &mut usize,
        scope: &mut Scope<'_>,
        is_enough: impl Fn(&mut Scope<'_>) -> bool,
    ) -> Result<Option<Cure>> {
        while let Some(&record) = records.peek() {
            if let Some(cure) = self.read(inlet, record, scope)? {
                return Ok(Some(cure));
            }
            records.next();
            *done += 1;
            if is_enough(scope) {
                break;
            }
        }
        Ok(None)
    }

    /// If the decoder lacks something, such as a schema, nothing has happened. This then gives what to wait
    /// for before the record is read again.
    #[inline]
    pub fn read(
        &mut self,
        inlet: &Inlet,
        record: Record<'_>,
        scope: &mut Scope<'_>,
    ) -> Result<Option<Cure>> {
        if let Some(rises) = &self.rises
            && let Some(Ok(Frame::Watermark { .. })) = record.value().map(Frame::decode)
        {
            if let Ok(index) = rises.binary_search_by_key(&record.offset(), |(offset, _)| *offset) {
                self.watermark = self.watermark.max(rises[index].1.min(TIME_LIMIT));
            }
            self.has_time = true;
            return Ok(None);
        }
        let mut original = std::mem::take(&mut self.original);
        let mut trace = std::mem::take(&mut self.trace);
        let keeps_original = matches!(scope.rules.bad_records, BadRecords::DeadLetters(_));
        if keeps_original {
            original.clear();
            Original::pack(record, &mut original);
        }
        let envelope = Envelope {
            origin: Some(Origin {
                offset: record.offset(),
                ..self.origin
            }),
            original: keeps_original.then_some(&original),
            trace: Trace::of(record, &mut trace),
            ..Envelope::default()
        };
        let _traced = trace::enter(envelope.trace);
        let flow = (inlet.decode)(record, envelope, self, scope);
        if let Err(Fault::Bad(_, why)) = &flow
            && let Some(cure) = Outside::cure_for(&**why)
        {
            return Ok(Some(cure));
        }
        scope.local.counts.read += 1;
        let judged = scope.judge(&inlet.label, &envelope, flow);
        (self.original, self.trace) = (original, trace);
        judged.map(|()| None)
    }

    /// Gives the envelope its time: the `stated` one, or else Kafka's.
    #[inline]
    pub fn time(
        &mut self,
        envelope: &mut Envelope<'_>,
        stated: Option<i64>,
        record: Record<'_>,
        scope: &mut Scope<'_>,
    ) -> Flow {
        let bad = |reason, why: String| Err(Fault::Bad(reason, why.into()));
        let time = match (stated, record.timestamp(), self.disorder) {
            (Some(time), ..) | (None, time @ 0.., _) => time,
            (None, _, None) => self.now,
            (None, _, Some(_)) => return bad(Reason::Malformed, "it has no timestamp".into()),
        };
        let is_far = time > ceiling(self.now, self.max_future);
        if is_far && self.max_future.is_some() {
            return bad(
                Reason::FarFuture,
                format!("its time {time} is further ahead than `max_future`"),
            );
        }
        if !(-TIME_LIMIT..TIME_LIMIT).contains(&time) {
            return bad(
                Reason::Malformed,
                format!("its time {time} is not in epoch milliseconds"),
            );
        }
        let turn = self
            .disorder
            .map_or(time, |_| time.max(self.watermark.saturating_add(1)));
        (envelope.time, envelope.turn) = (time, turn);
        if is_far {
            scope.local.counts.far_future += 1;
        } else {
            if self.follows_records {
                self.watermark = self.watermark.max(time - self.disorder.unwrap_or(0) - 1);
            }
            self.has_time = true;
        }
        Ok(())
    }
}
