use std::collections::BTreeSet;

use super::*;
use crate::base::error::ErrorCode;

fn footprint(partitions: &[i32], groups: &[&str]) -> Footprint {
    let written = |&number| (TopicPartition::new("a", number), 0);
    Footprint {
        partitions: partitions.iter().map(written).collect(),
        offsets: (groups.iter().map(|it| (it.to_string(), BTreeSet::new()))).collect(),
    }
}

fn after_commit(written: Footprint, now: Instant) -> Arrears {
    let mut arrears = Arrears {
        present: written,
        last: None,
    };
    arrears.ended(true, true, now);
    arrears
}

#[test]
fn nothing_is_confirmed_on_a_sound_broker_or_for_an_empty_transaction() {
    let now = Instant::now();
    assert!(after_commit(footprint(&[], &[]), now).last.is_none());
    let mut arrears = Arrears {
        present: footprint(&[0], &["g"]),
        last: None,
    };
    arrears.ended(true, false, now);
    assert!(arrears.last.is_none() && arrears.present.is_empty());
}

#[test]
fn a_new_epoch_keeps_the_last_outcome_and_ends_the_doubt_about_a_repeat() {
    let now = Instant::now();
    let mut arrears = after_commit(footprint(&[0], &[]), now);
    arrears.repeat_unanswered();
    assert!(arrears.outlasts(&Error::new(ErrorKind::Fenced, "fenced").fatal(), now));
    assert!(arrears.unconfirmed().unwrap().repeat_in_doubt);
    arrears.ended(false, true, now);
    let last = arrears.unconfirmed().unwrap();
    assert!(last.is_committed && !last.repeat_in_doubt);
}

#[test]
fn a_partition_is_repeated_until_it_is_undisturbed_and_an_offset_only_so_often() {
    let now = Instant::now();
    let mut arrears = after_commit(footprint(&[0, 1], &["g"]), now);
    for repeats in 1..10 {
        arrears.repeated(footprint(&[1], &["g"]), now);
        let left = &arrears.unconfirmed().unwrap().footprint;
        assert_eq!(left.partitions.len(), 1);
        assert_eq!(left.offsets.is_empty(), repeats >= REPEATS_FOR_OFFSETS);
    }
    arrears.repeated(footprint(&[], &["g"]), now);
    assert!(arrears.unconfirmed().is_none());
}

#[test]
fn a_passing_failure_is_retried_after_a_pause_and_a_refusal_is_not() {
    let began = Instant::now();
    let (mut arrears, now) = (after_commit(footprint(&[0], &[]), began), began + QUIET * 9);
    let failure = |code| Error::broker(code, "look");
    assert!(arrears.outlasts(&failure(ErrorCode::LEADER_NOT_AVAILABLE), now));
    assert_eq!(arrears.unconfirmed().unwrap().due, now + QUIET);
    assert!(!arrears.outlasts(&failure(ErrorCode::TOPIC_AUTHORIZATION_FAILED), now));
    assert!(arrears.unconfirmed().is_none());
}

#[test]
fn what_is_inherited_joins_only_a_repeat_with_the_same_outcome() {
    let (now, other) = (Instant::now(), TopicPartition::new("b", 0));
    let mut arrears = after_commit(footprint(&[0], &[]), now);
    let owed = |arrears: &Arrears| arrears.unconfirmed().unwrap().footprint.partitions.len();
    assert!(!arrears.inherit(&other, false, now) && owed(&arrears) == 1);
    assert!(arrears.inherit(&other, true, now) && owed(&arrears) == 2);
    arrears.repeated(Footprint::default(), now);
    assert!(arrears.inherit(&other, false, now));
    assert!(!arrears.unconfirmed().unwrap().is_committed);
}
