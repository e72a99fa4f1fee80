//! The records that wait in a step's store for the watermark, in order of their ids.
//!
//! Records that come together and are due at nearly the same time share an entry, a *bundle*. The
//! store and its changelog then see one write and one deletion for all of them.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::mem::take;
use std::ops::Range;

use super::envelope::Envelope;
use crate::base::error::Result;
use crate::stream::task::{Agenda, Store, sortable, split_time};

/// The first byte of an entry's key, and the key of the next record's number.
const SECTION: u8 = 0;
const SEQUENCE: u8 = 3;
/// The last byte of a bundle's key.
const BUNDLE: u8 = 1;
/// A bundle that the watermark has cut is written again, so it spans less time than a commit does.
const BUNDLE_MILLIS: i64 = 64;
const BUNDLE_BYTES: usize = 16 << 10;
const MOST_UNSTORED_BYTES: usize = 256 << 10;

/// A record's turn, its port, its rank and its number.
pub(crate) type Id = [u8; ID_BYTES];
const ID_BYTES: usize = 37;
/// In a bundle, each record has its id and its u32 length in front.
const FRONT_BYTES: usize = ID_BYTES + 4;

pub(crate) struct Queue {
    stored: Agenda,
    /// Records that are not in the store yet, as they would be in a bundle, and where each begins.
    unstored: Vec<u8>,
    starts: Vec<(i64, usize)>,
    /// Entries that have been taken from the store, and have records left.
    open: BinaryHeap<Reverse<Open>>,
    /// The number of the next record, once it has been read; and as it is stored.
    sequence: Option<(u64, u64)>,
}

/// A bundle, where its next record begins, and that record's turn.
struct Open(Vec<u8>, usize, i64);

impl Default for Queue {
    fn default() -> Self {
        Self {
            stored: Agenda::new(SECTION, SECTION),
            unstored: Vec::new(),
            starts: Vec::new(),
            open: BinaryHeap::new(),
            sequence: None,
        }
    }
}

impl Queue {
    #[inline]
    pub fn push(&mut self, store: &mut Store<'_>, port: u8, record: &Envelope<'_>) -> Result<()> {
        let (next, _) = match &mut self.sequence {
            Some(sequence) => sequence,
            unread => unread.insert(stored_sequence(store)?),
        };
        let (start, out) = (self.unstored.len(), &mut self.unstored);
        out.extend_from_slice(&sortable(record.turn));
        out.push(port);
        record.put_rank(out);
        out.extend_from_slice(&next.to_be_bytes());
        out.extend_from_slice(&[0; 4]);
        record.pack_into(out);
        let length = (out.len() - start - FRONT_BYTES) as u32;
        out[start + ID_BYTES..][..4].copy_from_slice(&length.to_be_bytes());
        self.starts.push((record.turn, start));
        *next += 1;
        if out.len() >= MOST_UNSTORED_BYTES {
            self.store_new(store);
        }
        Ok(())
    }

    /// The turn of the first record.
    #[inline]
    pub fn first_turn(&mut self, store: &mut Store<'_>) -> Result<Option<i64>> {
        if !self.starts.is_empty() {
            self.store_new(store);
        }
        let stored = self.stored.first_key(store)?.map(|key| &key[1..]);
        let open = self.open.peek().map(|open| open.0.rest());
        let turns = stored.into_iter().chain(open);
        Ok(turns.map(|id| split_time(id).0).min())
    }

    /// Takes the first record, which [`first_turn`](Self::first_turn) has just found, into `packed`.
    /// `None` if its entry is damaged.
    #[inline]
    pub fn pop(&mut self, store: &mut Store<'_>, packed: &mut Vec<u8>) -> Result<Option<Id>> {
        let stored = self.stored.first_key(store)?.map(|key| &key[1..]);
        let open = self.open.peek().map(|open| open.0.id());
        let is_before = |a: &[u8], b: &[u8]| split_time(a).0 <= split_time(b).0 && a < b;
        if stored.is_some_and(|stored| open.is_none_or(|open| is_before(stored, open))) {
            let (key, value) = self.stored.pop(store)?.unwrap_or_default();
            match key[1..].split_first_chunk() {
                Some((id, [])) => {
                    *packed = value;
                    return Ok(Some(*id));
                }
                Some((id, [BUNDLE])) if value.starts_with(id) && is_whole(&value) => {
                    self.open.push(Reverse(Open(value, 0, split_time(id).0)))
                }
                _ => return Ok(None),
            }
        }
        let Some(mut first) = self.open.peek_mut() else {
            return Ok(None);
        };
        let Open(bundle, at, turn) = &mut first.0;
        let Some((id, record)) = split_record(&bundle[*at..]) else {
            return Ok(None);
        };
        packed.clear();
        packed.extend_from_slice(record);
        let id = *id;
        *at += FRONT_BYTES + record.len();
        *turn = split_time(&bundle[*at..]).0;
        if *at == bundle.len() {
            PeekMut::pop(first);
        }
        Ok(Some(id))
    }

    /// Puts all that waits into the store. An empty queue numbers its records afresh, and so leaves
    /// nothing there.
    pub fn save(&mut self, store: &mut Store<'_>) -> Result<()> {
        for Reverse(open) in self.open.drain() {
            let first = self.unstored.len();
            self.unstored.extend_from_slice(open.rest());
            let records = records(open.rest()).map(|(turn, at)| (turn, first + at.start));
            self.starts.extend(records);
        }
        let is_empty = self.first_turn(store)?.is_none();
        let (next, stored) = self.sequence.map_or_else(|| stored_sequence(store), Ok)?;
        let next = if is_empty { 0 } else { next };
        match next {
            _ if next == stored => {}
            0 => store.delete([SEQUENCE]),
            _ => store.put([SEQUENCE], next.to_be_bytes()),
        }
        self.sequence = Some((next, next));
        Ok(())
    }

