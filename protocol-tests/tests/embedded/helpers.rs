//! The calls with which a test feeds, disturbs and awaits the in-memory cluster.

use std::time::Duration;

use handover::testing::{Api, Cluster};
use handover::{Client, ErrorKind, Message, OwnedRecord, Producer, Runner};
use protocol_tests::{PATIENCE, eventually, unique, within};

#[tokio::test]
async fn fed_records_go_where_a_producer_puts_them_and_only_committed_ones_are_awaited() {
    let cluster = Cluster::start().unwrap();
    let client = Client::connect(cluster.bootstrap()).await.unwrap();
    let keys = Vec::from_iter((0..20).map(|key| key.to_string()));
    let messages = || {
        keys.iter().map(|key| {
            Message::new()
                .key(key)
                .value(key)
                .header("a", "b")
                .timestamp(7)
        })
    };
    ["fed", "sent"]
        .iter()
        .for_each(|topic| cluster.create_topic(topic, 5).unwrap());
    cluster.feed("fed", messages()).unwrap();
    let producer = Producer::builder(&client)
        .transactional_id(unique("writer"))
        .build()
        .unwrap();
    producer.init_transactions().await.unwrap();
    for commit in [false, true] {
        producer.begin_transaction().unwrap();
        for message in messages() {
            producer.send_and_wait("sent", message).await.unwrap();
        }
        assert!(cluster.records("sent").unwrap().is_empty());
        match commit {
            true => producer.commit_transaction().await.unwrap(),
            false => producer.abort_transaction().await.unwrap(),
        }
    }
    let shape = |it: OwnedRecord| {
        (
            it.partition().partition(),
            it.timestamp(),
            it.headers().count(),
            it.into_key_value(),
        )
    };
    let [fed, sent] = [
        cluster.records("fed"),
        cluster.await_records("sent", 20).await,
    ];
    let [fed, sent] =
        [fed, sent].map(|records| Vec::from_iter(records.unwrap().into_iter().map(shape)));
    assert_eq!((fed.len(), &fed), (20, &sent));
    for (topic, message) in [
        ("missing", Message::new()),
        ("fed", Message::new().partition(5)),
    ] {
        assert_eq!(
            cluster.feed(topic, [message]).unwrap_err().kind(),
            ErrorKind::UnknownTopic
        );
    }
}

#[tokio::test]
async fn a_service_in_either_kind_of_group_gets_through_an_outage_and_a_lost_reply() {
    for is_queue in [false, true] {
        let cluster = Cluster::start().unwrap();
        ["in", "out"]
            .iter()
            .for_each(|topic| cluster.create_topic(topic, 1).unwrap());
        let client = Client::connect(cluster.bootstrap()).await.unwrap();
        let producer = Producer::builder(&client).build().unwrap();
        let runner = Runner::builder(&client, "copy").topics(["in"]);
        let runner = runner.consumer(|it| it.auto_commit_interval(Duration::from_millis(10)));
        let runner = if is_queue {
            runner.share_group()
        } else {
            runner
        };
        let copy = async |record: OwnedRecord| {
            producer
                .send_and_wait("out", Message::from(record.as_record()))
                .await
                .map(drop)
        };
        let test = async {
            cluster.lose_next_reply(Api::Produce);
            cluster.feed("in", [Message::new().value("a")]).unwrap();
            cluster.await_consumed("copy", "in").await.unwrap();
            assert!(client.stats().retries() > 0);
            cluster.take_down();
            cluster.feed("in", [Message::new().value("b")]).unwrap();
            let opened = client.stats().connections_opened();
            eventually(PATIENCE, async || {
                client.stats().connections_opened() > opened + 3
            })
            .await;
            assert_eq!(cluster.await_values("out", 1).await.unwrap(), ["a"]);
            cluster.bring_up();
            assert_eq!(cluster.await_values("out", 2).await.unwrap(), ["a", "b"]);
        };
        tokio::select! {
            ended = runner.build().unwrap().run(&copy) => panic!("{ended:?}"),
            () = within(PATIENCE, test) => {}
        }
    }
}
