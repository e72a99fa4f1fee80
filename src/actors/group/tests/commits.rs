use std::sync::Arc;

use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::*;
use crate::actors::group::Tenure;
use crate::actors::group::commit::CommitQueue;
use crate::base::error::ErrorCode;
use crate::base::types::{Checkpoint, TopicPartition};

fn tenure(number: i32) -> Arc<Tenure> {
    Tenure::new(TopicPartition::new("t", number), Arc::default())
}

fn reply(
    request: &OffsetCommitRequest,
    mut code: impl FnMut(i32, i64) -> ErrorCode,
) -> OffsetCommitResponse {
    let topic = &request.topics[0];
    let partitions = topic.partitions.iter().map(|p| {
        let code = code(p.partition_index, p.committed_offset).get();
        OffsetCommitResponsePartition::default()
            .with_partition_index(p.partition_index)
            .with_error_code(code)
    });
    let topic = OffsetCommitResponseTopic::default()
        .with_name(topic.name.clone())
        .with_partitions(partitions.collect());
    OffsetCommitResponse::default().with_topics(vec![topic])
}

#[test]
fn retries_never_rewind_an_offset_or_outlive_their_tenure() {
    let (now, member) = (Instant::now(), profile(Assignor::Range).membership("me", 1));
    let setbacks = [
        ErrorCode::ILLEGAL_GENERATION,
        ErrorCode::STALE_MEMBER_EPOCH,
        ErrorCode::NOT_COORDINATOR,
    ];
    for seed in 0..50 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut queue, mut tenures, mut stored) =
            (CommitQueue::default(), [0, 1].map(tenure), [0; 2]);
        let mut outcomes = Vec::new();
        for offset in 1..200 {
            if offset < 100 && rng.bool() {
                let offsets = tenures
                    .iter()
                    .map(|tenure| (tenure.clone(), Checkpoint::new(offset)));
                outcomes.push((
                    tenures.clone(),
                    queue.push(offsets.collect(), now + SESSION),
                ));
            }
            if offset < 100 && rng.u8(..20) == 0 {
                // Another member has the partition for a while, and gets further.
                std::mem::replace(&mut tenures[0], tenure(0)).end(None);
                stored[0] = offset;
            }
            let Some(request) = queue.poll_request(now, Some(&member)) else {
                continue;
            };
            assert!(queue.poll_request(now, Some(&member)).is_none());
            let reply = reply(&request, |number, offset| {
                let code = setbacks
                    .get(rng.usize(..15))
                    .copied()
                    .unwrap_or(ErrorCode::NONE);
                if code == ErrorCode::NONE {
                    assert!(offset >= std::mem::replace(&mut stored[number as usize], offset));
                }
                code
            });
            queue.handle_reply(Ok(reply)).ok();
        }
        for (tenures, mut outcome) in outcomes {
            if let Err(error) = outcome.try_recv().unwrap() {
                assert!(error.kind() == ErrorKind::NotAssigned && !tenures[0].is_live());
            }
        }
    }
}

#[test]
fn a_commit_is_not_fenced_by_its_own_members_return() {
    let (now, member) = (Instant::now(), profile(Assignor::Range).membership("me", 1));
    let why = |code| Some(profile(Assignor::Range).refusal(code, "stay in"));
    for (loss, kind) in [
        (None, ErrorKind::Fenced),
        (why(ErrorCode::FENCED_INSTANCE_ID), ErrorKind::Fenced),
        (why(ErrorCode::UNKNOWN_MEMBER_ID), ErrorKind::NotAssigned),
    ] {
        let (mut queue, tenure) = (CommitQueue::default(), tenure(0));
        let mut outcome = queue.push(vec![(tenure.clone(), Checkpoint::new(1))], now + SESSION);
        let request = queue.poll_request(now, Some(&member)).unwrap();
        if loss.is_some() {
            tenure.end(loss);
        }
        let fenced = reply(&request, |_, _| ErrorCode::FENCED_INSTANCE_ID);
        queue.handle_reply(Ok(fenced)).ok();
        assert!(queue.poll_request(now, Some(&member)).is_none());
        assert_eq!(outcome.try_recv().unwrap().unwrap_err().kind(), kind);
    }
}

#[test]
fn a_commit_too_large_for_one_request_goes_in_several() {
    let (now, member) = (Instant::now(), profile(Assignor::Range).membership("me", 1));
    let mut queue = CommitQueue::default();
    let offsets = (0..300).map(|n| {
        (
            tenure(n),
            Checkpoint::new(1).with_metadata("x".repeat(4000)),
        )
    });
    let mut outcome = queue.push(offsets.collect(), now + SESSION);
    let mut sizes = Vec::new();
    while let Some(request) = queue.poll_request(now, Some(&member)) {
        sizes.push(request.topics[0].partitions.len());
        queue
            .handle_reply(Ok(reply(&request, |_, _| ErrorCode::NONE)))
            .unwrap();
    }
    assert_eq!((sizes.len(), sizes.iter().sum()), (3, 300));
    outcome.try_recv().unwrap().unwrap();
}

#[test]
fn a_commit_that_runs_out_of_time_names_what_held_it_up() {
    let (now, member) = (Instant::now(), profile(Assignor::Range).membership("me", 1));
    let mut queue = CommitQueue::default();
    let mut outcome = queue.push(vec![(tenure(0), Checkpoint::new(1))], now + SESSION);
    let request = queue.poll_request(now, Some(&member)).unwrap();
    queue
        .handle_reply(Ok(reply(&request, |_, _| ErrorCode::REBALANCE_IN_PROGRESS)))
        .unwrap_err();
    assert!(queue.poll_request(now + SESSION, Some(&member)).is_none());
    let error = outcome.try_recv().unwrap().unwrap_err();
    assert!(
        error.kind() == ErrorKind::Timeout && error.to_string().contains("REBALANCE_IN_PROGRESS")
    );
}

#[test]
fn a_commit_that_its_member_closes_on_names_the_outage_and_no_rebalance() {
    let (now, member) = (Instant::now(), profile(Assignor::Range).membership("me", 1));
    let (mut queue, tenure) = (CommitQueue::default(), tenure(0));
    let mut outcome = queue.push(vec![(tenure.clone(), Checkpoint::new(1))], now + SESSION);
    queue.poll_request(now, Some(&member)).unwrap();
    let outage = Error::new(ErrorKind::Network, "no broker answers");
    queue.handle_reply(Err(outage)).unwrap_err();
    tenure.end(Some(Error::closed("group member")));
    assert!(queue.poll_request(now, None).is_none());
    assert_eq!(
        outcome.try_recv().unwrap().unwrap_err().to_string(),
        "the offset of t-0 was still not committed when the member closed; \
         the last failure was: no broker answers"
    );
}
