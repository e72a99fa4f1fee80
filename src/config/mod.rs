//! Every setting and its default. Builders and properties files both write to these.

mod client;
mod consumer;
mod file;
mod group;
mod logins;
mod mechanism;
mod opaque;
mod producer;
mod properties;
mod registry;
mod sasl;
mod tls;
mod token;

use crate::base::types::Isolation;

pub(crate) use client::{AddressFamily, ClientSettings};
pub(crate) use consumer::ConsumerSettings;
pub(crate) use file::read_limited;
pub(crate) use group::GroupSettings;
pub use group::{Assignor, GroupProtocol};
pub use logins::{AwsIam, Kerberos, Oidc};
pub(crate) use mechanism::BoxedMechanism;
pub use mechanism::{SaslExchange, SaslMechanism};
pub(crate) use opaque::{Secret, Supplied};
pub use producer::{Acks, KeyHash};
pub(crate) use producer::{ProducerLimits, ProducerSettings};
pub(crate) use properties::FOR_EVER;
pub use properties::{Dialect, Properties};
pub use registry::SubjectStrategy;
pub(crate) use registry::{RegistryLogin, RegistrySettings};
pub use sasl::Sasl;
pub use sasl::ScramHash;
pub(crate) use sasl::{Bearer, Issuer, Login, Mechanism};
#[cfg(feature = "tls")]
pub(crate) use tls::MaterialSource;
pub use tls::Tls;
pub(crate) use tls::{Material, TlsVersion};
pub(crate) use token::BoxedTokenSource;
pub use token::{Token, TokenRequest, TokenSource};

/// A client's settings, and the defaults for what is built from it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    pub client: ClientSettings,
    pub producer: ProducerSettings,
    pub consumer: ConsumerSettings,
    pub group: GroupSettings,
    /// For transformers, tasks and shuffles, whose results aborted records would spoil. It follows
    /// an `isolation.level` that is written down, but not the Java dialect's default.
    pub stream_isolation: Isolation,
    /// Or what is wrong with its keys, which matters only to a program that builds a registry.
    pub registry: Result<RegistrySettings, String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            client: ClientSettings::default(),
            producer: ProducerSettings::default(),
            consumer: ConsumerSettings::default(),
            group: GroupSettings::default(),
            stream_isolation: Isolation::ReadCommitted,
            registry: Ok(RegistrySettings::default()),
        }
    }
}

impl Settings {
    /// What the readers of transformers, tasks and shuffles start from.
    pub fn stream_consumer(&self) -> ConsumerSettings {
        ConsumerSettings {
            isolation: self.stream_isolation,
            ..self.consumer.clone()
        }
    }
}
