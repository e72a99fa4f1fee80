//! The task that fetches while a poll waits, sends verdicts and renews locks.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::messages::ShareFetchRequest;
use tokio::sync::{oneshot, watch};
use tracing::Instrument;

use super::line::{Call, FETCH, Line, Reply, Standings};
use super::locks::Place;
use super::membership::{Membership, Presence, unsupported};
use super::session::{Ask, LINGER, Session};
use super::shared::{ShareProfile, Shared, State};
use crate::actors::fetch::Budget;
use crate::actors::group::Topics;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::after;
use crate::client::Client;
use crate::client::backoff::Backoff;

/// How long one broker keeps the turn when the limit on records is too low to ask them all at once.
const TURN: Duration = Duration::from_millis(50);
const IDLE_TICK: Duration = Duration::from_secs(1);

pub(super) struct Closing {
    pub timeout: Duration,
    pub done: oneshot::Sender<Result<()>>,
}

pub(super) struct Driver {
    client: Client,
    profile: Arc<ShareProfile>,
    shared: Arc<Shared>,
    member: String,
    budget: Arc<Budget>,
    assignment: Vec<Place>,
    /// Partitions whose last fetch failed, and until when each is left out.
    setbacks: BTreeMap<Place, (Backoff, Option<Instant>)>,
    lines: HashMap<i32, Line>,
    calls: FuturesUnordered<Call>,
}

impl Driver {
    pub fn new(client: &Client, profile: &Arc<ShareProfile>, shared: &Arc<Shared>) -> Self {
        Self {
            client: client.clone(),
            profile: profile.clone(),
            shared: shared.clone(),
            // Some brokers parse it as Java's kind of UUID.
            member: URL_SAFE_NO_PAD.encode(uuid::Uuid::new_v4()),
            budget: Budget::new(profile.settings.buffer_bytes, client.counters().clone()),
            assignment: Vec::new(),
            setbacks: BTreeMap::new(),
            lines: HashMap::new(),
            calls: FuturesUnordered::new(),
        }
    }

    pub async fn run(mut self, topics: Topics, mut closing: oneshot::Receiver<Closing>) {
        let (presence, wish) = watch::channel(Presence::Away);
        let (assign, mut assignments) = watch::channel(Vec::new());
        let who = (&self.profile, self.member.clone());
        let membership = Membership::new(&self.client, who, topics, &self.shared, assign);
        let membership = (self.client.runtime()).spawn(membership.run(wish).in_current_span());
        let (mut metadata, budget) = (self.client.cluster().watch(), self.budget.clone());
        let (shared, timer) = (self.shared.clone(), tokio::time::sleep(IDLE_TICK));
        tokio::pin!(timer);
        let closing = loop {
            let (wake, wish, lacks_credit) = self.step(Instant::now());
            presence.send_if_modified(|old| std::mem::replace(old, wish) != wish);
            // A timer that is early costs one turn, and one that is moved at every turn costs more.
            if timer.is_elapsed() || timer.deadline() > wake.into() {
                timer.as_mut().reset(wake.into());
            }
            tokio::select! {
                biased;
                closing = &mut closing => break closing,
                Some((broker, reply)) = self.calls.next() => self.handle_reply(broker, reply),
                () = shared.driver.notified() => {}
                Ok(()) = assignments.changed() => {
                    self.assignment.clone_from(&assignments.borrow_and_update());
                    self.setbacks.retain(|place, _| self.assignment.contains(place));
                    let partitions = self.assignment.iter().map(|it| it.partition.clone());
                    let mut partitions = Vec::from_iter(partitions);
                    partitions.sort();
                    shared.state.lock().assignment = partitions;
                    self.route();
                }
                Ok(()) = metadata.changed() => self.route(),
                () = budget.released.notified(), if lacks_credit => {}
                () = &mut timer => {}
            }
        };
        let Ok(Closing { timeout, done }) = closing else {
            return;
        };
        let deadline = after(timeout).into();
        shared.state.lock().release_arrivals(Instant::now());
        let unsettled = shared.state.lock().locks.release_all(Instant::now());
        let _ = tokio::time::timeout_at(deadline, self.close_sessions()).await;
        let late = format!("closing took more than {timeout:?}");
        (shared.state.lock().locks).lose(None, &Error::new(ErrorKind::Timeout, late));
        presence.send_replace(Presence::Gone);
        // A member that cannot say so loses nothing, and the group drops it after its session timeout.
        let _ = tokio::time::timeout_at(deadline, membership).await;
        let _ = done.send(unsettled.map_or(Ok(()), |(partition, offset)| {
            let message = format!(
                "offset {offset} of {partition} had no verdict when its consumer closed, and was \
                 released; settle or drop every `Acquired` first"
            );
            Err(Error::usage(message).at_offset(&partition, offset))
        }));
    }

