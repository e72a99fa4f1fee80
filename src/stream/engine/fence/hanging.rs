//! Ending the transactions of dead members where Kafka skipped their markers.
//!
//! A member confirms its own markers, but one that dies first leaves a transaction that never times
//! out. It would hold back the job's offsets, its restores and the readers of its output for good.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Family, SWEEP_EVERY};
use crate::actors::admin::{Admin, ProducerState};
use crate::actors::produce;
use crate::base::error::{ErrorKind, Result};
use crate::base::health::Trouble;
use crate::base::types::TopicPartition;

/// The member that fenced a dead one may be alone in knowing the outcome, and gets this long to act.
const PATIENCE: Duration = Duration::from_secs(30);
/// Each try at a marker that is forbidden goes into the brokers' log of refusals.
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(10);

struct Mender {
    family: Arc<Family>,
    admin: Admin,
    /// Where the group's offsets are, once that has been asked.
    offsets: Option<Option<TopicPartition>>,
    /// Topics that this user may not read, and so not look into.
    forbidden: HashSet<String>,
    /// What this member cannot end, by partition and offset.
    beyond_us: HashMap<(TopicPartition, i64), Trouble>,
    /// Some of the last round failed, and may work the next time.
    is_unfinished: bool,
}

/// Looks after each sweep of a broker that may skip markers, and from the first of those also
/// whenever the client uses a new partition or one has a new leader.
pub(super) async fn mend(family: Arc<Family>) {
    let mut snapshots = family.client.cluster().watch();
    let mut mender = Mender {
        family: family.clone(),
        admin: Admin::new(&family.client),
        offsets: None,
        forbidden: HashSet::new(),
        beyond_us: HashMap::new(),
        is_unfinished: false,
    };
    family.suspicion.notified().await;
    loop {
        let seen = mender.leader_epochs();
        mender.is_unfinished = false;
        let round = mender.round(seen.keys().cloned().collect()).await;
        mender.note(round);
        family.client.runtime().sleep(SWEEP_EVERY).await;
        let has_work = mender.is_unfinished || !mender.beyond_us.is_empty();
        let mut again = pin!(family.client.runtime().sleep(TRY_AGAIN_AFTER));
        while mender.leader_epochs() == seen {
            tokio::select! {
                () = family.suspicion.notified() => break,
                () = &mut again, if has_work => break,
                _ = snapshots.changed() => {}
            }
        }
    }
}

impl Mender {
    /// Of the partitions in use that have a leader.
    fn leader_epochs(&self) -> BTreeMap<TopicPartition, i32> {
        let mut epochs = self.family.client.cluster().snapshot().leader_epochs();
        // Looking into the group's offsets puts them to use for that moment.
        epochs.retain(|partition, _| partition.topic() != Admin::OFFSETS_TOPIC);
        epochs
    }

    fn note(&mut self, result: Result<()>) {
        if let Err(error) = result {
            tracing::debug!(%error, "could not see to hanging transactions");
            self.is_unfinished |= error.is_retriable();
        }
    }

    async fn round(&mut self, mut partitions: Vec<TopicPartition>) -> Result<()> {
        if self.offsets.is_none() {
            self.offsets = Some(self.admin.offsets_partition(&self.family.group_id).await?);
        }
        partitions.extend(self.offsets.clone().flatten());
        partitions.retain(|partition| !self.forbidden.contains(partition.topic()));
        let mut open = self.open_in(partitions).await;
        let places = open.iter().map(|(at, it)| (at, it.open_since));
        let places = HashSet::<_>::from_iter(places);
        (self.beyond_us)
            .retain(|(partition, offset), _| places.contains(&(partition, Some(*offset))));
        if open.is_empty() {
            return Ok(());
        }
        let ended = self.note_ends(&open).await?;
        open.retain(|(_, producer)| ended.contains(&producer.producer_id));
        let mut partitions = Vec::from_iter(open.into_iter().map(|(partition, _)| partition));
        partitions.dedup();
        // Only what is still open after its coordinator has finished hangs.
        for (partition, producer) in self.open_in(partitions).await {
            if ended.contains(&producer.producer_id) {
                self.end(partition, &producer).await;
            }
        }
        Ok(())
    }

    async fn open_in(&mut self, all: Vec<TopicPartition>) -> Vec<(TopicPartition, ProducerState)> {
        let (described, mut open) = (self.admin.describe_producers(&all).await, Vec::new());
        for (partition, producers) in all.into_iter().zip(described) {
            match producers {
                Ok(producers) => {
                    let writing = producers.into_iter().filter(|it| it.open_since.is_some());
                    open.extend(writing.map(|producer| (partition.clone(), producer)));
                }
                Err(error) if error.kind() == ErrorKind::Authorization => {
                    self.forbidden.insert(partition.topic().to_owned());
                }
                Err(error) => self.note(Err(error)),
            }
        }
        open
    }

    /// The producer ids in `open` that are this member's, or a dead one's whose last transaction has
    /// ended. How that ended is noted.
    async fn note_ends(&self, open: &[(TopicPartition, ProducerState)]) -> Result<HashSet<i64>> {
        let family = &self.family;
        let producers = HashSet::<i64>::from_iter(open.iter().map(|(_, it)| it.producer_id));
        let mut listed = self.admin.transactions_of(producers).await?;
        let own = listed.iter().filter(|it| it.id == family.own_id);
        let mut ended = HashSet::from_iter(own.map(|it| it.producer_id));
        listed.retain(|it| it.state != "Ongoing");
        for dead in family.dead_among(listed, |it| &it.id).await? {
            produce::inherit(&family.client, &dead.id, family.timeout, &family.of_others).await?;
            ended.insert(dead.producer_id);
        }
        Ok(ended)
    }

    async fn end(&mut self, partition: TopicPartition, producer: &ProducerState) {
        let family = &self.family;
        let fate = (family.of_earlier_lives.fate(producer)).or(family.of_others.fate(producer));
        let (Some(fate), Some(offset)) = (fate, producer.open_since) else {
            return;
        };
        match produce::end_hanging(&self.admin, &partition, producer, fate).await {
            Err(error) if error.is_fatal() => {
                let waits = error.kind() == ErrorKind::TransactionForgotten;
                let since = Instant::now() + PATIENCE * u32::from(waits);
                let activity = format!("end a dead member's transaction in {partition}");
                let trouble = self.beyond_us.entry((partition, offset));
                let trouble = trouble.or_insert_with(|| family.client.cluster().trouble());
                trouble.holds(since, activity, &error);
            }
            ended => self.note(ended),
        }
    }
}
