//! The writes of one transaction. They are found by hash, and put in order only when a scan needs it.

use std::cmp::Ordering;
use std::fmt;
use std::hash::BuildHasher;
use std::ops::Bound;
use std::sync::{Mutex, OnceLock, PoisonError};

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};

use crate::protocol::record::Batch;

/// What a key costs beside its bytes: its slot, its share of the index and its rank.
const OVERHEAD: usize = 72;

/// A key, with its new value or `None` to delete it.
pub(super) type Change<'a> = (&'a [u8], Option<&'a [u8]>);

/// Writes to apply together: the last for each key.
#[derive(Default)]
pub struct Changes {
    /// Each key, followed by room for its value.
    arena: Vec<u8>,
    slots: Vec<Slot>,
    index: HashTable<u32>,
    hasher: DefaultHashBuilder,
    /// Set while it covers every slot. Scans share the borrow, so the first of them fills it.
    order: OnceLock<Order>,
    /// What `order` was before the latest new keys.
    outdated: Mutex<Order>,
}

struct Slot {
    at: usize,
    key: usize,
    room: usize,
    value: Value,
}

#[derive(Clone, Copy)]
enum Value {
    /// With its length.
    Put(usize),
    Deleted,
    /// The key was made and deleted within the transaction, so nobody need hear of it.
    Void,
}

/// A key's first bytes, which settle most comparisons, and its slot.
type Rank = ([u64; 2], u32);

/// Two sorted runs, so that a write between two scans moves only the short one.
#[derive(Default)]
struct Order {
    long: Vec<Rank>,
    short: Vec<Rank>,
}

impl Changes {
    /// Keys in order, each with its new value, or `None` to delete it.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        self.range(Bound::Unbounded, Bound::Unbounded)
    }

    /// Leaves none here, with room for as many again. That room is a tenth of what they took at most.
    pub(super) fn take(&mut self) -> Self {
        let next = Self {
            index: HashTable::with_capacity(self.slots.len()),
            ..Self::default()
        };
        std::mem::replace(self, next)
    }

    /// Keeps memory for so many bytes, which costs much less to use again than to get anew.
    pub(super) fn clear(&mut self, room: usize) {
        self.arena.clear();
        self.arena.shrink_to(room);
        self.slots.clear();
        self.index.clear();
        (self.order, self.outdated) = Default::default();
    }

    /// Sets what a batch of a changelog says, and gives the size of that.
    pub(super) fn set_all(&mut self, batch: &Batch) -> usize {
        let entries = batch.iter().filter_map(|r| Some((r.key()?, r.value())));
        entries.fold(0, |bytes, (key, value)| {
            self.set(key, value);
            bytes + key.len() + value.map_or(0, <[u8]>::len)
        })
    }

    /// Roughly the memory that they take.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.arena.len() + self.slots.len() * OVERHEAD
    }

    /// `None` if the key has not been written.
    #[inline]
    pub(super) fn get(&self, key: &[u8]) -> Option<Option<&[u8]>> {
        let slot = &self.slots[self.find(key)?];
        Some(self.change(slot).and_then(|(_, value)| value))
    }

    #[inline]
    pub(super) fn set(&mut self, key: &[u8], value: Option<&[u8]>) {
        let Self {
            arena,
            slots,
            hasher,
            ..
        } = self;
        let key_of = |slot: &u32| slots[*slot as usize].key(arena);
        let found = self.index.entry(
            hasher.hash_one(key),
            |slot| key_of(slot) == key,
            |slot| hasher.hash_one(key_of(slot)),
        );
        let bytes = value.unwrap_or_default();
        let state = value.map_or(Value::Deleted, |value| Value::Put(value.len()));
        let mut append = |room: usize| {
            let at = arena.len();
            arena.extend_from_slice(key);
            arena.extend_from_slice(bytes);
            arena.resize(at + key.len() + room, 0);
            Slot {
                at,
                key: key.len(),
                room,
                value: state,
            }
        };
        match found {
            Entry::Vacant(place) => {
                place.insert(slots.len() as u32);
                slots.push(append(bytes.len()));
                if let Some(order) = self.order.take() {
                    self.outdated = Mutex::new(order);
                }
            }
            Entry::Occupied(place) => match &mut slots[*place.get() as usize] {
                // A value that has grown will grow again.
                slot if slot.room < bytes.len() => *slot = append(bytes.len().max(slot.room * 2)),
                slot => {
                    arena[slot.at + slot.key..][..bytes.len()].copy_from_slice(bytes);
                    slot.value = state;
                }
            },
        }
    }

    /// `is_new` says whether the committed state lacks the key. It is asked only about one that was put here.
    #[inline]
    pub(super) fn delete(&mut self, key: &[u8], is_new: impl FnOnce() -> bool) {
        match self.find(key).map(|slot| &mut self.slots[slot].value) {
            None => self.set(key, None),
            Some(value @ Value::Put(_)) if is_new() => *value = Value::Void,
            Some(value @ Value::Put(_)) => *value = Value::Deleted,
            Some(Value::Deleted | Value::Void) => {}
        }
    }

    /// In the order of their first writes, from the `first`th key on, each with its number.
    pub(crate) fn unsorted(&self, first: usize) -> impl Iterator<Item = (usize, Change<'_>)> {
        let slots = self.slots.iter().enumerate().skip(first);
        slots.filter_map(|(number, slot)| Some((number, self.change(slot)?)))
    }

    pub(super) fn range(&self, from: Bound<&[u8]>, to: Bound<&[u8]>) -> Range<'_> {
        let Order { long, short } = self.order.get_or_init(|| self.sort());
        let runs = [long, short].map(|run| {
            let place = |key: &[u8], is_after: bool| {
                let front = front(key);
                run.partition_point(|rank| {
                    let order = rank.0.cmp(&front).then_with(|| self.key(rank).cmp(key));
                    order.is_lt() || (is_after && order.is_eq())
                })
            };
            let start = match from {
                Bound::Unbounded => 0,
                Bound::Included(key) => place(key, false),
                Bound::Excluded(key) => place(key, true),
            };
            let end = match to {
                Bound::Unbounded => run.len(),
                Bound::Included(key) => place(key, true),
                Bound::Excluded(key) => place(key, false),
            };
            run.get(start..end).unwrap_or_default()
        });
        Range {
            changes: self,
            runs,
        }
    }

    #[inline]
    fn find(&self, key: &[u8]) -> Option<usize> {
        let is_it = |slot: &u32| self.slots[*slot as usize].key(&self.arena) == key;
        let found = self.index.find(self.hasher.hash_one(key), is_it);
        found.map(|slot| *slot as usize)
    }

    #[inline]
    fn change(&self, slot: &Slot) -> Option<Change<'_>> {
        let (key, rest) = self.arena[slot.at..].split_at(slot.key);
        match slot.value {
            Value::Put(length) => Some((key, Some(&rest[..length]))),
            Value::Deleted => Some((key, None)),
            Value::Void => None,
        }
    }

    #[inline]
    fn key(&self, rank: &Rank) -> &[u8] {
        self.slots[rank.1 as usize].key(&self.arena)
    }

    #[inline]
    fn compare(&self, a: &Rank, b: &Rank) -> Ordering {
        a.0.cmp(&b.0).then_with(|| self.key(a).cmp(self.key(b)))
    }

    fn sort(&self) -> Order {
        let mut outdated = self.outdated.lock().unwrap_or_else(PoisonError::into_inner);
        let Order {
            mut long,
            mut short,
        } = std::mem::take(&mut *outdated);
        let new = (self.slots.iter().enumerate())
            .skip(long.len() + short.len())
            .map(|(number, slot)| (front(slot.key(&self.arena)), number as u32));
        if short.len() + new.len() > 4 * long.len().isqrt() {
            short.extend(new);
            short.sort_unstable_by(|a, b| self.compare(a, b));
            long.append(&mut short);
            // This sort finds the two runs and merges them.
            long.sort_by(|a, b| self.compare(a, b));
        } else {
            for rank in new {
                let place = short.partition_point(|other| self.compare(other, &rank).is_lt());
                short.insert(place, rank);
            }
        }
        Order { long, short }
    }
}

