//! Shuffling a stream by key, and adding stateful steps to the result.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::stream::Stream;
use crate::base::error::BoxError;
use crate::stream::job::data::{Data, append, to_bytes};
use crate::stream::job::graph::Lineage;
use crate::stream::job::run::{
    Contents, Envelope, Form, Manner, Operator, Outlet, Pipe, Site, Stateful, Upstream, id_of,
};
use crate::stream::job::steps::Deduplication;

/// A stream in which all values of a key are in one task, so that steps can keep state for it.
///
/// With event time, a stateful step takes its records in time order, each once the watermark has
/// reached it. That is what makes its results the same in every run. Without event time it takes
/// them as they arrive.
///
/// ```
/// use handover::stream::{Binary, Job, Text};
///
/// let job = Job::new("word-count");
/// job.source("lines", Text)
///     .flat_map(|line| Vec::from_iter(line.split_whitespace().map(str::to_owned)))
///     .key_by("by-word", |word| word.clone())
///     .count("counts")
///     .sink("word-counts", Text, Binary::new());
/// ```
#[must_use = "a stream does nothing until it ends in a sink"]
pub struct Keyed<'j, K, V> {
    /// The envelopes hold the keys and values.
    pub(super) stream: Stream<'j, ()>,
    pub(super) in_order: bool,
    pub(super) refuses_late: bool,
    types: PhantomData<fn() -> (K, V)>,
}

/// A stateful step that is about to be added.
pub(super) struct Declaration<'a> {
    pub method: &'a str,
    pub name: &'a str,
    /// Its settings, as far as its state depends on them.
    pub settings: String,
    /// The kinds of data that its store can hold, apart from its key.
    pub holds: Vec<String>,
    pub manner: Manner,
    pub needs_time: bool,
    /// How queries can read it, and the kind of their values.
    pub readable: Option<(Form, String)>,
}

impl<'j, T: 'static> Stream<'j, T> {
    /// Shuffles the values by key, through the topic `JOB-NAME`.
    pub fn key_by<K: Data>(
        self,
        name: &str,
        key_of: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Keyed<'j, K, T>
    where
        T: Data,
    {
        self.shuffle(name, move |value| (key_of(&value), value))
    }

    fn shuffle<K: Data, V: Data>(
        self,
        name: &str,
        split: impl Fn(T) -> (K, V) + Send + Sync + 'static,
    ) -> Keyed<'j, K, V> {
        let (label, mut graph) = (format!("key_by {name}"), self.graph.lock());
        let (outlet, node) = (
            Arc::<Outlet<()>>::default(),
            graph.node(&label, &[&self.lineage]).node,
        );
        let (
            first,
            Lineage {
                is_from_sources,
                upstream,
                ..
            },
        ) = (graph.pipes.len(), self.lineage);
        // A topic's lanes are either input partitions or tasks, so a merge of both needs two.
        let writers = [
            (is_from_sources, "sources", Vec::new()),
            (!upstream.is_empty(), "tasks", upstream),
        ];
        for (_, writer, upstream) in writers.into_iter().filter(|(writes, ..)| *writes) {
            let name = format!(
                "{name}{}",
                if graph.pipes.len() > first {
                    "-again"
                } else {
                    ""
                }
            );
            graph.stores(
                "shuffle",
                &name,
                format!("keys {}, values {}, from {writer}", K::kind(), V::kind()),
            );
            graph.pipes.push(Pipe {
                name,
                upstream,
                outlet: outlet.clone(),
                key_is_text: K::kind() == String::kind(),
                counted_in: Vec::new(),
                queues: 0,
            });
        }
        let last = graph.pipes.len() - 1;
        self.outlet.connect(&label, move |value, record, scope| {
            let (key, value) = split(value);
            let mut bytes = scope.take_buffer();
            let key_length = append(&key, &mut bytes)?;
            append(&value, &mut bytes)?;
            let (key, value) = bytes.split_at(key_length);
            let pipe = scope.host.task().map_or(first, |_| last);
            scope.shuffle(
                pipe,
                &Envelope {
                    key,
                    value,
                    ..*record
                },
            );
            scope.local.buffer = bytes;
            Ok(())
        });
        let lineage = Lineage {
            node,
            is_from_sources: false,
            upstream: (first..=last).map(Upstream::Shuffle).collect(),
        };
        Keyed::new(Stream::new(self.graph, outlet, lineage))
    }
}

impl<'j, K: Data, V: Data> Stream<'j, (K, V)> {
    /// As [`key_by`](Self::key_by), for pairs of a key and a value. Only what is in the pair is shuffled.
    pub fn keyed(self, name: &str) -> Keyed<'j, K, V> {
        self.shuffle(name, |pair| pair)
    }
}

impl<'j, K: Data, V: Data> Keyed<'j, K, V> {
    /// Turns each value into another, under the same key.
    pub fn map<U: Data>(self, f: impl Fn(&K, V) -> U + Send + Sync + 'static) -> Keyed<'j, K, U> {
        self.rewrite("map", move |key, value| {
            Ok(Some(to_bytes(&f(&K::decode(key)?, V::decode(value)?))?))
        })
    }

    /// Keeps the values for which `keep` is true.
    pub fn filter(self, keep: impl Fn(&K, &V) -> bool + Send + Sync + 'static) -> Self {
        self.rewrite("filter", move |key, value| {
            Ok(keep(&K::decode(key)?, &V::decode(value)?).then(|| value.to_vec()))
        })
    }

    /// The values of both streams. It needs no further shuffle.
    pub fn merge(self, other: Self) -> Self {
        Self {
            in_order: self.in_order || other.in_order,
            refuses_late: self.refuses_late || other.refuses_late,
            ..Self::new(self.stream.merge(other.stream))
        }
    }

    /// The keys with their values, as a plain stream.
    pub fn pairs(self) -> Stream<'j, (K, V)> {
        self.stream.convert("pairs", |(), record, scope, next| {
            Ok(next.push(
                (K::decode(record.key)?, V::decode(record.value)?),
                record,
                scope,
            )?)
        })
    }

