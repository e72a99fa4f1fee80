//! The envelope of binary formats that outlive a process: a four-byte tag, a version byte, big-endian
//! fields, and a CRC-32C of everything before it.

use bytes::BufMut;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::TopicPartition;

/// One stored format.
pub(crate) struct Format {
    /// What errors call it, such as "source snapshot".
    pub name: &'static str,
    pub tag: [u8; 4],
    pub version: u8,
}

impl Format {
    pub fn encode(&self, fields: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let mut out = self.tag.to_vec();
        out.put_u8(self.version);
        fields(&mut out);
        out.put_u32(crc32c::crc32c(&out));
        out
    }

    /// Whether the bytes claim to be of this format, in whatever version.
    pub fn tags(&self, bytes: &[u8]) -> bool {
        bytes.starts_with(&self.tag)
    }

    /// `fields` returns `None` for anything it cannot accept, and must read all there is.
    pub fn decode<T>(
        &self,
        bytes: &[u8],
        fields: impl FnOnce(&mut Fields<'_>) -> Option<T>,
    ) -> Result<T> {
        self.decode_versions(bytes, |version, body| {
            (version == self.version).then(|| fields(body))?
        })
    }

    /// As [`decode`](Self::decode), for a format whose earlier versions `fields` reads too.
    pub fn decode_versions<T>(
        &self,
        bytes: &[u8],
        fields: impl FnOnce(u8, &mut Fields<'_>) -> Option<T>,
    ) -> Result<T> {
        let Self { name, version, .. } = *self;
        let refuse = |why: String| Err(Error::new(ErrorKind::Corrupt, why));
        let Some([found, rest @ ..]) = bytes.strip_prefix(&self.tag) else {
            let (length, tag) = (bytes.len(), self.tag.escape_ascii());
            return refuse(format!(
                "these {length} bytes are not a {name}, which begins with `{tag}` and a version"
            ));
        };
        if *found > version {
            return refuse(format!(
                "the {name} has format version {found}, and this release reads up to {version}; \
                 upgrade to the release that wrote it"
            ));
        }
        let intact = rest.split_last_chunk().filter(|(_, crc)| {
            u32::from_be_bytes(**crc) == crc32c::crc32c(&bytes[..bytes.len() - 4])
        });
        let Some((body, _)) = intact else {
            return refuse(format!(
                "the {name} is damaged or cut short: its checksum does not match"
            ));
        };
        let mut body = Fields(body);
        match fields(*found, &mut body) {
            Some(value) if body.0.is_empty() => Ok(value),
            _ => refuse(format!(
                "the {name} has a valid checksum but invalid fields"
            )),
        }
    }
}

pub(crate) fn put_text(out: &mut Vec<u8>, text: &str) {
    put_count(out, text.len());
    out.put_slice(text.as_bytes());
}

pub(crate) fn put_count(out: &mut Vec<u8>, count: usize) {
    out.put_u32(u32::try_from(count).unwrap_or(u32::MAX));
}

pub(crate) fn put_partition(out: &mut Vec<u8>, partition: &TopicPartition) {
    put_text(out, partition.topic());
    out.put_i32(partition.partition());
}

/// The fields that are still to be read.
pub(crate) struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    pub fn u8(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn flag(&mut self) -> Option<bool> {
        self.u8().filter(|byte| *byte < 2).map(|byte| byte == 1)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Option<i64> {
        self.array().map(i64::from_be_bytes)
    }

    pub fn text(&mut self) -> Option<&'a str> {
        let length = self.u32()? as usize;
        str::from_utf8(self.0.split_off(..length)?).ok()
    }

    pub fn partition(&mut self) -> Option<TopicPartition> {
        let topic = self.text()?;
        let partition = i32::from_be_bytes(self.array()?);
        (partition >= 0).then(|| TopicPartition::new(topic, partition))
    }

    /// Reads a count and that many items. Memory grows with the items found, not with the count.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let count = self.u32()?;
        (0..count).map(|_| item(self)).collect()
    }
}

#[cfg(test)]
pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOTE: Format = Format {
        name: "note",
        tag: *b"NOTE",
        version: 1,
    };

    fn read(bytes: &[u8]) -> Result<Vec<i64>> {
        NOTE.decode(bytes, |fields| fields.list(Fields::i64))
    }

    #[test]
    fn each_kind_of_bad_input_is_named() {
        let good = NOTE.encode(|out| put_count(out, 0));
        let newer = Format { version: 2, ..NOTE }.encode(|_| {});
        let boastful = NOTE.encode(|out| put_count(out, usize::MAX));
        let padded = NOTE.encode(|out| out.put_u64(0));
        let cases: [(&[u8], &str); 6] = [
            (b"", "not a note"),
            (b"{\"json\": true}", "not a note"),
            (&newer, "version 2"),
            (&good[..good.len() - 1], "cut short"),
            (&boastful, "invalid fields"),
            (&padded, "invalid fields"),
        ];
        assert!(read(&good).unwrap().is_empty());
        for (bytes, cause) in cases {
            let error = read(bytes).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Corrupt);
            assert!(error.to_string().contains(cause), "{error}");
        }
    }

    #[test]
    fn every_flipped_bit_is_noticed() {
        let good = NOTE.encode(|out| {
            put_count(out, 1);
            out.put_i64(42);
        });
        for bit in 0..good.len() * 8 {
            let mut bad = good.clone();
            bad[bit / 8] ^= 1 << (bit % 8);
            assert!(read(&bad).is_err(), "bit {bit}");
        }
    }
}
