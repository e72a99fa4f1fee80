//! The enumerator's one ledger of splits, with no I/O.
//!
//! A discovery has four steps, and never overlaps another:
//! 1. a worker lists the subscribed topics ([`Work::List`]);
//! 2. the ledger subtracts what it knows ([`Ledger::handle_listing`]);
//! 3. a worker resolves the offsets of the rest ([`Work::Resolve`]);
//! 4. the ledger queues the new splits for their owners ([`Ledger::handle_resolved`]).
//!
//! Workers get and return owned values. A split is resolving during step 3, pending while it is in its
//! owner's queue, assigned once sent, and finished when its offset has reached its stop.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::snapshot::{ReaderSnapshot, Snapshot, Splits};
use super::split::{Split, SplitUpdate, owner};
use super::subscription::Subscription;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::{OffsetReset, TopicPartition};

/// One broker's metadata can lag, so a loss must be seen twice, this far apart, to be believed.
const SECOND_LOOK: Duration = Duration::from_secs(1);

/// The subscribed topics that exist, each with its id and its number of partitions.
pub(crate) type Listing = BTreeMap<Arc<str>, (Uuid, i32)>;

/// What an [`Enumerator`](super::Enumerator) has to say.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EnumeratorEvent {
    /// Carry `update` to a reader's [`apply`](super::SplitReader::apply).
    #[non_exhaustive]
    Send {
        /// The reader's index.
        reader: usize,
        /// The message.
        update: SplitUpdate,
    },
    /// This topic was deleted, and its splits are dropped.
    TopicRemoved(String),
    /// This topic was deleted and created again. Its splits are dropped and, unless the source is
    /// bounded, the new topic is read from its earliest offsets.
    TopicRecreated(String),
}

#[derive(Clone, Debug)]
pub(crate) struct SourceSettings {
    pub subscription: Subscription,
    pub readers: NonZeroUsize,
    pub bounded: bool,
    /// Zero means once only.
    pub interval: Duration,
    pub reset: OffsetReset,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Work {
    /// The `known` topics have splits, so their absence must be explained.
    List { known: BTreeSet<Arc<str>> },
    /// Only the `first` discovery of a source's life uses the configured start.
    Resolve {
        partitions: Vec<TopicPartition>,
        first: bool,
    },
}

enum Phase {
    /// Until the next discovery, if there is to be one.
    Waiting(Option<Instant>),
    Listing,
    /// Holds the partitions until the worker takes them.
    Resolving(Listing, Vec<TopicPartition>),
}

#[derive(Default)]
struct Unsent {
    registered: bool,
    pending: BTreeSet<TopicPartition>,
    removed: Vec<TopicPartition>,
}

pub(crate) struct Ledger {
    settings: SourceSettings,
    splits: Splits,
    outboxes: BTreeMap<usize, Unsent>,
    /// The registered readers that are owed an update, if only an empty one.
    owed: BTreeSet<usize>,
    notices: VecDeque<EnumeratorEvent>,
    phase: Phase,
    round: u64,
    /// Whether a discovery has ever ended, in this run or before the snapshot.
    discovered: bool,
    /// Whether one has ended in this run. Until then nothing is sent, so that a reader's watermark cannot
    /// pass partitions that were added while the job was down.
    current: bool,
    /// The topics that the last listing lacked or showed with another id.
    suspects: BTreeSet<String>,
}

impl Ledger {
    pub fn new(settings: SourceSettings, snapshot: Option<Snapshot>, now: Instant) -> Result<Self> {
        let (discovered, mut splits) =
            snapshot.map_or_else(Default::default, |s| (s.discovered, s.splits));
        let round = splits.values().map(|split| split.round).max().unwrap_or(0);
        splits.retain(|partition, _| settings.subscription.covers(partition));
        if let Some(endless) = splits
            .values()
            .find(|s| settings.bounded && s.stop.is_none())
        {
            return Err(Error::config(format!(
                "the snapshot has no stop offset for {}, so a bounded source would never end; \
                 restore it unbounded, or start from its offsets with `Offsets::Explicit`",
                endless.partition
            )));
        }
        let mut ledger = Self {
            settings,
            splits: Splits::new(),
            outboxes: BTreeMap::new(),
            owed: BTreeSet::new(),
            notices: VecDeque::new(),
            phase: Phase::Waiting(Some(now)),
            round,
            discovered,
            current: false,
            suspects: BTreeSet::new(),
        };
        splits.into_values().for_each(|split| ledger.queue(split));
        Ok(ledger)
    }

