//! One cluster with a listener for each way of connecting.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant, SystemTime};

use handover::{Admin, Client, ClientBuilder, Error, ErrorKind, Sasl, Tls, Token};
use kafka_protocol::messages::AlterUserScramCredentialsRequest;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use protocol_tests::{
    Cluster, ClusterBuilder, PATIENCE, Shared, eventually, eventually_some, unique,
};
use tokio::sync::OnceCell;

use crate::pki;

/// Every user's password. SCRAM would go wrong on it if it were normalised or split.
pub const PASSWORD: &str = "s3cret-pä55 w;rd";
pub const CONNECTION_STRING: &str = "Endpoint=sb://local.test/;SharedAccessKeyName=RootManageSharedAccessKey;SharedAccessKey=a2V5+/Q=";
/// The life of a token for the `BRIEF` listener, and of a session there.
pub const BRIEF_LIFE: Duration = Duration::from_secs(3);

fn describe(kafka: ClusterBuilder) -> ClusterBuilder {
    let path = |name: &str| pki::file(name).display().to_string();
    let mut kafka = kafka
        .brokers(2)
        .listener("TLS", "SSL", "localhost")
        .listener("MUTUAL", "SSL", "localhost")
        .listener("EXPIRED", "SSL", "localhost")
        .listener("NAMED", "SSL", "broker{}.test")
        .listener("SASL", "SASL_PLAINTEXT", "127.0.0.1")
        .listener("BOTH", "SASL_SSL", "localhost")
        .listener("BRIEF", "SASL_SSL", "localhost")
        .property("num.network.threads", 1)
        .property("ssl.keystore.type", "PEM")
        .property("ssl.keystore.location", path("localhost.both"))
        .property("ssl.truststore.type", "PEM")
        .property("ssl.truststore.location", path("ca.pem"))
        .property("listener.name.mutual.ssl.client.auth", "required")
        .property(
            "listener.name.expired.ssl.keystore.location",
            path("expired.both"),
        )
        .broker_property(
            1,
            "listener.name.named.ssl.keystore.location",
            path("broker1.both"),
        )
        .broker_property(
            2,
            "listener.name.named.ssl.keystore.location",
            path("broker2.both"),
        )
        .property(
            "sasl.enabled.mechanisms",
            "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        )
        .property(
            "listener.name.brief.sasl.enabled.mechanisms",
            "SCRAM-SHA-256,OAUTHBEARER",
        )
        .property(
            "listener.name.brief.connections.max.reauth.ms",
            BRIEF_LIFE.as_millis(),
        )
        .property(
            "authorizer.class.name",
            "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        )
        .property(
            "super.users",
            "User:ANONYMOUS;User:alice;User:CN=client;User:$ConnectionString",
        );
    let package = "org.apache.kafka.common.security";
    let users = format!(
        r#"user_alice="{PASSWORD}" user_nobody="{PASSWORD}" user_$ConnectionString="{CONNECTION_STRING}""#
    );
    for listener in ["sasl", "both", "brief"] {
        for (mechanism, module, options) in [
            ("plain", "plain.PlainLoginModule", users.as_str()),
            ("scram-sha-256", "scram.ScramLoginModule", ""),
            ("scram-sha-512", "scram.ScramLoginModule", ""),
            (
                "oauthbearer",
                "oauthbearer.OAuthBearerLoginModule",
                r#"unsecuredLoginStringClaim_sub="broker""#,
            ),
        ] {
            let key = format!("listener.name.{listener}.{mechanism}.sasl.jaas.config");
            kafka = kafka.property(&key, format!("{package}.{module} required {options};"));
        }
    }
    kafka
}

pub async fn secured() -> &'static Cluster {
    static KAFKA: Shared = Shared::new(describe);
    static USERS: OnceCell<()> = OnceCell::const_new();
    let kafka = KAFKA.get().await;
    USERS.get_or_init(|| add_scram_user(kafka)).await;
    kafka
}

/// OpenSSL derives the credentials, so that they owe nothing to this client.
async fn add_scram_user(kafka: &Cluster) {
    for (mechanism, bits) in [(1, 256), (2, 512)] {
        pki::make(&format!(
            "openssl kdf -keylen {} -kdfopt digest:SHA{bits} -kdfopt 'pass:{PASSWORD}' \
             -kdfopt salt:pepper -kdfopt iter:4096 -binary -out salted PBKDF2",
            bits / 8
        ));
        let credential = ScramCredentialUpsertion::default()
            .with_name("alice".into())
            .with_mechanism(mechanism)
            .with_iterations(4096)
            .with_salt("pepper".into())
            .with_salted_password(std::fs::read(pki::file("salted")).unwrap().into());
        let request = AlterUserScramCredentialsRequest::default().with_upsertions(vec![credential]);
        assert_eq!(kafka.call(1, 0, &request).await.results[0].error_code, 0);
    }
    for broker in kafka.brokers() {
        let client =
            client_at(kafka.address(broker, "SASL")).sasl(Sasl::scram_sha_512("alice", PASSWORD));
        eventually(PATIENCE, async || client.clone().connect().await.is_ok()).await;
    }
}

/// Whatever their names, all brokers are on this machine.
pub fn local(client: ClientBuilder) -> ClientBuilder {
    client
        .connect_timeout(PATIENCE)
        .resolver(|_, port| Ok(vec![SocketAddr::from(([127, 0, 0, 1], port))]))
}

pub fn client_at(bootstrap: String) -> ClientBuilder {
    local(Client::builder(bootstrap))
}

pub async fn client(listener: &str) -> ClientBuilder {
    client_at(secured().await.listener(listener))
}

pub fn trusting() -> Tls {
    Tls::new().ca_file(pki::file("ca.pem"))
}

/// Connects over TLS with brief tokens. A refused first login is final, so one that was slow enough
/// for its token to expire is made again.
pub async fn connect_briefly(client: ClientBuilder) -> Client {
    let client = client.tls(trusting());
    eventually_some(PATIENCE, async || {
        let began = Instant::now();
        match client.clone().connect().await {
            Err(_) if began.elapsed() >= BRIEF_LIFE => None,
            connected => Some(connected.unwrap()),
        }
    })
    .await
}

/// Connects, and does something that takes every broker and a permission.
pub async fn works(client: ClientBuilder) -> Client {
    let client = client.connect().await.unwrap();
    let admin = Admin::new(&client);
    let topic = admin
        .create_topic(handover::NewTopic::new(unique("secured")).partitions(2))
        .await;
    assert_eq!(topic.unwrap().partitions().len(), 2);
    admin.list_groups().await.unwrap();
    client
}

/// Every timeout is a minute or more and has a kind or wording of its own, so none can pass for this.
pub async fn fails(client: ClientBuilder, kind: ErrorKind, words: &str) -> Error {
    let error = client.connect().await.unwrap_err();
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "{error:?}"
    );
    error
}

