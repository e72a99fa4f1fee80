use super::Fate::*;
use super::*;
use crate::protocol::wire;

const COMMIT: &str = "CompleteCommit";
const ABORT: &str = "CompleteAbort";

fn seen(epoch_per_transaction: bool, looks: &[(&str, i16)]) -> Legacies {
    let legacies = Legacies::default();
    for (state, epoch) in looks {
        let found = TransactionState::default()
            .with_producer_id(7.into())
            .with_producer_epoch(*epoch)
            .with_transaction_state(wire::text(state));
        legacies.note(&found, epoch_per_transaction);
    }
    legacies
}

fn open(producer_id: i64, producer_epoch: i32) -> ProducerState {
    ProducerState {
        producer_id,
        producer_epoch,
        last_sequence: 0,
        last_timestamp: 0,
        coordinator_epoch: None,
        open_since: Some(0),
    }
}

/// Of what was written under epoch 5, by the older protocol and by the newer.
fn fates(looks: &[(&str, i16)]) -> [Option<Fate>; 2] {
    [false, true].map(|newer| seen(newer, looks).fate(&open(7, 5)))
}

#[test]
fn only_the_last_transaction_has_a_known_fate() {
    for (state, fate) in [(COMMIT, Committed), (ABORT, Aborted)] {
        assert_eq!(fates(&[(state, 4)]), [None, None]);
        assert_eq!(fates(&[(state, 5)]), [Some(fate), Some(Forgotten)]);
        assert_eq!(fates(&[(state, 6)]), [Some(Forgotten), Some(fate)]);
        assert_eq!(fates(&[(state, 7)]), [Some(Forgotten); 2]);
    }
}

#[test]
fn an_ongoing_transaction_has_the_outcome_that_is_seen_later() {
    let ongoing = ("Ongoing", 5);
    assert_eq!(fates(&[ongoing]), [Some(Forgotten); 2]);
    assert_eq!(fates(&[ongoing, ("Empty", 6)]), [Some(Forgotten); 2]);
    assert_eq!(fates(&[ongoing, (COMMIT, 5)])[0], Some(Committed));
    assert_eq!(fates(&[ongoing, (COMMIT, 6)])[1], Some(Committed));
    let fenced = [ongoing, (ABORT, 6), (ABORT, 6), ("Empty", 7), ("Empty", 7)];
    for looks in 2..=fenced.len() {
        assert_eq!(fates(&fenced[..looks]), [Some(Aborted); 2]);
    }
}

#[test]
fn an_outcome_is_not_given_to_a_later_transaction_of_the_same_epoch() {
    assert_eq!(fates(&[(COMMIT, 5), ("Empty", 6)])[0], Some(Committed));
    assert_eq!(fates(&[(COMMIT, 5), (ABORT, 6)])[0], Some(Forgotten));
    assert_eq!(fates(&[(COMMIT, 5), ("Empty", 7)])[0], Some(Forgotten));
}

#[test]
fn a_late_answer_does_not_undo_a_newer_one() {
    assert_eq!(fates(&[(COMMIT, 6), ("Ongoing", 5)])[1], Some(Committed));
}

#[test]
fn other_producers_and_ended_transactions_are_left_alone() {
    let legacies = seen(true, &[(COMMIT, 6)]);
    let ended = ProducerState {
        open_since: None,
        ..open(7, 5)
    };
    assert_eq!(legacies.fate(&open(8, 5)), None);
    assert_eq!(legacies.fate(&ended), None);
}

#[test]
fn the_producers_that_were_seen_longest_ago_are_forgotten_first() {
    let legacies = Legacies::default();
    for id in [9, 7, 8, 9] {
        let found = TransactionState::default()
            .with_producer_id(id.into())
            .with_transaction_state(wire::text(COMMIT));
        legacies.note(&found, false);
    }
    let known = || [7, 8, 9].map(|id| legacies.was_committed(id).is_some());
    legacies.keep_latest(3);
    assert_eq!(known(), [true; 3]);
    legacies.keep_latest(2);
    assert_eq!(known(), [false, true, true]);
}
