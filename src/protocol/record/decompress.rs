//! Inflating a batch's records under a size cap.

use std::io::Read;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use lz4_flex::block::DecompressError;

use super::compress::{LZ4_MAGIC, LZ4_STORED, XERIAL_HEADER};
use super::output::{Output, Unreadable};
use super::zstd;
use crate::base::room::less_room;
use crate::base::types::Compression;

/// An application often still holds one batch while it asks for the next.
const BUFFERS: usize = 2;
/// A buffer that one unusual batch blew up is not worth keeping.
const LARGEST_KEPT: usize = 16 << 20;
/// Nor is one that was far too large for this many batches in a row. Growing it again is too slow
/// to risk for fewer.
const ROOMY_USES: u8 = 64;

pub(super) struct Decompressor {
    cap: usize,
    /// Each is lent to the batches made from it, and free again when they are gone.
    buffers: Vec<Arc<Vec<u8>>>,
    roomy_uses: u8,
    zstd: Option<Box<zstd::Inflater>>,
}

impl Decompressor {
    pub fn new(cap: usize) -> Self {
        Self {
            cap,
            buffers: Vec::new(),
            roomy_uses: 0,
            zstd: None,
        }
    }

    pub fn inflate(&mut self, codec: Compression, input: &[u8]) -> Result<Bytes, Unreadable> {
        let free = self.buffers.iter().position(|b| Arc::strong_count(b) == 1);
        let mut buffer = free.map_or_else(Arc::default, |at| self.buffers.remove(at));
        let mut out = Output::new(Arc::make_mut(&mut buffer), self.cap);
        let guess = input.len().saturating_mul(4).min(self.cap).min(4 << 20);
        out.reserve(guess)?;
        match codec {
            Compression::None => out.put(input),
            Compression::Gzip => gzip(input, &mut out),
            Compression::Snappy => snappy(input, &mut out),
            Compression::Lz4 => lz4(input, &mut out),
            Compression::Zstd => {
                // A context that met an error is dropped rather than trusted again.
                let mut context = self.zstd.take().unwrap_or_default();
                zstd::inflate(&mut context, input, &mut out).map(|()| self.zstd = Some(context))
            }
        }?;
        let len = out.len;
        let is_roomy = less_room::<u8>(len.max(guess), buffer.len()).is_some();
        self.roomy_uses = if is_roomy { self.roomy_uses + 1 } else { 0 };
        if self.roomy_uses == ROOMY_USES {
            (self.buffers, self.roomy_uses) = Default::default();
        } else if buffer.len() <= LARGEST_KEPT {
            if self.buffers.len() == BUFFERS {
                self.buffers.remove(0);
            }
            self.buffers.push(Arc::clone(&buffer));
        }
        Ok(Bytes::from_owner(Lent { buffer, len }))
    }
}

struct Lent {
    buffer: Arc<Vec<u8>>,
    len: usize,
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.buffer[..self.len]
    }
}

fn take<'a>(input: &mut &'a [u8], len: usize) -> Result<&'a [u8], Unreadable> {
    input.split_off(..len).ok_or_else(Unreadable::cut_short)
}

fn gzip(input: &[u8], out: &mut Output<'_>) -> Result<(), Unreadable> {
    let mut stream = flate2::bufread::MultiGzDecoder::new(input);
    loop {
        if out.spare().is_empty() {
            // Only one more byte proves that more room is needed.
            let mut probe = [0];
            match stream.read(&mut probe).map_err(Unreadable::codec)? {
                0 => return Ok(()),
                _ => out.put(&probe)?,
            }
            continue;
        }
        match stream.read(out.spare()).map_err(Unreadable::codec)? {
            0 => return Ok(()),
            len => out.len += len,
        }
    }
}

