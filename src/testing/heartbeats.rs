//! Requests about the members of KIP-848 groups and share groups.

use std::time::Duration;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::call::{Call, HOST, Outcome, code, require};
use super::group::Protocol;
use super::roster::{Assignor, JOINING, PAUSING, Partitions, Roster, Seat};
use super::state::State;
use super::topics::Topics;
use crate::ErrorCode;
use crate::base::pattern::TopicPattern;
use crate::protocol::wire::{by_topic, millis, text};

/// What the two kinds of heartbeat have in common. A field that is `None` is as it was.
struct Beat {
    protocol: Protocol,
    group: GroupId,
    member: StrBytes,
    epoch: i32,
    instance_id: Option<StrBytes>,
    topics: Option<Vec<TopicName>>,
    pattern: Option<StrBytes>,
    assignor: Option<Assignor>,
    rebalance_timeout_ms: i32,
    owned: Option<Partitions>,
}

#[derive(Default)]
struct Answer {
    epoch: i32,
    interval_ms: i32,
    assignment: Option<Partitions>,
}

/// The two protocols' replies differ only in the names of their types.
macro_rules! reply {
    ($response:ident, $module:ident, $member:expr, $outcome:expr) => {{
        let outcome: Outcome<Answer> = $outcome;
        let error = code(outcome.as_ref().map_err(|code| *code));
        let answer = outcome.unwrap_or_default();
        let assignment = answer.assignment.map(|partitions| {
            let topics = by_topic(partitions).into_iter().map(|(id, numbers)| {
                $module::TopicPartitions::default()
                    .with_topic_id(id)
                    .with_partitions(numbers)
            });
            $module::Assignment::default().with_topic_partitions(topics.collect())
        });
        $response::default()
            .with_error_code(error)
            .with_member_id(Some($member))
            .with_member_epoch(answer.epoch)
            .with_heartbeat_interval_ms(answer.interval_ms)
            .with_assignment(assignment)
    }};
}

macro_rules! describe {
    ($state:ident, $call:ident, $request:ident, $protocol:expr, $module:ident $(, $more:expr)?) => {{
        let groups = $request.group_ids.into_iter().map(|id| {
            let described = $module::DescribedGroup::default().with_group_id(id.clone());
            let roster = match $state.roster($call, &id, $protocol) {
                Ok(roster) => roster,
                Err(error) => return described.with_error_code(error.get()),
            };
            let members = roster.seats.iter().map(|(id, seat)| {
                let topics = by_topic(seat.assigned.iter().copied()).into_iter();
                let topics = topics.map(|(id, numbers)| {
                    $module::TopicPartitions::default()
                        .with_topic_id(id)
                        .with_topic_name($state.topics.name_of(id).unwrap_or_default())
                        .with_partitions(numbers)
                });
                let member = $module::Member::default()
                    .with_member_id(id.clone())
                    .with_member_epoch(seat.epoch)
                    .with_client_id(seat.client_id.clone())
                    .with_client_host(format!("/{HOST}").into())
                    .with_subscribed_topic_names(seat.topics.iter().cloned().map(TopicName).collect())
                    .with_assignment($module::Assignment::default().with_topic_partitions(topics.collect()));
                $(let member = $more(member, seat);)?
                member
            });
            described
                .with_group_state(text(roster.state()))
                .with_group_epoch(roster.epoch)
                .with_assignment_epoch(roster.epoch)
                .with_assignor_name(text(match $protocol {
                    Protocol::Share => "simple",
                    _ if roster.assignor() == Assignor::Range => "range",
                    _ => "uniform",
                }))
                .with_members(members.collect())
        });
        groups.collect()
    }};
}

impl State {
    pub fn consumer_heartbeat(
        &mut self,
        call: &Call,
        request: ConsumerGroupHeartbeatRequest,
    ) -> ConsumerGroupHeartbeatResponse {
        let member = match request.member_id.is_empty() {
            true => format!("{:032x}", fastrand::u128(..)).into(),
            false => request.member_id,
        };
        let assignor = match request.server_assignor.as_deref() {
            None => Ok(None),
            Some("uniform") => Ok(Some(Assignor::Uniform)),
            Some("range") => Ok(Some(Assignor::Range)),
            Some(_) => Err(ErrorCode::UNSUPPORTED_ASSIGNOR),
        };
        let owned = request.topic_partitions.map(|topics| {
            let each = topics
                .iter()
                .flat_map(|it| it.partitions.iter().map(|n| (it.topic_id, *n)));
            each.collect()
        });
        let answer = assignor.and_then(|assignor| {
            let beat = Beat {
                protocol: Protocol::Consumer,
                group: request.group_id,
                member: member.clone(),
                epoch: request.member_epoch,
                instance_id: request.instance_id,
                topics: request.subscribed_topic_names,
                pattern: request.subscribed_topic_regex,
                assignor,
                rebalance_timeout_ms: request.rebalance_timeout_ms,
                owned,
            };
            self.beat(call, beat)
        });
        reply!(
            ConsumerGroupHeartbeatResponse,
            consumer_group_heartbeat_response,
            member,
            answer
        )
    }

