use std::time::Duration;

use handover::source::{EnumeratorEvent, Offsets, Source, Subscription};
use handover::{Client, ErrorCode, ErrorKind, Event};
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::{CreateTopicsRequest, MetadataRequest};
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::raw::topic_name;
use protocol_tests::{Cluster, PATIENCE, eventually, kafka, unique, within};

use crate::support::*;

#[tokio::test]
async fn a_topic_list_asks_about_none_of_two_thousand_other_topics() {
    let kafka = Cluster::builder()
        .property("log.index.size.max.bytes", 1024)
        .start()
        .await;
    let topic = kafka.topic(2).await;
    write(&kafka, &topic, 1, 0..10).await;
    let other = |n| {
        let topic = CreatableTopic::default().with_name(topic_name(&format!("other-{n}")));
        topic.with_num_partitions(1).with_replication_factor(1)
    };
    let request = CreateTopicsRequest::default().with_timeout_ms(60_000);
    let created = kafka
        .call(1, 5, &request.with_topics((0..2000).map(other).collect()))
        .await;
    assert_eq!(
        created
            .topics
            .iter()
            .filter(|topic| topic.error_code == 0)
            .count(),
        2000
    );
    eventually(PATIENCE, async || {
        !kafka.partitions("other-1999").await.is_empty()
    })
    .await;

    let (client, id) = connect(&kafka).await;
    let mut readers = readers(source(&client, &topic).discovery_interval(SOON)).await;
    Log::default().count(&mut readers, 10).await;
    let asked = || kafka.proxy().requests(&id, ApiKey::Metadata);
    let before = asked().len();
    eventually(PATIENCE, async || asked().len() >= before + 3).await;
    for seen in asked() {
        let request: MetadataRequest = seen.request();
        let topics = request.topics.expect("a null list asks for every topic");
        assert!(
            topics
                .iter()
                .all(|asked| asked.name == Some(topic_name(&topic)))
        );
        assert!(!request.allow_auto_topic_creation && seen.reply_bytes < 1000);
    }
}

#[tokio::test]
async fn a_pattern_that_matched_nothing_reads_a_later_topic_from_its_start() {
    let kafka = kafka().await;
    let ((client, id), prefix) = (connect(kafka).await, unique("pattern"));
    let subscription = Subscription::pattern(&format!("{prefix}-[0-9]")).unwrap();
    let builder = Source::builder(&client, subscription).start(Offsets::Latest);
    assert!(
        read_all(builder.clone().stop(Offsets::Latest).readers(2))
            .await
            .is_empty()
    );

    let mut readers = readers(builder.discovery_interval(SOON)).await;
    let blind = blindfold(kafka, &id).await;
    for (suffix, values) in [("1-old", 50..60), ("1", 0..10)] {
        let name = format!("{prefix}-{suffix}");
        kafka.create_topic(&name, 1, &[]).await;
        write(kafka, &name, 0, values).await;
    }
    drop(blind);
    let mut log = Log::default();
    log.count(&mut readers, 10).await;
    assert_eq!(log.values, Vec::from_iter(0..10));
    assert_eq!(readers[0].snapshot().splits().len(), 1);
}

#[tokio::test]
async fn a_partition_set_reads_only_its_partitions_and_what_is_missing_is_named() {
    let kafka = kafka().await;
    let ((client, _), topic) = (connect(kafka).await, kafka.topic(2).await);
    write(kafka, &topic, 0, 0..5).await;
    write(kafka, &topic, 1, 5..9).await;
    let of = |subscription| Source::builder(&client, subscription).stop(Offsets::Latest);
    assert_eq!(
        read_all(of(Subscription::partitions([tp(&topic, 1)]))).await,
        [5, 6, 7, 8]
    );

    let missing = unique("missing");
    let (no_topic, no_partition) = tokio::join!(
        of(Subscription::topics([&topic, &missing])).build(),
        of(Subscription::partitions([tp(&topic, 2)])).build(),
    );
    for (built, name) in [(no_topic, missing), (no_partition, format!("{topic}-2"))] {
        let error = built.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::UnknownTopic);
        assert!(error.to_string().contains(&name), "{error}");
    }
}

#[tokio::test]
async fn wrong_settings_are_refused_by_name() {
    let kafka = kafka().await;
    let (client, _) = connect(kafka).await;
    let creating = Client::builder(kafka.bootstrap())
        .auto_create_topics(true)
        .connect()
        .await
        .unwrap();
    let aligner = handover::align::Aligner::new(SOON);
    let cases = [
        (source(&client, "t").readers(0), "readers"),
        (source(&client, "t").readers(usize::MAX), "readers"),
        (source(&client, "t").start(Offsets::Committed), "group_id"),
        (
            source(&client, "t").stop(Offsets::Explicit([(tp("t", 0), -2)].into())),
            "negative",
        ),
        (source(&client, "t").aligner(&aligner), "event_time"),
        (source(&creating, "t"), "allow.auto.create.topics"),
        (
            Source::builder(&client, Subscription::partitions([])),
            "empty",
        ),
    ];
    for (builder, cause) in cases {
        let error = builder.build().await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Config && error.to_string().contains(cause),
            "{error}"
        );
    }
}

