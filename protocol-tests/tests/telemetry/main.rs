//! Metrics that are pushed to the broker (KIP-714), as its plugin decodes them.

mod bed;

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use handover::{Client, ErrorCode, Event, GroupConsumer};
use kafka_protocol::messages::{
    ApiVersionsRequest, GetTelemetrySubscriptionsRequest as Get, PushTelemetryRequest as Push,
    PushTelemetryResponse,
};
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{CapturedLog, PATIENCE, eventually, kafka, unique, within};

use crate::bed::{Bed, PREFIX};

const SENT: &str = "producer.record.send.total";

#[tokio::test]
async fn the_standard_metrics_arrive_under_the_instance_id_and_end_with_the_client() {
    let bed = Bed::new("*", 200).await;
    let client = bed.client().await;
    let instance = client.instance_id().unwrap();
    let writes = bed.kafka.proxy().on(&bed.id).api(ApiKey::Produce);
    let _slow = writes.inject(Fault::DelayReply(Duration::from_millis(300)));
    bed.write(&client, 70).await;
    let member = GroupConsumer::builder(&client, &bed.id).topics([&bed.topic]);
    let (mut member, mut read) = (member.build().unwrap(), 0);
    while read < 70 {
        if let Event::Records(batch) = within(PATIENCE, member.poll()).await.unwrap() {
            read += batch.len();
        }
    }
    member.commit().await.unwrap();
    let assigned = || bed.values("consumer.coordinator.assigned.partitions").pop();
    eventually(PATIENCE, async || assigned() == Some(2.0)).await;
    member.close(PATIENCE).await.unwrap();
    let connections = client.stats().connections_opened();
    drop(client);
    bed.last_push().await;

    let points = bed.points("");
    let name = |point: &serde_json::Value| point["name"].as_str().unwrap().replace(PREFIX, "");
    let names = BTreeSet::from_iter(points.iter().map(name));
    for (stem, ends) in [
        ("producer.connection.creation", "rate total"),
        ("producer.node.request.latency", "avg max"),
        ("producer.produce.throttle.time", "avg max"),
        ("producer.record.queue.time", "avg max"),
        ("consumer.connection.creation", "rate total"),
        ("consumer.node.request.latency", "avg max"),
        ("consumer.coordinator.commit.latency", "avg max"),
        ("consumer.coordinator.rebalance.latency", "avg max total"),
        ("consumer.fetch.manager.fetch.latency", "avg max"),
    ] {
        for end in ends.split(' ') {
            assert!(names.contains(&format!("{stem}.{end}")), "{stem}.{end}");
        }
    }
    assert!(bed.pushes().iter().all(|push| push["instance"] == instance));
    assert_eq!(bed.sum(SENT), 70.0);
    assert_eq!(
        bed.sum("consumer.fetch.manager.records.consumed.total"),
        70.0
    );
    assert!((2.0..=connections as f64).contains(&bed.sum("consumer.connection.creation.total")));
    assert!(bed.sum("consumer.coordinator.rebalance.latency.total") > 0.0);
    let slowest = &bed.points("producer.node.request.latency.max")[0];
    assert!((300.0..60_000.0).contains(&slowest["value"].as_f64().unwrap()));
    assert_eq!(
        (&slowest["kind"], &slowest["labels"][0]),
        (&"GAUGE".into(), &"node_id=1".into())
    );

    let totals = bed.points(SENT);
    assert_eq!(totals[0]["kind"], "AGGREGATION_TEMPORALITY_DELTA");
    assert!(
        totals
            .windows(2)
            .all(|pair| pair[0]["time"] == pair[1]["start"])
    );
    let pushed = SystemTime::UNIX_EPOCH + Duration::from_nanos(totals[0]["time"].as_u64().unwrap());
    assert!(pushed.elapsed().unwrap() < PATIENCE * 5);
    // The broker refuses a push that comes before its time.
    for seen in bed.kafka.proxy().requests(&bed.id, ApiKey::PushTelemetry) {
        assert!(
            seen.reply::<Push>()
                .is_none_or(|reply| reply.error_code == 0)
        );
    }
}

#[tokio::test]
async fn totals_can_be_cumulative_in_any_codec() {
    for (accepted, used) in [
        (&[][..], 0),
        (&[99, 1], 1),
        (&[2], 2),
        (&[3, 4], 3),
        (&[4], 4),
    ] {
        let bed = Bed::new("org.apache.kafka.producer.record.send.", 100).await;
        let _rule = bed
            .kafka
            .proxy()
            .on(&bed.id)
            .rewrite(move |_: &Get, reply| {
                reply.delta_temporality = false;
                reply.accepted_compression_types = accepted.into();
            });
        let client = bed.client().await;
        for total in [5.0, 10.0] {
            bed.write(&client, 5).await;
            eventually(PATIENCE, async || bed.values(SENT).pop() == Some(total)).await;
        }
        let totals = bed.points(SENT);
        assert_eq!(totals[0]["kind"], "AGGREGATION_TEMPORALITY_CUMULATIVE");
        assert!(
            totals
                .iter()
                .all(|total| total["start"] == totals[0]["start"])
        );
        let pushes = bed.kafka.proxy().requests(&bed.id, ApiKey::PushTelemetry);
        assert_eq!(pushes[0].request::<Push>().compression_type, used);
    }
}

