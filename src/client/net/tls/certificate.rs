//! One X.509 certificate, read as Java and OpenSSL read it.

use der::asn1::{GeneralizedTime, UtcTime};
use der::{Decode, Tag, TagNumber};
use rustls::CertificateError;
use rustls::pki_types::{CertificateDer, UnixTime};

use super::asn1::{content, explicit, fields, split_public_key, wrap};

type Result<T> = std::result::Result<T, CertificateError>;

const VERSION_3: &[u8] = &[0xa0, 3, 2, 1, 2];
const DNS_NAME: Tag = Tag::ContextSpecific {
    constructed: false,
    number: TagNumber(2),
};

// Object ids, with their tag and length.
const COMMON_NAME: &[u8] = b"\x06\x03\x55\x04\x03";
const KEY_USAGE: &[u8] = b"\x06\x03\x55\x1d\x0f";
const ALTERNATIVE_NAMES: &[u8] = b"\x06\x03\x55\x1d\x11";
const BASIC_CONSTRAINTS: &[u8] = b"\x06\x03\x55\x1d\x13";
const POLICIES: &[u8] = b"\x06\x03\x55\x1d\x20";
const PURPOSES: &[u8] = b"\x06\x03\x55\x1d\x25";
const SERVER_PURPOSE: &[u8] = b"\x06\x08\x2b\x06\x01\x05\x05\x07\x03\x01";

// Bits of the first byte of a key usage.
const SIGNS_OR_AGREES_ON_KEYS: u8 = 0b1010_1000;
const SIGNS_CERTIFICATES: u8 = 0b0000_0100;

/// Its parts, each with its tag and length. What is inside one is read when it is needed.
pub(crate) struct Certificate<'a> {
    signed: &'a [u8],
    /// The algorithm, and the signature.
    signature: [&'a [u8]; 2],
    version: Option<&'a [u8]>,
    /// The fields from the serial number to the key.
    main: [&'a [u8]; 6],
    extensions: Vec<Extension<'a>>,
}

struct Extension<'a> {
    id: &'a [u8],
    value: &'a [u8],
    whole: &'a [u8],
}

/// A certificate in the form that rustls can check, with the same meaning.
///
/// rustls follows the rules of the public web, and so refuses what private CAs commonly issue: version
/// 1, a server that is marked as a CA, a host in the common name. Restating those leaves path building,
/// constraints and validity to rustls. Signatures are still checked against what was really signed.
#[derive(Debug)]
pub(crate) struct Restated<'a> {
    pub der: CertificateDer<'static>,
    /// The part of `der` that its signature is supposed to cover.
    pub body: Vec<u8>,
    /// The part of the original that it does cover.
    pub signed: &'a [u8],
}

/// What a certificate is presented as.
#[derive(Clone, Copy)]
pub(crate) enum Role<'a> {
    Issuer,
    /// With the broker's host, if that is a DNS name which the certificate [covers](Certificate::covers).
    Broker(Option<&'a str>),
}

