//! Times as parts of keys.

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
