//! Groups on librdkafka's mock cluster, which applications use in their own tests.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use handover::{Client, Event, GroupConsumer, GroupProtocol};
use protocol_tests::{Fake, PATIENCE, Process, init_tracing, python, within};

use crate::bed::{hold, next_batch};

const TOPIC: &str = "orders";
/// What the mock gives a topic that it creates on demand.
const PARTITIONS: usize = 4;

async fn write(address: &str, value: &str) {
    for partition in 0..PARTITIONS {
        let mut kcat = Command::new("kcat");
        kcat.args([
            "-b",
            address,
            "-P",
            "-t",
            TOPIC,
            "-p",
            &partition.to_string(),
        ]);
        Process::run(&kcat, format!("{value}\n")).await.success();
    }
}

/// One member reads and commits, a second takes half, and then all of it from those commits.
async fn a_group_works(mock: &Command, protocol: GroupProtocol) {
    init_tracing();
    let mock = Fake::mock_in(mock).await;
    let address = &mock.bootstrap;
    write(address, "first").await;
    let client = Client::connect(address).await.unwrap();
    // Each rebalance on the mock takes a second less than the session timeout.
    let member = || {
        let member = GroupConsumer::builder(&client, "billing").topics([TOPIC]);
        let member = member.session_timeout(Duration::from_secs(5));
        member.protocol(protocol).build().unwrap()
    };
    let (mut a, mut b) = (member(), member());
    for _ in 0..PARTITIONS {
        next_batch(&mut a).await;
    }
    a.commit().await.unwrap();

    within(PATIENCE * 2, async {
        while a.assignment().len() != 2 || b.assignment().len() != 2 {
            let event = tokio::select! { e = a.poll() => e, e = b.poll() => e };
            assert!(!matches!(event.unwrap(), Event::Records(_)));
        }
    })
    .await;
    a.close(PATIENCE).await.unwrap();
    hold(&mut b, PARTITIONS).await;
    write(address, "second").await;
    let mut read = BTreeSet::new();
    while read.len() < PARTITIONS {
        let batch = next_batch(&mut b).await;
        assert_eq!((batch.first_offset(), batch.len()), (1, 1));
        read.insert(batch.partition().clone());
    }
    b.close(PATIENCE).await.unwrap();
}

#[tokio::test]
async fn a_group_works_on_the_mock_of_kcat() {
    let mut kcat = Command::new("kcat");
    kcat.args([
        "-P",
        "-b",
        "127.0.0.1:1",
        "-t",
        TOPIC,
        "-X",
        "test.mock.num.brokers=3",
    ]);
    a_group_works(&kcat, GroupProtocol::Classic).await;
}

under_both_protocols!(a_group_works_on_the_newest_mock);

async fn a_group_works_on_the_newest_mock(protocol: GroupProtocol) {
    a_group_works(&python("mock.py").await, protocol).await;
}
