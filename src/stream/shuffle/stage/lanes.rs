//! A stage's part in the engine's commits: one lane for each input partition that it holds.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::emitter::Emitter;
use super::ration::Ration;
use super::stats::StageStats;
use crate::actors::fetch::Event;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::Task;
use crate::base::types::TopicPartition;
use crate::protocol::record::{Batch, Record, RecordTime, is_behind};
use crate::read::time::{Activity, NO_WATERMARK};
use crate::stream::engine::{Agreement, Engine, Participant, Plan};
use crate::stream::shuffle::marker::LaneState;
use crate::stream::shuffle::merge::Merge;
use crate::stream::shuffle::outbox::{Outbox, Promise};
use crate::stream::shuffle::writer::ShuffleWriter;

/// How often a stage says everything again, if its readers cannot save all that they were told.
const REPEAT_EVERY: Duration = Duration::from_secs(120);

/// A plan that covers some new inputs, and what their lanes last told Flink.
type Opening = (Plan, BTreeMap<u32, BTreeMap<i32, i64>>);

pub(super) struct Lanes {
    pub plan: Plan,
    pub held: BTreeMap<TopicPartition, u32>,
    pub counts: StageStats,
    uncommitted: StageStats,
    agreement: Agreement,
    writer: ShuffleWriter,
    outbox: Outbox,
    ration: Ration,
    repeated: Instant,
    emitter: Emitter,
    /// How many records of the batch in hand have been routed.
    routed: usize,
    drops_far_future: bool,
    opening: Option<Task<Result<Opening>>>,
}

/// The lanes, with the function of one call to `run`.
pub(super) struct Routing<'a, F>(pub &'a mut Lanes, pub F);

