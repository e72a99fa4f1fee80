//! One broker's socket, the session on it, and its replies.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use kafka_protocol::messages::share_fetch_response::PartitionData;
use kafka_protocol::messages::{ShareAcknowledgeResponse, ShareFetchResponse};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::locks::{Place, Term};
use super::session::{Errand, FIRST_WITH_RENEWALS, Places, Session};
use super::shared::{Arrival, Run, State};
use crate::actors::fetch::Credit;
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::client::backoff::Backoff;
use crate::client::cluster::Cluster;
use crate::client::net::Connection;
use crate::protocol::record::BatchStream;

pub(super) const FETCH: &str = "fetch from a share group";
const ACKNOWLEDGE: &str = "acknowledge records";

pub(super) type Call = BoxFuture<'static, (i32, Result<Reply>)>;

pub(super) enum Reply {
    Connected(Connection),
    Fetched(ShareFetchResponse, Credit),
    Acknowledged(ShareAcknowledgeResponse),
}

pub(super) struct Line {
    broker: i32,
    pub open: Option<(Connection, Session)>,
    /// The partitions to fetch from it.
    pub wanted: Places,
    /// How many records the call that is under way asks for.
    pub asking: Option<usize>,
    pub sent: Instant,
    pub not_before: Instant,
    backoff: Backoff,
}

/// What a reply said of the partitions that it was to fetch.
pub(super) type Standings = Vec<(Place, Result<()>)>;

impl Line {
    pub fn new(cluster: &Cluster, broker: i32, now: Instant) -> Self {
        Self {
            broker,
            open: None,
            wanted: Places::new(),
            asking: None,
            sent: now,
            not_before: now,
            backoff: cluster.backoff(),
        }
    }

    /// Always on a new socket: closing the old one is what makes the broker release its locks.
    pub fn connect(&mut self, cluster: &Cluster) -> Call {
        let link = cluster.link(self.broker);
        self.call(
            0,
            async move { link.connection().await.map(Reply::Connected) },
        )
    }

    /// A fetch comes with its credit.
    pub fn start(&mut self, errand: Errand, credit: Option<Credit>) -> Option<Call> {
        let (connection, session) = self.open.as_ref()?;
        Some(match errand {
            Errand::Fetch(request) => {
                let (wait, credit) = (Duration::from_millis(request.max_wait_ms as u64), credit?);
                let reply = connection.send(&request, session.version(), wait);
                let fetch = async move { Ok(Reply::Fetched(reply?.await?, credit)) };
                self.call(request.max_records as usize, fetch)
            }
            Errand::Acknowledge(request) => {
                let reply = connection.send(&request, session.version(), Duration::ZERO);
                self.call(0, async move { reply?.await.map(Reply::Acknowledged) })
            }
        })
    }

    fn call(
        &mut self,
        records: usize,
        reply: impl Future<Output = Result<Reply>> + Send + 'static,
    ) -> Call {
        let broker = self.broker;
        (self.asking, self.sent) = (Some(records), Instant::now());
        reply.map(move |reply| (broker, reply)).boxed()
    }

    pub fn handle_fetched(
        &mut self,
        reply: ShareFetchResponse,
        credit: Credit,
        state: &mut State,
        now: Instant,
    ) -> Result<Standings> {
        Error::check_said(reply.error_code, reply.error_message.as_deref(), FETCH)?;
        let term = Term::new(reply.acquisition_lock_timeout_ms, self.sent, now);
        let parts = reply.responses.into_iter().flat_map(|topic| {
            let id = topic.topic_id;
            topic.partitions.into_iter().map(move |part| (id, part))
        });
        let parts = Vec::from_iter(parts);
        let answers = parts.iter().map(|(id, part)| {
            let answer = (part.acknowledge_error_code, &part.acknowledge_error_message);
            ((*id, part.partition_index), answer)
        });
        self.handle_answers(answers.collect(), term, state, now);

        let sizes = parts.iter().filter_map(|(_, part)| part.records.as_ref());
        let credit = Arc::new(credit.settle(sizes.map(|records| records.len()).sum()));
        let mut standings = Standings::new();
        for (id, part) in parts {
            let session = self.open.as_ref().map(|(_, session)| session);
            let Some(place) = session.and_then(|it| it.place(id, part.partition_index)) else {
                continue;
            };
            let action = format_args!("fetch from {}", place.partition);
            let standing =
                Error::check_said(part.error_code, part.error_message.as_deref(), action);
            standings.push((place.clone(), standing));
            let runs = self.lock(place, &part, term, state)?;
            if !runs.is_empty() {
                state.end_demand(now);
                state.arrivals.push_back(Arrival {
                    partition: place.partition.clone(),
                    stream: BatchStream::new(part.records.unwrap_or_default(), Vec::new()),
                    runs,
                    _credit: credit.clone(),
                });
            }
        }
        Ok(standings)
    }

