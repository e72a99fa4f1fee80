//! Leaders move, and brokers disagree about where.

use handover::{Admin, ErrorCode, NewTopic};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use protocol_tests::proxy::{ApiKey, Fault, OLD_VERSIONS};
use protocol_tests::{Cluster, PATIENCE, unique};

use crate::support::{Subject, expect, round_trip, steady_cluster, write};

fn last_metadata(kafka: &Cluster, subject: &Subject) -> (i32, MetadataResponse) {
    let requests = kafka.proxy().requests(&subject.id, ApiKey::Metadata);
    let mut answered = requests.iter().rev();
    let last = answered.find_map(|seen| Some((seen.broker, seen.reply::<MetadataRequest>()?)));
    last.unwrap()
}

#[tokio::test]
async fn leader_hints_are_followed_while_no_metadata_arrives() {
    let (kafka, _turn) = steady_cluster().await;
    let topic = kafka.topic(1).await;
    // Separate clients, so that neither learns from the other's hint.
    let (writer, reader) = (Subject::of(kafka).await, Subject::of(kafka).await);
    let (producer, mut consumer) = (writer.producer(), reader.consumer(&topic));
    let _in_use = producer.topic(&topic).await.unwrap();
    round_trip(&producer, &mut consumer, &topic, 0..10).await;

    let _silence = [&writer, &reader].map(|subject| {
        let metadata = kafka.proxy().on(&subject.id).api(ApiKey::Metadata);
        metadata.inject(Fault::HoldRequest)
    });
    for (leader, numbers) in [(2, 10..20), (3, 20..30)] {
        kafka.move_leader(&topic, 0, leader).await;
        write(&producer, &topic, numbers.clone()).await;
        expect(&mut consumer, numbers).await;
        assert_eq!(writer.targets(kafka, ApiKey::Produce).last(), Some(&leader));
        assert_eq!(reader.targets(kafka, ApiKey::Fetch).last(), Some(&leader));
    }
}

#[tokio::test]
async fn leaders_are_followed_without_hints_or_epochs() {
    let (kafka, _turn) = steady_cluster().await;
    let (topic, id) = (kafka.topic(1).await, unique("old"));
    kafka.proxy().offer(&id, OLD_VERSIONS);
    let client = handover::Client::builder(kafka.bootstrap()).client_id(&id);
    let client = client.connect().await.unwrap();
    let subject = Subject { id, client };
    let (producer, mut consumer) = (subject.producer(), subject.consumer(&topic));
    for (leader, numbers) in [(1, 0..10), (2, 10..20), (3, 20..30)] {
        kafka.move_leader(&topic, 0, leader).await;
        round_trip(&producer, &mut consumer, &topic, numbers).await;
        assert_eq!(
            subject.targets(kafka, ApiKey::Produce).last(),
            Some(&leader)
        );
    }
}

#[tokio::test]
async fn replayed_metadata_does_not_send_clients_back_to_the_old_leader() {
    let (kafka, _turn) = steady_cluster().await;
    let (topic, subject) = (kafka.topic(1).await, Subject::of(kafka).await);
    let (producer, mut consumer) = (subject.producer(), subject.consumer(&topic));
    round_trip(&producer, &mut consumer, &topic, 0..10).await;
    let (_, old) = last_metadata(kafka, &subject);
    kafka.move_leader(&topic, 0, 2).await;
    round_trip(&producer, &mut consumer, &topic, 10..20).await;

    let on = || kafka.proxy().on(&subject.id);
    let replay = on().answer(move |_: &MetadataRequest| old.clone());
    let to_old_leader = on()
        .broker(1)
        .filter(|seen| matches!(seen.api, ApiKey::Produce | ApiKey::Fetch))
        .inject(Fault::None);
    kafka.proxy().cut(&subject.id, None);
    replay.await_hits(2).await;
    round_trip(&producer, &mut consumer, &topic, 20..30).await;
    assert_eq!(to_old_leader.hits(), 0);
}

#[tokio::test]
async fn a_broker_whose_metadata_is_stuck_is_not_asked_forever() {
    let (kafka, _turn) = steady_cluster().await;
    let (topic, subject) = (kafka.topic(1).await, Subject::of(kafka).await);
    let (producer, mut consumer) = (subject.producer(), subject.consumer(&topic));
    round_trip(&producer, &mut consumer, &topic, 0..10).await;

    // The old leader gives no hint, and the broker that the client asks never hears the news.
    let (stuck, old) = last_metadata(kafka, &subject);
    let on = |broker| kafka.proxy().on(&subject.id).broker(broker);
    let _stuck = on(stuck).answer(move |_: &MetadataRequest| old.clone());
    let _cut_off = on(1)
        .filter(|seen| matches!(seen.api, ApiKey::Produce | ApiKey::Fetch))
        .inject(Fault::CutBefore);
    kafka.proxy().cut(&subject.id, Some(1));
    kafka.move_leader(&topic, 0, 2).await;
    round_trip(&producer, &mut consumer, &topic, 10..20).await;
}

#[tokio::test]
async fn a_few_denials_of_a_topic_fail_nothing() {
    let (kafka, _turn) = steady_cluster().await;
    let topic = kafka.topic(1).await;
    let patient = handover::Client::builder(kafka.bootstrap()).missing_topic_timeout(PATIENCE);
    let subject = Subject::connect(patient).await;
    let (producer, mut consumer) = (subject.producer(), subject.consumer(&topic));
    round_trip(&producer, &mut consumer, &topic, 0..10).await;

    let twice = || kafka.proxy().on(&subject.id).times(2);
    let denial = Fault::Reject(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    let omission = twice().rewrite(|_: &MetadataRequest, reply| reply.topics.clear());
    let denials = [ApiKey::Metadata, ApiKey::Produce, ApiKey::Fetch]
        .map(|api| twice().api(api).inject(denial));
    round_trip(&producer, &mut consumer, &topic, 10..20).await;
    omission.await_hits(2).await;
    round_trip(&producer, &mut consumer, &topic, 20..30).await;
    assert_eq!(denials.map(|rule| rule.hits()), [2; 3]);
}

#[tokio::test]
async fn topics_can_be_written_the_moment_they_are_created() {
    let (kafka, _turn) = steady_cluster().await;
    let patient = handover::Client::builder(kafka.bootstrap()).missing_topic_timeout(PATIENCE);
    let subject = Subject::connect(patient).await;
    let (admin, producer) = (Admin::new(&subject.client), subject.producer());
    let mut writers = tokio::task::JoinSet::new();
    for number in 0..100 {
        let (admin, producer, topic) = (admin.clone(), producer.clone(), unique("new"));
        writers.spawn(async move {
            admin.create_topic(NewTopic::new(&topic)).await.unwrap();
            write(&producer, &topic, number..number + 1).await;
            (topic, number)
        });
    }
    let mut consumer = handover::Consumer::builder(&subject.client)
        .build()
        .unwrap();
    for (topic, _) in writers.join_all().await {
        let partition = crate::support::first(&topic);
        consumer.assign(partition, handover::Start::Earliest, handover::Stop::Never);
    }
    let mut read = Vec::new();
    while read.len() < 100 {
        let event = protocol_tests::within(PATIENCE, consumer.poll()).await;
        read.extend(crate::support::numbers(event.unwrap()));
    }
    read.sort();
    assert_eq!(read, (0..100).collect::<Vec<_>>());
}