impl<F: FnMut(Record<'_>, &mut Emitter)> Participant for Routing<'_, F> {
    async fn assign(&mut self, engine: &mut Engine, inputs: &[TopicPartition]) -> Result<()> {
        self.0.open(engine, inputs).await
    }

    fn release(&mut self, _: &mut Engine, inputs: &[TopicPartition]) -> Result<()> {
        let Lanes { held, outbox, .. } = self.0;
        let lanes = inputs.iter().filter_map(|input| held.remove(input));
        lanes.for_each(|lane| outbox.close(lane));
        Ok(())
    }

    async fn input(&mut self, engine: &mut Engine, event: &Event) -> Result<()> {
        let Event::Records(batch) = event else {
            return Ok(());
        };
        let sent = self.0.forward(engine, batch, &mut self.1).await;
        self.0.routed = 0;
        engine.absorb(sent)
    }

    async fn prepare(&mut self, engine: &mut Engine) -> Result<()> {
        let sent = self.0.announce(engine).await;
        engine.absorb(sent)?;
        for (input, lane) in &self.0.held {
            if let Some(processed) = engine.feed.progress.processed(input) {
                let saved = self.0.outbox.saved(*lane).save(self.0.plan.run);
                engine.mark(input, processed.with_metadata(saved))?;
            }
        }
        Ok(())
    }

    fn settle(&mut self, _: &mut Engine, committed: bool) -> Result<()> {
        let (uncommitted, lanes) = (std::mem::take(&mut self.0.uncommitted), &mut self.0);
        if committed {
            lanes.counts.add(uncommitted);
        } else {
            lanes.held.clear();
            lanes.outbox.clear();
            lanes.emitter.clear();
            (lanes.routed, lanes.opening) = (0, None);
        }
        Ok(())
    }

    fn has_ended(&self) -> bool {
        let is_done = |lane: &u32| self.0.outbox.promise(*lane) == Promise::DONE;
        self.0.held.values().all(is_done)
    }
}

impl Lanes {
    pub fn new(
        agreement: Agreement,
        plan: Plan,
        writer: ShuffleWriter,
        drops_far_future: bool,
    ) -> Self {
        Self {
            plan,
            held: BTreeMap::new(),
            counts: StageStats::default(),
            drops_far_future,
            uncommitted: StageStats::default(),
            agreement,
            outbox: writer.outbox(),
            ration: Ration::new(Instant::now()),
            repeated: Instant::now(),
            emitter: Emitter::new(writer.topic.clone()),
            writer,
            routed: 0,
            opening: None,
        }
    }

    async fn open(&mut self, engine: &mut Engine, inputs: &[TopicPartition]) -> Result<()> {
        let opening = self.opening.get_or_insert_with(|| {
            let (agreement, writer) = (self.agreement.clone(), self.writer.clone());
            let (mut plan, inputs) = (self.plan.clone(), inputs.to_vec());
            engine.feed.client().runtime().spawn(async move {
                if !plan.is_bounded() && inputs.iter().any(|input| plan.lane_of(input).is_none()) {
                    plan = agreement.agree().await?;
                }
                let mut recalled = BTreeMap::new();
                for lane in inputs.iter().filter_map(|input| plan.lane_of(input)) {
                    recalled.insert(lane, writer.recall(lane).await?);
                }
                Ok((plan, recalled))
            })
        });
        let opened = opening.await.flatten();
        self.opening = None;
        let (plan, mut recalled) = opened?;
        if plan.run != self.plan.run {
            let message = format!(
                "other copies in group `{}` have begun run {}; restart this one to join it",
                engine.feed.group_id().unwrap_or_default(),
                plan.run
            );
            return Err(Error::new(ErrorKind::Fenced, message).fatal());
        }
        // Readers go by the highest count that they have seen.
        self.outbox.header.lanes = plan.lanes.len() as u32;
        self.plan = plan;
        for input in inputs {
            // A partition added after a bounded run began is no part of it.
            let Some(lane) = self.plan.lane_of(input) else {
                continue;
            };
            let committed = engine.feed.progress.committed(input);
            let saved = self.writer.saved_promise(lane, committed.as_ref())?;
            self.outbox
                .open(lane, saved, recalled.remove(&lane).unwrap_or_default());
            // Idleness has to be proved again.
            self.outbox.update(lane, NO_WATERMARK, LaneState::Active);
            if saved != Promise::DONE {
                engine.feed.restore_watermark(input, saved.watermark);
            }
            self.held.insert(input.clone(), lane);
        }
        Ok(())
    }

    /// A lane that was idle needs no marker first: readers see that its input has gone on.
    async fn forward(
        &mut self,
        engine: &mut Engine,
        batch: &Batch,
        route: &mut impl FnMut(Record<'_>, &mut Emitter),
    ) -> Result<()> {
        let Some(&lane) = self.held.get(batch.partition()) else {
            return Ok(());
        };
        if !self.outbox.is_introduced(lane) {
            self.outbox.announce();
        }
        self.writer.send_markers(&mut self.outbox).await?;
        self.emitter.send(engine, &self.writer.out).await?;
        let (counts, watermark) = (&mut self.uncommitted, self.outbox.promise(lane).watermark);
        let written = counts.written;
        for (record, time) in batch.timed().skip(self.routed) {
            self.routed += 1;
            counts.read += 1;
            counts.far_future += u64::from(matches!(time, RecordTime::FarFuture(_)));
            let millis = match time {
                RecordTime::FarFuture(_) if self.drops_far_future => continue,
                RecordTime::OnTime(millis)
                | RecordTime::Late(millis)
                | RecordTime::FarFuture(millis) => millis,
                RecordTime::Missing => {
                    counts.skipped += 1;
                    continue;
                }
            };
            self.emitter.timestamp = millis;
            route(record, &mut self.emitter);
            match self.emitter.len() as u64 {
                0 => counts.skipped += 1,
                emitted => {
                    counts.written += emitted;
                    counts.late += u64::from(is_behind(millis, watermark));
                    self.emitter.send(engine, &self.writer.out).await?;
                }
            }
        }
        self.ration.handle_records(counts.written - written);
        if let Some(progress) = engine.feed.time_progress(batch.partition()) {
            self.outbox
                .update(lane, progress.watermark, LaneState::Active);
        }
        Ok(())
    }

    /// Held lanes announce like any other, or they would stall the readers.
    async fn announce(&mut self, engine: &mut Engine) -> Result<()> {
        let (feed, now) = (&engine.feed, Instant::now());
        let (mut urgent, mut all_done) = (engine.cycle().is_closing(), true);
        for (input, &lane) in &self.held {
            if let Some(progress) = feed.time_progress(input) {
                let state = match (progress.activity, feed.idle_at(input)) {
                    (Activity::Done, _) => LaneState::Done,
                    (_, Some(offset)) => LaneState::IdleAt(input.clone(), offset),
                    (_, None) => LaneState::Active,
                };
                self.outbox.update(lane, progress.watermark, state);
            }
            urgent |= !self.outbox.is_introduced(lane);
            all_done &= self.outbox.promise(lane) == Promise::DONE;
        }
        // A marker is fenced only through the offsets beside it, so it waits until there is one.
        let is_fenced = self
            .held
            .keys()
            .any(|input| feed.progress.processed(input).is_some());
        if is_fenced && (self.ration.allows(now) || urgent || all_done) {
            if now - self.repeated >= REPEAT_EVERY && !Merge::always_fits(&self.plan.inputs()) {
                self.outbox.repeat();
                self.repeated = now;
            }
            let sizes = self.outbox.announce();
            self.ration
                .spend(&sizes, self.outbox.header.partitions, now);
        }
        self.writer.send_markers(&mut self.outbox).await
    }
}
