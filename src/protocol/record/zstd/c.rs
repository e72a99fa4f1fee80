//! Zstandard by the C library.

use std::cell::RefCell;
use std::io;

use zstd_safe::zstd_sys::ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall;
use zstd_safe::{CCtx, DCtx, get_error_name};

use crate::protocol::record::output::{Output, Unreadable};

pub type Inflater = DCtx<'static>;

/// The library returns its error codes negated.
const NO_ROOM: usize = (ZSTD_error_dstSize_tooSmall as usize).wrapping_neg();

pub(in crate::protocol::record) fn compress(
    level: i32,
    input: &[u8],
    out: &mut Vec<u8>,
) -> io::Result<()> {
    thread_local! {
        static CONTEXT: RefCell<CCtx<'static>> = RefCell::default();
    }
    out.reserve(zstd_safe::compress_bound(input.len()));
    let result = CONTEXT.with_borrow_mut(|context| context.compress(out, input, level));
    result
        .map(drop)
        .map_err(|code| io::Error::other(get_error_name(code)))
}

/// Starts over when the buffer is too small, so a declared size is never trusted with an allocation.
pub(in crate::protocol::record) fn inflate(
    context: &mut Inflater,
    input: &[u8],
    out: &mut Output<'_>,
) -> Result<(), Unreadable> {
    loop {
        match context.decompress(out.spare(), input) {
            Ok(len) => {
                out.len = len;
                return Ok(());
            }
            Err(NO_ROOM) => out.grow()?,
            Err(code) => return Err(Unreadable::codec(get_error_name(code))),
        }
    }
}
