//! Where OAUTHBEARER tokens come from.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::pin::Pin;
use std::time::SystemTime;

use super::Secret;
use crate::base::error::{Error, Result};

/// Supplies OAUTHBEARER tokens.
///
/// A token that states its expiry serves all of a client's connections, and the next is fetched
/// after four fifths of its life. Without one, logins ask each time. Calls never overlap. They run on the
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

    /// A `sasl.oauthbearer.*` or `https.ca.*` key, or an option of `sasl.jaas.config` such as
    /// `clientId`, from the client's properties. Java's `sasl.oauthbearer.client.credentials.client.id`
    /// and `.secret` are found as `sasl.oauthbearer.client.id` and `sasl.oauthbearer.client.secret`.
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
