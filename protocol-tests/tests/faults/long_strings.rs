//! Strings that no broker would read.

use std::time::Duration;

use handover::{
    Admin, Checkpoint, Client, Consumer, Error, ErrorCode, ErrorKind, NewTopic, Start, Stop,
};
use protocol_tests::proxy::{ApiKey, OLD_VERSIONS};
use protocol_tests::{PATIENCE, unique, within};

use crate::support::{Subject, expect_member, first, round_trip, steady_cluster, write};

/// Far less than the API timeout, which is how long a retried request would take.
const AT_ONCE: Duration = Duration::from_secs(20);

fn long() -> String {
    "x".repeat(32_768)
}

#[tokio::test]
async fn the_longest_client_id_can_join_a_group_and_a_longer_one_is_refused() {
    let (kafka, _turn) = steady_cluster().await;
    let with_id = |bytes| Client::builder(kafka.bootstrap()).client_id("c".repeat(bytes));
    for bytes in [32_731, 100_000] {
        let error = with_id(bytes).connect().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().starts_with("client.id has"), "{error}");
    }
    let (id, client) = (unique("long"), with_id(32_730).connect().await.unwrap());
    let (subject, topic) = (Subject { id, client }, kafka.topic(1).await);
    write(&subject.producer(), &topic, 0..3).await;
    expect_member(&mut subject.member(&topic), 0..3).await;
}

#[tokio::test]
async fn a_topic_name_that_is_far_too_long_fails_alone() {
    let (kafka, _turn) = steady_cluster().await;
    let (topic, subject) = (kafka.topic(1).await, Subject::of(kafka).await);
    let mut stuck = subject.consumer(&long());
    let error = within(AT_ONCE, stuck.poll()).await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::INVALID_TOPIC_EXCEPTION));
    assert!(error.to_string().len() < 500);
    round_trip(
        &subject.producer(),
        &mut subject.consumer(&topic),
        &topic,
        0..3,
    )
    .await;
    let error = subject.client.metadata(&[&long()]).await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::INVALID_TOPIC_EXCEPTION));
}

#[tokio::test]
async fn any_other_string_is_refused_at_once_by_its_name() {
    async fn refused<T>(field: &str, call: impl Future<Output = Result<T, Error>>) {
        let error = within(AT_ONCE, call).await.err().expect(field);
        let words = error.to_string();
        let is_clear = words.contains(&format!("`{field}` in a")) && words.contains("32768 bytes");
        assert!(is_clear && !error.is_retriable(), "{field}: {words:.500}");
    }

    let (kafka, _turn) = steady_cluster().await;
    let (topic, long) = (kafka.topic(1).await, long());
    for offer in [&[][..], OLD_VERSIONS] {
        let id = unique("long");
        kafka.proxy().offer(&id, offer);
        let client = Client::builder(kafka.bootstrap()).client_id(&id);
        let client = client.connect().await.unwrap();
        let admin = Admin::new(&client);
        refused("key", admin.group_offsets(&long)).await;
        refused("key", admin.describe_group(&long)).await;
        refused("key", admin.delete_group(&long)).await;
        refused("name", admin.create_topic(NewTopic::new(&long))).await;
        let configured = NewTopic::new(&id).config("cleanup.policy", &long);
        refused("value", admin.create_topic(configured)).await;
        refused("names", admin.delete_topic(&long)).await;
        let checkpoint = [(first(&topic), Checkpoint::new(0).with_metadata(&*long))];
        refused("metadata", admin.set_group_offsets(&id, checkpoint)).await;

        let mut consumer = Consumer::builder(&client).rack(&long).build().unwrap();
        consumer.assign(first(&topic), Start::Offset(0), Stop::Never);
        refused("rack_id", consumer.poll()).await;
        assert!(kafka.proxy().requests(&id, ApiKey::Fetch).is_empty());
        within(PATIENCE, admin.list_topics()).await.unwrap();
    }
}
