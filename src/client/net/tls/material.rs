//! From files and text to trusted roots and a client identity.

use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;

use super::asn1::split_public_key;
use super::certificate::Certificate;
use super::contents::{CONVERT_STORE, Contents, Purpose};
use super::{pem, signing, stores};
use crate::base::error::{Error, Result};
use crate::config::{Material, MaterialSource, Secret, Tls, read_limited};

const MAX_FILE_MIB: u64 = 16;

pub(super) fn trusted(settings: &Tls) -> Result<Vec<CertificateDer<'static>>> {
    let mut trusted = Vec::new();
    for material in &settings.trust {
        let certificates = match &material.location {
            MaterialSource::File(path) if path.is_dir() => {
                rustls_native_certs::load_certs_from_paths(None, Some(path)).certs
            }
            _ => open(material, Purpose::Trust)?.certificates,
        };
        if !certificates.iter().any(|c| Certificate::parse(c).is_ok()) {
            return Err(Error::config(format!(
                "{material} holds no usable certificate"
            )));
        }
        trusted.extend(certificates);
    }
    if settings.trust.is_empty() {
        trusted = rustls_native_certs::load_native_certs().certs;
    }
    if trusted.is_empty() {
        return Err(Error::config(
            "this system has no root certificates for TLS; install its `ca-certificates` package, or set ssl.ca.location",
        ));
    }
    Ok(trusted)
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
    let leaf = chain.first().and_then(|leaf| Certificate::parse(leaf).ok());
    let leaf =
        leaf.ok_or_else(|| refuse("has no certificate; give one in ssl.certificate.location"))?;
    let key = signing::load(&key, provider).map_err(|e| {
        refuse(&format!(
            "has a key that cannot be used ({e}); make one that is RSA of 2048, 3072 or 4096 bits, \
             EC on P-256, P-384 or P-521, or Ed25519"
        ))
    })?;
    let bits = |info| Some(split_public_key(info)?.1);
    if let Some(ours) = key.public_key()
        && bits(&ours) != leaf.public_key().map(|(_, bits)| bits)
    {
        return Err(refuse(
            "has a key that does not belong to its first certificate",
        ));
    }
    Ok(Some(CertifiedKey::new(chain, key)))
}

fn open(material: &Material, purpose: Purpose) -> Result<Contents> {
    let password = material.password.as_ref().map(Secret::reveal);
    let contents = match &material.location {
        MaterialSource::Text(text) => pem::read(text.reveal(), purpose),
        MaterialSource::File(path) => {
            read_limited(path, MAX_FILE_MIB)
                .map_err(|e| e.to_string())
                .and_then(|bytes| match bytes[..] {
                    [0xfe, 0xed, 0xfe, 0xed, ..] => stores::read_jks(&bytes, password, purpose),
                    [0xce, 0xce, 0xce, 0xce, ..] => {
                        Err(format!("it is a JCEKS store; {CONVERT_STORE}"))
                    }
                    // Both are an ASN.1 sequence; a certificate's first field is another, and PKCS#12's is a number.
                    [0x30, 0x81, _, 0x30, ..] | [0x30, 0x82, _, _, 0x30, ..] => Ok(Contents {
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
