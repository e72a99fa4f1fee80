//! A start that moves with time is looked up once: the group has it before any record is delivered.

use std::time::Duration;

use handover::{
    Checkpoint, ErrorCode, ErrorKind, Event, GroupConsumerBuilder, GroupProtocol, OffsetReset,
    Start, Step, Transformer,
};
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{PATIENCE, within};

use crate::bed::{Bed, hold, next_batch, next_error, until};

under_both_protocols! {
    a_member_has_committed_its_start_by_its_first_record,
    a_transformer_has_committed_its_start_by_its_first_record,
    the_start_is_fixed_by_the_assignment_and_outlives_a_member_that_reads_nothing,
}

/// One partition with five records from before the group.
async fn bed(protocol: GroupProtocol) -> Bed<'static> {
    let bed = Bed::new(protocol, 1).await;
    bed.write([0], 5).await;
    bed
}

async fn by_hand(bed: &Bed<'_>) -> GroupConsumerBuilder {
    let builder = bed.builder("a").await.auto_commit(false);
    builder.offset_reset(OffsetReset::Latest)
}

fn start_of(event: Event) -> Option<i64> {
    match event {
        Event::Progress { position, .. } => Some(position),
        _ => None,
    }
}

async fn a_member_has_committed_its_start_by_its_first_record(protocol: GroupProtocol) {
    let ways: [fn(GroupConsumerBuilder) -> GroupConsumerBuilder; 3] = [
        |b| b,
        |b| b.auto_commit(true).explicit_marks(true),
        |b| b.offset_reset(OffsetReset::ByDuration(Duration::ZERO)),
    ];
    for way in ways {
        let bed = bed(protocol).await;
        let mut first = way(by_hand(&bed).await).build().unwrap();
        assert_eq!(until(&mut first, start_of).await, 5);
        bed.write([0], 5).await;
        assert_eq!(next_batch(&mut first).await.first_offset(), 5);
        assert_eq!(bed.committed(0).await, Some(5));
        first.close(PATIENCE).await.unwrap();
        let mut second = way(by_hand(&bed).await).build().unwrap();
        assert_eq!(next_batch(&mut second).await.first_offset(), 5);
    }
}

async fn a_transformer_has_committed_its_start_by_its_first_record(protocol: GroupProtocol) {
    for exactly_once in [true, false] {
        let bed = bed(protocol).await;
        let stage = Transformer::builder(&bed.client, &bed.group).topics([&bed.topic]);
        let stage = stage.consumer(|c| c.protocol(protocol).offset_reset(OffsetReset::Latest));
        let stage = stage.exactly_once(exactly_once).commit_interval(PATIENCE);
        let mut stage = stage.build().await.unwrap();
        loop {
            match within(PATIENCE, stage.poll()).await.unwrap() {
                Step::Input(Event::Progress { .. }) => bed.write([0], 5).await,
                Step::Input(Event::Records(batch)) => break assert_eq!(batch.first_offset(), 5),
                _ => {}
            }
        }
        assert_eq!(stage.committed(&bed.partition(0)), Some(Checkpoint::new(5)));
        stage.close(PATIENCE).await.unwrap();
        bed.await_committed(0, 5).await;
        let stored = bed.kafka.committed(&bed.group, &bed.topic).await;
        assert!(stored[&0].1.starts_with("handover-origin:"), "{stored:?}");
    }
}

async fn the_start_is_fixed_by_the_assignment_and_outlives_a_member_that_reads_nothing(
    protocol: GroupProtocol,
) {
    let bed = bed(protocol).await;
    let mut first = by_hand(&bed).await.build().unwrap();
    hold(&mut first, 1).await;
    bed.write([0], 3).await;
    first.close(PATIENCE).await.unwrap();
    assert_eq!(bed.committed(0).await, Some(5));
}

