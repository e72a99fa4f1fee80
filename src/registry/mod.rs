//! Avro, Protobuf and JSON Schema behind a schema registry that speaks Confluent's API.
//!
//! A [`Registry`] is built from a [`Client`](crate::Client), and takes its address, login and TLS from
//! the same properties. A [`SchemaCodec`] reads and writes one type with it, by plain calls or as the
//! [`Codec`](crate::stream::Codec) of a job. `docs/registry.md` is the guide.

#[cfg(feature = "avro")]
mod avro;
mod builder;
mod calls;
#[cfg(any(feature = "avro", feature = "protobuf", feature = "json-schema"))]
mod codec;
#[cfg(any(feature = "avro", feature = "protobuf", feature = "json-schema"))]
mod format;
#[cfg(feature = "json-schema")]
mod json;
#[cfg(feature = "protobuf")]
mod protobuf;
mod schema;
mod transport;

#[cfg(all(feature = "unstable", feature = "avro"))]
pub(crate) use self::avro::exercise_avro;
pub use self::builder::RegistryBuilder;
pub use self::calls::Registry;
#[cfg(all(feature = "unstable", feature = "protobuf"))]
pub(crate) use self::codec::exercise_protobuf;
#[cfg(any(feature = "avro", feature = "protobuf", feature = "json-schema"))]
pub use self::codec::{Encoded, SchemaCodec};
pub use self::schema::{Reference, Registered, Schema, SchemaKind};
pub use crate::config::SubjectStrategy;
