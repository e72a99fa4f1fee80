//! Broken connections, moved leaders and bad replies.
//!
//! An attempt that ends with its connection may go uncounted. When a group's last session on a broker
//! ends so, Kafka loads the partition's state again, and may read it before the release is written.

use std::time::Duration;

use handover::{Admin, ErrorCode, ErrorKind, TopicPartition};
use kafka_protocol::messages::{
    ShareAcknowledgeRequest, ShareAcknowledgeResponse, ShareFetchRequest,
    ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse,
};
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{PATIENCE, eventually, within};

use crate::bed::{Bed, CLOSE, THREE, accept, assert_says, next, once, seen};

#[tokio::test]
async fn a_verdict_that_is_cut_off_is_reported_and_its_record_comes_again() {
    let bed = Bed::new(1).await;
    bed.write(0, 0..1).await;
    let mut member = bed.member();
    let _cut = bed
        .on_api(ApiKey::ShareAcknowledge)
        .times(1)
        .inject(Fault::CutBefore);
    next(&mut member).await.accept();
    assert_eq!(
        member.commit().await.unwrap_err().kind(),
        ErrorKind::AcknowledgementLost
    );
    let again = next(&mut member).await;
    let [(0, count @ 1..=2)] = seen(&again)[..] else {
        panic!("{again:?}");
    };
    bed.kafka.proxy().cut(&bed.group, None);
    eventually(PATIENCE, async || !again.is_locked()).await;
    drop(again);
    let last = accept(&mut member, 1).await;
    assert!(last == [(0, count)] || last == [(0, count + 1)], "{last:?}");
    member.close(CLOSE).await.unwrap();
    bed.await_drained().await;
}

#[tokio::test]
async fn a_lost_session_and_a_forgotten_member_start_again() {
    let bed = Bed::new(1).await;
    bed.write(0, 0..1).await;
    let mut member = bed.member();
    let refuse = |_: &ShareAcknowledgeRequest| {
        let code = ErrorCode::INVALID_SHARE_SESSION_EPOCH;
        ShareAcknowledgeResponse::default().with_error_code(code.get())
    };
    let _lost = bed.on_api(ApiKey::ShareAcknowledge).times(1).answer(refuse);
    next(&mut member).await.accept();
    assert_says(
        member.commit().await.unwrap_err(),
        "INVALID_SHARE_SESSION_EPOCH",
    );
    let forget = |_: &ShareGroupHeartbeatRequest| {
        ShareGroupHeartbeatResponse::default().with_error_code(ErrorCode::UNKNOWN_MEMBER_ID.get())
    };
    let forgotten = bed
        .on_api(ApiKey::ShareGroupHeartbeat)
        .times(1)
        .answer(forget);
    forgotten.await_hits(1).await;
    bed.write(0, 1..2).await;
    let numbers = accept(&mut member, 2).await;
    assert!(matches!(numbers[..], [(0, 1 | 2), (1, 1)]), "{numbers:?}");
}

#[tokio::test]
async fn a_moved_leader_loses_the_locks_and_no_record() {
    let mut bed = Bed::on(THREE.get().await, 1).await;
    bed.topic = protocol_tests::unique("moving");
    bed.kafka
        .create_topic_on(&bed.topic, &[vec![1, 2, 3]], &[])
        .await;
    bed.write(0, 0..20).await;
    let mut member = bed.member();
    let kept = next(&mut member).await;
    bed.kafka.move_leader(&bed.topic, 0, 2).await;
    // The old leader names the new one before it gives up its locks. A write waits until it follows.
    bed.stranger().await.write(0, 20..21).await;
    kept.accept();
    assert_eq!(
        member.commit().await.unwrap_err().kind(),
        ErrorKind::AcknowledgementLost
    );
    let numbers = accept(&mut member, 21).await.into_iter().map(|it| it.0);
    assert_eq!(Vec::from_iter(numbers), Vec::from_iter(0..21));
    member.close(CLOSE).await.unwrap();
    bed.await_drained().await;
}

#[tokio::test]
async fn records_in_a_damaged_or_cut_reply_are_released_and_never_passed_over() {
    let bed = Bed::new(1).await;
    bed.write(0, 0..1).await;
    let mut member = bed.member();
    let spoil = |edit: fn(&mut Vec<u8>)| {
        let is_spent = std::sync::atomic::AtomicBool::new(false);
        bed.on_api(ApiKey::ShareFetch)
            .rewrite::<ShareFetchRequest>(move |_, reply| {
                let parts = reply.responses.iter_mut().flat_map(|it| &mut it.partitions);
                for part in parts.filter(|it| !it.acquired_records.is_empty()) {
                    if !is_spent.swap(true, std::sync::atomic::Ordering::Relaxed) {
                        let mut bytes = part.records.take().unwrap().to_vec();
                        edit(&mut bytes);
                        part.records = Some(bytes.into());
                    }
                }
            })
    };
    let flipped = spoil(|bytes| *bytes.last_mut().unwrap() ^= 1);
    let error = within(PATIENCE, member.poll()).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.is_fatal()),
        (ErrorKind::Corrupt, false)
    );
    drop(flipped);
    let _cut = spoil(|bytes| bytes.truncate(30));
    assert_eq!(accept(&mut member, 1).await, [(0, 3)]);
}

#[tokio::test]
async fn close_keeps_its_deadline_when_the_broker_is_silent() {
    let bed = Bed::new(1).await;
    bed.write(0, 0..2).await;
    let mut member = bed.member();
    let records = next(&mut member).await;
    let silence = bed
        .on_api(ApiKey::ShareAcknowledge)
        .inject(Fault::BlackHole);
    records.accept();
    silence.await_hits(1).await;
    let error = within(CLOSE, member.close(Duration::from_secs(1)))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::AcknowledgementLost);
    drop(silence);
    assert_eq!(accept(&mut bed.member(), 2).await[1..], once(1..2));
}

#[tokio::test]
async fn a_group_that_was_away_for_longer_than_retention_goes_on_with_what_is_left() {
    let bed = Bed::new(1).await;
    bed.write(0, 0..3).await;
    let mut member = bed.member();
    assert_eq!(accept(&mut member, 3).await, once(0..3));
    member.close(CLOSE).await.unwrap();
    bed.write(0, 3..10).await;
    let (admin, partition) = (Admin::new(&bed.client), TopicPartition::new(&*bed.topic, 0));
    admin.delete_records(&partition, 6).await.unwrap();
    let mut member = bed.member();
    assert_eq!(accept(&mut member, 4).await, once(6..10));
    member.close(CLOSE).await.unwrap();
    bed.await_drained().await;
}
