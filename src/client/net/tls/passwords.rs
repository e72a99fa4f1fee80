//! The ciphers and digests that PKCS#12 stores and encrypted keys put a password to (RFC 7292, RFC 8018).

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit};
use der::Decode;
use hmac::digest::block_api::{BlockSizeUser, EagerHash};
use hmac::{Hmac, Mac};
use pkcs5::pbes2;
use sha1::Sha1;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512, Sha512_224, Sha512_256};

use super::asn1::{content, fields};

/// A thousand times what Java writes. A file that asks for more would seem to hang.
const MOST_ROUNDS: u32 = if cfg!(fuzzing) { 10_000 } else { 10_000_000 };
const MOST_SCRYPT_BYTES: u128 = if cfg!(fuzzing) { 1 << 20 } else { 1 << 30 };

const PBES2: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x05\x0d";
const PBE_3DES: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x01\x03";
const PBE_RC2_40: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x01\x06";
const SHA_1: &[u8] = b"\x2b\x0e\x03\x02\x1a";
/// One more byte says which.
const SHA_2: &[u8] = b"\x60\x86\x48\x01\x65\x03\x04\x02";

/// Why a password did not open something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Locked {
    WrongPassword,
    UnknownScheme,
    TooCostly,
    Malformed,
}

impl From<der::Error> for Locked {
    fn from(_: der::Error) -> Self {
        Self::Malformed
    }
}

type Result<T> = std::result::Result<T, Locked>;

/// `None` is the password of no bytes at all, which OpenSSL tells from the empty one.
#[derive(Clone, Copy)]
pub(super) struct Password<'a>(pub Option<&'a str>);

/// What derived bytes are for, with the RFC's numbers.
#[derive(Clone, Copy)]
enum Use {
    Key = 1,
    Iv = 2,
    Mac = 3,
}

impl Password<'_> {
    /// `algorithm` is an AlgorithmIdentifier. The padding alone lets one wrong password in 256 through.
    pub fn decrypt(self, algorithm: &[u8], data: &[u8]) -> Result<Vec<u8>> {
        let [id, parameters] = fields(algorithm)?[..] else {
            return Err(Locked::UnknownScheme);
        };
        match content(id)? {
            PBE_3DES => self.decrypt_with::<des::TdesEde3>(parameters, 24, data),
            PBE_RC2_40 => self.decrypt_with::<rc2::Rc2>(parameters, 5, data),
            PBES2 => {
                let scheme = pbes2::Parameters::from_der(parameters);
                let scheme = scheme.map_err(|_| Locked::UnknownScheme)?;
                let is_affordable = match &scheme.kdf {
                    pbes2::Kdf::Pbkdf2(kdf) => kdf.iteration_count <= MOST_ROUNDS,
                    pbes2::Kdf::Scrypt(kdf) => {
                        let width = 128 * u128::from(kdf.block_size);
                        let memory = width * u128::from(kdf.cost_parameter.max(16));
                        memory <= MOST_SCRYPT_BYTES && kdf.parallelization <= 16
                    }
                    _ => return Err(Locked::UnknownScheme),
                };
                if !is_affordable {
                    return Err(Locked::TooCostly);
                }
                (scheme.decrypt(self.0.unwrap_or_default(), data))
                    .map_err(|_| Locked::WrongPassword)
            }
            _ => Err(Locked::UnknownScheme),
        }
    }

    /// Checks a store's MacData against its `data`.
    pub fn verify(self, mac: &[u8], data: &[u8]) -> Result<()> {
        let mac = fields(mac)?;
        let [digest, salt, ref rounds @ ..] = mac[..] else {
            return Err(Locked::Malformed);
        };
        let [algorithm, expected] = fields(digest)?[..] else {
            return Err(Locked::Malformed);
        };
        let id = content(fields(algorithm)?.first().ok_or(Locked::Malformed)?)?;
        let verify = match (id, id.strip_prefix(SHA_2)) {
            (SHA_1, _) => Self::verify_with::<Sha1>,
            (_, Some([1])) => Self::verify_with::<Sha256>,
            (_, Some([2])) => Self::verify_with::<Sha384>,
            (_, Some([3])) => Self::verify_with::<Sha512>,
            (_, Some([4])) => Self::verify_with::<Sha224>,
            (_, Some([5])) => Self::verify_with::<Sha512_224>,
            (_, Some([6])) => Self::verify_with::<Sha512_256>,
            _ => return Err(Locked::UnknownScheme),
        };
        let rounds = rounds.first().map_or(Ok(1), |rounds| count(rounds))?;
        verify(self, (content(salt)?, rounds), data, content(expected)?)
    }

    fn verify_with<D: EagerHash + Digest + BlockSizeUser>(
        self,
        salting: (&[u8], u32),
        data: &[u8],
        expected: &[u8],
    ) -> Result<()> {
        let key = self.derive::<D>(salting, Use::Mac, <D as Digest>::output_size());
        let mac = Hmac::<D>::new_from_slice(&key).map_err(|_| Locked::Malformed)?;
        (mac.chain_update(data).verify_slice(expected)).map_err(|_| Locked::WrongPassword)
    }

    fn decrypt_with<C: BlockCipherDecrypt + KeyInit>(
        self,
        parameters: &[u8],
        key_size: usize,
        data: &[u8],
    ) -> Result<Vec<u8>> {
        let [salt, rounds] = fields(parameters)?[..] else {
            return Err(Locked::Malformed);
        };
        let salting = (content(salt)?, count(rounds)?);
        let key = self.derive::<Sha1>(salting, Use::Key, key_size);
        let iv = self.derive::<Sha1>(salting, Use::Iv, C::block_size());
        let cipher = cbc::Decryptor::<C>::new_from_slices(&key, &iv);
        let plain = (cipher.map_err(|_| Locked::Malformed)?).decrypt_padded_vec::<Pkcs7>(data);
        plain.map_err(|_| Locked::WrongPassword)
    }

    /// Appendix B.2 of RFC 7292.
    fn derive<D: Digest + BlockSizeUser>(
        self,
        (salt, rounds): (&[u8], u32),
        purpose: Use,
        size: usize,
    ) -> Vec<u8> {
        let block = D::block_size();
        let fill = |bytes: &[u8]| {
            let whole_blocks = bytes.len().next_multiple_of(block);
            Vec::from_iter(bytes.iter().copied().cycle().take(whole_blocks))
        };
        let units = self.0.iter().flat_map(|it| it.encode_utf16().chain([0]));
        let password = Vec::from_iter(units.flat_map(u16::to_be_bytes));
        let (mut input, mut derived) = ([fill(salt), fill(&password)].concat(), Vec::new());
        while derived.len() < size {
            let first = D::new_with_prefix(vec![purpose as u8; block]).chain_update(&input);
            let hash = (1..rounds).fold(first.finalize(), |hash, _| D::digest(hash));
            derived.extend_from_slice(&hash);
            let addend = fill(&hash);
            for number in input.chunks_mut(block) {
                let mut carry = 1;
                for (byte, more) in number.iter_mut().zip(&addend).rev() {
                    carry += u16::from(*byte) + u16::from(*more);
                    (*byte, carry) = (carry as u8, carry >> 8);
                }
            }
        }
        derived.truncate(size);
        derived
    }
}

fn count(rounds: &[u8]) -> Result<u32> {
    match u32::from_der(rounds)? {
        rounds @ ..=MOST_ROUNDS => Ok(rounds),
        _ => Err(Locked::TooCostly),
    }
}
