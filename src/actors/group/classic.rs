//! The classic group protocol: JoinGroup, SyncGroup and Heartbeat.
//!
//! ```text
//! Preparing -> Joining -> (leader: Describing ->) Syncing -> Stable -> Preparing
//!                                                              `-> Inspecting -> Auditing -> Stable
//! ```
//!
//! The broker gives a returning static member its old share without a rebalance, even if one is due:
//! its last life may have owed a second round, or the topics or its subscription may have changed.
//! So it audits the group's assignment once, and asks for a rebalance only if that would change it.

mod election;
mod heartbeat;
mod offer;

use std::time::Instant;

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    DescribeGroupsRequest, DescribeGroupsResponse, JoinGroupRequest, JoinGroupResponse,
    SyncGroupRequest, SyncGroupResponse,
};

use self::election::{Basis, BrokerRacks, Election};
use self::offer::{Offer, Standing};
use super::holdings::Holdings;
use super::machine::{LineId, Machine, Profile, Reply, Request, TopicNames, retry_or_fail};
use super::placement::{Mailbox, Placement};
use super::shape::Shapes;
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::types::GroupMembership;
use crate::config::Assignor;
use crate::protocol::wire::member::{
    Claim, MemberSubscription, NO_GENERATION, Partitions, decode_assignment,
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
    standing: Standing,
    /// Kept by the leader and after an audit, since nobody else notices when it changes.
    basis: Option<Basis>,
    brokers: BrokerRacks,
    /// Waits for a heartbeat, so that a rebalance which is on its way anyhow makes it needless.
    audit: bool,
    rejoin: bool,
}

