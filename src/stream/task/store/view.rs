//! A store as a processor sees it: its own uncommitted writes over the committed state.

use std::cmp::Ordering;
use std::collections::{VecDeque, btree_map};
use std::fmt;
use std::iter::Peekable;
use std::ops::{Bound, RangeBounds};

use super::engine::{Changes, Entry, Storage};
use crate::base::error::Result;

/// A scan reads ahead a little at first, since most are short, and more as it goes on.
const FIRST_PAGE: usize = 16;
const LARGEST_PAGE: usize = 1024;

/// One task's key-value store, with keys in byte order. Reads see the task's own writes at once.
pub struct Store<'a> {
    // Exclusive, because that makes the view `Send` without asking storage to be `Sync`.
    pub(super) storage: &'a mut dyn Storage,
    pub(super) changes: &'a mut Changes,
}

impl Store<'_> {
    /// The value of a key.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        match self.changes.entries.get(key.as_ref()) {
            Some(written) => Ok(written.clone()),
            None => self.storage.get(key.as_ref()),
        }
    }

    /// Sets a key. The two must fit in one record of the changelog: about 1 MB on a stock broker.
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.changes.set(key.as_ref(), Some(value.as_ref()));
    }

    /// Removes a key, if it is there.
    pub fn delete(&mut self, key: impl AsRef<[u8]>) {
        self.changes.set(key.as_ref(), None);
    }

    /// Every entry, in order.
    pub fn iter(&self) -> Scan<'_> {
        self.range::<&[u8]>(..)
    }

    /// The entries whose keys are in `range`, in order. A range that runs backwards is empty.
    pub fn range<K: AsRef<[u8]>>(&self, range: impl RangeBounds<K>) -> Scan<'_> {
        let bounds = (
            range.start_bound().map(K::as_ref),
            range.end_bound().map(K::as_ref),
        );
        let written = if is_empty(bounds) {
            Default::default()
        } else {
            self.changes.entries.range::<[u8], _>(bounds)
        };
        Scan {
            storage: self.storage,
            written: written.peekable(),
            page: VecDeque::new(),
            page_size: FIRST_PAGE,
            from: Some(bounds.0.map(<[u8]>::to_vec)),
            to: bounds.1.map(<[u8]>::to_vec),
        }
    }
}

fn is_empty(bounds: (Bound<&[u8]>, Bound<&[u8]>)) -> bool {
    match bounds {
        (Bound::Unbounded, _) | (_, Bound::Unbounded) => false,
        (Bound::Included(from), Bound::Included(to)) => from > to,
        (
            Bound::Included(from) | Bound::Excluded(from),
            Bound::Included(to) | Bound::Excluded(to),
        ) => from >= to,
    }
}

/// An iterator over entries of a [`Store`].
pub struct Scan<'a> {
    storage: &'a dyn Storage,
    written: Peekable<btree_map::Range<'a, Vec<u8>, Option<Vec<u8>>>>,
    page: VecDeque<Entry>,
    page_size: usize,
    /// Where the next page begins; `None` after the last.
    from: Option<Bound<Vec<u8>>>,
    to: Bound<Vec<u8>>,
}

impl Scan<'_> {
    fn turn_page(&mut self) -> Result<()> {
        let Some(from) = self.from.take_if(|_| self.page.is_empty()) else {
            return Ok(());
        };
        let bounds = (
            from.as_ref().map(Vec::as_slice),
            self.to.as_ref().map(Vec::as_slice),
        );
        if !is_empty(bounds) {
            self.page = self
                .storage
                .scan(bounds.0, bounds.1, self.page_size)?
                .into();
            self.from = self
                .page
                .get(self.page_size - 1)
                .map(|(key, _)| Bound::Excluded(key.clone()));
            self.page_size = (self.page_size * 2).min(LARGEST_PAGE);
        }
        Ok(())
    }
}

impl Iterator for Scan<'_> {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Err(error) = self.turn_page() {
                return Some(Err(error));
            }
            let order = match (self.page.front(), self.written.peek()) {
                (Some((stored, _)), Some((written, _))) => stored.cmp(written),
                (Some(_), None) => Ordering::Less,
                (None, _) => Ordering::Greater,
            };
            match order {
                Ordering::Less => return self.page.pop_front().map(Ok),
                Ordering::Equal => drop(self.page.pop_front()),
                Ordering::Greater => {}
            }
            if let (key, Some(value)) = self.written.next()? {
                return Some(Ok((key.clone(), value.clone())));
            }
        }
    }
}

impl fmt::Debug for Store<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}

impl fmt::Debug for Scan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scan").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::stream::task::store::OnDisk;
    use crate::stream::task::store::engine::{Engine, InMemory, Location};

    #[test]
    fn both_engines_under_uncommitted_writes_and_aborts_behave_as_a_map() {
        let engines: [&dyn Engine; 2] = [&InMemory::new(), &OnDisk::new()];
        for (engine, seed) in engines
            .into_iter()
            .flat_map(|engine| (0..4).map(move |seed| (engine, seed)))
        {
            let (directory, mut rng) =
                (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
            let mut storage = engine
                .open(&Location {
                    name: "s",
                    task: 0,
                    directory: Some(directory.path()),
                })
                .unwrap();
            let (mut changes, mut model, mut committed) =
                (Changes::default(), BTreeMap::new(), BTreeMap::new());
            for step in 0..800_u32 {
                let mut store = Store {
                    storage: &mut *storage,
                    changes: &mut changes,
                };
                let (key, other) = (vec![rng.u8(..90)], vec![rng.u8(..90)]);
                let mut bound = |key| {
                    [Bound::Included(key), Bound::Excluded(key), Bound::Unbounded][rng.usize(..3)]
                };
                let range = (bound(&key), bound(&other));
                let expected: Vec<Entry> = model
                    .clone()
                    .into_iter()
                    .filter(|(key, _)| RangeBounds::<Vec<u8>>::contains(&range, key))
                    .collect();
                assert_eq!(
                    store
                        .range::<Vec<u8>>(range)
                        .collect::<Result<Vec<_>>>()
                        .unwrap(),
                    expected,
                    "seed {seed}"
                );
                assert_eq!(store.get(&key).unwrap().as_ref(), model.get(&key));
                match rng.u8(..40) {
                    0 => (changes, model) = (Changes::default(), committed.clone()),
                    1..4 => {
                        storage
                            .write(&std::mem::take(&mut changes), b"mark")
                            .unwrap();
                        committed = model.clone();
                    }
                    4..12 => {
                        store.delete(&key);
                        model.remove(&key);
                    }
                    _ => {
                        store.put(&key, step.to_be_bytes());
                        model.insert(key, step.to_be_bytes().to_vec());
                    }
                }
            }
        }
    }
}
