//! The task that keeps a member in its share group. Its assignment only says where to fetch: records
//! are locked one by one, so nothing has to be handed over.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::{ShareGroupHeartbeatRequest, TopicName};
use tokio::sync::watch;
use uuid::Uuid;

use super::locks::Place;
use super::shared::{ShareProfile, Shared};
use crate::actors::admin::Admin;
use crate::actors::group::{TopicWatch, Topics};
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::runtime::after;
use crate::base::types::TopicPartition;
use crate::client::Client;
use crate::client::backoff::Backoff;
use crate::client::cluster::Coordinator;
use crate::protocol::wire;

const JOINING_EPOCH: i32 = 0;
const LEAVING_EPOCH: i32 = -1;
const FIRST_BEAT: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Presence {
    Here,
    /// The application does not poll.
    Away,
    Gone,
}

pub(super) struct Membership {
    client: Client,
    profile: Arc<ShareProfile>,
    member: String,
    shared: Arc<Shared>,
    coordinator: Coordinator,
    topics: TopicWatch,
    next_discovery: Option<Instant>,
    is_founded: bool,
    epoch: i32,
    /// Whether the coordinator may count us as a member.
    has_asked: bool,
    subscribed: Vec<TopicName>,
    assigned: Vec<(Uuid, Vec<i32>)>,
    places: watch::Sender<Vec<Place>>,
    backoff: Backoff,
    /// A first assignment is ready moments after the join, and only a heartbeat can fetch it. So
    /// the pause starts short, and doubles up to the broker's interval.
    pause: Duration,
}

impl Membership {
    pub fn new(
        client: &Client,
        (profile, member): (&Arc<ShareProfile>, String),
        topics: Topics,
        shared: &Arc<Shared>,
        places: watch::Sender<Vec<Place>>,
    ) -> Self {
        let cluster = client.cluster();
        Self {
            client: client.clone(),
            profile: profile.clone(),
            member,
            shared: shared.clone(),
            coordinator: Coordinator::for_group(cluster, &profile.group),
            topics: TopicWatch::new(cluster, topics),
            next_discovery: Some(Instant::now()),
            is_founded: false,
            epoch: JOINING_EPOCH,
            has_asked: false,
            subscribed: Vec::new(),
            assigned: Vec::new(),
            places,
            backoff: cluster.backoff(),
            pause: FIRST_BEAT,
        }
    }

    pub async fn run(mut self, mut presence: watch::Receiver<Presence>) {
        let is_wanted = |wish: &Presence| *wish != Presence::Away;
        while (presence.wait_for(is_wanted).await).is_ok_and(|wish| *wish == Presence::Here) {
            let failure = tokio::select! {
                error = self.stay() => Some(error),
                _ = presence.wait_for(|wish| *wish != Presence::Here) => None,
            };
            if *presence.borrow() == Presence::Away {
                tracing::warn!(
                    "left the share group, since nothing polled within max_poll_interval"
                );
            }
            if let Some(error) = &failure {
                self.shared.report(unsupported(error.clone()).fatal());
            }
            self.leave().await;
            if failure.is_some() {
                return;
            }
        }
    }

    /// Ends only with an error that trying again cannot cure.
    async fn stay(&mut self) -> Error {
        loop {
            let pause = match self.beat().await {
                Ok(pause) => {
                    self.backoff.reset();
                    pause
                }
                Err(error) if error.is_retriable() => {
                    self.backoff.failed("stay in a share group", &error)
                }
                Err(error) => return error,
            };
            let next = after(pause).into();
            loop {
                self.publish();
                let changed = tokio::time::timeout_at(next, self.topics.snapshots.changed());
                if !matches!(changed.await, Ok(Ok(()))) {
                    break;
                }
            }
        }
    }

