//! The task that keeps a member in its group, whatever the application is doing.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use kafka_protocol::messages::OffsetCommitResponse;
use tokio::sync::mpsc;

use super::classic::Classic;
use super::commit::{CommitOutcome, due};
use super::exchange::{Line, Ongoing, exchange};
use super::handoff::{Handoff, all_acknowledged, settled};
use super::holdings::{Holdings, Notice, Tenures};
use super::kip848::Kip848;
use super::machine::{LineId, Machine, Profile, Reply, Request};
use super::renewal::Renewal;
use super::shared::{Closing, Command, Shared};
use super::topics::{Discovered, TopicWatch, Topics};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::health::Trouble;
use crate::base::runtime::after;
use crate::base::stats::{Counters, Timed};
use crate::client::Client;
use crate::client::cluster::Cluster;
use crate::config::GroupProtocol;

/// The longest between two looks at whether the application still polls.
const MAX_TICK: Duration = Duration::from_millis(500);

pub(super) struct Driver {
    cluster: Cluster,
    counters: Arc<Counters>,
    profile: Arc<Profile>,
    api_timeout: Duration,
    discovery_interval: Duration,
    shared: Arc<Shared>,
    commands: mpsc::UnboundedReceiver<Command>,

    machine: Box<dyn Machine>,
    holdings: Holdings,
    topics: TopicWatch,
    discovery: Ongoing<Result<Discovered>>,
    discovery_trouble: Trouble,
    heartbeats: Line<Reply>,
    rebalances: Line<Reply>,
    commits: Line<OffsetCommitResponse>,
    renewal: Renewal,

    presence: Presence,
    rebalancing_since: Option<Instant>,
    last_poll: Instant,
    next_tick: Instant,
    next_auto_commit: Instant,
    auto_commit: Option<CommitOutcome>,
    revocation: Option<Handoff>,
    exit: Option<Exit>,
}

#[derive(Clone, Copy, PartialEq)]
enum Presence {
    Present,
    /// Left because the application stopped polling; comes back when it polls.
    Absent,
    Failed,
}

struct Exit {
    closing: Closing,
    deadline: Instant,
    /// Over once the member is leaving.
    handoff: Option<Handoff>,
    result: Result<()>,
}

impl Driver {
    pub fn new(
        client: &Client,
        cluster: Cluster,
        profile: Profile,
        topics: Topics,
        shared: Arc<Shared>,
        commands: mpsc::UnboundedReceiver<Command>,
    ) -> Self {
        let now = Instant::now();
        Self {
            counters: client.counters().clone(),
            api_timeout: client.settings().client.api_timeout,
            discovery_interval: client.settings().client.metadata_max_age,
            machine: match profile.settings.protocol {
                GroupProtocol::Classic => Box::new(Classic::new(profile.clone())),
                GroupProtocol::Consumer => {
                    Box::new(Kip848::new(profile.clone(), super::unique_id()))
                }
            },
            holdings: Holdings::new(shared.driver.clone()),
            topics: TopicWatch::new(&cluster, topics),
            discovery: Ongoing::none(),
            discovery_trouble: cluster.trouble(),
            heartbeats: Line::new(&cluster, &profile.group_id),
            rebalances: Line::new(&cluster, &profile.group_id),
            commits: Line::new(&cluster, &profile.group_id),
            renewal: Renewal::new(&cluster, &profile.group_id, now),
            presence: Presence::Present,
            rebalancing_since: None,
            last_poll: now,
            next_tick: now,
            next_auto_commit: now,
            auto_commit: None,
            revocation: None,
            exit: None,
            profile: Arc::new(profile),
            cluster,
            shared,
            commands,
        }
    }

    pub async fn run(mut self: Box<Self>) {
        self.discover(Duration::ZERO);
        loop {
            let now = Instant::now();
            self.step(now);
            if let Some(exit) = self.exit.take_if(|exit| {
                exit.deadline <= now || (exit.handoff.is_none() && self.machine.has_left())
            }) {
                return self.finish(exit);
            }
            let deadline = self.deadline(now);
            tokio::select! {
                biased;
                Some(command) = self.commands.recv() => self.handle_command(command),
                reply = self.heartbeats.ongoing.done() => self.handle_reply(LineId::Heartbeat, reply),
                reply = self.rebalances.ongoing.done() => self.handle_reply(LineId::Rebalance, reply),
                reply = self.commits.ongoing.done() => {
                    let outcome = self.shared.commits.lock().handle_reply(reply);
                    self.commits.settle(&outcome);
                }
                () = self.renewal.check.done() => {
                    self.shared.offsets_found.store(true, Ordering::Release);
                    self.renew();
                }
                found = self.discovery.done() => self.handle_discovery(found),
                Ok(()) = self.topics.snapshots.changed() => self.handle_metadata(),
                () = self.shared.driver.notified() => {}
                () = tokio::time::sleep_until(deadline.into()) => {}
            }
        }
    }

