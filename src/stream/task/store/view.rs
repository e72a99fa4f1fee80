//! A store as a processor sees it: its own uncommitted writes over the committed state.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::VecDeque;
use std::fmt;
use std::iter::Peekable;
use std::ops::{Bound, RangeBounds};
use std::sync::OnceLock;

use super::changes::{Changes, Range};
use super::engine::{Entry, Storage, Whole};
use super::order::{is_empty, sortable, split_time};
use crate::base::error::{Error, ErrorKind, Result};

/// A scan reads ahead a little at first, since most are short, and more as it goes on.
const FIRST_PAGE: usize = 16;
const LARGEST_PAGE: usize = 1024;

/// The sections of an expiring store.
pub(super) const DATA: u8 = 0;
pub(super) const INDEX: u8 = 1;

/// How one access to an expiring store sees time.
#[derive(Clone, Copy)]
pub(super) struct Lifetime {
    pub now: i64,
    /// Of what is written now.
    pub deadline: i64,
    pub swept_at: i64,
}

impl Lifetime {
    fn unwrap(self, stored: &[u8]) -> Option<Vec<u8>> {
        let (deadline, value) = split_time(stored);
        (deadline > self.now).then(|| value.to_vec())
    }
}

/// One task's key-value store, with keys in byte order. Reads see the task's own writes at once.
pub struct Store<'a> {
    // Exclusive, because that makes the view `Send` without asking storage to be `Sync`.
    pub(super) storage: &'a mut dyn Storage,
    pub(super) changes: &'a mut Changes,
    pub(super) damage: &'a Damage,
    pub(super) lifetime: Option<Lifetime>,
}

/// Notes that storage has turned out to be damaged, whatever the processor makes of that error.
#[derive(Default)]
pub(super) struct Damage(pub OnceLock<Error>);

impl Damage {
    #[inline]
    pub fn watch<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|error| {
            if error.kind() == ErrorKind::Corrupt {
                self.0.get_or_init(|| error.clone());
            }
        })
    }
}

impl Store<'_> {
    /// The value of a key.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        Ok(match self.lifetime {
            None => self.peek(key.as_ref())?.map(Cow::into_owned),
            Some(lifetime) => {
                (self.peek(&in_data(key.as_ref()))?).and_then(|stored| lifetime.unwrap(&stored))
            }
        })
    }

    /// The bytes under a key as they are stored, with no copy if this transaction wrote them.
    #[inline]
    fn peek(&self, key: &[u8]) -> Result<Option<Cow<'_, [u8]>>> {
        Ok(match self.changes.get(key) {
            Some(written) => written.map(Cow::Borrowed),
            None => self.damage.watch(self.storage.get(key))?.map(Cow::Owned),
        })
    }

    /// Sets a key. Key and value must fit in one record of the changelog. That is about 1 MB, unless
    /// you raise the producer's [`max_request_bytes`](crate::ProducerBuilder::max_request_bytes).
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        let (key, value) = (key.as_ref(), value.as_ref());
        let Some(Lifetime {
            deadline, swept_at, ..
        }) = self.lifetime
        else {
            return self.changes.set(key, Some(value));
        };
        let (stored, note) = (
            [&sortable(deadline), value].concat(),
            [&[INDEX][..], &sortable(swept_at), key].concat(),
        );
        self.changes.set(&in_data(key), Some(&stored));
        self.changes.set(&note, Some(&[]));
    }

    /// Removes a key, if it is there.
    pub fn delete(&mut self, key: impl AsRef<[u8]>) {
        let key = match self.lifetime {
            None => key.as_ref(),
            Some(_) => &in_data(key.as_ref()),
        };
        let is_new = || matches!(self.storage.get(key), Ok(None));
        self.changes.delete(key, is_new);
    }

    /// Every entry, in order.
    pub fn iter(&self) -> Scan<'_> {
        self.range::<&[u8]>(..)
    }

    /// The entries whose keys are in `range`, in order. A range that runs backwards is empty.
    pub fn range<K: AsRef<[u8]>>(&self, range: impl RangeBounds<K>) -> Scan<'_> {
        let stored = |bound: Bound<&K>, open_end: Bound<Vec<u8>>| match (self.lifetime, bound) {
            (None, bound) => bound.map(|key| key.as_ref().to_vec()),
            (Some(_), Bound::Unbounded) => open_end,
            (Some(_), bound) => bound.map(|key| in_data(key.as_ref())),
        };
        let from = stored(range.start_bound(), Bound::Unbounded);
        let to = stored(range.end_bound(), Bound::Excluded(vec![INDEX]));
        let written = self.changes.range(
            from.as_ref().map(Vec::as_slice),
            to.as_ref().map(Vec::as_slice),
        );
        Scan {
            storage: self.storage,
            damage: self.damage,
            written: written.peekable(),
            page: VecDeque::new(),
            page_size: FIRST_PAGE,
            from: Some(from),
            to,
            lifetime: self.lifetime,
        }
    }
}

