//! The cluster as a whole: metadata, and routes to its brokers and coordinators.

mod any;
mod committed;
mod coordinator;
mod link;
mod lookup;
mod metadata;
mod offsets;
mod snapshot;
mod vigil;
mod worker;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use self::any::AnyBroker;
pub(crate) use self::committed::{Committed, CommittedQuery};
pub(crate) use self::coordinator::Coordinator;
pub(crate) use self::link::Link;
pub use self::metadata::{BrokerMetadata, Metadata, PartitionMetadata, TopicMetadata};
pub(crate) use self::offsets::{OffsetQuery, ask_offsets};
pub(crate) use self::snapshot::ClusterSnapshot;
use self::vigil::Vigil;
use self::worker::Directory;
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::health::Trouble;
use crate::base::runtime::{Runtime, Task};
use crate::base::types::TopicPartition;
use crate::client::backoff::Backoff;
use crate::client::net::{Address, Connection, Dialer};
use crate::protocol::wire::Api;

/// How often a call meets UNKNOWN_SERVER_ERROR before it takes the request itself to be the cause.
const SERVER_ERROR_TRIES: u32 = 5;

/// Cheap to clone. Its futures may be awaited on any executor.
#[derive(Clone)]
pub(crate) struct Cluster {
    dialer: Dialer,
    directory: Arc<Directory>,
    general: Arc<Mutex<HashMap<i32, Link>>>,
    _worker: Arc<Task<()>>,
}

/// Keeps a topic in every metadata refresh until it is dropped.
pub(crate) struct Interest {
    topic: Arc<str>,
    directory: Arc<Directory>,
}

impl Drop for Interest {
    fn drop(&mut self) {
        let mut interests = self.directory.interests.lock();
        match interests.get_mut(&self.topic) {
            Some(users) if *users > 1 => *users -= 1,
            _ => drop(interests.remove(&self.topic)),
        }
    }
}

impl Cluster {
    /// Starts the metadata worker, which makes its first request at once.
    pub fn start(dialer: Dialer, seeds: Vec<Address>) -> Self {
        let directory = Arc::new(Directory {
            settings: dialer.settings.clone(),
            counters: dialer.counters.clone(),
            troubles: dialer.troubles.clone(),
            any: AnyBroker::new(dialer.clone(), seeds),
            snapshot: watch::Sender::default(),
            interests: Mutex::default(),
            stale: Notify::new(),
            urgent: Notify::new(),
            lookups: Default::default(),
            started: AtomicU64::new(0),
        });
        let vigil = Vigil::new(dialer.trouble());
        let worker = dialer.runtime.spawn(directory.clone().run(vigil));
        Self {
            dialer,
            directory,
            general: Arc::default(),
            _worker: Arc::new(worker),
        }
    }

    /// The same cluster, with another client id on the links and coordinators made from it.
    pub fn with_client_id(&self, client_id: &str) -> Self {
        Self {
            dialer: Dialer {
                client_id: client_id.into(),
                ..self.dialer.clone()
            },
            ..self.clone()
        }
    }

    pub fn runtime(&self) -> &Runtime {
        &self.dialer.runtime
    }

    pub fn backoff(&self) -> Backoff {
        let mut backoff = Backoff::new(&self.dialer.settings);
        backoff.trouble = self.trouble();
        backoff
    }

    /// For a loop that has no [`Backoff`] to report through.
    pub fn trouble(&self) -> Trouble {
        self.dialer.trouble()
    }

    /// Waits for the client's first contact with the cluster, however long that takes. Whatever a
    /// service does to start up calls this before its time limit begins.
    pub async fn contacted(&self) {
        let mut snapshots = self.watch();
        let _ = snapshots.wait_for(|known| !known.brokers.is_empty()).await;
    }

    /// Waits until a broker that gives metadata also takes this request. It sends nothing itself.
    pub async fn offered<R: Api>(&self) {
        let mut snapshots = self.watch();
        while !self.directory.any.offers::<R>() {
            let _ = snapshots.changed().await;
        }
    }

    pub fn snapshot(&self) -> Arc<ClusterSnapshot> {
        self.directory.current()
    }

    /// Changes after every refresh, failed or not, and after every lookup and leader hint.
    pub fn watch(&self) -> watch::Receiver<Arc<ClusterSnapshot>> {
        self.directory.snapshot.subscribe()
    }

    pub fn track(&self, topic: &str) -> Interest {
        let (interest, is_first) = self.hold(topic);
        if is_first {
            self.directory.urgent.notify_one();
        }
        interest
    }

