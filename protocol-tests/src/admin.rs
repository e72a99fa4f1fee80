//! Arranging and inspecting a cluster. Each action returns once the live brokers show its effect.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;

use handover::Isolation;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use crate::raw::{self, text, topic_name};
use crate::wait::Pace;
use crate::{Cluster, PATIENCE, unique};

const TIMEOUT_MS: i32 = 50_000;
const GROUP_ID_NOT_FOUND: i16 = 69;
const ELECTION_NOT_NEEDED: i16 = 84;

impl Cluster {
    /// Sends any request straight to one broker.
    pub async fn call<R: Request>(&self, broker: i32, version: i16, request: &R) -> R::Response {
        let reply = self.try_call(broker, version, request).await;
        reply.unwrap_or_else(|error| panic!("API {} on broker {broker}: {error}", R::KEY))
    }

    async fn try_call<R: Request>(
        &self,
        broker: i32,
        version: i16,
        request: &R,
    ) -> io::Result<R::Response> {
        raw::call(&self.address(broker, "DIRECT"), "bed", version, request).await
    }

    async fn call_any<R: Request>(&self, version: i16, request: &R) -> R::Response {
        let mut broker = self.live_brokers()[0];
        // Under ZooKeeper, brokers pass nothing on to the controller.
        if self.has_zookeeper() {
            let metadata = self.metadata_from(broker, &[]).await;
            broker = metadata.expect("metadata").controller_id.0;
        }
        self.call(broker, version, request).await
    }

    /// Creates a topic with a fresh name and up to three replicas.
    pub async fn topic(&self, partitions: i32) -> String {
        self.topic_with(partitions, &[]).await
    }

    /// As [`topic`](Self::topic), with configs such as `cleanup.policy`.
    pub async fn topic_with(&self, partitions: i32, configs: &[(&str, &str)]) -> String {
        let name = unique("topic");
        self.create_topic(&name, partitions, configs).await;
        name
    }

    /// Creates a topic with up to three replicas. Partition 0 is led by broker 1, the next by 2, and so on.
    pub async fn create_topic(&self, name: &str, partitions: i32, configs: &[(&str, &str)]) {
        let count = *self.brokers().end();
        let replicas = |first| (first..first + count.min(3)).map(|n| n % count + 1);
        let placement: Vec<Vec<_>> = (0..partitions).map(|p| replicas(p).collect()).collect();
        self.create_topic_on(name, &placement, configs).await;
    }

