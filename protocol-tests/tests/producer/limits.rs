//! Sizes, budgets, deadlines and closing.

use handover::{Acks, Compression, ErrorCode, ErrorKind};
use protocol_tests::proxy::Fault;

use super::*;

#[tokio::test]
async fn of_a_batch_that_is_too_large_only_the_oversized_record_fails() {
    for codec in [Compression::None, Compression::Lz4] {
        let bench = Bench::with(1, &[("max.message.bytes", "10000")], |c| c).await;
        let (producer, topic) = bench.start(|p| patient(p).compression(codec)).await;
        let (mut random, mut receipts) = (fastrand::Rng::with_seed(1), Vec::new());
        for number in 0..60 {
            let size = if number == 33 { 20_000 } else { 1000 };
            let noise: Vec<u8> = (0..size)
                .map(|n| if n % 4 == 0 { 0 } else { random.u8(..) })
                .collect();
            let value = format!("{number:100}");
            receipts.push(
                topic
                    .send(Message::new().key(&noise).value(&value))
                    .await
                    .unwrap(),
            );
        }
        let error = within(PATIENCE, producer.flush()).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.may_be_written()),
            (ErrorKind::TooLarge, false)
        );
        assert!(error.to_string().starts_with("1 record failed"), "{error}");
        let mut offsets = Vec::new();
        for receipt in receipts {
            offsets.push(
                within(Duration::ZERO, receipt)
                    .await
                    .ok()
                    .and_then(|d| d.offset()),
            );
        }
        assert_eq!(offsets.remove(33), None);
        assert!(offsets.into_iter().eq((0..59).map(Some)));
        assert!(
            bench
                .numbers(0)
                .await
                .into_iter()
                .eq((0..60).filter(|n| *n != 33))
        );
        flush(&producer).await;
    }
}

#[tokio::test]
async fn what_can_never_be_sent_is_refused_with_its_cause() {
    let bench = Bench::with(1, &[], |c| {
        c.missing_topic_timeout(Duration::from_millis(500))
    })
    .await;
    let (producer, topic) = bench.start(|p| p).await;
    let huge = vec![0; 2 << 20];
    for (message, kind, text) in [
        (
            Message::new().value(&huge),
            ErrorKind::TooLarge,
            "max_request_bytes",
        ),
        (
            Message::new().partition(5),
            ErrorKind::UnknownTopic,
            "partitions 0 to 0",
        ),
        (
            Message::new().partition(-1),
            ErrorKind::UnknownTopic,
            "partitions 0 to 0",
        ),
        (
            Message::new().timestamp(-5),
            ErrorKind::Usage,
            "timestamp -5",
        ),
    ] {
        let error = within(PATIENCE, topic.send(message)).await.unwrap_err();
        assert_eq!(error.kind(), kind);
        assert!(
            error.to_string().contains(text) && error.to_string().contains(&bench.topic),
            "{error}"
        );
    }
    let error = within(PATIENCE, producer.topic("no-such-topic"))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnknownTopic);
    assert!(error.to_string().contains("no-such-topic"), "{error}");

    let builder = || Producer::builder(&bench.client);
    for contradiction in [
        builder().idempotence(true).acks(Acks::Leader),
        builder().transactional_id("t").idempotence(false),
        builder()
            .compression(Compression::Gzip)
            .compression_level(12),
        builder().max_in_flight(0),
    ] {
        assert_eq!(contradiction.build().unwrap_err().kind(), ErrorKind::Config);
    }
}

#[tokio::test]
async fn a_full_buffer_refuses_try_send_and_holds_send_until_there_is_room() {
    const BUDGET: usize = 64 << 10;
    let bench = Bench::new(1).await;
    let (producer, topic) = bench.start(|p| patient(p).buffer_bytes(BUDGET)).await;
    let held = bench.on_produce().inject(Fault::HoldReply);
    let mut taken = 0;
    let full = loop {
        match topic.try_send(Message::new().value(&format!("{taken:1000}"))) {
            Ok(_) => taken += 1,
            Err(error) => break error,
        }
        assert!(taken as usize * 1000 <= BUDGET);
    };
    assert!(full.kind() == ErrorKind::BufferFull && full.is_retriable());
    let value = format!("{taken:30000}");
    let mut waiting = std::pin::pin!(topic.send(Message::new().value(&value)));
    tokio::select! {
        _ = &mut waiting => panic!("the budget was exceeded"),
        () = held.await_hits(1) => drop(held),
    }
    within(PATIENCE, waiting).await.unwrap();
    flush(&producer).await;
    assert_eq!(bench.numbers(0).await, up_to(taken + 1));
}

#[tokio::test]
async fn close_returns_at_its_deadline_with_a_silent_broker_and_resolves_every_send() {
    let bench = Bench::with(1, &[], |c| c.request_timeout(Duration::from_secs(600))).await;
    let (producer, topic) = bench.start(|p| unbatched(p).buffer_bytes(4096)).await;
    let silence = bench.on_produce().inject(Fault::BlackHole);
    let receipts: Vec<_> = std::iter::from_fn(|| topic.try_send(Message::new()).ok()).collect();
    silence.await_hits(1).await;
    let large = Message::new().value(&[0; 3000]);
    let ending = async {
        tokio::join!(
            topic.send(large),
            producer.flush(),
            producer.clone().close(Duration::from_millis(100))
        )
    };
    let (blocked, flushed, closed) = within(PATIENCE, ending).await;

    assert_eq!(blocked.unwrap_err().kind(), ErrorKind::Closed);
    for error in [flushed.unwrap_err(), closed.unwrap_err()] {
        assert!(error.kind() == ErrorKind::Timeout && error.may_be_written());
        assert!(
            error
                .to_string()
                .starts_with(&format!("{} records failed", receipts.len())),
            "{error}"
        );
    }
    for (index, receipt) in receipts.into_iter().enumerate() {
        let error = within(Duration::ZERO, receipt).await.unwrap_err();
        assert_eq!(error.may_be_written(), index == 0);
    }
}

#[tokio::test]
async fn a_refused_batch_is_reported_and_later_ones_follow_unless_told_to_stop() {
    for stop in [false, true] {
        let bench = Bench::with(1, &[("cleanup.policy", "compact")], |c| c).await;
        let (producer, topic) = bench.start(|p| unbatched(p).stop_on_failure(stop)).await;
        let held = bench.on_produce().times(1).inject(Fault::HoldRequest);
        for number in 0..8 {
            let (key, value) = ([number], number.to_string());
            // A compacted topic refuses a record without a key.
            let key = Some(&key[..]).filter(|_| number != 2);
            topic
                .send(Message::new().optional_key(key).value(&value))
                .await
                .unwrap();
        }
        drop(held);
        let error = within(PATIENCE, producer.flush()).await.unwrap_err();
        assert_eq!(
            (error.code(), error.is_fatal()),
            (Some(ErrorCode::INVALID_RECORD), stop)
        );
        // Brokers give their reason from Produce 8 on.
        let sent = bench.kafka.proxy().requests(&bench.id, ApiKey::Produce);
        let explained = error.to_string().contains("without key");
        assert_eq!(explained, sent[0].version >= 8, "{error}");
        let expected: &[u32] = if stop {
            &[0, 1]
        } else {
            &[0, 1, 3, 4, 5, 6, 7]
        };
        assert_eq!(bench.numbers(0).await, expected);
        assert_eq!(topic.try_send(Message::new()).is_err(), stop);
    }
}
