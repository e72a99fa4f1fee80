//! A connection's task: the only writer of its socket, so a cancelled caller cannot tear a frame.

use std::collections::VecDeque;
use std::future::{Future, poll_fn};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Sleep;

use super::auth::SaslSession;
use super::peer::Peer;
use super::transport::Transport;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::health::Trouble;
use crate::base::runtime::after;
use crate::base::stats::Timed;
use crate::protocol::wire::frame;

/// Frame buffers are given back to the allocator after this long without a large reply.
const BUFFER_IDLE: Duration = Duration::from_secs(2);
/// What a busy broker may take over a request that it is not meant to hold.
const USUAL_TURN: Duration = Duration::from_millis(250);
/// A broker that has not begun its reply this long after it was due is reported as silent.
const OVERDUE: Duration = Duration::from_secs(10);

pub(super) enum Command {
    Send(Request),
    /// The broker has muted this connection until then (KIP-219).
    Mute(Instant),
}

pub(super) struct Request {
    pub api: ApiKey,
    pub version: i16,
    pub body: Vec<Bytes>,
    /// How long the broker may rightly hold the request, on top of the request timeout.
    pub wait: Duration,
    /// False for `acks=0`, which is complete once written.
    pub answered: bool,
    pub reply: oneshot::Sender<Result<Bytes>>,
}

pub(super) struct Pump {
    transport: Transport,
    session: Option<SaslSession>,
    peer: Arc<Peer>,
    /// The peer's, as timings name it.
    address: Arc<str>,
    commands: mpsc::UnboundedReceiver<Command>,
    queued: VecDeque<Request>,
    /// Written at least in part, with their correlation ids and when that began.
    sent: VecDeque<(i32, Instant, Request)>,
    muted_until: Instant,
    /// When the broker's turn on the oldest request began, or the connection fell idle. Brokers
    /// serve a socket in order, so a request's clock must not run while it waits behind another.
    since: Instant,
    buffers_until: Instant,
    silence: Trouble,
}

impl Pump {
    pub fn new(
        transport: Transport,
        session: Option<SaslSession>,
        peer: Arc<Peer>,
        commands: mpsc::UnboundedReceiver<Command>,
        silence: Trouble,
    ) -> Self {
        let now = Instant::now();
        let (queued, sent) = Default::default();
        Self {
            transport,
            session,
            address: peer.address.to_string().into(),
            peer,
            commands,
            queued,
            sent,
            muted_until: now,
            since: now,
            buffers_until: now,
            silence,
        }
    }

    pub async fn run(mut self) {
        let mut timer = pin!(tokio::time::sleep_until(self.deadline().into()));
        let cause = loop {
            let served = poll_fn(|cx| self.turn(cx, timer.as_mut())).await;
            if let Err(cause) = async {
                served?;
                // This login worked before, so it may well work again on a new connection.
                self.renew_session().await.map_err(|e| e.retriable(true))
            }
            .await
            {
                break cause;
            }
        };
        let cause = self.peer.blame(cause);
        tracing::debug!(%cause, "connection closed");

        self.commands.close();
        while let Ok(command) = self.commands.try_recv() {
            self.accept(command);
        }
        for (.., request) in self.sent {
            let _ = request.reply.send(Err(cause.clone().maybe_written(true)));
        }
        for request in self.queued {
            let _ = request.reply.send(Err(cause.clone()));
        }
    }

