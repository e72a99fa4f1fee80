use super::Anomaly::*;
use super::Outcome::{Failed, Pending, Unknown};
use super::*;

fn id(sequence: u32) -> Id {
    Id::new(7, sequence)
}

fn at(offset: i64) -> Place {
    Place::new(0, offset)
}

fn acked(offset: i64) -> Outcome {
    Outcome::Acknowledged(at(offset))
}

/// One writer's outcomes, and the sequences that one partition holds from offset 0.
fn history(outcomes: &[Outcome], log: &[u32]) -> History {
    let mut history = History::default();
    for (sequence, outcome) in (0..).zip(outcomes) {
        history.sent(id(sequence), *outcome);
    }
    for (offset, sequence) in (0..).zip(log) {
        history.logged(at(offset), id(*sequence));
    }
    history
}

#[test]
fn an_unknown_send_may_or_may_not_appear() {
    let outcomes = [acked(0), Unknown, Failed, Unknown, acked(-1)];
    assert_eq!(history(&outcomes, &[0, 3, 4]).check(), []);
}

#[test]
fn each_broken_promise_to_a_writer_is_named() {
    let cases: [(&[Outcome], &[u32], Anomaly); 7] = [
        (&[Pending], &[0], Unresolved(id(0))),
        (&[acked(0), acked(1)], &[0], Lost(id(1))),
        (&[acked(5)], &[0], Misplaced(id(0))),
        (&[Unknown, acked(1)], &[0, 1, 0], Duplicated(id(0))),
        (&[Failed], &[0], FailedButWritten(id(0))),
        (&[acked(0)], &[0, 1], Phantom(id(1))),
        (&[acked(1), acked(0)], &[1, 0], Reordered(id(0))),
    ];
    for (outcomes, log, anomaly) in cases {
        assert_eq!(history(outcomes, log).check(), [anomaly]);
    }
}

#[test]
fn order_is_per_partition_but_duplicates_are_not() {
    let mut history = history(&[Unknown; 2], &[1]);
    history.logged(Place::new(1, 0), id(0));
    assert_eq!(history.check(), []);
    history.logged(Place::new(2, 0), id(0));
    assert_eq!(history.check(), [Duplicated(id(0))]);
}

#[test]
fn a_transaction_is_visible_in_full_or_not_at_all() {
    let torn = TornTransaction(id(0));
    let cases: [(Decision, &[u32], &[Anomaly]); 8] = [
        (Decision::Committed, &[0, 1], &[]),
        (Decision::Committed, &[0], &[Lost(id(1)), torn]),
        (Decision::Committed, &[], &[Lost(id(0)), Lost(id(1))]),
        (Decision::Aborted, &[], &[]),
        (Decision::Aborted, &[0], &[AbortedRead(id(0)), torn]),
        (Decision::Unknown, &[0, 1], &[]),
        (Decision::Unknown, &[], &[]),
        (Decision::Unknown, &[0], &[torn]),
    ];
    for (decision, log, anomalies) in cases {
        let mut history = history(&[acked(0), acked(1)], log);
        history.transaction(vec![id(0), id(1)], decision);
        assert_eq!(history.check(), anomalies, "{decision:?} {log:?}");
    }
}

#[test]
fn a_reader_must_see_the_log_exactly() {
    let cases: [(&[u32], &[Anomaly]); 7] = [
        (&[0, 1, 2], &[]),
        (&[], &[Skipped(0, at(0))]),
        (&[0, 2], &[Skipped(0, at(1))]),
        (&[0, 1], &[Skipped(0, at(2))]),
        (&[0, 1, 1, 2], &[Repeated(0, at(1))]),
        (&[0, 1, 2, 3], &[AbortedRead(id(3))]),
        (&[0, 1, 2, 4], &[Diverged(0, at(4))]),
    ];
    for (reads, anomalies) in cases {
        let mut history = history(&[Unknown; 5], &[0, 1, 2]);
        history.transaction(vec![id(3)], Decision::Aborted);
        history.reader(0);
        for sequence in reads {
            history.read(0, at((*sequence).into()), id(*sequence));
        }
        assert_eq!(history.check(), anomalies, "{reads:?}");
    }
}

#[test]
fn an_id_survives_being_a_value() {
    assert_eq!(Id::parse(id(42).to_string().as_bytes()), Some(id(42)));
    assert_eq!(Id::parse(b"7"), None);
}
