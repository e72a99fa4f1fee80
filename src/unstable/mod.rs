//! Internals for this repository's fuzzers, benchmarks and tests. No stability promise.

#![allow(missing_debug_implementations)]

pub mod group;
pub mod job;
pub mod parsers;
pub mod produce;
pub mod properties;
pub mod record;
#[cfg(feature = "key-stores")]
pub mod security;
pub mod services;
pub mod shuffle;
pub mod source;
#[cfg(feature = "disk-store")]
pub mod store;
