//! The leader's work: sharing out the partitions, and noticing when that has to be done again.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::describe_groups_response::DescribedGroupMember;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::protocol::StrBytes;

use super::super::assignor::{Candidate, Layout, Racks};
use super::super::machine::TopicNames;
use super::super::shape::{Replica, Shapes, TopicShape};
use crate::config::Assignor;
use crate::protocol::wire::member::{
    MemberSubscription, Partitions, decode_assignment, encode_assignment,
};
use crate::protocol::wire::text;

/// The members of one generation.
pub(super) struct Election {
    pub assignor: Assignor,
    members: Vec<Candidate>,
    /// Whether all of them are this crate's.
    all_ours: bool,
}

impl Election {
    pub fn of_joined(assignor: Assignor, members: &[JoinGroupResponseMember]) -> Self {
        let read = |m: &JoinGroupResponseMember| {
            candidate(&m.member_id, &m.group_instance_id, &m.metadata)
        };
        let candidates: Vec<_> = members.iter().filter_map(read).collect();
        Self {
            assignor,
            all_ours: candidates.iter().filter(|m| m.is_ours()).count() == members.len(),
            members: candidates,
        }
    }

    /// Also gives the share that each has now.
    pub fn of_described(
        assignor: Assignor,
        members: &[DescribedGroupMember],
    ) -> (Self, Vec<Partitions>) {
        let read = |m: &DescribedGroupMember| {
            let member = candidate(&m.member_id, &m.group_instance_id, &m.member_metadata)?;
            let share = decode_assignment(&m.member_assignment).unwrap_or_default();
            Some((member, share.partitions))
        };
        let (members, shares) = members.iter().filter_map(read).unzip();
        let election = Self {
            assignor,
            members,
            all_ours: false,
        };
        (election, shares)
    }

    pub fn topics(&self) -> TopicNames {
        self.members
            .iter()
            .flat_map(|m| m.subscription.topics.iter().cloned())
            .collect()
    }

    pub fn basis(&self, shapes: &Shapes, brokers: &BrokerRacks) -> Basis {
        let racks = (self.members.iter())
            .filter(|_| self.assignor != Assignor::RoundRobin)
            .filter_map(|member| member.subscription.rack.as_deref());
        let (topics, racks) = (self.topics(), racks.map(Arc::from).collect());
        let layout = (shapes.iter())
            .filter(|(name, _)| topics.contains(*name))
            .map(|(name, shape)| (name.clone(), brokers.place(shape, &racks)))
            .collect();
        Basis {
            topics,
            racks,
            layout,
        }
    }

    /// Also says whether a second round is owed that a static member of another client could
    /// forget by restarting.
    pub fn assign(&self, basis: &Basis) -> (Vec<SyncGroupRequestAssignment>, bool) {
        let (shares, placements) = self.assignor.assign(&self.members, &basis.layout);
        let given: usize = shares.iter().map(Partitions::len).sum();
        let unfinished = given < basis.layout.values().map(Vec::len).sum();
        let forgetful = |member: &Candidate| member.instance_id.is_some() && !member.is_ours();
        let vouched = self.all_ours || !self.assignor.is_cooperative();
        let shares = shares.into_iter().zip(placements);
        let assignments = self
            .members
            .iter()
            .zip(shares)
            .map(|(member, (share, placement))| {
                let vouched = vouched && member.is_ours();
                SyncGroupRequestAssignment::default()
                    .with_member_id(text(&member.member_id))
                    .with_assignment(encode_assignment(&share, vouched, &placement.encode()))
            });
        let doubtful = unfinished && self.members.iter().any(forgetful);
        (assignments.collect(), doubtful)
    }

    pub fn would_keep(&self, shares: &[Partitions], basis: &Basis) -> bool {
        (self.assignor).would_keep(&self.members, shares, &basis.layout)
    }
}

/// One member with a broken subscription must not stop the group: it just gets nothing.
fn candidate(id: &StrBytes, instance: &Option<StrBytes>, metadata: &Bytes) -> Option<Candidate> {
    let subscription = MemberSubscription::decode(metadata)
        .inspect_err(|error| tracing::warn!(member = %id, %error, "assigning it nothing"));
    Some(Candidate {
        member_id: id.to_string(),
        instance_id: instance.as_deref().map(str::to_owned),
        subscription: subscription.ok()?,
    })
}

/// What an assignment was made from.
pub(super) struct Basis {
    /// Every member's.
    topics: TopicNames,
    /// Those that have a member. No other can change the assignment.
    racks: BTreeSet<Arc<str>>,
    layout: Layout,
}

impl Basis {
    /// A topic that goes missing proves nothing.
    pub fn is_outdated(&self, shapes: &Shapes, brokers: &BrokerRacks) -> bool {
        shapes.iter().any(|(name, shape)| {
            self.topics.contains(name)
                && self.layout.get(name) != Some(&brokers.place(shape, &self.racks))
        })
    }
}

/// The last rack of each broker. Metadata omits one that is down, and its restart should move nothing.
#[derive(Default)]
pub(super) struct BrokerRacks(HashMap<i32, Arc<str>>);

impl BrokerRacks {
    pub fn learn(&mut self, shapes: &Shapes) {
        let replicas = shapes.values().flat_map(|shape| &shape.partitions);
        let known = |replica: &Replica| Some((replica.broker, replica.rack.clone()?));
        self.0.extend(replicas.flatten().filter_map(known));
    }

    /// Which of the `wanted` racks have a replica of each partition.
    fn place(&self, shape: &TopicShape, wanted: &Racks) -> Vec<Racks> {
        let rack = |replica: &Replica| wanted.get(self.0.get(&replica.broker)?).cloned();
        (shape.partitions.iter())
            .map(|replicas| replicas.iter().filter_map(rack).collect())
            .collect()
    }
}