/// An unsigned JWT, which is what a broker with no validator of its own takes.
pub fn token(subject: &str, life: Duration) -> (String, Token) {
    use base64::Engine;
    let encode = |json: &str| base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(json);
    let expiry = SystemTime::now() + life;
    let seconds = expiry
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap()
        .as_secs_f64();
    let claims = format!(r#"{{"sub":"{subject}","exp":{seconds:.3}}}"#);
    let text = format!("{}.{}.", encode(r#"{"alg":"none"}"#), encode(&claims));
    (text.clone(), Token::new(text).expires_at(expiry))
}

/// Gives brief tokens, or one that brokers refuse while `revoked` is set.
pub fn revocable(revoked: &Arc<AtomicBool>) -> impl handover::TokenSource + use<> {
    let revoked = revoked.clone();
    Tokens(move |_: &_| match revoked.load(SeqCst) {
        false => Ok(token("alice", BRIEF_LIFE).1),
        true => Ok(Token::new("revoked.token.")),
    })
}

/// A token source from a closure.
pub struct Tokens<F>(pub F);

impl<F> handover::TokenSource for Tokens<F>
where
    F: Fn(&handover::TokenRequest) -> handover::Result<Token> + Send + Sync + 'static,
{
    async fn token(&self, request: &handover::TokenRequest) -> handover::Result<Token> {
        tokio::task::yield_now().await;
        self.0(request)
    }
}
