//! Ending what an id's earlier holders left hanging, before it takes the outcome of this one's work.
//!
//! They confirm their own markers if they live long enough. A successor does not know where they
//! wrote, so it looks at each partition before its first write there, and at the rest of its topics
//! when it is quiet or closes. Its own transaction may be open by then, so it writes the marker itself.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::call::is_ending;
use super::markers::may_skip_markers;
use super::{INITIALISE, TxnSession, has_epoch_per_transaction};
use crate::actors::admin::{Admin, ProducerState};
use crate::actors::produce::errand::Enrolment;
use crate::actors::produce::legacy::{Fate, Legacies};
use crate::actors::produce::shared::Shared;
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::types::TopicPartition;
use crate::client::Client;
use crate::client::net::Connection;

/// Topics come and go, and a second look at a partition does no harm.
const MOST_REMEMBERED: usize = 100_000;

#[derive(Default)]
pub(super) struct Inheritance {
    legacies: Legacies,
    partitions: HashSet<TopicPartition>,
    groups: HashSet<String>,
}

/// Ends the transaction of whoever holds `transactional_id`, and stops them from writing.
/// `timeout` must be a transaction timeout that the broker allows.
pub(crate) async fn fence(
    client: &Client,
    transactional_id: &str,
    timeout: Duration,
    legacies: &Legacies,
) -> Result<()> {
    let mut session = TxnSession::new(client, transactional_id, timeout).noting_in(legacies);
    session.take_over().await.map(drop)
}

/// Notes how the last transaction of a holder that may still be running ended. It takes the id only
/// where it must, because that wipes the outcome from the coordinator.
pub(crate) async fn inherit(
    client: &Client,
    transactional_id: &str,
    timeout: Duration,
    legacies: &Legacies,
) -> Result<()> {
    let mut session = TxnSession::new(client, transactional_id, timeout).noting_in(legacies);
    match session.note_legacy().await? {
        Some(Sight::EpochStillInUse) => session.take_over().await.map(drop),
        _ => Ok(()),
    }
}

/// What a look at an id with a past has shown.
pub(in crate::actors::produce) enum Sight {
    /// Its holder could write again under the epoch of a finished transaction, and a marker meant
    /// for that one would end the next.
    EpochStillInUse,
    Other,
}

/// Ends the transaction that `producer` has open in `partition`. The error is fatal if that takes an operator.
pub(crate) async fn end_hanging(
    admin: &Admin,
    partition: &TopicPartition,
    producer: &ProducerState,
    fate: Fate,
) -> Result<()> {
    let offset = producer.open_since.unwrap_or(-1);
    let (topic, number) = (partition.topic(), partition.partition());
    let flags = format!("-t {topic}:{number} --start-offset {offset} --hanging --execute");
    let hangs =
        format!("Kafka left an earlier transaction hanging at offset {offset} of {partition}");
    let (commit, verb) = match fate {
        Fate::Committed => (true, "commit"),
        Fate::Aborted => (false, "abort"),
        // No whole command is given, since the wrong one cannot be undone.
        Fate::Forgotten => {
            let message = format!(
                "{hangs}, and no longer knows its outcome; learn that from the error of an earlier \
                 start, or from whether committed readers get its records in other partitions, and \
                 then give `{flags}` to the `abort` or the `commit` of `handover transaction`"
            );
            let error = Error::new(ErrorKind::TransactionForgotten, message);
            return Err(error.at_offset(partition, offset).fatal());
        }
    };
    match admin.write_marker(partition, producer, commit).await {
        Ok(()) => {
            tracing::info!(%partition, offset, commit, "ended a transaction that Kafka left hanging");
            Ok(())
        }
        Err(error) if error.kind() == ErrorKind::Authorization => {
            let remedy = format!(
                "it takes Alter, or have an operator run `handover transaction {verb} {flags}`"
            );
            Err(error
                .context(hangs)
                .advise(remedy)
                .at_offset(partition, offset)
                .fatal())
        }
        Err(error) => Err(error.context(hangs)),
    }
}

