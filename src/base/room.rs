//! Buffers that are used again and again, and do not stay at the size of their largest use.

use std::collections::VecDeque;

/// Less than this is not worth a call to the allocator.
const LEAST_BYTES: usize = 4 << 10;

/// The smaller capacity that a buffer should have after a use of `used` items, if any. Uses of mixed
/// sizes cost few allocations, since it only halves, and only when it is far too large.
#[inline]
pub(crate) fn less_room<T>(used: usize, capacity: usize) -> Option<usize> {
    let is_roomy = used > 0 && used < capacity / 4 && capacity * size_of::<T>() > LEAST_BYTES;
    is_roomy.then_some(capacity / 2)
}

/// Empties a buffer for its next use.
#[inline]
pub(crate) fn reuse<T>(buffer: &mut Vec<T>) {
    let room = less_room::<T>(buffer.len(), buffer.capacity());
    buffer.clear();
    if let Some(room) = room {
        buffer.shrink_to(room);
    }
}

/// Adds to a queue whose length follows a backlog.
#[inline]
pub(crate) fn enqueue<T>(queue: &mut VecDeque<T>, item: T) {
    queue.push_back(item);
    if let Some(room) = less_room::<T>(queue.len(), queue.capacity()) {
        queue.shrink_to(room);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_keeps_its_room_through_like_and_empty_uses_and_loses_it_to_small_ones() {
        let mut buffer = vec![0_u8; 1 << 20];
        for size in [0, 1 << 19, 0, 1 << 18, 1 << 20] {
            reuse(&mut buffer);
            buffer.resize(size, 0);
            assert_eq!(buffer.capacity(), 1 << 20);
        }
        for _ in 0..20 {
            reuse(&mut buffer);
            buffer.push(0);
        }
        assert_eq!(buffer.capacity(), LEAST_BYTES);
    }
}
