//! Decides what to ask of which broker, and sorts the replies into chunks. No I/O.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::budget::{Budget, Credit};
use super::cursor::{Cursor, Need, Question};
use super::gauge::Marks;
use super::message::{Chunk, Command, Generation, Item};
use super::session::{FetchSession, SessionChanges, Want};
use super::survey::{Survey, report_leaderless};
use crate::base::error::{ErrorCode, Result};
use crate::base::types::TopicPartition;
use crate::client::backoff::Backoff;
use crate::client::cluster::ClusterSnapshot;
use crate::config::ConsumerSettings;

/// A long poll blocks its socket, so it is kept short while another partition may soon want it.
const WAIT_BESIDE_LOOKUP: Duration = Duration::from_millis(10);
const WAIT_BESIDE_HELD: Duration = Duration::from_millis(50);
/// Past this, a new connection is quicker for a new partition than waiting the long poll out.
const WORTH_ABANDONING: Duration = Duration::from_millis(600);
/// The least time between fetches that bring nothing, whatever the broker does with `max_wait`.
const EMPTY_FETCH_GAP: Duration = Duration::from_millis(5);

pub(super) enum Order {
    Fetch(FetchOrder),
    Ask(AskOrder),
    /// Give up the fetch in flight to this broker, and its socket.
    Abandon(i32),
}

pub(super) struct FetchOrder {
    pub broker: i32,
    pub number: u64,
    pub changes: SessionChanges,
    /// Whether every partition in the session has a topic id.
    pub has_ids: bool,
    /// Whether to give our rack.
    pub accepts_followers: bool,
    pub max_bytes: usize,
    pub wait: Duration,
}

/// Questions of one kind for one leader.
pub(super) struct AskOrder {
    pub broker: i32,
    pub number: u64,
    pub questions: Vec<Asked>,
}

pub(super) struct Asked {
    pub generation: Generation,
    pub partition: TopicPartition,
    pub leader_epoch: i32,
    pub question: Question,
    pub position: Option<i64>,
}

/// A Fetch reply without a session error.
pub(super) struct Fetched {
    pub session_id: i32,
    pub throttled: bool,
    pub partitions: Vec<FetchedPartition>,
}

pub(super) struct FetchedPartition {
    /// Newer versions give only the topic's id, and older ones only its name.
    pub topic: TopicRef,
    pub number: i32,
    pub code: ErrorCode,
    pub marks: Marks,
    pub follower: Option<i32>,
    /// A new leader and its epoch (KIP-951).
    pub hint: Option<(i32, i32)>,
    pub records: Bytes,
    pub aborted: Vec<(i64, i64)>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum TopicRef {
    Id(uuid::Uuid),
    Name(String),
}

#[derive(Default)]
struct Broker {
    session: FetchSession,
    flight: Option<Flight>,
    /// Its last frame waits for the slot. Fetching only its other partitions meanwhile could
    /// park the socket in a long poll while the busy ones wait.
    unpublished: bool,
    not_before: Option<Instant>,
}

struct Flight {
    number: u64,
    sent: Instant,
    wait: Duration,
    credit: Credit,
    /// Everything in the session, whether it was sent this time or not, by generation.
    wanted: Vec<(Generation, TopicPartition, Want)>,
}

/// One broker's partitions at one moment.
#[derive(Default)]
struct Demand {
    wanted: Vec<(Generation, TopicPartition, Want)>,
    wait: Option<Duration>,
}

/// Call the `handle_*` methods as things happen, then `take_chunks` if the slot is empty, then
/// `poll_orders`, and again at the time that it returns.
pub(super) struct Planner {
    settings: ConsumerSettings,
    missing_timeout: Duration,
    backoff: Backoff,
    budget: Arc<Budget>,
    snapshot: Arc<ClusterSnapshot>,
    cursors: BTreeMap<Generation, Cursor>,
    brokers: HashMap<i32, Broker>,
    survey: Survey,
    paced: bool,
    turn: u64,
    /// Set when the metadata looks out of date.
    pub stale: bool,
    /// Leaders that replies have named, with their epochs.
    pub hints: Vec<(TopicPartition, i32, i32)>,
}

impl Planner {
    pub fn new(
        settings: ConsumerSettings,
        missing_timeout: Duration,
        backoff: Backoff,
        budget: Arc<Budget>,
    ) -> Self {
        let (snapshot, cursors, brokers, hints) = Default::default();
        Self {
            settings,
            missing_timeout,
            backoff,
            budget,
            snapshot,
            cursors,
            brokers,
            survey: Survey::default(),
            paced: false,
            turn: 0,
            stale: false,
            hints,
        }
    }

