//! Records that are on their way into a shuffle, in one buffer.

use std::ops::Range;

use super::envelope::Envelope;
use crate::base::room::reuse;
use crate::protocol::trace::Trace;

#[derive(Default)]
pub(crate) struct Parked {
    records: Vec<Record>,
    /// Each record's key, value, original and trace.
    bytes: Vec<u8>,
}

struct Record {
    shuffle: usize,
    /// All but those four, whose bounds follow.
    envelope: Envelope<'static>,
    bounds: [usize; 5],
}

impl Parked {
    /// Gives the record's number.
    #[inline]
    pub fn push(&mut self, shuffle: usize, record: &Envelope<'_>) -> usize {
        let mut bounds = [self.bytes.len(); 5];
        let parts = [
            record.key,
            record.value,
            record.original.unwrap_or_default(),
            record.trace.bytes(),
        ];
        for (part, end) in parts.into_iter().zip(&mut bounds[1..]) {
            self.bytes.extend_from_slice(part);
            *end = self.bytes.len();
        }
        let envelope = Envelope {
            key: &[],
            value: &[],
            original: record.original.map(|_| &[][..]),
            trace: Trace::default(),
            time: record.time,
            turn: record.turn,
            origin: record.origin,
            path: record.path,
            is_settled: record.is_settled,
            repeats: record.repeats,
        };
        self.records.push(Record {
            shuffle,
            envelope,
            bounds,
        });
        self.records.len() - 1
    }

    /// The record's shuffle, and the record.
    #[inline]
    fn get(&self, number: usize) -> (usize, Envelope<'_>) {
        let record = &self.records[number];
        let part = |index: usize| &self.bytes[record.bounds[index]..record.bounds[index + 1]];
        let envelope = Envelope {
            key: part(0),
            value: part(1),
            original: record.envelope.original.map(|_| part(2)),
            trace: Trace::new(part(3)),
            ..record.envelope
        };
        (record.shuffle, envelope)
    }

    pub fn set_repeats(&mut self, number: usize, repeats: u64) {
        self.records[number].envelope.repeats = repeats;
    }

    /// The number that the next record will get.
    pub fn count(&self) -> usize {
        self.records.len()
    }

    pub fn range(&self, numbers: Range<usize>) -> impl Iterator<Item = (usize, Envelope<'_>)> {
        numbers.map(|number| self.get(number))
    }

    /// Roughly its memory.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len() + self.records.len() * size_of::<Record>()
    }

    pub fn clear(&mut self) {
        reuse(&mut self.records);
        reuse(&mut self.bytes);
    }
}
