//! Runs the steps before the first shuffle on the workers, a stretch of input at a time.
//!
//! Stretches of one partition run side by side, and their results are taken in order. Only a record's
//! turn depends on the records before it, so what is bound for a shuffle gets its turn then.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::host::Output;
use crate::base::error::{Cure, Error, Result};
use crate::base::types::TopicPartition;
use crate::protocol::record::Batch;
use crate::read::time::Activity;
use crate::stream::engine::{Away, Cost, Engine, Workers};
use crate::stream::job::run::{Blueprint, Intake, Local, Parked, Scope};
use crate::stream::shuffle::Lanes;

/// A stretch is about this much work: long beside a wakeup, and short enough to stay in cache.
const STRETCH: Duration = Duration::from_millis(1);
/// The cost is known only of stretches that have ended, and may have risen since.
const MOST_RECORDS: usize = 4096;
/// The feed sizes batches by how long the last took, which little unfinished work must hide.
const MOST_UNFINISHED: Duration = Duration::from_millis(100);

pub(super) struct Relay {
    job: Arc<Blueprint>,
    workers: Workers,
    pub cost: Cost,
    /// Input that has not gone to a worker, and how many records that is.
    waiting: VecDeque<Part>,
    waiting_records: usize,
    away: VecDeque<(usize, Away<Stretch>)>,
    /// The oldest of those, while it waits for its cure. Its place there is kept.
    halted: Option<Stretch>,
    /// Those of partitions whose parts have been taken while more were under way.
    watermarks: HashMap<TopicPartition, i64>,
    /// Buffers to use again.
    spare: Vec<Stretch>,
}

/// Records of one partition.
pub(super) struct Part {
    pub inlet: usize,
    pub batch: Batch,
    /// It begins with what was known of the watermark when the batch came.
    pub intake: Intake,
}

#[derive(Default)]
pub(super) struct Stretch {
    /// Each with the end of its records in `deferred`.
    parts: Vec<(Part, usize)>,
    /// What they have for the shuffles.
    deferred: Parked,
    local: Local,
    output: Output,
    took: Duration,
    failure: Option<Error>,
    /// What a record has to wait for, and the number of its part and its own number there.
    cure: Option<Cure>,
    next: (usize, usize),
}

