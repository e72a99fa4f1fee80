//! The task that takes batches from the trays and sees each through to its result.

mod compress;
mod failure;
mod reply;
mod request;
mod retire;
mod rework;
mod route;
mod schedule;

use std::collections::VecDeque;
use std::future::{Future, poll_fn};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use kafka_protocol::messages::{InitProducerIdRequest, TransactionalId};
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use self::compress::Workshop;
use self::retire::Retired;
use self::route::Route;
use super::errand::Errand;
use super::receipt::BatchOutcome;
use super::sequence::{Mode, Origin, Pipeline, ProducerEpoch};
use super::session::brief_backoff;
use super::shared::{AfterDrain, Command, Shared};
use super::tray::{Filled, Tray};
use crate::base::error::{Error, Result};
use crate::base::runtime::{Task, after};
use crate::base::types::Compression;
use crate::client::Client;
use crate::client::backoff::Backoff;
use crate::client::cluster::Cluster;
use crate::protocol::record::Sealed;

/// Idle buffers go back to the allocator this often, or a trickle would keep those of a backlog.
const TRIM_EVERY: Duration = Duration::from_secs(5);

pub(super) struct Sender {
    shared: Arc<Shared>,
    mode: Mode,
    origin: Origin,
    linger: Duration,
    delivery_timeout: Duration,
    request_timeout: Duration,
    brief: Backoff,
    /// Of the last snapshot that the partitions have followed.
    revision: u64,
    retired: Retired,
    /// When failed records were last logged.
    warned: Option<Instant>,
    /// By tray index; made when a tray first has records.
    partitions: Vec<Option<Box<Partition>>>,
    /// The partitions with unresolved records.
    active: Vec<usize>,
    routes: Vec<Route>,
    workshop: Workshop,
    /// Batches are numbered as they arrive, and each drain waits for all below its number.
    arrivals: u64,
    launches: u64,
    drains: VecDeque<(u64, AfterDrain)>,
    /// The producer id outside transactions, and the request for one.
    identity: Option<ProducerEpoch>,
    identifying: Option<Task<Result<ProducerEpoch>>>,
    errands: mpsc::UnboundedSender<Errand>,
    /// That of the present transaction.
    transactional_id: Option<TransactionalId>,
    produce_version_cap: i16,
    /// Why nothing more may be sent.
    halt: Option<Error>,
    trim_at: Option<Instant>,
    stop: Option<(Error, oneshot::Sender<()>)>,
    /// Empty between uses.
    collected: Vec<Filled>,
}

struct Partition {
    tray: Arc<Tray>,
    pipeline: Pipeline<Outgoing>,
    /// When the tray's open batch was opened, as far as we have heard.
    open_since: Option<Instant>,
    active: bool,
    /// Batches that are being compressed, expired ones included.
    in_workshop: usize,
    /// The number of the last request that it was in.
    served: u64,
    topic_id: Uuid,
    /// An index into the routes.
    route: Option<usize>,
    membership: Membership,
    backoff: Backoff,
    brief: Backoff,
    not_before: Option<Instant>,
    /// To explain a timeout.
    last_error: Option<Error>,
}

/// A partition's place in the present transaction.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Membership {
    Outside,
    Asked,
    Enrolled,
    Written,
}

struct Outgoing {
    sealed: Sealed,
    outcome: Arc<BatchOutcome>,
    arrival: u64,
    deadline: Instant,
    compressing: bool,
    /// Attempts that have failed.
    failures: usize,
}

impl Outgoing {
    /// Frees the buffer first, so that whoever hears the outcome finds the producer at rest.
    fn release(self) -> Arc<BatchOutcome> {
        self.outcome
    }
}

impl Sender {
    pub fn new(
        client: &Client,
        shared: Arc<Shared>,
        errands: mpsc::UnboundedSender<Errand>,
        mode: Mode,
        origin: Origin,
    ) -> Self {
        // Settings may say "for ever", which cannot be added to an instant.
        let bounded = |duration| after(duration).saturating_duration_since(Instant::now());
        let mut sender = Self {
            mode,
            origin,
            linger: bounded(shared.limits.linger),
            delivery_timeout: bounded(shared.limits.delivery_timeout),
            request_timeout: client.settings().client.request_timeout,
            brief: brief_backoff(&client.settings().client),
            revision: shared.cluster.snapshot().revision,
            retired: Retired::new(client.settings().client.metadata_max_age, origin),
            warned: None,
            partitions: Vec::new(),
            active: Vec::new(),
            routes: Vec::new(),
            workshop: Workshop::new(shared.clone()),
            arrivals: 0,
            launches: 0,
            drains: VecDeque::new(),
            identity: None,
            identifying: None,
            errands,
            transactional_id: None,
            produce_version_cap: i16::MAX,
            halt: None,
            trim_at: None,
            stop: None,
            collected: Vec::new(),
            shared,
        };
        if mode == Mode::Idempotent {
            sender.identify();
        }
        sender
    }

