//! The keys and certificates in a PKCS#12 store (RFC 7292).

use p521::pkcs8::PrivateKeyInfoRef;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::asn1::{content, fields};
use super::certificate::Certificate;
use super::contents::{Contents, Purpose};
use super::passwords::{Locked, Password};

const VERSION_3: &[u8] = &[2, 1, 3];
const DATA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01";
const ENCRYPTED_DATA: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x07\x06";
const KEY_BAG: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x01";
const ENCRYPTED_KEY_BAG: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x02";
const CERTIFICATE_BAG: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x03";
const ALIAS: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x14";
const KEY_ID: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x09\x15";
const TRUSTED_BY_JAVA: &[u8] = b"\x60\x86\x48\x01\x86\xf9\x66\xad\xca\x7b\x01\x01";

type Result<T> = std::result::Result<T, Locked>;

#[derive(Default)]
struct Bag {
    kind: Vec<u8>,
    value: Vec<u8>,
    alias: Option<Vec<u8>>,
    /// Ties a key to its certificate.
    key_id: Option<Vec<u8>>,
    is_trusted: bool,
}

pub(super) fn read(bytes: &[u8], password: Password, purpose: Purpose) -> Result<Contents> {
    let bags = bags(bytes, password)?;
    let is_key = |bag: &&Bag| matches!(&bag.kind[..], KEY_BAG | ENCRYPTED_KEY_BAG);
    let mut keys = Vec::from_iter(bags.iter().filter(is_key));
    let certificates = Vec::from_iter(bags.iter().filter(|bag| bag.kind == CERTIFICATE_BAG));
    let are_a_pair = |a: &Bag, b: &Bag| a.key_id.is_some() && a.key_id == b.key_id;
    let der = |bag: &&Bag| CertificateDer::from(bag.value.clone());
    if let Purpose::Trust = purpose {
        // As in Java, a key entry lends trust to its own certificate, and not to that one's issuers.
        // OpenSSL marks nothing as trusted, so its store of certificates alone is taken whole.
        let is_bare = keys.is_empty() && !certificates.iter().any(|bag| bag.is_trusted);
        let trusted = (certificates.iter())
            .filter(|it| is_bare || it.is_trusted || keys.iter().any(|key| are_a_pair(key, it)));
        return Ok(Contents {
            certificates: trusted.map(der).collect(),
            key: None,
        });
    }
    keys.sort_by_key(|key| &key.alias);
    let leaf_of = |key| certificates.iter().find(|it| are_a_pair(key, it));
    let Some((key, leaf)) = keys.iter().find_map(|key| Some((key, leaf_of(key)?))) else {
        return Ok(Contents::default());
    };
    let others = certificates.iter().filter(|bag| !bag.is_trusted);
    let others = others.filter_map(|bag| Some((bag, Certificate::parse(&bag.value).ok()?)));
    let (mut others, mut chain) = (Vec::from_iter(others), vec![der(leaf)]);
    let mut last = Certificate::parse(&leaf.value).map_err(|_| Locked::Malformed)?;
    while !last.names_as_issuer(&last)
        && let Some(index) = others.iter().position(|(_, it)| last.names_as_issuer(it))
    {
        let (bag, issuer) = others.remove(index);
        chain.push(der(bag));
        last = issuer;
    }
    Ok(Contents {
        certificates: chain,
        key: Some(match &key.kind[..] {
            KEY_BAG => PrivateKeyDer::Pkcs8(key.value.clone().into()),
            _ => decrypt_key(&key.value, password)?,
        }),
    })
}

/// Opens an EncryptedPrivateKeyInfo.
pub(super) fn decrypt_key(info: &[u8], password: Password) -> Result<PrivateKeyDer<'static>> {
    let [algorithm, data] = fields(info)?[..] else {
        return Err(Locked::Malformed);
    };
    let key = password.decrypt(algorithm, content(data)?)?;
    PrivateKeyInfoRef::try_from(&key[..]).map_err(|_| Locked::WrongPassword)?;
    Ok(PrivateKeyDer::Pkcs8(key.into()))
}

fn bags(store: &[u8], password: Password) -> Result<Vec<Bag>> {
    let store = fields(store)?;
    let [VERSION_3, safes, ref mac @ ..] = store[..] else {
        return Err(Locked::Malformed);
    };
    let (DATA, safes) = typed(safes)? else {
        return Err(Locked::UnknownScheme);
    };
    let (safes, mut bags) = (content(safes)?, Vec::new());
    mac.iter().try_for_each(|mac| password.verify(mac, safes))?;
    for safe in fields(safes)? {
        let plain = match typed(safe)? {
            (DATA, data) => content(data)?.to_vec(),
            (ENCRYPTED_DATA, data) => {
                match fields(fields(data)?.get(1).ok_or(Locked::Malformed)?)?[..] {
                    [_, algorithm, data] => password.decrypt(algorithm, content(data)?)?,
                    _ => continue,
                }
            }
            _ => return Err(Locked::UnknownScheme),
        };
        for written in fields(&plain)? {
            bags.push(bag(written)?);
        }
    }
    Ok(bags)
}

fn bag(written: &[u8]) -> Result<Bag> {
    let (kind, value) = typed(written)?;
    let mut bag = Bag {
        value: match kind {
            CERTIFICATE_BAG => content(typed(value)?.1)?.to_vec(),
            _ => value.to_vec(),
        },
        kind: kind.to_vec(),
        ..Bag::default()
    };
    let attributes = fields(written)?.get(2).map(|set| fields(set));
    for attribute in attributes.transpose()?.unwrap_or_default() {
        match typed(attribute)? {
            (ALIAS, alias) => bag.alias = Some(content(alias)?.to_vec()),
            (KEY_ID, id) => bag.key_id = Some(id.to_vec()),
            (TRUSTED_BY_JAVA, _) => bag.is_trusted = true,
            _ => {}
        }
    }
    Ok(bag)
}

/// The object id that a sequence starts with, and what its second field wraps.
fn typed(sequence: &[u8]) -> Result<(&[u8], &[u8])> {
    match fields(sequence)?[..] {
        [id, value, ..] => Ok((content(id)?, content(value)?)),
        _ => Err(Locked::Malformed),
    }
}
