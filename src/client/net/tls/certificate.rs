//! One X.509 certificate, read as Java and OpenSSL read it.

use der::{Tag, TagNumber};
use rustls::CertificateError;
use rustls::pki_types::{CertificateDer, UnixTime};
use x509_parser::oid_registry::{
    OID_X509_EXT_BASIC_CONSTRAINTS, OID_X509_EXT_CERTIFICATE_POLICIES,
    OID_X509_EXT_SUBJECT_ALT_NAME,
};
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate, X509Version};

use super::asn1::{content, explicit, fields, split_public_key, wrap};

type Result<T> = std::result::Result<T, CertificateError>;

const VERSION_3: &[u8] = &[0xa0, 3, 2, 1, 2];
const DNS_NAME: Tag = Tag::ContextSpecific {
    constructed: false,
    number: TagNumber(2),
};

pub(crate) struct Certificate<'a>(X509Certificate<'a>);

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
        match X509Certificate::from_der(der) {
            Ok(([], certificate)) => Ok(Self(certificate)),
            _ => Err(CertificateError::BadEncoding),
        }
    }

    /// The key's algorithm, and the key.
    pub fn public_key(&self) -> Option<(&[u8], &[u8])> {
        split_public_key(self.0.public_key().raw)
    }

    pub fn names_as_issuer(&self, other: &Certificate<'_>) -> bool {
        self.0.issuer().as_raw() == other.0.subject().as_raw()
    }

    /// Whether it is a CA. rustls asks that of no trusted certificate, and never reads a key usage.
    pub fn may_issue(&self) -> bool {
        let (Ok(constraints), Ok(usage)) = (self.0.basic_constraints(), self.0.key_usage()) else {
            return false;
        };
        match (constraints, usage.map(|usage| usage.value.key_cert_sign())) {
            (_, Some(false)) => false,
            (Some(constraints), _) => constraints.value.ca,
            (None, Some(true)) => true,
            // Version 1 had no way to say so.
            (None, None) => self.0.version() == X509Version::V1 && self.names_as_issuer(self),
        }
    }

    /// The checks of a broker's certificate that need no issuer.
    pub fn check_for_broker(&self, now: UnixTime) -> Result<()> {
        let (validity, now) = (self.0.validity(), now.as_secs() as i64);
        let usage = self.0.key_usage().map_err(malformed)?.map(|u| u.value);
        let purposes = self.0.extended_key_usage().map_err(malformed)?;
        if now < validity.not_before.timestamp() {
            Err(CertificateError::NotValidYet)
        } else if now > validity.not_after.timestamp() {
            Err(CertificateError::Expired)
        } else if purposes.is_some_and(|purposes| !purposes.value.server_auth)
            || usage.is_some_and(|u| {
                !(u.digital_signature() || u.key_encipherment() || u.key_agreement())
            })
        {
            Err(CertificateError::InvalidPurpose)
        } else {
            Ok(())
        }
    }

    /// The DNS names among its alternative names or, only if there are none, its last common name.
    pub fn host_names(&self) -> Result<Vec<&str>> {
        let alternatives = self.0.subject_alternative_name().map_err(malformed)?;
        let alternatives = alternatives.iter().flat_map(|all| &all.value.general_names);
        let mut names = Vec::from_iter(alternatives.filter_map(|name| match name {
            GeneralName::DNSName(name) => Some(*name),
            // It may be a DNS name, so it too keeps the common name from counting.
            GeneralName::Invalid(..) => Some(""),
            _ => None,
        }));
        if names.is_empty() {
            let common = self.0.subject().iter_common_name().last();
            names.extend(common.and_then(|name| name.as_str().ok()));
        }
        Ok(names)
    }

    pub fn covers(&self, host: &str) -> Result<bool> {
        Ok(self.host_names()?.iter().any(|name| covers(name, host)))
    }

    pub fn restate(&self, role: Role<'_>) -> Result<Restated<'a>> {
        let [signed, algorithm, signature] = fields(self.0.as_raw()).map_err(malformed)?[..] else {
            return Err(CertificateError::BadEncoding);
        };
        let body = self.restate_body(signed, role).map_err(malformed)?;
        let der = wrap(Tag::Sequence, &[&body, algorithm, signature]).map_err(malformed)?;
        Ok(Restated {
            der: der.into(),
            body,
            signed,
        })
    }

    fn restate_body(&self, signed: &[u8], role: Role<'_>) -> der::Result<Vec<u8>> {
        let mut body = fields(signed)?;
        let written = body.pop_if(|field| field[0] == 0xa3);
        let written = written.map_or(Ok(Vec::new()), |all| fields(content(all)?))?;
        // The unique ids of issuer and subject mean nothing to anyone.
        body.retain(|field| !matches!(field[0], 0x81 | 0x82));
        if let Role::Broker(_) = role {
            body.retain(|field| field[0] != VERSION_3[0]);
            body.insert(0, VERSION_3);
        }

        let (mut extensions, mut alternatives) = (Vec::new(), &[][..]);
        for (extension, bytes) in self.0.extensions().iter().zip(written) {
            match (role, &extension.oid) {
                // Any policy will do, unless a critical constraint says otherwise, which is refused.
                (_, id) if *id == OID_X509_EXT_CERTIFICATE_POLICIES => {}
                (Role::Broker(_), id) if *id == OID_X509_EXT_BASIC_CONSTRAINTS => {}
                (Role::Broker(Some(_)), id) if *id == OID_X509_EXT_SUBJECT_ALT_NAME => {
                    alternatives = content(extension.value)?;
                }
                _ => extensions.extend(bytes),
            }
        }
        // As an alternative name, the host is subject to the issuers' name constraints.
        if let Role::Broker(Some(host)) = role {
            let host = wrap(DNS_NAME, &[host.as_bytes()])?;
            let names = wrap(Tag::Sequence, &[alternatives, &host])?;
            let id = OID_X509_EXT_SUBJECT_ALT_NAME;
            let id = wrap(Tag::ObjectIdentifier, &[id.as_bytes()])?;
            let names = wrap(Tag::OctetString, &[&names])?;
            extensions.extend(wrap(Tag::Sequence, &[&id, &names])?);
        }
        let extensions = wrap(explicit(3), &[&wrap(Tag::Sequence, &[&extensions])?])?;
        body.push(&extensions);
        wrap(Tag::Sequence, &body)
    }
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
