use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use handover::{
    Admin, ClientBuilder, Error, ErrorKind, NewTopic, Properties, Sasl, Token, TokenRequest,
};
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
};
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{CapturedLog, PATIENCE, unique};

use crate::bed::{PASSWORD, Tokens, client, fails, local, secured, token, trusting, works};

const HOUR: Duration = Duration::from_secs(3600);

fn with_password(password: &str) -> [Sasl; 3] {
    [Sasl::plain, Sasl::scram_sha_256, Sasl::scram_sha_512].map(|sasl| sasl("alice", password))
}

#[tokio::test]
async fn every_mechanism_logs_in_with_and_without_tls() {
    let bearer = Sasl::oauth_bearer(Tokens(|_: &_| {
        Ok(token("alice", HOUR).1.extension("pool", "a"))
    }));
    for sasl in with_password(PASSWORD).into_iter().chain([bearer]) {
        works(client("SASL").await.sasl(sasl.clone())).await;
        works(client("BOTH").await.sasl(sasl).tls(trusting())).await;
    }
}

#[tokio::test]
async fn wrong_credentials_are_refused_for_good() {
    let bearer = Sasl::oauth_bearer(Tokens(|_: &_| Ok(Token::new("gue55ed.token."))));
    for sasl in with_password("gue55ed").into_iter().chain([bearer]) {
        let error = fails(
            client("SASL").await.sasl(sasl),
            ErrorKind::Authentication,
            "check the credentials",
        )
        .await;
        assert!(
            !error.is_retriable() && !format!("{error:?}").contains("gue55ed"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_mismatch_of_sasl_settings_is_named() {
    let plain = || Sasl::plain("alice", PASSWORD);
    for (client, words) in [
        (client("SASL").await, "requires SASL"),
        (client("BOTH").await.tls(trusting()), "requires SASL"),
        (client("DIRECT").await.sasl(plain()), "does not use SASL"),
        (
            client("TLS").await.tls(trusting()).sasl(plain()),
            "does not use SASL",
        ),
        (
            client("BRIEF").await.tls(trusting()).sasl(plain()),
            "offers only",
        ),
    ] {
        fails(client, ErrorKind::Authentication, words).await;
    }
}

#[tokio::test]
async fn a_missing_acl_is_an_authorization_error() {
    let topic = secured().await.topic(1).await;
    let client = client("SASL")
        .await
        .sasl(Sasl::plain("nobody", PASSWORD))
        .connect()
        .await
        .unwrap();
    let admin = Admin::new(&client);
    for (error, subject) in [
        (
            admin.describe_topic(&topic).await.unwrap_err(),
            topic.as_str(),
        ),
        (
            admin
                .ensure_topic(NewTopic::new("fresh"))
                .await
                .unwrap_err(),
            "fresh",
        ),
        (admin.lag("readers").await.unwrap_err(), "readers"),
    ] {
        assert!(
            error.kind() == ErrorKind::Authorization && error.to_string().contains(subject),
            "{error:?}"
        );
    }
}

#[tokio::test]
async fn an_impostor_cannot_forge_the_scram_signature() {
    let (proxy, id) = (secured().await.proxy(), unique("forged"));
    let _handshake = proxy
        .on(&id)
        .answer(|_: &SaslHandshakeRequest| Default::default());
    let _login = proxy.on(&id).answer(|request: &SaslAuthenticateRequest| {
        let reply = match str::from_utf8(&request.auth_bytes)
            .unwrap()
            .strip_prefix("n,,n=alice,")
        {
            Some(nonce) => format!("{nonce}more,s=c2FsdA==,i=4096"),
            None => format!("v={}=", "A".repeat(43)),
        };
        SaslAuthenticateResponse::default().with_auth_bytes(reply.into())
    });
    let client = client("PROXIED")
        .await
        .client_id(&id)
        .sasl(Sasl::scram_sha_256("alice", PASSWORD));
    fails(
        client,
        ErrorKind::Authentication,
        "server signature is wrong",
    )
    .await;
    assert!(proxy.requests(&id, ApiKey::Metadata).is_empty());
}

#[tokio::test]
async fn a_silent_login_ends() {
    let (kafka, id) = (secured().await, unique("silent"));
    let _hole = kafka
        .proxy()
        .on(&id)
        .api(ApiKey::SaslHandshake)
        .inject(Fault::BlackHole);
    let client = crate::bed::client_at(kafka.address(1, "PROXIED")).client_id(&id);
    let client = client
        .sasl(Sasl::plain("alice", PASSWORD))
        .connect_timeout(Duration::from_secs(5));
    fails(client, ErrorKind::Timeout, "SASL PLAIN login").await;
}

#[tokio::test]
async fn one_token_serves_all_connections_and_the_source_sees_the_files_options() {
    let text = format!(
        "bootstrap.servers=SASL_PLAINTEXT://{}\nsasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.client.id=alice",
        secured().await.listener("SASL")
    );
    let client = local(ClientBuilder::from_properties(&Properties::parse(&text).unwrap()).unwrap());
    fails(client.clone(), ErrorKind::Config, "token_source").await;
    let broken = Tokens(|_: &_| Err(Error::application("the provider is down")));
    fails(
        client.clone().token_source(broken),
        ErrorKind::Authentication,
        "the provider is down",
    )
    .await;

    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    let source = Tokens(move |request: &TokenRequest| {
        counted.fetch_add(1, SeqCst);
        Ok(token(
            request.option("sasl.oauthbearer.client.id").unwrap(),
            PATIENCE * 10,
        )
        .1)
    });
    assert!(
        works(client.token_source(source))
            .await
            .stats()
            .connections_opened()
            > 2
    );
    assert_eq!(calls.load(SeqCst), 1);
}

#[tokio::test]
async fn no_secret_reaches_logs_errors_or_debug_output() {
    let log = CapturedLog::start();
    let key = std::fs::read_to_string(crate::pki::file("client.key")).unwrap();
    let chain = std::fs::read_to_string(crate::pki::file("client.chain")).unwrap();
    let tls = trusting().identity_pem(chain, &key).key_password(PASSWORD);
    let (jwt, bearer) = token("alice", HOUR);
    let mut seen = format!("{bearer:?}");

    let bearer = Sasl::oauth_bearer(Tokens(move |_: &_| Ok(bearer.clone())));
    for sasl in [with_password(PASSWORD), with_password("s3cret-but-wrong")]
        .concat()
        .into_iter()
        .chain([bearer])
    {
        // On this thread, so that the client's tasks log to this test's subscriber.
        let client = client("BOTH")
            .await
            .use_current_runtime(true)
            .tls(tls.clone())
            .sasl(sasl);
        seen += &format!("{client:?}");
        seen += &format!("{:?}", client.connect().await);
    }
    seen += &log.text();
    assert!(
        seen.contains("connected") && seen.contains("could not connect"),
        "{seen}"
    );
    for secret in ["s3cret", &jwt, key.lines().nth(2).unwrap()] {
        assert!(!seen.contains(secret), "{seen}");
    }
}

/// PLAIN, as an application would write it. Its first start fails, and so does its first password.
struct OwnPlain(AtomicUsize, AtomicUsize);
struct Accepted;

impl handover::SaslMechanism for OwnPlain {
    type Exchange = Accepted;

    fn name(&self) -> &str {
        "PLAIN"
    }

    async fn start(&self, host: &str) -> handover::Result<(Accepted, Vec<u8>)> {
        assert_eq!(host, "127.0.0.1");
        let password = match (self.0.fetch_add(1, SeqCst), self.1.load(SeqCst)) {
            (0, _) => return Err(Error::application("the vault is sealed")),
            (_, 0) => "outdated",
            _ => PASSWORD,
        };
        Ok((Accepted, format!("\0alice\0{password}").into_bytes()))
    }

    fn refused(&self) {
        self.1.fetch_add(1, SeqCst);
    }
}

impl handover::SaslExchange for Accepted {
    fn answer(&mut self, _: &[u8]) -> handover::Result<Option<Vec<u8>>> {
        Ok(None)
    }
}

#[tokio::test]
async fn an_applications_own_mechanism_is_retried_and_hears_of_a_refusal() {
    let own = Sasl::mechanism(OwnPlain(AtomicUsize::new(0), AtomicUsize::new(0)));
    let client = client("SASL")
        .await
        .sasl(own)
        .connect_in_background()
        .await
        .unwrap();
    Admin::new(&client).list_groups().await.unwrap();
}