    pub fn share_heartbeat(
        &mut self,
        call: &Call,
        request: ShareGroupHeartbeatRequest,
    ) -> ShareGroupHeartbeatResponse {
        let beat = Beat {
            protocol: Protocol::Share,
            group: request.group_id,
            member: request.member_id.clone(),
            epoch: request.member_epoch,
            instance_id: None,
            topics: request.subscribed_topic_names,
            pattern: None,
            assignor: Some(Assignor::Shared),
            rebalance_timeout_ms: -1,
            owned: None,
        };
        reply!(
            ShareGroupHeartbeatResponse,
            share_group_heartbeat_response,
            request.member_id,
            self.beat(call, beat)
        )
    }

    fn beat(&mut self, call: &Call, beat: Beat) -> Outcome<Answer> {
        call.coordinates(&beat.group)?;
        if let Some(pattern) = beat.pattern.as_ref().filter(|it| !it.is_empty()) {
            TopicPattern::new(pattern).map_err(|_| ErrorCode::INVALID_REGULAR_EXPRESSION)?;
        }
        if beat.epoch == JOINING {
            self.group(call, &beat.group)?.adopt(beat.protocol)?;
        }
        let settings = self.settings_of_group(&beat.group);
        let [interval, session] = match beat.protocol {
            Protocol::Share => ["share.heartbeat.interval.ms", "share.session.timeout.ms"],
            _ => [
                "consumer.heartbeat.interval.ms",
                "consumer.session.timeout.ms",
            ],
        }
        .map(|name| settings.millis(name));
        let group = (self.groups.get_mut(&beat.group)).filter(|it| it.protocol == beat.protocol);
        let roster = &mut group.ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?.roster;
        let (who, owned) = (
            (&beat.member, beat.instance_id.as_ref()),
            beat.owned.as_ref(),
        );
        let seat = roster.seat(who, beat.epoch, owned, call.now)?;
        (seat.client_id, seat.expires) = (call.client_id.clone(), call.now + session);
        if beat.epoch < JOINING {
            match beat.epoch {
                PAUSING => seat.pause(),
                _ => drop(roster.seats.remove(&beat.member)),
            }
            let epoch = beat.epoch;
            return Ok(Answer {
                epoch,
                ..Answer::default()
            });
        }
        // A member that repeats everything has not heard the last reply.
        let is_full =
            beat.epoch == JOINING || beat.topics.is_some() && beat.rebalance_timeout_ms >= 0;
        if let Some(topics) = beat.topics {
            seat.topics = topics.into_iter().map(|name| name.0).collect();
        }
        seat.pattern = beat.pattern.unwrap_or_else(|| seat.pattern.clone());
        seat.assignor = beat.assignor.or(seat.assignor);
        if let Ok(timeout) = beat.rebalance_timeout_ms.try_into() {
            seat.rebalance_timeout = Duration::from_millis(timeout);
        }
        let before = seat.assigned.clone();
        roster.plan(|seat| subscribed(&self.topics, seat));
        roster.reconcile(&beat.member, owned, call.now);
        let seat = &roster.seats[&beat.member];
        let is_news = is_full || seat.assigned != before || seat.epoch != beat.epoch;
        Ok(Answer {
            epoch: seat.epoch,
            interval_ms: millis(interval),
            assignment: is_news.then(|| seat.assigned.clone()),
        })
    }

    fn roster(&self, call: &Call, id: &GroupId, protocol: Protocol) -> Outcome<&Roster> {
        call.coordinates(id)?;
        let group = self.groups.get(id).ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?;
        require(group.protocol == protocol, ErrorCode::GROUP_ID_NOT_FOUND).map(|()| &group.roster)
    }

    pub fn describe_consumer_groups(
        &mut self,
        call: &Call,
        request: ConsumerGroupDescribeRequest,
    ) -> ConsumerGroupDescribeResponse {
        let with_instance = |member: consumer_group_describe_response::Member, seat: &Seat| {
            member.with_instance_id(seat.instance_id.clone())
        };
        let groups = describe!(
            self,
            call,
            request,
            Protocol::Consumer,
            consumer_group_describe_response,
            with_instance
        );
        ConsumerGroupDescribeResponse::default().with_groups(groups)
    }

    pub fn describe_share_groups(
        &mut self,
        call: &Call,
        request: ShareGroupDescribeRequest,
    ) -> ShareGroupDescribeResponse {
        let groups = describe!(
            self,
            call,
            request,
            Protocol::Share,
            share_group_describe_response
        );
        ShareGroupDescribeResponse::default().with_groups(groups)
    }
}

fn subscribed(topics: &Topics, seat: &Seat) -> Partitions {
    let pattern = Some(&seat.pattern).filter(|it| !it.is_empty());
    let pattern = pattern.and_then(|it| TopicPattern::new(it).ok());
    let wanted = topics.iter().filter(|(name, _)| {
        seat.topics.contains(name) || pattern.as_ref().is_some_and(|it| it.matches(name))
    });
    let each = wanted.flat_map(|(_, it)| (0..it.partitions.len() as i32).map(|n| (it.id, n)));
    each.collect()
}
