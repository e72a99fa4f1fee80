//! MSK's IAM logins: its own mechanism, and tokens for OAUTHBEARER.

mod chain;
mod sign;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use reqsign_core::time::Timestamp;
use serde_json::Value;

pub(super) use self::chain::Identity;
#[cfg(feature = "unstable")]
pub(crate) use self::sign::sign_for_msk;
use self::sign::{LIFE, Signer, VERSION};
use super::failure;
use crate::base::error::Result;
use crate::client::services::{Lease, Renewer, Services};
use crate::config::{AwsIam, SaslExchange, SaslMechanism, Token, TokenRequest, TokenSource};

/// Keys with no expiry may still be replaced in their file.
const READ_AGAIN: Duration = Duration::from_secs(900);

pub(super) struct MskIam(Renewer<Signer>);

impl MskIam {
    pub fn new(settings: &AwsIam, services: &Services) -> Self {
        let identity = Arc::new(Identity::new(settings, services));
        Self(Renewer::new(services, move |host, _| {
            let identity = identity.clone();
            async move {
                let value = identity.signer(&host).await?;
                let expires = Some(value.expiry().unwrap_or(SystemTime::now() + READ_AGAIN));
                Ok(Lease { value, expires })
            }
        }))
    }
}

impl SaslMechanism for MskIam {
    type Exchange = Verdict;

    fn name(&self) -> &str {
        "AWS_MSK_IAM"
    }

    async fn start(&self, host: &str) -> Result<(Verdict, Vec<u8>)> {
        let payload = self.0.get(host).await?.payload(host, Timestamp::now());
        Ok((Verdict, payload.into_bytes()))
    }

    fn refused(&self) {
        self.0.forget();
    }
}

pub(super) struct Verdict;

impl SaslExchange for Verdict {
    fn answer(&mut self, reply: &[u8]) -> Result<Option<Vec<u8>>> {
        let reply: Value = serde_json::from_slice(reply).unwrap_or_default();
        match reply["version"] == VERSION {
            true => Ok(None),
            false => Err(failure(format!(
                "the broker's answer is not of MSK's version {VERSION}; try OAUTHBEARER"
            ))),
        }
    }
}

impl TokenSource for Identity {
    async fn token(&self, request: &TokenRequest) -> Result<Token> {
        let (signer, now) = (self.signer(request.host()).await?, Timestamp::now());
        let end = now.as_system_time() + LIFE;
        let expiry = signer.expiry().map_or(end, |expiry| expiry.min(end));
        Ok(Token::new(signer.token(now)).expires_at(expiry))
    }
}
