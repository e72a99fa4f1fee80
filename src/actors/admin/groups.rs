//! Listing, describing and deleting consumer groups.

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, GroupId,
    LeaveGroupRequest, ListGroupsRequest, ShareGroupDescribeRequest,
};

use super::Admin;
use super::batch::{Target, accepted, present};
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::types::TopicPartition;
use crate::client::cluster::Coordinator;
use crate::config::GroupProtocol;
use crate::protocol::wire;
use crate::protocol::wire::member::decode_assignment;

/// One line of [`Admin::list_groups`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupListing {
    id: String,
    state: String,
    protocol_type: String,
}

impl GroupListing {
    /// The group's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The broker's word for its state, such as `Stable` or `Empty`. Blank before Kafka 2.6.
    pub fn state(&self) -> &str {
        &self.state
    }

    /// `consumer`, `share`, `connect` and so on. Blank for a group that only holds offsets.
    pub fn protocol_type(&self) -> &str {
        &self.protocol_type
    }
}

/// A group and its members.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupDescription {
    state: String,
    protocol: GroupProtocol,
    is_share_group: bool,
    assignor: String,
    members: Vec<MemberDescription>,
}

impl GroupDescription {
    /// The broker's word for its state, such as `Stable` or `Empty`.
    pub fn state(&self) -> &str {
        &self.state
    }

    /// Whether its members share each partition's records, as in a queue.
    pub fn is_share_group(&self) -> bool {
        self.is_share_group
    }

    /// How its members coordinate. In a share group the broker assigns, as under `Consumer`.
    pub fn protocol(&self) -> GroupProtocol {
        self.protocol
    }

    /// The assignor in use. Blank while a classic group is empty or rebalancing.
    pub fn assignor(&self) -> &str {
        &self.assignor
    }

    /// Its members.
    pub fn members(&self) -> &[MemberDescription] {
        &self.members
    }
}

/// One member of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberDescription {
    member_id: String,
    instance_id: Option<String>,
    client_id: String,
    host: String,
    assignment: Vec<TopicPartition>,
}

impl MemberDescription {
    /// Its id within the group.
    pub fn member_id(&self) -> &str {
        &self.member_id
    }

    /// Its `group.instance.id`, if it is a static member.
    pub fn instance_id(&self) -> Option<&str> {
        self.instance_id.as_deref()
    }

    /// Its `client.id`.
    pub fn client_id(&self) -> &str {
        &self.client_id
    }

    /// The address that the coordinator sees it connect from.
    pub fn host(&self) -> &str {
        self.host.trim_start_matches('/')
    }

    /// Its partitions. Empty while a classic group rebalances, and in groups that are not consumers.
    pub fn assignment(&self) -> &[TopicPartition] {
        &self.assignment
    }
}

impl Admin {
    /// Every group that this user may see, by id.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn list_groups(&self) -> Result<Vec<GroupListing>> {
        let replies = self
            .ask_all("list groups", ListGroupsRequest::default(), |reply| {
                reply.error_code
            })
            .await?;
        let mut groups: Vec<_> = (replies.iter().flat_map(|reply| &reply.groups))
            .map(|group| GroupListing {
                id: group.group_id.to_string(),
                state: group.group_state.to_string(),
                protocol_type: group.protocol_type.to_string(),
            })
            .collect();
        groups.sort_by(|a, b| a.id.cmp(&b.id));
        groups.dedup_by(|a, b| a.id == b.id);
        Ok(groups)
    }

    /// Describes a group of either protocol, or a share group. If there is none, the error's code is
    /// [`ErrorCode::GROUP_ID_NOT_FOUND`].
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn describe_group(&self, group: &str) -> Result<GroupDescription> {
        let coordinator = Coordinator::for_group(self.cluster(), group);
        let id = GroupId(wire::text(group));
        let attempt = || async {
            match describe_modern(&coordinator, id.clone()).await {
                Err(error) if is_not_this_kind(&error) => {}
                described => return described,
            }
            let missing = match describe_classic(&coordinator, id.clone()).await {
                Err(error) if is_not_this_kind(&error) => error,
                described => return described,
            };
            match describe_share(&coordinator, id.clone()).await {
                Err(error) if is_not_this_kind(&error) => {}
                described => return described,
            }
            // A classic group may have changed its protocol between the first two questions.
            let described = describe_modern(&coordinator, id.clone()).await;
            described.map_err(|error| {
                if is_not_this_kind(&error) {
                    missing
                } else {
                    error
                }
            })
        };
        self.cluster()
            .retry(&format!("describe group `{group}`"), attempt)
            .await
    }

    pub(crate) async fn find_group(&self, group: &str) -> Result<Option<GroupDescription>> {
        match self.describe_group(group).await {
            Err(error) if error.code() == Some(ErrorCode::GROUP_ID_NOT_FOUND) => Ok(None),
            described => described.map(Some),
        }
    }

    /// Puts members out of a group, so that their partitions move without waiting for their sessions
    /// to end. A member that is still running joins again, or fails if it is static.
    ///
    /// # Cancel safety
    /// Some or all may be removed even so.
    pub async fn remove_members(
        &self,
        group: &str,
        members: &[MemberDescription],
    ) -> Vec<Result<()>> {
        // Kafka takes a static member by its instance id alone.
        let identity = |member: &MemberDescription| match member.instance_id() {
            Some(id) => MemberIdentity::default().with_group_instance_id(Some(wire::text(id))),
            None => MemberIdentity::default().with_member_id(wire::text(member.member_id())),
        };
        let batch = self.batch(members, |member| {
            (
                Target::Group(group),
                format!("remove member `{}` from group `{group}`", member.member_id),
            )
        });
        batch
            .already_done(ErrorCode::UNKNOWN_MEMBER_ID)
            .send(
                |members| {
                    LeaveGroupRequest::default()
                        .with_group_id(wire::text(group).into())
                        .with_members(members.iter().map(|it| identity(it)).collect())
                },
                |reply, _, at| {
                    accepted(reply.error_code, &None)?;
                    accepted(present(reply.members.get(at))?.error_code, &None)
                },
            )
            .await
    }

    /// Deletes a group that has no members, with its committed offsets. If there is none, the error's
    /// code is [`ErrorCode::GROUP_ID_NOT_FOUND`].
    ///
    /// # Cancel safety
    /// The group may be deleted even so.
    pub async fn delete_group(&self, group: &str) -> Result<()> {
        let request =
            DeleteGroupsRequest::default().with_groups_names(vec![GroupId(wire::text(group))]);
        let action = format!("delete group `{group}`");
        self.ask(
            (Target::Group(group), &action),
            request,
            Some(ErrorCode::GROUP_ID_NOT_FOUND),
            |reply| accepted(present(reply.results.first())?.error_code, &None),
        )
        .await
    }
}

