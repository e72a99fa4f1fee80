//! The consumer group protocol of KIP-848: the broker assigns, and one heartbeat carries everything.
//!
//! The broker names a target. The member first gives up what is not in it, then takes on what is,
//! and acknowledges by listing what it holds. Only that acknowledgement frees a partition for
//! another member, so a partition stays listed until the application has let go of it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, TopicName,
};
use uuid::Uuid;

use super::holdings::Holdings;
use super::machine::{LineId, Machine, Profile, Reply, Request, TopicNames, retry_or_fail};
use super::shape::Shapes;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::types::{GroupMembership, TopicPartition};
use crate::config::Assignor;
use crate::protocol::wire::{millis, text};

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
/// Keeps a static member's share for its return.
const STATIC_LEAVE_EPOCH: i32 = -2;
/// Keeps a broker that asks for no pause at all from making us spin.
const MIN_INTERVAL: Duration = Duration::from_millis(10);

type Share = BTreeSet<(Uuid, i32)>;

pub(crate) struct Kip848 {
    profile: Profile,
    /// Ours to choose, and kept for life.
    member_id: String,
    presence: Presence,
    /// Whether we have left in order to join: a broker that still lists us may refuse a new join.
    evicting: bool,
    /// Since when the broker has done nothing but refuse our instance id.
    unreleased_since: Option<Instant>,
    access: Access,
    epoch: i32,
    subscribed: Option<TopicNames>,
    names: HashMap<Uuid, Arc<str>>,
    target: Option<Share>,
    /// The topic id under which each held partition was assigned.
    held: BTreeMap<TopicPartition, Uuid>,
    /// What the broker last heard; `None` after any failure, so that every field is sent again.
    told: Option<Told>,
    /// When the heartbeat that is out was sent.
    sent: Option<Instant>,
    next_heartbeat: Option<Instant>,
    expires: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
enum Presence {
    In,
    /// The heartbeat that is out, if any, is answered first, so that it cannot undo the leaving.
    Leaving {
        asked: bool,
    },
    Out,
}

/// The broker refuses a whole heartbeat that names a topic which the user may not describe.
#[derive(Clone, Copy, PartialEq)]
enum Access {
    Full,
    /// It has just done so, and the metadata may not show yet which topic that is.
    Refused,
    /// Only the topics that the metadata shows are named.
    Partial,
}

#[derive(PartialEq)]
struct Told {
    subscribed: TopicNames,
    /// `None` if there is a new target to acknowledge, even if nothing held changes.
    held: Option<Share>,
}

impl Kip848 {
    pub fn new(profile: Profile, member_id: String) -> Self {
        Self {
            profile,
            member_id,
            presence: Presence::In,
            evicting: false,
            unreleased_since: None,
            access: Access::Full,
            epoch: JOIN_EPOCH,
            subscribed: None,
            names: HashMap::new(),
            target: None,
            held: BTreeMap::new(),
            told: None,
            sent: None,
            next_heartbeat: None,
            expires: None,
        }
    }

    fn reconcile(&mut self, holdings: &mut Holdings) {
        let Some(target) = &self.target else { return };
        let partitions = holdings.partitions();
        self.held
            .retain(|partition, _| partitions.contains(partition));
        let wanted = |p: &TopicPartition| {
            self.held
                .get(p)
                .is_some_and(|id| target.contains(&(*id, p.partition())))
        };
        holdings.revoke_unless(wanted);
        // A heartbeat that is out, or lost, lists less than we would hold, and the broker would take the rest as released.
        if holdings.is_revoking() || self.sent.is_some() || self.told.is_none() {
            return;
        }
        // Ids that have no name yet stay in the target until metadata brings one.
        for (id, number) in target {
            if let Some(name) = self.names.get(id) {
                self.held
                    .entry(TopicPartition::new(name.clone(), *number))
                    .or_insert(*id);
            }
        }
        holdings.gain(self.held.keys().cloned());
    }

