//! Requests about groups as a whole, and about the members of classic ones.

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::*;
use tokio::sync::oneshot::{self, Receiver};

use super::call::{Call, HOST, Outcome, code, require};
use super::classic::{Claimant, Classic, join_refusal, sync_refusal};
use super::group::{Group, Protocol};
use super::state::State;
use crate::ErrorCode;
use crate::protocol::wire::text;

impl State {
    /// The group, made empty if it is new.
    pub fn group(&mut self, call: &Call, id: &GroupId) -> Outcome<&mut Group> {
        call.coordinates(id)?;
        require(!id.is_empty(), ErrorCode::INVALID_GROUP_ID)?;
        Ok(self.groups.entry(id.clone()).or_default())
    }

    fn group_with_members(&mut self, call: &Call, id: &GroupId) -> Outcome<&mut Classic> {
        call.coordinates(id)?;
        let group = self.groups.get_mut(id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID);
        group.map(|group| &mut group.classic)
    }

    pub fn find_coordinator(
        &mut self,
        call: &Call,
        request: FindCoordinatorRequest,
    ) -> FindCoordinatorResponse {
        let broker = call.coordinator_of(&request.key);
        FindCoordinatorResponse::default()
            .with_error_code(code(call.fault))
            .with_error_message(None)
            .with_node_id(BrokerId(broker as i32))
            .with_host(text(HOST))
            .with_port(self.ports[broker].into())
    }

    pub fn join_group(
        &mut self,
        call: &Call,
        request: JoinGroupRequest,
    ) -> Receiver<JoinGroupResponse> {
        let (reply, response) = oneshot::channel();
        let group = self.group(call, &request.group_id);
        match group.and_then(|group| group.adopt(Protocol::Classic).map(|()| group)) {
            Ok(group) => group.classic.join(call, request, reply),
            Err(error) => drop(reply.send(join_refusal(error))),
        }
        response
    }

    pub fn sync_group(
        &mut self,
        call: &Call,
        request: SyncGroupRequest,
    ) -> Receiver<SyncGroupResponse> {
        let (reply, response) = oneshot::channel();
        match self.group_with_members(call, &request.group_id) {
            Ok(group) => group.sync(call.now, request, reply),
            Err(error) => drop(reply.send(sync_refusal(error))),
        }
        response
    }

    pub fn heartbeat(&mut self, call: &Call, request: HeartbeatRequest) -> HeartbeatResponse {
        let who = Claimant {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_ref(),
            generation: request.generation_id,
        };
        let group = self.group_with_members(call, &request.group_id);
        HeartbeatResponse::default()
            .with_error_code(code(group.and_then(|group| group.heartbeat(call.now, who))))
    }

    pub fn leave_group(&mut self, call: &Call, request: LeaveGroupRequest) -> LeaveGroupResponse {
        let response = LeaveGroupResponse::default();
        let group = match self.group_with_members(call, &request.group_id) {
            Ok(group) => group,
            Err(error) => return response.with_error_code(error.get()),
        };
        if call.version < 3 {
            return response.with_error_code(code(group.leave(call.now, &request.member_id, None)));
        }
        let members = request.members.into_iter().map(|member| {
            let left = group.leave(
                call.now,
                &member.member_id,
                member.group_instance_id.as_ref(),
            );
            MemberResponse::default()
                .with_error_code(code(left))
                .with_member_id(member.member_id)
                .with_group_instance_id(member.group_instance_id)
        });
        response.with_members(members.collect())
    }

    pub fn describe_groups(
        &mut self,
        call: &Call,
        request: DescribeGroupsRequest,
    ) -> DescribeGroupsResponse {
        let groups = request.groups.into_iter().map(|id| {
            let described = match (
                call.coordinates(&id),
                self.groups
                    .get(&id)
                    .filter(|it| it.protocol == Protocol::Classic),
            ) {
                (Err(error), _) => DescribedGroup::default().with_error_code(error.get()),
                (Ok(()), None) => DescribedGroup::default().with_group_state(text("Dead")),
                (Ok(()), Some(group)) => group.classic.describe(),
            };
            described.with_group_id(id)
        });
        DescribeGroupsResponse::default().with_groups(groups.collect())
    }

    pub fn list_groups(&mut self, call: &Call, request: ListGroupsRequest) -> ListGroupsResponse {
        let own = self
            .groups
            .iter()
            .filter(|(id, _)| call.coordinates(id).is_ok());
        let listed = own.map(|(id, group)| {
            let (classic, state) = (group.classic.describe(), text(group.roster.state()));
            let (kind, state) = match group.protocol {
                Protocol::Classic => (classic.protocol_type, classic.group_state),
                Protocol::Consumer => (text("consumer"), state),
                Protocol::Share => (text("share"), state),
            };
            ListedGroup::default()
                .with_group_id(id.clone())
                .with_protocol_type(kind)
                .with_group_state(state)
        });
        let states = &request.states_filter;
        let wanted = listed.filter(|group| {
            states.is_empty()
                || states
                    .iter()
                    .any(|state| state.eq_ignore_ascii_case(&group.group_state))
        });
        ListGroupsResponse::default().with_groups(wanted.collect())
    }

    pub fn delete_groups(
        &mut self,
        call: &Call,
        request: DeleteGroupsRequest,
    ) -> DeleteGroupsResponse {
        let results = request.groups_names.into_iter().map(|id| {
            let deleted = call.coordinates(&id).and_then(|()| {
                let group = self.groups.get(&id).ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?;
                require(group.is_empty(), ErrorCode::NON_EMPTY_GROUP)?;
                Ok(self.groups.remove(&id))
            });
            DeletableGroupResult::default()
                .with_error_code(code(deleted))
                .with_group_id(id)
        });
        DeleteGroupsResponse::default().with_results(results.collect())
    }
}
