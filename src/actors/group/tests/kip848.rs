use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::*;
use crate::actors::group::kip848::Kip848;
use crate::base::error::ErrorCode;

fn reply(code: ErrorCode, target: Option<(Uuid, Vec<i32>)>) -> Reply {
    let assignment = target.map(|(id, numbers)| {
        let topic = TopicPartitions::default()
            .with_topic_id(id)
            .with_partitions(numbers);
        Assignment::default().with_topic_partitions(vec![topic])
    });
    let reply = ConsumerGroupHeartbeatResponse::default()
        .with_error_code(code.get())
        .with_member_epoch(5)
        .with_heartbeat_interval_ms(INTERVAL.as_millis() as i32);
    Reply::Reconcile(reply.with_assignment(assignment))
}

fn listed(request: &ConsumerGroupHeartbeatRequest) -> Option<Vec<i32>> {
    Some(
        request
            .topic_partitions
            .as_ref()?
            .iter()
            .flat_map(|topic| topic.partitions.clone())
            .collect(),
    )
}

impl Rig<Kip848> {
    fn fresh() -> Self {
        Self::new(Kip848::new(profile(Assignor::CoPartitioned), "me".into()))
    }

    /// Holding partitions 0 and 1, with the next heartbeat out.
    fn settled() -> Self {
        let mut rig = Self::fresh();
        assert_eq!(rig.beat().server_assignor.as_deref(), Some("range"));
        rig.assign(TOPIC_ID, &[0, 1]);
        assert_eq!(listed(&rig.beat()), Some(vec![0, 1]));
        rig.answer(LineId::Heartbeat, Ok(reply(ErrorCode::NONE, None)));
        assert!(rig.poll().is_none());
        rig.now += INTERVAL;
        let plain = rig.beat();
        assert!(listed(&plain).is_none() && plain.subscribed_topic_names.is_none());
        assert_eq!(rig.notices(), "gained [0, 1]");
        rig
    }

    fn beat(&mut self) -> ConsumerGroupHeartbeatRequest {
        let Some(Request::Reconcile(request)) = self.poll() else {
            panic!("no heartbeat")
        };
        request
    }

    fn assign(&mut self, id: Uuid, numbers: &[i32]) {
        self.answer(
            LineId::Heartbeat,
            Ok(reply(ErrorCode::NONE, Some((id, numbers.to_vec())))),
        );
    }
}

#[test]
fn a_target_is_acknowledged_only_after_the_revocation() {
    let mut rig = Rig::settled();
    rig.assign(TOPIC_ID, &[1, 2]);
    assert_eq!(
        (listed(&rig.beat()), rig.notices()),
        (Some(vec![0, 1]), "revoking [0]".into())
    );
    rig.answer(LineId::Heartbeat, Ok(reply(ErrorCode::NONE, None)));
    rig.holdings.release();
    assert_eq!(
        (listed(&rig.beat()), rig.notices()),
        (Some(vec![1, 2]), "gained [2]".into())
    );
}

#[test]
fn every_field_is_sent_again_after_a_failure() {
    for failure in [broken(), Ok(reply(ErrorCode::NOT_COORDINATOR, None))] {
        let mut rig = Rig::settled();
        rig.answer(LineId::Heartbeat, failure);
        let full = rig.beat();
        assert_eq!((full.member_epoch, listed(&full)), (5, Some(vec![0, 1])));
        assert!(full.subscribed_topic_names.is_some() && full.rebalance_timeout_ms > 0);
    }
}

#[test]
fn fencing_in_the_middle_of_a_revocation_loses_everything_and_joins_afresh() {
    let mut rig = Rig::settled();
    rig.assign(TOPIC_ID, &[1]);
    rig.beat();
    rig.answer(
        LineId::Heartbeat,
        Ok(reply(ErrorCode::FENCED_MEMBER_EPOCH, None)),
    );
    let join = rig.beat();
    assert_eq!((join.member_epoch, listed(&join)), (0, Some(vec![])));
    rig.assign(TOPIC_ID, &[0]);
    rig.beat();
    assert_eq!(rig.notices(), "revoking [0], lost, gained [0]");
}

#[test]
fn a_re_created_topic_is_revoked_and_gained_once_its_id_is_known() {
    let (mut rig, new_id) = (Rig::settled(), Uuid::from_u128(8));
    rig.assign(new_id, &[0]);
    rig.beat();
    rig.holdings.release();
    rig.poll();
    assert!(rig.machine.lacks_metadata() && rig.held().is_empty());
    rig.describe(new_id, 1);
    rig.answer(LineId::Heartbeat, Ok(reply(ErrorCode::NONE, None)));
    rig.poll();
    assert_eq!(rig.notices(), "revoking [0, 1], gained [0]");
}

#[test]
fn leaving_waits_for_the_heartbeat_that_is_out() {
    let mut rig = Rig::fresh();
    rig.beat();
    rig.machine
        .leave(Error::usage("closing"), &mut rig.holdings);
    assert!(rig.poll().is_none());
    rig.assign(TOPIC_ID, &[0]);
    assert_eq!(rig.beat().member_epoch, -1);
    rig.answer(LineId::Heartbeat, Ok(reply(ErrorCode::NONE, None)));
    assert!(rig.machine.has_left() && rig.held().is_empty());
}

#[test]
fn no_schedule_makes_it_report_less_than_it_holds_or_leaves_it_stranded() {
    use ErrorCode as E;
    let codes = [
        E::FENCED_MEMBER_EPOCH,
        E::UNKNOWN_MEMBER_ID,
        E::COORDINATOR_LOAD_IN_PROGRESS,
    ];
    let check = |request: &Request, holdings: &Holdings| {
        let Request::Reconcile(request) = request else {
            panic!("{request:?}")
        };
        let held: Vec<_> = holdings
            .partitions()
            .iter()
            .map(|p| p.partition())
            .collect();
        assert!(listed(request).is_none_or(|listed| listed == held));
        assert!(request.member_epoch != 0 || listed(request) == Some(vec![]));
    };
    for seed in 0..100 {
        Rig::fresh().shake(seed, check, |_, rng| match rng {
            Some(rng) => {
                let target = rng
                    .bool()
                    .then(|| (TOPIC_ID, (0..4).filter(|_| rng.bool()).collect()));
                reply(
                    codes.get(rng.usize(..12)).copied().unwrap_or(E::NONE),
                    target,
                )
            }
            None => reply(E::NONE, Some((TOPIC_ID, vec![2]))),
        });
    }
}

#[test]
fn a_held_instance_id_is_waited_for_and_refused_after_two_sessions() {
    let mut rig = Rig::fresh();
    let start = rig.now;
    let error = loop {
        rig.beat();
        let refusal = Ok(reply(ErrorCode::UNRELEASED_INSTANCE_ID, None));
        match (rig.machine).handle_reply(rig.now, LineId::Heartbeat, refusal, &mut rig.holdings) {
            Err(error) if error.is_fatal() => break error,
            Err(_) => rig.now += INTERVAL,
            Ok(()) => assert_eq!(rig.now, start),
        }
    };
    assert_eq!(rig.now - start, SESSION * 2, "{error}");
}
