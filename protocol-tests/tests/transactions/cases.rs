//! The cases that run under both protocols.

use std::time::Duration;

use handover::{Checkpoint, ErrorCode, ErrorKind, GroupMembership, TopicPartition};
use kafka_protocol::messages::{ApiVersionsRequest, EndTxnRequest};
use protocol_tests::proxy::{Fault, old_versions_for_all};

use super::*;

pub async fn committed_records_are_seen_and_aborted_ones_are_not(kafka: &Cluster) {
    let bench = Bench::new(kafka).await;
    let producer = &bench.producer;
    bench.commit("a b").await;
    bench.begin_with("written").await;
    producer.flush().await.unwrap();
    bench.send("unsent").await;
    producer.abort_transaction().await.unwrap();
    producer.begin_transaction().unwrap();
    producer.commit_transaction().await.unwrap();
    bench.commit("c").await;
    bench.commit("d").await;
    bench.expect("a b c d").await;

    let features = kafka
        .call(
            1,
            3,
            &ApiVersionsRequest::default()
                .with_client_software_name("test".into())
                .with_client_software_version("1".into()),
        )
        .await
        .finalized_features;
    let offered = features
        .iter()
        .any(|f| &*f.name == "transaction.version" && f.max_version_level >= 2);
    assert_eq!(
        bench.has_epoch_per_transaction(),
        offered && !old_versions_for_all()
    );
    let enrolments = kafka
        .proxy()
        .requests(&bench.id, ApiKey::AddPartitionsToTxn);
    assert_eq!(enrolments.is_empty(), bench.has_epoch_per_transaction());
}

pub async fn calls_out_of_turn_say_what_to_do(kafka: &Cluster) {
    let bench = Bench::new(kafka).await;
    let fresh = Producer::builder(&bench.client)
        .transactional_id(unique("fresh"))
        .build()
        .unwrap();
    let plain = Producer::builder(&bench.client).build().unwrap();
    for (error, advice) in [
        (
            bench.topic.try_send(Message::new()).unwrap_err(),
            "begin_transaction",
        ),
        (
            bench.producer.commit_transaction().await.unwrap_err(),
            "begin_transaction",
        ),
        (fresh.begin_transaction().unwrap_err(), "init_transactions"),
        (
            plain.init_transactions().await.unwrap_err(),
            "no transactional id",
        ),
    ] {
        assert!(
            error.kind() == ErrorKind::Usage && error.to_string().contains(advice),
            "{error}"
        );
    }
    bench.commit("a").await;
    bench.expect("a").await;
}

async fn send_offset(bench: &Bench<'_>, checkpoint: Checkpoint) -> handover::Result<()> {
    let offsets = [(TopicPartition::new(bench.topic.name(), 1), checkpoint)];
    bench
        .producer
        .send_offsets(&GroupMembership::outside(&bench.id), offsets)
        .await
}

pub async fn offsets_commit_and_abort_with_the_records(kafka: &Cluster) {
    let bench = Bench::new(kafka).await;
    bench.begin_with("a").await;
    send_offset(&bench, Checkpoint::new(5).with_metadata("kept"))
        .await
        .unwrap();
    bench.producer.commit_transaction().await.unwrap();
    bench.producer.begin_transaction().unwrap();
    send_offset(&bench, Checkpoint::new(9)).await.unwrap();
    bench.producer.abort_transaction().await.unwrap();
    bench.commit("b").await;
    bench.expect("a b").await;
    let committed = kafka.committed(&bench.id, bench.topic.name()).await;
    assert_eq!(committed, [(1, (5, "kept".into()))].into());
}

/// The commit must fail, and the producer must work again after an abort.
async fn expect_abort_only(bench: &Bench<'_>) {
    let error = bench.producer.commit_transaction().await.unwrap_err();
    assert!(
        error.must_abort() && !error.may_be_written() && !error.is_fatal(),
        "{error}"
    );
    assert!(
        bench
            .topic
            .try_send(Message::new())
            .unwrap_err()
            .must_abort()
    );
    bench.producer.abort_transaction().await.unwrap();
    bench.commit("after").await;
    bench.expect("after").await;
}

