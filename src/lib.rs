//! A pure-Rust Kafka client for stream processing.

pub mod align;
mod backoff;
mod client;
mod cluster;
mod code;
mod config;
mod error;
mod net;
mod placement;
mod record;
mod runtime;
pub mod shuffle;
pub mod source;
mod stats;
mod stored;
pub mod sync;
pub mod time;
mod types;
#[cfg(feature = "unstable")]
#[doc(hidden)]
pub mod unstable;
mod wire;

pub use client::{Client, ClientBuilder};
pub use cluster::{BrokerMetadata, Metadata, PartitionMetadata, TopicMetadata};
pub use code::ErrorCode;
pub use error::{Error, ErrorKind, Result};
pub use record::{Batch, Header, Headers, OwnedRecord, Record, Records, TimestampType};
pub use runtime::block_on;
pub use types::{Checkpoint, Compression, Isolation, OffsetReset, Start, Stop, TopicPartition};