    fn lock(
        &self,
        place: &Place,
        part: &PartitionData,
        term: Term,
        state: &mut State,
    ) -> Result<VecDeque<Run>> {
        let mut acquired = Vec::from_iter(&part.acquired_records);
        acquired.sort_unstable_by_key(|run| run.first_offset);
        let edges = acquired.iter().flat_map(|run| {
            [
                run.first_offset,
                run.last_offset,
                run.last_offset.saturating_add(1),
            ]
        });
        if ![0]
            .into_iter()
            .chain(edges)
            .chain([i64::MAX - 1])
            .is_sorted()
        {
            let message = format!("the records locked in {} overlap", place.partition);
            return Err(Error::new(ErrorKind::Protocol, message));
        }
        let is_renewable = |(_, session): &(_, Session)| session.version() >= FIRST_WITH_RENEWALS;
        let is_renewable = self.open.as_ref().is_some_and(is_renewable);
        let runs = acquired.into_iter().map(|run| {
            let (offsets, at) = (run.first_offset..run.last_offset + 1, (place, self.broker));
            Run {
                grant: state.locks.grant(at, offsets.clone(), term, is_renewable),
                offsets,
                delivery_count: run.delivery_count.max(1) as u16,
            }
        });
        Ok(runs.collect())
    }

    pub fn handle_acknowledged(
        &mut self,
        reply: &ShareAcknowledgeResponse,
        state: &mut State,
        now: Instant,
    ) -> Result<()> {
        Error::check_said(
            reply.error_code,
            reply.error_message.as_deref(),
            ACKNOWLEDGE,
        )?;
        let answers = reply.responses.iter().flat_map(|topic| {
            topic.partitions.iter().map(|part| {
                let answer = (part.error_code, &part.error_message);
                ((topic.topic_id, part.partition_index), answer)
            })
        });
        let term = Term::new(reply.acquisition_lock_timeout_ms, self.sent, now);
        self.handle_answers(answers.collect(), term, state, now);
        Ok(())
    }

    fn handle_answers(
        &mut self,
        answers: HashMap<(Uuid, i32), (i16, &Option<StrBytes>)>,
        term: Term,
        state: &mut State,
        now: Instant,
    ) {
        let unanswered = (ErrorCode::UNKNOWN_TOPIC_ID.get(), &None);
        let setback = state.locks.handle_answer(self.broker, term, |place| {
            let answer = answers.get(&place.key());
            let (code, message) = answer.unwrap_or(&unanswered);
            Error::check_said(*code, message.as_deref(), ACKNOWLEDGE).err()
        });
        match setback {
            Some(cause) => self.not_before = now + self.backoff.failed(ACKNOWLEDGE, &cause),
            None => self.backoff.reset(),
        }
    }

    /// Ends the session. True for the first failure in a row.
    pub fn fail(&mut self, cause: &Error, state: &mut State, now: Instant) -> bool {
        let is_first = !self.backoff.trouble.is_noted();
        self.open = None;
        self.not_before = now + self.backoff.failed(FETCH, cause);
        state.locks.lose(Some(self.broker), cause);
        is_first
    }
}