    fn request(&self, epoch: i32) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.profile.group())
            .with_member_id(text(&self.member_id))
            .with_member_epoch(epoch)
            .with_instance_id(self.profile.instance())
    }

    fn heartbeat(&self, subscribed: &TopicNames, held: &Share) -> ConsumerGroupHeartbeatRequest {
        let mut request = self.request(self.epoch);
        let settings = &self.profile.settings;
        // A join must be complete, and librdkafka's mock cluster can leave a member at that epoch.
        let told = self.told.as_ref().filter(|_| self.epoch != JOIN_EPOCH);
        if told.is_none() {
            // The broker's `range` is the one that keeps co-partitioned topics together.
            let ranged = matches!(
                settings.assignors[..],
                [Assignor::Range | Assignor::CoPartitioned, ..]
            );
            let assignor = settings
                .remote_assignor
                .as_deref()
                .or(ranged.then_some("range"));
            request.server_assignor = assignor.map(text);
            request.rack_id = self.profile.rack.as_deref().map(text);
            request.rebalance_timeout_ms = millis(settings.max_poll_interval);
        }
        if told.is_none_or(|told| told.subscribed != *subscribed) {
            request.subscribed_topic_names = Some(
                subscribed
                    .iter()
                    .map(|name| TopicName(text(name)))
                    .collect(),
            );
        }
        if told.is_none_or(|told| told.held.as_ref() != Some(held)) {
            let mut topics: BTreeMap<Uuid, Vec<i32>> = BTreeMap::new();
            held.iter()
                .for_each(|(id, number)| topics.entry(*id).or_default().push(*number));
            let topics = topics.into_iter().map(|(id, numbers)| {
                TopicPartitions::default()
                    .with_topic_id(id)
                    .with_partitions(numbers)
            });
            request.topic_partitions = Some(topics.collect());
        }
        request
    }

    fn handle_heartbeat(
        &mut self,
        sent: Instant,
        reply: ConsumerGroupHeartbeatResponse,
        holdings: &mut Holdings,
    ) -> Result<()> {
        let code = ErrorCode::new(reply.error_code);
        if code != ErrorCode::NONE {
            let mut error = self.profile.refusal(
                code,
                if self.epoch == JOIN_EPOCH {
                    "join"
                } else {
                    "stay in"
                },
            );
            error = error.quote(reply.error_message.as_deref());
            return match code {
                ErrorCode::UNRELEASED_INSTANCE_ID | ErrorCode::FENCED_MEMBER_EPOCH
                    if self.epoch == JOIN_EPOCH && !self.evicting =>
                {
                    (self.evicting, self.told) = (true, None);
                    self.presence = Presence::Leaving { asked: false };
                    Ok(())
                }
                ErrorCode::UNRELEASED_INSTANCE_ID => self.await_instance_id(sent, error),
                ErrorCode::TOPIC_AUTHORIZATION_FAILED => {
                    self.access = Access::Refused;
                    Err(error)
                }
                ErrorCode::FENCED_MEMBER_EPOCH | ErrorCode::UNKNOWN_MEMBER_ID => {
                    self.restart(error.clone(), holdings);
                    Err(error)
                }
                // The group was deleted while we were cut off; joining makes it anew.
                ErrorCode::GROUP_ID_NOT_FOUND if self.epoch != JOIN_EPOCH => {
                    self.restart(error.clone(), holdings);
                    Err(error)
                }
                _ => retry_or_fail(error),
            };
        }
        if let Some(member_id) = reply.member_id.filter(|id| !id.is_empty()) {
            self.member_id = member_id.to_string();
        }
        (self.epoch, self.evicting) = (reply.member_epoch, false);
        if self.access == Access::Refused {
            self.access = Access::Partial;
        }
        let interval =
            Duration::from_millis(reply.heartbeat_interval_ms.max(0) as u64).max(MIN_INTERVAL);
        self.next_heartbeat = Some(sent + interval);
        // The broker does not tell its session timeout, but it is certainly above its interval.
        self.expires = Some(sent + self.profile.settings.session_timeout.max(interval * 3));
        if let Some(assignment) = reply.assignment {
            let topics = assignment.topic_partitions.iter();
            let target = topics.flat_map(|t| t.partitions.iter().map(|n| (t.topic_id, *n)));
            let target = Some(target.collect());
            if let Some(told) = self.told.as_mut().filter(|_| target != self.target) {
                told.held = None;
            }
            self.target = target;
        }
        Ok(())
    }

    /// The holder is either our own crashed predecessor, whose session runs out, or a live twin.
    fn await_instance_id(&mut self, now: Instant, refusal: Error) -> Result<()> {
        // Twice, since the broker's session timeout is not known and may be above ours.
        let limit = self.profile.settings.session_timeout * 2;
        Err(if now - *self.unreleased_since.get_or_insert(now) < limit {
            refusal.advise(format_args!(
                "if that member has crashed its session will expire, so this one waits up to {limit:?}"
            ))
        } else {
            refusal
                .advise(format_args!("it was still there after {limit:?}"))
                .fatal()
        })
    }

    fn forget(&mut self, why: Error, holdings: &mut Holdings) {
        holdings.lose(why);
        self.held.clear();
        self.epoch = JOIN_EPOCH;
        (self.target, self.told, self.next_heartbeat, self.expires) = (None, None, None, None);
    }
}

