//! From files and text to trusted roots and a client identity.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustls::crypto::CryptoProvider;
use rustls::sign::CertifiedKey;
use rustls::{InconsistentKeys, RootCertStore};

use super::contents::{Contents, Purpose};
use super::{pem, stores};
use crate::base::error::{Error, Result};
use crate::config::{Material, MaterialSource, Secret, Tls};

const MAX_FILE_BYTES: u64 = 16 << 20;

pub(super) fn roots(settings: &Tls) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for material in &settings.trust {
        let certificates = match &material.location {
            MaterialSource::File(path) if path.is_dir() => {
                rustls_native_certs::load_certs_from_paths(None, Some(path)).certs
            }
            _ => open(material, Purpose::Trust)?.certificates,
        };
        if roots.add_parsable_certificates(certificates).0 == 0 {
            return Err(Error::config(format!(
                "{material} holds no usable certificate"
            )));
        }
    }
    if settings.trust.is_empty() {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    if roots.is_empty() {
        return Err(Error::config(
            "this system has no root certificates for TLS; install its `ca-certificates` package, or set ssl.ca.location",
        ));
    }
    Ok(roots)
}

pub(super) fn identity(settings: &Tls, provider: &CryptoProvider) -> Result<Option<CertifiedKey>> {
    if settings.identity.is_empty() {
        return Ok(None);
    }
    let (mut chain, mut key) = (Vec::new(), None);
    for material in &settings.identity {
        let key_password = settings
            .key_password
            .as_ref()
            .or(material.password.as_ref())
            .map(Secret::reveal);
        let contents = open(material, Purpose::Identity { key_password })?;
        key = contents.key.or(key);
        if chain.is_empty() {
            chain = contents.certificates;
        }
    }
    let refuse = |problem: &str| {
        let sources: Vec<_> = settings.identity.iter().map(Material::to_string).collect();
        Error::config(format!(
            "the client identity in {} {problem}",
            sources.join(" and ")
        ))
    };
    let key = key.ok_or_else(|| refuse("has no private key; give one in ssl.key.location"))?;
    if chain.is_empty() {
        return Err(refuse(
            "has no certificate; give one in ssl.certificate.location",
        ));
    }
    let key = (provider.key_provider.load_private_key(key)).map_err(|e| {
        refuse(&format!(
            "has a key that the crypto provider cannot use ({e})"
        ))
    })?;
    let identity = CertifiedKey::new(chain, key);
    // Brokers accept certificates that rustls cannot parse, such as version 1, so only a mismatch counts.
    if identity.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err(refuse(
            "has a key that does not belong to its first certificate",
        ));
    }
    Ok(Some(identity))
}

fn open(material: &Material, purpose: Purpose) -> Result<Contents> {
    let password = material.password.as_ref().map(Secret::reveal);
    let contents = match &material.location {
        MaterialSource::Text(text) => pem::read(text.reveal(), purpose),
        MaterialSource::File(path) => {
            read_file(path)
                .map_err(|e| e.to_string())
                .and_then(|bytes| match bytes[..] {
                    [0xfe, 0xed, 0xfe, 0xed, ..] => stores::read_jks(&bytes, password, purpose),
                    // Both are an ASN.1 sequence; a certificate's first field is another, and PKCS#12's is a number.
                    [0x30, 0x82, _, _, 0x30, ..] => Ok(Contents {
                        certificates: vec![bytes.into()],
                        key: None,
                    }),
                    [0x30, 0x80..=0x84, ..] => stores::read_pkcs12(&bytes, password, purpose),
                    _ => pem::read(&encoding_rs::UTF_8.decode(&bytes).0, purpose),
                })
        }
    };
    contents.map_err(|problem| Error::config(format!("could not read {material}: {problem}")))
}

fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match File::open(path)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)? as u64
    {
        0..=MAX_FILE_BYTES => Ok(bytes),
        _ => Err(io::Error::other("it is larger than 16 MiB")),
    }
}
