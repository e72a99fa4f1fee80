//! Two copies of a shuffle stage and its reader, in virtual time, against a model of Kafka.
//!
//! The cycle, the pace, the outbox and the reader's merge are the real ones. The five invariants
//! of the cycle are checked after every tick.

mod copy;
mod kafka;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use self::copy::Copy;
use self::kafka::Kafka;

const TICK: Duration = Duration::from_millis(20);
/// Both the transaction timeout and the maximum poll interval.
const LIMIT: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// The application stops driving the copy for a moment, wherever it is.
    Cancel,
    Fence,
    Revoke,
    TimeOut,
    /// The next commit is applied, and its answer is lost.
    LoseAnswer,
    Close,
    /// A close while no broker answers.
    CloseInOutage,
    Kill,
}

const FAULTS: [Fault; 8] = [
    Fault::Cancel,
    Fault::Fence,
    Fault::Revoke,
    Fault::TimeOut,
    Fault::LoseAnswer,
    Fault::Close,
    Fault::CloseInOutage,
    Fault::Kill,
];

/// One for each invariant, in order.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(test), expect(dead_code, reason = "only tests plant them"))]
enum Bug {
    ClosingFinishesTheBatch,
    StateSurvivesARewind,
    DeliveriesAreNotCut,
    IdlenessIsTakenOnTrust,
    ClosingWaitsForAnAnswer,
}

/// The number of an invariant that does not hold, and how.
type Broken = (usize, String);

fn require(holds: bool, invariant: usize, how: impl FnOnce() -> String) -> Result<(), Broken> {
    holds.then_some(()).ok_or_else(|| (invariant, how()))
}

/// Writes `bursts` of input with quiet spells between, and strikes as `fault` says for each tick and
/// copy until the last burst. Returns how many ticks that took.
fn simulate(
    seed: u64,
    bursts: usize,
    bug: Option<Bug>,
    mut fault: impl FnMut(usize, usize) -> Option<Fault>,
) -> Result<usize, Broken> {
    let (mut rng, mut now) = (fastrand::Rng::with_seed(seed), Instant::now());
    let mut kafka = Kafka::new(bug);
    let mut copies = [0, 1].map(|id| Copy::new(id, now, bug));
    let (mut bursts_left, mut next_burst, mut stormy_ticks) = (bursts, now, 0);
    let mut last_progress = (now, 0);
    for tick in 0.. {
        now += TICK;
        if bursts_left > 0 && next_burst <= now {
            bursts_left -= 1;
            kafka.write_burst(&mut rng, bursts > 3);
            next_burst = now + TICK * [2, 40, 80][rng.usize(..3)];
        }
        if next_burst > now {
            stormy_ticks = tick;
        }
        for (id, copy) in copies.iter_mut().enumerate() {
            if let Some(fault) = fault(tick, id).filter(|_| next_burst > now) {
                copy.strike(fault, &mut kafka, now);
            }
            copy.tick(&mut kafka, now)?;
        }
        kafka.tick(&mut rng, now)?;

        let (committed, written) = kafka.totals();
        if committed > last_progress.1 || next_burst > now {
            last_progress = (now, committed);
        }
        require(now - last_progress.0 < LIMIT * 20, 3, || {
            format!("stuck with {committed} of {written} records committed")
        })?;
        if next_burst <= now && committed == written && kafka.has_time_caught_up() {
            break;
        }
    }
    Ok(stormy_ticks)
}

/// For a fuzzer: the input is a seed, and then pairs of a pause in ticks and a fault with its copy.
#[cfg(feature = "unstable")]
pub(crate) fn strike_as_told(data: &[u8]) {
    let Some((seed, strikes)) = data.split_first_chunk() else {
        return;
    };
    let (mut plan, mut at) = (std::collections::HashMap::new(), 0);
    for [pause, choice] in strikes
        .as_chunks()
        .0
        .iter()
        .map(|pair| pair.map(usize::from))
    {
        at += pause % 64;
        plan.insert((at, choice % 2), FAULTS[choice / 2 % FAULTS.len()]);
    }
    let seed = u16::from_be_bytes(*seed);
    let bursts = [3, 6][usize::from(seed % 2)];
    let outcome = simulate(seed.into(), bursts, None, |tick, copy| {
        plan.remove(&(tick, copy))
    });
    assert!(outcome.is_ok(), "{outcome:?}");
}
