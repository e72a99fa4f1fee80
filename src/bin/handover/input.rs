//! Where `produce` reads from: files or standard input.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::task::{Context, Poll};
use std::thread;

use handover::sync::{Handover, Receiver};
use memchr::memmem::Finder;

use crate::chunk::{Chunk, split};
use crate::console::Exit;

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

/// Fills a chunk with the next records. False if there are no more.
type Fill = Box<dyn FnMut(&mut Chunk) -> io::Result<bool> + Send>;

pub enum Input {
    /// Regular files, which never keep a reader waiting. Their bytes stay in this core's cache.
    Here(Fill, Chunk),
    /// Anything else has a thread of its own, because a read cannot be interrupted.
    Apart(Receiver<io::Result<Chunk>>),
}

impl Input {
    /// Records between delimiters, in a file or else on standard input.
    pub fn delimited(path: Option<&PathBuf>, delimiter: &[u8]) -> Self {
        let is_regular = path.map_or(Path::new("/dev/stdin"), |it| it).is_file();
        let (path, mut input) = (path.cloned(), None::<Box<dyn Read + Send>>);
        let (finder, mut rest) = (Finder::new(delimiter).into_owned(), Some(Vec::new()));
        let fill = move |chunk: &mut Chunk| {
            let input = match (&mut input, &path) {
                (Some(input), _) => input,
                (none, Some(path)) => none.insert(Box::new(File::open(path)?)),
                (none, None) => none.insert(Box::new(io::stdin())),
            };
            split(input, &finder, &mut rest, chunk)
        };
        Self::new(Box::new(fill), is_regular)
    }

    /// One record in each file.
    pub fn files(paths: Vec<PathBuf>) -> Self {
        let (are_regular, mut paths) = (paths.iter().all(|it| it.is_file()), paths.into_iter());
        let fill = move |chunk: &mut Chunk| {
            let Some(path) = paths.next() else {
                return Ok(false);
            };
            chunk.read_whole(File::open(path)?).map(|()| true)
        };
        Self::new(Box::new(fill), are_regular)
    }

    fn new(mut fill: Fill, is_regular: bool) -> Self {
        if is_regular {
            return Self::Here(fill, Chunk::default());
        }
        let (mut sender, receiver) = Handover::new().split();
        thread::spawn(move || {
            while let Some(chunk) = next(&mut fill, Chunk::default()) {
                let is_last = chunk.is_err();
                if sender.blocking_produce(chunk).is_err() || is_last {
                    break;
                }
            }
            sender.finish();
        });
        Self::Apart(receiver)
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Chunk>>> {
        match self {
            Self::Here(fill, spare) => Poll::Ready(next(fill, std::mem::take(spare))),
            Self::Apart(receiver) => receiver.poll_take(cx).map(Result::ok),
        }
    }

    /// What has been read ahead.
    pub fn take_waiting(&mut self) -> Option<io::Result<Chunk>> {
        match self {
            Self::Here(..) => None,
            Self::Apart(receiver) => receiver.try_take().ok().flatten(),
        }
    }

    pub fn reuse(&mut self, chunk: Chunk) {
        if let Self::Here(_, spare) = self {
            *spare = chunk;
        }
    }
}

fn next(fill: &mut Fill, mut chunk: Chunk) -> Option<io::Result<Chunk>> {
    fill(&mut chunk)
        .map(|more| more.then_some(chunk))
        .transpose()
}
