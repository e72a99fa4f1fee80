//! From an address to a connection that is ready for requests. Each step has a deadline and its own error.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, SaslHandshakeRequest};
use socket2::SockRef;
use tokio::net::{TcpSocket, TcpStream};
use tracing::Instrument;

use super::address::Address;
use super::auth::{self, Authenticator, SaslSession};
use super::connection::Connection;
use super::socket::Socket;
use super::tls::Encryptor;
use super::transport::Transport;
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::health::{Trouble, Troubles};
use crate::base::runtime::Runtime;
use crate::base::stats::Counters;
use crate::config::{BoxedMechanism, ClientSettings};
use crate::protocol::wire::{self, Api, Versions};

/// Turns a host and port into socket addresses. It runs on a blocking thread.
pub(crate) type Resolver = Arc<dyn Fn(&str, u16) -> io::Result<Vec<SocketAddr>> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Dialer {
    pub settings: Arc<ClientSettings>,
    pub runtime: Runtime,
    pub counters: Arc<Counters>,
    /// Apart from the settings, because a group member may go by a name of its own.
    pub client_id: Arc<str>,
    pub resolver: Option<Resolver>,
    pub security: Arc<Security>,
    pub troubles: Arc<Troubles>,
    /// Set while `connect` waits to say whether the settings work. After that no refusal is final:
    /// certificates are rotated, and logins fail while a broker starts or an identity provider is down.
    pub fails_fast: Arc<AtomicBool>,
}

/// The certificates and credentials that a client's connections share.
pub(crate) struct Security {
    tls: Option<Encryptor>,
    sasl: Option<Arc<Authenticator>>,
}

impl Security {
    pub async fn load(
        settings: &ClientSettings,
        runtime: &Runtime,
        mechanism: Option<Arc<dyn BoxedMechanism>>,
    ) -> Result<Self> {
        let timeout = settings.connect_timeout;
        let tls = match settings.tls.clone() {
            Some(tls) => Some(
                runtime
                    .spawn_blocking(move || Encryptor::new(&tls))
                    .await??,
            ),
            None => None,
        };
        Ok(Self {
            tls,
            sasl: mechanism.map(|mechanism| Arc::new(Authenticator { mechanism, timeout })),
        })
    }
}

impl Dialer {
    /// May be awaited on any executor.
    pub async fn connect(&self, address: &Address) -> Result<Connection> {
        let (dialer, target) = (self.clone(), address.clone());
        let span = tracing::debug_span!("dial", broker = %address);
        let open = async move {
            dialer
                .open(target)
                .await
                .inspect_err(|cause| tracing::debug!(%cause, "could not connect"))
        };
        let connection = self.runtime.spawn(open.instrument(span)).await?;
        connection.map_err(|cause| self.blame(address, cause))
    }

    fn blame(&self, address: &Address, cause: Error) -> Error {
        let retriable = cause.is_retriable() || !self.fails_fast.load(Ordering::Relaxed);
        cause
            .context(format_args!("could not connect to {address}"))
            .retriable(retriable)
    }

    pub fn trouble(&self) -> Trouble {
        let settings = &self.settings;
        let pause = settings.retry_backoff_max.max(settings.retry_backoff);
        let attempt = (settings.connect_timeout).saturating_add(pause.saturating_mul(2));
        Trouble::new(&self.troubles, attempt)
    }

    /// A SASL listener hangs up on a client that skips the login. This asks whether that is why.
    pub async fn missing_login(&self, address: &Address) -> Option<Error> {
        let connection = self.connect(address).await.ok()?;
        let reply = connection
            .call(|_| SaslHandshakeRequest::default())
            .await
            .ok()?;
        Some(self.blame(address, auth::demand(&reply)?))
    }

    async fn open(&self, address: Address) -> Result<Connection> {
        let socket = self.first_reachable(self.resolve(&address).await?).await?;
        self.counters.connections_opened.add(1);
        let stream: Box<dyn Socket> = match &self.security.tls {
            Some(tls) => {
                let handshake = tls.handshake(&self.runtime, &address.host, socket);
                self.step(ErrorKind::Tls, "the TLS handshake", handshake)
                    .await?
            }
            None => Box::new(socket),
        };
        let mut transport = Transport::new(stream, self.client_id.clone(), self.counters.clone());
        let negotiation = self.step(
            ErrorKind::Timeout,
            "the Kafka handshake",
            self.negotiate(&mut transport),
        );
        let versions = negotiation.await.map_err(|e| match e.kind() {
            // The reset that follows a TLS 1.3 alert can overtake it.
            ErrorKind::Network if self.security.tls.is_some() => {
                let message = format!("{e} right after the TLS handshake; it may want a client certificate that it trusts");
                Error::new(ErrorKind::Tls, message).retriable(true)
            }
            _ => e,
        })?;
        let mut session = None;
        if let Some(sasl) = &self.security.sasl {
            let session = session.insert(SaslSession::new(sasl.clone(), &address.host, &versions)?);
            session.log_in(&mut transport).await?;
        }
        tracing::debug!("connected");
        Ok(Connection::start(
            transport,
            address,
            versions,
            session,
            &self.settings,
            &self.runtime,
            self.trouble(),
        ))
    }

