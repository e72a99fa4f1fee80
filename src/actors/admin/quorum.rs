//! The cluster's features, and the controllers that keep its metadata.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::describe_quorum_response::ReplicaState;
use kafka_protocol::messages::{ApiVersionsRequest, DescribeQuorumRequest};

use super::Admin;
use super::batch::{Target, accepted, present};
use crate::base::error::Result;
use crate::protocol::wire;

/// A feature of the cluster, such as `transaction.version`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Feature {
    /// The level in force; 0 is off.
    pub level: i16,
    /// The levels that the broker which answered could run.
    pub supported: RangeInclusive<i16>,
}

/// The state of the cluster's metadata log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quorum {
    /// The id of the active controller.
    pub leader: i32,
    /// How many elections there have been.
    pub leader_epoch: i32,
    /// Where the committed part of the log ends.
    pub high_watermark: i64,
    /// The controllers, by id, with where each one's copy ends.
    pub voters: BTreeMap<i32, Option<i64>>,
    /// The same for the nodes that only follow, such as brokers.
    pub observers: BTreeMap<i32, Option<i64>>,
}

impl Admin {
    /// The cluster's features, by name.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn features(&self) -> Result<BTreeMap<String, Feature>> {
        let request = ApiVersionsRequest::default()
            .with_client_software_name(wire::text(env!("CARGO_PKG_NAME")))
            .with_client_software_version(wire::text(env!("CARGO_PKG_VERSION")));
        self.ask(
            (Target::Any, "read the cluster's features"),
            request,
            None,
            |reply| {
                accepted(reply.error_code, &None)?;
                let features = reply.supported_features.iter().map(|known| {
                    let finalized = reply
                        .finalized_features
                        .iter()
                        .find(|it| it.name == known.name);
                    let feature = Feature {
                        level: finalized.map_or(0, |it| it.max_version_level),
                        supported: known.min_version..=known.max_version,
                    };
                    (known.name.to_string(), feature)
                });
                Ok(features.collect())
            },
        )
        .await
    }

    /// The controllers' quorum. A cluster on ZooKeeper has none.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn quorum(&self) -> Result<Quorum> {
        let log = TopicData::default()
            .with_topic_name(wire::topic_name("__cluster_metadata"))
            .with_partitions(vec![PartitionData::default()]);
        let request = DescribeQuorumRequest::default().with_topics(vec![log]);
        self.ask(
            (Target::Any, "describe the quorum"),
            request,
            None,
            |reply| {
                accepted(reply.error_code, &reply.error_message)?;
                let log = present(reply.topics.first().and_then(|it| it.partitions.first()))?;
                accepted(log.error_code, &log.error_message)?;
                let end = |it: &ReplicaState| {
                    (
                        it.replica_id.0,
                        Some(it.log_end_offset).filter(|end| *end >= 0),
                    )
                };
                Ok(Quorum {
                    leader: log.leader_id.0,
                    leader_epoch: log.leader_epoch,
                    high_watermark: log.high_watermark,
                    voters: log.current_voters.iter().map(end).collect(),
                    observers: log.observers.iter().map(end).collect(),
                })
            },
        )
        .await
    }
}
