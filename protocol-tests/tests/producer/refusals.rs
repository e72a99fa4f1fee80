//! A record that the broker refuses fails alone.

use handover::Isolation::ReadCommitted;
use handover::{Compression, Delivery, Error, ErrorCode, ErrorKind};
use protocol_tests::proxy::{Fault, OLD_VERSIONS, old_versions_for_all};

use super::*;

fn strict() -> [(&'static str, &'static str); 2] {
    let max_age = match KafkaVersion::from_env() {
        KafkaVersion::V2_8 => "message.timestamp.difference.max.ms",
        _ => "message.timestamp.before.max.ms",
    };
    [("cleanup.policy", "compact"), (max_age, "3600000")]
}

/// Sends the numbers below `end`. The topic refuses those that have no key or a time in 1970.
async fn send_flawed(topic: &Topic, end: u32, keyless: &[u32], ancient: &[u32]) -> Vec<Receipt> {
    let mut receipts = Vec::new();
    for number in 0..end {
        let value = format!("{number:50}");
        let key = Some(value.as_bytes()).filter(|_| !keyless.contains(&number));
        let mut message = Message::new().optional_key(key).value(&value);
        if ancient.contains(&number) {
            message = message.timestamp(1000);
        }
        receipts.push(topic.send(message).await.unwrap());
    }
    receipts
}

async fn outcomes(receipts: Vec<Receipt>) -> Vec<Result<Delivery, Error>> {
    let mut outcomes = Vec::new();
    for receipt in receipts {
        outcomes.push(within(PATIENCE, receipt).await);
    }
    outcomes
}

#[tokio::test]
async fn each_refused_record_fails_with_its_own_cause_and_the_rest_keep_their_order() {
    let (keyless, ancient) = ([0, 7, 8, 60], [9, 33, 99]);
    // The codec, idempotence, the batch size, and whether the broker names the records.
    for case @ (codec, idempotent, batch, old) in [
        (Compression::None, true, 1 << 19, false),
        (Compression::Zstd, true, 700, false),
        (Compression::Lz4, false, 1 << 19, false),
        (Compression::Gzip, true, 1 << 19, true),
    ] {
        let bench = Bench::with(1, &strict(), |c| c).await;
        if old {
            bench.kafka.proxy().offer(&bench.id, OLD_VERSIONS);
        }
        let tune = |p| patient(p).compression(codec).idempotence(idempotent);
        let (producer, topic) = bench.start(|p| tune(p).batch_bytes(batch)).await;
        let receipts = send_flawed(&topic, 100, &keyless, &ancient).await;
        let error = within(PATIENCE, producer.flush()).await.unwrap_err();
        let counted = error.to_string().starts_with("7 records failed");
        assert!(counted && !error.may_be_written(), "{case:?}: {error}");

        let requests = bench.kafka.proxy().requests(&bench.id, ApiKey::Produce);
        let named = requests[0].version >= 8;
        let mut written = Vec::new();
        for (outcome, number) in outcomes(receipts).await.into_iter().zip(0..) {
            let (code, cause) = if keyless.contains(&number) {
                (ErrorCode::INVALID_RECORD, "without key")
            } else if ancient.contains(&number) {
                (ErrorCode::INVALID_TIMESTAMP, "out of range")
            } else {
                assert_eq!(outcome.unwrap().offset(), Some(written.len() as i64));
                written.push(number);
                continue;
            };
            let error = outcome.unwrap_err();
            assert_eq!(error.code(), Some(code), "{case:?}, record {number}");
            assert!(!named || error.to_string().contains(cause), "{error}");
        }
        assert_eq!(bench.numbers(0).await, written, "{case:?}");
        assert!(!named || batch < 1000 || requests.len() == 2, "{case:?}");
    }
}

#[tokio::test]
async fn a_refusal_after_a_lost_reply_costs_no_other_record() {
    let bench = Bench::with(1, &strict(), |c| c).await;
    let (producer, topic) = bench.start(|p| patient(p).batch_bytes(700)).await;
    let _cut = bench.on_produce().skip(1).times(1).inject(Fault::CutAfter);
    let receipts = send_flawed(&topic, 40, &[7], &[]).await;
    within(PATIENCE, producer.flush()).await.unwrap_err();
    let mut written = Vec::new();
    for (outcome, number) in outcomes(receipts).await.into_iter().zip(0..) {
        match outcome {
            Ok(_) => written.push(number),
            Err(error) if number == 7 => assert_eq!(error.code(), Some(ErrorCode::INVALID_RECORD)),
            // Halving cannot show that the lost attempt failed, so what was in flight stays unknown.
            Err(error) => assert!(old_versions_for_all() && error.may_be_written(), "{error}"),
        }
    }
    assert!(!written.contains(&7));
    assert_eq!(bench.numbers(0).await, written);
}

