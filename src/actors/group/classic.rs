//! The classic group protocol: JoinGroup, SyncGroup and Heartbeat.
//!
//! ```text
//! Preparing -> Joining -> (leader: Describing ->) Syncing -> Stable -> Preparing
//! ```
//!
//! Heartbeats go on through a rebalance, so a member that keeps reading during a long join still
//! learns within one session timeout that it has been cut off.

use std::time::Instant;

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest,
    SyncGroupResponse,
};

use super::assignor::{Candidate, Counts};
use super::holdings::Holdings;
use super::machine::{LineId, Machine, Profile, Reply, Request, TopicNames, retry_or_fail};
use super::shape::Shapes;
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::types::GroupMembership;
use crate::config::Assignor;
use crate::protocol::wire::member::{
    Claim, MemberSubscription, NO_GENERATION, decode_assignment, encode_assignment,
};
use crate::protocol::wire::{millis, text};

const PROTOCOL_TYPE: &str = "consumer";

pub(crate) struct Classic {
    profile: Profile,
    phase: Phase,
    /// Whether the phase's request is out on the rebalance line.
    asked: bool,
    member_id: String,
    session: Option<GroupSession>,
    heartbeat: Option<Heartbeat>,
    subscribed: Option<TopicNames>,
    /// The subscription as of the last join.
    joined_with: TopicNames,
    /// The last assignment, which the eager sticky assignor wants back.
    previous: Claim,
    /// While we lead: every member's topics, and the partition counts that we assigned from.
    leading: Option<(TopicNames, Counts)>,
    rejoin: bool,
}

enum Phase {
    /// Waits for the subscription, and for the application to let go of what is revoked.
    Preparing,
    Joining,
    Describing(Election),
    Syncing(Assignor, Vec<SyncGroupRequestAssignment>),
    Stable,
    Leaving,
    Out,
}

struct Election {
    assignor: Assignor,
    members: Vec<Candidate>,
    /// A static leader that came back only resumes watching the topics.
    keep_assignment: bool,
}

impl Election {
    fn topics(&self) -> TopicNames {
        self.members
            .iter()
            .flat_map(|m| m.subscription.topics.iter().cloned())
            .collect()
    }
}

struct GroupSession {
    generation: i32,
    /// False once a join is sent: the generation may then end without our knowing yet.
    settled: bool,
    next_heartbeat: Instant,
    expires: Instant,
}

/// The request that is out on the heartbeat line.
struct Heartbeat {
    sent: Instant,
    generation: i32,
    settled: bool,
}

impl Classic {
    pub fn new(profile: Profile) -> Self {
        Self {
            profile,
            phase: Phase::Preparing,
            asked: false,
            member_id: String::new(),
            session: None,
            heartbeat: None,
            subscribed: None,
            joined_with: TopicNames::new(),
            previous: Claim::none(),
            leading: None,
            rejoin: false,
        }
    }

    fn generation(&self) -> i32 {
        self.session
            .as_ref()
            .map_or(NO_GENERATION, |s| s.generation)
    }

    fn enter(&mut self, phase: Phase) {
        (self.phase, self.asked) = (phase, false);
    }

    fn poll_rebalance(&mut self, holdings: &mut Holdings) -> Option<Request> {
        let subscribed = self.subscribed.as_ref()?;
        if matches!(self.phase, Phase::Stable) && (self.rejoin || *subscribed != self.joined_with) {
            self.phase = Phase::Preparing;
        }
        if matches!(self.phase, Phase::Preparing) {
            let cooperative = self
                .profile
                .settings
                .assignors
                .iter()
                .all(|a| a.is_cooperative());
            holdings.revoke_unless(|p| cooperative && subscribed.contains(p.topic()));
            if holdings.is_revoking() {
                return None;
            }
            self.joined_with = subscribed.clone();
            (self.rejoin, self.leading) = (false, None);
            if let Some(session) = &mut self.session {
                session.settled = false;
            }
            self.enter(Phase::Joining);
        }
        if self.asked {
            return None;
        }
        let request = match &self.phase {
            Phase::Joining => Request::Join(self.join_request(holdings)),
            Phase::Describing(election) => Request::Describe(election.topics()),
            Phase::Syncing(assignor, assignments) => Request::Sync(
                SyncGroupRequest::default()
                    .with_group_id(self.profile.group())
                    .with_generation_id(self.generation())
                    .with_member_id(text(&self.member_id))
                    .with_group_instance_id(self.profile.instance())
                    .with_protocol_type(Some(text(PROTOCOL_TYPE)))
                    .with_protocol_name(Some(text(assignor.protocol_name())))
                    .with_assignments(assignments.clone()),
            ),
            _ => return None,
        };
        self.asked = true;
        Some(request)
    }

