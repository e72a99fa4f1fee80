//! Zstandard in pure Rust.

use std::cell::RefCell;
use std::io;

pub use structured_zstd::decoding::FrameDecoder as Inflater;
use structured_zstd::decoding::errors::FrameDecoderError;
use structured_zstd::encoding::{CompressionLevel, FrameCompressor};

use crate::protocol::record::output::{Output, Unreadable};

pub(in crate::protocol::record) fn compress(
    level: i32,
    input: &[u8],
    out: &mut Vec<u8>,
) -> io::Result<()> {
    thread_local! {
        // The context cannot move between threads, so each keeps its own.
        static CONTEXT: RefCell<Option<(i32, Box<FrameCompressor>)>> = const { RefCell::new(None) };
    }
    CONTEXT.with_borrow_mut(|context| {
        context.take_if(|(its_level, _)| *its_level != level);
        let new = || {
            (
                level,
                Box::new(FrameCompressor::new(CompressionLevel::Level(level))),
            )
        };
        context
            .get_or_insert_with(new)
            .1
            .compress_independent_frame_into(input, out);
    });
    Ok(())
}

/// Starts over when the buffer is too small, which is rare once it has grown to fit the topic. The
/// size that a frame declares is never trusted with an allocation.
pub(in crate::protocol::record) fn inflate(
    context: &mut Inflater,
    input: &[u8],
    out: &mut Output<'_>,
) -> Result<(), Unreadable> {
    let mut last_overflow = None;
    loop {
        match context.decode_all(input, out.spare()) {
            Ok(len) => {
                out.len = len;
                return Ok(());
            }
            Err(FrameDecoderError::TargetTooSmall) => out.grow()?,
            Err(error) => match overflowed_capacity(&error) {
                // If more room changes nothing, the block is over the format's own limit.
                overflow @ Some(_) if overflow != last_overflow => {
                    last_overflow = overflow;
                    out.grow()?;
                }
                _ => return Err(Unreadable::codec(error)),
            },
        }
    }
}

/// Java's frames declare no size. When one outgrows the buffer in mid-block, the decoder may report
/// a bad block instead of `TargetTooSmall`.
fn overflowed_capacity(error: &FrameDecoderError) -> Option<usize> {
    use structured_zstd::decoding::errors::{
        DecodeBlockContentError::DecompressBlockError, DecodeBufferError,
        DecompressBlockError::ExecuteSequencesError, ExecuteSequencesError as Sequences,
    };
    match error {
        FrameDecoderError::FailedToReadBlockBody(DecompressBlockError(ExecuteSequencesError(
            Sequences::OutputBufferOverflow { capacity, .. }
            | Sequences::DecodebufferError(DecodeBufferError::OutputBufferOverflow {
                capacity, ..
            }),
        ))) => Some(*capacity),
        _ => None,
    }
}
