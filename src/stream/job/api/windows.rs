//! Describing windows, and their results.

use std::fmt;
use std::time::Duration;

use super::keyed::{Declaration, Keyed};
use super::stream::Stream;
use crate::base::error::BoxError;
use crate::stream::job::data::{Data, put_part};
use crate::stream::job::graph::Graph;
use crate::stream::job::run::Form;
use crate::stream::job::steps::{Fold, Grid, Sessions, Span, WindowFold};

/// Each record is stored once for each of its windows.
const MOST_OVERLAP: i64 = 10_000;

/// How [`Keyed::window`] divides event time. Lengths count in whole milliseconds.
///
/// ```
/// use std::time::Duration;
/// use handover::stream::{Job, Text, Windows};
///
/// let job = Job::new("visits");
/// job.source("clicks", Text)
///     .kafka_time(Duration::from_secs(5))
///     .key_by("by-user", |user| user.clone())
///     .window("visits", Windows::sessions(Duration::from_secs(1800)))
///     .count()
///     .map(|visit| format!("{} clicks by {}", visit.value, visit.key))
///     .sink("visits", Text);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Windows {
    /// For sessions, the gap.
    size: Duration,
    /// `None` for sessions.
    step: Option<Duration>,
    lateness: Duration,
}

impl Windows {
    /// Windows of this size, one after the other from the epoch on.
    pub fn tumbling(size: Duration) -> Self {
        Self::hopping(size, size)
    }

    /// Windows of this size that start at each multiple of `step`, which is no longer than they are.
    /// At most 10,000 may overlap.
    pub fn hopping(size: Duration, step: Duration) -> Self {
        Self {
            size,
            step: Some(step),
            lateness: Duration::ZERO,
        }
    }

    /// Each key's runs of records that are at most `gap` apart. One ends `gap` after its last record.
    pub fn sessions(gap: Duration) -> Self {
        Self {
            size: gap,
            step: None,
            lateness: Duration::ZERO,
        }
    }

    /// Keeps windows open for this much longer than the sources' disorder asks, which delays their
    /// results by as much. Default: zero.
    pub fn allowed_lateness(mut self, lateness: Duration) -> Self {
        self.lateness = lateness;
        self
    }

    /// In milliseconds, with a step of 0 for sessions; and in words.
    pub(super) fn measure(self, graph: &mut Graph, name: &str) -> (Grid, String) {
        let mut span =
            |what, span, least| graph.span(&format!("the {what} of `{name}`"), span, least);
        let (size, lateness) = (
            span("length", self.size, 1),
            span("lateness", self.lateness, 0),
        );
        let step = self.step.map_or(0, |step| span("step", step, 1));
        let mut words = match step {
            0 => format!("sessions with a gap of {size} ms"),
            _ if step == size => format!("tumbling {size} ms"),
            _ => format!("hopping {size} ms every {step} ms"),
        };
        if step > size || (step > 0 && size > step.saturating_mul(MOST_OVERLAP)) {
            graph.refuse(format!(
                "the windows of `{name}` must be from 1 to {MOST_OVERLAP} steps long, not {words}"
            ));
        }
        if lateness > 0 {
            words += &format!(", lateness {lateness} ms");
        }
        (
            Grid {
                size,
                step,
                lateness,
            },
            words,
        )
    }
}

/// What one key's records came to in one window. A final result's event time is `end - 1`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Window<K, V> {
    /// The key.
    pub key: K,
    /// The window's first moment, in epoch milliseconds.
    pub start: i64,
    /// The first moment after it.
    pub end: i64,
    /// The result.
    pub value: V,
}

impl<K: Data, V: Data> Data for Window<K, V> {
    fn kind() -> String {
        <(K, i64, i64, V)>::kind()
    }

    fn encode(&self, out: &mut Vec<u8>) -> Result<(), BoxError> {
        put_part(out, |out| self.key.encode(out))?;
        put_part(out, |out| self.start.encode(out))?;
        put_part(out, |out| self.end.encode(out))?;
        self.value.encode(out)
    }