    /// Tracks a topic without asking for a refresh. True if nobody else does.
    fn hold(&self, topic: &str) -> (Interest, bool) {
        let topic: Arc<str> = topic.into();
        let mut interests = self.directory.interests.lock();
        let users = interests.entry(topic.clone()).or_default();
        *users += 1;
        if *users == 1 {
            // An earlier user's verdict that it is missing may be out of date.
            self.directory.snapshot.send_if_modified(|snapshot| {
                ClusterSnapshot::forget_error(snapshot, &topic);
                false
            });
        }
        let directory = self.directory.clone();
        (Interest { topic, directory }, *users == 1)
    }

    /// Asks for a refresh. Calls coalesce and are paced, so call it on every sign of staleness.
    pub fn refresh(&self) {
        self.directory.stale.notify_one();
    }

    /// The result of a refresh that begins after this call. Look at its `failure`.
    pub async fn refreshed(&self) -> Arc<ClusterSnapshot> {
        let begun = self.directory.started.load(Ordering::SeqCst);
        self.refresh();
        self.after_round(begun).await
    }

    /// As `refreshed`, without the pause that paces retries: for a caller that is not retrying.
    pub async fn refreshed_at_once(&self) -> Arc<ClusterSnapshot> {
        let begun = self.directory.started.load(Ordering::SeqCst);
        self.refresh();
        self.directory.urgent.notify_one();
        self.after_round(begun).await
    }

    /// The result of the worker's first refresh.
    pub async fn first_snapshot(&self) -> Arc<ClusterSnapshot> {
        self.after_round(0).await
    }

    async fn after_round(&self, round: u64) -> Arc<ClusterSnapshot> {
        let _ = self
            .watch()
            .wait_for(|snapshot| snapshot.round > round)
            .await;
        self.snapshot()
    }

    /// Takes in a new leader named by a Produce or Fetch reply (KIP-951). True if it was news, in
    /// which case the request can go there at once.
    pub fn hint(
        &self,
        partition: &TopicPartition,
        leader: i32,
        epoch: i32,
        at: Option<Address>,
    ) -> bool {
        self.directory
            .snapshot
            .send_if_modified(|snapshot| Arc::make_mut(snapshot).hint(partition, leader, epoch, at))
    }

    /// A topic's metadata: cached if the topic is already tracked, otherwise fresh. Hold an
    /// [`Interest`] to keep it in later snapshots.
    pub async fn topic(&self, name: &str) -> Result<Arc<TopicMetadata>> {
        let tracked = self.directory.interests.lock().contains_key(name);
        match self.snapshot().topic(name).filter(|_| tracked) {
            Some(topic) => Ok(topic.clone()),
            None => Ok(self.fresh_topic(name).await?.0),
        }
    }

    /// A topic's metadata from a request that begins after this call.
    pub async fn fresh_topic(&self, name: &str) -> Result<(Arc<TopicMetadata>, Interest)> {
        let limit = self.dialer.settings.api_timeout;
        self.search(name, None, limit).await
    }

    /// Waits until metadata has the partition, for as long as a lagging broker could be hiding it.
    pub async fn require_partition(&self, partition: &TopicPartition) -> Result<()> {
        let contact = (self.runtime()).timeout(self.dialer.settings.api_timeout, self.contacted());
        let late = || self.timed_out("reach the cluster", self.snapshot().failure.clone());
        contact.await.ok_or_else(late)?;
        let (_interest, began) = (self.track(partition.topic()), Instant::now());
        loop {
            let topic = self.topic(partition.topic()).await?;
            if topic.partition(partition.partition()).is_some() {
                return Ok(());
            }
            if began.elapsed() >= self.dialer.settings.missing_topic_timeout {
                return Err(no_such_partition(partition, &topic));
            }
            self.refreshed().await;
        }
    }