fn malformed(_: impl Sized) -> CertificateError {
    CertificateError::BadEncoding
}

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Result<Self> {
        Self::split(der).ok_or(CertificateError::BadEncoding)
    }

    fn split(der: &'a [u8]) -> Option<Self> {
        let [signed, algorithm, signature] = fields(der).ok()?[..] else {
            return None;
        };
        let mut body = fields(signed).ok()?;
        let version = (body.first()?[0] == VERSION_3[0]).then(|| body.remove(0));
        let written = body.pop_if(|field| field[0] == 0xa3);
        let written = written.map_or(Ok(Vec::new()), |all| fields(content(all)?));
        // The unique ids of issuer and subject mean nothing to anyone.
        body.retain(|field| !matches!(field[0], 0x81 | 0x82));
        let main: [&[u8]; 6] = body.try_into().ok()?;
        let extensions = written.ok()?.into_iter().map(|whole| {
            let ([id, value] | [id, _, value]) = fields(whole).ok()?[..] else {
                return None;
            };
            let value = content(value).ok()?;
            Some(Extension { id, value, whole })
        });
        (main.map(|field| field[0]) == [2, 0x30, 0x30, 0x30, 0x30, 0x30]).then_some(Self {
            signed,
            signature: [algorithm, signature],
            version,
            main,
            extensions: extensions.collect::<Option<_>>()?,
        })
    }

    /// The key's algorithm, and the key.
    pub fn public_key(&self) -> Option<(&[u8], &[u8])> {
        let [.., key] = self.main;
        split_public_key(key)
    }

    pub fn names_as_issuer(&self, other: &Certificate<'_>) -> bool {
        let ([_, _, issuer, ..], [.., subject, _]) = (self.main, other.main);
        issuer == subject
    }

    /// Whether it is a CA. rustls asks that of no trusted certificate, and never reads a key usage.
    pub fn may_issue(&self) -> bool {
        let (Ok(constraints), Ok(usage)) = (self.list(BASIC_CONSTRAINTS), self.key_usage()) else {
            return false;
        };
        match (constraints, usage.map(|it| it & SIGNS_CERTIFICATES != 0)) {
            (_, Some(false)) => false,
            (Some(constraints), _) => matches!(constraints[..], [[1, 1, 1..=0xff], ..]),
            (None, Some(true)) => true,
            // Version 1 had no way to say so.
            (None, None) => {
                self.version.is_none_or(|it| it.ends_with(&[2, 1, 0])) && self.names_as_issuer(self)
            }
        }
    }

    /// The checks of a broker's certificate that need no issuer.
    pub fn check_for_broker(&self, now: UnixTime) -> Result<()> {
        let [.., validity, _, _] = self.main;
        let [not_before, not_after] = fields(validity).map_err(malformed)?[..] else {
            return Err(CertificateError::BadEncoding);
        };
        let (usage, purposes) = (self.key_usage()?, self.list(PURPOSES)?);
        if now.as_secs() < seconds(not_before)? {
            Err(CertificateError::NotValidYet)
        } else if now.as_secs() > seconds(not_after)? {
            Err(CertificateError::Expired)
        } else if purposes.is_some_and(|purposes| !purposes.contains(&SERVER_PURPOSE))
            || usage.is_some_and(|usage| usage & SIGNS_OR_AGREES_ON_KEYS == 0)
        {
            Err(CertificateError::InvalidPurpose)
        } else {
            Ok(())
        }
    }

    /// The DNS names among its alternative names or, only if there are none, its last common name.
    pub fn host_names(&self) -> Result<Vec<&str>> {
        let mut names = self.list(ALTERNATIVE_NAMES)?.unwrap_or_default();
        // One that is no text, or is in parts, also keeps the common name from counting.
        names.retain(|name| matches!(name[0], 0x82 | 0xa2));
        if names.is_empty() {
            let [.., subject, _] = self.main;
            for set in fields(subject).map_err(malformed)? {
                for attribute in fields(set).map_err(malformed)? {
                    let attribute = content(attribute).map_err(malformed)?;
                    names = (attribute.strip_prefix(COMMON_NAME)).map_or(names, |it| vec![it]);
                }
            }
        }
        let text = |name| str::from_utf8(content(name).ok()?).ok();
        Ok(Vec::from_iter(
            names.into_iter().map(|name| text(name).unwrap_or_default()),
        ))
    }

    pub fn covers(&self, host: &str) -> Result<bool> {
        Ok(self.host_names()?.iter().any(|name| covers(name, host)))
    }

    pub fn restate(&self, role: Role<'_>) -> Result<Restated<'a>> {
        let [algorithm, signature] = self.signature;
        let body = self.restate_body(role).map_err(malformed)?;
        let der = wrap(Tag::Sequence, &[&body, algorithm, signature]).map_err(malformed)?;
        Ok(Restated {
            der: der.into(),
            body,
            signed: self.signed,
        })
    }

    fn restate_body(&self, role: Role<'_>) -> der::Result<Vec<u8>> {
        let (mut extensions, mut alternatives) = (Vec::new(), &[][..]);
        for extension in &self.extensions {
            match (role, extension.id) {
                // Any policy will do, unless a critical constraint says otherwise, which is refused.
                (_, POLICIES) | (Role::Broker(_), BASIC_CONSTRAINTS) => {}
                (Role::Broker(Some(_)), ALTERNATIVE_NAMES) => {
                    alternatives = content(extension.value)?;
                }
                _ => extensions.extend(extension.whole),
            }
        }
        // As an alternative name, the host is subject to the issuers' name constraints.
        if let Role::Broker(Some(host)) = role {
            let host = wrap(DNS_NAME, &[host.as_bytes()])?;
            let names = wrap(Tag::Sequence, &[alternatives, &host])?;
            let names = wrap(Tag::OctetString, &[&names])?;
            extensions.extend(wrap(Tag::Sequence, &[ALTERNATIVE_NAMES, &names])?);
        }
        let extensions = wrap(explicit(3), &[&wrap(Tag::Sequence, &[&extensions])?])?;
        let version = match role {
            Role::Broker(_) => VERSION_3,
            Role::Issuer => self.version.unwrap_or_default(),
        };
        wrap(Tag::Sequence, &[version, &self.main.concat(), &extensions])
    }

    /// An extension's value. It is an error to have two.
    fn extension(&self, id: &[u8]) -> Result<Option<&'a [u8]>> {
        let mut found = self.extensions.iter().filter(|it| it.id == id);
        match (found.next(), found.next()) {
            (only, None) => Ok(only.map(|it| it.value)),
            _ => Err(CertificateError::BadEncoding),
        }
    }

    /// The items of an extension that is a sequence.
    fn list(&self, id: &[u8]) -> Result<Option<Vec<&'a [u8]>>> {
        (self.extension(id)?.map(fields).transpose()).map_err(malformed)
    }

    fn key_usage(&self) -> Result<Option<u8>> {
        let bits = self.extension(KEY_USAGE)?.map(content).transpose();
        // The first byte counts the unused bits.
        Ok((bits.map_err(malformed)?).map(|bits| bits.get(1).copied().unwrap_or(0)))
    }
}