pub async fn refused_offsets_make_the_transaction_abort_only(kafka: &Cluster) {
    let bench = Bench::new(kafka).await;
    bench.begin_with("a").await;
    let oversized = Checkpoint::new(1).with_metadata("x".repeat(5000));
    let error = send_offset(&bench, oversized).await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::OFFSET_METADATA_TOO_LARGE));
    expect_abort_only(&bench).await;
}

pub async fn an_unobserved_failed_batch_makes_the_transaction_abort_only(kafka: &Cluster) {
    let bench = Bench::with(kafka, |c| c, |p| p.linger(Duration::from_secs(100))).await;
    bench.begin_with("a").await;
    bench.producer.flush().await.unwrap();
    bench.send("b").await;
    bench.producer.flush().await.unwrap();
    let refusal = Fault::Reject(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
    let _third = bench.on(ApiKey::Produce).times(1).inject(refusal);
    bench.send("c").await;
    expect_abort_only(&bench).await;
}

pub async fn a_locally_refused_record_makes_the_transaction_abort_only(kafka: &Cluster) {
    let bench = Bench::new(kafka).await;
    bench.begin_with("a").await;
    bench.producer.flush().await.unwrap();
    let error = bench
        .topic
        .try_send(Message::new().value(&vec![0; 2 << 20]))
        .unwrap_err();
    assert!(error.kind() == ErrorKind::TooLarge && error.must_abort());
    expect_abort_only(&bench).await;
}

pub async fn a_delayed_end_cannot_end_the_next_transaction(kafka: &Cluster) {
    let bench = Bench::new(kafka).await;
    let held = bench.on(ApiKey::EndTxn).times(1).inject(Fault::HoldRequest);
    tokio::join!(bench.commit("a"), async {
        held.await_hits(1).await;
        kafka.proxy().cut(&bench.id, None);
    });
    bench.begin_with("doomed").await;
    bench.producer.flush().await.unwrap();
    // Sent afresh, so that its answer shows when the broker has dealt with it.
    let stale = &kafka.proxy().requests(&bench.id, ApiKey::EndTxn)[0];
    drop(held);
    kafka
        .call(1, stale.version, &stale.request::<EndTxnRequest>())
        .await;
    bench.send("too").await;
    bench.producer.flush().await.unwrap();
    bench.producer.abort_transaction().await.unwrap();
    bench.commit("b").await;
    bench.expect("a b").await;
}

pub async fn a_commit_without_an_answer_is_unknown_until_repeated(kafka: &Cluster) {
    let bench = Bench::with(kafka, |c| c.api_timeout(Duration::from_secs(10)), |p| p).await;
    bench.begin_with("a").await;
    bench.producer.flush().await.unwrap();
    let garbled = bench
        .on(ApiKey::EndTxn)
        .inject(Fault::RejectAfter(ErrorCode::UNKNOWN_SERVER_ERROR));
    let error = bench.producer.commit_transaction().await.unwrap_err();
    assert!(
        error.may_be_written() && !error.must_abort() && !error.is_fatal(),
        "{error}"
    );
    let error = bench.producer.abort_transaction().await.unwrap_err();
    assert!(error.may_be_written(), "{error}");
    assert!(bench.producer.begin_transaction().is_err());
    drop(garbled);
    let error = bench.producer.abort_transaction().await.unwrap_err();
    assert!(error.to_string().contains("was committed"), "{error}");
    bench.producer.commit_transaction().await.unwrap();
    bench.commit("b").await;
    bench.expect("a b").await;
}

pub async fn a_cancelled_commit_goes_on(kafka: &Cluster) {
    let bench = Bench::new(kafka).await;
    let held = bench.on(ApiKey::Produce).inject(Fault::HoldReply);
    bench.begin_with("a").await;
    tokio::select! {
        biased;
        result = bench.producer.commit_transaction() => panic!("{result:?} before the records were acknowledged"),
        () = held.await_hits(1) => drop(held),
    }
    bench.expect("a").await;
    bench.producer.commit_transaction().await.unwrap();
    bench.commit("b").await;
    bench.expect("a b").await;
}

pub async fn moving_and_busy_coordinators_are_waited_for(kafka: &Cluster) {
    let bench = Bench::new(kafka).await;
    let apis = [
        ApiKey::AddPartitionsToTxn,
        ApiKey::AddOffsetsToTxn,
        ApiKey::TxnOffsetCommit,
        ApiKey::EndTxn,
    ];
    let codes = [
        ErrorCode::NOT_COORDINATOR,
        ErrorCode::CONCURRENT_TRANSACTIONS,
        ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
    ];
    let refuse = |api| codes.map(|code| bench.on(api).times(1).inject(Fault::Reject(code)));
    let rules = apis.map(refuse);
    bench.begin_with("a").await;
    send_offset(&bench, Checkpoint::new(1)).await.unwrap();
    bench.producer.commit_transaction().await.unwrap();
    assert!(rules[2..].iter().flatten().all(|rule| rule.hits() == 1));
    bench.expect("a").await;
}

pub async fn a_twin_fences_the_producer_for_good(kafka: &Cluster) {
    let bench = Bench::new(kafka).await;
    bench.commit("a").await;
    bench.begin_with("zombie").await;
    bench.producer.flush().await.unwrap();
    let twin = Producer::builder(&bench.client)
        .transactional_id(&bench.id)
        .build()
        .unwrap();
    twin.init_transactions().await.unwrap();

    let error = bench.producer.commit_transaction().await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Fenced && error.is_fatal() && !error.may_be_written(),
        "{error}"
    );
    assert!(
        bench
            .producer
            .abort_transaction()
            .await
            .unwrap_err()
            .is_fatal()
    );
    assert!(
        bench
            .producer
            .init_transactions()
            .await
            .unwrap_err()
            .is_fatal()
    );
    let topic = twin.topic(bench.topic.name()).await.unwrap();
    let bench = Bench {
        producer: twin,
        topic,
        ..bench
    };
    bench.commit("b").await;
    bench.expect("a b").await;
}

