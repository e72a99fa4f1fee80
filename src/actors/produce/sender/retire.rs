//! Letting go of the topics that have no handle and no records left.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::{Membership, Outgoing, Partition, Sender};
use crate::actors::produce::errand::Errand;
use crate::actors::produce::sequence::{Mode, Origin, Pipeline, ProducerEpoch};
use crate::actors::produce::tray::Tray;
use crate::base::types::TopicPartition;

/// A sweep looks at every topic, so handles that are dropped in a row share one.
const SWEEP_AFTER: Duration = Duration::from_millis(250);
/// With more sequences than this to remember, the producer takes a new epoch and forgets them.
const REMEMBERED: usize = 1024;

pub(super) struct Retired {
    /// Were a partition to start from zero under the same epoch, the broker would drop its records
    /// as duplicates. The topic's id tells whether it is still the same log.
    sequences: HashMap<TopicPartition, (Pipeline<Outgoing>, Uuid)>,
    capacity: usize,
    sweep_at: Option<Instant>,
    /// How long a topic outlasts a send that named it.
    grace: Duration,
}

impl Retired {
    pub fn new(grace: Duration, origin: Origin) -> Self {
        Self {
            sequences: HashMap::new(),
            capacity: if origin.forgetful { 0 } else { REMEMBERED },
            sweep_at: None,
            grace,
        }
    }

    pub fn take(&mut self, partition: &TopicPartition) -> Option<(Pipeline<Outgoing>, Uuid)> {
        self.sequences.remove(partition)
    }

    /// Transactions have moved on to `identity`, under which other sequences mean nothing.
    pub fn keep_only(&mut self, identity: ProducerEpoch) {
        (self.sequences).retain(|_, (pipeline, _)| pipeline.last_identity() == Some(identity));
    }
}

impl Sender {
    /// Drops the unused topics if it is time, and returns when it will next be.
    pub(super) fn sweep(&mut self, now: Instant) -> Option<Instant> {
        if self.retired.sweep_at.take_if(|at| *at <= now).is_some() {
            self.retire_unused(now);
        }
        if self.shared.topics.needs_sweep() {
            self.retired.sweep_at.get_or_insert(now + SWEEP_AFTER);
        }
        self.retired.sweep_at
    }

    fn retire_unused(&mut self, now: Instant) {
        let mut announced: Option<HashSet<usize>> = None;
        let is_busy = |tray: &Tray| {
            // Read only now that the handles are known to be gone, so that it has their last batches.
            let announced = announced.get_or_insert_with(|| {
                let inbox = self.shared.inbox.lock();
                inbox.trays.iter().map(|tray| tray.index).collect()
            });
            let partition = self.partitions.get(tray.index).and_then(Option::as_deref);
            announced.contains(&tray.index) || partition.is_some_and(Partition::is_busy)
        };
        for index in self.shared.topics.sweep(now, self.retired.grace, is_busy) {
            if let Some(partition) = self.partitions.get_mut(index).and_then(Option::take)
                && partition.pipeline.last_identity().is_some()
            {
                let name = partition.tray.partition.clone();
                let sequence = (partition.pipeline, partition.topic_id);
                self.retired.sequences.insert(name, sequence);
            }
        }
        if self.retired.sequences.len() <= self.retired.capacity {
            return;
        }
        if self.mode == Mode::Transactional {
            return drop(self.errands.send(Errand::RenewEpoch));
        }
        for (pipeline, _) in std::mem::take(&mut self.retired.sequences).into_values() {
            if let Some((next, used)) = self.identity.zip(pipeline.last_identity()) {
                self.identity = next.past(used);
            }
        }
    }
}

impl Partition {
    /// Whether anything still refers to it by its index.
    fn is_busy(&self) -> bool {
        self.active
            || !self.pipeline.is_idle()
            || self.in_workshop > 0
            || self.membership == Membership::Asked
    }
}
