//! Credentials that expire: fetched once for all connections, and again ahead of time.

use std::time::{Duration, SystemTime};

use tokio::sync::watch;

use super::Services;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::health::Trouble;
use crate::base::runtime::{Task, after};
use crate::client::backoff::Backoff;

/// Below the share of a session at which a connection logs in again, so that it finds the next one.
const RENEWAL_SHARE: f64 = 0.8;
/// A service that keeps giving the same one is not asked ever faster as that runs out.
const SHORTEST_USE: Duration = Duration::from_millis(100);
/// With this much life left, a login does not wait for a renewal that is under way.
const AMPLE: Duration = Duration::from_secs(30);
const PAUSES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));

pub(crate) struct Lease<T> {
    pub value: T,
    /// Without this it serves only the logins that have waited for it.
    pub expires: Option<SystemTime>,
}

pub(crate) struct Renewer<T> {
    state: watch::Sender<State<T>>,
    _task: Task<()>,
}

struct State<T> {
    held: Option<Held<T>>,
    /// That of the last attempt, and whether the pause after it still lasts.
    failure: Option<(Error, bool)>,
    /// The host of a login that waits.
    wanted: Option<String>,
    attempts: u64,
}

/// Wall time, which keeps running while a machine sleeps.
struct Held<T> {
    value: T,
    /// When to renew it, and when it expires.
    times: Option<(SystemTime, SystemTime)>,
}

impl<T: Clone + Send + Sync + 'static> Renewer<T> {
    /// `fetch` gets the host of the login that last had to wait, and what it gave before. It is first
    /// called when a login needs it.
    pub fn new<F>(
        services: &Services,
        fetch: impl Fn(String, Option<T>) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Lease<T>>> + Send + 'static,
    {
        let state = watch::Sender::new(State {
            held: None,
            failure: None,
            wanted: None,
            attempts: 0,
        });
        let renew = keep_fresh(state.clone(), services.clone(), fetch);
        let _task = services.runtime.spawn(renew);
        Self { state, _task }
    }

    /// Runs on the I/O runtime. Cancel safe.
    pub async fn get(&self, host: &str) -> Result<T> {
        let (mut answer, mut attempts, mut left) = (None, 0, None);
        self.state.send_if_modified(|state| {
            (answer, attempts, left) = (state.at_once(), state.attempts, state.life_left());
            let asks = answer.is_none() && state.wanted.is_none();
            if asks {
                state.wanted = Some(host.into());
            }
            asks
        });
        if let Some(answer) = answer {
            return answer;
        }
        let patience = after(left.map_or(Duration::MAX, |left| left / 2));
        let mut states = self.state.subscribe();
        let next = states.wait_for(|state| state.attempts > attempts);
        drop(tokio::time::timeout_at(patience.into(), next).await);
        let state = self.state.borrow();
        match (&state.held, &state.failure) {
            (_, Some((failure, _))) if state.life_left().is_none() => Err(failure.clone()),
            (Some(held), _) => Ok(held.value.clone()),
            (None, _) => Err(Error::new(
                ErrorKind::Authentication,
                "another connection's login with the same credentials was refused",
            )
            .retriable(true)),
        }
    }

    /// The next login waits for new ones.
    pub fn forget(&self) {
        self.state.send_modify(|state| state.held = None);
    }
}

impl<T: Clone> State<T> {
    fn life_left(&self) -> Option<Duration> {
        let (_, expires) = self.held.as_ref()?.times?;
        expires.duration_since(SystemTime::now()).ok()
    }

    fn until_renewal(&self) -> Option<Duration> {
        let (renewal, _) = self.held.as_ref()?.times?;
        Some(
            renewal
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        )
    }

    /// What a login gets without waiting, if anything.
    fn at_once(&self) -> Option<Result<T>> {
        let is_fresh = self.until_renewal() > Some(Duration::ZERO);
        match (self.life_left().zip(self.held.as_ref()), &self.failure) {
            (Some((left, held)), failure) if is_fresh || left > AMPLE || failure.is_some() => {
                Some(Ok(held.value.clone()))
            }
            (None, Some((failure, true))) => Some(Err(failure.clone())),
            _ => None,
        }
    }
}

async fn keep_fresh<T: Clone, F>(
    state: watch::Sender<State<T>>,
    services: Services,
    fetch: impl Fn(String, Option<T>) -> F,
) where
    F: Future<Output = Result<Lease<T>>>,
{
    let (mut states, mut host, limit) = (state.subscribe(), String::new(), services.timeout);
    let mut backoff = Backoff::between(PAUSES.0, PAUSES.1);
    // Connections report it if it comes to matter.
    backoff.trouble = Trouble::new(&services.troubles, limit.saturating_add(PAUSES.1)).aside();
    loop {
        let due = after(states.borrow().until_renewal().unwrap_or(Duration::MAX));
        let wanted = states.wait_for(|state| state.wanted.is_some());
        drop(tokio::time::timeout_at(due.into(), wanted).await);
        let earlier = {
            let state = states.borrow();
            host = state.wanted.clone().unwrap_or(host);
            state.held.as_ref().map(|held| held.value.clone())
        };
        let attempt = fetch(host.clone(), earlier);
        let fetched = (tokio::time::timeout(limit, attempt).await).unwrap_or_else(|_| {
            let message = format!("the source of credentials gave no answer within {limit:?}");
            Err(Error::new(ErrorKind::Timeout, message))
        });
        let pause = (fetched.as_ref().err()).map(|e| backoff.failed("renew credentials", e));
        state.send_modify(|state| {
            (state.wanted, state.attempts) = (None, state.attempts + 1);
            match fetched {
                Ok(lease) => (state.held, state.failure) = (Some(Held::new(lease)), None),
                Err(error) => state.failure = Some((error, true)),
            }
        });
        let Some(pause) = pause else {
            backoff.reset();
            continue;
        };
        tokio::time::sleep(pause).await;
        state.send_modify(|state| state.failure.iter_mut().for_each(|it| it.1 = false));
    }
}

impl<T> Held<T> {
    fn new(Lease { value, expires }: Lease<T>) -> Self {
        let now = SystemTime::now();
        let times = expires.and_then(|expires| {
            let life = expires.duration_since(now).ok()?;
            Some((now + life.mul_f64(RENEWAL_SHARE).max(SHORTEST_USE), expires))
        });
        Self { value, times }
    }
}
