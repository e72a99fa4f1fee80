//! Counting before a shuffle. Where nothing reads a shuffle but counts of windows, the records of
//! one key and one pane of those windows are alike, so one of them can stand for all.

use std::hash::BuildHasher;

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};

use super::Scope;
use crate::stream::job::run::envelope::Envelope;
use crate::stream::job::run::parked::Parked;

/// Beyond this many bytes they are written early. Many more would not fit in a core's cache.
const MOST_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Combined {
    firsts: Parked,
    /// The hash of each one's shuffle, pane and key; its pane; and its number.
    index: HashTable<(u64, i64, usize)>,
    hasher: DefaultHashBuilder,
}

impl Scope<'_> {
    /// Writes the record to the shuffle, now or by the next [`drain`](Self::drain).
    #[inline]
    pub fn shuffle(&mut self, shuffle: usize, record: &Envelope<'_>) {
        if let Some(deferred) = &mut self.local.deferred {
            deferred.push(shuffle, record);
            return;
        }
        // A late record's windows depend on its turn too.
        let Some(length) = self.rules.keyings[shuffle]
            .pane
            .filter(|_| record.turn == record.time)
        else {
            return self.write_shuffled(shuffle, record);
        };
        let (combined, pane) = (&mut self.local.combined, record.time.div_euclid(length));
        let hash = combined.hasher.hash_one((shuffle, pane, record.key));
        let is_alike = |&(_, other_pane, number): &(u64, i64, usize)| {
            let (other_shuffle, other) = combined.firsts.get(number);
            (other_shuffle, other_pane, other.key) == (shuffle, pane, record.key)
        };
        match combined.index.entry(hash, is_alike, |(hash, ..)| *hash) {
            Entry::Occupied(first) => combined.firsts.repeat(first.get().2, 1 + record.repeats),
            Entry::Vacant(place) => {
                place.insert((hash, pane, combined.firsts.push(shuffle, record)));
                if combined.firsts.size() >= MOST_BYTES {
                    self.write_combined();
                }
            }
        }
    }

    /// Writes records that were made while the watermark of their partition was not known.
    pub fn shuffle_deferred(&mut self, deferred: &Parked, watermark: i64) {
        let earliest = match self.rules.is_timed {
            true => watermark.saturating_add(1),
            false => i64::MIN,
        };
        for (shuffle, mut record) in deferred.iter() {
            record.turn = record.turn.max(earliest);
            self.shuffle(shuffle, &record);
        }
    }

    pub(super) fn write_combined(&mut self) {
        let mut firsts = std::mem::take(&mut self.local.combined.firsts);
        for (shuffle, first) in firsts.iter() {
            self.write_shuffled(shuffle, &first);
        }
        firsts.clear();
        self.local.combined.firsts = firsts;
        self.local.combined.index.clear();
    }
}
