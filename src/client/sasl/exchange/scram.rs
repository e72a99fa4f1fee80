//! SCRAM without channel binding. Like Kafka, it hashes passwords as plain UTF-8, with no SASLprep.

use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hmac::digest::Digest;
use hmac::{EagerHash, Hmac, KeyInit, Mac};
use sha2::{Sha256, Sha512};

use super::{Exchange, Turn, failure};
use crate::base::error::Result;
use crate::config::{Login, ScramHash, Secret};

/// Fewer would let an impostor crack the password cheaply, and more would let it stall the I/O
/// thread. Kafka itself allows 4,096 to 16,384.
const ITERATIONS: RangeInclusive<u32> = 4096..=65_536;

pub(crate) struct ExpectChallenge {
    hash: ScramHash,
    password: Secret,
    nonce: String,
    first_message: String,
}

pub(crate) struct ExpectSignature(Box<SignatureCheck>);

type SignatureCheck = dyn FnOnce(&[u8]) -> bool + Send;

pub(super) fn nonce() -> Result<String> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes)
        .map_err(|e| failure(format!("the system has no random numbers for a nonce: {e}")))?;
    Ok(BASE64.encode(bytes))
}

pub(crate) fn start(hash: ScramHash, login: &Login, nonce: String) -> Turn {
    let username = login.username.replace('=', "=3D").replace(',', "=2C");
    let extension = if login.delegated {
        ",tokenauth=true"
    } else {
        ""
    };
    let first_message = format!("n={username},r={nonce}{extension}");
    let message = format!("n,,{first_message}").into_bytes();
    let state = ExpectChallenge {
        hash,
        password: login.password.clone(),
        nonce,
        first_message,
    };
    (Exchange::Challenge(state), message)
}

impl ExpectChallenge {
    pub(super) fn answer(self, reply: &[u8]) -> Result<Turn> {
        let malformed = || failure("the broker's SCRAM challenge is malformed");
        let challenge = str::from_utf8(reply).map_err(|_| malformed())?;
        let (nonce, salt, iterations) = parse_challenge(challenge).ok_or_else(malformed)?;
        if !nonce.starts_with(&self.nonce) || nonce == self.nonce {
            return Err(failure(
                "the broker's SCRAM nonce does not extend ours, so its reply may be a replay",
            ));
        }
        if !ITERATIONS.contains(&iterations) {
            return Err(failure(format!(
                "the broker asks for {iterations} SCRAM iterations, outside {ITERATIONS:?}"
            )));
        }
        let answer = format!("c=biws,r={nonce}");
        let transcript = format!("{},{challenge},{answer}", self.first_message);
        let prove = match self.hash {
            ScramHash::Sha256 => prove::<Sha256>,
            ScramHash::Sha512 => prove::<Sha512>,
        };
        let (proof, state) = prove(&self.password, &salt, iterations, &transcript);
        let message = format!("{answer},p={}", BASE64.encode(proof));
        Ok((Exchange::Signature(state), message.into_bytes()))
    }
}

impl ExpectSignature {
    pub(super) fn verify(self, reply: &[u8]) -> Result<()> {
        let reply = String::from_utf8_lossy(reply);
        let verdict = reply.split(',').next().unwrap_or_default();
        if let Some(reason) = verdict.strip_prefix("e=") {
            return Err(failure(format!("the broker refused the login: {reason}")));
        }
        let signature = verdict
            .strip_prefix("v=")
            .and_then(|v| BASE64.decode(v).ok());
        if signature.is_some_and(|signature| (self.0)(&signature)) {
            return Ok(());
        }
        Err(failure(
            "the SCRAM server signature is wrong, so the peer does not know this user's credentials and may be an impostor",
        ))
    }
}

fn parse_challenge(challenge: &str) -> Option<(&str, Vec<u8>, u32)> {
    let mut fields = challenge.split(',');
    let mut field = |name| fields.next()?.strip_prefix(name);
    let nonce = field("r=")?;
    let salt = BASE64.decode(field("s=")?).ok()?;
    Some((nonce, salt, field("i=")?.parse().ok()?))
}

/// A fresh salt, and the salted password that a broker stores its keys from.
pub(crate) fn salt_anew(
    hash: ScramHash,
    password: &str,
    iterations: u32,
) -> Result<(Vec<u8>, Vec<u8>)> {
    let salt = nonce()?.into_bytes();
    let salted = match hash {
        ScramHash::Sha256 => salted::<Sha256>(password, &salt, iterations),
        ScramHash::Sha512 => salted::<Sha512>(password, &salt, iterations),
    };
    Ok((salt, salted))
}

fn salted<D: EagerHash>(password: &str, salt: &[u8], iterations: u32) -> Vec<u8> {
    let mut salted = vec![0; <D as Digest>::output_size()];
    pbkdf2::pbkdf2_hmac::<D>(password.as_bytes(), salt, iterations, &mut salted);
    salted
}

fn prove<D>(
    password: &Secret,
    salt: &[u8],
    iterations: u32,
    transcript: &str,
) -> (Vec<u8>, ExpectSignature)
where
    D: EagerHash + 'static,
    Hmac<D>: Send,
{
    let mac = |key: &[u8], data: &[u8]| {
        let mac = Hmac::<D>::new_from_slice(key).expect("HMAC takes keys of any length");
        mac.chain_update(data)
    };
    let sign = |key: &[u8], data: &[u8]| mac(key, data).finalize().into_bytes();

    let salted = salted::<D>(password.reveal(), salt, iterations);
    let client_key = sign(&salted, b"Client Key");
    let signature = sign(&D::digest(&client_key), transcript.as_bytes());
    let proof = client_key
        .iter()
        .zip(signature)
        .map(|(k, s)| k ^ s)
        .collect();

    let expected = mac(&sign(&salted, b"Server Key"), transcript.as_bytes());
    let check = move |signature: &[u8]| expected.verify_slice(signature).is_ok();
    (proof, ExpectSignature(Box::new(check)))
}