impl Slot {
    #[inline]
    fn key<'a>(&self, arena: &'a [u8]) -> &'a [u8] {
        &arena[self.at..][..self.key]
    }
}

#[inline]
fn front(key: &[u8]) -> [u64; 2] {
    let (mut bytes, length) = ([0; 16], key.len().min(16));
    bytes[..length].copy_from_slice(&key[..length]);
    let number = u128::from_be_bytes(bytes);
    [(number >> 64) as u64, number as u64]
}

/// Changes in the order of their keys.
pub(super) struct Range<'a> {
    changes: &'a Changes,
    runs: [&'a [Rank]; 2],
}

impl<'a> Iterator for Range<'a> {
    type Item = Change<'a>;

    #[inline]
    fn next(&mut self) -> Option<Change<'a>> {
        loop {
            let run = match self.runs {
                [[a, ..], [b, ..]] => self.changes.compare(a, b).is_gt(),
                [long, _] => long.is_empty(),
            };
            let (_, slot) = self.runs[usize::from(run)].split_off_first()?;
            if let Some(change) = self.changes.change(&self.changes.slots[*slot as usize]) {
                return Some(change);
            }
        }
    }
}

impl fmt::Debug for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Changes")
            .field("keys", &self.slots.len())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_was_made_and_deleted_is_no_change() {
        let mut changes = Changes::default();
        for key in [b"new", b"old"] {
            changes.set(key, Some(b"value"));
            changes.delete(key, || key == b"new");
            assert_eq!(changes.get(key), Some(None));
        }
        assert!(changes.iter().eq([(&b"old"[..], None)]));
        assert!(changes.unsorted(0).eq([(1, (&b"old"[..], None))]));
    }

    #[test]
    fn a_value_that_keeps_growing_takes_a_few_times_its_size() {
        let mut changes = Changes::default();
        (1..=1000).for_each(|size| changes.set(b"list", Some(&vec![7; size * 100])));
        assert_eq!(changes.get(b"list"), Some(Some(&[7; 100_000][..])));
        assert!(changes.bytes() < 400_000, "{}", changes.bytes());
    }
}
