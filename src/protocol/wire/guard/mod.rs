//! Walks a reply before `kafka-protocol` decodes it.
//!
//! That crate reserves a whole structure for each element that an array claims, up to one for each byte
//! of the reply, and a failed allocation aborts the process. The walk proves that every claimed element
//! is really there and bounds their number.

#[macro_use]
mod notation;

mod replies;
pub(crate) mod requests;
#[cfg(any(test, feature = "unstable"))]
pub(crate) mod sample;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use kafka_protocol::messages::ApiKey;

use crate::base::error::{Error, ErrorKind, Result};

/// The decoder keeps unknown tags in a tree, whose smallest node is as big as several array elements.
const UNKNOWN_TAG_COST: usize = 4;

/// Checks the reply `body` that follows the response header. An API with no schema is refused.
pub(crate) fn check(key: ApiKey, version: i16, body: &[u8], max_elements: usize) -> Result<()> {
    let reply = Layout::find(replies::REPLIES, key, version).ok_or_else(|| {
        let message = format!("this client cannot read {key:?} replies of version {version}");
        Error::new(ErrorKind::Unsupported, message)
    })?;
    let mut walk = reply.walk(version, body, max_elements);
    walk.value(&reply.body).map_err(|fault| match fault {
        Fault::Malformed | Fault::LongString(_) => Error::new(
            ErrorKind::Protocol,
            format!(
                "the {key:?} v{version} reply is cut short or malformed at `{}`, byte {} of {}",
                walk.field,
                body.len() - walk.rest.len(),
                body.len()
            ),
        ),
        Fault::TooMany => Error::new(
            ErrorKind::TooLarge,
            format!(
                "the {key:?} reply has more than {max_elements} elements; \
                 raise `max_reply_elements` if the cluster is really that large"
            ),
        ),
    })
}

struct Layout {
    key: ApiKey,
    versions: RangeInclusive<i16>,
    /// The first version with varint lengths and tagged fields.
    flexible: i16,
    body: Kind,
}

impl Layout {
    fn find(table: &[Self], key: ApiKey, version: i16) -> Option<&Self> {
        table
            .iter()
            .find(|layout| layout.key == key && layout.versions.contains(&version))
    }

    fn walk<'a>(&self, version: i16, body: &'a [u8], max_elements: usize) -> Walk<'a> {
        Walk {
            rest: body,
            version,
            flexible: version >= self.flexible,
            allowance: max_elements,
            longest_string: usize::MAX,
            field: "body",
        }
    }
}

enum Kind {
    Fixed(usize),
    String,
    Bytes,
    Array(&'static Kind),
    Optional(&'static Kind),
    Struct(&'static [Field]),
}

struct Field {
    name: &'static str,
    first: i16,
    last: i16,
    tag: Option<usize>,
    kind: Kind,
}

impl Field {
    /// Whether this version has the field, under that tag or, with `None`, in sequence.
    fn is_at(&self, version: i16, tag: Option<usize>) -> bool {
        self.tag == tag && (self.first..=self.last).contains(&version)
    }
}

enum Fault {
    Malformed,
    TooMany,
    LongString(usize),
}

struct Walk<'a> {
    rest: &'a [u8],
    version: i16,
    flexible: bool,
    allowance: usize,
    longest_string: usize,
    field: &'static str,
}

impl Walk<'_> {
    /// Recurses only as deep as the schema nests, whatever the input.
    fn value(&mut self, kind: &Kind) -> Result<(), Fault> {
        match kind {
            Kind::Fixed(size) => self.skip(*size),
            Kind::String | Kind::Bytes => {
                let size = self.length(kind)?;
                if matches!(kind, Kind::String) && size > self.longest_string {
                    return Err(Fault::LongString(size));
                }
                self.skip(size)
            }
            Kind::Array(element) => {
                let count = self.length(kind)?;
                self.spend(count)?;
                match element {
                    Kind::Fixed(size) => self.skip(count.saturating_mul(*size)),
                    _ => (0..count).try_for_each(|_| self.value(element)),
                }
            }
            Kind::Optional(present) => match self.take()? {
                [1] => self.value(present),
                _ => Ok(()),
            },
            Kind::Struct(fields) => {
                for field in *fields {
                    if field.is_at(self.version, None) {
                        self.field = field.name;
                        self.value(&field.kind)?;
                    }
                }
                let tags = if self.flexible { self.varint()? } else { 0 };
                (0..tags).try_for_each(|_| self.tagged(fields))
            }
        }
    }

    fn tagged(&mut self, fields: &[Field]) -> Result<(), Fault> {
        let (tag, size) = (Some(self.varint()?), self.varint()?);
        let Some(field) = fields.iter().find(|field| field.is_at(self.version, tag)) else {
            self.spend(UNKNOWN_TAG_COST)?;
            return self.skip(size);
        };
        // The decoder reads a known tag in place and ignores its size, so the two must agree.
        let before = self.rest.len();
        self.field = field.name;
        self.value(&field.kind)?;
        if before - self.rest.len() == size {
            Ok(())
        } else {
            Err(Fault::Malformed)
        }
    }

    /// A length or count, with null as zero. No element is smaller than a byte.
    fn length(&mut self, kind: &Kind) -> Result<usize, Fault> {
        let length = match kind {
            _ if self.flexible => self.varint()? as i64 - 1,
            Kind::String => i16::from_be_bytes(self.take()?).into(),
            _ => i32::from_be_bytes(self.take()?).into(),
        };
        match usize::try_from(length) {
            Ok(length) if length <= self.rest.len() => Ok(length),
            _ if length == -1 => Ok(0),
            _ => Err(Fault::Malformed),
        }
    }

    fn varint(&mut self) -> Result<usize, Fault> {
        let mut value = 0u64;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.take()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                let value = u32::try_from(value).map_err(|_| Fault::Malformed)?;
                return Ok(value as usize);
            }
        }
        Err(Fault::Malformed)
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(Fault::Malformed)?;
        self.rest = rest;
        Ok(*bytes)
    }

    fn skip(&mut self, size: usize) -> Result<(), Fault> {
        self.rest = self.rest.get(size..).ok_or(Fault::Malformed)?;
        Ok(())
    }

    fn spend(&mut self, elements: usize) -> Result<(), Fault> {
        self.allowance = self.allowance.checked_sub(elements).ok_or(Fault::TooMany)?;
        Ok(())
    }
}
