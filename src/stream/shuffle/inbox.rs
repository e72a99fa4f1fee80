//! One shuffle partition on the reading side: batches in; records and watermarks out, in order.
//!
//! To put it over a consumer:
//!
//! 1. On assignment, make an [`Inbox`] from the committed checkpoint. If it
//!    [`is_rescanning`](Inbox::is_rescanning), seek the partition to `Start::Earliest`.
//! 2. Give it the partition's batches ([`push`](Inbox::push)) and bare positions
//!    ([`advance`](Inbox::advance)). After each, and once at the start, call
//!    [`next_step`](Inbox::next_step) until it has no more.
//! 3. Commit [`checkpoint`](Inbox::checkpoint), never the consumer's own position. After an abort,
//!    make a new inbox from what was committed.
//! 4. While it [`is_checking`](Inbox::is_checking), look up the ends that it asks for.
//! 5. Report [`reset`](Inbox::reset)s, and [`audit`](Inbox::audit) while caught up, so that lost
//!    markers give an error and not a hang.

mod audit;
#[cfg(test)]
pub(super) mod tests;

use std::collections::VecDeque;
use std::sync::Arc;

use self::audit::Audit;
use super::frame::{self, Fault, Frame};
use super::marker::Marker;
use super::merge::{Merge, Unusable};
use super::records::ShuffleBatch;
use super::topic::ShuffleTopic;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::room::enqueue;
use crate::base::types::{Checkpoint, TopicPartition};
use crate::protocol::record::{Batch, Record};
use crate::read::feed::Ends;
use crate::read::time::{END_OF_TIME, NO_WATERMARK};
use crate::stream::engine::Goal;

/// What a reader knows of a shuffle before it has read any of it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    /// How many partitions the topic has.
    pub partitions: u32,
    /// 0 leaves it to the markers, which only Flink's cannot tell.
    pub lanes: u32,
    /// Markers and saved state of earlier runs are ignored, so their end is not taken for this one's.
    pub run: u64,
}

impl Layout {
    /// The end of each shuffle's run, in every partition.
    pub fn goal(shuffles: Vec<(ShuffleTopic, Self)>) -> Goal {
        Goal {
            partitions: shuffles
                .iter()
                .flat_map(|(topic, _)| topic.partitions())
                .collect(),
            is_done: Arc::new(move |partition, at| {
                let mut own = shuffles
                    .iter()
                    .filter(|(topic, _)| topic.name() == partition.topic());
                own.any(|(_, layout)| Inbox::is_done_at(*layout, at))
            }),
            is_input: is_data,
            remedy: "give the reader the writers' new run number".into(),
        }
    }
}

#[derive(Debug)]
pub(crate) enum Portion {
    Records(ShuffleBatch),
    /// Strictly above the last of this run; `i64::MAX` when every lane is done.
    Watermark(i64),
    /// The writers began again, and so does event time.
    NewRun(u64),
}

#[derive(Debug)]
pub(crate) struct Inbox {
    partition: TopicPartition,
    merge: Merge,
    queue: VecDeque<Batch>,
    /// Past everything that has been taken off the queue.
    position: Option<Checkpoint>,
    /// Where the partition stands once the queue is empty, if that is past its last batch.
    beyond_queue: Option<i64>,
    /// The committed checkpoint, while the markers before it are being read again.
    rescan_to: Option<Checkpoint>,
    /// The run and the watermark last returned.
    delivered: (u64, i64),
    /// Whether the end of this run has been returned, or was committed as done. The table can get
    /// there first, and a job whose checkpoints all say that they are done ends at once.
    has_given_end: bool,
    /// Whether some reader has been here before, so that there must have been markers.
    resumed: bool,
    audit: Audit,
    /// Whether the first record in the queue has been refused.
    stuck: bool,
}

