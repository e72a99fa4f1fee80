use std::io;
use std::time::Duration;

use handover::ErrorCode;
use kafka_protocol::messages::*;
use protocol_tests::proxy::{ApiKey, Fault, OLD_VERSIONS};
use protocol_tests::raw::{self, topic_name};
use protocol_tests::{Cluster, PATIENCE, Process, eventually, kafka, metadata_request, unique};

async fn metadata(kafka: &Cluster, id: &str, topic: &str) -> io::Result<MetadataResponse> {
    raw::call(&kafka.bootstrap(), id, 8, &metadata_request(&[topic])).await
}

/// A request whose effect shows whether the broker saw it.
async fn delete(kafka: &Cluster, id: &str, topic: &str) -> io::Result<DeleteTopicsResponse> {
    let request = DeleteTopicsRequest::default()
        .with_topic_names(vec![topic_name(topic)])
        .with_timeout_ms(50_000);
    raw::call(&kafka.bootstrap(), id, 3, &request).await
}

#[tokio::test]
async fn a_rule_applies_only_to_its_client_and_turns() {
    let (kafka, id) = (kafka().await, unique("client"));
    let (topic, code) = (kafka.topic(1).await, ErrorCode::LEADER_NOT_AVAILABLE);
    let second = kafka.proxy().on(&id).skip(1).times(1);
    let rule = second.inject(Fault::Reject(code));
    let mut codes = Vec::new();
    for client in [&id, "other", &id, &id] {
        codes.push(metadata(kafka, client, &topic).await.unwrap().topics[0].error_code);
    }
    assert_eq!((codes, rule.hits()), (vec![0, 0, code.get(), 0], 1));

    let log = kafka.proxy().requests(&id, ApiKey::Metadata);
    assert_eq!(log.len(), 3);
    let advertised = &log[0].reply::<MetadataRequest>().unwrap().brokers[0];
    assert_eq!(format!("127.0.0.1:{}", advertised.port), kafka.bootstrap());
}

#[tokio::test]
async fn cuts_differ_in_whether_the_broker_acted() {
    let (kafka, id) = (kafka().await, unique("client"));
    for (fault, acted) in [
        (Fault::CutBefore, false),
        (Fault::CutMidRequest, false),
        (Fault::CutAfter, true),
        (Fault::CutMidReply, true),
    ] {
        let topic = kafka.topic(1).await;
        let _rule = kafka.proxy().on(&id).inject(fault);
        delete(kafka, &id, &topic).await.unwrap_err();
        let again = delete(kafka, "other", &topic).await.unwrap();
        assert_eq!(again.responses[0].error_code != 0, acted, "{fault:?}");
    }
}

#[tokio::test]
async fn a_held_request_arrives_after_its_client_gave_up() {
    let (kafka, id) = (kafka().await, unique("client"));
    let topic = kafka.topic(1).await;
    let rule = kafka.proxy().on(&id).inject(Fault::HoldRequest);
    tokio::select! {
        reply = delete(kafka, &id, &topic) => panic!("{reply:?}"),
        () = rule.await_hits(1) => {}
    }
    assert_eq!(kafka.partitions(&topic).await.len(), 1);
    drop(rule);
    kafka.await_partitions(&topic, <[_]>::is_empty).await;
    eventually(PATIENCE, async || kafka.proxy().open_connections(&id) == 0).await;
}

#[tokio::test]
async fn silent_faults_leave_the_connection_open_and_unanswered() {
    let kafka = kafka().await;
    use Fault::*;
    for fault in [BlackHole, DropRequest, DropReply, HoldReply, HoldMidReply] {
        let id = unique("client");
        let rule = kafka.proxy().on(&id).inject(fault);
        let mut reply = Box::pin(metadata(kafka, &id, "none"));
        let quiet = async {
            rule.await_hits(1).await;
            tokio::time::sleep(Duration::from_millis(100)).await;
        };
        tokio::select! {
            reply = &mut reply => panic!("{fault:?}: {reply:?}"),
            () = quiet => {}
        }
        kafka.proxy().cut(&id, Option::None);
        reply.await.unwrap_err();
    }
}

#[tokio::test]
async fn replies_can_be_rewritten() {
    let (kafka, id) = (kafka().await, unique("client"));
    let scope = kafka.proxy().on(&id);
    let _rule = scope.rewrite(|_: &MetadataRequest, reply| reply.brokers[0].port = 7);
    let reply = metadata(kafka, &id, "none").await.unwrap();
    assert_eq!(reply.brokers[0].port, 7);
}

#[tokio::test]
async fn librdkafka_follows_old_versions_and_injected_errors() {
    let (kafka, id) = (kafka().await, unique("client"));
    let (topic, proxy) = (kafka.topic(1).await, kafka.proxy());
    proxy.offer(&id, &[OLD_VERSIONS, &[(ApiKey::Produce, 5)]].concat());
    let rules = [ApiKey::Produce, ApiKey::ListOffsets, ApiKey::Fetch].map(|api| {
        let once = proxy.on(&id).api(api).times(1);
        once.inject(Fault::Reject(ErrorCode::NOT_LEADER_OR_FOLLOWER))
    });
    let kcat = async |arguments: &[&str], input: &str| {
        let mut kcat = std::process::Command::new("kcat");
        kcat.args(["-b", &kafka.bootstrap(), "-t", &topic]);
        kcat.args(["-X", &format!("client.id={id}")]);
        Process::run(kcat.args(arguments), input).await.success()
    };
    kcat(&["-P"], "once\n").await;
    assert_eq!(kcat(&["-C", "-e"], "").await, "once\n");
    assert_eq!(rules.map(|rule| rule.hits()), [1; 3]);
    let produced = proxy.requests(&id, ApiKey::Produce);
    let versions: Vec<_> = produced.iter().map(|seen| seen.version).collect();
    assert_eq!(versions, [5, 5]);
}
