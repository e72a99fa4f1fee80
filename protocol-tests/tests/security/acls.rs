//! A user who may see a topic, and do nothing else with it.

use handover::{
    Client, Consumer, Error, ErrorKind, GroupConsumer, GroupProtocol, Message, Producer, Sasl,
    Start, Stop, TopicPartition,
};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::{CreateAclsRequest, DescribeAclsRequest};
use protocol_tests::raw::text;
use protocol_tests::{PATIENCE, eventually, unique, within};

use crate::bed::{PASSWORD, client, secured};

const WRITE: i8 = 4;
const DESCRIBE: i8 = 8;

/// A new topic, on which every broker allows the user `nobody` this operation alone.
async fn topic_allowing(operation: i8) -> String {
    const ANY: i8 = 1;
    const TOPIC: i8 = 2;
    const LITERAL: i8 = 3;
    const ALLOW: i8 = 3;
    let kafka = secured().await;
    let topic = kafka.topic(1).await;
    let acl = AclCreation::default()
        .with_resource_type(TOPIC)
        .with_resource_name(text(&topic))
        .with_resource_pattern_type(LITERAL)
        .with_principal(text("User:nobody"))
        .with_host(text("*"))
        .with_operation(operation)
        .with_permission_type(ALLOW);
    let create = CreateAclsRequest::default().with_creations(vec![acl]);
    assert_eq!(kafka.call(1, 2, &create).await.results[0].error_code, 0);
    let describe = DescribeAclsRequest::default()
        .with_resource_type_filter(TOPIC)
        .with_resource_name_filter(Some(text(&topic)))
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
    topic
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
