//! Addresses that are wrong, and peers that stall.

use std::net::SocketAddr;
use std::time::Duration;

use handover::{ErrorKind, Message, Producer, Start, Stop};
use kafka_protocol::messages::{ApiKey, MetadataRequest};
use protocol_tests::proxy::Fault;
use protocol_tests::raw::text;
use protocol_tests::{Port, Shared, eventually_some};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

use super::*;

#[tokio::test]
async fn a_wrong_address_is_named_with_the_step_that_failed() {
    let closed = Port::reserve();
    let error = within(PATIENCE, Client::connect(closed.to_string()))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Network);
    assert!(error.to_string().contains(&closed.to_string()), "{error}");

    let unknown = Client::builder("broker.test:9092")
        .resolver(|_, _| Err(std::io::Error::other("no such host")));
    let error = within(PATIENCE, unknown.connect()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Dns);
    assert!(error.to_string().contains("broker.test:9092"), "{error}");
}

#[tokio::test]
async fn a_web_server_is_not_mistaken_for_a_huge_reply() {
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = server.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        let mut sockets = Vec::new();
        while let Ok((mut socket, _)) = server.accept().await {
            socket
                .write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")
                .await
                .unwrap();
            sockets.push(socket);
        }
    });
    let error = within(PATIENCE, Client::connect(address))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Protocol);
    assert!(error.to_string().contains("HTTP/1.1"), "{error}");
}

#[tokio::test]
async fn a_broker_that_advertises_an_ipv6_literal_is_read() {
    static IPV6: Shared = Shared::new(|kafka| kafka.listener("SIX", "PLAINTEXT", "::1"));
    let scene = Scene::on(IPV6.get().await, 1).await;
    scene.fill(0..1, 0..3).await;
    let client = Client::connect(scene.kafka.listener("SIX")).await.unwrap();
    assert!(
        client.metadata(&[]).await.unwrap().brokers()[0]
            .host()
            .contains(':')
    );
    let mut consumer = Consumer::builder(&client).build().unwrap();
    consumer.assign(scene.partition(0), Start::Earliest, Stop::Latest);
    assert_eq!(drain(&mut consumer).await[&0], [0, 1, 2]);
}

#[tokio::test]
async fn every_address_of_a_name_and_every_seed_is_tried() {
    let scene = Scene::new(1).await;
    let (closed, silent) = (
        Port::reserve(),
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
    );
    let seeds = format!(
        "{closed},{},{}",
        silent.local_addr().unwrap(),
        scene.kafka.bootstrap()
    );
    let dual_stack = |_: &str, port| {
        Ok(vec![
            SocketAddr::from(([0, 0, 0, 0, 0, 0, 0, 1], port)),
            ([127, 0, 0, 1], port).into(),
        ])
    };
    let client = Client::builder(seeds)
        .connect_timeout(2 * PATIENCE)
        .resolver(dual_stack)
        .connect();
    let client = within(PATIENCE, client).await.unwrap();
    assert_eq!(
        client.metadata(&[&scene.topic]).await.unwrap().topics()[0].name(),
        scene.topic
    );
}

#[tokio::test]
async fn the_resolver_can_lead_an_advertised_address_to_another_port() {
    let (scene, closed, tunnel) = (Scene::new(1).await, Port::reserve(), Port::reserve());
    scene.fill(0..1, 0..3).await;
    let _door = scene.kafka.door(&tunnel, 1);
    let (advertised, entrance) = (closed.number(), tunnel.number());
    let replies = scene.kafka.proxy().on(&scene.id);
    let _private = replies.rewrite(move |_: &MetadataRequest, reply| {
        for broker in &mut reply.brokers {
            (broker.host, broker.port) = (text("private.test"), advertised.into());
        }
    });
    let client = scene.builder().resolver(move |host, port| {
        let tunnelled = (host, port) == ("private.test", advertised);
        Ok(vec![SocketAddr::from((
            [127, 0, 0, 1],
            if tunnelled { entrance } else { port },
        ))])
    });
    let mut consumer = Consumer::builder(&client.connect().await.unwrap())
        .build()
        .unwrap();
    consumer.assign(scene.partition(0), Start::Earliest, Stop::Latest);
    assert_eq!(drain(&mut consumer).await[&0], [0, 1, 2]);
}

#[tokio::test]
async fn a_peer_that_accepts_and_says_nothing_times_out() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let builder = Client::builder(silent.local_addr().unwrap().to_string())
        .connect_timeout(Duration::from_millis(200));
    assert_eq!(
        within(PATIENCE, builder.connect())
            .await
            .unwrap_err()
            .kind(),
        ErrorKind::Timeout
    );
}

#[tokio::test]
async fn a_connection_that_goes_silent_at_any_stage_is_replaced() {
    let scene = Scene::new(1).await;
    scene.fill(0..1, 0..50).await;
    let limit = Duration::from_secs(1);
    let client = scene
        .builder()
        .request_timeout(limit)
        .connect_timeout(3 * limit);
    let client = eventually_some(PATIENCE, async || client.clone().connect().await.ok()).await;
    let rules = [
        (ApiKey::ApiVersions, Fault::BlackHole),
        (ApiKey::Metadata, Fault::BlackHole),
        (ApiKey::ListOffsets, Fault::BlackHole),
        (ApiKey::Fetch, Fault::BlackHole),
        (ApiKey::Fetch, Fault::HoldMidReply),
    ]
    .map(|(api, fault)| {
        scene
            .kafka
            .proxy()
            .on(&scene.id)
            .api(api)
            .times(1)
            .inject(fault)
    });
    let mut consumer = Consumer::builder(&client).build().unwrap();
    consumer.assign(scene.partition(0), Start::Earliest, Stop::Latest);
    assert_eq!(drain(&mut consumer).await[&0], offsets(0..50));
    assert!(rules.iter().all(|rule| rule.hits() == 1));
}

