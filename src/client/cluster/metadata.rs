//! What a cluster says of its brokers and topics.

use std::sync::Arc;

use kafka_protocol::messages::BrokerId;
use kafka_protocol::messages::metadata_response::{MetadataResponseBroker, MetadataResponseTopic};
use uuid::Uuid;

use crate::base::types::TopicPartition;
use crate::client::net::Address;

/// A cluster's brokers, and the topics that were asked for.
#[derive(Clone, Debug)]
pub struct Metadata {
    pub(crate) cluster_id: Option<String>,
    pub(crate) brokers: Vec<BrokerMetadata>,
    pub(crate) topics: Vec<TopicMetadata>,
}

impl Metadata {
    /// The cluster's id, if its brokers give one.
    pub fn cluster_id(&self) -> Option<&str> {
        self.cluster_id.as_deref()
    }

    /// The live brokers, by id.
    pub fn brokers(&self) -> &[BrokerMetadata] {
        &self.brokers
    }

    /// The topics, by name.
    pub fn topics(&self) -> &[TopicMetadata] {
        &self.topics
    }
}

/// One broker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BrokerMetadata {
    pub(crate) id: i32,
    pub(crate) address: Address,
    pub(crate) rack: Option<String>,
}

impl BrokerMetadata {
    pub(super) fn from_reply(broker: &MetadataResponseBroker) -> Option<Self> {
        let address = Address::advertised(&broker.host, broker.port)?;
        Some(Self {
            id: broker.node_id.0,
            address,
            rack: broker.rack.as_deref().map(str::to_owned),
        })
    }

    /// Its `node.id`.
    pub fn id(&self) -> i32 {
        self.id
    }

    /// The host that it advertises.
    pub fn host(&self) -> &str {
        &self.address.host
    }

    /// The port that it advertises.
    pub fn port(&self) -> u16 {
        self.address.port
    }

    /// Its `broker.rack`.
    pub fn rack(&self) -> Option<&str> {
        self.rack.as_deref()
    }
}

/// One topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicMetadata {
    pub(crate) name: Arc<str>,
    /// Nil from brokers before 2.8.
    pub(crate) id: Uuid,
    pub(crate) internal: bool,
    /// Indexed by partition number.
    pub(crate) partitions: Vec<PartitionMetadata>,
}

impl TopicMetadata {
    pub(super) fn from_reply(name: Arc<str>, topic: &MetadataResponseTopic) -> Self {
        let ids = |brokers: &[BrokerId]| brokers.iter().map(|id| id.0).collect();
        // Sized by what was sent, so that a wild partition number cannot make us allocate.
        let mut partitions: Vec<_> = (0..topic.partitions.len() as i32)
            .map(|id| PartitionMetadata {
                id,
                leader: None,
                leader_epoch: -1,
                replicas: vec![],
                in_sync: vec![],
            })
            .collect();
        for reply in &topic.partitions {
            if let Some(partition) = partitions.get_mut(reply.partition_index as usize) {
                partition.leader = Some(reply.leader_id.0).filter(|id| *id >= 0);
                partition.leader_epoch = reply.leader_epoch;
                partition.replicas = ids(&reply.replica_nodes);
                partition.in_sync = ids(&reply.isr_nodes);
            }
        }
        Self {
            name,
            id: topic.topic_id,
            internal: topic.is_internal,
            partitions,
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its id, which changes if it is deleted and created again. Brokers before 2.8 give none.
    pub fn id(&self) -> Option<[u8; 16]> {
        (!self.id.is_nil()).then(|| self.id.into_bytes())
    }

    /// Whether it is one of Kafka's own, such as `__consumer_offsets`.
    pub fn is_internal(&self) -> bool {
        self.internal
    }

    /// Its partitions, by number.
    pub fn partitions(&self) -> &[PartitionMetadata] {
        &self.partitions
    }

    /// The names of its partitions, by number.
    pub fn topic_partitions(&self) -> impl Iterator<Item = TopicPartition> {
        self.partitions
            .iter()
            .map(|partition| TopicPartition::new(self.name.clone(), partition.id))
    }

    pub(crate) fn partition(&self, number: i32) -> Option<&PartitionMetadata> {
        self.partitions.get(usize::try_from(number).ok()?)
    }
}

/// One partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionMetadata {
    pub(crate) id: i32,
    pub(crate) leader: Option<i32>,
    /// -1 where it is unknown or not to be trusted, as requests spell that.
    pub(crate) leader_epoch: i32,
    pub(crate) replicas: Vec<i32>,
    pub(crate) in_sync: Vec<i32>,
}

impl PartitionMetadata {
    /// Its number.
    pub fn id(&self) -> i32 {
        self.id
    }

    /// The broker that leads it; `None` during an election or while it is offline.
    pub fn leader(&self) -> Option<i32> {
        self.leader
    }

    /// The brokers that hold a copy.
    pub fn replicas(&self) -> &[i32] {
        &self.replicas
    }

    /// The replicas that are caught up.
    pub fn in_sync_replicas(&self) -> &[i32] {
        &self.in_sync
    }
}
