//! Zstandard, from the library that the `zstd-c` feature chooses.

#[cfg_attr(feature = "zstd-c", path = "c.rs")]
#[cfg_attr(not(feature = "zstd-c"), path = "rust.rs")]
mod library;

pub(super) use library::{Inflater, compress, inflate};

pub(super) const LEVELS: std::ops::RangeInclusive<i32> = -131_072..=22;
