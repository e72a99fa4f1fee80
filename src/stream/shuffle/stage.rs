//! A ready writing side: input topics in, one lane for each of their partitions.

mod builder;
mod emitter;
mod stats;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

pub use self::builder::ShuffleStageBuilder;
pub use self::emitter::Emitter;
pub use self::stats::StageStats;
use super::completion::committed_done;
use super::job::{Job, Plan};
use super::outbox::Promise;
use super::topic::ShuffleTopic;
use super::writer::{Lane, ShuffleWriter};
use crate::actors::fetch::{Event, WakeupHandle};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::Task;
use crate::base::types::{Checkpoint, TopicPartition};
use crate::client::Client;
use crate::protocol::record::{Batch, Record, RecordTime, is_behind};
use crate::read::time::{Activity, NO_WATERMARK};
use crate::stream::transform::{Step, Transformer};

/// Reads topics as a member of a group and writes them to a shuffle, exactly once by default.
///
/// Copies with the same group share the input, and may be started, stopped or killed at any time.
/// Each lane's watermark is committed with its input offset, and moves with the partition.
pub struct ShuffleStage {
    transformer: Transformer,
    writer: ShuffleWriter,
    group_id: String,
    job: Job,
    plan: Plan,
    lanes: BTreeMap<TopicPartition, Slot>,
    emitter: Emitter,
    counts: StageStats,
    uncommitted: StageStats,
    /// A step failed or was cancelled halfway, so its work must not be committed.
    mid_step: bool,
    /// Ends when every copy's lanes have finished.
    others: Option<Task<Result<()>>>,
}

struct Slot {
    lane: Lane,
    /// As of the partition's last batch. It is announced at the next commit.
    watermark: i64,
}

impl ShuffleStage {
    /// Starts configuring a stage that is a member of `group` and writes to `topic`.
    pub fn builder(
        client: &Client,
        group: impl Into<String>,
        topic: ShuffleTopic,
    ) -> ShuffleStageBuilder {
        ShuffleStageBuilder::new(client, group.into(), topic)
    }

