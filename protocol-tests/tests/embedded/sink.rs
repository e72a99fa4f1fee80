//! The two-phase sink.

use std::time::Duration;

use handover::Isolation::ReadCommitted;
use handover::sink::{Prepared, Sink};
use handover::{Client, ErrorKind, Message, testing};
use protocol_tests::unique;

use crate::bed::{Bed, on_both};

on_both! {
    a_sink_is_restored_with_fewer_writers,
    a_token_is_lost_after_its_timeout_and_forgotten_after_its_id_is_reused,
}

async fn prepare(sink: &mut Sink, topic: &str, value: &str) -> Prepared {
    sink.send(topic, Message::new().value(value)).await.unwrap();
    sink.prepare().await.unwrap()
}

async fn a_sink_is_restored_with_fewer_writers(bed: Bed) {
    let topic = bed.topic(1, &[]).await;
    let builder = Sink::builder(&bed.client, unique("sink"));
    let mut tokens = Vec::new();
    for (index, value) in ["a", "b"].into_iter().enumerate() {
        let mut sink = builder.clone().writer(index, 2).build().await.unwrap();
        tokens.push(prepare(&mut sink, &topic, value).await);
        let _never_stored = prepare(&mut sink, &topic, "aborted").await;
    }
    for _ in 0..2 {
        let restored = builder.clone().restore(tokens.clone());
        restored.build().await.unwrap();
    }
    bed.await_stable_end(&topic, 8).await;
    assert_eq!(bed.values(&topic, ReadCommitted).await, ["a", "b"]);
}

async fn a_token_is_lost_after_its_timeout_and_forgotten_after_its_id_is_reused(bed: Bed) {
    let topic = bed.topic(1, &[]).await;
    let builder = Sink::builder(&bed.client, unique("sink"));
    let hasty = (builder.clone()).producer(|p| p.transaction_timeout(Duration::from_secs(8)));
    let late = prepare(&mut hasty.build().await.unwrap(), &topic, "late").await;
    bed.await_stable_end(&topic, 2).await;
    let error = late.commit(&bed.client).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TransactionLost, "{error}");

    let mut sink = builder.build().await.unwrap();
    let token = prepare(&mut sink, &topic, "a").await;
    sink.commit(&token).await.unwrap();
    let error = late.commit(&bed.client).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TransactionForgotten, "{error}");
}

async fn in_memory() -> (testing::Cluster, Client) {
    let cluster = testing::Cluster::start().unwrap();
    cluster.create_topic("out", 1).unwrap();
    let client = Client::connect(cluster.bootstrap()).await.unwrap();
    (cluster, client)
}

#[tokio::test]
async fn expiry_forgets_a_committed_transaction_and_spares_an_open_one() {
    let (cluster, client) = in_memory().await;
    let mut sink = Sink::builder(&client, "sink").build().await.unwrap();
    for value in ["a", "b", "c"] {
        let token = prepare(&mut sink, "out", value).await;
        cluster.expire_transactional_ids();
        sink.commit(&token).await.unwrap();
        cluster.expire_transactional_ids();
        let error = token.commit(&client).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TransactionForgotten);
        assert!(error.to_string().contains("expired"), "{error}");
    }
}

#[tokio::test]
async fn a_sinks_settings_are_checked_before_it_fences_anyone() {
    let (_cluster, client) = in_memory().await;
    let builder = || Sink::builder(&client, "sink").producer(|p| p.transactional_id("team"));
    let mut sink = builder().build().await.unwrap();
    let token = prepare(&mut sink, "out", "a").await;
    let open = handover::Admin::new(&client).ongoing_transactions().await;
    assert_eq!(open.unwrap(), ["team-sink-writer-0-0"]);
    for (wrong, words) in [
        (Sink::builder(&client, ""), "name"),
        (Sink::builder(&client, "n".repeat(40_000)), "name"),
        (builder().writer(1, 1), "writer 1 of 1"),
        (builder().writer(0, 0), "writer 0 of 0"),
        (builder().max_pending(0), "max_pending"),
        (builder().max_pending(usize::MAX), "max_pending"),
        (builder().producer(|p| p.retries(0)), "retries"),
    ] {
        let error = wrong.build().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config, "{error}");
        assert!(error.to_string().contains(words), "{error}");
    }
    sink.commit(&token).await.unwrap();
}
