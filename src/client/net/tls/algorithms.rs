//! The signatures that can be checked: the crypto provider's, and the usual ones that ring lacks.

use p521::ecdsa::signature::hazmat::PrehashVerifier;
use rustls::SignatureScheme as Scheme;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{
    AlgorithmIdentifier, InvalidSignature, SignatureVerificationAlgorithm, alg_id,
};
use sha2::{Digest, Sha256, Sha384, Sha512};

/// An RSA key that is for PSS alone, with any hash.
pub(super) const PSS_KEY: AlgorithmIdentifier =
    AlgorithmIdentifier::from_slice(&[6, 9, 0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 1, 10]);

/// The PSS schemes for an ordinary RSA key, each with TLS's other number for it under a [`PSS_KEY`].
pub(super) const PSS_SCHEMES: [(Scheme, Scheme); 3] = [
    (Scheme::RSA_PSS_SHA256, Scheme::Unknown(0x0809)),
    (Scheme::RSA_PSS_SHA384, Scheme::Unknown(0x080a)),
    (Scheme::RSA_PSS_SHA512, Scheme::Unknown(0x080b)),
];

/// One kind of signature by one kind of key.
#[derive(Clone, Copy, Debug)]
pub(super) struct Algorithm {
    pub key: AlgorithmIdentifier,
    pub signature: &'static dyn SignatureVerificationAlgorithm,
}

impl Algorithm {
    fn of(signature: &'static dyn SignatureVerificationAlgorithm) -> Self {
        let key = signature.public_key_alg_id();
        Self { key, signature }
    }
}

#[derive(Debug)]
pub(super) struct Algorithms {
    pub in_certificates: Vec<Algorithm>,
    /// In order of preference.
    in_handshakes: Vec<(Scheme, Algorithm)>,
}

impl Algorithms {
    pub fn new(provider: &CryptoProvider) -> Self {
        let provided = provider.signature_verification_algorithms;
        let mut all = Self {
            in_certificates: provided.all.iter().map(|a| Algorithm::of(*a)).collect(),
            in_handshakes: Vec::new(),
        };
        for (scheme, algorithms) in provided.mapping {
            let algorithms = algorithms.iter().map(|a| (*scheme, Algorithm::of(*a)));
            all.in_handshakes.extend(algorithms);
        }
        // Whoever installs a certified provider wants no other code to do the work.
        if provider.fips() {
            return all;
        }
        let mut more = Vec::from_iter(ECDSA.iter().map(|e| (e.scheme, Algorithm::of(e))));
        for (ordinary, scheme) in PSS_SCHEMES {
            for &(_, Algorithm { signature, .. }) in
                all.in_handshakes.iter().filter(|a| a.0 == ordinary)
            {
                let keys = [PSS_KEY, signature.signature_alg_id()];
                more.extend(keys.map(|key| (scheme, Algorithm { key, signature })));
            }
        }
        all.in_certificates.extend(more.iter().map(|more| more.1));
        all.in_handshakes.extend(more);
        all
    }

    pub fn schemes(&self) -> Vec<Scheme> {
        let mut schemes = Vec::new();
        for (scheme, _) in &self.in_handshakes {
            if !schemes.contains(scheme) {
                schemes.push(*scheme);
            }
        }
        schemes
    }

    /// What checks a handshake's signature, if the scheme is allowed for such a key.
    pub fn for_handshake(&self, scheme: Scheme, key: &[u8], tls_13: bool) -> Option<Algorithm> {
        // TLS 1.3 has no PKCS#1 signatures, and ties each ECDSA scheme to one curve.
        let allowed = match scheme {
            _ if !tls_13 => true,
            Scheme::ECDSA_NISTP256_SHA256 => key == &*alg_id::ECDSA_P256,
            Scheme::ECDSA_NISTP384_SHA384 => key == &*alg_id::ECDSA_P384,
            Scheme::ECDSA_NISTP521_SHA512 => key == &*alg_id::ECDSA_P521,
            // The numbers below are TLS 1.2's pairs of a hash and a signature.
            _ => u16::from(scheme) >= 0x0800,
        };
        let mut known = self.in_handshakes.iter();
        let found = known.find(|(s, algorithm)| allowed && *s == scheme && key == &*algorithm.key);
        Some(found?.1)
    }
}

#[derive(Debug)]
struct Ecdsa {
    curve: AlgorithmIdentifier,
    /// Names the hash only, as under TLS 1.2.
    scheme: Scheme,
}

static ECDSA: [Ecdsa; 5] = {
    const fn ecdsa(curve: AlgorithmIdentifier, scheme: Scheme) -> Ecdsa {
        Ecdsa { curve, scheme }
    }
    [
        ecdsa(alg_id::ECDSA_P521, Scheme::ECDSA_NISTP521_SHA512),
        ecdsa(alg_id::ECDSA_P521, Scheme::ECDSA_NISTP384_SHA384),
        ecdsa(alg_id::ECDSA_P521, Scheme::ECDSA_NISTP256_SHA256),
        ecdsa(alg_id::ECDSA_P384, Scheme::ECDSA_NISTP521_SHA512),
        ecdsa(alg_id::ECDSA_P256, Scheme::ECDSA_NISTP521_SHA512),
    ]
};

impl SignatureVerificationAlgorithm for Ecdsa {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let hash = match self.scheme {
            Scheme::ECDSA_NISTP256_SHA256 => Sha256::digest(message).to_vec(),
            Scheme::ECDSA_NISTP384_SHA384 => Sha384::digest(message).to_vec(),
            _ => Sha512::digest(message).to_vec(),
        };
        macro_rules! verify {
            ($curve:ident) => {
                $curve::ecdsa::VerifyingKey::from_sec1_bytes(key).and_then(|key| {
                    key.verify_prehash(&hash, &$curve::ecdsa::Signature::from_der(signature)?)
                })
            };
        }
        let verified = match self.curve {
            curve if curve == alg_id::ECDSA_P256 => verify!(p256),
            curve if curve == alg_id::ECDSA_P384 => verify!(p384),
            _ => verify!(p521),
        };
        verified.map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.curve
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        match self.scheme {
            Scheme::ECDSA_NISTP256_SHA256 => alg_id::ECDSA_SHA256,
            Scheme::ECDSA_NISTP384_SHA384 => alg_id::ECDSA_SHA384,
            _ => alg_id::ECDSA_SHA512,
        }
    }
}
