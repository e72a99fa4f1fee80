//! A pure-Rust Kafka client for stream processing.
//!
//! Connect a [`Client`], and build the rest from it:
//!
//! | To | Use |
//! |---|---|
//! | Count, window and join streams, exactly once | [`stream`] |
//! | Write records | [`Producer`] |
//! | Read partitions of your choice | [`Consumer`] |
//! | Share partitions in a group | [`GroupConsumer`] |
//! | Take records from a queue, and accept or reject each | [`ShareConsumer`] |
//! | Handle many records at once, in order for each key | [`Runner`] |
//! | Read, process and write exactly once | [`Transformer`] |
//! | Read and write Avro, Protobuf and JSON with a schema registry | `registry`, with a feature for each |
//! | Manage topics, groups, access and the cluster | [`Admin`] |
//! | Discover partitions and checkpoint a source | [`source`] |
//! | Write exactly once from an engine that takes checkpoints | [`sink`] |
//! | Get watermarks, and keep partitions in step | [`time`], [`align`] |
//! | Repartition by key, keeping event time | [`shuffle`] |
//! | Keep state across rebalances | [`task`] |
//! | Describe, reset or delete a job | [`app`] |
//!
//! Each client does its I/O on a thread of its own, so these futures run on any executor, or with
//! none through [`block_on`]. The manual is in the repository's `docs` folder.
//!
//! The API uses `Bytes` from bytes 1 and the `Stream` trait of futures-core 0.3. Its only other foreign
//! types come with features: serde 1's traits and serde_json's `Value` with `json`, which each of a
//! registry's formats turns on, prost 0.14's `Message` with `protobuf`, and rustls 0.23's
//! `ClientConfig` with `rustls-023`.

#![warn(missing_debug_implementations, unnameable_types)]

mod actors;
mod base;
mod client;
mod config;
mod protocol;
mod read;
#[cfg(feature = "registry")]
pub mod registry;
pub mod stream;
#[cfg(feature = "testing")]
pub mod testing;
#[cfg(feature = "unstable")]
#[doc(hidden)]
pub mod unstable;

pub use actors::sink;
pub use base::sync;
pub use read::{align, source, time};
#[doc(inline)]
pub use stream::{app, shuffle, task};

pub use actors::admin::{
    Acl, AclOperation, AclResource, Admin, ConfigEntry, ConfigResource, Election, Feature,
    GroupDescription, GroupListing, LogDir, MemberDescription, NewTopic, OpenTransaction,
    PartitionLag, ProducerState, Quorum, QuotaEntity, Reassignment, SettingChanges, TopicConfig,
    TransactionDescription, TransactionListing,
};
pub use actors::fetch::{Event, Events, ResetCause, WakeupHandle};
pub use actors::group::Ack;
pub use actors::produce::{
    Delivery, Message, OwnedMessage, PartitionContext, Partitioner, Producer, ProducerBuilder,
    Receipt, Receipts, Topic,
};
pub use actors::share::{Acquired, ShareEvent, Verdict};
pub use base::error::{BoxError, Error, ErrorCode, ErrorKind, Result};
pub use base::health::Health;
pub use base::runtime::block_on;
pub use base::stats::{Latency, Stats};
pub use base::types::{
    Checkpoint, Compression, Field, Framing, GroupMembership, Isolation, OffsetReset, Start, Stop,
    TopicPartition,
};
pub use client::cluster::{BrokerMetadata, Metadata, PartitionMetadata, TopicMetadata};
pub use client::{Client, ClientBuilder};
pub use config::{Acks, Assignor, GroupProtocol, KeyHash};
pub use config::{AwsIam, Kerberos, Oidc, SaslExchange, SaslMechanism, ScramHash};
pub use config::{Dialect, Properties, Sasl, Tls, Token, TokenRequest, TokenSource};
pub use protocol::record::{Batch, Header, Headers, OwnedRecord, Record, Records, TimestampType};
#[cfg(feature = "trace-context")]
pub use protocol::trace::TraceContext;
pub use read::consumer::{Consumer, ConsumerBuilder};
pub use read::consumer::{GroupConsumer, GroupConsumerBuilder};
pub use read::consumer::{ShareConsumer, ShareConsumerBuilder};
pub use read::runner::{Order, Runner, RunnerBuilder};
pub use stream::engine::Step;
pub use stream::transform::{Transformer, TransformerBuilder};
