//! The members of a classic consumer group, and how they rebalance.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{
    JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;
use tokio::sync::oneshot::Sender;

use super::call::{Call, HOST, Outcome, require};
use crate::ErrorCode;
use crate::protocol::wire::text;

#[derive(Default)]
pub(super) struct Classic {
    phase: Phase,
    generation: i32,
    protocol_type: StrBytes,
    protocol: StrBytes,
    leader: StrBytes,
    members: BTreeMap<StrBytes, Member>,
    /// Ids handed out with MEMBER_ID_REQUIRED that have not come back yet.
    invited: BTreeSet<StrBytes>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Empty,
    /// Waiting for every member's JoinGroup until this deadline.
    Joining(Instant),
    /// Waiting for the leader's SyncGroup until this deadline.
    Syncing(Instant),
    Stable,
}

struct Member {
    /// Its latest JoinGroup.
    request: JoinGroupRequest,
    client_id: StrBytes,
    last_heard: Instant,
    assignment: Bytes,
    joining: Option<Sender<JoinGroupResponse>>,
    syncing: Option<Sender<SyncGroupResponse>>,
}

/// Who a request claims to come from.
#[derive(Clone, Copy)]
pub(super) struct Claimant<'a> {
    pub member_id: &'a StrBytes,
    pub instance_id: Option<&'a StrBytes>,
    pub generation: i32,
}

impl Classic {
    pub fn is_empty(&self) -> bool {
        self.phase == Phase::Empty
    }

    pub fn join(
        &mut self,
        call: &Call,
        mut request: JoinGroupRequest,
        reply: Sender<JoinGroupResponse>,
    ) {
        let replaced = match self.admit(call, &mut request) {
            Ok(replaced) => replaced,
            Err(error) => {
                return drop(reply.send(join_refusal(error).with_member_id(request.member_id)));
            }
        };
        let id = request.member_id.clone();
        let before = self.members.remove(replaced.as_ref().unwrap_or(&id));
        let unchanged = before
            .as_ref()
            .is_some_and(|old| old.request.protocols == request.protocols);
        let keeps_generation = match self.phase {
            // A static member that restarts takes over its assignment without a rebalance.
            Phase::Stable if replaced.is_some() => {
                request.protocols.iter().any(|p| p.name == self.protocol)
            }
            Phase::Stable => unchanged && id != self.leader,
            Phase::Syncing(_) => unchanged && replaced.is_none(),
            Phase::Empty | Phase::Joining(_) => false,
        };
        self.protocol_type = request.protocol_type.clone();
        let mut member = Member {
            request,
            client_id: call.client_id.clone(),
            last_heard: call.now,
            assignment: Bytes::new(),
            joining: None,
            syncing: None,
        };
        if let Some(mut old) = before {
            member.assignment = old.assignment.clone();
            if replaced.is_some() {
                old.refuse(ErrorCode::FENCED_INSTANCE_ID);
            }
        }
        if keeps_generation {
            self.members.insert(id.clone(), member);
            // A restarted leader is told its old id, so that it does not assign again.
            let _ = reply.send(self.joined(&id));
        } else {
            member.joining = Some(reply);
            self.members.insert(id.clone(), member);
            self.rebalance(call.now);
        }
        if replaced.as_ref() == Some(&self.leader) {
            self.leader = id;
        }
    }

    /// Gives a newcomer its id, and returns that of the static member it replaces.
    fn admit(&mut self, call: &Call, request: &mut JoinGroupRequest) -> Outcome<Option<StrBytes>> {
        let same_type = self.members.is_empty() || request.protocol_type == self.protocol_type;
        let common = request
            .protocols
            .iter()
            .any(|protocol| self.all_support(&protocol.name));
        require(same_type && common, ErrorCode::INCONSISTENT_GROUP_PROTOCOL)?;
        let instance_id = request.group_instance_id.as_ref();
        if !request.member_id.is_empty() {
            let is_known = instance_id.is_none() || self.holder_of(instance_id).is_some();
            require(is_known, ErrorCode::UNKNOWN_MEMBER_ID)?;
            if !self.invited.remove(&request.member_id) {
                self.member(&request.member_id, instance_id)?;
            }
            return Ok(None);
        }
        let prefix = instance_id.unwrap_or(&call.client_id);
        request.member_id = format!("{prefix}-{:032x}", fastrand::u128(..)).into();
        if instance_id.is_none() && call.version >= 4 {
            self.invited.insert(request.member_id.clone());
            return Err(ErrorCode::MEMBER_ID_REQUIRED);
        }
        Ok(self.holder_of(instance_id))
    }

