use handover::Isolation::{ReadCommitted, ReadUncommitted};
use handover::{ErrorCode, ErrorKind, NewTopic, Start, TopicPartition};
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{JavaRecord, PATIENCE, eventually, unique};

use crate::admin;

#[tokio::test]
async fn a_topic_is_created_grown_deleted_and_created_again() {
    let (kafka, admin, _) = admin().await;
    let name = unique("life");
    let new = NewTopic::new(&name).partitions(3).replication(2);
    let first = admin.create_topic(new.clone()).await.unwrap();
    assert_eq!(first.partitions()[2].replicas().len(), 2);
    assert_eq!(kafka.end_offsets(&name, ReadUncommitted).await, [0; 3]);
    let twice = admin.create_topic(new.clone()).await.unwrap_err();
    assert_eq!(twice.code(), Some(ErrorCode::TOPIC_ALREADY_EXISTS));

    assert_eq!(
        admin
            .add_partitions(&name, 5)
            .await
            .unwrap()
            .partitions()
            .len(),
        5
    );
    assert_eq!(
        admin
            .describe_topic(&name)
            .await
            .unwrap()
            .partitions()
            .len(),
        5
    );
    let listed = async || {
        admin
            .list_topics()
            .await
            .unwrap()
            .iter()
            .any(|topic| topic.name() == name)
    };
    assert!(listed().await);

    admin.delete_topic(&name).await.unwrap();
    assert!(!listed().await);
    let second = admin.create_topic(new).await.unwrap();
    assert_eq!(second.partitions().len(), 3);
    assert_ne!(second.id().unwrap(), first.id().unwrap());
}

#[tokio::test]
async fn racing_to_ensure_a_topic_gives_everyone_the_same_one() {
    let name = unique("race");
    let ensure = async |count| {
        admin()
            .await
            .1
            .ensure_topic(NewTopic::new(&name).partitions(count))
            .await
            .unwrap()
    };
    let (a, b, c) = tokio::join!(ensure(1), ensure(2), ensure(3));
    for other in [b, c, ensure(9).await] {
        assert_eq!(
            (other.id(), other.partitions().len()),
            (a.id(), a.partitions().len())
        );
    }
}

#[tokio::test]
async fn creation_waits_until_leaders_serve() {
    let (kafka, admin, id) = admin().await;
    let not_yet = Fault::Reject(ErrorCode::NOT_LEADER_OR_FOLLOWER);
    let _slow = kafka
        .proxy()
        .on(&id)
        .api(ApiKey::ListOffsets)
        .times(3)
        .inject(not_yet);
    admin
        .create_topic(NewTopic::new(unique("slow")))
        .await
        .unwrap();
    assert!(kafka.proxy().requests(&id, ApiKey::ListOffsets).len() > 3);
}

#[tokio::test]
async fn a_lost_reply_does_not_turn_success_into_a_refusal() {
    let (kafka, admin, id) = admin().await;
    let lose = |api| {
        kafka
            .proxy()
            .on(&id)
            .api(api)
            .times(1)
            .inject(Fault::CutAfter)
    };
    let rules = [
        lose(ApiKey::CreateTopics),
        lose(ApiKey::CreatePartitions),
        lose(ApiKey::DeleteTopics),
    ];
    let name = unique("lost");
    admin
        .create_topic(NewTopic::new(&name).partitions(1))
        .await
        .unwrap();
    admin.add_partitions(&name, 2).await.unwrap();
    admin.delete_topic(&name).await.unwrap();
    assert_eq!(rules.map(|rule| rule.hits()), [1, 1, 1]);
}

