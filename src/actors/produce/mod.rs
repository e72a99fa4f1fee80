//! The producer.
//!
//! A record passes through three stages, each with one owner:
//!
//! 1. The caller's thread encodes it into its partition's open batch (`topic`, `tray`, `pool`).
//! 2. The sender task takes batches from the trays, orders their attempts (`sequence`) and writes
//!    them to the leaders (`sender`).
//! 3. With a transactional id, a second task talks to the coordinators (`session`).
//!
//! A `sink` is such a producer whose session takes each transaction's id from a `roster`, and leaves
//! it open to be ended with a `prepared` token.
//!
//! Whether records are accepted at all is decided by the `gate`. Locks are taken in the order
//! catalogue, tray, then pool or inbox, and none is held across an await.

mod append;
mod builder;
mod catalogue;
mod errand;
mod gate;
mod layout;
mod legacy;
mod message;
mod owned;
mod partitioner;
mod pool;
mod prepared;
mod producer;
mod receipt;
mod receipts;
mod roster;
mod sender;
mod sequence;
mod session;
mod shared;
mod sink;
mod topic;
mod tray;
mod verdict;

pub use builder::ProducerBuilder;
pub(crate) use legacy::Legacies;
pub use message::Message;
pub use owned::OwnedMessage;
pub(crate) use owned::Packed;
pub(crate) use partitioner::place;
pub use partitioner::{PartitionContext, Partitioner};
pub use prepared::Prepared;
pub use producer::Producer;
pub use receipt::{Delivery, Receipt};
pub use receipts::Receipts;
pub(crate) use session::{end_hanging, fence, inherit, may_skip_markers};
pub use sink::{Sink, SinkBuilder};
pub use topic::Topic;
