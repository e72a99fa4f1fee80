//! The settings of the logins that need another service: an identity provider, AWS or a KDC.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{Secret, Tls};

/// OAuth's client credentials grant, at an OIDC provider's token endpoint. Logging in with it needs the
/// `oidc` feature. `Debug` hides the secret.
///
/// ```
/// use handover::{Oidc, Sasl};
///
/// let provider = Oidc::new("https://login.example.com/token", "billing", "s3cret").scope("kafka");
/// let sasl = Sasl::oidc(provider);
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Oidc {
    pub(crate) url: Secret,
    pub(crate) client_id: String,
    pub(crate) client_secret: Secret,
    pub(crate) scope: Option<String>,
    pub(crate) encodes_credentials: bool,
    pub(crate) extensions: BTreeMap<String, String>,
    pub(crate) tls: Tls,
}

impl Oidc {
    /// The endpoint, and the credentials that it gets by HTTP's basic authentication.
    pub fn new(
        url: impl Into<String>,
        client_id: impl Into<String>,
        client_secret: impl Into<String>,
    ) -> Self {
        Self {
            url: Secret::new(url),
            client_id: client_id.into(),
            client_secret: Secret::new(client_secret),
            scope: None,
            encodes_credentials: false,
            extensions: BTreeMap::new(),
            tls: Tls::new(),
        }
    }

    /// The scopes to ask for, with spaces between them.
    pub fn scope(mut self, scope: impl Into<String>) -> Self {
        self.scope = Some(scope.into());
        self
    }

    /// Whether the id and the secret are URL-encoded first, as RFC 6749 asks and some providers
    /// require. Default false, as in Java and librdkafka.
    pub fn encode_credentials(mut self, encode: bool) -> Self {
        self.encodes_credentials = encode;
        self
    }

    /// Adds a SASL extension (KIP-342), such as Confluent Cloud's `logicalCluster`.
    pub fn extension(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.extensions.insert(name.into(), value.into());
        self
    }

    /// For an `https` endpoint. By default the system's roots are trusted.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.tls = tls;
        self
    }
}

/// Which AWS identity signs a login to MSK. Logging in with it needs the `aws-msk-iam` feature.
///
/// By default that is the first of the usual chain: the environment, the shared profile with its roles and SSO,
/// a web identity, a credential process, the container's endpoint, and the instance's metadata.
///
/// ```
/// use handover::{AwsIam, Sasl};
///
/// let sasl = Sasl::aws_msk_iam(AwsIam::new().role("arn:aws:iam::123456789012:role/billing"));
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct AwsIam {
    pub(crate) profile: Option<String>,
    pub(crate) region: Option<String>,
    pub(crate) role: Option<String>,
    pub(crate) session_name: Option<String>,
    pub(crate) external_id: Option<Secret>,
    pub(crate) sts_region: Option<String>,
    /// A key's id and secret, and a session's token.
    pub(crate) keys: Option<(String, Secret, Option<Secret>)>,
}

impl AwsIam {
    /// The usual chain.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the credentials of this profile, and of nothing else.
    pub fn profile(mut self, name: impl Into<String>) -> Self {
        self.profile = Some(name.into());
        self
    }

    /// Uses the credentials only to assume this role.
    pub fn role(mut self, arn: impl Into<String>) -> Self {
        self.role = Some(arn.into());
        self
    }

    /// The name of the role's session. Default `aws-msk-iam-auth`, as in AWS's library.
    pub fn session_name(mut self, name: impl Into<String>) -> Self {
        self.session_name = Some(name.into());
        self
    }

    /// The external id that the role's trust policy asks for.
    pub fn external_id(mut self, id: impl Into<String>) -> Self {
        self.external_id = Some(Secret::new(id));
        self
    }

    /// The cluster's region. By default it is the one in the broker's host name, or else the
    /// environment's, the profile's or the instance's.
    pub fn region(mut self, region: impl Into<String>) -> Self {
        self.region = Some(region.into());
        self
    }
}

/// Where Kerberos tickets come from. Logging in with it needs the `kerberos` feature.
///
/// ```
/// use handover::{Kerberos, Sasl};
///
/// let sasl = Sasl::kerberos(Kerberos::keytab("billing.keytab").principal("billing@EXAMPLE.COM"));
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Kerberos {
    pub(crate) keytab: Option<PathBuf>,
    pub(crate) cache: Option<String>,
    pub(crate) principal: Option<String>,
    pub(crate) service: String,
    pub(crate) config: Option<PathBuf>,
}

impl Kerberos {
    /// Gets tickets with the keys in a file, and keeps them in memory. No ticket cache is read or written.
    pub fn keytab(path: impl Into<PathBuf>) -> Self {
        Self {
            keytab: Some(path.into()),
            ..Self::ticket_cache()
        }
    }

    /// Uses the ticket that `kinit` has left in the file that `KRB5CCNAME` or `krb5.conf` names.
    pub fn ticket_cache() -> Self {
        Self {
            keytab: None,
            cache: None,
            principal: None,
            service: "kafka".into(),
            config: None,
        }
    }

    /// As [`ticket_cache`](Self::ticket_cache), with this path or `FILE:` name.
    pub fn ticket_cache_at(name: impl Into<String>) -> Self {
        Self {
            cache: Some(name.into()),
            ..Self::ticket_cache()
        }
    }

    /// Who logs in. By default it is the keytab's first principal, or the cache's own.
    pub fn principal(mut self, principal: impl Into<String>) -> Self {
        self.principal = Some(principal.into());
        self
    }

    /// The first part of the brokers' principals. Default `kafka`.
    pub fn service_name(mut self, name: impl Into<String>) -> Self {
        self.service = name.into();
        self
    }

    /// The file that names the realms' KDCs. By default it is `KRB5_CONFIG`, or else `/etc/krb5.conf`.
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.config = Some(path.into());
        self
    }
}
