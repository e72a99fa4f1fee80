//! What `Client::health` and the log say while things are stuck.

use std::time::{Duration, Instant};

use handover::align::Aligner;
use handover::sink::Sink;
use handover::{
    Admin, Client, Consumer, ErrorCode, ErrorKind, Event, Health, Message, Start, Step, Stop, Tls,
    Transformer,
};
use kafka_protocol::messages::MetadataRequest;
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{
    CapturedLog, Cluster, PATIENCE, Port, Process, eventually, eventually_some, example, unique,
    within,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{Subject, expect, expect_member, first, round_trip, steady_cluster, write};

/// The 15 s that the manual promises, and some for a busy machine.
const NOTICED: Duration = Duration::from_secs(22);

async fn stuck(client: &Client, words: &str) -> Health {
    eventually_some(PATIENCE, async || {
        Some(client.health()).filter(|health| health.to_string().contains(words))
    })
    .await
}

async fn works(client: &Client) {
    eventually(PATIENCE, async || client.health().is_working()).await;
}

#[tokio::test]
async fn a_service_starts_before_its_cluster_and_notices_when_it_freezes_or_dies() {
    let kafka = Cluster::builder().start().await;
    let (input, output) = (kafka.topic(1).await, kafka.topic(1).await);
    let (id, address) = (unique("early"), kafka.bootstrap());
    kafka.stop(1).await;

    // Every limit passes several times over before the cluster is up.
    let builder = Client::builder(address).client_id(&id);
    let hasty = builder.clone().api_timeout(Duration::from_millis(500));
    let hasty = hasty.connect_in_background().await.unwrap();
    assert!(!hasty.health().is_working());
    let error = Admin::new(&hasty).list_topics().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
    drop(hasty);

    let client = builder.api_timeout(Duration::from_secs(8));
    let client = client.connect_in_background().await.unwrap();
    let subject = Subject { id, client };
    let client = &subject.client;
    let (producer, mut member) = (subject.producer(), subject.member(&input));
    let outage = async {
        let is_long = |since: Instant| since.elapsed() >= Duration::from_secs(9);
        let health = eventually_some(PATIENCE, async || {
            Some(client.health()).filter(|health| health.since().is_some_and(is_long))
        })
        .await;
        assert!(
            health.to_string().starts_with("not working for "),
            "{health}"
        );
        assert_eq!(health.causes()[0].kind(), ErrorKind::Network, "{health}");
        kafka.restart(1).await;
    };
    let transform = async {
        let stage = Transformer::builder(client, unique("stage")).topics([&input]);
        let mut stage = stage.build().await.unwrap();
        let output = stage.topic(&output).await.unwrap();
        while stage
            .committed(&first(&input))
            .is_none_or(|at| at.offset() < 3)
        {
            let step = tokio::time::timeout(Duration::from_millis(200), stage.poll()).await;
            if let Ok(Step::Input(Event::Records(batch))) = step.map(Result::unwrap) {
                for record in &batch {
                    let copy = Message::new().value(record.value().unwrap());
                    stage.send(&output, copy).await.unwrap();
                }
            }
        }
        stage.close(PATIENCE).await.unwrap();
    };
    let read = async {
        let mut consumer = Consumer::builder(client).build().unwrap();
        let assigned = consumer.assign_topic(&output, Start::Earliest, Stop::Never);
        assigned.await.unwrap();
        expect(&mut consumer, 0..3).await;
    };
    let others = async {
        let aligner = Aligner::builder(client, unique("board"), Duration::from_secs(1));
        let (aligner, sink) = tokio::join!(
            aligner.build(),
            Sink::builder(client, unique("sink")).build()
        );
        drop((aligner.unwrap(), sink.unwrap()));
    };
    let (produce, join) = (
        write(&producer, &input, 0..3),
        expect_member(&mut member, 0..3),
    );
    within(PATIENCE * 2, async {
        tokio::join!(outage, produce, join, transform, read, others)
    })
    .await;
    member.close(PATIENCE).await.unwrap();
    producer.close(PATIENCE).await.unwrap();
    works(client).await;
    assert_eq!(
        client.metadata(&[]).await.unwrap().cluster_id(),
        Some(kafka.id())
    );

    let quiet_from = kafka.proxy().log(&subject.id).len();
    let probes = || kafka.proxy().log(&subject.id).split_off(quiet_from);
    eventually(PATIENCE, async || probes().len() >= 2).await;
    assert_eq!(client.health().to_string(), "working");
    assert!(probes().iter().all(|seen| seen.api == ApiKey::Metadata));

    let frozen_at = Instant::now();
    kafka.freeze(1);
    let health = within(NOTICED, stuck(client, "Cannot reach the cluster")).await;
    assert!(health.since() >= Some(frozen_at - Duration::from_secs(1)));
    kafka.thaw(1);
    works(client).await;
    kafka.kill(1);
    within(NOTICED, stuck(client, "TCP connection")).await;
}

#[tokio::test]
async fn wrong_settings_are_refused_without_a_cluster() {
    let closed = Port::reserve();
    let builder = || Client::builder(closed.to_string());
    for wrong in [
        Client::builder("no:port"),
        builder().tls(Tls::new().ca_file("no-such-file.pem")),
        builder().client_id("c".repeat(40_000)),
    ] {
        let error = wrong.connect_in_background().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config, "{error}");
    }
}

