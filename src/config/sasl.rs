//! Who to log in as.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::token::{BoxedTokenSource, TokenSource};
use super::{AwsIam, BoxedMechanism, Kerberos, Oidc, SaslMechanism, Secret, Supplied};

/// A SASL mechanism with its credentials. `Debug` hides the secrets.
///
/// PLAIN, OAUTHBEARER and MSK's mechanism send what others could use again, so combine them with [`Tls`](crate::Tls).
///
/// ```
/// use handover::{Client, Sasl, Tls};
///
/// async fn connect(password: String) -> handover::Result<Client> {
///     let builder = Client::builder("kafka.example.com:9093").tls(Tls::new());
///     builder.sasl(Sasl::scram_sha_512("billing", password)).connect().await
/// }
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Sasl(pub(crate) Mechanism);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Mechanism {
    Plain(Login),
    Scram(ScramHash, Login),
    OAuthBearer(Bearer),
    AwsMskIam(AwsIam),
    Gssapi(Kerberos),
    Own(Supplied<dyn BoxedMechanism>),
}

/// The hash of a SCRAM mechanism.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum ScramHash {
    /// `SCRAM-SHA-256`.
    Sha256,
    /// `SCRAM-SHA-512`.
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
    pub issuer: Issuer,
    pub extensions: BTreeMap<String, String>,
    pub options: BTreeMap<String, Secret>,
}

/// Where a client's tokens come from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Issuer {
    Source(Supplied<dyn BoxedTokenSource>),
    Oidc(Box<Oidc>),
    Aws(AwsIam),
    /// With the reason. Properties can ask for the mechanism and leave the tokens to code.
    Unusable(String),
}

impl Default for Issuer {
    fn default() -> Self {
        Self::Unusable("`sasl.oauthbearer.token.endpoint.url` is not set".into())
    }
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

    /// OAUTHBEARER, with tokens from an OIDC provider. Connecting needs the `oidc` feature.
    pub fn oidc(provider: Oidc) -> Self {
        Self(Mechanism::OAuthBearer(Bearer {
            extensions: provider.extensions.clone(),
            issuer: Issuer::Oidc(Box::new(provider)),
            ..Bearer::default()
        }))
    }

    /// MSK's own mechanism, `AWS_MSK_IAM`. Connecting needs the `aws-msk-iam` feature.
    pub fn aws_msk_iam(identity: AwsIam) -> Self {
        Self(Mechanism::AwsMskIam(identity))
    }

    /// OAUTHBEARER, with tokens that are signed for MSK. Connecting needs the `aws-msk-iam` feature.
    pub fn aws_msk_oauth(identity: AwsIam) -> Self {
        Self(Mechanism::OAuthBearer(Bearer {
            issuer: Issuer::Aws(identity),
            ..Bearer::default()
        }))
    }

    /// GSSAPI. Connecting needs the `kerberos` feature.
    pub fn kerberos(tickets: Kerberos) -> Self {
        Self(Mechanism::Gssapi(tickets))
    }

    /// A mechanism of your own.
    pub fn mechanism(mechanism: impl SaslMechanism) -> Self {
        Self(Mechanism::Own(Supplied(Arc::new(mechanism))))
    }

    /// Keeps the extensions and options that `earlier` took from a properties file.
    pub(crate) fn with_token_source(earlier: Option<Self>, source: impl TokenSource) -> Self {
        let mut bearer = match earlier {
            Some(Self(Mechanism::OAuthBearer(bearer))) => bearer,
            _ => Bearer::default(),
        };
        bearer.issuer = Issuer::Source(Supplied(Arc::new(source)));
        Self(Mechanism::OAuthBearer(bearer))
    }
}

impl ScramHash {
    /// The name of SCRAM with that hash, or else of PLAIN.
    pub fn mechanism(hash: Option<Self>) -> &'static str {
        match hash {
            None => "PLAIN",
            Some(Self::Sha256) => "SCRAM-SHA-256",
            Some(Self::Sha512) => "SCRAM-SHA-512",
        }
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
