//! Committed entries in memory, in order. Short keys and values lie in the tree's own nodes.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::{Bound, Deref};

use super::changes::Change;

const INLINE: usize = 22;
/// An entry's share of nodes that are a little over half full.
const NODE_BYTES: usize = 88;
const ALLOCATION_BYTES: usize = 16;

/// An entry with no value is a deletion, which hides whatever lies below the map.
#[derive(Default)]
pub(super) struct Map {
    entries: BTreeMap<Small, Option<Small>>,
    /// Of keys and values that lie outside the nodes.
    boxed_bytes: usize,
}

impl Map {
    /// Roughly its memory.
    pub fn bytes(&self) -> usize {
        self.entries.len() * NODE_BYTES + self.boxed_bytes
    }

    /// `None` if the map knows nothing of the key.
    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<Option<&[u8]>> {
        self.entries.get(&Small::new(key)).map(Option::as_deref)
    }

    #[inline]
    pub fn insert(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.boxed_bytes += boxed_bytes(key, value);
        if let Some(old) = self.entries.insert(Small::new(key), value.map(Small::new)) {
            self.boxed_bytes -= boxed_bytes(key, old.as_deref());
        }
    }

    /// Whether it had an entry.
    #[inline]
    pub fn remove(&mut self, key: &[u8]) -> bool {
        let old = self.entries.remove(&Small::new(key));
        old.map(|old| self.boxed_bytes -= boxed_bytes(key, old.as_deref()))
            .is_some()
    }

    /// `from` must not be past `to`.
    pub fn range<'a>(
        &'a self,
        from: Bound<&[u8]>,
        to: Bound<&[u8]>,
    ) -> impl Iterator<Item = Change<'a>> + use<'a> {
        let entries = self
            .entries
            .range((from.map(Small::new), to.map(Small::new)));
        entries.map(|(key, value)| (&**key, value.as_deref()))
    }
}

#[inline]
fn boxed_bytes(key: &[u8], value: Option<&[u8]>) -> usize {
    let size = |bytes: &[u8]| match bytes.len() {
        ..=INLINE => 0,
        length => length + ALLOCATION_BYTES,
    };
    size(key) + value.map_or(0, size)
}

#[derive(PartialEq, Eq)]
enum Small {
    /// Padded with zeros, and with the length last, so that two arrays sort as their contents do.
    Inline([u8; INLINE + 1]),
    Boxed(Box<[u8]>),
}

impl Small {
    #[inline]
    fn new(bytes: &[u8]) -> Self {
        if bytes.len() > INLINE {
            return Self::Boxed(bytes.into());
        }
        let mut inline = [0; INLINE + 1];
        inline[..bytes.len()].copy_from_slice(bytes);
        inline[INLINE] = bytes.len() as u8;
        Self::Inline(inline)
    }
}

impl Deref for Small {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline(bytes) => &bytes[..usize::from(bytes[INLINE])],
            Self::Boxed(bytes) => bytes,
        }
    }
}

impl Ord for Small {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let (Self::Inline(a), Self::Inline(b)) = (self, other) else {
            return (**self).cmp(other);
        };
        let words = |bytes: &[u8; INLINE + 1]| {
            let (first, last) = (bytes.first_chunk().copied(), bytes.last_chunk().copied());
            (first.map(u128::from_be_bytes), last.map(u64::from_be_bytes))
        };
        words(a).cmp(&words(b))
    }
}

impl PartialOrd for Small {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
