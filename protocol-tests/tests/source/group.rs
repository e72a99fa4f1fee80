use std::time::Duration;

use handover::align::Aligner;
use handover::time::{Activity, EventTime};
use handover::{Client, Event, GroupConsumer, GroupConsumerBuilder, GroupProtocol};
use protocol_tests::{PATIENCE, kafka, unique, within};

use crate::support::*;

fn member(client: &Client, group: &str, topic: &str) -> GroupConsumerBuilder {
    let builder = GroupConsumer::builder(client, group).topics([topic]);
    builder.heartbeat_interval(SOON).fetch_max_wait(SOON)
}

async fn poll_until(
    consumer: &mut GroupConsumer,
    log: &mut Log,
    done: impl Fn(&Log, &Event) -> bool,
) {
    within(PATIENCE, async {
        loop {
            let event = consumer.poll().await.unwrap();
            log.note(&event);
            if done(log, &event) {
                return;
            }
        }
    })
    .await;
}

fn is_assigned(_: &Log, event: &Event) -> bool {
    matches!(event, Event::Assigned(partitions) if !partitions.is_empty())
}

#[tokio::test]
async fn a_held_member_commits_and_rebalances_and_revoking_its_slowest_partition_fires_nothing() {
    let kafka = kafka().await;
    let ((client, _), topic, group) = (connect(kafka).await, kafka.topic(2).await, unique("group"));
    write(kafka, &topic, 0, 1000..3000).await;
    let aligner = Aligner::new(SOON);
    // Eager range assignment leaves nothing to chance about who is revoked: everything is.
    let builder = member(&client, &group, &topic)
        .protocol(GroupProtocol::Classic)
        .assignors([handover::Assignor::Range]);
    let timed = builder
        .clone()
        .event_time(EventTime::kafka_timestamp())
        .aligner(&aligner);
    let (mut first, mut log) = (timed.build().unwrap(), Log::default());
    poll_until(&mut first, &mut log, |log, _| !log.values.is_empty()).await;
    assert!(tokio::time::timeout(3 * SOON, first.poll()).await.is_err());
    assert_eq!(aligner.laggard().unwrap().partition(), Some(&tp(&topic, 1)));
    first.commit().await.unwrap();
    let one_batch = log.values.len();
    assert_eq!(
        kafka.committed(&group, &topic).await[&0].0,
        one_batch as i64
    );

    let mut second = builder.build().unwrap();
    let joining = tokio::spawn(async move {
        poll_until(&mut second, &mut Log::default(), is_assigned).await;
        second
    });
    poll_until(&mut first, &mut log, is_assigned).await;
    assert_eq!((log.values.len(), log.watermarks.len()), (one_batch, 0));
    assert_eq!(first.assignment().len(), 1);
    joining.await.unwrap();
}

#[tokio::test]
async fn a_members_watermarks_are_restored_on_assignment_and_start_over_on_a_rewind() {
    let kafka = kafka().await;
    let ((client, _), topic) = (connect(kafka).await, kafka.topic(2).await);
    write(kafka, &topic, 0, 0..1000).await;
    let builder = member(&client, &unique("group"), &topic).auto_commit(false);
    let mut consumer = builder
        .event_time(idling())
        .aligner(&Aligner::new(SOON))
        .build()
        .unwrap();
    poll_until(&mut consumer, &mut Log::default(), is_assigned).await;
    for _ in 0..2 {
        for (partition, watermark) in [(0, -5), (1, 300)] {
            assert!(consumer.restore_watermark(&tp(&topic, partition), watermark));
        }
        let mut log = Log::default();
        poll_until(&mut consumer, &mut log, |log, _| log.is_idle()).await;
        assert_eq!((log.watermarks[0], log.watermarks.last()), (-5, Some(&998)));
        assert_eq!((log.values.len(), log.late.len()), (1000, 0));
        let empty = consumer.time_progress(&tp(&topic, 1)).unwrap();
        assert_eq!(
            (empty.watermark(), empty.activity()),
            (Some(300), Activity::Idle)
        );
        consumer.rewind().await.unwrap();
    }
}

#[tokio::test]
async fn a_member_that_is_given_no_partition_goes_idle_and_holds_nobody_back() {
    let kafka = kafka().await;
    let ((client, _), topic, group) = (connect(kafka).await, kafka.topic(1).await, unique("group"));
    let mut owner = member(&client, &group, &topic).build().unwrap();
    poll_until(&mut owner, &mut Log::default(), is_assigned).await;
    let polling = tokio::spawn(async move { while owner.poll().await.is_ok() {} });
    let aligner = Aligner::new(Duration::ZERO);
    let mut spare = member(&client, &group, &topic)
        .event_time(idling())
        .aligner(&aligner)
        .build()
        .unwrap();
    let mut log = Log::default();
    poll_until(&mut spare, &mut log, |log, _| log.is_idle()).await;
    assert!(
        spare.assignment().is_empty() && log.watermarks.is_empty() && aligner.laggard().is_none()
    );
    polling.abort();
}
