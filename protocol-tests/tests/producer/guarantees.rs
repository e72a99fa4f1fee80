//! The settings that promise something: where keys go, how often to retry, how long to block.

use std::collections::BTreeSet;

use handover::{ErrorCode, ErrorKind, KeyHash};
use protocol_tests::proxy::Fault;
use protocol_tests::{Process, eventually, eventually_some};

use super::*;

/// The partitions that many records with one key go to.
fn spread(topic: &Topic, key: Option<&[u8]>) -> BTreeSet<i32> {
    let place = |_| topic.try_send(Message::new().optional_key(key)).unwrap();
    (0..50).map(place).map(|r| r.partition()).collect()
}

#[tokio::test]
async fn every_partitioner_places_keys_null_keys_and_empty_keys_as_librdkafka_does() {
    let bench = Bench::new(7).await;
    let partitioners = [
        ("consistent", KeyHash::Crc32Always),
        ("consistent_random", KeyHash::Crc32),
        ("murmur2", KeyHash::Murmur2Always),
        ("murmur2_random", KeyHash::Murmur2),
        ("fnv1a", KeyHash::Fnv1aAlways),
        ("fnv1a_random", KeyHash::Fnv1a),
        ("random", KeyHash::Random),
    ];
    let named = (0..20).map(|n| format!("{}é{n}", "k".repeat(n)));
    let keys: Vec<_> = named.map(Some).chain([None, Some(String::new())]).collect();
    for (name, _) in partitioners {
        let line = |key: &Option<String>| match key {
            Some(key) => format!("{key}:{name}\n").repeat(20),
            None => format!("{name}\n").repeat(20),
        };
        let mut kcat = bench.kafka.kcat();
        kcat.args(["-P", "-K:", "-t", &bench.topic])
            .args(["-X", &format!("partitioner={name}")])
            .args(["-X", "sticky.partitioning.linger.ms=0"]);
        let input: String = keys.iter().map(line).collect();
        Process::run(&kcat, input).await.success();
    }
    let records = bench.records().await;
    for (name, hash) in partitioners {
        let (_producer, topic) = bench.start(|p| unbatched(p).key_hash(hash)).await;
        for key in keys.iter().map(|key| key.as_deref().map(str::as_bytes)) {
            let same = |r: &&JavaRecord| r.text() == name && r.key.as_deref() == key;
            let theirs = records.iter().filter(same).filter_map(|r| r.partition);
            let (theirs, ours) = (BTreeSet::from_iter(theirs), spread(&topic, key));
            let both_spread = theirs.len() > 1 && ours.len() > 1;
            assert!(
                both_spread || theirs == ours,
                "{name}, {key:?}: {theirs:?}, {ours:?}"
            );
        }
    }
}

#[tokio::test]
async fn ignored_keys_follow_the_batch_as_in_java() {
    let bench = Bench::new(7).await;
    let keys: Vec<_> = (0..50).map(|number| number.to_string()).collect();
    let records = keys.iter().map(|k| JavaRecord::value("").key(k.as_str()));
    let (java, ignore) = (
        bench.kafka.java().await,
        ("partitioner.ignore.keys", "true"),
    );
    let records = Vec::from_iter(records);
    let theirs = java.produce(&bench.topic, &[ignore], &records).await;
    assert_eq!(BTreeSet::from_iter(theirs.iter().map(|at| at.0)).len(), 1);

    let (_producer, topic) = bench.start(|p| patient(p).key_hash(KeyHash::Ignored)).await;
    let place = |key| topic.try_send(Message::new().key(key)).unwrap().partition();
    assert_eq!(BTreeSet::from_iter(keys.iter().map(place)).len(), 1);
    let ignoring = |p| unbatched(p).key_hash(KeyHash::Ignored);
    let (_producer, topic) = bench.start(ignoring).await;
    assert_eq!(spread(&topic, Some(b"k")).len(), 7);
}

#[tokio::test]
async fn a_record_is_tried_once_more_than_its_retries_and_later_ones_go_on() {
    for (retries, fault, written) in [
        (0, Fault::CutAfter, true),
        (0, Fault::Reject(ErrorCode::NOT_ENOUGH_REPLICAS), false),
        (2, Fault::Reject(ErrorCode::NOT_ENOUGH_REPLICAS), false),
        (2, Fault::CutAfter, true),
    ] {
        let bench = Bench::new(1).await;
        let (producer, topic) = bench.start(|p| p.retries(retries)).await;
        let rule = bench.on_produce().inject(fault);
        send(&topic, 0, [0]).await;
        let error = within(PATIENCE, producer.flush()).await.unwrap_err();
        assert!(error.to_string().contains("`retries`"), "{error}");
        assert_eq!(error.may_be_written(), written);
        assert_eq!(bench.produce_requests(), retries + 1);
        drop(rule);
        send(&topic, 0, [1]).await;
        flush(&producer).await;
        assert_eq!(bench.numbers(0).await, [0, 1][usize::from(!written)..]);
        let clash = Producer::builder(&bench.client)
            .retries(0)
            .idempotence(true);
        assert_eq!(clash.build().unwrap_err().kind(), ErrorKind::Config);
    }
}

#[tokio::test]
async fn max_block_ends_the_wait_for_metadata_for_room_and_for_a_commit() {
    let bench = Bench::new(1).await;
    bench.kafka.transaction_coordinator(&bench.id).await;
    let builder = Producer::builder(&bench.client).transactional_id(&bench.id);
    let builder = builder.max_block(Duration::from_millis(200));
    let producer = unbatched(builder).buffer_bytes(4096).build().unwrap();
    let hold = |api| {
        let requests = bench.kafka.proxy().on(&bench.id).api(api);
        requests.inject(Fault::HoldReply)
    };
    let is_late = |error: &handover::Error| {
        error.kind() == ErrorKind::Timeout && error.to_string().contains("max.block.ms")
    };
    let held = hold(ApiKey::Metadata);
    assert!(is_late(&producer.topic(&bench.topic).await.unwrap_err()));
    drop(held);
    let topic = eventually_some(PATIENCE, async || producer.topic(&bench.topic).await.ok()).await;
    eventually(PATIENCE, async || {
        producer.init_transactions().await.is_ok()
    })
    .await;

    producer.begin_transaction().unwrap();
    let held = hold(ApiKey::Produce);
    send(&topic, 0, [0]).await;
    let error = producer.commit_transaction().await.unwrap_err();
    assert!(is_late(&error) && error.may_be_written(), "{error}");
    drop(held);
    eventually(PATIENCE, async || {
        producer.commit_transaction().await.is_ok()
    })
    .await;

    producer.begin_transaction().unwrap();
    let _held = hold(ApiKey::Produce);
    while topic.try_send(Message::new()).is_ok() {}
    let error = topic.send(Message::new()).await.unwrap_err();
    assert!(is_late(&error) && error.must_abort(), "{error}");
}