    pub fn sync(
        &mut self,
        now: Instant,
        request: SyncGroupRequest,
        reply: Sender<SyncGroupResponse>,
    ) {
        let who = Claimant {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_ref(),
            generation: request.generation_id,
        };
        match self
            .heartbeat(now, who)
            .and_then(|()| self.member(who.member_id, None))
        {
            Ok(member) => member.syncing = Some(reply),
            Err(error) => return drop(reply.send(sync_refusal(error))),
        }
        if matches!(self.phase, Phase::Syncing(_)) && request.member_id == self.leader {
            for given in request.assignments {
                if let Some(member) = self.members.get_mut(&given.member_id) {
                    member.assignment = given.assignment;
                }
            }
            self.phase = Phase::Stable;
        }
        if self.phase != Phase::Stable {
            return;
        }
        for member in self.members.values_mut() {
            if let Some(reply) = member.syncing.take() {
                member.last_heard = now;
                let response = SyncGroupResponse::default()
                    .with_protocol_type(Some(self.protocol_type.clone()))
                    .with_protocol_name(Some(self.protocol.clone()))
                    .with_assignment(member.assignment.clone());
                let _ = reply.send(response);
            }
        }
    }

    pub fn heartbeat(&mut self, now: Instant, who: Claimant<'_>) -> Outcome {
        self.current_member(who)?.last_heard = now;
        require(
            !matches!(self.phase, Phase::Joining(_)),
            ErrorCode::REBALANCE_IN_PROGRESS,
        )
    }

    pub fn leave(
        &mut self,
        now: Instant,
        member_id: &StrBytes,
        instance_id: Option<&StrBytes>,
    ) -> Outcome {
        // A static member can be removed by its instance id alone.
        let by_instance = self.holder_of(instance_id).filter(|_| member_id.is_empty());
        let id = by_instance.as_ref().unwrap_or(member_id);
        self.member(id, instance_id)?
            .refuse(ErrorCode::UNKNOWN_MEMBER_ID);
        self.members.remove(id);
        self.rebalance(now);
        Ok(())
    }

    pub fn may_commit(&mut self, who: Claimant<'_>, transactional: bool) -> Outcome {
        if who.generation < 0 && self.is_empty() {
            return Ok(());
        }
        if who.generation < 0 && who.member_id.is_empty() && who.instance_id.is_none() {
            return require(transactional, ErrorCode::UNKNOWN_MEMBER_ID);
        }
        self.current_member(who)?;
        require(
            transactional || !matches!(self.phase, Phase::Syncing(_)),
            ErrorCode::REBALANCE_IN_PROGRESS,
        )
    }

    /// Removes members that fell silent or missed the rebalance's deadline.
    pub fn expire(&mut self, now: Instant) {
        let overdue = matches!(self.phase, Phase::Joining(end) | Phase::Syncing(end) if end <= now);
        let before = self.members.len();
        self.members.retain(|_, member| {
            let waiting = member.joining.is_some() || member.syncing.is_some();
            waiting
                || !overdue && now < member.last_heard + millis(member.request.session_timeout_ms)
        });
        if self.members.len() < before {
            self.rebalance(now);
        }
    }

    pub fn describe(&self) -> DescribedGroup {
        let members = self.members.iter().map(|(id, member)| {
            DescribedGroupMember::default()
                .with_member_id(id.clone())
                .with_group_instance_id(member.request.group_instance_id.clone())
                .with_client_id(member.client_id.clone())
                .with_client_host(format!("/{HOST}").into())
                .with_member_metadata(member.metadata(&self.protocol).unwrap_or_default())
                .with_member_assignment(member.assignment.clone())
        });
        let state = match self.phase {
            Phase::Empty => "Empty",
            Phase::Joining(_) => "PreparingRebalance",
            Phase::Syncing(_) => "CompletingRebalance",
            Phase::Stable => "Stable",
        };
        DescribedGroup::default()
            .with_group_state(text(state))
            .with_protocol_type(self.protocol_type.clone())
            .with_protocol_data(self.protocol.clone())
            .with_members(members.collect())
    }