    fn join_request(&self, holdings: &Holdings) -> JoinGroupRequest {
        let settings = &self.profile.settings;
        let protocols = settings.assignors.iter().map(|assignor| {
            let subscription = MemberSubscription {
                topics: self.joined_with.clone(),
                user_data: assignor.user_data(&self.previous),
                owned: holdings.partitions(),
                generation: self.generation(),
                rack: self.profile.rack.clone(),
            };
            JoinGroupRequestProtocol::default()
                .with_name(text(assignor.protocol_name()))
                .with_metadata(subscription.encode())
        });
        JoinGroupRequest::default()
            .with_group_id(self.profile.group())
            .with_session_timeout_ms(millis(settings.session_timeout))
            .with_rebalance_timeout_ms(millis(settings.max_poll_interval))
            .with_member_id(text(&self.member_id))
            .with_group_instance_id(self.profile.instance())
            .with_protocol_type(text(PROTOCOL_TYPE))
            .with_protocols(protocols.collect())
    }

    fn poll_heartbeat(&mut self, now: Instant) -> Option<Request> {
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

    fn handle_heartbeat(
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
        Ok(())
    }

    fn handle_join(
        &mut self,
        now: Instant,
        reply: JoinGroupResponse,
        holdings: &mut Holdings,
    ) -> Result<()> {
        match ErrorCode::new(reply.error_code) {
            ErrorCode::NONE => self.member_id = reply.member_id.to_string(),
            ErrorCode::MEMBER_ID_REQUIRED if self.member_id.is_empty() => {
                self.member_id = reply.member_id.to_string();
                return Ok(());
            }
            code => return self.refused(code, "join", holdings),
        }
        let settings = &self.profile.settings;
        self.session = Some(GroupSession {
            generation: reply.generation_id,
            settled: false,
            next_heartbeat: now + settings.heartbeat_interval,
            expires: now + settings.session_timeout,
        });
        let chosen = reply.protocol_name.as_deref().unwrap_or_default();
        let Some(&assignor) = settings
            .assignors
            .iter()
            .find(|a| a.protocol_name() == chosen)
        else {
            let group = &self.profile.group_id;
            let message =
                format!("group `{group}` chose the assignor `{chosen}`, which we did not offer");
            return Err(Error::new(ErrorKind::Protocol, message).fatal());
        };
        if reply.leader != reply.member_id {
            self.enter(Phase::Syncing(assignor, Vec::new()));
            return Ok(());
        }
        // One member with a broken subscription must not stop the group: it just gets nothing.
        let members = reply.members.iter().filter_map(|member| {
            let subscription = MemberSubscription::decode(&member.metadata).inspect_err(
                |error| tracing::warn!(member = %member.member_id, %error, "assigning it nothing"),
            );
            Some(Candidate {
                member_id: member.member_id.to_string(),
                instance_id: member.group_instance_id.as_deref().map(str::to_owned),
                subscription: subscription.ok()?,
            })
        });
        self.enter(Phase::Describing(Election {
            assignor,
            members: members.collect(),
            keep_assignment: reply.skip_assignment,
        }));
        Ok(())
    }

    fn handle_describe(&mut self, shapes: &Shapes) {
        let Phase::Describing(election) = &self.phase else {
            return;
        };
        let topics = election.topics();
        let counts = shapes
            .iter()
            .map(|(name, shape)| (name.clone(), shape.partitions))
            .collect();
        let mut assignments = Vec::new();
        if !election.keep_assignment {
            let shares = election.assignor.assign(&election.members, &counts);
            assignments.extend(election.members.iter().zip(shares).map(|(member, share)| {
                SyncGroupRequestAssignment::default()
                    .with_member_id(text(&member.member_id))
                    .with_assignment(encode_assignment(&share))
            }));
        }
        self.leading = Some((topics, counts));
        self.enter(Phase::Syncing(election.assignor, assignments));
    }

    fn handle_sync(&mut self, reply: &SyncGroupResponse, holdings: &mut Holdings) -> Result<()> {
        match ErrorCode::new(reply.error_code) {
            ErrorCode::NONE => {}
            code => return self.refused(code, "get an assignment from", holdings),
        }
        let mut share = decode_assignment(&reply.assignment).map_err(|error| {
            let group = &self.profile.group_id;
            error
                .context(format_args!("the leader of group `{group}` is faulty"))
                .fatal()
        })?;
        // A static member that restarts with other topics is handed its old share.
        let given = share.len();
        share.retain(|partition| self.joined_with.contains(partition.topic()));
        holdings.revoke_unless(|partition| share.contains(partition));
        holdings.gain(share.iter().cloned());
        // What we give up is handed on in a second round, which we have to start.
        self.rejoin |= holdings.is_revoking() || share.len() < given;
        self.previous = Claim {
            partitions: share,
            generation: self.generation(),
        };
        if let Some(session) = &mut self.session {
            session.settled = true;
        }
        self.enter(Phase::Stable);
        Ok(())
    }

    fn refused(&mut self, code: ErrorCode, verb: &str, holdings: &mut Holdings) -> Result<()> {
        let error = self.profile.refusal(code, verb);
        match code {
            ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::ILLEGAL_GENERATION => {
                if code == ErrorCode::UNKNOWN_MEMBER_ID {
                    self.member_id.clear();
                }
                self.restart(error.clone(), holdings);
                Err(error)
            }
            ErrorCode::REBALANCE_IN_PROGRESS => Err(error),
            _ => retry_or_fail(error),
        }
    }
}

impl Machine for Classic {
    fn poll_request(&mut self, now: Instant, holdings: &mut Holdings) -> Option<Request> {
        if self
            .session
            .as_ref()
            .is_some_and(|session| session.expires <= now)
        {
            self.restart(self.profile.session_expired(), holdings);
        }
        self.poll_rebalance(holdings)
            .or_else(|| self.poll_heartbeat(now))
    }

