//! How keys and values are written in the application's topics.

use std::fmt;
use std::marker::PhantomData;

use super::data::Data;
use crate::base::error::{BoxError, Result};
use crate::base::types::{Field, Framing};
use crate::protocol::record::Record;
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

    /// What a source calls, for a codec that needs the record's headers. By default it is `decode`.
    #[inline]
    fn decode_in(
        &self,
        bytes: &[u8],
        record: Record<'_>,
        field: Field,
    ) -> Result<Self::Item, BoxError> {
        let _ = (record, field);
        self.decode(bytes)
    }

    /// What goes with each item that a sink writes to `topic`. A job asks once, when it starts, and does
    /// not start if this fails. By default it is nothing.
    ///
    /// # Cancel safety
    /// The future is dropped if the start is cancelled.
    fn framing(&self, topic: &str, field: Field) -> impl Future<Output = Result<Framing>> + Send
    where
        Self: Sized,
    {
        let _ = (topic, field);
        async { Ok(Framing::default()) }
    }

    /// What a sink calls. By default it appends the framing's prefix, and calls `encode`.
    #[inline]
    fn encode_framed(
        &self,
        item: &Self::Item,
        framing: &Framing,
        out: &mut Vec<u8>,
    ) -> Result<(), BoxError> {
        out.extend_from_slice(&framing.prefix);
        self.encode(item, out)
    }
}

/// A source that meets a new schema waits for it, and then reads the record again.
#[cfg(any(feature = "avro", feature = "protobuf", feature = "json-schema"))]
impl<T: 'static> Codec for crate::registry::SchemaCodec<T> {
    type Item = T;

    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        self.decode_now(bytes, None)
    }

    /// Always fails, since a schema's id depends on the topic.
    fn encode(&self, _: &T, _: &mut Vec<u8>) -> Result<(), BoxError> {
        use crate::base::error::{Error, Outside};
        let problem =
            "a registry's codec needs the topic; give it to a sink, or call its `serialize`";
        Err(Outside::blame(Error::usage(problem)).into())
    }

    #[inline]
    fn decode_in(&self, bytes: &[u8], record: Record<'_>, field: Field) -> Result<T, BoxError> {
        self.decode_now(bytes, Some((record, field)))
    }

    async fn framing(&self, topic: &str, field: Field) -> Result<Framing> {
        Ok(Framing::clone(&*self.framing_for(topic, field).await?))
    }

    fn encode_framed(
        &self,
        item: &T,
        framing: &Framing,
        out: &mut Vec<u8>,
    ) -> Result<(), BoxError> {
        self.encode_now(item, framing, out)
    }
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
