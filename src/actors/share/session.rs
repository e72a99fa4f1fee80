//! What to send to one broker next. No I/O and no clock.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kafka_protocol::messages::share_acknowledge_request as acknowledge;
use kafka_protocol::messages::share_fetch_request as fetch;
use kafka_protocol::messages::{ShareAcknowledgeRequest, ShareFetchRequest};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::locks::{Locks, Place, Span, Words};
use crate::protocol::wire::{self, by_topic};

/// The first version with renewals, and with a limit on records that brokers keep to.
pub(super) const FIRST_WITH_RENEWALS: i16 = 2;
/// How long verdicts wait for a fetch to take them along.
pub(super) const LINGER: Duration = Duration::from_millis(50);
/// From this many records in a fetch, the application is so fast that a stored batch is little to it.
/// It then takes whole ones, since a batch that is cut is sent and decoded once for each part.
const WHOLE_BATCHES_FROM: usize = 4096;
const SHORTEST_WAIT: Duration = Duration::from_millis(10);
const CLOSING_EPOCH: i32 = -1;

/// By topic id and number, as replies name them.
pub(super) type Places = BTreeMap<(Uuid, i32), Place>;

/// How much a fetch may ask for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ask {
    pub records: usize,
    /// Whether a broker may send more, to end on a batch.
    pub is_loose: bool,
    pub bytes: usize,
    pub min_bytes: usize,
    pub wait: Duration,
}

#[derive(Debug)]
pub(super) enum Errand {
    Fetch(ShareFetchRequest),
    Acknowledge(ShareAcknowledgeRequest),
}

/// A broker's record of which partitions we fetch. It takes one request at a time, and ends with its
/// socket, which releases all that it has locked.
pub(super) struct Session {
    broker: i32,
    group: StrBytes,
    member: StrBytes,
    version: i16,
    epoch: i32,
    partitions: Places,
    /// When verdicts were first seen waiting.
    due_since: Option<Instant>,
}

impl Session {
    pub fn new(broker: i32, group: &str, member: &str, version: i16) -> Self {
        Self {
            broker,
            group: wire::text(group),
            member: wire::text(member),
            version,
            epoch: 0,
            partitions: Places::new(),
            due_since: None,
        }
    }

    pub fn version(&self) -> i16 {
        self.version
    }

    /// A partition of the last fetch.
    pub fn place(&self, topic_id: Uuid, number: i32) -> Option<&Place> {
        self.partitions.get(&(topic_id, number))
    }

    /// `wanted` are the partitions to fetch, and `hurry` says that someone waits for the verdicts.
    pub fn next(
        &mut self,
        locks: &mut Locks,
        wanted: &Places,
        ask: Option<Ask>,
        hurry: bool,
        now: Instant,
    ) -> Option<Errand> {
        // Alone in their request, since a refusal would undo the verdicts beside them.
        let renewals = locks.renew(self.broker, now);
        if !renewals.is_empty() {
            let request = self.acknowledge(renewals).with_is_renew_ack(true);
            return Some(Errand::Acknowledge(request));
        }
        // To name a partition in a fetch is to fetch from it.
        let has_strays = locks
            .due(self.broker)
            .any(|place| !wanted.contains_key(&place.key()));
        if let Some(ask) = ask.filter(|_| !has_strays && !wanted.is_empty()) {
            return Some(Errand::Fetch(self.fetch(locks, wanted, ask, now)));
        }
        locks.due(self.broker).next()?;
        let is_ripe = now >= *self.due_since.get_or_insert(now) + LINGER;
        (is_ripe || hurry || has_strays).then(|| {
            let words = self.verdicts(locks);
            Errand::Acknowledge(self.acknowledge(words))
        })
    }

    /// The last request, unless the session was never opened or is closed.
    pub fn close(&mut self, locks: &mut Locks) -> Option<Errand> {
        (self.epoch > 0).then(|| {
            let words = self.verdicts(locks);
            let request = self.acknowledge(words);
            self.epoch = CLOSING_EPOCH;
            Errand::Acknowledge(request.with_share_session_epoch(CLOSING_EPOCH))
        })
    }

