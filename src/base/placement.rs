//! Where Flink puts a topic's partitions, which its source and its shuffle must agree on.

/// Java's `String.hashCode`.
#[inline]
pub(crate) fn java_string_hash(text: &str) -> i32 {
    let step = |hash: i32, unit: i32| hash.wrapping_mul(31).wrapping_add(unit);
    if text.is_ascii() {
        text.bytes().map(i32::from).fold(0, step)
    } else {
        text.encode_utf16().map(i32::from).fold(0, step)
    }
}

/// Which of `readers` readers owns the topic's partition 0. Later partitions follow in turn.
pub(crate) fn first_owner(topic: &str, readers: u32) -> u32 {
    (java_string_hash(topic).wrapping_mul(31) & i32::MAX).cast_unsigned() % readers
}
