//! Who to log in as.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::token::{BoxedTokenSource, TokenSource};
use super::{Secret, Supplied};
use crate::base::error::{Error, Result};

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
