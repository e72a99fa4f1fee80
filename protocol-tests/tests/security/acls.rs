//! A user who may see a topic, and do nothing else with it.

use std::time::Duration;

use handover::{
    Admin, Client, Consumer, Error, ErrorKind, Event, GroupConsumer, GroupProtocol, Message,
    OffsetReset, Producer, Sasl, ShareConsumer, ShareEvent, Start, Stop, TopicPartition,
};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::{CreateAclsRequest, DescribeAclsRequest};
use protocol_tests::raw::text;
use protocol_tests::{JavaRecord, PATIENCE, eventually, unique, within};

use crate::bed::{PASSWORD, client, secured};

const TOPIC: i8 = 2;
const GROUP: i8 = 3;
const READ: i8 = 3;
const WRITE: i8 = 4;
const DESCRIBE: i8 = 8;

/// A new topic, on which every broker allows the user `nobody` this operation alone.
async fn topic_allowing(operation: i8) -> String {
    let topic = secured().await.topic(1).await;
    allow(operation, TOPIC, &topic).await;
    topic
}

/// Gives a resource its first ACL.
async fn allow(operation: i8, resource: i8, name: &str) {
    const ANY: i8 = 1;
    const LITERAL: i8 = 3;
    const ALLOW: i8 = 3;
    let kafka = secured().await;
    let acl = AclCreation::default()
        .with_resource_type(resource)
        .with_resource_name(text(name))
        .with_resource_pattern_type(LITERAL)
        .with_principal(text("User:nobody"))
        .with_host(text("*"))
        .with_operation(operation)
        .with_permission_type(ALLOW);
    let create = CreateAclsRequest::default().with_creations(vec![acl]);
    assert_eq!(kafka.call(1, 2, &create).await.results[0].error_code, 0);
    let describe = DescribeAclsRequest::default()
        .with_resource_type_filter(resource)
        .with_resource_name_filter(Some(text(name)))
        .with_pattern_type_filter(LITERAL)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY);
    for broker in kafka.brokers() {
        eventually(PATIENCE, async || {
            !kafka.call(broker, 2, &describe).await.resources.is_empty()
        })
        .await;
    }
}

async fn nobody() -> Client {
    let client = client("SASL").await.sasl(Sasl::plain("nobody", PASSWORD));
    client.connect().await.unwrap()
}

/// The deadline is shorter than any of the client's timeouts, so the refusal was not retried.
async fn assert_refused(attempt: impl Future<Output = Error>, resource: &str, name: &str) {
    let error = within(PATIENCE / 3, attempt).await;
    assert_eq!(error.kind(), ErrorKind::Authorization, "{error}");
    for part in [name, &format!("an ACL on the {resource}")] {
        assert!(error.to_string().contains(part), "{error}");
    }
}

#[tokio::test]
async fn a_send_without_the_right_to_write_names_the_topic() {
    // A user who may write nowhere is refused a producer id, before any topic comes into it.
    topic_allowing(WRITE).await;
    let name = topic_allowing(DESCRIBE).await;
    let producer = Producer::builder(&nobody().await).build().unwrap();
    let topic = producer.topic(&name).await.unwrap();
    let receipt = topic.send(Message::new().value("v")).await.unwrap();
    assert_refused(async { receipt.await.unwrap_err() }, "topic", &name).await;
}

#[tokio::test]
async fn a_poll_without_the_right_to_read_names_the_topic() {
    let hidden = secured().await.topic(1).await;
    for topic in [topic_allowing(DESCRIBE).await, hidden] {
        let mut consumer = Consumer::builder(&nobody().await).build().unwrap();
        consumer.assign(
            TopicPartition::new(&*topic, 0),
            Start::Earliest,
            Stop::Never,
        );
        let polling = async {
            loop {
                if let Err(error) = consumer.poll().await {
                    return error;
                }
            }
        };
        assert_refused(polling, "topic", &topic).await;
    }
}

#[tokio::test]
async fn a_join_without_the_right_to_the_group_names_the_group() {
    let topic = topic_allowing(DESCRIBE).await;
    for protocol in [GroupProtocol::Classic, GroupProtocol::Consumer] {
        let group = unique("forbidden");
        let member = GroupConsumer::builder(&nobody().await, &group).topics([&topic]);
        let mut member = member.protocol(protocol).build().unwrap();
        assert_refused(async { member.poll().await.unwrap_err() }, "group", &group).await;
    }
}

