//! One GSSAPI login (RFC 4752, with the tokens of RFC 4121). No I/O.
//!
//! The broker has to prove itself too. Kafka uses no security layer, so none is agreed.

use picky_asn1::wrapper::IntegerAsn1;
use picky_krb::data_types::{EncApRepPart, KerberosTime};
use picky_krb::messages::ApRep;

use super::messages::{self, decode};
use super::ticket::{Key, Ticket};
use crate::base::error::Result;
use crate::client::sasl::failure;
use crate::config::SaslExchange;

/// Kerberos 5's object identifier, in DER.
const MECHANISM: [u8; 11] = [6, 9, 0x2a, 0x86, 0x48, 0x86, 0xf7, 0x12, 1, 2, 2];
const GSS_CHECKSUM: u32 = 0x8003;
/// Mutual authentication, sequence numbers and integrity.
const GSS_FLAGS: u32 = 2 | 8 | 32;

const FROM_ACCEPTOR: u8 = 1;
const ACCEPTOR_KEY: u8 = 4;
const ACCEPTOR_SEAL: i32 = 22;
const INITIATOR_SEAL: i32 = 24;
const NO_LAYER: u8 = 1;

pub(crate) struct Session {
    awaits: Awaited,
    key: Key,
    /// `ACCEPTOR_KEY`, if the broker has chosen the key.
    flags: u8,
    sequence: u32,
}

enum Awaited {
    /// The broker repeats our time, encrypted.
    Proof((KerberosTime, IntegerAsn1)),
    Offer,
    Acceptance,
}

impl Session {
    pub(super) fn open(ticket: &Ticket) -> Result<(Self, Vec<u8>)> {
        // The length of the channel bindings, which are all zero, and then the flags.
        let checksum = [
            &16_u32.to_le_bytes()[..],
            &[0; 16],
            &GSS_FLAGS.to_le_bytes(),
        ]
        .concat();
        let sequence = messages::random()?;
        let (request, time) = messages::present(ticket, (GSS_CHECKSUM, checksum), Some(sequence))?;
        let content = [&MECHANISM[..], &[1, 0], &request].concat();
        // A ticket alone is too long for DER's short form of a length.
        let length = (content.len() as u32).to_be_bytes();
        let length = &length[(content.len() as u32).leading_zeros() as usize / 8..];
        let session = Self {
            awaits: Awaited::Proof(time),
            key: ticket.key.clone(),
            flags: 0,
            sequence,
        };
        Ok((
            session,
            [&[0x60, 0x80 | length.len() as u8], length, &content].concat(),
        ))
    }

    /// Gives the key that the broker has chosen, if it has.
    fn verify(&self, token: &[u8], time: &(KerberosTime, IntegerAsn1)) -> Option<Option<Key>> {
        let (&[0x60, length], rest) = token.split_first_chunk()? else {
            return None;
        };
        let content = rest.get(usize::from(length.saturating_sub(0x80))..)?;
        let reply = decode::<ApRep>(content.strip_prefix(&MECHANISM)?.strip_prefix(&[2, 0])?)?;
        let part = decode::<EncApRepPart>(&self.key.decrypt(12, &reply.0.enc_part.cipher)?)?.0;
        (part.ctime.0 == time.0 && part.cusec.0 == time.1).then_some(())?;
        match &part.subkey.0 {
            Some(key) => messages::key_from(key).map(Some),
            None => Some(None),
        }
    }

    /// The content of a token that is signed and not encrypted.
    fn unwrap(&self, token: &[u8]) -> Option<Vec<u8>> {
        let (header, rest) = token.split_first_chunk::<16>()?;
        let (mut header, mut rest) = (*header, rest.to_vec());
        (header[..4] == [5, 4, self.flags | FROM_ACCEPTOR, 0xff]).then_some(())?;
        let count = |at: usize| usize::from(u16::from_be_bytes([header[at], header[at + 1]]));
        let (start, rotation) = (
            rest.len().checked_sub(count(4))?,
            count(6).checked_rem(rest.len())?,
        );
        rest.rotate_left(rotation);
        let checksum = rest.split_off(start);
        header[4..8].fill(0);
        let (_, expected) = self
            .key
            .checksum(ACCEPTOR_SEAL, &[&rest, &header[..]].concat())
            .ok()?;
        // A mismatch ends the session, so its timing teaches nothing.
        (checksum == expected).then_some(rest)
    }

    fn wrap(&self, content: &[u8]) -> Result<Vec<u8>> {
        let mut header = [
            [5, 4, self.flags, 0xff, 0, 0, 0, 0],
            u64::from(self.sequence).to_be_bytes(),
        ]
        .concat();
        let (_, checksum) = self
            .key
            .checksum(INITIATOR_SEAL, &[content, &header].concat())?;
        header[5] = checksum.len() as u8;
        Ok([&header, content, &checksum].concat())
    }
}

impl SaslExchange for Session {
    fn answer(&mut self, reply: &[u8]) -> Result<Option<Vec<u8>>> {
        let impostor = || {
            failure(
                "the broker did not prove that it has the service's key, and may be an impostor",
            )
        };
        match &self.awaits {
            Awaited::Proof(time) => {
                if let Some(key) = self.verify(reply, time).ok_or_else(impostor)? {
                    (self.key, self.flags) = (key, ACCEPTOR_KEY);
                }
                self.awaits = Awaited::Offer;
                Ok(Some(Vec::new()))
            }
            Awaited::Offer => match self.unwrap(reply).ok_or_else(impostor)?[..] {
                [layers, _, _, _] if layers & NO_LAYER != 0 => {
                    self.awaits = Awaited::Acceptance;
                    self.wrap(&[NO_LAYER, 0, 0, 0]).map(Some)
                }
                _ => Err(failure(
                    "the broker demands a SASL security layer; use SASL_SSL instead",
                )),
            },
            Awaited::Acceptance => Ok(None),
        }
    }
}
