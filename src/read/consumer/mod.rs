//! The consumers.

mod assigned;
mod group;
mod group_builder;
mod share;

pub use assigned::{Consumer, ConsumerBuilder};
pub use group::GroupConsumer;
pub use group_builder::GroupConsumerBuilder;
pub(crate) use group_builder::Overrides;
pub use share::{ShareConsumer, ShareConsumerBuilder};
