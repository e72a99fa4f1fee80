//! Internals for this repository's fuzzers, benchmarks and tests. No stability promise.

pub mod parsers;
pub mod record;
pub mod shuffle;
pub mod source;