    pub fn handle_command(&mut self, command: Command, now: Instant) {
        match command {
            Command::Add {
                generation,
                replaces,
                partition,
                assignment,
                gauge,
            } => {
                let policy = self.settings.offset_reset;
                let mut cursor =
                    Cursor::new(partition, assignment, policy, gauge, self.backoff.clone());
                if let Some(old) = replaces.and_then(|old| self.cursors.remove(&old)) {
                    (cursor.served, cursor.batch_bytes) = (old.served, old.batch_bytes);
                }
                cursor.handle_metadata(&self.snapshot, now, self.missing_timeout);
                self.stale |= cursor.leader.is_none();
                self.cursors.insert(generation, cursor);
            }
            Command::Remove(generation, _) => drop(self.cursors.remove(&generation)),
            Command::Pause(generation, paused) => {
                if let Some(cursor) = self.cursors.get_mut(&generation) {
                    cursor.paused = paused;
                }
            }
            Command::Pace => self.paced = true,
        }
    }

    pub fn handle_metadata(&mut self, snapshot: Arc<ClusterSnapshot>, now: Instant) {
        if Arc::ptr_eq(&snapshot, &self.snapshot) {
            return;
        }
        for cursor in self.cursors.values_mut() {
            cursor.handle_metadata(&snapshot, now, self.missing_timeout);
            self.stale |= cursor.leader.is_none() && cursor.need() != Need::Nothing;
        }
        self.snapshot = snapshot;
    }

    pub fn handle_answers(&mut self, order: AskOrder, answers: Vec<Result<i64>>, now: Instant) {
        for (asked, answer) in order.questions.into_iter().zip(answers) {
            let Some(cursor) = self.cursors.get_mut(&asked.generation) else {
                continue;
            };
            if asked.question == Question::End {
                cursor.surveying = false;
                match answer {
                    Ok(end) => cursor.gauge.0.lock().handle_end(end, now),
                    Err(_) => self.stale = true,
                }
            } else if cursor.asking == Some(order.number) {
                self.stale |= answer.is_err();
                cursor.handle_answer(asked.question, answer, now);
            }
        }
    }

