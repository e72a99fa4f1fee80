//! A group's committed offsets.

use std::collections::BTreeMap;

use kafka_protocol::messages::TopicName;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::offset_fetch_response::OffsetFetchResponsePartition;
use kafka_protocol::protocol::StrBytes;

use crate::ErrorCode;

type Table = BTreeMap<(TopicName, i32), Commit>;

#[derive(Default)]
pub(super) struct GroupOffsets {
    committed: Table,
    /// Commits inside open transactions, by producer id.
    staged: BTreeMap<i64, Table>,
}

pub(super) struct Commit {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: StrBytes,
}

impl GroupOffsets {
    /// With a producer id, the commit counts only once that producer's transaction commits.
    pub fn store(&mut self, producer_id: Option<i64>, key: (TopicName, i32), commit: Commit) {
        let table = match producer_id {
            Some(id) => self.staged.entry(id).or_default(),
            None => &mut self.committed,
        };
        table.insert(key, commit);
    }

    pub fn end_transaction(&mut self, producer_id: i64, commit: bool) {
        let staged = self.staged.remove(&producer_id);
        self.committed
            .extend(staged.filter(|_| commit).unwrap_or_default());
    }

    pub fn forget(&mut self, topic: &TopicName) {
        for table in self.staged.values_mut().chain([&mut self.committed]) {
            table.retain(|(name, _), _| name != topic);
        }
    }

    pub fn everything(&self) -> Vec<OffsetFetchRequestTopic> {
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        for (topic, index) in self.committed.keys() {
            topics.entry(topic.clone()).or_default().push(*index);
        }
        let requests = topics.into_iter().map(|(name, indexes)| {
            OffsetFetchRequestTopic::default()
                .with_name(name)
                .with_partition_indexes(indexes)
        });
        requests.collect()
    }

    pub fn look_up(
        &self,
        key: &(TopicName, i32),
        require_stable: bool,
    ) -> OffsetFetchResponsePartition {
        let response = OffsetFetchResponsePartition::default()
            .with_partition_index(key.1)
            .with_committed_offset(-1);
        if require_stable && self.staged.values().any(|table| table.contains_key(key)) {
            return response.with_error_code(ErrorCode::UNSTABLE_OFFSET_COMMIT.get());
        }
        match self.committed.get(key) {
            Some(commit) => response
                .with_committed_offset(commit.offset)
                .with_committed_leader_epoch(commit.leader_epoch)
                .with_metadata(Some(commit.metadata.clone())),
            None => response,
        }
    }
}
