//! The formats that take a password: PKCS#12, JKS and encrypted PKCS#8.

use der::Tag;
use p12_keystore::error::Error as StoreError;
use p12_keystore::{Certificate, KeyStore, Pkcs12Archive, Pkcs12ImportPolicy};
use pkcs8::{EncryptedPrivateKeyInfoRef, PrivateKeyInfoRef};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::asn1::{explicit, wrap};
use super::contents::{CONVERT_KEY, Contents, Purpose};
pub(super) use super::jks::read as read_jks;

pub(super) fn read_pkcs12(
    bytes: &[u8],
    password: Option<&str>,
    purpose: Purpose,
) -> Result<Contents, String> {
    let explain = |cause| match (cause, password) {
        (StoreError::MacError(_), None) => "the PKCS#12 store needs its password".into(),
        (StoreError::MacError(_), Some(_)) => "the PKCS#12 store's password is wrong".into(),
        (cause, _) => format!(
            "the PKCS#12 store is unreadable ({cause}); convert it with `openssl pkcs12 -legacy -nodes -in STORE -out store.pem`"
        ),
    };
    let der = |certificate: &Certificate| CertificateDer::from(certificate.as_der().to_vec());
    let password = password.unwrap_or_default();
    if let Purpose::Trust = purpose {
        let store = Pkcs12Archive::from_pkcs12(bytes, password).map_err(explain)?;
        // As in Java, a key entry lends trust to its own certificate, and not to that one's issuers.
        // OpenSSL marks nothing as trusted, so its store of certificates alone is taken whole.
        let is_bare = store.keys.is_empty() && !store.certs.iter().any(|bag| bag.trusted);
        let key_ids = store
            .keys
            .iter()
            .filter_map(|key| key.local_key_id.as_ref());
        let key_ids: Vec<&[u8]> = key_ids.map(AsRef::as_ref).collect();
        let trusted = store.certs.iter().filter(|bag| {
            let has_key = (bag.local_key_id.as_deref()).is_some_and(|id| key_ids.contains(&id));
            is_bare || bag.trusted || has_key
        });
        return Ok(Contents {
            certificates: trusted.map(|bag| der(&bag.cert)).collect(),
            key: None,
        });
    }
    let store =
        KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Strict).map_err(explain)?;
    Ok(store
        .private_key_chain()
        .map_or_else(Contents::default, |(_, entry)| Contents {
            certificates: entry.certs().iter().map(der).collect(),
            key: Some(PrivateKeyDer::Pkcs8(entry.key().as_der().to_vec().into())),
        }))
}

pub(super) fn decrypt_key(der: &[u8], password: &str) -> Result<PrivateKeyDer<'static>, String> {
    let unsupported = || format!("the key's encryption is neither AES nor 3DES; {CONVERT_KEY}");
    let encrypted = EncryptedPrivateKeyInfoRef::try_from(der).ok();
    let key = match encrypted.filter(|key| key.encryption_algorithm.pbes2().is_some()) {
        Some(key) => key
            .decrypt(password)
            .ok()
            .map(|key| key.as_bytes().to_vec()),
        None => {
            match Pkcs12Archive::from_pkcs12(&as_store(der).map_err(|_| unsupported())?, password) {
                Ok(mut store) => store.keys.pop().map(|bag| bag.key.as_der().to_vec()),
                Err(StoreError::UnsupportedEncryptionScheme) => return Err(unsupported()),
                Err(_) => None,
            }
        }
    };
    // The padding alone lets about one wrong password in 256 through.
    let key = key.filter(|key| PrivateKeyInfoRef::try_from(&key[..]).is_ok());
    Ok(PrivateKeyDer::Pkcs8(
        key.ok_or("ssl.key.password is wrong")?.into(),
    ))
}

/// Java 17 reads PEM keys only in PKCS#12's own encryption, which the library opens only inside a store.
fn as_store(encrypted_key: &[u8]) -> der::Result<Vec<u8>> {
    const DATA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01";
    const KEY_BAG: &[u8] = b"\x06\x0b\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x02";
    const VERSION_3: &[u8] = &[2, 1, 3];
    let typed = |id, value: &[u8]| wrap(Tag::Sequence, &[id, &wrap(explicit(0), &[value])?]);
    let list_of = |item: Vec<u8>| {
        typed(
            DATA,
            &wrap(Tag::OctetString, &[&wrap(Tag::Sequence, &[&item])?])?,
        )
    };
    let safes = list_of(list_of(typed(KEY_BAG, encrypted_key)?)?)?;
    wrap(Tag::Sequence, &[VERSION_3, &safes])
}