    /// Starts what can be started. Gives the time of the next step, whether to be in the group, and
    /// whether a fetch waits for the budget.
    fn step(&mut self, now: Instant) -> (Instant, Presence, bool) {
        let rested = |until: &mut Option<Instant>| until.take_if(|until| *until <= now);
        if (self
            .setbacks
            .values_mut()
            .filter_map(|it| rested(&mut it.1)))
        .count()
            > 0
        {
            self.route();
        }
        let shared = self.shared.clone();
        let state = &mut *shared.state.lock();
        let hurry = !state.locks.is_answered(state.awaited);
        state.locks.expire(now);
        let (settings, cluster) = (&self.profile.settings, self.client.cluster());
        let brokers = self.lines.values().filter(|it| !it.wanted.is_empty());
        let brokers = brokers.count().max(1);
        let mut asked: usize = self.lines.values().filter_map(|line| line.asking).sum();
        let mut idle = Vec::from_iter(self.lines.iter_mut().filter(|it| it.1.asking.is_none()));
        idle.sort_unstable_by_key(|(_, line)| line.sent);
        let (mut wake, mut lacks_credit) = (now + IDLE_TICK, false);
        for (broker, line) in idle {
            if (line.open.take_if(|(connection, _)| connection.is_closed())).is_some() {
                let message = format!("the connection to broker {broker} closed");
                (state.locks).lose(Some(*broker), &Error::new(ErrorKind::Network, message));
            }
            if now < line.not_before {
                wake = wake.min(line.not_before);
                continue;
            }
            let demand = state.demand.filter(|_| !line.wanted.is_empty());
            let Some((_, session)) = &mut line.open else {
                self.calls.extend(demand.map(|_| line.connect(cluster)));
                continue;
            };
            let mut credit = None;
            let ask = demand.filter(|it| asked < it.limit).and_then(|demand| {
                credit = self.budget.reserve(brokers, settings.fetch_max_bytes);
                lacks_credit |= credit.is_none();
                Some(Ask {
                    records: (demand.records / brokers).clamp(1, demand.limit - asked),
                    is_loose: demand.limit == usize::MAX,
                    bytes: credit.as_ref()?.bytes(),
                    min_bytes: settings.fetch_min_bytes,
                    wait: match demand.limit < brokers {
                        true => settings.fetch_max_wait.min(TURN),
                        false => settings.fetch_max_wait,
                    },
                })
            });
            let errand = session.next(&mut state.locks, &line.wanted, ask, hurry, now);
            (self.calls).extend(errand.and_then(|errand| line.start(errand, credit)));
            asked += line.asking.unwrap_or(0);
        }
        state.is_fetching = asked > 0;
        if self.lines.keys().any(|it| state.locks.is_held_by(*it)) {
            wake = wake.min(now + LINGER);
        }
        let wake = (self.setbacks.values().filter_map(|it| it.1)).fold(wake, Instant::min);
        // A release or a gap whose lock has ended is no loss, but a commit may have waited for it.
        if !state.locks.losses.is_empty() || (hurry && state.locks.is_answered(state.awaited)) {
            shared.application.wake();
        }
        // The group may give a partition to this member alone, so one that has stopped must leave.
        let is_recent = |polled| now - polled < self.profile.max_poll_interval;
        let presence = match state.demand.is_some() || state.polled.is_some_and(is_recent) {
            true => Presence::Here,
            false => Presence::Away,
        };
        (wake, presence, lacks_credit)
    }

