//! `-o stored` without `-G`: a group's offsets, read and moved by one who is not its member.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use handover::{Admin, Checkpoint, Client, Result, TopicPartition};

const COMMIT_INTERVAL: Duration = Duration::from_secs(5);

pub struct Stored {
    admin: Admin,
    group: String,
    printed: BTreeMap<TopicPartition, Checkpoint>,
    committed: Instant,
}

impl Stored {
    pub fn new(client: &Client, group: &str) -> Self {
        Self {
            admin: Admin::new(client),
            group: group.into(),
            printed: BTreeMap::new(),
            committed: Instant::now(),
        }
    }

    /// True if it is time to commit.
    pub fn mark(&mut self, partition: &TopicPartition, checkpoint: Checkpoint) -> bool {
        self.printed.insert(partition.clone(), checkpoint);
        self.committed.elapsed() >= COMMIT_INTERVAL
    }

    /// Cancel safe.
    pub async fn commit(&mut self) -> Result<()> {
        self.committed = Instant::now();
        let printed = self.printed.clone();
        self.admin.set_group_offsets(&self.group, printed).await?;
        self.printed.clear();
        Ok(())
    }
}
