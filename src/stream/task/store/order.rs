//! The order of keys, and times as parts of them.

use std::ops::Bound;

use smallvec::SmallVec;

/// A key that is made for one access, and seldom needs the heap.
pub(crate) type StoreKey = SmallVec<[u8; 64]>;

#[inline]
pub(crate) fn store_key(parts: &[&[u8]]) -> StoreKey {
    let mut key = StoreKey::new();
    parts.iter().for_each(|part| key.extend_from_slice(part));
    key
}

/// Flipping the sign bit makes the bytes sort as the numbers do.
#[inline]
pub(crate) fn sortable(time: i64) -> [u8; 8] {
    (time ^ i64::MIN).to_be_bytes()
}

/// The time at the front of `bytes`, and the rest.
#[inline]
pub(crate) fn split_time(bytes: &[u8]) -> (i64, &[u8]) {
    let split = bytes.split_first_chunk();
    split.map_or((i64::MIN, &[]), |(time, rest)| {
        (i64::from_be_bytes(*time) ^ i64::MIN, rest)
    })
}

/// Whether no key can lie between the bounds.
pub(super) fn is_empty(from: Bound<&[u8]>, to: Bound<&[u8]>) -> bool {
    match (from, to) {
        (Bound::Unbounded, _) | (_, Bound::Unbounded) => false,
        (Bound::Included(from), Bound::Included(to)) => from > to,
        (
            Bound::Included(from) | Bound::Excluded(from),
            Bound::Included(to) | Bound::Excluded(to),
        ) => from >= to,
    }
}
