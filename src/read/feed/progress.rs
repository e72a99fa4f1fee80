//! What counts as processed in the partitions that a group has given this member. No I/O.
//!
//! A delivered batch counts only on the application's word: it comes back for more, commits, marks
//! or acknowledges. Nothing else does, closing least of all, since that is where a failed or
//! cancelled handler ends up.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use super::pace::Pace;
use crate::actors::fetch::{Event, ResetCause};
use crate::actors::group::{Ack, Offsets, Tenure, Unacked, due, not_assigned};
use crate::base::error::{Error, Result};
use crate::base::types::{Checkpoint, TopicPartition};
use crate::protocol::record::Batch;

#[derive(Default)]
pub(crate) struct Progress {
    /// Only a mark counts.
    explicit_marks: bool,
    /// What the application has been told is its own.
    owned: HashMap<TopicPartition, Owned>,
    /// The batch that the application has now.
    delivered: Option<(Arc<Tenure>, Checkpoint)>,
    /// `None` for an application that can stop between any two records.
    pace: Option<Pace>,
    /// The size of the last delivery, and when it was made.
    timing: Option<(usize, Instant)>,
    /// `None` outside a group.
    unacked: Option<Arc<Unacked>>,
    /// Starts that were looked up for `Assigned`, and that a seek can still replace.
    proposed: HashMap<TopicPartition, i64>,
    /// Partitions that deliver nothing until they have a commit, since the next owner would
    /// otherwise look up a later start.
    unanchored: HashSet<TopicPartition>,
}

struct Owned {
    tenure: Arc<Tenure>,
    /// The first position in this tenure. A rewind with nothing committed comes back here, since
    /// looking up "latest" again would skip records.
    origin: Option<i64>,
    /// The end of the last batch.
    delivered_to: Option<i64>,
}

impl Owned {
    /// Takes the first position, and has it committed unless the application has marked another.
    fn begin_at(&mut self, start: i64) {
        if self.origin.is_none() {
            self.origin = Some(start);
            if self.tenure.processed().is_none() {
                self.tenure.mark(Checkpoint::new(start));
            }
        }
    }
}

impl Progress {
    pub fn new(explicit_marks: bool, pace: Option<Pace>, max_unacked: usize) -> Self {
        Self {
            explicit_marks,
            pace,
            unacked: Some(Unacked::new(max_unacked)),
            ..Self::default()
        }
    }

    /// The application says that it is done with the last batch.
    pub fn finish_batch(&mut self) {
        self.adopt_starts();
        if let Some((tenure, end)) = self.delivered.take().filter(|_| !self.explicit_marks) {
            tenure.mark(end);
        }
        if let (Some(pace), Some((records, since))) = (&mut self.pace, self.timing.take()) {
            pace.observe(records, since.elapsed());
        }
    }

    /// The application has had its chance to move the partitions that it was last assigned.
    pub fn adopt_starts(&mut self) {
        if self.proposed.is_empty() {
            return;
        }
        for (partition, start) in std::mem::take(&mut self.proposed) {
            if let Some(owned) = self.owned.get_mut(&partition) {
                owned.begin_at(start);
            }
        }
    }

    /// The most records that the application can be trusted to get through in time. It is 0
    /// while too many are unacknowledged, and `waker` is woken when that changes.
    pub fn delivery_size(&self, waker: &Waker) -> usize {
        let room = self.unacked.as_ref().map_or(usize::MAX, |u| u.room(waker));
        room.min(self.pace.as_ref().map_or(usize::MAX, Pace::size))
    }

