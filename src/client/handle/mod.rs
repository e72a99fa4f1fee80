//! The handle that producers, consumers and the rest are built from.

mod builder;

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

pub use self::builder::ClientBuilder;
use crate::base::error::Result;
use crate::base::health::{Health, Troubles};
use crate::base::runtime::{Runtime, Task, ThreadGuard};
use crate::base::stats::{Counters, Stats};
use crate::client::cluster::{Cluster, Metadata};
use crate::client::telemetry::Telemetry;
use crate::config::Settings;

/// A connection to one Kafka cluster: its settings, its metadata and one I/O thread.
///
/// Clones share all of that. It shuts down, without blocking, when the last clone and everything
/// built from it have been dropped.
///
/// ```
/// use handover::{Client, Producer};
///
/// async fn connect() -> handover::Result<Producer> {
///     let client = Client::builder("localhost:9092").client_id("billing").connect().await?;
///     println!("{} brokers", client.all_metadata().await?.brokers().len());
///     Producer::builder(&client).build()
/// }
/// ```
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    settings: Settings,
    cluster: Cluster,
    counters: Arc<Counters>,
    troubles: Arc<Troubles>,
    _log: Task<()>,
    #[cfg(feature = "metrics")]
    _exporter: Task<()>,
    telemetry: Option<Telemetry>,
    _thread: Option<Arc<ThreadGuard>>,
}

impl Client {
    /// Starts configuring a client for `bootstrap`, a comma-separated list of `host:port`.
    pub fn builder(bootstrap: impl Into<String>) -> ClientBuilder {
        let mut settings = Settings::default();
        settings.client.bootstrap = bootstrap.into();
        ClientBuilder::new(settings)
    }

    /// Connects with default settings; see [`ClientBuilder::connect`].
    ///
    /// # Cancel safety
    /// Cancel safe: nothing is left behind.
    pub async fn connect(bootstrap: impl Into<String>) -> Result<Self> {
        Self::builder(bootstrap).connect().await
    }

    /// Describes the brokers and the named topics. A topic that is missing or forbidden is an error.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn metadata(&self, topics: &[&str]) -> Result<Metadata> {
        let names: Vec<Arc<str>> = topics.iter().map(|&name| name.into()).collect();
        let mut metadata = self.cluster().describe(Some(&names)).await?;
        for &name in topics {
            if metadata.topics.iter().all(|topic| topic.name() != name) {
                metadata
                    .topics
                    .push(Arc::unwrap_or_clone(self.cluster().topic(name).await?));
            }
        }
        metadata.topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(metadata)
    }

    /// Describes the brokers and every topic that this user may see.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn all_metadata(&self) -> Result<Metadata> {
        self.cluster().describe(None).await
    }

    /// Throughput, latency, lag, retries and buffer use of everything built from this client.
    pub fn stats(&self) -> Stats {
        self.0.counters.snapshot()
    }

    /// Whether the client and everything built from it is working and, if not, since when and why.
    /// It returns at once, so a readiness probe can call it as often as it likes.
    ///
    /// Trouble counts once it has lasted 5 s. An idle client keeps in touch with the cluster, and
    /// notices within 15 s that it has died or frozen.
    pub fn health(&self) -> Health {
        self.0.troubles.health(Instant::now())
    }

    /// The id under which this client [pushes metrics](ClientBuilder::push_metrics), as Kafka prints
    /// it. `None` until a broker has given it one, which only a broker with a plugin for them does.
    pub fn instance_id(&self) -> Option<String> {
        self.0.telemetry.as_ref()?.instance_id()
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        &self.0.cluster
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        self.0.cluster.runtime()
    }

    /// Sends the source's figures to the `metrics` recorder, until the task is dropped.
    #[cfg(feature = "metrics")]
    pub(crate) fn export(
        &self,
        source: impl Fn(&mut crate::base::stats::Figures) + Send + 'static,
    ) -> crate::base::runtime::Task<()> {
        let id = self.settings().client.client_id.clone();
        self.runtime()
            .spawn(crate::base::stats::publish(id, source))
    }

    #[cfg(feature = "registry")]
    pub(crate) fn services(&self) -> crate::client::services::Services {
        crate::client::services::Services {
            runtime: self.runtime().clone(),
            timeout: self.settings().client.connect_timeout,
            troubles: self.0.troubles.clone(),
        }
    }

    pub(crate) fn counters(&self) -> &Arc<Counters> {
        &self.0.counters
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("bootstrap", &self.0.settings.client.bootstrap)
            .finish_non_exhaustive()
    }
}
