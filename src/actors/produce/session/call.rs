//! The retries of a request to a transaction or group coordinator.

use std::time::{Duration, Instant};

use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse};

use super::TxnSession;
use crate::actors::produce::verdict::{self, Ruling};
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::client::cluster::Coordinator;
use crate::client::net::Connection;
use crate::protocol::wire::Api;

/// One request to a coordinator, with its retries.
pub(super) struct CoordinatorCall<'a> {
    pub session: &'a TxnSession,
    pub coordinator: &'a Coordinator,
    pub action: &'a str,
    pub version_cap: i16,
    /// False for a group's coordinator, which cannot tell fencing from a timed-out transaction.
    pub may_fence: bool,
    /// Some attempt may have taken effect without our hearing of it.
    pub in_doubt: bool,
}

impl CoordinatorCall<'_> {
    pub async fn run<R: Api>(
        &mut self,
        mut build: impl FnMut(i16, &Connection) -> R,
        code: impl Fn(&R::Response) -> i16,
    ) -> Result<R::Response> {
        let cluster = self.session.client.cluster();
        let TxnSession {
            api_timeout,
            missing_topic_timeout,
            ..
        } = self.session;
        let (mut brief, mut usual) = (self.session.brief.clone(), cluster.backoff());
        let (mut last, mut awaiting_reply) = (None, false);
        let (mut missing_since, mut trouble) = (None, cluster.trouble());
        cluster.contacted().await;
        let attempts = async {
            loop {
                let attempt = async {
                    let connection = self.coordinator.connection().await?;
                    let version = connection.version_up_to::<R>(self.version_cap)?;
                    let reply =
                        connection.send(&build(version, &connection), version, Duration::ZERO)?;
                    awaiting_reply = true;
                    reply.await
                };
                let result = attempt.await;
                awaiting_reply = false;
                let (error, backoff) = match result {
                    Err(error) => {
                        self.in_doubt |= error.may_be_written();
                        if !error.is_retriable() {
                            return Err(error);
                        }
                        (error, &mut usual)
                    }
                    Ok(reply) => {
                        let code = code(&reply);
                        let Err(error) = self.coordinator.check(code, self.action) else {
                            return Ok(reply);
                        };
                        // A coordinator may lag behind a new topic, but a deleted one is not coming back.
                        if error.kind() == ErrorKind::UnknownTopic {
                            cluster.refresh();
                            let since = missing_since.get_or_insert_with(Instant::now);
                            if since.elapsed() >= *missing_topic_timeout {
                                return Err(error.retriable(false));
                            }
                        }
                        match verdict::coordinator(ErrorCode::new(code)) {
                            Ruling::Busy => (error, &mut brief),
                            Ruling::Retry => {
                                self.in_doubt = true;
                                (error, &mut usual)
                            }
                            Ruling::Fenced if self.may_fence => return Err(self.fenced()),
                            Ruling::Fenced | Ruling::Abort => return Err(error.retriable(false)),
                            Ruling::Fatal => return Err(error.fatal()),
                        }
                    }
                };
                trouble.failed(self.action, last.insert(error));
                cluster.runtime().sleep(backoff.next_delay()).await;
            }
        };
        let result = cluster.runtime().timeout(*api_timeout, attempts).await;
        result.unwrap_or_else(|| {
            self.in_doubt |= awaiting_reply;
            // The next call must not queue behind a request that the broker is sitting on.
            self.coordinator.forget();
            let message = format!(
                "could not {} for transactional id `{}` within default.api.timeout.ms ({api_timeout:?})",
                self.action, self.session.id.0,
            );
            let error = Error::new(ErrorKind::Timeout, message);
            Err(match last {
                Some(cause) => error.advise(format_args!("the last failure was: {cause}")),
                None => error,
            })
        })
    }

    pub fn fenced(&self) -> Error {
        let action = format!(
            "{} for transactional id `{}`",
            self.action, self.session.id.0
        );
        Error::broker(ErrorCode::PRODUCER_FENCED, action)
            .advise("or the transaction outlasted transaction.timeout.ms")
            .fatal()
    }
}

impl TxnSession {
    /// What the coordinator knows of the id, once that is not `passing`. `None` if it knows nothing.
    pub(super) async fn describe(
        &self,
        action: &str,
        passing: impl Fn(&TransactionState) -> bool,
    ) -> Result<Option<TransactionState>> {
        self.describe_noting(action, passing, |_| {}).await
    }

    /// `note` is shown each coordinator that is asked.
    pub(super) async fn describe_noting(
        &self,
        action: &str,
        passing: impl Fn(&TransactionState) -> bool,
        mut note: impl FnMut(&Connection),
    ) -> Result<Option<TransactionState>> {
        let request =
            DescribeTransactionsRequest::default().with_transactional_ids(vec![self.id.clone()]);
        let code = |reply: &DescribeTransactionsResponse| {
            let Some(found) = reply.transaction_states.first() else {
                return ErrorCode::UNKNOWN_SERVER_ERROR.get();
            };
            match ErrorCode::new(found.error_code) {
                ErrorCode::NONE if passing(found) => ErrorCode::CONCURRENT_TRANSACTIONS.get(),
                ErrorCode::TRANSACTIONAL_ID_NOT_FOUND => ErrorCode::NONE.get(),
                code => code.get(),
            }
        };
        let mut call = self.call(action, i16::MAX);
        let build = |_, coordinator: &Connection| {
            note(coordinator);
            request.clone()
        };
        let reply = call.run(build, code).await?;
        let found = reply.transaction_states.into_iter().next();
        Ok(found.filter(|found| found.error_code == 0))
    }
}

/// Whether the coordinator is still writing the markers.
pub(super) fn is_ending(found: &TransactionState) -> bool {
    found.transaction_state.starts_with("Prepare")
}

pub(super) fn is_ongoing(found: &TransactionState) -> bool {
    found.transaction_state.as_str() == "Ongoing"
}
