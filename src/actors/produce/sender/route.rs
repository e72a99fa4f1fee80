//! Which broker each partition's batches go to.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use super::Sender;
use super::request::Flight;
use crate::actors::produce::layout::missing_partition;
use crate::base::error::Result;
use crate::base::runtime::Task;
use crate::client::cluster::Link;
use crate::client::net::Connection;

/// The way to one broker.
pub(super) struct Route {
    pub broker: i32,
    pub link: Link,
    pub connecting: Option<Task<Result<Connection>>>,
    pub was_connected: bool,
    pub flights: VecDeque<Flight>,
    /// The partitions that could send now; filled anew in each round.
    pub candidates: Vec<usize>,
    /// One of them has a sealed batch.
    pub has_sealed: bool,
    /// One of them has lingered long enough, so all their open batches go.
    pub has_lingered: bool,
}

impl Sender {
    pub(super) fn follow_metadata(&mut self) {
        self.snapshot = self.shared.cluster.snapshot();
        for topic in self.shared.topics.lock().values() {
            topic.follow(&self.shared.cluster);
        }
        for index in 0..self.partitions.len() {
            if self.partitions[index].is_some() {
                self.reroute(index);
            }
        }
        // Judged only by metadata that is newer than the records: the topic may have come back.
        for index in self.active.clone() {
            let name = self.partition(index).tray.partition.clone();
            let error = match self.snapshot.topic(name.topic()) {
                Some(topic) if topic.partition(name.partition()).is_none() => {
                    Some(missing_partition(&name, topic.partitions().len()))
                }
                Some(_) => None,
                None => self.snapshot.topic_error(name.topic()).cloned(),
            };
            if let Some(error) = error {
                self.withdraw_all(index, &error);
            }
        }
    }

    pub(super) fn reroute(&mut self, index: usize) {
        let name = self.partition(index).tray.partition.clone();
        let topic_id = self.snapshot.topic(name.topic()).map(|topic| topic.id);
        let leader = self
            .snapshot
            .partition(&name)
            .and_then(|known| known.leader);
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
                candidates: Vec::new(),
                has_sealed: false,
                has_lingered: false,
            });
            self.routes.len() - 1
        })
    }
}
