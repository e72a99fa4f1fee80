//! Configuring a member of a consumer group.

use std::sync::Arc;
use std::time::Duration;

use super::group::GroupConsumer;
use crate::actors::fetch::fetch_setters;
use crate::actors::group::{Mailbox, Member, Profile, Topics};
use crate::base::error::{Error, Result};
use crate::base::types::Stop;
use crate::client::Client;
use crate::config::{Assignor, ConsumerSettings, GroupProtocol, GroupSettings};
use crate::read::feed::{
    Feed, GroupLink, LookUp, Pace, Progress, TimeSettings, group_offsets, time_setters,
};

/// The protocol carries timeouts as 32-bit milliseconds.
const LONGEST: Duration = Duration::from_millis(i32::MAX as u64);

/// Configures a [`GroupConsumer`]. It starts from the client's properties, if it was given any.
#[derive(Clone, Debug)]
#[must_use]
pub struct GroupConsumerBuilder {
    pub(crate) client: Client,
    pub(crate) group_id: String,
    pub(crate) topics: Vec<String>,
    pub(crate) pattern: Option<String>,
    pub(crate) settings: ConsumerSettings,
    pub(crate) group: GroupSettings,
    pub(crate) time: TimeSettings,
    pub(crate) stop: Stop,
    pub(crate) max_unacked: Option<usize>,
}

/// What a layer that commits for the application changes about its member.
#[derive(Default)]
pub(crate) struct Overrides {
    /// Replaces the client's own id on the member's connections.
    pub client_id: Option<String>,
    /// Replaces the group's offsets as the source of starts.
    pub look_up: Option<LookUp>,
    /// How long a batch may take, if that is less than the maximum poll interval.
    pub time_limit: Option<Duration>,
    /// The layer can stop between any two records, so batches come whole.
    pub whole_batches: bool,
    /// The layer commits in transactions, and puts starts and renewals in them.
    pub has_transactions: bool,
    /// The layer acknowledges every record, and skips those whose `Ack` is not current from the start.
    pub lists_finished: bool,
    /// The layer keeps state, and has a say in where partitions go.
    pub mailbox: Option<Arc<Mailbox>>,
}

impl GroupConsumer {
    /// Starts configuring a member of `group`.
    pub fn builder(client: &Client, group: impl Into<String>) -> GroupConsumerBuilder {
        GroupConsumerBuilder {
            client: client.clone(),
            group_id: group.into(),
            topics: Vec::new(),
            pattern: None,
            settings: client.settings().consumer.clone(),
            group: client.settings().group.clone(),
            time: TimeSettings::default(),
            stop: Stop::Never,
            max_unacked: None,
        }
    }
}

impl GroupConsumerBuilder {
    /// The topics to read.
    pub fn topics(mut self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.topics = topics
            .into_iter()
            .map(|topic| topic.as_ref().to_owned())
            .collect();
        self
    }

    /// Also reads every topic whose whole name matches this regular expression, apart from Kafka's
    /// internal ones. New topics are found within [`metadata_max_age`](crate::ClientBuilder::metadata_max_age).
    pub fn pattern(mut self, pattern: impl Into<String>) -> Self {
        self.pattern = Some(pattern.into());
        self
    }

    /// How the members coordinate. Default [`Classic`](GroupProtocol::Classic), which every broker has.
    pub fn protocol(mut self, protocol: GroupProtocol) -> Self {
        self.group.protocol = protocol;
        self
    }

    /// The classic assignors on offer, best first. The member follows the one that its group chooses.
    /// Default [`CooperativeSticky`](Assignor::CooperativeSticky), [`Range`](Assignor::Range) and
    /// [`RoundRobin`](Assignor::RoundRobin), which is cooperative as soon as every member can be.
    pub fn assignors(mut self, assignors: impl IntoIterator<Item = Assignor>) -> Self {
        self.group.assignors = assignors.into_iter().collect();
        self
    }

    /// The broker's assignor under KIP-848, such as `uniform` or `range`. By default it is `range` if
    /// the first of the [`assignors`](Self::assignors) is `Range` or `CoPartitioned`, and otherwise
    /// the broker's choice.
    pub fn remote_assignor(mut self, name: impl Into<String>) -> Self {
        self.group.remote_assignor = Some(name.into());
        self
    }

    /// Makes the member static: if it comes back under this id within the session timeout, it gets
    /// its partitions again and the others are not disturbed. Under [`GroupProtocol::Consumer`],
    /// after a crash, it first waits for the old session to expire. If the id is still taken after
    /// twice the session timeout, `poll` fails.
    pub fn instance_id(mut self, id: impl Into<String>) -> Self {
        self.group.instance_id = Some(id.into());
        self
    }

    /// How long the group waits for a silent member. Under KIP-848 that is the broker's setting, and
    /// this one, which should match it, says when a member that is cut off stops reading. Default 45 s.
    pub fn session_timeout(mut self, timeout: Duration) -> Self {
        self.group.session_timeout = timeout;
        self
    }

