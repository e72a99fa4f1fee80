//! Taking DER values apart and putting them together, without looking into their leaves.

use der::asn1::AnyRef;
use der::{Decode, Encode, Reader, SliceReader, Tag, TagNumber};

pub(super) const fn explicit(number: u32) -> Tag {
    Tag::ContextSpecific {
        constructed: true,
        number: TagNumber(number),
    }
}

/// A value without its tag and length.
pub(super) fn content(value: &[u8]) -> der::Result<&[u8]> {
    Ok(AnyRef::from_der(value)?.value())
}

/// The values inside a value, each with its tag and length.
pub(super) fn fields(value: &[u8]) -> der::Result<Vec<&[u8]>> {
    let (mut reader, mut fields) = (SliceReader::new(content(value)?)?, Vec::new());
    while !reader.is_finished() {
        fields.push(reader.tlv_bytes()?);
    }
    Ok(fields)
}

pub(super) fn wrap(tag: Tag, parts: &[&[u8]]) -> der::Result<Vec<u8>> {
    AnyRef::new(tag, &parts.concat())?.to_der()
}

/// The algorithm and the key in a SubjectPublicKeyInfo.
pub(super) fn split_public_key(info: &[u8]) -> Option<(&[u8], &[u8])> {
    let [algorithm, bits] = fields(info).ok()?[..] else {
        return None;
    };
    let key = content(bits).ok()?.strip_prefix(&[0])?;
    Some((content(algorithm).ok()?, key))
}