const DESCRIBE: &str = "get a description";

fn omitted() -> Error {
    Error::broker(
        ErrorCode::UNKNOWN_SERVER_ERROR,
        "find the group in its coordinator's reply",
    )
}

async fn describe_modern(coordinator: &Coordinator, id: GroupId) -> Result<GroupDescription> {
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![id]);
    let group = coordinator
        .call(|_| request)
        .await?
        .groups
        .pop()
        .ok_or_else(omitted)?;
    coordinator.check(group.error_code, DESCRIBE)?;
    let members = group.members.iter().map(|member| MemberDescription {
        member_id: member.member_id.to_string(),
        instance_id: member.instance_id.as_deref().map(str::to_owned),
        client_id: member.client_id.to_string(),
        host: member.client_host.to_string(),
        assignment: (member.assignment.topic_partitions.iter())
            .flat_map(|topic| partitions_of(&topic.topic_name, &topic.partitions))
            .collect(),
    });
    Ok(GroupDescription {
        state: group.group_state.to_string(),
        protocol: GroupProtocol::Consumer,
        is_share_group: false,
        assignor: group.assignor_name.to_string(),
        members: members.collect(),
    })
}

async fn describe_share(coordinator: &Coordinator, id: GroupId) -> Result<GroupDescription> {
    let request = ShareGroupDescribeRequest::default().with_group_ids(vec![id]);
    let group = (coordinator.call(|_| request).await?.groups.pop()).ok_or_else(omitted)?;
    coordinator.check(group.error_code, DESCRIBE)?;
    let members = group.members.iter().map(|member| MemberDescription {
        member_id: member.member_id.to_string(),
        instance_id: None,
        client_id: member.client_id.to_string(),
        host: member.client_host.to_string(),
        assignment: (member.assignment.topic_partitions.iter())
            .flat_map(|topic| partitions_of(&topic.topic_name, &topic.partitions))
            .collect(),
    });
    Ok(GroupDescription {
        state: group.group_state.to_string(),
        protocol: GroupProtocol::Consumer,
        is_share_group: true,
        assignor: group.assignor_name.to_string(),
        members: members.collect(),
    })
}

fn partitions_of(topic: &str, numbers: &[i32]) -> impl Iterator<Item = TopicPartition> {
    numbers.iter().map(move |n| TopicPartition::new(topic, *n))
}

/// Whether the group may still be of another kind. A broker refuses a kind that is turned off.
fn is_not_this_kind(error: &Error) -> bool {
    error.code() == Some(ErrorCode::GROUP_ID_NOT_FOUND) || error.kind() == ErrorKind::Unsupported
}

async fn describe_classic(coordinator: &Coordinator, id: GroupId) -> Result<GroupDescription> {
    let request = DescribeGroupsRequest::default().with_groups(vec![id]);
    let group = coordinator
        .call(|_| request)
        .await?
        .groups
        .pop()
        .ok_or_else(omitted)?;
    coordinator.check(group.error_code, DESCRIBE)?;
    if group.group_state.as_str() == "Dead" {
        coordinator.check(ErrorCode::GROUP_ID_NOT_FOUND.get(), DESCRIBE)?;
    }
    let consumers = group.protocol_type.as_str() == "consumer";
    let members = group.members.iter().map(|member| MemberDescription {
        member_id: member.member_id.to_string(),
        instance_id: member.group_instance_id.as_deref().map(str::to_owned),
        client_id: member.client_id.to_string(),
        host: member.client_host.to_string(),
        assignment: decode_assignment(&member.member_assignment)
            .into_iter()
            .flat_map(|share| share.partitions)
            .filter(|_| consumers)
            .collect(),
    });
    Ok(GroupDescription {
        state: group.group_state.to_string(),
        protocol: GroupProtocol::Classic,
        is_share_group: false,
        assignor: group.protocol_data.to_string(),
        members: members.collect(),
    })
}
