//! What the readers of every key file format have in common.

use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// How to turn any key that OpenSSL reads into one that we do.
pub(super) const CONVERT_KEY: &str =
    "convert it with `openssl pkcs8 -topk8 -v2 aes-256-cbc -in OLD.key -out NEW.key`";

/// How to turn any store that Java reads into one that we do.
pub(super) const CONVERT_STORE: &str = "convert it with `keytool -importkeystore -srckeystore STORE -destkeystore store.p12 -deststoretype PKCS12`";

/// What one file holds.
#[derive(Default)]
pub(crate) struct Contents {
    /// With a key, its chain from the leaf up.
    pub certificates: Vec<CertificateDer<'static>>,
    pub key: Option<PrivateKeyDer<'static>>,
}

/// What a file is opened for. One store may serve both ends.
#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    Trust,
    Identity { key_password: Option<&'a str> },
}
