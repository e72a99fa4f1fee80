//! Zigzag varints, and the length-prefixed fields made from them.

use bytes::BufMut;

/// Reads a varint, leaving it zigzagged. One and two bytes cover nearly every field.
#[inline(always)]
pub(super) fn read_raw(input: &mut &[u8]) -> Option<u64> {
    let (value, rest) = match **input {
        [a, ref rest @ ..] if a < 0x80 => (u64::from(a), rest),
        [a, b, ref rest @ ..] if b < 0x80 => (u64::from(a & 0x7f) | u64::from(b) << 7, rest),
        [a, b, c, ref rest @ ..] if c < 0x80 => {
            let low = u64::from(a & 0x7f) | u64::from(b & 0x7f) << 7;
            (low | u64::from(c) << 14, rest)
        }
        _ => {
            let (value, len) = read_long(input)?;
            (value, input.get(len..)?)
        }
    };
    *input = rest;
    Some(value)
}

#[inline(never)]
fn read_long(input: &[u8]) -> Option<(u64, usize)> {
    let mut value = 0;
    for (index, byte) in input.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if *byte < 0x80 {
            return Some((value, index + 1));
        }
    }
    None
}

#[inline(always)]
pub(crate) fn read(input: &mut &[u8]) -> Option<i64> {
    read_raw(input).map(|raw| (raw >> 1) as i64 ^ -((raw & 1) as i64))
}

/// Reads a length and that many bytes. The inner `None` is null, which is length -1.
#[inline(always)]
pub(crate) fn read_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let raw = read_raw(input)?;
    if raw & 1 == 1 {
        return (raw == 1).then_some(None);
    }
    let (bytes, rest) = input.split_at_checked(usize::try_from(raw >> 1).ok()?)?;
    *input = rest;
    Some(Some(bytes))
}

#[inline(always)]
fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63) as u64
}

#[inline(always)]
pub(super) fn size(value: i64) -> usize {
    let bits = (zigzag(value) | 1).ilog2() as usize;
    // Equal to `bits / 7 + 1` for up to 63, without the division.
    (bits * 9 + 73) / 64
}

#[inline(always)]
pub(super) fn bytes_size(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| size(bytes.len() as i64) + bytes.len())
}

#[inline(always)]
pub(crate) fn write(out: &mut impl BufMut, value: i64) {
    let mut raw = zigzag(value);
    while raw >= 0x80 {
        out.put_u8(raw as u8 | 0x80);
        raw >>= 7;
    }
    out.put_u8(raw as u8);
}

#[inline(always)]
pub(crate) fn write_bytes(out: &mut impl BufMut, bytes: Option<&[u8]>) {
    match bytes {
        None => out.put_u8(1),
        Some(bytes) => {
            write(out, bytes.len() as i64);
            out.put_slice(bytes);
        }
    }
}
