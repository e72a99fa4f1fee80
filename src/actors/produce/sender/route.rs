//! Which broker each partition's batches go to.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::request::Flight;
use super::{Sender, registered};
use crate::actors::produce::layout::missing_partition;
use crate::actors::produce::sequence::Mode;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::Task;
use crate::client::cluster::Link;
use crate::client::net::Connection;

/// A broker that owes an answer for this long may have been replaced, which only metadata can tell.
const SILENCE: Duration = Duration::from_secs(2);

/// The way to one broker.
pub(super) struct Route {
    pub broker: i32,
    pub link: Link,
    pub connecting: Option<Task<Result<Connection>>>,
    pub was_connected: bool,
    pub flights: VecDeque<Flight>,
    /// The start of the present wait for it, or of the last look at metadata during that wait.
    pub quiet_since: Instant,
    /// The partitions that could send now; filled anew in each round.
    pub candidates: Vec<usize>,
    /// One of them has a sealed batch.
    pub has_sealed: bool,
    /// One of them has lingered long enough, so all their open batches go.
    pub has_lingered: bool,
}

impl Route {
    pub fn is_awaited(&self) -> bool {
        self.connecting.is_some() || !self.flights.is_empty()
    }

    /// Call it just before a request or a connection is started.
    pub fn start_waiting(&mut self, now: Instant) {
        if !self.is_awaited() {
            self.quiet_since = self.quiet_since.max(now);
        }
    }
}

impl Sender {
    pub(super) fn follow_metadata(&mut self) {
        let snapshot = self.shared.cluster.snapshot();
        if std::mem::replace(&mut self.revision, snapshot.revision) == snapshot.revision {
            return;
        }
        self.shared.topics.follow(&self.shared.cluster);
        for index in 0..self.partitions.len() {
            if self.partitions[index].is_some() {
                self.reroute(index);
            }
        }
        // Judged only by metadata that is newer than the records: the topic may have come back.
        for index in self.active.clone() {
            let name = self.partition(index).tray.partition.clone();
            let error = match snapshot.topic(name.topic()) {
                Some(topic) if topic.partition(name.partition()).is_none() => {
                    Some(missing_partition(&name, topic.partitions().len()))
                }
                Some(_) => None,
                None => snapshot.topic_error(name.topic()).cloned(),
            };
            if let Some(error) = error {
                self.withdraw_all(index, &error);
            }
        }
        self.recall_from_former_leaders(Instant::now());
    }

    /// Asks for metadata while a broker is silent, and returns when to look again.
    pub(super) fn watch_for_silence(&mut self, now: Instant) -> Option<Instant> {
        let awaited = self.routes.iter_mut().filter(|route| route.is_awaited());
        let next = awaited.map(|route| {
            if route.quiet_since + SILENCE <= now {
                route.quiet_since = now;
                self.shared.cluster.refresh();
            }
            route.quiet_since + SILENCE
        });
        next.min()
    }

    /// Stops waiting for a former leader's answers, so that the batches can go to the new one.
    pub(super) fn recall_from_former_leaders(&mut self, now: Instant) {
        for route in 0..self.routes.len() {
            let mut recalled = Vec::new();
            let Route {
                broker, flights, ..
            } = &mut self.routes[route];
            flights.retain_mut(|flight| {
                // Without sequences a repeat is a duplicate, so a live broker gets time to answer.
                if self.mode != Mode::Plain || flight.launched + SILENCE <= now {
                    recalled.extend(flight.batches.extract_if(.., |sent| {
                        let leader = registered(&mut self.partitions, sent.partition).route;
                        leader.is_some_and(|leader| leader != route)
                    }));
                }
                !flight.batches.is_empty()
            });
            let broker = *broker;
            for sent in recalled {
                let message = format!("broker {broker} lost the lead before it answered");
                let error = Error::new(ErrorKind::Network, message).maybe_written(true);
                self.retry(&sent, error, now);
                self.partition(sent.partition).not_before = None;
            }
        }
    }

    pub(super) fn reroute(&mut self, index: usize) {
        // Not kept: while the sender holds a snapshot, each change to it would make a copy.
        let snapshot = self.shared.cluster.snapshot();
        let name = self.partition(index).tray.partition.clone();
        let topic_id = snapshot.topic(name.topic()).map(|topic| topic.id);
        let leader = snapshot.partition(&name).and_then(|known| known.leader);
        let route = leader.map(|broker| self.route_to(broker));
        let batch_limit = self.shared.batch_limit;
        let partition = self.partition(index);
        if route != partition.route {
            (partition.route, partition.not_before) = (route, None);
            partition.pipeline.distrust();
        }
        if let Some(id) = topic_id.filter(|id| !id.is_nil())
            && let old = std::mem::replace(&mut partition.topic_id, id)
            && !old.is_nil()
            && old != id
        {
            partition.pipeline.start_over();
            partition.tray.last_offset.store(-1, Relaxed);
            partition.tray.batch_limit.store(batch_limit, Relaxed);
        }
    }

    fn route_to(&mut self, broker: i32) -> usize {
        let known = self.routes.iter().position(|route| route.broker == broker);
        known.unwrap_or_else(|| {
            self.routes.push(Route {
                broker,
                link: self.shared.cluster.link(broker),
                connecting: None,
                was_connected: false,
                flights: VecDeque::new(),
                quiet_since: Instant::now(),
                candidates: Vec::new(),
                has_sealed: false,
                has_lingered: false,
            });
            self.routes.len() - 1
        })
    }
}
