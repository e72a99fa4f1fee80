//! The task that refreshes metadata, for the topics in use and no others.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

use super::any::AnyBroker;
use super::metadata::BrokerMetadata;
use super::snapshot::{ClusterSnapshot, Effect};
use super::vigil::{QUIET, Vigil};
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::health::Troubles;
use crate::base::stats::Counters;
use crate::client::backoff::Backoff;
use crate::client::net::Connection;
use crate::config::ClientSettings;
use crate::protocol::wire::{self, member::MAX_TOPIC_NAME};

/// A broker that is cut off from the controller keeps giving the same old answer. After this many
/// refreshes in a row that were asked for and brought no news, another broker is tried.
const FRUITLESS_ROUNDS: u32 = 4;
/// A request for a refresh this long after the last one is about some new trouble. It is longer
/// than the pauses of a caller who is waiting on a silent broker.
const NEW_TROUBLE_AFTER: Duration = Duration::from_secs(5);

/// What the worker shares with those who use metadata. It holds nothing that holds a client.
pub(super) struct Directory {
    pub settings: Arc<ClientSettings>,
    pub counters: Arc<Counters>,
    pub troubles: Arc<Troubles>,
    pub any: AnyBroker,
    pub snapshot: watch::Sender<Arc<ClusterSnapshot>>,
    /// How many users each topic has.
    pub interests: Mutex<HashMap<Arc<str>, usize>>,
    /// Asks for a refresh. Requests coalesce, and are paced by the backoff.
    pub stale: Notify,
    /// Asks for a refresh at once, for a new topic or a caller that is not retrying.
    pub urgent: Notify,
    pub lookups: Lookups,
    /// The number of the latest refresh to have begun.
    pub started: AtomicU64,
}

impl Directory {
    pub fn current(&self) -> Arc<ClusterSnapshot> {
        self.snapshot.borrow().clone()
    }

    pub async fn run(self: Arc<Self>, mut vigil: Vigil) {
        let mut backoff = Backoff::new(&self.settings);
        let mut fruitless = 0;
        loop {
            let outcome = self.refresh(&mut vigil).await;
            fruitless += 1;
            if outcome.changed {
                backoff.reset();
                fruitless = 0;
            }
            if outcome.doubted || fruitless >= FRUITLESS_ROUNDS {
                self.any.rotate();
                fruitless = 0;
            }
            // Nobody else may be asking, and the report of the failure must follow the facts.
            if outcome.doubted || self.current().failure.is_some() {
                self.stale.notify_one();
            }
            let (finished, pause) = (Instant::now(), backoff.next_delay());
            let due = async {
                tokio::time::sleep(pause).await;
                let _ = tokio::time::timeout(self.settings.metadata_max_age, self.stale.notified())
                    .await;
            };
            tokio::select! {
                () = due => {}
                () = self.serve_lookups() => {}
                () = self.probe_while_quiet(&mut vigil), if self.current().failure.is_none() => {}
                () = self.urgent.notified(), if self.current().failure.is_none() => {}
            }
            if finished.elapsed() > pause + Duration::from_secs(2) {
                backoff.reset();
            }
            if finished.elapsed() > pause + NEW_TROUBLE_AFTER {
                fruitless = 0;
            }
        }
    }

    /// Tells a quiet cluster from a dead one, by a request for no topics. Returns when it is time for
    /// a full refresh.
    async fn probe_while_quiet(&self, vigil: &mut Vigil) {
        loop {
            let heard = self.counters.bytes_received.get();
            tokio::time::sleep(QUIET).await;
            // A lookup may have added a topic since the last refresh.
            vigil.review(&self.current());
            if vigil.awaits_leaders() {
                return;
            }
            if heard != self.counters.bytes_received.get() {
                continue;
            }
            vigil.asking();
            let reply = match self.describe(Some(&[]), false).await {
                Ok(reply) => reply,
                Err(cause) => return vigil.failed(&cause),
            };
            vigil.answered();
            let brokers = reply.brokers.iter().filter_map(BrokerMetadata::from_reply);
            if self.current().brokers != brokers.map(|broker| (broker.id, broker)).collect() {
                return;
            }
        }
    }

    async fn refresh(&self, vigil: &mut Vigil) -> Effect {
        // This round answers every request made so far.
        for request in [&self.stale, &self.urgent] {
            std::pin::pin!(request.notified()).enable();
        }
        let round = self.started.fetch_add(1, Ordering::SeqCst) + 1;
        let asked: Vec<_> = self.interests.lock().keys().cloned().collect();
        vigil.asking();
        let create = self.settings.auto_create_topics;
        let reply = match self.describe(Some(&asked), create).await {
            Err(failure) if self.current().brokers.is_empty() => {
                Err(self.any.diagnose(failure).await)
            }
            reply => reply,
        };

        let mut outcome = Effect::default();
        self.snapshot.send_modify(|snapshot| {
            let snapshot = Arc::make_mut(snapshot);
            snapshot.round = round;
            snapshot.revision += 1;
            match reply {
                Ok(reply) => {
                    vigil.answered();
                    self.troubles.note_first_contact();
                    outcome = snapshot.apply(
                        &asked,
                        &reply,
                        Instant::now(),
                        self.settings.missing_topic_timeout,
                    );
                    vigil.review(snapshot);
                }
                Err(cause) => {
                    vigil.failed(&cause);
                    snapshot.failure = Some(cause);
                }
            }
        });
        outcome
    }

