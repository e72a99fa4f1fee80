use std::collections::BTreeSet;

use super::*;
use crate::base::error::ErrorCode;
use crate::base::types::TopicPartition;

fn footprint(partitions: &[i32], groups: &[&str]) -> Footprint {
    let written = |&number| (TopicPartition::new("a", number), 0);
    Footprint {
        partitions: partitions.iter().map(written).collect(),
        offsets: (groups.iter().map(|it| (it.to_string(), BTreeSet::new()))).collect(),
    }
}

fn after_commit(written: Footprint, now: Instant) -> Trail {
    let mut trail = Trail {
        present: written,
        last: None,
    };
    trail.ended(true, true, now);
    trail
}

#[test]
fn nothing_is_confirmed_on_a_sound_broker_or_for_an_empty_transaction() {
    let now = Instant::now();
    assert!(after_commit(footprint(&[], &[]), now).last.is_none());
    let mut trail = Trail {
        present: footprint(&[0], &["g"]),
        last: None,
    };
    trail.ended(true, false, now);
    assert!(trail.last.is_none() && trail.present.is_empty());
}

#[test]
fn a_new_epoch_keeps_the_last_outcome_and_ends_the_doubt_about_a_repeat() {
    let now = Instant::now();
    let mut trail = after_commit(footprint(&[0], &[]), now);
    trail.repeat_unanswered();
    assert!(trail.outlasts(&Error::new(ErrorKind::Fenced, "fenced").fatal(), now));
    assert!(trail.unconfirmed().unwrap().repeat_in_doubt);
    trail.ended(false, true, now);
    let last = trail.unconfirmed().unwrap();
    assert!(last.is_committed && !last.repeat_in_doubt);
}

#[test]
fn a_partition_is_repeated_until_it_is_undisturbed_and_an_offset_only_so_often() {
    let now = Instant::now();
    let mut trail = after_commit(footprint(&[0, 1], &["g"]), now);
    for repeats in 1..10 {
        trail.repeated(footprint(&[1], &["g"]), now);
        let left = &trail.unconfirmed().unwrap().footprint;
        assert_eq!(left.partitions.len(), 1);
        assert_eq!(left.offsets.is_empty(), repeats >= REPEATS_FOR_OFFSETS);
    }
    trail.repeated(footprint(&[], &["g"]), now);
    assert!(trail.unconfirmed().is_none());
}

#[test]
fn a_passing_failure_is_retried_after_a_pause_and_a_refusal_is_not() {
    let began = Instant::now();
    let (mut trail, now) = (after_commit(footprint(&[0], &[]), began), began + QUIET * 9);
    let failure = |code| Error::broker(code, "look");
    assert!(trail.outlasts(&failure(ErrorCode::LEADER_NOT_AVAILABLE), now));
    assert_eq!(trail.unconfirmed().unwrap().due, now + QUIET);
    assert!(!trail.outlasts(&failure(ErrorCode::TOPIC_AUTHORIZATION_FAILED), now));
    assert!(trail.unconfirmed().is_none());
}
