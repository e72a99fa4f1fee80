//! Logins and certificates that stop working for a while.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use handover::{Client, Error, ErrorKind, Event, GroupConsumer, Message, Producer, Tls};
use protocol_tests::{PATIENCE, eventually, unique, within};

use crate::bed::{client, connect_briefly, revocable, secured};
use crate::pki;

async fn next_value(member: &mut GroupConsumer) -> Vec<u8> {
    loop {
        if let Event::Records(batch) = member.poll().await.unwrap() {
            return batch.iter().last().unwrap().value().unwrap().to_vec();
        }
    }
}

/// Writes and reads one record before `spoil`, and another that has to wait for `mend`.
async fn outlasts(client: &Client, kind: ErrorKind, spoil: impl FnOnce(), mend: impl FnOnce()) {
    let name = secured().await.topic(1).await;
    let producer = Producer::builder(client).build().unwrap();
    let topic = producer.topic(&name).await.unwrap();
    let member = GroupConsumer::builder(client, unique("group")).topics([&name]);
    let mut member = member.build().unwrap();
    topic.send(Message::new().value("before")).await.unwrap();
    assert_eq!(within(PATIENCE, next_value(&mut member)).await, b"before");

    let says_why = async |words: &str| {
        let fits = |cause: &Error| cause.kind() == kind && cause.to_string().contains(words);
        eventually(PATIENCE, async || client.health().causes().iter().any(fits)).await;
    };
    spoil();
    // Health reports the member's failures once they span five seconds. By then the producer's
    // session has ended, or its idle connection has been closed.
    says_why("Cannot").await;
    let receipt = topic.send(Message::new().value("after")).await.unwrap();
    let trouble = async {
        says_why("Cannot write records").await;
        mend();
        receipt.await.unwrap();
    };
    let both = async { tokio::join!(next_value(&mut member), trouble).0 };
    assert_eq!(within(PATIENCE * 2, both).await, b"after");
    member.commit().await.unwrap();
    eventually(PATIENCE, async || client.health().is_working()).await;
}

#[tokio::test]
async fn a_producer_and_a_member_outlast_refused_logins() {
    let revoked = Arc::new(AtomicBool::new(false));
    let client = connect_briefly(client("BRIEF").await.token_source(revocable(&revoked))).await;
    let spoil = || revoked.store(true, SeqCst);
    let mend = || revoked.store(false, SeqCst);
    outlasts(&client, ErrorKind::Authentication, spoil, mend).await;
}

#[tokio::test]
async fn a_producer_and_a_member_outlast_a_trust_file_that_is_rotated_too_early() {
    pki::make("cp ca.pem early.pem");
    let client = client("TLS").await;
    let client = client.tls(Tls::new().ca_file(pki::file("early.pem")));
    let client = client.connection_max_idle(Duration::from_millis(200));
    let client = client.connect().await.unwrap();
    let spoil = || pki::make("cp stranger.pem early.pem");
    let mend = || pki::make("cp ca.pem early.pem");
    outlasts(&client, ErrorKind::Tls, spoil, mend).await;
}

#[tokio::test]
async fn a_client_that_does_not_wait_says_why_its_first_login_fails() {
    let client = client("SASL").await.connect_in_background().await.unwrap();
    let says_why = || {
        client
            .health()
            .to_string()
            .contains("the listener requires SASL")
    };
    eventually(PATIENCE, async || says_why()).await;
}
