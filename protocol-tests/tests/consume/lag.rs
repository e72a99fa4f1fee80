//! Lag is true while nothing is fetched, or else unknown.

use std::time::Instant;

use handover::{GroupConsumer, Start, Stop};
use protocol_tests::eventually;
use protocol_tests::proxy::Fault;

use super::*;

#[tokio::test]
async fn lag_grows_while_a_partition_is_paused_or_its_reader_is_not_polled() {
    let scene = Scene::new(1).await;
    scene.fill(0..1, 0..5).await;
    let (client, partition) = (scene.client().await, scene.partition(0));
    let mut busy = scene.consumer().await;
    busy.assign(partition.clone(), Start::Earliest, Stop::Never);
    next_records(&mut busy).await;
    let member = GroupConsumer::builder(&client, &scene.id).topics([&scene.topic]);
    let mut member = member.build().unwrap();
    while member.lag(&partition) != Some(0) {
        within(PATIENCE, member.poll()).await.unwrap();
    }
    member.pause(&partition);
    member.poll_blocking(Default::default()).unwrap();

    // The first rounds may still meet a fetch, until the buffers are full.
    for end in [10, 15, 20, 25] {
        scene.fill(0..1, end - 5..end).await;
        let lag = end as u64 - 5;
        eventually(PATIENCE, async || {
            let in_stats = client.stats().lag().get(&partition).copied();
            [member.lag(&partition), in_stats, busy.lag(&partition)] == [Some(lag); 3]
        })
        .await;
    }
}

#[tokio::test]
async fn lag_is_unknown_while_the_leader_is_silent() {
    let scene = Scene::new(1).await;
    scene.fill(0..1, 0..5).await;
    let (client, partition) = (scene.client().await, scene.partition(0));
    let mut consumer = Consumer::builder(&client).build().unwrap();
    consumer.assign(partition.clone(), Start::Earliest, Stop::Never);
    let before = Instant::now();
    next_records(&mut consumer).await;
    assert_eq!(consumer.lag(&partition), Some(0));

    let frozen = scene.kafka.proxy().on(&scene.id).inject(Fault::HoldRequest);
    frozen.await_hits(1).await;
    scene.fill(0..1, 5..8).await;
    let written = Instant::now();
    eventually(PATIENCE, async || consumer.lag(&partition).is_none()).await;
    let stats = client.stats();
    assert!(stats.lag().is_empty());
    let since = consumer.lag_unknown_since(&partition).unwrap();
    assert!((before..written).contains(&since));
    assert_eq!(stats.lag_unknown_since()[&partition], since);

    drop(frozen);
    eventually(PATIENCE, async || consumer.lag(&partition) == Some(3)).await;
    assert_eq!(consumer.lag_unknown_since(&partition), None);
}