fn seconds(time: &[u8]) -> Result<u64> {
    let since = UtcTime::from_der(time).map(|it| it.to_unix_duration());
    let since = since.or_else(|_| GeneralizedTime::from_der(time).map(|it| it.to_unix_duration()));
    since.map(|it| it.as_secs()).map_err(malformed)
}

/// A wildcard is all of the first label, or its start or end, and two more labels must follow.
fn covers(name: &str, host: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let host = host.trim_end_matches('.').to_ascii_lowercase();
    let (Some((pattern, domain)), Some((label, host_domain))) =
        (name.split_once('.'), host.split_once('.'))
    else {
        return name == host;
    };
    let wild = domain.contains('.') && (pattern == "*" || !label.starts_with("xn--"));
    domain == host_domain
        && match pattern.split_once('*') {
            None => pattern == label,
            Some(("", end)) => wild && label.ends_with(end),
            Some((start, "")) => wild && label.starts_with(start),
            Some(_) => false,
        }
}

#[cfg(test)]
mod tests {
    use super::covers;

    #[test]
    fn a_wildcard_stands_for_part_of_the_first_label_only() {
        for (name, host, expected) in [
            ("Kafka", "kAFKA.", true),
            ("kafka", "kafka.example.com", false),
            ("kafka.example.com", "kafka", false),
            ("*.example.com", "b1.example.com", true),
            ("b*.example.com", "b1.example.com", true),
            ("*-eu.example.com", "b1-eu.example.com", true),
            ("b*.example.com", "c1.example.com", false),
            ("b*1.example.com", "b01.example.com", false),
            ("*.example.com", "a.b.example.com", false),
            ("*.example.com", "example.com", false),
            ("b1.*.com", "b1.example.com", false),
            ("**.example.com", "b1.example.com", false),
            ("x*.example.com", "xn--bcher-kva.example.com", false),
            ("*.com", "example.com", false),
            ("*", "kafka", false),
            ("kafka.example.com\0.other.org", "kafka.example.com", false),
        ] {
            assert_eq!(covers(name, host), expected, "{name} for {host}");
        }
    }
}
