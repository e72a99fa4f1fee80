//! Flink's encodings of its basic types, for payloads that a Flink job writes or reads.
//!
//! | Rust | Flink |
//! |---|---|
//! | `i32`, `i64`, `f64`, `bool` | `Integer`, `Long`, `Double`, `Boolean` |
//! | `String`, `str` | `String` |
//! | `Option<String>` | a `String` that may be null |
//! | `Vec<u8>`, `[u8]` | `byte[]` |
//! | tuples of up to five fields; nest them for more | `Tuple1`, `Tuple2`, ... |
//!
//! ```
//! use handover::shuffle::flink;
//!
//! let payload = flink::to_vec(&("abc", 7));
//! assert_eq!(payload, b"\x04abc\0\0\0\x07");
//! assert_eq!(flink::from_slice::<(String, i32)>(&payload)?, ("abc".to_owned(), 7));
//! # Ok::<(), handover::Error>(())
//! ```

use crate::base::error::{Error, ErrorKind, Result};

/// A value that can be written as Flink's serializer writes it.
pub trait Encode {
    /// Appends the value to `out`.
    fn encode(&self, out: &mut Vec<u8>);
}

/// A value that can be read from what Flink's serializer wrote.
pub trait Decode: Sized {
    /// Takes one value off the front of `input`.
    fn decode(input: &mut &[u8]) -> Result<Self>;
}

/// Encodes a whole payload.
pub fn to_vec(value: &(impl Encode + ?Sized)) -> Vec<u8> {
    let mut out = Vec::new();
    value.encode(&mut out);
    out
}

/// Decodes a whole payload. Bytes left over are an error, since they mean the type is wrong.
pub fn from_slice<T: Decode>(mut payload: &[u8]) -> Result<T> {
    let value = T::decode(&mut payload)?;
    match payload.len() {
        0 => Ok(value),
        left => Err(malformed(&format!("has {left} bytes left over"))),
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Encode for $type {
            fn encode(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_be_bytes());
            }
        }

        impl Decode for $type {
            fn decode(input: &mut &[u8]) -> Result<Self> {
                let (bytes, rest) = input.split_first_chunk().ok_or_else(cut_short)?;
                *input = rest;
                Ok(Self::from_be_bytes(*bytes))
            }
        }
    )*};
}

numbers!(i32, i64, f64);

impl Encode for bool {
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }
}

impl Decode for bool {
    fn decode(input: &mut &[u8]) -> Result<Self> {
        Ok(*input.split_off_first().ok_or_else(cut_short)? != 0)
    }
}

impl Encode for [u8] {
    fn encode(&self, out: &mut Vec<u8>) {
        // Anything longer is far past what a producer accepts.
        i32::try_from(self.len()).unwrap_or(i32::MAX).encode(out);
        out.extend_from_slice(self);
    }
}

impl Encode for Vec<u8> {
    fn encode(&self, out: &mut Vec<u8>) {
        self.as_slice().encode(out);
    }
}

impl Decode for Vec<u8> {
    fn decode(input: &mut &[u8]) -> Result<Self> {
        let len = usize::try_from(i32::decode(input)?)
            .map_err(|_| malformed("has an array of negative length"))?;
        Ok(input.split_off(..len).ok_or_else(cut_short)?.to_vec())
    }
}

impl Encode for str {
    fn encode(&self, out: &mut Vec<u8>) {
        put_varint(self.encode_utf16().count() + 1, out);
        for unit in self.encode_utf16() {
            put_varint(unit.into(), out);
        }
    }
}

impl Encode for String {
    fn encode(&self, out: &mut Vec<u8>) {
        self.as_str().encode(out);
    }
}

impl Decode for String {
    fn decode(input: &mut &[u8]) -> Result<Self> {
        Option::decode(input)?
            .ok_or_else(|| malformed("has a null string, which needs `Option<String>`"))
    }
}

impl Encode for Option<String> {
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Some(text) => text.encode(out),
            None => out.push(0),
        }
    }
}

impl Decode for Option<String> {
    fn decode(input: &mut &[u8]) -> Result<Self> {
        let Some(count) = take_varint(input)?.checked_sub(1) else {
            return Ok(None);
        };
        if count > input.len() as u64 {
            return Err(cut_short());
        }
        let units = (0..count)
            .map(|_| {
                u16::try_from(take_varint(input)?)
                    .map_err(|_| malformed("has a character that is not a UTF-16 unit"))
            })
            .collect::<Result<Vec<_>>>()?;
        String::from_utf16(&units)
            .map(Some)
            .map_err(|_| malformed("has a lone surrogate, which a Rust string cannot hold"))
    }
}

impl<T: Encode + ?Sized> Encode for &T {
    fn encode(&self, out: &mut Vec<u8>) {
        (**self).encode(out);
    }
}

macro_rules! tuples {
    ($(($($field:ident $index:tt),+))*) => {$(
        impl<$($field: Encode),+> Encode for ($($field,)+) {
            fn encode(&self, out: &mut Vec<u8>) {
                $(self.$index.encode(out);)+
            }
        }

        impl<$($field: Decode),+> Decode for ($($field,)+) {
            fn decode(input: &mut &[u8]) -> Result<Self> {
                Ok(($($field::decode(input)?,)+))
            }
        }
    )*};
}

tuples!((A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));

fn put_varint(mut value: usize, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn take_varint(input: &mut &[u8]) -> Result<u64> {
    let mut value = 0;
    for shift in (0..35).step_by(7) {
        let byte = *input.split_off_first().ok_or_else(cut_short)?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(malformed("has a number of more than five bytes"))
}

fn cut_short() -> Error {
    malformed("ends too soon")
}

fn malformed(problem: &str) -> Error {
    Error::new(
        ErrorKind::Corrupt,
        format!("the Flink payload {problem}; check that both sides use the same type"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal<T: Decode + std::fmt::Debug>(payload: &[u8]) -> String {
        from_slice::<T>(payload).unwrap_err().to_string()
    }

    #[test]
    fn a_malformed_payload_is_refused_with_its_fault() {
        for (message, fault) in [
            (refusal::<String>(b"\x02\x80\xb0\x03"), "lone surrogate"),
            (refusal::<String>(b"\x00"), "null string"),
            (refusal::<String>(b"\xff\xff\xff\xff\x07a"), "too soon"),
            (refusal::<String>(b"\xff\xff\xff\xff\xff\x01"), "five bytes"),
            (refusal::<String>(b"\x02\x80\x80\x04"), "UTF-16"),
            (refusal::<Vec<u8>>(b"\x7f\xff\xff\xffa"), "too soon"),
            (refusal::<Vec<u8>>(b"\xff\xff\xff\xff"), "negative"),
            (refusal::<i64>(&[0; 4]), "too soon"),
            (refusal::<i32>(&[0; 8]), "4 bytes left over"),
        ] {
            assert!(message.contains(fault), "{message}");
        }
    }
}
