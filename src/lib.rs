//! A pure-Rust Kafka client for stream processing.

mod code;
mod config;
mod error;
pub mod sync;
pub mod time;
mod types;

pub use code::ErrorCode;
pub use error::{Error, ErrorKind, Result};
pub use types::{Checkpoint, Compression, Isolation, OffsetReset, Start, Stop, TopicPartition};