#[tokio::test]
async fn subscriptions_change_and_pushes_fail_without_losing_a_count() {
    let bed = Bed::new("", 100).await;
    let client = bed.client().await;
    bed.write(&client, 3).await;
    assert!(bed.pushes().is_empty());

    bed.subscribe(&format!("{PREFIX}{SENT}"), 100).await;
    eventually(PATIENCE, async || bed.sum(SENT) == 3.0).await;
    let requests = || bed.kafka.proxy().on(&bed.id);
    let refusal = |code: ErrorCode| {
        requests()
            .answer(move |_: &Push| PushTelemetryResponse::default().with_error_code(code.get()))
    };
    for code in [
        ErrorCode::UNKNOWN_SERVER_ERROR,
        ErrorCode::THROTTLING_QUOTA_EXCEEDED,
    ] {
        let rule = refusal(code);
        bed.write(&client, 3).await;
        rule.await_hits(rule.hits() + 2).await;
    }
    eventually(PATIENCE, async || bed.sum(SENT) == 9.0).await;
    let cut = requests().api(ApiKey::PushTelemetry).times(1);
    cut.inject(Fault::CutAfter).await_hits(1).await;
    let only = format!("{PREFIX}{SENT}");
    assert!(bed.points("").iter().all(|point| point["name"] == only));

    bed.subscribe("org.apache.kafka.producer.", 150).await;
    bed.write(&client, 3).await;
    eventually(PATIENCE, async || bed.sum(SENT) == 12.0).await;
    eventually(PATIENCE, async || {
        !bed.points("producer.connection").is_empty()
    })
    .await;
    let instance = client.instance_id().unwrap();
    assert!(bed.pushes().iter().all(|push| push["instance"] == instance));
}

#[tokio::test]
async fn metrics_that_cannot_be_pushed_are_logged_and_leave_the_client_healthy() {
    let bed = Bed::new("*", 100).await;
    let tight = bed.kafka.proxy().on(&bed.id);
    let _tight = tight.rewrite(|_: &Get, reply| reply.telemetry_max_bytes = 1);
    let log = CapturedLog::start();
    let client = bed.builder().use_current_runtime(true);
    let client = client.connect().await.unwrap();
    eventually(PATIENCE, async || {
        log.text().contains("telemetry.max.bytes is 1")
    })
    .await;
    assert!(client.health().is_working() && bed.pushes().is_empty());
}

#[tokio::test]
async fn the_last_push_carries_the_rest_and_a_silent_broker_holds_nothing_up() {
    let bed = Bed::new("*", 300_000).await;
    let client = bed.client().await;
    bed.write(&client, 4).await;
    let pushes = bed.kafka.proxy().on(&bed.id).api(ApiKey::PushTelemetry);
    let _never_answered = pushes.inject(Fault::DropReply);
    drop(client);
    bed.last_push().await;
    assert_eq!(bed.values(SENT), [4.0]);
    let closed = async || bed.kafka.proxy().open_connections(&bed.id) == 0;
    eventually(Duration::from_secs(7), closed).await;
}

#[tokio::test]
async fn nothing_is_sent_when_it_is_off_or_the_broker_has_no_plugin() {
    let (bed, plain, id) = (Bed::new("*", 100).await, kafka().await, unique("plain"));
    let off = bed.builder().push_metrics(false);
    let on = Client::builder(plain.bootstrap()).client_id(&id);
    for (builder, kafka, id, offered) in [(off, bed.kafka, &bed.id, true), (on, plain, &id, false)]
    {
        let client = builder.connect().await.unwrap();
        // The second is the first probe of an idle client, seconds later.
        let asked = || kafka.proxy().requests(id, ApiKey::Metadata).len();
        eventually(PATIENCE, async || asked() >= 2).await;
        let log = kafka.proxy().log(id);
        let apis = log[0].reply::<ApiVersionsRequest>().unwrap().api_keys;
        assert_eq!(
            apis.iter()
                .any(|api| api.api_key == ApiKey::PushTelemetry as i16),
            offered
        );
        assert!(log[1..].iter().all(|seen| seen.api == ApiKey::Metadata));
        assert_eq!(client.instance_id(), None);
    }
}