    /// Gives each partition to its leader's line.
    fn route(&mut self) {
        let (cluster, now) = (self.client.cluster(), Instant::now());
        let (snapshot, mut needed) = (cluster.snapshot(), Vec::new());
        self.lines.values_mut().for_each(|line| line.wanted.clear());
        for place in &self.assignment {
            let known = snapshot.partition(&place.partition);
            let Some(leader) = known.and_then(|partition| partition.leader()) else {
                cluster.refresh();
                continue;
            };
            needed.push(leader);
            let line =
                (self.lines.entry(leader)).or_insert_with(|| Line::new(cluster, leader, now));
            if (self.setbacks.get(place)).is_none_or(|(_, until)| until.is_none()) {
                line.wanted.insert(place.key(), place.clone());
            }
        }
        let state = self.shared.state.lock();
        self.lines.retain(|broker, line| {
            needed.contains(broker) || line.asking.is_some() || state.locks.is_held_by(*broker)
        });
    }

    fn handle_reply(&mut self, broker: i32, reply: Result<Reply>) {
        let (now, shared) = (Instant::now(), self.shared.clone());
        let Some(line) = self.lines.get_mut(&broker) else {
            return;
        };
        let mut state = shared.state.lock();
        line.asking = None;
        let outcome = reply.and_then(|reply| match reply {
            Reply::Connected(connection) => {
                let version = connection.version::<ShareFetchRequest>()?;
                let session = Session::new(broker, &self.profile.group, &self.member, version);
                line.open = Some((connection, session));
                Ok(Standings::new())
            }
            Reply::Fetched(reply, credit) => line.handle_fetched(reply, credit, &mut state, now),
            Reply::Acknowledged(reply) => {
                (line.handle_acknowledged(&reply, &mut state, now)).map(|()| Standings::new())
            }
        });
        let standings = outcome.unwrap_or_else(|error| {
            self.client.cluster().refresh();
            if line.fail(&error, &mut state, now) && !error.is_retriable() {
                state.errors.push_back(unsupported(error));
            }
            Standings::new()
        });
        let has_setbacks = self.handle_standings(standings, &mut state, now);
        state.is_fetching = self.lines.values().any(|line| line.asking > Some(0));
        drop(state);
        if has_setbacks {
            self.route();
        }
        shared.application.wake();
    }

    /// True if a partition has failed.
    fn handle_standings(&mut self, standings: Standings, state: &mut State, now: Instant) -> bool {
        let (cluster, mut has_failed) = (self.client.cluster(), false);
        for (place, standing) in standings {
            let Err(error) = standing else {
                self.setbacks.remove(&place);
                continue;
            };
            if !error.is_retriable() && !self.setbacks.contains_key(&place) {
                state.errors.push_back(error.clone().at(&place.partition));
            }
            let setback = self.setbacks.entry(place);
            let (backoff, until) = setback.or_insert_with(|| (cluster.backoff(), None));
            *until = Some(now + backoff.failed(FETCH, &error));
            cluster.refresh();
            has_failed = true;
        }
        has_failed
    }

    /// Waits for fetches too: a broker would lock records to one even after its socket had closed.
    async fn close_sessions(&mut self) {
        loop {
            let shared = self.shared.clone();
            {
                let mut state = shared.state.lock();
                state.release_arrivals(Instant::now());
                state.locks.expire(Instant::now());
                for line in self.lines.values_mut().filter(|it| it.asking.is_none()) {
                    let last = (line.open.as_mut()).and_then(|it| it.1.close(&mut state.locks));
                    (self.calls).extend(last.and_then(|errand| line.start(errand, None)));
                }
            }
            if !(self.lines.values()).any(|line| line.open.is_some() && line.asking.is_some()) {
                let closed = Error::closed("share consumer");
                return shared.state.lock().locks.lose(None, &closed);
            }
            if let Some((broker, reply)) = self.calls.next().await {
                self.handle_reply(broker, reply);
            }
        }
    }
}