enum Phase {
    /// Waits for the subscription, and for the application to let go of what is revoked.
    Preparing,
    Joining,
    Describing(Election),
    Syncing(Assignor, Vec<SyncGroupRequestAssignment>),
    Stable,
    Inspecting(Assignor),
    /// With the share that each member has.
    Auditing(Election, Vec<Partitions>),
    Leaving,
    Out,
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
            standing: Standing::default(),
            basis: None,
            brokers: BrokerRacks::default(),
            audit: false,
            rejoin: false,
        }
    }

    fn generation(&self) -> i32 {
        self.session
            .as_ref()
            .map_or(NO_GENERATION, |s| s.generation)
    }

    fn mailbox(&self) -> Option<&Mailbox> {
        self.profile.mailbox.as_deref()
    }

    fn enter(&mut self, phase: Phase) {
        (self.phase, self.asked) = (phase, false);
    }

    fn poll_rebalance(&mut self, holdings: &mut Holdings) -> Option<Request> {
        let subscribed = self.subscribed.as_ref()?;
        let stable = matches!(
            self.phase,
            Phase::Stable | Phase::Inspecting(_) | Phase::Auditing(..)
        );
        let has_news = || self.mailbox().is_some_and(Mailbox::has_news);
        if stable && (self.rejoin || has_news() || *subscribed != self.joined_with) {
            (self.phase, self.asked) = (Phase::Preparing, false);
        }
        if matches!(self.phase, Phase::Preparing) {
            let cooperative = self.standing.is_cooperative();
            holdings.revoke_unless(|p| cooperative && subscribed.contains(p.topic()));
            if holdings.is_revoking() {
                return None;
            }
            self.joined_with = subscribed.clone();
            (self.rejoin, self.basis) = (false, None);
            let (assignors, holding) = (&self.profile.settings.assignors, !holdings.is_empty());
            self.standing.offer = self
                .standing
                .next_offer(assignors, holding, &self.member_id);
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
            Phase::Describing(election) | Phase::Auditing(election, _) => {
                Request::Describe(election.topics())
            }
            Phase::Inspecting(_) => Request::Inspect(
                DescribeGroupsRequest::default().with_groups(vec![self.profile.group()]),
            ),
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
        let (settings, offer) = (&self.profile.settings, self.standing.offer);
        let instance = match offer {
            Offer::Trial => Some(text(&self.member_id)),
            _ => self.profile.instance(),
        };
        let offered = settings.assignors.iter().filter(|a| offer.includes(**a));
        let report = self.mailbox().map_or(Vec::new(), Mailbox::take_report);
        let protocols = offered.map(|assignor| {
            let subscription = MemberSubscription {
                topics: self.joined_with.clone(),
                user_data: assignor.user_data(&self.previous, !holdings.is_empty(), report.clone()),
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
            .with_group_instance_id(instance)
            .with_protocol_type(text(PROTOCOL_TYPE))
            .with_protocols(protocols.collect())
    }

    /// Whatever goes wrong in a rebalance or an audit, the way on is to join again.
    fn handle_rebalance(
        &mut self,
        now: Instant,
        reply: Result<Reply>,
        holdings: &mut Holdings,
    ) -> Result<()> {
        let phase = std::mem::replace(&mut self.phase, Phase::Preparing);
        self.asked = false;
        let was_syncing = matches!(phase, Phase::Syncing(..));
        let mut outcome = Ok(());
        match (reply, phase) {
            (Ok(Reply::Join(reply)), _) => outcome = self.handle_join(now, reply, holdings),
            (Ok(Reply::Describe(shapes)), phase) => self.handle_describe(phase, &shapes),
            (Ok(Reply::Sync(reply)), _) => outcome = self.handle_sync(&reply, holdings),
            (Ok(Reply::Inspect(reply)), Phase::Inspecting(assignor)) => {
                self.handle_inspect(assignor, &reply)
            }
            (Ok(_), _) | (Err(_), Phase::Inspecting(_)) => {}
            // The refusals of librdkafka's mock cluster have nulls where Kafka allows none.
            (Err(error), _) if error.kind() == ErrorKind::Protocol => outcome = Err(error),
            (Err(error), _) => outcome = retry_or_fail(error),
        }
        if was_syncing
            && self.standing.is_exposed()
            && matches!(self.phase, Phase::Preparing)
            && !holdings.is_empty()
        {
            let message = format!(
                "group `{}` went back to an eager assignor under another client's leader",
                self.profile.group_id
            );
            self.restart(Error::new(ErrorKind::NotAssigned, message), holdings);
        }
        outcome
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
            ErrorCode::UNKNOWN_MEMBER_ID if self.standing.offer == Offer::Trial => {
                self.standing.offer = Offer::Everything;
                self.enter(Phase::Joining);
                return Ok(());
            }
            ErrorCode::INCONSISTENT_GROUP_PROTOCOL if self.standing.offer != Offer::Everything => {
                self.standing.assignor = None;
                return Ok(());
            }
            code => return self.refused(code, "join", holdings),
        }
        let settings = &self.profile.settings;
        self.audit = settings.instance_id.is_some() && self.session.is_none();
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
        (self.standing).handle_join(assignor, &reply.leader, &reply.member_id);
        self.enter(
            if reply.leader != reply.member_id || reply.skip_assignment {
                Phase::Syncing(assignor, Vec::new())
            } else {
                Phase::Describing(Election::of_joined(assignor, &reply.members))
            },
        );
        Ok(())
    }

    fn handle_describe(&mut self, phase: Phase, shapes: &Shapes) {
        self.brokers.learn(shapes);
        match phase {
            Phase::Describing(election) => {
                let basis = self.basis.insert(election.basis(shapes, &self.brokers));
                let (assignments, doubtful) = election.assign(basis);
                self.audit = doubtful;
                self.enter(Phase::Syncing(election.assignor, assignments));
            }
            Phase::Auditing(election, shares) => {
                let basis = self.basis.insert(election.basis(shapes, &self.brokers));
                self.rejoin |= !election.would_keep(&shares, basis);
                self.enter(Phase::Stable);
            }
            _ => {}
        }
    }

    fn handle_inspect(&mut self, assignor: Assignor, reply: &DescribeGroupsResponse) {
        let Some(group) = reply.groups.first().filter(|group| group.error_code == 0) else {
            return;
        };
        // In any other state a rebalance is under way, or the broker has taken over the assigning.
        self.enter(if group.group_state.as_str() == "Stable" {
            let (election, shares) = Election::of_described(assignor, &group.members);
            Phase::Auditing(election, shares)
        } else {
            Phase::Stable
        });
    }

    fn handle_sync(&mut self, reply: &SyncGroupResponse, holdings: &mut Holdings) -> Result<()> {
        match ErrorCode::new(reply.error_code) {
            ErrorCode::NONE => {}
            code => return self.refused(code, "get an assignment from", holdings),
        }
        let share = decode_assignment(&reply.assignment).map_err(|error| {
            let group = &self.profile.group_id;
            error
                .context(format_args!("the leader of group `{group}` is faulty"))
                .fatal()
        })?;
        self.rejoin |= self.standing.handle_share(share.vouched);
        if !self.standing.is_cooperative() && !holdings.is_empty() {
            // The group has turned eager. We let go, and it rebalances again.
            self.rejoin = true;
            return Ok(());
        }
        if let Some(mailbox) = self.mailbox() {
            let task = share
                .partitions
                .first()
                .map(|partition| partition.partition());
            let is_known = mailbox.deliver(Placement::decode(&share.data), task);
            self.rejoin |= self.audit && !is_known;
        }
        // A static member that restarts with other topics is handed its old share.
        let (given, mut share) = (share.partitions.len(), share.partitions);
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
        if line == LineId::Rebalance {
            return self.handle_rebalance(now, reply, holdings);
        }
        match (reply, self.heartbeat.take()) {
            (Err(error), _) if matches!(self.phase, Phase::Leaving) && !error.is_retriable() => {
                self.enter(Phase::Out);
                Ok(())
            }
            (Err(error), _) => retry_or_fail(error),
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
            (Ok(_), _) => Ok(()),
        }
    }

    fn handle_topics(&mut self, subscribed: &TopicNames, shapes: &Shapes) {
        self.subscribed = Some(subscribed.clone());
        self.brokers.learn(shapes);
        if let Some(basis) = &self.basis {
            self.rejoin |= basis.is_outdated(shapes, &self.brokers);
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
        self.mailbox().inspect(|mailbox| mailbox.forget_owners());
        (self.session, self.heartbeat, self.basis) = (None, None, None);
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
