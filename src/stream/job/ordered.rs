//! Keys that can be read by range, and where such a range lies in a store.

use std::ops::{Bound, RangeBounds};

use bytes::Bytes;

use super::data::Data;
use crate::base::error::Result;

/// A key whose stored bytes sort as its values do, so that a [range](super::RowQuery::range) of them can be read.
///
/// Strings, bytes and integers are such keys. Tuples, options and serde types are not.
pub trait OrderedKey: Data + Ord {
    /// Whether keys whose first bit is set come before the others, as negative numbers do.
    const IS_SIGNED: bool = false;
}

macro_rules! ordered {
    ($is_signed:literal: $($type:ty),*) => {$(
        impl OrderedKey for $type {
            const IS_SIGNED: bool = $is_signed;
        }
    )*};
}

ordered!(false: String, Vec<u8>, Bytes, bool, u16, u32, u64, u128);
ordered!(true: i16, i32, i64, i128);

type Stretch = (Bound<Vec<u8>>, Bound<Vec<u8>>);

/// The stretches of a store's `section` that hold these keys, in the keys' order.
pub(super) fn stretches<K: OrderedKey>(
    section: u8,
    keys: &impl RangeBounds<K>,
    encode: impl Fn(&K) -> Result<Vec<u8>>,
) -> Result<Vec<Stretch>> {
    // With whether it is negative.
    let place = |bound: Bound<&K>| -> Result<Option<(bool, Bound<Vec<u8>>)>> {
        let (Bound::Included(key) | Bound::Excluded(key)) = bound else {
            return Ok(None);
        };
        let bytes = encode(key)?;
        let is_negative = K::IS_SIGNED && bytes.first() >= Some(&0x80);
        Ok(Some((
            is_negative,
            bound.map(|_| [&[section], &bytes[..]].concat()),
        )))
    };
    let (from, to) = (place(keys.start_bound())?, place(keys.end_bound())?);
    let (start, middle, end) = (vec![section], vec![section, 0x80], vec![section + 1]);
    let halves = match K::IS_SIGNED {
        true => vec![(true, middle.clone(), end), (false, start, middle)],
        false => vec![(false, start, end)],
    };
    let cut = |(is_negative, first, end): (bool, Vec<u8>, Vec<u8>)| {
        let from = match &from {
            Some((sign, bound)) if *sign == is_negative => bound.clone(),
            Some((false, _)) => return None,
            _ => Bound::Included(first),
        };
        let to = match &to {
            Some((sign, bound)) if *sign == is_negative => bound.clone(),
            Some((true, _)) => return None,
            _ => Bound::Excluded(end),
        };
        Some((from, to))
    };
    Ok(halves.into_iter().filter_map(cut).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stream::job::data::to_bytes;
    use crate::stream::task::LooseStore;

    fn check<K: OrderedKey + Clone + std::fmt::Debug>(sorted: &[K]) {
        let mut store = LooseStore::default();
        for (section, key) in (3..6).flat_map(|section| sorted.iter().map(move |k| (section, k))) {
            (store.view()).put([vec![section], to_bytes(key).unwrap()].concat(), []);
        }
        let bounds = sorted.iter().cloned();
        let bounds = bounds.flat_map(|key| [Bound::Included(key.clone()), Bound::Excluded(key)]);
        let (bounds, store) = (
            Vec::from_iter(bounds.chain([Bound::Unbounded])),
            store.view(),
        );
        for from in &bounds {
            for to in &bounds {
                let keys = (from.clone(), to.clone());
                let stretches = stretches(4, &keys, |key| Ok(to_bytes(key).unwrap())).unwrap();
                let found =
                    (stretches.into_iter()).flat_map(|stretch| store.range::<Vec<u8>>(stretch));
                let found =
                    Vec::from_iter(found.map(|entry| K::decode(&entry.unwrap().0[1..]).unwrap()));
                let expected = sorted.iter().filter(|key| keys.contains(*key));
                assert!(found.iter().eq(expected), "{keys:?} gave {found:?}");
            }
        }
    }

    #[test]
    fn every_range_gives_its_keys_in_their_own_order() {
        check(&[i64::MIN, -256, -1, 0, 1, 255, i64::MAX]);
        check(&[0, 1, 0x8000, u16::MAX]);
        check(&["", "a", "ab", "b", "é"].map(String::from));
    }
}
