//! A stream of values, and the steps that need no state.

use std::fmt;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::base::error::{BoxError, Error};
use crate::protocol::trace;
use crate::stream::job::graph::{Graph, Lineage};
use crate::stream::job::run::{Envelope, Finish, Flow, Outlet, Scope};

/// Where a source finds the function for its records' times, if it is given one.
pub(super) type TimeOf<T> = Arc<OnceLock<Box<dyn Fn(&T) -> i64 + Send + Sync>>>;

/// Values on their way through a [`Job`](crate::stream::Job). Clone it to send them down two branches.
///
/// Steps up to the next [`key_by`](Self::key_by) are plain calls, one after the other. Input is read
/// again after a failure, so a function may see a value twice; only one of its results is committed.
///
/// ```
/// use handover::stream::{Job, Text};
///
/// let job = Job::new("errors");
/// job.source("logs", Text)
///     .filter(|line| line.contains("ERROR"))
///     .map(|line| line.to_lowercase())
///     .sink("errors", Text);
/// ```
#[must_use = "a stream does nothing until it ends in a sink"]
pub struct Stream<'j, T> {
    pub(super) graph: &'j Mutex<Graph>,
    pub(super) outlet: Arc<Outlet<T>>,
    pub(super) lineage: Lineage,
    /// With the source's number, straight after a source.
    pub(super) source: Option<(usize, TimeOf<T>)>,
}

