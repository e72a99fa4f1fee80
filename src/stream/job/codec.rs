//! How keys and values are written in the application's topics.

use std::fmt;
use std::marker::PhantomData;

use super::data::Data;
use crate::base::error::BoxError;
use crate::stream::shuffle::flink;

/// The format of a source's or a sink's keys or values. An error makes the record a
/// [bad one](super::BadRecords).
pub trait Codec: Send + Sync + 'static {
    /// What the bytes stand for.
    type Item: 'static;

    /// Reads a whole key or value.
    fn decode(&self, bytes: &[u8]) -> Result<Self::Item, BoxError>;

    /// Appends a whole key or value.
    fn encode(&self, item: &Self::Item, out: &mut Vec<u8>) -> Result<(), BoxError>;
}

/// Bytes as they are.
#[derive(Clone, Copy, Debug, Default)]
pub struct Raw;

impl Codec for Raw {
    type Item = Vec<u8>;

    fn decode(&self, bytes: &[u8]) -> Result<Vec<u8>, BoxError> {
        Ok(bytes.to_vec())
    }

    fn encode(&self, item: &Vec<u8>, out: &mut Vec<u8>) -> Result<(), BoxError> {
        item.encode(out)
    }
}

/// Strings in UTF-8.
#[derive(Clone, Copy, Debug, Default)]
pub struct Text;

impl Codec for Text {
    type Item = String;

    fn decode(&self, bytes: &[u8]) -> Result<String, BoxError> {
        Ok(str::from_utf8(bytes)?.to_owned())
    }

    fn encode(&self, item: &String, out: &mut Vec<u8>) -> Result<(), BoxError> {
        item.encode(out)
    }
}

macro_rules! typed_codec {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        pub struct $name<T>(PhantomData<fn() -> T>);

        impl<T> $name<T> {
            /// The codec.
            pub const fn new() -> Self {
                Self(PhantomData)
            }
        }

        impl<T> Default for $name<T> {
            fn default() -> Self {
                Self::new()
            }
        }

        impl<T> Clone for $name<T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T> Copy for $name<T> {}

        impl<T> fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(stringify!($name))
            }
        }
    };
}

typed_codec! {
    /// Any [`Data`], in that encoding. Numbers are big-endian, as Java's `LongSerializer` and its
    /// kin write them.
    Binary
}

impl<T: Data> Codec for Binary<T> {
    type Item = T;

    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        T::decode(bytes)
    }

    fn encode(&self, item: &T, out: &mut Vec<u8>) -> Result<(), BoxError> {
        item.encode(out)
    }
}

typed_codec! {
    /// One of [Flink's basic types](crate::shuffle::flink) or a tuple of them, as its serializers write it.
    Flink
}

impl<T: flink::Encode + flink::Decode + 'static> Codec for Flink<T> {
    type Item = T;

    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        Ok(flink::from_slice(bytes)?)
    }

    fn encode(&self, item: &T, out: &mut Vec<u8>) -> Result<(), BoxError> {
        item.encode(out);
        Ok(())
    }
}

#[cfg(feature = "json")]
typed_codec! {
    /// A serde type as JSON. A byte order mark, which a file's first line may bring along, is passed over.
    Json
}

#[cfg(feature = "json")]
impl<T: serde::Serialize + serde::de::DeserializeOwned + 'static> Codec for Json<T> {
    type Item = T;

    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        Ok(serde_json::from_slice(
            bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes),
        )?)
    }

    fn encode(&self, item: &T, out: &mut Vec<u8>) -> Result<(), BoxError> {
        Ok(serde_json::to_writer(out, item)?)
    }
}
