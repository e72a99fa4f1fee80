use super::{Broken, Bug, FAULTS, simulate};

fn storm(seed: u64, bug: Option<Bug>) -> Result<usize, Broken> {
    let mut rng = fastrand::Rng::with_seed(!seed);
    simulate(seed, 12, bug, |_, _| {
        rng.choice(FAULTS).filter(|_| rng.u8(..80) == 0)
    })
}

#[test]
fn the_invariants_hold_through_each_fault_at_every_step() {
    for seed in 0..2 {
        let ticks = simulate(seed, 3, None, |_, _| None).unwrap();
        for (at, fault) in (0..ticks).flat_map(|at| FAULTS.map(|fault| (at, fault))) {
            let outcome = simulate(seed, 3, None, |tick, copy| {
                (tick == at && copy == 0).then_some(fault)
            });
            assert!(
                outcome.is_ok(),
                "seed {seed}, {fault:?} at tick {at}: {outcome:?}"
            );
        }
    }
}

#[test]
fn the_invariants_hold_through_random_faults_slow_records_and_a_quota() {
    for seed in 0..150 {
        let outcome = storm(seed, None);
        assert!(outcome.is_ok(), "seed {seed}: {outcome:?}");
    }
}

#[test]
fn a_bug_planted_against_each_invariant_is_caught_by_that_one() {
    let bugs = [
        Bug::ClosingFinishesTheBatch,
        Bug::StateSurvivesARewind,
        Bug::DeliveriesAreNotCut,
        Bug::IdlenessIsTakenOnTrust,
        Bug::ClosingWaitsForAnAnswer,
    ];
    for (invariant, bug) in (1..).zip(bugs) {
        let caught = (0..150).find_map(|seed| storm(seed, Some(bug)).err());
        assert_eq!(
            caught.as_ref().map(|(by, _)| *by),
            Some(invariant),
            "{bug:?}: {caught:?}"
        );
    }
}
