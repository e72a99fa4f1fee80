//! Ending what an id's earlier holders left hanging, before it takes the outcome of this one's work.
//!
//! They confirm their own markers if they live long enough. A successor does not know where they
//! wrote, so it looks at each partition of its topics once, at the latest before it writes there. It
//! writes a missing marker itself, which is one step and fits into an open transaction. Where it
//! lacks the permission to look or to write, it repeats the outcome as its predecessor would have.

use std::collections::HashSet;
use std::time::Instant;

use super::TxnSession;
use crate::actors::admin::{Admin, ProducerState};
use crate::actors::produce::legacy::Fate;
use crate::actors::produce::shared::Shared;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::{Isolation, TopicPartition};
use crate::client::cluster::OffsetQuery;

/// Topics come and go, and a second look at a partition does no harm.
const MOST_REMEMBERED: usize = 100_000;

/// What has been looked at.
#[derive(Default)]
pub(super) struct Cleared {
    partitions: HashSet<TopicPartition>,
    groups: HashSet<String>,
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
    /// Whether there may be something to end. Before the id is taken, its holder may still be at work.
    pub(super) fn has_inherited(&self) -> bool {
        (self.current.is_some() || self.pool.is_some()) && !self.legacies.is_empty()
    }

    /// The partitions of the producer's topics that have not been looked at.
    pub(super) fn uncleared(&self, shared: &Shared, only_with_leader: bool) -> Vec<TopicPartition> {
        let (known, mut found) = (shared.cluster.snapshot(), Vec::new());
        let names = shared.topics.names();
        for topic in names.iter().filter_map(|name| known.topic(name)) {
            let all = topic.topic_partitions().zip(topic.partitions());
            let wanted = all.filter(|(_, it)| !only_with_leader || it.leader().is_some());
            found.extend(wanted.map(|(partition, _)| partition));
        }
        found.retain(|partition| !self.cleared.partitions.contains(partition));
        found
    }

    /// It may leave repeats in the arrears. It may be cancelled, and called again.
    pub(super) async fn clear_partitions(&mut self, mut new: Vec<TopicPartition>) -> Result<()> {
        new.retain(|partition| !self.cleared.partitions.contains(partition));
        new.sort_unstable();
        new.dedup();
        let (admin, mut unseen) = (Admin::new(&self.client), Vec::new());
        for (partition, producers) in new.iter().zip(admin.describe_producers(&new).await) {
            match producers {
                Ok(producers) => {
                    for producer in &producers {
                        self.clear(&admin, partition, producer).await?;
                    }
                }
                Err(error) if error.is_retriable() => return Err(error),
                Err(error) if error.kind() == ErrorKind::Authorization => unseen.push(partition),
                // The write will be refused too, and say why.
                Err(_) => {}
            }
        }
        for partition in self.held_back(&unseen).await? {
            self.owe_repeat(partition, None);
        }
        if self.cleared.partitions.len() >= MOST_REMEMBERED {
            self.cleared.partitions.clear();
        }
        self.cleared.partitions.extend(new);
        Ok(())
    }

    pub(super) async fn clear_group(&mut self, group: &str) -> Result<()> {
        if self.has_inherited() && !self.cleared.groups.contains(group) {
            let partition = Admin::new(&self.client).offsets_partition(group).await?;
            self.clear_partitions(Vec::from_iter(partition)).await?;
            self.cleared.groups.insert(group.to_owned());
        }
        Ok(())
    }

    async fn clear(
        &mut self,
        admin: &Admin,
        partition: &TopicPartition,
        producer: &ProducerState,
    ) -> Result<()> {
        let Some(fate) = self.legacies.fate(producer) else {
            return Ok(());
        };
        end_hanging(admin, partition, producer, fate)
            .await
            .or_else(|error| {
                let is_forbidden = error.kind() == ErrorKind::Authorization;
                match is_forbidden && self.owe_repeat(partition, Some(producer.producer_id)) {
                    true => Ok(()),
                    false => Err(error),
                }
            })
    }

    /// Those in which anyone has a transaction open. Asking that takes only Describe.
    async fn held_back<'a>(&self, all: &[&'a TopicPartition]) -> Result<Vec<&'a TopicPartition>> {
        if all.is_empty() {
            return Ok(Vec::new());
        }
        let ends = |isolation| {
            let queries = all.iter().map(|it| ((*it).clone(), OffsetQuery::Latest));
            (self.client.cluster()).list_offsets(Vec::from_iter(queries), isolation)
        };
        let both = async {
            Ok::<_, Error>((
                ends(Isolation::ReadUncommitted).await?,
                ends(Isolation::ReadCommitted).await?,
            ))
        };
        match both.await {
            Ok((written, stable)) => {
                let is_held = |it: &&TopicPartition| stable.get(*it) < written.get(*it);
                Ok(all.iter().copied().filter(is_held).collect())
            }
            Err(error) if error.is_retriable() => Err(error),
            Err(_) => Ok(Vec::new()),
        }
    }

    /// Has the ids that are between transactions repeat what they inherited in `partition`: the one
    /// with the producer id `only`, or else all. False if none can.
    fn owe_repeat(&mut self, partition: &TopicPartition, only: Option<i64>) -> bool {
        // A transaction takes that topic in only by way of a group.
        if partition.topic() == Admin::OFFSETS_TOPIC {
            return false;
        }
        let (now, legacies) = (Instant::now(), &self.legacies);
        let outcome = |id: i64| {
            legacies
                .was_committed(id)
                .filter(|_| only.is_none_or(|it| it == id))
        };
        let Some(pool) = &self.pool else {
            let own = self.current.filter(|_| !self.started);
            let outcome = own.and_then(|own| outcome(own.identity.id));
            return outcome.is_some_and(|commit| self.arrears.inherit(partition, commit, now));
        };
        let (idle, mut is_owed) = (pool.roster.lock().idle(), false);
        for lease in idle {
            if let Some(commit) = outcome(lease.enrolment.identity.id) {
                let mut arrears = pool.arrears.lock();
                is_owed |= arrears
                    .entry(lease.slot)
                    .or_default()
                    .inherit(partition, commit, now);
            }
        }
        is_owed
    }
}
