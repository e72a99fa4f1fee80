//! Compressing a batch's records in the forms that every Kafka client reads.

use std::io::{self, Write};

use super::zstd;
use crate::base::error::{Error, Result};
use crate::base::types::Compression;

/// The magic, the version and the oldest compatible version.
pub(super) const XERIAL_HEADER: [u8; 16] = *b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
pub(super) const LZ4_MAGIC: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];
/// Independent blocks (Kafka refuses linked ones) of up to 64 KiB, then the descriptor's checksum.
const LZ4_DESCRIPTOR: [u8; 3] = [0x60, 0x40, 0x82];
/// Marks a block's length when the block is not compressed.
pub(super) const LZ4_STORED: u32 = 1 << 31;
const BLOCK: usize = 64 << 10;

/// One codec at one level, with the context and scratch space that it reuses.
pub(crate) struct Compressor {
    codec: Compression,
    level: i32,
    output: Vec<u8>,
    scratch: Vec<u8>,
    snappy: Option<Box<snap::raw::Encoder>>,
}

impl Compressor {
    /// Fails if the codec has no such level.
    pub fn new(codec: Compression, level: Option<i32>) -> Result<Self> {
        let (levels, default) = match codec {
            // -1 is Kafka's way to ask for gzip's default.
            Compression::Gzip => (-1..=9, -1),
            Compression::Zstd => (zstd::LEVELS, 3),
            _ => (i32::MIN..=i32::MAX, 0),
        };
        let level = level.unwrap_or(default);
        if !levels.contains(&level) {
            return Err(Error::config(format!(
                "compression level {level} does not exist for {codec:?}: choose from {} to {}",
                levels.start(),
                levels.end()
            )));
        }
        Ok(Self {
            codec,
            level,
            output: Vec::new(),
            scratch: Vec::new(),
            snappy: None,
        })
    }

    pub fn codec(&self) -> Compression {
        self.codec
    }

    pub fn compress(&mut self, input: &[u8]) -> io::Result<&[u8]> {
        let mut out = std::mem::take(&mut self.output);
        out.clear();
        self.write(input, &mut out)?;
        self.output = out;
        Ok(&self.output)
    }

    fn write(&mut self, input: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self.codec {
            Compression::None => out.extend_from_slice(input),
            Compression::Gzip => {
                let level = u32::try_from(self.level)
                    .map_or_else(|_| flate2::Compression::default(), flate2::Compression::new);
                let mut stream = flate2::write::GzEncoder::new(out, level);
                stream.write_all(input)?;
                stream.finish()?;
            }
            Compression::Snappy => self.snappy(input, out)?,
            Compression::Lz4 => self.lz4(input, out)?,
            Compression::Zstd => zstd::compress(self.level, input, out)?,
        }
        Ok(())
    }

    fn snappy(&mut self, input: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        let encoder = self
            .snappy
            .get_or_insert_with(|| Box::new(snap::raw::Encoder::new()));
        self.scratch.resize(snap::raw::max_compress_len(BLOCK), 0);
        out.extend_from_slice(&XERIAL_HEADER);
        for block in input.chunks(BLOCK) {
            let len = encoder.compress(block, &mut self.scratch)?;
            out.extend_from_slice(&(len as u32).to_be_bytes());
            out.extend_from_slice(&self.scratch[..len]);
        }
        Ok(())
    }

    fn lz4(&mut self, input: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        use lz4_flex::block::{compress_into, get_maximum_output_size};

        self.scratch.resize(get_maximum_output_size(BLOCK), 0);
        out.extend_from_slice(&LZ4_MAGIC);
        out.extend_from_slice(&LZ4_DESCRIPTOR);
        for block in input.chunks(BLOCK) {
            let len = compress_into(block, &mut self.scratch).map_err(io::Error::other)?;
            let (flag, data) = if len < block.len() {
                (0, &self.scratch[..len])
            } else {
                (LZ4_STORED, block)
            };
            out.extend_from_slice(&(data.len() as u32 | flag).to_le_bytes());
            out.extend_from_slice(data);
        }
        out.extend_from_slice(&[0; 4]);
        Ok(())
    }
}