#[tokio::test]
async fn a_batch_that_was_written_before_the_topic_grew_strict_is_not_repeated() {
    let bench = Bench::new(1).await;
    let (producer, topic) = bench.start(patient).await;
    let held = bench.on_produce().times(1).inject(Fault::HoldReply);
    let receipts = send_flawed(&topic, 5, &[], &[2]).await;
    let (flushed, ()) = tokio::join!(producer.flush(), async {
        held.await_hits(1).await;
        let (name, value) = strict()[1];
        let kafka = bench.kafka;
        kafka.set_topic_config(&bench.topic, name, value).await;
        kafka.proxy().cut(&bench.id, None);
    });
    assert!(flushed.is_ok() || flushed.is_err_and(|error| error.may_be_written()));
    for outcome in outcomes(receipts).await {
        assert!(outcome.is_ok() || outcome.is_err_and(|error| error.may_be_written()));
    }
    assert_eq!(bench.numbers(0).await, up_to(5));
}

#[tokio::test]
async fn a_producer_that_stops_writes_up_to_the_refused_record_and_blames_no_other() {
    let bench = Bench::with(1, &strict(), |c| c).await;
    let (producer, topic) = bench.start(|p| patient(p).stop_on_failure(true)).await;
    let receipts = send_flawed(&topic, 6, &[3], &[]).await;
    let error = within(PATIENCE, producer.flush()).await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::INVALID_RECORD));
    let outcomes = outcomes(receipts).await.into_iter();
    let kinds: Vec<_> = outcomes.map(|o| o.err().map(|e| e.kind())).collect();
    let (refused, bystander) = (Some(ErrorKind::Broker), Some(ErrorKind::Aborted));
    assert_eq!(kinds, [None, None, None, refused, bystander, bystander]);
    assert_eq!(bench.numbers(0).await, up_to(3));
}

#[tokio::test]
async fn in_a_transaction_only_the_refused_record_is_blamed_and_the_next_one_commits() {
    let bench = Bench::with(1, &strict(), |c| c).await;
    bench.kafka.transaction_coordinator(&bench.id).await;
    let transactional = |p| patient(p).transactional_id(&bench.id);
    let (producer, topic) = bench.start(transactional).await;
    producer.init_transactions().await.unwrap();
    producer.begin_transaction().unwrap();
    let receipts = send_flawed(&topic, 6, &[], &[3]).await;
    let error = producer.commit_transaction().await.unwrap_err();
    assert!(error.must_abort() && error.code() == Some(ErrorCode::INVALID_TIMESTAMP));
    for (outcome, number) in outcomes(receipts).await.into_iter().zip(0..) {
        // Halving writes the records ahead of the refused one, and the abort takes them back.
        if old_versions_for_all() && number < 3 {
            assert!(outcome.is_ok());
            continue;
        }
        let error = outcome.unwrap_err();
        assert!(error.must_abort(), "{error}");
        assert_eq!(error.code().is_some(), number == 3, "{error}");
        assert_eq!(error.kind() == ErrorKind::Aborted, number != 3, "{error}");
    }
    producer.abort_transaction().await.unwrap();
    producer.begin_transaction().unwrap();
    send_flawed(&topic, 3, &[], &[]).await;
    producer.commit_transaction().await.unwrap();
    let java = bench.kafka.java().await;
    let visible = async || numbers_in(&java.dump(&bench.topic, ReadCommitted).await, 0);
    protocol_tests::eventually(PATIENCE, async || visible().await == up_to(3)).await;
}

#[tokio::test]
async fn a_record_that_is_refused_before_it_is_sent_blames_no_other() {
    let bench = Bench::with(1, &[], |c| c).await;
    let huge = vec![0; 2 << 20];
    for (flawed, kind) in [
        (Message::new().value(&huge), ErrorKind::TooLarge),
        (Message::new().timestamp(-2), ErrorKind::Usage),
    ] {
        let (producer, topic) = bench.start(|p| patient(p).stop_on_failure(true)).await;
        let receipts = send_flawed(&topic, 3, &[], &[]).await;
        assert_eq!(topic.send(flawed).await.unwrap_err().kind(), kind);
        let error = within(PATIENCE, producer.flush()).await.unwrap_err();
        assert_eq!((error.kind(), error.is_fatal()), (kind, true), "{error}");
        for outcome in outcomes(receipts).await {
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Aborted);
        }
    }
}

#[tokio::test]
async fn records_that_an_abort_keeps_from_being_sent_fail_as_aborted() {
    let bench = Bench::with(1, &[], |c| c).await;
    bench.kafka.transaction_coordinator(&bench.id).await;
    let transactional = |p| patient(p).transactional_id(&bench.id);
    let (producer, topic) = bench.start(transactional).await;
    producer.init_transactions().await.unwrap();
    producer.begin_transaction().unwrap();
    let receipts = send_flawed(&topic, 3, &[], &[]).await;
    producer.abort_transaction().await.unwrap();
    for outcome in outcomes(receipts).await {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Aborted);
    }
}
