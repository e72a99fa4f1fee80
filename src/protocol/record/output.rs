//! Where every codec inflates to, and why it may fail to.

use std::fmt::Display;

/// Why a batch cannot be read.
#[derive(Debug)]
pub(super) enum Unreadable {
    Damaged(String),
    OverCap(usize),
}

impl Unreadable {
    pub fn damaged(why: impl Display) -> Self {
        Self::Damaged(why.to_string())
    }

    pub fn codec(why: impl Display) -> Self {
        Self::damaged(format_args!("it does not decompress ({why})"))
    }

    pub fn cut_short() -> Self {
        Self::codec("it ends early")
    }
}

/// The buffer keeps its full length between uses, so that it is zeroed only once.
pub(super) struct Output<'a> {
    pub buffer: &'a mut Vec<u8>,
    pub len: usize,
    pub cap: usize,
}

impl<'a> Output<'a> {
    pub fn new(buffer: &'a mut Vec<u8>, cap: usize) -> Self {
        Self {
            buffer,
            len: 0,
            cap,
        }
    }

    pub fn spare(&mut self) -> &mut [u8] {
        &mut self.buffer[self.len..]
    }

    pub fn reserve(&mut self, more: usize) -> Result<(), Unreadable> {
        let needed = self.len.saturating_add(more);
        if needed > self.cap {
            return Err(Unreadable::OverCap(self.cap));
        }
        if needed > self.buffer.len() {
            let size = needed.max(self.buffer.len() * 2).min(self.cap);
            self.buffer.reserve_exact(size - self.buffer.len());
            self.buffer.resize(size, 0);
        }
        Ok(())
    }

    pub fn grow(&mut self) -> Result<(), Unreadable> {
        self.reserve(self.buffer.len() - self.len + 1)
    }

    pub fn put(&mut self, bytes: &[u8]) -> Result<(), Unreadable> {
        self.reserve(bytes.len())?;
        self.spare()[..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
        Ok(())
    }
}
