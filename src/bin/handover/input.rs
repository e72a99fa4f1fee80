//! What `produce` reads, in chunks of whole records.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::thread;

use handover::sync::{Handover, Receiver, Sender};
use memchr::memmem::Finder;

use crate::console::Exit;

const READ_BYTES: usize = 256 << 10;
const MAX_RECORD_MIB: usize = 128;
const MAX_RECORD_BYTES: usize = MAX_RECORD_MIB << 20;

pub enum Input {
    /// Records between delimiters, in a file or else on standard input.
    Delimited(Option<PathBuf>, Vec<u8>),
    /// One record in each.
    Files(Vec<PathBuf>),
}

#[derive(Default)]
pub struct Chunk {
    bytes: Vec<u8>,
    records: Vec<Range<usize>>,
}

impl Chunk {
    pub fn records(&self) -> impl Iterator<Item = &[u8]> {
        self.records.iter().map(|at| &self.bytes[at.clone()])
    }
}

/// Refuses a file that cannot be read, before any other has been sent.
pub fn check(path: &Path) -> Result<(), Exit> {
    let readable = path.metadata().and_then(|found| match found {
        found if found.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        found if found.is_file() => File::open(path).map(drop),
        // Opening a named pipe would use up its writer.
        _ => Ok(()),
    });
    readable.map_err(|why| Exit::Usage(format!("could not read `{}`: {why}", path.display())))
}

impl Input {
    /// Reads on a thread of its own, because a read cannot be interrupted.
    pub fn read(self) -> Receiver<io::Result<Chunk>> {
        let (mut sender, receiver) = Handover::new().split();
        thread::spawn(move || {
            if let Err(error) = self.pump(&mut sender) {
                sender.blocking_produce(Err(error)).ok();
            }
            sender.finish();
        });
        receiver
    }

    fn pump(self, sender: &mut Sender<io::Result<Chunk>>) -> io::Result<()> {
        let mut give = |chunk| match sender.blocking_produce(Ok(chunk)) {
            Ok(()) => Ok(()),
            Err(_) => Err(io::ErrorKind::BrokenPipe.into()),
        };
        match self {
            Self::Delimited(None, delimiter) => split(io::stdin(), &delimiter, give),
            Self::Delimited(Some(path), delimiter) => split(File::open(path)?, &delimiter, give),
            Self::Files(paths) => paths.iter().try_for_each(|path| {
                let mut bytes = Vec::new();
                let mut file = File::open(path)?.take(MAX_RECORD_BYTES as u64 + 1);
                let size = file.read_to_end(&mut bytes)?;
                check_size(size)?;
                let records = Vec::from_iter(Some(0..size));
                give(Chunk { bytes, records })
            }),
        }
    }
}

/// Gives each record as soon as its delimiter has come.
fn split(
    input: impl Read,
    delimiter: &[u8],
    mut give: impl FnMut(Chunk) -> io::Result<()>,
) -> io::Result<()> {
    let mut input = BufReader::with_capacity(READ_BYTES, input);
    let (finder, mut chunk) = (Finder::new(delimiter), Chunk::default());
    loop {
        // What is left holds no delimiter, but may end in the start of one.
        let searched = chunk.bytes.len().saturating_sub(delimiter.len() - 1);
        check_size(searched)?;
        let read = input.fill_buf()?;
        if read.is_empty() {
            let last = 0..chunk.bytes.len();
            chunk.records.extend(Some(last).filter(|it| !it.is_empty()));
            return give(chunk);
        }
        chunk.bytes.extend_from_slice(read);
        input.consume(input.buffer().len());
        let mut start = 0;
        for found in finder.find_iter(&chunk.bytes[searched..]) {
            chunk.records.push(start..searched + found);
            start = searched + found + delimiter.len();
        }
        if start > 0 {
            let mut next = Chunk {
                bytes: Vec::with_capacity(READ_BYTES + chunk.bytes.len() - start),
                records: Vec::with_capacity(chunk.records.len()),
            };
            next.bytes.extend_from_slice(&chunk.bytes[start..]);
            give(std::mem::replace(&mut chunk, next))?;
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