    pub fn register(&mut self, reader: usize) -> Result<()> {
        self.outbox(reader)?.registered = true;
        self.owed.insert(reader);
        Ok(())
    }

    /// Takes back all of a reader's splits, at the offsets of `progress` where it has them.
    pub fn take_back(&mut self, reader: usize, progress: Option<&ReaderSnapshot>) -> Result<()> {
        *self.outbox(reader)? = Unsent::default();
        self.owed.remove(&reader);
        let returned: Vec<_> = (self.splits.values())
            .filter(|split| split.owner(self.settings.readers) == reader)
            .map(|given| {
                let read = progress.and_then(|progress| progress.splits.get(&given.partition));
                read.filter(|read| read.round == given.round)
                    .unwrap_or(given)
                    .clone()
            })
            .collect();
        returned.into_iter().for_each(|split| self.queue(split));
        Ok(())
    }

    /// When `poll_work` next has something.
    pub fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Waiting(deadline) => deadline,
            Phase::Listing | Phase::Resolving(..) => None,
        }
    }

    /// The next job for a worker. Answer it with a `handle_` call.
    pub fn poll_work(&mut self, now: Instant) -> Option<Work> {
        match &mut self.phase {
            Phase::Waiting(Some(deadline)) if *deadline <= now => {
                self.phase = Phase::Listing;
                let known = self.topics().map(|split| split.partition.topic().into());
                Some(Work::List {
                    known: known.collect(),
                })
            }
            Phase::Resolving(_, partitions) if !partitions.is_empty() => Some(Work::Resolve {
                partitions: std::mem::take(partitions),
                first: !self.discovered,
            }),
            _ => None,
        }
    }

    /// After an error, call [`handle_failure`](Self::handle_failure).
    pub fn handle_listing(&mut self, listing: Listing, now: Instant) -> Result<()> {
        let lost: BTreeSet<String> = (self.topics())
            .filter(|split| match listing.get(split.partition.topic()) {
                Some((id, _)) => *id != split.topic_id && !id.is_nil() && !split.topic_id.is_nil(),
                None => true,
            })
            .map(|split| split.partition.topic().to_owned())
            .collect();
        let missing = self.missing(&listing, &lost);
        let mut suspects = lost.clone();
        suspects.extend(missing.as_ref().map(|(topic, _)| topic.clone()));
        if !suspects.is_subset(&self.suspects) {
            self.suspects = suspects;
            self.phase = Phase::Waiting(Some(now + SECOND_LOOK));
            return Ok(());
        }
        if let Some((_, error)) = missing {
            return Err(error);
        }
        self.suspects.clear();
        self.drop_topics(lost, &listing);

        let closed = self.settings.bounded && self.discovered;
        let named = self.settings.subscription.named_partitions();
        let new: Vec<_> = (listing.iter())
            .filter(|_| !closed)
            .flat_map(|(topic, (_, count))| {
                (0..*count).map(|n| TopicPartition::new(topic.clone(), n))
            })
            .filter(|p| named.is_none_or(|named| named.contains(p)) && !self.splits.contains_key(p))
            .collect();
        match new.is_empty() {
            true => self.complete(now),
            false => self.phase = Phase::Resolving(listing, new),
        }
        Ok(())
    }

    pub fn handle_resolved(&mut self, splits: Vec<Split>, now: Instant) {
        if let Phase::Resolving(listing, _) = std::mem::replace(&mut self.phase, Phase::Listing) {
            self.round = self.round.saturating_add(1);
            for mut split in splits {
                split.topic_id = listing
                    .get(split.partition.topic())
                    .map_or(Uuid::nil(), |t| t.0);
                split.round = self.round;
                self.queue(split);
            }
        }
        self.complete(now);
    }

    /// Gives up the discovery under way; the next begins at `retry_at`.
    pub fn handle_failure(&mut self, retry_at: Instant) {
        self.phase = Phase::Waiting(Some(retry_at));
    }

    pub fn poll_event(&mut self) -> Option<EnumeratorEvent> {
        if let Some(notice) = self.notices.pop_front() {
            return Some(notice);
        }
        let reader = self.current.then(|| self.owed.pop_first())??;
        let outbox = self.outboxes.get_mut(&reader)?;
        let pending = std::mem::take(&mut outbox.pending);
        let update = SplitUpdate {
            removed: std::mem::take(&mut outbox.removed),
            added: pending
                .iter()
                .filter_map(|p| self.splits.get(p))
                .cloned()
                .collect(),
            no_more_splits: self.settings.bounded,
            reset: self.settings.reset,
        };
        Some(EnumeratorEvent::Send { reader, update })
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            discovered: self.discovered,
            splits: self.splits.clone(),
        }
    }

    /// One split for each topic and id.
    fn topics(&self) -> impl Iterator<Item = &Split> {
        let mut last = None;
        self.splits.values().filter(move |split| {
            let topic = (split.partition.topic(), split.topic_id);
            last.replace(topic) != Some(topic)
        })
    }

    /// Ends a discovery, whether or not it found anything.
    fn complete(&mut self, now: Instant) {
        (self.discovered, self.current) = (true, true);
        let periodic = !self.settings.bounded && !self.settings.interval.is_zero();
        self.phase = Phase::Waiting(now.checked_add(self.settings.interval).filter(|_| periodic));
    }

    /// The first thing that the subscription names and that is neither there nor known to have been.
    fn missing(&self, listing: &Listing, lost: &BTreeSet<String>) -> Option<(String, Error)> {
        if self.current {
            return None;
        }
        let subscription = &self.settings.subscription;
        let unknown = |topic: &str, why| {
            let error = Error::new(ErrorKind::UnknownTopic, why);
            (
                topic.to_owned(),
                error.advise("create it or change the subscription"),
            )
        };
        let mut topics = subscription.named_topics()?.into_iter();
        if let Some(topic) = topics.find(|t| !listing.contains_key(*t) && !lost.contains(*t)) {
            return Some(unknown(topic, format!("topic `{topic}` does not exist")));
        }
        subscription
            .named_partitions()?
            .iter()
            .find_map(|partition| {
                let (_, count) = listing.get(partition.topic())?;
                (!(0..*count).contains(&partition.partition())).then(|| {
                    let why =
                        format!("partition {partition} does not exist: its topic has {count}");
                    unknown(partition.topic(), why)
                })
            })
    }

    fn drop_topics(&mut self, topics: BTreeSet<String>, listing: &Listing) {
        let dropped = self
            .splits
            .extract_if(.., |p, _| topics.contains(p.topic()));
        for (partition, _) in dropped {
            let reader = owner(&partition, self.settings.readers);
            let outbox = self.outboxes.entry(reader).or_default();
            if !outbox.pending.remove(&partition) && outbox.registered {
                outbox.removed.push(partition);
                self.owed.insert(reader);
            }
        }
        self.notices.extend(topics.into_iter().map(|topic| {
            match listing.contains_key(topic.as_str()) {
                true => EnumeratorEvent::TopicRecreated(topic),
                false => EnumeratorEvent::TopicRemoved(topic),
            }
        }));
    }

    fn queue(&mut self, split: Split) {
        if !split.is_finished() {
            let reader = split.owner(self.settings.readers);
            let outbox = self.outboxes.entry(reader).or_default();
            outbox.pending.insert(split.partition.clone());
            if outbox.registered {
                self.owed.insert(reader);
            }
        }
        self.splits.insert(split.partition.clone(), split);
    }

    fn outbox(&mut self, reader: usize) -> Result<&mut Unsent> {
        let readers = self.settings.readers;
        if reader >= readers.get() {
            return Err(Error::usage(format!(
                "there is no reader {reader}: the source has {readers}, numbered from 0"
            )));
        }
        Ok(self.outboxes.entry(reader).or_default())
    }
}

#[cfg(test)]
mod tests;