impl Machine for Kip848 {
    fn poll_request(&mut self, now: Instant, holdings: &mut Holdings) -> Option<Request> {
        if self.expires.is_some_and(|expires| expires <= now) {
            self.restart(self.profile.session_expired(), holdings);
        }
        self.reconcile(holdings);
        let request = match self.presence {
            _ if self.sent.is_some() => return None,
            Presence::Out => return None,
            Presence::Leaving { .. } => {
                self.presence = Presence::Leaving { asked: true };
                let is_static = self.profile.settings.instance_id.is_some();
                self.request(if is_static {
                    STATIC_LEAVE_EPOCH
                } else {
                    LEAVE_EPOCH
                })
            }
            Presence::In => {
                let mut subscribed = self.subscribed.clone()?;
                if self.access != Access::Full {
                    let shown: BTreeSet<_> = self.names.values().collect();
                    subscribed.retain(|name| shown.contains(name));
                }
                let held: Share = self
                    .held
                    .iter()
                    .map(|(p, id)| (*id, p.partition()))
                    .collect();
                let request = self.heartbeat(&subscribed, &held);
                let news = Some(Told {
                    subscribed,
                    held: Some(held),
                });
                if news == self.told && self.next_heartbeat.is_some_and(|next| now < next) {
                    return None;
                }
                self.told = news;
                request
            }
        };
        self.sent = Some(now);
        Some(Request::Reconcile(request))
    }

    fn awaits(&self, line: LineId) -> bool {
        line == LineId::Heartbeat && self.sent.is_some()
    }

    fn handle_reply(
        &mut self,
        _: Instant,
        _: LineId,
        reply: Result<Reply>,
        holdings: &mut Holdings,
    ) -> Result<()> {
        let outcome = match (reply, self.sent.take(), self.presence) {
            (Err(error), _, Presence::Leaving { .. }) if !error.is_retriable() => {
                self.presence = Presence::Out;
                Ok(())
            }
            (Err(error), ..) => retry_or_fail(error),
            (Ok(Reply::Reconcile(reply)), Some(sent), Presence::In) => {
                self.handle_heartbeat(sent, reply, holdings)
            }
            (Ok(Reply::Reconcile(reply)), _, Presence::Leaving { asked: true }) => {
                match ErrorCode::new(reply.error_code) {
                    code if code.is_retriable() => Err(self.profile.refusal(code, "leave")),
                    _ => {
                        self.presence = Presence::Out;
                        Ok(())
                    }
                }
            }
            _ => Ok(()),
        };
        if self.evicting && self.presence == Presence::Out {
            self.presence = Presence::In;
        }
        let code = outcome.as_ref().err().and_then(Error::code);
        if code != Some(ErrorCode::UNRELEASED_INSTANCE_ID) {
            self.unreleased_since = None;
        }
        outcome.inspect_err(|_| self.told = None)
    }

    fn handle_topics(&mut self, subscribed: &TopicNames, shapes: &Shapes) {
        self.subscribed = Some(subscribed.clone());
        self.names = shapes
            .iter()
            .map(|(name, shape)| (shape.id, name.clone()))
            .collect();
    }

    fn lacks_metadata(&self) -> bool {
        let mut assigned = self.target.iter().flatten();
        self.access == Access::Refused || assigned.any(|(id, _)| !self.names.contains_key(id))
    }

    fn deadline(&self) -> Option<Instant> {
        let next_heartbeat = self.next_heartbeat.filter(|_| self.sent.is_none());
        next_heartbeat.into_iter().chain(self.expires).min()
    }

    fn membership(&self) -> Option<GroupMembership> {
        (self.epoch > JOIN_EPOCH).then(|| self.profile.membership(&self.member_id, self.epoch))
    }

    fn restart(&mut self, why: Error, holdings: &mut Holdings) {
        self.forget(why, holdings);
        (self.presence, self.sent) = (Presence::In, None);
    }

    fn leave(&mut self, why: Error, holdings: &mut Holdings) {
        let known = self.epoch != JOIN_EPOCH || self.sent.is_some();
        self.evicting = false;
        self.forget(why, holdings);
        self.presence = if known {
            Presence::Leaving { asked: false }
        } else {
            Presence::Out
        };
    }

    fn has_left(&self) -> bool {
        self.presence == Presence::Out
    }
}