    pub fn handle_fetched(&mut self, id: i32, number: u64, reply: Result<Fetched>, now: Instant) {
        let Some(broker) = self.brokers.get_mut(&id) else {
            return;
        };
        let Some(flight) = broker.flight.take_if(|flight| flight.number == number) else {
            return;
        };
        // A cursor that was moved, reset or rerouted meanwhile has no use for the reply.
        let current = |cursor: &&mut Cursor, want: &Want| {
            cursor.need() == Need::Fetch(want.offset)
                && (cursor.topic_id, cursor.leader_epoch) == (want.topic_id, want.leader_epoch)
        };
        let reply = match reply {
            Ok(reply) => reply,
            Err(error) => {
                broker.session.lost();
                self.stale = true;
                for (generation, _, want) in &flight.wanted {
                    if let Some(cursor) = self
                        .cursors
                        .get_mut(generation)
                        .filter(|cursor| current(cursor, want))
                    {
                        cursor.handle_failure(error.clone(), now);
                    }
                }
                return;
            }
        };

        broker.session.accepted(reply.session_id);
        let credit = Arc::new(
            flight
                .credit
                .settle(reply.partitions.iter().map(|p| p.records.len()).sum()),
        );
        let by_id = matches!(
            reply.partitions.first(),
            Some(FetchedPartition {
                topic: TopicRef::Id(_),
                ..
            })
        );
        let mut answers: HashMap<_, _> = reply
            .partitions
            .into_iter()
            .map(|p| ((p.topic.clone(), p.number), p))
            .collect();
        let mut moved = false;
        for (generation, partition, want) in flight.wanted {
            let topic = if by_id {
                TopicRef::Id(want.topic_id)
            } else {
                TopicRef::Name(partition.topic().into())
            };
            let answer = answers.remove(&(topic, partition.partition()));
            let Some(marks) = broker.session.marks(&partition) else {
                continue;
            };
            if let Some(answer) = &answer {
                *marks = (answer.code == ErrorCode::NONE && answer.marks.high_watermark >= 0)
                    .then_some(answer.marks);
            }
            let Some(cursor) = self
                .cursors
                .get_mut(&generation)
                .filter(|cursor| current(cursor, &want))
            else {
                continue;
            };
            // A throttled reply is empty whatever the log holds.
            if let Some(marks) = marks.filter(|_| answer.is_some() || !reply.throttled) {
                let isolation = self.settings.isolation;
                cursor.gauge.0.lock().handle_marks(marks, isolation, now);
            }
            let Some(answer) = answer else { continue };
            if answer.code != ErrorCode::NONE {
                self.hints.extend(
                    answer
                        .hint
                        .map(|(leader, epoch)| (partition, leader, epoch)),
                );
                self.stale = true;
                cursor.handle_fetch_error(answer.code, id, now);
            } else if let Some(follower) = answer.follower.filter(|follower| *follower != id) {
                cursor.handle_redirect(follower, now);
            } else if cursor.handle_records(want.offset, answer.records, answer.aborted, &credit) {
                self.turn += 1;
                cursor.served = self.turn;
                moved = true;
            }
        }
        broker.unpublished |= moved;
        broker.not_before = (!moved).then(|| flight.sent + EMPTY_FETCH_GAP);
    }

    pub fn has_chunks(&self) -> bool {
        self.cursors
            .values()
            .any(|cursor| !cursor.outbox.is_empty())
    }

    pub fn take_chunks(&mut self) -> Vec<Chunk> {
        let chunks = self.cursors.iter_mut().flat_map(|(&generation, cursor)| {
            cursor
                .outbox
                .drain(..)
                .map(move |item| Chunk { generation, item })
        });
        chunks.collect()
    }

