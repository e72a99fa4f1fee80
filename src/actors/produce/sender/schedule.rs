//! Deciding what to send, what has waited too long, and when to look again.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::rework::for_bystanders;
use super::{Membership, Sender, registered};
use crate::actors::produce::errand::Errand;
use crate::actors::produce::sequence::Mode;
use crate::base::error::{Error, ErrorKind};
use crate::base::types::TopicPartition;

/// The most that a request adds to a batch and its topic's name.
const FRAMING: usize = 32;

/// What one look at all active partitions found.
struct Round {
    now: Instant,
    starved: bool,
    wake: Option<Instant>,
    to_enrol: Vec<(usize, TopicPartition)>,
}

impl Round {
    /// Whether `at` has come. If not, the sender will wake for it.
    fn reached(&mut self, at: Instant) -> bool {
        if at > self.now {
            self.wake = Some(self.wake.map_or(at, |wake| wake.min(at)));
        }
        at <= self.now
    }
}

impl Sender {
    /// Does all that can be done now, and returns when there may be more.
    pub(super) fn schedule(&mut self, now: Instant) -> Option<Instant> {
        loop {
            let was_halted = self.halt.is_some();
            let mut round = Round {
                now,
                starved: self.shared.pool.is_starved(),
                wake: None,
                to_enrol: Vec::new(),
            };
            for at in 0..self.active.len() {
                self.review(self.active[at], &mut round);
            }
            if !round.to_enrol.is_empty() {
                let _ = self.errands.send(Errand::Enrol(round.to_enrol));
            }
            let mut again = false;
            for route in 0..self.routes.len() {
                again |= self.dispatch(route, now);
            }
            self.active.retain(|index| {
                let partition = registered(&mut self.partitions, *index);
                partition.active =
                    partition.open_since.is_some() || partition.pipeline.oldest().is_some();
                if !partition.active && partition.last_error.take().is_some() {
                    partition.tray.troubled.store(false, Relaxed);
                    partition.backoff.trouble.clear();
                }
                partition.active
            });
            if !again && was_halted == self.halt.is_some() {
                self.workshop.start();
                return round
                    .wake
                    .into_iter()
                    .chain(self.watch_for_silence(now))
                    .min();
            }
        }
    }

    /// Makes a partition a candidate for its broker's next request, if it can be one.
    fn review(&mut self, index: usize, round: &mut Round) {
        self.give_up_on_the_hopeless(index, round);
        if let Some(cause) = self.halt.clone() {
            return self.withdraw_all(index, &for_bystanders(cause));
        }
        let partition = registered(&mut self.partitions, index);
        let waiting = partition.pipeline.waiting().map(|batch| !batch.compressing);
        if waiting.is_none() && partition.open_since.is_none() {
            return;
        }
        if self.mode == Mode::Transactional && partition.membership < Membership::Enrolled {
            if std::mem::replace(&mut partition.membership, Membership::Asked)
                == Membership::Outside
            {
                round
                    .to_enrol
                    .push((index, partition.tray.partition.clone()));
            }
            return;
        }
        if partition.pipeline.needs_identity()
            && !self
                .identity
                .is_some_and(|identity| partition.pipeline.adopt(identity))
        {
            return self.identify();
        }
        let Some(route) = partition.route else {
            return self.shared.cluster.refresh();
        };
        let backing_off = partition.not_before.is_some_and(|at| !round.reached(at));
        if backing_off || !partition.pipeline.has_room() || waiting == Some(false) {
            return;
        }
        let route = &mut self.routes[route];
        route.candidates.push(index);
        match partition.open_since.filter(|_| waiting.is_none()) {
            Some(since) => {
                route.has_lingered |= round.starved || round.reached(since + self.linger)
            }
            None => route.has_sealed = true,
        }
    }

    fn give_up_on_the_hopeless(&mut self, index: usize, round: &mut Round) {
        let timeout = self.delivery_timeout;
        let open_since = self.partition(index).open_since;
        if open_since.is_some_and(|since| round.reached(since + timeout)) {
            self.collect(index, true);
        }
        while let partition = registered(&mut self.partitions, index)
            && partition
                .pipeline
                .oldest()
                .is_some_and(|batch| round.reached(batch.deadline))
            && let Some(lost) = partition.pipeline.expire()
        {
            let timeout = self.shared.limits.delivery_timeout;
            let message = format!("no acknowledgement within delivery.timeout.ms ({timeout:?})");
            let error = partition.explain(Error::new(ErrorKind::Timeout, message));
            self.abandon(index, lost, error);
        }
        while let partition = self.partition(index)
            && let Some(lost) = partition.pipeline.mend()
        {
            let message = "the broker can no longer tell a retry of this batch from a duplicate";
            let error = partition.explain(Error::new(ErrorKind::Broker, message));
            self.abandon(index, lost, error);
        }
    }

    /// Sends one request to a broker, if one is due and there is room. True if another may be.
    fn dispatch(&mut self, index: usize, now: Instant) -> bool {
        let route = &mut self.routes[index];
        let mut candidates = std::mem::take(&mut route.candidates);
        let has_sealed = std::mem::take(&mut route.has_sealed);
        let has_lingered = std::mem::take(&mut route.has_lingered);
        let has_room = route.flights.len() < self.shared.settings.max_in_flight;
        let mut changed = false;
        if !candidates.is_empty() && has_room && route.connecting.is_none() && self.halt.is_none() {
            match route.link.ready() {
                Some(connection) if has_sealed || has_lingered => {
                    changed = self.choose(&mut candidates, has_lingered);
                    if !candidates.is_empty() {
                        self.launch(index, &connection, &mut candidates, now);
                        changed =
                            self.routes[index].flights.len() < self.shared.settings.max_in_flight;
                    }
                }
                Some(_) => {}
                None => {
                    // Closing the connection is the only way a broker can object under acks=0.
                    if route.was_connected {
                        self.shared.cluster.refresh();
                    }
                    route.start_waiting(now);
                    let link = route.link.clone();
                    let connect = async move { link.connection().await };
                    route.connecting = Some(self.shared.cluster.runtime().spawn(connect));
                }
            }
        }
        candidates.clear();
        self.routes[index].candidates = candidates;
        changed
    }

    /// Keeps the candidates that fit in one request. Open batches are sealed only now, so they keep
    /// growing while the broker is busy. True if any was sealed.
    fn choose(&mut self, candidates: &mut Vec<usize>, take_open: bool) -> bool {
        candidates.sort_by_cached_key(|index| self.partitions[*index].as_ref().map(|p| p.served));
        let limit = self.shared.limits.request_bytes;
        let (mut size, mut full, mut sealed) = (0, false, false);
        candidates.retain(|index| {
            if full {
                return false;
            }
            if take_open && self.partition(*index).pipeline.waiting().is_none() {
                self.collect(*index, true);
                sealed = true;
            }
            let partition = self.partition(*index);
            let waiting = partition.pipeline.waiting();
            let Some(batch) = waiting.filter(|batch| !batch.compressing) else {
                return false;
            };
            let more = batch.sealed.size() + partition.tray.partition.topic().len() + FRAMING;
            full = size > 0 && size + more > limit;
            size += more;
            !full
        });
        sealed
    }
}
