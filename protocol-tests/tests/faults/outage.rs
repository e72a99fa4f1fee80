//! Every broker goes away, and comes back somewhere else.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use handover::{Client, ErrorCode};
use kafka_protocol::messages::MetadataRequest;
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::raw::text;
use protocol_tests::{Cluster, PATIENCE, Port, eventually};

use crate::support::{Subject, expect, round_trip, steady_cluster, write};

/// A client whose seed is a name that leads to `front`, with a count of its lookups of any address.
/// There is one lookup for each attempt to connect, and the first one fails.
async fn behind(front: &Port) -> (Subject, Arc<AtomicUsize>) {
    let lookups = Arc::new(AtomicUsize::new(0));
    let count = lookups.clone();
    let builder = Client::builder(format!("seed.test:{}", front.number()));
    let builder = builder.resolver(move |_, port| match count.fetch_add(1, SeqCst) {
        0 => Err(io::Error::other("no such host yet")),
        _ => Ok(vec![SocketAddr::from(([127, 0, 0, 1], port))]),
    });
    (Subject::connect(builder).await, lookups)
}

#[tokio::test]
async fn the_client_idles_through_an_outage_and_finds_moved_brokers_through_its_seed() {
    let kafka = Cluster::builder().start().await;
    let (topic, front) = (kafka.topic(20).await, Port::reserve());
    let door = kafka.door(&front, 1);
    let (subject, attempts) = behind(&front).await;
    let producer = subject.producer();
    let mut consumer = subject.consumer(&topic);
    let (start, stop) = (handover::Start::Earliest, handover::Stop::Never);
    consumer.assign_topic(&topic, start, stop).await.unwrap();
    let _in_use = producer.topic(&topic).await.unwrap();
    round_trip(&producer, &mut consumer, &topic, 0..10).await;

    kafka.stop(1).await;
    drop(door);
    let _old_address = kafka.readdress(1);
    let (began, before) = (Instant::now(), attempts.load(SeqCst));
    let outage = async {
        // Six doublings take each backoff to its cap. From there on, the metadata worker tries two
        // addresses about once a second, and the producer and the consumer one each.
        eventually(PATIENCE, async || attempts.load(SeqCst) - before >= 26).await;
        kafka.restart(1).await;
        let made = attempts.load(SeqCst) - before;
        let allowed = 4 * (6 + 2 * began.elapsed().as_secs() as usize);
        assert!(made < allowed, "{made} attempts to connect");
        kafka.door(&front, 1)
    };
    let ((), _door) = tokio::join!(write(&producer, &topic, 10..20), outage);
    expect(&mut consumer, 10..20).await;
}

#[tokio::test]
async fn a_broker_can_send_the_client_back_to_its_seeds() {
    let (kafka, _turn) = steady_cluster().await;
    eventually(PATIENCE, async || goes_back_to_its_seed(kafka).await).await;
}

/// False if a broker was so slow that the client may have turned to another unasked.
async fn goes_back_to_its_seed(kafka: &Cluster) -> bool {
    let (topic, front) = (kafka.topic(1).await, Port::reserve());
    let (door, began) = (kafka.door(&front, 3), Instant::now());
    let subject = Subject::connect(Client::builder(front.to_string())).await;
    let (producer, mut consumer) = (subject.producer(), subject.consumer(&topic));
    round_trip(&producer, &mut consumer, &topic, 0..10).await;

    // Every known broker answers, and the seed now leads to the one that will give metadata.
    drop(door);
    let _door = kafka.door(&front, 2);
    let metadata = || kafka.proxy().on(&subject.id).api(ApiKey::Metadata);
    let told = metadata().filter(|seen| seen.broker != 2);
    let told = told.inject(Fault::Reject(ErrorCode::REBOOTSTRAP_REQUIRED));
    let before = subject.targets(kafka, ApiKey::Metadata).len();
    let described = subject.client.metadata(&[&topic]).await.unwrap();

    let asked = subject.targets(kafka, ApiKey::Metadata).split_off(before);
    if asked != [3, 2] && began.elapsed() >= Duration::from_secs(2) {
        return false;
    }
    assert_eq!(described.brokers().len(), 3);
    assert_eq!((told.hits(), asked), (1, vec![3, 2]));
    round_trip(&producer, &mut consumer, &topic, 10..20).await;
    true
}

#[tokio::test]
async fn another_cluster_at_the_same_addresses_is_refused() {
    let (kafka, _turn) = steady_cluster().await;
    let (topic, subject) = (kafka.topic(1).await, Subject::of(kafka).await);
    let mut consumer = subject.consumer(&topic);
    round_trip(&subject.producer(), &mut consumer, &topic, 0..10).await;

    let replies = kafka.proxy().on(&subject.id);
    let _rule =
        replies.rewrite(|_: &MetadataRequest, reply| reply.cluster_id = Some(text("other")));
    kafka.proxy().cut(&subject.id, None);
    eventually(PATIENCE, async || {
        let error = consumer.poll().await.unwrap_err().to_string();
        error.contains("other") && error.contains(kafka.id())
    })
    .await;
}
