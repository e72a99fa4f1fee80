//! Stores whose entries expire: how they are laid out, and how they are swept.
//!
//! An entry is `DATA, key` with its deadline before its value. Each write also notes
//! `INDEX, time, key`, with the deadline rounded up to an eighth of the lifetime. So a write needs
//! no read, and a busy key has at most nine notes.

use super::order::{sortable, split_time};
use super::view::{DATA, INDEX, Store};
use crate::base::error::Result;

const PAGE: usize = 256;
/// Sweeps by the wall clock wake their task, which short lifetimes must not do all the time.
const FINEST_GRAIN: i64 = 50;

/// Which clock a timer or a lifetime goes by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TimeDomain {
    /// The watermark.
    Event,
    /// The time of day on the machine that holds the task.
    Wall,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Expiry {
    pub domain: TimeDomain,
    pub lifetime: i64,
}

impl Expiry {
    /// The first time at or after `time` at which a sweep can find something.
    pub fn round_up(self, time: i64) -> i64 {
        let grain = (self.lifetime / 8).max(FINEST_GRAIN);
        time.saturating_add((grain - time.rem_euclid(grain)) % grain)
    }
}

/// Deletes a page of what has expired at `now` from the bare store, from the note `from` on. False
/// when nothing is left.
pub(crate) fn sweep(store: &mut Store<'_>, now: i64, from: &mut Vec<u8>) -> Result<bool> {
    let to = match now.checked_add(1) {
        Some(next) => [&[INDEX][..], &sortable(next)].concat(),
        None => vec![INDEX + 1],
    };
    let start = if from.is_empty() { &[INDEX] } else { &from[..] };
    let notes: Vec<_> = store.range(start..&to).take(PAGE).collect::<Result<_>>()?;
    let is_full = notes.len() == PAGE;
    for (note, _) in notes {
        let key = [&[DATA], split_time(&note[1..]).1].concat();
        if store
            .get(&key)?
            .is_some_and(|value| split_time(&value).0 <= now)
        {
            store.delete(key);
        }
        store.delete(&note);
        *from = note;
    }
    Ok(is_full)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::stream::task::store::view::{Lifetime, LooseStore};

    const EXPIRY: Expiry = Expiry {
        domain: TimeDomain::Event,
        lifetime: 800,
    };

    fn at(loose: &mut LooseStore, now: i64) -> Store<'_> {
        let deadline = now + EXPIRY.lifetime;
        let swept_at = EXPIRY.round_up(deadline);
        Store {
            lifetime: Some(Lifetime {
                now,
                deadline,
                swept_at,
            }),
            ..loose.view()
        }
    }

    #[test]
    fn an_expiring_entry_keeps_its_bytes() {
        let mut loose = LooseStore::default();
        at(&mut loose, 1).put("k", "v");
        assert_eq!(
            loose.in_hex(),
            ["006b=800000000000032176", "0180000000000003846b="]
        );
    }

    #[test]
    fn entries_vanish_at_their_deadline_and_leave_nothing_behind() {
        for seed in 0..10 {
            let (mut rng, mut loose) = (fastrand::Rng::with_seed(seed), LooseStore::default());
            let (mut now, mut model) = (-2000, BTreeMap::new());
            for step in 0..2000_u32 {
                now += rng.i64(0..10);
                model.retain(|_, (deadline, _)| *deadline > now);
                let (key, mut store) = (vec![rng.u8(..60); rng.usize(..2)], at(&mut loose, now));
                let live = model.iter().filter(|(other, _)| **other >= key);
                let live =
                    Vec::from_iter(live.map(|(key, (_, value)): (&Vec<u8>, &(_, Vec<u8>))| {
                        (key.clone(), value.clone())
                    }));
                assert_eq!(Vec::from_iter(store.range(&key[..]..).flatten()), live);
                assert_eq!(
                    store.get(&key).unwrap().as_ref(),
                    model.get(&key).map(|(_, value)| value)
                );
                match rng.u8(..10) {
                    0 => {
                        store.delete(&key);
                        model.remove(&key);
                    }
                    1 => while sweep(&mut loose.view(), now, &mut Vec::new()).unwrap() {},
                    _ => {
                        store.put(&key, step.to_be_bytes());
                        model.insert(key, (now + 800, step.to_be_bytes().to_vec()));
                    }
                }
            }
            let mut from = Vec::new();
            while sweep(&mut loose.view(), now + 900, &mut from).unwrap() {}
            assert_eq!(loose.view().iter().count(), 0);
        }
    }
}
