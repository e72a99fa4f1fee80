//! A pure-Rust Kafka client for stream processing.
//!
//! Connect a [`Client`], and build the rest from it:
//!
//! | To | Use |
//! |---|---|
//! | Write records | [`Producer`] |
//! | Read partitions of your choice | [`Consumer`] |
//! | Share partitions in a group | [`GroupConsumer`] |
//! | Read, process and write exactly once | [`Transformer`] |
//! | Manage topics and groups | [`Admin`] |
//! | Discover partitions and checkpoint a source | [`source`] |
//! | Get watermarks, and keep partitions in step | [`time`], [`align`] |
//! | Repartition by key, keeping event time | [`shuffle`] |
//! | Keep state across rebalances | [`task`] |
//!
//! Each client does its I/O on a thread of its own, so these futures run on any executor, or with
//! none through [`block_on`]. The manual is in the repository's `docs` folder.
//!
//! The only foreign types in the API are `Bytes` from bytes 1, the `Stream` trait of futures-core
//! 0.3 and, with the `rustls-023` feature, that release's `ClientConfig`.

#![warn(missing_debug_implementations, unnameable_types)]

mod admin;
pub mod align;
mod backoff;
mod client;
mod clock;
mod cluster;
mod config;
mod consumer;
#[cfg(doctest)]
mod doctests;
mod error;
mod fetch;
mod group;
mod net;
mod pattern;
mod placement;
mod produce;
mod record;
mod runtime;
mod sasl;
pub mod shuffle;
pub mod source;
mod stats;
mod stored;
pub mod sync;
pub mod task;
#[cfg(feature = "testing")]
pub mod testing;
pub mod time;
mod transform;
mod types;
#[cfg(feature = "unstable")]
#[doc(hidden)]
pub mod unstable;
mod wire;

pub use admin::{
    Admin, GroupDescription, GroupListing, MemberDescription, NewTopic, PartitionLag, TopicConfig,
};
pub use client::{Client, ClientBuilder};
pub use cluster::{BrokerMetadata, Metadata, PartitionMetadata, TopicMetadata};
pub use config::{Acks, Assignor, GroupProtocol, KeyHash};
pub use config::{Properties, Sasl, Tls, Token, TokenRequest, TokenSource};
pub use consumer::{Consumer, ConsumerBuilder};
pub use consumer::{GroupConsumer, GroupConsumerBuilder};
pub use error::{Error, ErrorCode, ErrorKind, Result};
pub use fetch::{Event, Events, ResetCause, WakeupHandle};
pub use group::Ack;
pub use produce::{
    Delivery, Message, PartitionContext, Partitioner, Producer, ProducerBuilder, Receipt, Topic,
};
pub use record::{Batch, Header, Headers, OwnedRecord, Record, Records, TimestampType};
pub use runtime::block_on;
pub use stats::{Latency, Stats};
pub use transform::{Step, Transformer, TransformerBuilder};
pub use types::{
    Checkpoint, Compression, GroupMembership, Isolation, OffsetReset, Start, Stop, TopicPartition,
};
