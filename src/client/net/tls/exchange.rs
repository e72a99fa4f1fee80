//! Key exchange on P-521. Under TLS 1.2, a broker shows a certificate on that curve only to a client
//! that offers it.

use p521::ecdh::EphemeralSecret;
use p521::elliptic_curve::Generate;
use p521::{PublicKey, Sec1Point};
use rustls::crypto::{ActiveKeyExchange, CryptoProvider, SharedSecret, SupportedKxGroup};
use rustls::{Error, NamedGroup, PeerMisbehaved};

/// Adds it as the last choice.
pub(super) fn with_p521(mut provider: CryptoProvider) -> CryptoProvider {
    let mut groups = provider.kx_groups.iter();
    if !provider.fips() && !groups.any(|group| group.name() == P521.name()) {
        provider.kx_groups.push(&P521);
    }
    provider
}

#[derive(Debug)]
struct P521;

impl SupportedKxGroup for P521 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let secret = EphemeralSecret::try_generate().map_err(|_| Error::FailedToGetRandomBytes)?;
        let public = Sec1Point::from(secret.public_key());
        Ok(Box::new(Exchange { secret, public }))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::secp521r1
    }
}

struct Exchange {
    secret: EphemeralSecret,
    public: Sec1Point,
}

impl ActiveKeyExchange for Exchange {
    fn complete(self: Box<Self>, theirs: &[u8]) -> Result<SharedSecret, Error> {
        let theirs = PublicKey::from_sec1_bytes(theirs);
        let theirs = theirs.map_err(|_| PeerMisbehaved::InvalidKeyShare)?;
        let shared = self.secret.diffie_hellman(&theirs);
        Ok(shared.raw_secret_bytes()[..].into())
    }

    fn pub_key(&self) -> &[u8] {
        self.public.as_bytes()
    }

    fn group(&self) -> NamedGroup {
        P521.name()
    }
}