    pub async fn run(mut self) {
        let shared = self.shared.clone();
        let mut metadata = shared.cluster.watch();
        let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
        let (mut wake, mut only_mail) = (None, false);
        loop {
            let had_commands = self.read_inbox();
            if self.stop.is_some() {
                return;
            }
            // New batches cannot go anywhere before a reply, and expire after those already timed.
            if only_mail && !had_commands && wake.is_some() && self.is_saturated() {
                self.workshop.start();
            } else {
                let now = Instant::now();
                let next = self.schedule(now);
                let wakes = [self.rest(now, next), self.sweep(now)];
                wake = wakes.into_iter().flatten().min();
            }
            only_mail = false;
            // Waking early is harmless, so the timer is moved only when it is too late or spent.
            if let Some(wake) = wake
                && (timer.is_elapsed() || wake < timer.deadline().into_std())
            {
                timer.as_mut().reset(wake.into());
            }
            tokio::select! {
                biased;
                Ok(()) = metadata.changed() => self.follow_metadata(),
                () = poll_fn(|cx| self.poll_results(cx)) => {}
                () = &mut timer, if wake.is_some() => {}
                () = shared.wake.notified() => only_mail = true,
            }
        }
    }

    /// Whether every broker in use has all the requests that it may have.
    fn is_saturated(&self) -> bool {
        let limit = self.shared.settings.max_in_flight;
        let is_full = |route: &Route| route.flights.len() >= limit;
        self.halt.is_none() && !self.routes.is_empty() && self.routes.iter().all(is_full)
    }