    /// Gives the pause before the next.
    async fn beat(&mut self) -> Result<Duration> {
        let cluster = self.client.cluster().clone();
        if self.next_discovery.is_some_and(|at| at <= Instant::now()) {
            let found = self.topics.topics.discover(&cluster).await?;
            if let Err(mistake) = self.topics.handle_discovery(found) {
                self.shared.report(mistake);
            }
            let age = self.client.settings().client.metadata_max_age;
            self.next_discovery = self.topics.topics.has_pattern().then(|| after(age));
        }
        if !self.is_founded {
            let (admin, profile) = (Admin::new(&self.client), &self.profile);
            (admin.found_share_group(&profile.group, &profile.settings)).await?;
            self.is_founded = true;
        }
        // One topic that we may not see would have the whole heartbeat refused.
        let snapshot = cluster.snapshot();
        let names = self.topics.view().into_iter().flat_map(|(names, _)| names);
        let names = names.filter(|name| snapshot.topic(name).is_some());
        let names = Vec::from_iter(names.map(|name| wire::topic_name(name)));
        if names != self.subscribed {
            (self.subscribed, self.pause) = (names, FIRST_BEAT);
        }
        let interval = match self.subscribed.is_empty() && self.epoch == JOINING_EPOCH {
            true => self.client.settings().client.retry_backoff_max,
            false => self.heartbeat().await?,
        };
        self.pause = (self.pause * 2).min(interval).max(FIRST_BEAT);
        Ok(self.pause)
    }

    async fn heartbeat(&mut self) -> Result<Duration> {
        let request = self
            .request(self.epoch)
            .with_rack_id(self.profile.settings.rack.as_deref().map(wire::text))
            .with_subscribed_topic_names(Some(self.subscribed.clone()));
        self.has_asked = true;
        let reply = self.coordinator.call(|_| request).await?;
        let action = format_args!("take part in share group `{}`", self.profile.group);
        let Err(error) =
            Error::check_said(reply.error_code, reply.error_message.as_deref(), action)
        else {
            self.epoch = reply.member_epoch;
            if let Some(assignment) = reply.assignment {
                let topics = assignment.topic_partitions.into_iter();
                self.assigned = topics.map(|it| (it.topic_id, it.partitions)).collect();
                self.client.counters().rebalances.add(1);
            }
            return Ok(Duration::from_millis(
                reply.heartbeat_interval_ms.max(0) as u64
            ));
        };
        Err(match ErrorCode::new(reply.error_code) {
            ErrorCode::GROUP_ID_NOT_FOUND if self.epoch == JOINING_EPOCH => {
                error.advise("give the share group a name that no consumer group has")
            }
            ErrorCode::GROUP_ID_NOT_FOUND
            | ErrorCode::UNKNOWN_MEMBER_ID
            | ErrorCode::FENCED_MEMBER_EPOCH => {
                self.forget();
                error.retriable(true)
            }
            ErrorCode::TOPIC_AUTHORIZATION_FAILED => {
                self.client.cluster().refresh();
                error.retriable(true)
            }
            _ => {
                // It forgets a coordinator that has moved.
                let _ = self.coordinator.check(reply.error_code, "");
                error
            }
        })
    }

    /// Matches the assignment with the metadata, which may each be the newer.
    fn publish(&mut self) {
        for error in self.topics.new_errors() {
            self.shared.report(error);
        }
        let (snapshot, mut places) = (self.client.cluster().snapshot(), Vec::new());
        let mut is_stale = self.topics.is_waiting();
        for (topic_id, partitions) in &self.assigned {
            let mut topics = (self.subscribed.iter()).filter_map(|name| snapshot.topic(name));
            let Some(topic) = topics.find(|topic| topic.id == *topic_id) else {
                is_stale = true;
                continue;
            };
            places.extend(partitions.iter().map(|number| Place {
                topic_id: *topic_id,
                partition: TopicPartition::new(topic.name.clone(), *number),
            }));
        }
        if is_stale {
            self.client.cluster().refresh();
        }
        if *self.places.borrow() != places {
            self.places.send_replace(places);
        }
    }

    async fn leave(&mut self) {
        self.forget();
        self.places.send_replace(Vec::new());
        if std::mem::take(&mut self.has_asked) {
            let request = self.request(LEAVING_EPOCH);
            if let Err(error) = self.coordinator.call(|_| request).await {
                tracing::debug!(%error, "could not leave the share group");
            }
        }
    }

    fn forget(&mut self) {
        (self.epoch, self.pause) = (JOINING_EPOCH, FIRST_BEAT);
        self.assigned.clear();
    }

    fn request(&self, epoch: i32) -> ShareGroupHeartbeatRequest {
        ShareGroupHeartbeatRequest::default()
            .with_group_id(wire::text(&self.profile.group).into())
            .with_member_id(wire::text(&self.member))
            .with_member_epoch(epoch)
    }
}

/// Explains a broker's lack of share groups. Other errors pass as they are.
pub(super) fn unsupported(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Unsupported => error
            .advise("share groups need Kafka 4.2, or 4.1 with the feature share.version at 1")
            .fatal(),
        _ => error,
    }
}
