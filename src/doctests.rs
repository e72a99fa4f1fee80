//! The manual's pages, so that their samples are compiled and run.

#[doc = include_str!("../docs/embedded.md")]
mod embedded {}

#[doc = include_str!("../docs/producer.md")]
mod producer {}

#[doc = include_str!("../docs/shuffle.md")]
mod shuffle {}