pub async fn a_timed_out_transaction_is_never_reported_committed(kafka: &Cluster) {
    let bench = Bench::with(
        kafka,
        |c| c,
        |p| p.transaction_timeout(Duration::from_secs(10)),
    )
    .await;
    bench.begin_with("late").await;
    bench.producer.flush().await.unwrap();
    bench.expect("").await;
    let error = bench.producer.commit_transaction().await.unwrap_err();
    assert!(!error.may_be_written(), "{error}");
    if bench.has_epoch_per_transaction() {
        assert!(error.must_abort(), "{error}");
        bench.producer.abort_transaction().await.unwrap();
        bench.commit("a").await;
        bench.expect("a").await;
    } else {
        assert_eq!(error.kind(), ErrorKind::Fenced);
    }
}

pub async fn close_aborts_the_open_transaction(kafka: &Cluster) {
    let forever = |p: ProducerBuilder| p.transaction_timeout(Duration::from_secs(900));
    let bench = Bench::with(kafka, |c| c, forever).await;
    bench.commit("a").await;
    bench.begin_with("open").await;
    bench.producer.flush().await.unwrap();
    bench.producer.clone().close(PATIENCE).await.unwrap();
    bench.expect("a").await;
}

pub async fn survive_the_coordinator(kafka: &Cluster) {
    let bench = Bench::with(kafka, |c| c.api_timeout(PATIENCE * 3), |p| p).await;
    bench.begin_with("a").await;
    let lost = bench.on(ApiKey::EndTxn).times(1).inject(Fault::DropReply);
    let (result, ()) = tokio::join!(bench.producer.commit_transaction(), async {
        lost.await_hits(1).await;
        kafka.kill(1);
        kafka.restart(1).await;
    });
    result.unwrap();
    bench.commit("b").await;
    bench.expect("a b").await;
}