/// Java writes the xerial container and librdkafka one raw block. Only the magic tells them apart:
/// the container's version words have been seen in both byte orders.
fn snappy(mut input: &[u8], out: &mut Output<'_>) -> Result<(), Unreadable> {
    if !input.starts_with(&XERIAL_HEADER[..8]) {
        return snappy_block(input, out);
    }
    take(&mut input, XERIAL_HEADER.len())?;
    while !input.is_empty() {
        let len = take(&mut input, 4)?.get_u32();
        snappy_block(take(&mut input, len as usize)?, out)?;
    }
    Ok(())
}

fn snappy_block(block: &[u8], out: &mut Output<'_>) -> Result<(), Unreadable> {
    let len = snap::raw::decompress_len(block).map_err(Unreadable::codec)?;
    // At best, three bytes of Snappy stand for 64.
    if len / 22 > block.len() {
        return Err(Unreadable::cut_short());
    }
    out.reserve(len)?;
    out.len += snap::raw::Decoder::new()
        .decompress(block, out.spare())
        .map_err(Unreadable::codec)?;
    Ok(())
}

/// Walks the frames here so that blocks inflate straight into place. Their optional checksums are
/// skipped: the batch's own covers the same bytes.
fn lz4(mut input: &[u8], out: &mut Output<'_>) -> Result<(), Unreadable> {
    while !input.is_empty() {
        let header = take(&mut input, 6)?;
        let flag = |bit: u8| usize::from(header[4] >> bit & 1);
        if !header.starts_with(&LZ4_MAGIC) || header[4] >> 6 != 1 || flag(0) == 1 {
            return Err(Unreadable::codec(
                "it is not an LZ4 frame without a dictionary",
            ));
        }
        let (linked, block_checksum) = (flag(5) == 0, 4 * flag(4));
        let (content_size, content_checksum) = (8 * flag(3), 4 * flag(2));
        take(&mut input, content_size + 1)?;
        let frame_start = out.len;
        loop {
            let word = take(&mut input, 4)?.get_u32_le();
            if word == 0 {
                break;
            }
            let block = take(&mut input, (word & !LZ4_STORED) as usize)?;
            take(&mut input, block_checksum)?;
            if word & LZ4_STORED != 0 {
                out.put(block)?;
            } else {
                lz4_block(block, if linked { frame_start } else { out.len }, out)?;
            }
        }
        take(&mut input, content_checksum)?;
    }
    Ok(())
}

/// The block may refer to output from `history` on.
fn lz4_block(block: &[u8], history: usize, out: &mut Output<'_>) -> Result<(), Unreadable> {
    loop {
        let (done, spare) = out.buffer.split_at_mut(out.len);
        let result = match &done[history..] {
            [] => lz4_flex::block::decompress_into(block, spare),
            window => lz4_flex::block::decompress_into_with_dict(block, spare, window),
        };
        match result {
            Ok(len) => {
                out.len += len;
                return Ok(());
            }
            Err(DecompressError::OutputTooSmall { .. }) => out.grow()?,
            Err(error) => return Err(Unreadable::codec(error)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::record::Compressor;

    #[test]
    fn a_zstd_frame_with_no_declared_size_inflates_whatever_the_buffer_starts_at() {
        let mut random = fastrand::Rng::with_seed(4);
        let words = (0..).flat_map(|_| format!("event {} ", random.u16(..300)).into_bytes());
        let text: Vec<_> = words.take(3_000).collect();
        let mut compressor = Compressor::new(Compression::Zstd, None).unwrap();
        let mut frame = compressor.compress(&text).unwrap().to_vec();
        // Swaps the two-byte size for a 2 MiB window, as a streaming writer would have it.
        let header_end = 8 - usize::from(frame[4] >> 5 & 1);
        frame.splice(4..header_end, [frame[4] & 4, 0x58]);

        for size in (0..=text.len()).step_by(7) {
            let mut out = Output {
                buffer: &mut vec![0; size],
                len: 0,
                cap: text.len(),
            };
            zstd::inflate(&mut zstd::Inflater::default(), &frame, &mut out).unwrap();
            assert!(out.buffer[..out.len] == text, "from {size} bytes");
        }
    }
}