    /// Creates a topic with these replicas for each partition, leader first.
    ///
    /// Its `retention.ms` is -1 unless given. Tests write timestamps from 1970, and the broker's
    /// next retention check would delete those records in the middle of one.
    pub async fn create_topic_on(
        &self,
        name: &str,
        replicas: &[Vec<i32>],
        configs: &[(&str, &str)],
    ) {
        use create_topics_request::*;
        let assignments = (0..).zip(replicas).map(|(partition, brokers)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(partition)
                .with_broker_ids(broker_ids(brokers))
        });
        let mut settings = BTreeMap::from([("retention.ms", "-1")]);
        settings.extend(configs.iter().copied());
        let configs = settings.iter().map(|(name, value)| {
            CreatableTopicConfig::default()
                .with_name(text(name))
                .with_value(Some(text(value)))
        });
        let topic = CreatableTopic::default()
            .with_name(topic_name(name))
            .with_num_partitions(-1)
            .with_replication_factor(-1)
            .with_assignments(assignments.collect())
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(TIMEOUT_MS);
        let reply = self.call_any(7, &request).await;
        assert_eq!(reply.topics[0].error_code, 0, "{reply:?}");
        self.await_served(name, replicas.len()).await;
    }

    /// Grows a topic to `total` partitions.
    pub async fn add_partitions(&self, topic: &str, total: i32) {
        let grown = create_partitions_request::CreatePartitionsTopic::default()
            .with_name(topic_name(topic))
            .with_count(total)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![grown])
            .with_timeout_ms(TIMEOUT_MS);
        let reply = self.call_any(3, &request).await;
        assert_eq!(reply.results[0].error_code, 0, "{reply:?}");
        self.await_served(topic, total as usize).await;
    }

    /// Deletes a topic.
    pub async fn delete_topic(&self, topic: &str) {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![topic_name(topic)])
            .with_timeout_ms(TIMEOUT_MS);
        let reply = self.call_any(5, &request).await;
        assert_eq!(reply.responses[0].error_code, 0, "{reply:?}");
        self.await_partitions(topic, <[_]>::is_empty).await;
    }

    /// Moves a partition's log start up to `offset`.
    pub async fn delete_records(&self, topic: &str, partition: i32, offset: i64) {
        use delete_records_request::*;
        let cut = DeleteRecordsPartition::default()
            .with_partition_index(partition)
            .with_offset(offset);
        let cuts = DeleteRecordsTopic::default()
            .with_name(topic_name(topic))
            .with_partitions(vec![cut]);
        let request = DeleteRecordsRequest::default()
            .with_topics(vec![cuts])
            .with_timeout_ms(TIMEOUT_MS);
        let leader = self.leader(topic, partition).await;
        let reply = self.call(leader, 2, &request).await;
        assert_eq!(reply.topics[0].partitions[0].error_code, 0, "{reply:?}");
    }

    /// Changes one config of a topic. Brokers apply it a moment after this returns.
    pub async fn set_topic_config(&self, topic: &str, name: &str, value: &str) {
        use incremental_alter_configs_request::*;
        let config = AlterableConfig::default()
            .with_name(text(name))
            .with_value(Some(text(value)));
        let resource = AlterConfigsResource::default()
            .with_resource_type(2)
            .with_resource_name(text(topic))
            .with_configs(vec![config]);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let reply = self.call_any(1, &request).await;
        assert_eq!(reply.responses[0].error_code, 0, "{reply:?}");
    }

    /// Sets a quota such as `producer_byte_rate` for a client id. Brokers apply it a moment after this returns.
    pub async fn set_quota(&self, client_id: &str, quota: &str, value: f64) {
        use alter_client_quotas_request::*;
        let entity = EntityData::default()
            .with_entity_type(text("client-id"))
            .with_entity_name(Some(text(client_id)));
        let change = OpData::default().with_key(text(quota)).with_value(value);
        let entry = EntryData::default()
            .with_entity(vec![entity])
            .with_ops(vec![change]);
        let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
        let reply = self.call_any(1, &request).await;
        assert_eq!(reply.entries[0].error_code, 0, "{reply:?}");
    }

    /// Makes `broker`, one of the partition's replicas, its leader.
    pub async fn move_leader(&self, topic: &str, partition: i32, broker: i32) {
        let state = &self.partitions(topic).await[partition as usize];
        let mut replicas: Vec<_> = state.replica_nodes.iter().map(|id| id.0).collect();
        assert!(replicas.contains(&broker), "{broker} is not in {state:?}");
        replicas.sort_by_key(|replica| *replica != broker);
        self.reassign(topic, partition, &replicas).await;
        self.elect(topic, partition, 0).await;
        self.await_partitions(topic, |all| all[partition as usize].leader_id == broker)
            .await;
    }

    /// Gives a leaderless partition to a live replica that may lack records.
    pub async fn elect_unclean(&self, topic: &str, partition: i32) {
        self.elect(topic, partition, 1).await;
        self.await_partitions(topic, |all| all[partition as usize].leader_id.0 > 0)
            .await;
    }

    async fn elect(&self, topic: &str, partition: i32, kind: i8) {
        let partitions = elect_leaders_request::TopicPartitions::default()
            .with_topic(topic_name(topic))
            .with_partitions(vec![partition]);
        let request = ElectLeadersRequest::default()
            .with_election_type(kind)
            .with_topic_partitions(Some(vec![partitions]))
            .with_timeout_ms(TIMEOUT_MS);
        let mut pace = Pace::new(PATIENCE);
        loop {
            let reply = self.call_any(2, &request).await;
            let result = &reply.replica_election_results[0].partition_result[0];
            if matches!(result.error_code, 0 | ELECTION_NOT_NEEDED) {
                return;
            }
            pace.wait(&format!("an election: {result:?}")).await;
        }
    }

    /// Moves a partition to these replicas.
    pub async fn reassign(&self, topic: &str, partition: i32, replicas: &[i32]) {
        use alter_partition_reassignments_request::*;
        let replicas = broker_ids(replicas);
        let target = ReassignablePartition::default()
            .with_partition_index(partition)
            .with_replicas(Some(replicas.clone()));
        let targets = ReassignableTopic::default()
            .with_name(topic_name(topic))
            .with_partitions(vec![target]);
        let request = AlterPartitionReassignmentsRequest::default()
            .with_topics(vec![targets])
            .with_timeout_ms(TIMEOUT_MS);
        let reply = self.call_any(0, &request).await;
        assert_eq!(reply.responses[0].partitions[0].error_code, 0, "{reply:?}");
        self.await_partitions(topic, |all| {
            all[partition as usize].replica_nodes == replicas
        })
        .await;
    }

    /// A topic's partitions in order, with leaders and replicas; none if it does not exist.
    pub async fn partitions(&self, topic: &str) -> Vec<MetadataResponsePartition> {
        self.partitions_from(self.live_brokers()[0], topic).await
    }

    /// A partition's leader, or -1.
    pub async fn leader(&self, topic: &str, partition: i32) -> i32 {
        self.partitions(topic).await[partition as usize].leader_id.0
    }

    /// Waits until every live broker's view of the topic's partitions satisfies `condition`.
    pub async fn await_partitions(
        &self,
        topic: &str,
        condition: impl Fn(&[MetadataResponsePartition]) -> bool,
    ) {
        let mut pace = Pace::new(PATIENCE * 2);
        for broker in self.live_brokers() {
            loop {
                let partitions = self.partitions_from(broker, topic).await;
                if condition(&partitions) {
                    break;
                }
                let seen = partitions.first();
                pace.wait(&format!("{topic} to change on {broker}: {seen:?}"))
                    .await;
            }
        }
    }

    async fn await_served(&self, topic: &str, count: usize) {
        self.await_partitions(topic, |all| all.len() == count).await;
        // Metadata names a leader a moment before that broker serves the partition.
        self.end_offsets(topic, Isolation::ReadUncommitted).await;
    }

    /// Each partition's high watermark, or its last stable offset under `ReadCommitted`.
    pub async fn end_offsets(&self, topic: &str, isolation: Isolation) -> Vec<i64> {
        let mut pace = Pace::new(PATIENCE * 2);
        loop {
            if let Some(offsets) = self.try_end_offsets(topic, isolation).await {
                return offsets;
            }
            pace.wait(&format!("the leaders of {topic} to serve")).await;
        }
    }

    /// Waits until no transaction is open in the topic, and so until the last one's markers are written.
    pub async fn await_markers(&self, topic: &str) {
        let mut pace = Pace::new(PATIENCE);
        while self.end_offsets(topic, Isolation::ReadCommitted).await
            != self.end_offsets(topic, Isolation::ReadUncommitted).await
        {
            pace.wait(&format!("the transactions in {topic} to end"))
                .await;
        }
    }

    async fn try_end_offsets(&self, topic: &str, isolation: Isolation) -> Option<Vec<i64>> {
        use list_offsets_request::*;
        let partitions = self.partitions(topic).await;
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for partition in &partitions {
            let latest = ListOffsetsPartition::default()
                .with_partition_index(partition.partition_index)
                .with_timestamp(-1);
            let leader = Some(partition.leader_id.0).filter(|id| *id > 0)?;
            by_leader.entry(leader).or_default().push(latest);
        }
        let mut offsets = vec![0; partitions.len()];
        for (leader, wanted) in by_leader {
            let wanted = ListOffsetsTopic::default()
                .with_name(topic_name(topic))
                .with_partitions(wanted);
            let request = ListOffsetsRequest::default()
                .with_replica_id(BrokerId(-1))
                .with_isolation_level((isolation == Isolation::ReadCommitted).into())
                .with_topics(vec![wanted]);
            let reply = self.try_call(leader, 6, &request).await.ok()?;
            for found in &reply.topics[0].partitions {
                offsets[found.partition_index as usize] =
                    (found.error_code == 0).then_some(found.offset)?;
            }
        }
        (!offsets.is_empty()).then_some(offsets)
    }

    /// The broker that coordinates a group.
    pub async fn group_coordinator(&self, group: &str) -> i32 {
        self.coordinator(0, group).await
    }

    /// The broker that coordinates a transactional id.
    pub async fn transaction_coordinator(&self, transactional_id: &str) -> i32 {
        self.coordinator(1, transactional_id).await
    }

    async fn coordinator(&self, kind: i8, key: &str) -> i32 {
        let request = FindCoordinatorRequest::default()
            .with_key_type(kind)
            .with_key(text(key));
        let mut pace = Pace::new(PATIENCE);
        loop {
            let reply = self.call_any(3, &request).await;
            if reply.error_code == 0 {
                return reply.node_id.0;
            }
            pace.wait(&format!("a coordinator: {reply:?}")).await;
        }
    }

    /// A group's committed offset and metadata for each partition of the topic that has one.
    pub async fn committed(&self, group: &str, topic: &str) -> BTreeMap<i32, (i64, String)> {
        let request = OffsetFetchRequest::default()
            .with_group_id(GroupId(text(group)))
            .with_topics(None);
        let mut pace = Pace::new(PATIENCE);
        loop {
            let coordinator = self.group_coordinator(group).await;
            let reply = self.try_call(coordinator, 7, &request).await;
            if let Ok(reply) = &reply
                && reply.error_code == 0
            {
                let topics = reply.topics.iter().filter(|t| t.name.as_str() == topic);
                return (topics.flat_map(|topic| &topic.partitions))
                    .map(|p| {
                        let metadata = p.metadata.as_deref().unwrap_or_default().into();
                        (p.partition_index, (p.committed_offset, metadata))
                    })
                    .collect();
            }
            pace.wait(&format!("committed offsets: {reply:?}")).await;
        }
    }

    /// Waits until a group's offset in a partition is this one. A transaction's offsets show only once
    /// its markers are written, which is after its commit returns.
    pub async fn await_offset(&self, group: &str, topic: &str, partition: i32, offset: i64) {
        let mut pace = Pace::new(PATIENCE);
        loop {
            let committed = self.committed(group, topic).await;
            if committed
                .get(&partition)
                .is_some_and(|(at, _)| *at == offset)
            {
                return;
            }
            pace.wait(&format!(
                "offset {offset} in {topic}-{partition}: {committed:?}"
            ))
            .await;
        }
    }

    /// Deletes a group and its offsets, as soon as it has no members.
    pub async fn delete_group(&self, group: &str) {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![GroupId(text(group))]);
        let done = |reply: &DeleteGroupsResponse| {
            matches!(reply.results[0].error_code, 0 | GROUP_ID_NOT_FOUND)
        };
        self.insist(group, 2, &request, done).await;
    }

    /// Has the broker expire a group's offsets in these partitions, as soon as the group has no members.
    /// The cluster needs a short `offsets.retention.check.interval.ms`.
    pub async fn expire_offsets(&self, group: &str, topic: &str, partitions: &[i32]) {
        use offset_commit_request::*;
        let mut pace = Pace::new(PATIENCE);
        loop {
            let mut left = self.committed(group, topic).await;
            left.retain(|partition, _| partitions.contains(partition));
            if left.is_empty() {
                return;
            }
            let same = left.iter().map(|(partition, (offset, metadata))| {
                OffsetCommitRequestPartition::default()
                    .with_partition_index(*partition)
                    .with_committed_offset(*offset)
                    .with_committed_metadata(Some(text(metadata)))
            });
            let same = OffsetCommitRequestTopic::default()
                .with_name(topic_name(topic))
                .with_partitions(same.collect());
            // Up to version 4 a commit may name its own retention. The broker's is at least a minute.
            let request = OffsetCommitRequest::default()
                .with_group_id(GroupId(text(group)))
                .with_retention_time_ms(0)
                .with_topics(vec![same]);
            let done = |reply: &OffsetCommitResponse| {
                reply.topics[0].partitions.iter().all(|p| p.error_code == 0)
            };
            self.insist(group, 4, &request, done).await;
            pace.wait(&format!("the offsets of {group} to expire"))
                .await;
        }
    }

    /// Sends a request to a group's coordinator until the reply satisfies `done`.
    async fn insist<R: Request<Response: Debug>>(
        &self,
        group: &str,
        version: i16,
        request: &R,
        done: impl Fn(&R::Response) -> bool,
    ) {
        let mut pace = Pace::new(PATIENCE);
        loop {
            let coordinator = self.group_coordinator(group).await;
            let reply = self.try_call(coordinator, version, request).await;
            if reply.as_ref().is_ok_and(&done) {
                return;
            }
            pace.wait(&format!("the coordinator of {group}: {reply:?}"))
                .await;
        }
    }

    async fn partitions_from(&self, broker: i32, topic: &str) -> Vec<MetadataResponsePartition> {
        let metadata = self.metadata_from(broker, &[topic]).await;
        let mut partitions = metadata.expect("metadata").topics.remove(0).partitions;
        partitions.sort_by_key(|partition| partition.partition_index);
        partitions
    }

    pub(crate) async fn metadata_from(
        &self,
        broker: i32,
        topics: &[&str],
    ) -> io::Result<MetadataResponse> {
        self.try_call(broker, 11, &metadata_request(topics)).await
    }
}

/// A request for these topics' metadata that creates none of them.
pub fn metadata_request(topics: &[&str]) -> MetadataRequest {
    let topics = topics.iter().map(|name| {
        metadata_request::MetadataRequestTopic::default().with_name(Some(topic_name(name)))
    });
    MetadataRequest::default()
        .with_topics(Some(topics.collect()))
        .with_allow_auto_topic_creation(false)
}

fn broker_ids(brokers: &[i32]) -> Vec<BrokerId> {
    brokers.iter().copied().map(BrokerId).collect()
}
