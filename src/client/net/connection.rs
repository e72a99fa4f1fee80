//! The handle to an open connection.

use std::future::Future;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tracing::Instrument;

use super::address::Address;
use super::auth::SaslSession;
use super::peer::Peer;
use super::pump::{Command, Pump, Request};
use super::transport::Transport;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::health::Trouble;
use crate::base::runtime::{Runtime, Task};
use crate::base::stats::Timed;
use crate::config::ClientSettings;
use crate::protocol::wire::{self, Api, Versions};

/// One socket with pipelined requests, answered in order. It closes when the last clone and the
/// last pending [`Reply`] are dropped, and never reconnects: that is a `Link`'s job.
#[derive(Clone, Debug)]
pub(crate) struct Connection(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    peer: Arc<Peer>,
    versions: Versions,
    commands: mpsc::UnboundedSender<Command>,
    _task: Task<()>,
}

impl Connection {
    pub(super) fn start(
        transport: Transport,
        address: Address,
        versions: Versions,
        session: Option<SaslSession>,
        settings: &ClientSettings,
        runtime: &Runtime,
        trouble: Trouble,
    ) -> Self {
        let span = tracing::debug_span!(parent: None, "connection", broker = %address);
        let peer = Arc::new(Peer {
            address,
            counters: transport.counters.clone(),
            request_timeout: settings.request_timeout,
            // Zero, which other clients read as "never", would close it before its first use.
            max_idle: Some(settings.connection_max_idle)
                .filter(|idle| !idle.is_zero())
                .unwrap_or(Duration::MAX),
            max_reply_bytes: settings.max_reply_bytes,
            max_reply_elements: settings.max_reply_elements,
            useful: AtomicBool::new(false),
        });
        let (commands, inbox) = mpsc::unbounded_channel();
        let task = runtime.spawn(
            Pump::new(transport, session, peer.clone(), inbox, trouble)
                .run()
                .instrument(span),
        );
        Self(Arc::new(Inner {
            peer,
            versions,
            commands,
            _task: task,
        }))
    }

    pub fn address(&self) -> &Address {
        &self.0.peer.address
    }

    pub fn is_closed(&self) -> bool {
        self.0.commands.is_closed()
    }

    pub fn was_useful(&self) -> bool {
        self.0.peer.useful.load(Ordering::Relaxed)
    }

    /// The highest version of `R` that both sides speak.
    pub fn version<R: Api>(&self) -> Result<i16> {
        self.version_up_to::<R>(i16::MAX)
    }

    pub fn version_up_to<R: Api>(&self, cap: i16) -> Result<i16> {
        self.0
            .versions
            .pick::<R>(cap)
            .map_err(|e| self.0.peer.blame(e))
    }

    /// The cluster's finalized level of a feature when this connection was made; 0 if it has none.
    pub fn feature(&self, name: &str) -> i16 {
        self.0.versions.feature(name)
    }

    /// The highest level of a feature that this broker could run; 0 if it has none.
    pub fn supported_feature(&self, name: &str) -> i16 {
        self.0.versions.supported_feature(name)
    }

    /// Sends the request that `build` makes for the negotiated version.
    pub async fn call<R: Api>(&self, build: impl FnOnce(i16) -> R) -> Result<R::Response> {
        let version = self.version::<R>()?;
        self.send(&build(version), version, Duration::ZERO)?.await
    }

    /// Queues a request at once, so calls go out in the order they are made. `wait` is how long the
    /// broker may rightly hold it (a long poll, a join), on top of the request timeout.
    pub fn send<R: Api>(&self, request: &R, version: i16, wait: Duration) -> Result<Reply<R>> {
        Ok(self.send_encoded(vec![wire::encode(request, version)?], version, wait))
    }

    /// As `send`, for a body in parts, which are written without being copied.
    pub fn send_encoded<R: Api>(&self, body: Vec<Bytes>, version: i16, wait: Duration) -> Reply<R> {
        Reply {
            raw: self.enqueue::<R>(body, version, wait, true),
            version,
            request: PhantomData,
        }
    }

    /// Queues a request that gets no reply. The future resolves once it is written.
    pub fn send_unanswered<R: Api>(
        &self,
        body: Vec<Bytes>,
        version: i16,
    ) -> impl Future<Output = Result<()>> + Send + use<R> {
        let written = self.enqueue::<R>(body, version, Duration::ZERO, false);
        async move { written.await.map(drop) }
    }

    fn enqueue<R: Api>(
        &self,
        body: Vec<Bytes>,
        version: i16,
        wait: Duration,
        answered: bool,
    ) -> RawReply {
        let (reply, receiver) = oneshot::channel();
        let request = Request {
            api: R::API,
            version,
            body,
            wait,
            answered,
            reply,
        };
        let queued = self.0.commands.send(Command::Send(request)).is_ok();
        RawReply {
            connection: self.clone(),
            receiver,
            queued,
        }
    }
}

#[derive(Debug)]
struct RawReply {
    connection: Connection,
    receiver: oneshot::Receiver<Result<Bytes>>,
    queued: bool,
}

impl Future for RawReply {
    type Output = Result<Bytes>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Poll::Ready(
            ready!(Pin::new(&mut self.receiver).poll(cx)).unwrap_or_else(|_| {
                let closed = Error::new(ErrorKind::Network, "the connection is closed");
                Err(self
                    .connection
                    .0
                    .peer
                    .blame(closed)
                    .maybe_written(self.queued))
            }),
        )
    }
}

/// A pending reply. Dropping it withdraws the request if none of it has been written.
/// A failure says through `may_be_written` whether the broker could have acted on it.
#[derive(Debug)]
#[must_use = "dropping a reply may withdraw its request"]
pub(crate) struct Reply<R> {
    raw: RawReply,
    version: i16,
    request: PhantomData<fn(R)>,
}

impl<R: Api> Future for Reply<R> {
    type Output = Result<R::Response>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let body = ready!(Pin::new(&mut self.raw).poll(cx))?;
        let Inner { peer, commands, .. } = &*self.raw.connection.0;
        let response = wire::decode::<R>(body, self.version, peer.max_reply_elements)
            .map_err(|e| peer.blame(e).maybe_written(true))?;
        peer.useful.store(true, Ordering::Relaxed);
        let ms = u64::try_from(R::throttle_ms(&response)).unwrap_or(0);
        let throttle = Duration::from_millis(ms);
        peer.counters
            .timings
            .record(Timed::Throttle(R::API as i16), throttle);
        if ms > 0 {
            tracing::debug!(broker = %peer.address, ms, "throttled by a quota");
            let _ = commands.send(Command::Mute(Instant::now() + throttle));
        }
        Poll::Ready(Ok(response))
    }
}
