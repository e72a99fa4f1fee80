//! Standard input, in chunks of whole lines.

use std::io::{self, BufRead, BufReader, Read};
use std::thread;

use handover::sync::{Handover, Receiver, Sender};

const CHUNK_BYTES: usize = 64 << 10;
const MAX_LINE_MIB: usize = 128;

/// Lines joined by `\n`, with none after the last.
pub type Chunk = io::Result<Vec<u8>>;

/// Reads on a thread of its own, because a read cannot be interrupted.
pub fn from_stdin() -> Receiver<Chunk> {
    let (mut sender, receiver) = Handover::new().split();
    thread::spawn(move || {
        if let Err(error) = pump(&mut sender) {
            sender.blocking_produce(Err(error)).ok();
        }
        sender.finish();
    });
    receiver
}

fn pump(sender: &mut Sender<Chunk>) -> io::Result<()> {
    let mut input = BufReader::with_capacity(CHUNK_BYTES, io::stdin());
    loop {
        // Wait for one line, then add only the whole lines that came with it.
        let (mut chunk, limit) = (Vec::new(), MAX_LINE_MIB << 20);
        if (&mut input)
            .take(limit as u64 + 1)
            .read_until(b'\n', &mut chunk)?
            == 0
        {
            return Ok(());
        }
        if chunk.len() > limit && !chunk.ends_with(b"\n") {
            return Err(io::Error::other(format!(
                "it is longer than {MAX_LINE_MIB} MiB"
            )));
        }
        if let Some(last) = input.buffer().iter().rposition(|byte| *byte == b'\n') {
            chunk.extend_from_slice(&input.buffer()[..=last]);
            input.consume(last + 1);
        }
        let at_end = chunk.pop_if(|byte| *byte == b'\n').is_none();
        if sender.blocking_produce(Ok(chunk)).is_err() || at_end {
            return Ok(());
        }
    }
}