fn in_data(key: &[u8]) -> Vec<u8> {
    [&[DATA], key].concat()
}

/// A store in memory with no changelog, for running a job without a broker.
#[derive(Default)]
pub(crate) struct LooseStore(Whole, Changes, Damage);

impl LooseStore {
    pub fn view(&mut self) -> Store<'_> {
        Store {
            storage: &mut self.0,
            changes: &mut self.1,
            damage: &self.2,
            lifetime: None,
        }
    }

    pub fn commit(&mut self) -> Result<()> {
        self.0.write(&std::mem::take(&mut self.1), &[])
    }

    /// Each entry as `KEY=VALUE`.
    #[cfg(test)]
    pub fn in_hex(&mut self) -> Vec<String> {
        use crate::base::stored::hex;
        let view = self.view();
        Vec::from_iter(view.iter().flatten().map(|(k, v)| hex(&k) + "=" + &hex(&v)))
    }

    pub fn abort(&mut self) {
        self.1 = Changes::default();
    }
}

/// An iterator over entries of a [`Store`].
pub struct Scan<'a> {
    storage: &'a dyn Storage,
    damage: &'a Damage,
    written: Peekable<Range<'a>>,
    page: VecDeque<Entry>,
    page_size: usize,
    /// Where the next page begins; `None` after the last.
    from: Option<Bound<Vec<u8>>>,
    to: Bound<Vec<u8>>,
    lifetime: Option<Lifetime>,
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
        if !is_empty(bounds.0, bounds.1) {
            let page = self.storage.scan(bounds.0, bounds.1, self.page_size);
            self.page = self.damage.watch(page)?.into();
            self.from = self
                .page
                .get(self.page_size - 1)
                .map(|(key, _)| Bound::Excluded(key.clone()));
            self.page_size = (self.page_size * 2).min(LARGEST_PAGE);
        }
        Ok(())
    }

    fn next_stored(&mut self) -> Option<Result<Entry>> {
        loop {
            if let Err(error) = self.turn_page() {
                return Some(Err(error));
            }
            let order = match (self.page.front(), self.written.peek()) {
                (Some((stored, _)), Some((written, _))) => stored[..].cmp(written),
                (Some(_), None) => Ordering::Less,
                (None, _) => Ordering::Greater,
            };
            match order {
                Ordering::Less => return self.page.pop_front().map(Ok),
                Ordering::Equal => drop(self.page.pop_front()),
                Ordering::Greater => {}
            }
            if let (key, Some(value)) = self.written.next()? {
                return Some(Ok((key.to_vec(), value.to_vec())));
            }
        }
    }
}

impl Iterator for Scan<'_> {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        let Some(lifetime) = self.lifetime else {
            return self.next_stored();
        };
        std::iter::from_fn(|| self.next_stored()).find_map(|entry| {
            let live = entry
                .map(|(key, stored)| Some((key.get(1..)?.to_vec(), lifetime.unwrap(&stored)?)));
            live.transpose()
        })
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
    use crate::stream::task::store::engine::{Engine, InMemory, Location};
    use crate::stream::task::store::{MemoryBudget, OnDisk};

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
                    budget: &MemoryBudget::default(),
                })
                .unwrap();
            let (mut changes, mut model, mut committed) =
                (Changes::default(), BTreeMap::new(), BTreeMap::new());
            for step in 0..800_u32 {
                let mut store = Store {
                    storage: &mut *storage,
                    changes: &mut changes,
                    damage: &Damage::default(),
                    lifetime: None,
                };
                // Some keys differ only beyond the bytes that are compared first.
                let mut any_key = || {
                    let front = vec![0; [0, 15, 21, 30][rng.usize(..4)]];
                    [front, vec![rng.u8(..12); rng.usize(..3)]].concat()
                };
                let (key, other) = (any_key(), any_key());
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
                        let value = vec![step as u8; rng.usize(..30)];
                        store.put(&key, &value);
                        model.insert(key, value);
                    }
                }
            }
        }
    }
}
