//! A pure-Rust Kafka client for stream processing.

mod code;
mod config;
mod error;
mod record;
pub mod sync;
pub mod time;
mod types;
#[cfg(feature = "unstable")]
#[doc(hidden)]
pub mod unstable;

pub use code::ErrorCode;
pub use error::{Error, ErrorKind, Result};
pub use record::{Batch, Header, Headers, OwnedRecord, Record, Records, TimestampType};
pub use types::{Checkpoint, Compression, Isolation, OffsetReset, Start, Stop, TopicPartition};
