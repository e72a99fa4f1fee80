//! Who to log in as.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::SystemTime;

use super::{Secret, Supplied};
use crate::error::{Error, Result};

/// A SASL mechanism with its credentials. `Debug` hides the secrets.
///
/// PLAIN and OAUTHBEARER send the secret as it is, so combine them with [`Tls`](crate::Tls).
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Sasl(pub(crate) Mechanism);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Mechanism {
    Plain(Login),
    Scram(ScramHash, Login),
    OAuthBearer(Bearer),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ScramHash {
    Sha256,
    Sha512,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Login {
    pub username: String,
    pub password: Secret,
    /// The pair is a delegation token's id and HMAC.
    pub delegated: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Bearer {
    /// Properties can ask for the mechanism and leave this to code.
    pub source: Option<Supplied<dyn BoxedTokenSource>>,
    pub extensions: BTreeMap<String, String>,
    pub options: BTreeMap<String, Secret>,
}

impl Sasl {
    /// PLAIN.
    pub fn plain(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self(Mechanism::Plain(Login::new(username, password)))
    }

    /// SCRAM-SHA-256.
    pub fn scram_sha_256(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self(Mechanism::Scram(
            ScramHash::Sha256,
            Login::new(username, password),
        ))
    }

    /// SCRAM-SHA-512.
    pub fn scram_sha_512(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self(Mechanism::Scram(
            ScramHash::Sha512,
            Login::new(username, password),
        ))
    }

    /// OAUTHBEARER, with tokens from `source`.
    pub fn oauth_bearer(source: impl TokenSource) -> Self {
        Self::with_token_source(None, source)
    }

    /// Keeps the extensions and options that `earlier` took from a properties file.
    pub(crate) fn with_token_source(earlier: Option<Self>, source: impl TokenSource) -> Self {
        let mut bearer = match earlier {
            Some(Self(Mechanism::OAuthBearer(bearer))) => bearer,
            _ => Bearer::default(),
        };
        bearer.source = Some(Supplied(Arc::new(source)));
        Self(Mechanism::OAuthBearer(bearer))
    }
}

impl Mechanism {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Plain(_) => "PLAIN",
            Self::Scram(ScramHash::Sha256, _) => "SCRAM-SHA-256",
            Self::Scram(ScramHash::Sha512, _) => "SCRAM-SHA-512",
            Self::OAuthBearer(_) => "OAUTHBEARER",
        }
    }
}

impl Bearer {
    pub fn source(&self) -> Result<&dyn BoxedTokenSource> {
        self.source.as_ref().map(|source| &*source.0).ok_or_else(|| {
            Error::config(
                "sasl.mechanism=OAUTHBEARER needs tokens; call `ClientBuilder::token_source`, or set sasl.oauthbearer.token.endpoint.url to a `file:` path",
            )
        })
    }
}

impl Login {
    pub fn new(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self {
            username: username.into(),
            password: Secret::new(password),
            delegated: false,
        }
    }
}

/// Supplies OAUTHBEARER tokens.
///
/// A token that states its expiry serves all of a client's connections for four fifths of its
/// life; without one, the source is asked at every login. Calls never overlap. They run on the
/// client's I/O thread, inside a Tokio runtime, and must not block it.
pub trait TokenSource: Send + Sync + 'static {
    /// Fetches a token. Wrap failures with [`Error::application`](crate::Error::application).
    ///
    /// # Cancel safety
    /// The future is dropped if it outlasts the connect timeout or the client closes.
    fn token(&self, request: &TokenRequest) -> impl Future<Output = Result<Token>> + Send;
}

/// A token that something else, such as a sidecar, keeps fresh in a file.
pub(super) struct TokenFile(pub PathBuf);

impl TokenSource for TokenFile {
    async fn token(&self, _: &TokenRequest) -> Result<Token> {
        let path = self.0.clone();
        let read = tokio::task::spawn_blocking(move || std::fs::read_to_string(path));
        let text = read.await.map_err(Error::application)?;
        let text =
            text.map_err(|e| Error::config(format!("could not read `{}`: {e}", self.0.display())))?;
        Ok(Token::new(text.trim()))
    }
}

type TokenFuture<'a> = Pin<Box<dyn Future<Output = Result<Token>> + Send + 'a>>;

/// [`TokenSource`] in a form that settings can hold.
pub(crate) trait BoxedTokenSource: Send + Sync {
    fn fetch<'a>(&'a self, request: &'a TokenRequest) -> TokenFuture<'a>;
}

impl<T: TokenSource> BoxedTokenSource for T {
    fn fetch<'a>(&'a self, request: &'a TokenRequest) -> TokenFuture<'a> {
        Box::pin(self.token(request))
    }
}

/// What a [`TokenSource`] is told.
#[derive(Debug)]
pub struct TokenRequest {
    pub(crate) host: String,
    pub(crate) options: BTreeMap<String, Secret>,
}

impl TokenRequest {
    /// The host of the broker that the token is first needed for.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// A `sasl.oauthbearer.*` key, or an option of `sasl.jaas.config` such as `clientId`, from the
    /// client's properties.
    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(Secret::reveal)
    }
}

/// A bearer token. `Debug` hides it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Token {
    pub(crate) value: Secret,
    pub(crate) expires_at: Option<SystemTime>,
    pub(crate) extensions: BTreeMap<String, String>,
}

impl Token {
    /// A token as the identity provider issued it, without the `Bearer` prefix.
    pub fn new(value: impl Into<String>) -> Self {
        Self {
            value: Secret::new(value),
            expires_at: None,
            extensions: BTreeMap::new(),
        }
    }

    /// States when the token expires, which lets the client reuse it.
    pub fn expires_at(mut self, time: SystemTime) -> Self {
        self.expires_at = Some(time);
        self
    }

    /// Adds a SASL extension (KIP-342), such as Confluent Cloud's `logicalCluster`.
    pub fn extension(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.extensions.insert(name.into(), value.into());
        self
    }
}
