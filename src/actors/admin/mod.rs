//! Managing topics and groups.

mod configs;
mod group_offsets;
mod groups;
mod internal;
mod offsets;
mod topics;

use std::sync::atomic::{AtomicBool, Ordering};

use kafka_protocol::messages::ListTransactionsRequest;
use kafka_protocol::protocol::StrBytes;

pub use self::configs::TopicConfig;
pub use self::group_offsets::PartitionLag;
pub use self::groups::{GroupDescription, GroupListing, MemberDescription};
pub(crate) use self::internal::InternalTopic;
pub use self::topics::NewTopic;
use crate::base::error::{Error, ErrorCode, Result};
use crate::client::Client;
use crate::client::cluster::Cluster;
use crate::protocol::wire::{self, Api};

/// Creates, inspects and deletes topics and groups. Cheap to make and to clone.
///
/// Every call retries what is worth retrying, up to the client's API timeout.
#[derive(Clone, Debug)]
pub struct Admin {
    client: Client,
}

/// A broker's answer to a change: an error code, and perhaps a sentence about it.
type BrokerAnswer = (i16, Option<StrBytes>);

impl Admin {
    /// Uses the connections and settings of `client`.
    pub fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
        }
    }

    /// The transactional ids that have a transaction open now, sorted. Needs Kafka 3.0.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn ongoing_transactions(&self) -> Result<Vec<String>> {
        let request =
            ListTransactionsRequest::default().with_state_filters(vec![wire::text("Ongoing")]);
        let replies = self
            .ask_all("list transactions", request, |reply| reply.error_code)
            .await?;
        let states = replies.iter().flat_map(|reply| &reply.transaction_states);
        let mut ids: Vec<_> = states
            .map(|state| state.transactional_id.to_string())
            .collect();
        ids.sort();
        ids.dedup();
        Ok(ids)
    }

    fn cluster(&self) -> &Cluster {
        self.client.cluster()
    }

    /// How long a broker may work on a change before it answers.
    fn patience_ms(&self) -> i32 {
        wire::millis(self.client.settings().client.request_timeout / 2)
    }

    /// Asks every broker, for state that is spread over their coordinators.
    async fn ask_all<R: Api + Clone + Sync>(
        &self,
        action: &str,
        request: R,
        code: fn(&R::Response) -> i16,
    ) -> Result<Vec<R::Response>> {
        let cluster = self.cluster();
        let attempt = || async {
            let snapshot = cluster.refreshed().await;
            snapshot.failure.clone().map_or(Ok(()), Err)?;
            let ask = |broker: &i32| {
                let (link, request) = (cluster.general_link(*broker), request.clone());
                cluster
                    .runtime()
                    .spawn(async move { link.call(|_| request).await })
            };
            let mut replies = Vec::new();
            for task in snapshot.brokers.keys().map(ask).collect::<Vec<_>>() {
                let reply = task.await??;
                Error::check(code(&reply), action)?;
                replies.push(reply);
            }
            Ok(replies)
        };
        cluster.retry(action, attempt).await
    }

    /// Sends a change to the controller. `already_done` is the refusal that a repeat would get; it
    /// counts as success once an earlier attempt has ended with an unknown outcome.
    async fn change<R: Api + Clone + Sync>(
        &self,
        action: &str,
        request: R,
        already_done: Option<ErrorCode>,
        verdict: fn(R::Response) -> Option<BrokerAnswer>,
    ) -> Result<()> {
        let cluster = self.cluster();
        let uncertain = AtomicBool::new(false);
        let send = || async {
            let snapshot = cluster.snapshot();
            let broker = snapshot
                .controller
                .or_else(|| snapshot.brokers.keys().next().copied());
            let broker = broker.ok_or_else(|| Error::broker(ErrorCode::NOT_CONTROLLER, action))?;
            let reply = cluster
                .general_link(broker)
                .call(|_| request.clone())
                .await?;
            check(verdict(reply), action)
        };
        let attempt = || async {
            let Err(error) = send().await else {
                return Ok(());
            };
            let is_vague = matches!(
                error.code(),
                Some(ErrorCode::REQUEST_TIMED_OUT | ErrorCode::UNKNOWN_SERVER_ERROR)
            );
            if error.may_be_written() || is_vague {
                uncertain.store(true, Ordering::Relaxed);
            }
            match error.code() {
                code @ Some(_) if code == already_done && uncertain.load(Ordering::Relaxed) => {
                    Ok(())
                }
                // The controller's word on this is final, unlike a broker's.
                Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) => Err(error.retriable(false)),
                _ => {
                    cluster.refresh();
                    Err(error)
                }
            }
        };
        let result = cluster.retry(action, attempt).await;
        result.map_err(|e| e.maybe_written(uncertain.into_inner()))
    }
}

/// `None` stands for a reply that left out what was asked.
fn check(verdict: Option<BrokerAnswer>, action: &str) -> Result<()> {
    let (code, detail) = verdict.unwrap_or((ErrorCode::UNKNOWN_SERVER_ERROR.get(), None));
    Error::check(code, action).map_err(|e| match detail.filter(|detail| !detail.is_empty()) {
        Some(detail) => e.advise(format_args!("the broker says: {}", detail.as_str())),
        None => e,
    })
}
