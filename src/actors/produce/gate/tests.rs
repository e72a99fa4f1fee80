use super::*;

fn failure() -> Error {
    Error::new(ErrorKind::Timeout, "failure")
}

/// Calls and results in any order, against what the application has been told.
#[test]
fn no_order_of_events_commits_past_a_failure_or_aborts_a_doubtful_commit() {
    let mut commits = 0;
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut gate = SendGate::new(true, false);
        let mut running = None;
        let (mut open, mut failed, mut in_doubt, mut dead) = (false, false, false, false);
        for _ in 0..80 {
            match (random.u8(..8), running) {
                (0, _) if gate.begin().is_ok() => {
                    assert!(!open && !dead && running.is_none(), "seed {seed}");
                    open = true;
                }
                (1, _) if gate.admit().is_ok() => failed |= gate.fail(failure()).must_abort(),
                (2..5, _) => {
                    let step = random
                        .choice([TxnStep::Init, TxnStep::Commit, TxnStep::Abort])
                        .unwrap();
                    if gate.start(step).is_ok() {
                        assert!(running.replace(step).is_none() && !dead, "seed {seed}");
                        assert_eq!(open, step != TxnStep::Init, "seed {seed}");
                        assert!(step != TxnStep::Commit || !failed, "seed {seed}");
                        assert!(step != TxnStep::Abort || !in_doubt, "seed {seed}");
                    }
                }
                (5.., Some(step)) => {
                    running = None;
                    let unknown = step == TxnStep::Commit && (in_doubt || random.bool());
                    let result = match random.u8(..12) {
                        0 => Err(failure().maybe_written(unknown).fatal()),
                        1..4 => Err(failure().maybe_written(unknown)),
                        _ => Ok(()),
                    };
                    match gate.finish(step, result) {
                        Ok(()) => {
                            commits += usize::from(step == TxnStep::Commit);
                            (open, failed, in_doubt) = (false, false, false);
                        }
                        Err(error) => {
                            assert!(
                                !(error.must_abort() && error.may_be_written()),
                                "seed {seed}"
                            );
                            failed |= error.must_abort();
                            in_doubt = error.may_be_written();
                            dead = error.is_fatal();
                        }
                    }
                }
                _ => {}
            }
            let accepting = open && !failed && !in_doubt && !dead && running.is_none();
            assert_eq!(gate.is_accepting(), accepting, "seed {seed}");
        }
    }
    assert!(commits > 100);
}

#[test]
fn only_a_restart_gets_past_fencing() {
    let mut gate = SendGate::new(true, false);
    gate.fail(failure().fatal());
    assert!(gate.start(TxnStep::Init).unwrap_err().is_fatal());
    gate.restart().unwrap();
    gate.start(TxnStep::Init).unwrap();
    gate.finish(TxnStep::Init, Ok(())).unwrap();
    gate.begin().unwrap();
    assert!(gate.is_accepting());
}

#[test]
fn preparing_opens_the_next_transaction_and_forgets_no_failure() {
    let mut gate = SendGate::new(true, false);
    gate.start(TxnStep::Init).unwrap();
    gate.finish(TxnStep::Init, Ok(())).unwrap();
    gate.begin().unwrap();
    gate.start(TxnStep::Prepare).unwrap();
    assert!(!gate.is_accepting());
    gate.finish(TxnStep::Prepare, Ok(())).unwrap();
    assert!(gate.is_accepting());

    gate.start(TxnStep::Prepare).unwrap();
    gate.fail(failure());
    assert!(gate.finish(TxnStep::Prepare, Ok(())).is_err());
    assert!(!gate.is_accepting() && gate.start(TxnStep::Prepare).is_err());
    gate.start(TxnStep::Abort).unwrap();
}