    /// One broker's present view of `topics`, or of all topics, bypassing the snapshots. Topics that
    /// it does not know, or that we may not see, are left out. Never creates a topic.
    pub async fn describe(&self, topics: Option<&[Arc<str>]>) -> Result<Metadata> {
        const ACTION: &str = "describe the cluster";
        let attempt = || async {
            let reply = self.directory.describe(topics, false).await?;
            // Left out, a topic that was asked for by name would pass for missing.
            let hiccup = ErrorCode::UNKNOWN_SERVER_ERROR;
            match topics.is_some() && reply.topics.iter().any(|t| t.error_code == hiccup.get()) {
                true => Err(Error::broker(hiccup, ACTION)),
                false => Ok(reply),
            }
        };
        let reply = self.retry(ACTION, attempt).await?;
        let mut brokers: Vec<_> = reply
            .brokers
            .iter()
            .filter_map(BrokerMetadata::from_reply)
            .collect();
        let mut topics: Vec<_> = (reply.topics.iter().filter(|topic| topic.error_code == 0))
            .filter_map(|topic| {
                Some(TopicMetadata::from_reply(
                    topic.name.as_ref()?.as_str().into(),
                    topic,
                ))
            })
            .collect();
        brokers.sort_by_key(|broker| broker.id);
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Metadata {
            cluster_id: reply.cluster_id.as_deref().map(str::to_owned),
            brokers,
            topics,
        })
    }

    /// Those of `topics` that one broker says exist. Unlike in `describe`, a topic that is forbidden or
    /// not ready is an error, so what is left out is really missing. Never creates a topic.
    pub async fn describe_existing(&self, topics: &[Arc<str>]) -> Result<Vec<TopicMetadata>> {
        let mut found = Vec::new();
        for topic in &self.directory.describe(Some(topics), false).await?.topics {
            let name = topic.name.as_ref().map_or("", |name| name.as_str());
            if ErrorCode::new(topic.error_code) != ErrorCode::UNKNOWN_TOPIC_OR_PARTITION {
                Error::check(topic.error_code, format_args!("describe topic `{name}`"))?;
                found.push(TopicMetadata::from_reply(name.into(), topic));
            }
        }
        Ok(found)
    }

    /// Every topic that we may see. Only patterns should need this.
    pub async fn list_topics(&self) -> Result<Vec<TopicMetadata>> {
        Ok(self.describe(None).await?.topics)
    }

    /// A new link to a broker, with a socket of its own.
    pub fn link(&self, broker: i32) -> Link {
        self.link_at(broker, None)
    }

    fn link_at(&self, broker: i32, address: Option<Address>) -> Link {
        Link::new(broker, address, self.dialer.clone(), self.directory.clone())
    }

    /// The link to a broker that offset lookups and admin calls share.
    pub fn general_link(&self, broker: i32) -> Link {
        self.general
            .lock()
            .entry(broker)
            .or_insert_with(|| self.link(broker))
            .clone()
    }

    /// One attempt at a quick request that any broker can answer and that is harmless to repeat.
    pub async fn ask_any<R: Api>(
        &self,
        build: impl Fn(i16) -> R + Send + Sync + 'static,
    ) -> Result<R::Response> {
        let build = Arc::new(build);
        let ask = move |connection: Connection| {
            let build = build.clone();
            async move { connection.call(&*build).await }
        };
        self.directory.any.ask(&self.snapshot(), ask).await
    }

    /// Repeats `attempt` with backoff while its errors are retriable, up to the API timeout.
    /// `action` reads like "create topic `orders`".
    pub async fn retry<T, F>(&self, action: &str, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut last = None;
        let attempts = async {
            let (mut backoff, mut server_errors) = (self.backoff(), 0);
            loop {
                let error = match attempt().await {
                    Err(error) if error.is_retriable() => error,
                    done => return done,
                };
                server_errors += u32::from(error.code() == Some(ErrorCode::UNKNOWN_SERVER_ERROR));
                if server_errors == SERVER_ERROR_TRIES {
                    return Err(error);
                }
                let pause = backoff.failed(action, last.insert(error));
                self.dialer.counters.retries.add(1);
                self.runtime().sleep(pause).await;
            }
        };
        let result = self
            .runtime()
            .timeout(self.dialer.settings.api_timeout, attempts)
            .await;
        result.unwrap_or_else(|| Err(self.timed_out(action, last)))
    }

    /// Repeats `attempt` while its errors are retriable, however long that takes, and says so.
    pub async fn insist<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let (mut backoff, began) = (self.backoff(), Instant::now());
        loop {
            match attempt().await {
                Err(error) if error.is_retriable() => {
                    (backoff.trouble).holds(began, "get what is needed to go on", &error)
                }
                done => return done,
            }
            self.runtime().sleep(backoff.next_delay()).await;
        }
    }

    /// Whether the brokers have said for long enough that a tracked topic does not exist.
    pub fn is_deleted(&self, topic: &str) -> bool {
        let snapshot = self.snapshot();
        let error = snapshot.topic_error(topic);
        error.is_some_and(|error| error.kind() == ErrorKind::UnknownTopic)
    }

    fn timed_out(&self, action: &str, last: Option<Error>) -> Error {
        let limit = self.dialer.settings.api_timeout;
        // Waiting longer is not the remedy for these.
        let refusal = (last.as_ref().map(Error::kind))
            .filter(|kind| matches!(kind, ErrorKind::Authentication | ErrorKind::Tls));
        let error = Error::new(
            refusal.unwrap_or(ErrorKind::Timeout),
            format!("could not {action} within default.api.timeout.ms ({limit:?})"),
        )
        .retriable(true);
        match last {
            Some(cause) => error.advise(format_args!("the last failure was: {cause}")),
            None => error,
        }
    }
}

pub(crate) fn no_such_partition(partition: &TopicPartition, topic: &TopicMetadata) -> Error {
    let (name, last) = (topic.name(), topic.partitions.len() as i64 - 1);
    let message =
        format!("partition {partition} does not exist: topic `{name}` has partitions 0 to {last}");
    Error::new(ErrorKind::UnknownTopic, message).at(partition)
}
