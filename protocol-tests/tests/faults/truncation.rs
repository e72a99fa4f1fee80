//! An unclean election cuts the log, which then grows back past the readers' positions.

use handover::{Consumer, ErrorKind, Event, OffsetReset, ResetCause, Start, Stop};
use kafka_protocol::messages::OffsetForLeaderEpochRequest;
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{PATIENCE, unique, within};

use crate::support::{
    Subject, cluster_to_break, expect, expect_member, first, round_trip, steady_cluster, write,
};

#[tokio::test]
async fn readers_resume_where_the_log_diverged_or_report_it() {
    let (kafka, _turn) = cluster_to_break().await;
    let topic = unique("topic");
    let configs = [("min.insync.replicas", "1")];
    kafka.create_topic_on(&topic, &[vec![1, 2]], &configs).await;
    let (writer, reader) = (Subject::of(kafka).await, Subject::of(kafka).await);
    let producer = writer.producer();
    write(&producer, &topic, 0..10).await;
    // The group's own topic can be created only while all three brokers are up.
    kafka.group_coordinator(&reader.id).await;
    kafka.stop(2).await;
    write(&producer, &topic, 10..110).await;

    let mut paused = reader.consumer(&topic);
    let strict = Consumer::builder(&reader.client).offset_reset(OffsetReset::Error);
    let mut strict = strict.build().unwrap();
    strict.assign(first(&topic), Start::Earliest, Stop::Never);
    expect(&mut paused, 0..110).await;
    expect(&mut strict, 0..110).await;
    let mut member = reader.member(&topic);
    expect_member(&mut member, 0..110).await;
    member.commit().await.unwrap();
    member.close(PATIENCE).await.unwrap();
    paused.pause(&first(&topic));

    // Neither reader gets to see the log while it is shorter than its position.
    let to_successor = kafka.proxy().on(&reader.id).broker(2);
    let blind = to_successor
        .filter(|seen| seen.api != ApiKey::ApiVersions)
        .inject(Fault::HoldRequest);
    kafka.kill(1);
    kafka.restart(2).await;
    kafka
        .await_partitions(&topic, |all| all[0].leader_id == -1)
        .await;
    kafka.elect_unclean(&topic, 0).await;
    write(&writer.producer(), &topic, 1000..1200).await;
    drop(blind);

    paused.resume(&first(&topic));
    assert_truncated_at_ten(within(PATIENCE, paused.poll()).await.unwrap());
    expect(&mut paused, 1000..1200).await;

    let error = within(PATIENCE, strict.poll()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OffsetOutOfRange);
    assert!(error.to_string().contains("cut at offset 10"), "{error}");

    // A commit carries its epoch, so a later member finds the cut too.
    let resets = expect_member(&mut reader.member(&topic), 1000..1200).await;
    assert_eq!(resets, [(10, ResetCause::Truncated)]);
    kafka.restart(1).await;
}

/// After two unclean elections, a log can hold other records under any later epoch.
#[tokio::test]
async fn a_new_leader_is_asked_about_the_epoch_of_the_last_record_read() {
    let (kafka, _turn) = steady_cluster().await;
    let (topic, subject) = (kafka.topic(1).await, Subject::of(kafka).await);
    write(&Subject::of(kafka).await.producer(), &topic, 0..10).await;
    kafka.move_leader(&topic, 0, 2).await;
    let mut consumer = subject.consumer(&topic);
    expect(&mut consumer, 0..10).await;
    kafka.move_leader(&topic, 0, 3).await;
    round_trip(&subject.producer(), &mut consumer, &topic, 10..20).await;

    let checks = kafka
        .proxy()
        .requests(&subject.id, ApiKey::OffsetForLeaderEpoch);
    let check: OffsetForLeaderEpochRequest = checks.last().unwrap().request();
    assert_eq!(check.topics[0].partitions[0].leader_epoch, 0);
}

#[track_caller]
fn assert_truncated_at_ten(event: Event) {
    let truncated = matches!(
        event,
        Event::Reset {
            position: 10,
            cause: ResetCause::Truncated,
            ..
        }
    );
    assert!(truncated, "{event:?}");
}
