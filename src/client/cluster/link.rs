//! A connection to one broker for one purpose, made on demand and again after it breaks.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Mutex;

use super::worker::Directory;
use crate::base::error::{Error, ErrorKind, Result};
use crate::client::backoff::Backoff;
use crate::client::net::{Address, Connection, Dialer};
use crate::protocol::wire::Api;

/// Clones share the socket. A broker serves a socket's requests in turn, so whatever can be slow
/// (fetching, producing, joining a group) gets a link of its own.
#[derive(Clone)]
pub(crate) struct Link(Arc<Inner>);

struct Inner {
    broker: i32,
    /// Where FindCoordinator put the broker, which may be newer than our metadata.
    pinned: Option<Address>,
    dialer: Dialer,
    directory: Arc<Directory>,
    state: Mutex<State>,
}

struct State {
    connection: Option<Connection>,
    backoff: Backoff,
    not_before: Instant,
    failure: Option<(Instant, Error)>,
}

impl Link {
    pub(super) fn new(
        broker: i32,
        pinned: Option<Address>,
        dialer: Dialer,
        directory: Arc<Directory>,
    ) -> Self {
        let backoff = Backoff::new(&dialer.settings);
        let state = Mutex::new(State {
            connection: None,
            backoff,
            not_before: Instant::now(),
            failure: None,
        });
        Self(Arc::new(Inner {
            broker,
            pinned,
            dialer,
            directory,
            state,
        }))
    }

    /// The open connection, if there is one now.
    pub fn ready(&self) -> Option<Connection> {
        self.usable(&*self.0.state.try_lock().ok()?)
    }

    /// The open connection, or one attempt to make it, after the backoff that earlier failures earned.
    /// A failure also asks for fresh metadata.
    pub async fn connection(&self) -> Result<Connection> {
        let called = Instant::now();
        let mut state = self.0.state.lock().await;
        if let Some(connection) = self.usable(&state) {
            return Ok(connection);
        }
        // Callers who queued behind one attempt share its failure.
        if let Some((_, failure)) = state.failure.as_ref().filter(|(at, _)| *at > called) {
            return Err(failure.clone());
        }
        match state.connection.take() {
            Some(old) if old.was_useful() => state.backoff.reset(),
            Some(_) => state.not_before = Instant::now() + state.backoff.next_delay(),
            None => {}
        }
        if state.not_before > Instant::now() {
            self.0.dialer.runtime.sleep_until(state.not_before).await;
        }
        let dialled = match self.address() {
            Some(address) => self.0.dialer.connect(&address).await,
            None => Err(Error::new(
                ErrorKind::Network,
                format!("broker {} is not in the cluster now", self.0.broker),
            )),
        };
        match &dialled {
            Ok(connection) => state.connection = Some(connection.clone()),
            Err(failure) => {
                let now = Instant::now();
                state.not_before = now + state.backoff.next_delay();
                state.failure = Some((now, failure.clone()));
                self.0.directory.stale.notify_one();
            }
        }
        dialled
    }

    /// One attempt at the request that `build` makes for the negotiated version.
    pub async fn call<R: Api>(&self, build: impl FnOnce(i16) -> R) -> Result<R::Response> {
        self.connection()
            .await?
            .call(build)
            .await
            .inspect_err(|_| self.0.directory.stale.notify_one())
    }

    fn usable(&self, state: &State) -> Option<Connection> {
        let open = state
            .connection
            .as_ref()
            .filter(|connection| !connection.is_closed())?;
        // A broker missing from metadata keeps its connection; one that moved does not.
        self.address()
            .is_none_or(|address| address == *open.address())
            .then(|| open.clone())
    }

    fn address(&self) -> Option<Address> {
        let listed = || {
            Some(
                self.0
                    .directory
                    .snapshot
                    .borrow()
                    .brokers
                    .get(&self.0.broker)?
                    .address
                    .clone(),
            )
        };
        self.0.pinned.clone().or_else(listed)
    }
}
