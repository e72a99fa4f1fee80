//! What travels with a value through a job, and its bytes in a shuffle and in a store.

use bytes::BufMut;

use crate::protocol::record::{Header, Record, read_bytes, read_varint, write_bytes, write_varint};
use crate::protocol::trace::Trace;

/// The name of the header that holds a shuffle record's trail. Every record has one, so it is short.
pub(crate) const TRAIL_HEADER: &str = "ho";
const VERSION: u8 = 1;

const ORIGIN: u8 = 1;
const PATH: u8 = 2;
const SETTLED: u8 = 4;
const TURN: u8 = 8;
const ORIGINAL: u8 = 16;
const REPEATS: u8 = 32;
const BUNDLE: u8 = 64;
const TRACE: u8 = 128;
/// The whole trail of a shuffle record that holds several.
pub(crate) const BUNDLE_TRAIL: [u8; 2] = [VERSION, BUNDLE];

/// Event times lie within this of the epoch, and spans are shorter than a quarter of it, so that
/// no sum of them overflows and a window's key never falls into another section of its store.
pub(crate) const TIME_LIMIT: i64 = 1 << 61;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Envelope<'a> {
    pub time: i64,
    /// When it is dealt with. That is its time, unless it came late: then it is the first moment
    /// that its partition's watermark had not passed, which depends on that partition alone.
    pub turn: i64,
    /// In a keyed stream these are the data. Elsewhere they are what the value in hand was made from.
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub origin: Option<Origin>,
    /// A hash of the tasks that it has come through. Records of one path keep their order.
    pub path: u32,
    /// A stateful step has put it in order, so that its origin no longer settles ties.
    pub is_settled: bool,
    /// How many more records it stands for, where records are only counted.
    pub repeats: u64,
    /// The input record, if dead letters are written.
    pub original: Option<&'a [u8]>,
    pub trace: Trace<'a>,
}

/// The record that a value comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Origin {
    /// The [`id_of`] its name.
    pub topic: u32,
    pub partition: i32,
    pub offset: i64,
}

pub(crate) fn id_of(name: &str) -> u32 {
    crc32c::crc32c(name.as_bytes())
}

pub(crate) fn through(path: u32, task: i32) -> u32 {
    crc32c::crc32c_append(path, &task.to_be_bytes())
}

impl<'a> Envelope<'a> {
    pub fn new(time: i64, key: &'a [u8], value: &'a [u8]) -> Self {
        Self {
            time,
            turn: time,
            key,
            value,
            ..Self::default()
        }
    }

    /// Orders records of one turn in a way that no interleaving changes.
    #[inline]
    pub fn put_rank(&self, out: &mut Vec<u8>) {
        let origin = self.origin.filter(|_| !self.is_settled).unwrap_or_default();
        out.put_u32(origin.topic);
        out.put_i32(origin.partition);
        out.put_i64(origin.offset);
        out.put_u32(self.path);
    }

    /// All but the time, the key and the value.
    #[inline]
    pub fn put_trail(&self, out: &mut Vec<u8>) {
        let flag = |bit: u8, is_set: bool| bit * u8::from(is_set);
        let flags = flag(ORIGIN, self.origin.is_some())
            | flag(PATH, self.path != 0)
            | flag(SETTLED, self.is_settled)
            | flag(TURN, self.turn != self.time)
            | flag(REPEATS, self.repeats > 0)
            | flag(TRACE, !self.trace.bytes().is_empty())
            | flag(ORIGINAL, self.original.is_some());
        out.put_slice(&[VERSION, flags]);
        if let Some(origin) = self.origin {
            out.put_u32(origin.topic);
            write_varint(out, origin.partition.into());
            write_varint(out, origin.offset);
        }
        if self.path != 0 {
            out.put_u32(self.path);
        }
        if self.turn != self.time {
            write_varint(out, self.turn);
        }
        if self.repeats > 0 {
            write_varint(out, self.repeats.cast_signed());
        }
        if flags & TRACE != 0 {
            write_bytes(out, Some(self.trace.bytes()));
        }
        out.put_slice(self.original.unwrap_or_default());
    }

