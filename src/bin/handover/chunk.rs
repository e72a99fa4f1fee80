//! Cutting the input of `produce` into chunks of whole records.

use std::io::{self, Read};
use std::ops::Range;

use memchr::memmem::Finder;

const READ_BYTES: usize = 64 << 10;
const MAX_RECORD_MIB: usize = 128;
const MAX_RECORD_BYTES: usize = MAX_RECORD_MIB << 20;

#[derive(Default)]
pub struct Chunk {
    bytes: Vec<u8>,
    records: Vec<Range<usize>>,
}

impl Chunk {
    pub fn records(&self) -> impl Iterator<Item = &[u8]> {
        self.records.iter().map(|at| &self.bytes[at.clone()])
    }

    /// Makes all of `input` the one record.
    pub fn read_whole(&mut self, input: impl Read) -> io::Result<()> {
        self.bytes.clear();
        let size = input
            .take(MAX_RECORD_BYTES as u64 + 1)
            .read_to_end(&mut self.bytes)?;
        self.records = Vec::from_iter(Some(0..size));
        check_size(size)
    }
}

/// Reads until a delimiter has come. `rest` is what followed the last, or `None` at the end.
pub fn split(
    input: &mut impl Read,
    finder: &Finder<'_>,
    rest: &mut Option<Vec<u8>>,
    Chunk { bytes, records }: &mut Chunk,
) -> io::Result<bool> {
    let Some(begun) = rest.take() else {
        return Ok(false);
    };
    let (width, mut filled) = (finder.needle().len(), begun.len());
    bytes.splice(..filled.min(bytes.len()), begun);
    records.clear();
    loop {
        // What has been read holds no delimiter, but may end in the start of one.
        let searched = filled.saturating_sub(width - 1);
        check_size(searched)?;
        bytes.resize(bytes.len().max(filled + READ_BYTES), 0);
        match input.read(&mut bytes[filled..][..READ_BYTES])? {
            0 => {
                records.extend((filled > 0).then_some(0..filled));
                return Ok(true);
            }
            read => filled += read,
        }
        let mut start = 0;
        let cut = |found| {
            records.push(start..searched + found);
            start = searched + found + width;
        };
        match (finder.needle(), &bytes[searched..filled]) {
            // The general search has more to set up for each record.
            ([byte], new) => memchr::memchr_iter(*byte, new).for_each(cut),
            (_, new) => finder.find_iter(new).for_each(cut),
        }
        if start > 0 {
            *rest = Some(bytes[start..filled].to_vec());
            return Ok(true);
        }
    }
}

fn check_size(size: usize) -> io::Result<()> {
    match size > MAX_RECORD_BYTES {
        true => Err(io::Error::other(format!(
            "it is longer than {MAX_RECORD_MIB} MiB"
        ))),
        false => Ok(()),
    }
}
