//! Well-formed replies made from the schema table, as starting points for tests and fuzzers.

use fastrand::Rng;
use kafka_protocol::messages::ApiKey;

use super::{Field, Kind, Layout, replies};

/// A reply body with random values, no nulls and every tagged field of its version.
pub(crate) fn body(key: ApiKey, version: i16, seed: u64) -> Vec<u8> {
    of(replies::REPLIES, key, version, seed)
}

pub(super) fn of(table: &[Layout], key: ApiKey, version: i16, seed: u64) -> Vec<u8> {
    let mut out = Vec::new();
    for layout in table.iter().filter(|layout| layout.key == key) {
        let mut writer = Writer {
            version,
            flexible: version >= layout.flexible,
            random: Rng::with_seed(seed),
        };
        writer.value(&layout.body, &mut out);
    }
    out
}

struct Writer {
    version: i16,
    flexible: bool,
    random: Rng,
}

impl Writer {
    fn value(&mut self, kind: &Kind, out: &mut Vec<u8>) {
        match kind {
            Kind::Fixed(size) => out.extend((0..*size).map(|_| self.random.u8(..))),
            Kind::String | Kind::Bytes => {
                let size = self.length(kind, out);
                out.extend((0..size).map(|_| self.random.alphabetic() as u8));
            }
            Kind::Array(element) => {
                for _ in 0..self.length(kind, out) {
                    self.value(element, out);
                }
            }
            Kind::Optional(present) => {
                out.push(1);
                self.value(present, out);
            }
            Kind::Struct(fields) => {
                for field in *fields {
                    if field.is_at(self.version, None) {
                        self.value(&field.kind, out);
                    }
                }
                if self.flexible {
                    self.tags(fields, out);
                }
            }
        }
    }

    /// Low tags that the table lacks get a payload which fails if the decoder does know them.
    fn tags(&mut self, fields: &[Field], out: &mut Vec<u8>) {
        let count = out.len();
        out.push(0);
        for tag in 0..5 {
            let mut payload = Vec::new();
            match fields.iter().find(|field| field.tag == Some(tag)) {
                Some(field) if self.version < field.first => continue,
                Some(field) => self.value(&field.kind, &mut payload),
                None if self.random.u8(..4) == 0 => payload.extend([0x7f; 3]),
                None => continue,
            }
            out[count] += 1;
            out.push(tag as u8);
            // Two bytes, padded if need be, hold any size that these samples reach.
            out.extend([payload.len() as u8 | 0x80, (payload.len() >> 7) as u8]);
            out.extend(payload);
        }
    }

    fn length(&mut self, kind: &Kind, out: &mut Vec<u8>) -> u8 {
        let length = self.random.u8(..3);
        match kind {
            _ if self.flexible => out.push(length + 1),
            Kind::String => out.extend([0, length]),
            _ => out.extend([0, 0, 0, length]),
        }
        length
    }
}
