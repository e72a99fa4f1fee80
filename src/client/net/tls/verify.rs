//! The checks of a broker's certificate, each of which the settings may turn off.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, ServerName,
    SignatureVerificationAlgorithm, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, DigitallySignedStruct, Error, OtherError, PeerMisbehaved, RootCertStore,
    SignatureScheme,
};

use super::algorithms::{Algorithm, Algorithms};
use super::certificate::{Certificate, Restated, Role};
use super::explain::Refusal;
use super::material;
use crate::base::error::Result;
use crate::config::Tls;

#[derive(Debug)]
pub(super) struct Verifier {
    /// `None` accepts any certificate.
    trust: Option<Trust>,
    check_name: bool,
    algorithms: Algorithms,
}

#[derive(Debug)]
struct Trust {
    /// Each vouches for itself.
    certificates: Vec<CertificateDer<'static>>,
    /// Those among them that may vouch for others.
    issuers: RootCertStore,
}

impl Verifier {
    pub fn new(settings: &Tls, provider: &CryptoProvider) -> Result<Self> {
        let certificates = (!settings.skip_verification).then(|| material::trusted(settings));
        Ok(Self {
            trust: certificates.transpose()?.map(Trust::new),
            check_name: !settings.skip_host_name_check,
            algorithms: Algorithms::new(provider),
        })
    }

    fn verify_handshake(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
        tls_13: bool,
    ) -> Result<HandshakeSignatureValid, Error> {
        let leaf = Certificate::parse(leaf)?;
        let (kind, key) = leaf.public_key().ok_or(CertificateError::BadEncoding)?;
        let algorithm = (self.algorithms.for_handshake(signed.scheme, kind, tls_13))
            .ok_or(PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme)?;
        match (algorithm.signature).verify_signature(key, message, signed.signature()) {
            Ok(()) => Ok(HandshakeSignatureValid::assertion()),
            Err(InvalidSignature) => Err(refuse(Refusal::HandshakeSignature)),
        }
    }
}

impl Trust {
    fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        let may_issue =
            |der: &&CertificateDer| Certificate::parse(der).is_ok_and(|c| c.may_issue());
        let mut issuers = RootCertStore::empty();
        issuers.add_parsable_certificates(certificates.iter().filter(may_issue).cloned());
        Self {
            certificates,
            issuers,
        }
    }

    /// `restated` is the first of the `presented` certificates.
    fn check_chain(
        &self,
        presented: &[Certificate<'_>],
        restated: &Restated<'_>,
        algorithms: &[Algorithm],
        now: UnixTime,
    ) -> Result<(), Error> {
        let issuers = presented.iter().skip(1).filter(|c| c.may_issue());
        let issuers = Vec::from_iter(issuers.filter_map(|c| c.restate(Role::Issuer).ok()));
        let chain = Vec::from_iter([restated].into_iter().chain(&issuers));
        let algorithms = Vec::from_iter(algorithms.iter().map(|a| AsSigned(*a, &chain)));
        let verified = verify_server_cert_signed_by_trust_anchor(
            &ParsedCertificate::try_from(&restated.der)?,
            &self.issuers,
            &Vec::from_iter(issuers.iter().map(|issuer| issuer.der.clone())),
            now,
            &Vec::from_iter(algorithms.iter().map(|algorithm| algorithm as _)),
        );
        if verified != Err(CertificateError::UnknownIssuer.into()) {
            return verified;
        }
        let is_false_issuer = |issuer: &Certificate<'_>| {
            let issued = |c: &Certificate<'_>| c.names_as_issuer(issuer) && !c.names_as_issuer(c);
            !issuer.may_issue() && presented.iter().any(issued)
        };
        let mut trusted = self.certificates.iter().flat_map(|c| Certificate::parse(c));
        match presented.iter().any(is_false_issuer) || trusted.any(|c| is_false_issuer(&c)) {
            true => Err(refuse(Refusal::IssuerIsNoCa)),
            false => verified,
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trust) = &self.trust else {
            return Ok(ServerCertVerified::assertion());
        };
        let mut presented = vec![Certificate::parse(der)?];
        presented.extend(intermediates.iter().flat_map(|c| Certificate::parse(c)));
        let leaf = &presented[0];
        leaf.check_for_broker(now)?;
        // An address counts only as an alternative name, which rustls checks.
        let covered_host = match name {
            ServerName::DnsName(host) if leaf.covers(host.as_ref())? => {
                Some(host.as_ref().trim_end_matches('.'))
            }
            _ => None,
        };
        let restated = leaf.restate(Role::Broker(covered_host))?;
        // This refuses critical extensions that are not understood.
        let parsed = ParsedCertificate::try_from(&restated.der)?;
        if !trust.certificates.contains(der) {
            trust.check_chain(&presented, &restated, &self.algorithms.in_certificates, now)?;
        }
        if self.check_name && covered_host.is_none() {
            let ServerName::IpAddress(_) = name else {
                let presented = leaf
                    .host_names()?
                    .into_iter()
                    .map(|name| format!("{name:?}"));
                let (expected, presented) = (name.to_owned(), presented.collect());
                return Err(CertificateError::NotValidForNameContext {
                    expected,
                    presented,
                }
                .into());
            };
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verify_handshake(message, leaf, signature, false)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verify_handshake(message, leaf, signature, true)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.schemes()
    }
}

fn refuse(why: Refusal) -> Error {
    CertificateError::Other(OtherError(Arc::new(why))).into()
}

/// Checks a restated certificate's signature against the bytes that its issuer signed.
#[derive(Debug)]
struct AsSigned<'a>(Algorithm, &'a [&'a Restated<'a>]);

impl SignatureVerificationAlgorithm for AsSigned<'_> {
    fn verify_signature(
        &self,
        key: &[u8],
        body: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let restated = self.1.iter().find(|restated| restated.body == body);
        let signed = restated.ok_or(InvalidSignature)?.signed;
        self.0.signature.verify_signature(key, signed, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.0.key
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.0.signature.signature_alg_id()
    }
}
