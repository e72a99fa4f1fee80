//! What to trust and what to present in a TLS handshake.

use std::fmt;
use std::path::PathBuf;

use super::Secret;

/// TLS settings. The default trusts the system's root certificates and verifies host names.
///
/// Files are read on connecting, and again for a new connection once one of them has changed, so
/// rotated certificates need no restart. A file's format is taken from its content: PEM, PKCS#12,
/// JKS, or one certificate in DER.
///
/// ```
/// let tls = handover::Tls::new()
///     .ca_file("ca.pem")
///     .identity_files("service.cert", "service.key");
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Tls {
    /// Empty means the system's roots.
    pub(crate) trust: Vec<Material>,
    /// Between them, these hold one private key and its certificate chain.
    pub(crate) identity: Vec<Material>,
    pub(crate) key_password: Option<Secret>,
    pub(crate) skip_host_name_check: bool,
    pub(crate) skip_verification: bool,
    pub(crate) only_version: Option<TlsVersion>,
    #[cfg(feature = "rustls-023")]
    pub(crate) rustls: Option<super::Supplied<rustls::ClientConfig>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TlsVersion {
    V1_2,
    V1_3,
}

impl Tls {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Trusts the certificates in a file, or in a directory of files, instead of the system's.
    /// They may be CAs' or the brokers' own. Repeat it to trust several.
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.trust.push(Material::file("the CA file", path));
        self
    }

    /// Trusts the certificates in PEM text instead of the system's.
    pub fn ca_pem(mut self, pem: impl Into<String>) -> Self {
        self.trust.push(Material::text("the CA text", pem));
        self
    }

    /// Trusts the certificates in a PKCS#12 or JKS file instead of the system's.
    pub fn trust_store(mut self, path: impl Into<PathBuf>, password: impl Into<String>) -> Self {
        let store = Material::file("the trust store", path);
        self.trust.push(store.locked(Some(Secret::new(password))));
        self
    }

    /// Presents a certificate chain, leaf first, with its key. Both paths may name one PEM file.
    pub fn identity_files(mut self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.identity = vec![
            Material::file("the certificate file", chain),
            Material::file("the key file", key),
        ];
        self
    }

    /// As [`Tls::identity_files`], from PEM text.
    pub fn identity_pem(mut self, chain: impl Into<String>, key: impl Into<String>) -> Self {
        self.identity = vec![
            Material::text("the certificate text", chain),
            Material::text("the key text", key),
        ];
        self
    }

    /// Presents the first private key in a PKCS#12 or JKS file, with its chain.
    pub fn key_store(mut self, path: impl Into<PathBuf>, password: impl Into<String>) -> Self {
        let store = Material::file("the key store", path);
        self.identity = vec![store.locked(Some(Secret::new(password)))];
        self
    }

    /// The password of an encrypted PEM key, or of a JKS key if it differs from the store's.
    pub fn key_password(mut self, password: impl Into<String>) -> Self {
        self.key_password = Some(Secret::new(password));
        self
    }

    /// Accepts a trusted certificate that was issued for another host, so any holder of such a
    /// certificate can pose as the broker. The host name is still sent (SNI).
    pub fn danger_skip_host_name_check(mut self) -> Self {
        self.skip_host_name_check = true;
        self
    }

    /// Accepts any certificate, so anyone on the network path can pose as the broker.
    pub fn danger_skip_verification(mut self) -> Self {
        self.skip_verification = true;
        self
    }

    /// Uses the application's own rustls configuration, in place of every other setting here.
    #[cfg(feature = "rustls-023")]
    pub fn rustls_023(mut self, config: std::sync::Arc<rustls::ClientConfig>) -> Self {
        self.rustls = Some(super::Supplied(config));
        self
    }
}

/// Somewhere to find certificates or a key.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Material {
    /// What errors call it: the property key, or a description.
    pub label: String,
    pub location: MaterialSource,
    pub password: Option<Secret>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum MaterialSource {
    File(PathBuf),
    Text(Secret),
}

impl Material {
    pub fn file(label: &str, path: impl Into<PathBuf>) -> Self {
        Self::new(label, MaterialSource::File(path.into()))
    }

    pub fn text(label: &str, pem: impl Into<String>) -> Self {
        Self::new(label, MaterialSource::Text(Secret::new(pem)))
    }

    pub fn locked(self, password: Option<Secret>) -> Self {
        Self { password, ..self }
    }

    fn new(label: &str, location: MaterialSource) -> Self {
        Self {
            label: label.into(),
            location,
            password: None,
        }
    }
}

impl fmt::Display for Material {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.location {
            MaterialSource::File(path) => write!(f, "{} `{}`", self.label, path.display()),
            MaterialSource::Text(_) => f.write_str(&self.label),
        }
    }
}
