//! The task that runs a reader's planner. It never blocks on the slot: vacancy is one wakeup among others.

use std::collections::HashMap;
use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};

use super::budget::Budget;
use super::message::{Chunk, Command};
use super::planner::{AskOrder, Fetched, Order, Planner};
use super::request::{self, Endpoints};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::sync::Sender;
use crate::base::types::TopicPartition;
use crate::client::Client;
use crate::client::cluster::{Cluster, Interest, Link};
use crate::config::ConsumerSettings;

enum Done {
    Fetch {
        broker: i32,
        number: u64,
        reply: Result<(Fetched, Endpoints)>,
    },
    Ask(AskOrder, Vec<Result<i64>>),
}

pub(super) struct Driver {
    cluster: Cluster,
    settings: Arc<ConsumerSettings>,
    budget: Arc<Budget>,
    planner: Planner,
    interests: HashMap<TopicPartition, Interest>,
    /// Each broker's fetch socket, and the last fetch started on it.
    links: HashMap<i32, (Link, Option<AbortHandle>)>,
    running: JoinSet<Done>,
}

impl Driver {
    pub fn new(client: &Client, settings: ConsumerSettings, budget: Arc<Budget>) -> Self {
        let cluster = client.cluster().clone();
        let missing_timeout = client.settings().client.missing_topic_timeout;
        let planner = Planner::new(
            settings.clone(),
            missing_timeout,
            cluster.backoff(),
            budget.clone(),
        );
        let (interests, links, running) = Default::default();
        Self {
            cluster,
            settings: Arc::new(settings),
            budget,
            planner,
            interests,
            links,
            running,
        }
    }

    pub async fn run(
        mut self,
        mut commands: mpsc::UnboundedReceiver<Vec<Command>>,
        mut slot: Sender<Vec<Chunk>>,
    ) {
        let mut metadata = self.cluster.watch();
        let (mut orders, mut wake) = (Vec::new(), None::<Instant>);
        loop {
            let timer = async {
                match wake {
                    Some(at) => tokio::time::sleep_until(at.into()).await,
                    None => pending().await,
                }
            };
            tokio::select! {
                biased;
                commands = commands.recv() => match commands {
                    Some(commands) => self.obey(commands),
                    None => return,
                },
                Some(done) = self.running.join_next() => match done {
                    Ok(done) => self.finish(done),
                    Err(e) if e.is_cancelled() => {}
                    Err(e) => return slot.report_error(Error::new(ErrorKind::Closed, format!("fetching failed: {e}")).fatal()),
                },
                Ok(()) = poll_fn(|cx| slot.poll_vacant(cx)), if self.planner.has_chunks() => {}
                Ok(()) = metadata.changed() => self.planner.handle_metadata(self.cluster.snapshot(), Instant::now()),
                () = self.budget.released.notified() => {}
                () = timer => {}
            }
            // Publishing first frees the broker for its next fetch in the same turn.
            if self.planner.has_chunks()
                && poll_fn(|cx| Poll::Ready(slot.poll_vacant(cx).is_ready())).await
            {
                // Refused only when the reader is gone.
                let _ = slot.try_produce(self.planner.take_chunks());
            }
            if std::mem::take(&mut self.planner.stale) {
                self.cluster.refresh();
            }
            wake = self.planner.poll_orders(Instant::now(), &mut orders);
            orders.drain(..).for_each(|order| self.start(order));
        }
    }

    fn obey(&mut self, commands: Vec<Command>) {
        for command in &commands {
            match command {
                Command::Add { partition, .. } => {
                    self.interests
                        .entry(partition.clone())
                        .or_insert_with(|| self.cluster.track(partition.topic()));
                }
                Command::Remove(_, partition) => drop(self.interests.remove(partition)),
                Command::Pause(..) | Command::Pace => {}
            }
        }
        let now = Instant::now();
        self.planner.handle_metadata(self.cluster.snapshot(), now);
        commands
            .into_iter()
            .for_each(|command| self.planner.handle_command(command, now));
    }

    fn start(&mut self, order: Order) {
        let (cluster, settings) = (self.cluster.clone(), self.settings.clone());
        match order {
            Order::Fetch(order) => {
                let (link, last) = self
                    .links
                    .entry(order.broker)
                    .or_insert_with(|| (cluster.link(order.broker), None));
                let link = link.clone();
                *last = Some(self.running.spawn(async move {
                    let reply = request::fetch(&cluster, &link, &settings, &order).await;
                    Done::Fetch {
                        broker: order.broker,
                        number: order.number,
                        reply,
                    }
                }));
            }
            Order::Ask(order) => drop(self.running.spawn(async move {
                let answers = request::ask(&cluster, settings.isolation, &order).await;
                Done::Ask(order, answers)
            })),
            Order::Abandon(broker) => {
                if let Some((_, Some(fetch))) = self.links.remove(&broker) {
                    fetch.abort();
                }
            }
        }
    }

    fn finish(&mut self, done: Done) {
        // Metadata goes first, so that an answer about a topic that has been re-created is dropped.
        let now = Instant::now();
        self.planner.handle_metadata(self.cluster.snapshot(), now);
        match done {
            Done::Ask(order, answers) => self.planner.handle_answers(order, answers, now),
            Done::Fetch {
                broker,
                number,
                reply,
            } => {
                let (reply, endpoints) = match reply {
                    Ok((reply, endpoints)) => (Ok(reply), endpoints),
                    Err(error) => (Err(error), Endpoints::new()),
                };
                self.planner.handle_fetched(broker, number, reply, now);
                for (partition, leader, epoch) in self.planner.hints.drain(..) {
                    self.cluster
                        .hint(&partition, leader, epoch, endpoints.get(&leader).cloned());
                }
            }
        }
    }
}
