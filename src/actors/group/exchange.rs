//! Sending a member's requests: one socket, one request and one backoff for each line.

use std::future::pending;
use std::ops::RangeInclusive;
use std::pin::Pin;
use std::time::Duration;

use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, JoinGroupRequest, LeaveGroupRequest,
};

use super::machine::{Profile, Reply, Request};
use super::shape::shapes;
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::client::backoff::Backoff;
use crate::client::cluster::{Cluster, Coordinator};
use crate::client::net::Connection;
use crate::protocol::wire::{Api, text};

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
    /// Why the last request failed, if it did.
    pub failure: Option<Error>,
}

impl<T> Line<T> {
    pub fn new(cluster: &Cluster, group_id: &str) -> Self {
        Self {
            ongoing: Ongoing::none(),
            coordinator: Coordinator::for_group(cluster, group_id),
            backoff: cluster.backoff(),
            activity: format!("take part in group `{group_id}`"),
            pause: None,
            failure: None,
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
        self.failure = outcome.clone().err();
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
        Request::Join(mut join) => {
            let connection = coordinator.connection().await?;
            let version = version_outside::<JoinGroupRequest>(&connection, 6..=6)?;
            // A trial's made-up instance id does not fit, which leaves a real cooperative offer.
            (join.group_instance_id).take_if(|id| version < 5 && *id == join.member_id);
            Reply::Join(connection.send(&join, version, held)?.await?)
        }
        Request::Sync(sync) => Reply::Sync(call(coordinator, 4..=4, held, |_| sync).await?),
        Request::Inspect(group) => {
            Reply::Inspect(promptly(profile, coordinator.call(|_| group)).await?)
        }
        Request::Describe(topics) => {
            // The whole group is waiting for its leader.
            let snapshot = cluster.refreshed_at_once().await;
            snapshot.failure.clone().map_or(Ok(()), Err)?;
            Reply::Describe(shapes(&snapshot, &topics))
        }
        Request::Heartbeat(beat) => {
            let call = call(coordinator, 4..=4, Duration::ZERO, |_| beat);
            Reply::Heartbeat(promptly(profile, call).await?)
        }
        Request::Leave(leave) => {
            let call = call(coordinator, 3..=4, Duration::ZERO, |version| {
                leave_at(version, leave)
            });
            Reply::Leave(promptly(profile, call).await?)
        }
        Request::Reconcile(mut beat) => {
            let call = async {
                let connection = coordinator.connection().await?;
                // Kafka may list the API and then refuse it. librdkafka's mock has it, and no features.
                let is_mock = connection.feature("metadata.version") < 1
                    && connection
                        .version::<ConsumerGroupHeartbeatRequest>()
                        .is_ok();
                if connection.feature("group.version") < 1 && !is_mock {
                    return Err(Error::new(
                        ErrorKind::Unsupported,
                        "this cluster does not have the consumer group protocol (KIP-848), which needs \
                         Kafka 4.0 with group.version 1; set group.protocol to classic",
                    ));
                }
                // The names are the whole subscription, whatever pattern a static predecessor had.
                let call = connection.call(|version| {
                    if version >= 1 && beat.subscribed_topic_names.is_some() {
                        beat.subscribed_topic_regex = Some(text(""));
                    }
                    beat
                });
                call.await
            };
            Reply::Reconcile(promptly(profile, call).await?)
        }
    })
}

async fn call<R: Api>(
    coordinator: &Coordinator,
    avoided: RangeInclusive<i16>,
    wait: Duration,
    build: impl FnOnce(i16) -> R,
) -> Result<R::Response> {
    let connection = coordinator.connection().await?;
    let version = version_outside::<R>(&connection, avoided)?;
    connection.send(&build(version), version, wait)?.await
}

/// librdkafka's mock cluster offers some versions that it cannot parse. They add nothing that a
/// member uses, so where one of them is the newest, the one before them serves as well.
fn version_outside<R: Api>(connection: &Connection, avoided: RangeInclusive<i16>) -> Result<i16> {
    let newest = connection.version::<R>()?;
    let older = connection.version_up_to::<R>(avoided.start() - 1).ok();
    Ok(older
        .filter(|_| avoided.contains(&newest))
        .unwrap_or(newest))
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