    /// True if there were commands.
    fn read_inbox(&mut self) -> bool {
        let (trays, commands) = {
            let mut inbox = self.shared.inbox.lock();
            inbox.watching = true;
            self.halt = inbox.gate.halt();
            (
                std::mem::take(&mut inbox.trays),
                std::mem::take(&mut inbox.commands),
            )
        };
        for tray in trays {
            let index = tray.index;
            self.register(tray);
            self.collect(index, false);
        }
        let had_commands = !commands.is_empty();
        for command in commands {
            self.obey(command);
        }
        had_commands
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Drain(then) => {
                self.seal_all();
                self.drains.push_back((self.arrivals, then));
            }
            Command::Enrolled(trays, id, enrolment) => {
                self.transactional_id = Some(id);
                self.produce_version_cap = enrolment.version_cap(12);
                self.retired.keep_only(enrolment.identity);
                for index in trays {
                    let partition = self.partition(index);
                    partition.membership = Membership::Enrolled;
                    partition.pipeline.adopt(enrolment.identity);
                }
            }
            Command::TransactionEnded => {
                for partition in self.partitions.iter_mut().flatten() {
                    partition.membership = Membership::Outside;
                    partition.not_before = None;
                }
            }
            // A second closer waits in the inbox until the failures have been counted.
            again @ Command::Stop(..) if self.stop.is_some() => {
                self.shared.inbox.lock().commands.push(again)
            }
            Command::Stop(cause, done) => self.stop = Some((cause, done)),
        }
    }

    /// Ends the drains that are complete, and says when to wake if nothing else happens.
    fn rest(&mut self, now: Instant, mut wake: Option<Instant>) -> Option<Instant> {
        if !self.drains.is_empty() {
            let active = self
                .active
                .iter()
                .filter_map(|i| self.partitions[*i].as_ref());
            let oldest = active
                .filter_map(|p| Some(p.pipeline.oldest()?.arrival))
                .min();
            let oldest = oldest.unwrap_or(u64::MAX);
            while let Some((_, then)) = self.drains.pop_front_if(|(below, _)| *below <= oldest) {
                match then {
                    AfterDrain::Reply(done) => drop(done.send(())),
                    AfterDrain::Run(errand) => drop(self.errands.send(errand)),
                }
            }
        }
        if self.trim_at.is_some_and(|at| at <= now) {
            // Buffers that are in use come back later.
            self.trim_at = (!self.active.is_empty()).then(|| now + TRIM_EVERY);
            self.shared.pool.trim();
            self.workshop.trim();
        }
        if self.active.is_empty() {
            wake = self.trim_at;
        }
        let soon = now + self.linger;
        let mut inbox = self.shared.inbox.lock();
        if !inbox.trays.is_empty() {
            wake = Some(wake.map_or(soon, |wake| wake.min(soon)));
            if self.linger.is_zero() {
                self.shared.wake.notify_one();
            }
        }
        inbox.watching = !self.linger.is_zero() && wake.is_some_and(|wake| wake <= soon);
        wake
    }

    fn poll_results(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut progress = false;
        for route in 0..self.routes.len() {
            while let Some(flight) = self.routes[route].flights.front_mut()
                && let Poll::Ready(reply) = flight.reply.as_mut().poll(cx)
                && let Some(flight) = self.routes[route].flights.pop_front()
            {
                self.settle(route, flight.batches, reply);
                progress = true;
            }
            if let Some(result) = poll_task(&mut self.routes[route].connecting, cx) {
                match result {
                    Ok(_) => self.routes[route].was_connected = true,
                    Err(error) => self.hinder(&error, |partition| partition.route == Some(route)),
                }
                progress = true;
            }
        }
        if let Some(result) = poll_task(&mut self.identifying, cx) {
            match result {
                Ok(identity) => self.identity = Some(identity),
                Err(error) => self.hinder(&error, |partition| partition.pipeline.needs_identity()),
            }
            progress = true;
        }
        while let Poll::Ready(done) = self.workshop.poll_done(cx) {
            match done {
                Ok(batches) => self.take_compressed(batches),
                Err(error) => drop(self.shared.fail(error)),
            }
            progress = true;
        }
        if progress {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    fn identify(&mut self) {
        if self.identifying.is_none() {
            let request = request_identity(self.shared.cluster.clone());
            self.identifying = Some(self.shared.cluster.runtime().spawn(request));
        }
    }

    /// Something that the chosen partitions wait for has failed, before any attempt of theirs.
    fn hinder(&mut self, error: &Error, chosen: impl Fn(&Partition) -> bool) {
        for index in self.active.clone() {
            let partition = self.partition(index);
            if !chosen(partition) {
                continue;
            }
            partition.note_failure(error.clone());
            if !error.is_retriable() {
                self.withdraw_all(index, error);
            }
        }
    }

    fn register(&mut self, tray: Arc<Tray>) {
        let index = tray.index;
        if self.partitions.len() <= index {
            self.partitions.resize_with(index + 1, || None);
        }
        if self.partitions[index].is_none() {
            let (pipeline, topic_id) = (self.retired.take(&tray.partition))
                .unwrap_or_else(|| (Pipeline::new(self.mode, self.origin), Uuid::nil()));
            self.partitions[index] = Some(Box::new(Partition {
                tray,
                pipeline,
                open_since: None,
                active: false,
                in_workshop: 0,
                served: 0,
                topic_id,
                route: None,
                membership: Membership::Outside,
                backoff: self.shared.cluster.backoff(),
                brief: self.brief.clone(),
                not_before: None,
                last_error: None,
            }));
            self.reroute(index);
        }
    }

    fn partition(&mut self, index: usize) -> &mut Partition {
        registered(&mut self.partitions, index)
    }

    /// Queues the tray's filled batches, and with `seal` its open one too.
    fn collect(&mut self, index: usize, seal: bool) {
        let partition = registered(&mut self.partitions, index);
        partition.open_since = partition
            .tray
            .collect(&self.shared.pool, seal, &mut self.collected);
        if !std::mem::replace(&mut partition.active, true) {
            self.active.push(index);
        }
        let compressing = self.shared.settings.compression != Compression::None;
        let mut collected = std::mem::take(&mut self.collected);
        for filled in collected.drain(..) {
            let batch = Outgoing {
                sealed: filled.sealed,
                outcome: filled.outcome,
                arrival: self.arrivals,
                deadline: filled.opened + self.delivery_timeout,
                compressing,
                failures: 0,
            };
            self.arrivals += 1;
            self.trim_at.get_or_insert(filled.opened + TRIM_EVERY);
            let ticket = self
                .partition(index)
                .pipeline
                .push(batch.sealed.count, batch);
            if compressing {
                self.compress(index, ticket);
            }
        }
        self.collected = collected;
    }

    fn seal_all(&mut self) {
        for at in 0..self.active.len() {
            self.collect(self.active[at], true);
        }
    }
}

fn registered(partitions: &mut [Option<Box<Partition>>], index: usize) -> &mut Partition {
    partitions[index]
        .as_mut()
        .expect("indexes come only from registered trays")
}

fn poll_task<T>(task: &mut Option<Task<Result<T>>>, cx: &mut Context<'_>) -> Option<Result<T>> {
    let Poll::Ready(result) = Pin::new(task.as_mut()?).poll(cx) else {
        return None;
    };
    *task = None;
    Some(result.flatten())
}

async fn request_identity(cluster: Cluster) -> Result<ProducerEpoch> {
    const ACTION: &str = "get a producer id for idempotence";
    let attempt = || async {
        let request = |_| InitProducerIdRequest::default().with_transactional_id(None);
        let reply = cluster.ask_any(request).await?;
        Error::check(reply.error_code, ACTION)?;
        Ok(ProducerEpoch {
            id: reply.producer_id.0,
            epoch: reply.producer_epoch,
        })
    };
    cluster.retry(ACTION, attempt).await
}
