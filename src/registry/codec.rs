//! A codec for one type, and the schemas that it has met.

mod kinds;
mod learning;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwap;
use uuid::Uuid;

use super::calls::Registry;
use super::format::{Data, Format, Reader};
use super::schema::Id;
use crate::actors::produce::Message;
use crate::base::error::{BoxError, Error, ErrorKind, Outside, Result};
use crate::base::types::{Field, Framing};
use crate::protocol::record::Record;

/// For keys, and for values.
const HEADERS: [&str; 2] = ["__key_schema_id", "__value_schema_id"];

/// Reads and writes a `T` in the format of Confluent's serializers. Cheap to clone, and clones share
/// their schemas. Decoding with a schema that it has met takes no lock.
///
/// Its calls wait out an outage of the registry, however long, so an outage is never mistaken for a
/// bad record. It is logged meanwhile, and shows in [`Client::health`](crate::Client::health).
///
/// ```no_run
/// use handover::registry::{Registry, Schema, SchemaCodec};
/// use handover::{Batch, Field, Topic};
///
/// # #[cfg(feature = "avro")]
/// # async fn sample(registry: &Registry, batch: &Batch, topic: &Topic) -> handover::Result<()> {
/// let names = SchemaCodec::<String>::avro(registry, Schema::avro(r#""string""#)).await?;
/// for record in batch {
///     if let Some(name) = names.deserialize(record, Field::Value).await? {
///         let value = names.serialize(topic.name(), Field::Value, &name.to_uppercase()).await?;
///         topic.send(value.put(handover::Message::new())).await?;
///     }
/// }
/// # Ok(()) }
/// ```
pub struct SchemaCodec<T>(Arc<Shared<T>>);

struct Shared<T> {
    registry: Registry,
    format: Format<T>,
    /// Replaced whole by whoever has the turn, so that readers only load a pointer.
    readers: ArcSwap<hashbrown::HashMap<Id, Arc<Known<T>>>>,
    /// By topic, for keys and for values.
    framings: ArcSwap<[HashMap<String, Arc<Framing>>; 2]>,
    /// One question to the registry at a time, since callers mostly have the same one.
    turn: tokio::sync::Mutex<()>,
}

enum Known<T> {
    Readable(Reader<T>),
    /// Why not, and until when that is believed.
    Unreadable(String, Instant),
}

/// A key or a value, ready to be sent.
#[derive(Clone, Debug)]
pub struct Encoded {
    bytes: Vec<u8>,
    field: Field,
    framing: Arc<Framing>,
}

impl Encoded {
    /// Makes it the message's key or value, and adds the header with the schema's id if there is one.
    pub fn put<'a>(&'a self, message: Message<'a>) -> Message<'a> {
        let message = match self.field {
            Field::Key => message.key(&self.bytes),
            Field::Value => message.value(&self.bytes),
        };
        (self.framing.header.iter()).fold(message, |message, (name, id)| message.header(name, id))
    }

