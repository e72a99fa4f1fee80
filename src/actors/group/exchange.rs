//! Sending a member's requests: one socket, one request and one backoff for each line.

use std::future::pending;
use std::pin::Pin;
use std::time::Duration;

use kafka_protocol::messages::{JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest};

use super::machine::{Profile, Reply, Request};
use super::shape::shapes;
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::client::backoff::Backoff;
use crate::client::cluster::{Cluster, Coordinator};
use crate::protocol::wire::Api;

/// Work that the driver polls in place, if there is any.
pub(super) struct Ongoing<T>(Option<Pin<Box<dyn Future<Output = T> + Send>>>);

impl<T> Ongoing<T> {
    pub fn none() -> Self {
        Self(None)
    }

    pub fn start(&mut self, work: impl Future<Output = T> + Send + 'static) {
        self.0 = Some(Box::pin(work));
    }

    /// Cancel safe. Never resolves while there is no work.
    pub async fn done(&mut self) -> T {
        let Some(work) = &mut self.0 else {
            return pending().await;
        };
        let output = work.await;
        self.0 = None;
        output
    }
}

pub(super) struct Line<T> {
    pub ongoing: Ongoing<Result<T>>,
    coordinator: Coordinator,
    backoff: Backoff,
    activity: String,
    pause: Option<Duration>,
}

impl<T> Line<T> {
    pub fn new(cluster: &Cluster, group_id: &str) -> Self {
        Self {
            ongoing: Ongoing::none(),
            coordinator: Coordinator::for_group(cluster, group_id),
            backoff: cluster.backoff(),
            activity: format!("take part in group `{group_id}`"),
            pause: None,
        }
    }

    pub fn send<F>(&mut self, call: impl FnOnce(Coordinator) -> F)
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.abandon();
        let (pause, call) = (self.pause.take(), call(self.coordinator.clone()));
        self.ongoing.start(async move {
            if let Some(pause) = pause {
                tokio::time::sleep(pause).await;
            }
            call.await
        });
    }

    /// The broker would answer nothing else on that socket until it had answered this, so it goes too.
    pub fn abandon(&mut self) {
        if self.ongoing.0.take().is_some() {
            self.coordinator.forget();
        }
    }

    /// Takes in what the reply came to.
    pub fn settle(&mut self, outcome: &Result<()>) {
        let Err(error) = outcome else {
            return self.backoff.reset();
        };
        tracing::debug!(%error, "a group request failed");
        self.pause = Some(self.backoff.failed(&self.activity, error));
        if matches!(
            error.code(),
            None | Some(ErrorCode::NOT_COORDINATOR | ErrorCode::COORDINATOR_NOT_AVAILABLE)
        ) {
            self.coordinator.forget();
        }
    }
}

/// One attempt at a machine's request.
pub(super) async fn exchange(
    cluster: &Cluster,
    profile: &Profile,
    coordinator: &Coordinator,
    request: Request,
) -> Result<Reply> {
    // The broker holds a join until the slowest member has rejoined.
    let held = profile.settings.max_poll_interval;
    Ok(match request {
        Request::Join(join) => {
            Reply::Join(call_held::<JoinGroupRequest>(coordinator, &join, held).await?)
        }
        Request::Sync(sync) => {
            Reply::Sync(call_held::<SyncGroupRequest>(coordinator, &sync, held).await?)
        }
        Request::Describe(topics) => {
            // The whole group is waiting for its leader.
            let snapshot = cluster.refreshed_at_once().await;
            snapshot.failure.clone().map_or(Ok(()), Err)?;
            Reply::Describe(shapes(&snapshot, &topics))
        }
        Request::Heartbeat(beat) => {
            Reply::Heartbeat(promptly(profile, coordinator.call(|_| beat)).await?)
        }
        Request::Leave(leave) => {
            let call = coordinator.call(|version| leave_at(version, leave));
            Reply::Leave(promptly(profile, call).await?)
        }
        Request::Reconcile(beat) => {
            let call = async {
                let connection = coordinator.connection().await?;
                // Some brokers list the API and then refuse it.
                if connection.feature("group.version") < 1 {
                    return Err(Error::new(
                        ErrorKind::Unsupported,
                        "this cluster does not have the consumer group protocol (KIP-848), which needs \
                         Kafka 4.0 with group.version 1; set group.protocol to classic",
                    ));
                }
                connection.call(|_| beat).await
            };
            Reply::Reconcile(promptly(profile, call).await?)
        }
    })
}

async fn call_held<R: Api>(
    coordinator: &Coordinator,
    request: &R,
    wait: Duration,
) -> Result<R::Response> {
    let connection = coordinator.connection().await?;
    connection
        .send(request, connection.version::<R>()?, wait)?
        .await
}

/// Gives up on a silent coordinator while there is still time to find its successor.
async fn promptly<T>(profile: &Profile, call: impl Future<Output = Result<T>>) -> Result<T> {
    let limit = profile.settings.session_timeout / 2;
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| {
        let message = format!(
            "the coordinator of group `{}` did not answer within {limit:?}",
            profile.group_id
        );
        Err(Error::new(ErrorKind::Timeout, message))
    })
}

/// Before version 3 the request named one member rather than a list.
fn leave_at(version: i16, mut leave: LeaveGroupRequest) -> LeaveGroupRequest {
    if let Some(member) = leave.members.pop_if(|_| version < 3) {
        leave.member_id = member.member_id;
    }
    leave
}
