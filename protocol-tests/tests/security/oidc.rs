use std::time::Duration;

use protocol_tests::{PATIENCE, Process, example, within};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::bed::{secured, token};
use crate::pki;

#[tokio::test]
async fn the_example_logs_in_with_a_token_from_the_provider_in_a_java_file() {
    let kafka = secured().await;
    let topic = kafka.topic(1).await;
    let provider = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let file = format!(
        "bootstrap.servers=SASL_PLAINTEXT://{}
        sasl.mechanism=OAUTHBEARER
        sasl.oauthbearer.token.endpoint.url=http://{}/token
        sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler
        sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \\
            clientId='alice' clientSecret='a&b' scope='kafka' extension_logicalCluster='lkc-1';",
        kafka.listener("SASL"),
        provider.local_addr().unwrap(),
    );
    std::fs::write(pki::file("oidc.properties"), file).unwrap();
    let mut program = example("oidc").await;
    let program = Process::spawn(
        program
            .env("NO_PROXY", "127.0.0.1")
            .arg(pki::file("oidc.properties")),
    );

    let (mut socket, _) = within(PATIENCE, provider.accept()).await.unwrap();
    let mut request = Vec::new();
    while !request.ends_with(b"scope=kafka") {
        request.push(within(PATIENCE, socket.read_u8()).await.unwrap());
    }
    assert!(String::from_utf8_lossy(&request).contains("client_id=alice&client_secret=a%26b"));
    let body = format!(
        r#"{{"access_token":"{}","expires_in":600}}"#,
        token("alice", Duration::from_secs(600)).0
    );
    let reply = format!(
        "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    socket.write_all(reply.as_bytes()).await.unwrap();
    assert!(program.wait(PATIENCE).await.success().contains(&topic));
}
