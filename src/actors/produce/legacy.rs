//! What a transactional id's earlier holders may have left hanging, and how that has to end. No I/O.
//!
//! A coordinator remembers only an id's last transaction, and forgets it when the id is taken
//! again. So whoever takes an id looks first, and keeps what it saw.

use kafka_protocol::messages::describe_transactions_response::TransactionState;

use crate::actors::admin::ProducerState;

/// A transactional id as its coordinator showed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Legacy {
    producer_id: i64,
    /// What is written under a later one is a successor's.
    epoch: i32,
    last: Last,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Last {
    Unknown,
    Open,
    /// With the epoch that it was written under.
    Ended(i32, Fate),
}

/// What became of a transaction that hangs in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Committed,
    Aborted,
    Forgotten,
}

impl Legacy {
    pub(super) fn new(found: &TransactionState, epoch_per_transaction: bool) -> Self {
        let epoch = i32::from(found.producer_epoch);
        let written = epoch - i32::from(epoch_per_transaction);
        Self {
            producer_id: found.producer_id.0,
            epoch,
            last: match found.transaction_state.as_str() {
                "CompleteCommit" => Last::Ended(written, Fate::Committed),
                "CompleteAbort" => Last::Ended(written, Fate::Aborted),
                "Ongoing" => Last::Open,
                _ => Last::Unknown,
            },
        }
    }

    /// Taking an id aborts its open transaction.
    pub(crate) fn taken(mut self) -> Self {
        if self.last == Last::Open {
            self.last = Last::Ended(self.epoch, Fate::Aborted);
        }
        self
    }
}

/// `None` unless `producer` has a transaction open that one of `legacies` left.
pub(super) fn fate(legacies: &[Legacy], producer: &ProducerState) -> Option<Fate> {
    producer.open_since?;
    let mut fate = None;
    for legacy in legacies {
        if legacy.producer_id == producer.producer_id && producer.producer_epoch <= legacy.epoch {
            fate = Some(Fate::Forgotten);
            match legacy.last {
                Last::Ended(epoch, known) if epoch == producer.producer_epoch => {
                    return Some(known);
                }
                _ => {}
            }
        }
    }
    fate
}

#[cfg(test)]
mod tests {
    use super::Fate::*;
    use super::*;
    use crate::protocol::wire;

    fn at_epoch_5(state: &str, epoch_per_transaction: bool) -> Legacy {
        let found = TransactionState::default()
            .with_producer_id(7.into())
            .with_producer_epoch(5)
            .with_transaction_state(wire::text(state));
        Legacy::new(&found, epoch_per_transaction)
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

    /// Of what was written under epochs 3 to 6.
    fn fates(legacies: &[Legacy]) -> [Option<Fate>; 4] {
        [3, 4, 5, 6].map(|epoch| fate(legacies, &open(7, epoch)))
    }

    #[test]
    fn only_the_last_transaction_has_a_known_fate() {
        let lost = Some(Forgotten);
        for (state, known) in [("CompleteCommit", Committed), ("CompleteAbort", Aborted)] {
            let (newer, older) = (at_epoch_5(state, true), at_epoch_5(state, false));
            assert_eq!(fates(&[newer.taken()]), [lost, Some(known), lost, None]);
            assert_eq!(fates(&[older.taken()]), [lost, lost, Some(known), None]);
        }
        let empty = at_epoch_5("Empty", true).taken();
        assert_eq!(fates(&[empty]), [lost, lost, lost, None]);
    }

    #[test]
    fn an_open_transaction_is_aborted_only_by_taking_its_id() {
        let ongoing = at_epoch_5("Ongoing", true);
        assert_eq!(fates(&[ongoing])[2], Some(Forgotten));
        assert_eq!(fates(&[ongoing.taken()])[2], Some(Aborted));
    }

    #[test]
    fn a_second_look_does_not_undo_the_first() {
        let (first, second) = (
            at_epoch_5("CompleteCommit", true),
            at_epoch_5("Empty", true),
        );
        assert_eq!(fates(&[first, second])[1], Some(Committed));
        assert_eq!(fates(&[second, first])[1], Some(Committed));
    }

    #[test]
    fn other_producers_and_ended_transactions_are_left_alone() {
        let legacies = [at_epoch_5("CompleteCommit", true)];
        let ended = ProducerState {
            open_since: None,
            ..open(7, 4)
        };
        assert_eq!(fate(&legacies, &open(8, 4)), None);
        assert_eq!(fate(&legacies, &ended), None);
    }
}