    /// Calls `route` with each input record that has a believable event time, and shuffles what it
    /// emits. It must emit the same for the same record, since input is read again after a failure.
    ///
    /// Returns true when a bounded run has been committed by all copies, and false at a
    /// [wakeup](Self::wakeup_handle). Rebalances, outages and fencing are dealt with.
    ///
    /// # Cancel safety
    /// Cancel safe: if it is cancelled halfway through a batch, the next call or `close` abandons
    /// the work since the last commit, which is then read again.
    pub async fn run(&mut self, mut route: impl FnMut(Record<'_>, &mut Emitter)) -> Result<bool> {
        if self.mid_step {
            self.transformer.abort();
        }
        // Returning in the middle of a commit would leave nobody to abort it if it failed.
        let mut committing = false;
        loop {
            let step = match self.others.as_mut().filter(|_| !committing) {
                None => self.transformer.poll().await?,
                Some(others) => tokio::select! {
                    step = self.transformer.poll() => step?,
                    done = others => {
                        self.others = None;
                        return done?.map(|()| true);
                    }
                },
            };
            // Until the rewind that was asked for, only what has been settled already can come.
            let rewinding =
                std::mem::replace(&mut self.mid_step, true) && !matches!(step, Step::Rewound(_));
            committing = matches!(step, Step::Committing);
            let woken = matches!(step, Step::Input(Event::Wakeup));
            self.handle(step, &mut route).await?;
            self.mid_step = rewinding;
            if woken {
                return Ok(false);
            }
        }
    }

    /// What this copy has committed since it was built.
    pub fn stats(&self) -> StageStats {
        self.counts
    }

    /// The run that the copies agreed on, for [`ShuffleReaderBuilder::run_number`](super::ShuffleReaderBuilder::run_number).
    pub fn run_number(&self) -> u64 {
        self.plan.run
    }

    /// The input partition that a lane reads, such as one that a reader is
    /// [waiting for](super::ShuffleReader::waiting_for).
    pub fn input_of(&self, lane: u32) -> Option<&TopicPartition> {
        self.plan.lanes.get(lane as usize).map(|(input, _)| input)
    }

    /// A handle with which any thread can make [`run`](Self::run) return.
    pub fn wakeup_handle(&self) -> WakeupHandle {
        self.transformer.wakeup_handle()
    }

    /// Commits and leaves the group, and returns the final statistics. The lanes stay open, for
    /// whichever copy takes them over.
    ///
    /// # Cancel safety
    /// If cancelled, the last commit happens wholly or not at all, and the member leaves.
    pub async fn close(mut self, timeout: Duration) -> Result<StageStats> {
        if self.mid_step {
            self.transformer.abort();
        } else {
            let client = self.job.client.clone();
            if self.transformer.is_open()
                && let Some(sent) = client.runtime().timeout(timeout / 4, self.announce()).await
            {
                self.transformer.absorb(sent)?;
            }
            self.mark_lanes()?;
            self.counts.add(self.uncommitted);
        }
        self.transformer.close(timeout).await.map(|()| self.counts)
    }

    async fn handle(
        &mut self,
        step: Step,
        route: &mut impl FnMut(Record<'_>, &mut Emitter),
    ) -> Result<()> {
        match step {
            Step::Input(Event::Records(batch)) => {
                let sent = self.forward(&batch, route).await;
                self.transformer.absorb(sent)?;
            }
            Step::Input(Event::Assigned(partitions)) => self.open_lanes(partitions).await?,
            Step::Input(Event::Revoking(partitions) | Event::Lost(partitions)) => {
                self.lanes.retain(|input, _| !partitions.contains(input));
            }
            Step::Committing => {
                let sent = self.announce().await;
                self.transformer.absorb(sent)?;
                self.mark_lanes()?;
            }
            Step::Committed => {
                self.counts.add(std::mem::take(&mut self.uncommitted));
                self.watch_others();
            }
            Step::Rewound(_) => {
                self.uncommitted = StageStats::default();
                self.lanes.clear();
                self.open_lanes(self.transformer.assignment()).await?;
            }
            _ => {}
        }
        Ok(())
    }

    async fn forward(
        &mut self,
        batch: &Batch,
        route: &mut impl FnMut(Record<'_>, &mut Emitter),
    ) -> Result<()> {
        let Some(slot) = self.lanes.get_mut(batch.partition()) else {
            return Ok(());
        };
        let counts = &mut self.uncommitted;
        counts.read += batch.len() as u64;
        for (record, time) in batch.timed() {
            let Some(millis) = time.millis() else {
                match time {
                    RecordTime::FarFuture(_) => counts.far_future += 1,
                    _ => counts.skipped += 1,
                }
                continue;
            };
            self.emitter.clear();
            self.emitter.timestamp = millis;
            route(record, &mut self.emitter);
            match self.emitter.send(&mut slot.lane).await? {
                0 => counts.skipped += 1,
                sent => {
                    counts.written += sent;
                    counts.late += u64::from(is_behind(millis, slot.watermark));
                }
            }
        }
        let progress = self.transformer.reader().time_progress(batch.partition());
        slot.watermark = progress.map_or(NO_WATERMARK, |progress| progress.watermark);
        Ok(())
    }

    async fn open_lanes(&mut self, inputs: Vec<TopicPartition>) -> Result<()> {
        if !self.plan.is_bounded()
            && inputs
                .iter()
                .any(|input| self.plan.lane_of(input).is_none())
        {
            let plan = self.job.agree().await?;
            if plan.run != self.plan.run {
                let message = format!(
                    "other copies in group `{}` have begun run {}; restart this one to join it",
                    self.group_id, plan.run
                );
                return Err(Error::new(ErrorKind::Fenced, message).fatal());
            }
            self.writer.grow(plan.lanes.len() as u32);
            self.plan = plan;
        }
        for input in inputs {
            let index = match self.plan.lane_of(&input) {
                Some(index) => index,
                None if self.plan.is_bounded() => continue,
                None => {
                    let message = format!(
                        "{input} has no lane; give every copy the same `topics` and no pattern"
                    );
                    return Err(Error::config(message).at(&input));
                }
            };
            let lane = self
                .writer
                .lane(index, self.transformer.committed(&input).as_ref())
                .await?;
            let watermark = lane.watermark();
            if !lane.is_finished() {
                self.transformer
                    .reader()
                    .restore_watermark(&input, watermark);
            }
            self.lanes.insert(input, Slot { lane, watermark });
        }
        Ok(())
    }

    /// Held lanes announce like any other, or they would stall the readers.
    async fn announce(&mut self) -> Result<()> {
        // Lanes wake before any watermark rises, or readers would pass their backlog.
        for (input, slot) in &mut self.lanes {
            let progress = self.transformer.reader().time_progress(input);
            if progress.is_some_and(|progress| progress.activity == Activity::Active)
                && self.transformer.processed(input).is_some()
            {
                slot.lane.announce(NO_WATERMARK, Activity::Active).await?;
            }
        }
        for (input, slot) in &mut self.lanes {
            // A marker is fenced only through its lane's offset, so it waits until there is one.
            let progress = self.transformer.reader().time_progress(input);
            if let (Some(progress), Some(_)) = (progress, self.transformer.processed(input)) {
                slot.lane
                    .announce(progress.watermark, progress.activity)
                    .await?;
            }
        }
        Ok(())
    }

    fn mark_lanes(&mut self) -> Result<()> {
        self.transformer.promote();
        for (input, slot) in &self.lanes {
            if let Some(processed) = self.transformer.processed(input) {
                self.transformer
                    .mark(input, slot.lane.checkpoint(processed))?;
            }
        }
        Ok(())
    }

    fn watch_others(&mut self) {
        let finished = self.lanes.values().all(|slot| slot.lane.is_finished());
        if finished && self.others.is_none() && self.plan.is_bounded() {
            let done = Promise::DONE.save(self.plan.run);
            let inputs = self
                .plan
                .lanes
                .iter()
                .map(|(input, _)| input.clone())
                .collect();
            let is_done = move |_: &TopicPartition, at: &Checkpoint| at.metadata() == done;
            self.others = Some(committed_done(
                &self.job.client,
                &self.group_id,
                inputs,
                is_done,
            ));
        }
    }
}

impl fmt::Debug for ShuffleStage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShuffleStage")
            .field("group_id", &self.group_id)
            .field("inputs", &self.lanes.keys())
            .finish_non_exhaustive()
    }
}
