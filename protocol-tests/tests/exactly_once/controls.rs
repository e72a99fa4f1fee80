//! Pausing, moving and watching a transformer's input.

use handover::{
    ErrorCode, ErrorKind, Event, GroupProtocol, Isolation, Start, Step, Topic, TopicPartition,
    Transformer,
};
use protocol_tests::PATIENCE;
use protocol_tests::proxy::{ApiKey, Fault};

use crate::bed::{Stage, kafka};
use crate::recovery::{copy_until, is_records, step};

/// A member that has been given the one partition of ten records, and takes them one by one.
async fn member() -> (Stage<'static>, Transformer, Topic, TopicPartition) {
    let kafka = kafka(GroupProtocol::Consumer).await;
    let stage = Stage::reading(kafka, GroupProtocol::Consumer, kafka.topic(1).await).await;
    stage.feed(0..10).await;
    let builder = stage.builder(0).await.consumer(|c| c.max_poll_records(1));
    let mut member = builder.commit_interval(2 * PATIENCE).build().await.unwrap();
    let output = member.topic(&stage.output).await.unwrap();
    let assigned = |step: &Step| matches!(step, Step::Input(Event::Assigned(p)) if !p.is_empty());
    copy_until(&mut member, &output, assigned).await;
    let partition = member.assignment().remove(0);
    (stage, member, output, partition)
}

async fn copy(member: &mut Transformer, output: &Topic, records: usize) {
    for _ in 0..records {
        copy_until(member, output, is_records).await;
    }
}

/// Commits, and gives the numbers that Java finds in the output.
async fn written(stage: &Stage<'_>, mut member: Transformer, output: &Topic) -> Vec<u32> {
    member.commit_soon();
    copy_until(&mut member, output, |step| matches!(step, Step::Committed)).await;
    member.close(PATIENCE).await.unwrap();
    stage.kafka.await_markers(&stage.output).await;
    let java = stage.kafka.java().await;
    let records = java.dump(&stage.output, Isolation::ReadCommitted).await;
    let mut numbers = Vec::from_iter(records.iter().map(|r| r.text().parse().unwrap()));
    numbers.sort();
    numbers
}

#[tokio::test]
async fn a_paused_input_stays_paused_through_a_rewind_and_shows_its_lag() {
    let (stage, mut member, output, partition) = member().await;
    copy(&mut member, &output, 4).await;
    assert!(member.pause(&partition) && !member.pause(&TopicPartition::new("other", 0)));
    assert_eq!(
        (member.position(&partition), member.lag(&partition)),
        (Some(4), Some(6))
    );
    member.abort();
    assert!(matches!(step(&mut member, &output).await, Step::Rewound(_)));
    stage.feed(10..15).await;
    protocol_tests::eventually(PATIENCE, async || {
        member.commit_soon();
        assert!(!is_records(&step(&mut member, &output).await));
        member.lag(&partition) == Some(15)
    })
    .await;
    assert!(member.resume(&partition));
    copy(&mut member, &output, 15).await;
    assert_eq!(
        written(&stage, member, &output).await,
        Vec::from_iter(0..15)
    );
}

#[tokio::test]
async fn a_seek_commits_with_the_output_and_survives_a_failed_commit() {
    let (stage, mut member, output, partition) = member().await;
    let refusal = Fault::Reject(ErrorCode::ILLEGAL_GENERATION);
    let commits = stage
        .kafka
        .proxy()
        .on(&stage.id(0))
        .api(ApiKey::TxnOffsetCommit);
    let _once = commits.times(1).inject(refusal);
    assert_eq!(member.seek(&partition, Start::Offset(5)).await.unwrap(), 5);
    copy_until(&mut member, &output, |step| {
        matches!(step, Step::Rewound(_))
    })
    .await;
    copy(&mut member, &output, 2).await;
    assert_eq!(
        member.seek(&partition, Start::Timestamp(0)).await.unwrap(),
        0
    );
    copy(&mut member, &output, 1).await;
    assert_eq!(member.seek(&partition, Start::Latest).await.unwrap(), 10);
    assert_eq!(written(&stage, member, &output).await, [0, 5, 6]);
    stage
        .kafka
        .await_offset(&stage.group, &stage.input, 0, 10)
        .await;
}

#[tokio::test]
async fn a_rewind_does_not_let_a_seek_skip_the_records_whose_output_it_undid() {
    let (stage, mut member, output, partition) = member().await;
    copy(&mut member, &output, 2).await;
    member.seek(&partition, Start::Offset(8)).await.unwrap();
    member.abort();
    copy(&mut member, &output, 3).await;
    assert_eq!(written(&stage, member, &output).await, [0, 1, 2]);
}

#[tokio::test]
async fn a_transformer_that_changes_its_topics_commits_the_old_ones_first() {
    let (stage, mut member, output, _) = member().await;
    let next = Stage::reading(stage.kafka, stage.protocol, stage.kafka.topic(1).await).await;
    next.feed(100..103).await;
    copy(&mut member, &output, 2).await;
    member.subscribe([&next.input]).unwrap();
    copy(&mut member, &output, 3).await;
    stage
        .kafka
        .await_offset(&stage.group, &stage.input, 0, 2)
        .await;
    assert_eq!(
        written(&stage, member, &output).await,
        [0, 1, 100, 101, 102]
    );
}

#[tokio::test]
async fn a_seek_to_an_offset_outside_the_log_is_refused_and_moves_nothing() {
    let (stage, mut member, output, partition) = member().await;
    copy(&mut member, &output, 3).await;
    stage.kafka.delete_records(&stage.input, 0, 2).await;
    for offset in [11, 1, -5] {
        let error = member.seek(&partition, Start::Offset(offset)).await;
        let error = error.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OffsetOutOfRange);
        assert!(error.to_string().contains("from 2 to 10"), "{error}");
        assert_eq!(member.position(&partition), Some(3));
    }
    member.seek(&partition, Start::Offset(10)).await.unwrap();
    assert_eq!(written(&stage, member, &output).await, [0, 1, 2]);
}
