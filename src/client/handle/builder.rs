//! Configuring a client, and its first contact with the cluster.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fmt, io};

use super::{Client, Inner};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::Runtime;
use crate::base::stats::Counters;
use crate::client::cluster::Cluster;
use crate::client::net::{Address, Dialer, Resolver, Security};
use crate::client::sasl::mechanism;
use crate::client::services::Services;
use crate::client::telemetry::Telemetry;
use crate::config::{Properties, Sasl, Settings, Tls, TokenSource};

/// How long `connect` retries, to get past a failed lookup or a broker that is just starting.
const CONNECT_PATIENCE: Duration = Duration::from_secs(2);
/// The most that `connect` takes, in connect timeouts, however many silent seeds there are.
const CONNECT_STEPS: u32 = 2;
/// A protocol string holds 32,767 bytes, and a group member's id is the client id, a dash and a UUID.
const MAX_CLIENT_ID_BYTES: usize = i16::MAX as usize - 37;

/// Configures a [`Client`].
#[derive(Clone)]
#[must_use]
pub struct ClientBuilder {
    settings: Settings,
    resolver: Option<Resolver>,
    use_current_runtime: bool,
}

impl ClientBuilder {
    pub(crate) fn new(settings: Settings) -> Self {
        Self {
            settings,
            resolver: None,
            use_current_runtime: false,
        }
    }

    /// Starts from `properties`, and logs their [warnings](Properties::warnings). A bad value, an
    /// unknown security key or a contradiction is an error that names the key.
    pub fn from_properties(properties: &Properties) -> Result<Self> {
        let settings = properties.settings()?;
        for warning in properties.warnings() {
            tracing::warn!("{warning}");
        }
        Ok(Self::new(settings))
    }

