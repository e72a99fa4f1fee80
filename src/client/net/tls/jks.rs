//! Java's own key store format, version 2: a list of entries and a keyed SHA-1 of them.

use bytes::Buf;
use der::Decode;
use der::Reader;
use der::asn1::AnyRef;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sha1::{Digest, Sha1};

use super::contents::{CONVERT_STORE, Contents, Purpose};

const DIGEST_BYTES: usize = 20;
const PRIVATE_KEY_ENTRY: u32 = 1;
const TRUSTED_ENTRY: u32 = 2;

struct Entry<'a> {
    protected_key: Option<&'a [u8]>,
    chain: Vec<CertificateDer<'static>>,
}

/// As in Java, a store opens without its password, but is then not checked for tampering.
pub(crate) fn read(
    bytes: &[u8],
    password: Option<&str>,
    purpose: Purpose,
) -> Result<Contents, String> {
    let damaged = || format!("the JKS store is damaged or too old; {CONVERT_STORE}");
    let (body, digest) = bytes
        .split_last_chunk::<DIGEST_BYTES>()
        .ok_or_else(damaged)?;
    let entries = entries(body).ok_or_else(damaged)?;
    if let Some(password) = password.filter(|password| !password.is_empty())
        && keyed(password)
            .chain_update(b"Mighty Aphrodite")
            .chain_update(body)
            .finalize()[..]
            != *digest
    {
        return Err("the JKS store's password is wrong".into());
    }
    let Purpose::Identity { key_password } = purpose else {
        let leaves = entries
            .into_iter()
            .filter_map(|entry| entry.chain.into_iter().next());
        return Ok(Contents {
            certificates: leaves.collect(),
            key: None,
        });
    };
    let Some((key, certificates)) = entries
        .into_iter()
        .find_map(|entry| Some((entry.protected_key?, entry.chain)))
    else {
        return Ok(Contents::default());
    };
    let key = recover(key, key_password.unwrap_or_default())
        .ok_or("ssl.key.password is wrong for the JKS store's key")?;
    Ok(Contents {
        certificates,
        key: Some(PrivateKeyDer::Pkcs8(key.into())),
    })
}

fn entries(mut body: &[u8]) -> Option<Vec<Entry<'_>>> {
    let body = &mut body;
    let _magic = body.try_get_u32().ok()?;
    body.try_get_u32().ok().filter(|version| *version == 2)?;
    let entry = |body: &mut _| {
        let tag = Buf::try_get_u32(body).ok()?;
        let _alias = field(body, 2)?;
        let _created = body.try_get_i64().ok()?;
        let (protected_key, certificates) = match tag {
            PRIVATE_KEY_ENTRY => (Some(field(body, 4)?), body.try_get_u32().ok()?),
            TRUSTED_ENTRY => (None, 1),
            _ => return None,
        };
        let certificate = |_| {
            let _format = field(body, 2)?;
            Some(field(body, 4)?.to_vec().into())
        };
        Some(Entry {
            protected_key,
            chain: (0..certificates).map(certificate).collect::<Option<_>>()?,
        })
    };
    (0..body.try_get_u32().ok()?).map(|_| entry(body)).collect()
}

/// Bytes that follow their length, which takes `width` bytes.
fn field<'a>(body: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let len = body.try_get_uint(width).ok()?;
    body.split_off(..usize::try_from(len).ok()?)
}

fn keyed(password: &str) -> Sha1 {
    Sha1::new_with_prefix(
        password
            .encode_utf16()
            .flat_map(u16::to_be_bytes)
            .collect::<Vec<_>>(),
    )
}

/// The key is masked with a chain of keyed digests that starts from a salt, and ends in its own digest.
fn recover(protected: &[u8], password: &str) -> Option<Vec<u8>> {
    let fields = AnyRef::from_der(protected).ok()?;
    let sealed = fields.sequence(|fields| {
        fields
            .decode::<AnyRef>()
            .and_then(|_algorithm| fields.decode::<AnyRef>())
    });
    let (salt, rest) = sealed.ok()?.value().split_first_chunk::<DIGEST_BYTES>()?;
    let (masked, digest) = rest.split_last_chunk::<DIGEST_BYTES>()?;
    let (mut mask, mut key) = (*salt, Vec::new());
    for chunk in masked.chunks(DIGEST_BYTES) {
        mask = keyed(password).chain_update(mask).finalize().into();
        key.extend(chunk.iter().zip(mask).map(|(byte, mask)| byte ^ mask));
    }
    (keyed(password).chain_update(&key).finalize()[..] == *digest).then_some(key)
}
