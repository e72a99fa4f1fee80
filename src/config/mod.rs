//! Every setting and its default. Builders and properties files both write to these.

mod client;
mod consumer;
mod group;
mod opaque;
mod producer;
mod properties;
mod sasl;
mod tls;
mod token;

pub(crate) use client::ClientSettings;
pub(crate) use consumer::ConsumerSettings;
pub(crate) use group::GroupSettings;
pub use group::{Assignor, GroupProtocol};
pub(crate) use opaque::{Secret, Supplied};
pub(crate) use producer::ProducerSettings;
pub use producer::{Acks, KeyHash};
pub use properties::Properties;
pub use sasl::Sasl;
pub(crate) use sasl::{Bearer, Login, Mechanism, ScramHash};
#[cfg(feature = "tls")]
pub(crate) use tls::MaterialSource;
pub use tls::Tls;
pub(crate) use tls::{Material, TlsVersion};
pub use token::{Token, TokenRequest, TokenSource};

/// A client's settings, and the defaults for what is built from it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Settings {
    pub client: ClientSettings,
    pub producer: ProducerSettings,
    pub consumer: ConsumerSettings,
    pub group: GroupSettings,
}
