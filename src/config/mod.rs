//! Every setting and its default. Builders and properties files both write to these.

mod client;
mod consumer;
mod group;
mod producer;

pub(crate) use client::ClientSettings;
pub(crate) use consumer::ConsumerSettings;
pub(crate) use group::GroupSettings;
pub use group::{Assignor, GroupProtocol};
pub(crate) use producer::ProducerSettings;
pub use producer::{Acks, KeyHash};

/// A client's settings, and the defaults for what is built from it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Settings {
    pub client: ClientSettings,
    pub producer: ProducerSettings,
    pub consumer: ConsumerSettings,
    pub group: GroupSettings,
}
