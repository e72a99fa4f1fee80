//! What all copies of an application have in common.

use super::inputs::Inputs;
use crate::base::error::Result;
use crate::base::runtime::Task;
use crate::base::types::{Checkpoint, TopicPartition};
use crate::client::Client;
use crate::stream::shuffle::{Layout, committed_done};

pub(super) struct Job {
    pub application: String,
    pub topics: Vec<String>,
    pub count: i32,
    pub layout: Option<Layout>,
    pub bounded: bool,
    pub exactly_once: bool,
}

impl Job {
    pub fn partitions(&self) -> impl Iterator<Item = TopicPartition> {
        (0..self.count).flat_map(|task| self.partitions_of(task))
    }

    pub fn partitions_of(&self, task: i32) -> impl Iterator<Item = TopicPartition> {
        self.topics
            .iter()
            .map(move |topic| TopicPartition::new(topic.as_str(), task))
    }

    /// Ends once every task, here or elsewhere, has committed the end of its input.
    pub fn all_done(&self, client: &Client) -> Task<Result<()>> {
        let layout = self.layout;
        let is_done = move |p: &TopicPartition, at: &Checkpoint| Inputs::is_done_at(layout, p, at);
        committed_done(
            client,
            &self.application,
            self.partitions().collect(),
            is_done,
        )
    }
}
