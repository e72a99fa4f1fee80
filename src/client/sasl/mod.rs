//! The built-in SASL mechanisms.

#[cfg(feature = "aws-msk-iam")]
mod aws;
mod bearer;
mod exchange;
#[cfg(feature = "kerberos")]
mod kerberos;

use std::sync::Arc;

#[cfg(all(feature = "unstable", feature = "aws-msk-iam"))]
pub(crate) use self::aws::sign_for_msk;
use self::bearer::OAuthBearer;
use self::exchange::Password;
pub(crate) use self::exchange::salt_anew;
#[cfg(all(feature = "unstable", feature = "key-stores"))]
pub(crate) use self::exchange::start_scram;
#[cfg(all(feature = "unstable", feature = "kerberos"))]
pub(crate) use self::kerberos::parse_kerberos;
use super::services::Services;
use crate::base::error::{Error, ErrorKind, Result};
use crate::config::{BoxedMechanism, BoxedTokenSource, Issuer, Mechanism, Sasl};

/// The mechanism for one client, with what that keeps between logins.
pub(crate) fn mechanism(sasl: &Sasl, services: &Services) -> Result<Arc<dyn BoxedMechanism>> {
    Ok(match &sasl.0 {
        Mechanism::Plain(login) => Arc::new(Password(None, login.clone())),
        Mechanism::Scram(hash, login) => Arc::new(Password(Some(*hash), login.clone())),
        Mechanism::OAuthBearer(bearer) => {
            let source = token_source(&bearer.issuer, services)?;
            Arc::new(OAuthBearer::new(bearer, source, services))
        }
        #[cfg(feature = "aws-msk-iam")]
        Mechanism::AwsMskIam(identity) => Arc::new(aws::MskIam::new(identity, services)),
        #[cfg(not(feature = "aws-msk-iam"))]
        Mechanism::AwsMskIam(_) => return Err(not_built("aws-msk-iam")),
        #[cfg(feature = "kerberos")]
        Mechanism::Gssapi(settings) => Arc::new(kerberos::Gssapi::new(settings, services)),
        #[cfg(not(feature = "kerberos"))]
        Mechanism::Gssapi(_) => return Err(not_built("kerberos")),
        Mechanism::Own(own) => own.0.clone(),
    })
}

#[allow(unused_variables, reason = "which are used depends on the features")]
fn token_source(issuer: &Issuer, services: &Services) -> Result<Arc<dyn BoxedTokenSource>> {
    let problem = match issuer {
        Issuer::Source(source) => return Ok(source.0.clone()),
        #[cfg(feature = "oidc")]
        Issuer::Oidc(provider) => {
            return Ok(Arc::new(super::services::Endpoint::new(
                provider, services,
            )?));
        }
        #[cfg(not(feature = "oidc"))]
        Issuer::Oidc(_) => not_built("oidc"),
        #[cfg(feature = "aws-msk-iam")]
        Issuer::Aws(identity) => return Ok(Arc::new(aws::Identity::new(identity, services))),
        #[cfg(not(feature = "aws-msk-iam"))]
        Issuer::Aws(_) => not_built("aws-msk-iam"),
        Issuer::Unusable(why) => Error::config(why),
    };
    Err(problem
        .context("sasl.mechanism=OAUTHBEARER has no tokens")
        .advise("`ClientBuilder::token_source` can supply them instead"))
}

#[cfg(not(all(feature = "oidc", feature = "aws-msk-iam", feature = "kerberos")))]
fn not_built(feature: &str) -> Error {
    Error::config(format!(
        "this build lacks the login that is asked for; enable handover's `{feature}` feature"
    ))
}

fn failure(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Authentication, message)
}