    /// How often a classic member sends a heartbeat, and so how soon it hears of a rebalance.
    /// Default 3 s, and never more than a third of the session timeout.
    pub fn heartbeat_interval(mut self, interval: Duration) -> Self {
        self.group.heartbeat_interval = interval;
        self
    }

    /// How long the application may stay away from `poll` before the member leaves the group. The
    /// group waits just as long for a revocation. Default 5 minutes.
    pub fn max_poll_interval(mut self, interval: Duration) -> Self {
        self.group.max_poll_interval = interval;
        self
    }

    /// Whether processed offsets are committed on a timer, at a revocation and on close. Default true.
    /// A start that [`offset_reset`](Self::offset_reset) looks up by the clock is committed either way.
    pub fn auto_commit(mut self, on: bool) -> Self {
        self.group.auto_commit = on;
        self
    }

    /// The time between automatic commits. Default 5 s.
    pub fn auto_commit_interval(mut self, interval: Duration) -> Self {
        self.group.auto_commit_interval = interval;
        self
    }

    /// How long a revocation waits for outstanding [`Ack`](crate::Ack)s. Default 30 s, and never more
    /// than half the maximum poll interval.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.group.drain_timeout = timeout;
        self
    }

    /// The most records that may be [tracked](GroupConsumer::track) and not yet acknowledged. At that
    /// number, `poll` gives only rebalances and wakeups until an [`Ack`](crate::Ack) is used or dropped.
    /// Only those that are [current](crate::Ack::is_current) count. Default 100,000, and at least 1.
    pub fn max_unacked(mut self, records: usize) -> Self {
        self.max_unacked = Some(records.max(1));
        self
    }

    /// Whether only [`mark`](GroupConsumer::mark) makes records count as processed. By default a
    /// batch counts once the application comes back for more.
    pub fn explicit_marks(mut self, on: bool) -> Self {
        self.group.explicit_marks = on;
        self
    }

    /// Where each partition ends. [`Stop::Latest`] is looked up when this member first gets the
    /// partition. Default [`Stop::Never`].
    pub fn stop(mut self, stop: Stop) -> Self {
        self.stop = stop;
        self
    }

    fetch_setters!(settings);
    time_setters!(time);

    /// Checks the settings. The member joins its group at the first poll.
    pub fn build(self) -> Result<GroupConsumer> {
        let feed = self.build_feed(Overrides::default())?;
        Ok(GroupConsumer { feed })
    }

    pub(crate) fn build_feed(self, overrides: Overrides) -> Result<Feed> {
        let topics = Topics::new(&self.topics, self.pattern.as_deref())?;
        let profile = Profile {
            settings: checked(&self.group_id, self.settings.rack.as_deref(), self.group)?,
            group_id: self.group_id.clone(),
            rack: self.settings.rack.clone(),
            mailbox: overrides.mailbox,
        };
        let limit = profile.settings.max_poll_interval;
        let limit = overrides.time_limit.map_or(limit, |other| other.min(limit));
        let pace = (!overrides.whole_batches).then(|| Pace::new(1, limit / 4));
        let max_unacked = self.max_unacked.unwrap_or(100_000);
        let progress = Progress::new(profile.settings.explicit_marks, pace, max_unacked);
        let (client, id) = (self.client, self.group_id);
        let feed = Feed::new(&client, self.settings, self.time)?;
        let link = GroupLink {
            member: Member::new(&client, profile, topics, overrides.client_id.as_deref()),
            look_up: overrides
                .look_up
                .unwrap_or_else(|| group_offsets(&client, &id)),
            stop: self.stop,
            has_transactions: overrides.has_transactions,
            lists_finished: overrides.lists_finished,
            id,
        };
        Ok(feed.in_group(link, progress))
    }
}

fn checked(
    group_id: &str,
    rack: Option<&str>,
    mut settings: GroupSettings,
) -> Result<GroupSettings> {
    let is_unfit = |name: &str| !(1..=i16::MAX as usize).contains(&name.len());
    let timeouts = [
        settings.session_timeout,
        settings.heartbeat_interval,
        settings.max_poll_interval,
    ];
    let problem = if is_unfit(group_id) || settings.instance_id.as_deref().is_some_and(is_unfit) {
        "a group id or instance id must have from 1 to 32,767 bytes"
    } else if rack.is_some_and(is_unfit) {
        "a rack must have from 1 to 32,767 bytes"
    } else if settings.assignors.is_empty() {
        "a group member needs at least one assignor"
    } else if timeouts.iter().any(|timeout| timeout.as_millis() == 0) {
        "session_timeout, heartbeat_interval and max_poll_interval must be at least 1 ms"
    } else {
        settings.session_timeout = settings.session_timeout.min(LONGEST);
        settings.max_poll_interval = settings.max_poll_interval.min(LONGEST);
        settings.heartbeat_interval = settings
            .heartbeat_interval
            .min(settings.session_timeout / 3);
        return Ok(settings);
    };
    Err(Error::config(problem))
}
