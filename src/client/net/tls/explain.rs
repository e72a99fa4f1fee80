//! What a failed handshake means, and what to do about it.

use std::{fmt, io};

use rustls::{AlertDescription, CertificateError};

use crate::base::error::{Error, ErrorKind};

/// Our own reasons to refuse a certificate, carried through rustls.
#[derive(Debug)]
pub(super) enum Refusal {
    IssuerIsNoCa,
    HandshakeSignature,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl std::error::Error for Refusal {}

pub(super) const NOT_TLS: &str =
    "if this port does not speak TLS, set security.protocol to PLAINTEXT or SASL_PLAINTEXT";

/// The TLS failure inside an I/O error, if there is one. Under TLS 1.3 a broker refuses a client
/// certificate only after the handshake, so the first read can fail in this way too.
pub(crate) fn explain(cause: &io::Error) -> Option<Error> {
    use AlertDescription as Alert;
    use CertificateError as Bad;

    let cause = cause.get_ref()?.downcast_ref::<rustls::Error>()?;
    let (problem, remedy) = match cause {
        rustls::Error::InvalidCertificate(bad) => match bad {
            Bad::BadSignature => (
                "the broker's certificate is not signed by the trusted CA of its issuer's name",
                "give that CA's present certificate in ssl.ca.location or ssl.truststore.location; an RSA CA needs 2048 bits or more",
            ),
            Bad::UnknownIssuer => (
                "the broker's certificate is from an unknown CA",
                "give the CA's certificate, with any intermediate that the broker does not send, or the broker's own, in ssl.ca.location or ssl.truststore.location",
            ),
            Bad::NotValidForName | Bad::NotValidForNameContext { .. } => (
                "the broker's certificate is for another host name",
                "use a name among its subject alternative names; the common name counts only if there is no DNS name among them, and never for an IP address",
            ),
            Bad::Expired | Bad::ExpiredContext { .. } => (
                "the broker's certificate, or its issuer's, has expired",
                "renew it, or correct this machine's clock",
            ),
            Bad::NotValidYet | Bad::NotValidYetContext { .. } => (
                "the broker's certificate is not valid yet",
                "check this machine's clock",
            ),
            Bad::InvalidPurpose | Bad::InvalidPurposeContext { .. } => (
                "the broker's certificate is not for a TLS server",
                "issue it with the extended key usage serverAuth and the key usage digitalSignature",
            ),
            Bad::UnsupportedSignatureAlgorithmContext { .. }
            | Bad::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
                // The cause is a page of numbers.
                let message = "TLS failed: the broker's certificate chain has an unsupported signature, such as SHA-1, DSA, \
                    Ed448, or RSA-PSS with a salt longer than its hash; sign it again with SHA-256 by an RSA or EC key, \
                    or give the broker's own certificate in ssl.ca.location or ssl.truststore.location";
                return Some(Error::new(ErrorKind::Tls, message));
            }
            Bad::Other(other) => match other.0.downcast_ref() {
                Some(Refusal::IssuerIsNoCa) => (
                    "the broker's certificate was issued by one that is not a CA",
                    "make the issuer with basicConstraints=CA:TRUE (keytool: -ext bc:c), or give the broker's own certificate in ssl.ca.location or ssl.truststore.location",
                ),
                Some(Refusal::HandshakeSignature) => (
                    "the broker's key is too weak, or does not belong to its certificate",
                    "give the broker an EC key, or an RSA key of 2048 to 8192 bits, with its certificate",
                ),
                None => (
                    "the broker's certificate chain breaks a constraint or has an unknown critical extension",
                    "issue the certificate again, within its CAs' limits on names and path length",
                ),
            },
            _ => (
                "the broker's certificate is unacceptable",
                "look at it with `openssl s_client -showcerts -connect HOST:PORT`, and issue it again",
            ),
        },
        rustls::Error::AlertReceived(
            Alert::CertificateRequired
            | Alert::BadCertificate
            | Alert::CertificateUnknown
            | Alert::CertificateExpired
            | Alert::UnknownCA,
        ) => (
            "the broker wants a client certificate that it trusts",
            "give one with its whole chain in ssl.certificate.location and ssl.key.location, or ssl.keystore.location",
        ),
        rustls::Error::AlertReceived(Alert::HandshakeFailure | Alert::ProtocolVersion)
        | rustls::Error::PeerIncompatible(_) => (
            "the broker refused the handshake",
            "it may want a client certificate, lack TLS 1.2 and 1.3 with an ECDHE and AEAD cipher suite, or have a DSA or Ed448 key",
        ),
        rustls::Error::InvalidMessage(_) => {
            let message = format!("the peer's answer is not TLS ({cause}); {NOT_TLS}");
            return Some(Error::new(ErrorKind::Tls, message).retriable(true));
        }
        _ => {
            return Some(
                Error::new(ErrorKind::Tls, format!("TLS failed: {cause}")).retriable(true),
            );
        }
    };
    Some(Error::new(
        ErrorKind::Tls,
        format!("TLS failed: {problem} ({cause}); {remedy}"),
    ))
}
