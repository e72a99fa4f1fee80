//! Joining streams and tables by key.

use std::ops::RangeInclusive;

use super::keyed::{Declaration, Keyed};
use super::stream::Stream;
use super::table::Table;
use super::windows::{Window, Windows, results};
use crate::stream::job::data::Data;
use crate::stream::job::run::{Manner, TIME_LIMIT};
use crate::stream::job::steps::{AsOfJoin, IntervalJoin, Optional, TableJoin, WindowJoin};

/// What a join does with a value that has no match: [`Inner`], [`Left`] or [`Outer`].
pub trait JoinKind: sealed::Sides {
    /// One result.
    type Pair<L: Data, R: Data>: Data;
}

mod sealed {
    #[expect(unnameable_types, reason = "it seals the trait")]
    pub trait Sides {
        const NAME: &'static str;
        const OPTIONAL: [bool; 2];
    }
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident $name:literal $optional:expr => $pair:ty;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $kind;

        impl sealed::Sides for $kind {
            const NAME: &'static str = $name;
            const OPTIONAL: [bool; 2] = $optional;
        }

        impl JoinKind for $kind {
            type Pair<L: Data, R: Data> = $pair;
        }
    )*};
}

kinds! {
    /// Only matches are results: `(L, R)`.
    Inner "inner" [false, false] => (L, R);
    /// A left value with no match is a result too: `(L, Option<R>)`.
    Left "left" [false, true] => (L, Option<R>);
    /// Any value with no match is a result too: `(Option<L>, Option<R>)`.
    Outer "outer" [true, true] => (Option<L>, Option<R>);
}

fn declare<'a, L: Data, R: Data>(
    method: &'a str,
    name: &'a str,
    settings: String,
    refuses_late: [bool; 2],
) -> Declaration<'a> {
    Declaration {
        readable: None,
        method,
        name,
        settings,
        holds: vec![L::kind(), R::kind()],
        manner: Manner {
            in_order: true,
            refuses_late,
            ..Manner::default()
        },
        needs_time: true,
    }
}

impl<'j, K: Data, L: Data> Keyed<'j, K, L> {
    /// Pairs each value with those of `right` whose time, less its own, is in `range`, in milliseconds.
    /// A pair has the later of the two times. A value with no match comes when none can come any
    /// more, and has that time. Late values are left out. `name` names the store.
    pub fn interval_join<R: Data, J: JoinKind>(
        self,
        name: &str,
        _kind: J,
        right: Keyed<'j, K, R>,
        range: RangeInclusive<i64>,
    ) -> Keyed<'j, K, J::Pair<L, R>> {
        let words = format!("{}, {} to {} ms", J::NAME, range.start(), range.end());
        if range.is_empty() || *range.start() < -TIME_LIMIT / 8 || *range.end() > TIME_LIMIT / 8 {
            let problem = format!(
                "the range of `{name}` must run forwards, within 9 million years, not {range:?}"
            );
            self.stream.graph.lock().refuse(problem);
        }
        let (step, optional) = (
            declare::<L, R>("interval_join", name, words, [true; 2]),
            Optional(J::OPTIONAL),
        );
        Keyed::new(
            self.add_step(step, Some(right.stream), |next| IntervalJoin {
                range,
                optional,
                next,
            }),
        )
    }

    /// Pairs the values of both streams that share a tumbling or hopping window, when it closes.
    pub fn window_join<R: Data, J: JoinKind>(
        self,
        name: &str,
        _kind: J,
        right: Keyed<'j, K, R>,
        windows: Windows,
    ) -> Stream<'j, Window<K, J::Pair<L, R>>> {
        let mut graph = self.stream.graph.lock();
        let (grid, words) = windows.measure(&mut graph, name);
        if grid.step == 0 {
            graph.refuse(format!(
                "`{name}` cannot join in sessions; merge the streams and aggregate those"
            ));
        }
        drop(graph);
        let refuses_late = [self.refuses_late, right.refuses_late];
        let mut step = declare::<L, R>(
            "window_join",
            name,
            format!("{}, {words}", J::NAME),
            refuses_late,
        );
        step.manner.delay = grid.lateness;
        let optional = Optional(J::OPTIONAL);
        let spans = self.add_step(step, Some(right.stream), |next| WindowJoin {
            grid,
            optional,
            next,
        });
        results(spans, &format!("window_join {name}"))
    }

    /// Pairs each value with its key's row as of the value's time, which includes changes at that
    /// very time. It is [`Inner`] or [`Left`], and the job must have event time. Late values are left
    /// out. `name` names the store.
    pub fn join_table<R: Data, J: JoinKind>(
        self,
        name: &str,
        _kind: J,
        table: Table<'j, K, R>,
    ) -> Keyed<'j, K, J::Pair<L, R>> {
        if J::OPTIONAL[0] {
            let problem = format!(
                "`{name}` cannot be an outer join, since only the stream causes results; use `Left`"
            );
            self.stream.graph.lock().refuse(problem);
        }
        let (step, optional) = (
            declare::<L, R>("join_table", name, J::NAME.into(), [false, true]),
            Optional(J::OPTIONAL),
        );
        Keyed::new(
            table
                .changes
                .add_step(step, Some(self.stream), |next| AsOfJoin { optional, next }),
        )
    }
}

impl<'j, K: Data, L: Data> Table<'j, K, L> {
    /// The table of both tables' rows for each key. It changes whenever that pair does. `name` names the store.
    pub fn join<R: Data, J: JoinKind>(
        self,
        name: &str,
        _kind: J,
        right: Table<'j, K, R>,
    ) -> Table<'j, K, J::Pair<L, R>> {
        let step = Declaration {
            needs_time: false,
            ..declare::<L, R>("join", name, J::NAME.into(), [false; 2])
        };
        let optional = Optional(J::OPTIONAL);
        Table::new(
            self.changes
                .add_step(step, Some(right.changes.stream), |next| TableJoin {
                    optional,
                    next,
                }),
        )
    }
}
