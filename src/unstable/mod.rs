//! Internals for this repository's fuzzers, benchmarks and tests. No stability promise.

pub mod group;
pub mod parsers;
pub mod produce;
pub mod properties;
pub mod record;
pub mod shuffle;
pub mod source;
