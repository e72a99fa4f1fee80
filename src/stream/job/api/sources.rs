//! Where a job's streams begin, and their event time.

use std::sync::Arc;
use std::time::Duration;

use super::stream::{Stream, TimeOf};
use crate::base::error::BoxError;
use crate::protocol::record::Record;
use crate::stream::job::codec::Codec;
use crate::stream::job::definition::Job;
use crate::stream::job::run::{Fault, Inlet, Outlet, Reason};

impl Job {
    /// The values of a topic's records. One with a null value is a [bad one](crate::stream::BadRecords).
    pub fn source<C: Codec>(&self, topic: &str, codec: C) -> Stream<'_, C::Item> {
        self.source_with(topic, move |record| {
            codec.decode(record.value().ok_or("its value is null")?)
        })
    }

    /// The keys and values of a topic's records, with `None` for a tombstone, as a
    /// [`table`](Stream::table) takes them. One with a null key is a bad one.
    pub fn keyed_source<K: Codec, V: Codec>(
        &self,
        topic: &str,
        keys: K,
        values: V,
    ) -> Stream<'_, (K::Item, Option<V::Item>)> {
        self.source_with(topic, move |record| decode_row(&keys, &values, record))
    }

    /// Whatever `decode` makes of a topic's records, with their keys and headers. An error makes the
    /// record a bad one.
    pub fn source_with<T: 'static>(
        &self,
        topic: &str,
        decode: impl Fn(Record<'_>) -> Result<T, BoxError> + Send + Sync + 'static,
    ) -> Stream<'_, T> {
        let (outlet, time_of) = (Arc::<Outlet<T>>::default(), TimeOf::<T>::default());
        let (label, mut graph) = (format!("source {topic}"), self.graph.lock());
        let stream = Stream {
            source: Some((graph.inlets.len(), time_of.clone())),
            ..Stream::new(&self.graph, outlet.clone(), graph.node(&label, &[]))
        };
        graph.source_has(topic, "no event time");
        graph.inlets.push(Inlet {
            topic: topic.into(),
            label,
            disorder: None,
            decode: Box::new(move |record, mut envelope, intake, scope| {
                let value = decode(record).map_err(|why| Fault::Bad(Reason::Malformed, why))?;
                let stated = time_of.get().map(|time_of| time_of(&value));
                intake.time(&mut envelope, stated, record, scope)?;
                Ok(outlet.push(value, &envelope, scope)?)
            }),
        });
        stream
    }
}

pub(super) fn decode_row<K: Codec, V: Codec>(
    keys: &K,
    values: &V,
    record: Record<'_>,
) -> Result<(K::Item, Option<V::Item>), BoxError> {
    let key = keys.decode(record.key().ok_or("its key is null")?)?;
    Ok((
        key,
        record
            .value()
            .map(|value| values.decode(value))
            .transpose()?,
    ))
}

impl<T: 'static> Stream<'_, T> {
    /// Says where a source's event time is, in epoch milliseconds, and how far a record may trail
    /// the newest before it in its partition. One that trails further is late.
    ///
    /// It comes straight after the source. Either every source of a job has event time, or none has.
    pub fn event_time(
        self,
        time_of: impl Fn(&T) -> i64 + Send + Sync + 'static,
        disorder: Duration,
    ) -> Self {
        if let Some((_, slot)) = &self.source {
            slot.get_or_init(|| Box::new(time_of));
        }
        self.timed("event time", disorder)
    }

    /// As [`event_time`](Self::event_time), with each record's Kafka timestamp.
    pub fn kafka_time(self, disorder: Duration) -> Self {
        self.timed("Kafka time", disorder)
    }

    fn timed(self, what: &str, disorder: Duration) -> Self {
        let mut graph = self.graph.lock();
        let disorder = graph.span("a source's disorder", disorder, 0);
        let inlet = self
            .source
            .as_ref()
            .map(|(index, _)| &mut graph.inlets[*index]);
        match inlet.filter(|inlet| inlet.disorder.is_none()) {
            Some(inlet) => {
                inlet.disorder = Some(disorder);
                let topic = inlet.topic.clone();
                graph.source_has(&topic, what);
            }
            None => graph.refuse(
                "`event_time` or `kafka_time` comes once, straight after its source".into(),
            ),
        }
        graph.annotate(&self.lineage, &format!(": {what}, disorder {disorder} ms"));
        drop(graph);
        self
    }
}