impl Relay {
    pub fn new(job: &Arc<Blueprint>, workers: Workers) -> Self {
        Self {
            job: job.clone(),
            workers,
            cost: Cost::default(),
            waiting: VecDeque::new(),
            waiting_records: 0,
            away: VecDeque::new(),
            halted: None,
            watermarks: HashMap::new(),
            spare: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.away.is_empty()
    }

    /// Whether a batch should come here. One that more will follow can be part of a longer stretch.
    pub fn wants(&self, batch: &Batch, more_follow: bool) -> bool {
        let is_worth = |own: Duration| {
            let expected = if more_follow { own.max(STRETCH) } else { own };
            self.workers.for_work(expected).is_some()
        };
        !self.is_empty() || self.cost.of(batch.len()).is_some_and(is_worth)
    }

    pub fn push(&mut self, part: Part) {
        self.waiting_records += part.batch.len();
        self.waiting.push_back(part);
    }

    /// Gives back some of a backlog's buffers. It is for each batch that did not come here.
    pub fn rest(&mut self) {
        self.spare.pop();
        self.waiting.shrink_to_fit();
    }

    /// Forgets all input. Workers finish what they have begun, and nobody takes it.
    pub fn clear(&mut self) {
        (self.waiting, self.away, self.halted, self.watermarks) = Default::default();
        self.waiting_records = 0;
    }

    /// Keeps the workers busy. Gives the oldest stretch when there is no room for more input until it
    /// has been [taken](Self::take), or with `to_the_end` until none is left. Cancel safe.
    pub async fn next(&mut self, engine: &mut Engine, to_the_end: bool) -> Result<Option<Stretch>> {
        let each = self.cost.of(1).unwrap_or(STRETCH);
        let size = (STRETCH.div_duration_f64(each) as usize).clamp(1, MOST_RECORDS);
        let (least, most) = (if to_the_end { 1 } else { size }, 2 * self.workers.count());
        while self.waiting_records >= least && self.away.len() < most {
            self.send(size)?;
        }
        let records = self.away.iter().map(|(records, _)| records).sum();
        let is_full = self.away.len() >= most || self.cost.of(records) >= Some(MOST_UNFINISHED);
        let Some((records, oldest)) = self.away.front_mut().filter(|_| is_full || to_the_end)
        else {
            return Ok(None);
        };
        let stretch = loop {
            if let Some(cure) = self.halted.as_mut().and_then(|it| it.cure.as_mut()) {
                let cured = cure.await;
                let mut stretch = self.halted.take().unwrap_or_default();
                (stretch.cure, stretch.failure) = (None, cured.err());
                match stretch.send(&self.job, &self.workers) {
                    Ok(away) => *oldest = away,
                    Err(error) => break Err(error),
                }
            }
            let _computing = engine.computing();
            match (&mut *oldest).await {
                Ok(stretch) if stretch.cure.is_some() => self.halted = Some(stretch),
                stretch => break stretch,
            }
        };
        let records = *records;
        self.away.pop_front();
        let mut stretch = stretch?;
        self.cost.observe(records, stretch.took);
        stretch.failure.take().map_or(Ok(Some(stretch)), Err)
    }

    /// Passes on all that came of a stretch, and reports its watermarks.
    pub fn take(
        &mut self,
        mut stretch: Stretch,
        scope: &mut Scope<'_>,
        engine: &mut Engine,
        lanes: &mut Lanes,
    ) {
        scope.local.counts.absorb(&mut stretch.local.counts);
        scope.host.output().append(&mut stretch.output.0);
        let mut start = 0;
        for (Part { batch, intake, .. }, end) in stretch.parts.drain(..) {
            let partition = batch.partition();
            let before = self.watermarks.entry(partition.clone()).or_insert(i64::MIN);
            scope.shuffle_deferred(&stretch.deferred, start..end, *before);
            *before = intake.watermark.max(*before);
            // The feed may have come to the partition's end meanwhile, which is final.
            let time = engine.feed.time_progress(partition);
            match time.filter(|_| intake.has_time).map(|time| time.activity) {
                Some(Activity::Done) => lanes.advance(partition, *before),
                Some(_) => engine.feed.report_watermark(partition, *before),
                None => {}
            }
            start = end;
        }
        stretch.deferred.clear();
        if self.is_empty() {
            self.watermarks.clear();
        }
        self.spare.push(stretch);
    }

    fn send(&mut self, size: usize) -> Result<()> {
        let (mut stretch, mut records) = (self.spare.pop().unwrap_or_default(), 0);
        while let Some(mut part) = self.waiting.pop_front_if(|_| records < size) {
            if let Some(batch) = part.batch.split_off(size - records) {
                let (inlet, intake) = (part.inlet, part.intake.clone());
                self.waiting.push_front(Part {
                    inlet,
                    batch,
                    intake,
                });
            }
            records += part.batch.len();
            stretch.parts.push((part, 0));
        }
        self.waiting_records -= records;
        (stretch.next, stretch.took) = Default::default();
        self.away
            .push_back((records, stretch.send(&self.job, &self.workers)?));
        Ok(())
    }
}

impl Stretch {
    /// Carries on from where it has halted, if it has.
    fn send(mut self, job: &Arc<Blueprint>, workers: &Workers) -> Result<Away<Self>> {
        self.failure.take().map_or(Ok(()), Err)?;
        let (job, worker) = (job.clone(), workers.for_work(STRETCH));
        let worker = worker.ok_or_else(|| Error::usage("the job has no threads to relay to"))?;
        Ok(worker.send(move || {
            let began = Instant::now();
            self.failure = self.run(&job).err();
            self.took += began.elapsed();
            self
        }))
    }

    fn run(&mut self, job: &Blueprint) -> Result<()> {
        while let Some((part, end)) = self.parts.get_mut(self.next.0) {
            self.local.deferred = Some(std::mem::take(&mut self.deferred));
            let scope = &mut Scope {
                rules: &job.rules,
                local: &mut self.local,
                host: &mut self.output,
            };
            let (inlet, done) = (&job.inlets[part.inlet], &mut self.next.1);
            let records = &mut part.batch.iter().skip(*done).peekable();
            self.cure = (part.intake).read_many(inlet, records, done, scope, |_| false)?;
            self.deferred = self.local.deferred.take().unwrap_or_default();
            *end = self.deferred.count();
            if self.cure.is_some() {
                break;
            }
            self.next = (self.next.0 + 1, 0);
        }
        Ok(())
    }
}
