//! Repartitioning by key through a Kafka topic, with event time intact.

pub mod flink;
mod frame;
mod inbox;
mod key;
mod merge;
mod outbox;
mod records;
mod topic;
#[cfg(test)]
mod vectors;

pub(crate) use frame::HEADER_NAME;
pub(crate) use inbox::{Inbox, Layout, Step};
pub use key::{Key, KeyGroups};
pub(crate) use outbox::Promise;
pub use records::{ShuffleBatch, ShuffleRecord};
pub use topic::ShuffleTopic;
