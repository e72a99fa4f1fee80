//! Ending the transactions of dead members where Kafka skipped their markers.
//!
//! A member confirms its own markers, but one that dies first leaves a transaction that never times
//! out. It would hold back the job's offsets, its restores and the readers of its output for good.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::{Family, SWEEP_EVERY};
use crate::actors::admin::{Admin, OpenTransaction};
use crate::actors::produce::{self, Legacy};
use crate::base::error::{ErrorKind, Result};
use crate::base::types::TopicPartition;

/// What a mender remembers between its rounds.
#[derive(Default)]
struct Mender {
    /// Where the group's offsets are, once that has been asked.
    offsets: Option<Option<TopicPartition>>,
    /// Topics that this user may not read, and so not look into.
    forbidden: HashSet<String>,
    /// The transactions that were left to an operator, by partition and offset.
    reported: HashSet<(TopicPartition, i64)>,
}

impl Family {
    /// Looks after each sweep of a broker that may skip markers, and from the first of those also
    /// whenever the client uses a new partition or one has a new leader.
    pub(super) async fn mend(self: Arc<Self>) {
        let (mut mender, mut snapshots) = (Mender::default(), self.client.cluster().watch());
        self.suspicion.notified().await;
        loop {
            let seen = self.leader_epochs();
            let looked = mender.look(&self, seen.keys().cloned().collect()).await;
            self.client.runtime().sleep(SWEEP_EVERY).await;
            if let Err(error) = looked {
                tracing::debug!(%error, "could not look for hanging transactions");
                if error.is_retriable() {
                    continue;
                }
            }
            while self.leader_epochs() == seen {
                tokio::select! {
                    () = self.suspicion.notified() => break,
                    _ = snapshots.changed() => {}
                }
            }
        }
    }

    /// Of the partitions in use that have a leader.
    fn leader_epochs(&self) -> BTreeMap<TopicPartition, i32> {
        let mut epochs = self.client.cluster().snapshot().leader_epochs();
        // Looking into the group's offsets puts them to use for that moment.
        epochs.retain(|partition, _| partition.topic() != Admin::OFFSETS_TOPIC);
        epochs
    }

    /// What the coordinator knows of the producer of `open`, if that was a member and is gone.
    async fn legacy_of(&self, admin: &Admin, open: &OpenTransaction) -> Result<Option<Legacy>> {
        let listed = admin.transactions_of([open.producer.producer_id]).await?;
        let Some(found) = listed.first().filter(|it| self.is_kin(&it.id)) else {
            return Ok(None);
        };
        let group = admin.find_group(&self.group_id).await?;
        match self.is_dead(&found.id, group.as_ref()) {
            true => produce::legacy(&self.client, &found.id).await,
            false => Ok(None),
        }
    }
}

impl Mender {
    async fn look(&mut self, family: &Family, mut partitions: Vec<TopicPartition>) -> Result<()> {
        let admin = Admin::new(&family.client);
        if self.offsets.is_none() {
            self.offsets = Some(admin.offsets_partition(&family.group_id).await?);
        }
        partitions.extend(self.offsets.clone().flatten());
        partitions.retain(|partition| !self.forbidden.contains(partition.topic()));
        let (described, mut busy) = (admin.describe_producers(&partitions).await, Vec::new());
        let mut result = Ok(());
        for (partition, producers) in partitions.into_iter().zip(described) {
            match producers {
                Ok(all) if all.iter().any(|it| it.open_since.is_some()) => busy.push(partition),
                Err(error) if error.kind() == ErrorKind::Authorization => {
                    self.forbidden.insert(partition.topic().to_owned());
                }
                Err(error) if error.is_retriable() => result = Err(error),
                _ => {}
            }
        }
        for open in admin.open_transactions(&busy).await? {
            if open.transactional_id.is_none() {
                result = result.and(self.end(family, &admin, open).await);
            }
        }
        result
    }

    async fn end(&mut self, family: &Family, admin: &Admin, open: OpenTransaction) -> Result<()> {
        let place = (open.partition.clone(), open.first_offset);
        if self.reported.contains(&place) {
            return Ok(());
        }
        let now = family.legacy_of(admin, &open).await?;
        let legacies = Vec::from_iter(family.legacies.lock().iter().copied().chain(now));
        match produce::end_hanging(admin, &legacies, &open.partition, &open.producer).await {
            Err(error) if error.is_fatal() => {
                tracing::error!(%error, "a dead member's transaction holds readers back");
                self.reported.insert(place);
                Ok(())
            }
            ended => ended,
        }
    }
}
