//! The formats that take a password: PKCS#12, JKS and encrypted PKCS#8.

use p12_keystore::error::Error as StoreError;
use p12_keystore::{Certificate, KeyStore, Pkcs12Archive, Pkcs12ImportPolicy};
use pkcs8::{EncryptedPrivateKeyInfoRef, PrivateKeyInfoRef};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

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
        let bags = Pkcs12Archive::from_pkcs12(bytes, password)
            .map_err(explain)?
            .certs;
        return Ok(Contents {
            certificates: bags.iter().map(|bag| der(&bag.cert)).collect(),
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
    let encrypted = EncryptedPrivateKeyInfoRef::try_from(der).ok();
    let encrypted = (encrypted.filter(|key| key.encryption_algorithm.pbes2().is_some()))
        .ok_or_else(|| {
            format!("the key's encryption is not PBES2 with AES or 3DES; {CONVERT_KEY}")
        })?;
    // The padding alone lets about one wrong password in 256 through.
    let key = encrypted
        .decrypt(password)
        .ok()
        .filter(|key| PrivateKeyInfoRef::try_from(key.as_bytes()).is_ok());
    Ok(PrivateKeyDer::Pkcs8(
        key.ok_or("ssl.key.password is wrong")?
            .as_bytes()
            .to_vec()
            .into(),
    ))
}
