//! Stands in for the `stores` module in a build without it.

use rustls::pki_types::PrivateKeyDer;

pub(super) use self::read_pkcs12 as read_jks;
use super::contents::{Contents, Purpose};

const MISSING: &str = "PKCS#12, JKS and encrypted keys need handover's `key-stores` feature";

pub(super) fn read_pkcs12(_: &[u8], _: Option<&str>, _: Purpose) -> Result<Contents, String> {
    Err(MISSING.into())
}

pub(super) fn decrypt_key(_: &[u8], _: &str) -> Result<PrivateKeyDer<'static>, String> {
    Err(MISSING.into())
}