impl Inbox {
    /// Resumes from `committed`, or starts at the beginning. The saved watermark is delivered again.
    pub fn new(
        partition: TopicPartition,
        layout: Layout,
        committed: Option<&Checkpoint>,
    ) -> Result<Self> {
        let mut merge = Merge::new(layout.partitions, layout.lanes, layout.run);
        let restored = committed.map_or(Ok(()), |at| merge.restore(at.metadata(), at.offset()));
        let refusal = |problem: String| {
            let message = format!("the state saved for shuffle partition {partition} {problem}");
            Err(Error::new(ErrorKind::Corrupt, message).at(&partition))
        };
        let rescan_to = match restored {
            Ok(()) => None,
            Err(Unusable::Lost) => committed.filter(|at| at.offset() > 0).cloned(),
            Err(Unusable::Version(version)) => {
                return refusal(format!(
                    "has the unknown version {version:?}; upgrade this reader"
                ));
            }
            Err(Unusable::Partitions(saved)) => {
                let found = layout.partitions;
                return refusal(
                    Fault::Partitions {
                        written: saved,
                        found,
                    }
                    .to_string(),
                );
            }
        };
        let has_given_end = merge.watermark() == END_OF_TIME;
        merge.settle();
        if let Some(at) = &rescan_to {
            tracing::warn!(%partition, offset = at.offset(), "no shuffle state is saved with the offset; reading the markers before it again");
        }
        Ok(Self {
            position: committed.filter(|_| rescan_to.is_none()).cloned(),
            delivered: (merge.run(), NO_WATERMARK),
            has_given_end,
            partition,
            merge,
            queue: VecDeque::new(),
            beyond_queue: None,
            resumed: committed.is_some_and(|at| at.offset() > 0),
            audit: Audit::NotDue,
            stuck: false,
            rescan_to,
        })
    }

    /// Whether the checkpoint had no usable state, so that the partition must be read from its
    /// start. Nothing before the checkpoint is delivered.
    pub fn is_rescanning(&self) -> bool {
        self.rescan_to.is_some()
    }

    pub fn push(&mut self, batch: Batch) {
        self.beyond_queue = None;
        enqueue(&mut self.queue, batch);
    }

    /// Notes that the partition's position moved with no records.
    pub fn advance(&mut self, position: i64) {
        self.beyond_queue = Some(position);
    }

    /// Notes that the position jumped because the log changed, and gives the error to report.
    pub fn reset(&mut self, from: i64, position: i64) -> Error {
        self.advance(position);
        let partition = &self.partition;
        let message = format!(
            "shuffle partition {partition} lost records and markers to retention, truncation or \
             deletion, and jumps from offset {from} to {position}; results may be incomplete, and the \
             watermark may not move until the writers start a new run"
        );
        Error::new(ErrorKind::OffsetOutOfRange, message).at_offset(partition, from)
    }

    /// What follows from the batches pushed so far. A faulty record gives the same error at every
    /// call, until it is [skipped](Self::skip).
    pub fn next_step(&mut self) -> Result<Option<Portion>> {
        loop {
            if self.queue.is_empty()
                && let Some(offset) = self.beyond_queue.take()
            {
                let epoch = self.position.as_ref().and_then(Checkpoint::leader_epoch);
                self.position = Some(Checkpoint::new(offset).with_leader_epoch(epoch));
            }
            let next = self.queue.front().map(Batch::first_offset);
            let next = next.or(self.position.as_ref().map(Checkpoint::offset));
            if let Some(at) = self.rescan_to.take_if(|at| next >= Some(at.offset())) {
                self.position = self
                    .position
                    .take()
                    .filter(|own| own.offset() > at.offset())
                    .or(Some(at));
            }
            if let Some(step) = self.time_step() {
                return Ok(Some(step));
            }
            let Some(batch) = self.queue.front() else {
                return Ok(None);
            };

            let end = self.rescan_to.as_ref().map_or(i64::MAX, Checkpoint::offset);
            let records = batch
                .iter()
                .take_while(|record| record.offset() < end && is_data(record))
                .count();
            if records == 0 {
                self.take_marker()?;
            } else if let Some(batch) = self.take(records).filter(|_| !self.is_rescanning()) {
                return Ok(Some(Portion::Records(ShuffleBatch {
                    batch,
                    partition_watermark: self.delivered.1,
                    watermark: self.delivered.1,
                })));
            }
        }
    }

    /// Takes back the last records returned, from the `kept`th on, to return them again.
    pub fn put_back(&mut self, ShuffleBatch { mut batch, .. }: ShuffleBatch, kept: usize) {
        let Some(rest) = (if kept == 0 {
            Some(batch)
        } else {
            batch.split_off(kept)
        }) else {
            return;
        };
        let before = Checkpoint::new(rest.first_offset());
        self.position = Some(before.with_leader_epoch(rest.leader_epoch()));
        self.queue.push_front(rest);
    }