#[tokio::test]
async fn a_seek_at_the_assignment_replaces_the_start() {
    let cases = [
        (OffsetReset::Latest, Start::Earliest, 0),
        (OffsetReset::Latest, Start::Offset(2), 2),
        (OffsetReset::Error, Start::Timestamp(0), 0),
    ];
    for (reset, to, start) in cases {
        let bed = bed(GroupProtocol::Classic).await;
        let builder = by_hand(&bed).await.offset_reset(reset);
        let mut member = builder.explicit_marks(true).build().unwrap();
        hold(&mut member, 1).await;
        assert_eq!(member.committed(&bed.partition(0)), None);
        member.seek(&bed.partition(0), to).unwrap();
        assert_eq!(next_batch(&mut member).await.first_offset(), start);
        assert_eq!(bed.committed(0).await, Some(start));
    }
}

#[tokio::test]
async fn the_start_never_replaces_a_commit_of_the_application() {
    let bed = bed(GroupProtocol::Classic).await;
    let mut member = by_hand(&bed).await.build().unwrap();
    hold(&mut member, 1).await;
    bed.write([0], 5).await;
    let commits = bed.kafka.proxy().on(&bed.id("a")).api(ApiKey::OffsetCommit);
    let held = commits.inject(Fault::HoldReply);
    let own = [(bed.partition(0), Checkpoint::new(7).with_metadata("own"))];
    tokio::select! {
        _ = member.commit_offsets(own) => unreachable!(),
        () = held.await_hits(1) => {}
    }
    assert_eq!(until(&mut member, start_of).await, 5);
    tokio::join!(biased; next_batch(&mut member), async { drop(held) });
    member.close(PATIENCE).await.unwrap();
    let stored = bed.kafka.committed(&bed.group, &bed.topic).await;
    assert_eq!(stored[&0], (7, "own".into()));
}

#[tokio::test]
async fn a_start_that_is_refused_is_reported_and_sent_again() {
    let bed = bed(GroupProtocol::Classic).await;
    let commits = bed.kafka.proxy().on(&bed.id("a")).api(ApiKey::OffsetCommit);
    let refusal = Fault::Reject(ErrorCode::GROUP_AUTHORIZATION_FAILED);
    let _twice = commits.times(2).inject(refusal);
    let mut member = by_hand(&bed).await.build().unwrap();
    hold(&mut member, 1).await;
    bed.write([0], 5).await;
    let error = next_error(&mut member).await;
    assert_eq!(
        (error.kind(), error.partition(), error.is_fatal()),
        (ErrorKind::Authorization, Some(&bed.partition(0)), false)
    );
    assert_eq!(next_batch(&mut member).await.first_offset(), 5);
    assert_eq!(bed.committed(0).await, Some(5));
}

#[tokio::test]
async fn a_start_that_cannot_be_looked_up_is_reported_and_committed_once_it_can() {
    let bed = bed(GroupProtocol::Classic).await;
    let lookups = bed.kafka.proxy().on(&bed.id("a")).api(ApiKey::ListOffsets);
    let refused = lookups.inject(Fault::Reject(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    let mut member = by_hand(&bed).await.build().unwrap();
    let error = next_error(&mut member).await;
    assert_eq!(error.kind(), ErrorKind::Authorization);
    drop(refused);
    assert_eq!(until(&mut member, start_of).await, 5);
    bed.write([0], 1).await;
    next_batch(&mut member).await;
    assert_eq!(bed.committed(0).await, Some(5));
}

#[tokio::test]
async fn a_topic_that_is_made_again_is_read_whole_from_a_committed_start() {
    let bed = bed(GroupProtocol::Classic).await;
    let often = Duration::from_millis(200);
    let builder = bed.builder_on("a", |c| c.metadata_max_age(often)).await;
    let builder = builder.auto_commit(false).offset_reset(OffsetReset::Latest);
    let mut member = builder.build().unwrap();
    hold(&mut member, 1).await;
    bed.kafka.delete_topic(&bed.topic).await;
    bed.kafka.create_topic(&bed.topic, 1, &[]).await;
    let fresh = Bed::on(bed.kafka, bed.protocol, 1).await;
    fresh.write_to(&bed.topic, [0], 10, "new").await;
    let first = within(PATIENCE, async {
        loop {
            // The deletion may be reported.
            if let Ok(Event::Records(batch)) = member.poll().await {
                return batch.first_offset();
            }
        }
    });
    assert_eq!((first.await, bed.committed(0).await), (0, Some(0)));
}
