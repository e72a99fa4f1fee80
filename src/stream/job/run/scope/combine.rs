//! Counting before a shuffle. Where nothing reads a shuffle but counts of windows, the records of
//! one key and one pane of those windows are alike, so one of them can stand for all.

use std::collections::HashMap;

use super::Scope;
use crate::stream::job::run::envelope::Envelope;

/// Beyond this many bytes they are written early.
const MOST_BYTES: usize = 4 << 20;
const OVERHEAD: usize = 96;

#[derive(Default)]
pub(super) struct Combined {
    /// By shuffle, pane and key: the shuffle, the first record, and how many have followed it.
    entries: HashMap<Box<[u8]>, (usize, Vec<u8>, u64)>,
    bytes: usize,
    name: Vec<u8>,
}

impl Scope<'_> {
    /// Writes the record to the shuffle, now or by the next [`drain`](Self::drain).
    #[inline]
    pub fn shuffle(&mut self, shuffle: usize, record: &Envelope<'_>) {
        // A late record's windows depend on its turn too.
        let Some(pane) = self.rules.keyings[shuffle]
            .pane
            .filter(|_| record.turn == record.time)
        else {
            return self.write_shuffled(shuffle, record);
        };
        let Combined {
            entries,
            bytes,
            name,
        } = &mut self.local.combined;
        name.clear();
        name.extend_from_slice(&(shuffle as u32).to_ne_bytes());
        name.extend_from_slice(&record.time.div_euclid(pane).to_ne_bytes());
        name.extend_from_slice(record.key);
        if let Some((.., repeats)) = entries.get_mut(&name[..]) {
            *repeats += 1 + record.repeats;
            return;
        }
        let first = record.pack();
        *bytes += OVERHEAD + name.len() + first.len();
        entries.insert(name[..].into(), (shuffle, first, record.repeats));
        if *bytes >= MOST_BYTES {
            self.write_combined();
        }
    }

    pub(super) fn write_combined(&mut self) {
        let mut entries = std::mem::take(&mut self.local.combined.entries);
        for (_, (shuffle, first, repeats)) in entries.drain() {
            if let Some(first) = Envelope::unpack(&first) {
                self.write_shuffled(shuffle, &Envelope { repeats, ..first });
            }
        }
        (self.local.combined.entries, self.local.combined.bytes) = (entries, 0);
    }
}
