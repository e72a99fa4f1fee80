//! Reaching services other than Kafka: identity providers, AWS and schema registries.

#[cfg(feature = "oidc")]
mod http;
#[cfg(feature = "oidc")]
mod oidc;
mod renewer;

use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "aws-msk-iam")]
pub(crate) use self::http::USER_AGENT;
#[cfg(any(feature = "aws-msk-iam", feature = "registry"))]
pub(crate) use self::http::{Http, escape};
#[cfg(feature = "registry")]
pub(crate) use self::http::{Url, basic, excerpt, sensitive};
#[cfg(feature = "oidc")]
pub(crate) use self::oidc::Endpoint;
pub(crate) use self::renewer::{Lease, Renewer};
use crate::base::health::Troubles;
use crate::base::runtime::Runtime;

/// What a client lends to the code that calls them.
#[derive(Clone)]
pub(crate) struct Services {
    pub runtime: Runtime,
    /// For one call, from its DNS lookup to the end of its reply.
    pub timeout: Duration,
    pub troubles: Arc<Troubles>,
}

/// Reads a file of keys or settings, of at most 4 MiB, off the I/O thread.
#[cfg(any(feature = "aws-msk-iam", feature = "kerberos"))]
pub(crate) async fn read_file(path: std::path::PathBuf) -> std::io::Result<Vec<u8>> {
    tokio::task::spawn_blocking(move || crate::config::read_limited(&path, 4)).await?
}
