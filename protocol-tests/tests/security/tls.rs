use std::fs;
use std::time::Duration;

use handover::{Admin, ErrorKind, Tls};
use protocol_tests::{PATIENCE, eventually};
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;

use crate::bed::{client, client_at, fails, secured, trusting, works};
use crate::pki::{self, file};

fn presenting(chain: &str, key: &str) -> Tls {
    trusting().identity_files(file(chain), file(key))
}

#[tokio::test]
async fn each_broker_is_verified_under_the_name_it_advertises() {
    works(client("NAMED").await.tls(trusting())).await;

    let misnamed = secured()
        .await
        .address(1, "NAMED")
        .replace("broker1", "broker2");
    let error = fails(
        client_at(misnamed.clone()).tls(trusting()),
        ErrorKind::Tls,
        "another host name",
    )
    .await;
    assert!(error.to_string().contains("broker1.test"), "{error}");
    works(client_at(misnamed).tls(trusting().danger_skip_host_name_check())).await;
}

#[tokio::test]
async fn an_unknown_ca_is_refused_unless_verification_is_off() {
    let stranger = Tls::new().ca_file(file("stranger.pem"));
    for tls in [
        stranger.clone(),
        stranger.clone().danger_skip_host_name_check(),
    ] {
        fails(client("TLS").await.tls(tls), ErrorKind::Tls, "unknown CA").await;
    }
    works(client("TLS").await.tls(stranger.danger_skip_verification())).await;
}

#[tokio::test]
#[allow(deprecated, reason = "this is how most applications make one")]
async fn the_applications_rustls_configuration_replaces_ours() {
    use rustls::pki_types::{CertificateDer, pem::PemObject};
    let mut roots = rustls::RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_slice(&fs::read(file("ca.pem")).unwrap()).unwrap())
        .unwrap();
    let config = rustls::ClientConfig::builder()
        .with_root_certificates(roots)
        .with_no_client_auth();
    works(
        client("TLS").await.tls(
            Tls::new()
                .ca_file(file("stranger.pem"))
                .rustls_023(config.into()),
        ),
    )
    .await;
}

#[tokio::test]
async fn an_expired_certificate_is_refused() {
    fails(
        client("EXPIRED").await.tls(trusting()),
        ErrorKind::Tls,
        "has expired",
    )
    .await;
}

#[tokio::test]
async fn a_mismatch_of_tls_and_plaintext_is_named() {
    for listener in ["TLS", "BOTH"] {
        fails(
            client(listener).await,
            ErrorKind::Tls,
            "the port speaks TLS",
        )
        .await;
    }
    for listener in ["DIRECT", "SASL"] {
        fails(
            client(listener).await.tls(trusting()),
            ErrorKind::Tls,
            "does not speak TLS",
        )
        .await;
    }
}

#[tokio::test]
async fn the_whole_client_chain_goes_to_a_broker_that_trusts_only_the_root() {
    works(
        client("MUTUAL")
            .await
            .tls(presenting("client.chain", "client.key")),
    )
    .await;
    for tls in [
        trusting(),
        presenting("client.pem", "client.key"),
        presenting("stranger.pem", "stranger.key"),
    ] {
        fails(
            client("MUTUAL").await.tls(tls),
            ErrorKind::Tls,
            "client certificate",
        )
        .await;
    }
}

#[tokio::test]
async fn certificates_load_in_the_forms_that_tools_leave_them_in() {
    pki::make(
        "openssl rsa -in client.key -traditional -out client.pkcs1
         openssl x509 -in ca.pem -outform der -out ca.der
         mkdir roots && cp ca.pem stranger.pem roots
         openssl req -new -key client.key -subj /CN=client |
             openssl x509 -req -CA ca.pem -CAkey ca.key -out client.v1",
    );
    let text = |name| fs::read_to_string(file(name)).unwrap();
    for tls in [
        Tls::new()
            .ca_file(file("ca.der"))
            .identity_files(file("client.chain"), file("client.pkcs1")),
        Tls::new()
            .ca_file(file("roots"))
            .identity_files(file("client.v1"), file("client.key")),
        Tls::new()
            .ca_pem(text("ca.pem").replace('\n', " "))
            .identity_pem(
                text("client.chain").replace('\n', "\r\n"),
                text("client.key"),
            ),
    ] {
        works(client("MUTUAL").await.tls(tls)).await;
    }
}

#[tokio::test]
async fn a_bad_file_is_named_with_its_fault() {
    pki::make(
        "openssl rsa -in client.key -traditional -aes128 -passout env:KEY -out client.obsolete",
    );
    for (tls, words) in [
        (
            Tls::new().ca_file(file("absent.pem")),
            "absent.pem`: No such file",
        ),
        (
            Tls::new().ca_file(file("client.key")),
            "no usable certificate",
        ),
        (Tls::new().ca_pem("hello"), "not PEM"),
        (presenting("client.chain", "ca.key"), "does not belong"),
        (presenting("client.chain", "client.chain"), "no private key"),
        (
            presenting("client.chain", "client.obsolete"),
            "openssl pkcs8 -topk8",
        ),
    ] {
        fails(client("MUTUAL").await.tls(tls), ErrorKind::Config, words).await;
    }
}

#[tokio::test]
async fn new_connections_use_rotated_certificates() {
    pki::make("cp ca.pem rotating.pem");
    let tls = Tls::new().ca_file(file("rotating.pem"));
    let brief = client("TLS")
        .await
        .tls(tls)
        .api_timeout(Duration::from_secs(8))
        .connection_max_idle(Duration::from_millis(150));
    let brief = brief.connect().await.unwrap();
    let admin = Admin::new(&brief);

    // The pauses between tries grow until the connection falls idle in one.
    pki::make("echo half-written >rotating.pem");
    let opened = brief.stats().connections_opened();
    eventually(PATIENCE, async || {
        let has_reconnected = brief.stats().connections_opened() > opened;
        admin.list_topics().await.unwrap();
        has_reconnected
    })
    .await;
    pki::make("cp stranger.pem rotating.pem");
    eventually(PATIENCE, async || {
        let listed = admin.list_topics().await;
        listed.is_err_and(|e| e.kind() == ErrorKind::Tls)
    })
    .await;
    pki::make("cp ca.pem rotating.pem");
    admin.list_topics().await.unwrap();
}

#[tokio::test]
async fn the_name_is_sent_with_checks_off_and_a_silent_handshake_ends() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!(
        "routed-by-name.test:{}",
        listener.local_addr().unwrap().port()
    );
    let client = client_at(address).tls(trusting().danger_skip_host_name_check());
    let client = client.connect_timeout(Duration::from_secs(3));
    let silent = async {
        let mut heard = Vec::new();
        listener
            .accept()
            .await
            .unwrap()
            .0
            .read_to_end(&mut heard)
            .await
            .unwrap();
        String::from_utf8_lossy(&heard).into_owned()
    };
    let (hello, _) = tokio::join!(
        silent,
        fails(client, ErrorKind::Tls, "TLS handshake got no answer")
    );
    assert!(hello.contains("routed-by-name.test"));
}