    fn awaits(&self, line: LineId) -> bool {
        match line {
            LineId::Heartbeat => self.heartbeat.is_some(),
            LineId::Rebalance => self.asked,
        }
    }

    fn handle_reply(
        &mut self,
        now: Instant,
        line: LineId,
        reply: Result<Reply>,
        holdings: &mut Holdings,
    ) -> Result<()> {
        let beat = match line {
            LineId::Heartbeat => self.heartbeat.take(),
            // Whatever goes wrong in a rebalance, the way on is to join again.
            LineId::Rebalance => {
                if !matches!(reply, Ok(Reply::Describe(_))) {
                    self.enter(Phase::Preparing);
                }
                None
            }
        };
        match (reply, beat) {
            (Err(error), _) if matches!(self.phase, Phase::Leaving) && !error.is_retriable() => {
                self.enter(Phase::Out);
                Ok(())
            }
            (Err(error), _) => retry_or_fail(error),
            (Ok(Reply::Join(reply)), _) => self.handle_join(now, reply, holdings),
            (Ok(Reply::Describe(shapes)), _) => {
                self.handle_describe(&shapes);
                Ok(())
            }
            (Ok(Reply::Sync(reply)), _) => self.handle_sync(&reply, holdings),
            (Ok(Reply::Heartbeat(reply)), Some(beat)) => {
                self.handle_heartbeat(beat, ErrorCode::new(reply.error_code), holdings)
            }
            (Ok(Reply::Leave(reply)), _) => match ErrorCode::new(reply.error_code) {
                code if code.is_retriable() => Err(self.profile.refusal(code, "leave")),
                _ => {
                    self.member_id.clear();
                    self.enter(Phase::Out);
                    Ok(())
                }
            },
            (Ok(Reply::Heartbeat(_) | Reply::Reconcile(_)), _) => Ok(()),
        }
    }

    fn handle_topics(&mut self, subscribed: &TopicNames, shapes: &Shapes) {
        self.subscribed = Some(subscribed.clone());
        // Nobody but the leader notices new partitions. A topic that goes missing proves nothing.
        if let Some((topics, counts)) = &self.leading {
            self.rejoin |= shapes.iter().any(|(name, shape)| {
                topics.contains(name) && counts.get(name) != Some(&shape.partitions)
            });
        }
    }

    fn lacks_metadata(&self) -> bool {
        false
    }

    fn deadline(&self) -> Option<Instant> {
        self.session.as_ref().map(|session| match self.heartbeat {
            Some(_) => session.expires,
            None => session.expires.min(session.next_heartbeat),
        })
    }

    fn membership(&self) -> Option<GroupMembership> {
        Some(
            self.profile
                .membership(&self.member_id, self.session.as_ref()?.generation),
        )
    }

    // The member id is kept: if the coordinator still knows it, nobody has to wait for it to expire.
    fn restart(&mut self, why: Error, holdings: &mut Holdings) {
        holdings.lose(why);
        (self.session, self.heartbeat, self.leading) = (None, None, None);
        self.previous = Claim::none();
        self.enter(Phase::Preparing);
    }

    fn leave(&mut self, why: Error, holdings: &mut Holdings) {
        self.restart(why, holdings);
        // A static member just falls silent, and its share waits one session timeout for its return.
        // If it owes the group a second round, only leaving brings that round about.
        let silent = self.member_id.is_empty()
            || (self.profile.settings.instance_id.is_some() && !self.rejoin);
        self.enter(if silent { Phase::Out } else { Phase::Leaving });
    }

    fn has_left(&self) -> bool {
        matches!(self.phase, Phase::Out)
    }
}
