use handover::{ConfigResource, Election};
use protocol_tests::JavaRecord;

use crate::*;

#[tokio::test]
async fn a_partition_is_moved_given_its_preferred_leader_and_found_on_disk() {
    let (kafka, admin, _) = admin().await;
    let topic = kafka.topic(1).await;
    let [partition, missing] = [0, 5].map(|n| TopicPartition::new(&*topic, n));
    kafka
        .java()
        .await
        .produce(&topic, &[], &[JavaRecord::value([0; 5000])])
        .await;
    let other = 3 - kafka.leader(&topic, 0).await;
    let moves = [
        (missing.clone(), Some(vec![1])),
        (partition.clone(), Some(vec![other, 3 - other])),
    ];
    assert_eq!(
        codes(admin.reassign(&moves).await),
        [ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, DONE]
    );
    let only = std::slice::from_ref(&partition);
    eventually(PATIENCE, async || {
        admin
            .elect_leaders(Election::Preferred, only)
            .await
            .remove(0)
            .is_ok()
    })
    .await;
    eventually(PATIENCE, async || kafka.leader(&topic, 0).await == other).await;
    let mut again = admin
        .elect_leaders(Election::Unclean, &[missing, partition.clone()])
        .await;
    assert!(!again.remove(1).unwrap() && again[0].is_err());

    let mut dirs = admin.log_dirs(&[9, other]).await;
    let [dir] = &dirs.remove(1).unwrap()[..] else {
        panic!("one directory")
    };
    assert_eq!(codes(dirs), [ErrorCode::BROKER_NOT_AVAILABLE]);
    assert!(dir.error.is_none() && dir.usable_bytes < dir.total_bytes);
    let words = format!("--describe --broker-list {other} --topic-list {topic}");
    let theirs = kafkas("LogDirsCommand", &words).await;
    let size = format!(r#""size":{}"#, dir.partitions[&partition]);
    assert!(
        theirs.contains(&dir.path) && theirs.contains(&size),
        "{theirs}"
    );
}

#[tokio::test]
async fn a_throttled_move_is_listed_as_kafkas_tool_lists_it_and_cancelled() {
    let (kafka, admin, _) = admin().await;
    let topic = unique("moving");
    let new = handover::NewTopic::new(&topic).partitions(1).replication(1);
    admin
        .create_topic(new.config("leader.replication.throttled.replicas", "*"))
        .await
        .unwrap();
    let (broker, rate) = (
        ConfigResource::BrokerDefaults,
        "leader.replication.throttled.rate",
    );
    assert_eq!(
        codes(admin.alter_configs(&[(broker, &[(rate, Some("1"))])]).await),
        [DONE]
    );
    await_spread().await;
    let (partition, from) = (
        TopicPartition::new(&*topic, 0),
        kafka.leader(&topic, 0).await,
    );
    // The throttle lets one through in each quota window, of eleven seconds.
    let records = vec![JavaRecord::value(vec![0; 900_000]); 10];
    kafka.java().await.produce(&topic, &[], &records).await;

    let to = 3 - from;
    assert_eq!(
        codes(admin.reassign(&[(partition.clone(), Some(vec![to]))]).await),
        [DONE]
    );
    let moving = admin
        .list_reassignments()
        .await
        .unwrap()
        .remove(&partition)
        .unwrap();
    assert_eq!((moving.adding, moving.removing), (vec![to], vec![from]));
    let theirs = kafkas("reassign.ReassignPartitionsCommand", "--list").await;
    assert!(
        theirs.contains(&format!("{topic}-0: replicas: {to},{from}. adding: {to}.")),
        "{theirs}"
    );
    let cancel = [(partition.clone(), None)];
    assert_eq!(codes(admin.reassign(&cancel).await), [DONE]);
    assert_eq!(
        codes(admin.reassign(&cancel).await),
        [ErrorCode::NO_REASSIGNMENT_IN_PROGRESS]
    );
    assert!(
        !admin
            .list_reassignments()
            .await
            .unwrap()
            .contains_key(&partition)
    );
}