    /// One attempt to describe `topics`, or all topics.
    pub async fn describe(
        &self,
        topics: Option<&[Arc<str>]>,
        create: bool,
    ) -> Result<MetadataResponse> {
        // A broker hangs up on a name that is far too long, which would fail all the others with it.
        let (fit, unfit): (Vec<_>, Vec<_>) =
            (topics.into_iter().flatten()).partition(|name| name.len() <= MAX_TOPIC_NAME);
        let named = |name: &Arc<str>| {
            MetadataRequestTopic::default().with_name(Some(wire::topic_name(name)))
        };
        let request = MetadataRequest::default()
            .with_topics(topics.map(|_| fit.into_iter().map(named).collect()))
            .with_allow_auto_topic_creation(create);
        let mut reply = self.ask_around(request).await?;
        reply.topics.extend(unfit.into_iter().map(|name| {
            MetadataResponseTopic::default()
                .with_name(Some(wire::topic_name(name)))
                .with_error_code(ErrorCode::INVALID_TOPIC_EXCEPTION.get())
        }));
        Ok(reply)
    }

    async fn ask_around(&self, request: MetadataRequest) -> Result<MetadataResponse> {
        let known = self.current();
        let cluster_id = known.cluster_id.clone();
        let ask = move |connection| ask(connection, request.clone(), cluster_id.clone());
        let reply = self.any.ask(&known, ask.clone()).await?;
        if ErrorCode::new(reply.error_code) != ErrorCode::REBOOTSTRAP_REQUIRED {
            return Ok(reply);
        }
        // KIP-1102: knowing no brokers, we go back to the seeds.
        self.any.rotate();
        let reply = self.any.ask(&ClusterSnapshot::default(), ask).await?;
        Error::check(reply.error_code, "describe the cluster").map_err(|e| e.retriable(true))?;
        Ok(reply)
    }
}

async fn ask(
    connection: Connection,
    mut request: MetadataRequest,
    cluster_id: Option<String>,
) -> Result<MetadataResponse> {
    let (address, version) = (
        connection.address(),
        connection.version::<MetadataRequest>()?,
    );
    // Only older releases of librdkafka's mock cluster stop below 4, which has no way to say no.
    request.allow_auto_topic_creation |= version < 4;
    let mut reply = connection.send(&request, version, Duration::ZERO)?.await?;
    if ErrorCode::new(reply.error_code) == ErrorCode::REBOOTSTRAP_REQUIRED {
        return Ok(reply);
    }
    Error::check(
        reply.error_code,
        format_args!("get metadata from {address}"),
    )
    .map_err(|e| e.retriable(true))?;
    if let (Some(ours), Some(theirs)) = (&cluster_id, reply.cluster_id.as_deref())
        && ours != theirs
    {
        return Err(Error::config(format!(
            "{address} now belongs to cluster {theirs}, not {ours}; offsets do not carry over, so connect a new client"
        )));
    }
    if reply.brokers.is_empty() {
        return Err(Error::new(
            ErrorKind::Network,
            format!("broker {address} is still starting"),
        ));
    }
    // Before version 9, brokers can give stale leader epochs during a reassignment.
    if version < 9 {
        for partition in reply
            .topics
            .iter_mut()
            .flat_map(|topic| &mut topic.partitions)
        {
            partition.leader_epoch = -1;
        }
    }
    Ok(reply)
}

/// The topics to ask about next. Where a reply is dropped, the next refresh answers instead.
#[derive(Default)]
pub(super) struct Lookups {
    pub waiting: Mutex<Vec<(Arc<str>, oneshot::Sender<()>)>>,
    pub arrived: Notify,
}

impl Directory {
    /// Serves lookups until one fails, which calls for a refresh. So does cancelling it.
    async fn serve_lookups(&self) {
        loop {
            self.lookups.arrived.notified().await;
            let waiting = std::mem::take(&mut *self.lookups.waiting.lock());
            if waiting.is_empty() {
                continue;
            }
            // Attempts to reach a cluster that is down are paced.
            if self.current().failure.is_some() {
                self.stale.notify_one();
                continue;
            }
            let names: HashSet<_> = waiting.iter().map(|(name, _)| name.clone()).collect();
            let asked = Vec::from_iter(names);
            let create = self.settings.auto_create_topics;
            let Ok(reply) = self.describe(Some(&asked), create).await else {
                return;
            };
            self.snapshot.send_modify(|snapshot| {
                let patience = self.settings.missing_topic_timeout;
                if Arc::make_mut(snapshot)
                    .amend(&asked, &reply, Instant::now(), patience)
                    .doubted
                {
                    self.any.rotate();
                    self.stale.notify_one();
                }
            });
            for (_, reply) in waiting {
                let _ = reply.send(());
            }
        }
    }
}