    fn store_new(&mut self, store: &mut Store<'_>) {
        let (bytes, mut starts) = (take(&mut self.unstored), take(&mut self.starts));
        let id = |start: usize| &bytes[start..][..ID_BYTES];
        starts.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| id(a.1).cmp(id(b.1))));
        let (mut bundle, mut starts) = (Vec::new(), starts.into_iter().peekable());
        while let Some((turn, start)) = starts.next() {
            let length = split_record(&bytes[start..]).map_or(0, |(_, record)| record.len());
            let is_first = bundle.is_empty();
            bundle.extend_from_slice(&bytes[start..][..FRONT_BYTES + length]);
            let stretch = |turn: i64| turn.div_euclid(BUNDLE_MILLIS);
            let goes_on = starts.peek().map(|(next, _)| stretch(*next)) == Some(stretch(turn));
            if goes_on && bundle.len() < BUNDLE_BYTES {
                continue;
            }
            let mut key = [BUNDLE; 2 + ID_BYTES];
            key[0] = SECTION;
            key[1..=ID_BYTES].copy_from_slice(&bundle[..ID_BYTES]);
            match is_first {
                true => (self.stored).put(store, &key[..=ID_BYTES], &bundle[FRONT_BYTES..]),
                false => self.stored.put(store, &key, &bundle),
            }
            bundle.clear();
        }
    }
}

fn stored_sequence(store: &Store<'_>) -> Result<(u64, u64)> {
    let stored = store.get([SEQUENCE])?;
    let stored = stored.and_then(|bytes| bytes.try_into().ok());
    let next = stored.map_or(0, u64::from_be_bytes);
    Ok((next, next))
}

#[inline]
fn split_record(bundle: &[u8]) -> Option<(&Id, &[u8])> {
    let (id, rest) = bundle.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    Some((id, rest.get(..u32::from_be_bytes(*length) as usize)?))
}

/// Each record's turn and place.
fn records(bundle: &[u8]) -> impl Iterator<Item = (i64, Range<usize>)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let (id, record) = split_record(&bundle[at..])?;
        let place = at..at + FRONT_BYTES + record.len();
        at = place.end;
        Some((split_time(id).0, place))
    })
}

fn is_whole(bundle: &[u8]) -> bool {
    (records(bundle).last()).is_some_and(|(_, place)| place.end == bundle.len())
}

impl Open {
    #[inline]
    fn rest(&self) -> &[u8] {
        &self.0[self.1..]
    }

    #[inline]
    fn id(&self) -> &[u8] {
        &self.rest()[..ID_BYTES]
    }
}

impl Ord for Open {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        (self.2.cmp(&other.2)).then_with(|| self.id().cmp(other.id()))
    }
}

impl PartialOrd for Open {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Open {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Open {}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::stream::task::LooseStore;

    #[test]
    fn a_bundle_keeps_its_bytes() {
        let (mut loose, mut queue) = (LooseStore::default(), Queue::default());
        for time in [2, 1] {
            let record = Envelope::new(time, b"k", b"v");
            queue.push(&mut loose.view(), 1, &record).unwrap();
        }
        queue.save(&mut loose.view()).unwrap();
        let id = |turn, number| format!("80{turn:014x}01{:040x}{number:016x}", 0);
        let (first, second) = (id(1, 1), id(2, 0));
        assert_eq!(
            loose.in_hex(),
            [
                format!("00{first}01={first}0000000702026b02760100{second}0000000704026b02760100"),
                "03=0000000000000002".into()
            ]
        );
    }

    #[test]
    fn records_come_out_in_order_through_commits_and_crashes_and_leave_nothing() {
        for seed in 0..20 {
            let (mut rng, mut loose) = (fastrand::Rng::with_seed(seed), LooseStore::default());
            let (mut queue, mut model, mut committed) = <(Queue, BTreeMap<_, _>, _)>::default();
            let (spread, largest) = [(3, 9000), (300, 10), (90_000, 10)][seed as usize % 3];
            for step in 0..4000 {
                match if step < 3000 { rng.u8(..100) } else { 30 } {
                    0 => {
                        loose.abort();
                        (queue, model) = (Queue::default(), BTreeMap::clone(&committed));
                    }
                    1..4 => {
                        queue.save(&mut loose.view()).unwrap();
                        loose.commit().unwrap();
                        committed = model.clone();
                    }
                    4..40 => {
                        let (store, mut packed) = (&mut loose.view(), Vec::new());
                        let (turn, first) = (queue.first_turn(store).unwrap(), model.pop_first());
                        assert_eq!(turn, first.as_ref().map(|((turn, _), _)| *turn));
                        queue.pop(store, &mut packed).unwrap();
                        let value = Envelope::unpack(&packed).map(|record| record.value.to_vec());
                        assert_eq!(value, first.map(|(_, value)| value), "seed {seed}");
                    }
                    _ => {
                        let time = rng.i64(-spread..spread);
                        let value = vec![step as u8; rng.usize(..largest)];
                        let record = Envelope::new(time, b"", &value);
                        queue.push(&mut loose.view(), 0, &record).unwrap();
                        model.insert((time, step), value);
                    }
                }
            }
            queue.save(&mut loose.view()).unwrap();
            assert_eq!((model.len(), loose.view().iter().count()), (0, 0));
        }
    }
}
