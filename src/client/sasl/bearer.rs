//! OAUTHBEARER, with one token for all of a client's connections.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::exchange::{Exchange, Turn};
use super::failure;
use crate::base::error::Result;
use crate::client::services::{Lease, Renewer, Services};
use crate::config::{Bearer, BoxedTokenSource, Issuer, SaslMechanism, Token, TokenRequest};

pub(super) struct OAuthBearer {
    tokens: Renewer<Token>,
    extensions: BTreeMap<String, String>,
}

impl OAuthBearer {
    pub fn new(bearer: &Bearer, source: Arc<dyn BoxedTokenSource>, services: &Services) -> Self {
        let (options, is_foreign) = (
            bearer.options.clone(),
            matches!(bearer.issuer, Issuer::Source(_)),
        );
        let tokens = Renewer::new(services, move |host, _| {
            let (source, options) = (source.clone(), options.clone());
            async move {
                let token = source.fetch(&TokenRequest { host, options }).await;
                // The application's errors do not say whether they will pass.
                let value = token.map_err(|error| match is_foreign {
                    true => failure(format!("the token source failed: {error}")).retriable(true),
                    false => error.context("could not get a token"),
                })?;
                let expires = value.expires_at;
                Ok(Lease { value, expires })
            }
        });
        let extensions = bearer.extensions.clone();
        Self { tokens, extensions }
    }
}

impl SaslMechanism for OAuthBearer {
    type Exchange = Exchange;

    fn name(&self) -> &str {
        "OAUTHBEARER"
    }

    async fn start(&self, host: &str) -> Result<Turn> {
        Exchange::bearer(&self.tokens.get(host).await?, &self.extensions)
    }

    fn refused(&self) {
        self.tokens.forget();
    }
}
