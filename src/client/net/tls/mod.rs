//! TLS through rustls: its configuration and the handshake.

mod algorithms;
mod asn1;
mod certificate;
mod contents;
mod exchange;
mod explain;
#[cfg(feature = "key-stores")]
mod jks;
mod material;
#[cfg(feature = "key-stores")]
mod passwords;
mod pem;
#[cfg(feature = "key-stores")]
mod pkcs12;
mod signing;
#[cfg_attr(not(feature = "key-stores"), path = "no_stores.rs")]
mod stores;
mod verify;

use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use self::explain::NOT_TLS;
pub(super) use self::explain::explain;
#[cfg(all(feature = "unstable", feature = "key-stores"))]
pub(crate) use self::{
    certificate::Certificate, certificate::Role, contents::Purpose, jks::read as read_jks,
    pem::read as read_pem, stores::read_pkcs12,
};
use super::socket::Socket;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::Runtime;
use crate::config::{MaterialSource, Tls, TlsVersion};

/// Left alone, rustls makes a system call for every 4 KiB that it reads.
const READ_BUFFER_BYTES: usize = 128 << 10;

pub(crate) struct Encryptor(Arc<Shared>);

struct Shared {
    settings: Tls,
    loaded: Mutex<(Vec<FileStamp>, Arc<ClientConfig>)>,
}

type FileStamp = Option<(SystemTime, u64)>;

impl Encryptor {
    /// Reads files, so it blocks.
    pub fn new(settings: &Tls) -> Result<Self> {
        let loaded = Mutex::new((stamps(settings), configure(settings)?));
        Ok(Self(Arc::new(Shared {
            settings: settings.clone(),
            loaded,
        })))
    }

    /// `host` is the name that the broker advertises, wherever the socket really leads.
    pub async fn handshake(
        &self,
        runtime: &Runtime,
        host: &str,
        socket: TcpStream,
    ) -> Result<Box<dyn Socket>> {
        let name = ServerName::try_from(host.to_owned()).map_err(|_| {
            Error::new(
                ErrorKind::Tls,
                format!("`{host}` is not a host name that TLS can verify"),
            )
        })?;
        let shared = self.0.clone();
        let config = runtime.spawn_blocking(move || shared.current()).await?;
        let socket = BufReader::with_capacity(READ_BUFFER_BYTES, socket);
        match TlsConnector::from(config).connect(name, socket).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(cause) => Err(explain(&cause).unwrap_or_else(|| {
                // A broker that is shutting down does the same.
                let message = format!("the connection ended during the TLS handshake ({cause})");
                Error::new(ErrorKind::Tls, message)
                    .advise(format!("{NOT_TLS}; if it does, the broker may have a DSA or Ed448 key, where it needs RSA, EC or Ed25519"))
                    .retriable(true)
            })),
        }
    }
}

impl Shared {
    fn current(&self) -> Arc<ClientConfig> {
        let mut loaded = self.loaded.lock();
        let stamps = stamps(&self.settings);
        if stamps != loaded.0 {
            loaded.0 = stamps;
            // A rotation may be half done; its next step changes a stamp again.
            match configure(&self.settings) {
                Ok(config) => loaded.1 = config,
                Err(cause) => tracing::warn!(%cause, "keeping the earlier TLS certificates"),
            }
        }
        loaded.1.clone()
    }
}

fn stamps(settings: &Tls) -> Vec<FileStamp> {
    let stamp = |location: &MaterialSource| {
        let MaterialSource::File(path) = location else {
            return None;
        };
        let file = path.metadata().ok()?;
        Some((file.modified().ok()?, file.len()))
    };
    settings
        .trust
        .iter()
        .chain(&settings.identity)
        .map(|material| stamp(&material.location))
        .collect()
}

fn configure(settings: &Tls) -> Result<Arc<ClientConfig>> {
    #[cfg(feature = "rustls-023")]
    if let Some(supplied) = &settings.rustls {
        return Ok(supplied.0.clone());
    }
    let provider = Arc::new(exchange::with_p521(Arc::unwrap_or_clone(provider()?)));
    let versions = match settings.only_version {
        None => rustls::ALL_VERSIONS,
        Some(TlsVersion::V1_2) => &[&rustls::version::TLS12],
        Some(TlsVersion::V1_3) => &[&rustls::version::TLS13],
    };
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(versions)
        .map_err(|e| Error::config(format!("the TLS crypto provider is unusable: {e}")))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verify::Verifier::new(settings, &provider)?));
    Ok(Arc::new(match material::identity(settings, &provider)? {
        Some(identity) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
        None => builder.with_no_client_auth(),
    }))
}

fn provider() -> Result<Arc<CryptoProvider>> {
    let provider = CryptoProvider::get_default().cloned();
    #[cfg(feature = "tls-ring")]
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but is far lighter to build than aws-lc"
    )]
    let provider = provider.or_else(|| Some(Arc::new(rustls::crypto::ring::default_provider())));
    provider.ok_or_else(|| {
        Error::config(
            "TLS has no crypto provider; enable handover's `tls-ring` feature, or call `install_default` on a rustls `CryptoProvider`",
        )
    })
}