    fn fetch(
        &mut self,
        locks: &mut Locks,
        wanted: &Places,
        ask: Ask,
        now: Instant,
    ) -> ShareFetchRequest {
        // Verdicts and renewals queue behind a long poll, and the broker may have nothing to give
        // until it has them. So it is short while records are out that may soon be done.
        let wait = match locks.newest_open(self.broker) {
            Some(term) => (now - term.began).max(SHORTEST_WAIT).min(term.lasts / 4),
            None => Duration::MAX,
        };
        let mut words = self.verdicts(locks);
        for (_, added) in wanted
            .iter()
            .filter(|(key, _)| !self.partitions.contains_key(key))
        {
            words.entry(added.clone()).or_default();
        }
        let partitions = words.into_iter().map(|(place, spans)| {
            let batches = spans.into_iter().map(|span| {
                let (first, last, types) = on_the_wire(span);
                fetch::AcknowledgementBatch::default()
                    .with_first_offset(first)
                    .with_last_offset(last)
                    .with_acknowledge_types(types)
            });
            let partition = fetch::FetchPartition::default()
                .with_partition_index(place.partition.partition())
                .with_acknowledgement_batches(batches.collect());
            (place.topic_id, partition)
        });
        let topics = by_topic(partitions).into_iter().map(|(id, partitions)| {
            fetch::FetchTopic::default()
                .with_topic_id(id)
                .with_partitions(partitions)
        });
        let gone = self.partitions.keys().filter(|it| !wanted.contains_key(it));
        let gone = by_topic(gone.copied());
        let gone = gone.into_iter().map(|(id, partitions)| {
            fetch::ForgottenTopic::default()
                .with_topic_id(id)
                .with_partitions(partitions)
        });
        let int = |number: usize| i32::try_from(number).unwrap_or(i32::MAX);
        let is_exact = !(ask.is_loose && ask.records >= WHOLE_BATCHES_FROM);
        self.partitions.clone_from(wanted);
        ShareFetchRequest::default()
            .with_group_id(Some(self.group.clone().into()))
            .with_member_id(Some(self.member.clone()))
            .with_share_session_epoch(self.next_epoch())
            .with_max_wait_ms(wire::millis(wait.min(ask.wait)))
            .with_min_bytes(int(ask.min_bytes.min(ask.bytes)))
            .with_max_bytes(int(ask.bytes))
            .with_max_records(int(ask.records))
            .with_batch_size(int(ask.records))
            .with_share_acquire_mode((is_exact && self.version >= FIRST_WITH_RENEWALS).into())
            .with_topics(topics.collect())
            .with_forgotten_topics_data(gone.collect())
    }

    fn acknowledge(&mut self, words: Words) -> ShareAcknowledgeRequest {
        let partitions = words.into_iter().map(|(place, spans)| {
            let batches = spans.into_iter().map(|span| {
                let (first, last, types) = on_the_wire(span);
                acknowledge::AcknowledgementBatch::default()
                    .with_first_offset(first)
                    .with_last_offset(last)
                    .with_acknowledge_types(types)
            });
            let partition = acknowledge::AcknowledgePartition::default()
                .with_partition_index(place.partition.partition())
                .with_acknowledgement_batches(batches.collect());
            (place.topic_id, partition)
        });
        let topics = by_topic(partitions).into_iter().map(|(id, partitions)| {
            acknowledge::AcknowledgeTopic::default()
                .with_topic_id(id)
                .with_partitions(partitions)
        });
        ShareAcknowledgeRequest::default()
            .with_group_id(Some(self.group.clone().into()))
            .with_member_id(Some(self.member.clone()))
            .with_share_session_epoch(self.next_epoch())
            .with_topics(topics.collect())
    }

    fn verdicts(&mut self, locks: &mut Locks) -> Words {
        self.due_since = None;
        locks.send(self.broker)
    }

    fn next_epoch(&mut self) -> i32 {
        let next = self.epoch.checked_add(1).unwrap_or(1);
        std::mem::replace(&mut self.epoch, next)
    }
}

fn on_the_wire((offsets, word): Span) -> (i64, i64, Vec<i8>) {
    (offsets.start, offsets.end - 1, vec![word as i8])
}