impl TxnSession {
    pub fn noting_in(mut self, legacies: &Legacies) -> Self {
        self.inheritance.legacies = legacies.clone();
        self
    }

    /// Initialises the id, whoever has it now.
    pub async fn take_over(&mut self) -> Result<Enrolment> {
        let (mut backoff, began) = (self.brief.clone(), Instant::now());
        // The request that finds a transaction open aborts it, and only the next one takes the id.
        // The outcome shows between the two.
        while self.current.is_none()
            && self.note_legacy().await?.is_some()
            && began.elapsed() < self.api_timeout
        {
            let busy = ErrorCode::CONCURRENT_TRANSACTIONS;
            match self.initialise_unless(None, busy).await {
                Err(error) if error.code() == Some(busy) => {}
                taken => return taken,
            }
            self.client.runtime().sleep(backoff.next_delay()).await;
        }
        self.initialise(None).await
    }

    /// `None` for an id without a past, and where markers are never skipped.
    pub async fn note_legacy(&self) -> Result<Option<Sight>> {
        let (may_skip, mut epoch_per_transaction) = (AtomicBool::new(false), false);
        let note = |coordinator: &Connection| {
            may_skip.store(may_skip_markers(coordinator), Relaxed);
            epoch_per_transaction = has_epoch_per_transaction(coordinator);
        };
        let passing = |found: &_| may_skip.load(Relaxed) && is_ending(found);
        let found = match self.describe_noting(INITIALISE, passing, note).await {
            Ok(found) => found.filter(|_| may_skip.load(Relaxed)),
            Err(error) if error.is_retriable() => return Err(error),
            // The broker is too old to tell, or will refuse the id's use too, and say why then.
            Err(_) => None,
        };
        Ok(found.map(|found| {
            self.inheritance
                .legacies
                .note(&found, epoch_per_transaction);
            match found.transaction_state.starts_with("Complete") && !epoch_per_transaction {
                true => Sight::EpochStillInUse,
                false => Sight::Other,
            }
        }))
    }

    /// Whether there may be something to end. Before the id is taken, its holder may still be at work.
    pub(super) fn has_inherited(&self) -> bool {
        (self.current.is_some() || self.pool.is_some()) && !self.inheritance.legacies.is_empty()
    }

    /// The partitions of the producer's topics that have not been looked at.
    pub(super) fn uncleared(&self, shared: &Shared) -> Vec<TopicPartition> {
        let (known, mut found) = (shared.cluster.snapshot(), Vec::new());
        let names = shared.topics.names();
        for topic in names.iter().filter_map(|name| known.topic(name)) {
            found.extend(topic.topic_partitions());
        }
        found.retain(|partition| !self.inheritance.partitions.contains(partition));
        found
    }

    /// It may be cancelled, and called again.
    pub(super) async fn clear_partitions(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        if self.inheritance.legacies.is_empty() {
            return Ok(());
        }
        let (admin, inheritance) = (Admin::new(&self.client), &mut self.inheritance);
        let mut new = partitions.to_vec();
        new.retain(|partition| !inheritance.partitions.contains(partition));
        for (partition, producers) in new.iter().zip(admin.describe_producers(&new).await) {
            let producers = match producers {
                Ok(producers) => producers,
                Err(error) if error.is_retriable() => return Err(error),
                // Looking takes Read, which a writer need not have. Any other refusal awaits the write too.
                Err(_) => continue,
            };
            for producer in &producers {
                if let Some(fate) = inheritance.legacies.fate(producer) {
                    end_hanging(&admin, partition, producer, fate).await?;
                }
            }
        }
        if inheritance.partitions.len() >= MOST_REMEMBERED {
            inheritance.partitions.clear();
        }
        inheritance.partitions.extend(new);
        Ok(())
    }

    pub(super) async fn clear_group(&mut self, group: &str) -> Result<()> {
        if !self.inheritance.legacies.is_empty() && !self.inheritance.groups.contains(group) {
            let partition = Admin::new(&self.client).offsets_partition(group).await?;
            self.clear_partitions(partition.as_slice()).await?;
            self.inheritance.groups.insert(group.to_owned());
        }
        Ok(())
    }
}
