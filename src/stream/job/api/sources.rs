//! Where a job's streams begin, and their event time.

use std::sync::Arc;
use std::time::Duration;

use super::stream::{Stream, TimeOf};
use crate::base::error::BoxError;
use crate::base::types::Field;
use crate::protocol::record::Record;
use crate::stream::job::codec::Codec;
use crate::stream::job::definition::Job;
use crate::stream::job::run::{Fault, Inlet, Intake, Outlet, Reason};
use crate::stream::shuffle::check_lanes;

impl Job {
    /// The values of a topic's records. One with a null value is a [bad one](crate::stream::BadRecords).
    pub fn source<C: Codec>(&self, topic: &str, codec: C) -> Stream<'_, C::Item> {
        self.source_with(topic, move |record| {
            codec.decode_in(
                record.value().ok_or("its value is null")?,
                record,
                Field::Value,
            )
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
        self.inlet(topic, move |record, _| Ok((decode(record)?, None)))
    }

    /// The elements of a topic that Flink's `FlinkKafkaShuffle` writes with this `producer parallelism`,
    /// with Flink's timestamps and watermarks. [`Flink`](crate::stream::Flink) is the codec of its basic
    /// types. Flink writes no key, so give [`key_by`](Stream::key_by) the job's key selector.
    ///
    /// A record is late if it is behind the watermarks of all subtasks before it in its partition. When
    /// they have all finished, so has this source's event time. A [`TestDriver`](crate::stream::TestDriver)
    /// takes bare elements with their timestamps, and only `advance_event_time` moves their watermark.
    pub fn flink_source<C: Codec>(
        &self,
        topic: &str,
        parallelism: u32,
        codec: C,
    ) -> Stream<'_, C::Item> {
        let mut stream = self.inlet(topic, move |record, intake| {
            let (payload, time) = intake.unframe(record)?;
            Ok((codec.decode(payload)?, time))
        });
        let mut graph = self.graph.lock();
        if let Err(error) = check_lanes(parallelism) {
            graph.refuse(format!("the parallelism of source `{topic}`: {error}"));
        }
        if let Some((index, _)) = stream.source.take() {
            let inlet = &mut graph.inlets[index];
            (inlet.disorder, inlet.flink_lanes) = (Some(0), Some(parallelism));
        }
        let time = format!("Flink time, from {parallelism} subtasks");
        graph.source_has(topic, &time);
        graph.annotate(&stream.lineage, &format!(": {time}"));
        drop(graph);
        stream
    }

    /// `decode` also gives the record's time, if its format has one.
    fn inlet<T: 'static>(
        &self,
        topic: &str,
        decode: impl Fn(Record<'_>, &Intake) -> Result<(T, Option<i64>), BoxError>
        + Send
        + Sync
        + 'static,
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
            flink_lanes: None,
            decode: Box::new(move |record, mut envelope, intake, scope| {
                let (value, time) =
                    decode(record, intake).map_err(|why| Fault::Bad(Reason::Malformed, why))?;
                let stated = time_of.get().map(|time_of| time_of(&value)).or(time);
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
    let key = keys.decode_in(record.key().ok_or("its key is null")?, record, Field::Key)?;
    Ok((
        key,
        record
            .value()
            .map(|value| values.decode_in(value, record, Field::Value))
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
                "`event_time` or `kafka_time` comes once, straight after its source, and a `flink_source` takes neither".into(),
            ),
        }
        graph.annotate(&self.lineage, &format!(": {what}, disorder {disorder} ms"));
        drop(graph);
        self
    }
}
