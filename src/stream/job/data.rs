//! How keys and values are written to a job's own topics and stores.

use bytes::Bytes;

use crate::base::error::BoxError;

/// A key, a value or a state that a job can shuffle and store.
///
/// It is implemented for strings, bytes, integers of 16 to 128 bits, floats, `bool`, `()`, and options,
/// vectors and tuples of up to five of those. For a type of your own, implement it by hand or, with the
/// feature `json`, implement `SerdeData`.
///
/// The bytes outlive your program, so a later version must read what an earlier one wrote. Equal
/// keys must have equal bytes, which rules out a key with a `HashMap` in it.
pub trait Data: Sized + Send + 'static {
    /// Names the encoding. A job is refused if this differs from what it has stored.
    fn kind() -> String;

    /// Appends the bytes.
    fn encode(&self, out: &mut Vec<u8>) -> Result<(), BoxError>;

    /// Reads exactly the bytes that one call of `encode` wrote.
    fn decode(bytes: &[u8]) -> Result<Self, BoxError>;
}

/// A job's own topics take four times this: a key, both sides of a join, and an original.
const LARGEST: usize = 8 << 20;

#[inline]
pub(super) fn to_bytes(data: &impl Data) -> Result<Vec<u8>, BoxError> {
    // Most fit, and growing from nothing would take several allocations.
    let mut bytes = Vec::with_capacity(120);
    append(data, &mut bytes).map(|_| bytes)
}

/// Gives the length of what it has appended.
#[inline]
pub(super) fn append(data: &impl Data, out: &mut Vec<u8>) -> Result<usize, BoxError> {
    let start = out.len();
    data.encode(out)?;
    match out.len() - start {
        size @ ..=LARGEST => Ok(size),
        size => {
            Err(format!("a key, value or state of {size} bytes is over the limit of 8 MiB").into())
        }
    }
}

fn mismatch<T: Data>(bytes: &[u8]) -> BoxError {
    format!(
        "{} bytes are not the encoding of {}",
        bytes.len(),
        T::kind()
    )
    .into()
}

/// Writes a part that more may follow, with its length in front.
pub(super) fn put_part<E>(
    out: &mut Vec<u8>,
    write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
) -> Result<(), E> {
    let start = out.len() + 4;
    out.extend_from_slice(&[0; 4]);
    write(out)?;
    // Kafka refuses a record long before its length could overflow.
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

#[inline]
pub(super) fn put_bytes(out: &mut Vec<u8>, part: &[u8]) {
    out.extend_from_slice(&(part.len() as u32).to_be_bytes());
    out.extend_from_slice(part);
}

#[inline]
pub(super) fn take_part<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (part, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    *bytes = rest;
    Some(part)
}

/// The encoding of an option, from that of its content.
pub(super) fn option_bytes(content: Option<&[u8]>) -> Vec<u8> {
    content.map_or(vec![0], |content| [&[1], content].concat())
}

/// The content of an encoded option.
pub(super) fn option_content(bytes: &[u8]) -> Option<&[u8]> {
    bytes.strip_prefix(&[1])
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Data for $type {
            fn kind() -> String {
                stringify!($type).into()
            }

            #[inline]
            fn encode(&self, out: &mut Vec<u8>) -> Result<(), BoxError> {
                out.extend_from_slice(&self.to_be_bytes());
                Ok(())
            }

            #[inline]
            fn decode(bytes: &[u8]) -> Result<Self, BoxError> {
                bytes.try_into().map(Self::from_be_bytes).map_err(|_| mismatch::<Self>(bytes))
            }
        }
    )*};
}

numbers!(i16, u16, i32, u32, i64, u64, i128, u128, f32, f64);

macro_rules! whole {
    ($($type:ty, $kind:literal, |$this:ident| $encode:expr, |$bytes:ident| $decode:expr;)*) => {$(
        impl Data for $type {
            fn kind() -> String {
                $kind.into()
            }

            #[inline]
            fn encode(&self, out: &mut Vec<u8>) -> Result<(), BoxError> {
                let $this = self;
                out.extend_from_slice($encode);
                Ok(())
            }

            #[inline]
            fn decode($bytes: &[u8]) -> Result<Self, BoxError> {
                $decode.ok_or_else(|| mismatch::<Self>($bytes))
            }
        }
    )*};
}

whole! {
    (), "nothing", |_unit| &[], |bytes| bytes.is_empty().then_some(());
    bool, "bool", |flag| &[u8::from(*flag)], |bytes| matches!(bytes, [0 | 1]).then(|| bytes == [1]);
    String, "string", |text| text.as_bytes(), |bytes| str::from_utf8(bytes).ok().map(str::to_owned);
    Vec<u8>, "bytes", |vector| vector, |bytes| Some(bytes.to_vec());
    Bytes, "bytes", |shared| shared, |bytes| Some(Bytes::copy_from_slice(bytes));
}

impl<T: Data> Data for Option<T> {
    fn kind() -> String {
        format!("option of {}", T::kind())
    }

    fn encode(&self, out: &mut Vec<u8>) -> Result<(), BoxError> {
        out.push(u8::from(self.is_some()));
        self.iter().try_for_each(|content| content.encode(out))
    }

