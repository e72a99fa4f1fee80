//! Reaching services other than Kafka: identity providers, AWS and schema registries.

#[cfg(feature = "oidc")]
mod http;
#[cfg(feature = "oidc")]
mod oidc;
mod renewer;

use std::sync::Arc;
use std::time::Duration;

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
    use std::io::{Error, Read};

    const MOST_BYTES: u64 = 4 << 20;
    let read = move || {
        let mut bytes = Vec::new();
        match std::fs::File::open(path)?
            .take(MOST_BYTES + 1)
            .read_to_end(&mut bytes)? as u64
        {
            0..=MOST_BYTES => Ok(bytes),
            _ => Err(Error::other("it is larger than 4 MiB")),
        }
    };
    tokio::task::spawn_blocking(read).await?
}
