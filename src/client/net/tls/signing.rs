//! A client's private key: the crypto provider's to use, except for the usual kinds that ring refuses.

use std::sync::Arc;

use p521::ecdsa::signature::Signer as _;
use p521::pkcs8::{DecodePrivateKey, EncodePrivateKey, EncodePublicKey};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{PrivateKeyDer, SubjectPublicKeyInfoDer};
use rustls::sign::{Signer, SigningKey};
use rustls::{Error, SignatureAlgorithm, SignatureScheme};

use super::algorithms::{PSS_KEY, PSS_SCHEMES};
use super::asn1::{content, fields};

pub(super) fn load(
    key: &PrivateKeyDer<'static>,
    provider: &CryptoProvider,
) -> Result<Arc<dyn SigningKey>, Error> {
    let provide = |key| provider.key_provider.load_private_key(key);
    macro_rules! on_curve {
        ($curve:ident) => {
            match key {
                PrivateKeyDer::Sec1(_) => $curve::SecretKey::from_sec1_der(key.secret_der()).ok(),
                _ => $curve::SecretKey::from_pkcs8_der(key.secret_der()).ok(),
            }
        };
    }
    provide(key.clone_key()).or_else(|refusal| {
        // Java writes an EC key without its public half, which ring insists on.
        let whole = on_curve!(p256).map(|key| key.to_pkcs8_der());
        if let Some(Ok(whole)) = whole.or_else(|| on_curve!(p384).map(|key| key.to_pkcs8_der())) {
            provide(PrivateKeyDer::Pkcs8(whole.as_bytes().to_vec().into()))
        } else if let Some(key) = on_curve!(p521).filter(|_| !provider.fips()) {
            Ok(Arc::new(P521(key.into())))
        } else if let Some(rsa) = rsa_key_for_pss(key.secret_der()) {
            Ok(Arc::new(Pss(provide(PrivateKeyDer::Pkcs1(
                rsa.to_vec().into(),
            ))?)))
        } else {
            Err(refusal)
        }
    })
}

fn rsa_key_for_pss(pkcs8: &[u8]) -> Option<&[u8]> {
    let [_version, algorithm, key, ..] = fields(pkcs8).ok()?[..] else {
        return None;
    };
    (content(algorithm).ok()? == &*PSS_KEY).then(|| content(key).ok())?
}

/// Its `Debug` shows no key.
#[derive(Clone, Debug)]
struct P521(p521::ecdsa::SigningKey);

impl SigningKey for P521 {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        (offered.contains(&self.scheme())).then(|| Box::new(self.clone()) as _)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        let key = p521::PublicKey::from(self.0.verifying_key());
        Some(key.to_public_key_der().ok()?.into_vec().into())
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for P521 {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let signature: p521::ecdsa::DerSignature =
            (self.0.try_sign(message)).map_err(|e| Error::General(e.to_string()))?;
        Ok(signature.as_bytes().to_vec())
    }

    fn scheme(&self) -> SignatureScheme {
        SignatureScheme::ECDSA_NISTP521_SHA512
    }
}

/// An RSA key that is for PSS alone signs as any other, under other scheme numbers.
#[derive(Debug)]
struct Pss(Arc<dyn SigningKey>);

impl SigningKey for Pss {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        let (ordinary, scheme) = PSS_SCHEMES.into_iter().find(|s| offered.contains(&s.1))?;
        Some(Box::new(PssSigner(
            self.0.choose_scheme(&[ordinary])?,
            scheme,
        )))
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        self.0.public_key()
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::RSA
    }
}

#[derive(Debug)]
struct PssSigner(Box<dyn Signer>, SignatureScheme);

impl Signer for PssSigner {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        self.0.sign(message)
    }

    fn scheme(&self) -> SignatureScheme {
        self.1
    }
}
