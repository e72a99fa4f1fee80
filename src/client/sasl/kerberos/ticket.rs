//! Principals, keys and tickets.

use std::fmt;
use std::time::SystemTime;

use picky_krb::crypto::{Cipher, CipherSuite};

use crate::base::error::{Error, Result};
use crate::client::sasl::failure;

/// AES-256 and AES-128 with SHA-1, the best first.
pub(super) const KINDS: [u16; 2] = [18, 17];
pub(super) const KINDS_ADVICE: &str = "use aes256-cts-hmac-sha1-96 or aes128-cts-hmac-sha1-96";

#[derive(Clone, PartialEq)]
pub(super) struct Principal {
    pub parts: Vec<String>,
    pub realm: String,
}

#[derive(Clone)]
pub(super) struct Key {
    pub kind: u16,
    pub bytes: Vec<u8>,
}

#[derive(Clone)]
pub(super) struct Ticket {
    pub client: Principal,
    pub server: Principal,
    /// As the KDC encoded it.
    pub bytes: Vec<u8>,
    pub key: Key,
    pub expires: SystemTime,
    pub renewable_until: SystemTime,
}

impl Principal {
    /// The service of `issuer` that grants tickets for `realm`.
    pub fn granting(realm: &str, issuer: &str) -> Self {
        Self {
            parts: vec!["krbtgt".into(), realm.into()],
            realm: issuer.into(),
        }
    }

    /// The realm that it grants tickets for, if it is such a service.
    pub fn grants_for(&self) -> Option<&str> {
        match &self.parts[..] {
            [service, realm] if service == "krbtgt" => Some(realm),
            _ => None,
        }
    }

    /// Whether `name` means this one. Without a realm or a default for it, any realm will do.
    pub fn is(&self, name: &str, default_realm: Option<&str>) -> bool {
        let (name, realm) =
            (name.rsplit_once('@')).map_or((name, default_realm), |(n, r)| (n, Some(r)));
        self.parts.join("/") == name && realm.is_none_or(|realm| realm == self.realm)
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = format!("{}@{}", self.parts.join("/"), self.realm);
        write!(f, "{}", name.escape_debug())
    }
}

impl Key {
    pub fn is_usable(&self) -> bool {
        self.cipher().is_ok()
    }

    pub fn encrypt(&self, usage: i32, plain: &[u8]) -> Result<Vec<u8>> {
        (self.cipher()?.encrypt(&self.bytes, usage, plain)).map_err(unusable)
    }

    /// `None` if it was not made with this key, or was changed.
    pub fn decrypt(&self, usage: i32, sealed: &[u8]) -> Option<Vec<u8>> {
        self.cipher().ok()?.decrypt(&self.bytes, usage, sealed).ok()
    }

    /// With the number of its type.
    pub fn checksum(&self, usage: i32, data: &[u8]) -> Result<(u32, Vec<u8>)> {
        let suite = self.cipher()?.checksum_type();
        let sum = suite.hasher().checksum(&self.bytes, usage, data);
        Ok((suite.into(), sum.map_err(unusable)?))
    }

    fn cipher(&self) -> Result<Box<dyn Cipher>> {
        let suite = CipherSuite::try_from(usize::from(self.kind)).ok();
        (suite.map(|suite| suite.cipher()))
            .filter(|cipher| KINDS.contains(&self.kind) && cipher.key_size() == self.bytes.len())
            .ok_or_else(|| unusable(format_args!("it is of type {}; {KINDS_ADVICE}", self.kind)))
    }
}

fn unusable(cause: impl fmt::Display) -> Error {
    failure(format!("a Kerberos key cannot be used: {cause}"))
}
