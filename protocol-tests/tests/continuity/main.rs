//! Stateful jobs through ordinary events: restarts, expiry, retention, failovers and quiet spells.

mod bounded;
mod growth;
mod idleness;
mod job;
mod lost_input;
mod markers;
mod order;
mod positions;
mod reset;
mod starts;
mod stores;
mod support;
mod window_count;

/// Makes a test of each `async fn(Kind)` for each of the kinds of job in brackets.
macro_rules! for_kinds {
    ($kinds:tt: $($test:ident),* $(,)?) => {$($crate::for_kinds!(@one $test $kinds);)*};
    (@one $test:ident [$($kind:ident),*]) => {
        mod $test {$(
            #[tokio::test]
            async fn $kind() {
                Box::pin(super::$test($crate::for_kinds!(@kind $kind))).await;
            }
        )*}
    };
    (@kind plain_tasks) => { $crate::job::Kind::PlainTasks };
    (@kind shuffle_tasks) => { $crate::job::Kind::ShuffleTasks };
    (@kind stage) => { $crate::job::Kind::Stage };
}
use for_kinds;
