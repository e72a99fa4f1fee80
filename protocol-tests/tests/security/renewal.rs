//! The `BRIEF` listener ends every session after three seconds.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use handover::{
    Admin, ClientBuilder, Consumer, ErrorKind, Event, Message, Producer, Properties, Sasl, Start,
    Stop,
};
use protocol_tests::{PATIENCE, eventually, eventually_some, within};

use crate::bed::{PASSWORD, client, connect_briefly, local, revocable, secured, trusting};

const PAST_A_SESSION: Duration = Duration::from_millis(3500);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn sessions_are_renewed_under_load_and_between_long_polls() {
    let kafka = secured().await;
    let (busy, quiet) = (kafka.topic(2).await, kafka.topic(1).await);
    let properties = Properties::from_iter([
        ("bootstrap.servers", kafka.listener("BRIEF").as_str()),
        ("fetch.max.wait.ms", "4000"),
        ("batch.size", "16384"),
        ("buffer.memory", "1000000"),
    ]);
    let client = local(ClientBuilder::from_properties(&properties).unwrap());
    let client = client
        .tls(trusting())
        .sasl(Sasl::scram_sha_256("alice", PASSWORD))
        .connect()
        .await
        .unwrap();
    let mut reader = Consumer::builder(&client).build().unwrap();
    reader
        .assign_topic(&busy, Start::Earliest, Stop::Never)
        .await
        .unwrap();
    let mut waiter = Consumer::builder(&client).build().unwrap();
    waiter
        .assign_topic(&quiet, Start::Earliest, Stop::Never)
        .await
        .unwrap();
    let producer = Producer::builder(&client).build().unwrap();
    let topic = producer.topic(&busy).await.unwrap();

    let (mut sent, mut read) = (0_u64, 0);
    let mut round = async || {
        for _ in 0..2000 {
            let key = sent.to_be_bytes();
            drop(
                topic
                    .send(Message::new().key(&key).value(&[7; 200]))
                    .await
                    .unwrap(),
            );
            sent += 1;
        }
        while read < sent {
            if let Event::Records(batch) = reader.poll().await.unwrap() {
                read += batch.len() as u64;
            }
        }
    };
    let load = async {
        round().await;
        // One long stall ends every session at once, so a bad count is taken a second time.
        let mut reconnects = 0;
        for _ in 0..2 {
            let before = client.stats();
            while client.stats().reauthentications() < before.reauthentications() + 15 {
                round().await;
            }
            reconnects = client.stats().connections_opened() - before.connections_opened();
            if reconnects <= 3 {
                break;
            }
        }
        reconnects
    };
    let wait = async {
        loop {
            assert!(!matches!(waiter.poll().await.unwrap(), Event::Records(_)));
        }
    };
    let reconnects = within(PATIENCE * 2, async {
        tokio::select! { n = load => n, () = wait => unreachable!() }
    })
    .await;
    // A machine that stalls for the last tenth of a session loses that connection, and recovers.
    assert!(
        reconnects <= 3,
        "{reconnects} new connections during 15 renewals"
    );
    producer.close(PATIENCE).await.unwrap();
    assert_eq!(read, sent);
    assert_eq!(
        kafka
            .end_offsets(&busy, handover::Isolation::ReadCommitted)
            .await
            .iter()
            .sum::<i64>(),
        sent as i64
    );
}

#[tokio::test]
async fn an_idle_connection_renews_with_a_fresh_token_until_that_is_refused() {
    let revoked = Arc::new(AtomicBool::new(false));
    let client = client("BRIEF").await.token_source(revocable(&revoked));
    let client = connect_briefly(client.api_timeout(Duration::from_secs(8))).await;
    let admin = Admin::new(&client);

    // A broker that is slow to renew is passed over for a new connection, so that is tried again.
    eventually(PATIENCE, async || {
        let before = client.stats();
        tokio::time::sleep(PAST_A_SESSION).await;
        let listed = admin.list_topics().await;
        let after = client.stats();
        listed.is_ok()
            && after.reauthentications() > before.reauthentications()
            && after.connections_opened() == before.connections_opened()
            && after.retries() == before.retries()
    })
    .await;

    revoked.store(true, SeqCst);
    let error = eventually_some(PATIENCE, async || admin.list_topics().await.err()).await;
    assert_eq!(error.kind(), ErrorKind::Authentication, "{error}");
}
