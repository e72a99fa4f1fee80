//! Slow handlers, and locks that end.

use std::time::Duration;

use handover::{Client, ErrorKind, ShareEvent};
use kafka_protocol::messages::{ShareAcknowledgeRequest, ShareGroupHeartbeatRequest};
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{PATIENCE, eventually};

use crate::bed::{Bed, CLOSE, SHORT_LOCK, accept, assert_says, event, next, once, seen};

const NO_RENEWAL: (&str, &str) = ("share.renew.acknowledge.enable", "false");

#[tokio::test]
async fn a_record_stays_locked_through_several_terms_while_another_member_waits() {
    let bed = Bed::new(1).await;
    bed.configure(&[SHORT_LOCK]).await;
    bed.write(0, 0..1).await;
    let renewals = bed.on_api(ApiKey::ShareAcknowledge);
    let renewals = renewals
        .when(|it: &ShareAcknowledgeRequest| it.is_renew_ack)
        .inject(Fault::None);
    let member = bed.builder().max_poll_interval(Duration::from_millis(1500));
    let (mut member, mut other) = (member.build().unwrap(), bed.member());
    let records = next(&mut member).await;
    let work = eventually(PATIENCE, async || {
        records.renew();
        renewals.hits() >= 7
    });
    tokio::select! {
        () = work => {}
        event = other.poll() => panic!("{event:?}"),
    }
    assert!(records.is_locked());
    records.accept();
    member.commit().await.unwrap();
    bed.await_drained().await;
}

#[tokio::test]
async fn a_slow_handler_takes_no_more_than_it_can_finish_with_no_renewal() {
    let bed = Bed::new(2).await;
    bed.configure(&[SHORT_LOCK, NO_RENEWAL]).await;
    bed.write(0, 0..100).await;
    bed.write(1, 100..200).await;
    let (mut member, mut all) = (bed.member(), Vec::new());
    while all.len() < 200 {
        let records = next(&mut member).await;
        // The handler's work: each stored batch has more than a lock's worth.
        tokio::time::sleep(Duration::from_millis(70) * records.batch().len() as u32).await;
        all.extend(seen(&records));
        records.accept();
    }
    member.close(CLOSE).await.unwrap();
    all.sort_unstable();
    assert_eq!(all, once(0..200));
}

#[tokio::test]
async fn a_verdict_that_comes_after_the_lock_is_reported_by_a_commit_a_poll_or_close() {
    let bed = Bed::new(1).await;
    bed.configure(&[SHORT_LOCK, NO_RENEWAL]).await;
    bed.write(0, 0..1).await;
    let mut member = bed.member();
    let accept_late = async |member: &mut handover::ShareConsumer, count| {
        let records = next(member).await;
        assert_eq!(seen(&records), [(0, count)]);
        eventually(PATIENCE, async || !records.is_locked()).await;
        records.accept();
    };
    accept_late(&mut member, 1).await;
    let error = member.commit().await.unwrap_err();
    assert_eq!(
        (error.kind(), error.offset()),
        (ErrorKind::AcknowledgementLost, Some(0))
    );
    assert_says(error, "raise the group's share.record.lock.duration.ms");
    accept_late(&mut member, 2).await;
    let ShareEvent::AcknowledgementLost { offsets, .. } = event(&mut member).await else {
        panic!("no report");
    };
    assert_eq!(offsets, 0..1);
    member.commit().await.unwrap();
    accept_late(&mut member, 3).await;
    assert_eq!(
        member.close(CLOSE).await.unwrap_err().kind(),
        ErrorKind::AcknowledgementLost
    );
}

#[tokio::test]
async fn a_member_that_hangs_gives_up_its_record_and_its_partitions_and_comes_back() {
    let bed = Bed::new(1).await;
    bed.configure(&[SHORT_LOCK]).await;
    bed.write(0, 0..1).await;
    let mut hung = bed
        .builder()
        .max_poll_interval(Duration::from_secs(3))
        .build()
        .unwrap();
    let kept = next(&mut hung).await;
    let mut other = bed.member();
    assert_eq!(accept(&mut other, 1).await, [(0, 2)]);
    other.close(CLOSE).await.unwrap();
    eventually(PATIENCE, async || bed.members().await == 0).await;
    kept.accept();
    assert_says(hung.commit().await.unwrap_err(), "max_poll_interval");
    bed.write(0, 1..3).await;
    assert_eq!(accept(&mut hung, 2).await, once(1..3));
}

#[tokio::test]
async fn a_poll_waits_for_a_verdict_at_the_limit_of_concurrency() {
    let bed = Bed::new(1).await;
    bed.configure(&[SHORT_LOCK]).await;
    bed.write(0, 0..9).await;
    let mut member = bed.builder().concurrency(2).build().unwrap();
    let (first, _second) = (next(&mut member).await, next(&mut member).await);
    let renewals = bed.on_api(ApiKey::ShareAcknowledge).inject(Fault::None);
    let (third, ()) = tokio::join!(
        async { (next(&mut member).await, renewals.hits()) },
        async {
            renewals.await_hits(1).await;
            first.accept();
        }
    );
    assert_eq!((seen(&third.0), third.1 > 0), (vec![(2, 1)], true));
}

#[tokio::test]
async fn the_first_version_of_the_protocol_serves_without_renewals() {
    let mut bed = Bed::new(1).await;
    let first = [(ApiKey::ShareFetch, 1), (ApiKey::ShareAcknowledge, 1)];
    bed.kafka.proxy().offer(&bed.group, &first);
    let client = Client::builder(bed.kafka.bootstrap()).client_id(&bed.group);
    bed.client = client.connect().await.unwrap();
    bed.configure(&[SHORT_LOCK]).await;
    bed.write(0, 0..30).await;
    let mut member = bed.member();
    let records = next(&mut member).await;
    eventually(PATIENCE, async || !records.is_locked()).await;
    drop(records);
    assert_eq!(
        accept(&mut member, 30).await,
        Vec::from_iter((0..30).map(|it| (it, 2)))
    );
    member.close(CLOSE).await.unwrap();
    bed.await_drained().await;
}

#[tokio::test]
async fn a_quiet_spell_longer_than_max_poll_interval_does_not_count_as_absence() {
    let bed = Bed::new(1).await;
    let member = bed.builder().max_poll_interval(Duration::from_secs(8));
    let mut member = member.build().unwrap();
    let fetches = bed.on_api(ApiKey::ShareFetch).inject(Fault::None);
    let leaves = bed.on_api(ApiKey::ShareGroupHeartbeat);
    let leaves = leaves
        .when(|it: &ShareGroupHeartbeatRequest| it.member_epoch < 0)
        .inject(Fault::None);
    tokio::select! {
        event = member.poll() => panic!("{event:?}"),
        // Each waits for half a second.
        () = fetches.await_hits(20) => {}
    }
    // The record arrives for a poll that was cancelled, so nothing takes it at once.
    bed.write(0, 0..1).await;
    let beats = bed.on_api(ApiKey::ShareGroupHeartbeat);
    let beats = beats
        .when(|it: &ShareGroupHeartbeatRequest| it.member_epoch >= 0)
        .inject(Fault::None);
    beats.await_hits(2).await;
    assert_eq!(
        (accept(&mut member, 1).await, leaves.hits()),
        (once(0..1), 0)
    );
}
