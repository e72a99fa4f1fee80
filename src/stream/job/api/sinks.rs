//! Where a job's streams end.

use std::sync::{Arc, OnceLock};

use super::stream::Stream;
use crate::base::error::{BoxError, Error};
use crate::base::types::{Field, Framing};
use crate::protocol::record::Header;
use crate::stream::job::codec::Codec;
use crate::stream::job::run::{Envelope, Flow, Scope};

impl<T: 'static> Stream<'_, T> {
    /// Writes each value to `topic`, with no key. The topic is created if it is missing.
    pub fn sink(self, topic: &str, codec: impl Codec<Item = T>) {
        let values = self.encoder(topic, Field::Value, codec);
        self.write(topic, false, move |value, put| {
            put(None, Some(values.encode(&value)?))
        });
    }

    /// The codec learns its framing when the job starts.
    pub(super) fn encoder<C: Codec>(&self, topic: &str, field: Field, codec: C) -> Arc<Encoder<C>> {
        let encoder = Arc::new(Encoder {
            codec,
            framing: OnceLock::new(),
        });
        let (own, topic) = (encoder.clone(), Arc::<str>::from(topic));
        self.graph.lock().openings.push(Box::new(move || {
            let (own, topic) = (own.clone(), topic.clone());
            Box::pin(async move {
                if own.framing.get().is_none() {
                    let framing = own.codec.framing(&topic, field).await;
                    let framing = framing.map_err(|e| e.context(format_args!("sink `{topic}`")))?;
                    own.framing.get_or_init(|| framing);
                }
                Ok(())
            })
        }));
        encoder
    }

    /// `encode` gives the key and the value to its second argument.
    pub(super) fn write(
        self,
        topic: &str,
        is_table: bool,
        encode: impl Fn(T, &mut dyn FnMut(Part<'_>, Part<'_>) -> Flow) -> Flow + Send + Sync + 'static,
    ) {
        let (label, mut graph) = (format!("sink {topic}"), self.graph.lock());
        graph.node(&label, &[&self.lineage]);
        let sink = graph.sink(topic, is_table);
        self.outlet.connect(&label, move |value, record, scope| {
            encode(value, &mut |key, value| {
                put(sink, [key, value], record, scope)
            })
        });
    }
}

impl<K: 'static, V: 'static> Stream<'_, (K, V)> {
    /// Writes each pair to `topic` as a key and a value. The topic is created if it is missing.
    pub fn sink_keyed(self, topic: &str, keys: impl Codec<Item = K>, values: impl Codec<Item = V>) {
        let keys = self.encoder(topic, Field::Key, keys);
        let values = self.encoder(topic, Field::Value, values);
        self.write(topic, false, move |(key, value), put| {
            put(Some(keys.encode(&key)?), Some(values.encode(&value)?))
        });
    }
}

/// A key or a value that is not null, with the framing whose header goes with it.
type Part<'a> = Option<(Vec<u8>, &'a Framing)>;

pub(super) struct Encoder<C> {
    codec: C,
    framing: OnceLock<Framing>,
}

impl<C: Codec> Encoder<C> {
    #[inline]
    pub fn encode(&self, item: &C::Item) -> Result<(Vec<u8>, &Framing), BoxError> {
        let framing =
            (self.framing.get()).ok_or_else(|| Error::usage("the job has not started"))?;
        let mut bytes = Vec::with_capacity(128);
        self.codec.encode_framed(item, framing, &mut bytes)?;
        Ok((bytes, framing))
    }
}

#[inline]
fn put(sink: usize, parts: [Part<'_>; 2], record: &Envelope<'_>, scope: &mut Scope<'_>) -> Flow {
    let headers = parts
        .iter()
        .flatten()
        .filter_map(|(_, framing)| framing.header.as_ref());
    let headers = headers.map(|(name, value)| Header::new(name, value));
    let headers = Vec::from_iter(headers.chain(record.trace.headers()));
    let [key, value] = parts
        .each_ref()
        .map(|part| part.as_ref().map(|(bytes, _)| &**bytes));
    scope.sink(sink, record.time, key, value, &headers)
}
