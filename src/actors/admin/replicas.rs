//! Which brokers hold and lead each partition, and on which disks.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, DescribeLogDirsRequest, ElectLeadersRequest,
    ListPartitionReassignmentsRequest,
};

use super::batch::{Target, accepted, present};
use super::{Admin, per_topic};
use crate::base::error::{ErrorCode, Result};
use crate::base::types::TopicPartition;

/// A partition on its way to other brokers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reassignment {
    /// The old and the new replicas together.
    pub replicas: Vec<i32>,
    /// The brokers that it is being copied to.
    pub adding: Vec<i32>,
    /// The brokers that will drop it.
    pub removing: Vec<i32>,
}

/// Whom to make a partition's leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Election {
    /// Its first replica, if that is in sync.
    Preferred,
    /// If it has no leader, any running replica. Records that this replica lacks are lost.
    Unclean,
}

/// One of a broker's data directories.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogDir {
    /// Its path on the broker.
    pub path: String,
    /// Why it is offline, if it is.
    pub error: Option<ErrorCode>,
    /// The size of its volume, from Kafka 3.3.
    pub total_bytes: Option<u64>,
    /// The room that is left on its volume, from Kafka 3.3.
    pub usable_bytes: Option<u64>,
    /// The bytes of each partition in it, including one that is being copied from another directory.
    pub partitions: BTreeMap<TopicPartition, u64>,
}

impl Admin {
    /// Starts to move each partition to these brokers, of which the first is its preferred leader.
    /// `None` cancels a move. The copying is throttled only if the brokers' settings say so.
    ///
    /// # Cancel safety
    /// Some or all of the moves may be started even so.
    pub async fn reassign(&self, moves: &[(TopicPartition, Option<Vec<i32>>)]) -> Vec<Result<()>> {
        let batch = self.batch(moves, |(partition, _)| {
            (Target::Controller, format!("reassign {partition}"))
        });
        batch
            .already_done(ErrorCode::NO_REASSIGNMENT_IN_PROGRESS)
            .send(
                |moves| {
                    let partitions = moves.iter().map(|(partition, brokers)| {
                        let brokers = brokers
                            .as_ref()
                            .map(|ids| ids.iter().copied().map(BrokerId).collect());
                        let item = ReassignablePartition::default()
                            .with_partition_index(partition.partition())
                            .with_replicas(brokers);
                        (partition, item)
                    });
                    let topics = per_topic(partitions, |name, partitions| {
                        ReassignableTopic::default()
                            .with_name(name)
                            .with_partitions(partitions)
                    });
                    AlterPartitionReassignmentsRequest::default()
                        .with_timeout_ms(self.patience_ms())
                        .with_topics(topics)
                },
                |reply, (partition, _), _| {
                    accepted(reply.error_code, &reply.error_message)?;
                    let result = result_of!(
                        partition,
                        reply.responses,
                        name,
                        partitions,
                        partition_index
                    )?;
                    accepted(result.error_code, &result.error_message)
                },
            )
            .await
    }

    /// The moves that are under way.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn list_reassignments(&self) -> Result<BTreeMap<TopicPartition, Reassignment>> {
        let request = ListPartitionReassignmentsRequest::default()
            .with_timeout_ms(self.patience_ms())
            .with_topics(None);
        self.ask(
            (Target::Controller, "list reassignments"),
            request,
            None,
            |reply| {
                accepted(reply.error_code, &reply.error_message)?;
                let ids = |brokers: &[BrokerId]| brokers.iter().map(|id| id.0).collect();
                let moves = reply.topics.iter().flat_map(|topic| {
                    topic.partitions.iter().map(move |it| {
                        let reassignment = Reassignment {
                            replicas: ids(&it.replicas),
                            adding: ids(&it.adding_replicas),
                            removing: ids(&it.removing_replicas),
                        };
                        (
                            TopicPartition::new(topic.name.as_str(), it.partition_index),
                            reassignment,
                        )
                    })
                });
                Ok(moves.collect())
            },
        )
        .await
    }

    /// Holds an election in each partition. False where none was needed.
    ///
    /// # Cancel safety
    /// Some or all of the leaders may change even so.
    pub async fn elect_leaders(
        &self,
        election: Election,
        partitions: &[TopicPartition],
    ) -> Vec<Result<bool>> {
        let batch = self.batch(partitions, |partition| {
            (
                Target::Controller,
                format!("elect a leader for {partition}"),
            )
        });
        batch
            .send(
                |partitions| {
                    let numbers = partitions.iter().map(|it| (*it, it.partition()));
                    let topics = per_topic(numbers, |name, numbers| {
                        TopicPartitions::default()
                            .with_topic(name)
                            .with_partitions(numbers)
                    });
                    ElectLeadersRequest::default()
                        .with_election_type(i8::from(election == Election::Unclean))
                        .with_timeout_ms(self.patience_ms())
                        .with_topic_partitions(Some(topics))
                },
                |reply, partition, _| {
                    accepted(reply.error_code, &None)?;
                    let result = result_of!(
                        partition,
                        reply.replica_election_results,
                        topic,
                        partition_result,
                        partition_id
                    )?;
                    match ErrorCode::new(result.error_code) {
                        ErrorCode::ELECTION_NOT_NEEDED => Ok(false),
                        _ => accepted(result.error_code, &result.error_message).map(|()| true),
                    }
                },
            )
            .await
    }

    /// Each broker's data directories.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn log_dirs(&self, brokers: &[i32]) -> Vec<Result<Vec<LogDir>>> {
        let batch = self.batch(brokers, |id| {
            (
                Target::Broker(*id),
                format!("describe the directories of broker {id}"),
            )
        });
        batch
            .send(
                |_| DescribeLogDirsRequest::default().with_topics(None),
                |reply, _, _| {
                    accepted(reply.error_code, &None)?;
                    // Before Kafka 3.2 the reply has no error code, and this is how a broker refuses.
                    if reply.results.is_empty() {
                        accepted(ErrorCode::CLUSTER_AUTHORIZATION_FAILED.get(), &None)?;
                    }
                    let dirs = reply.results.iter().map(|dir| LogDir {
                        path: dir.log_dir.to_string(),
                        error: Some(ErrorCode::new(dir.error_code))
                            .filter(|it| *it != ErrorCode::NONE),
                        total_bytes: dir.total_bytes.try_into().ok(),
                        usable_bytes: dir.usable_bytes.try_into().ok(),
                        partitions: BTreeMap::from_iter(dir.topics.iter().flat_map(|topic| {
                            topic.partitions.iter().map(|it| {
                                let partition =
                                    TopicPartition::new(topic.name.as_str(), it.partition_index);
                                (partition, it.partition_size.max(0) as u64)
                            })
                        })),
                    });
                    Ok(dirs.collect())
                },
            )
            .await
    }
}
