//! The ways to make a codec.

use std::sync::Arc;

use super::learning::gather;
use super::{SchemaCodec, Shared};
use crate::base::error::{BoxError, Error, Result};
#[cfg(feature = "avro")]
use crate::registry::avro;
use crate::registry::calls::Registry;
use crate::registry::format::{Bundle, Format, Reader};
#[cfg(feature = "json-schema")]
use crate::registry::json;
#[cfg(feature = "protobuf")]
use crate::registry::protobuf;
use crate::registry::schema::{Schema, SchemaKind};

impl<T: 'static> SchemaCodec<T> {
    /// Writes with `schema`, and resolves what was written with another to it. To read, `T` needs
    /// only the fields that it wants.
    ///
    /// # Errors
    /// If the schema is malformed or plainly does not fit `T`, or if a reference is not in the registry.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads, and only if the schema has references.
    #[cfg(feature = "avro")]
    pub async fn avro(registry: &Registry, schema: Schema) -> Result<Self>
    where
        T: serde::Serialize + serde::de::DeserializeOwned,
    {
        Self::with_schema(registry, schema, avro::typed).await
    }

    /// For a type that prost has made from the message with this full name in `schema`. A record of
    /// another message is a bad one.
    ///
    /// # Errors
    /// If the schema is malformed or lacks that message, or if a reference is not in the registry.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads, and only if the schema has references.
    #[cfg(feature = "protobuf")]
    pub async fn protobuf(registry: &Registry, schema: Schema, message: &str) -> Result<Self>
    where
        T: prost::Message + Default,
    {
        Self::with_schema(registry, schema, |bundle| protobuf::typed(bundle, message)).await
    }

    /// Checks what it writes against `schema`. It reads any JSON that fits `T`.
    ///
    /// # Errors
    /// If the schema is malformed, or if a reference is not in the registry.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads, and only if the schema has references.
    #[cfg(feature = "json-schema")]
    pub async fn json(registry: &Registry, schema: Schema) -> Result<Self>
    where
        T: serde::Serialize + serde::de::DeserializeOwned,
    {
        Self::with_schema(registry, schema, json::typed).await
    }

    async fn with_schema(
        registry: &Registry,
        schema: Schema,
        make: impl FnOnce(&Bundle) -> Result<Format<T>, BoxError>,
    ) -> Result<Self> {
        let bundle = gather(registry, schema).await?.map_err(BoxError::from);
        let format = bundle.and_then(|bundle| make(&bundle));
        let format =
            format.map_err(|why| Error::config(format!("the schema cannot be used: {why}")))?;
        Ok(Self::new(registry, format))
    }

    fn new(registry: &Registry, format: Format<T>) -> Self {
        Self(Arc::new(Shared {
            registry: registry.clone(),
            format,
            readers: Default::default(),
            framings: Default::default(),
            turn: Default::default(),
        }))
    }
}

impl SchemaCodec<String> {
    /// Reads the data of any schema as one line of JSON. It cannot write.
    pub fn as_json(registry: &Registry) -> Self {
        let prepare = Box::new(json_reader);
        Self::new(
            registry,
            Format {
                prepare,
                writer: None,
            },
        )
    }

    /// Reads as [`as_json`](Self::as_json) does, and writes such JSON with `schema`. `message` is the full
    /// name of a Protobuf message, by default the schema's first.
    ///
    /// # Errors
    /// If the schema is malformed or lacks that message, or if a reference is not in the registry.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads, and only if the schema has references.
    pub async fn from_json(
        registry: &Registry,
        schema: Schema,
        message: Option<&str>,
    ) -> Result<Self> {
        let make = |bundle: &Bundle| {
            let writer = match (bundle.schema.kind, message) {
                #[cfg(feature = "avro")]
                (SchemaKind::Avro, None) => avro::json_writer(bundle)?,
                #[cfg(feature = "protobuf")]
                (SchemaKind::Protobuf, _) => protobuf::json_writer(bundle, message)?,
                #[cfg(feature = "json-schema")]
                (SchemaKind::Json, None) => json::json_writer(bundle)?,
                (SchemaKind::Avro | SchemaKind::Json, Some(_)) => {
                    return Err("it has no messages to choose from".into());
                }
                #[allow(unreachable_patterns, reason = "it depends on the features")]
                (kind, _) => return Err(not_built(kind)),
            };
            let (prepare, writer) = (Box::new(json_reader), Some(writer));
            Ok(Format { prepare, writer })
        };
        Self::with_schema(registry, schema, make).await
    }
}

fn json_reader(bundle: &Bundle) -> Result<Reader<String>, BoxError> {
    match bundle.schema.kind {
        #[cfg(feature = "avro")]
        SchemaKind::Avro => avro::json_reader(bundle),
        #[cfg(feature = "protobuf")]
        SchemaKind::Protobuf => protobuf::json_reader(bundle),
        #[cfg(feature = "json-schema")]
        SchemaKind::Json => Ok(json::json_reader()),
        #[allow(unreachable_patterns, reason = "it depends on the features")]
        kind => Err(not_built(kind)),
    }
}

fn not_built(kind: SchemaKind) -> BoxError {
    format!("this build has no {kind}; enable handover's feature for it").into()
}