    /// Whether records are waiting in it.
    pub fn has_backlog(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Whether time is waiting for idle lanes to be checked.
    pub fn is_checking(&mut self) -> bool {
        self.merge.is_checking()
    }

    /// The inputs whose ends must be looked up, after this call, for time to pass their idle lanes.
    pub fn begin_check(&mut self) -> Vec<TopicPartition> {
        self.merge.begin_check()
    }

    pub fn handle_ends(&mut self, ends: &Ends) {
        self.merge.handle_ends(ends);
    }

    /// Passes over the record that [`next_step`](Self::next_step) has just refused.
    pub fn skip(&mut self) {
        if std::mem::take(&mut self.stuck) {
            self.take(1);
        }
    }

    /// Covers exactly the steps returned so far. `None` until the partition has a position.
    pub fn checkpoint(&self) -> Option<Checkpoint> {
        self.checkpoint_with(true)
    }

    /// As [`checkpoint`](Self::checkpoint), for a reader that may not be `through` with the last watermark.
    pub fn checkpoint_with(&self, through: bool) -> Option<Checkpoint> {
        if self.is_rescanning() {
            return self.rescan_to.clone();
        }
        let position = self.position.clone()?;
        let through = through && self.has_given_end;
        let state = self.merge.save(position.offset(), through);
        Some(position.with_metadata(state))
    }

    /// The run and the watermark last returned.
    pub fn delivered(&self) -> (u64, i64) {
        self.delivered
    }

    /// Whether the last watermark, which says that every lane has finished, has been returned.
    pub fn is_done(&self) -> bool {
        self.delivered.1 == END_OF_TIME
    }

    /// Whether only watermarks are left before the end.
    pub fn is_ending(&self) -> bool {
        self.merge.watermark() == END_OF_TIME && !self.is_done() && !self.is_rescanning()
    }

    /// Whether this reader or an earlier one has been given the end.
    pub fn has_given_end(&self) -> bool {
        self.has_given_end
    }

    /// Whether a checkpoint, perhaps another member's, was taken after its partition was done.
    pub fn is_done_at(layout: Layout, checkpoint: &Checkpoint) -> bool {
        let mut merge = Merge::new(layout.partitions, 0, layout.run);
        merge
            .restore(checkpoint.metadata(), checkpoint.offset())
            .is_ok()
            && merge.watermark() == END_OF_TIME
    }

    /// The lanes that must move before the watermark can.
    pub fn waiting_for(&self) -> impl Iterator<Item = u32> {
        self.merge.waiting_for()
    }

    fn time_step(&mut self) -> Option<Portion> {
        if self.is_rescanning() {
            return None;
        }
        let (run, watermark) = (
            self.merge.run(),
            self.merge.watermark_after(self.delivered.1),
        );
        if run > self.delivered.0 {
            (self.delivered, self.has_given_end) = ((run, NO_WATERMARK), false);
            return Some(Portion::NewRun(run));
        }
        (watermark > self.delivered.1).then(|| {
            (self.delivered.1, self.has_given_end) = (watermark, watermark == END_OF_TIME);
            Portion::Watermark(watermark)
        })
    }

    fn take_marker(&mut self) -> Result<()> {
        if let Some(record) = self.queue.front().and_then(|batch| batch.iter().next()) {
            let applied = Marker::read(record)
                .and_then(|marker| self.merge.apply(marker, record.timestamp()));
            // A foreign record that a rescan meets has been skipped before.
            if let Err(fault) = applied
                && !(self.is_rescanning() && fault.is_foreign())
            {
                self.stuck = true;
                return Err(frame::refusal(&self.partition, record.offset(), fault));
            }
        }
        self.take(1);
        Ok(())
    }

    /// Takes records off the first batch.
    fn take(&mut self, count: usize) -> Option<Batch> {
        let mut batch = self.queue.pop_front()?;
        if let Some(rest) = batch.split_off(count) {
            self.queue.push_front(rest);
        }
        self.position = Some(batch.checkpoint());
        Some(batch)
    }
}

#[inline]
fn is_data(record: &Record<'_>) -> bool {
    matches!(
        record.value().map(Frame::decode),
        Some(Ok(Frame::Record { .. }))
    )
}