    /// `None` if the trail is damaged or of a later version.
    #[inline(always)]
    pub fn with_trail(mut self, trail: &'a [u8]) -> Option<Self> {
        let (&[VERSION, flags @ (..BUNDLE | TRACE..0xc0)], mut rest) = trail.split_first_chunk()?
        else {
            return None;
        };
        let word =
            |rest: &mut &[u8]| Some(u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?));
        if flags & ORIGIN != 0 {
            self.origin = Some(Origin {
                topic: word(&mut rest)?,
                partition: read_varint(&mut rest)?.try_into().ok()?,
                offset: read_varint(&mut rest)?,
            });
        }
        if flags & PATH != 0 {
            self.path = word(&mut rest)?;
        }
        if flags & TURN != 0 {
            self.turn =
                read_varint(&mut rest).filter(|turn| *turn > self.time && is_in_range(*turn))?;
        }
        if flags & REPEATS != 0 {
            self.repeats = read_varint(&mut rest)?.try_into().ok()?;
        }
        if flags & TRACE != 0 {
            self.trace = Trace::new(read_bytes(&mut rest)??);
        }
        self.is_settled = flags & SETTLED != 0;
        self.original = (flags & ORIGINAL != 0).then_some(rest);
        (self.original.is_some() || rest.is_empty()).then_some(self)
    }

    /// The whole of it, to wait in a store or for a call.
    pub fn pack(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(self.key.len() + self.value.len() + 40);
        self.pack_into(&mut out);
        out
    }

    #[inline]
    pub fn pack_into(&self, out: &mut Vec<u8>) {
        write_varint(out, self.time);
        write_bytes(out, Some(self.key));
        write_bytes(out, Some(self.value));
        self.put_trail(out);
    }

    #[inline]
    pub fn unpack(mut bytes: &'a [u8]) -> Option<Self> {
        let time = read_varint(&mut bytes).filter(|time| is_in_range(*time))?;
        Self::new(time, read_bytes(&mut bytes)??, read_bytes(&mut bytes)??).with_trail(bytes)
    }
}

/// Results may lie a window's length past the input's times.
pub(crate) fn is_in_range(time: i64) -> bool {
    (-2 * TIME_LIMIT..2 * TIME_LIMIT).contains(&time)
}

/// An input record, as a dead letter needs it.
#[derive(Debug, PartialEq)]
pub(crate) struct Original<'a> {
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Vec<(&'a [u8], Option<&'a [u8]>)>,
}

impl<'a> Original<'a> {
    pub fn pack(record: Record<'_>, out: &mut Vec<u8>) {
        write_varint(out, record.timestamp());
        write_bytes(out, record.key());
        write_bytes(out, record.value());
        for header in record.headers() {
            write_bytes(out, Some(header.name_bytes()));
            write_bytes(out, header.value());
        }
    }

    pub fn unpack(mut bytes: &'a [u8]) -> Option<Self> {
        let mut original = Self {
            timestamp: read_varint(&mut bytes)?,
            key: read_bytes(&mut bytes)?,
            value: read_bytes(&mut bytes)?,
            headers: Vec::new(),
        };
        while !bytes.is_empty() {
            original
                .headers
                .push((read_bytes(&mut bytes)??, read_bytes(&mut bytes)?));
        }
        Some(original)
    }

    pub fn headers(&self) -> impl Iterator<Item = Header<'a>> {
        self.headers
            .iter()
            .map(|(name, value)| Header::from_bytes(name, *value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::actors::produce::Message;
    use crate::base::stored::hex;
    use crate::base::types::TopicPartition;

    #[test]
    fn an_envelope_keeps_its_bytes() {
        let message = Message::new().value("v").header("h", "x").timestamp(3);
        let record = message
            .read_back(&TopicPartition::new("in", 1), 70, 0)
            .unwrap();
        let mut original = Vec::new();
        Original::pack(record.as_record(), &mut original);
        let envelope = Envelope {
            turn: 9,
            origin: Some(Origin {
                topic: id_of("in"),
                partition: 1,
                offset: 70,
            }),
            path: through(id_of("step"), 2),
            is_settled: true,
            original: Some(&original),
            ..Envelope::new(5, b"k", b"")
        };
        let packed = envelope.pack();
        assert_eq!(
            hex(&packed),
            "0a026b00011f32f5255e028c012e98f699120601027602680278"
        );
        assert_eq!(Envelope::unpack(&packed), Some(envelope));
        let original = Original::unpack(&original).unwrap();
        assert_eq!(
            (original.timestamp, original.key, original.value),
            (3, None, Some(&b"v"[..]))
        );
        assert!(original.headers().eq(record.headers()));
        assert_eq!(hex(&Envelope::new(5, b"k", b"v").pack()), "0a026b02760100");
        let combined = Envelope {
            repeats: 3,
            ..Envelope::new(5, b"k", b"")
        };
        assert_eq!(hex(&combined.pack()), "0a026b00012006");
        assert_eq!(Envelope::unpack(&combined.pack()), Some(combined));
        // A build without traces passes over them.
        let traced = Envelope::new(5, b"", b"")
            .with_trail(b"\x01\x80\x02t")
            .unwrap();
        let packed = if cfg!(feature = "trace-context") {
            "0a000001800274"
        } else {
            "0a00000100"
        };
        assert_eq!(hex(&traced.pack()), packed);
    }

    #[test]
    fn a_trail_of_a_later_version_or_with_more_in_it_is_refused() {
        for trail in [
            &[][..],
            &[2, 0],
            &[1, 64],
            &[1, 0, 0],
            &[1, ORIGIN, 0],
            &[1, TURN, 0],
        ] {
            assert_eq!(Envelope::new(5, b"", b"").with_trail(trail), None);
        }
    }
}
