use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{HeartbeatResponse, JoinGroupResponse, SyncGroupResponse};

use super::*;
use crate::actors::group::classic::Classic;
use crate::base::error::ErrorCode;
use crate::base::types::TopicPartition;
use crate::protocol::wire::member::{MemberSubscription, decode_assignment, encode_assignment};
use crate::protocol::wire::text;

pub(super) fn joined(assignor: Assignor, generation: i32) -> JoinGroupResponse {
    JoinGroupResponse::default()
        .with_member_id(text("me"))
        .with_leader(text("another"))
        .with_generation_id(generation)
        .with_protocol_name(Some(text(assignor.protocol_name())))
}

pub(super) fn synced(numbers: impl IntoIterator<Item = i32>) -> SyncGroupResponse {
    let share = numbers
        .into_iter()
        .map(|n| TopicPartition::new("t", n))
        .collect();
    SyncGroupResponse::default().with_assignment(encode_assignment(&share, false, &[]))
}

pub(super) fn beat(code: ErrorCode) -> Reply {
    Reply::Heartbeat(HeartbeatResponse::default().with_error_code(code.get()))
}

impl Rig<Classic> {
    /// Holding partitions 0 and 1 in generation 1, with a rebalance just announced.
    fn told_to_rejoin(assignor: Assignor) -> Self {
        let mut rig = Self::new(Classic::new(profile(assignor)));
        assert!(matches!(rig.poll(), Some(Request::Join(_))));
        rig.complete_join(assignor, 1, &[0, 1]);
        assert_eq!(rig.notices(), "gained [0, 1]");
        rig.start_heartbeat();
        rig.answer(
            LineId::Heartbeat,
            Ok(beat(ErrorCode::REBALANCE_IN_PROGRESS)),
        );
        rig
    }

    fn complete_join(&mut self, assignor: Assignor, generation: i32, share: &[i32]) {
        self.answer(
            LineId::Rebalance,
            Ok(Reply::Join(joined(assignor, generation))),
        );
        assert!(matches!(self.poll(), Some(Request::Sync(_))));
        self.answer(
            LineId::Rebalance,
            Ok(Reply::Sync(synced(share.iter().copied()))),
        );
    }

    pub(super) fn start_heartbeat(&mut self) {
        self.now += INTERVAL;
        assert!(matches!(self.poll(), Some(Request::Heartbeat(_))));
    }

    fn claim(&mut self) -> usize {
        let Some(Request::Join(join)) = self.poll() else {
            panic!("no join")
        };
        MemberSubscription::decode(&join.protocols[0].metadata)
            .unwrap()
            .owned
            .len()
    }
}

#[test]
fn an_eager_member_keeps_heartbeating_until_it_has_let_go_of_everything() {
    let mut rig = Rig::told_to_rejoin(Assignor::Range);
    assert!(rig.poll().is_none());
    assert_eq!(rig.notices(), "revoking [0, 1]");
    rig.start_heartbeat();
    rig.holdings.release();
    assert_eq!(rig.claim(), 0);
}

#[test]
fn a_cooperative_member_starts_a_second_round_once_it_has_let_go() {
    let mut rig = Rig::told_to_rejoin(Assignor::CooperativeSticky);
    assert_eq!(rig.claim(), 2);
    rig.complete_join(Assignor::CooperativeSticky, 2, &[1, 3]);
    assert!(rig.poll().is_none());
    assert_eq!(rig.notices(), "revoking [0], gained [3]");
    rig.holdings.release();
    assert_eq!(rig.claim(), 2);
}

#[test]
fn an_error_about_a_superseded_generation_resets_nothing() {
    for answered_first in [true, false] {
        let mut rig = Rig::told_to_rejoin(Assignor::CooperativeSticky);
        rig.claim();
        rig.start_heartbeat();
        if answered_first {
            rig.answer(LineId::Heartbeat, Ok(beat(ErrorCode::ILLEGAL_GENERATION)));
        }
        rig.complete_join(Assignor::CooperativeSticky, 2, &[0, 1]);
        if !answered_first {
            rig.answer(LineId::Heartbeat, Ok(beat(ErrorCode::ILLEGAL_GENERATION)));
        }
        assert!(rig.poll().is_none());
        assert_eq!((rig.held(), rig.notices()), (vec![0, 1], String::new()));
    }
}

#[test]
fn a_long_join_keeps_the_partitions_only_while_heartbeats_are_answered() {
    let mut rig = Rig::told_to_rejoin(Assignor::CooperativeSticky);
    rig.claim();
    for _ in 0..50 {
        rig.start_heartbeat();
        rig.answer(
            LineId::Heartbeat,
            Ok(beat(ErrorCode::REBALANCE_IN_PROGRESS)),
        );
    }
    assert_eq!(rig.held(), [0, 1]);
    rig.now += SESSION;
    assert_eq!((rig.claim(), rig.notices()), (0, "lost".into()));
}

#[test]
fn the_leader_rejoins_when_a_topic_grows() {
    let mut rig = Rig::new(Classic::new(profile(Assignor::CooperativeSticky)));
    let Some(Request::Join(join)) = rig.poll() else {
        panic!("no join")
    };
    let me = JoinGroupResponseMember::default()
        .with_member_id(text("me"))
        .with_metadata(join.protocols[0].metadata.clone());
    let elected = joined(Assignor::CooperativeSticky, 1)
        .with_leader(text("me"))
        .with_members(vec![me]);
    rig.answer(LineId::Rebalance, Ok(Reply::Join(elected)));
    assert!(matches!(rig.poll(), Some(Request::Describe(_))));
    rig.answer(LineId::Rebalance, Ok(Reply::Describe(shapes(TOPIC_ID, 4))));
    let Some(Request::Sync(sync)) = rig.poll() else {
        panic!("no sync")
    };
    let share = decode_assignment(&sync.assignments[0].assignment).unwrap();
    assert_eq!((share.partitions.len(), share.vouched), (4, true));
    rig.answer(LineId::Rebalance, Ok(Reply::Sync(synced(0..4))));

    rig.describe(TOPIC_ID, 4);
    assert!(rig.poll().is_none());
    rig.describe(TOPIC_ID, 5);
    assert_eq!(rig.claim(), 4);
}

#[test]
fn no_schedule_makes_it_join_while_revoking_or_leaves_it_stranded() {
    use ErrorCode as E;
    let codes = [
        E::REBALANCE_IN_PROGRESS,
        E::ILLEGAL_GENERATION,
        E::UNKNOWN_MEMBER_ID,
        E::NOT_COORDINATOR,
    ];
    for (seed, assignor) in (0..100).zip(
        [Assignor::Range, Assignor::CooperativeSticky]
            .into_iter()
            .cycle(),
    ) {
        let check = |request: &Request, holdings: &Holdings| {
            if let Request::Join(_) = request {
                assert!(!holdings.is_revoking());
                assert!(assignor.is_cooperative() || holdings.partitions().is_empty());
            }
        };
        Rig::new(Classic::new(profile(assignor))).shake(seed, check, |request, rng| {
            let (code, first, generation) = rng.map_or((E::NONE, 0, 99), |rng| {
                (
                    codes.get(rng.usize(..12)).copied().unwrap_or(E::NONE),
                    rng.i32(0..3),
                    rng.i32(1..4),
                )
            });
            match request {
                Request::Join(_) => {
                    Reply::Join(joined(assignor, generation).with_error_code(code.get()))
                }
                Request::Sync(_) => {
                    Reply::Sync(synced(first..first + 2).with_error_code(code.get()))
                }
                _ => beat(code),
            }
        });
    }
}
