//! Stateful tasks on real Kafka, judged by what Java's `read_committed` consumer sees.

mod counter;
mod rebalances;
mod recovery;
mod standbys;
mod time;
mod timers;
mod window_count;

/// Makes a test of an `async fn(Rebalancing)` for each way of rebalancing.
macro_rules! under_each_protocol {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::counter::Rebalancing;

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn eager() {
                super::$test(Rebalancing::Eager).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn cooperative() {
                super::$test(Rebalancing::Cooperative).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn kip_848() {
                super::$test(Rebalancing::Kip848).await;
            }
        }
    )*};
}
use under_each_protocol;

/// The same for an `async fn(Rebalancing, Guarantee)`. The guarantees run side by side, since most
/// of the time goes in waiting.
macro_rules! under_each_protocol_and_guarantee {
    ($($test:ident),* $(,)?) => {
        mod either_guarantee {
            use crate::counter::{Guarantee, Rebalancing};

            $(async fn $test(how: Rebalancing) {
                tokio::join!(
                    Box::pin(super::$test(how, Guarantee::ExactlyOnce)),
                    Box::pin(super::$test(how, Guarantee::AtLeastOnce)),
                );
            })*
            crate::under_each_protocol!($($test),*);
        }
    };
}
use under_each_protocol_and_guarantee;
