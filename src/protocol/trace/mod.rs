//! W3C trace context in records' headers. Without its feature all of this compiles to nothing.

#[cfg_attr(not(feature = "trace-context"), path = "off.rs")]
mod ambient;

use std::marker::PhantomData;

#[cfg(feature = "trace-context")]
pub use self::ambient::TraceContext;
pub(crate) use self::ambient::{current, enter, within};
use super::record::{Header, Record};

pub(crate) const PARENT: &str = "traceparent";
const STATE: &str = "tracestate";
/// As in `00-TRACE-SPAN-FLAGS`.
const PARENT_BYTES: usize = 55;
/// The specification lets a longer one be dropped.
const MOST_STATE_BYTES: usize = 512;

/// The text of a `traceparent`, and then that of its `tracestate`. Empty if there is none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Trace<'a> {
    #[cfg(feature = "trace-context")]
    text: &'a [u8],
    life: PhantomData<&'a [u8]>,
}

impl<'a> Trace<'a> {
    /// From what [`bytes`](Self::bytes) gave, maybe in a build that has the feature.
    #[inline(always)]
    #[cfg_attr(not(feature = "trace-context"), allow(unused_variables))]
    pub fn new(text: &'a [u8]) -> Self {
        Self {
            #[cfg(feature = "trace-context")]
            text,
            life: PhantomData,
        }
    }

    /// A malformed one is none, as the specification asks.
    #[inline(always)]
    pub fn of(record: Record<'_>, buffer: &'a mut Vec<u8>) -> Self {
        if cfg!(feature = "trace-context")
            && let Some(parent) = record.header(PARENT).and_then(|header| header.value())
        {
            buffer.clear();
            gather(parent.trim_ascii(), record, buffer);
            return Self::new(buffer);
        }
        Self::default()
    }

    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        #[cfg(feature = "trace-context")]
        return self.text;
        #[cfg(not(feature = "trace-context"))]
        &[]
    }

    #[inline(always)]
    pub fn headers(self) -> impl Iterator<Item = Header<'a>> {
        let (parent, state) = self
            .bytes()
            .split_at_checked(PARENT_BYTES)
            .unwrap_or_default();
        let headers = [(PARENT, parent), (STATE, state)].into_iter();
        headers
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| Header::new(name, value))
    }
}

fn gather(parent: &[u8], record: Record<'_>, out: &mut Vec<u8>) {
    let Some((known, more)) = parent.split_at_checked(PARENT_BYTES) else {
        return;
    };
    let is_shaped = known.iter().enumerate().all(|(at, byte)| match at {
        2 | 35 | 52 => *byte == b'-',
        _ => matches!(byte, b'0'..=b'9' | b'a'..=b'f'),
    });
    // Later versions may add fields.
    let is_whole = more.is_empty() || (more[0] == b'-' && !known.starts_with(b"00"));
    let is_zero = |id: &[u8]| id.iter().all(|digit| *digit == b'0');
    if !is_shaped
        || !is_whole
        || known.starts_with(b"ff")
        || is_zero(&known[3..35])
        || is_zero(&known[36..52])
    {
        return;
    }
    out.extend(b"00".iter().chain(&known[2..]));
    let state = record.header(STATE).and_then(|header| header.value());
    out.extend_from_slice(
        state
            .filter(|it| it.len() <= MOST_STATE_BYTES)
            .unwrap_or_default(),
    );
}
