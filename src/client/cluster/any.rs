//! Asking whichever broker answers first, with the seed list as the last resort (KIP-899).

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::snapshot::ClusterSnapshot;
use crate::base::error::{Error, ErrorKind, Result};
use crate::client::net::{Address, Connection, Dialer};
use crate::protocol::wire::Api;

/// How long a broker may be silent before another is asked as well.
const HEDGE_AFTER: Duration = Duration::from_secs(2);
/// Known brokers tried in one attempt, so that an outage of a large cluster stays cheap.
const KNOWN_PER_ATTEMPT: usize = 3;

pub(super) struct AnyBroker {
    dialer: Dialer,
    seeds: Vec<Address>,
    /// The connection that answered last.
    favourite: Mutex<Option<Connection>>,
}

impl AnyBroker {
    pub fn new(dialer: Dialer, seeds: Vec<Address>) -> Self {
        Self {
            dialer,
            seeds,
            favourite: Mutex::new(None),
        }
    }

    /// Makes the next question go to a broker picked afresh.
    pub fn rotate(&self) {
        self.favourite.lock().take();
    }

    /// Whether the broker that answered last takes this request.
    pub fn offers<R: Api>(&self) -> bool {
        let favourite = self.favourite.lock();
        (favourite.as_ref()).is_some_and(|connection| connection.version::<R>().is_ok())
    }

    /// Says so if `failure` is a SASL listener hanging up on a client that has no credentials.
    pub async fn diagnose(&self, failure: Error) -> Error {
        let hung_up = failure.kind() == ErrorKind::Network && failure.may_be_written();
        if hung_up && self.dialer.settings.sasl.is_none() {
            for seed in &self.seeds {
                if let Some(refusal) = self.dialer.missing_login(seed).await {
                    return refusal;
                }
            }
        }
        failure
    }

    /// One attempt. `ask` may run against several brokers, so it must be harmless to repeat.
    pub async fn ask<T, F>(
        &self,
        known: &ClusterSnapshot,
        ask: impl Fn(Connection) -> F + Send + Sync + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        let ask = Arc::new(ask);
        let mut candidates = self.candidates(known).into_iter();
        let (results, mut finished) = mpsc::unbounded_channel::<Result<_>>();
        let mut attempts = Vec::new();
        let mut failures = Vec::new();
        loop {
            if let Some((address, open)) = candidates.next() {
                let (dialer, ask, results) = (self.dialer.clone(), ask.clone(), results.clone());
                attempts.push(self.dialer.runtime.spawn(async move {
                    let attempt = async {
                        let connection = match open {
                            Some(connection) => connection,
                            None => dialer.connect(&address).await?,
                        };
                        Ok((ask(connection.clone()).await?, connection))
                    };
                    let _ = results.send(attempt.await);
                }));
            } else if failures.len() == attempts.len() {
                return Err(most_telling(failures));
            }
            match self
                .dialer
                .runtime
                .timeout(HEDGE_AFTER, finished.recv())
                .await
                .flatten()
            {
                Some(Ok((answer, connection))) => {
                    *self.favourite.lock() = Some(connection);
                    return Ok(answer);
                }
                // No other broker would take the request either.
                Some(Err(failure)) if failure.kind() == ErrorKind::Usage => return Err(failure),
                Some(Err(failure)) => failures.push(failure),
                None => {}
            }
        }
    }

    fn candidates(&self, known: &ClusterSnapshot) -> Vec<(Address, Option<Connection>)> {
        let favourite = self
            .favourite
            .lock()
            .clone()
            .filter(|connection| !connection.is_closed());
        let mut candidates: Vec<_> = favourite
            .map(|open| (open.address().clone(), Some(open)))
            .into_iter()
            .collect();
        let mut brokers: Vec<_> = known
            .brokers
            .values()
            .map(|broker| &broker.address)
            .collect();
        let mut seeds: Vec<_> = self.seeds.iter().collect();
        fastrand::shuffle(&mut brokers);
        fastrand::shuffle(&mut seeds);
        for address in brokers.into_iter().take(KNOWN_PER_ATTEMPT).chain(seeds) {
            if candidates.iter().all(|(taken, _)| taken != address) {
                candidates.push((address.clone(), None));
            }
        }
        candidates
    }
}

/// A refusal says more than a dead address does, but it is final only if waiting cannot help:
/// a stale address that now serves something else must not end a client whose brokers are restarting.
fn most_telling(mut failures: Vec<Error>) -> Error {
    let hope = failures.iter().any(Error::is_retriable);
    failures.sort_by_key(|failure| {
        let is_silence = matches!(
            failure.kind(),
            ErrorKind::Dns | ErrorKind::Network | ErrorKind::Timeout
        );
        (failure.is_retriable(), is_silence)
    });
    match failures.into_iter().next() {
        Some(failure) if hope && failure.kind() != ErrorKind::Authentication => {
            failure.retriable(true)
        }
        Some(failure) => failure,
        None => Error::config("there is no broker to ask; set bootstrap.servers"),
    }
}