    /// Adds what can start now to `orders`, and says when to look again if nothing else happens.
    pub fn poll_orders(&mut self, now: Instant, orders: &mut Vec<Order>) -> Option<Instant> {
        let round = self.survey.begin(now);
        report_leaderless(self.cursors.values_mut(), &self.snapshot, now);
        let mut wake = self.survey.due().filter(|_| !self.cursors.is_empty());
        let mut not_yet = |at: Option<Instant>| {
            let at = at.filter(|at| *at > now);
            wake = wake.into_iter().chain(at).min();
            at.is_some()
        };
        let allowance = self
            .paced
            .then(|| self.budget.allowance(self.cursors.len()));
        let mut demands = BTreeMap::<i32, Demand>::new();
        let mut asks = HashMap::new();
        let mut unpublished = false;
        self.turn += 1;

        for (&generation, cursor) in &mut self.cursors {
            unpublished |= cursor
                .outbox
                .iter()
                .any(|item| matches!(item, Item::Data(_)));
            let (need, Some(leader), Some(replica)) =
                (cursor.need(), cursor.leader, cursor.replica(now))
            else {
                continue;
            };
            let mut ask = |cursor: &Cursor, question: Question| {
                let alike = asks.entry((leader, std::mem::discriminant(&question)));
                alike.or_insert_with(Vec::new).push(Asked {
                    generation,
                    partition: cursor.partition.clone(),
                    leader_epoch: cursor.leader_epoch,
                    question,
                    position: cursor.offset(),
                });
            };
            if round.is_some_and(|last| cursor.gauge.0.lock().end_at < last)
                && !std::mem::replace(&mut cursor.surveying, true)
            {
                ask(cursor, Question::End);
            }
            if need == Need::Nothing {
                continue;
            }
            let demand = demands.entry(replica).or_default();
            let mut shorten = |wait: Duration| {
                demand.wait = Some(demand.wait.map_or(wait, |other| other.min(wait)))
            };
            if not_yet(cursor.not_before) {
                shorten(WAIT_BESIDE_HELD);
            } else if let Need::Ask(question) = need {
                shorten(WAIT_BESIDE_LOOKUP);
                if cursor.asking.is_none() {
                    cursor.asking = Some(self.turn);
                    ask(cursor, question);
                }
            } else if cursor.paused
                || allowance.is_some_and(|bytes| cursor.gauge.0.lock().backlog >= bytes)
            {
                shorten(WAIT_BESIDE_HELD);
            } else if let Need::Fetch(offset) = need {
                let paced = allowance.map_or(usize::MAX, |bytes| {
                    bytes.max(cursor.batch_bytes + cursor.batch_bytes / 16)
                });
                let max_bytes = self.settings.partition_fetch_bytes.min(paced);
                let want = Want {
                    topic_id: cursor.topic_id,
                    offset,
                    leader_epoch: cursor.leader_epoch,
                    max_bytes,
                };
                demand
                    .wanted
                    .push((generation, cursor.partition.clone(), want));
            }
        }
        let number = self.turn;
        orders.extend(asks.into_iter().map(|((broker, _), questions)| {
            Order::Ask(AskOrder {
                broker,
                number,
                questions,
            })
        }));

        // Brokers that we have left keep no reservation, or they could hold it until they time out.
        for (id, broker) in &mut self.brokers {
            broker.unpublished &= unpublished;
            let demand = demands.get(id);
            let blocks = |flight: &mut Flight| match demand {
                Some(demand) => {
                    flight.sent + flight.wait > now + WORTH_ABANDONING && !flight.covers(demand)
                }
                None => now > flight.sent + flight.wait + WORTH_ABANDONING,
            };
            if broker.flight.take_if(blocks).is_some() {
                broker.session.lost();
                orders.push(Order::Abandon(*id));
            }
        }

        let active = demands.len();
        for (id, Demand { mut wanted, wait }) in demands {
            let broker = self.brokers.entry(id).or_default();
            if wanted.is_empty()
                || broker.flight.is_some()
                || broker.unpublished
                || not_yet(broker.not_before)
            {
                continue;
            }
            let Some(credit) = self.budget.reserve(active, self.settings.fetch_max_bytes) else {
                continue;
            };
            let wait = wait
                .unwrap_or(Duration::from_secs(3600))
                .min(self.settings.fetch_max_wait);
            wanted.sort_by_cached_key(|(generation, ..)| self.cursors[generation].served);
            let changes = broker
                .session
                .changes(wanted.iter().map(|(_, partition, want)| (partition, *want)));
            let has_ids = wanted.iter().all(|(.., want)| !want.topic_id.is_nil());
            orders.push(Order::Fetch(FetchOrder {
                broker: id,
                number,
                changes,
                has_ids,
                accepts_followers: (wanted.iter())
                    .all(|(generation, ..)| self.cursors[generation].accepts_follower(now)),
                max_bytes: credit.bytes(),
                wait,
            }));
            broker.flight = Some(Flight {
                number,
                sent: now,
                wait,
                credit,
                wanted,
            });
        }
        wake
    }
}

impl Flight {
    fn covers(&self, demand: &Demand) -> bool {
        let flying: HashSet<_> = self
            .wanted
            .iter()
            .map(|(generation, ..)| generation)
            .collect();
        demand
            .wanted
            .iter()
            .all(|(generation, ..)| flying.contains(generation))
    }
}
