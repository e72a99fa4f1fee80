//! The locks and a session, against a model of a broker.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::appetite::Appetite;
use super::locks::{GrantId, Locks, Place, Term, Word};
use super::session::{Ask, Errand, Places, Session};
use crate::base::error::{Error, ErrorCode};
use crate::base::types::TopicPartition;

const LOCK: Duration = Duration::from_secs(3);
const RECORDS: i64 = 120;

fn place() -> Place {
    Place {
        topic_id: Uuid::max(),
        partition: TopicPartition::new("t", 0),
    }
}

fn ask(records: usize) -> Ask {
    Ask {
        records,
        is_loose: true,
        bytes: 1 << 20,
        min_bytes: 1,
        wait: Duration::from_millis(500),
    }
}

fn term(began: Instant) -> Term {
    Term { began, lasts: LOCK }
}

/// What a request says of each offset, and how many records it asks for.
fn read(errand: &Errand) -> (Vec<(i64, i8)>, i32) {
    macro_rules! words {
        ($request:expr) => {
            ($request.topics.iter().flat_map(|it| &it.partitions))
                .flat_map(|it| &it.acknowledgement_batches)
                .flat_map(|it| {
                    (it.first_offset..=it.last_offset).map(|n| (n, it.acknowledge_types[0]))
                })
                .collect()
        };
    }
    match errand {
        Errand::Fetch(request) => (words!(request), request.max_records),
        Errand::Acknowledge(request) => (words!(request), 0),
    }
}

#[derive(Default)]
struct Broker {
    locked: BTreeMap<i64, Instant>,
    done: BTreeSet<i64>,
}

impl Broker {
    fn acknowledge(&mut self, words: &[(i64, i8)], now: Instant) -> Option<ErrorCode> {
        assert!(words.is_sorted_by(|a, b| a.0 < b.0), "{words:?}");
        if !words.iter().all(|(n, _)| self.locked.contains_key(n)) {
            return Some(ErrorCode::INVALID_RECORD_STATE);
        }
        for &(offset, word) in words {
            self.locked.remove(&offset);
            match word {
                2 => {}
                4 => drop(self.locked.insert(offset, now + LOCK)),
                _ => drop(self.done.insert(offset)),
            }
        }
        None
    }

    fn acquire(&mut self, most: i32, now: Instant) -> Range<i64> {
        let is_free = |n: &i64| !self.locked.contains_key(n) && !self.done.contains(n);
        let first = (0..RECORDS).find(is_free).unwrap_or(RECORDS);
        let count = (first..RECORDS).take_while(is_free).take(most as usize);
        let offsets = first..first + count.count() as i64;
        (self.locked).extend(offsets.clone().map(|n| (n, now + LOCK)));
        offsets
    }
}

