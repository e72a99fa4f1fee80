//! A loopback proxy that understands Kafka's frames and injects faults by rule.
//!
//! Brokers advertise the proxy, so a client given [`Cluster::bootstrap`](crate::Cluster::bootstrap)
//! never gets round it. Rules name a client id, which lets parallel tests share one cluster.
//!
//! ```no_run
//! use handover::ErrorCode;
//! use kafka_protocol::messages::MetadataRequest;
//! use protocol_tests::proxy::{ApiKey, Fault, OLD_VERSIONS};
//!
//! # async fn sample() {
//! let proxy = protocol_tests::kafka().await.proxy();
//! let id = protocol_tests::unique("client"); // The client id of the client under test.
//!
//! // A rule lasts as long as its value.
//! let third = proxy.on(&id).api(ApiKey::Produce).skip(2).times(1);
//! let _rejected = third.inject(Fault::Reject(ErrorCode::NOT_LEADER_OR_FOLLOWER));
//!
//! let held = proxy.on(&id).api(ApiKey::Fetch).broker(1).inject(Fault::HoldReply);
//! held.await_hits(1).await;
//! drop(held); // Lets the reply through.
//!
//! let _hidden = proxy.on(&id).rewrite(|_: &MetadataRequest, reply| reply.topics.clear());
//! proxy.offer(&id, OLD_VERSIONS);
//! assert!(proxy.requests(&id, ApiKey::Metadata).len() < 20);
//! # }
//! ```

mod reject;
mod relay;
mod rule;
mod seen;
mod versions;

use std::collections::{BTreeMap, HashMap};
use std::future::poll_fn;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, LazyLock};
use std::task::Poll;

pub use kafka_protocol::messages::ApiKey;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

pub use rule::{Fault, Rule, Scope};
pub use seen::Seen;
pub use versions::{OLD_VERSIONS, old_versions_for_all};

use crate::Port;

/// Clusters outlive the runtime of the test that started them, so the proxy has its own.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("fault-proxy");
    builder.enable_all().build().expect("start the proxy")
});

/// The rules and the request log of one cluster's proxy.
#[derive(Clone, Default)]
pub struct Proxy(Arc<State>);

#[derive(Default)]
struct State {
    rules: Mutex<Vec<Arc<rule::Installed>>>,
    offers: Mutex<HashMap<String, Vec<(ApiKey, i16)>>>,
    log: Mutex<Vec<Seen>>,
    accepted: AtomicUsize,
    open: Mutex<BTreeMap<usize, Open>>,
}

/// A connection that has named its client.
struct Open {
    client_id: String,
    broker: i32,
    cut: Arc<Notify>,
}

impl Proxy {
    /// Begins a rule for this client id and for every id that starts with it.
    pub fn on(&self, client_id: &str) -> Scope {
        Scope::new(self.clone(), client_id)
    }

    /// Lowers the highest versions offered on this client's new connections; -1 hides an API.
    /// A request above them has its connection cut, as a real broker would do.
    pub fn offer(&self, client_id: &str, highest: &[(ApiKey, i16)]) {
        let mut offers = self.0.offers.lock();
        offers.insert(client_id.into(), highest.into());
    }

    /// Every request so far from client ids that start with this, in order of arrival.
    pub fn log(&self, client_id: &str) -> Vec<Seen> {
        let log = self.0.log.lock();
        let theirs = |seen: &&Seen| seen.client_id.starts_with(client_id);
        log.iter().filter(theirs).cloned().collect()
    }

    /// The part of [`log`](Self::log) for one API.
    pub fn requests(&self, client_id: &str, api: ApiKey) -> Vec<Seen> {
        let mut log = self.log(client_id);
        log.retain(|seen| seen.api == api);
        log
    }

    /// How many connections the client has open now.
    pub fn open_connections(&self, client_id: &str) -> usize {
        let open = self.0.open.lock();
        let theirs = |open: &&Open| open.client_id.starts_with(client_id);
        open.values().filter(theirs).count()
    }

    /// Cuts the client's open connections to one broker, or to all.
    pub fn cut(&self, client_id: &str, broker: Option<i32>) {
        for open in self.0.open.lock().values() {
            if open.client_id.starts_with(client_id) && broker.is_none_or(|id| id == open.broker) {
                open.cut.notify_one();
            }
        }
    }

    pub(crate) fn door(&self, port: &Port, broker: i32, upstream: String) -> Door {
        let _context = RUNTIME.enter();
        let listener = std::net::TcpListener::bind(port.to_string()).expect("bind the proxy");
        listener.set_nonblocking(true).unwrap();
        let listener = Arc::new(Mutex::new(TcpListener::from_std(listener).ok()));
        let (proxy, shared) = (self.clone(), listener.clone());
        let task = RUNTIME.spawn(async move {
            loop {
                let accepted = poll_fn(|cx| match &*shared.lock() {
                    Some(listener) => listener.poll_accept(cx),
                    None => Poll::Pending,
                });
                let (client, _) = accepted.await.expect("accept a connection");
                tokio::spawn(relay::run(proxy.clone(), client, broker, upstream.clone()));
            }
        });
        Door { listener, task }
    }
}

/// A port that leads through the proxy to one broker. Once this is dropped, new connections are refused.
pub struct Door {
    /// Shared, so that dropping frees the port at once and not when the task next runs.
    listener: Arc<Mutex<Option<TcpListener>>>,
    task: JoinHandle<()>,
}

impl Drop for Door {
    fn drop(&mut self) {
        self.task.abort();
        self.listener.lock().take();
    }
}
