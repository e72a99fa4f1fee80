//! The one way to read, the consumers, the runner and the source that are built on it, and event time.

pub mod align;
pub(crate) mod consumer;
pub(crate) mod feed;
pub(crate) mod runner;
pub mod source;
pub mod time;