    /// In order. Includes those announced as revoking, until the next poll.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        let mut partitions: Vec<_> = self.owned.keys().cloned().collect();
        partitions.sort();
        partitions
    }

    /// What was committed when the partition was assigned or rewound, or this member's last commit since.
    pub fn committed(&self, partition: &TopicPartition) -> Option<Checkpoint> {
        self.owned.get(partition)?.tenure.committed()
    }

    pub fn tenure(&self, partition: &TopicPartition) -> Option<Arc<Tenure>> {
        Some(self.owned.get(partition)?.tenure.clone())
    }

    /// What a commit would send now.
    pub fn processed(&self, partition: &TopicPartition) -> Option<Checkpoint> {
        self.owned.get(partition)?.tenure.processed()
    }

    /// Sets what the next commit sends, in place of the last batch's end.
    pub fn mark(&mut self, partition: &TopicPartition, checkpoint: Checkpoint) -> Result<()> {
        if checkpoint.offset() < 0 {
            let message = format!("cannot commit a negative offset for {partition}");
            return Err(Error::usage(message).at(partition));
        }
        self.take_back(partition)?.mark(checkpoint);
        Ok(())
    }

    pub fn track(&mut self, batch: &Batch) -> Result<Vec<Ack>> {
        let is_last = |(tenure, end): &mut (Arc<Tenure>, Checkpoint)| {
            tenure.partition() == batch.partition() && end.offset() == batch.next_offset()
        };
        let last = self.delivered.take_if(is_last).zip(self.unacked.as_ref());
        let ((tenure, end), unacked) = last.ok_or_else(|| {
            Error::usage(
                "only the batch from the last poll can be tracked, once, before any commit or mark",
            )
        })?;
        let offsets = batch.iter().map(|record| record.offset());
        let acks = Ack::track(&tenure, unacked, offsets, batch.leader_epoch());
        tenure.mark(end);
        Ok(acks)
    }

    /// What is processed and not known to be committed, or due to be renewed; with `all`, everything that is processed.
    pub fn offsets(&self, all: bool) -> Offsets {
        let processed = |tenure: &Arc<Tenure>| Some((tenure.clone(), tenure.processed()?));
        match all {
            true => self.tenures().filter_map(processed).collect(),
            false => due(self.tenures(), true, true),
        }
    }

    pub(super) fn tenures(&self) -> impl Iterator<Item = &Arc<Tenure>> {
        self.owned.values().map(|owned| &owned.tenure)
    }

    /// The offsets found at the broker that cover all that was delivered, and that lie no further
    /// than `position`. The application has no reason to commit another for those partitions.
    pub(super) fn take_settled(
        &self,
        position: impl Fn(&TopicPartition) -> Option<i64>,
    ) -> Offsets {
        let settled = self.owned.iter().filter_map(|(partition, owned)| {
            let found = owned.tenure.take_found()?;
            let at = Some(found.offset());
            (owned.delivered_to <= at && at <= position(partition))
                .then(|| (owned.tenure.clone(), found))
        });
        settled.collect()
    }

    pub(super) fn owns(&self, partition: &TopicPartition) -> bool {
        self.owned.contains_key(partition)
    }

    pub(super) fn add(&mut self, tenure: Arc<Tenure>, committed: Option<Checkpoint>) {
        let origin = committed.as_ref().map(Checkpoint::offset);
        tenure.restart(committed.clone());
        // A member that never lives long enough for a round of renewals must still keep it alive.
        tenure.set_found(committed);
        self.owned.insert(
            tenure.partition().clone(),
            Owned {
                tenure,
                origin,
                delivered_to: None,
            },
        );
    }

    pub(super) fn remove(&mut self, partition: &TopicPartition) {
        self.owned.remove(partition);
        self.proposed.remove(partition);
        self.unanchored.remove(partition);
    }

    pub(super) fn propose_start(&mut self, partition: &TopicPartition, start: i64) {
        self.proposed.insert(partition.clone(), start);
    }

    /// Whether it has neither a commit nor a position.
    pub(super) fn is_unplaced(&self, partition: &TopicPartition) -> bool {
        (self.owned.get(partition)).is_some_and(|owned| owned.origin.is_none())
    }

    pub(super) fn await_anchor(&mut self, partition: &TopicPartition) {
        self.unanchored.insert(partition.clone());
    }

    pub(super) fn awaits_anchors(&self) -> bool {
        !self.unanchored.is_empty()
    }

    /// The partitions that waited for a commit, and need wait no longer.
    pub(super) fn take_anchored(&mut self) -> Vec<TopicPartition> {
        // A negative offset cannot be committed, and only reading reports it.
        let is_free =
            |o: &Owned| o.tenure.committed().is_some() || o.origin.is_some_and(|at| at < 0);
        let free = (self.unanchored).extract_if(|p| self.owned.get(p).is_none_or(is_free));
        free.collect()
    }

    /// What to commit for the partitions that wait, where that is known. A commit that has been sent
    /// may have arrived, so its offset takes the place of the start, which would undo it.
    pub(super) fn anchors(&self) -> impl Iterator<Item = (Arc<Tenure>, Checkpoint)> {
        self.unanchored.iter().filter_map(|partition| {
            let Owned { tenure, origin, .. } = self.owned.get(partition)?;
            let offset = tenure.submitted().map(|at| at.offset()).or(*origin)?;
            let is_owed = tenure.is_live() && tenure.committed().is_none() && offset >= 0;
            is_owed.then(|| (tenure.clone(), Checkpoint::new(offset)))
        })
    }

    /// The last batch no longer counts, so that seeking back to retry it is safe.
    pub(super) fn handle_seek(
        &mut self,
        partition: &TopicPartition,
        to: Option<i64>,
    ) -> Result<()> {
        let tenure = self.take_back(partition)?;
        tenure.handle_seek(to);
        self.proposed.remove(partition);
        // No event announces a position that is a number already.
        if let (Some(offset), Some(owned)) = (to, self.owned.get_mut(partition))
            && self.unanchored.contains(partition)
        {
            match offset {
                0.. => owned.begin_at(offset),
                _ => owned.origin = owned.origin.or(to),
            }
        }
        if let Some(offset @ 0..) = to.filter(|_| !self.explicit_marks) {
            tenure.mark(Checkpoint::new(offset));
        }
        Ok(())
    }

    pub(super) fn forget_batch(&mut self) {
        self.delivered = None;
    }

    /// Forgets the partition's marks, and says where to read it from.
    pub(super) fn rewind(
        &self,
        partition: &TopicPartition,
        committed: Option<Checkpoint>,
    ) -> Option<Checkpoint> {
        let Owned { tenure, origin, .. } = self.owned.get(partition)?;
        tenure.restart(committed.clone());
        let start = committed.or(origin.map(Checkpoint::new))?;
        tenure.mark(start.clone());
        Some(start)
    }

    pub(super) fn set_unsaved(&self, partition: &TopicPartition) {
        if let Some(owned) = self.owned.get(partition) {
            owned.tenure.set_unsaved();
        }
    }

    /// `leader_epoch` finds that of a partition's last record.
    pub(super) fn handle_event(
        &mut self,
        event: &Event,
        leader_epoch: impl FnOnce(&TopicPartition) -> Option<i32>,
    ) {
        let (partition, from) = match event {
            Event::Records(batch) => (batch.partition(), batch.first_offset()),
            Event::Progress {
                partition,
                position,
            }
            | Event::Reset {
                partition,
                position,
                ..
            } => (partition, *position),
            _ => return,
        };
        let Some(owned) = self.owned.get_mut(partition) else {
            return;
        };
        match *event {
            Event::Reset {
                cause: ResetCause::Recreated,
                ..
            } => {
                owned.tenure.restart(None);
                owned.origin = None;
                owned.begin_at(from);
            }
            // Going back to the start must meet the same gap again.
            Event::Reset { from, .. } => {
                owned.tenure.handle_reset();
                owned.begin_at(from);
            }
            _ => owned.begin_at(from),
        }
        let tenure = &owned.tenure;
        if let Event::Records(batch) = event {
            self.delivered = Some((tenure.clone(), batch.checkpoint()));
            owned.delivered_to = Some(batch.next_offset());
            self.timing = Some((batch.len(), Instant::now()));
        } else if !self.explicit_marks {
            tenure.mark(Checkpoint::new(from).with_leader_epoch(leader_epoch(partition)));
        }
    }

    /// Makes the last batch not count, if it is this partition's.
    fn take_back(&mut self, partition: &TopicPartition) -> Result<Arc<Tenure>> {
        self.delivered
            .take_if(|(tenure, _)| tenure.partition() == partition);
        let tenure = self.owned.get(partition).map(|owned| owned.tenure.clone());
        tenure.ok_or_else(|| not_assigned(partition))
    }
}