    fn decode(bytes: &[u8]) -> Result<Self, BoxError> {
        match bytes {
            [0] => Ok(None),
            [1, content @ ..] => T::decode(content).map(Some),
            _ => Err(mismatch::<Self>(bytes)),
        }
    }
}

impl<T: Data> Data for Vec<T> {
    fn kind() -> String {
        format!("[{}]", T::kind())
    }

    fn encode(&self, out: &mut Vec<u8>) -> Result<(), BoxError> {
        self.iter()
            .try_for_each(|item| put_part(out, |out| item.encode(out)))
    }

    fn decode(bytes: &[u8]) -> Result<Self, BoxError> {
        let (mut rest, mut items) = (bytes, Vec::new());
        while !rest.is_empty() {
            items.push(T::decode(
                take_part(&mut rest).ok_or_else(|| mismatch::<Self>(bytes))?,
            )?);
        }
        Ok(items)
    }
}

macro_rules! tuples {
    ($(($($field:ident $index:tt),+; $last:ident $last_index:tt))*) => {$(
        impl<$($field: Data,)+ $last: Data> Data for ($($field,)+ $last) {
            fn kind() -> String {
                format!("({})", [$($field::kind(),)+ $last::kind()].join(", "))
            }

            fn encode(&self, out: &mut Vec<u8>) -> Result<(), BoxError> {
                $(put_part(out, |out| self.$index.encode(out))?;)+
                self.$last_index.encode(out)
            }

            fn decode(bytes: &[u8]) -> Result<Self, BoxError> {
                let mut rest = bytes;
                Ok((
                    $($field::decode(take_part(&mut rest).ok_or_else(|| mismatch::<Self>(bytes))?)?,)+
                    $last::decode(rest)?,
                ))
            }
        }
    )*};
}

tuples!((A 0; B 1) (A 0, B 1; C 2) (A 0, B 1, C 2; D 3) (A 0, B 1, C 2, D 3; E 4));

/// Makes a serde type [`Data`]: `impl SerdeData for Order {}`.
///
/// It is stored as MessagePack with its fields' names, so it can gain fields that have defaults. Unlike
/// JSON, that keeps NaN and the infinities. As in most of serde's formats, `Some(None)` reads back as `None`.
#[cfg(feature = "json")]
pub trait SerdeData: serde::Serialize + serde::de::DeserializeOwned + Send + 'static {}

#[cfg(feature = "json")]
impl SerdeData for serde_json::Value {}

#[cfg(feature = "json")]
impl<T: SerdeData> Data for T {
    fn kind() -> String {
        "serde".into()
    }

    fn encode(&self, out: &mut Vec<u8>) -> Result<(), BoxError> {
        // Serde reads flattened and untagged types as human-readable whatever the format says.
        Ok(self.serialize(
            &mut rmp_serde::Serializer::new(out)
                .with_struct_map()
                .with_human_readable(),
        )?)
    }

    fn decode(bytes: &[u8]) -> Result<Self, BoxError> {
        let mut reader = rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable();
        Ok(T::deserialize(&mut reader)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::stored::hex;

    #[track_caller]
    fn check<T: Data + PartialEq + std::fmt::Debug>(data: T, kind: &str, golden: &str) {
        let bytes = to_bytes(&data).unwrap();
        assert_eq!(
            (T::kind(), hex(&bytes)),
            (kind.into(), golden.replace(' ', ""))
        );
        assert_eq!(T::decode(&bytes).unwrap(), data);
        for end in 0..bytes.len() {
            assert!(T::decode(&bytes[..end]).ok().as_ref() != Some(&data));
        }
    }

    #[test]
    fn each_type_keeps_its_name_and_bytes() {
        check((), "nothing", "");
        check(true, "bool", "01");
        check(-2_i32, "i32", "fffffffe");
        check(3_u64, "u64", "0000000000000003");
        check(1.5_f64, "f64", "3ff8000000000000");
        check("é".to_owned(), "string", "c3a9");
        check(vec![0_u8, 255], "bytes", "00ff");
        check(Some(None::<i16>), "option of option of i16", "01 00");
        check(
            vec![String::new(), "a".into()],
            "[string]",
            "00000000 00000001 61",
        );
        check(
            (1_u16, false, "a".to_owned()),
            "(u16, bool, string)",
            "00000002 0001 00000001 00 61",
        );
        check(
            serde_json::json!({"a": [1, null]}),
            "serde",
            "81 a161 92 01 c0",
        );
    }

    #[test]
    fn a_serde_type_comes_back_as_it_was() {
        #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        struct Reading {
            peak: Option<f64>,
            by_pair: std::collections::BTreeMap<(i32, i32), u64>,
            #[serde(default, skip_serializing_if = "Option::is_none")]
            absent: Option<bool>,
            #[serde(flatten)]
            more: std::collections::BTreeMap<String, std::net::IpAddr>,
        }
        impl SerdeData for Reading {}
        let reading = Reading {
            peak: Some(f64::INFINITY),
            by_pair: [((1, 2), u64::MAX)].into(),
            absent: None,
            more: [("host".into(), [127, 0, 0, 1].into())].into(),
        };
        assert_eq!(
            Reading::decode(&to_bytes(&reading).unwrap()).unwrap(),
            reading
        );
    }
}
