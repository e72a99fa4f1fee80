//! Fetch sessions and fairness.

use std::collections::BTreeSet;

use handover::{ErrorCode, Start, Stop};
use kafka_protocol::messages::{ApiKey, FetchRequest};
use protocol_tests::Shared;
use protocol_tests::proxy::Fault;

use super::*;

static NO_SESSIONS: Shared =
    Shared::new(|kafka| kafka.property("max.incremental.fetch.session.cache.slots", 0));
static ONE_SESSION: Shared =
    Shared::new(|kafka| kafka.property("max.incremental.fetch.session.cache.slots", 1));

fn fetches(scene: &Scene) -> Vec<FetchRequest> {
    scene
        .kafka
        .proxy()
        .requests(&scene.id, ApiKey::Fetch)
        .iter()
        .map(|seen| seen.request())
        .collect()
}

/// Gets one batch from each fetch.
async fn sipping(scene: &Scene, stop: Stop) -> Consumer {
    let mut consumer = Consumer::builder(&scene.client().await)
        .fetch_max_bytes(1)
        .build()
        .unwrap();
    consumer
        .assign_topic(&scene.topic, Start::Offset(0), stop)
        .await
        .unwrap();
    consumer
}

#[tokio::test]
async fn one_session_is_opened_and_later_fetches_carry_only_changes() {
    let scene = Scene::new(10).await;
    scene.fill(0..1, 0..100).await;
    let mut consumer = sipping(&scene, Stop::Never).await;
    while next_records(&mut consumer).await.1.last() != Some(&99) {}

    let fetches = fetches(&scene);
    let partitions = |fetch: &FetchRequest| {
        fetch
            .topics
            .iter()
            .map(|topic| topic.partitions.len())
            .sum::<usize>()
    };
    assert_eq!((fetches[0].session_epoch, partitions(&fetches[0])), (0, 10));
    assert!(fetches.len() > 5);
    assert!(
        fetches[1..]
            .iter()
            .all(|fetch| fetch.session_epoch > 0 && partitions(fetch) <= 1)
    );
}

#[tokio::test]
async fn a_lost_reply_or_a_session_error_leads_to_a_full_fetch_and_loses_nothing() {
    let scene = Scene::new(2).await;
    scene.fill(0..2, 0..100).await;
    let rule = |skip, fault| {
        scene
            .kafka
            .proxy()
            .on(&scene.id)
            .api(ApiKey::Fetch)
            .skip(skip)
            .times(1)
            .inject(fault)
    };
    let rules = [
        rule(2, Fault::CutAfter),
        rule(6, Fault::CutMidReply),
        scene
            .kafka
            .proxy()
            .on(&scene.id)
            .skip(10)
            .times(1)
            .rewrite::<FetchRequest>(|_, reply| {
                reply.error_code = ErrorCode::FETCH_SESSION_ID_NOT_FOUND.get();
                reply.responses.clear();
            }),
    ];
    let read = drain(&mut sipping(&scene, Stop::Latest).await).await;
    assert_eq!(read, [(0, offsets(0..100)), (1, offsets(0..100))].into());
    assert!(rules.iter().all(|rule| rule.hits() == 1));
    assert_eq!(
        fetches(&scene)
            .iter()
            .filter(|fetch| fetch.session_epoch == 0)
            .count(),
        4
    );
}

#[tokio::test]
async fn the_bytes_of_an_unassigned_partition_stop() {
    let scene = Scene::new(2).await;
    scene.fill(0..2, 0..300).await;
    let mut consumer = sipping(&scene, Stop::Latest).await;
    next_records(&mut consumer).await;
    consumer.unassign(&scene.partition(0));
    assert_eq!(drain(&mut consumer).await.keys().collect::<Vec<_>>(), [&1]);

    let log = scene.kafka.proxy().requests(&scene.id, ApiKey::Fetch);
    let forgot = log
        .iter()
        .position(|seen| {
            !seen
                .request::<FetchRequest>()
                .forgotten_topics_data
                .is_empty()
        })
        .unwrap();
    let replies = log[forgot..]
        .iter()
        .filter_map(|seen| seen.reply::<FetchRequest>());
    let served: BTreeSet<_> = replies
        .flat_map(|r| r.responses)
        .flat_map(|t| t.partitions)
        .map(|p| p.partition_index)
        .collect();
    assert_eq!(served, [1].into());
}

#[tokio::test]
async fn two_readers_share_a_broker_with_one_session_slot() {
    let scene = Scene::on(ONE_SESSION.get().await, 2).await;
    scene.fill(0..2, 0..100).await;
    let (mut first, mut second) = (
        sipping(&scene, Stop::Latest).await,
        sipping(&scene, Stop::Latest).await,
    );
    let expected: BTreeMap<_, _> = [(0, offsets(0..100)), (1, offsets(0..100))].into();
    assert_eq!(
        tokio::join!(drain(&mut first), drain(&mut second)),
        (expected.clone(), expected)
    );
}

#[tokio::test]
async fn one_backlog_does_not_starve_the_other_partitions_with_or_without_sessions() {
    for kafka in [kafka().await, NO_SESSIONS.get().await] {
        let scene = Scene::on(kafka, 10).await;
        scene.fill(0..1, 0..1000).await;
        scene.fill(1..10, 0..30).await;
        let mut consumer = sipping(&scene, Stop::Never).await;
        let mut served = BTreeSet::new();
        for _ in 0..20 {
            served.insert(next_records(&mut consumer).await.0);
        }
        assert_eq!(served.len(), 10);
    }
}