    /// Encrypts every connection. Default off.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.settings.client.tls = Some(tls);
        self
    }

    /// Logs in on every connection, and again before the broker's session ends. Default off.
    pub fn sasl(mut self, sasl: Sasl) -> Self {
        self.settings.client.sasl = Some(sasl);
        self
    }

    /// Logs in with OAUTHBEARER, keeping the extensions and options that properties gave.
    pub fn token_source(mut self, source: impl TokenSource) -> Self {
        let sasl = &mut self.settings.client.sasl;
        *sasl = Some(Sasl::with_token_source(sasl.take(), source));
        self
    }

    /// The name that brokers show in logs and apply quotas to, of at most 32,730 bytes. Default `handover`.
    pub fn client_id(mut self, client_id: impl Into<String>) -> Self {
        self.settings.client.client_id = client_id.into();
        self
    }

    /// The limit for each step of making a connection. Default 10 s.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.settings.client.connect_timeout = timeout;
        self
    }

    /// How long a broker may take over one request, not counting long polls and throttling. Default 30 s.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.settings.client.request_timeout = timeout;
        self
    }

    /// The limit for a whole call, such as a lookup or a commit, with its retries. Default 60 s.
    pub fn api_timeout(mut self, timeout: Duration) -> Self {
        self.settings.client.api_timeout = timeout;
        self
    }

    /// The first and the longest pause between retries. Default 50 ms and 1 s.
    pub fn retry_backoff(mut self, first: Duration, max: Duration) -> Self {
        (
            self.settings.client.retry_backoff,
            self.settings.client.retry_backoff_max,
        ) = (first, max);
        self
    }

    /// How often metadata is refreshed when nothing fails, which is how added partitions are found. Default 60 s.
    pub fn metadata_max_age(mut self, age: Duration) -> Self {
        self.settings.client.metadata_max_age = age;
        self
    }

    /// How long brokers must keep denying that a topic exists before that is an error. Default 3 s.
    pub fn missing_topic_timeout(mut self, timeout: Duration) -> Self {
        self.settings.client.missing_topic_timeout = timeout;
        self
    }

    /// How long an unused connection stays open. Zero means for ever. Default 3 minutes.
    pub fn connection_max_idle(mut self, idle: Duration) -> Self {
        self.settings.client.connection_max_idle = idle;
        self
    }

    /// The largest reply that is accepted. Default 256 MiB.
    pub fn max_reply_bytes(mut self, bytes: usize) -> Self {
        self.settings.client.max_reply_bytes = bytes;
        self
    }

    /// The most array elements that are accepted in one reply. Default 4 million.
    pub fn max_reply_elements(mut self, count: usize) -> Self {
        self.settings.client.max_reply_elements = count;
        self
    }

    /// Whether using a missing topic asks the broker to create it. Default false.
    pub fn auto_create_topics(mut self, create: bool) -> Self {
        self.settings.client.auto_create_topics = create;
        self
    }

    /// Whether sockets use TCP keepalive. Default true.
    pub fn keepalive(mut self, keepalive: bool) -> Self {
        self.settings.client.keepalive = keepalive;
        self
    }

    /// The size of each socket's send buffer. By default the kernel tunes it.
    pub fn socket_send_bytes(mut self, bytes: usize) -> Self {
        self.settings.client.send_buffer_bytes = Some(bytes);
        self
    }

    /// The size of each socket's receive buffer. By default the kernel tunes it.
    pub fn socket_receive_bytes(mut self, bytes: usize) -> Self {
        self.settings.client.receive_buffer_bytes = Some(bytes);
        self
    }

    /// Whether to push metrics to brokers that ask for them (KIP-714). Brokers without a plugin for
    /// that ask for none, and then nothing is sent. Default true.
    pub fn push_metrics(mut self, push: bool) -> Self {
        self.settings.client.push_metrics = push;
        self
    }

    /// Replaces the system's DNS lookup. `resolve` gets each broker's advertised host and port before
    /// every connection, and may block. The addresses that it returns are tried in order.
    ///
    /// This is the hook for tunnels and private links: TLS still verifies the advertised host.
    pub fn resolver(
        mut self,
        resolve: impl Fn(&str, u16) -> io::Result<Vec<SocketAddr>> + Send + Sync + 'static,
    ) -> Self {
        self.resolver = Some(Arc::new(resolve));
        self
    }

    /// Does I/O on the tokio runtime that calls [`connect`](Self::connect), instead of on a thread of
    /// the client's own. That runtime must outlive the client, and blocking it delays heartbeats.
    pub fn use_current_runtime(mut self, current: bool) -> Self {
        self.use_current_runtime = current;
        self
    }

    /// Connects, and fails promptly if no seed answers. The error's kind says which step failed.
    /// Once this has succeeded, the client outlasts outages of any length, and refused logins and
    /// certificates too: it keeps trying, and [`Client::health`] says why.
    ///
    /// # Cancel safety
    /// Cancel safe: nothing is left behind.
    pub async fn connect(self) -> Result<Client> {
        let fails_fast = Arc::new(AtomicBool::new(true));
        let client = self.start(fails_fast.clone()).await?;
        let settings = &client.settings().client;
        let limit = settings
            .connect_timeout
            .saturating_mul(CONNECT_STEPS)
            .saturating_add(CONNECT_PATIENCE);
        client
            .runtime()
            .timeout(limit, first_contact(client.cluster()))
            .await
            .unwrap_or_else(|| {
                let message = format!(
                    "none of {} answered within {limit:?}; check the addresses",
                    settings.bootstrap
                );
                Err(Error::new(ErrorKind::Timeout, message))
            })?;
        fails_fast.store(false, Ordering::Relaxed);
        Ok(client)
    }

    /// Checks the settings and loads the certificates, but does not wait for the cluster, which may
    /// be down. The client keeps trying, and [`Client::health`] says why it is not working yet.
    ///
    /// Until the first contact, polls wait, and so do the calls that set things up: opening or
    /// assigning a topic, starting transactions, and an async `build`. Their time limits begin then.
    /// [`Admin`](crate::Admin) calls and metadata lookups keep to the API timeout throughout.
    ///
    /// # Cancel safety
    /// Cancel safe: nothing is left behind.
    pub async fn connect_in_background(self) -> Result<Client> {
        self.start(Arc::default()).await
    }

    async fn start(self, fails_fast: Arc<AtomicBool>) -> Result<Client> {
        let Self {
            settings,
            resolver,
            use_current_runtime,
        } = self;
        let seeds = Address::parse_list(&settings.client.bootstrap)?;
        let bytes = settings.client.client_id.len();
        if bytes > MAX_CLIENT_ID_BYTES {
            return Err(Error::config(format!(
                "client.id has {bytes} bytes, and may have at most {MAX_CLIENT_ID_BYTES}"
            )));
        }
        let (runtime, thread) = match use_current_runtime {
            true => (Runtime::current()?, None),
            false => Runtime::start().map(|(runtime, thread)| (runtime, Some(Arc::new(thread))))?,
        };
        let counters = Arc::<Counters>::default();
        let services = Services {
            runtime: runtime.clone(),
            timeout: settings.client.connect_timeout,
            troubles: Arc::default(),
        };
        let login = settings.client.sasl.as_ref();
        let mechanism = login.map(|sasl| mechanism(sasl, &services)).transpose()?;
        let dialer = Dialer {
            security: Arc::new(Security::load(&settings.client, &runtime, mechanism).await?),
            settings: Arc::new(settings.client.clone()),
            runtime,
            counters: counters.clone(),
            client_id: settings.client.client_id.as_str().into(),
            resolver,
            troubles: services.troubles,
            fails_fast,
        };
        let cluster = Cluster::start(dialer.clone(), seeds);
        Ok(Client(Arc::new(Inner {
            _log: dialer.runtime.spawn(dialer.troubles.clone().keep_log()),
            troubles: dialer.troubles.clone(),
            telemetry: (settings.client.push_metrics)
                .then(|| Telemetry::start(&cluster, &counters, thread.clone())),
            #[cfg(feature = "metrics")]
            _exporter: dialer.runtime.spawn(crate::base::stats::publish_client(
                counters.clone(),
                settings.client.client_id.clone(),
            )),
            settings,
            cluster,
            counters,
            _thread: thread,
        })))
    }
}

async fn first_contact(cluster: &Cluster) -> Result<()> {
    let began = Instant::now();
    let mut snapshot = cluster.first_snapshot().await;
    while let Some(failure) = &snapshot.failure {
        if !failure.is_retriable() || began.elapsed() >= CONNECT_PATIENCE {
            return Err(failure.clone());
        }
        snapshot = cluster.refreshed().await;
    }
    Ok(())
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
