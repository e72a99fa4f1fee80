//! The formats that take a password: PKCS#12, JKS and encrypted PKCS#8.

use rustls::pki_types::PrivateKeyDer;

use super::contents::{CONVERT_KEY, Contents, Purpose};
pub(super) use super::jks::read as read_jks;
use super::passwords::{Locked, Password};
use super::pkcs12;

pub(crate) fn read_pkcs12(
    bytes: &[u8],
    password: Option<&str>,
    purpose: Purpose,
) -> Result<Contents, String> {
    let text = password.unwrap_or_default();
    let read = |password| pkcs12::read(bytes, Password(password), purpose);
    let opened = read(Some(text)).or_else(|locked| match text {
        "" => read(None).map_err(|_| locked),
        _ => Err(locked),
    });
    opened.map_err(|locked| {
        let cause = match (locked, password) {
            (Locked::WrongPassword, None) => return "the PKCS#12 store needs its password".into(),
            (Locked::WrongPassword, _) => return "the PKCS#12 store's password is wrong".into(),
            (Locked::UnknownScheme, _) => "its encryption or its checksum is of an unknown kind",
            (Locked::TooCostly, _) => TOO_COSTLY,
            (Locked::Malformed, _) => "it is damaged, or is not DER",
        };
        format!(
            "the PKCS#12 store is unreadable ({cause}); convert it with `openssl pkcs12 -legacy -nodes -in STORE -out store.pem`"
        )
    })
}

pub(super) fn decrypt_key(der: &[u8], password: &str) -> Result<PrivateKeyDer<'static>, String> {
    pkcs12::decrypt_key(der, Password(Some(password))).map_err(|locked| match locked {
        Locked::WrongPassword => "ssl.key.password is wrong".into(),
        Locked::TooCostly => format!("the key is unreadable ({TOO_COSTLY}); {CONVERT_KEY}"),
        _ => format!("the key's encryption is neither AES nor 3DES; {CONVERT_KEY}"),
    })
}

const TOO_COSTLY: &str = "its password takes over ten million rounds or 1 GiB to check";