    /// The key or the value alone.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl<T: 'static> SchemaCodec<T> {
    /// Reads a record's key or value, with `None` for a null one.
    ///
    /// # Errors
    /// [`ErrorKind::Corrupt`] if the record is bad: it names no schema that the registry has, or does not
    /// fit that or `T`. Any other kind is a mistake in the registry's address, login or rights.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn deserialize(&self, record: Record<'_>, field: Field) -> Result<Option<T>> {
        let bytes = match field {
            Field::Key => record.key(),
            Field::Value => record.value(),
        };
        let Some(bytes) = bytes else {
            return Ok(None);
        };
        loop {
            let why = match self.decode_now(bytes, Some((record, field))) {
                Ok(item) => return Ok(Some(item)),
                Err(why) => why,
            };
            let Some(cure) = Outside::cure_for(&*why) else {
                let place = format!("could not read the {field} at offset {}", record.offset());
                return Err(Error::new(ErrorKind::Corrupt, format!("{place}: {why}")));
            };
            cure.await?;
        }
    }

    /// Writes an item as a key or a value for `topic`. The first call for a topic finds the schema in
    /// its subject, or registers it there.
    ///
    /// # Errors
    /// If the item does not fit the schema, or the subject does not take the schema.
    ///
    /// # Cancel safety
    /// If cancelled, the schema may be registered even so.
    pub async fn serialize(&self, topic: &str, field: Field, item: &T) -> Result<Encoded> {
        let (framing, mut bytes) = (
            self.framing_for(topic, field).await?,
            Vec::with_capacity(128),
        );
        self.encode_now(item, &framing, &mut bytes)
            .map_err(|why| Error::usage(format!("the {field} does not fit its schema: {why}")))?;
        Ok(Encoded {
            bytes,
            field,
            framing,
        })
    }

    /// Does what the first [`serialize`](Self::serialize) for a topic would, so that a program can fail at
    /// its start. A job does this for its sinks.
    ///
    /// # Cancel safety
    /// If cancelled, the schema may be registered even so.
    pub async fn prepare(&self, topic: &str, field: Field) -> Result<()> {
        self.framing_for(topic, field).await.map(drop)
    }

    pub(crate) async fn framing_for(&self, topic: &str, field: Field) -> Result<Arc<Framing>> {
        let known = self.0.framings.load()[field as usize].get(topic).cloned();
        match known {
            Some(framing) => Ok(framing),
            None => Box::pin(self.0.learn_framing(topic, field))
                .await
                .map_err(Outside::blame),
        }
    }

    /// A schema that has not been met gives an error with a [cure](Outside::cure_for).
    #[inline]
    pub(crate) fn decode_now(
        &self,
        bytes: &[u8],
        place: Option<(Record<'_>, Field)>,
    ) -> Result<T, BoxError> {
        let header =
            place.and_then(|(record, field)| record.header(HEADERS[field as usize])?.value());
        let (id, data) = unframe(bytes, header).ok_or(match header {
            Some(_) => "its header has no schema id in Confluent's format",
            None => "it does not start with a zero byte and a schema's id, so it was not written with a registry",
        })?;
        match self.0.readers.load().get(&id).map(|known| &**known) {
            Some(Known::Readable(read)) => {
                read(data).map_err(|why| format!("with {id}, {why}").into())
            }
            Some(Known::Unreadable(why, until)) if Instant::now() < *until => {
                Err(why.clone().into())
            }
            _ => {
                let shared = self.0.clone();
                Err(Outside::wanting(
                    format!("{id} has not been fetched yet"),
                    move || {
                        let shared = shared.clone();
                        Box::pin(
                            async move { shared.learn_reader(id).await.map_err(Outside::blame) },
                        )
                    },
                ))
            }
        }
    }

    pub(crate) fn encode_now(
        &self,
        item: &T,
        framing: &Framing,
        out: &mut Vec<u8>,
    ) -> Result<(), BoxError> {
        out.extend_from_slice(&framing.prefix);
        (self.0.writer()?.encode)(item, out)
    }
}

/// A header wins over a prefix, as in Confluent's deserializers. They write GUIDs only there.
fn unframe<'a>(bytes: &'a [u8], header: Option<&'a [u8]>) -> Option<(Id, Data<'a>)> {
    let (id, rest) = match header.unwrap_or(bytes).split_first()? {
        (0, rest) => rest
            .split_first_chunk()
            .map(|(id, rest)| (Id::Number(i32::from_be_bytes(*id)), rest))?,
        (1, rest) if header.is_some() => rest
            .split_first_chunk()
            .map(|(id, rest)| (Id::Guid(Uuid::from_bytes(*id)), rest))?,
        _ => return None,
    };
    let (after_id, bytes) = header.map_or((None, rest), |_| (Some(rest), bytes));
    Some((id, Data { after_id, bytes }))
}

/// Reads `record` with `schema`. Panics if it reads differently with its id and indexes in a header.
#[cfg(all(feature = "unstable", feature = "protobuf"))]
pub(crate) fn exercise_protobuf(schema: &str, record: &[u8]) {
    let (schema, imports) = (super::Schema::protobuf(schema), Vec::new());
    let Ok(reader) = super::protobuf::json_reader(&super::format::Bundle { schema, imports })
    else {
        return;
    };
    let read = |bytes, header| {
        let (id, data) = unframe(bytes, header)?;
        // A map's entries come out in any order.
        Some((id, reader(data).ok()?.len()))
    };
    if let Some(prefixed) = read(record, None) {
        let apart = |at| read(&record[at..], Some(&record[..at]));
        assert_eq!((0..=record.len()).find_map(apart), Some(prefixed));
    }
    let _ = read(&[], record.get(1..));
}

impl<T> Clone for SchemaCodec<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for SchemaCodec<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SchemaCodec")
            .field(&self.0.registry)
            .finish()
    }
}