#[tokio::test]
async fn deleted_and_recreated_topics_are_reported() {
    let kafka = kafka().await;
    let (client, _) = connect(kafka).await;
    let topic = kafka.topic(1).await;
    let mut enumerator = source(&client, &topic)
        .discovery_interval(SOON)
        .build_enumerator()
        .unwrap();
    enumerator.register(0).unwrap();
    let mut next = async || within(PATIENCE, enumerator.poll()).await.unwrap();
    let sizes = |event| match event {
        EnumeratorEvent::Send { update, .. } => (update.removed().len(), update.added().len()),
        other => panic!("{other:?}"),
    };
    assert_eq!(sizes(next().await), (0, 1));

    kafka.delete_topic(&topic).await;
    kafka.create_topic(&topic, 2, &[]).await;
    assert_eq!(next().await, EnumeratorEvent::TopicRecreated(topic.clone()));
    assert_eq!([sizes(next().await), sizes(next().await)], [(1, 0), (0, 2)]);

    kafka.delete_topic(&topic).await;
    assert_eq!(next().await, EnumeratorEvent::TopicRemoved(topic.clone()));
    assert_eq!(sizes(next().await), (2, 0));
    assert_eq!(enumerator.snapshot().splits().len(), 0);
}

#[tokio::test]
async fn a_topic_recreated_under_a_reader_is_read_once_from_its_start() {
    let kafka = kafka().await;
    let ((client, _), topic) = (connect(kafka).await, kafka.topic(1).await);
    write(kafka, &topic, 0, 0..5).await;
    let mut readers = readers(source(&client, &topic).discovery_interval(10 * SOON)).await;
    let mut log = Log::default();
    log.count(&mut readers, 5).await;
    kafka.delete_topic(&topic).await;
    kafka.create_topic(&topic, 1, &[]).await;
    write(kafka, &topic, 0, 5..20).await;
    let mut assigned_again = false;
    while !assigned_again || log.values.last() != Some(&19) {
        match within(PATIENCE, readers[0].poll()).await {
            Ok(Event::Assigned(_)) => assigned_again = true,
            Ok(event) => log.note(&event),
            Err(error) => assert_eq!(error.kind(), ErrorKind::UnknownTopic, "{error}"),
        }
    }
    assert_eq!(
        (log.values, log.lost),
        (Vec::from_iter(0..20), vec![tp(&topic, 0)])
    );
}

#[tokio::test]
async fn a_reader_whose_client_still_remembers_the_old_topic_keeps_its_split_of_the_new_one() {
    let kafka = kafka().await;
    let ((coordinator, _), (worker, _)) = (connect(kafka).await, connect(kafka).await);
    let topic = kafka.topic(1).await;
    let producer = handover::Producer::builder(&worker).build().unwrap();
    let _keeps_it_cached = producer.topic(&topic).await.unwrap();
    kafka.delete_topic(&topic).await;
    kafka.create_topic(&topic, 1, &[]).await;
    write(kafka, &topic, 0, 0..5).await;

    let mut enumerator = source(&coordinator, &topic)
        .stop(Offsets::Latest)
        .build_enumerator()
        .unwrap();
    enumerator.register(0).unwrap();
    let mut reader = source(&worker, &topic).build_reader().unwrap();
    reader.apply(next_update(&mut enumerator).await);
    assert_eq!(drain(vec![reader], |_| {}).await.values, [0, 1, 2, 3, 4]);
}

#[tokio::test]
async fn discovery_outlasts_an_outage_longer_than_the_api_timeout() {
    let kafka = kafka().await;
    let (id, topic) = (unique("outage"), kafka.topic(1).await);
    let client = Client::builder(kafka.bootstrap())
        .client_id(&id)
        .api_timeout(Duration::from_secs(1));
    let client =
        protocol_tests::eventually_some(PATIENCE, async || client.clone().connect().await.ok())
            .await;
    write(kafka, &topic, 0, 0..3).await;
    let outage = kafka.proxy().on(&id).api(ApiKey::ListOffsets);
    let outage = outage.inject(Fault::Reject(ErrorCode::LEADER_NOT_AVAILABLE));
    let mut reading = Box::pin(read_all(source(&client, &topic).stop(Offsets::Latest)));
    assert!(
        tokio::time::timeout(Duration::from_millis(2500), &mut reading)
            .await
            .is_err()
    );
    drop(outage);
    assert_eq!(reading.await, [0, 1, 2]);
}

#[tokio::test]
async fn a_topic_that_becomes_forbidden_is_an_error_and_keeps_its_splits() {
    let kafka = kafka().await;
    let ((client, id), topic) = (connect(kafka).await, kafka.topic(1).await);
    let builder = Source::builder(&client, Subscription::pattern(&topic).unwrap());
    let mut enumerator = builder.discovery_interval(SOON).build_enumerator().unwrap();
    enumerator.register(0).unwrap();
    within(PATIENCE, enumerator.poll()).await.unwrap();
    let _forbidden =
        kafka
            .proxy()
            .on(&id)
            .rewrite(|request: &MetadataRequest, reply| match request.topics {
                None => reply.topics.clear(),
                Some(_) => (reply.topics.iter_mut())
                    .for_each(|t| t.error_code = ErrorCode::TOPIC_AUTHORIZATION_FAILED.get()),
            });
    let error = within(PATIENCE, enumerator.poll()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Authorization, "{error}");
    assert_eq!(enumerator.snapshot().splits().len(), 1);
}