#[tokio::test]
async fn refusals_are_final_and_carry_the_brokers_reason() {
    let (kafka, admin, _) = admin().await;
    let topic = kafka.topic(2).await;
    for (error, words) in [
        (
            admin
                .create_topic(NewTopic::new("wide").replication(9))
                .await
                .err(),
            "only 2 broker",
        ),
        (
            admin
                .create_topic(NewTopic::new("odd").config("no.such", "1"))
                .await
                .err(),
            "no.such",
        ),
        (admin.create_topic(NewTopic::new("a b")).await.err(), "a b"),
        (
            admin.add_partitions(&topic, 1).await.err(),
            "INVALID_PARTITIONS",
        ),
        (
            admin
                .alter_topic_config(&topic, &[("retention.ms", Some("soon"))])
                .await
                .err(),
            "soon",
        ),
        (
            admin
                .delete_records(&TopicPartition::new(topic.as_str(), 0), 9)
                .await
                .err(),
            "OFFSET_OUT_OF_RANGE",
        ),
        (
            admin
                .delete_records(&TopicPartition::new(topic.as_str(), 0), -1)
                .await
                .err(),
            "negative",
        ),
    ] {
        let error = error.unwrap();
        assert!(
            !error.is_retriable() && error.to_string().contains(words),
            "{error}"
        );
    }
    for error in [
        admin.delete_topic("absent").await.err(),
        admin.topic_config("absent").await.err(),
        admin
            .alter_topic_config("absent", &[("retention.ms", None)])
            .await
            .err(),
    ] {
        assert_eq!(error.unwrap().kind(), ErrorKind::UnknownTopic);
    }
}

#[tokio::test]
async fn settings_change_one_at_a_time() {
    let (_, admin, _) = admin().await;
    let name = unique("tuned");
    let new = NewTopic::new(&name)
        .config("cleanup.policy", "compact")
        .config("retention.ms", "1234567");
    admin.create_topic(new).await.unwrap();
    let config = admin.topic_config(&name).await.unwrap();
    assert_eq!(config.get("retention.ms"), Some("1234567"));
    assert!(
        config.iter().any(|(name, _)| name == "segment.ms") && !config.is_overridden("segment.ms")
    );

    admin
        .alter_topic_config(
            &name,
            &[("retention.ms", None), ("segment.ms", Some("7654321"))],
        )
        .await
        .unwrap();
    eventually(PATIENCE, async || {
        let config = admin.topic_config(&name).await.unwrap();
        let own: Vec<_> = config
            .iter()
            .filter(|(name, _)| config.is_overridden(name))
            .collect();
        own == [("cleanup.policy", "compact"), ("segment.ms", "7654321")]
    })
    .await;
}

#[tokio::test]
async fn offsets_follow_times_transactions_and_deletions() {
    let (kafka, admin, _) = admin().await;
    let topic = kafka.topic(1).await;
    let partition = TopicPartition::new(topic.as_str(), 0);
    let java = kafka.java().await;
    let records = [100, 200, 300].map(|time| JavaRecord {
        timestamp: Some(time),
        ..JavaRecord::value("v")
    });
    java.produce(&topic, &[], &records).await;
    let id = unique("open");
    let mut open = java.producer(&[("transactional.id", &id)]).await;
    open.begin().await;
    open.send(&topic, &records[..1]).await;

    let offset = async |start, isolation| {
        admin
            .list_offsets([partition.clone()], start, isolation)
            .await
            .unwrap()[&partition]
    };
    assert_eq!(offset(Start::Latest, ReadUncommitted).await, 4);
    assert_eq!(offset(Start::Latest, ReadCommitted).await, 3);
    assert_eq!(offset(Start::Timestamp(150), ReadCommitted).await, 1);
    assert_eq!(offset(Start::Timestamp(301), ReadCommitted).await, 3);
    assert!(admin.ongoing_transactions().await.unwrap().contains(&id));
    open.abort().await;
    assert!(!admin.ongoing_transactions().await.unwrap().contains(&id));

    assert_eq!(admin.delete_records(&partition, 2).await.unwrap(), 2);
    assert_eq!(offset(Start::Earliest, ReadCommitted).await, 2);
    assert_eq!(java.dump(&topic, ReadCommitted).await.len(), 1);
}
