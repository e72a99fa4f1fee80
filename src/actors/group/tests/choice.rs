//! A classic member whose group changes its assignor, and a leader whose brokers change racks.

use kafka_protocol::messages::JoinGroupRequest;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;

use super::classic::{beat, joined, synced};
use super::*;
use crate::actors::group::classic::Classic;
use crate::base::error::ErrorCode;
use crate::base::types::TopicPartition;
use crate::protocol::wire::member::{decode_assignment, encode_assignment};
use crate::protocol::wire::text;

const EVERYTHING: [&str; 3] = ["cooperative-sticky", "range", "roundrobin"];

fn offered(join: &JoinGroupRequest) -> Vec<&str> {
    join.protocols.iter().map(|p| p.name.as_str()).collect()
}

impl Rig<Classic> {
    fn on_defaults() -> Self {
        let mut profile = profile(Assignor::Range);
        (profile.settings, profile.rack) = (GroupSettings::default(), Some("near".into()));
        Self::new(Classic::new(profile))
    }

    /// Holding partition 0 in a cooperative group, with a rebalance just announced.
    fn cooperating(among_ours: bool) -> Self {
        let mut rig = Self::on_defaults();
        assert_eq!(offered(&rig.join()), EVERYTHING);
        rig.follow(Assignor::CooperativeSticky, "another", among_ours);
        rig.start_heartbeat();
        rig.answer(
            LineId::Heartbeat,
            Ok(beat(ErrorCode::REBALANCE_IN_PROGRESS)),
        );
        assert_eq!(rig.notices(), "gained [0]");
        rig
    }

    fn join(&mut self) -> JoinGroupRequest {
        let Some(Request::Join(join)) = self.poll() else {
            panic!("no join")
        };
        join
    }

    fn refuse(&mut self, code: ErrorCode) {
        let reply = joined(Assignor::Range, -1).with_error_code(code.get());
        self.answer(LineId::Rebalance, Ok(Reply::Join(reply)));
    }

    fn follow(&mut self, assignor: Assignor, leader: &str, vouched: bool) {
        let reply = joined(assignor, 1).with_leader(text(leader));
        self.answer(LineId::Rebalance, Ok(Reply::Join(reply)));
        assert!(matches!(self.poll(), Some(Request::Sync(_))));
        let share = encode_assignment(&[TopicPartition::new("t", 0)].into(), vouched, &[]);
        self.answer(
            LineId::Rebalance,
            Ok(Reply::Sync(synced([]).with_assignment(share))),
        );
    }

    /// Leads members that have these subscriptions, and gives the size of each one's share.
    fn lead(
        &mut self,
        assignor: Assignor,
        members: &[&bytes::Bytes],
        shapes: Shapes,
    ) -> Vec<usize> {
        let members = members.iter().zip(["a", "b"]).map(|(metadata, id)| {
            let member = JoinGroupResponseMember::default().with_member_id(text(id));
            member.with_metadata((*metadata).clone())
        });
        let reply = joined(assignor, 1)
            .with_leader(text("me"))
            .with_members(members.collect());
        self.answer(LineId::Rebalance, Ok(Reply::Join(reply)));
        assert!(matches!(self.poll(), Some(Request::Describe(_))));
        self.answer(LineId::Rebalance, Ok(Reply::Describe(shapes)));
        let Some(Request::Sync(sync)) = self.poll() else {
            panic!("no sync")
        };
        self.answer(LineId::Rebalance, Ok(Reply::Sync(synced([]))));
        let shares = sync
            .assignments
            .iter()
            .map(|a| decode_assignment(&a.assignment));
        shares
            .map(|share| share.unwrap().partitions.len())
            .collect()
    }
}

#[test]
fn a_member_lets_go_before_it_offers_an_eager_assignor_that_somebody_needs() {
    for among_ours in [false, true] {
        let mut rig = Rig::cooperating(among_ours);
        let join = rig.join();
        assert_eq!(offered(&join), ["cooperative-sticky"]);
        assert_eq!(join.group_instance_id.is_some(), among_ours);
        rig.refuse(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        assert!(rig.poll().is_none());
        assert_eq!(rig.notices(), "revoking [0]");
        rig.holdings.release();
        assert_eq!(offered(&rig.join()), EVERYTHING);
    }
}

#[test]
fn a_narrow_offer_is_widened_once_the_other_clients_have_gone() {
    let mut rig = Rig::cooperating(false);
    rig.join();
    rig.follow(Assignor::CooperativeSticky, "another", true);
    rig.join();
    rig.refuse(ErrorCode::UNKNOWN_MEMBER_ID);
    assert_eq!(offered(&rig.join()), EVERYTHING);
    rig.follow(Assignor::CooperativeSticky, "another", true);
    assert!(rig.poll().is_none());
    assert_eq!((rig.held(), rig.notices()), (vec![0], String::new()));
}

#[test]
fn partitions_held_into_an_eager_generation_are_revoked_under_our_leader_and_lost_under_another() {
    for (vouched, notices) in [(true, "revoking [0]"), (false, "lost")] {
        let mut rig = Rig::cooperating(true);
        rig.join();
        rig.refuse(ErrorCode::UNKNOWN_MEMBER_ID);
        rig.join();
        rig.follow(Assignor::Range, "successor", vouched);
        assert_eq!(rig.poll().is_none(), vouched);
        assert_eq!(rig.notices(), notices);
    }
}

#[test]
fn an_eager_leader_withholds_what_a_member_still_holds() {
    let mut holder = Rig::cooperating(true);
    holder.join();
    holder.refuse(ErrorCode::UNKNOWN_MEMBER_ID);
    let (holder, mut leader) = (holder.join(), Rig::on_defaults());
    let join = leader.join();
    let members = [&join.protocols[1].metadata, &holder.protocols[1].metadata];
    assert_eq!(
        leader.lead(Assignor::Range, &members, shapes(TOPIC_ID, 4)),
        [1, 2]
    );
}

#[test]
fn the_leader_rejoins_when_a_replica_changes_racks_and_not_when_its_broker_is_down() {
    let placed = |broker, rack: Option<&str>| {
        let partitions = vec![vec![Replica {
            broker,
            rack: rack.map(Into::into),
        }]];
        Shapes::from([(
            "t".into(),
            TopicShape {
                id: TOPIC_ID,
                partitions,
            },
        )])
    };
    let mut rig = Rig::on_defaults();
    let join = rig.join();
    rig.lead(
        Assignor::CooperativeSticky,
        &[&join.protocols[0].metadata],
        placed(1, Some("near")),
    );
    for (broker, rack, rejoins) in [
        (1, None, false),
        (2, Some("near"), false),
        (3, Some("far"), true),
    ] {
        rig.machine
            .handle_topics(&["t".into()].into(), &placed(broker, rack));
        assert_eq!(rig.poll().is_some(), rejoins);
    }
}
