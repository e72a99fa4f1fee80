use std::collections::BTreeSet;

use super::*;
use crate::actors::produce::sequence::ProducerEpoch;

const ENROLMENT: Enrolment = Enrolment {
    identity: ProducerEpoch { id: 1, epoch: 0 },
    epoch_per_transaction: true,
};

/// As a restore leaves it, with the checkpoint's transactions committed.
fn restored(max_pending: usize, checkpoint: &[PreparedTxn]) -> Roster {
    let lease = |slot| Lease {
        slot,
        enrolment: ENROLMENT,
        spent: false,
    };
    let kept = Vec::from_iter(checkpoint.iter().map(|txn| txn.slot));
    let free = (0..).filter(|slot| !kept.contains(slot));
    let free = free.take(Roster::free_needed(max_pending, kept.len()));
    let free = free.map(lease).collect();
    Roster::new(max_pending, free, kept.into_iter().map(lease).collect())
}

/// Checkpoints fail, overlap and complete unannounced, calls are cancelled, and the writer crashes.
/// Each transaction's `started_ms` serves as its serial number.
#[test]
fn no_order_of_events_runs_out_of_ids_drops_a_transaction_or_reuses_an_id_that_a_restore_needs() {
    let mut commits = 0;
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut roster = restored(random.usize(1..=4), &[]);
        let mut tokens: Vec<(u64, Vec<PreparedTxn>)> = Vec::new();
        // The latest complete checkpoint, whether the writer has heard of it or not.
        let mut stored = (0, Vec::new());
        let (mut serial, mut uncommitted) = (0, BTreeSet::new());
        for _ in 0..300 {
            match random.u8(..20) {
                0..6 if !roster.is_open() => {
                    let slot = roster.open().expect("an id is free").slot;
                    let restorable = tokens.iter().filter(|(number, _)| *number > stored.0);
                    let mut needed = restorable.chain([&stored]).flat_map(|(_, listed)| listed);
                    assert!(needed.all(|txn| txn.slot != slot), "seed {seed}");
                    assert!(slot < 9, "seed {seed}");
                }
                6..11 if !(roster.is_full() && roster.is_open()) => {
                    if roster.is_open() {
                        serial += 1;
                        uncommitted.insert(serial);
                        roster.prepare(ENROLMENT, serial);
                    }
                    if random.u8(..5) > 0 {
                        let (number, listed) = roster.issue();
                        let serials = listed.iter().map(|txn| &txn.started_ms);
                        assert!(serials.eq(&uncommitted), "seed {seed}");
                        tokens.push((number, listed));
                    }
                }
                11..15 => {
                    let later = tokens.iter().filter(|(number, _)| *number > stored.0);
                    stored = random
                        .choice(Vec::from_iter(later))
                        .unwrap_or(&stored)
                        .clone();
                }
                15..19 if stored.0 > 0 => {
                    let number = stored.0.saturating_sub(random.u64(..2)).max(1);
                    let due = roster.complete(number);
                    for txn in due.iter().take(random.usize(..5)) {
                        assert!(tokens[number as usize - 1].1.contains(txn), "seed {seed}");
                        assert!(uncommitted.remove(&txn.started_ms), "seed {seed}");
                        roster.committed(txn.slot, ENROLMENT);
                        commits += 1;
                    }
                }
                19 => {
                    roster = restored(random.usize(1..=4), &stored.1);
                    (stored.0, tokens, uncommitted) = (0, Vec::new(), BTreeSet::new());
                }
                _ => {}
            }
        }
    }
    assert!(commits > 2000, "{commits}");
}
