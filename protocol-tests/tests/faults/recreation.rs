//! A topic is deleted and created again under live clients.

use handover::{Consumer, ErrorKind, Event, OffsetReset, ResetCause, Start, Stop, TopicPartition};
use protocol_tests::proxy::Fault;
use protocol_tests::{Cluster, JavaRecord, PATIENCE, within};

use crate::support::{
    Subject, expect, expect_member, first, numbers, round_trip, steady_cluster, write,
};

/// Replaces the topic with one partition that holds the numbers 100 to 149, unseen by the subject.
async fn recreate(kafka: &Cluster, subject: &Subject, topic: &str) {
    let _unseen = kafka.proxy().on(&subject.id).inject(Fault::HoldRequest);
    kafka.delete_topic(topic).await;
    kafka.create_topic(topic, 1, &[]).await;
    let records: Vec<_> = (100..150)
        .map(|n| JavaRecord::value(n.to_string()))
        .collect();
    kafka.java().await.produce(topic, &[], &records).await;
}

#[tokio::test]
async fn clients_start_afresh_on_a_recreated_topic_with_lower_epochs_and_more_records() {
    let (kafka, _turn) = steady_cluster().await;
    let (topic, subject) = (kafka.topic(2).await, Subject::of(kafka).await);
    let (producer, mut consumer) = (subject.producer(), subject.consumer(&topic));
    let second = TopicPartition::new(&*topic, 1);
    consumer.assign(second.clone(), Start::Earliest, Stop::Never);
    let _in_use = producer.topic(&topic).await.unwrap();
    for (leader, numbers) in [(2, 0..5), (3, 5..10), (1, 10..15)] {
        kafka.move_leader(&topic, 0, leader).await;
        round_trip(&producer, &mut consumer, &topic, numbers).await;
    }

    recreate(kafka, &subject, &topic).await;
    write(&producer, &topic, 150..160).await;
    let (mut reset, mut second_gone, mut read) = (None, false, Vec::new());
    while read.len() < 60 || !second_gone {
        match within(PATIENCE, consumer.poll()).await {
            Ok(Event::Reset {
                position, cause, ..
            }) => reset = Some((position, cause, read.len())),
            Ok(event) => read.extend(numbers(event)),
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::UnknownTopic, "{error}");
                second_gone |= error.partition() == Some(&second);
            }
        }
    }
    assert_eq!(reset, Some((0, ResetCause::Recreated, 0)));
    assert_eq!(read, (100..160).collect::<Vec<_>>());
}

#[tokio::test]
async fn without_a_reset_policy_a_recreated_topic_stops_the_partition_until_a_seek() {
    let (kafka, _turn) = steady_cluster().await;
    let (topic, subject) = (kafka.topic(1).await, Subject::of(kafka).await);
    let strict = Consumer::builder(&subject.client).offset_reset(OffsetReset::Error);
    let mut consumer = strict.build().unwrap();
    consumer.assign(first(&topic), Start::Earliest, Stop::Never);
    round_trip(&subject.producer(), &mut consumer, &topic, 0..10).await;

    recreate(kafka, &subject, &topic).await;
    let error = within(PATIENCE, consumer.poll()).await.unwrap_err();
    assert!(error.to_string().contains("created again"), "{error}");
    consumer.seek(&first(&topic), Start::Earliest).unwrap();
    expect(&mut consumer, 100..150).await;
}

#[tokio::test]
async fn a_deleted_topic_is_reported_and_read_again_when_it_returns() {
    let (kafka, _turn) = steady_cluster().await;
    let (topic, subject) = (kafka.topic(1).await, Subject::of(kafka).await);
    let (producer, mut consumer) = (subject.producer(), subject.consumer(&topic));
    round_trip(&producer, &mut consumer, &topic, 0..10).await;

    kafka.delete_topic(&topic).await;
    let error = within(PATIENCE, consumer.poll()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnknownTopic, "{error}");
    assert!(error.to_string().contains(&topic), "{error}");

    kafka.create_topic(&topic, 1, &[]).await;
    write(&producer, &topic, 100..120).await;
    let event = within(PATIENCE, consumer.poll()).await.unwrap();
    let recreated = matches!(
        event,
        Event::Reset {
            position: 0,
            cause: ResetCause::Recreated,
            ..
        }
    );
    assert!(recreated, "{event:?}");
    expect(&mut consumer, 100..120).await;
}

#[tokio::test]
async fn a_group_member_carries_no_offset_over_to_a_recreated_topic() {
    let (kafka, _turn) = steady_cluster().await;
    let (topic, subject) = (kafka.topic(1).await, Subject::of(kafka).await);
    write(&subject.producer(), &topic, 0..10).await;
    let mut member = subject.member(&topic);
    expect_member(&mut member, 0..10).await;

    // Offset 10 is processed but not committed when its log goes. The group hears of that at once.
    kafka.delete_topic(&topic).await;
    kafka.create_topic(&topic, 1, &[]).await;
    write(&Subject::of(kafka).await.producer(), &topic, 100..150).await;
    expect_member(&mut member, 100..150).await;
    member.commit().await.unwrap();
    assert_eq!(kafka.committed(&subject.id, &topic).await[&0].0, 50);
}
