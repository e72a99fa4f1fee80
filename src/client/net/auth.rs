//! Logging in on a connection, and again before the broker's session ends (KIP-368).

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslHandshakeRequest, SaslHandshakeResponse,
};

use super::transport::Transport;
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::runtime::after;
use crate::config::{BoxedMechanism, SaslExchange};
use crate::protocol::wire::{self, Api, Versions};

/// Each connection renews at a share of its session from this range, so they do not all stall at once.
const RENEWAL_SHARE: std::ops::Range<f64> = 0.85..0.9;
/// Leaves time for a request between logins, however short the broker says a session is.
const SHORTEST_SESSION: Duration = Duration::from_millis(100);
const MAX_REPLY_ELEMENTS: usize = 1000;

/// A client's credentials.
pub(super) struct Authenticator {
    pub mechanism: Arc<dyn BoxedMechanism>,
    pub timeout: Duration,
}

/// One connection's login.
pub(super) struct SaslSession {
    authenticator: Arc<Authenticator>,
    host: String,
    handshake_version: i16,
    authenticate_version: i16,
    /// `None` if the broker lets it last for ever.
    renew_at: Option<Instant>,
}

impl SaslSession {
    pub fn new(authenticator: Arc<Authenticator>, host: &str, versions: &Versions) -> Result<Self> {
        Ok(Self {
            authenticator,
            host: host.into(),
            handshake_version: versions.pick::<SaslHandshakeRequest>(i16::MAX)?,
            authenticate_version: versions.pick::<SaslAuthenticateRequest>(i16::MAX)?,
            renew_at: None,
        })
    }

    /// Whether a request that the broker reads `delay` from `now` should follow a new login.
    pub fn is_due(&self, now: Instant, delay: Duration) -> bool {
        self.renew_at
            .is_some_and(|renew_at| renew_at.saturating_duration_since(now) <= delay)
    }

    /// Nothing else may be in flight. Runs on the I/O runtime.
    pub async fn log_in(&mut self, transport: &mut Transport) -> Result<()> {
        let authenticator = self.authenticator.clone();
        let Authenticator { mechanism, timeout } = &*authenticator;
        let late = |who| {
            Error::new(
                ErrorKind::Timeout,
                format!("{who} gave no answer within {timeout:?}"),
            )
        };
        let login = async {
            let opening = tokio::time::timeout(*timeout, mechanism.open(&self.host));
            let opened = opening
                .await
                .map_err(|_| late("the source of credentials"))?;
            // An identity provider's outage must not end a client that could outwait it.
            let (exchange, first) = opened.map_err(|e| from_mechanism(e, true))?;
            let outcome = tokio::time::timeout(*timeout, self.converse(transport, exchange, first));
            let outcome = outcome.await.map_err(|_| late("the broker"))?;
            if outcome.as_ref().is_err_and(|error| !error.is_retriable()) {
                mechanism.note_refusal();
            }
            outcome
        };
        login.await.map_err(|error| match mechanism.names() {
            (name, Some(user)) => {
                error.context(format_args!("SASL {name} login as `{user}` failed"))
            }
            (name, None) => error.context(format_args!("SASL {name} login failed")),
        })
    }

    async fn converse(
        &mut self,
        transport: &mut Transport,
        mut exchange: Box<dyn SaslExchange>,
        mut message: Vec<u8>,
    ) -> Result<()> {
        let (name, _) = self.authenticator.mechanism.names();
        let request = SaslHandshakeRequest::default().with_mechanism(wire::text(name));
        let reply = call(transport, &request, self.handshake_version).await?;
        match ErrorCode::new(reply.error_code) {
            ErrorCode::NONE => {}
            ErrorCode::UNSUPPORTED_SASL_MECHANISM => {
                return Err(refusal(format!(
                    "the listener offers only {}; set sasl.mechanism",
                    offered(&reply)
                )));
            }
            // On a renewal it means "too soon after the last one", which a new connection cures.
            ErrorCode::ILLEGAL_SASL_STATE if self.renew_at.is_none() => {
                return Err(refusal(
                    "the listener does not use SASL; set security.protocol to SSL or PLAINTEXT",
                ));
            }
            code => return Err(Error::broker(code, "begin").retriable(true)),
        }
        loop {
            let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
            // The broker's clock starts later than this, so ours errs on the safe side.
            let sent = Instant::now();
            let reply = call(transport, &request, self.authenticate_version).await?;
            if reply.error_code != 0 {
                let error = Error::broker(ErrorCode::new(reply.error_code), "authenticate");
                let said = reply.error_message.as_deref().unwrap_or("nothing");
                return Err(error.advise(format_args!(
                    "the broker says: {said}; check the credentials"
                )));
            }
            match (exchange.answer(&reply.auth_bytes)).map_err(|e| from_mechanism(e, false))? {
                Some(next) => message = next,
                None => {
                    let share = RENEWAL_SHARE.start
                        + (RENEWAL_SHARE.end - RENEWAL_SHARE.start) * fastrand::f64();
                    let life = u64::try_from(reply.session_lifetime_ms)
                        .ok()
                        .filter(|ms| *ms > 0);
                    let usable = life.map(|ms| Duration::from_millis(ms).mul_f64(share));
                    let left = |usable: Duration| {
                        usable.saturating_sub(sent.elapsed()).max(SHORTEST_SESSION)
                    };
                    self.renew_at = usable.map(|usable| after(left(usable)));
                    return Ok(());
                }
            }
        }
    }
}

/// The reason to give if `reply`, to a handshake for no mechanism, comes from a SASL listener.
pub(super) fn demand(reply: &SaslHandshakeResponse) -> Option<Error> {
    (reply.error_code == ErrorCode::UNSUPPORTED_SASL_MECHANISM.get()).then(|| {
        refusal(format!(
            "the listener requires SASL ({}); set security.protocol to SASL_SSL or SASL_PLAINTEXT, with a mechanism and credentials",
            offered(reply)
        ))
    })
}

fn offered(reply: &SaslHandshakeResponse) -> String {
    reply
        .mechanisms
        .iter()
        .map(|name| name.as_str())
        .collect::<Vec<_>>()
        .join(", ")
}

/// The application's own error is a failed login like any other.
fn from_mechanism(error: Error, retriable: bool) -> Error {
    match error.kind() {
        ErrorKind::Application => refusal(error.to_string()).retriable(retriable),
        _ => error,
    }
}

fn refusal(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Authentication, message)
}

async fn call<R: Api>(transport: &mut Transport, request: &R, version: i16) -> Result<R::Response> {
    let body = transport
        .exchange(R::API, version, wire::encode(request, version)?)
        .await?;
    wire::decode::<R>(body, version, MAX_REPLY_ELEMENTS)
}
