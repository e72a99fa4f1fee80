//! One test body for both group protocols.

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
