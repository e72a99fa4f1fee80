//! Configuring a registry in code.

use std::sync::Arc;

use super::calls::Registry;
use super::transport::Transport;
use crate::base::error::{Error, Result};
use crate::base::types::Field;
use crate::client::Client;
use crate::config::{Oidc, RegistryLogin, RegistrySettings, Secret, SubjectStrategy, Tls};

/// Configures a [`Registry`]. `Debug` hides the secrets.
#[derive(Clone, Debug)]
#[must_use]
pub struct RegistryBuilder {
    client: Client,
    settings: Result<RegistrySettings, String>,
}

impl Registry {
    /// The registry that the client's properties name. It is not contacted yet.
    pub fn new(client: &Client) -> Result<Self> {
        Self::builder(client).build()
    }

    /// Starts from what the client's properties say.
    pub fn builder(client: &Client) -> RegistryBuilder {
        RegistryBuilder {
            client: client.clone(),
            settings: client.settings().registry.clone(),
        }
    }
}

impl RegistryBuilder {
    /// One URL, or several of the same registry with commas between them.
    pub fn url(self, urls: impl Into<String>) -> Self {
        self.with(|it| it.urls = Secret::new(urls))
    }

    /// Logs in with a password, or with an API key and its secret.
    pub fn basic_auth(self, user: &str, password: &str) -> Self {
        let pair = Secret::new(format!("{user}:{password}"));
        self.with(|it| it.login = Some(RegistryLogin::Basic(pair)))
    }

    /// Logs in with one fixed token.
    pub fn bearer_token(self, token: impl Into<String>) -> Self {
        self.with(|it| it.login = Some(RegistryLogin::Token(Secret::new(token))))
    }

    /// Logs in with tokens from an OIDC provider.
    pub fn oidc(self, provider: Oidc) -> Self {
        self.with(|it| it.login = Some(RegistryLogin::Oidc(Box::new(provider))))
    }

    /// For `https` URLs. By default the system's roots are trusted.
    pub fn tls(self, tls: Tls) -> Self {
        self.with(|it| it.tls = tls)
    }

    /// Whether a codec registers its schema if the subject lacks it. Otherwise that is an error. Default true.
    pub fn auto_register(self, register: bool) -> Self {
        self.with(|it| it.auto_register = register)
    }

    /// The subject of a codec's schema, for keys or for values. Default [`SubjectStrategy::Topic`].
    pub fn subject_strategy(self, field: Field, strategy: SubjectStrategy) -> Self {
        self.with(|it| it.strategies[field as usize] = strategy)
    }

    /// Whether codecs write the schema's id in a header, and leave the key or value bare. They read both
    /// forms whatever this says. Default false.
    pub fn id_in_header(self, field: Field, in_header: bool) -> Self {
        self.with(|it| it.ids_in_headers[field as usize] = in_header)
    }

    /// Checks the settings. The registry is not contacted yet.
    ///
    /// # Errors
    /// If there is no URL or a malformed one. A mistake in the registry's keys among the client's
    /// properties is an error too, even if a setter has replaced that setting.
    pub fn build(self) -> Result<Registry> {
        let transport = Transport::new(self.client, self.settings.map_err(Error::config)?)?;
        Ok(Registry(Arc::new(transport)))
    }

    fn with(mut self, change: impl FnOnce(&mut RegistrySettings)) -> Self {
        if let Ok(settings) = &mut self.settings {
            change(settings);
        }
        self
    }
}
