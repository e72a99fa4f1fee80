//! What becomes of records when a leader falls silent, a commit goes unanswered or nobody is looking.

use handover::ErrorKind;
use handover::Isolation::ReadCommitted;
use protocol_tests::proxy::Fault;
use protocol_tests::{CapturedLog, eventually};

use super::*;

const NEVER: Duration = Duration::from_secs(600);

#[tokio::test]
async fn a_new_leader_is_used_while_the_former_one_is_silent() {
    for idempotent in [true, false] {
        let slow = |c: ClientBuilder| c.request_timeout(NEVER).metadata_max_age(NEVER);
        let bench = Bench::with(1, &[], slow).await;
        let (producer, topic) = bench.start(|p| unbatched(p).idempotence(idempotent)).await;
        send(&topic, 0, [0]).await;
        flush(&producer).await;
        let former = bench.kafka.proxy().on(&bench.id).broker(1);
        let _frozen = former.inject(Fault::BlackHole);
        send(&topic, 0, 1..10).await;
        bench.kafka.move_leader(&bench.topic, 0, 2).await;
        within(PATIENCE / 2, producer.flush()).await.unwrap();
        assert_eq!(bench.numbers(0).await, up_to(10));
    }
}

#[tokio::test]
async fn what_the_silent_leader_had_written_is_not_repeated_at_the_new_one() {
    let bench = Bench::with(1, &[], |c| c.request_timeout(NEVER)).await;
    let (producer, topic) = bench.start(unbatched).await;
    let held = bench
        .on_produce()
        .broker(1)
        .skip(1)
        .inject(Fault::HoldReply);
    let receipts = send(&topic, 0, 0..10).await;
    held.await_hits(1).await;
    bench.kafka.move_leader(&bench.topic, 0, 2).await;
    within(PATIENCE / 2, producer.flush()).await.unwrap();
    for (receipt, offset) in receipts.into_iter().zip(0..) {
        assert_eq!(receipt.await.unwrap().offset(), Some(offset));
    }
    assert_eq!(bench.numbers(0).await, up_to(10));
}

#[tokio::test]
async fn an_abort_or_a_close_after_an_unanswered_commit_tells_what_became_of_it() {
    let bench = Bench::with(1, &[], |c| c.api_timeout(Duration::from_secs(4))).await;
    bench.kafka.transaction_coordinator(&bench.id).await;
    let (producer, topic) = bench.start(|p| p.transactional_id(&bench.id)).await;
    eventually(PATIENCE, async || {
        producer.init_transactions().await.is_ok()
    })
    .await;
    let commit_blindly = async |number| {
        producer.begin_transaction().unwrap();
        send(&topic, 0, [number]).await;
        flush(&producer).await;
        let ends = bench.kafka.proxy().on(&bench.id).api(ApiKey::EndTxn);
        let cut = ends.inject(Fault::CutAfter);
        let error = producer.commit_transaction().await.unwrap_err();
        assert!(error.may_be_written(), "{error}");
        cut
    };

    drop(commit_blindly(0).await);
    let error = producer.abort_transaction().await.unwrap_err();
    let told = error.to_string().contains("was committed");
    assert!(told && error.may_be_written(), "{error}");
    producer.commit_transaction().await.unwrap();

    let _cut = commit_blindly(1).await;
    let closed = producer.clone().close(Duration::from_millis(500)).await;
    assert!(closed.unwrap_err().may_be_written());
    let java = bench.kafka.java().await;
    let visible = async || java.dump(&bench.topic, ReadCommitted).await.len();
    eventually(PATIENCE, async || visible().await == 2).await;
}

#[tokio::test]
async fn names_that_no_request_can_carry_are_refused_and_harm_nothing() {
    let bench = Bench::new(1).await;
    let (producer, topic) = bench.start(|p| p).await;
    for length in [0, 250, 32_768, 70_000] {
        let name = "n".repeat(length);
        let error = within(PATIENCE, producer.topic(&name)).await.unwrap_err();
        let text = error.to_string();
        assert!(text.contains("249") && text.len() < 400, "{text:.400}");
    }
    let builder = Producer::builder(&bench.client).transactional_id("t".repeat(32_768));
    assert_eq!(builder.build().unwrap_err().kind(), ErrorKind::Config);
    send(&topic, 0, [0]).await;
    flush(&producer).await;
}

#[tokio::test]
async fn a_dropped_producer_still_delivers_and_then_lets_go_of_its_connections() {
    let bench = Bench::new(1).await;
    let (producer, topic) = bench.start(patient).await;
    let last = send(&topic, 0, 0..10).await.pop().unwrap();
    let (kafka, id) = (bench.kafka, bench.id.clone());
    drop((producer, topic, bench));
    assert_eq!(within(PATIENCE, last).await.unwrap().offset(), Some(9));
    eventually(PATIENCE, async || kafka.proxy().open_connections(&id) == 0).await;
}

#[tokio::test]
async fn failures_that_nobody_awaits_are_logged_but_do_not_flood_the_log() {
    let compacted = [("cleanup.policy", "compact")];
    let bench = Bench::with(1, &compacted, |c| c.use_current_runtime(true)).await;
    let log = CapturedLog::start();
    let (_producer, topic) = bench.start(unbatched).await;
    let last = send(&topic, 0, 0..20).await.pop().unwrap();
    within(PATIENCE, last).await.unwrap_err();
    let text = log.text();
    let warnings = text.lines().filter(|line| line.contains("WARN"));
    let count = warnings.filter(|line| line.contains(&bench.topic)).count();
    assert!((1..10).contains(&count), "{count} warnings");
}
