//! The messages of RFC 4120 that a client makes and reads, from picky-krb's types. No I/O.

use std::time::{Duration, SystemTime};

use picky_asn1::bit_string::BitString;
use picky_asn1::date::GeneralizedTime;
use picky_asn1::restricted_string::Ia5String;
use picky_asn1::wrapper::{Asn1SequenceOf, BitStringAsn1, IntegerAsn1, OctetStringAsn1, Optional};
use picky_krb::data_types::{
    Authenticator, AuthenticatorInner, Checksum, EncryptedData, EncryptionKey, EtypeInfo2,
    KerberosStringAsn1, KerberosTime, PaData, PaEncTsEnc, PrincipalName,
};
use picky_krb::messages::{
    ApReq, ApReqInner, AsRep, AsReq, EncTgsRepPart, KdcRep, KdcReq, KdcReqBody, KrbError, TgsRep,
    TgsReq,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use time::OffsetDateTime;

use super::ticket::{KINDS, Key, Principal, Ticket};
use crate::base::error::{Error, Result};
use crate::client::sasl::failure;

/// Flags, whose first bit is the highest.
pub(super) const CANONICALIZE: u32 = 1 << (31 - 15);
pub(super) const RENEW: u32 = 1 << (31 - 30) | 1 << (31 - 8);
const MUTUAL_REQUIRED: u32 = 1 << (31 - 2);

/// The KDC cuts this to what its policy allows.
const WANTED_LIFE: Duration = Duration::from_secs(86_400);

/// A request for a ticket, before its proof is added.
pub(super) struct Request {
    body: KdcReqBody,
    nonce: u32,
}

pub(super) enum Reply {
    Granted(Box<KdcRep>),
    /// With its code, and the type of key that the KDC wants a proof by.
    Refused(u32, Option<u16>),
}

impl Request {
    /// `client` is for the first ticket only.
    pub fn new(client: Option<&Principal>, server: &Principal, options: u32) -> Result<Self> {
        let nonce = random()?;
        let kinds = Vec::from(KINDS.map(|kind| number(kind.into())));
        let body = KdcReqBody {
            kdc_options: flags(options).into(),
            cname: Optional(client.map(|it| name(it, 1)).transpose()?.map(Into::into)),
            realm: text(&server.realm)?.into(),
            sname: Optional(Some(
                name(server, 3 - u32::from(server.grants_for().is_some()))?.into(),
            )),
            from: Optional(None),
            till: moment(SystemTime::now() + WANTED_LIFE).0.into(),
            rtime: Optional(None),
            nonce: number(nonce).into(),
            etype: Asn1SequenceOf(kinds).into(),
            addresses: Optional(None),
            enc_authorization_data: Optional(None),
            additional_tickets: Optional(None),
        };
        Ok(Self { body, nonce })
    }

    /// An AS-REQ, with the time encrypted by `key` if the KDC has asked for that.
    pub fn first(&self, key: Option<&Key>) -> Result<Vec<u8>> {
        let (time, micros) = moment(SystemTime::now());
        let stamp = encode(&PaEncTsEnc {
            patimestamp: time.into(),
            pausec: Optional(Some(micros.into())),
        })?;
        let proof = key.map(|key| encode(&seal(key, 1, &stamp)?)).transpose()?;
        encode(&AsReq::from(self.with(10, proof.map(|proof| (2, proof)))))
    }

    /// A TGS-REQ.
    pub fn further(&self, granting: &Ticket) -> Result<Vec<u8>> {
        let checksum = granting.key.checksum(6, &encode(&self.body)?)?;
        let (proof, _) = present(granting, checksum, None)?;
        encode(&TgsReq::from(self.with(12, Some((1, proof)))))
    }

    fn with(&self, kind: u32, proof: Option<(u32, Vec<u8>)>) -> KdcReq {
        let proof = proof.map(|(kind, bytes)| PaData {
            padata_type: number(kind).into(),
            padata_data: OctetStringAsn1(bytes).into(),
        });
        KdcReq {
            pvno: number(5).into(),
            msg_type: number(kind).into(),
            padata: Optional(proof.map(|proof| Asn1SequenceOf(vec![proof]).into())),
            req_body: self.body.clone().into(),
        }
    }

    /// `None` unless the reply answers this request and was made with `key`.
    pub fn ticket(&self, reply: &KdcRep, key: &Key, usage: i32) -> Option<Ticket> {
        let mut part = key.decrypt(usage, &reply.enc_part.cipher)?;
        // Both kinds of reply have the same fields, and KDCs mix up their tags.
        *part
            .first_mut()
            .filter(|tag| matches!(**tag, 0x79 | 0x7a))? = 0x7a;
        let part = decode::<EncTgsRepPart>(&part)?.0;
        (value(&part.nonce)? == self.nonce).then_some(())?;
        let renewable_until = part.renew_till.as_ref().and_then(|time| instant(time));
        Some(Ticket {
            client: principal(&reply.cname, &reply.crealm),
            server: principal(&part.sname, &part.srealm),
            bytes: encode(&reply.ticket.0).ok()?,
            key: key_from(&part.key)?,
            expires: instant(&part.end_time)?,
            renewable_until: renewable_until.unwrap_or(SystemTime::UNIX_EPOCH),
        })
    }
}

/// `None` if it is not a KDC's.
pub(super) fn reply(bytes: &[u8]) -> Option<Reply> {
    const KEY_TYPES: u32 = 19;
    let granted = match bytes.first()? {
        0x6b => decode::<AsRep>(bytes)?.0,
        0x6d => decode::<TgsRep>(bytes)?.0,
        _ => {
            let error = decode::<KrbError>(bytes)?.0;
            let wanted = error.e_data.as_ref().and_then(|data| {
                let methods = decode::<Asn1SequenceOf<PaData>>(data)?;
                let types = methods
                    .iter()
                    .find(|it| value(&it.padata_type) == Some(KEY_TYPES))?;
                let types = decode::<EtypeInfo2>(&types.padata_data)?;
                let mut kinds = types
                    .iter()
                    .filter_map(|it| value(&it.etype)?.try_into().ok());
                kinds.find(|kind| KINDS.contains(kind))
            });
            return Some(Reply::Refused(error.error_code.0, wanted));
        }
    };
    Some(Reply::Granted(Box::new(granted)))
}

/// An AP-REQ, and the time in it. With a sequence number it is for a service, which must prove itself in turn.
pub(super) fn present(
    ticket: &Ticket,
    (kind, checksum): (u32, Vec<u8>),
    sequence: Option<u32>,
) -> Result<(Vec<u8>, (KerberosTime, IntegerAsn1))> {
    let (time, micros) = moment(SystemTime::now());
    let checksum = Checksum {
        cksumtype: number(kind).into(),
        checksum: OctetStringAsn1(checksum).into(),
    };
    let authenticator = encode(&Authenticator::from(AuthenticatorInner {
        authenticator_vno: number(5).into(),
        crealm: text(&ticket.client.realm)?.into(),
        cname: name(&ticket.client, 1)?.into(),
        cksum: Optional(Some(checksum.into())),
        cusec: micros.clone().into(),
        ctime: time.clone().into(),
        subkey: Optional(None),
        seq_number: Optional(sequence.map(|sequence| number(sequence).into())),
        authorization_data: Optional(None),
    }))?;
    let (options, usage) = sequence.map_or((0, 7), |_| (MUTUAL_REQUIRED, 11));
    let sealed = decode::<picky_krb::data_types::Ticket>(&ticket.bytes);
    let request = ApReq::from(ApReqInner {
        pvno: number(5).into(),
        msg_type: number(14).into(),
        ap_options: flags(options).into(),
        ticket: sealed
            .ok_or_else(|| failure("the ticket is damaged; run `kinit`"))?
            .into(),
        authenticator: seal(&ticket.key, usage, &authenticator)?.into(),
    });
    Ok((encode(&request)?, (time, micros)))
}

/// Below 2^31, since implementations differ on whether these numbers have a sign.
pub(super) fn random() -> Result<u32> {
    let number = getrandom::u32().map(|number| number >> 1);
    number.map_err(|e| failure(format!("the system has no random numbers for a nonce: {e}")))
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    picky_asn1_der::from_bytes(bytes).ok()
}

pub(super) fn key_from(key: &EncryptionKey) -> Option<Key> {
    Some(Key {
        kind: value(&key.key_type)?.try_into().ok()?,
        bytes: key.key_value.to_vec(),
    })
}

pub(super) fn value(number: &IntegerAsn1) -> Option<u32> {
    let add = |sum: u32, byte: &u8| Some(sum.checked_mul(256)? | u32::from(*byte));
    number.0.iter().try_fold(0, add)
}

fn encode(message: &impl Serialize) -> Result<Vec<u8>> {
    picky_asn1_der::to_vec(message)
        .map_err(|cause| failure(format!("could not encode a Kerberos message: {cause}")))
}

fn seal(key: &Key, usage: i32, plain: &[u8]) -> Result<EncryptedData> {
    Ok(EncryptedData {
        etype: number(key.kind.into()).into(),
        kvno: Optional(None),
        cipher: OctetStringAsn1(key.encrypt(usage, plain)?).into(),
    })
}

fn number(value: u32) -> IntegerAsn1 {
    // The fewest bytes that leave the sign's bit clear.
    let length = (32 - value.leading_zeros()) as usize / 8 + 1;
    IntegerAsn1(u64::from(value).to_be_bytes()[8 - length..].to_vec())
}

fn flags(bits: u32) -> BitStringAsn1 {
    BitString::with_bytes(bits.to_be_bytes()).into()
}

fn text(text: &str) -> Result<KerberosStringAsn1> {
    let ascii = Ia5String::from_string(text.into());
    (ascii.map(Into::into))
        .map_err(|_| Error::config(format!("the Kerberos name {text:?} is not ASCII")))
}

fn name(principal: &Principal, kind: u32) -> Result<PrincipalName> {
    let parts = principal.parts.iter().map(|part| text(part));
    Ok(PrincipalName {
        name_type: number(kind).into(),
        name_string: Asn1SequenceOf(parts.collect::<Result<_>>()?).into(),
    })
}

fn principal(name: &PrincipalName, realm: &KerberosStringAsn1) -> Principal {
    Principal {
        parts: name
            .name_string
            .iter()
            .map(|part| part.to_string())
            .collect(),
        realm: realm.to_string(),
    }
}

/// With its microseconds.
fn moment(time: SystemTime) -> (KerberosTime, IntegerAsn1) {
    let time = OffsetDateTime::from(time);
    (
        GeneralizedTime::from(time).into(),
        number(time.microsecond()),
    )
}

fn instant(time: &KerberosTime) -> Option<SystemTime> {
    OffsetDateTime::try_from(time.0.clone())
        .ok()
        .map(Into::into)
}