    /// Does all that can be done now. An error ends the connection; `Ok` asks for a new login.
    fn turn(&mut self, cx: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Poll<Result<()>> {
        loop {
            while let Poll::Ready(Some(command)) = self.commands.poll_recv(cx) {
                self.accept(command);
            }
            // Reading first notices a closed socket before a request is risked on it.
            self.read(cx)?;
            let now = Instant::now();
            self.write(cx, now)?;
            // Brokers end a lapsed session only at its next request, so an idle one can wait.
            let blocked =
                self.sent.is_empty() && !self.queued.is_empty() && now >= self.muted_until;
            if blocked && self.session_may_lapse(now) {
                return Poll::Ready(Ok(()));
            }

            let mut wake = self.deadline();
            if now >= wake {
                return Poll::Ready(Err(self.expired()));
            }
            if now < self.muted_until {
                wake = wake.min(self.muted_until);
            }
            if let Some(look_again) = self.watch_for_silence(now) {
                wake = wake.min(look_again);
            }
            if now >= self.buffers_until {
                self.transport.release_buffers();
            } else if self.transport.holds_buffers() {
                wake = wake.min(self.buffers_until);
            }
            // Waking early is harmless, so the timer is moved only when it is too late or spent.
            if timer.is_elapsed() || wake < timer.deadline().into_std() {
                timer.as_mut().reset(wake.into());
            }
            if timer.as_mut().poll(cx).is_pending() {
                return Poll::Pending;
            }
        }
    }

    /// Reports a frozen broker well before the request times out, for as long as anyone awaits it.
    fn watch_for_silence(&mut self, now: Instant) -> Option<Instant> {
        let (.., request) = self.sent.front()?;
        let due = self.since.max(self.muted_until).checked_add(request.wait)?;
        if now.saturating_duration_since(due) < OVERDUE {
            return due.checked_add(OVERDUE);
        }
        let is_awaited = self.sent.iter().any(|(.., sent)| !sent.reply.is_closed());
        if is_awaited && !self.transport.is_receiving() {
            let message = format!("no reply to {:?} so far", request.api);
            let activity = format_args!("get an answer from broker {}", self.peer.address);
            (self.silence).holds(due, activity, &Error::new(ErrorKind::Timeout, message));
        } else {
            self.silence.clear();
        }
        Some(now + OVERDUE / 10)
    }

    /// A request written now is read only after those before it, which may be long polls.
    fn session_may_lapse(&self, now: Instant) -> bool {
        self.session.as_ref().is_some_and(|session| {
            let waits = self
                .sent
                .iter()
                .map(|(.., request)| request.wait.max(USUAL_TURN));
            session.is_due(now, waits.fold(Duration::ZERO, Duration::saturating_add))
        })
    }

    async fn renew_session(&mut self) -> Result<()> {
        if let Some(session) = &mut self.session {
            session.log_in(&mut self.transport).await?;
            self.transport.counters.reauthentications.add(1);
            self.since = Instant::now();
            tracing::debug!("SASL session renewed");
        }
        Ok(())
    }

    fn accept(&mut self, command: Command) {
        match command {
            Command::Send(request) => self.queued.push_back(request),
            Command::Mute(until) => self.muted_until = self.muted_until.max(until),
        }
    }

    fn write(&mut self, cx: &mut Context<'_>, now: Instant) -> Result<()> {
        while self.transport.poll_write(cx)?.is_ready() {
            if let Some((.., request)) = self.sent.pop_back_if(|(.., request)| !request.answered) {
                self.peer.useful.store(true, Ordering::Relaxed);
                let _ = request.reply.send(Ok(Bytes::new()));
            }
            let open = now >= self.muted_until && !self.session_may_lapse(now);
            let Some(mut request) = self.queued.pop_front_if(|_| open) else {
                break;
            };
            if request.reply.is_closed() {
                continue;
            }
            if self.sent.is_empty() {
                self.since = now;
            }
            let correlation = self.transport.push(
                request.api,
                request.version,
                std::mem::take(&mut request.body),
            );
            self.sent.push_back((correlation, now, request));
        }
        Ok(())
    }

    fn read(&mut self, cx: &mut Context<'_>) -> Result<()> {
        loop {
            // No request has id -1, so anything that arrives unasked is refused.
            let expected = self
                .sent
                .front()
                .map_or(-1, |(correlation, ..)| *correlation);
            let Poll::Ready(rest) =
                self.transport
                    .poll_read(cx, expected, self.peer.max_reply_bytes)?
            else {
                return Ok(());
            };
            let (_, began, request) = self.sent.pop_front().ok_or_else(|| {
                Error::new(
                    ErrorKind::Protocol,
                    "a reply arrived that answers no request",
                )
            })?;
            self.since = Instant::now();
            self.silence.clear();
            let (counters, latency) = (&self.peer.counters, self.since - began);
            counters.record_latency(request.api, latency);
            let timed = Timed::Request(request.api as i16, self.address.clone());
            counters.timings.record(timed, latency);
            if !rest.is_unique() {
                self.buffers_until = self.since + BUFFER_IDLE;
            }
            let _ = request
                .reply
                .send(frame::reply_body(request.api, request.version, rest));
        }
    }

    fn deadline(&self) -> Instant {
        let limit = match self.sent.front() {
            Some((.., request)) => self.peer.request_timeout.saturating_add(request.wait),
            None => self.peer.max_idle,
        };
        let start = self.since.max(self.muted_until);
        start
            .checked_add(limit)
            .map_or_else(|| after(limit), |end| end.min(after(Duration::MAX)))
    }

    fn expired(&self) -> Error {
        match self.sent.front() {
            Some((.., request)) => Error::new(
                ErrorKind::Timeout,
                format!(
                    "no reply to {:?} within request.timeout.ms ({:?})",
                    request.api, self.peer.request_timeout
                ),
            ),
            None => Error::new(ErrorKind::Network, "the connection was idle"),
        }
    }
}
