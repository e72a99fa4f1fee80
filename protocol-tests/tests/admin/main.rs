//! The admin client and statistics, checked against what Kafka and its own clients say.

mod access;
mod batches;
mod groups;
mod layouts;
mod members;
mod replicas;
mod settings;
mod stats;
mod topics;
mod transactions;

use handover::{Admin, Client, ErrorCode, TopicPartition};
use protocol_tests::{
    Cluster, Output, PATIENCE, Process, Shared, eventually, handover_cli, unique,
};
use serde_json::{Value, json};

/// Two brokers, so that leaders, coordinators and the controller are not all in one place.
async fn kafka() -> &'static Cluster {
    static KAFKA: Shared = Shared::new(|kafka| {
        let authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
        let login = "org.apache.kafka.common.security.scram.ScramLoginModule required;";
        kafka
            .brokers(2)
            .listener("SASL", "SASL_PLAINTEXT", "127.0.0.1")
            .property("sasl.enabled.mechanisms", "SCRAM-SHA-256,SCRAM-SHA-512")
            .property("listener.name.sasl.scram-sha-256.sasl.jaas.config", login)
            .property("listener.name.sasl.scram-sha-512.sasl.jaas.config", login)
            .property("authorizer.class.name", authorizer)
            .property("super.users", "User:ANONYMOUS")
            // Lets a test leave a transaction hanging.
            .property("transaction.partition.verification.enable", false)
    });
    KAFKA.get().await
}

/// With the client id by which the proxy knows it.
async fn admin() -> (&'static Cluster, Admin, String) {
    let (kafka, id) = (kafka().await, unique("admin"));
    let client = Client::builder(kafka.bootstrap())
        .client_id(&id)
        .connect()
        .await
        .unwrap();
    (kafka, Admin::new(&client), id)
}

/// Waits until every broker has applied the changes so far, for readers that may ask any of them.
/// Brokers apply the controller's log in order, and finish one stretch of it before they show the next.
async fn await_spread() {
    let kafka = kafka().await;
    kafka.delete_topic(&kafka.topic(1).await).await;
}

/// What one of Kafka's own tools prints, with single spaces between its words.
async fn kafkas(class: &str, words: &str) -> String {
    let mut tool = kafka().await.tool(class).await;
    let printed = Process::run(tool.args(words.split(' ')), "")
        .await
        .success();
    Vec::from_iter(printed.split_whitespace()).join(" ")
}

async fn tool(words: &str) -> Output {
    let mut tool = handover_cli().await;
    tool.args(words.split(' '))
        .args(["-b", &kafka().await.bootstrap()]);
    Process::run(&tool, "").await
}

async fn rows(words: &str) -> Vec<Value> {
    let lines = tool(&format!("{words} -J")).await.success();
    Vec::from_iter(
        lines
            .lines()
            .map(|line| serde_json::from_str(line).unwrap()),
    )
}

async fn assert_refused(words: &str, status: i32, cause: &str) {
    let output = tool(words).await;
    assert_eq!(
        output.status.code(),
        Some(status),
        "{words}: {}",
        output.stderr
    );
    assert!(output.stderr.contains(cause), "{words}: {}", output.stderr);
}

/// `NONE` stands for success.
fn codes<T>(results: Vec<handover::Result<T>>) -> Vec<ErrorCode> {
    let code = |error: handover::Error| error.code().unwrap_or_else(|| panic!("{error}"));
    Vec::from_iter(
        results
            .into_iter()
            .map(|it| it.map_or_else(code, |_| ErrorCode::NONE)),
    )
}

const DONE: ErrorCode = ErrorCode::NONE;
