//! Counting before a shuffle. Where nothing reads a shuffle but counts of windows, the records of
//! one key and one pane of those windows are alike, so one of them can stand for all.

use std::hash::{BuildHasher, Hasher};
use std::ops::Range;

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};
use smallvec::SmallVec;

use super::Scope;
use crate::base::room::less_room;
use crate::stream::job::run::envelope::Envelope;
use crate::stream::job::run::parked::Parked;

/// Beyond this many bytes they are written early. Many more would not fit in a core's cache.
const MOST_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Combined {
    firsts: Parked,
    index: HashTable<Tally>,
    hasher: DefaultHashBuilder,
}

/// Has all that counting a record needs, since each further cache line shows in a job's time.
struct Tally {
    shuffle: u32,
    /// That of the first record.
    number: u32,
    pane: i64,
    key: SmallVec<[u8; 16]>,
    repeats: u64,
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
        let hash = |pane: i64, key: &[u8]| {
            let mut hasher = combined.hasher.build_hasher();
            hasher.write(key);
            hasher.write_i64(pane);
            hasher.finish()
        };
        let name = (shuffle as u32, pane, record.key);
        match combined.index.entry(
            hash(pane, record.key),
            |other| (other.shuffle, other.pane, &other.key[..]) == name,
            |other| hash(other.pane, &other.key),
        ) {
            Entry::Occupied(tally) => tally.into_mut().repeats += 1 + record.repeats,
            Entry::Vacant(place) => {
                place.insert(Tally {
                    shuffle: name.0,
                    number: combined.firsts.push(shuffle, record) as u32,
                    pane,
                    key: SmallVec::from_slice(record.key),
                    repeats: record.repeats,
                });
                if combined.firsts.size() >= MOST_BYTES {
                    self.write_combined();
                }
            }
        }
    }

    /// Writes records that were made while the watermark of their partition was not known.
    pub fn shuffle_deferred(&mut self, deferred: &Parked, numbers: Range<usize>, watermark: i64) {
        let earliest = match self.rules.is_timed {
            true => watermark.saturating_add(1),
            false => i64::MIN,
        };
        for (shuffle, mut record) in deferred.range(numbers) {
            record.turn = record.turn.max(earliest);
            self.shuffle(shuffle, &record);
        }
    }

    pub(super) fn write_combined(&mut self) {
        let mut combined = std::mem::take(&mut self.local.combined);
        let count = combined.firsts.count();
        let room = less_room::<Tally>(count, combined.index.capacity());
        for tally in combined.index.drain() {
            combined
                .firsts
                .set_repeats(tally.number as usize, tally.repeats);
        }
        if let Some(room) = room {
            combined.index = HashTable::with_capacity(room);
        }
        for (shuffle, first) in combined.firsts.range(0..count) {
            self.write_shuffled(shuffle, &first);
        }
        combined.firsts.clear();
        self.local.combined = combined;
    }
}
