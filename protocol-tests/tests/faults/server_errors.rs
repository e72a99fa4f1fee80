//! A broker throws an exception, and answers UNKNOWN_SERVER_ERROR.

use handover::{
    Admin, ErrorCode, Event, GroupConsumer, GroupProtocol, Message, NewTopic, Producer,
};
use kafka_protocol::messages::CreateTopicsRequest;
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{PATIENCE, unique, within};

use crate::support::{Subject, expect_member, steady_cluster, write};

const HICCUP: Fault = Fault::Reject(ErrorCode::UNKNOWN_SERVER_ERROR);

#[tokio::test]
async fn one_server_error_on_each_request_stops_no_producer_or_member() {
    use ApiKey::*;
    let (kafka, _turn) = steady_cluster().await;
    for (protocol, own) in [
        (
            GroupProtocol::Classic,
            &[JoinGroup, SyncGroup, Heartbeat][..],
        ),
        (GroupProtocol::Consumer, &[ConsumerGroupHeartbeat]),
    ] {
        let (topic, subject) = (kafka.topic(1).await, Subject::of(kafka).await);
        let shared = [
            ApiVersions,
            Metadata,
            InitProducerId,
            Produce,
            FindCoordinator,
            OffsetFetch,
            ListOffsets,
            Fetch,
            OffsetCommit,
        ];
        let once = |api: &ApiKey| kafka.proxy().on(&subject.id).api(*api).times(1);
        let rules = Vec::from_iter(shared.iter().chain(own).map(|api| once(api).inject(HICCUP)));
        let member = GroupConsumer::builder(&subject.client, &subject.id).topics([&topic]);
        let mut member = member.protocol(protocol).build().unwrap();
        let assigned = within(PATIENCE, member.poll()).await.unwrap();
        assert!(matches!(assigned, Event::Assigned(_)), "{assigned:?}");
        let producer = subject.producer();
        write(&producer, &topic, 0..10).await;
        expect_member(&mut member, 0..10).await;
        member.commit().await.unwrap();
        for rule in &rules {
            rule.await_hits(1).await;
        }
        write(&producer, &topic, 10..20).await;
        expect_member(&mut member, 10..20).await;
        assert_eq!(kafka.committed(&subject.id, &topic).await[&0].0, 10);
    }
}

#[tokio::test]
async fn one_server_error_on_each_request_stops_no_transaction() {
    use ApiKey::*;
    let (kafka, _turn) = steady_cluster().await;
    let (topic, subject) = (kafka.topic(1).await, Subject::of(kafka).await);
    let rules = [FindCoordinator, InitProducerId, Produce, EndTxn]
        .map(|api| (kafka.proxy().on(&subject.id).api(api).times(1)).inject(HICCUP));
    let producer = Producer::builder(&subject.client).transactional_id(&subject.id);
    let producer = producer.build().unwrap();
    producer.init_transactions().await.unwrap();
    let output = producer.topic(&topic).await.unwrap();
    producer.begin_transaction().unwrap();
    output.send(Message::new().value("0")).await.unwrap();
    producer.commit_transaction().await.unwrap();
    assert!(rules.iter().all(|rule| rule.hits() == 1));
    crate::support::expect(&mut subject.consumer(&topic), 0..1).await;
}

#[tokio::test]
async fn a_call_outlasts_one_server_error_and_gives_up_soon_on_many() {
    let (kafka, _turn) = steady_cluster().await;
    let subject = Subject::of(kafka).await;
    let (admin, requests) = (Admin::new(&subject.client), || {
        kafka.proxy().on(&subject.id)
    });
    let after_the_work = requests()
        .times(1)
        .rewrite(|_: &CreateTopicsRequest, reply| {
            reply.topics[0].error_code = ErrorCode::UNKNOWN_SERVER_ERROR.get();
        });
    let topic = NewTopic::new(unique("hiccup"));
    admin.create_topic(topic).await.unwrap();
    assert_eq!(after_the_work.hits(), 1);

    let always = requests().api(ApiKey::OffsetFetch).inject(HICCUP);
    let error = admin.group_offsets(&subject.id).await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::UNKNOWN_SERVER_ERROR));
    assert_eq!(always.hits(), 5);
}
