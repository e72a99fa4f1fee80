//! The tool's format strings, and how it cuts its input. The tool is no library, so its files are compiled in.

#![no_main]

#[allow(dead_code)]
#[path = "../../../src/bin/handover/chunk.rs"]
mod chunk;
#[allow(dead_code)]
#[path = "../../../src/bin/handover/format.rs"]
mod format;

use std::io::{self, Read};

use handover::unstable::shuffle::batch_of;
use memchr::memmem::Finder;

/// Gives at most so many bytes at a time, as a pipe does.
struct Pipe<'a>(&'a [u8], usize);

impl Read for Pipe<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(&mut buffer[..self.1])
    }
}

fn cut(input: &[u8], delimiter: &[u8], step: usize) {
    let (mut expected, mut left) = (Vec::new(), input);
    while let Some(at) = left.windows(delimiter.len()).position(|it| it == delimiter) {
        expected.push(&left[..at]);
        left = &left[at + delimiter.len()..];
    }
    expected.extend(Some(left).filter(|last| !last.is_empty()));

    let (mut pipe, finder) = (Pipe(input, step), Finder::new(delimiter));
    let (mut rest, mut chunk) = (Some(Vec::new()), chunk::Chunk::default());
    let mut expected = expected.into_iter();
    while chunk::split(&mut pipe, &finder, &mut rest, &mut chunk).unwrap() {
        chunk
            .records()
            .for_each(|record| assert_eq!(Some(record), expected.next()));
    }
    assert_eq!(expected.next(), None);
}

fn print(format: &[u8], value: &[u8]) -> Option<Vec<u8>> {
    let (format, mut out) = (format::Format::parse(format).ok()?, Vec::new());
    let batch = batch_of(7, &[(value.into(), Some(value.into()))]);
    let record = batch.iter().next().unwrap();
    format
        .write(&mut out, batch.partition(), record, &[None, None], b"")
        .unwrap();
    Some(out)
}

// A delimiter's length, the size of a read, the delimiter, and then the input, which is also a format.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [width, step, rest @ ..] = data else {
        return;
    };
    let Some((delimiter, text)) = rest.split_at_checked(usize::from(width % 4) + 1) else {
        return;
    };
    cut(text, delimiter, usize::from(*step) + 1);

    print(text, delimiter);
    let escaped = text.iter().flat_map(|byte| match byte {
        b'%' => b"%%".to_vec(),
        b'\\' | 0x80.. => format!("\\x{byte:02x}").into_bytes(),
        _ => vec![*byte],
    });
    let format = Vec::from_iter(escaped.chain(*b"%s"));
    assert_eq!(print(&format, text), Some(text.repeat(2)));
});
