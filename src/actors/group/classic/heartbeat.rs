//! The heartbeat line of a classic member.
//!
//! Heartbeats go on through a rebalance, so a member that keeps reading during a long join still
//! learns within one session timeout that it has been cut off.

use std::time::Instant;

use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{HeartbeatRequest, LeaveGroupRequest};

use super::super::holdings::Holdings;
use super::super::machine::Request;
use super::{Classic, Heartbeat, Phase};
use crate::base::error::{ErrorCode, Result};
use crate::protocol::wire::text;

impl Classic {
    pub(super) fn poll_heartbeat(&mut self, now: Instant) -> Option<Request> {
        if self.heartbeat.is_some() {
            return None;
        }
        let (request, settled) = if matches!(self.phase, Phase::Leaving) {
            let member = MemberIdentity::default().with_member_id(text(&self.member_id));
            let leave = LeaveGroupRequest::default().with_group_id(self.profile.group());
            (Request::Leave(leave.with_members(vec![member])), false)
        } else {
            let session = self.session.as_ref().filter(|s| s.next_heartbeat <= now)?;
            let heartbeat = HeartbeatRequest::default()
                .with_group_id(self.profile.group())
                .with_generation_id(session.generation)
                .with_member_id(text(&self.member_id))
                .with_group_instance_id(self.profile.instance());
            (Request::Heartbeat(heartbeat), session.settled)
        };
        self.heartbeat = Some(Heartbeat {
            sent: now,
            generation: self.generation(),
            settled,
        });
        Some(request)
    }

    pub(super) fn handle_heartbeat(
        &mut self,
        beat: Heartbeat,
        code: ErrorCode,
        holdings: &mut Holdings,
    ) -> Result<()> {
        // An answer about a superseded generation says nothing about the current one.
        let Some(session) = self
            .session
            .as_mut()
            .filter(|s| s.generation == beat.generation)
        else {
            return Ok(());
        };
        let settings = &self.profile.settings;
        let settled = beat.settled && session.settled;
        match code {
            ErrorCode::NONE | ErrorCode::REBALANCE_IN_PROGRESS => {
                session.expires = session.expires.max(beat.sent + settings.session_timeout);
                self.rejoin |= settled && code != ErrorCode::NONE;
            }
            ErrorCode::ILLEGAL_GENERATION if !settled => {}
            code => return self.refused(code, "stay in", holdings),
        }
        session.next_heartbeat = beat.sent + settings.heartbeat_interval;
        if let (Phase::Stable, Some(assignor)) = (&self.phase, self.standing.assignor)
            && std::mem::take(&mut self.audit)
        {
            self.enter(Phase::Inspecting(assignor));
        }
        Ok(())
    }
}
