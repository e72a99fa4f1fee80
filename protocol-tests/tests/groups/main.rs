//! Consumer groups on real Kafka, under the classic protocol and KIP-848.

/// Runs each `async fn(GroupProtocol)` as two tests.
macro_rules! under_both_protocols {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn classic() {
                super::$test(handover::GroupProtocol::Classic).await;
            }

            #[tokio::test]
            async fn kip848() {
                super::$test(handover::GroupProtocol::Consumer).await;
            }
        }
    )*};
}

mod bed;
mod commits;
mod coordinator;
mod examples;
mod interop;
mod liveness;
mod rebalances;
mod refusals;