#[test]
fn only_finished_records_are_accepted_and_each_verdict_is_stored_or_reported() {
    for seed in 0..300 {
        let (mut rng, mut now) = (fastrand::Rng::with_seed(seed), Instant::now());
        let (mut locks, mut broker) = (Locks::new(4 * LOCK), Broker::default());
        let (mut session, wanted) = (
            Session::new(1, "g", "m", 2),
            Places::from([(place().key(), place())]),
        );
        let (is_calm, mut finished) = (seed % 3 == 0, BTreeSet::new());
        let mut held: Vec<(GrantId, i64)> = Vec::new();
        for step in 0.. {
            assert!(step < 20_000, "seed {seed}");
            let is_rough = !is_calm && step < 400;
            let stall = if is_rough && rng.u8(..30) == 0 {
                4000
            } else {
                150
            };
            now += Duration::from_millis(rng.u64(..stall));
            broker.locked.retain(|_, end| *end > now);
            locks.expire(now);
            for _ in 0..rng.usize(..3).min(held.len()) {
                // The oldest often goes first, so that none waits for ever.
                let index = if rng.bool() {
                    0
                } else {
                    rng.usize(..held.len())
                };
                let (grant, offset) = held.remove(index);
                let word = [Word::Accept, Word::Reject, Word::Release][rng.usize(..3)];
                assert_eq!(locks.settle(grant, offset..offset + 1, word, now), 1);
                assert_eq!(
                    locks.settle(grant, offset..offset + 1, Word::Accept, now),
                    0
                );
                finished.extend(word.is_final().then_some(offset));
            }
            let ask = (held.len() < 20).then(|| ask(rng.usize(1..30)));
            if let Some(errand) = session.next(&mut locks, &wanted, ask, false, now) {
                let (words, most) = read(&errand);
                let fault = if is_rough { rng.u8(..20) } else { 20 };
                let code = match fault {
                    0 => Some(ErrorCode::COORDINATOR_NOT_AVAILABLE),
                    1 => Some(ErrorCode::NOT_LEADER_OR_FOLLOWER),
                    _ => broker.acknowledge(&words, now),
                };
                if matches!(fault, 1 | 2) {
                    broker.locked.clear();
                }
                if fault == 2 {
                    locks.lose(Some(1), &Error::usage("the reply was cut off"));
                    session = Session::new(1, "g", "m", 2);
                } else {
                    locks.handle_answer(1, term(now), |_| code.map(|it| Error::broker(it, "")));
                    let offsets = broker.acquire(most, now);
                    if !offsets.is_empty() {
                        let grant = locks.grant((&place(), 1), offsets.clone(), term(now), true);
                        held.extend(offsets.map(|offset| (grant, offset)));
                    }
                }
            }
            assert!(broker.done.is_subset(&finished), "seed {seed}");
            if locks.is_answered(locks.settlements()) {
                let lost =
                    BTreeSet::from_iter(locks.losses.iter().flat_map(|it| it.offsets.clone()));
                assert!(!is_calm || lost.is_empty(), "seed {seed}");
                assert!(
                    finished
                        .iter()
                        .all(|n| broker.done.contains(n) || lost.contains(n)),
                    "seed {seed}"
                );
                if broker.done.len() == RECORDS as usize && held.is_empty() {
                    break;
                }
            }
        }
        assert!(!locks.is_held_by(1), "seed {seed}");
    }
}

#[test]
fn a_lock_is_renewed_until_its_records_have_been_left_alone_for_too_long() {
    let (began, mut locks) = (Instant::now(), Locks::new(2 * LOCK));
    let grant = locks.grant((&place(), 1), 0..3, term(began), true);
    let mut second = 0;
    while locks.is_locked(grant, began + Duration::from_secs(second)) {
        second += 1;
        let now = began + Duration::from_secs(second);
        if second == 4 {
            locks.settle(grant, 0..1, Word::Gap, now);
            locks.send(1);
            locks.handle_answer(1, term(now), |_| None);
        }
        locks.renew(1, now);
        locks.handle_answer(1, term(now), |_| None);
        locks.expire(now);
    }
    assert_eq!(second, 12);
    assert_eq!(locks.settle(grant, 0..3, Word::Accept, began), 2);
    let loss = locks.losses.pop_front().unwrap();
    assert_eq!(loss.offsets, 1..3);
    assert!(loss.cause.to_string().contains("max_poll_interval"));
}

#[test]
fn verdicts_on_a_partition_that_has_gone_do_not_fetch_from_it() {
    let (now, mut locks) = (Instant::now(), Locks::new(LOCK));
    let other = Place {
        topic_id: Uuid::nil(),
        ..place()
    };
    let wanted = Places::from([(other.key(), other)]);
    let grant = locks.grant((&place(), 1), 0..1, term(now), true);
    locks.settle(grant, 0..1, Word::Accept, now);
    let errand = Session::new(1, "g", "m", 2).next(&mut locks, &wanted, Some(ask(5)), false, now);
    assert_eq!(read(&errand.unwrap()), (vec![(0, 1)], 0));
}

#[test]
fn the_appetite_fades() {
    let began = Instant::now();
    let mut appetite = Appetite::new(began);
    appetite.add(1000, began);
    let recent = [100, 375, 600].map(|ms| appetite.recent(began + Duration::from_millis(ms)));
    assert_eq!(recent, [1000, 500, 0]);
}
