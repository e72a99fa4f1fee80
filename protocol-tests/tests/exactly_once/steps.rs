//! The order of a transformer's steps, which stateful applications rely on.

use std::time::Duration;

use handover::{
    Checkpoint, ErrorKind, Event, GroupProtocol, Message, Producer, Step, Stop, TopicPartition,
};
use kafka_protocol::messages::TxnOffsetCommitRequest;
use protocol_tests::proxy::{ApiKey, Seen};
use protocol_tests::{PATIENCE, within};

use crate::bed::Stage;
use crate::recovery::{copy_until, finish, is_records, step};

under_both_protocols! {
    a_revocation_comes_after_a_commit_and_repeats_nothing,
}

async fn a_revocation_comes_after_a_commit_and_repeats_nothing(protocol: GroupProtocol) {
    let mut stage = Stage::new(protocol).await;
    stage.feed(0..200).await;
    let mut member = stage
        .builder(9)
        .await
        .commit_interval(PATIENCE * 2)
        .build()
        .await
        .unwrap();
    let output = member.topic(&stage.output).await.unwrap();
    copy_until(&mut member, &output, is_records).await;
    stage.spawn(&[]);

    copy_until(&mut member, &output, |step| {
        matches!(step, Step::Committing)
    })
    .await;
    assert!(matches!(step(&mut member, &output).await, Step::Committed));
    let Step::Input(Event::Revoking(leaving)) = step(&mut member, &output).await else {
        panic!("no revocation")
    };

    // What is marked even now is committed before the partition goes.
    let last = member
        .processed(&leaving[0])
        .unwrap()
        .with_metadata("farewell");
    member.mark(&leaving[0], last.clone()).unwrap();
    assert!(matches!(step(&mut member, &output).await, Step::Committing));
    assert!(matches!(step(&mut member, &output).await, Step::Committed));
    assert_eq!(member.committed(&leaving[0]), Some(last));
    member.close(PATIENCE).await.unwrap();
    stage.verify(200, PATIENCE).await;
}

#[tokio::test]
async fn an_idle_member_commits_only_when_output_or_metadata_changes() {
    let stage = Stage::new(GroupProtocol::Consumer).await;
    stage.feed(0..100).await;
    let mut member = stage
        .builder(0)
        .await
        .consumer(|c| c.stop(Stop::Latest))
        .build()
        .await
        .unwrap();
    let output = member.topic(&stage.output).await.unwrap();
    copy_until(&mut member, &output, |step| {
        matches!(step, Step::Input(Event::Finished))
    })
    .await;
    stage.verify(100, PATIENCE).await;

    // A request that meets the last transaction's end is refused and sent again.
    let accepted = || {
        let proxy = stage.kafka.proxy();
        let requests = proxy.requests(&stage.id(0), ApiKey::TxnOffsetCommit);
        let replies = requests
            .iter()
            .filter_map(Seen::reply::<TxnOffsetCommitRequest>);
        replies
            .filter(|reply| reply.topics[0].partitions[0].error_code == 0)
            .count()
    };
    let before = accepted();
    let committed = |step: &Step| matches!(step, Step::Committed);
    for _ in 0..3 {
        copy_until(&mut member, &output, committed).await;
    }
    assert_eq!(accepted(), before);

    let partition = TopicPartition::new(stage.input.as_str(), 0);
    let offset = member.committed(&partition).unwrap().offset();
    member
        .mark(
            &partition,
            Checkpoint::new(offset).with_metadata("watermark 7"),
        )
        .unwrap();
    copy_until(&mut member, &output, committed).await;
    member.abort();
    copy_until(&mut member, &output, |step| {
        matches!(step, Step::Rewound(_))
    })
    .await;
    assert_eq!(
        member.committed(&partition).unwrap().metadata(),
        "watermark 7"
    );

    // Output with no new input still carries offsets, since that is how the group fences it.
    member
        .send(&output, Message::new().value("marker"))
        .await
        .unwrap();
    copy_until(&mut member, &output, committed).await;
    assert_eq!(accepted(), before + 2);
}

#[tokio::test]
async fn a_failure_that_would_only_repeat_is_an_error_and_commits_nothing() {
    let stage = Stage::new(GroupProtocol::Consumer).await;
    stage.feed(0..100).await;
    let mut member = stage.builder(0).await.build().await.unwrap();
    let output = member.topic(&stage.output).await.unwrap();
    copy_until(&mut member, &output, is_records).await;

    let refused = member
        .send(&output, Message::new().value(&vec![0; 2 << 20]))
        .await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::TooLarge);
    assert!(matches!(step(&mut member, &output).await, Step::Rewound(_)));
    let error = member.poll().await.unwrap_err();
    assert_eq!(
        (error.kind(), error.is_fatal()),
        (ErrorKind::TooLarge, false)
    );

    let client = handover::Client::connect(stage.kafka.bootstrap())
        .await
        .unwrap();
    let foreign = Producer::builder(&client)
        .build()
        .unwrap()
        .topic(&stage.output)
        .await
        .unwrap();
    assert_eq!(
        member
            .send(&foreign, Message::new())
            .await
            .unwrap_err()
            .kind(),
        ErrorKind::Usage
    );
    finish(&stage, &mut member, 100).await;
}

#[tokio::test]
async fn cancelled_polls_lose_and_repeat_nothing() {
    let stage = Stage::new(GroupProtocol::Consumer).await;
    stage.feed(0..300).await;
    let builder = stage
        .builder(0)
        .await
        .consumer(|c| c.max_poll_records(10).stop(Stop::Latest));
    let mut member = builder
        .commit_interval(Duration::ZERO)
        .build()
        .await
        .unwrap();
    let output = member.topic(&stage.output).await.unwrap();
    within(PATIENCE, async {
        loop {
            let step =
                tokio::time::timeout(Duration::from_millis(1), step(&mut member, &output)).await;
            if let Ok(Step::Input(Event::Finished)) = step {
                break;
            }
        }
    })
    .await;
    stage.verify(300, PATIENCE).await;
}
