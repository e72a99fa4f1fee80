//! Settings for a schema registry, and for what is written with its schemas.

use super::{Oidc, Secret, Tls};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RegistrySettings {
    /// Comma-separated. They may hold a password.
    pub urls: Secret,
    /// `None` leaves it to each URL.
    pub login: Option<RegistryLogin>,
    /// Confluent Cloud's, beside a token.
    pub headers: Vec<(&'static str, String)>,
    pub tls: Tls,
    pub auto_register: bool,
    pub normalize: bool,
    /// For keys, and for values.
    pub strategies: [SubjectStrategy; 2],
    pub ids_in_headers: [bool; 2],
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum RegistryLogin {
    /// `user:password`.
    Basic(Secret),
    Token(Secret),
    Oidc(Box<Oidc>),
}

/// The subject under which a writer's schema is registered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[cfg_attr(not(feature = "registry"), allow(unnameable_types))]
pub enum SubjectStrategy {
    /// `TOPIC-key` or `TOPIC-value`, for a topic with one type.
    #[default]
    Topic,
    /// The type's full name, for one type in many topics. A JSON Schema's name is its title.
    Record,
    /// `TOPIC-NAME`, for a topic with several types.
    TopicRecord,
}

impl Default for RegistrySettings {
    fn default() -> Self {
        Self {
            urls: Secret::default(),
            login: None,
            headers: Vec::new(),
            tls: Tls::new(),
            auto_register: true,
            normalize: false,
            strategies: Default::default(),
            ids_in_headers: [false; 2],
        }
    }
}
