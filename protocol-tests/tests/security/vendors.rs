//! Files as vendors hand them out, with only the address and credentials changed.

use std::fs;
use std::time::Duration;

use protocol_tests::{Output, Process, handover_cli, unique};

use crate::bed::{CONNECTION_STRING, PASSWORD, secured, token};
use crate::pki;

/// Runs the tool, because a process of its own can have the test's CA among its system roots.
pub async fn produces(template: &str, listener: &str, topic: &str) -> Output {
    let kafka = secured().await;
    let text = template
        .replace("{bootstrap}", &kafka.listener(listener))
        .replace("{password}", PASSWORD)
        .replace("{connection string}", CONNECTION_STRING)
        .replace("{store password}", pki::STORE_PASSWORD);
    let path = pki::file(&unique("client"));
    fs::write(&path, text).unwrap();

    let mut tool = handover_cli().await;
    tool.current_dir(pki::file("."))
        .env("SSL_CERT_FILE", "ca.pem");
    tool.args(["produce", "-t", topic, "-F"]).arg(path);
    Process::run(&tool, "hello\n").await
}

pub async fn connects(template: &str, listener: &str) {
    let kafka = secured().await;
    let topic = kafka.topic(1).await;
    let output = produces(template, listener, &topic).await;
    output.success();
    assert_eq!(output.stderr, "");
    assert_eq!(
        kafka
            .java()
            .await
            .dump(&topic, handover::Isolation::ReadCommitted)
            .await[0]
            .text(),
        "hello"
    );
}

#[tokio::test]
async fn confluents_files_connect_in_both_dialects() {
    connects(include_str!("vendors/confluent-java.properties"), "BOTH").await;
    connects(
        include_str!("vendors/confluent-librdkafka.properties"),
        "BOTH",
    )
    .await;
}

#[tokio::test]
async fn msks_scram_file_connects() {
    connects(include_str!("vendors/msk-scram.properties"), "BOTH").await;
}

#[tokio::test]
async fn aivens_pem_file_connects() {
    pki::make("cp client.chain service.cert; cp client.key service.key");
    connects(include_str!("vendors/aiven-pem.properties"), "MUTUAL").await;
}

#[tokio::test]
async fn the_event_hubs_file_connects() {
    connects(include_str!("vendors/event-hubs.properties"), "BOTH").await;
}

#[tokio::test]
async fn a_token_file_serves_over_tls_1_2() {
    fs::write(
        pki::file("token"),
        token("alice", Duration::from_secs(3600)).0 + "\n",
    )
    .unwrap();
    let template = "bootstrap.servers=SASL_SSL://{bootstrap}
        ssl.enabled.protocols=TLSv1.2
        sasl.mechanism=OAUTHBEARER
        sasl.oauthbearer.token.endpoint.url=file:token";
    connects(template, "BOTH").await;
}