#[tokio::test]
async fn a_broker_that_is_needed_and_out_of_reach_is_logged_once_for_all_its_partitions() {
    let (kafka, _turn) = steady_cluster().await;
    let topic = unique("far");
    kafka.create_topic_on(&topic, &vec![vec![2]; 8], &[]).await;
    let log = CapturedLog::start();
    let builder = Client::builder(kafka.bootstrap()).use_current_runtime(true);
    let subject = Subject::connect(builder).await;
    let (client, producer) = (&subject.client, subject.producer());
    let mut consumer = Consumer::builder(client).build().unwrap();
    let assigned = consumer.assign_topic(&topic, Start::Earliest, Stop::Never);
    assigned.await.unwrap();
    round_trip(&producer, &mut consumer, &topic, 0..3).await;

    let began = Instant::now();
    let cut = kafka
        .proxy()
        .on(&subject.id)
        .broker(2)
        .inject(Fault::CutBefore);
    let outage = async {
        stuck(client, "Cannot read records").await;
        let health = stuck(client, "Cannot write records").await;
        assert_eq!(health.causes().len(), 2, "{health}");
        assert!(health.since() >= Some(began) && began.elapsed() >= Duration::from_secs(5));
        assert!(
            health
                .causes()
                .iter()
                .all(|c| c.partition().unwrap().topic() == topic)
        );
        eventually(PATIENCE, async || log.text().matches("WARN").count() >= 2).await;
        drop(cut);
    };
    tokio::join!(round_trip(&producer, &mut consumer, &topic, 3..6), outage);
    works(client).await;
    eventually(PATIENCE, async || {
        log.text().matches("no longer failing").count() == 2
    })
    .await;
    assert_eq!(log.text().matches("WARN").count(), 2);
}

#[tokio::test]
async fn stuck_writes_rebalances_and_partitions_are_named_until_they_recover() {
    let (kafka, _turn) = steady_cluster().await;
    let topic = kafka.topic(1).await;
    let writer = async |fault, words| {
        let (subject, topic) = (Subject::of(kafka).await, kafka.topic(1).await);
        let rule = kafka
            .proxy()
            .on(&subject.id)
            .api(ApiKey::Produce)
            .inject(fault);
        let (producer, client) = (subject.producer(), &subject.client);
        tokio::join!(write(&producer, &topic, 0..1), async {
            stuck(client, words).await;
            drop(rule);
        });
        works(client).await;
    };
    let refused = writer(
        Fault::Reject(ErrorCode::NOT_ENOUGH_REPLICAS),
        "min.insync.replicas",
    );
    let frozen = writer(Fault::HoldReply, "no reply to Produce so far");
    // Each join succeeds, so no single request fails twice in a row.
    let rebalancing = async {
        let subject = Subject::of(kafka).await;
        let syncs = kafka.proxy().on(&subject.id).api(ApiKey::SyncGroup);
        let rule = syncs.inject(Fault::Reject(ErrorCode::REBALANCE_IN_PROGRESS));
        let mut member = subject.member(&topic);
        let (assigned, ()) = tokio::join!(member.poll(), async {
            stuck(
                &subject.client,
                &format!("take part in group `{}`", subject.id),
            )
            .await;
            drop(rule);
        });
        assert!(matches!(assigned, Ok(Event::Assigned(_))), "{assigned:?}");
        works(&subject.client).await;
    };
    let leaderless = async {
        let subject = Subject::of(kafka).await;
        let replies = kafka.proxy().on(&subject.id);
        let rule = replies.rewrite(|_: &MetadataRequest, reply| {
            for topic in &mut reply.topics {
                topic.partitions[0].leader_id = (-1).into();
            }
        });
        let _idle = subject.producer().topic(&topic).await.unwrap();
        let health = stuck(&subject.client, "LEADER_NOT_AVAILABLE").await;
        assert_eq!(health.causes()[0].partition(), Some(&first(&topic)));
        drop(rule);
        within(NOTICED, works(&subject.client)).await;
    };
    let unknown = async {
        let (subject, topic) = (Subject::of(kafka).await, unique("late"));
        let lookups = kafka.proxy().on(&subject.id).api(ApiKey::Metadata);
        let rule = lookups.inject(Fault::Reject(ErrorCode::UNKNOWN_SERVER_ERROR));
        let mut member = subject.member(&topic);
        tokio::join!(expect_member(&mut member, 0..1), async {
            stuck(&subject.client, "Cannot look up a group's topics").await;
            drop(rule);
            stuck(&subject.client, "Cannot read a subscribed topic").await;
            kafka.create_topic(&topic, 1, &[]).await;
            write(&subject.producer(), &topic, 0..1).await;
        });
        works(&subject.client).await;
    };
    tokio::join!(refused, frozen, rebalancing, leaderless, unknown);
}

#[tokio::test]
async fn the_worker_example_is_ready_once_its_cluster_is() {
    let (kafka, _turn) = steady_cluster().await;
    let (topic, front, probe) = (kafka.topic(1).await, Port::reserve(), Port::reserve());
    let mut worker = example("worker").await;
    worker.args(["--topic", &topic, "--group", &topic]);
    worker.args([
        "--bootstrap",
        &front.to_string(),
        "--probe",
        &probe.to_string(),
    ]);
    let worker = Process::spawn(&worker);
    let ask = async || {
        let (mut socket, mut reply) = (TcpStream::connect(probe.to_string()).await?, String::new());
        socket.write_all(b"GET /ready HTTP/1.0\r\n\r\n").await?;
        socket.read_to_string(&mut reply).await.map(|_| reply)
    };
    let says = async |words: &[&str]| {
        let has_all = |reply: String| words.iter().all(|word| reply.contains(word));
        eventually(PATIENCE, async || ask().await.is_ok_and(has_all)).await;
    };
    says(&["503 Service", &front.to_string()]).await;
    let _door = kafka.door(&front, 1);
    says(&["200 OK"]).await;
    write(&Subject::of(kafka).await.producer(), &topic, 7..8).await;
    worker.line_with("@0 7").await;
}