    fn step(&mut self, now: Instant) {
        if self.next_tick <= now {
            self.tick(now);
        }
        // Commits settle first, since that can end a revocation, and again last, for those just queued.
        self.send_commit(now);
        self.step_auto_commit(now);
        self.step_revocation(now);
        self.step_exit(now);
        self.send_requests(now);
        self.publish();
        self.time_rebalance(now);
        if self.send_commit(now) {
            self.shared.driver.notify_one();
        }
    }

    fn deadline(&self, now: Instant) -> Instant {
        let handoffs = self
            .revocation
            .iter()
            .chain(self.exit.iter().flat_map(|exit| &exit.handoff));
        let ours = handoffs.flat_map(|handoff| [handoff.drain_until, handoff.commit_until]);
        let ours = ours
            .chain(self.exit.as_ref().map(|exit| exit.deadline))
            .chain([self.next_auto_commit]);
        (ours
            .filter(|deadline| *deadline > now)
            .chain(self.machine.deadline()))
        .fold(self.next_tick, Instant::min)
    }

    /// An application that is waiting inside `poll` is woken, and so shows that it is alive.
    fn tick(&mut self, now: Instant) {
        let limit = self.profile.settings.max_poll_interval;
        self.next_tick = now + (limit / 8).clamp(Duration::from_millis(1), MAX_TICK);
        if self.shared.polled.swap(false, Ordering::Relaxed) {
            self.last_poll = now;
        }
        self.shared.application.wake();
        if self.machine.lacks_metadata() || self.topics.is_waiting() {
            self.cluster.refresh();
        }
        // Leaving commits nothing, so what is finished must be committed before it comes to that.
        if now - self.last_poll > limit / 2 || self.holdings.tenures().any(|t| t.owes_stamp()) {
            self.next_auto_commit = now;
        }
        self.renewal.tick(now, self.holdings.tenures());
        // An application that commits by hand may be about to begin its first transaction.
        if self.profile.settings.auto_commit {
            self.renew();
        }
        let stalled = now - self.last_poll > limit;
        let why = || {
            let message = format!(
                "left group `{}` because poll was not called for {limit:?}; poll more often, \
                 take fewer records at a time or raise max.poll.interval.ms",
                self.profile.group_id
            );
            Error::new(ErrorKind::Timeout, message)
        };
        match self.presence {
            _ if self.exit.is_some() => {}
            Presence::Present if stalled => {
                self.presence = Presence::Absent;
                self.machine.leave(why(), &mut self.holdings);
            }
            Presence::Absent if !stalled => {
                self.presence = Presence::Present;
                self.machine.restart(why(), &mut self.holdings);
            }
            _ => {}
        }
    }

    fn send_requests(&mut self, now: Instant) {
        while let Some(request) = self.machine.poll_request(now, &mut self.holdings) {
            if let Request::Describe(topics) = &request {
                self.topics.lead(topics.clone());
            }
            let (cluster, profile) = (self.cluster.clone(), self.profile.clone());
            self.line(request.line()).send(|coordinator| async move {
                exchange(&cluster, &profile, &coordinator, request).await
            });
        }
        for line in [LineId::Heartbeat, LineId::Rebalance] {
            if !self.machine.awaits(line) {
                self.line(line).abandon();
            }
        }
    }

    fn line(&mut self, line: LineId) -> &mut Line<Reply> {
        match line {
            LineId::Heartbeat => &mut self.heartbeats,
            LineId::Rebalance => &mut self.rebalances,
        }
    }

    fn handle_reply(&mut self, line: LineId, reply: Result<Reply>) {
        let is_halfway = matches!(reply, Ok(Reply::Join(_) | Reply::Describe(_)));
        let outcome = self
            .machine
            .handle_reply(Instant::now(), line, reply, &mut self.holdings);
        // Rebalances that always fail at their last step are one run of failures.
        if !is_halfway || outcome.is_err() {
            self.line(line).settle(&outcome);
        }
        if let Some(error) = outcome.err().filter(Error::is_fatal) {
            self.fail(error);
        }
    }