    async fn step<T>(
        &self,
        kind: ErrorKind,
        name: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let limit = self.settings.connect_timeout;
        let late =
            || Error::new(kind, format!("{name} got no answer within {limit:?}")).retriable(true);
        self.runtime.timeout(limit, work).await.ok_or_else(late)?
    }

    /// Resolves afresh each time, since brokers come back at new addresses.
    async fn resolve(&self, address: &Address) -> Result<Vec<SocketAddr>> {
        let (Address { host, port }, resolver) = (address.clone(), self.resolver.clone());
        if let (Ok(ip), None) = (host.parse::<IpAddr>(), &resolver) {
            return Ok(vec![SocketAddr::new(ip, port)]);
        }
        let lookup = self.runtime.spawn_blocking(move || match resolver {
            Some(resolve) => resolve(&host, port),
            None => (host.as_str(), port)
                .to_socket_addrs()
                .map(Iterator::collect),
        });
        let found = self.step(ErrorKind::Dns, "the DNS lookup", lookup).await?;
        found.map_err(|e| {
            Error::new(
                ErrorKind::Dns,
                format!("DNS lookup failed: {e}; check the host name"),
            )
        })
    }

    async fn first_reachable(&self, candidates: Vec<SocketAddr>) -> Result<TcpStream> {
        let mut failure = Error::new(
            ErrorKind::Dns,
            "DNS lookup found no address; check the host name",
        );
        let family = self.settings.address_family;
        if !candidates.is_empty() && !candidates.iter().any(|address| family.allows(address)) {
            let problem = "the broker has no address that `broker.address.family` allows";
            failure = Error::new(ErrorKind::Dns, problem);
        }
        for candidate in candidates
            .into_iter()
            .filter(|address| family.allows(address))
        {
            let connect = async {
                self.tcp(candidate).await.map_err(|e| {
                    Error::new(
                        ErrorKind::Network,
                        format!("TCP connection to {candidate} failed: {e}"),
                    )
                })
            };
            match self
                .step(ErrorKind::Network, "the TCP connection", connect)
                .await
            {
                Ok(socket) => return Ok(socket),
                Err(e) => failure = e.advise("check the address, and that the broker is running"),
            }
        }
        Err(failure)
    }

    async fn tcp(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let socket = if address.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        let options = SockRef::from(&socket);
        options.set_tcp_nodelay(true)?;
        options.set_keepalive(self.settings.keepalive)?;
        if let Some(bytes) = self.settings.send_buffer_bytes {
            options.set_send_buffer_size(bytes)?;
        }
        if let Some(bytes) = self.settings.receive_buffer_bytes {
            options.set_recv_buffer_size(bytes)?;
        }
        socket.connect(address).await
    }

    async fn negotiate(&self, transport: &mut Transport) -> Result<Versions> {
        let request = ApiVersionsRequest::default()
            .with_client_software_name(wire::text(env!("CARGO_PKG_NAME")))
            .with_client_software_version(wire::text(env!("CARGO_PKG_VERSION")));
        let mut version = *ApiVersionsRequest::SPOKEN.end();
        loop {
            let body = transport
                .exchange(
                    ApiKey::ApiVersions,
                    version,
                    wire::encode(&request, version)?,
                )
                .await?;
            // A broker refuses a version that it lacks in the layout of version 0.
            let refused = body.starts_with(&ErrorCode::UNSUPPORTED_VERSION.get().to_be_bytes());
            let layout = if refused { 0 } else { version };
            let reply =
                wire::decode::<ApiVersionsRequest>(body, layout, self.settings.max_reply_elements);
            if refused && version > 0 {
                // Brokers before 2.4 do not say which versions they have.
                let offered = reply.and_then(|reply| {
                    Versions::new(&reply).pick::<ApiVersionsRequest>(version - 1)
                });
                version = offered.unwrap_or(0);
                continue;
            }
            let reply = reply?;
            Error::check(reply.error_code, "agree on API versions")?;
            return Ok(Versions::new(&reply));
        }
    }
}
