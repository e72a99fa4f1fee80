//! Logs in with OAUTHBEARER and tokens from an OIDC provider's client credentials grant, then lists
//! the topics.
//!
//!     cargo run --example oidc -- client.properties
//!
//! It needs a real cluster, since the in-memory one has no SASL.
//!
//! The file may be in Java's form, with `clientId` and `clientSecret` in `sasl.jaas.config`, or in
//! librdkafka's:
//!
//!     bootstrap.servers=kafka.example.com:9093
//!     security.protocol=SASL_SSL
//!     sasl.mechanism=OAUTHBEARER
//!     sasl.oauthbearer.token.endpoint.url=https://login.example.com/oauth2/token
//!     sasl.oauthbearer.client.id=billing
//!     sasl.oauthbearer.client.secret=...

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use handover::{Admin, ClientBuilder, Error, Properties, Token, TokenRequest, TokenSource};

type Failure = Box<dyn std::error::Error + Send + Sync>;

struct ClientCredentials;

impl TokenSource for ClientCredentials {
    async fn token(&self, request: &TokenRequest) -> handover::Result<Token> {
        let setting = |key: &str, jaas_option: &str| {
            let key = format!("sasl.oauthbearer.{key}");
            let value = request.option(&key).or(request.option(jaas_option));
            value
                .map(str::to_owned)
                .ok_or_else(|| Error::application(format!("set {key}")))
        };
        let url = setting("token.endpoint.url", "tokenEndpointUrl")?;
        let mut form = vec![
            ("grant_type", "client_credentials".to_owned()),
            ("client_id", setting("client.id", "clientId")?),
            ("client_secret", setting("client.secret", "clientSecret")?),
        ];
        form.extend(setting("scope", "scope").map(|scope| ("scope", scope)));
        // This HTTP client blocks, and the thread that runs a token source also sends heartbeats.
        let fetched = tokio::task::spawn_blocking(move || fetch(&url, form)).await;
        fetched
            .map_err(Error::application)?
            .map_err(Error::application)
    }
}

fn fetch(url: &str, form: Vec<(&str, String)>) -> Result<Token, Failure> {
    let asked = SystemTime::now();
    let request = ureq::post(url)
        .config()
        .timeout_global(Some(Duration::from_secs(30)))
        .build();
    let body = request.send_form(form)?.body_mut().read_to_vec()?;
    let reply: serde_json::Value = serde_json::from_slice(&body)?;
    let token = Token::new(
        reply["access_token"]
            .as_str()
            .ok_or("the reply has no access_token")?,
    );
    let expiry = reply["expires_in"]
        .as_u64()
        .and_then(|life| asked.checked_add(Duration::from_secs(life)));
    Ok(match expiry {
        Some(expiry) => token.expires_at(expiry),
        None => token,
    })
}

async fn list_topics(file: &str) -> handover::Result<()> {
    let client = ClientBuilder::from_properties(&Properties::load(file)?)?;
    let client = client.token_source(ClientCredentials).connect().await?;
    for topic in Admin::new(&client).list_topics().await? {
        println!("{}", topic.name());
    }
    Ok(())
}

fn main() -> ExitCode {
    let Some(file) = std::env::args().nth(1) else {
        eprintln!("usage: oidc FILE.properties");
        return ExitCode::from(2);
    };
    // The HTTP client and the Kafka client both use the process's crypto provider.
    #[allow(
        deprecated,
        reason = "any provider will do, and this one is built already"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    match handover::block_on(list_topics(&file)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