    fn fail(&mut self, error: Error) {
        if self.presence != Presence::Failed {
            self.presence = Presence::Failed;
            self.machine.leave(error.clone(), &mut self.holdings);
            self.holdings.report(error);
        }
    }

    fn time_rebalance(&mut self, now: Instant) {
        let is_settled = self.shared.membership.lock().is_some()
            && !self.machine.awaits(LineId::Rebalance)
            && !self.holdings.is_revoking();
        if self.presence != Presence::Present {
            self.rebalancing_since = None;
        } else if !is_settled {
            self.rebalancing_since.get_or_insert(now);
        } else if let Some(since) = self.rebalancing_since.take() {
            self.counters.timings.record(Timed::Rebalance, now - since);
        }
    }

    fn publish(&mut self) {
        *self.shared.membership.lock() = self.machine.membership();
        while let Some(notice) = self.holdings.poll_notice() {
            let group = &self.profile.group_id;
            if let Notice::Gained(tenures) | Notice::Revoking(tenures) = &notice {
                let gained = matches!(notice, Notice::Gained(_));
                tracing::info!(
                    group,
                    gained,
                    partitions = tenures.len(),
                    "the assignment changed"
                );
                self.counters.rebalances.add(1);
            }
            let mut notices = self.shared.notices.lock();
            notices.push_back(notice);
            self.shared.news.store(true, Ordering::Release);
            drop(notices);
            self.shared.application.wake();
        }
    }

    /// Whether any commit was settled.
    fn send_commit(&mut self, now: Instant) -> bool {
        let member = self.machine.membership();
        let mut queue = self.shared.commits.lock();
        let before = queue.len();
        if let Some(request) = queue.poll_request(now, member.as_ref()) {
            self.commits
                .send(|coordinator| async move { coordinator.call(|_| request).await });
        }
        queue.len() < before
    }

    fn step_auto_commit(&mut self, now: Instant) {
        if let Some(result) = self.auto_commit.as_mut().and_then(settled) {
            self.auto_commit = None;
            self.report_commit(result);
        }
        let settings = &self.profile.settings;
        if settings.auto_commit && self.next_auto_commit <= now && self.auto_commit.is_none() {
            self.next_auto_commit =
                after(settings.auto_commit_interval.max(Duration::from_millis(1)));
            let mut commits = self.shared.commits.lock();
            let offsets = due(self.holdings.tenures(), true, false);
            self.auto_commit =
                (!offsets.is_empty()).then(|| commits.push(offsets, after(self.api_timeout)));
        }
    }

    /// A renewal is not retried for long, and its outcome is of no interest: the next one follows.
    fn renew(&mut self) {
        let mut commits = self.shared.commits.lock();
        let offsets = due(self.holdings.tenures(), false, self.shared.may_renew());
        if !offsets.is_empty() && commits.is_empty() && self.exit.is_none() {
            // One that is refused must not be sent again at every tick.
            offsets
                .iter()
                .for_each(|(tenure, _)| tenure.set_found(None));
            drop(commits.push(offsets, after(MAX_TICK)));
        }
    }

    /// Nobody awaits an automatic commit, so a refusal that will not go away comes out of `poll`.
    fn report_commit(&mut self, result: Result<()>) {
        match result {
            Err(error) if error.is_retriable() || error.kind() == ErrorKind::NotAssigned => {
                // A commit that waited behind another has had no failure of its own.
                let error = self.explain(error);
                tracing::warn!(group = self.profile.group_id, %error, "an automatic commit failed");
            }
            Err(error) => self.holdings.report(error),
            Ok(()) => {}
        }
    }

    fn step_revocation(&mut self, now: Instant) {
        // The closing commit covers these partitions too, and would fail if they went under it.
        let closing = self.exit.as_ref().and_then(|exit| exit.handoff.as_ref());
        if closing.is_some_and(Handoff::is_committing) {
            return;
        }
        // Losing the partitions ends their revocation.
        self.revocation
            .take_if(|handoff| !handoff.tenures.iter().all(|tenure| tenure.is_live()));
        let revoking = self.holdings.revoking();
        if self.revocation.is_none()
            && !revoking.is_empty()
            && revoking.iter().all(|t| t.is_yielded())
        {
            // The group waits for us no longer than the poll interval.
            let settings = &self.profile.settings;
            let drain = settings.drain_timeout.min(settings.max_poll_interval / 2);
            self.revocation = Some(Handoff::new(revoking.to_vec(), drain, self.api_timeout));
        }
        let auto_commit = self.profile.settings.auto_commit;
        if let Some(result) = self
            .revocation
            .as_mut()
            .and_then(|h| h.step(now, &self.shared, auto_commit))
        {
            self.revocation = None;
            self.holdings.release();
            self.report_commit(result);
        }
    }

