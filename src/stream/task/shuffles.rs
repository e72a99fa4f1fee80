//! A task's partitions of its shuffles, kept abreast in event time. No I/O.

use crate::base::error::Result;
use crate::base::types::TopicPartition;
use crate::stream::shuffle::{Inbox, Portion};

pub(super) struct Shuffles {
    /// In the order in which the shuffles were named.
    pub inboxes: Vec<(TopicPartition, Inbox)>,
    awaited: Option<usize>,
}

impl Shuffles {
    pub fn new(inboxes: Vec<(TopicPartition, Inbox)>) -> Self {
        Self {
            inboxes,
            awaited: None,
        }
    }

    pub fn inbox(&mut self, partition: &TopicPartition) -> Option<&mut Inbox> {
        let own = self.inboxes.iter_mut().find(|(own, _)| own == partition);
        own.map(|(_, inbox)| inbox)
    }

    /// From the input that is furthest behind, so that saved watermarks come first. One that is
    /// ahead waits while another has lag, since its records would only pile up in the state.
    pub fn next_step(
        &mut self,
        has_lag: &dyn Fn(&TopicPartition) -> bool,
    ) -> Result<Option<(usize, Portion)>> {
        self.awaited = None;
        // A restored end comes after its last watermark. Nothing may happen in between, since the task
        // may have said that it is done.
        if let Some(index) = self.inboxes.iter().position(|(_, inbox)| inbox.is_ending()) {
            return Ok(self.inboxes[index].1.next_step()?.map(|step| (index, step)));
        }
        let mut order = Vec::from_iter(self.watermarks().zip(0..));
        order.sort_unstable();
        let mut lagging = None;
        for (watermark, index) in order {
            if let Some((_, behind)) = lagging.filter(|(at, _)| *at < watermark) {
                self.awaited = Some(behind);
                break;
            }
            let (partition, inbox) = &mut self.inboxes[index];
            if let Some(portion) = inbox.next_step()? {
                return Ok(Some((index, portion)));
            }
            lagging = lagging.or(has_lag(partition).then_some((watermark, index)));
        }
        Ok(None)
    }

    pub fn watermarks(&self) -> impl Iterator<Item = i64> {
        self.inboxes.iter().map(|(_, inbox)| inbox.delivered().1)
    }

    pub fn awaited(&self) -> Option<&TopicPartition> {
        Some(&self.inboxes[self.awaited?].0)
    }
}