    /// Starts a rebalance unless one is under way, and ends it once everyone has joined.
    fn rebalance(&mut self, now: Instant) {
        let timeouts =
            self.members
                .values()
                .map(|member| match member.request.rebalance_timeout_ms {
                    ..0 => member.request.session_timeout_ms,
                    timeout => timeout,
                });
        let deadline = now + millis(timeouts.max().unwrap_or(0));
        if !matches!(self.phase, Phase::Joining(_)) {
            self.phase = Phase::Joining(deadline);
            for reply in self
                .members
                .values_mut()
                .filter_map(|member| member.syncing.take())
            {
                let _ = reply.send(sync_refusal(ErrorCode::REBALANCE_IN_PROGRESS));
            }
        }
        if self.members.values().all(|member| member.joining.is_some()) {
            self.begin_generation(now, deadline);
        }
    }

    fn begin_generation(&mut self, now: Instant, sync_deadline: Instant) {
        self.generation += 1;
        let Some((id, leader)) = self
            .members
            .get_key_value(&self.leader)
            .or(self.members.first_key_value())
        else {
            (self.phase, self.protocol) = (Phase::Empty, StrBytes::default());
            return;
        };
        let mut offered = leader
            .request
            .protocols
            .iter()
            .map(|protocol| &protocol.name);
        self.protocol = offered
            .find(|name| self.all_support(name))
            .cloned()
            .unwrap_or_default();
        self.leader = id.clone();
        self.phase = Phase::Syncing(sync_deadline);
        let responses: Vec<_> = self.members.keys().map(|id| self.joined(id)).collect();
        for (member, response) in self.members.values_mut().zip(responses) {
            (member.last_heard, member.assignment) = (now, Bytes::new());
            if let Some(reply) = member.joining.take() {
                let _ = reply.send(response);
            }
        }
    }

    fn joined(&self, id: &StrBytes) -> JoinGroupResponse {
        let shown = self
            .members
            .iter()
            .filter(|_| *id == self.leader)
            .map(|(id, member)| {
                JoinGroupResponseMember::default()
                    .with_member_id(id.clone())
                    .with_group_instance_id(member.request.group_instance_id.clone())
                    .with_metadata(member.metadata(&self.protocol).unwrap_or_default())
            });
        JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(Some(self.protocol.clone()))
            .with_leader(self.leader.clone())
            .with_member_id(id.clone())
            .with_members(shown.collect())
    }

    fn all_support(&self, protocol: &StrBytes) -> bool {
        self.members
            .values()
            .all(|member| member.metadata(protocol).is_some())
    }

    fn holder_of(&self, instance_id: Option<&StrBytes>) -> Option<StrBytes> {
        let wanted = Some(instance_id?);
        let mut members = self.members.iter();
        members
            .find(|(_, member)| member.request.group_instance_id.as_ref() == wanted)
            .map(|(id, _)| id.clone())
    }

    fn member(&mut self, id: &StrBytes, instance_id: Option<&StrBytes>) -> Outcome<&mut Member> {
        require(
            self.holder_of(instance_id)
                .is_none_or(|holder| holder == *id),
            ErrorCode::FENCED_INSTANCE_ID,
        )?;
        self.members.get_mut(id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
    }

    fn current_member(&mut self, who: Claimant<'_>) -> Outcome<&mut Member> {
        let current = who.generation == self.generation;
        let member = self.member(who.member_id, who.instance_id)?;
        require(current, ErrorCode::ILLEGAL_GENERATION).map(|()| member)
    }
}

impl Member {
    fn metadata(&self, protocol: &StrBytes) -> Option<Bytes> {
        let found = self
            .request
            .protocols
            .iter()
            .find(|offered| offered.name == *protocol);
        found.map(|offered| offered.metadata.clone())
    }

    /// Fails whichever request it is waiting on.
    fn refuse(&mut self, error: ErrorCode) {
        if let Some(reply) = self.joining.take() {
            let _ = reply.send(join_refusal(error));
        }
        if let Some(reply) = self.syncing.take() {
            let _ = reply.send(sync_refusal(error));
        }
    }
}

pub(super) fn join_refusal(error: ErrorCode) -> JoinGroupResponse {
    JoinGroupResponse::default().with_error_code(error.get())
}

pub(super) fn sync_refusal(error: ErrorCode) -> SyncGroupResponse {
    SyncGroupResponse::default().with_error_code(error.get())
}

fn millis(timeout: i32) -> Duration {
    Duration::from_millis(timeout.max(0) as u64)
}
