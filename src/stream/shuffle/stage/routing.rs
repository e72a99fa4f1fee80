//! A stage's part in the engine's commits: it routes records, and its lanes do the rest.

use super::emitter::Emitter;
use super::stats::StageStats;
use crate::actors::fetch::Event;
use crate::base::error::Result;
use crate::base::types::TopicPartition;
use crate::protocol::record::{Batch, Record, RecordTime, is_behind};
use crate::protocol::trace::{self, Trace};
use crate::stream::engine::{Engine, Participant};
use crate::stream::shuffle::lanes::Lanes;

pub(super) struct Router {
    pub lanes: Lanes,
    pub counts: StageStats,
    uncommitted: StageStats,
    emitter: Emitter,
    /// How many records of the batch in hand have been routed.
    routed: usize,
    drops_far_future: bool,
}

/// The router, with the function of one call to `run`.
pub(super) struct Routing<'a, F>(pub &'a mut Router, pub F);

impl<F: FnMut(Record<'_>, &mut Emitter)> Participant for Routing<'_, F> {
    async fn assign(&mut self, engine: &mut Engine, inputs: &[TopicPartition]) -> Result<()> {
        self.0.lanes.open(engine, inputs).await
    }

    fn release(&mut self, _: &mut Engine, inputs: &[TopicPartition]) -> Result<()> {
        self.0.lanes.close(inputs);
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
        self.0.lanes.prepare(engine).await
    }

    fn settle(&mut self, _: &mut Engine, committed: bool) -> Result<()> {
        let (uncommitted, router) = (std::mem::take(&mut self.0.uncommitted), &mut self.0);
        if committed {
            router.counts.add(uncommitted);
        } else {
            router.lanes.clear();
            router.emitter.staged.clear();
            router.routed = 0;
        }
        Ok(())
    }

    fn has_ended(&self) -> bool {
        self.0.lanes.has_ended()
    }
}

impl Router {
    pub fn new(lanes: Lanes, emitter: Emitter, drops_far_future: bool) -> Self {
        Self {
            lanes,
            counts: StageStats::default(),
            uncommitted: StageStats::default(),
            emitter,
            routed: 0,
            drops_far_future,
        }
    }

    async fn forward(
        &mut self,
        engine: &mut Engine,
        batch: &Batch,
        route: &mut impl FnMut(Record<'_>, &mut Emitter),
    ) -> Result<()> {
        let Some(watermark) = self.lanes.enter(batch.partition()).await? else {
            return Ok(());
        };
        self.emitter.send(engine).await?;
        let counts = &mut self.uncommitted;
        let (written, mut traced) = (counts.written, Vec::new());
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
            {
                let _traced = trace::enter(Trace::of(record, &mut traced));
                route(record, &mut self.emitter);
            }
            match self.emitter.staged.records() {
                0 => counts.skipped += 1,
                emitted => {
                    counts.written += emitted;
                    counts.late += u64::from(is_behind(millis, watermark));
                    self.emitter.send(engine).await?;
                }
            }
        }
        self.lanes.announcer.count(counts.written - written);
        self.lanes.catch_up(engine, batch.partition());
        Ok(())
    }
}