#[tokio::test]
async fn a_member_reports_a_forbidden_topic_once_reads_the_rest_and_reads_it_when_allowed() {
    let kafka = secured().await;
    for protocol in [GroupProtocol::Classic, GroupProtocol::Consumer] {
        let (open, hidden) = (topic_allowing(READ).await, kafka.topic(1).await);
        let group = unique("partly");
        allow(READ, GROUP, &group).await;
        for topic in [&open, &hidden] {
            let records = [JavaRecord::value("v")];
            kafka.java().await.produce(topic, &[], &records).await;
        }
        let member = GroupConsumer::builder(&nobody().await, &group).topics([&open, &hidden]);
        let mut member = member.protocol(protocol).build().unwrap();
        let (mut errors, mut read) = (Vec::new(), Vec::new());
        for count in [1, 2] {
            while read.len() < count || errors.is_empty() {
                match within(PATIENCE, member.poll()).await {
                    Ok(Event::Records(batch)) => read.push(batch.partition().topic().to_owned()),
                    Ok(_) => {}
                    Err(error) if error.is_fatal() => panic!("{protocol:?}: {error}"),
                    Err(error) => errors.push(error),
                }
            }
            if count == 1 {
                assert_eq!(errors.len(), 1, "{errors:?}");
                allow(READ, TOPIC, &hidden).await;
            }
        }
        // While the ACL spreads, one broker can show the topic and the other still refuse it.
        assert!(errors.len() <= 2, "{errors:?}");
        for error in errors {
            assert_refused(async { error }, "topic", &hidden).await;
        }
        assert_eq!(read, [open, hidden]);
        member.close(PATIENCE).await.unwrap();
    }
}

#[tokio::test]
async fn a_topic_that_is_allowed_late_starts_where_the_setting_says() {
    let kafka = secured().await;
    for by_pattern in [false, true] {
        let (open, late, group) = (
            topic_allowing(READ).await,
            kafka.topic(1).await,
            unique("late"),
        );
        let old = [JavaRecord::value("old")];
        kafka.java().await.produce(&late, &[], &old).await;
        allow(READ, GROUP, &group).await;
        let client = client("SASL").await.sasl(Sasl::plain("nobody", PASSWORD));
        let client = client.metadata_max_age(Duration::from_millis(200));
        let member = GroupConsumer::builder(&client.connect().await.unwrap(), &group);
        let member = match by_pattern {
            true => member.pattern(format!("{open}|{late}")),
            false => member.topics([&open, &late]),
        };
        let mut member = member.offset_reset(OffsetReset::Latest).build().unwrap();
        let mut start_of = async |topic: &str| loop {
            match within(PATIENCE, member.poll()).await {
                Ok(Event::Progress {
                    partition,
                    position,
                    ..
                }) if partition.topic() == topic => {
                    break position;
                }
                Err(error) => assert_eq!(error.kind(), ErrorKind::Authorization, "{error}"),
                Ok(event) => assert!(!matches!(event, Event::Records(_))),
            }
        };
        start_of(&open).await;
        allow(READ, TOPIC, &late).await;
        assert_eq!(start_of(&late).await, 1);
    }
}

#[tokio::test]
async fn a_share_group_is_refused_without_the_right_to_it_and_read_once_an_administrator_has_made_it()
 {
    let (topic, group, nobody) = (topic_allowing(READ).await, unique("queue"), nobody().await);
    let member = || {
        ShareConsumer::builder(&nobody, &group)
            .topics([&topic])
            .build()
            .unwrap()
    };
    assert_refused(
        async { member().poll().await.unwrap_err() },
        "group",
        &group,
    )
    .await;
    allow(READ, GROUP, &group).await;
    let error = within(PATIENCE, member().poll()).await.unwrap_err();
    assert!(
        error
            .to_string()
            .contains("DescribeConfigs and AlterConfigs"),
        "{error}"
    );

    let root = Client::connect(secured().await.direct_bootstrap())
        .await
        .unwrap();
    let producer = Producer::builder(&root).build().unwrap();
    producer
        .send_and_wait(&topic, Message::new().value("a"))
        .await
        .unwrap();
    let start = [(TopicPartition::new(&*topic, 0), 0)];
    Admin::new(&root)
        .set_share_group_offsets(&group, &start)
        .await
        .remove(0)
        .unwrap();
    let event = within(PATIENCE, member().poll()).await.unwrap();
    assert!(matches!(event, ShareEvent::Records(_)), "{event:?}");
}