    fn decode(bytes: &[u8]) -> Result<Self, BoxError> {
        let (key, start, end, value) = Data::decode(bytes)?;
        Ok(Self {
            key,
            start,
            end,
            value,
        })
    }
}

pub(super) fn results<'j, K: Data, V: Data>(
    spans: Stream<'j, Span>,
    name: &str,
) -> Stream<'j, Window<K, V>> {
    spans.convert(name, |(start, end), record, scope, next| {
        let (key, value) = (K::decode(record.key)?, V::decode(record.value)?);
        Ok(next.push(
            Window {
                key,
                start,
                end,
                value,
            },
            record,
            scope,
        )?)
    })
}

/// A keyed stream in windows, which wants to be told what to make of each.
#[must_use = "windows do nothing until they are counted, reduced or aggregated"]
pub struct Windowed<'j, K, V> {
    input: Keyed<'j, K, V>,
    name: String,
    windows: Windows,
    gives_updates: bool,
}

impl<'j, K: Data, V: Data> Keyed<'j, K, V> {
    /// Groups each key's values in windows of event time. `name` names the store.
    pub fn window(self, name: &str, windows: Windows) -> Windowed<'j, K, V> {
        Windowed {
            input: self,
            name: name.to_owned(),
            windows,
            gives_updates: false,
        }
    }
}

impl<'j, K: Data, V: Data> Windowed<'j, K, V> {
    /// Gives a window's result so far after each record, with that record's time, and nothing when it
    /// closes. By default each window gives one final result.
    pub fn updates(mut self) -> Self {
        self.gives_updates = true;
        self
    }

    /// How many values each window has.
    pub fn count(self) -> Stream<'j, Window<K, u64>> {
        self.fold(Fold::count())
    }

    /// Combines the result so far with each further value.
    pub fn reduce(self, f: impl Fn(V, V) -> V + Send + Sync + 'static) -> Stream<'j, Window<K, V>> {
        self.fold(Fold::reduce(f))
    }

    /// Begins each window with `start`, and adds each value to it. The result is stored again for each
    /// value, so it should stay small.
    pub fn aggregate<A: Data>(
        self,
        start: impl Fn() -> A + Send + Sync + 'static,
        add: impl Fn(&mut A, V) + Send + Sync + 'static,
    ) -> Stream<'j, Window<K, A>> {
        self.fold(Fold::aggregate(start, add))
    }

    fn fold<A: Data>(self, fold: Fold) -> Stream<'j, Window<K, A>> {
        let Self {
            input,
            name,
            gives_updates,
            ..
        } = self;
        let (grid, words) = self.windows.measure(&mut input.stream.graph.lock(), &name);
        let updates = if gives_updates { ", updates" } else { "" };
        let mut step = Declaration {
            needs_time: true,
            ..input.declare("window", &name, format!("{words}, {}{updates}", fold.name))
        };
        step.holds.push(fold.kind.clone());
        let form = match grid.step {
            0 => Form::Sessions,
            _ => Form::Windows { size: grid.size },
        };
        step.readable = Some((form, fold.kind.clone()));
        let (manner, gap) = (&mut step.manner, grid.size);
        let spans = if grid.step == 0 {
            (manner.in_order, manner.refuses_late[0]) = (true, true);
            (manner.patience, manner.delay) = (grid.lateness, 1);
            input.add_step(step, None, |next| Sessions {
                gap,
                fold,
                gives_updates,
                next,
            })
        } else {
            manner.in_order &= gives_updates || !fold.only_counts;
            if fold.only_counts && !gives_updates && !input.refuses_late {
                let mut graph = input.stream.graph.lock();
                let direct = graph.pipes_into(&input.stream.outlet);
                direct.for_each(|pipe| pipe.counted_in.push([grid.size, grid.step]));
            }
            manner.delay = if gives_updates { 0 } else { grid.lateness };
            input.add_step(step, None, |next| WindowFold {
                grid,
                fold,
                gives_updates,
                next,
            })
        };
        results(spans, &format!("window {name}"))
    }
}

impl<K, V> fmt::Debug for Windowed<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Windowed")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