#[tokio::test]
async fn a_peer_that_stops_reading_in_mid_request_times_out() {
    let scene = Scene::new(24).await;
    let client = scene
        .builder()
        .request_timeout(Duration::from_secs(3))
        .connect()
        .await
        .unwrap();
    // More than the socket buffers hold is queued behind the request at which reading stops.
    let producer = Producer::builder(&client)
        .max_request_bytes(8 << 20)
        .buffer_bytes(64 << 20)
        .build()
        .unwrap();
    let topic = producer.topic(&scene.topic).await.unwrap();
    let rule = scene
        .kafka
        .proxy()
        .on(&scene.id)
        .api(ApiKey::Produce)
        .times(1)
        .inject(Fault::BlackHole);
    let value = vec![7; 900_000];
    for partition in 0..24 {
        topic
            .send(Message::new().value(&value).partition(partition))
            .await
            .unwrap();
    }
    within(PATIENCE, producer.flush()).await.unwrap();
    assert_eq!(rule.hits(), 1);
    assert_eq!(
        scene
            .kafka
            .end_offsets(&scene.topic, handover::Isolation::ReadCommitted)
            .await,
        [1; 24]
    );
}

#[tokio::test]
async fn retries_are_paced_when_connections_drop_and_when_the_topic_is_deleted() {
    const WINDOW: Duration = Duration::from_secs(4);
    async fn keep_polling(consumer: &mut Consumer) -> ! {
        loop {
            let _ = consumer.poll().await;
        }
    }
    for deleted in [false, true] {
        let scene = Scene::new(3).await;
        scene.fill(0..1, 0..1).await;
        let mut consumer = scene.consumer().await;
        consumer
            .assign_topic(&scene.topic, Start::Earliest, Stop::Never)
            .await
            .unwrap();
        next_records(&mut consumer).await;
        let (proxy, began) = (scene.kafka.proxy(), std::time::Instant::now());
        let before = proxy.log(&scene.id).len();
        let _cut = (!deleted).then(|| proxy.on(&scene.id).inject(Fault::CutBefore));
        if deleted {
            scene.kafka.delete_topic(&scene.topic).await;
        }
        let _ = tokio::time::timeout(WINDOW, keep_polling(&mut consumer)).await;
        let requests = proxy.log(&scene.id).len() - before;
        let allowed = 40 + 8 * began.elapsed().as_secs() as usize;
        assert!(
            (1..allowed).contains(&requests),
            "{requests} requests; topic deleted: {deleted}"
        );
    }
}

/// The processor time of this thread, which Linux counts in hundredths of a second.
fn cpu_time() -> Duration {
    let stat = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
    let user_and_system = stat
        .rsplit_once(") ")
        .unwrap()
        .1
        .split(' ')
        .skip(11)
        .take(2);
    Duration::from_millis(
        user_and_system
            .map(|ticks| 10 * ticks.parse::<u64>().unwrap())
            .sum(),
    )
}

#[tokio::test(flavor = "current_thread")]
async fn a_broker_that_accepts_and_stays_silent_costs_few_requests_and_no_spinning() {
    let scene = Scene::new(1).await;
    scene.fill(0..1, 0..1).await;
    let limit = Duration::from_secs(1);
    let client = scene
        .builder()
        .use_current_runtime(true)
        .request_timeout(limit)
        .connect_timeout(limit);
    let client = eventually_some(PATIENCE, async || client.clone().connect().await.ok()).await;
    let mut consumer = Consumer::builder(&client).build().unwrap();
    consumer.assign(scene.partition(0), Start::Earliest, Stop::Never);
    next_records(&mut consumer).await;

    let (began, cpu_before) = (std::time::Instant::now(), cpu_time());
    let requests = || scene.kafka.proxy().on(&scene.id);
    let silence = requests().inject(Fault::BlackHole);
    let redials = requests().api(ApiKey::ApiVersions).inject(Fault::BlackHole);
    // At most two connections are tried at once, so these take several rounds of timeouts.
    tokio::select! {
        _ = async { loop { let _ = consumer.poll().await; } } => {}
        () = redials.await_hits(5) => {}
    }
    let (elapsed, cpu) = (began.elapsed(), cpu_time() - cpu_before);
    assert!(
        elapsed >= 2 * limit && cpu < elapsed / 5,
        "{cpu:?} of CPU in {elapsed:?}"
    );

    drop((silence, redials));
    scene.fill(0..1, 1..2).await;
    assert_eq!(next_records(&mut consumer).await, (0, vec![1]));
}

#[tokio::test]
async fn metadata_is_asked_only_for_the_topics_in_use() {
    let scene = Scene::new(1).await;
    scene.kafka.topic(1).await;
    let mut consumer = scene.consumer().await;
    consumer
        .assign_topic(&scene.topic, Start::Earliest, Stop::Latest)
        .await
        .unwrap();
    drain(&mut consumer).await;
    for seen in scene.kafka.proxy().requests(&scene.id, ApiKey::Metadata) {
        let request: MetadataRequest = seen.request();
        assert!(!request.allow_auto_topic_creation);
        assert!(
            request
                .topics
                .unwrap()
                .iter()
                .all(|topic| topic.name.as_ref().unwrap().as_str() == scene.topic)
        );
    }
}