    /// The values, as a plain stream.
    pub fn values(self) -> Stream<'j, V> {
        self.stream.convert("values", |(), record, scope, next| {
            Ok(next.push(V::decode(record.value)?, record, scope)?)
        })
    }

    /// Lets the next stateful step take records as they arrive, without storing them until the watermark
    /// comes. That is faster and answers at once, and the order of different partitions' records then
    /// varies from run to run. Sessions and joins always keep time order.
    pub fn in_arrival_order(mut self) -> Self {
        self.in_order = false;
        self
    }

    /// Keeps late records from the next stateful step, and counts them as late. By default a process
    /// step, a running aggregate or a window that is still open takes them.
    pub fn without_late(mut self) -> Self {
        self.refuses_late = true;
        self
    }

    /// Passes on a key's first value, and drops those that follow it by at most `within` in event
    /// time. A late one is dropped as late, since what it repeats may be forgotten.
    pub fn deduplicate(self, name: &str, within: Duration) -> Self {
        let within = self
            .stream
            .graph
            .lock()
            .span(&format!("the span of `{name}`"), within, 0);
        let step =
            self.clone()
                .without_late()
                .declare("deduplicate", name, format!("within {within} ms"));
        Self::new(self.add_step(step, None, |next| Deduplication { within, next }))
    }

    pub(super) fn new(stream: Stream<'j, ()>) -> Self {
        Self {
            stream,
            in_order: true,
            refuses_late: false,
            types: PhantomData,
        }
    }

    /// `f` gets the bytes of a key and a value, and gives those of the new value, if any.
    pub(super) fn rewrite<U: Data>(
        self,
        label: &str,
        f: impl Fn(&[u8], &[u8]) -> Result<Option<Vec<u8>>, BoxError> + Send + Sync + 'static,
    ) -> Keyed<'j, K, U> {
        let stream = self.stream.then(label, move |(), record, scope, next| {
            match &f(record.key, record.value)? {
                Some(value) => Ok(next.push((), &Envelope { value, ..*record }, scope)?),
                None => Ok(()),
            }
        });
        Keyed {
            in_order: self.in_order,
            refuses_late: self.refuses_late,
            ..Keyed::new(stream)
        }
    }

    /// A step that takes this stream as the application has asked.
    pub(super) fn declare<'a>(
        &self,
        method: &'a str,
        name: &'a str,
        settings: String,
    ) -> Declaration<'a> {
        Declaration {
            method,
            name,
            settings,
            holds: vec![V::kind()],
            manner: Manner {
                in_order: self.in_order,
                refuses_late: [self.refuses_late, false],
                ..Manner::default()
            },
            needs_time: false,
            readable: None,
        }
    }

    /// This stream is the step's port 0, and `second` its port 1.
    pub(super) fn add_step<T: 'static, O: Operator + 'static>(
        self,
        step: Declaration<'_>,
        second: Option<Stream<'j, ()>>,
        operator: impl FnOnce(Arc<Outlet<T>>) -> O,
    ) -> Stream<'j, T> {
        let Declaration {
            method,
            name,
            settings,
            manner,
            ..
        } = step;
        let (first, label) = (self.stream, format!("{method} {name}"));
        let colon = if settings.is_empty() { "" } else { ": " };
        let text = format!("{label}{colon}{settings}");
        let lineage = match &second {
            Some(second) => first.node_with(&text, second),
            None => first.graph.lock().node(text, &[&first.lineage]),
        };
        let (home, outlet) = (first.graph, Arc::<Outlet<T>>::default());
        let mut graph = home.lock();
        let inputs = Vec::from_iter(
            [first]
                .into_iter()
                .chain(second)
                .filter(|s| std::ptr::eq(s.graph, home)),
        );
        let from = Vec::from_iter(
            inputs
                .iter()
                .map(|input| graph.names_of(&input.lineage.upstream)),
        );
        let order = if manner.in_order { "time" } else { "arrival" };
        let description = format!(
            "{method}{colon}{settings}; keys {}; data {}; in {order} order; from {}",
            K::kind(),
            step.holds.join(", "),
            from.join(", with ")
        );
        graph.stores("step", name, description);
        if step.needs_time {
            graph.needs_time.get_or_insert(label.clone());
        }
        let step = Arc::new(Stateful {
            index: graph.steps.len(),
            name: name.to_owned(),
            id: id_of(name),
            label,
            upstream: lineage.upstream,
            manner,
            operator: Box::new(operator(outlet.clone())),
            contents: step.readable.map(|(form, value)| Contents {
                form,
                key: K::kind(),
                value,
            }),
        });
        for (port, input) in inputs.iter().enumerate() {
            let direct = graph.pipes_into(&input.outlet);
            direct.for_each(|pipe| pipe.queues += usize::from(manner.in_order));
            let own = step.clone();
            input.outlet.connect(&step.label, move |(), record, scope| {
                Site { step: &own, scope }.accept(port, record)
            });
        }
        let upstream = vec![Upstream::Stateful(step.index)];
        graph.steps.push(step);
        Stream::new(
            home,
            outlet,
            Lineage {
                upstream,
                ..lineage
            },
        )
    }
}

impl<K, V> Clone for Keyed<'_, K, V> {
    fn clone(&self) -> Self {
        Self {
            stream: self.stream.clone(),
            ..*self
        }
    }
}

impl<K, V> fmt::Debug for Keyed<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed").finish_non_exhaustive()
    }
}
