//! Tokens by OAuth's client credentials grant (RFC 6749, section 4.4), asked for as Java and librdkafka ask.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hyper::{Request, Response, header};
use serde_json::Value;

use super::Services;
use super::http::{Http, Url, basic, escape, excerpt, sensitive};
use crate::base::error::{Error, ErrorKind, Result};
use crate::config::{Oidc, Token, TokenRequest, TokenSource};

const MOST_BYTES: usize = 1 << 20;
/// For a token that states no expiry, so that each connection does not ask for its own.
const ASSUMED_LIFE: Duration = Duration::from_secs(60);
const TLS_KEYS: &str =
    "`https.ca.location`, or `ssl.truststore.location` among the options of `sasl.jaas.config`";

pub(crate) struct Endpoint {
    http: Http,
    url: Url,
    form: String,
    /// The header's credentials, and then the other forms of the secret.
    secrets: [String; 3],
}

impl Endpoint {
    pub fn new(settings: &Oidc, services: &Services) -> Result<Self> {
        let url = Url::parse(settings.url.reveal(), "the token endpoint")?;
        if url.user_info().is_some() {
            return Err(Error::config(
                "the token endpoint's URL holds credentials; give them as the client's id and secret",
            ));
        }
        let (id, secret) = (&settings.client_id, settings.client_secret.reveal());
        let pair = match settings.encodes_credentials {
            true => format!("{}:{}", escape(id), escape(secret)),
            false => format!("{id}:{secret}"),
        };
        let scope = settings
            .scope
            .iter()
            .map(|it| format!("&scope={}", escape(it)));
        Ok(Self {
            http: Http::new(services, &settings.tls, TLS_KEYS, MOST_BYTES),
            url,
            form: format!("grant_type=client_credentials{}", String::from_iter(scope)),
            secrets: [basic(pair), secret.into(), escape(secret).to_string()],
        })
    }

    /// Runs on the I/O runtime.
    pub async fn request(&self) -> Result<Token> {
        let request = Request::post(&self.url.0)
            .header(
                header::AUTHORIZATION,
                sensitive(&format!("Basic {}", self.secrets[0]))?,
            )
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(header::ACCEPT, "application/json")
            .body(self.form.clone().into());
        let asked = SystemTime::now();
        let reply = self.http.send(request.map_err(Error::application)?).await?;
        let reply = reply.map(|body| serde_json::from_slice(&body).unwrap_or_default());
        self.read(&reply, asked)
            .map_err(|error| error.context(&self.url))
    }

    fn read(&self, reply: &Response<Value>, asked: SystemTime) -> Result<Token> {
        let (status, body) = (reply.status(), reply.body());
        let failure = |message: String| Error::new(ErrorKind::Authentication, message);
        if !status.is_success() || body["error"].is_string() {
            let said = ["error", "error_description"].map(|name| body[name].as_str());
            let said = Vec::from_iter(said.into_iter().flatten()).join(": ");
            let error = failure(format!(
                "it answered {status}{}",
                excerpt(&said, &self.secrets)
            ));
            return Err(match status.as_u16() {
                408 | 429 | 500.. => error.retriable(true),
                _ => error.advise("check the URL, and the client's id, secret and scope"),
            });
        }
        let token = (body["access_token"].as_str().or(body["id_token"].as_str()))
            .ok_or_else(|| failure("its reply has no `access_token`; check the URL".into()))?;
        // Entra ID's first version gives the number as text.
        let stated = &body["expires_in"];
        let stated = stated.as_f64().or_else(|| stated.as_str()?.parse().ok());
        let ends = [
            stated.and_then(|life| later(asked, life)),
            // A clock that is far ahead would have every token expired.
            claimed_expiry(token).filter(|expiry| *expiry > asked),
        ];
        let expiry = ends.into_iter().flatten().min();
        Ok(Token::new(token).expires_at(expiry.unwrap_or(asked + ASSUMED_LIFE)))
    }
}

impl TokenSource for Endpoint {
    async fn token(&self, _: &TokenRequest) -> Result<Token> {
        self.request().await
    }
}

/// The `exp` of a JWT, which is what a broker goes by.
fn claimed_expiry(token: &str) -> Option<SystemTime> {
    let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let claims: Value = serde_json::from_slice(&claims).ok()?;
    later(SystemTime::UNIX_EPOCH, claims["exp"].as_f64()?)
}

fn later(time: SystemTime, seconds: f64) -> Option<SystemTime> {
    time.checked_add(Duration::try_from_secs_f64(seconds).ok()?)
}
