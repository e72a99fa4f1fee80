//! A stretch of a store whose keys are in order of time, with its earliest entries at hand.

use std::collections::BTreeMap;
use std::ops::Bound;

use super::engine::Entry;
use super::view::Store;
use crate::base::error::Result;

const PAGE: usize = 256;
const MOST_BYTES: usize = 64 << 10;
const OVERHEAD: usize = 64;

/// Looking at the first entry costs no scan, which would have to pass all that was deleted since
/// the last commit. Every write to the stretch must go through here, and a rewind needs a new one.
#[derive(Debug)]
pub(crate) struct Agenda {
    /// Keys start with a byte from the first to the last of these.
    sections: (u8, u8),
    /// Every entry up to `known`.
    head: BTreeMap<Vec<u8>, Vec<u8>>,
    known: Known,
    bytes: usize,
}

#[derive(Debug)]
enum Known {
    UpTo(Vec<u8>),
    All,
}

impl Agenda {
    pub fn new(first_section: u8, last_section: u8) -> Self {
        Self {
            sections: (first_section, last_section),
            head: BTreeMap::new(),
            known: Known::UpTo(vec![first_section]),
            bytes: 0,
        }
    }

    pub fn get(&self, store: &Store<'_>, key: &[u8]) -> Result<Option<Vec<u8>>> {
        match self.covers(key) {
            true => Ok(self.head.get(key).cloned()),
            false => store.get(key),
        }
    }

    pub fn put(&mut self, store: &mut Store<'_>, key: &[u8], value: &[u8]) {
        store.put(key, value);
        if self.covers(key) {
            self.keep(key.to_vec(), value.to_vec());
        }
        while self.bytes > MOST_BYTES
            && self.head.len() > 1
            && let Some((key, value)) = self.head.pop_last()
        {
            self.bytes -= OVERHEAD + key.len() + value.len();
            if let Some((last, _)) = self.head.last_key_value() {
                self.known = Known::UpTo(last.clone());
            }
        }
    }

    pub fn delete(&mut self, store: &mut Store<'_>, key: &[u8]) {
        store.delete(key);
        if let Some(value) = self.head.remove(key) {
            self.bytes -= OVERHEAD + key.len() + value.len();
        }
    }

    #[inline]
    pub fn first_key(&mut self, store: &Store<'_>) -> Result<Option<&[u8]>> {
        if self.head.is_empty() && !matches!(self.known, Known::All) {
            self.turn_page(store)?;
        }
        Ok(self.head.first_key_value().map(|(key, _)| &key[..]))
    }

    pub fn pop(&mut self, store: &mut Store<'_>) -> Result<Option<Entry>> {
        self.first_key(store)?;
        Ok(self.head.pop_first().inspect(|(key, value)| {
            self.bytes -= OVERHEAD + key.len() + value.len();
            store.delete(key);
        }))
    }

    fn covers(&self, key: &[u8]) -> bool {
        match &self.known {
            Known::UpTo(last) => key <= &last[..],
            Known::All => true,
        }
    }

    fn keep(&mut self, key: Vec<u8>, value: Vec<u8>) {
        let size = OVERHEAD + key.len();
        self.bytes += size + value.len();
        if let Some(old) = self.head.insert(key, value) {
            self.bytes -= size + old.len();
        }
    }

    fn turn_page(&mut self, store: &Store<'_>) -> Result<()> {
        let Known::UpTo(last) = &self.known else {
            return Ok(());
        };
        let end = self.sections.1.checked_add(1).map(|next| vec![next]);
        let range = (
            Bound::Excluded(last.clone()),
            end.map_or(Bound::Unbounded, Bound::Excluded),
        );
        for entry in store.range(range) {
            let (key, value) = entry?;
            self.known = Known::UpTo(key.clone());
            self.keep(key, value);
            if self.head.len() >= PAGE || self.bytes >= MOST_BYTES / 2 {
                return Ok(());
            }
        }
        self.known = Known::All;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stream::task::store::view::LooseStore;

    #[test]
    fn it_gives_its_section_in_order_whatever_fits_in_its_head() {
        for seed in 0..20 {
            let (mut rng, mut loose) = (fastrand::Rng::with_seed(seed), LooseStore::default());
            loose.view().put([0, 9], "before");
            loose.view().put([2], "after");
            let (mut agenda, mut model) = (Agenda::new(1, 1), BTreeMap::new());
            let largest = [10, 4_000, 400_000][seed as usize % 3];
            for _ in 0..1500 {
                let (key, mut store) = (vec![1, rng.u8(..4), rng.u8(..)], loose.view());
                assert_eq!(agenda.get(&store, &key).unwrap().as_ref(), model.get(&key));
                match rng.u8(..100) {
                    0 => agenda = Agenda::new(1, 1),
                    1..5 => loose.commit().unwrap(),
                    5..25 => assert_eq!(agenda.pop(&mut store).unwrap(), model.pop_first()),
                    25..35 => {
                        agenda.delete(&mut store, &key);
                        model.remove(&key);
                    }
                    _ => {
                        let value = vec![rng.u8(..); rng.usize(..largest) >> rng.u8(..8)];
                        agenda.put(&mut store, &key, &value);
                        model.insert(key, value);
                    }
                }
                assert!(agenda.bytes <= MOST_BYTES + largest);
            }
        }
    }
}
