//! Inputs that are themselves shuffles, written by Flink. Such a partition's watermark is the lowest
//! of its writers', whose table is saved with the lane's own promise. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::error::Result;
use crate::base::types::{Checkpoint, TopicPartition};
use crate::protocol::record::Batch;
use crate::read::time::END_OF_TIME;
use crate::stream::shuffle::frame::refusal;
use crate::stream::shuffle::marker::Marker;
use crate::stream::shuffle::merge::Merge;
use crate::stream::shuffle::outbox::Promise;

/// The offsets of the markers in one batch that raise its partition's watermark, each with the
/// result. The end of time is not among them: that ends the lane at the next commit.
pub(crate) type Rises = Arc<[(i64, i64)]>;

pub(crate) struct FlinkInputs {
    /// By topic.
    lanes: BTreeMap<Arc<str>, u32>,
    held: BTreeMap<TopicPartition, Merge>,
}

impl FlinkInputs {
    pub(super) fn new(lanes: BTreeMap<Arc<str>, u32>) -> Self {
        let held = BTreeMap::new();
        Self { lanes, held }
    }

    /// False for any other input. Without a saved table, time waits for every writer's next marker.
    pub(super) fn open(&mut self, input: &TopicPartition, committed: Option<&Checkpoint>) -> bool {
        let Some(&lanes) = self.lanes.get(input.topic()) else {
            return false;
        };
        // Flink's markers do not say how many partitions there are, so any count will do.
        let mut merge = Merge::new(1, lanes, 0);
        if let Some(at) = committed {
            let table = Promise::table_in(at.metadata()).unwrap_or_default();
            merge.restore(table, at.offset()).ok();
        }
        self.held.insert(input.clone(), merge);
        true
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&TopicPartition) -> bool) {
        self.held.retain(|input, _| keep(input));
    }

    /// Comes once for each batch, in order, and no commit before its records are done. That lets
    /// stretches of it be read side by side. `None` for any other input.
    pub fn take_markers(&mut self, batch: &Batch) -> Result<Option<Rises>> {
        let partition = batch.partition();
        let Some(merge) = self.held.get_mut(partition) else {
            return Ok(None);
        };
        let mut rises = Vec::new();
        for record in batch {
            let Ok(marker) = Marker::decode(record.value().unwrap_or_default(), None) else {
                continue;
            };
            let (before, offset) = (merge.watermark(), record.offset());
            let applied = merge.apply(marker, record.timestamp());
            applied.map_err(|fault| refusal(partition, offset, fault))?;
            let after = merge.watermark();
            rises.extend((after > before && after != END_OF_TIME).then_some((offset, after)));
        }
        Ok(Some(rises.into()))
    }

    /// Those whose writers have all finished.
    pub(super) fn ended(&self) -> impl Iterator<Item = &TopicPartition> {
        let ended =
            |(input, merge): (_, &Merge)| (merge.watermark() == END_OF_TIME).then_some(input);
        self.held.iter().filter_map(ended)
    }

    pub(super) fn save(&self, input: &TopicPartition, offset: i64) -> Option<String> {
        Some(self.held.get(input)?.save(offset, true))
    }
}