impl<'j, T: 'static> Stream<'j, T> {
    /// Turns each value into another.
    pub fn map<U: 'static>(self, f: impl Fn(T) -> U + Send + Sync + 'static) -> Stream<'j, U> {
        self.then("map", move |value, record, scope, next| {
            Ok(next.push(f(value), record, scope)?)
        })
    }

    /// As [`map`](Self::map). An error makes the record a [bad one](crate::stream::BadRecords).
    pub fn try_map<U: 'static, E: Into<BoxError>>(
        self,
        f: impl Fn(T) -> Result<U, E> + Send + Sync + 'static,
    ) -> Stream<'j, U> {
        self.then("try_map", move |value, record, scope, next| {
            Ok(next.push(f(value).map_err(Into::<BoxError>::into)?, record, scope)?)
        })
    }

    /// Keeps the values for which `keep` is true.
    pub fn filter(self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.then("filter", move |value, record, scope, next| {
            match keep(&value) {
                true => Ok(next.push(value, record, scope)?),
                false => Ok(()),
            }
        })
    }

    /// Turns each value into any number of others, such as an `Option` or a `Vec` of them.
    pub fn flat_map<I>(self, f: impl Fn(T) -> I + Send + Sync + 'static) -> Stream<'j, I::Item>
    where
        I: IntoIterator<Item: 'static>,
    {
        self.then("flat_map", move |value, record, scope, next| {
            Ok(f(value)
                .into_iter()
                .try_for_each(|item| next.push(item, record, scope))?)
        })
    }

    /// Pairs each value with its event time, in epoch milliseconds.
    pub fn with_time(self) -> Stream<'j, (T, i64)> {
        self.then("with_time", |value, record, scope, next| {
            Ok(next.push((value, record.time), record, scope)?)
        })
    }

    /// The values for which `is_first` is true, and the others.
    pub fn split(self, is_first: impl Fn(&T) -> bool + Send + Sync + 'static) -> (Self, Self) {
        let others = Arc::<Outlet<T>>::default();
        let second = others.clone();
        let first = self.then("split", move |value, record, scope, next| {
            let outlet = if is_first(&value) { next } else { &second };
            Ok(outlet.push(value, record, scope)?)
        });
        let second = Self::new(first.graph, others, first.lineage.clone());
        (first, second)
    }

    /// The values of both streams.
    pub fn merge(self, other: Self) -> Self {
        let lineage = self.node_with("merge", &other);
        let merged = Self::new(self.graph, Arc::default(), lineage);
        for input in [self, other] {
            let next = merged.outlet.clone();
            input.outlet.connect("merge", move |value, record, scope| {
                Ok(next.push(value, record, scope)?)
            });
        }
        merged
    }

    /// Calls another service for each value, and passes the results on in order. Up to `concurrency`
    /// calls are under way in each task, or in each copy before the first shuffle. An error makes the
    /// record a [bad one](crate::stream::BadRecords).
    ///
    /// A commit waits for the calls under way, so give them a timeout. After a failure they are made again.
    pub fn map_async<U, E, F>(
        self,
        concurrency: usize,
        f: impl Fn(T) -> F + Send + Sync + 'static,
    ) -> Stream<'j, U>
    where
        T: Send,
        U: Send + 'static,
        E: Into<BoxError>,
        F: Future<Output = Result<U, E>> + Send,
    {
        let (f, next) = (Arc::new(f), Arc::<Outlet<U>>::default());
        let mut graph = self.graph.lock();
        if concurrency == 0 {
            graph.refuse("`map_async` needs a concurrency of at least 1".into());
        }
        let (step, lineage) = (graph.async_steps, graph.node("map_async", &[&self.lineage]));
        graph.async_steps += 1;
        graph.sources_call |= lineage.is_from_sources;
        let mapped = Stream::new(self.graph, next.clone(), lineage);
        self.outlet
            .connect("map_async", move |value, record, scope| {
                let (f, next, packed) = (f.clone(), next.clone(), record.pack());
                let call = async move {
                    let result = f(value).await.map_err(Into::<BoxError>::into);
                    let finish: Finish = Box::new(move |scope| {
                        let record = Envelope::unpack(&packed);
                        let record = record
                            .ok_or_else(|| Error::corrupt("a record's time is out of range"))?;
                        match result {
                            Ok(value) => {
                                let _traced = trace::enter(record.trace);
                                next.push(value, &record, scope)
                            }
                            Err(why) => scope.judge("map_async", &record, Err(why.into())),
                        }
                    });
                    finish
                };
                let call = trace::within(record.trace, call);
                scope.call(step, concurrency, record.origin, Box::pin(call));
                Ok(())
            });
        mapped
    }

    pub(super) fn new(graph: &'j Mutex<Graph>, outlet: Arc<Outlet<T>>, lineage: Lineage) -> Self {
        Self {
            graph,
            outlet,
            lineage,
            source: None,
        }
    }

    pub(super) fn then<U: 'static>(
        self,
        label: &str,
        step: impl Fn(T, &Envelope<'_>, &mut Scope<'_>, &Outlet<U>) -> Flow + Send + Sync + 'static,
    ) -> Stream<'j, U> {
        let lineage = self.graph.lock().node(label, &[&self.lineage]);
        Stream {
            lineage,
            ..self.convert(label, step)
        }
    }

    /// As `then`, for what is no step to the reader of the graph.
    pub(super) fn convert<U: 'static>(
        self,
        label: &str,
        step: impl Fn(T, &Envelope<'_>, &mut Scope<'_>, &Outlet<U>) -> Flow + Send + Sync + 'static,
    ) -> Stream<'j, U> {
        let converted = Stream::new(self.graph, Arc::default(), self.lineage);
        let next = converted.outlet.clone();
        self.outlet.connect(label, move |value, record, scope| {
            step(value, record, scope, &next)
        });
        converted
    }

    /// A node with two inputs.
    pub(super) fn node_with<U>(&self, text: &str, other: &Stream<'j, U>) -> Lineage {
        let mut graph = self.graph.lock();
        if std::ptr::eq(self.graph, other.graph) {
            return graph.node(text, &[&self.lineage, &other.lineage]);
        }
        graph.refuse(format!("the inputs of `{text}` belong to two jobs"));
        graph.node(text, &[&self.lineage])
    }
}

impl<T: Clone> Clone for Stream<'_, T> {
    fn clone(&self) -> Self {
        self.outlet.allow_branches();
        Self {
            graph: self.graph,
            outlet: self.outlet.clone(),
            lineage: self.lineage.clone(),
            source: self.source.clone(),
        }
    }
}

impl<T> fmt::Debug for Stream<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").finish_non_exhaustive()
    }
}
