//! Making sure that a broker still leads, before its word moves a position. One that is cut off from
//! the controller goes on calling itself the leader, of a log that has stopped growing.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use tokio::task::JoinSet;

use super::planner::{AskOrder, Asked};
use crate::base::error::{Error, ErrorKind, Result};
use crate::client::cluster::Cluster;
use crate::protocol::wire;

const WITNESS_TIMEOUT: Duration = Duration::from_secs(3);

/// For each question, whether the partition's other replicas take the order's broker for its leader.
/// If any of them is in the cluster, one must answer. Without leader epochs, nothing tells a stale
/// witness from a better informed one, so the majority decides, with the broker's own vote.
pub(super) async fn confirm_leader(cluster: &Cluster, order: &AskOrder) -> Vec<Result<()>> {
    let snapshot = cluster.snapshot();
    let witnesses = |asked: &Asked| -> Vec<i32> {
        let known = snapshot.partition(&asked.partition).into_iter();
        let replicas = known.flat_map(|known| known.replicas.iter().copied());
        let is_witness = |id: &i32| *id != order.broker && snapshot.brokers.contains_key(id);
        replicas.filter(is_witness).collect()
    };
    let topics = BTreeSet::from_iter(order.questions.iter().map(|a| a.partition.topic()));
    let named = |name| MetadataRequestTopic::default().with_name(Some(wire::topic_name(name)));
    let request = MetadataRequest::default()
        .with_topics(Some(topics.into_iter().map(named).collect()))
        .with_allow_auto_topic_creation(false);
    let mut calls = JoinSet::new();
    for witness in BTreeSet::from_iter(order.questions.iter().flat_map(witnesses)) {
        let (link, request) = (cluster.general_link(witness), request.clone());
        calls.spawn(async move { link.call(|_| request).await });
    }
    // A slow witness is given up only once another has answered.
    let mut views = Vec::new();
    while !calls.is_empty() {
        match tokio::time::timeout(WITNESS_TIMEOUT, calls.join_next()).await {
            Ok(Some(Ok(Ok(view)))) => views.push(view),
            Err(_) if !views.is_empty() => break,
            _ => {}
        }
    }
    let verdict = |asked: &Asked| {
        let opinions = views.iter().filter_map(|v| agrees(v, order.broker, asked));
        let (ayes, noes): (Vec<_>, Vec<_>) = opinions.partition(|agrees| *agrees);
        match (ayes.len(), noes.len()) {
            (0, 0) if witnesses(asked).is_empty() => Ok(()),
            (1.., 0) => Ok(()),
            (ayes @ 1.., noes) if asked.leader_epoch < 0 && ayes >= noes => Ok(()),
            _ => {
                let (broker, partition) = (order.broker, &asked.partition);
                let message = format!(
                    "the other replicas do not confirm that broker {broker} leads {partition}"
                );
                Err(Error::new(ErrorKind::Network, message).retriable(true))
            }
        }
    };
    order.questions.iter().map(verdict).collect()
}

/// `None` if the view does not have the partition.
fn agrees(view: &MetadataResponse, leader: i32, asked: &Asked) -> Option<bool> {
    let name = Some(asked.partition.topic());
    let topic = (view.topics.iter()).find(|t| t.name.as_ref().map(|name| name.as_str()) == name)?;
    let number = asked.partition.partition();
    let seen = (topic.partitions.iter()).find(|p| p.partition_index == number)?;
    // With epochs, a witness that is behind us can be told from one that is ahead.
    Some(match (asked.leader_epoch, seen.leader_epoch) {
        (ours @ 0.., theirs @ 0..) => theirs <= ours,
        _ => seen.leader_id.0 == leader,
    })
}