    fn step_exit(&mut self, now: Instant) {
        let Some(mut exit) = self.exit.take() else {
            return;
        };
        let auto_commit = self.profile.settings.auto_commit;
        if let Some(result) = exit
            .handoff
            .as_mut()
            .and_then(|h| h.step(now, &self.shared, auto_commit))
        {
            let tenures = exit.handoff.take().map(|h| h.tenures).unwrap_or_default();
            let result = result.map_err(|error| match error.kind() {
                ErrorKind::Timeout => self.explain(error),
                _ => error,
            });
            exit.result = result.and_then(|()| all_acknowledged(&tenures));
            if self.presence == Presence::Present {
                self.machine
                    .leave(Error::closed("group member"), &mut self.holdings);
            }
        }
        self.exit = Some(exit);
    }

    fn finish(&mut self, exit: Exit) {
        let left = self.machine.has_left().then_some(()).ok_or_else(|| {
            let message = format!(
                "could not leave group `{}` within {:?}; its partitions move after the session timeout",
                self.profile.group_id, exit.closing.timeout
            );
            Error::new(ErrorKind::Timeout, message)
        });
        self.holdings.lose(Error::closed("group member"));
        *self.shared.commits.lock() = Default::default();
        let result = (exit.result).and(left.map_err(|error| self.explain(error)));
        let _ = exit.closing.done.send(result);
    }

    /// Adds what keeps the coordinator from answering, if that is known and not said yet.
    fn explain(&self, error: Error) -> Error {
        let failures = [
            &self.commits.failure,
            &self.heartbeats.failure,
            &self.rebalances.failure,
        ];
        let cause = failures.into_iter().flatten().next().map(Error::to_string);
        match cause.filter(|cause| !error.to_string().contains(cause)) {
            Some(cause) => error.advise(format_args!("the last failure was: {cause}")),
            None => error,
        }
    }

    fn handle_command(&mut self, command: Command) {
        match command {
            _ if self.exit.is_some() => {}
            Command::Rejoin(why) if self.presence == Presence::Present => {
                self.machine.restart(why, &mut self.holdings);
            }
            Command::Rejoin(_) => {}
            Command::Subscribe(topics) => {
                self.topics.replace(topics);
                self.discover(Duration::ZERO);
            }
            // At most half the time goes on draining, and the last quarter is kept for leaving.
            Command::Close(closing) => {
                self.renew();
                let tenures: Tenures = self.holdings.tenures().cloned().collect();
                tenures.iter().for_each(|tenure| tenure.yield_up());
                let drain = if closing.drain {
                    closing.timeout / 2
                } else {
                    Duration::ZERO
                };
                self.exit = Some(Exit {
                    deadline: after(closing.timeout),
                    handoff: Some(Handoff::new(
                        tenures,
                        drain,
                        (closing.timeout / 4 * 3).saturating_sub(drain),
                    )),
                    result: Ok(()),
                    closing,
                });
            }
        }
    }

    fn discover(&mut self, delay: Duration) {
        let (cluster, topics) = (self.cluster.clone(), self.topics.topics.clone());
        self.discovery.start(async move {
            cluster.runtime().sleep(delay).await;
            topics.discover(&cluster).await
        });
    }

    fn handle_discovery(&mut self, found: Result<Discovered>) {
        match found {
            Ok(found) => {
                self.discovery_trouble.clear();
                if let Err(mistake) = self.topics.handle_discovery(found) {
                    self.holdings.report(mistake);
                }
                self.handle_metadata();
                if self.topics.topics.has_pattern() {
                    self.discover(
                        self.discovery_interval
                            .max(self.cluster.backoff().next_delay()),
                    );
                }
            }
            Err(error) if error.is_retriable() => {
                (self.discovery_trouble).holds(Instant::now(), "look up a group's topics", &error);
                self.discover(MAX_TICK);
            }
            Err(error) => self.fail(error.fatal()),
        }
    }

    fn handle_metadata(&mut self) {
        if let Some((subscribed, shapes)) = self.topics.view() {
            self.machine.handle_topics(subscribed, &shapes);
            self.topics
                .new_errors()
                .into_iter()
                .for_each(|error| self.holdings.report(error));
            self.shared.outset.lock().clone_from(&self.topics.outset);
        }
    }
}
