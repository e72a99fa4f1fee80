//! One call to a registry, through its outages.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use bytes::Bytes;
use hyper::{Method, Request, header};
use serde_json::Value;

use crate::base::error::{Error, ErrorKind, Result};
use crate::client::Client;
use crate::client::services::{Endpoint, Http, Lease, Renewer, Url, basic, excerpt, sensitive};
use crate::config::{RegistryLogin, RegistrySettings, Secret};

const MOST_BYTES: usize = 16 << 20;
const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";

pub(super) struct Transport {
    pub client: Client,
    pub settings: RegistrySettings,
    pub urls: Vec<Url>,
    http: Http,
    tokens: Option<Renewer<Secret>>,
    /// Counts the failures, each of which turns to the next URL.
    turn: AtomicUsize,
    /// Until it has, a wrong address or login is a mistake. Afterwards it is an outage.
    has_answered: AtomicBool,
}

#[derive(Clone)]
pub(super) struct Call {
    pub path: String,
    /// Makes it a POST. Both of those that are used here can be repeated.
    pub body: Option<Bytes>,
    /// Without one it waits out an outage of any length.
    pub deadline: Option<Instant>,
}

impl Transport {
    pub fn new(client: Client, settings: RegistrySettings) -> Result<Self> {
        let urls = settings
            .urls
            .reveal()
            .split(',')
            .map(str::trim)
            .filter(|url| !url.is_empty());
        let urls = urls
            .map(|url| Url::parse(url, "`schema.registry.url`"))
            .collect::<Result<Vec<_>>>()?;
        if urls.is_empty() {
            return Err(Error::config(
                "the registry has no address; set `schema.registry.url`, or call `RegistryBuilder::url`",
            ));
        }
        let (services, mut tokens) = (client.services(), None);
        if let Some(RegistryLogin::Oidc(provider)) = &settings.login {
            let endpoint = Arc::new(Endpoint::new(provider, &services)?);
            tokens = Some(Renewer::new(&services, move |_, _| {
                let endpoint = endpoint.clone();
                async move {
                    let token = endpoint.request().await?;
                    let (value, expires) = (token.value, token.expires_at);
                    Ok(Lease { value, expires })
                }
            }));
        }
        let keys = "the keys that start with `schema.registry.ssl.`, such as `ca.location`";
        Ok(Self {
            http: Http::new(&services, &settings.tls, keys, MOST_BYTES),
            client,
            settings,
            urls,
            tokens,
            turn: AtomicUsize::new(0),
            has_answered: AtomicBool::new(false),
        })
    }

    /// `None` if the registry says that it has no such thing. May be awaited on any executor.
    pub async fn call(self: &Arc<Self>, call: Call) -> Result<Option<Value>> {
        let transport = self.clone();
        let insist = async move {
            let mut backoff = transport.client.cluster().backoff();
            loop {
                let error = match transport.attempt(&call).await {
                    Err(error) if error.is_retriable() => error,
                    outcome => return outcome,
                };
                transport.turn.fetch_add(1, Relaxed);
                let pause = backoff.failed("use the schema registry", &error);
                if call
                    .deadline
                    .is_some_and(|deadline| Instant::now() + pause >= deadline)
                {
                    return Err(error);
                }
                tokio::time::sleep(pause).await;
            }
        };
        self.client.runtime().spawn(insist).await?
    }

    async fn attempt(&self, call: &Call) -> Result<Option<Value>> {
        let base = &self.urls[self.turn.load(Relaxed) % self.urls.len()];
        let url = format!("{}/{}", base.to_string().trim_end_matches('/'), call.path);
        let (status, body, said) = match self.send(base, &url, call).await {
            Err(error) if error.kind() == ErrorKind::TooLarge => return Err(error),
            reply => reply.map_err(|error| self.doubt(error))?,
        };
        let failure = |kind| {
            Error::new(
                kind,
                format!("the registry at {base} answered {status}{said}"),
            )
        };
        // Its own codes have five digits. A proxy in front of it has only HTTP's.
        let is_own = body["error_code"]
            .as_u64()
            .is_some_and(|code| code >= 40_000);
        let outcome = match status.as_u16() {
            200..300 if body.is_object() => Ok(Some(body)),
            404 if is_own => Ok(None),
            408 | 429 | 500.. => return Err(failure(ErrorKind::Network)),
            // Apicurio's answer to the loser when two register a schema at once. The next try finds it.
            409 if said.ends_with("already exists.)") => return Err(failure(ErrorKind::Network)),
            401 => {
                self.tokens.iter().for_each(Renewer::forget);
                let advice =
                    "check `basic.auth.user.info`, or the keys that start with `bearer.auth.`";
                return Err(self.doubt(failure(ErrorKind::Authentication).advise(advice)));
            }
            403 => return Err(failure(ErrorKind::Authorization).advise("give this user the right")),
            409 => Err(failure(ErrorKind::Usage)
                .advise("keep the schema compatible with the subject's earlier versions")),
            400 | 413 | 422 => Err(failure(ErrorKind::Usage)),
            _ => {
                let advice =
                    "that is not Confluent's API, so check `schema.registry.url` and its path";
                return Err(self.doubt(failure(ErrorKind::Protocol).advise(advice)));
            }
        };
        self.has_answered.store(true, Relaxed);
        outcome
    }

    fn doubt(&self, error: Error) -> Error {
        let retriable = error.is_retriable() || self.has_answered.load(Relaxed);
        error.retriable(retriable)
    }

    /// With what the reply says in words.
    async fn send(
        &self,
        base: &Url,
        url: &str,
        call: &Call,
    ) -> Result<(hyper::StatusCode, Value, String)> {
        let pair = match &self.settings.login {
            Some(RegistryLogin::Basic(pair)) => Some(pair.reveal().into()),
            Some(_) => None,
            None => base.user_info(),
        };
        let (scheme, credentials) = match (&pair, &self.settings.login, &self.tokens) {
            (Some(pair), ..) => ("Basic", basic(pair)),
            (_, Some(RegistryLogin::Token(token)), _) => ("Bearer", token.reveal().into()),
            (_, _, Some(tokens)) => ("Bearer", tokens.get("").await?.reveal().into()),
            _ => ("", String::new()),
        };
        let mut request = Request::builder()
            .method(if call.body.is_some() {
                Method::POST
            } else {
                Method::GET
            })
            .uri(url)
            .header(header::CONTENT_TYPE, MEDIA_TYPE)
            .header(header::ACCEPT, format!("{MEDIA_TYPE}, application/json"));
        if !scheme.is_empty() {
            request = request.header(
                header::AUTHORIZATION,
                sensitive(&format!("{scheme} {credentials}"))?,
            );
        }
        for (name, value) in &self.settings.headers {
            request = request.header(*name, sensitive(value)?);
        }
        let request = request.body(call.body.clone().unwrap_or_default());
        let request =
            request.map_err(|cause| Error::usage(format!("could not make a request: {cause}")))?;
        let reply = self.http.send(request).await?;
        let body: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        let pair = String::from_utf8_lossy(pair.as_deref().unwrap_or_default());
        let password = pair.split_once(':').unwrap_or_default().1;
        let said = excerpt(
            body["message"].as_str().unwrap_or_default(),
            &[&credentials, password],
        );
        Ok((reply.status(), body, said))
    }
}
