//! What the driver needs from either group protocol.
//!
//! A machine does no I/O and reads no clock. The driver calls [`Machine::poll_request`] until it
//! gives nothing, sends each request on its line, and comes back with a reply, a change of topics,
//! a finished revocation or at [`Machine::deadline`].

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::messages as api;
use kafka_protocol::protocol::StrBytes;

use super::holdings::Holdings;
use super::placement::Mailbox;
use super::shape::Shapes;
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::types::GroupMembership;
use crate::config::GroupSettings;
use crate::protocol::wire::text;

pub(crate) type TopicNames = BTreeSet<Arc<str>>;

/// Who the member is.
#[derive(Clone, Debug)]
pub(crate) struct Profile {
    pub group_id: String,
    pub settings: GroupSettings,
    pub rack: Option<String>,
    /// Of a member whose partitions have state.
    pub mailbox: Option<Arc<Mailbox>>,
}

impl Profile {
    pub fn group(&self) -> api::GroupId {
        api::GroupId(text(&self.group_id))
    }

    pub fn instance(&self) -> Option<StrBytes> {
        self.settings.instance_id.as_deref().map(text)
    }

    pub fn membership(&self, member_id: &str, generation: i32) -> GroupMembership {
        GroupMembership {
            group_id: self.group_id.clone(),
            member_id: member_id.to_owned(),
            generation,
            instance_id: self.settings.instance_id.clone(),
        }
    }

    pub fn refusal(&self, code: ErrorCode, verb: &str) -> Error {
        Error::broker(code, format_args!("{verb} group `{}`", self.group_id))
    }

    pub fn session_expired(&self) -> Error {
        let message = format!(
            "the coordinator of group `{}` answered no heartbeat for the session timeout of {:?}",
            self.group_id, self.settings.session_timeout
        );
        Error::new(ErrorKind::Timeout, message)
    }
}

/// A broker answers each connection in order, and a join can take minutes, so heartbeats go apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LineId {
    Heartbeat,
    Rebalance,
}

#[derive(Debug)]
pub(crate) enum Request {
    Join(api::JoinGroupRequest),
    /// Fresh metadata for the leader to assign from.
    Describe(TopicNames),
    Sync(api::SyncGroupRequest),
    Inspect(api::DescribeGroupsRequest),
    Heartbeat(api::HeartbeatRequest),
    Leave(api::LeaveGroupRequest),
    Reconcile(api::ConsumerGroupHeartbeatRequest),
}

impl Request {
    pub fn line(&self) -> LineId {
        match self {
            Self::Join(_) | Self::Describe(_) | Self::Sync(_) | Self::Inspect(_) => {
                LineId::Rebalance
            }
            Self::Heartbeat(_) | Self::Leave(_) | Self::Reconcile(_) => LineId::Heartbeat,
        }
    }
}

#[derive(Debug)]
pub(crate) enum Reply {
    Join(api::JoinGroupResponse),
    Describe(Shapes),
    Sync(api::SyncGroupResponse),
    Inspect(api::DescribeGroupsResponse),
    Heartbeat(api::HeartbeatResponse),
    Leave(api::LeaveGroupResponse),
    Reconcile(api::ConsumerGroupHeartbeatResponse),
}

pub(crate) trait Machine: Send {
    /// At most one request is out on each line.
    fn poll_request(&mut self, now: Instant, holdings: &mut Holdings) -> Option<Request>;

    /// Whether the line's request still matters. The driver abandons one that does not.
    fn awaits(&self, line: LineId) -> bool;

    /// An error makes the driver back off before the line's next request, or end the membership
    /// if it is fatal.
    fn handle_reply(
        &mut self,
        now: Instant,
        line: LineId,
        reply: Result<Reply>,
        holdings: &mut Holdings,
    ) -> Result<()>;

    /// The member joins only after the first call.
    fn handle_topics(&mut self, subscribed: &TopicNames, shapes: &Shapes);

    /// Whether the broker knows something of the topics that the last metadata did not tell.
    fn lacks_metadata(&self) -> bool;

    fn deadline(&self) -> Option<Instant>;

    fn membership(&self) -> Option<GroupMembership>;

    /// Gives up everything without a commit and joins again. Also ends an absence.
    fn restart(&mut self, why: Error, holdings: &mut Holdings);

    /// Gives up everything, tells the coordinator and stays out.
    fn leave(&mut self, why: Error, holdings: &mut Holdings);

    fn has_left(&self) -> bool;
}

/// Passes on an error that trying again may cure, and makes any other fatal.
pub(crate) fn retry_or_fail(error: Error) -> Result<()> {
    Err(if error.is_retriable() {
        error
    } else {
        error.fatal()
    })
}
